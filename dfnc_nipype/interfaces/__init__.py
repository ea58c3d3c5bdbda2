"""Nipype interfaces: files in, a call into the core, files out.

Nodes hand each other small JSON files. Those of a fan-out are *jobs*: each holds the runs of one
batch, and the memory that it needs.
"""

from dfnc_nipype.interfaces.assignment import AssignWindows, WriteResults
from dfnc_nipype.interfaces.cohort import AssembleCohort
from dfnc_nipype.interfaces.ingestion import CollectRuns, FindRuns
from dfnc_nipype.interfaces.output import OpenOutput, Publish
from dfnc_nipype.interfaces.regions import LearnPersonRegions, LearnRegions, PlanPeople, PlanRegions, SketchVoxels
from dfnc_nipype.interfaces.report import WriteReport
from dfnc_nipype.interfaces.signals import ExtractSignals, PlanSignals
from dfnc_nipype.interfaces.states import FitStates, PassOverWindows, SettleStates, SummariseBatches
from dfnc_nipype.interfaces.statistics import CompareWithSurrogates, FitSurrogates, TestContrast

__all__ = [
    "AssembleCohort", "AssignWindows", "CollectRuns", "CompareWithSurrogates", "ExtractSignals", "FindRuns",
    "FitStates", "FitSurrogates", "LearnPersonRegions", "LearnRegions", "PassOverWindows", "PlanPeople",
    "PlanRegions", "PlanSignals", "SettleStates", "SketchVoxels", "SummariseBatches", "TestContrast",
    "OpenOutput", "Publish", "WriteReport", "WriteResults",
]  # fmt: skip
