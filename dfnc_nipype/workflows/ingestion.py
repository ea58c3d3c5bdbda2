"""The study's runs."""

from nipype.pipeline import engine as pe

from dfnc_nipype.interfaces.ingestion import RUN_FIELDS, CollectRuns, FindRuns
from dfnc_nipype.settings import Settings
from dfnc_nipype.workflows.nodes import port, stage


def init_ingestion_wf(*, settings: Settings, name: str = "ingestion_wf") -> pe.Workflow:
    """Find the runs under ``settings.input_dir``, or without one take them from ``inputnode``.

    Inputs: those of ``CollectRuns``. Outputs: ``study_file``.
    """
    workflow = pe.Workflow(name=name)
    inputnode, outputnode = port("inputnode", RUN_FIELDS), port("outputnode", ["study_file"])
    find_runs = stage(FindRuns if settings.input_dir else CollectRuns, settings, "find_runs", light=True)

    workflow.connect(find_runs, "study_file", outputnode, "study_file")
    if settings.input_dir:
        workflow.add_nodes([inputnode])
    else:
        workflow.connect([(inputnode, find_runs, [(field, field) for field in RUN_FIELDS])])
    return workflow
