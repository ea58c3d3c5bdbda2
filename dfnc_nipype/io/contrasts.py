"""Testing a contrast on the measures and the edges in OUTPUT."""

import os
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from dfnc_nipype.core.measures import SUMMARY_MEASURES, state_measures, tally_runs
from dfnc_nipype.core.statistics import Design, RobustModel, false_discovery_rates, permutation_test
from dfnc_nipype.io.design import Plan, plan_test
from dfnc_nipype.io.output_tables import read_table, write_table
from dfnc_nipype.io.receipts import Receipt
from dfnc_nipype.settings import Settings

_RESULTS = ["effect", "ci_low", "ci_high", "effect_size", "n", "p", "p_corrected"]
# What each covariate means, and by how much it must vary to be used. With fewer windows kept, dwell
# times come out shorter, so censoring is adjusted for even where motion is not known.
_AUTOMATIC = {"mean_fd": ("motion", 1e-9), "dropped_share": ("the share of windows dropped", 0.05)}
_BLOCK_VALUES = 10_000_000


def write_statistics(receipt: Receipt, settings: Settings) -> dict[str, Any]:
    """Write the tests, and return what the report says of them."""
    group = os.path.join(settings.output_dir, "group")
    runs = read_table(os.path.join(group, "metrics.tsv"))
    plan, steps = plan_test(settings, runs), np.load(os.path.join(group, "run_transition_counts.npy"))
    # A person's runs are pooled: all of them, or those at each level of a paired contrast.
    levels = [runs[plan.entity] == level for level in plan.levels] if plan.entity else [runs.index >= 0]
    members = [_runs_of_people(runs, chosen, plan) for chosen in levels]
    measures = [_pooled_measures(runs, steps, rows) for rows in members]
    tested = measures[1] - measures[0] if plan.entity else measures[0]
    design, automatic, notes = _adjusted(plan, tested)
    tested = tested.filter(regex=SUMMARY_MEASURES)

    results = permutation_test(tested.to_numpy(), design, settings.permutations, settings.random_seed)
    table = pd.DataFrame(results).reindex(columns=_RESULTS)
    table.insert(0, "measure", tested.columns)
    table.insert(1, "contrast", plan.label)
    covariates = [*plan.values.columns[not plan.entity :], *automatic]
    write_table(receipt, "group/statistics", table, {"Covariates": covariates, "Permutations": settings.permutations})
    edges = _test_edges(group, steps.sum(axis=2).T * runs["repetition_time"].to_numpy(), members, design)
    write_table(receipt, "group/edge_statistics", edges)
    left_out = pd.DataFrame({"participant_id": list(plan.left_out), "reason": list(plan.left_out.values())})
    write_table(receipt, "group/statistics_excluded", left_out)

    labels = None if plan.entity else plan.values.iloc[:, 0]
    if labels is not None and plan.levels and labels.dtype.kind == "f":
        labels = labels.map(lambda code: plan.levels[int(code)])
    return {
        "label": plan.label,
        "name": plan.name,
        "entity": plan.entity,
        "n_people": len(plan.values),
        "covariates": covariates,
        "warnings": notes,
        "left_out": plan.left_out,
        "groups": None if labels is None else labels.to_dict(),
        "edges_found": edges[edges["q"] < 0.05].groupby("state").size().to_dict(),
    }


def _runs_of_people(runs: pd.DataFrame, chosen: Any, plan: Plan) -> list[np.ndarray]:
    rows = runs[chosen].groupby("participant_id").groups
    return [np.asarray(rows[person]) for person in plan.values.index]


def _pooled_measures(runs: pd.DataFrame, steps: np.ndarray, members: list[np.ndarray]) -> pd.DataFrame:
    trs = runs["repetition_time"].to_numpy()
    table = pd.DataFrame([state_measures(tally_runs(steps[rows], trs[rows])) for rows in members])
    motion = runs["mean_fd"].to_numpy(float)
    table["mean_fd"] = [np.nanmean(motion[rows]) if np.isfinite(motion[rows]).any() else np.nan for rows in members]
    dropped, kept = runs["n_dropped"].to_numpy(), runs["n_windows"].to_numpy()
    return table.assign(dropped_share=[dropped[rows].sum() / (dropped[rows] + kept[rows]).sum() for rows in members])


def _adjusted(plan: Plan, measures: pd.DataFrame) -> tuple[Design, list[str], list[str]]:
    """The design with the automatic covariates that it can hold; their names; and why others are not in it."""
    names: list[str] = []
    notes = []
    for name, (meaning, least_range) in _AUTOMATIC.items():
        values = measures[name]
        # For paired differences, a shift that everybody shares matters too.
        if not (values.abs().max() if plan.entity else values.max() - values.min()) > least_range:
            continue
        if values.isna().any():
            notes.append(f"The tests do not adjust for {meaning}, which is not known for everybody.")
        elif RobustModel(plan.design(measures[[*names, name]].to_numpy()), np.arange(len(values))).estimable:
            names.append(name)
        else:
            notes.append(
                f"The tests cannot adjust for {meaning}: it is confounded with {plan.name}, or people are too few."
            )
    return plan.design(measures[names].to_numpy()), names, notes


def _test_edges(group: str, state_seconds: np.ndarray, members: list[list[np.ndarray]], design: Design) -> pd.DataFrame:
    """Each edge of each person's mean connectivity in each state, among those who visit it."""
    path = os.path.join(group, "run_state_connectivity.npy")
    names = read_table(os.path.join(group, "nodes.tsv"))["name"].to_numpy()
    first, second = np.triu_indices(len(names), 1)
    tables = []
    for state, seconds in enumerate(state_seconds):
        weights = [
            csr_array(
                (seconds[np.concatenate(level)], np.concatenate(level), np.cumsum([0, *map(len, level)])),
                (len(level), len(seconds)),
            )
            for level in members
        ]
        rows = np.flatnonzero(np.all([level.sum(axis=1) > 0 for level in weights], axis=0))
        effect, p = np.full((2, len(first)), np.nan)
        if len(rows) > 2 and (model := RobustModel(design, rows)).estimable:
            for edges in np.array_split(np.arange(len(first)), len(first) * len(seconds) // _BLOCK_VALUES + 1):
                block = np.nan_to_num(np.load(path, mmap_mode="r")[:, state, edges[0] : edges[-1] + 1]).astype(float)
                means = [(level[rows] @ block).T / level[rows].sum(axis=1) for level in weights]
                responses = means[1] - means[0] if design.paired else means[0]
                effect[edges], p[edges] = model.effects(responses)["effect"], model.p_values(responses)
        tables.append(
            pd.DataFrame(
                {
                    "state": state + 1,
                    "region_a": names[first],
                    "region_b": names[second],
                    "effect": effect,
                    "n": len(rows),
                    "p": p,
                }
            )
        )
    table = pd.concat(tables, ignore_index=True)
    return table.assign(q=false_discovery_rates(table["p"].to_numpy()))
