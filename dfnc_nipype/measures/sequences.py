"""Step 4, each window to its nearest state, and what is measured on the resulting sequence.

States count from 0 here, and -1 is a dropped window. Nothing is counted across a gap.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from dfnc_nipype.connectivity.frames import WindowSource
from dfnc_nipype.core.edges import fisher_z, upper_triangle
from dfnc_nipype.core.kmeans import cluster_sums, squared_distances

# The measures that are compared between people and between repeats.
SUMMARY_MEASURES = r"^(occupancy_\d+|dwell_time_\d+|transitions_per_minute)$"


class Assignment(NamedTuple):
    states: np.ndarray
    sums: np.ndarray  # of each state's windows
    settled_sums: np.ndarray  # of those among them that are settled
    inertia: float
    distance_ratio: float


class Tally(NamedTuple):
    """Counts that add up over a person's runs."""

    seconds: np.ndarray  # kept, in each state
    whole_seconds: np.ndarray  # in each state, had no window been dropped
    visits: np.ndarray  # to each state, likewise
    paired_seconds: np.ndarray  # of adjacent kept windows
    steps: np.ndarray  # from state to state, between those


def assign_windows(run: WindowSource, centres: np.ndarray, width: int) -> Assignment:
    """``width`` is the length of a window's box, in volumes."""
    n_states, n_done = len(centres), 0
    states = np.full(run.n_windows, -1, np.int16)
    squares, sums = np.empty((len(run.kept), n_states)), np.zeros((2 * n_states, run.n_edges))
    waiting: deque[tuple[np.ndarray, np.ndarray]] = deque()  # until the windows that follow them are assigned
    for block in run.blocks(run.kept):
        rows = slice(n_done, n_done + len(block))
        squares[rows] = squared_distances(block, centres)
        states[run.kept[rows]] = squares[rows].argmin(axis=1)
        waiting.append((run.kept[rows], block))
        n_done += len(block)
        unassigned = run.kept[n_done] if n_done < len(run.kept) else np.inf
        settled = settled_windows(states, width)
        while waiting and waiting[0][0][-1] + width // 2 < unassigned:
            windows, values = waiting.popleft()
            groups = states[windows] + n_states * settled[windows]
            sums += cluster_sums(values, np.ones(len(values)), groups, 2 * n_states)[0]
    unsettled_sums, settled_sums = np.split(sums, 2)
    inertia = float(squares.min(axis=1).sum())
    return Assignment(states, unsettled_sums + settled_sums, settled_sums, inertia, distance_ratio(np.sqrt(squares)))


def settled_windows(states: np.ndarray, width: int) -> np.ndarray:
    """The kept windows that have no window of another state within half a window. The others are blends of states."""
    kept = np.flatnonzero(states >= 0)
    visit = np.diff(states[kept], prepend=-1).astype(bool).cumsum()
    first = np.searchsorted(kept, kept - width // 2)
    last = np.searchsorted(kept, kept + width // 2, side="right") - 1
    settled = np.zeros(len(states), bool)
    settled[kept] = visit[first] == visit[last]
    return settled


def distance_ratio(distances: np.ndarray) -> float:
    """The mean, over windows, of the summed distance to other states over the distance to the own."""
    own = distances.min(axis=1)
    defined = own > 0  # a state of one window lies on it
    return float(np.mean(distances[defined].sum(axis=1) / own[defined] - 1)) if defined.any() else np.nan


def count_steps(states: np.ndarray, n_states: int) -> np.ndarray:
    """Windows of each state by what follows: a column for each state, one for no kept window, and one for a gap."""
    after = np.append(np.where(states[1:] < 0, n_states + 1, states[1:]), n_states)[states >= 0]
    after[-1:] = n_states
    pairs = states[states >= 0].astype(int) * (n_states + 2) + after
    return np.bincount(pairs, minlength=n_states * (n_states + 2)).reshape(n_states, -1)


def tally_runs(counts: np.ndarray, trs: np.ndarray, lengths: np.ndarray) -> Tally:
    """Add up the ``count_steps`` of some runs. ``lengths`` are their numbers of windows, kept or dropped.

    A visit ends with an exit, or with the run. Gaps hide both time and exits, so each is scaled up to the whole run.
    """
    windows, steps, ends = counts.sum(axis=2), counts[:, :, :-2], counts[:, :, -2]
    n_kept, n_pairs = windows.sum(axis=1), steps.sum(axis=(1, 2))
    exits = steps.sum(axis=2) - steps.diagonal(axis1=1, axis2=2)
    visits = exits * ((lengths - 1) / np.maximum(n_pairs, 1))[:, None] + ends
    return Tally(
        seconds=trs @ windows,
        whole_seconds=(trs * lengths / np.maximum(n_kept, 1)) @ windows,
        visits=np.maximum(visits, windows > 0).sum(axis=0),
        paired_seconds=trs @ n_pairs,
        steps=steps.sum(axis=0),
    )


def count_visits(states: np.ndarray, n_states: int) -> np.ndarray:
    """Visits to each state that were seen. A gap within a state does not end one."""
    kept = states[states >= 0]
    return np.bincount(kept[np.diff(kept, prepend=-1) != 0], minlength=n_states)


def state_measures(tally: Tally) -> dict[str, float]:
    """Occupancy, transitions and dwell times, by column name. What cannot be known is NaN.

    Dwell time is the mean length of a visit.
    """
    exits = tally.steps.sum(axis=1) - tally.steps.diagonal()
    occupancy = _ratio(tally.seconds, tally.seconds.sum())
    dwell = _ratio(tally.whole_seconds, tally.visits)
    matrix = _ratio(tally.steps, tally.steps.sum(axis=1, keepdims=True))
    return {
        **{f"occupancy_{state}": value for state, value in enumerate(occupancy.tolist(), 1)},
        "n_transitions": int(exits.sum()),
        "transitions_per_minute": float(_ratio(60 * exits.sum(), tally.paired_seconds)),
        **{f"dwell_time_{state}": value for state, value in enumerate(dwell.tolist(), 1)},
        **{f"transition_{i}_{j}": p for i, row in enumerate(matrix.tolist(), 1) for j, p in enumerate(row, 1)},
    }


def static_connectivity(signals: np.ndarray) -> np.ndarray:
    """Fisher z of the correlations over all kept volumes, as edges."""
    kept = signals[~np.isnan(signals[:, 0])].astype(np.float64)
    kept -= kept.mean(axis=0)
    kept /= np.linalg.norm(kept, axis=0)
    return fisher_z(upper_triangle(kept.T @ kept))


def window_means(values: np.ndarray, width: int) -> np.ndarray:
    """The mean of a per-volume series over each window's box, leaving out NaN."""
    known, box = np.isfinite(values), np.ones(width)
    return _ratio(np.correlate(np.where(known, values, 0), box), np.correlate(known, box))


def intraclass_correlation(values: np.ndarray, people: np.ndarray) -> float:
    """One-way ICC(1), for people with unequal numbers of runs. NaN without repeats in two people."""
    _, person, counts = np.unique(people, return_inverse=True, return_counts=True)
    n, n_people = len(values), len(counts)
    if (counts > 1).sum() < 2 or np.ptp(values) == 0:
        return np.nan
    means = np.bincount(person, values) / counts
    between = counts @ (means - values.mean()) ** 2 / (n_people - 1)
    within = ((values - means[person]) ** 2).sum() / (n - n_people)
    typical_count = (n - counts @ counts / n) / (n_people - 1)
    return float((between - within) / (between + (typical_count - 1) * within))


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, np.nan)
