"""Tapered sliding-window connectivity.

Window ``i`` weighs the volumes by a box over ``i … i + width - 1`` convolved with a Gaussian.
Its weighted moments are therefore a running sum of per-volume products (the box), times a
banded matrix (the Gaussian). Edges are in ``numpy.triu_indices(n_regions, 1)`` order.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from dfnc_nipype.core.compiled import Kernel
from dfnc_nipype.errors import InputError

MIN_WEIGHT_KEPT = 0.8
MIN_WIDTH = 3
MAX_CORRELATION = 1 - 1e-12

# Float32's error in z grows with (mean square / variance) / (1 - r²), and stays under 1e-4
# up to this value. Windows beyond it are computed directly in float64.
_FLOAT32_CONDITION = 120.0
_SMALLEST_SQUARE = 1e-4

_BAND_VOLUMES = 16
_BLOCK_VALUES = 1 << 24


def sliding_window_connectivity(
    signals: ArrayLike, tr: float, window: float = 44.0, taper_sigma: float = 6.0
) -> np.ndarray:
    """Fisher z of the weighted Pearson correlation between regions, in each window.

    Parameters
    ----------
    signals : array, volumes × regions
        Used as they are. A row of NaN is a censored volume, and weighs nothing.
    tr, window, taper_sigma : float
        Seconds. A ``taper_sigma`` of 0 gives a rectangular window.

    Returns
    -------
    float32 array, (volumes - round(window / tr) + 1) × edges
        A window that keeps under 80% of its weight, or in which a region is constant, is all NaN.
    """
    run = RunWindows(signals, tr, window, taper_sigma)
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
        _standardise(np.ascontiguousarray(values), np.flatnonzero(self._observed), self._signals[self._radius :])
        self._present = np.pad(self._observed, self._radius).astype(np.float64)

        self._weight = np.correlate(self._present, self._taper)
        usable = usable_windows(self._observed, tr, window, taper_sigma)
        flat = _has_flat_region(self._signals, self._present, len(self._taper))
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
            _advance_boxes(signals, self.width, done, needed, total, ring)
            np.matmul(band, ring, out=sums[: len(band)])
            _to_fisher_z(sums, weights[rows], result[rows], fragile[rows])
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
    gaussian = _gaussian(taper_sigma / tr)
    taper = np.convolve(np.ones(window_width(len(observed), tr, window)), gaussian)
    kept, possible = (
        np.correlate(np.pad(volumes, len(gaussian) // 2), taper) for volumes in (observed * 1.0, np.ones(len(observed)))
    )
    return kept >= (MIN_WEIGHT_KEPT - 1e-9) * possible


def fisher_z(correlations: np.ndarray) -> np.ndarray:
    """Fisher's transform, finite even for identical signals."""
    return np.arctanh(np.clip(correlations, -MAX_CORRELATION, MAX_CORRELATION))


def upper_triangle(matrix: np.ndarray) -> np.ndarray:
    """A symmetric matrix as edges."""
    return matrix[_edge_indices(len(matrix))]


def edges_to_matrix(edges: np.ndarray, diagonal: float = np.nan) -> np.ndarray:
    """Edges as a symmetric matrix."""
    n_regions = round((1 + np.sqrt(1 + 8 * len(edges))) / 2)
    matrix = np.full((n_regions, n_regions), diagonal)
    matrix[_edge_indices(n_regions)] = matrix.T[_edge_indices(n_regions)] = edges
    return matrix


@lru_cache(maxsize=2)
def _edge_indices(n_regions: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(n_regions, 1)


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
    if not 0 <= sigma < np.inf:
        raise InputError("taper_sigma must be 0 or more seconds.")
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


@Kernel
def _standardise(values: np.ndarray, rows: np.ndarray, result: np.ndarray) -> None:
    """Centre and scale the observed rows in float64, so that a large mean costs no precision."""
    n_regions = values.shape[1]
    mean, square = np.zeros(n_regions), np.zeros(n_regions)
    for t in rows:
        for i in range(n_regions):
            mean[i] += values[t, i] / len(rows)
    for t in rows:
        for i in range(n_regions):
            square[i] += (values[t, i] - mean[i]) ** 2
    for i in range(n_regions):
        square[i] = np.sqrt(len(rows) / square[i]) if square[i] > 0 else 0.0
    for t in rows:
        for i in range(n_regions):
            result[t, i] = (values[t, i] - mean[i]) * square[i]


@Kernel
def _has_flat_region(signals: np.ndarray, present: np.ndarray, length: int) -> np.ndarray:
    """For each window, whether some region has one value at all of its observed volumes."""
    flat = np.zeros(len(signals) - length + 1, np.bool_)
    same_since = np.zeros(signals.shape[1], np.int64)
    previous = -1
    for t in range(len(signals)):
        if present[t]:
            if previous >= 0:
                for i in range(signals.shape[1]):
                    same_since[i] = same_since[i] if signals[t, i] == signals[previous, i] else previous + 1
            previous = t
        if t >= length - 1:
            flat[t - length + 1] = min(same_since) <= t - length + 1
    return flat


@Kernel
def _advance_boxes(signals: np.ndarray, width: int, first: int, last: int, total: np.ndarray, ring: np.ndarray) -> None:
    """Move the box over some volumes. Its float64 sums are of each pair's product, each signal, and each square."""
    # Unsigned indices spare the check for negative ones, which would stop the loop from vectorising.
    n_regions, one = np.uint64(signals.shape[1]), np.uint64(1)
    nothing = np.zeros(signals.shape[1])
    for t in range(first, last):
        entering = signals[t]
        leaving = signals[t - width] if t >= width else nothing
        edge = np.uint64(0)
        for i in range(n_regions - one):
            new, old = entering[i], leaving[i]
            for j in range(n_regions - i - one):
                total[edge + j] += new * entering[i + one + j] - old * leaving[i + one + j]
            edge += n_regions - i - one
        for i in range(n_regions):
            total[edge + i] += entering[i] - leaving[i]
            total[edge + n_regions + i] += entering[i] ** 2 - leaving[i] ** 2
        if t >= width - 1:
            box = ring[(t - width + 1) % len(ring)]
            for e in range(len(total)):
                box[e] = total[e]


@Kernel
def _to_fisher_z(sums: np.ndarray, weights: np.ndarray, result: np.ndarray, fragile: np.ndarray) -> None:
    """From the windows' weighted sums to z, marking the windows that float32 cannot be trusted with."""
    n_edges, single = result.shape[1], np.float32
    n_regions, one = np.uint64((sums.shape[1] - n_edges) // 2), np.uint64(1)
    mean, scale, condition = np.empty(n_regions, single), np.empty(n_regions, single), np.empty(n_regions, single)
    for w in range(len(result)):
        products, firsts, seconds = sums[w], sums[w, n_edges:], sums[w, n_edges + len(mean) :]
        row, share = result[w], single(1) / weights[w]
        for i in range(n_regions):
            variance = max(seconds[i] * share - (firsts[i] * share) ** 2, single(1e-20))
            condition[i] = max(seconds[i] * share, single(_SMALLEST_SQUARE)) / variance
            scale[i] = single(1) / np.sqrt(variance)
            mean[i] = firsts[i] * share * scale[i]
        edge = np.uint64(0)
        for i in range(n_regions - one):
            own_mean, own_scale = mean[i], scale[i] * share
            for j in range(n_regions - i - one):
                row[edge + j] = products[edge + j] * own_scale * scale[i + one + j] - own_mean * mean[i + one + j]
            edge += n_regions - i - one
        largest_r2, n_extreme = single(1 - max(condition) / _FLOAT32_CONDITION), np.int32(0)
        for e in range(n_edges):
            extreme = row[e] * row[e] > largest_r2
            n_extreme = np.int32(n_extreme + extreme)
            r = single(0) if extreme else row[e]
            row[e] = (single(1) + r) / (single(1) - r)
        _half_log(row)
        fragile[w] = n_extreme > 0


@Kernel
def _half_log(values: np.ndarray) -> None:
    """``log(x) / 2`` in place, to 1e-7, for positive float32. NumPy's logarithm took a third of the time."""
    single = np.float32
    for i in range(len(values)):
        # x = mantissa · 2^exponent with the mantissa in [√½, √2), where the series of atanh converges fast.
        bits = single(values[i]).view(np.int32)
        exponent = np.int32(np.int32(bits - 0x3F3504F3) >> 23)
        mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
        s = (mantissa - single(1)) / (mantissa + single(1))
        series = s + s**3 * (single(1 / 3) + s * s * (single(1 / 5) + s * s * single(1 / 7)))
        values[i] = series + single(exponent) * single(np.log(2) / 2)
