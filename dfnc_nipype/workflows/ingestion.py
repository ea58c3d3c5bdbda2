"""The study's runs."""

from nipype.pipeline import engine as pe

from dfnc_nipype.engine.model import with_model
from dfnc_nipype.engine.preflight import regions_source
from dfnc_nipype.errors import InputError
from dfnc_nipype.interfaces.ingestion import CollectRuns, FindRuns, OpenOutput
from dfnc_nipype.settings import Settings
from dfnc_nipype.workflows.nodes import port, same, stage

BOLD_FIELDS = ("bold_files", "mask_files", "confounds_files", "source_files", "repetition_times", "skip_vols")
TIMESERIES_FIELDS = ("timeseries_files", "repetition_times", "source_files", "motion_files")


def init_ingestion_wf(
    *, settings: Settings, level: str | None = None, listed: bool = False, name: str = "ingestion_wf"
) -> pe.Workflow:
    """Find the runs under ``settings.input_dir``, or without one take them from ``inputnode``.

    Parameters
    ----------
    settings : Settings
    level : str, optional
        For a graph that ends by publishing: make that level's checks, and take a turn on OUTPUT.
        Without it, each later stage puts its results into OUTPUT at once.
    listed : bool, default=False
        Take the runs from ``inputnode`` even if there is an ``input_dir``.
    name : str
        Of the workflow.

    Returns
    -------
    nipype.Workflow
        ``inputnode`` takes the lists of `init_dfnc_wf`; with ``settings.timeseries``, those of `init_states_wf`.
        ``outputnode`` gives ``study_file``.

    Examples
    --------
    >>> from dfnc_nipype import Settings
    >>> from dfnc_nipype.workflows import init_ingestion_wf
    >>> init_ingestion_wf(settings=Settings(output_dir="results", input_dir="fmriprep")).list_node_names()
    ['find_runs', 'inputnode', 'open_output', 'outputnode']
    """
    settings, workflow = with_model(settings), pe.Workflow(name=name)
    fields = TIMESERIES_FIELDS if settings.timeseries and (listed or not settings.input_dir) else BOLD_FIELDS
    inputnode, outputnode = port("inputnode", fields), port("outputnode", ["study_file"])
    open_output = stage(OpenOutput, settings, "open_output", light=True)
    if level:
        open_output.inputs.level = level
    if settings.input_dir and not listed:
        find_runs = stage(FindRuns, settings, "find_runs", light=True, atlas=regions_source(settings))
        workflow.add_nodes([inputnode])
    elif settings.motion:
        raise InputError("motion is a pattern for runs that are found under input_dir. Give motion_files instead.")
    else:
        find_runs = stage(CollectRuns, settings, "find_runs", light=True)
        workflow.connect([(inputnode, find_runs, same(*fields))])

    workflow.connect([
        (find_runs, open_output, same("runs_file")),
        (open_output, outputnode, same("study_file")),
    ])  # fmt: skip
    return workflow
