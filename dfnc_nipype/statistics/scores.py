"""Sign flips of the clusters' scores: a matrix product a draw, whatever the covariates, for tests of many responses.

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
from dfnc_nipype.statistics.resampling import Scheme

_NEGLIGIBLE = 1e-9


class Scores:
    """Those of one of the model's tests, for responses that come as stretches of responses × rows."""

    def __init__(
        self, model: RobustModel, test: int, dof: float, n_responses: int, stretches: Iterable[tuple[slice, np.ndarray]]
    ) -> None:
        weights = model.comparisons[[test - 1]] @ model.estimator if test else model.estimator
        weights = np.linalg.solve(np.linalg.cholesky(weights @ weights.T), weights)
        scoring = [summing(model.clusters, row) for row in weights]
        self.n_tested, self.dof = len(weights), float(dof)
        self._labels = np.unique(model.design.clusters[model.places])
        self._scores = np.empty((self.n_tested, model.n_clusters, n_responses), np.float32)
        for own, values in stretches:
            residuals, least = model.nuisance.residuals(values).T, _NEGLIGIBLE * np.abs(values).max(axis=1)
            self._scores[:, :, own] = _orthonormal([one.T @ residuals for one in scoring], least)
        self._dense = np.hstack([one.T @ model.nuisance.dense for one in scoring])
        self._local = sparse.hstack([one.T @ model.nuisance.local for one in scoring], format="csc")
        self._local = self._local[:, (self._local**2).sum(axis=0) > _NEGLIGIBLE**2]
        usually_left = 1 - ((self._dense**2).sum() + (self._local**2).sum()) / self.n_tested
        self._whole = (self.dof + self.n_tested) / usually_left

    def observed(self) -> np.ndarray:
        return self.correlations(np.ones((1, self._labels[-1] + 1)))[0]

    def correlations(self, draws: np.ndarray) -> np.ndarray:
        """Draws × responses, on the scale of a partial correlation with ``dof``. Several columns give no sign."""
        signs = np.copysign(1, draws.take(self._labels, axis=1) - 0.5)
        lost = ((signs @ self._dense) ** 2).sum(axis=1) + ((signs @ self._local) ** 2).sum(axis=1)
        signs /= np.sqrt(self._whole * np.maximum(1 - lost / self.n_tested, 1e-6))[:, None]
        sums = signs.astype(np.float32) @ self._scores
        return sums[0] if self.n_tested == 1 else np.sqrt(np.einsum("qdr,qdr->dr", sums, sums))

    def statistics(self, draws: np.ndarray) -> np.ndarray:
        """The same as t or F."""
        r = self.correlations(draws).astype(float)
        t = r * np.sqrt(self.dof / np.maximum(1 - r**2, 1e-12))
        return t if self.n_tested == 1 else t**2 / self.n_tested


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


def _orthonormal(scores: list[np.ndarray], least: np.ndarray) -> list[np.ndarray]:
    """Gram-Schmidt among arrays of clusters × responses, for each response. What is shorter than ``least`` is zero."""
    for number, own in enumerate(scores):
        for earlier in scores[:number]:
            own -= earlier * np.einsum("cr,cr->r", earlier, own)
        lengths = np.linalg.norm(own, axis=0)
        own /= np.where(lengths > least, lengths, np.inf)
    return scores
