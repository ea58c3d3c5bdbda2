"""Each run's region signals."""

from nipype.pipeline import engine as pe

from dfnc_nipype.engine.model import with_model
from dfnc_nipype.interfaces.signals import BatchRuns, ExtractSignals
from dfnc_nipype.settings import Settings
from dfnc_nipype.workflows.nodes import port, same, stage


def init_signals_wf(*, settings: Settings, name: str = "signals_wf") -> pe.Workflow:
    """Extract, clean and write every run.

    Parameters
    ----------
    settings : Settings
    name : str
        Of the workflow.

    Returns
    -------
    nipype.Workflow
        ``inputnode`` takes ``study_file``; and for an atlas, ``regions_file`` or else ``person_files``.
        ``outputnode`` gives ``outcome_files``, which say what became of each run.

    Examples
    --------
    >>> from dfnc_nipype import Settings
    >>> from dfnc_nipype.workflows import init_signals_wf
    >>> init_signals_wf(settings=Settings(output_dir="results")).list_node_names()
    ['batch_runs', 'extract_signals', 'inputnode', 'outputnode']
    """
    settings, workflow = with_model(settings), pe.Workflow(name=name)
    inputnode = port("inputnode", ["study_file", "regions_file", "person_files"])
    outputnode = port("outputnode", ["outcome_files"])
    batch_runs = stage(BatchRuns, settings, "batch_runs", light=True)
    extract = stage(ExtractSignals, settings, "extract_signals", mem_gb=4 if settings.template else 2, fan_out=True)

    workflow.connect([
        (inputnode, batch_runs, [("study_file", "job_file"), ("person_files", "person_files")]),
        (inputnode, extract, same("regions_file")),
        (batch_runs, extract, [("job_files", "job_file")]),
        (extract, outputnode, [("outcomes_file", "outcome_files")]),
    ])  # fmt: skip
    return workflow
