"""Counts of a sequence of states, from which the measures follow.

States count from 0 here, and -1 is a dropped frame. Nothing is counted across a gap.
"""

from typing import NamedTuple

import numpy as np


class Tally(NamedTuple):
    """Counts that add up over a person's runs."""

    seconds: np.ndarray  # kept, in each state
    whole_seconds: np.ndarray  # in each state, had no window been dropped
    visits: np.ndarray  # to each state, likewise
    paired_seconds: np.ndarray  # of adjacent kept windows
    steps: np.ndarray  # from state to state, between those

    @property
    def n_exits(self) -> np.ndarray:
        return self.steps.sum() - self.steps.trace()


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


def distance_ratio(distances: np.ndarray, labels: np.ndarray) -> float:
    """The mean, over kept frames, of the summed distance to other states over the distance to the own."""
    own = distances[np.arange(len(labels)), labels]
    defined = own > 0  # a state of one frame lies on it
    return float(np.mean(distances[defined].sum(axis=1) / own[defined] - 1)) if defined.any() else np.nan


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, np.nan)
