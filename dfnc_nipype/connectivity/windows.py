"""Tapered sliding-window connectivity.

Window ``i`` weighs the volumes by a box over ``i … i + width - 1`` convolved with a Gaussian.
Its weighted moments are therefore a running sum of per-volume products (the box), times a
banded matrix (the Gaussian).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from dfnc_nipype.connectivity.base import FISHER_Z, Connectivity, Features, Timing
from dfnc_nipype.connectivity.window_kernels import advance_boxes, has_flat_region, standardise, to_fisher_z
from dfnc_nipype.core.edges import fisher_z, near_unit, real_array, upper_triangle
from dfnc_nipype.errors import InputError

MIN_WEIGHT_KEPT = 0.8
MIN_WIDTH = 3
_MAX_SIGMA_VOLUMES = 2000
_BAND_VOLUMES = 16
_BLOCK_VALUES = 1 << 24
_MAX_TRS_TOLD = 4


@dataclass(frozen=True, kw_only=True)
class SlidingWindows(Connectivity):
    features = Features("edges", FISHER_Z)
    window: float
    taper_sigma: float

    @property
    def seconds(self) -> float:
        return self.window

    def timing(self, n_volumes: int, tr: float) -> Timing:
        width = window_width(n_volumes, tr, self.window)
        return Timing(n_volumes - width + 1, width)

    def count(self, observed: np.ndarray, tr: float) -> int:
        if n_windows := int(usable_windows(observed, tr, self.window, self.taper_sigma).sum()):
            return n_windows
        raise InputError(
            f"no window keeps {MIN_WEIGHT_KEPT:.0%} of its weight, with {(~observed).sum()} of {len(observed)} volumes"
            " censored. Raise --fd-thresh."
        )

    def _frames(self, signals: np.ndarray, tr: float) -> "RunWindows":
        return RunWindows(signals, tr, self.window, self.taper_sigma)

    def _describe(self, trs: Sequence[float]) -> Iterator[str]:
        widths = [round(self.window / tr) for tr in trs]
        boxes = [
            f"{width} volumes, or {width * tr:.4g} s, at a TR of {tr:g} s"
            for width, tr in zip(widths, trs, strict=True)
        ]
        if len(boxes) > _MAX_TRS_TOLD:
            lengths = np.multiply(widths, trs)
            boxes = [f"{lengths.min():.4g} to {lengths.max():.4g} s, at TRs of {min(trs):g} to {max(trs):g} s"]
        taper = f"; convolved with a Gaussian of σ = {self.taper_sigma:g} s" if self.taper_sigma else ""
        yield (
            "Connectivity was the Fisher z of the weighted Pearson correlation in a sliding window (a box of"
            f" {', and of '.join(boxes)}{taper}; a step of one volume; Allen et al. 2014). Windows that kept under"
            f" {MIN_WEIGHT_KEPT:.0%} of their weight, or in which a region was constant, were dropped."
        )


def sliding_window_connectivity(
    signals: ArrayLike, tr: float, window: float = 44.0, taper_sigma: float = 6.0
) -> np.ndarray:
    """Fisher z of the weighted Pearson correlation between regions, in each window.

    Parameters
    ----------
    signals : array-like of shape (n_volumes, n_regions)
        Used as they are. A row that is NaN or masked is a censored volume, and weighs nothing.
    tr : float
        Seconds between volumes.
    window : float, default=44.0
        Length of a window's box, in seconds.
    taper_sigma : float, default=6.0
        Seconds of the Gaussian that the box is convolved with. 0 gives a rectangular window.

    Returns
    -------
    windows : ndarray of shape (n_volumes - round(window / tr) + 1, n_edges), float32
        Edges are in ``numpy.triu_indices(n_regions, 1)`` order. A window that keeps under 80% of
        its weight, or in which a region is constant, is all NaN.

    Examples
    --------
    >>> import numpy as np
    >>> from dfnc_nipype import sliding_window_connectivity
    >>> signals = np.random.default_rng(0).standard_normal((100, 5))
    >>> sliding_window_connectivity(signals, tr=2, window=44).shape
    (79, 10)
    """
    values = real_array(signals, "Signals", np.float64)
    run = RunWindows(near_unit(values) if values.ndim == 2 else values, tr, window, taper_sigma)
    if run.kept.size == run.n_frames:
        return run.compute(run.kept)
    result = np.full((run.n_frames, run.n_features), np.nan, np.float32)
    result[run.kept] = run.compute(run.kept)
    return result


class RunWindows:
    """The ``Frames`` of one run, computed on demand."""

    def __init__(self, signals: ArrayLike, tr: float, window: float, taper_sigma: float) -> None:
        values = np.asarray(signals, dtype=np.float64)
        self._observed = _observed_volumes(values)
        self.tr = tr
        self.width = window_width(len(values), tr, window)
        self.n_frames = len(values) - self.width + 1
        self.n_features = values.shape[1] * (values.shape[1] - 1) // 2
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

    def compute(self, frames: np.ndarray) -> np.ndarray:
        """Windows × edges, for rising window numbers taken from ``kept``."""
        result = np.empty((len(frames), self.n_features), np.float32)
        if not len(frames):
            return result
        offsets, signals = frames - frames[0], self._signals[frames[0] :]
        weights, fragile = self._weight[frames].astype(np.float32), np.empty(len(frames), bool)
        # Only the box sums that one band needs are held, in a ring that stays in the cache.
        total = np.zeros(self.n_features + 2 * signals.shape[1])
        ring = np.zeros((len(self._gaussian) + _BAND_VOLUMES - 1, len(total)), np.float32)
        sums, done = np.empty((_BAND_VOLUMES, len(total)), np.float32), 0
        for rows, band in _bands(self._gaussian.tobytes(), offsets.tobytes()):
            needed = int(offsets[rows.stop - 1]) + len(self._taper)
            advance_boxes(signals, self.width, done, needed, total, ring)
            np.matmul(band, ring, out=sums[: len(band)])
            to_fisher_z(sums, weights[rows], result[rows], fragile[rows])
            done = needed
        for row in np.flatnonzero(fragile):
            result[row] = self._direct(frames[row])
        return result

    def blocks(self, frames: np.ndarray) -> Iterator[np.ndarray]:
        """The same as ``compute``, in pieces of bounded size."""
        size = max(_BLOCK_VALUES // self.n_features, _BAND_VOLUMES)
        return (self.compute(frames[first : first + size]) for first in range(0, len(frames), size))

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
