"""The plan of ``--harmonise`` for a command's settings and its model."""

import numpy as np
import pandas as pd

from dfnc_nipype.connectivity.cohort import Member
from dfnc_nipype.errors import InputError
from dfnc_nipype.results import load_results
from dfnc_nipype.settings import Settings
from dfnc_nipype.statistics.harmonisation import OffsetPlan, plan_offsets
from dfnc_nipype.statistics.options import ContrastOptions


def plan_for_cohort(settings: Settings, runs: list[Member]) -> OffsetPlan:
    seconds = np.array([run.n_frames * run.tr for run in runs])
    return plan_for_runs(settings, pd.DataFrame([run.identifiers for run in runs]), seconds)


def plan_for_runs(settings: Settings, runs: pd.DataFrame, seconds: np.ndarray | None = None) -> OffsetPlan:
    """Before the runs are read, their ``seconds`` are taken as equal."""
    theirs = None
    if settings.model:
        results = load_results(settings.model)
        if results.reference_mean is None:
            raise InputError(
                f"{settings.model}: has no group/reference_mean.npy for --harmonise to move the sites to. Fit the model"
                " again with this version, or drop --harmonise."
            )
        if theirs := results.model.harmonisation:
            _ = results.site_offsets  # which refuses those of another analysis
    seconds = np.ones(len(runs)) if seconds is None else seconds
    return plan_offsets(settings.options(ContrastOptions), runs, seconds, theirs, bool(settings.model))
