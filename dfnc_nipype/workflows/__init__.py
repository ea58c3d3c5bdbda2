"""Workflow builders. They only wire; each returns a graph with an ``inputnode`` and an ``outputnode``."""

from dfnc_nipype.workflows.base import init_dfnc_wf
from dfnc_nipype.workflows.ingestion import init_ingestion_wf
from dfnc_nipype.workflows.regions import init_person_regions_wf, init_regions_wf
from dfnc_nipype.workflows.report import init_report_wf
from dfnc_nipype.workflows.signals import init_signals_wf
from dfnc_nipype.workflows.states import init_states_wf
from dfnc_nipype.workflows.statistics import init_statistics_wf

__all__ = [
    "init_dfnc_wf", "init_ingestion_wf", "init_person_regions_wf", "init_regions_wf", "init_report_wf",
    "init_signals_wf", "init_states_wf", "init_statistics_wf",
]  # fmt: skip
