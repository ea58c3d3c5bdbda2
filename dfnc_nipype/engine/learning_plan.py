"""The jobs that learn the regions, and the memory of each."""

from typing import NamedTuple

from dfnc_nipype.engine.batches import split_work
from dfnc_nipype.engine.memory import sketch_memory, splitting_memory
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io.identity import file_size
from dfnc_nipype.regions.scaffold import Scaffold
from dfnc_nipype.settings import Settings

_BYTES_PER_SECOND = 2e8
_VOXELS_PER_SECOND = 20_000


class LearningPlan(NamedTuple):
    sketches: list[tuple[list[Run], float]]
    splits: list[tuple[list[int], float]]


def plan_learning(scaffold: Scaffold, sample: list[Run], settings: Settings) -> LearningPlan:
    mem_gb, sizes = sketch_memory(scaffold, sample, settings), scaffold.sizes
    of_runs = split_work(sample, [file_size(run.source) / _BYTES_PER_SECOND for run in sample])
    of_labels = split_work(list(sizes), [size / _VOXELS_PER_SECOND for size in sizes.values()])
    return LearningPlan(
        [(runs, mem_gb) for runs in of_runs],
        [(labels, splitting_memory([sizes[one] for one in labels], settings)) for labels in of_labels],
    )
