"""What the columns that several stages write mean. Each stage describes its others."""

import re
from collections.abc import Mapping

from dfnc_nipype.io.names import RUN_ENTITIES

_COMMON = {
    **{name: f"The run's {name} entity." for name in RUN_ENTITIES.values()},
    "participant_id": "The participant.",
    "source": "The input file, relative to INPUT.",
    "reason": "Why it was left out.",
    "index": "The region's or label's value in its image; in nodes.tsv, its place in the matrices, from 1.",
    "name": "The region's or label's name.",
    "region": "The region's name.",
    "coverage": "Share of the voxels that lie in the brain mask and carry a signal; over runs, the mean.",
    "state": "The state, from 1. For a window, n/a means that it was dropped.",
    "inertia": "Mean squared distance from a window to its state; in elbow.tsv, from a point to its centre.",
    "mean_fd": "Mean framewise displacement in mm; for a state, over its windows.",
}


def describe(column: str, own: Mapping[str, str]) -> str:
    """A ``#`` in a key of ``own`` stands for a state's number, which goes into the ``{}`` of its text."""
    key = re.sub(r"\d+", "#", column)
    return (own.get(key) or _COMMON[key]).format(*re.findall(r"\d+", column))
