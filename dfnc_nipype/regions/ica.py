"""Spatially constrained ICA (MOO-ICAR, as in NeuroMark), for all of a template's components at once."""

import numpy as np

from dfnc_nipype.errors import InputError

_GAUSSIAN_LOG_COSH = 0.3745672075
_MAX_TRIALS = 100
_SUFFICIENT_GAIN = 0.02
_SMALLEST_MOVE = 1e-5
_RANK_TOLERANCE = 1e-12  # of the largest eigenvalue; float32 rounding lies below
_BLOCK_VOXELS = 4096


def constrained_ica(data: np.ndarray, template: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Time courses (volumes × components) and maps (components × voxels).

    ``data`` is float32 volumes × voxels, and is overwritten. ``template`` is components × voxels.
    Each map maximises the mean of its negentropy, scaled, and its likeness to the template's.
    """
    if (flat := np.flatnonzero(np.ptp(template, axis=1) == 0)).size:
        raise InputError(
            f"Template component {flat[0] + 1} is empty within the brain mask. Check the template's space."
        )
    whitened, colouring = _whiten(data)
    template = (template - template.mean(axis=1, keepdims=True)) / template.std(axis=1, keepdims=True)
    likeness = (template.astype(np.float32) @ whitened.T).astype(np.float64) / whitened.shape[1]
    weights = _unit(likeness)

    excess, slope = _non_gaussianity(weights, whitened)
    scale = np.tan(np.pi / 2 * np.minimum((weights * likeness).sum(axis=1), 1 - 1e-9)) / excess**2

    def objective(
        rows: np.ndarray, at: np.ndarray, excess: np.ndarray, slope: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        scaled = scale[rows] * excess**2
        value = np.arctan(scaled) / np.pi + (at * likeness[rows]).sum(axis=1) / 2
        return value, (2 / np.pi * scale[rows] * excess / (1 + scaled**2))[:, None] * slope + likeness[rows] / 2

    active, step, last_trial = np.arange(len(weights)), np.ones(len(weights)), weights.copy()
    value, gradient = objective(active, weights, excess, slope)
    for _ in range(_MAX_TRIALS):
        trial = last_trial[active] = _unit(weights[active] + step[active, None] * _unit(gradient[active]))
        trial_value, trial_gradient = objective(active, trial, *_non_gaussianity(trial, whitened))
        accepted = trial_value - value[active] > _SUFFICIENT_GAIN * step[active] * np.linalg.norm(
            gradient[active], axis=1
        )
        moving = ((trial - weights[active]) ** 2).sum(axis=1) >= _SMALLEST_MOVE
        rows = active[accepted]
        weights[rows], value[rows], gradient[rows] = trial[accepted], trial_value[accepted], trial_gradient[accepted]
        step[active[~accepted]] /= 2
        if not (active := active[moving]).size:
            break
    return colouring @ last_trial.T, last_trial.astype(np.float32) @ whitened


def _whiten(data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whitened rows, in the memory of ``data``, and the matrix that takes them back to volumes."""
    means = data.mean(axis=1, keepdims=True, dtype=np.float64)
    covariance = np.zeros((len(data), len(data)))
    for voxels in _blocks(data):
        block = data[:, voxels] - means
        covariance += block @ block.T / data.shape[1]
    variances, directions = np.linalg.eigh(covariance)
    if variances[-1] <= 0:
        raise InputError("The image is constant within the brain mask.")
    real = variances > _RANK_TOLERANCE * variances[-1]
    whitening = (directions[:, real] / np.sqrt(variances[real])).T
    for voxels in _blocks(data):
        data[: len(whitening), voxels] = whitening @ (data[:, voxels] - means)
    return data[: len(whitening)], directions[:, real] * np.sqrt(variances[real])


def _non_gaussianity(weights: np.ndarray, whitened: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each map's mean log cosh less a Gaussian's, and its gradient."""
    total, slope, single = np.zeros(len(weights)), np.zeros(weights.shape), weights.astype(np.float32)
    for voxels in _blocks(whitened):
        maps = single @ whitened[:, voxels]
        size = np.abs(maps)
        decay = np.exp(-2 * size)
        total += (size + np.log(1 + decay)).sum(axis=1)
        slope += np.copysign((1 - decay) / (1 + decay), maps) @ whitened[:, voxels].T
    return total / whitened.shape[1] - np.log(2) - _GAUSSIAN_LOG_COSH, slope / whitened.shape[1]


def _blocks(data: np.ndarray) -> list[slice]:
    return [slice(first, first + _BLOCK_VOXELS) for first in range(0, data.shape[1], _BLOCK_VOXELS)]


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
