"""Error rates by simulation: of the choice of K, and of the test against surrogates."""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy import signal, stats
from threadpoolctl import threadpool_limits

from benchmarks.measure import publish
from dfnc_nipype import TwoStepKMeans, sliding_window_connectivity
from dfnc_nipype.connectivity.windows import RunWindows
from dfnc_nipype.core import simulation
from dfnc_nipype.signals.cleaning import Cleaning
from dfnc_nipype.statistics.surrogates import WINDOW_STEPS, phase_randomise, within_run_variance_explained

TR = 2.0
N_COHORTS = int(os.environ.get("DFNC_COHORTS", 300))


def repeat(function, count, *arguments):
    with ProcessPoolExecutor(2, initializer=threadpool_limits, initargs=(1,)) as workers:
        return np.array(list(workers.map(partial(function, *arguments), range(1000, 1000 + count))))


def rate(hits):
    low, high = stats.binomtest(int(hits.sum()), len(hits)).proportion_ci()
    return f"{hits.mean():.1%} ({100 * low:.1f} to {100 * high:.1f})"


def run(loadings, rng, n_volumes=200, censored=0.0, static=0.0):
    """Cleaned, autocorrelated signals, censored in bursts of up to five. ``static`` scales two sources of their own."""
    sequence = simulation.state_sequence(n_volumes, 100 / TR, np.ones(len(loadings)), rng)
    signals = simulation.switching_signals(loadings + 0.2 * rng.standard_normal(loadings.shape[1:]), sequence, rng, 0.5)
    kept = np.repeat(rng.random(n_volumes) >= censored, rng.integers(1, 6))[:n_volumes]
    if static:
        signals += static * rng.standard_normal((n_volumes, 2)) @ rng.standard_normal((2, signals.shape[1]))
    return Cleaning(kept, TR, 1 / 44, 0.15).apply(signal.lfilter([1], [1, -0.4], signals, axis=0))


def chosen_k(k, seed):
    rng = np.random.default_rng(seed)
    loadings = simulation.state_loadings(k, rng.integers(15, 40), rng)
    windows = [sliding_window_connectivity(run(loadings, rng, 300), TR) for _ in range(rng.integers(12, 40))]
    refined, plain = (TwoStepKMeans(refine=refine, random_state=0).fit(windows) for refine in (True, False))
    return refined.n_states_ == k, refined.clear_elbow_, plain.n_states_ == k


def null_rejects(n_states, censored, static, seed):
    rng = np.random.default_rng(seed)
    loadings, values = simulation.state_loadings(n_states, 8, rng), []
    cohort = [run(loadings, rng, 150, censored, static) for _ in range(12)]
    for number in range(20):
        runs = (RunWindows(phase_randomise(one, rng) if number else one, TR, 44, 6) for one in cohort)
        values.append(within_run_variance_explained(runs, 4, 44 / WINDOW_STEPS, 0, 0))
    return values[0] > max(values[1:])


def elbow():
    rows = []
    for k in range(1, 9):
        found = repeat(chosen_k, 10, k).sum(axis=0)
        rows.append((k, found[0], found[1], found[2]) if k > 1 else ("none", "", found[1], ""))
    publish("elbow", ("Planted states", "K found", "Elbow called clear", "K found with `--no-refine`"), rows)


def surrogates():
    rows = [
        (
            f"{'Stationary' if n_states == 1 else '**Switching**'}, {censored:.0%} censored",
            *(rate(repeat(null_rejects, N_COHORTS, n_states, censored, static)) for static in (0, 1)),
        )
        for n_states in (1, 3)
        for censored in (0, 0.2)
    ]
    publish("null-level", ("Signals", "People alike", "People unlike"), rows)
