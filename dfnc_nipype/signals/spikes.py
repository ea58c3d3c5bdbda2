"""Volumes that no brain could have given: blank ones, frozen ones, and gross spikes."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

N_PATCHES = 100
SUSPECT_SCORE = 3.0  # which real volumes rarely pass. Those that do, and are kept, are traced into the states
_FROZEN_VOLUMES, _FLAT_VOLUMES = 3, 20
_BLOCK_SECONDS, _MIN_BLOCK_VOLUMES = 60.0, 20
_IQR_OF_NORMAL = 1.349


def is_blank(values: np.ndarray) -> np.ndarray:
    """Along the last axis, whether nothing is there but zeros and values that are not finite."""
    return ~(np.isfinite(values) & (values != 0)).any(axis=-1)


def frozen_volumes(signals: np.ndarray) -> np.ndarray:
    """Those in a stretch of three or more that are the same in all signals, as padding is however it was scaled."""
    repeats = ((signals[1:] == signals[:-1]) | np.isnan(signals[1:])).all(axis=1)
    stretches = np.cumsum(~np.append(False, repeats))
    return np.bincount(stretches)[stretches] >= _FROZEN_VOLUMES


def has_flat_stretch(signals: np.ndarray) -> np.ndarray:
    """For each signal, whether it keeps one value for 20 volumes. Filtering would make that stretch vary."""
    repeats, length = signals[1:] == signals[:-1], _FLAT_VOLUMES - 1
    flat = repeats.sum(axis=0) >= length
    if flat.any():
        flat[flat] = sliding_window_view(repeats[:, flat], length, axis=0).all(axis=2).any(axis=0)
    return flat


def patch_means(volume: np.ndarray) -> np.ndarray:
    """Means of stretches of voxels, which show spikes as regions would. Values that are not finite count as 0."""
    if not len(volume):
        return np.zeros(N_PATCHES)
    starts = np.arange(N_PATCHES) * len(volume) // N_PATCHES
    sums = np.add.reduceat(np.where(np.isfinite(volume), volume, 0), starts)
    return sums / np.maximum(np.diff(starts, append=len(volume)), 1)


def spike_scores(signals: np.ndarray, tr: float) -> np.ndarray:
    """Each volume's departure from its neighbours, in robust standard deviations: the root mean square over signals.

    The run is cut into blocks of a minute or more, so that drift does not count. A signal's spread is that of the
    block, but no less than its mean over the blocks, so that neither a lively stretch nor a quiet one gives spikes.
    """
    n_blocks = max(len(signals) // max(round(_BLOCK_SECONDS / tr), _MIN_BLOCK_VOLUMES), 1)
    blocks = np.array_split(signals[:, np.isfinite(signals).all(axis=0)], n_blocks)
    lower, medians, upper = np.stack([_quartiles(block) for block in blocks], axis=1)
    spreads = (upper - lower) / _IQR_OF_NORMAL
    varies = (spreads > 0).all(axis=0)
    if not varies.any():
        return np.zeros(len(signals))
    spreads = np.where(varies, np.maximum(spreads, spreads.mean(axis=0)), np.inf)
    departures = np.concatenate([(block - m) / s for block, m, s in zip(blocks, medians, spreads, strict=True)])
    return np.sqrt(np.einsum("tr,tr->t", departures, departures) / varies.sum())


def _quartiles(block: np.ndarray) -> np.ndarray:
    """The values nearest to each column's three quartiles. A tenth of the time of ``np.quantile``."""
    ranks = np.rint(np.array([0.25, 0.5, 0.75]) * (len(block) - 1)).astype(int)
    return np.sort(block, axis=0)[ranks]
