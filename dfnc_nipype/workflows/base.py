"""The whole analysis."""

from nipype.pipeline import engine as pe

from dfnc_nipype.interfaces.ingestion import RUN_FIELDS
from dfnc_nipype.settings import Settings
from dfnc_nipype.workflows.ingestion import init_ingestion_wf
from dfnc_nipype.workflows.nodes import port
from dfnc_nipype.workflows.regions import init_person_regions_wf, init_regions_wf
from dfnc_nipype.workflows.report import init_report_wf
from dfnc_nipype.workflows.signals import init_signals_wf
from dfnc_nipype.workflows.states import STATES_OUTPUTS, init_states_wf

_RESULTS = ("regions_file", "signal_records", "centroids_file", "metrics_file", "report_file")


def init_dfnc_wf(
    *, settings: Settings, level: str = "group", regions_file: str | None = None, name: str = "dfnc_wf"
) -> pe.Workflow:
    """Everything up to ``level``: ``parcellation``, ``participant`` or ``group``.

    Parameters
    ----------
    settings
        With an ``input_dir``, runs are found there; without, they come from ``inputnode``.
    regions_file
        The study's regions in OUTPUT, if they are known to be current.

    Inputs
    ------
    bold_files, mask_files, confounds_files, source_files, repetition_times, skip_vols
        Lists with an item for each run; see ``CollectRuns``.

    Outputs
    -------
    regions_file, signal_records, centroids_file, metrics_file, report_file
        Those that the level makes.
    """
    settings.check_level(level)
    workflow = pe.Workflow(name=name)
    inputnode, outputnode = port("inputnode", RUN_FIELDS), port("outputnode", _RESULTS)
    ingestion_wf, signals_wf = init_ingestion_wf(settings=settings), init_signals_wf(settings=settings)
    workflow.add_nodes([outputnode])
    workflow.connect([(inputnode, ingestion_wf, [(field, f"inputnode.{field}") for field in RUN_FIELDS])])

    to_signals = [(ingestion_wf, signals_wf, _ports("study_file"))]
    if regions_file:
        signals_wf.inputs.inputnode.regions_file = outputnode.inputs.regions_file = regions_file
    elif settings.per_person:
        regions_wf = init_person_regions_wf(settings=settings)
        workflow.connect([(ingestion_wf, regions_wf, _ports("study_file"))])
        to_signals.append((regions_wf, signals_wf, [("outputnode.result_files", "inputnode.person_files")]))
    elif settings.uses_atlas:
        regions_wf = init_regions_wf(settings=settings)
        workflow.connect([
            (ingestion_wf, regions_wf, _ports("study_file")),
            (regions_wf, outputnode, [("outputnode.regions_file", "regions_file")]),
        ])  # fmt: skip
        to_signals.append((regions_wf, signals_wf, _ports("regions_file")))
    if level != "parcellation":
        workflow.connect([*to_signals, (signals_wf, outputnode, [("outputnode.result_files", "signal_records")])])
    if level == "group":
        states_wf, report_wf = init_states_wf(settings=settings), init_report_wf(settings=settings)
        workflow.connect([
            (signals_wf, states_wf, _ports("job_file", "result_files")),
            (states_wf, report_wf, _ports(*STATES_OUTPUTS)),
            (states_wf, outputnode, [("outputnode.centroids_file", "centroids_file")]),
            (states_wf, outputnode, [("outputnode.metrics_file", "metrics_file")]),
            (report_wf, outputnode, [("outputnode.report_file", "report_file")]),
        ])  # fmt: skip
    return workflow


def _ports(*fields: str) -> list[tuple[str, str]]:
    return [(f"outputnode.{field}", f"inputnode.{field}") for field in fields]
