"""Dynamic functional network connectivity, from BOLD images to brain states."""

import os
from importlib import import_module
from typing import Any

__version__ = "0.3.0"

# Nipype asks a server for its latest version unless this is set.
os.environ.setdefault("NIPYPE_NO_ET", "1")

# Imported on first use, so that `--help` and cluster jobs start quickly.
_HOMES = {
    "sliding_window_connectivity": "connectivity.windows",
    "TwoStepKMeans": "estimators.states",
    "HDBSCANParcellation": "estimators.parcellation",
    "Settings": "settings",
    "InputError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
