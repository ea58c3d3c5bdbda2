"""Group statistics, and the test against stationary surrogates."""

from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from dfnc_nipype.core import states as core
from dfnc_nipype.core.batches import Budget, Clustering
from dfnc_nipype.core.surrogates import state_evidence
from dfnc_nipype.interfaces.base import GatherInputSpec, Stage
from dfnc_nipype.interfaces.cohort import clustering
from dfnc_nipype.io.cohort import batches_of, load_windows
from dfnc_nipype.io.files import read_json
from dfnc_nipype.io.output_tables import write_table
from dfnc_nipype.io.receipts import Receipt, fingerprint
from dfnc_nipype.settings import STATES, STATISTICS, Settings


class TestContrast(Stage):
    """Permutation tests of the measures, and tests of each state's edges."""

    __test__ = False  # despite its name, not for pytest to collect
    activity = "Testing the contrast"

    def _work(self, settings: Settings) -> dict[str, Any]:
        from dfnc_nipype.io.contrasts import write_statistics  # scipy.stats is slow to import

        key = fingerprint(self._job()["key"], settings.values(STATISTICS) | {"null": 0}, settings.random_seed)
        summary = Receipt(settings.output_dir, "statistics").obtain(
            key, lambda receipt: write_statistics(receipt, settings)
        )
        return self._result({"statistics": summary})


class FitSurrogates(Stage):
    """Cluster some surrogate cohorts. Cohort 0 is the real one, treated alike."""

    activity = "Clustering surrogates"

    def _work(self, settings: Settings) -> dict[str, Any]:
        job = self._job()
        options = replace(clustering(settings), n_states=settings.null_states)
        key = fingerprint(job["key"], settings.values(STATES))
        return self._result([
            self._cache(f"surrogates/{number}").obtain(key, partial(self._fit, number, job, options, settings))
            for number in job["surrogates"]
        ])  # fmt: skip

    def _fit(
        self, number: int, job: dict[str, Any], options: Clustering, settings: Settings, _: Receipt
    ) -> dict[str, float]:
        runs = read_json(job["cohort_file"])["runs"]
        load = partial(load_windows, columns=job["columns"], settings=settings, surrogate=number)
        if settings.clustering == "conventional":
            states = core.conventional_states(
                *core.all_windows(load(runs), job["n_windows"]), options, 1, examine=False
            )
        else:
            batches = [partial(load, batch) for batch in batches_of(runs, settings)]
            states = core.find_states(batches, options, Budget(*job["budget"]), examine=False)
        return state_evidence((run for _, run in load(runs)), states.centres, options.step)


class CompareWithSurrogates(Stage):
    """Rank the real cohort among its surrogates."""

    input_spec = GatherInputSpec
    activity = "Comparing with surrogates"

    def _work(self, settings: Settings) -> dict[str, Any]:
        values = pd.DataFrame([row for result in self._gathered() for row in result])
        observed, surrogates = values.iloc[0], values.iloc[1:]
        table = pd.DataFrame({
            "observed": observed,
            "surrogate_min": surrogates.min(),
            "surrogate_mean": surrogates.mean(),
            "surrogate_max": surrogates.max(),
            "n_surrogates": len(surrogates),
            "p": ((1 + (surrogates >= observed).sum()) / len(values)).where(observed.notna()),
        }).rename_axis("measure").reset_index()  # fmt: skip
        key = fingerprint(values.to_dict("list"))
        Receipt(settings.output_dir, "null").obtain(
            key, lambda receipt: bool(write_table(receipt, "group/null", table))
        )
        return self._result({"null": key})
