"""What regions are learnt from: a sample of runs, and the atlas on their grid."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.runs import Run, Study
from dfnc_nipype.ingestion.study import nothing_usable
from dfnc_nipype.io.files import blame
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.io.images import Series
from dfnc_nipype.regions.atlases import Atlas
from dfnc_nipype.settings import Settings
from dfnc_nipype.signals.extraction import plan_image

SAMPLE_RUNS = 20


@dataclass
class Scaffold:
    grid: Grid
    labels: np.ndarray  # the atlas on the grid: the labels that are covered well enough, within the study's mask
    table: list[dict[str, Any]]  # a row for each of the atlas's labels

    @property
    def voxels(self) -> np.ndarray:
        """The labelled voxels, label by label."""
        labelled = np.flatnonzero(self.labels)
        return labelled[np.argsort(self.labels[labelled], kind="stable")]


def study_sample(study: Study, settings: Settings) -> list[Run]:
    """The runs that the study's regions come from. A model's need none."""
    if settings.model:
        return []
    sample, problems = draw_sample(study.candidates, settings)
    if not sample:
        raise nothing_usable(problems + [run.problem for run in study.runs if run.problem])
    return sample


def draw_sample(candidates: Iterable[Run], settings: Settings) -> tuple[list[Run], list[str]]:
    """The first runs whose headers, masks and confounds allow their use; and why others were passed over."""
    sample, problems = [], []
    for run in candidates:
        try:
            plan_image(run, settings)
        except InputError as error:
            problems.append(str(error))
        else:
            sample.append(run)
        if len(sample) == SAMPLE_RUNS:
            break
    return sample, problems


def build_scaffold(sample: list[Run], atlas: Atlas, settings: Settings) -> Scaffold:
    """The atlas on the sample's most common grid. The study's mask is where half of the runs' masks are."""
    series = [Series(run.source) for run in sample]
    grid = max((one.grid for one in series), key=lambda grid: sum(grid.matches(one.grid) for one in series))
    if sample[0].to_template:
        grid = Grid.mni(round(grid.voxel_volume ** (1 / 3), 1))
    with blame(atlas.source if atlas.source.startswith("/") else sample[0].source):
        labels = atlas.on(grid)
    voxels = np.flatnonzero(labels)
    votes = np.zeros(len(voxels), int)
    for run, one in zip(sample, series, strict=True):
        with blame(run.source):
            votes += np.append(one.mask(run.mask), False)[one.grid.voxels_of(grid, voxels, run.to_template)]
    inside = np.zeros(grid.size, bool)
    inside[voxels] = votes >= len(sample) / 2

    ids = np.array(list(atlas.table), int)
    places = np.searchsorted(ids, labels[voxels])
    sizes, covered = np.bincount(places, minlength=len(ids)), np.bincount(places, inside[voxels], len(ids))
    table = []
    for label, size, n_covered in zip(ids.tolist(), sizes.tolist(), covered.tolist(), strict=True):
        row: dict[str, Any] = {
            "index": label,
            **atlas.table[label],
            "coverage": n_covered / max(size, 1),
            "outcome": None,
        }
        if not size:
            row["outcome"] = "left out: no voxel of it remains on the BOLD grid after resampling"
        elif not n_covered or row["coverage"] < settings.min_coverage:
            row["outcome"] = f"left out: {row['coverage']:.0%} of it lies in the brain mask, under --min-coverage"
        table.append(row)
    usable = np.isin(labels, [row["index"] for row in table if row["outcome"] is None])
    if not usable.any():
        raise InputError(
            f"{atlas.source}: the atlas misses the brain. None of its {len(ids)} labels overlaps enough with the mask"
            f" of {sample[0].source}. Give an --atlas in the runs' space, or lower --min-coverage."
        )
    return Scaffold(grid, np.where(usable & (inside | (settings.regions == "atlas")), labels, 0), table)
