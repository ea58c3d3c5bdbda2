"""How well two sets of states agree, and two checks of a fit that rest on it."""

import numpy as np
import scipy

from dfnc_nipype.core.kmeans import squared_distances
from dfnc_nipype.core.search import Search

_N_STARTS = 5


def match_states(reference: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each reference state, its partner in ``other``, one to one, by least squared distance."""
    costs = scipy.sparse.csr_array(squared_distances(reference, other) + 1)
    return scipy.sparse.csgraph.min_weight_full_bipartite_matching(costs)[1]  # scipy.optimize is slow to import


def row_correlations(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Pearson correlation of each row with its counterpart; NaN for a constant row."""
    return _cosines(*(x - x.mean(axis=1, keepdims=True, dtype=np.float64) for x in (a, b)))


def state_agreement(a: np.ndarray, b: np.ndarray) -> dict[str, list[float]]:
    """Likeness of states in the same order: their correlation, and the cosine of their departures from the mean state.

    The first is the usual figure, and is high for any two solutions, as states share the mean connectivity.
    """
    return {
        "r": row_correlations(a, b).tolist(),
        "r_distinctive": _cosines(a - a.mean(axis=0), b - b.mean(axis=0)).tolist(),
    }


def order_sensitivity(pool: Search, orders: np.ndarray, centres: np.ndarray) -> list[dict[str, float]]:
    """For each smaller L, the worst state's agreement with the two-step states at the full L."""
    table = []
    for order in range(2, orders.max()):
        rows = np.flatnonzero(orders <= order)
        if len(rows) >= len(centres):
            found = pool.centres(len(centres), _N_STARTS, rows)
            agreement = state_agreement(centres, found[match_states(centres, found)])
            table.append({"max_order": order} | {name: float(np.min(r)) for name, r in agreement.items()})
    return table


def split_half(sample: Search, people: np.ndarray, centres: np.ndarray) -> dict[str, list[float]]:
    """Each state's agreement between fits to two disjoint halves of the people. Empty if they are too few."""
    shuffled = np.random.default_rng(sample.seed).permutation(np.unique(people))
    halves = [np.flatnonzero(np.isin(people, shuffled[half::2])) for half in range(2)]
    if min(map(len, halves)) < len(centres):
        return {}
    found = [sample.centres(len(centres), _N_STARTS, rows) for rows in halves]
    return state_agreement(*(half[match_states(centres, half)] for half in found))


def _cosines(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return (a * b).sum(axis=1) / np.sqrt((a * a).sum(axis=1) * (b * b).sum(axis=1))
