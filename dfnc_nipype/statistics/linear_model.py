"""One term of a linear model, tested on many responses.

The fit is ordinary least squares. The statistic is a Wald test with CR2 errors, so groups may differ in variance, and
the rows of a person or a family may be correlated in any way. Responses are responses × rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from dfnc_nipype.statistics.projection import group_basis, renumbered, summing
from dfnc_nipype.statistics.sandwich import Sandwich


@dataclass(frozen=True, kw_only=True)
class Design:
    """A test's matrices, with a row for each person or each of their sessions. Labels are whole numbers from 0.

    Designs that are corrected together must number their clusters alike.
    """

    rows: np.ndarray  # which rows of the responses these are
    tested: np.ndarray  # rows × columns
    nuisance: np.ndarray  # besides what is absorbed
    people: np.ndarray
    clusters: np.ndarray  # these are independent of one another; each holds whole people
    blocks: np.ndarray  # each holds whole people, who are exchanged only within it
    by_block: np.ndarray  # columns with a coefficient for each block; for a test between people, a constant
    occasions: np.ndarray  # such as sessions; a row is exchanged only with one of the same
    cells: np.ndarray  # rows that may have a variance of their own, as the levels of the tested term may
    within: bool = False  # each person has a mean of their own
    comparisons: np.ndarray | None = None  # combinations of several tested columns, each also tested singly
    continuous: bool = False  # a slope is tested, not levels
    spread: float = 1.0  # the standard deviation that an effect is measured against, in those of the residuals

    def allowing_for(self, *columns: np.ndarray) -> "Design":
        return replace(self, nuisance=np.hstack([self.nuisance, *columns]))

    def usable(self, known: np.ndarray) -> np.ndarray:
        """The places of the rows that count, when only the responses' rows marked in ``known`` have values."""
        places = np.flatnonzero(known[self.rows])
        if self.within:
            people = self.people[places]
            return places[np.bincount(people)[people] > 1]
        return places

    def n_people(self, places: np.ndarray) -> int:
        return len(np.unique(self.people[places]))


class Fit(NamedTuple):
    coefficients: np.ndarray  # responses × tested columns
    covariance: np.ndarray
    residuals: np.ndarray


class RobustModel:
    """The model of the design's rows at ``places``, or of all. Nothing can be fitted unless it is ``estimable``.

    Its *tests* are that of the whole term, and then each of the design's comparisons.
    """

    def __init__(self, design: Design, places: np.ndarray | None = None) -> None:
        places = np.arange(len(design.rows)) if places is None else places
        self.design, self.places, self.n_tested = design, places, design.tested.shape[1]
        self.clusters = renumbered(design.clusters[places])
        self.n_clusters = int(self.clusters.max(initial=-1)) + 1
        self.comparisons = np.empty((0, self.n_tested)) if design.comparisons is None else design.comparisons
        self.confounded, self.residual_dof = False, 0
        if len(places) < 2:
            return
        layers = [(design.people[places], np.ones((len(places), 1)))] if design.within else []
        absorbed = group_basis(len(places), [*layers, (design.blocks[places], design.by_block[places])])
        self.nuisance = absorbed.extended(design.nuisance[places])
        self._basis = self.nuisance.extended(design.tested[places])
        self._own = self.nuisance.residuals(design.tested[places].T)
        self.residual_dof = len(places) - self._basis.rank
        self.confounded = self._basis.rank < self.nuisance.rank + self.n_tested

    @cached_property
    def estimable(self) -> bool:
        if self.confounded or self.residual_dof < 2 or self.n_clusters < self.n_tested + 2:
            return False
        return not self._sandwich.rests_on_one_cluster

    @cached_property
    def estimator(self) -> np.ndarray:
        """Tested columns × rows: the weights that give the coefficients."""
        return np.linalg.pinv(self._own.T)

    @cached_property
    def units(self) -> np.ndarray | None:
        """Each row's unit, whose spread an effect is sized by: a person, or within people their rows at one level.

        None if each row is one.
        """
        design, people = self.design, self.design.people[self.places]
        if design.within and design.continuous:
            return None
        units = renumbered(people * (design.cells.max() + 1) + design.cells[self.places] * design.within)
        return units if units.max() + 1 < len(units) else None

    @cached_property
    def dof_between_units(self) -> float:
        """The units, less the part of the model that lies between them."""
        units = np.arange(len(self.places)) if self.units is None else self.units
        means = summing(units, np.bincount(units)[units] ** -0.5).T
        fitted = ((means @ self._basis.dense) ** 2).sum() + ((means @ self._basis.local) ** 2).sum()
        return max(float(units.max() + 1 - fitted), 1.0)

    @cached_property
    def numerator_dof(self) -> np.ndarray:
        """For each test. Where they are 1, its statistic is t; else it is F."""
        return np.array([self.n_tested] + [1] * len(self.comparisons))

    @cached_property
    def dof(self) -> np.ndarray:
        """For each test, those of t or of F's denominator."""
        return self.dof_given(1.0)

    def dof_given(self, scales: np.ndarray | float) -> np.ndarray:
        """The same for rows with these standard deviations."""
        whole = max(self._sandwich.dof(np.eye(self.n_tested), scales) - self.n_tested + 1, 1)
        return np.array([whole, *(self._sandwich.dof(row[None], scales) for row in self.comparisons)])

    def term_p(self, fit: Fit, dof: float) -> np.ndarray:
        """The whole term's p for each response, from the F distribution with other degrees of freedom."""
        return special.fdtrc(self.n_tested, dof, self._hotelling(fit, dof))

    @cached_property
    def _sandwich(self) -> Sandwich:
        return Sandwich(self.estimator, self._basis, self.clusters)

    def share_left_of(self, smaller: "RobustModel") -> float:
        """The least share of the term's variance, in any direction, that the further covariates here leave."""
        return float(linalg.eigvalsh(self._own @ self._own.T, smaller._own @ smaller._own.T)[0])

    def fit(self, responses: np.ndarray) -> Fit:
        return self._fit(responses, self._basis.residuals(responses))

    def statistics_of(self, responses: np.ndarray) -> np.ndarray:
        """Those of their fit, for less work."""
        return self.statistics(self._fit(responses, self._sandwich.needed.residuals(responses)))

    def _fit(self, responses: np.ndarray, residuals: np.ndarray) -> Fit:
        covariance = self._sandwich.covariance(residuals)
        floor = 1e-12 * np.trace(covariance, axis1=1, axis2=2)[:, None, None] + 1e-100
        return Fit(responses @ self.estimator.T, covariance + floor * np.eye(self.n_tested), residuals)

    def statistics(self, fit: Fit) -> np.ndarray:
        """Responses × tests: t with its sign, or F."""
        if self.n_tested == 1:
            return fit.coefficients / np.sqrt(fit.covariance[:, 0])
        effects, errors = combined(fit, self.comparisons)
        return np.column_stack([self._hotelling(fit, self.dof[0]), effects / errors])

    def _hotelling(self, fit: Fit, dof: float) -> np.ndarray:
        wald = (fit.coefficients * np.linalg.solve(fit.covariance, fit.coefficients[..., None])[..., 0]).sum(axis=1)
        return wald / self.n_tested * dof / (dof + self.n_tested - 1)

    def p_values(self, statistics: np.ndarray) -> np.ndarray:
        """From the t and F distributions, with tests along the last axis."""
        return special.fdtrc(self.numerator_dof, self.dof, np.where(self.numerator_dof > 1, statistics, statistics**2))


def combined(fit: Fit, combinations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Responses × combinations of the coefficients, and their standard errors."""
    variances = ((fit.covariance @ combinations.T) * combinations.T).sum(axis=1)
    return fit.coefficients @ combinations.T, np.sqrt(variances)
