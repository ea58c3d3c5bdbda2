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
from dfnc_nipype.report.matrices import Axis
from dfnc_nipype.report.people import draw_dots
from dfnc_nipype.report.style import (
    DIVERGING,
    DROPPED,
    WIDTH,
    colour_limit,
    colours,
    group_legend,
    largest_groups,
    plain,
)
from dfnc_nipype.states.elbow import LOOK_AHEAD, clear_sharpness

_MAX_TICKS = 24
MAX_NAME = 36
_MAX_NAMED_RUNS = 40


def plot_elbow(elbow: pd.DataFrame, n_states: int) -> Figure:
    """Draw the variance that is left at each number of states, and how sharply that curve bends.

    Parameters
    ----------
    elbow : pandas.DataFrame
        A row for each number of states from 1, with the columns ``k``, ``inertia`` and ``sharpness``, as in
        ``group/elbow.tsv``.
    n_states : int
        The number of states to mark as used.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The curve on the left, and its sharpness on the right. It is not registered with pyplot.

    Examples
    --------
    >>> import pandas as pd
    >>> from dfnc_nipype.report import plot_elbow
    >>> elbow = pd.DataFrame({"k": [1, 2, 3, 4, 5], "inertia": [100, 50, 45, 41, 38]})
    >>> elbow["sharpness"] = [None, 11.1, 1.4, None, None]
    >>> figure = plot_elbow(elbow, n_states=2)
    >>> [axes.get_ylabel() for axes in figure.axes]
    ['Share of variance left', 'Sharpness of the bend']
    """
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


def plot_states(
    centroids: np.ndarray, nodes: pd.DataFrame, occupancy: Sequence[float] | None = None, unit: str = "Fisher z"
) -> Figure:
    """Draw each state as a matrix, on one colour scale that ends at the 99th percentile of the absolute values.

    Parameters
    ----------
    centroids : numpy.ndarray of shape (n_states, n_edges)
        Each state's edges, in the order of ``numpy.triu_indices(n_regions, 1)``.
    nodes : pandas.DataFrame with n_regions rows
        The regions, as in ``group/nodes.tsv``. They are grouped and labelled by the first of the columns
        ``network``, ``parent`` and ``name`` that has values.
    occupancy : sequence of float of shape (n_states,), default=None
        Each state's share of the time, from 0 to 1, for its title.
    unit : str, default="Fisher z"
        What the values are, for the colour bar.

    Returns
    -------
    figure : matplotlib.figure.Figure
        A panel for each state, and the colour bar. It is not registered with pyplot.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from dfnc_nipype.report import plot_states
    >>> nodes = pd.DataFrame({"network": ["Visual", "Motor", "Visual"]})
    >>> centroids = np.array([[0.1, 0.8, 0.0], [0.5, 0.2, -0.3]])
    >>> figure = plot_states(centroids, nodes, occupancy=[0.7, 0.3])
    >>> figure.axes[0].get_title()
    'State 1 (70% of the time)'
    """
    order, names, bounds = arrange(nodes)
    n_columns = _n_columns(len(centroids))
    n_rows, margin = ceil(len(centroids) / n_columns), 0.25 + 0.06 * max(map(len, names))
    side = min((WIDTH - margin - 0.9) / n_columns, 3.8)
    width, height = margin + side * n_columns + 0.9, margin + (side + 0.25) * n_rows
    figure, limit = Figure((width, height)), colour_limit(centroids)
    ticks, labels = Axis(names, bounds).ticks(side)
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
        axes.set_title(_state_title(state, occupancy), fontsize=10, y=1)
        axes.set(xticks=[], yticks=[])
        if row == n_rows - 1:
            axes.set_xticks(ticks, labels, rotation=90, fontsize=7.5)
        if column == 0:
            axes.set_yticks(ticks, labels, fontsize=7.5)
    bar = figure.add_axes(((width - 0.85) / width, (height - side) / height, 0.13 / width, (side - 0.5) / height))
    figure.colorbar(image, bar, label=unit, extend="both")
    return figure


def plot_region_states(
    centroids: np.ndarray, nodes: pd.DataFrame, occupancy: Sequence[float] | None = None, unit: str = ""
) -> Figure:
    """States that hold a value for each region (states × regions), as one heat map. Otherwise as ``plot_states``."""
    order, names, bounds = arrange(nodes)
    titles = [_state_title(state, occupancy) for state in range(len(centroids))]
    left, bottom = 0.25 + 0.07 * max(map(len, titles)), 0.25 + 0.06 * max(map(len, names))
    across, up = WIDTH - left - 1.1, max(0.35 * len(centroids), 1.5)
    height = bottom + up + 0.15
    figure, limit = Figure((WIDTH, height)), colour_limit(centroids)
    axes = figure.add_axes((left / WIDTH, bottom / height, across / WIDTH, up / height))
    image = axes.imshow(
        centroids[:, order], cmap=DIVERGING, vmin=-limit, vmax=limit, aspect="auto", interpolation="none"
    )
    if len(names) < min(len(order), _MAX_TICKS):
        axes.vlines(bounds[1:-1] - 0.5, -0.5, len(centroids) - 0.5, color="k", linewidth=0.5)
    axes.set_xticks(*Axis(names, bounds).ticks(across), rotation=90, fontsize=7.5)
    axes.set_yticks(range(len(centroids)), titles, fontsize=9)
    bar = figure.add_axes(((WIDTH - 0.95) / WIDTH, bottom / height, 0.13 / WIDTH, up / height))
    figure.colorbar(image, bar, label=unit, extend="both")
    return figure


def plot_sequences(sequences: dict[str, pd.DataFrame], n_states: int) -> Figure:
    """Draw each run's states over time, a row for each run, on one time axis.

    Parameters
    ----------
    sequences : dict of str to pandas.DataFrame
        Each run's name, and its windows as in ``*_states.tsv``: ``onset`` in seconds from 0, and ``state`` from 1,
        or NaN where the window was dropped. The names are shown for up to 40 runs.
    n_states : int
        The number of states, including any that these runs never enter.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The runs from top to bottom, in the order given. It is not registered with pyplot.

    Examples
    --------
    >>> import pandas as pd
    >>> from dfnc_nipype.report import plot_sequences
    >>> run = pd.DataFrame({"onset": [0, 2, 4, 6, 8], "state": [1, 1, None, 2, 2]})
    >>> figure = plot_sequences({"sub-01": run}, n_states=2)
    >>> [text.get_text() for text in figure.legends[0].get_texts()]
    ['State 1', 'State 2', 'Dropped']
    """
    times = np.linspace(0, max(table["onset"].iloc[-1] for table in sequences.values()) or 1, 900)
    rows = np.array([_states_at(times, table) for table in sequences.values()])
    names, left = [], 0.04
    if len(rows) <= _MAX_NAMED_RUNS:
        names = [plain(name, 34) for name in sequences]
        left += 0.0065 * max(map(len, names))
    height, palette = 1.1 + min(max(0.17 * len(rows), 1), 6), [DROPPED, *colours(n_states)]
    figure = Figure((WIDTH, height))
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
    axes.set_yticks(range(len(names)), names, fontsize=7.5)
    axes.set_xlabel("Start of the window (minutes)")
    if not names:
        axes.set_ylabel(f"{len(rows)} runs")
    patches = [Patch(color=palette[state], label=f"State {state}") for state in range(1, n_states + 1)]
    if (rows == 0).any():
        patches.append(Patch(color=DROPPED, label="Dropped"))
    figure.legend(handles=patches, loc="upper center", ncols=8, frameon=False, fontsize=9)
    return figure


def plot_measures(metrics: pd.DataFrame, groups: pd.Series | None = None) -> Figure:
    """Draw occupancy, dwell time and transition rate as dots, with each group's median and quartiles.

    Parameters
    ----------
    metrics : pandas.DataFrame
        A row for each person or run, with the columns ``occupancy_<state>``, ``dwell_time_<state>`` and
        ``transitions_per_minute``, as in ``group/participant_metrics.tsv``. Up to 300 rows of a group get dots.
    groups : pandas.Series with the index of ``metrics``, default=None
        Each row's group; the nine largest are drawn. Floats with more than three values are cut into thirds.
        If None, all rows are one group.

    Returns
    -------
    figure : matplotlib.figure.Figure
        A panel for each of the three measures. It is not registered with pyplot.

    Examples
    --------
    >>> import pandas as pd
    >>> from dfnc_nipype.report import plot_measures
    >>> metrics = pd.DataFrame(
    ...     {
    ...         "occupancy_1": [0.6, 0.7, 0.2],
    ...         "occupancy_2": [0.4, 0.3, 0.8],
    ...         "dwell_time_1": [60, 84, 24],
    ...         "dwell_time_2": [40, 36, 96],
    ...         "transitions_per_minute": [1.2, 1.0, 1.0],
    ...     }
    ... )
    >>> figure = plot_measures(metrics, groups=pd.Series(["control", "control", "patient"]))
    >>> [text.get_text() for text in figure.legends[0].get_texts()]
    ['control (n = 2)', 'patient (n = 1)']
    """
    groups = pd.Series("All", metrics.index) if groups is None else _levels(groups)
    figure, rng = Figure((WIDTH, 3.6)), np.random.default_rng(0)
    layout = {"width_ratios": [3, 3, 1], "left": 0.08, "right": 0.99, "bottom": 0.14, "top": 0.86, "wspace": 0.3}
    panels = (
        ("occupancy_", "Occupancy"),
        ("dwell_time_", "Dwell time (s)"),
        ("transitions_per", "Transitions per minute"),
    )
    for axes, (start, title) in zip(figure.subplots(1, 3, gridspec_kw=layout), panels, strict=True):
        columns = [column for column in metrics if column.startswith(start)]
        draw_dots(axes, metrics[columns], groups, rng)
        axes.set(ylabel=title, xticks=[])
        if len(columns) > 1:
            axes.set_xlabel("State")
            axes.set_xticks(range(len(columns)), [str(state + 1) for state in range(len(columns))])
        axes.spines[["top", "right"]].set_visible(False)
    group_legend(figure, largest_groups(groups).to_dict())
    return figure


def _n_columns(n_states: int) -> int:
    if n_states == 4:
        return 2
    if n_states <= 9:
        return min(n_states, 3)
    return 5


def _state_title(state: int, occupancy: Sequence[float] | None) -> str:
    if occupancy is None:
        return f"State {state + 1}"
    return f"State {state + 1} ({occupancy[state]:.0%} of the time)"


def _states_at(times: np.ndarray, table: pd.DataFrame) -> np.ndarray:
    """The state at each time: 0 in a dropped window, and NaN after the run's end."""
    states = table["state"].fillna(0).to_numpy()[np.searchsorted(table["onset"], times, "right") - 1]
    return np.where(times <= table["onset"].iloc[-1], states, np.nan)


def _levels(groups: pd.Series) -> Any:
    if groups.dtype.kind == "f" and groups.nunique() > 3:
        return pd.qcut(groups, 3, duplicates="drop", precision=1)
    return groups


def arrange(nodes: pd.DataFrame) -> tuple[np.ndarray, list[str], np.ndarray]:
    """The regions' order, their groups' names, and where each group starts and ends."""
    column = next(name for name in ("network", "parent", "name") if name in nodes and nodes[name].notna().any())
    labels = nodes[column].fillna("other").astype(str)
    codes, names = pd.factorize(labels.groupby(labels.str.casefold()).transform("first"))
    return (
        np.argsort(codes, kind="stable"),
        [plain(name, MAX_NAME) for name in names],
        np.append(0, np.bincount(codes).cumsum()),
    )
