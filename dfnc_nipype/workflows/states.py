"""From region signals to states and measures."""

from dataclasses import replace

from nipype.pipeline import engine as pe

from dfnc_nipype.engine.model import with_model
from dfnc_nipype.interfaces.output import Publish
from dfnc_nipype.interfaces.states import (
    AdoptStates,
    AssignWindows,
    ClusterBatches,
    FitStates,
    PassOverWindows,
    SettleStates,
)
from dfnc_nipype.settings import Settings, chosen_state_model
from dfnc_nipype.workflows.connectivity import SIGNAL_FIELDS, init_connectivity_wf
from dfnc_nipype.workflows.ingestion import TIMESERIES_FIELDS, init_ingestion_wf
from dfnc_nipype.workflows.measures import RESULT_FIELDS, init_measures_wf
from dfnc_nipype.workflows.nodes import port, ports, same, stage
from dfnc_nipype.workflows.signals import init_signals_wf


def init_states_wf(*, settings: Settings, extracted: bool = False, name: str = "states_wf") -> pe.Workflow:
    """From a user's time series to the states and the measures, in ``settings.output_dir``.

    The files are read, censored and filtered as the command's ``timeseries`` are; ``high_pass=0`` and
    ``low_pass=0`` leave them unfiltered. A run's person is the sub- in ``source_files`` or in the files'
    paths; if none has one, they are sub-001, sub-002 and so on. No test is made, and no report.

    Parameters
    ----------
    settings : Settings
    extracted : bool, default=False
        Follow `init_signals_wf` instead: take ``study_file``, ``regions_file`` and ``outcome_files``, and
        also give the inputs of `init_statistics_wf`.
    name : str
        Of the workflow.

    Returns
    -------
    nipype.Workflow
        ``inputnode`` takes ``timeseries_files``, ``repetition_times`` and optionally ``source_files`` and
        ``motion_files``.
        ``outputnode`` gives ``centroids_file`` and ``metrics_file``.

    Examples
    --------
    >>> from dfnc_nipype import Settings
    >>> from pathlib import Path
    >>> from dfnc_nipype import load_results
    >>> from dfnc_nipype.workflows import init_states_wf
    >>> workflow = init_states_wf(settings=Settings(output_dir="states", n_states=2))
    >>> workflow.inputs.inputnode.timeseries_files = sorted(Path("signals").resolve().glob("*.npy"))
    >>> workflow.inputs.inputnode.repetition_times = [2.0]
    >>> _ = workflow.run("Linear")
    >>> load_results("states").centroids.shape
    (2, 66)
    """
    if not extracted:  # so that the logs say what ran. All of the given files match that pattern
        settings = replace(
            settings,
            timeseries=settings.timeseries or "*",
            contrast=(),
            covariates=(),
            reference=(),
            clusters=None,
            null=0,
        )
    settings, workflow = with_model(settings), pe.Workflow(name=name)
    connectivity_wf, measures_wf = init_connectivity_wf(settings=settings), init_measures_wf(settings=settings)
    _connect_clustering(workflow, connectivity_wf, measures_wf, settings)
    if extracted:
        inputnode, outputnode = (
            port("inputnode", SIGNAL_FIELDS),
            port("outputnode", [*RESULT_FIELDS, "surrogate_files"]),
        )
        workflow.connect([
            (inputnode, connectivity_wf, [(field, f"inputnode.{field}") for field in SIGNAL_FIELDS]),
            (connectivity_wf, outputnode, [("outputnode.surrogate_files", "surrogate_files")]),
            (measures_wf, outputnode, [(f"outputnode.{field}", field) for field in RESULT_FIELDS]),
        ])  # fmt: skip
        return workflow

    inputnode, outputnode = port("inputnode", TIMESERIES_FIELDS), port("outputnode", ["centroids_file", "metrics_file"])
    ingestion_wf = init_ingestion_wf(settings=settings, level="group", listed=True)
    signals_wf, publish = init_signals_wf(settings=settings), stage(Publish, settings, "publish", light=True)
    workflow.connect([
        (inputnode, ingestion_wf, [(field, f"inputnode.{field}") for field in TIMESERIES_FIELDS]),
        (ingestion_wf, signals_wf, ports("study_file")),
        (ingestion_wf, connectivity_wf, ports("study_file")),
        (signals_wf, connectivity_wf, ports("outcome_files")),
        (ingestion_wf, publish, [("outputnode.study_file", "job_file")]),
        (signals_wf, publish, [("outputnode.outcome_files", "signal_records")]),
        (measures_wf, publish, [("outputnode.results_file", "results_file")]),
        (publish, outputnode, same("centroids_file", "metrics_file")),
    ])  # fmt: skip
    return workflow


def _connect_clustering(workflow: pe.Workflow, cohort: pe.Workflow, measures: pe.Workflow, settings: Settings) -> None:
    """The paper's four steps."""
    model = chosen_state_model(settings.resolved())
    if settings.model:
        fit = stage(AdoptStates, settings, "adopt_states", light=True)
    else:
        fit = stage(FitStates, settings, "fit_states", mem_gb=3, n_procs=settings.job_threads)
    assign = stage(AssignWindows, settings, "assign_windows", fan_out=True)

    if model.step_one and not settings.model:
        step_one = stage(ClusterBatches, settings, "cluster_batches", mem_gb=2, fan_out=True)
        workflow.connect([
            (cohort, step_one, [("outputnode.batch_files", "job_file")]),
            (step_one, fit, [("summary_file", "summary_files")]),
        ])  # fmt: skip
    states = fit
    if model.refines and not settings.model:
        last_pass = stage(PassOverWindows, settings, "pass_over_windows", fan_out=True)
        states = stage(SettleStates, settings, "settle_states", light=True)
        workflow.connect([
            (cohort, last_pass, [("outputnode.run_files", "job_file")]),
            (fit, last_pass, same("centroids_file")),
            (cohort, states, [("outputnode.fit_file", "job_file")]),
            (fit, states, same("centroids_file")),
            (last_pass, states, [("share", "shares")]),
        ])  # fmt: skip
    workflow.connect([
        (cohort, fit, [("outputnode.fit_file", "job_file")]),
        (cohort, assign, [("outputnode.run_files", "job_file")]),
        (states, assign, same("centroids_file")),
        (cohort, measures, ports("cohort_file", "pieces_files")),
        (fit, measures, [("diagnostics_file", "inputnode.diagnostics_file")]),
        (states, measures, [("centroids_file", "inputnode.centroids_file")]),
        (assign, measures, [("assignment", "inputnode.assignments")]),
    ])  # fmt: skip
