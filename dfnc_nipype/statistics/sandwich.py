"""The CR2 sandwich estimator of a least-squares fit's errors, and its degrees of freedom.

CR2 scales each cluster's residuals so that the estimate would be unbiased for independent errors of one variance
(Bell and McCaffrey). With a row in each cluster it is HC2. Nothing here holds a matrix of rows × rows.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from dfnc_nipype.statistics.projection import Basis, summing

_TINY = 1e-8


class Sandwich:
    """For the coefficients ``estimator @ response`` of the model that ``basis`` spans. Clusters count from 0."""

    def __init__(self, estimator: np.ndarray, basis: Basis, clusters: np.ndarray) -> None:
        self._estimator, self._basis, self._clusters = estimator, basis, clusters
        self._influence = estimator.copy()
        # A cluster that alone determines a coefficient leaves no residual to judge it by.
        self.rests_on_one_cluster = False
        scales = np.abs(estimator).max(axis=1)
        # A column that lies within one cluster, as a person's mean does, has no bearing on the covariance.
        n_owners = (summing(clusters).T @ abs(basis.local) > 0).sum(axis=0)
        self.needed = basis.with_local(np.flatnonzero(n_owners > 1))
        columns = np.hstack([self.needed.dense, _packed(self.needed.local, clusters)])
        for rows, directions, leverages in _leverages(columns, clusters):
            along = np.einsum("qcr,crd->cdq", estimator[:, rows], directions)
            is_fitted = leverages > 1 - _TINY
            self.rests_on_one_cluster |= bool((np.abs(along[is_fitted]) > 1e-6 * scales).any())
            gains = np.where(is_fitted, 0, 1 / np.sqrt(np.maximum(1 - leverages, _TINY))) - 1
            self._influence[:, rows] += np.einsum("crd,cdq->qcr", directions, along * gains[..., None])
        self._is_by_row = clusters.max() + 1 == len(clusters)
        if self._is_by_row:
            self._pairs = (self._influence[:, None] * self._influence).reshape(-1, len(clusters))
        else:
            self._scoring = sparse.hstack([summing(clusters, row) for row in self._influence]).T.tocsr()

    def covariance(self, residuals: np.ndarray) -> np.ndarray:
        """Responses × coefficients × coefficients, from responses × rows."""
        size = len(self._estimator)
        if self._is_by_row:
            return (residuals**2 @ self._pairs.T).reshape(-1, size, size)
        scores = np.ascontiguousarray((self._scoring @ residuals.T).T).reshape(len(residuals), size, -1)
        return scores @ scores.swapaxes(1, 2)

    def dof(self, combinations: np.ndarray, scales: np.ndarray | float = 1.0) -> float:
        """Those of the Wishart distribution that is as variable as the covariance of some combinations of coefficients.

        For one combination they are Satterthwaite's; for several, those of Tipton and Pustejovsky's HTZ test.
        ``scales`` are the rows' standard deviations, one for each cluster. With covariates, that is approximate.
        """
        weights = combinations @ self._estimator * scales
        whitened = np.linalg.solve(np.linalg.cholesky(weights @ weights.T), combinations) @ self._influence * scales
        # Coefficients i and j have scores whose covariance over clusters is diag(own) - fitted[i].T @ fitted[j].
        scoring = [summing(self._clusters, row) for row in whitened]
        dense = [(one.T @ self._basis.dense).T for one in scoring]
        local = [self._basis.local.T @ one for one in scoring]

        variance, own_total, fitted_total = 0.0, np.zeros(1), np.zeros(1)
        for i, j in combinations_with_replacement(range(len(whitened)), 2):
            own = np.bincount(self._clusters, whitened[i] * whitened[j])
            fitted = (dense[i] * dense[j]).sum(axis=0) + (local[i] * local[j]).sum(axis=0)
            first, last = dense[i] @ dense[j].T, local[i] @ local[j].T
            across, back = local[i] @ dense[j].T, local[j] @ dense[i].T
            squares = (first**2).sum() + (across**2).sum() + (back**2).sum() + (last * last).sum()
            mirrored = (first * first.T).sum() + 2 * (across * back).sum() + (last * last.T).sum()
            variance += (1 if i == j else 2) * (own @ (own - 2 * fitted) + mirrored + squares)
            if i == j:
                own_total, fitted_total = own_total + own, fitted_total + fitted
        variance += float(own_total @ (own_total - 2 * fitted_total))
        return float(len(whitened) * (len(whitened) + 1) / variance)


def _leverages(columns: np.ndarray, clusters: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For the clusters of each size: their rows, and their hat matrices' eigenvectors and eigenvalues."""
    order, sizes = np.argsort(clusters, kind="stable"), np.bincount(clusters)
    for size in np.unique(sizes):
        rows = order[sizes[clusters[order]] == size].reshape(-1, size)
        if size == 1:
            yield rows, np.ones((len(rows), 1, 1)), (columns[rows] ** 2).sum(axis=2)
        else:
            directions, lengths, _ = np.linalg.svd(columns[rows], full_matrices=False)
            yield rows, directions, lengths**2


def _packed(local: sparse.csr_array, clusters: np.ndarray) -> np.ndarray:
    """Each cluster's stretches of the sparse columns, side by side."""
    entries, width = local.tocoo(), max(local.shape[1], 1)
    stretches, stretch = np.unique(clusters[entries.row] * width + entries.col, return_inverse=True)
    owners = stretches // width
    places = np.arange(len(owners)) - np.searchsorted(owners, owners)
    packed = np.zeros((len(clusters), places.max(initial=-1) + 1))
    packed[entries.row, places[stretch]] = entries.data
    return packed
