"""Cohorts for the further families of tests, drawn as values. The tests draw a few, the benchmarks hundreds."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd

from dfnc_nipype.statistics.adjustment import Adjustment
from dfnc_nipype.statistics.families import Questions
from dfnc_nipype.statistics.patterns import Patterns
from tests.designs import CASES, cohort_table, errors, plan

N_REGIONS = 24
NETWORKS = list("aaaaaabbbbbbccccccdddddd")
FIRST, SECOND = np.triu_indices(N_REGIONS, 1)
PLANTED = SECOND < 6  # the edges within network a
DESIGNS = {name: CASES[name] for name in ("two", "small", "paired", "longer trial", "twins")}
DESIGNS["large"] = CASES["two"]._replace(name="Two groups, 300 and 600", n_people=900)


def questions(table, **given):
    """Without automatic covariates."""
    planned, options = plan(table, **given)
    return Questions(planned, [Adjustment(test.design, [], [], False) for test in planned.tests], options)


def patterns(values, directions=None):
    """Of rows × edges, read in two stretches."""
    halves = slice(0, values.shape[1] // 2), slice(values.shape[1] // 2, None)
    directions = np.empty((values.shape[1], 0)) if directions is None else directions
    return Patterns(np.isfinite(values[:, 0]), directions, lambda rows: ((one, values[rows, one].T) for one in halves))


def edge_tests(asked, states):
    """The tables of the edges and of their components."""
    edges, components = asked.edges(states, pd.DataFrame({"edge": range(len(states[0].directions))}), "z")
    return edges, components.table


def edge_errors(table, rng):
    """Of variance 1. Edges go together through their regions, and through a level that is common to all."""
    common, regions = errors(table, rng, False, 1), errors(table, rng, False, N_REGIONS)
    return 0.4 * (common + regions[:, FIRST] + regions[:, SECOND]) + 0.72 * errors(table, rng, False, len(FIRST))


@lru_cache(maxsize=1)
def _layout(name, number):
    case = DESIGNS[name]
    table = cohort_table(np.random.default_rng(number), case.n_people, case.n_sessions, case.twins)
    asked = questions(table, **case.options, permutations=199)
    return table.iloc[np.concatenate(asked.plan.sample.members)].reset_index(drop=True), asked


class Cohort:
    """One group varies twice as much, and a fifth of the rows lack the second state.

    In the first state, the contrast goes with a blend of states, and with an ``effect`` on the ``PLANTED`` edges.
    """

    def __init__(self, name, seed, effect=0.0):
        case, self._rng, self._effect = DESIGNS[name], np.random.default_rng([seed, 3]), effect
        self._table, asked = _layout(name, seed // 10)
        self.asked = asked._replace(options=replace(asked.options, random_seed=seed))
        self._term, self._other, wider = map(self._column, (case.planted, case.other, case.wider))
        self._scale, self._lacking = 1 + wider, self._rng.random(len(self._table)) < 0.2

    def _column(self, expression):
        return np.reshape(np.asarray(self._table.eval(expression, engine="python"), float), (-1, 1))

    def _edges(self, effect):
        return self._scale * edge_errors(self._table, self._rng) + self._other + effect * self._term * PLANTED

    def states(self):
        move = self._rng.standard_normal((4, 4))[FIRST // 6, SECOND // 6][:, None]
        first, second = self._edges(self._effect) + 0.5 * self._term * move.T, self._edges(0)
        second[self._lacking] = np.nan
        return [patterns(one, move / np.linalg.norm(move)) for one in (first, second)]

    def static(self):
        return [patterns(self._edges(self._effect))]

    def transitions(self):
        """Counted among 20 to 200 windows, so that many are 0. People's rates are skewed about one mean."""
        rates = 0.02 * np.exp(0.4 * self._scale * errors(self._table, self._rng, False, 2) - 0.08 * self._scale**2)
        rates[:, :1] += 0.02 * self._effect * self._term
        windows = self._rng.integers(20, 200, rates.shape)
        leaving = self._rng.binomial(windows, np.minimum(rates, 1)) / windows
        leaving[self._lacking, 1] = np.nan
        return self.asked.transitions(np.where(np.eye(2), 1 - leaving[..., None], leaving[..., None])).table

    def given_static(self):
        """The measures follow two places of static connectivity, which go with the contrast."""
        places = errors(self._table, self._rng, False, 2) + self._term
        values = self._scale * errors(self._table, self._rng, True, 3) + self._other + places[:, [0, 1, 1]]
        values[:, :1] += self._effect * self._term
        values[self._lacking, -1] = np.nan
        return self.asked.given(values, places).table

    def tables(self):
        """Networks and components within states; the same of static connectivity; transitions; given static."""
        for states in (self.states(), self.static()):
            yield self.asked.networks(states, NETWORKS, "z").table
            yield edge_tests(self.asked, states)[1]
        yield self.transitions()
        yield self.given_static()


@lru_cache(maxsize=1)
def _lopsided(n_few, n_many):
    table = cohort_table(np.random.default_rng(0), n_few + n_many).assign(dx=["B"] * n_few + ["A"] * n_many)
    return table, questions(table, contrast="dx", permutations=199)


def skewed_component(n_few, n_many, seed):
    """Whether one is found among lognormal edges, in groups that do not differ."""
    table, asked = _lopsided(n_few, n_many)
    values = np.exp(0.6 * edge_errors(table, np.random.default_rng([seed, 4])))
    asked = asked._replace(options=replace(asked.options, random_seed=seed))
    return (edge_tests(asked, [patterns(values)])[1]["p_corrected"] <= 0.05).any()
