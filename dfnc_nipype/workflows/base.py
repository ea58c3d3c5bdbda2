"""The whole analysis."""

from nipype.pipeline import engine as pe

from dfnc_nipype.engine.model import with_model
from dfnc_nipype.interfaces.output import Publish
from dfnc_nipype.settings import Settings
from dfnc_nipype.workflows.ingestion import init_ingestion_wf
from dfnc_nipype.workflows.nodes import port, ports, same, stage
from dfnc_nipype.workflows.regions import init_person_regions_wf, init_regions_wf
from dfnc_nipype.workflows.report import init_report_wf
from dfnc_nipype.workflows.signals import init_signals_wf
from dfnc_nipype.workflows.states import init_states_wf
from dfnc_nipype.workflows.statistics import init_statistics_wf

_RESULTS = ("regions_file", "signal_records", "centroids_file", "metrics_file", "report_file")


def init_dfnc_wf(*, settings: Settings, level: str = "group", name: str = "dfnc_wf") -> pe.Workflow:
    """The whole analysis, with the command's checks and its turn on OUTPUT.

    With ``settings.input_dir`` the runs are found there. Without, they come from ``inputnode``, under any
    names, as lists with an item for each run.

    Parameters
    ----------
    settings : Settings
    level : {"parcellation", "participant", "group"}, default="group"
        How far to go.
    name : str
        Of the workflow.

    Returns
    -------
    nipype.Workflow
        ``inputnode`` takes ``bold_files``, ``mask_files``, ``confounds_files``, ``repetition_times``,
        ``skip_vols``, and ``source_files`` to name the outputs after.
        ``outputnode`` gives those of ``regions_file``, ``centroids_file``, ``metrics_file`` and
        ``report_file`` that the level makes.

    Examples
    --------
    >>> from dfnc_nipype import Settings
    >>> from dfnc_nipype.workflows import init_dfnc_wf
    >>> settings = Settings(input_dir="fmriprep", output_dir="regions", atlas="atlas.nii.gz")
    >>> _ = init_dfnc_wf(settings=settings, level="parcellation").run("Linear")
    >>> from glob import glob
    >>> len(glob("regions/tpl-*/anat/*_dseg.nii.gz"))
    1
    """
    settings.check_level(level)
    workflow, ingestion_wf = pe.Workflow(name=name), init_ingestion_wf(settings=settings, level=level)
    fields = ingestion_wf.get_node("inputnode").interface.inputs.copyable_trait_names()
    workflow.connect([(port("inputnode", fields), ingestion_wf, [(field, f"inputnode.{field}") for field in fields])])
    _connect_stages(workflow, (ingestion_wf, "outputnode.study_file"), settings, level)
    return workflow


def init_command_wf(*, settings: Settings, level: str, study_file: str) -> pe.Workflow:
    """The same for the command, which has found the runs and taken its turn already, to see if there is work."""
    workflow, inputnode = pe.Workflow(name="dfnc_wf"), port("inputnode", ["study_file"])
    inputnode.inputs.study_file = study_file
    _connect_stages(workflow, (inputnode, "study_file"), settings, level)
    return workflow


def _connect_stages(
    workflow: pe.Workflow, study: tuple[pe.Node | pe.Workflow, str], settings: Settings, level: str
) -> None:
    """All that follows ingestion. ``study`` is the node and the port that give ``study_file``."""
    settings, (source, field) = with_model(settings), study
    to_study = (field, "inputnode.study_file")
    publish, signals_wf = stage(Publish, settings, "publish", light=True), init_signals_wf(settings=settings)
    workflow.connect([
        (source, publish, [(field, "job_file")]),
        (publish, port("outputnode", _RESULTS), same(*_RESULTS)),
    ])  # fmt: skip

    regions_wf, regions = None, "person_files" if settings.per_person else "regions_file"
    if settings.uses_atlas:
        regions_wf = (init_person_regions_wf if settings.per_person else init_regions_wf)(settings=settings)
        workflow.connect(
            [(source, regions_wf, [to_study]), (regions_wf, publish, [(f"outputnode.{regions}", regions)])]
        )
    if level == "parcellation":
        return
    workflow.connect([
        (source, signals_wf, [to_study]),
        (signals_wf, publish, [("outputnode.outcome_files", "signal_records")]),
    ])  # fmt: skip
    if regions_wf:
        workflow.connect([(regions_wf, signals_wf, ports(regions))])
    if level == "participant":
        return
    states_wf = init_states_wf(settings=settings, extracted=True)
    statistics_wf, report_wf = init_statistics_wf(settings=settings), init_report_wf(settings=settings)
    workflow.connect([
        (source, states_wf, [to_study]),
        (signals_wf, states_wf, ports("outcome_files")),
        (states_wf, statistics_wf, ports("results_file", "surrogate_files")),
        (states_wf, report_wf, ports("results_file")),
        (signals_wf, report_wf, ports("outcome_files")),
        (statistics_wf, report_wf, ports("piece_files")),
        (report_wf, publish, [("outputnode.results_file", "results_file")]),
    ])  # fmt: skip
    if regions_wf:
        workflow.connect([(regions_wf, states_wf, ports(regions))])
