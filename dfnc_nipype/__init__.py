"""Dynamic functional network connectivity, from BOLD images to brain states."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.5.0"
__all__ = [
    "HDBSCANParcellation", "InputError", "Results", "Settings", "TwoStepKMeans", "load_results",
    "sliding_window_connectivity",
]  # fmt: skip

# Nipype asks a server for its latest version unless this is set.
os.environ.setdefault("NIPYPE_NO_ET", "1")

if TYPE_CHECKING:
    from dfnc_nipype.connectivity.windows import sliding_window_connectivity
    from dfnc_nipype.errors import InputError
    from dfnc_nipype.estimators.parcellation import HDBSCANParcellation
    from dfnc_nipype.estimators.states import TwoStepKMeans
    from dfnc_nipype.results import Results, load_results
    from dfnc_nipype.settings import Settings
else:
    # Imported on first use, so that `--help` and cluster jobs start quickly.
    _HOMES = {
        "sliding_window_connectivity": "connectivity.windows",
        "InputError": "errors",
        "HDBSCANParcellation": "estimators.parcellation",
        "TwoStepKMeans": "estimators.states",
        "Results": "results",
        "load_results": "results",
        "Settings": "settings",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
