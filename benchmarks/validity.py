"""Error rates by simulation: of the choice of K, of the group tests, and of the test against surrogates."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy import signal, stats
from threadpoolctl import threadpool_limits

from benchmarks.measure import publish
from dfnc_nipype import TwoStepKMeans, sliding_window_connectivity
from dfnc_nipype.core import measures, simulation, states
from dfnc_nipype.core.batches import Clustering, plan_budget
from dfnc_nipype.core.cleaning import Cleaning
from dfnc_nipype.core.statistics import Design, permutation_test
from dfnc_nipype.core.surrogates import phase_randomise, state_evidence
from dfnc_nipype.core.windows import RunWindows

TR = 2.0


def repeat(function, count, *arguments):
    with ProcessPoolExecutor(2, initializer=threadpool_limits, initargs=(1,)) as workers:
        return np.array(list(workers.map(partial(function, *arguments), range(1000, 1000 + count))))


def rate(hits):
    low, high = stats.binomtest(int(hits.sum()), len(hits)).proportion_ci()
    return f"{hits.mean():.1%} ({low:.1%} to {high:.1%})", len(hits)


def run(loadings, rng, n_volumes=200, censored=0.0, preference=1.0, coupling=0.5):
    """Cleaned, autocorrelated signals with a static pattern of their own, censored in bursts of up to five."""
    sequence = simulation.state_sequence(n_volumes, 100 / TR, np.append(preference, np.ones(len(loadings) - 1)), rng)
    signals = simulation.switching_signals(
        loadings + 0.2 * rng.standard_normal(loadings.shape[1:]), sequence, rng, coupling
    )
    kept = np.repeat(rng.random(n_volumes) >= censored, rng.integers(1, 6))[:n_volumes]
    return Cleaning(kept, TR, 1 / 44, 0.15).apply(signal.lfilter([1], [1, -0.4], signals, axis=0))


def chosen_k(k, seed):
    rng = np.random.default_rng(seed)
    loadings = simulation.state_loadings(k, rng.integers(15, 40), rng)
    windows = [sliding_window_connectivity(run(loadings, rng, 300), TR) for _ in range(rng.integers(12, 40))]
    refined, plain = (TwoStepKMeans(refine=refine, random_state=0).fit(windows) for refine in (True, False))
    return refined.n_states_ == k, refined.clear_elbow_, plain.n_states_ == k


def contrast_rejects(case, seed):
    rng, group = np.random.default_rng(seed), np.arange(40) < 16
    loadings, age = simulation.state_loadings(3, 10, rng), rng.standard_normal(40) + (case == "covariate") * group
    preference = np.exp(0.25 * age * (case == "covariate") + 0.9 * group * (case == "effect"))
    censored = rng.uniform(0, 0.05, 40) + rng.uniform(0.05, 0.2, 40) * group * (case == "censoring")
    runs = [RunWindows(run(loadings, rng, 240, *own), TR, 44, 6) for own in zip(censored, preference, strict=True)]
    centres = fitted(runs, 3)
    counts = [measures.count_steps(measures.assign_windows(one, centres).states, 3) for one in runs]
    table = [measures.state_measures(measures.tally_runs(one[None], np.array([TR]))) for one in counts]
    values = np.array(
        [
            [value for name, value in row.items() if name.startswith(("occ", "dwell", "transitions_per"))]
            for row in table
        ]
    )
    motion = 0.15 + censored + 0.03 * rng.standard_normal(40)
    shares = [1 - len(one.kept) / one.n_windows for one in runs]
    dropped = [shares] if np.ptp(shares) > 0.05 else []
    designs = (
        Design(group[:, None] * 1.0, np.column_stack([np.ones(40), age, *extra]), np.zeros(40, int))
        for extra in ([motion, *dropped], dropped)
    )
    return [
        min(row.get("p_corrected", 1) for row in permutation_test(values, design, 499, seed)) <= 0.05
        for design in designs
    ]


def fitted(runs, k):
    """The command's fit, without its checks."""
    options, n_windows = Clustering(k, 10, 6, True, 0, 44 / 16), sum(len(one.kept) for one in runs)
    budget = plan_budget(n_windows, n_windows * TR, runs[0].n_edges, len(runs), 6)
    return states.find_states([lambda one=one: [(0, one)] for one in runs], options, budget, examine=False).centres


def null_rejects(n_states, censored, seed):
    rng = np.random.default_rng(seed)
    loadings, values = simulation.state_loadings(n_states, 8, rng), []
    cohort = [run(loadings, rng, 150, censored) for _ in range(8)]
    for number in range(20):
        runs = [RunWindows(phase_randomise(one, rng) if number else one, TR, 44, 6) for one in cohort]
        values.append(state_evidence(runs, fitted(runs, 4), 44 / 16)["variance_explained"])
    return values[0] > max(values[1:])


def validity():
    rows = []
    for k in range(1, 9):
        found = repeat(chosen_k, 10, k).sum(axis=0)
        rows.append((k, found[0], found[1], found[2]) if k > 1 else ("none", "", found[1], ""))
    publish("elbow", ("Planted states", "K found", "Elbow called clear", "K found with `--no-refine`"), rows)

    cases = {
        "none": "No difference",
        "covariate": "A covariate acts on the states, and goes with the groups",
        "censoring": "One group loses 15% of its volumes, the other 2.5%",
        "effect": "**Planted**: one group stays 2.5 times as long in a state",
    }
    found = {case: repeat(contrast_rejects, 100 if case == "effect" else 300, case) for case in cases}
    rows = [(name, *rate(found[case][:, 0])) for case, name in cases.items()]
    rows.insert(3, ("The same, with motion unknown to the test", *rate(found["censoring"][:, 1])))
    publish("contrast-level", ("Cohort", "Rejected (95% interval)", "Cohorts"), rows)

    rows = [
        (
            f"{'Stationary' if n_states == 1 else '**Switching**'}, {censored:.0%} censored",
            *rate(repeat(null_rejects, 200 if n_states == 1 else 40, n_states, censored)),
        )
        for n_states in (1, 3)
        for censored in (0, 0.2)
    ]
    publish("null-level", ("Signals", "Rejected (95% interval)", "Cohorts"), rows)
