"""Colours that colour-blind readers can tell apart, and text that stays text."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

WIDTH = 10.0  # inches
DIVERGING = "RdBu_r"
DROPPED = "#e4e4e4"
LEVEL = 0.05  # of significance
MAX_DOTS = 300
MAX_STATES = 15
# Okabe and Ito's palette, and then two of Paul Tol's.
_COLOURS = [
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
    "#F0E442",
    "#000000",
    "#882255",
    "#999933",
]
REGION_COLOURS = [colour for colour in _COLOURS if colour != "#000000"]
# From Paul Tol's muted scheme, a grey and a brown. No state has one of them.
GROUP_COLOURS = ["#332288", "#CC6677", "#44AA99", "#DDCC77", "#117733", "#AA4499", "#88CCEE", "#777777", "#661100"]
MAX_GROUPS = len(GROUP_COLOURS)


def colours(count: int) -> list[Any]:
    return list(_COLOURS[:count] if count <= len(_COLOURS) else colormaps["viridis"](np.linspace(0, 1, count)))


def plain(text: Any, length: int = 24) -> str:
    """Short, and safe from Matplotlib's reading of $…$ as mathematics. Names often differ at their ends, which stay."""
    text = str(text)
    if len(text) > length:
        text = f"{text[: length - 1 - length // 3]}…{text[-(length // 3) :]}"
    return text.replace("$", r"\$")


def colour_limit(values: np.ndarray) -> float:
    """One scale for all states, which a few strong edges do not wash out."""
    known = np.abs(values[np.isfinite(values)])
    return (float(np.percentile(known, 99)) if known.size else 0.0) or 1.0


def add_axes(figure: Figure, left: float, bottom: float, width: float, height: float) -> Any:
    """Axes placed in inches."""
    across, up = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / up, width / across, height / up))


def largest_groups(groups: Any) -> Any:
    """The sizes of the groups that are drawn, in their own order."""
    sizes = groups.value_counts()
    return sizes[sizes > 0].iloc[:MAX_GROUPS].sort_index()


def group_legend(figure: Figure, sizes: Mapping[Any, int]) -> None:
    if len(sizes) > 1:
        labels = [f"{plain(name, 30)} (n = {size:,})" for name, size in sizes.items()]
        patches = [Patch(color=colour) for colour in GROUP_COLOURS[: len(labels)]]
        n_columns = 5 if len(labels) > 8 else 4
        size = min(10, 1080 / n_columns / max(map(len, labels))) if len(labels) > 2 else 10  # so that they fit across
        figure.legend(
            patches, labels, loc="upper center", ncols=n_columns, frameon=False, fontsize=size, handlelength=1
        )
