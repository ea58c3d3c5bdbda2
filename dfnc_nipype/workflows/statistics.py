"""The checks, and the tests that were asked for."""

from nipype.interfaces.utility import Merge
from nipype.pipeline import engine as pe

from dfnc_nipype.interfaces.statistics import CheckStates, ClusterSurrogates, CompareWithSurrogates, TestContrast
from dfnc_nipype.settings import Settings
from dfnc_nipype.workflows.nodes import port, same, stage


def init_statistics_wf(*, settings: Settings, name: str = "statistics_wf") -> pe.Workflow:
    """Check the states; and test the contrast and the surrogates, if any.

    Parameters
    ----------
    settings : Settings
    name : str
        Of the workflow.

    Returns
    -------
    nipype.Workflow
        ``inputnode`` takes ``results_file`` and ``surrogate_files``, from `init_states_wf` with ``extracted=True``.
        ``outputnode`` gives ``piece_files``, which say where the tables are.

    Examples
    --------
    >>> from dfnc_nipype import Settings
    >>> from dfnc_nipype.workflows import init_statistics_wf
    >>> init_statistics_wf(settings=Settings(output_dir="results", contrast="group")).list_node_names()
    ['check_states', 'inputnode', 'outputnode', 'tables', 'test_contrast']
    """
    workflow = pe.Workflow(name=name)
    inputnode, outputnode = port("inputnode", ["results_file", "surrogate_files"]), port("outputnode", ["piece_files"])
    tests = [stage(CheckStates, settings, "check_states", mem_gb=2)]
    if settings.contrast:
        n_threads = min(settings.job_threads, TestContrast.most_threads)
        tests.append(stage(TestContrast, settings, "test_contrast", mem_gb=2, n_procs=n_threads))
    if settings.null:
        surrogates = stage(ClusterSurrogates, settings, "cluster_surrogates", mem_gb=4, fan_out=True)
        tests.append(stage(CompareWithSurrogates, settings, "compare_with_surrogates", light=True))
        workflow.connect([
            (inputnode, surrogates, [("surrogate_files", "job_file")]),
            (surrogates, tests[-1], same("explained")),
        ])  # fmt: skip
    tables = pe.Node(Merge(len(tests)), name="tables", run_without_submitting=True)
    for number, test in enumerate(tests, 1):
        workflow.connect(
            [(inputnode, test, [("results_file", "job_file")]), (test, tables, [("piece_file", f"in{number}")])]
        )
    workflow.connect(tables, "out", outputnode, "piece_files")
    return workflow
