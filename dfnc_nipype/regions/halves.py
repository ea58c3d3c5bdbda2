"""How well two halves of the sample agree on a label's regions."""

from collections.abc import Sequence
from math import ceil

import numpy as np

_MAX_VOXELS = 12_000  # about so many are split twice more


def compared_labels(sizes: dict[int, int]) -> list[int]:
    """Of labels with these numbers of voxels, all; or in a large atlas, some of every size."""
    stride = max(ceil(sum(sizes.values()) / _MAX_VOXELS), 1)
    ranked = sorted(sizes, key=sizes.__getitem__)
    return ranked[min(stride, len(ranked)) // 2 :: stride]


def halves(signals: Sequence[np.ndarray], people: Sequence[str]) -> list[list[np.ndarray]]:
    """Runs' sketches in two sets: of different people, or else of different runs, or else of a run's two halves."""
    if len(signals) == 1:
        return [[half] for half in np.array_split(signals[0], 2, axis=1)]
    owners = np.unique(people, return_inverse=True)[1] if len(set(people)) > 1 else np.arange(len(signals))
    return [[one for one, owner in zip(signals, owners, strict=True) if owner % 2 == half] for half in (0, 1)]


def agreement(a: np.ndarray, b: np.ndarray) -> tuple[float, float]:
    """The voxels that two splits both keep, over those that either keeps; and the adjusted Rand index on them.

    A half that leaves the label whole has found none of its regions.
    """
    from sklearn.metrics import adjusted_rand_score  # slow to import

    both, either = (a >= 0) & (b >= 0), (a >= 0) | (b >= 0)
    are_split = a.max() > 0 and b.max() > 0 and both.any()
    return both.sum() / either.sum(), adjusted_rand_score(a[both], b[both]) if are_split else 0.0
