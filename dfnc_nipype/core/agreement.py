"""How well two sets of states agree."""

import numpy as np
import scipy

from dfnc_nipype.core.kmeans import squared_distances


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


def _cosines(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return (a * b).sum(axis=1) / np.sqrt((a * a).sum(axis=1) * (b * b).sum(axis=1))
