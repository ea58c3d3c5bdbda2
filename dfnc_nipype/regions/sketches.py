"""A run's cleaned voxel signals in few values each, from which regions are learnt."""

from dataclasses import replace

import numpy as np
import scipy

from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io.files import blame
from dfnc_nipype.io.images import Series
from dfnc_nipype.regions.options import RegionOptions
from dfnc_nipype.regions.scaffold import Scaffold, learning_cleaning
from dfnc_nipype.signals.cleaning import Cleaning
from dfnc_nipype.signals.confounds import plan_cleaning
from dfnc_nipype.signals.runs import without_artefacts
from dfnc_nipype.signals.spikes import N_PATCHES, patch_means

SKETCH_LENGTH = 1600  # values for each voxel, over all sampled runs
_MAX_SKETCHED_VOLUMES = 2000
_BLOCK_VOLUMES = 64


def sketch_run(run: Run, scaffold: Scaffold, n_runs: int, options: RegionOptions) -> np.ndarray:
    """Voxels × its share among ``n_runs``: the cleaned signals, if need be on random axes that keep their correlations.

    Cleaning and projection are one matrix, applied as volumes stream past. Rows have unit variance;
    a voxel that is outside the mask, constant or not finite is all zero.
    """
    series, voxels, length = Series(run.source), scaffold.voxels, SKETCH_LENGTH // n_runs
    chosen = learning_cleaning(run, options)
    cleaning, _ = plan_cleaning(run, series.n_volumes, chosen)
    own = series.grid.voxels_of(scaffold.grid, voxels, run.to_template)
    inside = np.append(series.mask(run.mask), False)[own]
    # Volumes are read in file order, which the cache prefers, and put in label order at the end.
    read, order = np.unique(own[inside], return_inverse=True)
    with blame(run.source):
        sketch, patches = _stream_sketch(series, read, cleaning, length, options)
        sound, _ = without_artefacts(cleaning, patches, run, chosen)
        if sound is not cleaning:  # rare: worth a second reading
            sketch, _ = _stream_sketch(series, read, sound, length, options)
    result = np.zeros((len(voxels), sketch.shape[1]), np.float16)
    result[inside] = sketch.astype(np.float16)[order]
    return result


def _stream_sketch(
    series: Series, voxels: np.ndarray, cleaning: Cleaning, length: int, options: RegionOptions
) -> tuple[np.ndarray, np.ndarray]:
    """The sketch, and each volume's ``patch_means``."""
    sketched = cleaning.kept & (cleaning.kept.cumsum() <= _MAX_SKETCHED_VOLUMES)
    operator = _sketch_operator(replace(cleaning, kept=sketched), length, options.random_seed)
    sketch = np.zeros((len(voxels), len(operator)), np.float32)
    block, patches = np.empty((_BLOCK_VOLUMES, len(voxels)), np.float32), np.zeros((series.n_volumes, N_PATCHES))
    volumes = series.volumes(cleaning.kept, voxels, options.smoothing)
    with np.errstate(invalid="ignore", over="ignore"):
        for index, (time, volume) in enumerate(zip(np.flatnonzero(cleaning.kept), volumes, strict=True)):
            patches[time] = patch_means(volume)
            if not sketched[time]:
                continue
            if index == 0:
                origin = volume
            row = index % _BLOCK_VOLUMES
            np.subtract(volume, origin, out=block[row], casting="same_kind")
            if row == _BLOCK_VOLUMES - 1 or index == operator.shape[1] - 1:
                weights, values = operator[:, index - row : index + 1], block[: row + 1]
                # Adds to the sketch in place.
                scipy.linalg.blas.sgemm(1, weights, values.T, 1, sketch.T, trans_b=True, overwrite_c=True)
        sketch *= (np.sqrt(len(operator)) / np.maximum(np.linalg.norm(sketch, axis=1), 1e-30))[:, None]
    sketch[~np.isfinite(sketch.sum(axis=1))] = 0
    return sketch, patches


def _sketch_operator(cleaning: Cleaning, length: int, seed: int) -> np.ndarray:
    """Sketch values × kept volumes."""
    times = np.flatnonzero(cleaning.kept)
    impulses = np.zeros((len(cleaning.kept), len(times)), np.float32)
    impulses[times, np.arange(len(times))] = 1
    matrix = cleaning.apply(impulses)[times]
    matrix -= matrix.mean(axis=0)
    if len(times) <= length:
        return matrix.astype(np.float32)
    probes = np.random.default_rng(seed).standard_normal((len(times), length))
    return (np.linalg.qr(matrix @ probes)[0].T @ matrix).astype(np.float32)
