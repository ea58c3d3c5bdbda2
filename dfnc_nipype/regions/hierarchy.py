"""HDBSCAN's tree of dense branches, from which the default selection picks its regions.

The hdbscan package makes the selections ``leaf`` and ``eom``. It is not used here, because it is slow to
import and on small labels. The tests hold the two to the same leaves, ties aside.
"""

from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

NOISE, _MIXED = -1, -2


class Hierarchy(NamedTuple):
    branches: np.ndarray  # the last branch that each point belongs to
    parents: list[int]  # of each branch. The root is 0, and children follow their parents

    def leaves(self) -> np.ndarray:
        """Each point's leaf, from 0, or noise. The root is no leaf."""
        return self._leaf_numbers()[self.branches]

    def widest(self, groups: np.ndarray) -> np.ndarray:
        """Given each leaf's group: each point's group, if its branch leads to no other, or else noise."""
        owners = np.append(groups, NOISE)[self._leaf_numbers()].tolist()
        for branch in range(len(owners) - 1, 0, -1):
            parent = self.parents[branch]
            owners[parent] = owners[branch] if owners[parent] in (NOISE, owners[branch]) else _MIXED
        return np.maximum(owners, NOISE)[self.branches]

    def _leaf_numbers(self) -> np.ndarray:
        is_leaf = np.bincount(self.parents, minlength=len(self.parents)) == 0
        return np.where(is_leaf, is_leaf.cumsum() - 1, NOISE)


def density_hierarchy(distances: np.ndarray, min_samples: int, min_size: int) -> Hierarchy:
    """Single linkage by mutual reachability, which branches only where both sides hold ``min_size`` points."""
    core = _core_distances(distances, min_samples)
    reachability = np.maximum(distances, core)
    merges = linkage(squareform(np.maximum(reachability, core[:, None], out=reachability), checks=False), "single")
    sizes = [1] * len(distances) + merges[:, 3].tolist()
    branches, parents = [0] * len(sizes), [0]
    for node, (a, b) in reversed(list(enumerate(merges[:, :2].astype(int).tolist(), len(distances)))):
        if sizes[a] >= min_size and sizes[b] >= min_size:
            branches[a], branches[b] = len(parents), len(parents) + 1
            parents += [branches[node]] * 2
        else:
            branches[a] = branches[b] = branches[node]
    return Hierarchy(np.array(branches[: len(distances)]), parents)


def _core_distances(distances: np.ndarray, min_samples: int) -> np.ndarray:
    """To each point's so-manyth neighbour. For so few, this is faster than ``np.partition``."""
    left, rows = distances.copy(), np.arange(len(distances))
    for _ in range(min_samples):
        left[rows, left.argmin(axis=1)] = np.inf
    return left[rows, left.argmin(axis=1)]
