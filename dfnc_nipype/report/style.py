"""Colours that colour-blind readers can tell apart, and text that stays text."""

from typing import Any

import numpy as np
from matplotlib import colormaps

WIDTH = 10.0  # inches
DIVERGING = "RdBu_r"
DROPPED = "#e4e4e4"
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


def colours(count: int) -> list[Any]:
    return list(_COLOURS[:count] if count <= len(_COLOURS) else colormaps["viridis"](np.linspace(0, 1, count)))


def plain(text: Any, length: int = 24) -> str:
    """Short, and safe from Matplotlib's reading of $…$ as mathematics."""
    text = str(text)
    return (text if len(text) <= length else text[: length - 1] + "…").replace("$", r"\$")


def colour_limit(centroids: np.ndarray) -> float:
    """One scale for all states, which a few strong edges do not wash out."""
    return float(np.percentile(np.abs(centroids), 99)) or 1.0
