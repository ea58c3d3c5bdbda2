"""Gathering the runs into a cohort, and planning the jobs of the group level."""

from typing import Any

import pandas as pd
from nipype.interfaces.base import File, TraitedSpec, traits

from dfnc_nipype.connectivity.cohort import Record, assemble_cohort, batches_of
from dfnc_nipype.connectivity.frames import thinning
from dfnc_nipype.interfaces.base import GatherInputSpec, Stage, memory_for, split_work
from dfnc_nipype.io.identity import fingerprint
from dfnc_nipype.settings import WINDOWS, Settings
from dfnc_nipype.states.step_one import Budget, Clustering, plan_budget
from dfnc_nipype.statistics.design import plan_test

_VALUES_PER_SECOND = 3e8  # windows × edges, roughly
_MAX_JOB_OUTPUT = 2.5e8  # bytes
_BLOCKS = 2.5e8  # bytes that computing windows may take, beside the result
_WINDOW_STEPS = 16  # a refined fit looks at this many windows, or more, in the length of one


class _CohortOutputSpec(TraitedSpec):
    cohort_file = File(exists=True, desc="the runs and regions kept and left out")
    batch_files = traits.List(File(exists=True), desc="jobs of step 1")
    fit_file = File(exists=True, desc="the job of steps 2 and 3")
    run_files = traits.List(File(exists=True), desc="jobs that go over each run once")
    surrogate_files = traits.List(File(exists=True), desc="jobs of --null")


class AssembleCohort(Stage):
    """Settle one set of regions and the runs that have them, and refuse what cannot fit in memory."""

    input_spec = GatherInputSpec
    output_spec = _CohortOutputSpec
    activity = "Assembling the cohort"

    def _work(self, settings: Settings) -> dict[str, Any]:
        plan = self._job()
        records = [record for result in self._gathered() for record in result]
        cohort = assemble_cohort(records, plan["space"], plan["layout"], plan["regions_file"], settings)
        if settings.contrast:  # again, now that more runs may be left out
            plan_test(settings, pd.DataFrame([run["columns"] for run in cohort["runs"]]))

        runs, columns = cohort["runs"], cohort["columns"]
        n_edges = len(columns) * (len(columns) - 1) // 2
        batches = batches_of(runs, settings)
        seconds = sum(run["n_windows"] * run["tr"] for run in runs)
        budget = plan_budget(_n_windows(runs), seconds, n_edges, len(batches), settings.max_order)
        sizes = _Sizes(runs, batches, n_edges, budget, settings)
        shared = {
            "columns": columns,
            "budget": budget,
            "n_windows": _n_windows(runs),
            "key": runs_key(runs, columns, settings),
        }
        shared |= self._turn()
        cohort["fit"] = _describe_fit(runs, budget, clustering(settings).step)
        # Results do not depend on where the runs and their signals lie.
        placeless = [run | {"source": None, "root": None} for run in runs]
        cohort["cohort_key"] = fingerprint(cohort | {"runs": placeless})
        cohort |= {
            "regions_file": plan["regions_file"],
            "mem_gb": round(
                0.8 + 4e-5 * len(runs) + 1.5e-7 * n_edges * (2 + (settings.n_states or settings.max_states)), 2
            ),
        }
        cohort_file = self._save("cohort", cohort | shared)
        shared["cohort_file"] = cohort_file

        def cost(some: list[Record]) -> float:
            return 0.001 * len(some) + _n_windows(some) * n_edges / _VALUES_PER_SECOND

        step_one = split_work(list(enumerate(batches)), list(map(cost, batches)), sizes.summaries / _MAX_JOB_OUTPUT)
        run_jobs = split_work(
            runs,
            [cost([run]) for run in runs],
            8 * n_edges * len(runs) * (settings.n_states or settings.max_states) / _MAX_JOB_OUTPUT,
        )
        surrogates = split_work(range(settings.null + 1), [0.1 + cost(runs)] * (settings.null + 1))
        memory = sizes.memory(len(step_one), len(run_jobs))
        return {
            "cohort_file": cohort_file,
            "batch_files": self._save_jobs(
                "batches", [shared | {"batches": job, "mem_gb": memory["step 1"]} for job in step_one]
            ),
            "fit_file": self._save("fit", shared | {"mem_gb": memory["fit"]}),
            "run_files": self._save_jobs(
                "runs", [shared | {"runs": job, "mem_gb": memory["runs"]} for job in run_jobs]
            ),
            "surrogate_files": self._save_jobs(
                "surrogates", [shared | {"surrogates": job, "mem_gb": memory["null"]} for job in surrogates]
            ),
        }


def clustering(settings: Settings) -> Clustering:
    step = settings.window / _WINDOW_STEPS
    return Clustering(
        settings.n_states, settings.max_states, settings.max_order, settings.refine, settings.random_seed, step
    )


def runs_key(runs: list[Record], columns: list[int], settings: Settings) -> str:
    """What some runs' windows depend on."""
    return fingerprint([(run["digest"], run["tr"], run["person"]) for run in runs], columns, settings.values(WINDOWS))


class _Sizes:
    """Bytes that the jobs of the group level hold."""

    def __init__(
        self, runs: list[Record], batches: list[list[Record]], n_edges: int, budget: Budget, settings: Settings
    ) -> None:
        self._settings, self._row, self._n_runs, self._n_windows = settings, 4 * n_edges, len(runs), _n_windows(runs)
        n_centroids = (
            len(batches)
            * settings.max_order
            * (settings.max_order + 1)
            / 2
            / (budget.batch_stride if settings.refine else 1)
        )
        self._held = self._row * min(max(self._n_windows, n_centroids), budget.max_rows)
        self.summaries = self._row * (n_centroids + min(self._n_windows, budget.max_rows))
        step = min(clustering(settings).step, budget.sample_step) * settings.refine
        self._batch = self._row * max(
            sum(run["n_windows"] / max(int(step / run["tr"]), 1) for run in batch) for batch in batches
        )
        self._blocks = min(_BLOCKS, 4 * self._row * max(run["n_windows"] for run in runs))

    def memory(self, n_step_one_jobs: int, n_run_jobs: int) -> dict[str, float]:
        settings, fewer = self._settings, "Use fewer regions, or allow more."
        n_states = settings.n_states or settings.max_states
        on_runs = memory_for(
            self._blocks + 4 * self._row * n_states * self._n_runs / n_run_jobs, "Computing windows", fewer, settings
        )
        if settings.model:
            return dict.fromkeys(("step 1", "fit", "runs", "null"), on_runs)
        if settings.clustering == "conventional":
            what = f"--clustering conventional, which holds all {self._n_windows:,} windows,"
            fit = memory_for(
                self._n_windows * (self._row + 200) + self._held / 4 + self._blocks,
                what,
                "Use --clustering two-step.",
                settings,
            )
            return {"step 1": on_runs, "fit": fit, "runs": on_runs, "null": fit}
        step_one = 2 * self._batch + self._blocks + 2 * self.summaries / n_step_one_jobs
        fit = 1.3 * self._held + 2 * self.summaries / n_step_one_jobs
        return {
            "step 1": memory_for(
                step_one,
                f"Step 1 with --batch-size {settings.batch_size}",
                "Lower --batch-size, or use fewer regions.",
                settings,
            ),
            "fit": memory_for(fit, "Fitting the states", fewer, settings),
            "runs": on_runs,
            "null": memory_for(
                bool(settings.null) * (max(fit, step_one) + self.summaries), "Each surrogate cohort", fewer, settings
            ),
        }


def _describe_fit(runs: list[Record], budget: Budget, step: float) -> dict[str, Any]:
    """How a refined fit cuts the cohort down, for the methods text."""
    return {
        "is_sampled": not budget.exhaustive,
        "n_sampled": min(_n_windows(runs), budget.max_rows),
        "is_thinned": not budget.exhaustive and any(thinning(run["tr"], step) > 1 for run in runs),
        "step": max(thinning(run["tr"], step) * run["tr"] for run in runs),
        "batch_stride": budget.batch_stride,
    }


def _n_windows(runs: list[Record]) -> int:
    return sum(run["n_windows"] for run in runs)
