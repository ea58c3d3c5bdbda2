"""The report."""

from nipype.pipeline import engine as pe

from dfnc_nipype.interfaces.report import WriteReport
from dfnc_nipype.settings import Settings
from dfnc_nipype.workflows.nodes import port, same, stage


def init_report_wf(*, settings: Settings, name: str = "report_wf") -> pe.Workflow:
    """Draw the figures, and write the page.

    Parameters
    ----------
    settings : Settings
    name : str
        Of the workflow.

    Returns
    -------
    nipype.Workflow
        ``inputnode`` takes ``results_file`` from `init_states_wf`, and ``piece_files`` from `init_statistics_wf`;
        and for a figure of ICA's maps, ``outcome_files`` from `init_signals_wf`.
        ``outputnode`` gives ``report_file``; and ``results_file``, which now says where all results are.

    Examples
    --------
    >>> from dfnc_nipype import Settings
    >>> from dfnc_nipype.workflows import init_report_wf
    >>> init_report_wf(settings=Settings(output_dir="results")).list_node_names()
    ['inputnode', 'outputnode', 'write_report']
    """
    workflow = pe.Workflow(name=name)
    inputnode = port("inputnode", ["results_file", "piece_files", "outcome_files"])
    outputnode = port("outputnode", ["report_file", "results_file"])
    write_report = stage(WriteReport, settings, "write_report", mem_gb=2)

    workflow.connect([
        (inputnode, write_report, [("results_file", "job_file"), *same("piece_files", "outcome_files")]),
        (write_report, outputnode, same("report_file", "results_file")),
    ])  # fmt: skip
    return workflow
