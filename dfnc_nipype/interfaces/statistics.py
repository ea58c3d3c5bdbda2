"""Checks of the states, group statistics, and the test against stationary surrogates."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from nipype.interfaces.base import File, TraitedSpec, traits

from dfnc_nipype.connectivity.frames import Frames
from dfnc_nipype.engine.jobs import FramesJob, GroupJob
from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.interfaces.base import Step, StepJobInputSpec
from dfnc_nipype.io import paths
from dfnc_nipype.io.files import Place
from dfnc_nipype.io.identity import content_digest, fingerprint
from dfnc_nipype.io.output_tables import write_table
from dfnc_nipype.settings import chosen_connectivity
from dfnc_nipype.statistics.checks import write_checks
from dfnc_nipype.statistics.columns import COLUMNS
from dfnc_nipype.statistics.options import CheckOptions, ContrastOptions, NullOptions
from dfnc_nipype.statistics.surrogates import (
    WINDOW_STEPS,
    phase_randomise,
    rank_among_surrogates,
    within_run_variance_explained,
)


class _PieceOutputSpec(TraitedSpec):
    piece_file = File(exists=True, desc="says where the tables are")


class _Tables(Step):
    """Adds tables to the group's results."""

    output_spec = _PieceOutputSpec

    def _add(self, name: str, job: GroupJob, depends_on: Any, write: Callable[[Place], Any]) -> dict[str, Any]:
        def work(receipt: Receipt) -> str:
            write(receipt.claim)
            return key  # for the report's

        key = fingerprint(job.key, depends_on)
        return {"piece_file": self._save("piece", job.workspace.output.obtain(name, key, work))}


class CheckStates(_Tables):
    """Who is in each state, and whether it goes with motion or site."""

    activity = "Checking the states"

    def _work(self) -> dict[str, Any]:
        job, options = self._job(GroupJob), self.settings.options(CheckOptions)
        return self._add(
            "checks", job, _key(options), lambda place: write_checks(place, job.results(), job.by_state, options)
        )


class TestContrast(_Tables):
    """Tests of the measures, the transitions, and connectivity within the states and over whole runs."""

    __test__ = False  # despite its name, not for pytest to collect
    activity = "Testing the contrast"
    most_threads = 2  # connectivity takes about as long as all other tests

    def _work(self) -> dict[str, Any]:
        from dfnc_nipype.statistics.contrasts import write_statistics  # scipy.stats is slow to import

        job, options = self._job(GroupJob), self.settings.options(ContrastOptions)
        n_threads = min(self.settings.job_threads, self.most_threads)
        return self._add(
            "statistics", job, _key(options), lambda place: write_statistics(place, job.results(), options, n_threads)
        )


def _key(options: CheckOptions) -> Any:
    """The participants table counts by its content."""
    table = options.participants_file
    return replace(options, participants_file=content_digest(table) if table and os.path.isfile(table) else None)


class _SurrogatesOutputSpec(TraitedSpec):
    explained = traits.List(traits.Float, desc="the statistic of each cohort")


class ClusterSurrogates(Step):
    """Cluster some surrogate cohorts. Cohort 0 is the real one, treated alike."""

    output_spec = _SurrogatesOutputSpec
    activity = "Clustering surrogates"

    def _work(self) -> dict[str, Any]:
        job, options = self._job(FramesJob), self.settings.options(NullOptions)
        runs = job.all_runs()
        # The statistic removes each run's mean anyway.
        connectivity = replace(chosen_connectivity(self.settings.resolved()), remove_run_mean=False)

        def frames(number: int) -> Iterator[Frames]:
            for run in runs:
                signals = run.read(job.outline.columns)
                if number:
                    signals = phase_randomise(signals, np.random.default_rng([options.random_seed, number, run.number]))
                yield connectivity.frames(signals, run.tr)

        def explained(number: int, _: Receipt) -> float:
            step, sample_step = connectivity.seconds / WINDOW_STEPS, job.outline.budget.sample_step
            return within_run_variance_explained(frames(number), options.k, step, sample_step, options.random_seed)

        key, cache = fingerprint(job.outline, options.k, options.random_seed), job.workspace.cache
        return {"explained": [cache(f"surrogates/{n}").obtain(key, partial(explained, n)) for n in job.surrogates]}


class _CompareInputSpec(StepJobInputSpec):
    explained = traits.List(traits.List(traits.Float), mandatory=True)


class CompareWithSurrogates(_Tables):
    """Rank the real cohort among its surrogates."""

    input_spec = _CompareInputSpec
    activity = "Comparing with surrogates"

    def _work(self) -> dict[str, Any]:
        observed, *surrogates = (value for values in self.inputs.explained for value in values)
        write = partial(
            write_table, name=paths.in_group("null"), table=rank_among_surrogates(observed, surrogates), columns=COLUMNS
        )
        return self._add("null", self._job(GroupJob), (observed, surrogates), write)
