"""From cleaned signals to states and measures."""

from nipype.pipeline import engine as pe

from dfnc_nipype.interfaces.assignment import AssignWindows, WriteResults
from dfnc_nipype.interfaces.cohort import AssembleCohort
from dfnc_nipype.interfaces.states import FitStates, PassOverWindows, SettleStates, SummariseBatches
from dfnc_nipype.settings import Settings
from dfnc_nipype.workflows.nodes import port, stage

STATES_OUTPUTS = ("results_file", "surrogate_files")


def init_states_wf(*, settings: Settings, name: str = "states_wf") -> pe.Workflow:
    """The paper's four steps. Windows are computed where they are needed, and never stored.

    Inputs: ``job_file`` and ``result_files``, from ``init_signals_wf``.
    Outputs: ``centroids_file``, ``metrics_file``, and the inputs of ``init_report_wf``.
    """
    workflow = pe.Workflow(name=name)
    inputnode = port("inputnode", ["job_file", "result_files"])
    outputnode = port("outputnode", [*STATES_OUTPUTS, "centroids_file", "metrics_file"])
    cohort = stage(AssembleCohort, settings, "assemble_cohort", light=True)
    fit = stage(FitStates, settings, "fit_states", mem_gb=3, n_procs=settings.job_threads)
    assign = stage(AssignWindows, settings, "assign_windows", fan_out=True)
    write_results = stage(WriteResults, settings, "write_results", mem_gb=2)

    two_step = settings.clustering == "two-step" and not settings.model
    if two_step:
        step_one = stage(SummariseBatches, settings, "cluster_batches", mem_gb=2, fan_out=True)
        workflow.connect([
            (cohort, step_one, [("batch_files", "job_file")]),
            (step_one, fit, [("result_file", "result_files")]),
        ])  # fmt: skip
    states = fit
    if two_step and settings.refine:
        last_pass = stage(PassOverWindows, settings, "pass_over_windows", fan_out=True)
        states = stage(SettleStates, settings, "settle_states", light=True)
        workflow.connect([
            (cohort, last_pass, [("run_files", "job_file")]),
            (fit, last_pass, [("result_file", "states_file")]),
            (cohort, states, [("fit_file", "job_file")]),
            (fit, states, [("result_file", "states_file")]),
            (last_pass, states, [("result_file", "result_files")]),
        ])  # fmt: skip
    workflow.connect([
        (inputnode, cohort, [("job_file", "job_file"), ("result_files", "result_files")]),
        (cohort, fit, [("fit_file", "job_file")]),
        (cohort, assign, [("run_files", "job_file")]),
        (states, assign, [("result_file", "states_file")]),
        (cohort, write_results, [("cohort_file", "job_file")]),
        (states, write_results, [("result_file", "states_file")]),
        (assign, write_results, [("result_file", "result_files")]),
        (cohort, outputnode, [("surrogate_files", "surrogate_files")]),
        (write_results, outputnode, [("result_file", "results_file")]),
        (write_results, outputnode, [("centroids_file", "centroids_file"), ("metrics_file", "metrics_file")]),
    ])  # fmt: skip
    return workflow
