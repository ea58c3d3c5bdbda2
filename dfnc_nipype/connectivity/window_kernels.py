"""The compiled loops of ``windows``."""

import numpy as np

from dfnc_nipype.core.compiled import Kernel

# Float32's error in z grows with (mean square / variance) / (1 - r²), and stays under 1e-4
# up to this value. Windows beyond it are computed directly in float64.
_FLOAT32_CONDITION = 120.0
_SMALLEST_SQUARE = 1e-4


@Kernel
def standardise(values: np.ndarray, rows: np.ndarray, result: np.ndarray) -> None:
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
def has_flat_region(signals: np.ndarray, present: np.ndarray, length: int) -> np.ndarray:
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
def advance_boxes(signals: np.ndarray, width: int, first: int, last: int, total: np.ndarray, ring: np.ndarray) -> None:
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
                total[edge + j] = total[edge + j] + new * entering[i + one + j] - old * leaving[i + one + j]
            edge += n_regions - i - one
        for i in range(n_regions):
            total[edge + i] += entering[i] - leaving[i]
            total[edge + n_regions + i] += entering[i] ** 2 - leaving[i] ** 2
        if t >= width - 1:
            box = ring[(t - width + 1) % len(ring)]
            for e in range(len(total)):
                box[e] = total[e]


@Kernel
def to_fisher_z(sums: np.ndarray, weights: np.ndarray, result: np.ndarray, fragile: np.ndarray) -> None:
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
            n_extreme = np.int32(n_extreme + (row[e] * row[e] > largest_r2))
            row[e] = _atanh(row[e])
        fragile[w] = n_extreme > 0


@Kernel
def _atanh(r: np.float32) -> np.float32:
    """To 2e-7 for |r| < 1, in a form that vectorises. NumPy's took a third of the time."""
    single = np.float32
    above, below = single(single(1) + r), single(single(1) - r)
    # Scaling by the nearest power of two, read from the bits, leaves a ratio for which the series converges fast.
    exponent = np.int32(np.int32(above.view(np.int32) - below.view(np.int32) + (1 << 22)) >> 23)
    scaled = np.int32(below.view(np.int32) + (exponent << 23)).view(np.float32)
    s = (above - scaled) / (above + scaled)
    series = s + s**3 * (single(1 / 3) + s * s * (single(1 / 5) + s * s * single(1 / 7)))
    return series + single(exponent) * single(np.log(2) / 2)
