"""Tapered sliding-window connectivity.

Window ``i`` weighs the volumes by a box over ``i … i + width - 1`` convolved with a Gaussian.
Its weighted moments are therefore a running sum of per-volume products (the box), times a
banded matrix (the Gaussian). Edges are in ``numpy.triu_indices(n_regions, 1)`` order.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from dfnc_nipype.core.compiled import kernel
from dfnc_nipype.errors import InputError

MIN_WEIGHT_KEPT = 0.8
MIN_WIDTH = 3
MAX_CORRELATION = 1 - 1e-12

# Float32's error in z grows with (mean square / variance) / (1 - r²), and stays under 1e-4
# up to this value. Windows beyond it are computed directly in float64.
_FLOAT32_CONDITION = 120.0
_SMALLEST_SQUARE = 1e-4

_BAND_VOLUMES = 32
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
        _standardise(values, self._observed, self._signals[self._radius :])
        self._present = np.pad(self._observed, self._radius).astype(np.float64)

        self._weight = np.correlate(self._present, self._taper)
        usable = usable_windows(self._observed, tr, window, taper_sigma)
        flat = _has_flat_region(self._signals, self._present, len(self._taper))
        self.kept = np.flatnonzero(usable & ~flat)

    def compute(self, windows: np.ndarray) -> np.ndarray:
        """Windows × edges, for rising window numbers taken from ``kept``."""
        result = np.empty((len(windows), self.n_edges), np.float32)
        first = 0
        for block in self._split(windows):
            self._compute_block(block, result[first : first + len(block)])
            first += len(block)
        return result

    def blocks(self, windows: np.ndarray) -> Iterator[np.ndarray]:
        """The same as ``compute``, in pieces of bounded size."""
        return map(self.compute, self._split(windows))

    def _split(self, windows: np.ndarray) -> list[np.ndarray]:
        span = max(_BLOCK_VALUES // self.n_edges, _BAND_VOLUMES)
        return np.split(windows, np.flatnonzero(np.diff(windows // span)) + 1) if len(windows) else []

    def _compute_block(self, windows: np.ndarray, result: np.ndarray) -> None:
        offsets = windows - windows[0]
        signals = self._signals[windows[0] : windows[-1] + len(self._taper)]
        n_boxes = offsets[-1] + len(self._gaussian)
        n_regions = signals.shape[1]
        bands = _bands(self._gaussian.tobytes(), offsets.tobytes())

        moments = np.empty((len(windows), 2 * n_regions), np.float32)
        boxes = _box_moments(signals, self.width, n_boxes)
        for rows, columns, band in bands:
            np.matmul(band, boxes[columns], out=moments[rows])
        weight = self._weight[windows, None].astype(np.float32)
        mean, square = moments[:, :n_regions] / weight, moments[:, n_regions:] / weight
        variance = np.maximum(square - mean**2, 1e-20)
        largest_r2 = 1 - (np.maximum(square, _SMALLEST_SQUARE) / variance).max(axis=1) / _FLOAT32_CONDITION
        fragile = np.empty(len(windows), bool)
        scale = 1 / np.sqrt(variance)

        boxes = np.empty((n_boxes, self.n_edges), np.float32)
        _box_products(signals, self.width, boxes)
        mean *= scale
        scale /= np.sqrt(weight)
        for rows, columns, band in bands:
            z = result[rows]
            np.matmul(band, boxes[columns], out=z)
            _correlation_odds(z, mean[rows], scale[rows], largest_r2[rows], fragile[rows])
            _half_log(z.ravel())
        for row in np.flatnonzero(fragile):
            result[row] = self._direct(windows[row])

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
def _bands(gaussian_bytes: bytes, offsets_bytes: bytes) -> list[tuple[slice, slice, np.ndarray]]:
    """Dense pieces of the banded matrix that takes box sums to windows, with their rows and columns."""
    gaussian, offsets = np.frombuffer(gaussian_bytes), np.frombuffer(offsets_bytes, np.int64)
    shifted = sliding_window_view(np.pad(gaussian, _BAND_VOLUMES), len(gaussian) + _BAND_VOLUMES)[::-1]
    bounds = [0, *(np.flatnonzero(np.diff(offsets // _BAND_VOLUMES)) + 1), len(offsets)]
    bands = []
    for first, last in zip(bounds[:-1], bounds[1:], strict=True):
        shifts = offsets[first:last] - offsets[first]
        length = shifts[-1] + len(gaussian)
        band = shifted[shifts, :length].astype(np.float32)
        bands.append((slice(first, last), slice(offsets[first], offsets[first] + length), band))
    return bands


@kernel
def _standardise(values: np.ndarray, observed: np.ndarray, result: np.ndarray) -> None:
    """Centre and scale the observed rows in float64, so that a large mean costs no precision."""
    n_regions = values.shape[1]
    mean, square = np.zeros(n_regions), np.zeros(n_regions)
    rows = np.flatnonzero(observed)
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


@kernel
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
            flat[t - length + 1] = same_since.min() <= t - length + 1
    return flat


@kernel
def _box_moments(signals: np.ndarray, width: int, n_boxes: int) -> np.ndarray:
    """Running sums of the signals, then of their squares."""
    n_regions = signals.shape[1]
    boxes = np.empty((n_boxes, 2 * n_regions), np.float32)
    total, square = np.zeros(n_regions), np.zeros(n_regions)
    for t in range(n_boxes + width - 1):
        for i in range(n_regions):
            leaving = signals[t - width, i] if t >= width else 0.0
            total[i] += signals[t, i] - leaving
            square[i] += signals[t, i] ** 2 - leaving**2
            boxes[max(t - width + 1, 0), i] = total[i]
            boxes[max(t - width + 1, 0), n_regions + i] = square[i]
    return boxes


@kernel
def _box_products(signals: np.ndarray, width: int, boxes: np.ndarray) -> None:
    """Running sums of each pair's product, accumulated in float64."""
    # Unsigned indices spare the check for negative ones, which would stop the loop from vectorising.
    n_regions, one = np.uint64(signals.shape[1]), np.uint64(1)
    total, nothing = np.zeros(boxes.shape[1]), np.zeros(signals.shape[1])
    for t in range(len(boxes) + width - 1):
        entering = signals[t]
        leaving = signals[t - width] if t >= width else nothing
        box = boxes[max(t - width + 1, 0)]
        edge = np.uint64(0)
        for i in range(n_regions - one):
            new, old = entering[i], leaving[i]
            for j in range(n_regions - i - one):
                total[edge + j] += new * entering[i + one + j] - old * leaving[i + one + j]
            edge += n_regions - i - one
        for e in range(len(total)):
            box[e] = total[e]


@kernel
def _correlation_odds(
    sums: np.ndarray, mean: np.ndarray, scale: np.ndarray, largest_r2: np.ndarray, fragile: np.ndarray
) -> None:
    """Turn weighted sums of products into (1 + r) / (1 - r) in place, and mark extreme windows."""
    n_regions, one = np.uint64(mean.shape[1]), np.uint64(1)
    unit = np.float32(1)
    for w in range(len(sums)):
        row, m, s, limit = sums[w], mean[w], scale[w], largest_r2[w]
        edge = np.uint64(0)
        for i in range(n_regions - one):
            m_i, s_i = m[i], s[i]
            for j in range(n_regions - i - one):
                row[edge + j] = row[edge + j] * s_i * s[i + one + j] - m_i * m[i + one + j]
            edge += n_regions - i - one
        n_extreme = np.int32(0)
        for e in range(len(row)):
            extreme = row[e] * row[e] > limit
            n_extreme = np.int32(n_extreme + extreme)
            r = np.float32(0) if extreme else row[e]
            row[e] = (unit + r) / (unit - r)
        fragile[w] = n_extreme > 0


@kernel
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
