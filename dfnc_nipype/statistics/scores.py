"""Resampling the clusters' scores: a matrix product a draw, whatever the covariates, for tests of many responses.

A cluster's score is its share of the tested coefficient, from the residuals of the model without the term. The
statistic is the scores' sum over their length, which flips leave as it is. A flipped term lies partly within the
covariates, where residuals have no part, so each draw is scaled up for that. For two equal groups or for pairs, without
covariates, the statistic is a function of Student's t.
"""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from dfnc_nipype.statistics.linear_model import RobustModel
from dfnc_nipype.statistics.projection import summing
from dfnc_nipype.statistics.resampling import Resampler, Scheme

_NEGLIGIBLE = 1e-9
_MOST_IMBALANCE = 1e-3


def is_balanced(model: RobustModel) -> bool:
    """Whether flips alone hold for skewed responses. The difference bounds the square of the weights' own skew."""
    return bool(1 / model.dof.min() - 1 / model.n_clusters <= _MOST_IMBALANCE)


class Scores:
    """Those of one of the model's tests, for responses that come as stretches of responses × rows."""

    def __init__(
        self, model: RobustModel, test: int, dof: float, n_responses: int, stretches: Iterable[tuple[slice, np.ndarray]]
    ) -> None:
        weights = _weights(model, test)
        scoring = [summing(model.clusters, row) for row in weights]
        self.n_tested, self.dof = len(weights), float(dof)
        self._labels = np.unique(model.design.clusters[model.places])
        self._scores = np.empty((self.n_tested, model.n_clusters, n_responses), np.float32)
        for own, values in stretches:
            residuals = model.nuisance.residuals(values).T
            self._scores[:, :, own] = _orthonormal([one.T @ residuals for one in scoring], values)
        self._dense = np.hstack([one.T @ model.nuisance.dense for one in scoring])
        self._local = sparse.hstack([one.T @ model.nuisance.local for one in scoring], format="csc")
        self._local = self._local[:, (self._local**2).sum(axis=0) > _NEGLIGIBLE**2]
        usually_left = 1 - ((self._dense**2).sum() + (self._local**2).sum()) / self.n_tested
        self.whole = (self.dof + self.n_tested) / usually_left

    def observed(self) -> np.ndarray:
        return self.correlations(np.ones((1, self._labels[-1] + 1)))[0]

    def correlations(self, draws: np.ndarray) -> np.ndarray:
        """Draws × responses, on the scale of a partial correlation with ``dof``. Several columns give no sign."""
        signs = np.copysign(1, draws.take(self._labels, axis=1) - 0.5)
        lost = ((signs @ self._dense) ** 2).sum(axis=1) + ((signs @ self._local) ** 2).sum(axis=1)
        signs /= np.sqrt(self.whole * np.maximum(1 - lost / self.n_tested, 1e-6))[:, None]
        return _combined(signs.astype(np.float32) @ self._scores)

    def statistics(self, draws: np.ndarray) -> np.ndarray:
        """The same as t or F."""
        r = self.correlations(draws).astype(float)
        t = r * np.sqrt(self.dof / np.maximum(1 - r**2, 1e-12))
        return t if self.n_tested == 1 else t**2 / self.n_tested


class ExchangedScores:
    """The whole term's statistic when clusters exchange their values of it, which suits skewed responses.

    The scores' length then differs between draws, and takes further products. ``whole`` is that of the `Scores`.
    """

    def __init__(
        self, model: RobustModel, whole: float, n_responses: int, stretches: Iterable[tuple[slice, np.ndarray]]
    ) -> None:
        self._model, self._whole = model, whole
        self._resampler, members = Resampler(model, _weights(model, 0)), summing(model.clusters)
        self._first, self._second = sparse.triu(members @ members.T).nonzero()
        self._residuals = np.empty((len(model.places), n_responses), np.float32)
        for own, values in stretches:
            self._residuals[:, own] = _orthonormal([model.nuisance.residuals(values).T], values)[0]
        self._products = self._residuals[self._first]
        self._products *= self._residuals[self._second]
        self._products[self._first != self._second] *= 2

    def correlations(self, draws: np.ndarray) -> np.ndarray:
        """As those of `Scores`."""
        weights = self._resampler.exchanged(draws)
        left = np.mean([(self._model.nuisance.residuals(own) ** 2).sum(axis=1) for own in weights], axis=0)
        scales = (self._whole * np.maximum(left, 1e-6) / 2)[:, None]
        first, second = weights.take(self._first, axis=2), weights.take(self._second, axis=2)
        sums, factor = weights.astype(np.float32) @ self._residuals, dict[tuple[int, int], np.ndarray]()
        for i in range(len(sums)):  # whitened by Cholesky's method, for all draws and responses at once
            for j in range(i + 1):
                own = ((first[i] * second[j] + first[j] * second[i]) * scales).astype(np.float32) @ self._products
                for k in range(j):
                    own -= factor[i, k] * factor[j, k]
                if j < i:
                    factor[i, j] = own / factor[j, j]
                    sums[i] -= factor[i, j] * sums[j]
            factor[i, i] = np.sqrt(np.maximum(own, 1e-12, out=own), out=own)
            sums[i] /= factor[i, i]
        return _combined(sums)


class ScoreResampler:
    """Stands in for a `Resampler` where the clusters are many."""

    def __init__(self, model: RobustModel, responses: np.ndarray) -> None:
        self.model = model
        self.schemes: list[Scheme] = ["flip"]
        self._tests = [
            Scores(model, test, dof, len(responses), [(slice(None), responses)]) for test, dof in enumerate(model.dof)
        ]

    def statistics(self, draws: np.ndarray, scheme: Scheme) -> np.ndarray:
        """Draws × responses × the model's tests. Signs are flipped under any scheme."""
        return np.stack([one.statistics(draws) for one in self._tests], axis=2)


def _weights(model: RobustModel, test: int) -> np.ndarray:
    """Columns × rows, orthonormal, that give the coefficients of one of the model's tests."""
    weights = model.comparisons[[test - 1]] @ model.estimator if test else model.estimator
    return np.linalg.solve(np.linalg.cholesky(weights @ weights.T), weights)


def _combined(sums: np.ndarray) -> np.ndarray:
    return sums[0] if len(sums) == 1 else np.sqrt(np.einsum("qdr,qdr->dr", sums, sums))


def _orthonormal(scores: list[np.ndarray], values: np.ndarray) -> list[np.ndarray]:
    """Gram-Schmidt among arrays of clusters × responses, for each response. Rounding error of ``values`` gives zero."""
    least = _NEGLIGIBLE * np.abs(values).max(axis=1)
    for number, own in enumerate(scores):
        for earlier in scores[:number]:
            own -= earlier * np.einsum("cr,cr->r", earlier, own)
        lengths = np.linalg.norm(own, axis=0)
        own /= np.where(lengths > least, lengths, np.inf)
    return scores
