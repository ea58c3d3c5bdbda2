"""Each group's matrices beside the contrast's effect: of edges, of networks, or of transitions."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from dfnc_nipype.report.style import DIVERGING, DROPPED, WIDTH, add_axes, colour_limit, plain

ETA_SQUARED = "partial eta squared"
PROBABILITY = "probability per window"
_GAP, _BAR = 0.12, 0.75  # inches
MAX_MARKED = 24  # rows of a matrix whose cells have room for a mark
_MAX_LINES = 24


class Axis(NamedTuple):
    """The blocks of a matrix's rows and columns."""

    names: list[str]  # ready to draw
    bounds: np.ndarray  # where each starts and ends

    def ticks(self, inches: float) -> tuple[np.ndarray, list[str]]:
        """Their centres and names. Where an axis this long has no room for all, the widest blocks are named."""
        centres = (self.bounds[:-1] + self.bounds[1:] - 1) / 2
        shown: list[int] = []
        for block in np.argsort(-np.diff(self.bounds), kind="stable"):
            if all(abs(centres[block] - centres[other]) > 0.125 * self.bounds[-1] / inches for other in shown):
                shown.append(block)
        return centres[shown], [self.names[block] for block in shown]


class Effect(NamedTuple):
    title: str
    unit: str
    values: np.ndarray  # rows × n × n
    significant: np.ndarray
    connected: np.ndarray | None = None  # the cells in significant components, if there are any
    unsought: Sequence[int] = ()  # the rows whose components were too costly to test


class Sheet:
    """Square panels in rows and columns. They share one Axes, measured in inches, as dozens of Axes draw slowly."""

    def __init__(self, n_rows: int, n_columns: int, left: float, top: float, bottom: float, most: float) -> None:
        self.side = min((WIDTH - left - 0.1) / n_columns - _GAP, most)
        self.left, self.top = left, top
        width, height = left + n_columns * (self.side + _GAP) + 0.1, top + n_rows * (self.side + _GAP) + bottom
        self.figure = Figure((width, height))
        self.axes: Any = self.figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0), autoscale_on=False)
        self.axes.set_axis_off()

    def corner(self, row: float, column: float) -> tuple[float, float]:
        return self.left + column * (self.side + _GAP), self.top + row * (self.side + _GAP)

    def show(self, row: int, column: int, matrix: np.ndarray, scale: ScalarMappable, shares: Any = (1, 1)) -> None:
        """It takes these ``shares`` of the panel's width and height, in the middle of its foot."""
        (x, y), (width, height) = self.corner(row, column), np.multiply(shares, self.side)
        left, foot = x + (self.side - width) / 2, y + self.side
        style = {"cmap": scale.cmap, "norm": scale.norm, "interpolation": "none"}
        self.axes.imshow(matrix, extent=(left, left + width, foot, foot - height), aspect="auto", **style)

    def write(self, x: float, y: float, text: str, size: float = 9, **style: Any) -> None:
        self.axes.text(x, y, text, fontsize=size, **{"ha": "center", "va": "center"} | style)

    def colour_bar(self, first: int, n_columns: int, scale: ScalarMappable, label: str, extend: str) -> None:
        """Under some columns."""
        room = n_columns * (self.side + _GAP) - _GAP
        width = min(0.86 * room, 3)
        bar = add_axes(self.figure, self.corner(0, first)[0] + (room - width) / 2, _BAR - 0.17, width, 0.1)
        self.figure.colorbar(scale, bar, orientation="horizontal", extend=extend)
        bar.tick_params(labelsize=7.5)
        bar.locator_params(nbins=4 if width > 1.5 else 2)
        bar.set_xlabel(_wrapped(label, room, 2), fontsize=7.5, labelpad=2)


def plot_group_matrices(
    means: np.ndarray, groups: Sequence[str], rows: Sequence[str], axis: Axis, unit: str, effect: Effect | None = None
) -> Figure:
    """A row for each of ``rows``, and a column for each group and for the effect. ``means`` is groups × rows × n × n.

    A significant cell has a dot. In a matrix too large for dots, only those cells are coloured below the diagonal.
    """
    size, titles = means.shape[-1], [*groups, *([effect.title] if effect else [])]
    if effect and effect.connected is not None:
        titles.append("Connected sets of edges")
    margin = 0.15 + 0.06 * max(map(len, axis.names))
    sheet = Sheet(len(rows), len(titles), margin + 0.25, 0.75, margin + 0.1 + _BAR, 2.4 if len(rows) < 4 else 1.7)
    is_coarse = size <= MAX_MARKED
    scale, extend = _scale(means, False, is_coarse), "neither" if is_coarse else "both"
    if unit == PROBABILITY:  # that of staying would leave no colours for the others
        scale, extend = _scale(means * (1 - np.eye(size)), True, True), "max"
    for column, row in np.ndindex(means.shape[:2]):
        _draw(sheet, row, column, means[column, row], scale, "nobody")
        if unit == PROBABILITY and sheet.side / size > 0.3:
            _write_values(sheet, row, column, means[column, row], scale)
    sheet.colour_bar(0, len(groups), scale, unit, extend)
    if effect:
        scale = _scale(effect.values, effect.unit == ETA_SQUARED, is_coarse, "PuOr_r", "Purples")
        for row, (values, significant) in enumerate(zip(effect.values, effect.significant, strict=True)):
            hidden = np.tri(size, dtype=bool) & ~significant & (not is_coarse)
            _draw(sheet, row, len(groups), np.where(hidden, np.nan, values), scale, "not tested")
            if effect.connected is not None:
                verdict = "none" if np.isfinite(values).any() and row not in effect.unsought else "not tested"
                _draw(sheet, row, len(groups) + 1, np.where(effect.connected[row], values, np.nan), scale, verdict)
            if is_coarse:
                dots = sheet.corner(row, len(groups)) + (np.argwhere(significant)[:, ::-1] + 0.5) * sheet.side / size
                mark = min(7, 36 * sheet.side / size)
                sheet.axes.plot(*dots.T, "o", color="k", markersize=mark, markeredgecolor="w", markeredgewidth=mark / 7)
        sheet.colour_bar(len(groups), len(titles) - len(groups), scale, effect.unit, "neither" if is_coarse else "both")
    _label(sheet, rows, titles, axis, "to " if unit == PROBABILITY else "")
    return sheet.figure


def _scale(
    values: np.ndarray, is_positive: bool, is_coarse: bool, diverging: str = DIVERGING, sequential: str = "Greens"
) -> ScalarMappable:
    limit = (float(np.nan_to_num(np.abs(values)).max()) or 1.0) if is_coarse else colour_limit(values)
    if is_positive:
        return ScalarMappable(
            Normalize(0, limit), colormaps[sequential].with_extremes(over=DROPPED if is_coarse else None)
        )
    return ScalarMappable(Normalize(-limit, limit), diverging)


def _draw(sheet: Sheet, row: int, column: int, matrix: np.ndarray, scale: ScalarMappable, if_empty: str) -> None:
    sheet.show(row, column, matrix, scale)
    if np.isnan(matrix).all():
        x, y = sheet.corner(row, column)
        sheet.write(x + sheet.side / 2, y + sheet.side / 2, if_empty, backgroundcolor="white")


def _write_values(sheet: Sheet, row: int, column: int, matrix: np.ndarray, scale: ScalarMappable) -> None:
    for place, value in np.ndenumerate(matrix):
        x, y = sheet.corner(row, column) + np.add(place[::-1], 0.5) * sheet.side / len(matrix)
        colour = "white" if 0.6 < value / scale.get_clim()[1] <= 1 else "black"
        sheet.write(x, y, "n/a" if np.isnan(value) else f"{value:.3f}", 7, color=colour)


def _label(sheet: Sheet, rows: Sequence[str], titles: Sequence[str], axis: Axis, before_columns: str) -> None:
    side, size, lines = sheet.side, axis.bounds[-1], []
    cuts = axis.bounds if len(axis.names) < min(size, _MAX_LINES) else axis.bounds[[0, -1]]
    for row, column in np.ndindex(len(rows), len(titles)):
        x, y = sheet.corner(row, column)
        for cut in side * cuts / size:
            lines += [[(x + cut, y), (x + cut, y + side)], [(x, y + cut), (x + side, y + cut)]]
    sheet.axes.add_collection(LineCollection(lines, color="k", linewidth=0.4))
    centres, names = axis.ticks(side)
    ticks = list(zip((centres + 0.5) * side / size, names, strict=True))
    for row, title in enumerate(rows):
        x, y = sheet.corner(row, 0)
        sheet.write(0.14, y + side / 2, title, 10, rotation=90)
        for place, name in ticks:
            sheet.write(x - 0.05, y + place, name, 7.5, ha="right")
    for column, title in enumerate(titles):
        x, y = sheet.corner(len(rows), column)
        sheet.write(
            x + side / 2,
            sheet.top - 0.06,
            _wrapped(title, side, 4),
            9 if side > 1.5 else min(7.5, 9 * side),
            va="bottom",
        )
        for place, name in ticks:
            sheet.write(x + place, y - _GAP + 0.05, before_columns + name, 7.5, va="top", rotation=90)


def _wrapped(text: str, inches: float, n_lines: int) -> str:
    """A contrast's term gets a line of its own, if that leaves room for the rest."""
    width = max(int(14 * inches), 12)
    parts = text.replace(": ", ":\n").replace(" × ", "\n× ").splitlines() if len(text) > width else [text]
    lines = [line for part in parts for line in textwrap.wrap(part, width)]
    if len(lines) > n_lines:
        lines = textwrap.wrap(text, width, max_lines=n_lines, placeholder="…")
    return "\n".join(plain(line, len(line)) for line in lines)
