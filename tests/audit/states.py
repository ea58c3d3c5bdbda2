"""The states, and what is measured on them."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from tests.audit.ledger import compare
from tests.audit.signals import Run


def kmeans(points, k, weights=None, n_init=10):
    return KMeans(k, n_init=n_init, random_state=0).fit(points, sample_weight=weights)


@dataclass
class Sequence:
    """A run's windows in the states that were found."""

    run: Run
    centres: np.ndarray

    @cached_property
    def kept(self):
        return ~np.isnan(self.run.windows[:, 0])

    @cached_property
    def distances(self):
        return cdist(self.run.windows[self.kept], self.centres)

    @cached_property
    def states(self):
        states = np.full(len(self.kept), -1)
        states[self.kept] = self.distances.argmin(axis=1)
        return states

    @cached_property
    def settled(self):
        reach = self.run.width // 2
        near = [set(self.states[max(i - reach, 0) : i + reach + 1]) - {-1} for i in range(len(self.states))]
        return self.kept & (np.array(list(map(len, near))) == 1)

    @cached_property
    def counts(self):
        k = len(self.centres)
        counts = np.zeros((k, k + 2), int)
        for i in np.flatnonzero(self.kept):
            counts[
                self.states[i], k if not self.kept[i + 1 :].any() else self.states[i + 1] if self.kept[i + 1] else -1
            ] += 1
        return counts

    @cached_property
    def visits(self):
        return np.bincount(
            [state for state, _ in itertools.groupby(self.states[self.kept])], minlength=len(self.centres)
        )

    def dwell_parts(self, state):
        """Time and visits, scaled up to the whole run."""
        steps, n_windows = self.counts[:, :-2], self.counts[state].sum()
        exits = (steps[state].sum() - steps[state, state]) * (len(self.states) - 1) / steps.sum()
        time = self.run.tr * n_windows * len(self.states) / self.kept.sum()
        return time, max(exits + self.counts[state, -2], n_windows > 0)


def ratio(top, bottom):
    return top / bottom if bottom else np.nan


def mean_window(sequences, state, settled=False):
    rows = [(one.states == state) & (one.settled | (not settled)) for one in sequences]
    if not any(chosen.any() for chosen in rows):
        return np.full(sequences[0].centres.shape[1], np.nan)
    windows = np.vstack([one.run.windows[chosen] for one, chosen in zip(sequences, rows, strict=True)])
    return np.average(windows, 0, np.repeat([one.run.tr for one in sequences], [chosen.sum() for chosen in rows]))


def measures(sequences):
    """Of some runs together."""
    k, steps = len(sequences[0].centres), sum(one.counts[:, :-2] for one in sequences)
    seconds = np.array([one.run.tr * one.counts.sum(axis=1) for one in sequences])
    row = {"n_transitions": steps.sum() - np.trace(steps)}
    minutes = sum(one.run.tr * one.counts[:, :-2].sum() for one in sequences) / 60
    row["transitions_per_minute"] = row["n_transitions"] / minutes
    for i in range(k):
        row[f"occupancy_{i + 1}"] = seconds[:, i].sum() / seconds.sum()
        row[f"dwell_time_{i + 1}"] = ratio(*np.sum([one.dwell_parts(i) for one in sequences], axis=0))
        row |= {f"transition_{i + 1}_{j + 1}": ratio(steps[i, j], steps[i].sum()) for j in range(k)}
    ratios = [np.mean(one.distances.sum(axis=1) / one.distances.min(axis=1) - 1) for one in sequences]
    return row | {
        "distance_ratio": np.average(ratios, weights=seconds.sum(axis=1)),
        "inertia": np.mean(np.concatenate([one.distances.min(axis=1) for one in sequences]) ** 2),
        "n_windows": sum(one.kept.sum() for one in sequences),
        "n_dropped": sum((~one.kept).sum() for one in sequences),
        "n_volumes": sum(len(one.run.kept) for one in sequences),
        "n_censored": sum((~one.run.kept).sum() for one in sequences),
        "mean_fd": np.mean([np.nanmean(one.run.motion) for one in sequences]),
    }


def static(own):
    edges = [np.corrcoef(one.run.signals[one.run.kept].T)[np.triu_indices(one.run.raw.shape[1], 1)] for one in own]
    return np.average(np.arctanh(edges), 0, [one.run.tr * one.kept.sum() for one in own])


def by_person(sequences):
    return {
        person: list(own) for person, own in itertools.groupby(sequences, lambda one: one.run.columns["participant_id"])
    }


def pooled(sequences):
    """All kept windows, and their weights."""
    weights = np.repeat([one.run.tr for one in sequences], [one.kept.sum() for one in sequences])
    return np.vstack([one.run.windows[one.kept] for one in sequences]), weights


def agreement(centres, a, b):
    """Of two solutions, each put in the order of the centres."""
    a, b = (one[linear_sum_assignment(cdist(centres, one, "sqeuclidean"))[1]] for one in (a, b))
    plain = 1 - np.diag(cdist(a, b, "correlation"))
    return plain, 1 - np.diag(cdist(a - a.mean(axis=0), b - b.mean(axis=0), "cosine"))


def check_states(ledger, runs, names, k, slack):
    """``slack`` is the error that a sample of the windows may cause in a centroid. Returns the runs' sequences."""
    centres = np.load(ledger.root / "group/centroids.npy").astype(float)
    sequences = [Sequence(run, centres) for run in runs]
    points, weights = pooled(sequences)
    ledger.array("group/centroids.npy", [mean_window(sequences, state) for state in range(k)], 1e-4 + slack)
    assert weights @ cdist(points, centres, "sqeuclidean").min(axis=1) <= 1.0003 * kmeans(points, k, weights).inertia_
    assert (np.diff(np.bincount(cdist(points, centres).argmin(axis=1), weights)) <= 0).all()
    for state, edges in enumerate(centres, 1):
        matrix = np.zeros((len(names),) * 2)
        matrix[np.triu_indices(len(names), 1)] = edges
        ledger.table(f"group/state-{state}_relmat", {"name": names, **dict(zip(names, matrix + matrix.T, strict=True))})

    curve = np.array([kmeans(points, n, weights, 4).inertia_ for n in range(1, 13)]) / weights.sum()
    gains = -np.diff(np.log(ledger.read("group/elbow.tsv")["inertia"]))
    sharpness = [np.nan, *(gains[i] / gains[i + 1 : i + 3].max() for i in range(9)), np.nan, np.nan]
    elbow = {"k": range(1, 13), "inertia": curve, "sharpness": sharpness}
    ledger.table("group/elbow", elbow, inertia=(0.02 + slack) * curve[0], sharpness=1e-4)
    compare(ledger.read("group/elbow.tsv")["inertia"][:k], curve[:k], (1e-4 + slack) * curve[0], "the curve up to K")
    assert np.nanargmax(sharpness) + 1 == k

    people = list(map(pooled, by_person(sequences).values()))
    pools = [np.vstack([kmeans(own, n, weights, 3).cluster_centers_ for own, weights in people]) for n in range(2, 7)]
    found = [kmeans(np.vstack(pools[: order - 1]), k).cluster_centers_ for order in range(2, 7)]
    worst = np.min([agreement(found[-1], found[-1], one) for one in found[:-1]], axis=2)
    ledger.table(
        "group/max_order", {"max_order": range(2, 6), "r": worst[:, 0], "r_distinctive": worst[:, 1]}, atol=0.01
    )
    return sequences


def check_measures(ledger, sequences):
    people, states = by_person(sequences), range(len(sequences[0].centres))
    rows = []
    for one in sequences:
        run = one.run
        onsets, numbers = run.tr * np.arange(len(one.states)), np.where(one.kept, one.states + 1, np.nan)
        ledger.table(f"{run.prefix}_states", {"onset": onsets, "duration": run.width * run.tr, "state": numbers})
        freedom = round(run.kept.sum() * (0.15 - 1 / 44) * 2 * run.tr - run.confounds.shape[1], 1)
        rows.append(run.columns | measures([one]) | {"repetition_time": run.tr, "degrees_of_freedom": freedom})
    ledger.table("group/metrics", rows, atol=2e-4)
    rows = [{"participant_id": person, "n_runs": len(own)} | measures(own) for person, own in people.items()]
    ledger.table("group/participant_metrics", rows, atol=2e-4)

    for unit, groups in (("run", [[one] for one in sequences]), ("participant", people.values())):
        means = [[mean_window(own, state) for state in states] for own in groups]
        ledger.array(f"group/{unit}_state_connectivity.npy", means, 2e-4)
        ledger.array(f"group/{unit}_static_connectivity.npy", list(map(static, groups)), 2e-4)
    means = [[mean_window([one], state, settled=True) for state in states] for one in sequences]
    ledger.array("group/run_settled_connectivity.npy", means, 2e-4)
    counts = [[(one.states[one.settled] == state).sum() for state in states] for one in sequences]
    ledger.array("group/run_settled_counts.npy", counts, 0)
    ledger.array("group/run_transition_counts.npy", [one.counts for one in sequences], 0)


def check_state_checks(ledger, sequences, sites):
    people, centres = by_person(sequences), sequences[0].centres
    seconds = pd.DataFrame({p: sum(one.run.tr * one.counts.sum(axis=1) for one in own) for p, own in people.items()}).T
    shares, motion = seconds.div(seconds.sum(axis=1), axis=0), [measures(own)["mean_fd"] for own in people.values()]
    shuffled = np.array(list(people))[np.random.default_rng(0).permutation(len(people))]
    halves = [pooled([one for person in shuffled[half::2] for one in people[person]]) for half in (0, 1)]
    r, distinctive = agreement(centres, *(kmeans(half, len(centres), w).cluster_centers_ for half, w in halves))
    rows = []
    for state in range(len(centres)):
        moved = [
            (
                np.nanmean(one.run.motion[i : i + one.run.width]),
                one.run.tr,
                one.run.suspect[i : i + one.run.width].any(),
            )
            for one in sequences
            for i in np.flatnonzero(one.states == state)
        ]
        rho, anova = (
            stats.spearmanr(shares[state], motion),
            stats.f_oneway(*(x for _, x in shares[state].groupby(sites))),
        )
        odds = anova.statistic * (sites.nunique() - 1) / (len(sites) - sites.nunique())
        rows.append({
            "state": state + 1,
            "occupancy": seconds[state].sum() / seconds.sum().sum(),
            "n_people": (seconds[state] > 0).sum(),
            "top_participant": seconds[state].idxmax(),
            "top_share": seconds[state].max() / seconds[state].sum(),
            "n_visits": sum(one.visits[state] for one in sequences),
            "n_returns": sum(max(one.visits[state] - 1, 0) for one in sequences),
            "spike_share": np.average(np.array(moved)[:, 2], weights=np.array(moved)[:, 1]),
            "split_half_r": r[state],
            "split_half_r_distinctive": distinctive[state],
            "mean_fd": np.average(np.array(moved)[:, 0], weights=np.array(moved)[:, 1]),
            "motion_rho": rho.statistic,
            "motion_p": rho.pvalue,
            "top_site": shares[state].groupby(sites).mean().idxmax(),
            "site_variance": odds / (1 + odds),
            "site_p": anova.pvalue,
        })  # fmt: skip
    ledger.table("group/state_checks", rows, split_half_r=0.01, split_half_r_distinctive=0.01)
    means = shares.rename(columns=lambda state: f"occupancy_{state + 1}").groupby(sites).mean()
    ledger.table(
        "group/sites",
        means.assign(n_people=sites.value_counts()).rename_axis("site").reset_index(),
        {"GroupedBy": "site"},
    )


def check_reliability(ledger, sequences, names):
    """For two runs of each person in each session."""
    rows = []
    for session in ("1", "2"):
        people = by_person(one for one in sequences if one.run.columns["session"] == session)
        for name in names:
            values = np.array([[measures([one])[name] for one in own] for own in people.values()])
            assert np.isfinite(values).all()
            between, within = 2 * values.mean(axis=1).var(ddof=1), values.var(axis=1, ddof=1).mean()
            icc = (between - within) / (between + within)
            rows.append({"measure": name, "icc": icc, "n_people": len(people), "session": session})
    ledger.table("group/reliability", rows)
