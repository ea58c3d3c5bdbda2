"""The connectivity of the sample's rows, in a state or over whole runs, read a stretch of edges at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from dfnc_nipype.connectivity.base import FISHER_Z
from dfnc_nipype.results import Results
from dfnc_nipype.statistics.edge_tests import blend_directions

_BLOCK_VALUES = 5_000_000

Members = list[np.ndarray]  # for each row of the sample, its rows of metrics.tsv
Stretches = Iterator[tuple[slice, np.ndarray]]  # some edges, and their edges × rows values


class Patterns(NamedTuple):
    """``read`` takes the numbers of some rows, among those that are ``known`` to have a value."""

    known: np.ndarray
    directions: np.ndarray  # edges × those in which blended windows move them
    read: Callable[[np.ndarray], Stretches]

    def along(self, weights: np.ndarray | csr_array) -> np.ndarray:
        """Rows × the sums that edges × ``weights`` give, with NaN for rows that have no value."""
        sums = np.full((len(self.known), weights.shape[1]), np.nan)
        if len(rows := np.flatnonzero(self.known)):
            sums[rows] = np.transpose(sum(weights[edges].T @ values for edges, values in self.read(rows)))
        return sums


def state_patterns(results: Results, members: Members) -> list[Patterns]:
    """For each state, each row's mean over its settled frames."""
    trs, is_fisher_z = results.metrics["repetition_time"].to_numpy(), results.connectivity.features.unit == FISHER_Z

    def stored(state: int) -> np.ndarray:
        return results.array("run_settled_connectivity", "r")[:, state]

    return [
        _pooled(partial(stored, state), members, counts * trs, blend_directions(results.centroids, state, is_fisher_z))
        for state, counts in enumerate(results.array("run_settled_counts").T)
    ]


def static_patterns(results: Results, members: Members) -> Patterns:
    stored, runs = partial(results.array, "run_static_connectivity", "r"), results.metrics
    seconds = (runs["n_windows"] * runs["repetition_time"]).to_numpy()
    return _pooled(stored, members, seconds, np.empty((stored().shape[1], 0)))


def _pooled(
    stored: Callable[[], np.ndarray], members: Members, seconds: np.ndarray, directions: np.ndarray
) -> Patterns:
    """``stored`` maps runs × edges anew each time, so that the pages read do not add up."""
    runs, starts = np.concatenate(members), np.cumsum([0, *map(len, members)])
    weights = csr_array((seconds[runs], runs, starts), (len(members), len(seconds)))
    size = max(_BLOCK_VALUES // len(seconds), 1)

    def read(rows: np.ndarray) -> Stretches:
        own = weights[rows]
        for edges in (slice(first, first + size) for first in range(0, len(directions), size)):
            yield edges, (own @ np.nan_to_num(stored()[:, edges]).astype(float)).T / own.sum(axis=1)

    return Patterns(weights.sum(axis=1) > 0, directions, read)
