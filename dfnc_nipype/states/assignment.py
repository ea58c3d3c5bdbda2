"""Step 4: each frame to its state, and the states' numbers. States count from 0 here, and -1 is a dropped frame."""

from collections import deque
from typing import NamedTuple

import numpy as np

from dfnc_nipype.connectivity.frames import Frames
from dfnc_nipype.core.kmeans import cluster_sums
from dfnc_nipype.states.base import States


class Assignment(NamedTuple):
    labels: np.ndarray  # of all frames
    distances: np.ndarray  # kept frames × states
    inertia: float
    squares: float  # the frames' summed squared lengths
    sums: np.ndarray  # of each state's frames
    settled_sums: np.ndarray  # of those among them that are settled


def assign_frames(run: Frames, states: States, width: int | None = None) -> Assignment:
    """``width`` is the length of a frame, in volumes. Without it the sums are left at 0."""
    n_states, n_done, squares = len(states.centres), 0, 0.0
    labels, costs = np.full(run.n_frames, -1, np.int16), np.empty(len(run.kept))
    distances, sums = np.empty((len(run.kept), n_states)), np.zeros((2 * n_states, run.n_features))
    waiting: deque[tuple[np.ndarray, np.ndarray]] = deque()  # until the frames that follow them are assigned
    for block in states.predict(run):
        rows = slice(n_done, n_done + len(block.labels))
        labels[run.kept[rows]], distances[rows], costs[rows] = block.labels, block.distances, block.costs
        n_done = rows.stop
        if width is None:
            continue
        squares += np.vecdot(block.values, block.values).sum(dtype=float)
        waiting.append((run.kept[rows], block.values))
        unassigned = run.kept[n_done] if n_done < len(run.kept) else np.inf
        settled = settled_frames(labels, width)
        while waiting and waiting[0][0][-1] + width // 2 < unassigned:
            frames, values = waiting.popleft()
            groups = np.where(settled[frames], n_states, 0) + labels[frames]
            sums += cluster_sums(values, np.ones(len(values)), groups, 2 * n_states)[0]
    unsettled_sums, settled_sums = np.split(sums, 2)
    return Assignment(labels, distances, float(costs.sum()), squares, unsettled_sums + settled_sums, settled_sums)


def settled_frames(labels: np.ndarray, width: int) -> np.ndarray:
    """The kept frames that have none of another state within half their length. The others are blends of states."""
    kept = np.flatnonzero(labels >= 0)
    visit = np.diff(labels[kept], prepend=-1).astype(bool).cumsum()
    first = np.searchsorted(kept, kept - width // 2)
    last = np.searchsorted(kept, kept + width // 2, side="right") - 1
    settled = np.zeros(len(labels), bool)
    settled[kept] = visit[first] == visit[last]
    return settled


def state_seconds(labels: np.ndarray, tr: float, n_states: int, weights: np.ndarray | None = None) -> np.ndarray:
    """The time spent in each state, with each frame's weight if there are any."""
    kept = labels >= 0
    return tr * np.bincount(labels[kept], None if weights is None else weights[kept], n_states)


def most_visited_first(seconds: np.ndarray) -> np.ndarray:
    return np.argsort(-seconds, kind="stable")


def renumber(labels: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Labels for ``States.renumbered(order)``."""
    return np.append(np.argsort(order), -1)[labels]
