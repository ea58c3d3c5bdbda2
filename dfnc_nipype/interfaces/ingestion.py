"""The study's runs: found under INPUT, or handed over by another workflow."""

import os
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

from nipype.interfaces.base import Directory, File, InputMultiObject, TraitedSpec, traits
from nipype.pipeline.engine import Workflow

from dfnc_nipype.engine.jobs import StudyJob
from dfnc_nipype.engine.preflight import check_settings, check_study
from dfnc_nipype.engine.run_inputs import recall_layout
from dfnc_nipype.engine.workspace import Workspace, take_turn
from dfnc_nipype.errors import InputError, as_parameters
from dfnc_nipype.ingestion.lists import listed_runs, listed_study
from dfnc_nipype.ingestion.options import FindOptions, ListOptions
from dfnc_nipype.ingestion.runs import Study
from dfnc_nipype.ingestion.study import find_runs
from dfnc_nipype.interfaces.base import Reusable, Step, StepInputSpec
from dfnc_nipype.interfaces.specs import BoldSpec, TimeseriesSpec, settings_spec
from dfnc_nipype.io.derivatives import describe_dataset
from dfnc_nipype.io.files import read_typed
from dfnc_nipype.settings import LEVELS, OPTIONS, checked, option_names, pick

_FindSettings: Any = settings_spec(*(name for name in option_names(FindOptions) if name in OPTIONS))
_ListSettings: Any = settings_spec(*option_names(ListOptions))


class _FindRunsInputSpec(_FindSettings):
    input_dir = Directory(mandatory=True, desc="fMRIPrep's output, or the folder of timeseries")
    output_dir = Directory(desc="an earlier analysis, which knows the regions of files whose content was dropped")


class _StudyOutputSpec(TraitedSpec):
    runs_file = File(exists=True, desc="all that is known of the runs, for the graph")


class _FindRunsOutputSpec(_StudyOutputSpec):
    bold_files = traits.List(traits.Str, desc="the usable runs, if they are images")
    timeseries_files = traits.List(traits.Str, desc="the usable runs, if they are ready signals")
    mask_files = traits.List(traits.Str, desc="one for each run; empty for CIFTI")
    confounds_files = traits.List(traits.Str, desc="one for each run; empty unless all have one")
    repetition_times = traits.List(traits.Float, desc="one for each run, in seconds")
    source_files = traits.List(traits.Str, desc="each run's BIDS name, such as sub-01_task-rest")
    space = traits.Str(desc="the space of the images")
    left_out = traits.Dict(traits.Str, traits.Str, desc="each other run's name, and why it cannot be used")


class FindRuns(Reusable):
    """Find the runs of fMRIPrep's output, or files of ready region signals.

    A run that exists in several spaces, resolutions or echoes is found once. ``atlas`` helps to choose the
    space, and unless ``denoise`` is none a run needs its confounds. The outputs fit the inputs of the
    same names of `SplitAtlas`, `ExtractSignals` and `ClusterBatches`.

    Examples
    --------
    >>> from dfnc_nipype.interfaces import FindRuns
    >>> found = FindRuns(input_dir="fmriprep", participant_label=["01", "02"]).run().outputs
    >>> found.source_files, found.repetition_times
    (['sub-01_task-rest', 'sub-02_task-rest'], [2.0, 2.0])
    """

    input_spec = _FindRunsInputSpec
    output_spec = _FindRunsOutputSpec
    activity = "Finding runs"
    _always_run = True

    def _work(self) -> dict[str, Any]:
        options = pick(FindOptions, self._values() | {"input_dir": checked("input_dir", self.inputs.input_dir)})
        if self.inputs.output_dir:
            study = find_runs(options, partial(recall_layout, self.inputs.output_dir, options))
        else:
            study = find_runs(options)
        self._own_workspace("ingestion")
        problems = {run.name: problem for run in study.runs if (problem := run.problem or run.unfetched)}
        runs = [run for run in study.runs if run.name not in problems]

        def of_all(role: str) -> list[str]:
            paths = [getattr(run, role) for run in runs]
            return paths if all(paths) else []

        return {
            "runs_file": self._save("runs", study),
            "timeseries_files" if study.layout else "bold_files": of_all("source"),
            "mask_files": of_all("mask"),
            "confounds_files": of_all("confounds"),
            "repetition_times": [run.tr for run in runs],
            "source_files": [run.name for run in runs],
            "space": next((run.space for run in runs if run.space), ""),
            "left_out": {name: as_parameters(problem) for name, problem in problems.items()},
        }


class _CollectRunsInputSpec(_ListSettings, BoldSpec, TimeseriesSpec):
    motion_files = InputMultiObject(File(exists=True), desc="framewise displacement for each time series")


class CollectRuns(Reusable):
    """Make a study of files that arrive at run time, under any names."""

    input_spec = _CollectRunsInputSpec
    output_spec = _StudyOutputSpec
    activity = "Finding runs"
    _always_run = True

    def _work(self) -> dict[str, Any]:
        options = self._options(ListOptions)
        return {"runs_file": self._save("runs", listed_study(listed_runs(self._lists(), options), options))}


class _OpenOutputInputSpec(StepInputSpec):
    runs_file = File(exists=True, mandatory=True)
    level = traits.Enum(*LEVELS, desc="of a graph that ends by publishing; without it, no turn is taken")


class _OpenOutputOutputSpec(TraitedSpec):
    study_file = File(exists=True, desc="the runs, and where the graph works")


class OpenOutput(Step):
    """Refuse what cannot be done, and wait until no other command is in the way."""

    input_spec = _OpenOutputInputSpec
    output_spec = _OpenOutputOutputSpec
    activity = "Finding runs"

    def _work(self) -> dict[str, Any]:
        settings, level, study = self.settings, self.inputs.level, read_typed(self.inputs.runs_file, Study)
        check_settings(settings)
        _refuse_own_results(study, settings.output_dir)
        if level:
            check_study(study, settings, level)
            workspace = take_turn(settings, study, level, _graph_is_running())
        else:
            workspace = Workspace.of(settings)
        if not workspace.deferred:
            describe_dataset(settings.output_dir)
        return {"study_file": self._save("study", StudyJob(workspace=workspace, study=study))}


def _refuse_own_results(study: Study, root: str) -> None:
    """They would be replaced by their own results."""
    inside = os.path.join(os.path.realpath(root), "sub-")
    for run in study.runs:
        if os.path.realpath(os.path.dirname(run.source)).startswith(inside):
            raise InputError(
                f"{run.source}: lies among the results of OUTPUT, and input is never written to. Choose another OUTPUT."
            )


def _graph_is_running() -> Callable[[], bool]:
    """A test of whether the calling ``Workflow.run`` goes on. Nipype tells no node that its host has stopped."""
    thread = threading.get_ident()

    def calls() -> list[FrameType]:
        stack = traceback.walk_stack(top) if (top := sys._current_frames().get(thread)) else ()
        return [frame for frame, _ in stack if frame.f_code is Workflow.run.__code__]

    callers = calls()
    return lambda: all(frame in calls() for frame in callers)
