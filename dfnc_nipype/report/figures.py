"""Figures of the states and of what is measured on them. They need no pyplot, and touch no global setting."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from dfnc_nipype.core.edges import edges_to_matrix
from dfnc_nipype.report.style import DIVERGING, DROPPED, WIDTH, colour_limit, colours, plain
from dfnc_nipype.states.elbow import LOOK_AHEAD, clear_sharpness

_MAX_TICKS = 24
_MAX_DOTS = 300
_MAX_GROUPS = 8


def plot_elbow(elbow: pd.DataFrame, n_states: int) -> Figure:
    """The curve of ``group/elbow.tsv``, and its sharpness at each k."""
    figure = Figure((WIDTH, 3.1))
    left, right = figure.subplots(
        1, 2, gridspec_kw={"left": 0.08, "right": 0.99, "bottom": 0.16, "top": 0.96, "wspace": 0.22}
    )
    blue, orange = colours(2)
    left.plot(elbow["k"], elbow["inertia"] / (elbow["inertia"].iloc[0] or 1), "o-", color=blue)
    left.axvline(n_states, color=orange, linewidth=2, zorder=0, label=f"{n_states} states used")
    left.set(ylabel="Share of variance left")
    judged = elbow.iloc[1:-LOOK_AHEAD]
    right.bar(judged["k"], judged["sharpness"], color=[orange if k == n_states else blue for k in judged["k"]])
    right.plot(
        judged["k"], list(map(clear_sharpness, judged["k"])), "k_", markersize=22, label="needed for a clear elbow"
    )
    right.set(ylabel="Sharpness of the bend")
    for axes, ks in ((left, elbow["k"]), (right, judged["k"])):
        axes.set(xlabel="Number of states, k", xticks=ks[:: len(ks) // 15 + 1])
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    return figure


def plot_states(centroids: np.ndarray, nodes: pd.DataFrame, occupancy: Sequence[float] | None = None) -> Figure:
    """Each state as a matrix, on one colour scale, ordered by the nodes' ``network`` or else their ``parent``."""
    order, names, bounds = _arrange(nodes)
    n_columns = len(centroids) if len(centroids) <= 3 else 2 if len(centroids) == 4 else 3 if len(centroids) <= 9 else 5
    n_rows, margin = ceil(len(centroids) / n_columns), 0.25 + 0.06 * max(map(len, names))
    side = min((WIDTH - margin - 0.9) / n_columns, 3.8)
    width, height = margin + side * n_columns + 0.9, margin + (side + 0.25) * n_rows
    figure, limit = Figure((width, height)), colour_limit(centroids)
    # Where there is no room for every name, the widest groups are named.
    centres = (bounds[:-1] + bounds[1:] - 1) / 2
    shown: list[int] = []
    for group in np.argsort(-np.diff(bounds), kind="stable"):
        if all(abs(centres[group] - centres[other]) > 0.125 * len(order) / side for other in shown):
            shown.append(group)
    ticks = (centres[shown], [names[group] for group in shown])
    for state, edges in enumerate(centroids):
        row, column = divmod(state, n_columns)
        corner = ((margin + column * side) / width, (margin + (n_rows - 1 - row) * (side + 0.25)) / height)
        axes = figure.add_axes((*corner, (side - 0.12) / width, (side - 0.12) / height))
        image = axes.imshow(
            edges_to_matrix(edges)[np.ix_(order, order)], cmap=DIVERGING, vmin=-limit, vmax=limit, interpolation="none"
        )
        if len(names) < min(len(order), _MAX_TICKS):
            for draw in (axes.hlines, axes.vlines):
                draw(bounds[1:-1] - 0.5, -0.5, len(order) - 0.5, color="k", linewidth=0.5)
        axes.set_title(
            f"State {state + 1}" + ("" if occupancy is None else f" ({occupancy[state]:.0%} of the time)"),
            fontsize=10,
            y=1,
        )
        axes.set_xticks(
            *(ticks if state + n_columns >= len(centroids) and row == n_rows - 1 else ([], [])),
            rotation=90,
            fontsize=7.5,
        )
        axes.set_yticks(*(ticks if column == 0 else ([], [])), fontsize=7.5)
    bar = figure.add_axes(((width - 0.85) / width, (height - side) / height, 0.13 / width, (side - 0.5) / height))
    figure.colorbar(image, bar, label="Fisher z", extend="both")
    return figure


def plot_sequences(sequences: dict[str, pd.DataFrame], n_states: int) -> Figure:
    """A row for each run's ``*_states.tsv``, under its name, on one time axis."""
    times = np.linspace(0, max(table["onset"].iloc[-1] for table in sequences.values()) or 1, 900)
    rows = np.array([_states_at(times, table) for table in sequences.values()])
    named = len(rows) <= 40
    height, palette = 1.1 + min(max(0.17 * len(rows), 1), 6), [DROPPED, *colours(n_states)]
    figure = Figure((WIDTH, height))
    left = 0.03 + 0.0065 * named * max(len(plain(name, 34)) for name in sequences) + 0.01
    axes = figure.add_axes((left, 0.5 / height, 0.98 - left, 1 - 1.1 / height))
    extent = (0, times[-1] / 60, len(rows) - 0.5, -0.5)
    axes.imshow(
        rows,
        ListedColormap(palette),
        vmin=-0.5,
        vmax=n_states + 0.5,
        aspect="auto",
        interpolation="none",
        extent=extent,
    )
    axes.set_yticks(range(len(rows) * named), [plain(name, 34) for name in sequences if named], fontsize=7.5)
    axes.set(xlabel="Start of the window (minutes)", ylabel="" if named else f"{len(rows)} runs")
    labels = ["Dropped", *(f"State {state}" for state in range(1, n_states + 1))]
    patches = [Patch(color=colour, label=label) for colour, label in zip(palette, labels, strict=True)]
    figure.legend(
        handles=patches[1:] + patches[: int((rows == 0).any())], loc="upper center", ncols=8, frameon=False, fontsize=9
    )
    return figure


def plot_measures(metrics: pd.DataFrame, groups: pd.Series | None = None) -> Figure:
    """Occupancy, dwell time and transition rate, by level of ``groups``; a number is cut into thirds."""
    groups = pd.Series("All", metrics.index) if groups is None else _levels(groups)
    levels = groups.value_counts().index[:_MAX_GROUPS].sort_values()
    figure, rng = Figure((WIDTH, 3.6)), np.random.default_rng(0)
    layout = {"width_ratios": [3, 3, 1], "left": 0.08, "right": 0.99, "bottom": 0.14, "top": 0.86, "wspace": 0.3}
    panels = (
        ("occupancy_", "Occupancy"),
        ("dwell_time_", "Dwell time (s)"),
        ("transitions_per", "Transitions per minute"),
    )
    for axes, (start, title) in zip(figure.subplots(1, 3, gridspec_kw=layout), panels, strict=True):
        columns = [column for column in metrics if column.startswith(start)]
        for number, (level, colour) in enumerate(zip(levels, colours(len(levels)), strict=True)):
            width = 0.8 / len(levels)
            places = np.arange(len(columns)) + (number + 0.5) * width - 0.4
            own = metrics.loc[groups == level, columns]
            dots = own.sample(min(len(own), _MAX_DOTS), random_state=0).to_numpy(float)
            axes.plot(
                (places + width * rng.uniform(-0.3, 0.3, dots.shape)).ravel(),
                dots.ravel(),
                ".",
                color=colour,
                alpha=0.5,
                markersize=4,
            )
            low, median, high = own.quantile([0.25, 0.5, 0.75]).to_numpy(float)
            axes.vlines(places, low, high, color="k", linewidth=1.5, zorder=3)
            axes.hlines(median, places - 0.35 * width, places + 0.35 * width, color="k", linewidth=2, zorder=3)
        several = len(columns) > 1
        axes.set(
            ylabel=title, xlabel="State" * several, ylim=(0, 1.08 * np.nan_to_num(metrics[columns].max(axis=None)) or 1)
        )
        axes.set_xticks(range(len(columns) * several), [str(state + 1) for state in range(len(columns) * several)])
        axes.spines[["top", "right"]].set_visible(False)
    if len(levels) > 1:
        labels = [f"{plain(level, 30)} (n = {(groups == level).sum()})" for level in levels]
        figure.legend(
            [Patch(color=colour) for colour in colours(len(levels))], labels, loc="upper center", ncols=4, frameon=False
        )
    return figure


def _states_at(times: np.ndarray, table: pd.DataFrame) -> np.ndarray:
    """The state at each time: 0 in a dropped window, and NaN after the run's end."""
    states = table["state"].fillna(0).to_numpy()[np.searchsorted(table["onset"], times, "right") - 1]
    return np.where(times <= table["onset"].iloc[-1], states, np.nan)


def _levels(groups: pd.Series) -> Any:
    return (
        pd.qcut(groups, 3, duplicates="drop", precision=1)
        if groups.dtype.kind == "f" and groups.nunique() > 3
        else groups
    )


def _arrange(nodes: pd.DataFrame) -> tuple[np.ndarray, list[str], np.ndarray]:
    """The regions' order, their groups' names, and where each group starts and ends."""
    column = next(name for name in ("network", "parent", "name") if name in nodes and nodes[name].notna().any())
    labels = nodes[column].fillna("other").astype(str)
    codes, names = pd.factorize(labels.groupby(labels.str.casefold()).transform("first"))
    return np.argsort(codes, kind="stable"), list(map(plain, names)), np.append(0, np.bincount(codes).cumsum())
