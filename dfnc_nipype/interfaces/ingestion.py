"""The study's runs: found under INPUT, or handed over by another workflow."""

from typing import Any

from nipype.interfaces.base import File, InputMultiObject, traits

from dfnc_nipype.engine.staging import holds_results
from dfnc_nipype.ingestion.runs import Study
from dfnc_nipype.ingestion.study import assemble_study, find_study
from dfnc_nipype.interfaces.base import Stage, StageInputSpec, StudyOutputSpec
from dfnc_nipype.io.derivatives import describe_dataset
from dfnc_nipype.settings import Settings

RUN_FIELDS = ("bold_files", "mask_files", "confounds_files", "source_files", "repetition_times", "skip_vols")


class FindRuns(Stage):
    """Find fMRIPrep's runs, or ready signals, under ``settings.input_dir``."""

    input_spec: Any = StageInputSpec
    output_spec = StudyOutputSpec
    activity = "Finding runs"
    _always_run = True

    def _work(self, settings: Settings) -> dict[str, Any]:
        study = self._study(settings)
        if not holds_results(settings.output_dir):
            describe_dataset(settings.output_dir)
        return {"study_file": self._save("study", study.to_json())}

    def _study(self, settings: Settings) -> Study:
        return find_study(settings)


class _CollectRunsInputSpec(StageInputSpec):
    bold_files = InputMultiObject(File(exists=True), mandatory=True, desc="in the space of the atlas")
    mask_files = InputMultiObject(File(exists=True), desc="on the BOLD grid")
    confounds_files = InputMultiObject(File(exists=True), desc="with fMRIPrep's column names")
    source_files = InputMultiObject(traits.Str, desc="BIDS names for the outputs; else each run is a participant")
    repetition_times = InputMultiObject(traits.Float, desc="seconds; else settings.tr")
    skip_vols = InputMultiObject(traits.Either(None, traits.Int), desc="dummy volumes")


class CollectRuns(FindRuns):
    """Make a study of files that arrive at run time, under any names."""

    input_spec = _CollectRunsInputSpec

    def _study(self, settings: Settings) -> Study:
        return assemble_study(settings, **{name: list(getattr(self.inputs, name) or []) for name in RUN_FIELDS})
