"""Each run's cleaned region signals."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

from nipype.interfaces.base import File, traits

from dfnc_nipype.errors import InputError, StaleSignalsError
from dfnc_nipype.ingestion.runs import Run, Study
from dfnc_nipype.interfaces.base import PlanOutputSpec, Stage, StudyInputSpec, memory_for, split_work, warp_bytes
from dfnc_nipype.io.derivatives import describe_dataset
from dfnc_nipype.io.identity import signature
from dfnc_nipype.io.images import Series
from dfnc_nipype.io.matrices import MAX_BYTES, MAX_VALUES
from dfnc_nipype.regions.nodes import match_nodes
from dfnc_nipype.regions.templates import load_template
from dfnc_nipype.settings import Settings
from dfnc_nipype.signals.records import SignalWriter


class _PlanSignalsInputSpec(StudyInputSpec):
    regions_file = File(exists=True, desc="the study's regions")
    result_files = traits.List(File(exists=True), usedefault=True, desc="each person's regions")


class PlanSignals(Stage):
    """Batch the runs."""

    input_spec = _PlanSignalsInputSpec
    output_spec = PlanOutputSpec
    activity = "Batching runs"

    def _work(self, settings: Settings) -> dict[str, Any]:
        study = Study.from_json(self._job())
        if settings.nodes and study.layout.get("names"):
            match_nodes(settings.nodes, study.layout["names"], study.layout["named"])
        own = {person["name"].removeprefix("sub-"): person for result in self._gathered() for person in result}
        for run in study.runs:
            run.problem = run.problem or own.get(run.participant, {}).get("problem")
        shared = {"space": study.space, "layout": study.layout, "regions_file": self.inputs.regions_file or None}
        shared |= self._turn()
        if not shared["turn"]:  # a graph of single stages has no node that publishes
            describe_dataset(settings.output_dir)
        rate = 1e8 if settings.timeseries else 2e8 if settings.uses_atlas else 1e7  # bytes a second
        seconds = [0.002 + (signature(run.source) or [0])[0] / rate for run in study.runs]
        memory = self._memory(study, settings)
        jobs = [
            shared
            | {
                "runs": [vars(run) for run in runs],
                "own_regions": {run.participant: own.get(run.participant, {}).get("image") for run in runs},
                "mem_gb": memory,
            }
            for runs in split_work(study.runs, seconds)
        ]
        return {
            "job_files": self._save_jobs("signals", jobs),
            "job_file": self._save("plan", shared | {"mem_gb": 0.5 + 2e-5 * len(seconds)}),
        }

    def _memory(self, study: Study, settings: Settings) -> float:
        if settings.timeseries:
            # Text takes this many times its size as cells, and float16 as the filter's copies in float64.
            largest = min(max((signature(run.source) or [0])[0] for run in study.runs), MAX_BYTES)
            return memory_for(min(40 * largest, 100 * MAX_VALUES), "Cleaning", "Allow more.", settings)
        if settings.uses_atlas:
            return memory_for(warp_bytes(study.runs) + 1e8, "Extraction", "Allow more.", settings)
        template = load_template(str(settings.template), study.space, settings.atlas_labels)[1]
        n_bytes = 0.0
        for run in sorted(study.runs, key=lambda run: signature(run.source) or [0])[-3:]:
            with suppress(InputError):
                series = Series(run.source)
                own = 4 * series.mask(run.mask).sum() * (
                    series.n_volumes + 3 * len(template)
                ) + 12 * series.grid.size * len(template)
                n_bytes = max(n_bytes, own + 32 * series.n_volumes**2)
        return memory_for(
            n_bytes + warp_bytes(study.runs) + template.nbytes, "ICA", "Use runs of a coarser resolution.", settings
        )


class ExtractSignals(Stage):
    """Extract, clean and write a batch of runs. A run that cannot be used is reported, not raised."""

    activity = "Extracting signals"

    def _work(self, settings: Settings) -> dict[str, Any]:
        job, records = self._job(), []
        writer = lru_cache(maxsize=1)(
            lambda regions: SignalWriter(self._output(), settings, job["space"], job["layout"], regions)
        )
        for run in (Run(**run) for run in job["runs"]):
            record: dict[str, Any] = {
                "name": run.name,
                "prefix": run.prefix,
                "columns": run.columns,
                "source": run.source,
            }
            try:
                if run.problem:
                    raise InputError(run.problem)
                record |= writer(job["regions_file"] or job["own_regions"][run.participant]).obtain(run)
            except InputError as error:
                record |= {"problem": str(error), "stale": isinstance(error, StaleSignalsError)}
            records.append(record)
        return self._result(records)
