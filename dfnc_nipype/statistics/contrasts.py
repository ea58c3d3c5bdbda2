"""Testing a contrast on the group's measures and edges."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.io.columns import effect_names
from dfnc_nipype.io.output_tables import read_table, write_table
from dfnc_nipype.measures.sequences import SUMMARY_MEASURES, state_measures, tally_runs
from dfnc_nipype.settings import Settings
from dfnc_nipype.statistics.adjustment import Adjustment, acquisition_terms, adjust
from dfnc_nipype.statistics.design import Plan, plan_test
from dfnc_nipype.statistics.edge_tests import blend_directions, compare_edges
from dfnc_nipype.statistics.linear_model import Design, RobustModel, false_discovery_rates, permutation_test
from dfnc_nipype.statistics.sites import read_sites

LEVEL = 0.05
_RESULTS = ["effect", "ci_low", "ci_high", "effect_size", "n", "p", "p_corrected"]
_BLOCK_VALUES = 5_000_000

Members = list[np.ndarray]  # each tested person's rows of metrics.tsv


def write_statistics(receipt: Receipt, settings: Settings, group: str) -> dict[str, Any]:
    """Write the tests of the results in the folder ``group``, and return what the report says of them."""
    runs = read_table(os.path.join(group, "metrics.tsv"))
    plan, steps = plan_test(settings, runs), np.load(os.path.join(group, "run_transition_counts.npy"))
    # A person's runs are pooled: all of them, or those at each level of a paired contrast.
    levels = [runs[plan.entity] == level for level in plan.levels] if plan.entity else [runs.index >= 0]
    members = [_runs_of_people(runs, chosen, plan) for chosen in levels]
    measures = [_pooled_measures(runs, steps, rows) for rows in members]
    tested = _response(measures)
    adjustment = _adjustment(plan, runs, members, settings)

    results = [{"n": n} for n in tested.count()]
    if not adjustment.inseparable:
        results = permutation_test(tested.to_numpy(), adjustment.design, settings.permutations, settings.random_seed)
    table = pd.DataFrame(results).reindex(columns=_RESULTS)
    table.insert(0, "measure", tested.columns)
    table.insert(1, "contrast", plan.label)
    names = [effect_names(measure, plan.kind, plan.name) for measure in tested]
    table["effect_unit"], table["effect_size_name"] = zip(*names, strict=True)
    covariates = [*plan.covariates, *adjustment.covariates]
    about = {
        "Covariates": covariates,
        "CannotBeToldFrom": adjustment.inseparable,
        "Permutations": settings.permutations,
    }
    write_table(receipt, "group/statistics", table, about)

    edges = _test_edges(group, runs["repetition_time"].to_numpy(), members, adjustment)
    write_table(
        receipt, "group/edge_statistics", edges.assign(effect_unit=effect_names("edge", plan.kind, plan.name)[0])
    )
    left_out = pd.DataFrame({"participant_id": list(plan.left_out), "reason": list(plan.left_out.values())})
    write_table(receipt, "group/statistics_excluded", left_out)

    labels = None if plan.entity else plan.values.iloc[:, 0]
    if labels is not None and plan.levels and labels.dtype.kind == "f":
        labels = labels.map(lambda code: plan.levels[int(code)])
    return {
        "label": plan.label,
        "name": plan.name,
        "kind": plan.kind,
        "levels": plan.levels,
        "entity": plan.entity,
        "n_people": len(plan.values),
        "given": plan.covariates,
        "automatic": adjustment.covariates,
        "inseparable": adjustment.inseparable,
        "too_few": adjustment.too_few,
        "left_out": plan.left_out,
        "groups": None if labels is None else labels.to_dict(),
        "by_level": _by_level(measures, plan),
        "n_edges_found": int((edges["q"] < LEVEL).sum()),
        "states_with_people": edges.dropna(subset="effect")["state"].unique().tolist(),
        "states_tested": edges.dropna(subset="p")["state"].unique().tolist(),
    }


def _by_level(measures: list[pd.DataFrame], plan: Plan) -> dict[str, list[Any]] | None:
    """The measures that a paired contrast compared, for its figure."""
    if not plan.entity:
        return None
    tables = [table.assign(**{plan.entity: level}) for table, level in zip(measures, plan.levels, strict=True)]
    return pd.concat(tables).to_dict("list")


def _runs_of_people(runs: pd.DataFrame, chosen: Any, plan: Plan) -> Members:
    rows = runs[chosen].groupby("participant_id").groups
    return [np.asarray(rows[person]) for person in plan.values.index]


def _response(by_level: list[Any]) -> Any:
    """People's values; for a paired contrast, the second level's less the first's."""
    return by_level[1] - by_level[0] if len(by_level) == 2 else by_level[0]


def _pooled_measures(runs: pd.DataFrame, steps: np.ndarray, members: Members) -> pd.DataFrame:
    trs, lengths = runs["repetition_time"].to_numpy(), (runs["n_windows"] + runs["n_dropped"]).to_numpy()
    table = pd.DataFrame([state_measures(tally_runs(steps[rows], trs[rows], lengths[rows])) for rows in members])
    return table.filter(regex=SUMMARY_MEASURES)


def _adjustment(plan: Plan, runs: pd.DataFrame, members: list[Members], settings: Settings) -> Adjustment:
    if not settings.adjust:
        return Adjustment(plan.design(), [], [], False)
    units = [rows for level in members for rows in level]
    own = runs.iloc[np.concatenate(units)].set_axis(np.repeat(range(len(units)), list(map(len, units))))
    terms = acquisition_terms(own, read_sites(settings, own, plan.name))
    return adjust(plan, {name: _response(np.split(one.to_numpy(), len(members))) for name, one in terms.items()})


def _test_edges(group: str, trs: np.ndarray, members: list[Members], adjustment: Adjustment) -> pd.DataFrame:
    """Each edge of each person's mean over their settled windows in each state, among those who have any."""
    names = read_table(os.path.join(group, "nodes.tsv"))["name"].to_numpy()
    first, second = np.triu_indices(len(names), 1)
    centres, tables = np.load(os.path.join(group, "centroids.npy")), []
    for state, counts in enumerate(np.load(os.path.join(group, "run_settled_counts.npy")).T):
        weights = [_weights(level, counts * trs) for level in members]
        rows = np.flatnonzero(np.all([level.sum(axis=1) > 0 for level in weights], axis=0))
        effect, p = np.full((2, len(first)), np.nan)
        if model := _edge_model(adjustment.design, rows, adjustment.inseparable):
            read = partial(_people_means, group, state, [level[rows] for level in weights])
            effect, p = compare_edges(model, read, blend_directions(centres, state))
        ends = {"region_a": names[first], "region_b": names[second]}
        tables.append(pd.DataFrame({"state": state + 1, **ends, "effect": effect, "n": len(rows), "p": p}))
    table = pd.concat(tables, ignore_index=True)
    return table.assign(q=false_discovery_rates(table["p"].to_numpy()))


def _edge_model(design: Design, rows: np.ndarray, inseparable: list[str]) -> RobustModel | None:
    if inseparable or len(rows) < 3:
        return None
    model = RobustModel(design, rows)
    return model if model.estimable else None


def _weights(members: Members, seconds: np.ndarray) -> csr_array:
    """People × runs."""
    runs, starts = np.concatenate(members), np.cumsum([0, *map(len, members)])
    return csr_array((seconds[runs], runs, starts), (len(members), len(seconds)))


def _people_means(group: str, state: int, weights: list[csr_array]) -> Iterator[tuple[slice, np.ndarray]]:
    path = os.path.join(group, "run_settled_connectivity.npy")
    n_runs, _, n_edges = np.load(path, mmap_mode="r").shape
    size = max(_BLOCK_VALUES // n_runs, 1)
    for edges in (slice(first, first + size) for first in range(0, n_edges, size)):
        # Mapped anew each time, so that the pages read do not add up.
        block = np.nan_to_num(np.load(path, mmap_mode="r")[:, state, edges]).astype(float)
        yield edges, _response([(level @ block).T / level.sum(axis=1) for level in weights])
