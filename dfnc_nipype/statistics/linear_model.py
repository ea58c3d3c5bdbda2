"""Tests of one contrast on many measures, with one row for each person.

The statistic is a Wald test with HC2 errors, so groups may differ in variance, as they do when
one is censored more. Residuals of the covariates are permuted (Freedman and Lane), which suits
skewed errors, and flipped in sign, which suits unequal variances; the larger p counts. Paired
differences are only flipped. People who lack a measure are left out of that measure alone.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special, stats

_BATCH_VALUES = 1_000_000


class Design(NamedTuple):
    tested: np.ndarray  # people × columns
    nuisance: np.ndarray
    blocks: np.ndarray  # people are exchanged only within these
    paired: bool = False
    continuous: bool = False  # a score is tested, not levels


class RobustModel:
    """Least squares for the people in ``rows``. Responses have people along their last axis."""

    def __init__(self, design: Design, rows: np.ndarray) -> None:
        tested, self._nuisance = design.tested[rows], _basis(design.nuisance[rows])
        own = tested - self._nuisance @ (self._nuisance.T @ tested)
        own_basis = _basis(own, np.linalg.norm(tested, axis=0))
        self._basis = np.hstack([self._nuisance, own_basis])
        self.n_tested, self.residual_dof = tested.shape[1], len(rows) - self._basis.shape[1]
        self.n_nuisance, self._continuous, self._scatter = self._nuisance.shape[1], design.continuous, own.T @ own
        self._estimator = np.linalg.pinv(own)
        leverage = (self._basis**2).sum(axis=1)
        self.confounded = own_basis.shape[1] < self.n_tested
        # Somebody who alone determines the effect leaves no residual to judge it by.
        alone = (leverage > 1 - 1e-8) & (np.abs(self._estimator) > 1e-8 * np.abs(self._estimator).max(initial=0)).any(
            axis=0
        )
        self.estimable = not self.confounded and self.residual_dof >= 2 and not alone.any()
        if self.estimable:
            self._influence = self._estimator / np.sqrt(np.maximum(1 - leverage, 1e-8))
            self.dof = min(_satterthwaite(row**2, leverage, self._basis) for row in self._influence)

    def without_nuisance(self, responses: np.ndarray) -> np.ndarray:
        return responses - responses @ self._nuisance @ self._nuisance.T

    def share_left_of(self, smaller: "RobustModel") -> float:
        """The least share of the contrast's variance, in any direction, that the further covariates here leave."""
        return float(linalg.eigvalsh(self._scatter, smaller._scatter)[0])

    def coefficients(self, responses: np.ndarray) -> np.ndarray:
        return responses @ self._estimator.T

    def p_values(self, responses: np.ndarray, allowance: np.ndarray | float = 0.0) -> np.ndarray:
        """From the F approximation. ``allowance`` is added to the coefficients' covariance."""
        effects, covariance, _ = self._fit(responses)
        covariance = covariance + allowance
        wald = (effects * np.linalg.solve(covariance, effects[..., None])[..., 0]).sum(axis=-1)
        return special.fdtrc(self.n_tested, self.dof, wald / self.n_tested)

    def effects(self, responses: np.ndarray) -> dict[str, np.ndarray]:
        """The effect, with its 95% interval and its size.

        These are a difference and Cohen's d; a slope and the partial correlation; or partial η² and Cohen's f.
        """
        effects, covariance, residuals = self._fit(responses)
        error = np.maximum((residuals**2).sum(axis=-1), 1e-300)
        explained = np.maximum((self.without_nuisance(responses) ** 2).sum(axis=-1) - error, 0)
        if self.n_tested == 1:
            effect, margin = effects[..., 0], special.stdtrit(self.dof, 0.975) * np.sqrt(covariance[..., 0, 0])
            size = effect / np.sqrt(error / self.residual_dof)
            if self._continuous:
                size = np.sign(effect) * np.sqrt(explained / (explained + error))
            return {"effect": effect, "ci_low": effect - margin, "ci_high": effect + margin, "effect_size": size}
        f = explained / self.n_tested / (error / self.residual_dof)
        low, high = (self._eta_squared_bound(f, level) for level in (0.975, 0.025))
        eta = explained / (explained + error)
        return {
            "effect": eta,
            "ci_low": np.minimum(low, eta),
            "ci_high": np.maximum(high, eta),
            "effect_size": np.sqrt(explained / error),
        }

    def _eta_squared_bound(self, f: np.ndarray, level: float) -> np.ndarray:
        reachable = special.fdtr(self.n_tested, self.residual_dof, f) > level
        shift = np.where(reachable, special.ncfdtrinc(self.n_tested, self.residual_dof, level, f), 0)
        return shift / (shift + self.n_tested + self.residual_dof + 1)

    def _fit(self, responses: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        residuals = responses - responses @ self._basis @ self._basis.T
        pairs = (self._influence[:, None] * self._influence).reshape(self.n_tested**2, -1)
        covariance = (residuals**2 @ pairs.T).reshape(*responses.shape[:-1], self.n_tested, self.n_tested)
        floor = 1e-12 * np.trace(covariance, axis1=-1, axis2=-2)[..., None, None] + 1e-100
        return self.coefficients(responses), covariance + floor * np.eye(self.n_tested), residuals


class _Subset(NamedTuple):
    """Measures that the same people have."""

    rows: np.ndarray
    columns: np.ndarray
    model: RobustModel
    residuals: np.ndarray


def permutation_test(measures: np.ndarray, design: Design, n_permutations: int, seed: int) -> list[dict[str, float]]:
    """For each column of people × measures: effects, ``n``, ``p``, and ``p_corrected`` by max-T."""
    n_measures = measures.shape[1]
    results: list[dict[str, Any]] = [{"n": int(count)} for count in np.isfinite(measures).sum(axis=0)]
    by_block = np.argsort(design.blocks, kind="stable")
    design = design._replace(**{name: getattr(design, name)[by_block] for name in ("tested", "nuisance", "blocks")})
    measures = measures[by_block]

    subsets = []
    for known in np.unique(np.isfinite(measures), axis=1).T:
        rows = np.flatnonzero(known)
        if len(rows) > 2 and (model := RobustModel(design, rows)).estimable:
            residuals = model.without_nuisance(measures[rows].T)
            varies = np.linalg.norm(residuals, axis=1) > 1e-9 * np.linalg.norm(measures[rows], axis=0)
            columns = np.flatnonzero((known == np.isfinite(measures).T).all(axis=1) & varies)
            subsets.append(_Subset(rows, columns, model, residuals[columns]))
    if not any(len(columns) for _, columns, _, _ in subsets):
        return results

    schemes = [True] if design.paired else [True, False]
    p, corrected = np.max(
        [_resample(subsets, design.blocks, n_measures, flip, n_permutations, seed) for flip in schemes], axis=0
    )
    for rows, columns, model, _ in subsets:
        effects = model.effects(measures[np.ix_(rows, columns)].T)
        for place, column in enumerate(columns):
            results[column] |= {name: float(values[place]) for name, values in effects.items()}
            results[column] |= {"p": float(p[column]), "p_corrected": float(corrected[column])}
    return results


def _resample(
    subsets: list[_Subset], blocks: np.ndarray, n_measures: int, flip: bool, n_resamples: int, seed: int
) -> np.ndarray:
    """Each measure's p, and its p by max-T, from flips of sign or from permutations within sorted blocks."""

    def evidence(draws: np.ndarray, axis: int) -> np.ndarray:
        """-log p of every measure, for each draw of signs or ranks. SciPy repeats a draw for each measure."""
        draw = draws[..., 0, :]
        scores = np.zeros((*draw.shape[:-1], n_measures))
        for rows, columns, model, residuals in subsets:
            if flip:
                shuffled = np.moveaxis(residuals * draw[..., None, rows], -2, 0)
            else:
                shuffled = residuals[:, np.argsort(draw[..., rows] + len(blocks) * blocks[rows], axis=-1)]
            scores[..., columns] = np.moveaxis(-np.log(np.maximum(model.p_values(shuffled), 1e-300)), 0, -1)
        return scores

    test = stats.permutation_test(
        (np.broadcast_to(np.ones(len(blocks)) if flip else np.arange(len(blocks)), (n_measures, len(blocks))),),
        evidence,
        permutation_type="samples" if flip else "pairings",
        vectorized=True,
        n_resamples=n_resamples,
        batch=max(_BATCH_VALUES // (len(blocks) * n_measures), 1),
        alternative="greater",
        axis=-1,
        rng=seed,
    )
    nulls, observed = test.null_distribution, test.statistic * (1 - 1e-9)
    drawn = int(len(nulls) == n_resamples)  # else SciPy listed every arrangement, the observed one among them
    counts = [(null >= observed).sum(axis=0) for null in (nulls, nulls.max(axis=1, keepdims=True))]
    return (np.array(counts) + drawn) / (len(nulls) + drawn)


def false_discovery_rates(p: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's q for the p values that are not NaN."""
    q, tested = np.full(len(p), np.nan), np.isfinite(p)
    q[tested] = stats.false_discovery_control(p[tested]) if tested.any() else []
    return q


def _basis(columns: np.ndarray, sizes: np.ndarray | None = None) -> np.ndarray:
    """An orthonormal basis of the columns, without directions that are negligible beside ``sizes``."""
    sizes = np.linalg.norm(columns, axis=0) if sizes is None else sizes
    basis, lengths, _ = np.linalg.svd(columns / np.where(sizes > 0, sizes, 1), full_matrices=False)
    return basis[:, lengths > 1e-7]


def _satterthwaite(squares: np.ndarray, leverage: np.ndarray, basis: np.ndarray) -> float:
    """Degrees of freedom of an HC2 variance (Bell and McCaffrey)."""
    trace_of_square = squares**2 @ (1 - 2 * leverage) + ((basis.T * squares @ basis) ** 2).sum()
    return float((squares @ (1 - leverage)) ** 2 / trace_of_square)
