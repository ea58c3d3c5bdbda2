"""What regions are learnt from: a sample of runs, and the atlas on their grid."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dfnc_nipype.errors import InputError, NotFetchedError
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io.files import blame
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.io.images import Series
from dfnc_nipype.regions.atlases import Atlas
from dfnc_nipype.regions.options import RegionOptions
from dfnc_nipype.signals.cleaning import Cleaning
from dfnc_nipype.signals.extraction import plan_image

SAMPLE_RUNS = 20


@dataclass(frozen=True)
class AtlasNote:
    """What the regions' files say of their source."""

    name: str
    licence: str
    warnings: list[str]


@dataclass(frozen=True)
class Scaffold:
    grid: Grid
    labels: np.ndarray  # the atlas on the grid: the labels that are covered well enough, within the study's mask
    table: list[dict[str, Any]]  # a row for each of the atlas's labels
    atlas: AtlasNote

    @cached_property
    def spans(self) -> dict[int, slice]:
        """Where each label that makes regions lies among ``voxels``."""
        ranked = self.labels[self.voxels]
        usable = (label["index"] for label in self.table if label["outcome"] is None)
        return {index: slice(*np.searchsorted(ranked, [index, index + 1]).tolist()) for index in usable}

    @property
    def sizes(self) -> dict[int, int]:
        return {index: span.stop - span.start for index, span in self.spans.items()}

    @cached_property
    def voxels(self) -> np.ndarray:
        """The labelled voxels, label by label."""
        labelled = np.flatnonzero(self.labels)
        return labelled[np.argsort(self.labels[labelled], kind="stable")]


def draw_sample(candidates: Iterable[Run], options: RegionOptions) -> tuple[list[Run], list[str]]:
    """The first runs whose headers, masks and confounds allow their use; and why others were passed over."""
    sample, problems = [], []
    for run in candidates:
        try:
            learning_cleaning(run, options)
        except InputError as error:
            problems.append(error.message)
        else:
            sample.append(run)
        if len(sample) == SAMPLE_RUNS:
            break
    return sample, problems


def require_sample(candidates: Iterable[Run], options: RegionOptions) -> list[Run]:
    """For callers that keep no list of the runs that were passed over."""
    sample, problems = draw_sample(candidates, options)
    if problems:
        raise InputError(problems[0])
    return sample


def learning_cleaning(run: Run, options: RegionOptions, present: np.ndarray | None = None) -> tuple[str, Cleaning]:
    """The confounds and the cleaning: the best that the run allows, and that leaves half of its independent values."""
    if run.unfetched:
        raise NotFetchedError(run.unfetched)
    *better, last = options.cleanings
    for candidate in better:
        with suppress(InputError):
            cleaning = plan_image(run, candidate, present)
            if cleaning.degrees_of_freedom >= cleaning.n_regressors:
                return candidate.denoise, cleaning
    return last.denoise, plan_image(run, last, present)


def build_scaffold(sample: list[Run], atlas: Atlas, options: RegionOptions) -> Scaffold:
    """The atlas on the sample's most common grid. The study's mask is where half of the runs' masks are."""
    series = [Series(run.source) for run in sample]
    grid = max((one.grid for one in series), key=lambda grid: sum(grid.matches(one.grid) for one in series))
    if options.splits:
        with blame(sample[0].source):
            grid.require_smoothable(options.smoothing)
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
        elif not n_covered or row["coverage"] < options.min_coverage:
            row["outcome"] = f"left out: {row['coverage']:.0%} of it lies in the brain mask, under --min-coverage"
        table.append(row)
    usable = np.isin(labels, [row["index"] for row in table if row["outcome"] is None])
    if not usable.any():
        raise InputError(
            f"{atlas.source}: the atlas misses the brain. None of its {len(ids)} labels overlaps enough with the mask"
            f" of {sample[0].source}. Give an --atlas in the runs' space, or lower --min-coverage."
        )
    if options.splits:
        usable &= inside
    return Scaffold(grid, np.where(usable, labels, 0), table, AtlasNote(atlas.name, atlas.licence, atlas.warnings))
