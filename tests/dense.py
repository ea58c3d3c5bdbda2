"""Least squares with CR2 errors by the textbook's formulas, with every matrix written out."""

import numpy as np
from scipy import linalg, stats


def inverse_root(matrix):
    values, vectors = np.linalg.eigh(matrix)
    kept = values > 1e-9 * max(values.max(), 1e-3)
    return vectors[:, kept] / np.sqrt(values[kept]) @ vectors[:, kept].T


def dummies(labels):
    return (np.asarray(labels)[:, None] == np.unique(labels)) * 1.0


class Dense:
    """The first ``n_tested`` columns are tested. Responses are rows × anything. Without clusters, this is HC2."""

    def __init__(self, design, clusters=None, n_tested=1):
        self.design = design = np.asarray(design, float)
        self.members = dummies(np.arange(len(design)) if clusters is None else clusters)
        self.weights = np.linalg.pinv(design, 1e-11)[:n_tested]
        self.maker = np.eye(len(design)) - design @ np.linalg.pinv(design, 1e-11)
        self.residual_dof = round(np.trace(self.maker))
        scaling = np.zeros_like(self.maker)
        for own in self.members.T > 0:
            scaling[np.ix_(own, own)] = inverse_root(self.maker[np.ix_(own, own)])
        # Tested columns × clusters × rows: each cluster's score, as a function of the response.
        self.scores = (self.weights @ scaling)[:, None] * self.members.T @ self.maker

    def covariance(self, responses):
        scores = self.scores @ responses
        return np.einsum("ic...,jc...->...ij", scores, scores)

    def variance(self, responses):
        return self.covariance(responses)[..., 0, 0]

    def wishart_dof(self, combinations):
        weights = combinations @ self.weights
        scores = np.tensordot(linalg.inv(linalg.sqrtm(weights @ weights.T)) @ combinations, self.scores, 1)
        forms = [one.T @ other for one in scores for other in scores]
        variance = sum(2 * np.trace((form + form.T) @ (form + form.T)) / 4 for form in forms)
        return len(scores) * (len(scores) + 1) / variance

    def test(self, response, combinations=None):
        """For one response: the effect, the statistic, its degrees of freedom and its nominal p."""
        combinations = np.eye(len(self.weights)) if combinations is None else np.atleast_2d(combinations)
        effect, size = combinations @ self.weights @ response, len(combinations)
        covariance, dof = combinations @ self.covariance(response) @ combinations.T, self.wishart_dof(combinations)
        if size == 1:
            t = effect[0] / np.sqrt(covariance[0, 0])
            return {"effect": effect[0], "statistic": t, "dof": dof, "p": 2 * stats.t.sf(abs(t), dof)}
        f = effect @ np.linalg.solve(covariance, effect) * (dof - size + 1) / (dof * size)
        explained = ((Dense(self.design[:, size:]).maker @ response) ** 2).sum()
        eta = 1 - ((self.maker @ response) ** 2).sum() / explained
        return {"effect": eta, "statistic": f, "dof": dof - size + 1, "p": stats.f.sf(f, size, dof - size + 1)}
