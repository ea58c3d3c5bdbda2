"""Each run's raw and cleaned region signals."""

import os
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, TraitedSpec, traits

from dfnc_nipype.engine.batches import split_work
from dfnc_nipype.engine.jobs import PersonRegions, SignalsJob, StudyJob
from dfnc_nipype.engine.memory import extraction_memory
from dfnc_nipype.engine.signal_store import ImageSource, SignalStore, left_out
from dfnc_nipype.errors import InputError, reworded
from dfnc_nipype.ingestion.runs import Layout
from dfnc_nipype.interfaces.base import Reusable, Step, StepJobInputSpec, warn
from dfnc_nipype.interfaces.specs import BatchesSpec, BoldSpec, JobSpec, settings_spec
from dfnc_nipype.io import paths
from dfnc_nipype.io.files import read_typed
from dfnc_nipype.io.identity import file_size
from dfnc_nipype.io.spaces import check_space
from dfnc_nipype.regions.options import ComponentOptions
from dfnc_nipype.settings import DEFAULTS, option_names
from dfnc_nipype.signals.options import CleaningOptions
from dfnc_nipype.signals.records import Outcome

_SECONDS_PER_RUN = 0.002
_READY_RATE, _MEANS_RATE, _ICA_RATE = 1e8, 2e8, 1e7  # bytes a second
_SignalSettings: Any = settings_spec(
    *option_names(CleaningOptions), *option_names(ComponentOptions), "min_coverage", "space"
)


class _ExtractSignalsInputSpec(_SignalSettings, BoldSpec, JobSpec):
    regions_file = File(exists=True, desc="a label image, such as SplitAtlas makes; or give template for ICA")
    high_pass = traits.Float(
        1 / DEFAULTS["window"], usedefault=True, desc="Hz; 0 turns it off. Make it 1 / window or more"
    )


class _ExtractSignalsOutputSpec(TraitedSpec):
    timeseries_files = traits.List(File(), desc="cleaned: a TSV for each run, with n/a where censored or missing")
    raw_files = traits.List(File(), desc="the same before cleaning, as .npy")
    outcomes_file = File(exists=True, desc="what became of each run, for the graph")


class ExtractSignals(Reusable):
    """Take each region's signal from BOLD runs, then censor, filter and regress out confounds.

    A signal is the mean of a region of ``regions_file`` within the run's mask, or the time course of a
    component of ``template``. Censored volumes keep their rows. Given a user's files, a run that cannot be
    used is an error; in the graph it is left out, with the reason.

    Examples
    --------
    >>> from dfnc_nipype.interfaces import ExtractSignals, FindRuns
    >>> runs = FindRuns(input_dir="fmriprep").run().outputs
    >>> extract = ExtractSignals(
    ...     bold_files=runs.bold_files,
    ...     confounds_files=runs.confounds_files,
    ...     repetition_times=runs.repetition_times,
    ...     regions_file="atlas.nii.gz",
    ...     denoise="6p+wmcsf",
    ... )
    >>> import pandas as pd
    >>> pd.read_table(extract.run().outputs.timeseries_files[0]).shape
    (160, 6)
    """

    input_spec = _ExtractSignalsInputSpec
    output_spec = _ExtractSignalsOutputSpec
    activity = "Extracting signals"

    def _work(self) -> dict[str, Any]:
        if self.inputs.job_file:
            return {"outcomes_file": self._save("outcomes", self._extract(self._job(SignalsJob)))}
        if bool(self.inputs.regions_file) == bool(self.inputs.template):
            raise InputError("Give regions_file for region means, or template for ICA.")
        runs, study = self._given_runs()
        workspace = self._own_workspace("signals")
        if self.inputs.regions_file:
            check_space(Path(self.inputs.regions_file), study.space)
        with reworded({"use --regions ica --template": "give template", "--atlas or --space": "regions_file"}):
            outcomes = self._extract(SignalsJob(workspace=workspace, space=study.space, layout=None, runs=runs))
        warn(f"{outcome.source}: {warning}" for outcome in outcomes for warning in outcome.warnings)
        if problems := [outcome.problem for outcome in outcomes if outcome.problem]:
            raise InputError(problems[0])
        files = [os.path.join(outcome.root, outcome.signals.file.path) for outcome in outcomes if outcome.signals]
        raw_files = [path.removesuffix(f"{paths.SIGNALS}.tsv") + f"{paths.RAW_SIGNALS}.npy" for path in files]
        return {"timeseries_files": files, "raw_files": raw_files, "outcomes_file": self._save("outcomes", outcomes)}

    def _extract(self, job: SignalsJob) -> list[Outcome]:
        options, min_coverage = self._options(CleaningOptions), self._values()["min_coverage"]

        @lru_cache(maxsize=1)
        def store(regions_file: str | None) -> SignalStore:
            source: ImageSource | Layout
            if job.layout:
                source = job.layout
            elif regions_file:
                names = None if self.inputs.job_file else self._values()["atlas_labels"]  # the graph's are the atlas's
                source = ImageSource.of_regions(os.path.abspath(regions_file), names)
            else:
                source = ImageSource.of_template(self._options(ComponentOptions), job.space, options.spike_thresh)
            return SignalStore(job.workspace.output, source, options, min_coverage)

        shared = self.inputs.regions_file or None
        return [
            left_out(run, InputError(run.problem))
            if run.problem
            else store(job.own_regions.get(run.participant, shared)).obtain(run)
            for run in job.runs
        ]


class _BatchRunsInputSpec(StepJobInputSpec):
    person_files = traits.List(File(exists=True), usedefault=True, desc="each person's regions")


class BatchRuns(Step):
    """Cut the runs into jobs."""

    input_spec = _BatchRunsInputSpec
    output_spec = BatchesSpec
    activity = "Batching runs"

    def _work(self) -> dict[str, Any]:
        job, settings = self._job(StudyJob), self.settings
        study, layout = job.study, job.study.layout
        people = [one for path in self.inputs.person_files or [] for one in read_typed(path, list[PersonRegions])]
        images = {person.participant: person.image for person in people if person.image}
        problems = {person.participant: person.problem for person in people if person.problem}
        runs = [
            replace(run, problem=run.problem or problems[run.participant]) if run.participant in problems else run
            for run in study.runs
        ]
        rate = _READY_RATE if layout else _MEANS_RATE if settings.uses_atlas else _ICA_RATE
        sharing = Counter(run.source for run in runs)
        seconds = [_SECONDS_PER_RUN + file_size(run.source) / sharing[run.source] / rate for run in runs]
        mem_gb = extraction_memory(study, settings)
        jobs = [
            SignalsJob(
                workspace=job.workspace,
                mem_gb=mem_gb,
                space=study.space,
                layout=layout,
                runs=batch,
                own_regions={run.participant: images[run.participant] for run in batch if run.participant in images},
            )
            for batch in split_work(runs, seconds)
        ]
        return {"job_files": self._save_all("signals", jobs)}
