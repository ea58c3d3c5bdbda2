"""The cohort whose frames are clustered, and the frames as files."""

import os
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from nipype.interfaces.base import File, TraitedSpec, traits

from dfnc_nipype.connectivity.base import Connectivity
from dfnc_nipype.connectivity.cohort import Member, assemble_cohort
from dfnc_nipype.connectivity.frames import all_rows
from dfnc_nipype.connectivity.given import given_members
from dfnc_nipype.engine.jobs import CohortJob, FramesJob, Outline, StudyJob
from dfnc_nipype.engine.memory import offsets_memory, table_memory
from dfnc_nipype.engine.model import describe_model, model_columns
from dfnc_nipype.engine.plans import describe_sampling, plan_group
from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.engine.stamps import Inputs
from dfnc_nipype.errors import InputError, reworded
from dfnc_nipype.ingestion.lists import RunLists
from dfnc_nipype.ingestion.runs import Study
from dfnc_nipype.interfaces.base import Reusable, Step, StepJobInputSpec, warn
from dfnc_nipype.interfaces.specs import CONNECTIVITY, JobSpec, settings_spec
from dfnc_nipype.io import paths
from dfnc_nipype.io.files import array_writer, read_typed, write_json
from dfnc_nipype.io.identity import fingerprint
from dfnc_nipype.io.model import Model
from dfnc_nipype.regions.nodes import Nodes, component_nodes, ready_nodes, region_nodes
from dfnc_nipype.regions.options import ComponentOptions
from dfnc_nipype.results import load_results
from dfnc_nipype.settings import DEFAULTS, chosen_connectivity, chosen_state_model, pick
from dfnc_nipype.signals.records import Outcome
from dfnc_nipype.states.step_one import StepOne
from dfnc_nipype.statistics.options import ContrastOptions

ReadingSettings: Any = settings_spec("time_axis", "mat_variable")
FrameSettings: Any = settings_spec(*CONNECTIVITY)


class GivenFrames(NamedTuple):
    job: FramesJob
    runs: list[Member]  # in the order in which they were given
    nodes: Nodes


class OnFrames(Reusable):
    """An interface that computes the frames of a job's runs, or of a user's time series as they are."""

    def _frames(self, stage: str, values: dict[str, Any], model: Model | None = None) -> GivenFrames:
        """With a ``model``, only its regions are taken, in its order."""
        if self.inputs.job_file:
            job = self._job(FramesJob)
            return GivenFrames(job, job.runs, Nodes([]))
        (given, study), connectivity = self._given_runs(), chosen_connectivity(values)
        nodes, workspace = ready_nodes(study.layout) if study.layout else Nodes([]), self._own_workspace(stage)
        columns = list(range(len(nodes.rows)))
        if study.layout and study.layout.dropped:
            warn([f"Not analysed, as their headings name no region: {', '.join(nodes.passed_over)}."])
        if model and (len(columns) != len(model.regions) or (nodes.named and model.regions_are_named)):
            columns = model_columns(self.inputs.centroids_file, model, nodes)
        runs = given_members(study, connectivity, columns, workspace.work)
        outline = Outline.of(runs, list(range(len(columns))), connectivity, pick(StepOne, DEFAULTS | values))
        by_name = {run.name: run for run in runs}
        job = FramesJob(workspace=workspace, outline=outline, runs=runs)
        return GivenFrames(job, [by_name[run.name] for run in given], nodes)


class _WindowedConnectivityInputSpec(FrameSettings, ReadingSettings, JobSpec):
    timeseries_file = File(exists=True, desc="volumes × regions: TSV, CSV, .npy or .mat. A row of NaN is censored")
    tr = traits.Float(desc="seconds between volumes; needed unless a JSON sidecar gives RepetitionTime")


class _WindowedConnectivityOutputSpec(TraitedSpec):
    windows_file = File(exists=True, desc="windows × edges as .npy, in numpy.triu_indices order; NaN if dropped")
    pieces_file = File(exists=True, desc="where the windows of a job's runs are, for the graph")


class WindowedConnectivity(OnFrames):
    """Connectivity in a tapered sliding window: the Fisher z of each pair of regions' weighted correlation.

    The signals are used as they are. With w = round(window / tr), a run of T volumes has T - w + 1 windows.
    One that keeps under 80% of its weight, or in which a region is constant, is dropped.

    Examples
    --------
    >>> import numpy as np
    >>> from dfnc_nipype.interfaces import WindowedConnectivity
    >>> result = WindowedConnectivity(timeseries_file="signals/sub-01.npy", tr=2, window=44).run()
    >>> np.load(result.outputs.windows_file).shape
    (179, 66)
    """

    input_spec = _WindowedConnectivityInputSpec
    output_spec = _WindowedConnectivityOutputSpec
    activity = "Writing windows"

    def _work(self) -> dict[str, Any]:
        values = self._values()
        with reworded({"repetition_times": "tr"}):
            job = self._frames("connectivity", values).job
        connectivity, pieces = chosen_connectivity(values), []
        key = fingerprint(job.outline.columns, connectivity)  # shared by the runs, and so is their staging
        for run in job.runs:
            offset = run.offset.kept.digest if run.offset else "none"
            inputs = Inputs(facts={"prefix": run.prefix, "tr": run.tr, "signals": run.signals.digest, "offset": offset})
            write = partial(_write_frames, run, job.outline.columns, connectivity)
            pieces.append(job.workspace.output.obtain(f"windows/{run.name}", key, write, inputs))
        outputs = {"pieces_file": self._save("pieces", pieces)}
        if len(pieces) == 1:
            outputs["windows_file"] = os.path.join(pieces[0].root, pieces[0].result)
        return outputs

    def _lists(self) -> RunLists:
        if not self.inputs.timeseries_file:
            raise InputError("Give timeseries_file.")
        tr = self._values()["tr"]
        return RunLists(timeseries_files=[self.inputs.timeseries_file], repetition_times=[tr] if tr else [])


def _write_frames(run: Member, columns: list[int], connectivity: Connectivity, receipt: Receipt) -> str:
    name, timing = f"{run.prefix}{paths.WINDOWS}", connectivity.timing(run.n_volumes, run.tr)
    about = {
        "Features": connectivity.features.kind,
        "Units": connectivity.features.unit,
        "StartTime": timing.first * run.tr,
        "RepetitionTime": run.tr,
        "Duration": timing.width * run.tr,
    }
    write_json(receipt.claim(f"{name}.json"), about)
    frames = connectivity.frames(run.read(columns), run.tr, run.site_offset())
    with array_writer(receipt.claim(f"{name}.npy"), (frames.n_frames, frames.n_features), np.float32) as append:
        for rows in all_rows(frames):
            append(rows)
    return f"{name}.npy"


class _AssembleCohortInputSpec(StepJobInputSpec):
    outcome_files = traits.List(File(exists=True), mandatory=True, desc="from ExtractSignals")
    regions_file = File(exists=True)


class _PlanOutputSpec(TraitedSpec):
    cohort_file = File(exists=True, desc="the runs and regions kept and left out")
    batch_files = traits.List(File(exists=True), desc="jobs of step 1")
    fit_file = File(exists=True, desc="the job of steps 2 and 3")
    run_files = traits.List(File(exists=True), desc="jobs that go over each run once")
    surrogate_files = traits.List(File(exists=True), desc="jobs of the test against surrogates")


class PlansGroup(Step):
    """A node that gives the jobs of the group level."""

    output_spec = _PlanOutputSpec

    def _plan(self, job: CohortJob) -> dict[str, Any]:
        cohort_file = self._save("cohort", job)
        plan = plan_group(
            FramesJob(workspace=job.workspace, outline=job.outline, cohort_file=cohort_file), job.runs, self.settings
        )
        return {
            "cohort_file": cohort_file,
            "batch_files": self._save_all("batches", plan.batches),
            "fit_file": self._save("fit", plan.fit),
            "run_files": self._save_all("runs", plan.runs),
            "surrogate_files": self._save_all("surrogates", plan.surrogates),
        }


class AssembleCohort(PlansGroup):
    """Settle one set of regions and the runs that have them, and refuse what cannot fit in memory."""

    input_spec = _AssembleCohortInputSpec
    activity = "Assembling the cohort"

    def _work(self) -> dict[str, Any]:
        opened, settings, values = self._job(StudyJob), self.settings, self.settings.resolved()
        outcomes = [one for path in self.inputs.outcome_files for one in read_typed(path, list[Outcome])]
        nodes, connectivity = self._nodes(opened.study).completed(settings.nodes), chosen_connectivity(values)
        wanted = None
        if settings.model:
            model = load_results(settings.model).model
            wanted = partial(model_columns, settings.model, model, own_regions=not settings.timeseries)
        cohort = assemble_cohort(outcomes, nodes, connectivity, settings.input_dir, opened.study.unused, wanted)
        runs, n_sites = cohort.runs, 0
        if settings.harmonise:  # which may refuse what is left of the sites
            from dfnc_nipype.engine.harmonisation import plan_for_cohort  # SciPy is slow to import

            n_sites = len(plan_for_cohort(settings, runs).shares)
        if settings.contrast and len(runs) < sum(run.problem is None for run in opened.study.runs):
            from dfnc_nipype.statistics.design import plan_tests  # SciPy is slow to import

            plan_tests(settings.options(ContrastOptions), pd.DataFrame([run.identifiers for run in runs]))

        outline = Outline.of(runs, cohort.columns, connectivity, settings.options(StepOne))
        model = describe_model(
            settings, opened.study, nodes, cohort, describe_sampling(runs, outline, connectivity.step)
        )
        n_features = connectivity.features.count(len(cohort.columns))
        job = CohortJob(
            workspace=opened.workspace,
            mem_gb=table_memory(len(runs), n_features, chosen_state_model(values))
            + offsets_memory(n_sites, len(runs), n_features, settings),
            outline=outline,
            runs=runs,
            account=cohort.account,
            model=model,
            # Results do not depend on where the signals lie.
            results_key=fingerprint([vars(run) | {"root": None} for run in runs], cohort.account, model),
            regions_file=self.inputs.regions_file or None,
        )
        return self._plan(job)

    def _nodes(self, study: Study) -> Nodes:
        if study.layout:
            return ready_nodes(study.layout)
        if self.inputs.regions_file:
            return region_nodes(self.inputs.regions_file)
        return component_nodes(self.settings.options(ComponentOptions), study.space)
