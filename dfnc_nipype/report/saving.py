"""Figures as files for a journal."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from dfnc_nipype.io import paths
from dfnc_nipype.io.files import Place, write_bytes

_DPI = 300
_FORMATS: dict[str, dict[str, Any]] = {
    "pdf": {"metadata": {"CreationDate": None}},
    "png": {"pil_kwargs": {"compress_level": 2}},
}


def save_figure(place: Place, name: str, figure: Figure) -> str:
    """Write the figure as PNG and PDF, and return the PNG as a data URL."""
    for extension, options in _FORMATS.items():
        stream = io.BytesIO()
        with warnings.catch_warnings(), _editable_text():
            warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
            figure.savefig(stream, format=extension, dpi=_DPI, **options)
        write_bytes(place(f"{paths.FIGURES}/{name}.{extension}"), stream.getvalue())
    return "data:image/png;base64," + base64.b64encode(stream.getvalue()).decode()


@contextmanager
def _editable_text() -> Iterator[None]:
    """TrueType in PDFs. Most of the time to embed it would go to layout tables, which no PDF reader uses."""
    from unittest.mock import patch

    from fontTools import subset

    def options(**given: Any) -> Any:
        return usual(**given | {"drop_tables": [*usual(**given).drop_tables, "GDEF", "GPOS", "GSUB"]})

    usual = subset.Options
    with matplotlib.rc_context({"pdf.fonttype": 42}), patch.object(subset, "Options", options):
        yield
