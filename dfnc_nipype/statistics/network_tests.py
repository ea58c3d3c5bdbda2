"""Tests of the mean connectivity within and between networks, with the edges' allowance for blended windows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from dfnc_nipype.statistics.edge_tests import is_within, with_allowance
from dfnc_nipype.statistics.max_t import Subset
from dfnc_nipype.statistics.patterns import Patterns
from dfnc_nipype.statistics.projection import summing


def network_pairs(networks: Sequence[str]) -> tuple[pd.DataFrame, sparse.csr_array]:
    """The pairs of the regions' networks that have edges; and edges × pairs, the weights of their means."""
    codes, names = pd.factorize(np.asarray(networks))
    ends = np.sort(codes[np.array(np.triu_indices(len(codes), 1))], axis=0)
    pairs, pair, sizes = np.unique(ends[0] * len(names) + ends[1], return_inverse=True, return_counts=True)
    table = pd.DataFrame({"network_a": names[pairs // len(names)], "network_b": names[pairs % len(names)]})
    return table, summing(pair, 1 / sizes[pair])


class NetworkMeans:
    """``values`` are rows × the pairs of one state after another. A pair that only blends could move has none."""

    def __init__(self, states: Sequence[Patterns], weights: sparse.csr_array) -> None:
        self._n_edges, self._n_pairs = weights.shape
        self._blends, values, unblended = [], [], []
        for state in states:
            sums = state.along(sparse.hstack([weights, sparse.csr_array(state.directions)], format="csr"))
            means, blends = np.split(sums, [self._n_pairs], axis=1)
            moves = weights.T @ state.directions
            means[:, is_within(moves / np.sqrt((weights**2).sum(axis=0))[:, None])] = np.nan
            self._blends.append(blends)
            values.append(means)
            unblended.append(means - blends @ moves.T)
        self.values, self._unblended = np.hstack(values), np.hstack(unblended)

    def unblended_p(self, subset: Subset) -> np.ndarray:
        """Columns × tests: the nominal p without the move towards other states; or 1 if that reverses the effect."""
        model, states = subset.model, subset.columns // self._n_pairs
        rows, as_they_are = model.design.rows[model.places], model.statistics_of(subset.responses)
        statistics = as_they_are.copy()
        for state in np.unique(states):
            if (blends := self._blends[state][rows].T).size:
                fit = model.fit(self._unblended[np.ix_(rows, subset.columns[states == state])].T)
                statistics[states == state] = model.statistics(with_allowance(model, fit, blends, self._n_edges))
        return np.where(statistics * as_they_are < 0, 1, model.p_values(statistics))
