"""Effects with their 95% intervals and their sizes."""

from typing import NamedTuple

import numpy as np
from scipy import special

from dfnc_nipype.statistics.linear_model import Fit, RobustModel, combined
from dfnc_nipype.statistics.projection import group_means

_LARGEST_SHIFT = 9999


class Effects(NamedTuple):
    """Each is responses × tests."""

    effect: np.ndarray
    ci_low: np.ndarray
    ci_high: np.ndarray
    effect_size: np.ndarray


def effects(model: RobustModel, fit: Fit) -> Effects:
    """A difference and Cohen's d; a slope and the partial correlation; or for several columns, partial η² and f."""
    if model.n_tested == 1:
        return _single(model, fit, np.ones((1, 1)), model.dof)
    pairs = zip(_whole(model, fit), _single(model, fit, model.comparisons, model.dof[1:]), strict=True)
    return Effects(*map(np.column_stack, pairs))


def term_effect(model: RobustModel, fit: Fit) -> np.ndarray:
    """The effect of the whole term alone, on each response."""
    if model.n_tested == 1:
        return fit.coefficients[:, 0]
    odds = _explained_over_error(model, fit)
    return odds / (1 + odds)


def _single(model: RobustModel, fit: Fit, combinations: np.ndarray, dof: np.ndarray) -> Effects:
    effect, errors = combined(fit, combinations)
    margin = special.stdtrit(dof, 0.975) * errors
    if model.design.continuous:
        scaled = effect / np.linalg.norm(combinations @ model.estimator, axis=1)
        size = scaled / np.sqrt(scaled**2 + _error(model, fit)[:, None])
    else:
        size = effect / (model.design.spread * np.sqrt(_variance(model, fit))[:, None])
    return Effects(effect, effect - margin, effect + margin, size)


def _whole(model: RobustModel, fit: Fit) -> Effects:
    """The interval inverts the noncentral F. Where rows are not independent, that is the robust F."""
    odds, n_tested = _explained_over_error(model, fit), model.n_tested
    if model.n_clusters == len(model.places):
        f, dof = odds * model.residual_dof / n_tested, model.residual_dof
        odds_per_shift = np.full(len(f), 1 / (n_tested + dof + 1))
    else:
        f, dof = model.statistics(fit)[:, 0], model.dof[0]
        odds_per_shift = odds / np.maximum(n_tested * f, 1e-300)
    low, high = (odds_per_shift * _noncentrality(f, n_tested, dof, level) for level in (0.975, 0.025))
    eta, low, high = (one / (1 + one) for one in (odds, np.minimum(low, odds), np.maximum(high, odds)))
    return Effects(eta, low, high, np.sqrt(odds))


def _noncentrality(f: np.ndarray, n_tested: int, dof: float, level: float) -> np.ndarray:
    """At which ``f`` would be this quantile."""
    reachable = special.fdtr(n_tested, dof, f) > level
    shift = np.where(reachable, special.ncfdtrinc(n_tested, dof, level, f), 0)
    # SciPy seeks no further than 10,000. By then the numerator is nearly normal, and F's spread is nearly lognormal.
    from_numerator = special.ndtri(1 - level) * 2 / np.sqrt(np.maximum(n_tested * f, 1))
    from_denominator = np.log(special.chdtri(dof, level) / dof)
    large = n_tested * f * np.exp(np.sign(from_numerator) * np.hypot(from_numerator, from_denominator))
    return np.where(shift < _LARGEST_SHIFT, shift, large)


def _explained_over_error(model: RobustModel, fit: Fit) -> np.ndarray:
    scatter = np.linalg.inv(model.estimator @ model.estimator.T)
    return ((fit.coefficients @ scatter) * fit.coefficients).sum(axis=1) / _error(model, fit)


def _error(model: RobustModel, fit: Fit) -> np.ndarray:
    """The sum of squares that is left between the model's units."""
    residuals = fit.residuals if model.units is None else group_means(fit.residuals, model.units)
    return np.maximum((residuals**2).sum(axis=1), 1e-200)


def _variance(model: RobustModel, fit: Fit) -> np.ndarray:
    """That of a unit's mean."""
    if model.units is None:
        return _error(model, fit) / model.residual_dof
    squares = group_means(fit.residuals, model.units) ** 2 / np.bincount(model.units)[model.units]
    return np.maximum(squares.sum(axis=1), 1e-200) / model.dof_between_units
