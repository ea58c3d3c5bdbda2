"""The tests of a contrast, and against surrogates."""

import numpy as np
import pandas as pd
from scipy import linalg, stats

from tests.audit.states import kmeans, mean_window, measures
from tests.studies import plain_windows

N_DRAWS = 4000
UNITS = {"occ": "fraction of the time", "dwe": "s", "tra": "transitions per minute"}


class Model:
    """Least squares with HC2 errors. The first column is tested, and responses are people × anything."""

    def __init__(self, design):
        self.design, self.weights = design, np.linalg.pinv(design)[0]
        self.maker = np.eye(len(design)) - design @ np.linalg.pinv(design)
        self.scaled = self.weights**2 / np.diag(self.maker)
        roots = np.linalg.eigvalsh(self.maker @ np.diag(self.scaled) @ self.maker)
        self.dof = roots.sum() ** 2 / (roots**2).sum()

    def variance(self, responses):
        return self.scaled @ (self.maker @ responses) ** 2

    def p(self, responses, more_variance=0):
        t = self.weights @ responses / np.sqrt(self.variance(responses) + more_variance)
        return 2 * stats.t.sf(np.abs(t), self.dof)


def response(by_level, value):
    """``by_level`` has each person's runs, at one level or at the two that are paired."""
    values = [np.array(list(map(value, people))) for people in by_level]
    return values[-1] - (values[0] if len(values) == 2 else 0)


def check_contrast(ledger, by_level, design, names, label, covariates, size_name, levels, per=""):
    """``levels`` has each person's value of the contrast; or the two levels that are paired."""
    model, rng = Model(design), np.random.default_rng(0)
    values = response(by_level, lambda own: [measures(own)[name] for name in names])
    assert np.isfinite(values).all()
    effect, margin = model.weights @ values, stats.t.ppf(0.975, model.dof) * np.sqrt(model.variance(values))
    freedom = len(design) - np.linalg.matrix_rank(design)
    size = effect / np.sqrt(((model.maker @ values) ** 2).sum(axis=0) / freedom)
    left = values - design[:, 1:] @ np.linalg.pinv(design[:, 1:]) @ values
    if per:
        size = np.corrcoef(model.weights, left.T)[0, 1:]
    schemes = [lambda: left * rng.choice([-1, 1], (len(left), 1)), lambda: rng.permutation(left)]
    draws = np.array([[model.p(draw()) for _ in range(N_DRAWS)] for draw in schemes[: 3 - len(by_level)]])
    observed = model.p(values) * (1 + 1e-6)
    table = {
        "measure": names,
        "contrast": label,
        "effect": effect,
        "ci_low": effect - margin,
        "ci_high": effect + margin,
        "effect_size": size,
        "n": len(design),
        "statistic": effect / np.sqrt(model.variance(values)),
        "dof_numerator": 1,
        "dof": model.dof,
        "p": (draws <= observed).mean(axis=1).max(axis=0),
        "p_corrected": (draws.min(axis=2, keepdims=True) <= observed).mean(axis=1).max(axis=0),
        "effect_unit": [UNITS[name[:3]] + per for name in names],
        "effect_size_name": size_name,
    }
    about = {"Covariates": covariates, "CannotBeToldFrom": [], "Permutations": 10_000}
    name, kind = label.split(":")[0], "slope" if per else ("difference", "paired")[len(by_level) - 1]
    given = [one for one in covariates if one == "age"]
    named = [] if per else sorted(set(levels))
    contrast = {
        "label": label,
        "name": name,
        "kind": kind,
        "levels": named,
        "variables": [{"name": name, "levels": named, "is_entity": kind == "paired"}],
        "comparisons": [{"label": label, "levels": [named]}],
        "within": kind == "paired",
        "scope": None,
        "averaged_over": [],
        "rows_by": [name] if kind == "paired" else [],
        "pooled": [],
        "n_clusters": None,
        "follows_sessions": False,
        "schemes": ["flip", "exchange"][: 3 - len(by_level)],
        "n_people": len(design),
        "given": given,
        "automatic": covariates[len(given) :],
        "inseparable": [],
        "too_few": False,
        "n_edges_found": (ledger.read("group/edge_statistics.tsv")["q"] < 0.05).sum(),
        "states_with_people": [1, 2],
        "states_tested": [1, 2],
    }
    people = [own for level in by_level for own in level]
    compared = {
        "participant_id": [own[0].run.columns["participant_id"] for own in people],
        "level": np.repeat(list(map(int, levels)), len(design)) if kind == "paired" else list(levels),
    }
    compared |= {measure: [measures(own)[measure] for own in people] for measure in names}
    if kind == "paired":
        compared[name] = np.repeat(levels, len(design)).tolist()
    about["Contrasts"] = [contrast]
    ledger.table("group/statistics_values", compared | {"contrast": label}, atol=1e-5)
    ledger.table("group/statistics", table, about, 1e-4, p=0.03, p_corrected=0.03, statistic=1e-3)


def check_edges(ledger, by_level, design, regions, label, per=""):
    correlations, tables = np.tanh(by_level[0][0][0].centres), []
    first, second = np.triu_indices(len(regions), 1)
    for state, own in enumerate(correlations):
        values = response(by_level, lambda runs, state=state: mean_window(runs, state, settled=True))
        rows = ~np.isnan(values[:, 0])
        model, values = Model(design[rows]), values[rows]
        directions = linalg.orth(((np.delete(correlations, state, axis=0) - own) / (1 - own**2)).T)
        blends = values @ directions @ directions.T
        p = np.maximum(model.p(values), model.p(values - blends, np.mean((0.5 * model.weights @ blends) ** 2)))
        ends = {"region_a": np.array(regions)[first], "region_b": np.array(regions)[second]}
        tables.append(
            pd.DataFrame({"state": state + 1, **ends, "effect": model.weights @ values, "n": rows.sum(), "p": p})
        )
    table = pd.concat(tables, ignore_index=True)
    ranked = table["p"].sort_values(ascending=False)
    q = (ranked * len(table) / np.arange(len(table), 0, -1)).cummin()
    ledger.table(
        "group/edge_statistics",
        table.assign(q=q, contrast=label, effect_unit="Fisher z" + per),
        atol=2e-4,
        p=5e-3,
        q=1e-2,
    )


def check_null(ledger, runs, k, n_surrogates):
    """The surrogates here are others, and keep the cleaned values that interpolation gives at censored volumes."""

    def explained(cohort):
        windows = [plain_windows(signals, run.tr) for signals, run in zip(cohort, runs, strict=True)]
        windows = [one[~np.isnan(one[:, 0])] for one in windows]
        points = np.vstack([one - one.mean(axis=0) for one in windows])
        weights = np.repeat([run.tr for run in runs], list(map(len, windows)))
        return 1 - kmeans(points, k, weights).inertia_ / (weights @ (points**2).sum(axis=1))

    def surrogate(run):
        spectrum = np.fft.rfft(pd.DataFrame(run.signals).interpolate(limit_direction="both"), axis=0)
        signals = np.fft.irfft(spectrum * np.exp(2j * np.pi * rng.random((len(spectrum), 1))), len(run.kept), axis=0)
        return np.where(run.kept[:, None], signals, np.nan)

    rng = np.random.default_rng(0)
    ours = [explained(list(map(surrogate, runs))) for _ in range(n_surrogates)]
    row = {"measure": "within_run_variance_explained", "observed": explained([run.signals for run in runs])}
    row |= {"surrogate_min": min(ours), "surrogate_mean": np.mean(ours), "surrogate_max": max(ours)}
    assert row["observed"] > max(ours) + 0.1
    row |= {"n_surrogates": n_surrogates, "p": 1 / (n_surrogates + 1)}
    ledger.table("group/null", [row], observed=0.01, surrogate_min=0.05, surrogate_mean=0.03, surrogate_max=0.05)
