"""Orthonormal bases of a model's columns. Those of people and blocks are sparse, so that their number costs nothing."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

_NEGLIGIBLE = 1e-7
_MAX_DENSE = 16  # so few columns of blocks are quicker as dense ones


class Basis(NamedTuple):
    """Rows × directions, in two parts. Values have rows along their last axis."""

    dense: np.ndarray
    local: sparse.csr_array

    @property
    def rank(self) -> int:
        return self.dense.shape[1] + self.local.shape[1]

    def residuals(self, values: np.ndarray) -> np.ndarray:
        fitted = values @ self.dense @ self.dense.T
        if self.local.shape[1]:
            fitted += values @ self.local @ self.local.T
        return np.subtract(values, fitted, out=fitted)

    def with_local(self, columns: np.ndarray) -> "Basis":
        """With only these of the sparse columns."""
        local = self.local[:, columns]
        if len(columns) <= _MAX_DENSE:
            return Basis(np.hstack([self.dense, local.toarray()]), local[:, :0])
        return Basis(self.dense, local)

    def extended(self, columns: np.ndarray) -> "Basis":
        """With the directions that the columns add, after the others."""
        sizes = np.linalg.norm(columns, axis=0)
        left = self.residuals(columns.T).T / np.where(sizes > 0, sizes, 1)
        directions, lengths, _ = np.linalg.svd(left, full_matrices=False)
        return self._replace(dense=np.hstack([self.dense, directions[:, lengths > _NEGLIGIBLE]]))


def group_basis(n_rows: int, layers: list[tuple[np.ndarray, np.ndarray]]) -> Basis:
    """A basis for columns with a coefficient of their own in each group.

    A layer is each row's group, and the columns. Each group of a layer must lie within one group of the next.
    """
    basis = Basis(np.empty((n_rows, 0)), sparse.csr_array((n_rows, 0)))
    for groups, columns in layers:
        if columns.shape[1]:
            scaled = columns / np.maximum(np.abs(columns).max(axis=0), 1e-300)
            own = _within_groups(groups, basis.residuals(scaled.T).T)
            basis = basis._replace(local=sparse.hstack([basis.local, own], format="csr"))
    return basis.with_local(np.arange(basis.local.shape[1]))


def summing(groups: np.ndarray, weights: np.ndarray | None = None) -> sparse.csr_array:
    """Rows × groups: what adds up the rows of each group, for groups that count from 0."""
    weights = np.ones(len(groups)) if weights is None else weights
    return sparse.csr_array((weights, (np.arange(len(groups)), groups)))


def group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each of values × rows, replaced by the mean of its group."""
    groups = renumbered(groups)
    return (values @ summing(groups) / np.bincount(groups)).take(groups, axis=-1)


def renumbered(labels: np.ndarray) -> np.ndarray:
    return np.unique(labels, return_inverse=True)[1]


def _within_groups(groups: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
    groups, (n_rows, width) = renumbered(groups), columns.shape
    products = (columns[:, :, None] * columns[:, None]).reshape(n_rows, -1)
    squares, turns = np.linalg.eigh((summing(groups).T @ products).reshape(-1, width, width))
    kept = squares > 1e-10 * np.maximum(squares[:, -1:], 1)
    values = np.einsum("ni,nij->nj", columns, turns[groups]) / np.sqrt(np.where(kept, squares, 1))[groups]
    rows, directions = np.nonzero(kept[groups])
    places = (kept.cumsum().reshape(kept.shape) - 1)[groups[rows], directions]
    return sparse.csr_array((values[rows, directions], (rows, places)), (n_rows, kept.sum()))
