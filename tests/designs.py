"""Cohorts of each kind of design, drawn as measures. The tests draw some dozens, the benchmarks hundreds."""

import tempfile
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from dfnc_nipype import Settings
from dfnc_nipype.statistics.adjustment import Adjustment
from dfnc_nipype.statistics.contrasts import compare_measures
from dfnc_nipype.statistics.design import plan_tests
from dfnc_nipype.statistics.edge_tests import edge_dof, false_discovery_rates, residual_shares
from dfnc_nipype.statistics.linear_model import Design, RobustModel
from dfnc_nipype.statistics.options import ContrastOptions


class Case(NamedTuple):
    name: str
    options: dict
    planted: str  # what the effect goes with, in the table's columns
    wider: str = "dx == 'B'"  # who varies twice as much
    n_people: int = 36
    n_sessions: int = 1
    twins: bool = False
    other: str = "age / 10"  # what acts on the measures, with or without the effect


ARM = "(dx == 'B') * (session == {})"
CASES = {
    "two": Case("Two groups, 12 and 24", {"contrast": "dx", "covariates": "age"}, "dx == 'B'"),
    "small": Case("Two groups, 5 and 10", {"contrast": "dx"}, "dx == 'B'", n_people=15, other="0"),
    "slope": Case("A slope", {"contrast": "age"}, "age / 20", "age > 45", other="0"),
    "levels": Case("Three groups, with pairs", {"contrast": "site"}, "site == 'z'", "site == 'x'", 48, other="0"),
    "factors": Case(
        "`dx:sex`",
        {"contrast": "dx:sex"},
        "(dx == 'B') * (sex == 'M') * 2",
        n_people=48,
        other="(dx == 'B') * 1 + (sex == 'M') * 1",
    ),
    "slopes": Case("`dx:age`", {"contrast": "dx:age"}, "(dx == 'B') * age / 10", n_people=48),
    "paired": Case("Two sessions", {"contrast": "session"}, "session == 2", "session == 2", n_sessions=2),
    "small paired": Case("Two sessions, 14 people", {"contrast": "session"}, "session == 2", "session == 2", 14, 2),
    "sessions": Case(
        "Four sessions, with pairs", {"contrast": "session"}, "session == 4", "session == 4", n_sessions=4
    ),
    "trial": Case(
        "`dx:session`, two sessions",
        {"contrast": "dx:session"},
        ARM.format(2),
        n_people=48,
        n_sessions=2,
        other="session + (dx == 'B')",
    ),
    "longer trial": Case(
        "`dx:session`, three sessions",
        {"contrast": "dx:session"},
        ARM.format(3),
        n_people=48,
        n_sessions=3,
        other="session + (dx == 'B')",
    ),
    "several": Case(
        "`dx`, `session` and `dx:session`",
        {"contrast": ["dx", "session", "dx:session"]},
        ARM.format(2),
        n_people=48,
        n_sessions=2,
        other="0",
    ),
    "score": Case("A score that changes", {"contrast": "score"}, "score / 2", n_sessions=3, other="0"),
    "twins": Case(
        "Twins, `--clusters`", {"contrast": "dx", "clusters": "family"}, "dx == 'B'", n_people=60, twins=True, other="0"
    ),
    "twin trial": Case(
        "Twins, `dx:session`",
        {"contrast": "dx:session", "clusters": "family"},
        ARM.format(2),
        n_people=72,
        n_sessions=2,
        twins=True,
    ),
    "pairs": Case(
        "Twins, `--blocks`", {"contrast": "sex", "blocks": "family"}, "sex == 'M'", "sex == 'M'", 48, twins=True
    ),
}


def design_of(tested, *covariates, **given):
    rows, zeros = np.arange(len(tested)), np.zeros(len(tested), int)
    people, tested = given.get("people", rows), np.reshape(tested, (len(rows), -1)) * 1.0
    defaults = {"people": people, "clusters": people, "blocks": zeros, "occasions": zeros, "cells": zeros}
    defaults["by_block"] = np.ones((len(rows), 0 if given.get("within") else 1))
    return Design(rows=rows, tested=tested, nuisance=np.column_stack([tested[:, :0], *covariates]), **defaults | given)


def cohort_table(rng, n_people, n_sessions=1, twins=False, missed=0.15):
    """A row for each person and session. A third have dx B; twins share it, and differ in sex."""
    person = np.arange(n_people)
    family = person // 2 if twins else person
    people = pd.DataFrame({
        "participant_id": [f"sub-{number:05d}" for number in person],
        "family": family,
        "dx": np.where(family % 3 == 0, "B", "A"),
        "sex": np.where(person % 2, "M", "F"),
        "site": np.array(list("xyyzzzz"))[family % 7],
        "age": rng.normal(40, 10, n_people)[family].round(1),
        "score": rng.normal(0, 1.5, n_people),
    })  # fmt: skip
    table = people.merge(pd.DataFrame({"session": range(1, n_sessions + 1)}), "cross")
    table["score"] = (table["score"] + rng.standard_normal(len(table))).round(3)
    return table[(table["session"] == 1) | (rng.random(len(table)) >= missed)].reset_index(drop=True)


def plan(table, **given):
    """The plan for a table with a row for each run, and its options."""
    entities = [name for name in ("session", "task", "run") if name in table]
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "participants.tsv"), sep="\t", index=False, na_rep="n/a")
        options = Settings(output_dir="out", participants=path, **given).options(ContrastOptions)
        return plan_tests(options, table[["participant_id", *entities]].astype(str)), options


def compare(planned, options, values):
    """The tests of runs × measures, without automatic covariates. A row's runs are averaged."""
    rows = pd.DataFrame([values[own].mean(axis=0) for own in planned.sample.members])
    adjustments = [Adjustment(test.design, [], [], False) for test in planned.tests]
    return compare_measures(rows, dict.fromkeys(rows, "s"), planned, adjustments, options)[0]


def errors(table, rng, skewed, n_measures=6):
    """Of variance 1. Half is a family's, or a person's; the rest is a session's, and partly shared with another."""

    def draw(labels):
        codes = pd.factorize(labels)[0]
        size = (codes.max() + 1, n_measures)
        return (rng.exponential(size=size) - 1 if skewed else rng.standard_normal(size))[codes]

    family, session = table["family"], table["session"]
    return np.sqrt(0.5) * draw(family) + 0.5 * draw(9 * family + session // 2) + 0.5 * draw(table.index)


@lru_cache(maxsize=1)
def _layout(name, number, n_resamples):
    case = CASES[name]
    table = cohort_table(np.random.default_rng(number), case.n_people, case.n_sessions, case.twins)
    return table, *plan(table, **case.options, permutations=n_resamples)


def draw_and_test(name, seed, hard, effect=0.0, n_resamples=199):
    """``hard`` measures are skewed, and vary unequally. The last is missing for a fifth; the first has the effect."""
    case, rng = CASES[name], np.random.default_rng([seed, 1])
    table, planned, options = _layout(name, seed // 10, n_resamples)
    values = errors(table, rng, hard)
    if hard:
        values *= 1 + table.eval(case.wider).to_numpy(float)[:, None]
    values += np.reshape(np.asarray(table.eval(case.other, engine="python"), float), (-1, 1))
    values[:, 0] += effect * table.eval(case.planted, engine="python").to_numpy(float)
    values[rng.random(len(table)) < 0.2, -1] = np.nan
    return compare(planned, replace(options, random_seed=seed), values)


def any_false_edge(name, seed):
    """Among 200 normal ones of unequal variance, by the F distribution and the false discovery rate."""
    table, planned, _ = _layout(name, seed // 10, 199)
    values = errors(table, np.random.default_rng([seed, 2]), False, 200)
    values *= 1 + table.eval(CASES[name].wider).to_numpy(float)[:, None]
    values, p = values[np.concatenate(planned.sample.members)], []
    for model in (RobustModel(test.design) for test in planned.tests):
        fit = model.fit(values[model.design.rows].T)
        p.append(model.term_p(fit, edge_dof(model, residual_shares(fit))))
    return false_discovery_rates(np.concatenate(p)).min() < 0.05
