"""The number of states, from the bend in the curve of inertia against k."""

from typing import NamedTuple

import numpy as np

from dfnc_nipype.core.search import Search

# The curve must run this far past the largest K that may be chosen.
LOOK_AHEAD = 2
MAX_ELBOW_ROWS = 8192

# Cutting one Gaussian along its long axis also gives a bend. This is its sharpness at K = 2 and 3
# (successive gains of the optimal scalar quantiser). A clear elbow is a tenth sharper, and at least 2.5.
_GAUSSIAN_SHARPNESS = {2: 3.68, 3: 2.38}
_MARGIN = 1.1
_MIN_SHARPNESS = 2.5


class Elbow(NamedTuple):
    n_states: int
    clear: bool
    sharpness: np.ndarray  # for k = 1, 2, …; NaN where it is undefined


def find_elbow(inertia: np.ndarray) -> Elbow:
    """The k whose gain in log inertia most exceeds that of the next two, given inertia at k = 1, 2, …"""
    gains = -np.diff(np.log(np.maximum(inertia, 1e-9 * inertia[0] + 1e-30)))
    sharpness = np.full(len(inertia), np.nan)
    for k in range(2, len(inertia) - LOOK_AHEAD + 1):
        sharpness[k - 1] = gains[k - 2] / max(gains[k - 1 : k - 1 + LOOK_AHEAD].max(), 1e-6)
    if np.isnan(sharpness).all():
        return Elbow(2, False, sharpness)
    k = int(np.nanargmax(sharpness)) + 1
    return Elbow(k, bool(sharpness[k - 1] > clear_sharpness(k)), sharpness)


def clear_sharpness(k: int) -> float:
    """The sharpness above which an elbow at k counts as clear."""
    return max(_MIN_SHARPNESS, _MARGIN * _GAUSSIAN_SHARPNESS.get(k, 0))


def inertia_curve(search: Search, max_states: int, n_starts: int) -> np.ndarray:
    """Mean squared distance to the nearest centre, for k = 1, 2, … and a little past ``max_states``."""
    largest = min(max_states + LOOK_AHEAD, max(len(search.points) - 1, 1))
    return np.array([search.best(k, n_starts).inertia for k in range(1, largest + 1)]) / search.weights.sum()
