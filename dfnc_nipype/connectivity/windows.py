"""Tapered sliding-window connectivity.

Window ``i`` weighs the volumes by a box over ``i … i + width - 1`` convolved with a Gaussian.
Its weighted moments are therefore a running sum of per-volume products (the box), times a
banded matrix (the Gaussian).
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from dfnc_nipype.connectivity.window_kernels import advance_boxes, has_flat_region, standardise, to_fisher_z
from dfnc_nipype.core.edges import fisher_z, near_unit, real_array, upper_triangle
from dfnc_nipype.errors import InputError

MIN_WEIGHT_KEPT = 0.8
MIN_WIDTH = 3


_MAX_SIGMA_VOLUMES = 2000
_BAND_VOLUMES = 16
_BLOCK_VALUES = 1 << 24


def sliding_window_connectivity(
    signals: ArrayLike, tr: float, window: float = 44.0, taper_sigma: float = 6.0
) -> np.ndarray:
    """Fisher z of the weighted Pearson correlation between regions, in each window.

    Parameters
    ----------
    signals : array, volumes × regions
        Used as they are. A row that is NaN or masked is a censored volume, and weighs nothing.
    tr, window, taper_sigma : float
        Seconds. A ``taper_sigma`` of 0 gives a rectangular window.

    Returns
    -------
    float32 array, (volumes - round(window / tr) + 1) × edges
        A window that keeps under 80% of its weight, or in which a region is constant, is all NaN.
    """
    values = real_array(signals, "Signals", np.float64)
    run = RunWindows(near_unit(values) if values.ndim == 2 else values, tr, window, taper_sigma)
    if run.kept.size == run.n_windows:
        return run.compute(run.kept)
    result = np.full((run.n_windows, run.n_edges), np.nan, np.float32)
    result[run.kept] = run.compute(run.kept)
    return result


class RunWindows:
    """The windows of one run, computed on demand. ``kept`` numbers those that are not dropped."""

    def __init__(self, signals: ArrayLike, tr: float, window: float, taper_sigma: float) -> None:
        values = np.asarray(signals, dtype=np.float64)
        self._observed = _observed_volumes(values)
        self.tr = tr
        self.width = window_width(len(values), tr, window)
        self.n_windows = len(values) - self.width + 1
        self.n_edges = values.shape[1] * (values.shape[1] - 1) // 2
        self._gaussian = _gaussian(taper_sigma / tr)
        self._taper = np.convolve(np.ones(self.width), self._gaussian)

        # Zero rows at both ends stand for the weights that fall outside the run.
        self._radius = len(self._gaussian) // 2
        self._signals = np.zeros((len(values) + 2 * self._radius, values.shape[1]))
        standardise(np.ascontiguousarray(values), np.flatnonzero(self._observed), self._signals[self._radius :])
        self._present = np.pad(self._observed, self._radius).astype(np.float64)

        self._weight = np.correlate(self._present, self._taper)
        usable = usable_windows(self._observed, tr, window, taper_sigma)
        flat = has_flat_region(self._signals, self._present, len(self._taper))
        self.kept = np.flatnonzero(usable & ~flat)

    def compute(self, windows: np.ndarray) -> np.ndarray:
        """Windows × edges, for rising window numbers taken from ``kept``."""
        result = np.empty((len(windows), self.n_edges), np.float32)
        if not len(windows):
            return result
        offsets, signals = windows - windows[0], self._signals[windows[0] :]
        weights, fragile = self._weight[windows].astype(np.float32), np.empty(len(windows), bool)
        # Only the box sums that one band needs are held, in a ring that stays in the cache.
        total = np.zeros(self.n_edges + 2 * signals.shape[1])
        ring = np.zeros((len(self._gaussian) + _BAND_VOLUMES - 1, len(total)), np.float32)
        sums, done = np.empty((_BAND_VOLUMES, len(total)), np.float32), 0
        for rows, band in _bands(self._gaussian.tobytes(), offsets.tobytes()):
            needed = int(offsets[rows.stop - 1]) + len(self._taper)
            advance_boxes(signals, self.width, done, needed, total, ring)
            np.matmul(band, ring, out=sums[: len(band)])
            to_fisher_z(sums, weights[rows], result[rows], fragile[rows])
            done = needed
        for row in np.flatnonzero(fragile):
            result[row] = self._direct(windows[row])
        return result

    def blocks(self, windows: np.ndarray) -> Iterator[np.ndarray]:
        """The same as ``compute``, in pieces of bounded size."""
        size = max(_BLOCK_VALUES // self.n_edges, _BAND_VOLUMES)
        return (self.compute(windows[first : first + size]) for first in range(0, len(windows), size))

    def _direct(self, window: int) -> np.ndarray:
        volumes = slice(window, window + len(self._taper))
        weights = self._taper * self._present[volumes]
        centred = self._signals[volumes] - weights @ self._signals[volumes] / weights.sum()
        centred *= np.sqrt(weights)[:, None]
        centred /= np.linalg.norm(centred, axis=0)
        return fisher_z(upper_triangle(centred.T @ centred))


def window_width(n_volumes: int, tr: float, window: float) -> int:
    """The box's length in volumes, for a run that can hold it."""
    if not (0 < tr < np.inf and 0 < window < np.inf):
        raise InputError(f"tr and window must be positive seconds, not {tr} and {window}.")
    width = round(window / tr)
    if width < MIN_WIDTH:
        raise InputError(
            f"A window of {window:g} s holds {width} volumes at a TR of {tr:g} s, and needs {MIN_WIDTH}. "
            "Give both in seconds, or lengthen --window."
        )
    if n_volumes < width:
        raise InputError(
            f"The run has {n_volumes} volumes, shorter than the window ({width} volumes: {window:g} s "
            f"at a TR of {tr:g} s). Check the TR, or shorten --window."
        )
    return width


def usable_windows(observed: np.ndarray, tr: float, window: float, taper_sigma: float) -> np.ndarray:
    """For each window, whether censoring leaves it enough of its weight."""
    width = window_width(len(observed), tr, window)
    gaussian = _gaussian(taper_sigma / tr)
    taper = np.convolve(np.ones(width), gaussian)
    kept, possible = (
        np.correlate(np.pad(volumes, len(gaussian) // 2), taper) for volumes in (observed * 1.0, np.ones(len(observed)))
    )
    return kept >= (MIN_WEIGHT_KEPT - 1e-9) * possible


def _observed_volumes(values: np.ndarray) -> np.ndarray:
    if values.ndim != 2 or values.shape[1] < 2:
        raise InputError(f"Signals must be volumes × regions, with two regions or more, not {values.shape}.")
    observed = np.isfinite(values.sum(axis=1))
    broken = np.flatnonzero(~observed)[~np.isnan(values[~observed]).all(axis=1)]
    if broken.size:
        raise InputError(
            f"Volume {broken[0]} has NaN or infinite values in some regions. Remove those regions, "
            "or censor the volume by setting its whole row to NaN."
        )
    return observed


def _gaussian(sigma: float) -> np.ndarray:
    if not 0 <= sigma <= _MAX_SIGMA_VOLUMES:
        raise InputError(f"taper_sigma must be 0 or more seconds, and at most {_MAX_SIGMA_VOLUMES:,} volumes.")
    if sigma == 0:
        return np.ones(1)
    radius = np.ceil(3 * sigma)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return weights / weights.sum()


@lru_cache(maxsize=32)
def _bands(gaussian_bytes: bytes, offsets_bytes: bytes) -> list[tuple[slice, np.ndarray]]:
    """For each stretch of windows, its rows and the matrix that takes the ring of box sums to them."""
    gaussian, offsets = np.frombuffer(gaussian_bytes), np.frombuffer(offsets_bytes, np.int64)
    weights = np.pad(gaussian, (0, _BAND_VOLUMES - 1)).astype(np.float32)
    matrix = weights[(np.arange(len(weights)) - offsets[:, None]) % len(weights)]
    bounds = [0, *(np.flatnonzero(np.diff(offsets // _BAND_VOLUMES)) + 1).tolist(), len(offsets)]
    return [(slice(first, last), matrix[first:last]) for first, last in pairwise(bounds)]
