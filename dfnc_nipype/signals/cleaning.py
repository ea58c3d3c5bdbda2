"""Censoring, filtering and confound regression of signals."""

from dataclasses import dataclass

import numpy as np
import scipy

FILTER_ORDER = 5


@dataclass(frozen=True)
class Cleaning:
    """One run's linear cleaning. A cut-off of 0 turns that filter off.

    Censored volumes are replaced by interpolation before anything else, so their values cannot
    reach the result. Confounds are interpolated and filtered as the signals are, and then
    regressed out over the kept volumes.
    """

    kept: np.ndarray
    tr: float
    high_pass: float = 0.0
    low_pass: float = 0.0
    confounds: np.ndarray | None = None

    @property
    def n_regressors(self) -> int:
        return 0 if self.confounds is None else self.confounds.shape[1]

    @property
    def applied_low_pass(self) -> float:
        """The low-pass, or 0 if the TR leaves nothing above it."""
        return self.low_pass if self.low_pass < 0.5 / self.tr else 0.0

    @property
    def band_share(self) -> float:
        """Of all frequencies, those that the filters pass."""
        nyquist = 0.5 / self.tr
        return ((self.applied_low_pass or nyquist) - self.high_pass) / nyquist

    @property
    def degrees_of_freedom(self) -> float:
        """Independent values left in a cleaned signal."""
        return float(self.kept.sum() * self.band_share - self.n_regressors)

    def apply(self, signals: np.ndarray) -> np.ndarray:
        """Cleaned volumes × signals, with NaN at censored volumes."""
        values = self._filter(np.asarray(signals[self.kept], np.float64))
        if self.confounds is not None and self.n_regressors:
            basis = self._confound_basis(self.confounds[self.kept])
            values = values - values.mean(axis=0)
            values -= basis @ (basis.T @ values)
        result = np.full(signals.shape, np.nan)
        result[self.kept] = values
        return result

    def _confound_basis(self, confounds: np.ndarray) -> np.ndarray:
        varying = confounds[:, np.ptp(confounds, axis=0) > 0]
        filtered = self._filter((varying - varying.mean(axis=0)) / varying.std(axis=0))
        basis, sizes, _ = np.linalg.svd(filtered - filtered.mean(axis=0), full_matrices=False)
        return basis[:, sizes > 1e-8 * np.sqrt(len(basis))]

    def _filter(self, values: np.ndarray) -> np.ndarray:
        """Zero-phase Butterworth filter of the kept volumes, with the run mirrored at its ends.

        By the cosine transform, which mirrors. SciPy's ``sosfiltfilt`` on a mirrored run takes over ten times as long.
        """
        low_pass = self.applied_low_pass
        if not (self.high_pass or low_pass):
            return values
        times = np.flatnonzero(self.kept)
        times -= times[0]
        if self.high_pass:
            ramp = (times - times.mean()) / np.linalg.norm(times - times.mean())
            values = values - values.mean(axis=0)
            values -= np.outer(ramp, ramp @ values)
        filled = _interpolate(values, times)
        length = len(filled)
        # Mirroring by a few periods more reaches a length whose transform is fast.
        if (fast := scipy.fft.next_fast_len(length, real=True)) > length:
            period = 1 / (self.high_pass or low_pass) / self.tr
            fast = scipy.fft.next_fast_len(length + int(min(4 * period, length)), real=True)
            filled = np.pad(filled, ((0, fast - length), (0, 0)), mode="symmetric")
        spectrum = scipy.fft.dct(filled, axis=0)
        spectrum *= _butterworth_gain(fast, self.high_pass * self.tr, low_pass * self.tr)[:, None]
        return scipy.fft.idct(spectrum, axis=0, overwrite_x=True)[times]


def _interpolate(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Values at every volume from 0 to the last of ``times``, linear across the gaps."""
    if len(times) == times[-1] + 1:
        return values
    position = np.interp(np.arange(times[-1] + 1), times, np.arange(len(times)))
    before = position.astype(int)
    share = (position - before)[:, None]
    return (1 - share) * values[before] + share * values[np.minimum(before + 1, len(times) - 1)]


def _butterworth_gain(length: int, high_pass: float, low_pass: float) -> np.ndarray:
    """Gain of a forward and backward pass at each cosine frequency. Cut-offs are in cycles per volume."""
    warped = np.maximum(np.tan(np.pi * np.arange(length) / (2 * length)), 1e-12)
    low, high = np.tan(np.pi * high_pass), np.tan(np.pi * low_pass)
    distance = (warped - low * high / warped) / (high - low) if low_pass else low / warped
    return 1 / (1 + distance ** (2 * FILTER_ORDER))
