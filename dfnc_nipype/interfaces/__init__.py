"""Nipype interfaces for each step. They work alone on a user's files, and are the nodes of the graph.

In the order of the analysis: `FindRuns`, `SplitAtlas`, `ExtractSignals`, `WindowedConnectivity`,
`ClusterBatches`, `FitStates` and `AssignWindows`.
"""

from dfnc_nipype.interfaces.connectivity import WindowedConnectivity
from dfnc_nipype.interfaces.ingestion import FindRuns
from dfnc_nipype.interfaces.regions import SplitAtlas
from dfnc_nipype.interfaces.signals import ExtractSignals
from dfnc_nipype.interfaces.states import AssignWindows, ClusterBatches, FitStates

__all__ = [
    "AssignWindows",
    "ClusterBatches",
    "ExtractSignals",
    "FindRuns",
    "FitStates",
    "SplitAtlas",
    "WindowedConnectivity",
]
