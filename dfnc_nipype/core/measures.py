"""Step 4, each window to its nearest state, and what is measured on the resulting sequence.

States count from 0 here, and -1 is a dropped window. Nothing is counted across a gap.
"""

from typing import NamedTuple

import numpy as np

from dfnc_nipype.core.edges import fisher_z, upper_triangle
from dfnc_nipype.core.kmeans import cluster_sums, squared_distances
from dfnc_nipype.core.sources import WindowSource

# The measures that are compared between people and between repeats.
SUMMARY_MEASURES = r"^(occupancy_\d+|dwell_time_\d+|transitions_per_minute)$"


class Assignment(NamedTuple):
    states: np.ndarray
    sums: np.ndarray  # of each state's windows
    inertia: float
    distance_ratio: float


class Tally(NamedTuple):
    """Counts that add up over a person's runs."""

    seconds: np.ndarray  # in each state
    watched_seconds: np.ndarray  # likewise, less the last window before each gap
    paired_seconds: np.ndarray  # of adjacent kept windows
    steps: np.ndarray  # from state to state, between those


def assign_windows(run: WindowSource, centres: np.ndarray) -> Assignment:
    sums, pieces = np.zeros(centres.shape), [np.empty((0, len(centres)))]
    for block in run.blocks(run.kept):
        pieces.append(squared_distances(block, centres))
        sums += cluster_sums(block, np.ones(len(block)), pieces[-1].argmin(axis=1), len(centres))[0]
    squares = np.concatenate(pieces)
    states = np.full(run.n_windows, -1, np.int16)
    states[run.kept] = squares.argmin(axis=1)
    return Assignment(states, sums, float(squares.min(axis=1).sum()), distance_ratio(np.sqrt(squares)))


def distance_ratio(distances: np.ndarray) -> float:
    """The mean, over windows, of the summed distance to other states over the distance to the own."""
    own = distances.min(axis=1)
    defined = own > 0  # a state of one window lies on it
    return float(np.mean(distances[defined].sum(axis=1) / own[defined] - 1)) if defined.any() else np.nan


def count_steps(states: np.ndarray, n_states: int) -> np.ndarray:
    """Windows of each state by what follows: a column for each state, one for the run's end, and one for a gap."""
    after = np.append(np.where(states[1:] < 0, n_states + 1, states[1:]), n_states)
    pairs = (states.astype(int) * (n_states + 2) + after)[states >= 0]
    return np.bincount(pairs, minlength=n_states * (n_states + 2)).reshape(n_states, -1)


def tally_runs(counts: np.ndarray, trs: np.ndarray) -> Tally:
    """Add up the ``count_steps`` of some runs."""
    seconds = np.tensordot(trs, counts, 1)
    return Tally(seconds.sum(axis=1), seconds[:, :-1].sum(axis=1), seconds[:, :-2].sum(), counts.sum(axis=0)[:, :-2])


def state_measures(tally: Tally) -> dict[str, float]:
    """Occupancy, transitions and dwell times, by column name. What cannot be known is NaN.

    Dwell time is the time in a state over the exits seen. The window before a gap, from which
    no exit could be seen, does not count, so that gaps lengthen nobody's dwell times.
    """
    exits = tally.steps.sum(axis=1) - tally.steps.diagonal()
    occupancy = _ratio(tally.seconds, tally.seconds.sum())
    dwell = _ratio(tally.watched_seconds, exits)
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
