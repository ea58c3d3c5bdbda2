"""Finding the states: step 1, steps 2 and 3 with the refinement, and step 4."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from nipype.interfaces.base import File, InputMultiObject, TraitedSpec, traits

from dfnc_nipype.engine.arrays import array_path, store_arrays
from dfnc_nipype.engine.jobs import FramesJob, StoredSummary
from dfnc_nipype.engine.model import bare_model, unharmonised
from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.engine.workspace import Workspace
from dfnc_nipype.errors import InputError
from dfnc_nipype.interfaces.base import Reusable, Step, StepJobInputSpec, warn
from dfnc_nipype.interfaces.connectivity import FrameSettings, OnFrames, ReadingSettings
from dfnc_nipype.interfaces.specs import CONNECTIVITY, JobSpec, ThreadsSpec, TimeseriesSpec, settings_spec
from dfnc_nipype.io import paths
from dfnc_nipype.io.files import read_typed, to_plain, under, write_json
from dfnc_nipype.io.identity import content_digest, fingerprint
from dfnc_nipype.io.model import Model
from dfnc_nipype.measures.runs import measure_run, pack
from dfnc_nipype.measures.tables import write_measures
from dfnc_nipype.results import load_results
from dfnc_nipype.settings import chosen_connectivity, chosen_state_model, option_names
from dfnc_nipype.states.base import Diagnostics, Fit
from dfnc_nipype.states.centroids import Centroids
from dfnc_nipype.states.fitting import find_states, needs_last_pass, summarise_batches
from dfnc_nipype.states.kinds import STATE_MODELS
from dfnc_nipype.states.step_one import StepOne, join_summaries

_StepOneSettings: Any = settings_spec(*option_names(StepOne))
_FROM_STEP_ONE = [*CONNECTIVITY, *option_names(StepOne)]
_OF_MODELS = [name for kind in STATE_MODELS.values() for name in option_names(kind) if name not in _FROM_STEP_ONE]
_ModelSettings: Any = settings_spec("clustering", *_OF_MODELS)
_SummarySettings: Any = settings_spec(*_FROM_STEP_ONE, inherited=True)
_FitSettings: Any = settings_spec(*CONNECTIVITY, "clustering", inherited=True)


class _ClusterBatchesInputSpec(FrameSettings, ReadingSettings, _StepOneSettings, TimeseriesSpec, JobSpec):
    pass


class _ClusterBatchesOutputSpec(TraitedSpec):
    summary_file = File(exists=True, desc="for FitStates: the centroids, and a sample of the windows")
    pool_file = File(exists=True, desc="the centroids of all batches × edges, as .npy")


class ClusterBatches(OnFrames):
    """Step 1 of two-step clustering: k-means of each batch of people's windows, for k = 2 to ``max_order``.

    Give it all runs of the study; they are used as they are, and one batch's windows are in memory at a time.
    A run's person is the sub- in ``source_files`` or in the files' paths; if none has one, each run is a person.

    Examples
    --------
    >>> from glob import glob
    >>> import numpy as np
    >>> from dfnc_nipype.interfaces import ClusterBatches
    >>> step_one = ClusterBatches(timeseries_files=glob("signals/*.npy"), repetition_times=2, max_order=3)
    >>> np.load(step_one.run().outputs.pool_file).shape  # 2 + 3 centroids for each of 6 people
    (30, 66)
    """

    input_spec = _ClusterBatchesInputSpec
    output_spec = _ClusterBatchesOutputSpec
    activity = "Step 1: clustering batches"

    def _work(self) -> dict[str, Any]:
        values, step_one = self._values(), self._options(StepOne)
        (job, _, nodes), connectivity = self._frames("step1", values), chosen_connectivity(values)
        if not self.inputs.job_file:
            job = replace(job, batches=list(enumerate(step_one.batches(job.outline.n_people))))
        key = fingerprint(job.key(connectivity), job.batches, job.outline.budget, step_one)

        def summarise() -> Iterable[tuple[str, np.ndarray]]:
            return join_summaries(summarise_batches(step_one, job.cohort(connectivity), job.batches))._asdict().items()

        name = store_arrays(job.workspace, "step1", key, summarise)
        options = {option: values[option] for option in _FROM_STEP_ONE}
        summary = StoredSummary(name, self.inputs.job_file or self._save("job", job), options, nodes.names, nodes.named)
        return {
            "summary_file": self._save("summary", summary),
            "pool_file": array_path(job.workspace, name, "centroids"),
        }


class _FitStatesInputSpec(_ModelSettings, _SummarySettings, JobSpec, ThreadsSpec):
    summary_files = InputMultiObject(File(exists=True), desc="from ClusterBatches")


class _StatesOutputSpec(TraitedSpec):
    centroids_file = File(exists=True, desc="states × edges as .npy, in no particular order")
    diagnostics_file = File(exists=True, desc="JSON: the inertia curve, and agreement between orders and halves")
    n_states = traits.Int(desc="as given, or found at the elbow")


class FitStates(Reusable):
    """Step 2 of two-step clustering: choose the number of states, and find them among step 1's centroids.

    Unless step 1 ran with ``refine=False``, they are then refined on the windows. The window and the other
    settings of step 1 come with its summary.

    Examples
    --------
    >>> from glob import glob
    >>> from dfnc_nipype.interfaces import ClusterBatches, FitStates
    >>> step_one = ClusterBatches(timeseries_files=glob("signals/*.npy"), repetition_times=2).run()
    >>> FitStates(summary_files=step_one.outputs.summary_file, n_states="auto").run().outputs.n_states
    2
    """

    input_spec = _FitStatesInputSpec
    output_spec = _StatesOutputSpec
    activity = "Step 2: finding states"

    def _work(self) -> dict[str, Any]:
        summaries = [read_typed(path, StoredSummary) for path in self.inputs.summary_files or []]
        values, names = self._values(), [summary.name for summary in summaries]
        if self.inputs.job_file:
            job = self._job(FramesJob)
            workspace = job.workspace
            workspace.keep_only("step1", names)
        elif len(summaries) == 1:
            values, job = self._values(summaries[0].options, "Step 1 ran"), self._job(FramesJob, summaries[0].job_file)
            workspace = self._own_workspace("states")
        else:
            raise InputError("summary_files must be the one summary_file of a ClusterBatches that was given all runs.")
        model, cohort = chosen_state_model(values), job.cohort(chosen_connectivity(values))

        def read(field: str) -> Iterator[np.ndarray]:
            return (np.load(array_path(job.workspace, name, field)) for name in names)

        # The graph spreads the last pass over jobs.
        fit = partial(find_states, model, cohort, self.inputs.num_threads, read, finish=not self.inputs.job_file)
        outputs = _store_fit(workspace, "states", fingerprint(job.outline, model), fit, self._save)
        if not self.inputs.job_file:  # for AssignWindows, as in an OUTPUT
            frames, (summary,) = {name: values[name] for name in CONNECTIVITY}, summaries
            about = bare_model(frames, values["clustering"], summary.regions, summary.named, outputs["n_states"])
            write_json(_model_beside(outputs["centroids_file"]), to_plain(about))
        return outputs


def _model_beside(centroids_file: str) -> Path:
    return Path(centroids_file).with_name(Path(paths.MODEL).name)


class AdoptStates(Step):
    """Take the states of the model."""

    output_spec = _StatesOutputSpec
    activity = "Taking the model's states"

    def _work(self) -> dict[str, Any]:
        model = load_results(str(self.settings.model))
        key, workspace = fingerprint(content_digest(model.path(paths.CENTROIDS))), self._job(FramesJob).workspace
        return _store_fit(workspace, "states", key, lambda: Fit(model.states, Diagnostics()), self._save)


class _PassInputSpec(StepJobInputSpec):
    centroids_file = File(exists=True, mandatory=True)


class _PassOutputSpec(TraitedSpec):
    share = traits.Str(desc="the name of the job's sums in the work folder; empty if no pass is needed")


class PassOverWindows(Step):
    """Some runs' share of the refinement's last Lloyd pass, which is needed if the sample left windows out."""

    input_spec = _PassInputSpec
    output_spec = _PassOutputSpec
    activity = "Refining states"

    def _work(self) -> dict[str, Any]:
        job, values = self._job(FramesJob), self.settings.resolved()
        if not needs_last_pass(chosen_state_model(values), job.outline.budget):
            return {"share": ""}
        connectivity, path = chosen_connectivity(values), self.inputs.centroids_file

        def add_up() -> Iterable[tuple[str, np.ndarray]]:
            sums, sizes = Centroids.load(path).pass_over(job.frames(connectivity, job.runs), connectivity.step)
            return [("sums", sums), ("sizes", sizes)]

        return {
            "share": store_arrays(
                job.workspace, "pass", fingerprint(job.key(connectivity), content_digest(path)), add_up
            )
        }


class _SettleInputSpec(_PassInputSpec):
    shares = traits.List(traits.Str, mandatory=True)


class SettleStates(Step):
    """Move each centre to the mean of its windows, as the last pass found them."""

    input_spec = _SettleInputSpec
    output_spec = _StatesOutputSpec
    activity = "Refining states"

    def _work(self) -> dict[str, Any]:
        workspace, names = self._job(FramesJob).workspace, list(filter(None, self.inputs.shares))
        workspace.keep_only("pass", names)

        def settle() -> Fit:
            read = partial(array_path, workspace)
            shares = ((np.load(read(name, "sums")), np.load(read(name, "sizes"))) for name in names)
            return Fit(Centroids.load(self.inputs.centroids_file).settled(shares), Diagnostics())

        if not names:
            workspace.keep_only("refined", [])
            return {"centroids_file": self.inputs.centroids_file}
        return _store_fit(workspace, "refined", fingerprint(names), settle, self._save)


class _AssignWindowsInputSpec(_FitSettings, ReadingSettings, TimeseriesSpec, JobSpec):
    centroids_file = File(exists=True, mandatory=True, desc="states × edges as .npy, from FitStates or an OUTPUT")


class _AssignWindowsOutputSpec(TraitedSpec):
    states_files = traits.List(File(), desc="a TSV for each run: each window's onset, duration and state from 1")
    metrics_file = File(exists=True, desc="a row a run: occupancy, dwell times and transitions")
    participant_metrics_file = File(exists=True, desc="the same for each person")
    assignment = traits.Str(desc="the name of a job's results in the work folder, for the graph")


class AssignWindows(OnFrames):
    """Step 4: give each window of some runs its nearest state, and measure the sequences.

    The runs are used as they are. States from `FitStates` or from an OUTPUT bring their window, and their
    regions are found by name. Other states need the runs' regions in their own order, and their window as traits.
    State 1 is the first row of ``centroids_file``.

    Examples
    --------
    >>> import pandas as pd
    >>> from dfnc_nipype.interfaces import AssignWindows
    >>> assign = AssignWindows(
    ...     timeseries_files="signals/sub-01.npy", repetition_times=2, centroids_file="out/group/centroids.npy"
    ... )
    >>> pd.read_table(assign.run().outputs.states_files[0]).shape
    (179, 3)
    """

    input_spec = _AssignWindowsInputSpec
    output_spec = _AssignWindowsOutputSpec
    activity = "Assigning windows"

    def _work(self) -> dict[str, Any]:
        path, model, values = self.inputs.centroids_file, None, self._values()
        if not self.inputs.job_file and Path(path).name == "centroids.npy" and _model_beside(path).exists():
            model = read_typed(_model_beside(path), Model)
            values = self._values(model.settings | {"clustering": model.clustering}, "The states were fitted")
            warn(unharmonised(model))
        (job, given, _), connectivity = self._frames("assignment", values, model), chosen_connectivity(values)
        columns, root, states = job.outline.columns, job.workspace.root, STATE_MODELS[values["clustering"]].load(path)
        results = (measure_run(run, columns, connectivity, states) for run in job.runs)
        if self.inputs.job_file:
            quality = [(run.motion, run.suspect, run.offset and run.offset.kept.digest) for run in job.runs]
            key = fingerprint(job.key(connectivity), content_digest(path), values["clustering"], quality)
            return {"assignment": store_arrays(job.workspace, "assignment", key, lambda: pack(list(results)))}
        write_measures(under(root), job.runs, results, connectivity, states.centres, len(columns))
        return {
            "states_files": [os.path.join(root, f"{run.prefix}{paths.SEQUENCE}.tsv") for run in given],
            "metrics_file": os.path.join(root, paths.in_group("metrics.tsv")),
            "participant_metrics_file": os.path.join(root, paths.in_group("participant_metrics.tsv")),
        }


def _store_fit(
    workspace: Workspace, kind: str, key: str, fit: Callable[[], Fit], save: Callable[[str, Any], str]
) -> dict[str, Any]:
    """Keep states in the work folder in place of any others, unless they are there. Returns the node's outputs."""
    name = f"{kind}/{key}"
    workspace.keep_only(kind, [name])

    def write(receipt: Receipt) -> tuple[int, Diagnostics]:
        states, diagnostics = fit()
        states.save(lambda file: receipt.claim(f"{name}/{file}"))
        return len(states.centres), diagnostics

    n_states, diagnostics = workspace.cache(name).obtain(key, write)
    centroids_file = array_path(workspace, name, "centroids")
    return {
        "centroids_file": centroids_file,
        "diagnostics_file": save("diagnostics", diagnostics),
        "n_states": n_states,
    }
