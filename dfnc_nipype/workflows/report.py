"""The tests that were asked for, and the report."""

from nipype.interfaces.utility import Merge
from nipype.pipeline import engine as pe

from dfnc_nipype.interfaces.report import WriteReport
from dfnc_nipype.interfaces.statistics import CompareWithSurrogates, FitSurrogates, TestContrast
from dfnc_nipype.settings import Settings
from dfnc_nipype.workflows.nodes import port, stage
from dfnc_nipype.workflows.states import STATES_OUTPUTS


def init_report_wf(*, settings: Settings, name: str = "report_wf") -> pe.Workflow:
    """Test the contrast and the surrogates, if any, and write the report.

    Inputs: ``results_file`` and ``surrogate_files``, from ``init_states_wf``.
    Outputs: ``report_file``; and ``pieces_file``, which says where the group's results wait to be published.
    """
    workflow = pe.Workflow(name=name)
    inputnode, outputnode = port("inputnode", STATES_OUTPUTS), port("outputnode", ["report_file", "pieces_file"])
    tests = pe.Node(Merge(2), name="tests", run_without_submitting=True)
    write_report = stage(WriteReport, settings, "write_report", mem_gb=2)

    workflow.connect([
        (inputnode, write_report, [("results_file", "job_file")]),
        (write_report, outputnode, [("report_file", "report_file"), ("pieces_file", "pieces_file")]),
    ])  # fmt: skip
    if settings.contrast or settings.null:
        workflow.connect(tests, "out", write_report, "result_files")
    if settings.contrast:
        test_contrast = stage(TestContrast, settings, "test_contrast", mem_gb=2)
        workflow.connect([
            (inputnode, test_contrast, [("results_file", "job_file")]),
            (test_contrast, tests, [("result_file", "in1")]),
        ])  # fmt: skip
    if settings.null:
        surrogates = stage(FitSurrogates, settings, "cluster_surrogates", mem_gb=4, fan_out=True)
        compare = stage(CompareWithSurrogates, settings, "compare_with_surrogates", light=True)
        workflow.connect([
            (inputnode, surrogates, [("surrogate_files", "job_file")]),
            (inputnode, compare, [("results_file", "job_file")]),
            (surrogates, compare, [("result_file", "result_files")]),
            (compare, tests, [("result_file", "in2")]),
        ])  # fmt: skip
    return workflow
