"""Each run's cleaned region signals."""

from nipype.pipeline import engine as pe

from dfnc_nipype.interfaces.signals import ExtractSignals, PlanSignals
from dfnc_nipype.settings import Settings
from dfnc_nipype.workflows.nodes import port, stage


def init_signals_wf(*, settings: Settings, name: str = "signals_wf") -> pe.Workflow:
    """Extract, clean and write every run.

    Inputs: ``study_file``; for an atlas, ``regions_file`` or else ``person_files``.
    Outputs: ``result_files``, with each run's record, and ``job_file``, with what they share.
    """
    workflow = pe.Workflow(name=name)
    inputnode = port("inputnode", ["study_file", "regions_file", "person_files"])
    outputnode = port("outputnode", ["job_file", "result_files"])
    batch_runs = stage(PlanSignals, settings, "batch_runs", light=True)
    extract = stage(
        ExtractSignals, settings, "extract_signals", mem_gb=4 if settings.regions == "ica" else 2, fan_out=True
    )

    workflow.connect([
        (inputnode, batch_runs, [("study_file", "study_file"), ("regions_file", "regions_file")]),
        (inputnode, batch_runs, [("person_files", "result_files")]),
        (batch_runs, extract, [("job_files", "job_file")]),
        (batch_runs, outputnode, [("job_file", "job_file")]),
        (extract, outputnode, [("result_file", "result_files")]),
    ])  # fmt: skip
    return workflow
