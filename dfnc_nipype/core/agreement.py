"""How well two sets of states agree."""

import numpy as np
import scipy

from dfnc_nipype.core.kmeans import squared_distances


def match_states(reference: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Pair two sets of states one to one, by least squared distance.

    Parameters
    ----------
    reference, other : ndarray of shape (n_states, n_edges)

    Returns
    -------
    partners : ndarray of shape (n_states,)
        For each reference state, its row in ``other``.

    Examples
    --------
    >>> import numpy as np
    >>> from dfnc_nipype.core.agreement import match_states
    >>> match_states(np.eye(3), np.eye(3)[[2, 0, 1]]).tolist()
    [1, 2, 0]
    """
    return scipy.optimize.linear_sum_assignment(squared_distances(reference, other))[1]


def row_correlations(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Pearson correlation of each row with its counterpart; NaN for a constant row."""
    return _cosines(*(x - x.mean(axis=1, keepdims=True, dtype=np.float64) for x in (a, b)))


def state_agreement(a: np.ndarray, b: np.ndarray) -> dict[str, list[float]]:
    """How alike two sets of states are, state by state.

    Parameters
    ----------
    a, b : ndarray of shape (n_states, n_edges)
        In the same order; see `match_states`.

    Returns
    -------
    agreement : dict of lists
        ``r`` is each pair's correlation. It is the usual figure, and is high for any two solutions, as states
        share the mean connectivity. ``r_distinctive`` is the cosine of their departures from the mean state.

    Examples
    --------
    >>> import numpy as np
    >>> from dfnc_nipype.core.agreement import state_agreement
    >>> states = np.array([[0.9, 0.5, 0.0], [0.9, 0.4, 0.1]])
    >>> {name: np.round(values, 2).tolist() for name, values in state_agreement(states, states[::-1]).items()}
    {'r': [0.98, 0.98], 'r_distinctive': [-1.0, -1.0]}
    """
    return {
        "r": row_correlations(a, b).tolist(),
        "r_distinctive": _cosines(a - a.mean(axis=0), b - b.mean(axis=0)).tolist(),
    }


def _cosines(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return (a * b).sum(axis=1) / np.sqrt((a * a).sum(axis=1) * (b * b).sum(axis=1))
