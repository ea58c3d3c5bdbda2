"""The automatic covariates: what else is known to differ between people, and whether a contrast can be told from it."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from dfnc_nipype.io.tables import column_key
from dfnc_nipype.statistics.columns import COVARIATES
from dfnc_nipype.statistics.design import Plan, Planned
from dfnc_nipype.statistics.linear_model import Design, RobustModel
from dfnc_nipype.statistics.matrices import crossed, person_means
from dfnc_nipype.statistics.options import ContrastOptions
from dfnc_nipype.statistics.sites import SITE_COLUMNS, read_sites

# By how much a term must vary, beyond the earlier terms of its meaning, to be used. Times are on a log scale.
_LEAST_RANGE = {"scan_length": 0.02, "dropped_share": 0.02, "censored_share": 0.05}
# Where a fitted curve leaves less of the contrast's variance than this, the result would rest on the curve's shape.
_LEAST_SHARE_LEFT = 0.1
_MAX_TR_LEVELS = 12
# Where groups' changes are compared, these may also alter how much a person changes.
_PROTOCOL = ("site", "repetition_time", "scan_length")


class Adjustment(NamedTuple):
    design: Design
    covariates: list[str]  # the automatic ones in it
    inseparable: list[str]  # the meanings of those that the contrast cannot be told from
    too_few: bool  # if so, whether that is for want of people
    follows_sessions: bool = False  # a changing score could not be told from the sessions, which are left out


def adjust_tests(plan: Plan, runs: pd.DataFrame, options: ContrastOptions) -> list[Adjustment]:
    """For each of the plan's tests. ``runs`` is metrics.tsv."""
    if not options.adjust:
        return [Adjustment(test.design, [], [], False) for test in plan.tests]
    sample, adjustments = plan.sample, []
    sites_besides = cache(lambda name: read_sites(options, runs, name))
    named = {*sample.covariates, *(key for term in sample.terms for key in term.keys)}
    for test in plan.tests:
        keys = (column_key(variable.name) for variable in test.question.variables)
        sites = sites_besides(next((key for key in keys if key in SITE_COLUMNS), ""))
        members = [sample.members[row] for row in test.design.rows]
        places, rows = np.concatenate(members), np.repeat(range(len(members)), list(map(len, members)))
        own_sites = sites.by_run.iloc[places].set_axis(rows) if sites else None
        adjustment = adjust(test, acquisition_terms(runs.iloc[places].set_axis(rows), own_sites))
        if "session" in sample.entities and "session" not in named and not adjustment.inseparable:
            adjustment = _with_sessions(adjustment, sample.labels("session")[test.design.rows])
        adjustments.append(adjustment)
    return adjustments


def acquisition_terms(runs: pd.DataFrame, sites: pd.Series | None) -> dict[str, pd.DataFrame]:
    """Each covariate's terms, with a row for each value of the index of ``runs``, which are rows of metrics.tsv.

    ``sites`` has a value for each run.
    """
    trs, seconds = runs["repetition_time"].round(2), runs["n_volumes"] * runs["repetition_time"]

    def total(values: pd.Series | pd.DataFrame) -> pd.Series:
        return values.groupby(level=0, sort=False).sum()

    def by_time(values: pd.DataFrame) -> pd.DataFrame:
        return total(values.mul(seconds, axis=0)).div(total(seconds), axis=0)

    by_tr = pd.get_dummies(trs) if trs.nunique() <= _MAX_TR_LEVELS else _curve(np.log(trs))
    n_runs, motion = total(seconds > 0), runs["mean_fd"].astype(float).groupby(level=0, sort=False).mean()
    terms = {
        "repetition_time": by_time(by_tr),
        "scan_length": _curve(np.log(total(seconds) / n_runs)).assign(all_runs=np.log(total(seconds))),
        "mean_fd": pd.DataFrame({"mean": motion.fillna(0), "unknown": motion.isna()}),
        "dropped_share": (total(runs["n_dropped"]) / total(runs["n_dropped"] + runs["n_windows"])).to_frame(),
        "censored_share": (total(runs["n_censored"]) / total(runs["n_volumes"])).to_frame(),
    }
    if sites is not None:  # people whose site is not known are a level of their own
        terms = {"site": by_time(pd.get_dummies(sites))} | terms
    return {name: table.astype(float) for name, table in terms.items()}


def adjust(test: Planned, terms: dict[str, pd.DataFrame]) -> Adjustment:
    """The design with those of the terms that vary."""
    base = test.design
    used: dict[str, np.ndarray] = {}
    for name, table in terms.items():
        alike = [used[other] for other in used if COVARIATES[other] == COVARIATES[name]]
        columns, least = table.to_numpy(), _LEAST_RANGE.get(name, 1e-9)
        varying = _varying(_relevant(columns, base), alike, least, base.within)
        if test.along.size and name in _PROTOCOL:
            traits = _varying(person_means(columns, base.people), [], least, within=False)
            varying = np.hstack([varying, crossed(traits, test.along, base.people)])
        if not varying.size:
            continue
        if _model(base, [*used.values(), varying]).nuisance.rank > _model(base, list(used.values())).nuisance.rank:
            used[name] = varying
        elif not _is_separable(base, {name: varying}):
            used[name] = varying  # adds nothing to another culprit, and is named beside it
    design = base.allowing_for(*used.values())
    if _is_separable(base, used):
        return Adjustment(design, list(used), [], False)
    culprits = [name for name in used if not _is_separable(base, {name: used[name]})]
    is_confounded = any(_model(base, [used[name]]).confounded for name in culprits)
    model, n_added = RobustModel(design), sum(terms.shape[1] for terms in used.values())
    too_few = min(model.residual_dof, model.n_clusters - model.n_tested - n_added) <= n_added
    meanings = list(dict.fromkeys(COVARIATES[name] for name in culprits or used))
    return Adjustment(design, list(used), meanings, too_few and not is_confounded)


def _with_sessions(adjustment: Adjustment, sessions: np.ndarray) -> Adjustment:
    """A score and a measure that both drift over the sessions would seem to go together."""
    design = adjustment.design
    columns = _varying(_relevant(pd.get_dummies(sessions).to_numpy(float), design), [], 1e-9, design.within)
    if not columns.size:
        return adjustment
    if not _is_separable(design, {"session": columns}):
        return adjustment._replace(follows_sessions=True)
    return adjustment._replace(design=design.allowing_for(columns), covariates=[*adjustment.covariates, "session"])


def _curve(values: pd.Series) -> pd.DataFrame:
    return pd.DataFrame({"linear": values, "square": values**2})


def _relevant(columns: np.ndarray, design: Design) -> np.ndarray:
    """Within people, the change from each one's first row; between them, each one's mean about the cohort's."""
    if design.within:
        _, firsts, person = np.unique(design.people, return_index=True, return_inverse=True)
        return columns - columns[firsts[person]]
    return person_means(columns, design.people) - columns.mean(axis=0)


def _varying(columns: np.ndarray, alike: list[np.ndarray], least_range: float, within: bool) -> np.ndarray:
    """Among changes, one that everybody shares matters too."""
    known, kept = np.hstack([np.ones((len(columns), 0 if within else 1)), *alike]), []
    for place, column in enumerate(columns.T):
        left = column - known @ np.linalg.lstsq(known, column)[0]
        if np.ptp(np.append(left, 0)) > least_range:
            known = np.column_stack([known, column])
            kept.append(place)
    return columns[:, kept]


def _model(design: Design, more: list[np.ndarray]) -> RobustModel:
    return RobustModel(design.allowing_for(*more))


def _is_separable(design: Design, terms: dict[str, np.ndarray]) -> bool:
    """Sites need no curve, so for them it is enough that some hold more than one level of the contrast."""
    model = _model(design, list(terms.values()))
    within_sites = _model(design, [terms[name] for name in terms if name == "site"])
    return model.estimable and model.share_left_of(within_sites) >= _LEAST_SHARE_LEFT
