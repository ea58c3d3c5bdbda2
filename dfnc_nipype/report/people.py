"""Figures with a dot for each person: against a score, over sessions, and by group."""

from collections.abc import Iterator, Mapping
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dfnc_nipype.core.sampling import evenly_spaced
from dfnc_nipype.report.style import GROUP_COLOURS, MAX_DOTS, WIDTH, add_axes, group_legend, largest_groups, plain

MAX_LINES = 60
_LEGEND, _LEFT, _TOP = 0.5, 0.85, 0.28  # inches


def plot_scatter(
    values: pd.DataFrame, score: pd.Series, groups: pd.Series, notes: Mapping[str, str] | None = None
) -> Figure:
    """A panel for each column of ``values`` against ``score``, with each group's least-squares line.

    The names of the columns and of the score label the axes. ``notes`` has titles by column.
    """
    sizes = largest_groups(groups)
    figure, panels = _panels(values, sizes, notes)
    for column, axes in panels:
        for name, colour in zip(sizes.index, GROUP_COLOURS, strict=False):
            rows = (groups == name) & values[column].notna()
            x, y = score[rows].to_numpy(float), values[column][rows].to_numpy(float)
            shown = evenly_spaced(len(x), MAX_DOTS)
            axes.plot(x[shown], y[shown], ".", color=colour, alpha=0.5, markersize=4)
            if len(x) > 2 and np.ptp(x):
                ends = np.array([x.min(), x.max()])
                axes.plot(ends, np.polynomial.Polynomial.fit(x, y, 1)(ends), color=colour, linewidth=2, zorder=3)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.set_xlabel(plain(score.name, 44), fontsize=8.5)
    return figure


def plot_changes(
    values: pd.DataFrame,
    people: pd.Series,
    occasions: pd.Series,
    groups: pd.Series,
    notes: Mapping[str, str] | None = None,
) -> Figure:
    """A panel for each column of ``values``, with a line for each person over the categories of ``occasions``.

    Each group's mean is drawn on top. ``notes`` has titles by column.
    """
    sizes = largest_groups(groups[~pd.DataFrame({"group": groups, "person": people}).duplicated()])
    levels = occasions.cat.categories
    is_slanted = len(levels) * max(map(len, levels)) > 24
    figure, panels = _panels(values, sizes, notes, below=0.9 if is_slanted else 0.35)
    means = values.groupby([groups, people, occasions], observed=True).mean()
    for column, axes in panels:
        for number, (name, colour) in enumerate(zip(sizes.index, GROUP_COLOURS, strict=False)):
            own = means[column].loc[name].unstack().reindex(columns=levels)
            x = np.arange(len(levels)) + 0.24 * ((number + 0.5) / len(sizes) - 0.5)
            lines = [np.column_stack([x, y])[~np.isnan(y)] for y in own.to_numpy()[evenly_spaced(len(own), MAX_LINES)]]
            axes.add_collection(LineCollection(lines, color=colour, alpha=0.25, linewidth=0.6))
            axes.plot(*np.vstack(lines).T, ".", color=colour, alpha=0.4, markersize=3)
            axes.plot(x, own.mean(), "o-", color=colour, linewidth=2.2, markeredgecolor="white", zorder=3)
        slant = {"rotation": 40, "ha": "right"} if is_slanted else {}
        axes.set_xticks(range(len(levels)), [plain(level, 18) for level in levels], **slant)
        axes.set_xlim(-0.35, len(levels) - 0.65)
    return figure


def plot_by_group(values: pd.DataFrame, groups: pd.Series) -> Figure:
    """A panel for each column of ``values``, with each group's dots, median and quartiles."""
    sizes, rng = largest_groups(groups), np.random.default_rng(0)
    figure, panels = _panels(values, sizes, None, below=0.15)
    for column, axes in panels:
        draw_dots(axes, values[[column]], groups, rng)
        axes.set_xticks([])
    return figure


def draw_dots(axes: Any, values: pd.DataFrame, groups: pd.Series, rng: np.random.Generator) -> None:
    """The columns at 0, 1, …, with the groups side by side."""
    levels = largest_groups(groups).index
    width = 0.8 / len(levels)
    for number, (level, colour) in enumerate(zip(levels, GROUP_COLOURS, strict=False)):
        places, own = np.arange(values.shape[1]) + (number + 0.5) * width - 0.4, values[groups == level]
        dots = own.sample(min(len(own), MAX_DOTS), random_state=0).to_numpy(float)
        x = places + width * rng.uniform(-0.3, 0.3, dots.shape)
        axes.plot(x.ravel(), dots.ravel(), ".", color=colour, alpha=0.5, markersize=4)
        low, median, high = own.quantile([0.25, 0.5, 0.75]).to_numpy(float)
        axes.vlines(places, low, high, color="k", linewidth=1.5, zorder=3)
        axes.hlines(median, places - 0.35 * width, places + 0.35 * width, color="k", linewidth=2, zorder=3)
    highest = np.nan_to_num(values.max(axis=None))
    axes.set_ylim(0, 1.08 * highest if highest else 1)


def _panels(
    values: pd.DataFrame, sizes: pd.Series, notes: Mapping[str, str] | None, below: float = 0.55
) -> tuple[Figure, Iterator[tuple[str, Any]]]:
    n_columns = 3 if values.shape[1] <= 9 else 4
    n_rows, across, up = ceil(values.shape[1] / n_columns), WIDTH / n_columns, 1.9 + _TOP + below
    figure = Figure((WIDTH, n_rows * up + _LEGEND * (len(sizes) > 1)))
    group_legend(figure, sizes.to_dict())
    panels = []
    for place, column in enumerate(values):
        row, side = divmod(place, n_columns)
        axes = add_axes(figure, side * across + _LEFT, (n_rows - 1 - row) * up + below, across - _LEFT - 0.1, 1.9)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.set_ylabel(column, fontsize=8.5)
        axes.set_title((notes or {}).get(column, ""), fontsize=8.5, y=1)
        panels.append((column, axes))
    return figure, iter(panels)
