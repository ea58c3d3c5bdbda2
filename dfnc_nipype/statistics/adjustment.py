"""The automatic covariates: what else is known to differ between people, and whether a contrast can be told from it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dfnc_nipype.statistics.columns import COVARIATES
from dfnc_nipype.statistics.design import Plan
from dfnc_nipype.statistics.linear_model import Design, RobustModel

# By how much a term must vary, beyond the earlier terms of its meaning, to be used. Times are on a log scale.
_LEAST_RANGE = {"scan_length": 0.02, "dropped_share": 0.02, "censored_share": 0.05}
# Where a fitted curve leaves less of the contrast's variance than this, the result would rest on the curve's shape.
_LEAST_SHARE_LEFT = 0.1
_MAX_TR_LEVELS = 12


class Adjustment(NamedTuple):
    design: Design
    covariates: list[str]  # the automatic ones in it
    inseparable: list[str]  # the meanings of those that the contrast cannot be told from
    too_few: bool  # if so, whether that is for want of people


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


def adjust(plan: Plan, terms: dict[str, np.ndarray]) -> Adjustment:
    """The design with those of the terms that vary. For a paired contrast, they are differences between its levels."""
    used: dict[str, np.ndarray] = {}
    for name, columns in terms.items():
        alike = [used[other] for other in used if COVARIATES[other] == COVARIATES[name]]
        varying = _varying(columns, alike, _LEAST_RANGE.get(name, 1e-9), bool(plan.entity))
        if _rank(plan, [*used.values(), varying]) > _rank(plan, list(used.values())):
            used[name] = varying
        elif varying.size and not _is_separable(plan, {name: varying}):
            used[name] = varying  # adds nothing to another culprit, and is named beside it
    design = plan.design(list(used.values()))
    if _is_separable(plan, used):
        return Adjustment(design, list(used), [], False)
    culprits = [name for name in used if not _is_separable(plan, {name: used[name]})]
    is_confounded = any(_model(plan, [used[name]]).confounded for name in culprits)
    too_few = _model(plan, list(used.values())).residual_dof <= sum(terms.shape[1] for terms in used.values())
    meanings = list(dict.fromkeys(COVARIATES[name] for name in culprits or used))
    return Adjustment(design, list(used), meanings, too_few and not is_confounded)


def _curve(values: pd.Series) -> pd.DataFrame:
    return pd.DataFrame({"linear": values, "square": values**2})


def _varying(columns: np.ndarray, alike: list[np.ndarray], least_range: float, paired: bool) -> np.ndarray:
    """For paired differences, a shift that everybody shares matters too."""
    known, kept = np.hstack([np.ones((len(columns), 0 if paired else 1)), *alike]), []
    for place, column in enumerate(columns.T):
        left = column - known @ np.linalg.lstsq(known, column)[0]
        if np.ptp(np.append(left, 0)) > least_range:
            known = np.column_stack([known, column])
            kept.append(place)
    return columns[:, kept]


def _model(plan: Plan, more: list[np.ndarray]) -> RobustModel:
    return RobustModel(plan.design(more), np.arange(len(plan.values)))


def _rank(plan: Plan, more: list[np.ndarray]) -> int:
    return _model(plan, more).n_nuisance


def _is_separable(plan: Plan, terms: dict[str, np.ndarray]) -> bool:
    """Sites need no curve, so for them it is enough that some hold more than one level of the contrast."""
    model = _model(plan, list(terms.values()))
    within_sites = _model(plan, [terms[name] for name in terms if name == "site"])
    return model.estimable and model.share_left_of(within_sites) >= _LEAST_SHARE_LEFT
