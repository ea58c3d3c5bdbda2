"""The cohort, and its windows if they are asked for."""

from nipype.pipeline import engine as pe

from dfnc_nipype.interfaces.connectivity import AssembleCohort, WindowedConnectivity
from dfnc_nipype.interfaces.harmonisation import AverageWindows, HarmoniseSites
from dfnc_nipype.settings import Settings
from dfnc_nipype.workflows.nodes import port, same, stage

SIGNAL_FIELDS = ("study_file", "regions_file", "outcome_files")
_JOBS = ("cohort_file", "batch_files", "fit_file", "run_files", "surrogate_files")


def init_connectivity_wf(*, settings: Settings, name: str = "connectivity_wf") -> pe.Workflow:
    """Settle the cohort, and plan its jobs. Those compute the windows that they need, and store none."""
    workflow = pe.Workflow(name=name)
    inputnode, outputnode = port("inputnode", SIGNAL_FIELDS), port("outputnode", [*_JOBS, "pieces_files"])
    cohort = stage(AssembleCohort, settings, "assemble_cohort", light=True)

    workflow.connect([(inputnode, cohort, [("study_file", "job_file"), *same("regions_file", "outcome_files")])])
    if settings.harmonise:
        means = stage(AverageWindows, settings, "average_windows", fan_out=True)
        harmonised = stage(HarmoniseSites, settings, "harmonise_sites", mem_gb=2)
        workflow.connect([
            (cohort, means, [("run_files", "job_file")]),
            (cohort, harmonised, [("cohort_file", "job_file")]),
            (means, harmonised, same("means")),
        ])  # fmt: skip
        cohort = harmonised
    workflow.connect([(cohort, outputnode, same(*_JOBS))])
    if settings.save_windows:
        windows = stage(WindowedConnectivity, settings, "windowed_connectivity", fan_out=True)
        workflow.connect([
            (cohort, windows, [("run_files", "job_file")]),
            (windows, outputnode, [("pieces_file", "pieces_files")]),
        ])  # fmt: skip
    return workflow
