"""Stationary surrogates of a run, and the statistic by which states are compared with theirs."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import scipy

from dfnc_nipype.connectivity.frames import Frames, thinned
from dfnc_nipype.core.sampling import systematic_sample
from dfnc_nipype.core.search import Search

WINDOW_STEPS = 8  # the statistic looks at this many windows, or more, in the length of one
_SPECTRUM_FLOOR = 0.01
_LAG_SHARE = 0.25
_N_STARTS = 10


def phase_randomise(signals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Signals with the same spectra, correlations and censored rows, and no other structure in time."""
    kept = ~np.isnan(signals[:, 0])
    span = slice(kept.argmax(), len(kept) - kept[::-1].argmax())
    values = signals[span] - signals[kept].mean(axis=0, dtype=np.float64)
    gaps = ~kept[span]
    spectrum = scipy.fft.rfft(_fill_gaps(values, gaps, rng) if gaps.any() else values, axis=0)
    # One phase for all regions keeps their cross-spectra. The mean and the Nyquist term must stay real.
    spectrum[1 : (len(values) + 1) // 2] *= np.exp(2j * np.pi * rng.random(((len(values) - 1) // 2, 1)))
    result = np.full(signals.shape, np.nan)
    shuffled = scipy.fft.irfft(spectrum, len(values), axis=0)[~gaps]
    result[kept] = _recolour(shuffled, values[~gaps]) if gaps.any() else shuffled
    return result


def _fill_gaps(values: np.ndarray, gaps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw the censored volumes, given the others, from a Gaussian process with the run's spectrum and covariance.

    Interpolation would make the surrogates smoother than the run, and their windows noisier.
    """
    n, missing = len(values), np.flatnonzero(gaps)
    filled = np.where(gaps[:, None], 0, values)
    power = (np.abs(scipy.fft.rfft(filled / np.linalg.norm(filled, axis=0), axis=0)) ** 2).mean(axis=1)
    n_pairs = scipy.fft.irfft(np.abs(scipy.fft.rfft(~gaps * 1.0)) ** 2, n)
    lags = np.minimum(np.arange(n), n - np.arange(n))
    taper = np.exp(-0.5 * (3 * lags / (_LAG_SHARE * n)) ** 2)
    autocovariance = taper * scipy.fft.irfft(power, n) / np.maximum(n_pairs, 0.1 * n_pairs[0])
    precision = 1 / np.maximum(scipy.fft.rfft(autocovariance / autocovariance[0]).real, _SPECTRUM_FLOOR)

    factor = scipy.linalg.cholesky(scipy.fft.irfft(precision, n)[missing[:, None] - missing])
    pull = scipy.fft.irfft(precision[:, None] * scipy.fft.rfft(filled, axis=0), n, axis=0)[missing]
    noise = rng.standard_normal((len(missing), n)) @ filled / np.sqrt(n - len(missing))
    filled[missing] = scipy.linalg.solve_triangular(
        factor, noise - scipy.linalg.solve_triangular(factor, pull, trans="T")
    )
    return filled


def _recolour(values: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The matrix nearest to ``values`` that has the covariance of ``target``."""
    scale = np.linalg.norm(target, axis=0)
    variances, directions = np.linalg.eigh(target.T @ target / np.outer(scale, scale))
    real = variances > 1e-10 * variances[-1]
    colouring = directions[:, real] * np.sqrt(variances[real])
    left, _, right = np.linalg.svd((values - values.mean(axis=0)) / scale @ colouring, full_matrices=False)
    return left @ right @ colouring.T * scale


def within_run_variance_explained(
    runs: Iterable[Frames], n_states: int, step: float, sample_step: float, seed: int
) -> float:
    """How much states explain of the departures from their runs' means, of windows ``step`` seconds apart.

    Surrogates keep each run's static connectivity. Left in, it would decide the states wherever people differ much.
    """
    rng, weights = np.random.default_rng(seed), []

    def departures() -> Iterator[np.ndarray]:
        for run in runs:
            windows, weight = thinned(run, step)
            if len(windows):
                points = run.compute(windows)
                rows = systematic_sample(np.full(len(windows), weight), sample_step, rng.random())
                weights.append(np.full(len(rows), max(weight, sample_step)))
                yield points[rows] - points.mean(axis=0)

    points = np.concatenate(list(departures()))
    search = Search(points, np.concatenate(weights), seed)
    total = search.weights @ np.einsum("we,we->w", points, points)
    return float(1 - search.best(n_states, _N_STARTS).inertia / total) if total else np.nan


def rank_among_surrogates(observed: float, surrogates: Sequence[float]) -> pd.DataFrame:
    """The table of the test."""
    p = (1 + np.greater_equal(surrogates, observed).sum()) / (1 + len(surrogates))
    row = {
        "measure": "within_run_variance_explained",
        "observed": observed,
        "surrogate_min": np.min(surrogates),
        "surrogate_mean": np.mean(surrogates),
        "surrogate_max": np.max(surrogates),
        "n_surrogates": len(surrogates),
        "p": np.nan if np.isnan(observed) else p,
    }
    return pd.DataFrame([row])
