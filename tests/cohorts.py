"""Cohorts in which something other than the brain goes with the groups. The tests draw one, the benchmarks hundreds."""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import signal

from dfnc_nipype.core import simulation

# The chances of a nuisance's three levels, in each group.
UNBALANCED = {"A": [0.6, 0.3, 0.1], "B": [0.1, 0.3, 0.6]}


class Person(NamedTuple):
    signals: np.ndarray
    columns: dict
    tr: float = 2.0
    motion: np.ndarray = None


def write_cohort(root, people):
    """Returns the options that read it."""
    root.mkdir(parents=True, exist_ok=True)
    for number, person in enumerate(people):
        np.save(root / f"sub-{number:04d}.npy", person.signals.astype(np.float32))
        (root / f"sub-{number:04d}.json").write_text(json.dumps({"RepetitionTime": person.tr}))
        if person.motion is not None:
            np.savetxt(root / f"sub-{number:04d}_fd.txt", person.motion, "%.3f")
    table = pd.DataFrame([person.columns for person in people]).rename(index="sub-{:04d}".format)
    table.to_csv(root / "participants.tsv", sep="\t", index_label="participant_id")
    options = {"timeseries": "*.npy", "time_axis": "rows", "contrast": "group"}
    return options | ({} if people[0].motion is None else {"motion": "*_fd.txt"})


def with_nuisance(case, signals, tr, group, sites, rng):
    """A person whose site, scan length or TR goes with their group. ``sites`` has a pattern for each."""
    level, columns = rng.choice(3, p=UNBALANCED[group]), {"group": group}
    if case == "site":
        source = signal.lfilter([1], [1, -0.4], rng.standard_normal(len(signals)))
        signals = signals + np.outer(source, sites[level]) * signals.std(axis=0)
        return Person(signals, columns | {"site": "XYZ"[level]}, tr)
    if case == "length":
        return Person(signals[: len(signals) * (1, 2, 3)[level] // 3], columns, tr)
    return Person(signals[:: level + 1], columns, round(tr * (level + 1), 3))


def simulated(case, rng, sizes=(24, 36)):
    """Three states in ten regions. Only in the cases ``effect`` and ``site effect`` do the groups' brains differ."""
    loadings, sites, people = simulation.state_loadings(3, 10, rng), 0.8 * rng.standard_normal((3, 10)), []
    tr, n_volumes = {"tr": (0.8, 600), "length": (2.0, 360)}.get(case, (2.0, 240))
    for group in np.repeat(["A", "B"], sizes).tolist():
        age = rng.standard_normal() + (case == "covariate" and group == "B")
        preference = np.exp(0.25 * age * (case == "covariate") + 0.9 * ("effect" in case and group == "B"))
        states = simulation.state_sequence(n_volumes, 100 / tr, np.array([preference, 1, 1]), rng)
        own = loadings + 0.2 * rng.standard_normal(loadings.shape[1:])
        signals = signal.lfilter([1], [1, -(0.4 ** (tr / 2))], simulation.switching_signals(own, states, rng, 0.5), 0)
        if case in ("site", "site effect", "length", "tr"):
            people.append(with_nuisance(case.split()[0], signals, tr, group, sites * (0.5 if " " in case else 1), rng))
            continue
        share = rng.uniform(0, 0.05) + rng.uniform(0, 0.2) * (case in ("censoring", "gaps", "scatter") and group == "B")
        burst = 1 if case == "scatter" else rng.integers(1, 9)
        moved = np.repeat(rng.random(n_volumes) < share, burst)[:n_volumes]
        motion = np.where(moved, 0.8, rng.uniform(0, rng.uniform(0.1, 0.3), n_volumes))
        if case in ("gaps", "scatter"):  # censored by another program
            signals[moved], motion = np.nan, None
        people.append(Person(signals, {"group": group, "age": age}, tr, motion))
    return people


def real(case, files, rng, size=20):
    """HCP's runs under random labels."""
    chosen, sites = rng.choice(files, 2 * size, replace=False), 0.4 * rng.standard_normal((3, 53))
    return [
        with_nuisance(case, np.load(path).astype(float), 0.72, "AB"[number % 2], sites, rng)
        for number, path in enumerate(chosen)
    ]


def unequal_time(case, rng, size=100, coupling=0.6, planted=0.0):
    """Groups that share three states, and spend their time in them differently.

    Visits last 40 to 90 s in the case ``shares``; in ``dwell`` they last 100 s on average, and go with the share.
    In group B's first state, ``planted`` of the variance of the first four regions is a source of their own.
    """
    loadings, people = simulation.state_loadings(3, 20, rng), []
    for group, shares in [("A", np.array([0.6, 0.2, 0.2])), ("B", np.array([0.2, 0.4, 0.4]))] * size:
        states = simulation.state_sequence(330, 50, shares, rng)
        if case == "shares":
            states = np.repeat(rng.choice(3, 20, p=shares), rng.integers(20, 46, 20))
        states = states[rng.integers(30) :][:300]
        signals = simulation.switching_signals(loadings, states, rng, coupling)
        share = (planted * (group == "B") * (states == 0))[:, None]
        signals[:, :4] = np.sqrt(1 - share) * signals[:, :4] + np.sqrt(share) * rng.standard_normal((300, 1))
        people.append(Person(signals, {"group": group}))
    return people


def two_sites(rng, n_states=2, effect=0.0, site=1.0, own=0.2, minority=4, size=24, n_regions=16):
    """Site X is mostly of group A, and Y of B. Each has a source of its own, and so has each person.

    Returns the people, each one's planted states, and the states' loadings. B prefers the first state by ``effect``.
    """
    loadings, patterns = simulation.state_loadings(n_states, n_regions, rng), rng.standard_normal((2, n_regions))
    people, planted = [], []
    for place, number in np.ndindex(2, size):
        group = "AB"[place ^ (number < minority)]
        preference = np.exp(effect * (np.arange(n_states) == 0) * (1 if group == "B" else -1))
        planted.append(simulation.state_sequence(240, 50, preference, rng))
        signals = simulation.switching_signals(loadings, planted[-1], rng, 0.6)
        sources = np.vstack([site * patterns[place], own * rng.standard_normal((4, n_regions))])
        people.append(Person(signals + rng.standard_normal((240, 5)) @ sources, {"group": group, "site": "XY"[place]}))
    return people, planted, loadings
