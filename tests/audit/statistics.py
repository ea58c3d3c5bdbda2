"""The tests of a contrast, and against surrogates."""

import numpy as np
import pandas as pd
from scipy import linalg, stats

from tests.audit.states import kmeans, mean_window, measures, static
from tests.studies import plain_windows

N_DRAWS = 4000
RESAMPLED = {"p": 0.03, "p_corrected": 0.03, "statistic": 1e-3}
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


def max_t_table(design, values, per="", least=0):
    """The columns that families of tests share. ``least`` are nominal p values that count where they are larger."""
    rng, columns = np.random.default_rng(0), []
    flips, ranks = rng.choice([-1, 1], (len(design), N_DRAWS)), rng.random((len(design), N_DRAWS))
    for own in values.T:
        rows = np.isfinite(own)
        model, own, others = Model(design[rows]), own[rows], design[rows, 1:]
        effect, error, left = (
            model.weights @ own,
            np.sqrt(model.variance(own)),
            own - others @ np.linalg.pinv(others) @ own,
        )
        margin, freedom = stats.t.ppf(0.975, model.dof) * error, rows.sum() - np.linalg.matrix_rank(design[rows])
        size = effect / np.sqrt(((model.maker @ own) ** 2).sum() / freedom)
        exchanges = model.weights.mean() ** 2 <= 0.25 * np.mean(model.weights**2)
        schemes = [left[:, None] * flips[rows], left[ranks[rows].argsort(axis=0)]]
        columns.append({
            "effect": effect,
            "ci_low": effect - margin,
            "ci_high": effect + margin,
            "effect_size": np.corrcoef(model.weights, left)[0, 1] if per else size,
            "n": rows.sum(),
            "statistic": effect / error,
            "dof_numerator": 1,
            "dof": model.dof,
            "p": model.p(own),
            "draws": [model.p(schemes[0]), model.p(schemes[int(exchanges)])],
            "is_few": not exchanges and model.dof < rows.sum() / 2,
        })  # fmt: skip
    table = pd.DataFrame(columns)
    draws, observed = np.stack(table.pop("draws"), axis=2), np.maximum(table["p"].to_numpy(), least) * (1 + 1e-6)
    table["p"] = (draws <= observed).mean(axis=1).max(axis=0)
    table["p_corrected"] = (draws.min(axis=2, keepdims=True) <= observed).mean(axis=1).max(axis=0)
    nominal = np.minimum(observed, 1) * table.pop("is_few")
    table["p"] = np.maximum(table["p"], nominal)
    table["p_corrected"] = np.maximum(table["p_corrected"], 1 - (1 - nominal) ** len(table))
    return table


def check_contrast(ledger, by_level, design, names, label, covariates, size_name, levels, per=""):
    """``levels`` has each person's value of the contrast; or the two levels that are paired."""
    values = response(by_level, lambda own: [measures(own)[name] for name in names])
    table = max_t_table(design, values, per).assign(
        measure=names, contrast=label, effect_unit=[UNITS[name[:3]] + per for name in names], effect_size_name=size_name
    )
    places = response(by_level, lambda own: np.diff(((static(own) - own[0].centres) ** 2).sum(axis=1)))
    given_static = max_t_table(np.column_stack([design, places]), values, per)
    table = table.join(given_static[["effect", "p", "p_corrected"]].add_suffix("_given_static"))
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
    about["PermutationsGivenStatic"] = 10_000
    tolerances = {"effect_given_static": 2e-3, "p_given_static": 0.03, "p_corrected_given_static": 0.03}
    ledger.table("group/statistics", table, about, 1e-4, **RESAMPLED, **tolerances)


def edge_values(by_level, state):
    """People × edges in a state, or static ones for None; and the directions of its blends with other states."""
    correlations = np.tanh(by_level[0][0][0].centres)
    if state is None:
        return response(by_level, static), correlations.T[:, :0]
    own = correlations[state]
    directions = linalg.orth(((np.delete(correlations, state, axis=0) - own) / (1 - own**2)).T)
    return response(by_level, lambda runs: mean_window(runs, state, settled=True)), directions


def edge_table(by_state, design, regions):
    (first, second), tables = np.triu_indices(len(regions), 1), []
    for state, (values, directions) in enumerate(by_state, 1):
        rows = ~np.isnan(values[:, 0])
        model, values = Model(design[rows]), values[rows]
        blends = values @ directions @ directions.T
        p = np.maximum(model.p(values), model.p(values - blends, np.mean((0.5 * model.weights @ blends) ** 2)))
        p[(model.weights @ values) * (model.weights @ (values - blends)) < 0] = 1
        ends = {"region_a": np.array(regions)[first], "region_b": np.array(regions)[second]}
        tables.append(pd.DataFrame({"state": state, **ends, "effect": model.weights @ values, "n": rows.sum(), "p": p}))
    table = pd.concat(tables, ignore_index=True)
    ranked = table["p"].sort_values(ascending=False)
    return table.assign(q=(ranked * len(table) / np.arange(len(table), 0, -1)).cummin())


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
