"""The branches of HDBSCAN's condensed tree, from which the default selection picks its regions."""

from typing import NamedTuple

import numpy as np

NOISE, _MIXED = -1, -2
_TIE = 1e-9  # relative; the package computes a distance in more than one way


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


def read_tree(tree: np.ndarray, min_size: int) -> Hierarchy:
    """The hdbscan package's condensed tree, freed of the way that it broke ties.

    Mutual reachability is full of ties: a sparse point lets go of all its neighbours at once. The package parts them
    two at a time, as the order of the points has it, and may make a branch of what falls apart as it is born.
    """
    root = int(tree["parent"].min())  # the points come first, then the root, then each branch after its parent
    n_nodes = max(int(tree["child"].max()), root) + 1
    parents, levels, sizes = np.full(n_nodes, root), np.full(n_nodes, -np.inf), np.zeros(n_nodes, int)
    parents[tree["child"]], levels[tree["child"]] = tree["parent"], tree["lambda_val"]
    sizes[tree["child"]] = tree["child_size"]
    # What leaves a branch at its birth was never in it.
    while (tied := (parents != root) & (levels <= levels[parents] * (1 + _TIE))).any():
        parents[tied] = parents[parents[tied]]
    is_branch = np.bincount(parents, sizes, n_nodes) >= min_size
    is_branch[root] = False
    is_branch &= np.bincount(parents[is_branch], minlength=n_nodes)[parents] > 1  # an only child continues its parent
    numbers, branch_parents = np.zeros(n_nodes, int), [0]
    for node in range(root + 1, n_nodes):
        numbers[node] = len(branch_parents) if is_branch[node] else numbers[parents[node]]
        if is_branch[node]:
            branch_parents.append(int(numbers[parents[node]]))
    return Hierarchy(numbers[parents[:root]], branch_parents)
