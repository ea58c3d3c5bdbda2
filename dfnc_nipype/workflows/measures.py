"""The sequences and the measures."""

from nipype.pipeline import engine as pe

from dfnc_nipype.interfaces.measures import WriteMeasures
from dfnc_nipype.settings import Settings
from dfnc_nipype.workflows.nodes import port, same, stage

_FROM_STATES = ("centroids_file", "diagnostics_file", "assignments", "pieces_files")
RESULT_FIELDS = ("results_file", "centroids_file", "metrics_file")


def init_measures_wf(*, settings: Settings, name: str = "measures_wf") -> pe.Workflow:
    """Gather the assignments, and write the group's results."""
    workflow = pe.Workflow(name=name)
    inputnode, outputnode = port("inputnode", ["cohort_file", *_FROM_STATES]), port("outputnode", RESULT_FIELDS)
    write_measures = stage(WriteMeasures, settings, "write_measures", mem_gb=2)

    workflow.connect([
        (inputnode, write_measures, [("cohort_file", "job_file"), *same(*_FROM_STATES)]),
        (write_measures, outputnode, same(*RESULT_FIELDS)),
    ])  # fmt: skip
    return workflow
