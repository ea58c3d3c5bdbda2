"""One run's raw region signals: before any filter or regression, so that they serve for all."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dfnc_nipype.errors import NotFetchedError
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io.files import blame
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.io.images import Series
from dfnc_nipype.signals.cleaning import Cleaning
from dfnc_nipype.signals.confounds import plan_cleaning
from dfnc_nipype.signals.options import CleaningOptions
from dfnc_nipype.signals.spikes import is_blank


@dataclass(frozen=True)
class RawSignals:
    values: np.ndarray  # volumes × regions. A row of NaN or of zeros is no volume
    coverage: np.ndarray
    warnings: tuple[str, ...] = ()
    depend_on_censoring: bool = False
    suspect: np.ndarray | None = None  # if artefacts were censored already: the kept volumes that are nearly spikes
    maps: Any = None  # ICA's, as an image


class Extractor(Protocol):
    """Takes the signals of some regions from an image."""

    @property
    def names(self) -> list[str]: ...

    @property
    def tag(self) -> str:
        """The entities that name its files."""

    def extract(self, run: Run, options: CleaningOptions) -> RawSignals:
        """``options`` say which volumes to trust, and refuse a run that they could not clean before it is read."""


@dataclass(frozen=True)
class RegionMeans:
    """The mean of each region within the run's mask."""

    grid: Grid
    labels: np.ndarray  # each voxel's region, from 1
    names: list[str]
    tag: str = "stat-mean"

    def extract(self, run: Run, options: CleaningOptions) -> RawSignals:
        series, grid, labels = Series(run.source), self.grid, self.labels
        trusted = plan_cleaning(run, series.n_volumes, options)[0].kept
        inside, warnings = np.flatnonzero(series.mask(run.mask)), header_warnings(series, run)
        with blame(run.source):
            own = np.append(labels, 0)[grid.voxels_of(series.grid, inside, run.from_template)]
            order = np.argsort(own, kind="stable")[(own == 0).sum() :]
            voxels, regions = inside[order], own[order] - 1
            first = found = _stream_means(series, voxels, regions, len(self.names), trusted)
            if not first.finite.all():  # rare enough to be worth a second reading
                voxels, regions = voxels[first.finite], regions[first.finite]
                found = _stream_means(series, voxels, regions, len(self.names), trusted)
                warnings += ("Voxels with NaN or infinite values were left out of their regions.",)
            live = np.zeros(series.grid.size + 1, bool)
            live[voxels[found.varies]] = True
            shared = np.flatnonzero(labels)
            seen = live[series.grid.voxels_of(grid, shared, run.to_template)]
        coverage = np.bincount(labels[shared], seen)[1:] / np.maximum(np.bincount(labels[shared])[1:], 1)
        return RawSignals(found.means, coverage, warnings, first.depend_on_trust)


def plan_image(run: Run, options: CleaningOptions, present: np.ndarray | None = None) -> Cleaning:
    """The cleaning of a run whose header, mask and confounds allow its use. No volume is read."""
    if run.n_volumes:
        return plan_cleaning(run, run.n_volumes, options, present)[0]
    if run.unfetched:
        raise NotFetchedError(run.unfetched)
    series = Series(run.source)
    series.mask(run.mask)
    return plan_cleaning(run, series.n_volumes, options, present)[0]


def header_warnings(series: Series, run: Run) -> tuple[str, ...]:
    if series.header_tr is None or abs(series.header_tr - float(run.tr or 0)) < 0.01:
        return ()
    return (f"The image header gives a TR of {series.header_tr:g} s; the stated {run.tr:g} s was used.",)


@dataclass(frozen=True)
class _Means:
    means: np.ndarray
    varies: np.ndarray  # for each voxel
    finite: np.ndarray  # likewise, in all trusted volumes
    depend_on_trust: bool  # whether other trusted volumes could give other voxels


def _stream_means(
    series: Series, voxels: np.ndarray, regions: np.ndarray, n_regions: int, trusted: np.ndarray
) -> _Means:
    """From voxels sorted by region. A voxel varies if it does so among the trusted volumes, or in most of the run."""
    means = np.full((len(trusted), n_regions), np.nan)
    varies, finite = np.zeros(len(voxels), bool), np.ones(len(voxels), bool)
    n_changes, most = np.zeros(len(voxels), np.int16), len(trusted) // 2
    present, starts, sizes = np.unique(regions, return_index=True, return_counts=True)
    first = previous = None
    has_holes = False
    for time, volume in enumerate(series.volumes(np.ones(len(trusted), bool), voxels)):
        with np.errstate(invalid="ignore"):
            sums = np.add.reduceat(volume, starts)
        if is_blank(sums) and is_blank(volume):
            continue
        means[time, present] = sums / sizes
        if not np.isfinite(sums).all():
            has_holes = True
            if not trusted[time]:
                continue
            finite &= np.isfinite(volume)
        if previous is not None and n_changes.min() < most:
            n_changes += volume != previous
        previous = volume
        if trusted[time] and not varies.all():
            first = volume if first is None else first
            varies |= volume != first
    is_doubtful = (n_changes > 0) & (n_changes < most)
    return _Means(means, varies | (n_changes >= most), finite, has_holes or bool(is_doubtful.any()))
