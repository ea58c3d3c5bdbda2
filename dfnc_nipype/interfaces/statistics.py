"""Group statistics, and the test against stationary surrogates."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dfnc_nipype.connectivity.cohort import load_windows
from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.engine.staging import Piece
from dfnc_nipype.interfaces.base import GatherInputSpec, Stage
from dfnc_nipype.io.files import read_json
from dfnc_nipype.io.identity import fingerprint
from dfnc_nipype.io.output_tables import write_table
from dfnc_nipype.settings import STATISTICS, Settings
from dfnc_nipype.states.step_one import Budget
from dfnc_nipype.statistics.surrogates import WINDOW_STEPS, within_run_variance_explained


class TestContrast(Stage):
    """Permutation tests of the measures, and tests of each state's edges."""

    __test__ = False  # despite its name, not for pytest to collect
    activity = "Testing the contrast"

    def _work(self, settings: Settings) -> dict[str, Any]:
        from dfnc_nipype.statistics.contrasts import write_statistics  # scipy.stats is slow to import

        job = self._job()
        key = fingerprint(job["key"], settings.values(STATISTICS) | {"null": 0}, settings.random_seed)
        group = os.path.join(Piece(*job["pieces"][0]).root, "group")
        piece = self._output().obtain("statistics", key, lambda receipt: write_statistics(receipt, settings, group))
        return self._result(piece)


class FitSurrogates(Stage):
    """Cluster some surrogate cohorts. Cohort 0 is the real one, treated alike."""

    activity = "Clustering surrogates"

    def _work(self, settings: Settings) -> dict[str, Any]:
        job = self._job()
        key = fingerprint(job["key"], job["budget"], settings.null_states, settings.random_seed)
        return self._result([
            self._cache(f"surrogates/{number}").obtain(key, partial(self._fit, number, job, settings))
            for number in job["surrogates"]
        ])  # fmt: skip

    def _fit(self, number: int, job: dict[str, Any], settings: Settings, _: Receipt) -> float:
        as_they_are = replace(settings, remove_run_mean=False)  # the statistic removes it anyway
        runs = load_windows(read_json(job["cohort_file"])["runs"], job["columns"], as_they_are, number)
        step, budget = settings.window / WINDOW_STEPS, Budget(*job["budget"])
        return within_run_variance_explained(
            (run for _, run in runs), settings.null_states, step, budget, settings.random_seed
        )


class CompareWithSurrogates(Stage):
    """Rank the real cohort among its surrogates."""

    input_spec = GatherInputSpec
    activity = "Comparing with surrogates"

    def _work(self, settings: Settings) -> dict[str, Any]:
        observed, *surrogates = (value for result in self._gathered() for value in result)
        row = {
            "measure": "within_run_variance_explained",
            "observed": observed,
            "surrogate_min": np.min(surrogates),
            "surrogate_mean": np.mean(surrogates),
            "surrogate_max": np.max(surrogates),
            "n_surrogates": len(surrogates),
            "p": (1 + np.greater_equal(surrogates, observed).sum()) / (1 + len(surrogates)),
        }
        table = pd.DataFrame([row | ({"p": np.nan} if np.isnan(observed) else {})])
        key = fingerprint(self._job()["key"], observed, surrogates)
        return self._result(
            self._output().obtain("null", key, lambda receipt: bool(write_table(receipt, "group/null", table)))
        )
