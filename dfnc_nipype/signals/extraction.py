"""One run's raw region signals: means of an image, ICA time courses, or a file of ready signals."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dfnc_nipype.errors import InputError, NotFetchedError
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io.files import blame
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.io.images import MAX_VOLUMES, Series, maps_image
from dfnc_nipype.io.matrices import read_matrix
from dfnc_nipype.regions.ica import constrained_ica
from dfnc_nipype.settings import Settings
from dfnc_nipype.signals.cleaning import Cleaning
from dfnc_nipype.signals.confounds import plan_cleaning, read_motion
from dfnc_nipype.signals.spikes import (
    N_PATCHES,
    SUSPECT_SCORE,
    frozen_volumes,
    has_flat_stretch,
    is_blank,
    patch_means,
    spike_scores,
)


@dataclass
class Extraction:
    signals: np.ndarray  # volumes × regions; censored rows mean nothing
    coverage: np.ndarray
    cleaning: Cleaning
    suspect: np.ndarray  # the kept volumes that are nearly spikes
    displacement: np.ndarray | None
    warnings: list[str] = field(default_factory=list)
    maps: Any = None  # ICA's, as an image


def plan_image(run: Run, settings: Settings) -> Cleaning:
    """The cleaning of a run whose header, mask and confounds allow its use. No volume is read."""
    if run.unfetched:
        raise NotFetchedError(run.unfetched)
    series = Series(run.source)
    series.mask(run.mask)
    return plan_cleaning(run, series.n_volumes, settings)[0]


def without_artefacts(
    cleaning: Cleaning, signals: np.ndarray, run: Run, settings: Settings
) -> tuple[Cleaning, np.ndarray]:
    """The cleaning, with the signals' blank, frozen and spiking volumes censored too; and the suspect volumes."""
    sound = cleaning.kept & ~is_blank(signals)
    if sound.any() and settings.spike_sd:
        sound[sound] = ~frozen_volumes(signals[sound])
    if not sound.any():
        raise InputError(f"{run.source}: no volume has a signal that is finite, not zero and varies. Check the run.")
    scores = np.zeros(len(sound))
    scores[sound] = spike_scores(signals[sound], cleaning.tr)
    sound &= scores <= (settings.spike_sd or np.inf)
    if not np.array_equal(sound, cleaning.kept):
        cleaning = plan_cleaning(run, len(sound), settings, sound)[0]
    return cleaning, np.flatnonzero(sound & (scores > SUSPECT_SCORE))


def extract_means(run: Run, grid: Grid, labels: np.ndarray, settings: Settings) -> Extraction:
    """The mean of each region within the run's mask. ``labels`` numbers the regions from 1, on ``grid``."""
    series = Series(run.source)
    cleaning, displacement = plan_cleaning(run, series.n_volumes, settings)
    inside, n_regions = np.flatnonzero(series.mask(run.mask)), int(labels.max())
    with blame(run.source):
        own = np.append(labels, 0)[grid.voxels_of(series.grid, inside, run.from_template)]
        order = np.argsort(own, kind="stable")[(own == 0).sum() :]
        voxels, regions = inside[order], own[order] - 1
        means, varies, finite = _stream_means(series, voxels, regions, n_regions, cleaning.kept)
        warnings = _header_warnings(series, run)
        if not finite.all():  # rare enough to be worth a second reading
            voxels, regions = voxels[finite], regions[finite]
            means, varies, _ = _stream_means(series, voxels, regions, n_regions, cleaning.kept)
            warnings.append("Voxels with NaN or infinite values were left out of their regions.")
        live = np.zeros(series.grid.size + 1, bool)
        live[voxels[varies]] = True
        shared = np.flatnonzero(labels)
        seen = live[series.grid.voxels_of(grid, shared, run.to_template)]
    coverage = np.bincount(labels[shared], seen)[1:] / np.maximum(np.bincount(labels[shared])[1:], 1)
    return Extraction(means, coverage, *without_artefacts(cleaning, means, run, settings), displacement, warnings)


def extract_components(run: Run, grid: Grid, template: np.ndarray, names: list[str], settings: Settings) -> Extraction:
    """Time courses and maps by ICA, constrained by a template on ``grid``."""
    series = Series(run.source)
    cleaning, displacement = plan_cleaning(run, series.n_volumes, settings)
    voxels = np.flatnonzero(series.mask(run.mask))
    data, patches = np.empty((cleaning.kept.sum(), len(voxels)), np.float32), np.zeros((series.n_volumes, N_PATCHES))
    with blame(run.source):
        volumes = series.volumes(cleaning.kept, voxels, settings.smoothing_mm)
        for row, (time, volume) in enumerate(zip(np.flatnonzero(cleaning.kept), volumes, strict=True)):
            data[row], patches[time] = volume, patch_means(volume)
        read = cleaning.kept
        cleaning, suspect = without_artefacts(cleaning, patches, run, settings)
        finite = np.ones(len(voxels), bool)
        for row, source in enumerate(np.flatnonzero(cleaning.kept[read])):  # in place, as the data are large
            data[row] = data[source]
            finite &= np.isfinite(data[row])
        data = data[: cleaning.kept.sum()]
        if not finite.all():
            data, voxels = data[:, finite], voxels[finite]
        if len(voxels) <= len(template):
            raise InputError(f"Only {len(voxels)} voxels of the mask have finite values. Check the image.")
        courses, maps = constrained_ica(data, grid.interpolate(template, series.grid, voxels, run.from_template))
    del data
    signals, whole_maps = np.zeros((series.n_volumes, len(maps))), np.zeros((len(maps), series.grid.size), np.float32)
    signals[cleaning.kept], whole_maps[:, voxels] = courses, maps
    image = maps_image(series.grid, whole_maps, names)
    return Extraction(
        signals, np.ones(len(maps)), cleaning, suspect, displacement, _header_warnings(series, run), image
    )


def extract_ready(run: Run, layout: dict[str, Any], settings: Settings) -> Extraction:
    """Ready signals, in the study's order of regions and with a row for every volume."""
    matrix, axis = read_matrix(run.source, settings.mat_variable), layout["time_axis"]
    if matrix.time_axis is not None and settings.time_axis == "auto":
        axis = matrix.time_axis
    values = _align(matrix.values.T if axis else matrix.values, matrix.names[1 - axis], layout, run)
    if len(values) > MAX_VOLUMES:
        raise InputError(
            f"{run.source}: {len(values):,} volumes are over the limit of {MAX_VOLUMES:,}. Give each run its own file."
        )
    if run.outliers:
        values = _restore_time(values, run)
    # Other programs mark censored volumes by a row of NaN or of zeros.
    cleaning, displacement = plan_cleaning(run, len(values), settings, ~is_blank(values))
    return Extraction(
        values, np.ones(values.shape[1]), *without_artefacts(cleaning, values, run, settings), displacement
    )


def clean_extraction(extraction: Extraction, settings: Settings) -> np.ndarray:
    """The cleaned signals. A region that is poorly covered, ever missing, or constant for long is all NaN."""
    kept = extraction.signals[extraction.cleaning.kept]
    with np.errstate(invalid="ignore"):
        spread = np.ptp(kept, axis=0)
    extraction.coverage[~(np.isfinite(spread) & (spread > 1e-12 * np.abs(kept[0])))] = 0
    if settings.spike_sd:
        extraction.coverage[has_flat_stretch(kept)] = 0
    usable = (extraction.coverage >= settings.min_coverage) & (extraction.coverage > 0)
    if usable.all():
        return extraction.cleaning.apply(extraction.signals)
    cleaned = np.full(extraction.signals.shape, np.nan)
    if usable.any():
        cleaned[:, usable] = extraction.cleaning.apply(extraction.signals[:, usable])
    return cleaned


def _stream_means(
    series: Series, voxels: np.ndarray, regions: np.ndarray, n_regions: int, kept: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Volumes × regions from voxels sorted by region; and which voxels ever vary, and are always finite."""
    means = np.full((len(kept), n_regions), np.nan)
    varies, finite = np.zeros(len(voxels), bool), np.ones(len(voxels), bool)
    present, starts, sizes = np.unique(regions, return_index=True, return_counts=True)
    first = None
    for volume, time in zip(series.volumes(kept, voxels), np.flatnonzero(kept), strict=True):
        with np.errstate(invalid="ignore"):
            sums = np.add.reduceat(volume, starts)
        if is_blank(sums) and is_blank(volume):
            continue
        first = volume if first is None else first
        if not varies.all():
            varies |= volume != first
        means[time, present] = sums / sizes
        if not np.isfinite(sums).all():
            finite &= np.isfinite(volume)
    return means, varies, finite


def _header_warnings(series: Series, run: Run) -> list[str]:
    if abs(series.header_tr - float(run.tr or 0)) < 0.01:
        return []
    return [f"The image header gives a TR of {series.header_tr:g} s; the stated {run.tr:g} s was used."]


def _align(values: np.ndarray, names: list[str] | None, layout: dict[str, Any], run: Run) -> np.ndarray:
    wanted = layout["names"]
    if names and layout["named"] and names != wanted:
        places = {name.casefold(): place for place, name in enumerate(names)}
        if len(places) < len(names):
            raise InputError(
                f"{run.source}: two regions are called {Counter(names).most_common(1)[0][0]}. Give each its own name."
            )
        if foreign := places.keys() - {name.casefold() for name in wanted}:
            raise InputError(
                f"{run.source}: has the region {names[places[min(foreign)]]}, which other runs lack. Use one atlas for"
                " all runs."
            )
        return np.column_stack([values, np.full(len(values), np.nan)])[
            :, [places.get(name.casefold(), -1) for name in wanted]
        ]
    if values.shape[1] != len(wanted):
        raise InputError(
            f"{run.source}: has {values.shape[1]} regions and {len(values)} volumes, where other runs have"
            f" {len(wanted)} regions. Use one atlas, and one orientation, for all runs."
        )
    return values


def _restore_time(values: np.ndarray, run: Run) -> np.ndarray:
    """Put back, as NaN, the volumes that XCP-D deleted or interpolated."""
    kept = read_motion(str(run.outliers)) == 0
    if len(values) not in (len(kept), kept.sum()):
        raise InputError(
            f"{run.source}: has {len(values)} rows, but {run.outliers} keeps {kept.sum()} of {len(kept)} volumes. Use"
            " files of one XCP-D run."
        )
    restored = np.full((len(kept), values.shape[1]), np.nan)
    restored[kept] = values[kept] if len(values) == len(kept) else values
    return restored
