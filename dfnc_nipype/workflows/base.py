"""The whole analysis."""

from nipype.pipeline import engine as pe

from dfnc_nipype.interfaces.ingestion import RUN_FIELDS
from dfnc_nipype.interfaces.output import OpenOutput, Publish
from dfnc_nipype.settings import Settings
from dfnc_nipype.workflows.ingestion import init_ingestion_wf
from dfnc_nipype.workflows.nodes import port, stage
from dfnc_nipype.workflows.regions import init_person_regions_wf, init_regions_wf
from dfnc_nipype.workflows.report import init_report_wf
from dfnc_nipype.workflows.signals import init_signals_wf
from dfnc_nipype.workflows.states import STATES_OUTPUTS, init_states_wf

_RESULTS = ("regions_file", "signal_records", "centroids_file", "metrics_file", "report_file")


def init_dfnc_wf(*, settings: Settings, level: str = "group", name: str = "dfnc_wf") -> pe.Workflow:
    """Everything up to ``level``: ``parcellation``, ``participant`` or ``group``.

    Parameters
    ----------
    settings
        With an ``input_dir``, runs are found there; without, they come from ``inputnode``.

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
    ingestion_wf = init_ingestion_wf(settings=settings)
    open_output = stage(OpenOutput, settings, "open_output", light=True, level=level)
    publish = stage(Publish, settings, "publish", light=True)
    study = ("study_file", "inputnode.study_file")
    workflow.connect([
        (inputnode, ingestion_wf, [(field, f"inputnode.{field}") for field in RUN_FIELDS]),
        (ingestion_wf, open_output, [("outputnode.study_file", "study_file")]),
        (open_output, publish, [("study_file", "study_file")]),
        (publish, outputnode, [(field, field) for field in _RESULTS]),
    ])  # fmt: skip

    signals_wf = init_signals_wf(settings=settings)
    to_signals = [(open_output, signals_wf, [study])]
    if settings.per_person:
        regions_wf = init_person_regions_wf(settings=settings)
        workflow.connect([
            (open_output, regions_wf, [study]),
            (regions_wf, publish, [("outputnode.result_files", "person_files")]),
        ])  # fmt: skip
        to_signals.append((regions_wf, signals_wf, [("outputnode.result_files", "inputnode.person_files")]))
    elif settings.uses_atlas:
        regions_wf = init_regions_wf(settings=settings)
        workflow.connect([
            (open_output, regions_wf, [study]),
            (regions_wf, publish, [("outputnode.regions_file", "regions_file")]),
        ])  # fmt: skip
        to_signals.append((regions_wf, signals_wf, _ports("regions_file")))
    if level != "parcellation":
        workflow.connect([*to_signals, (signals_wf, publish, [("outputnode.result_files", "signal_records")])])
    if level == "group":
        states_wf, report_wf = init_states_wf(settings=settings), init_report_wf(settings=settings)
        workflow.connect([
            (signals_wf, states_wf, _ports("job_file", "result_files")),
            (states_wf, report_wf, _ports(*STATES_OUTPUTS)),
            (report_wf, publish, [("outputnode.pieces_file", "pieces_file")]),
        ])  # fmt: skip
    return workflow


def _ports(*fields: str) -> list[tuple[str, str]]:
    return [(f"outputnode.{field}", f"inputnode.{field}") for field in fields]
