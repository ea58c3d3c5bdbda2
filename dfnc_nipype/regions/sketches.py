"""A run's cleaned voxel signals in few values each, from which regions are learnt."""

from contextlib import closing
from dataclasses import replace
from math import ceil

import numpy as np
import scipy

from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io.files import blame
from dfnc_nipype.io.images import Series
from dfnc_nipype.regions.options import RegionOptions
from dfnc_nipype.regions.parcellation import LearningCleaning
from dfnc_nipype.regions.scaffold import Scaffold, learning_cleaning
from dfnc_nipype.signals.cleaning import Cleaning
from dfnc_nipype.signals.runs import no_signal, sound_volumes
from dfnc_nipype.signals.spikes import N_PATCHES, patch_means

SKETCH_LENGTH = 1600  # values for each voxel, over all sampled runs
_MAX_SKETCHED_VOLUMES = 2000
_BLOCK_VOLUMES = 64


def sketch_run(
    run: Run, scaffold: Scaffold, n_runs: int, options: RegionOptions
) -> tuple[np.ndarray, LearningCleaning]:
    """Voxels × the run's share of the sketch among ``n_runs``; and how it was cleaned.

    The run is read until its cleaned signals hold that many independent values, and those are kept without
    their redundancy. Cleaning and packing are one matrix, applied as volumes stream past. Rows have unit
    variance; a voxel that is outside the mask, constant or not finite is all zero.
    """
    series, voxels, length = Series(run.source), scaffold.voxels, SKETCH_LENGTH // n_runs
    denoise, cleaning = learning_cleaning(run, options)
    own = series.grid.voxels_of(scaffold.grid, voxels, run.to_template)
    inside = np.append(series.mask(run.mask), False)[own]
    # Volumes are read in file order, which the cache prefers, and put in label order at the end.
    read, order = np.unique(own[inside], return_inverse=True)
    with blame(run.source):
        start = _start(cleaning, length)
        sketch, patches = _stream_sketch(series, read, start, length, options.smoothing)
        if not np.array_equal(sound_volumes(start, patches, options.spike_thresh)[0], start.kept):
            # Rare: worth finding the whole run's artefacts, which may leave it less to learn from.
            patches[cleaning.kept] = list(map(patch_means, series.volumes(cleaning.kept, read, options.smoothing)))
            if not (sound := sound_volumes(cleaning, patches, options.spike_thresh)[0]).any():
                raise no_signal(run)
            denoise, cleaning = learning_cleaning(run, options, sound)
            sketch, _ = _stream_sketch(series, read, _start(cleaning, length), length, options.smoothing)
    result = np.zeros((len(voxels), sketch.shape[1]), np.float16)
    result[inside] = sketch.astype(np.float16)[order]
    return result, LearningCleaning(denoise, cleaning.high_pass, cleaning.applied_low_pass)


def _start(cleaning: Cleaning, length: int) -> Cleaning:
    """Of as many volumes as hold so many independent values."""
    n_wanted = min(ceil((length + cleaning.n_regressors) / cleaning.band_share), _MAX_SKETCHED_VOLUMES)
    return replace(cleaning, kept=cleaning.kept & (cleaning.kept.cumsum() <= n_wanted))


def _stream_sketch(
    series: Series, voxels: np.ndarray, cleaning: Cleaning, length: int, fwhm: float
) -> tuple[np.ndarray, np.ndarray]:
    """The sketch, and each volume's ``patch_means``."""
    operator, times = _sketch_operator(cleaning, length), np.flatnonzero(cleaning.kept)
    sketch = np.zeros((len(voxels), len(operator)), np.float32)
    block, patches = np.empty((_BLOCK_VOLUMES, len(voxels)), np.float32), np.zeros((series.n_volumes, N_PATCHES))
    with closing(series.volumes(cleaning.kept, voxels, fwhm)) as volumes, np.errstate(invalid="ignore", over="ignore"):
        for index, (time, volume) in enumerate(zip(times, volumes, strict=False)):  # the rest is not read
            patches[time] = patch_means(volume)
            if index == 0:
                origin = volume
            row = index % _BLOCK_VOLUMES
            np.subtract(volume, origin, out=block[row], casting="same_kind")
            if row == _BLOCK_VOLUMES - 1 or index == len(times) - 1:
                weights, values = operator[:, index - row : index + 1], block[: row + 1]
                # Adds to the sketch in place.
                scipy.linalg.blas.sgemm(1, weights, values.T, 1, sketch.T, trans_b=True, overwrite_c=True)
        sketch *= (np.sqrt(len(operator)) / np.maximum(np.linalg.norm(sketch, axis=1), 1e-30))[:, None]
    sketch[~np.isfinite(sketch.sum(axis=1))] = 0
    return sketch, patches


def _sketch_operator(cleaning: Cleaning, length: int) -> np.ndarray:
    """Sketch values × kept volumes: the cleaning, on the orthogonal axes that it passes best if it has too many."""
    times = np.flatnonzero(cleaning.kept)
    impulses = np.zeros((len(cleaning.kept), len(times)), np.float32)
    impulses[times, np.arange(len(times))] = 1
    matrix = cleaning.apply(impulses)[times]
    matrix -= matrix.mean(axis=0)
    if len(times) > length:
        matrix = np.linalg.eigh(matrix @ matrix.T)[1][:, -length:].T @ matrix
    return matrix.astype(np.float32)
