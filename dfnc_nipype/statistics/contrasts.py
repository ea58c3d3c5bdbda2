"""Testing a contrast on the group's measures and edges."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from dfnc_nipype.connectivity.base import FISHER_Z
from dfnc_nipype.io import paths
from dfnc_nipype.io.files import Place, to_plain
from dfnc_nipype.io.model import Contrast
from dfnc_nipype.io.output_tables import write_table
from dfnc_nipype.measures.kinds import descriptions, state_measures, tested_columns
from dfnc_nipype.measures.sequences import tally_runs
from dfnc_nipype.results import Results
from dfnc_nipype.statistics.adjustment import Adjustment, acquisition_terms, adjust
from dfnc_nipype.statistics.columns import COLUMNS, effect_names, noted
from dfnc_nipype.statistics.design import Plan, plan_test
from dfnc_nipype.statistics.edge_tests import blend_directions, compare_edges
from dfnc_nipype.statistics.linear_model import Design, RobustModel, false_discovery_rates, permutation_test
from dfnc_nipype.statistics.options import ContrastOptions
from dfnc_nipype.statistics.sites import read_sites

LEVEL = 0.05
_RESULTS = ["effect", "ci_low", "ci_high", "effect_size", "n", "p", "p_corrected"]
_BLOCK_VALUES = 5_000_000

Members = list[np.ndarray]  # each tested person's rows of metrics.tsv


def write_statistics(place: Place, results: Results, options: ContrastOptions) -> None:
    runs, columns = results.metrics, tested_columns(results.n_states)
    plan, steps = plan_test(options, runs), results.array("run_transition_counts")
    # A person's runs are pooled: all of them, or those at each level of a paired contrast.
    levels = [runs[plan.entity] == level for level in plan.levels] if plan.entity else [runs.index >= 0]
    members = [_runs_of_people(runs, chosen, plan) for chosen in levels]
    measures = [_pooled_measures(runs, steps, rows)[list(columns)] for rows in members]
    tested = _response(measures)
    adjustment = _adjustment(plan, runs, members, options)

    rows: list[dict[str, float]] = [{"n": n} for n in tested.count()]
    if not adjustment.inseparable:
        rows = permutation_test(tested.to_numpy(), adjustment.design, options.permutations, options.random_seed)
    table = pd.DataFrame(rows).reindex(columns=_RESULTS)
    table.insert(0, "measure", tested.columns)
    table.insert(1, "contrast", plan.label)
    names = [effect_names(measure.unit, plan.kind, plan.name) for measure in columns.values()]
    table["effect_unit"], table["effect_size_name"] = zip(*names, strict=True)
    edges = _test_edges(results, members, adjustment)
    edges["effect_unit"] = effect_names(results.connectivity.features.unit, plan.kind, plan.name)[0]

    contrast = Contrast(
        label=plan.label,
        name=plan.name,
        kind=plan.kind,
        levels=plan.levels,
        n_people=len(plan.values),
        given=plan.covariates,
        automatic=adjustment.covariates,
        inseparable=adjustment.inseparable,
        too_few=adjustment.too_few,
        n_edges_found=int((edges["q"] < LEVEL).sum()),
        states_with_people=edges.dropna(subset="effect")["state"].unique().tolist(),
        states_tested=edges.dropna(subset="p")["state"].unique().tolist(),
    )
    about = {
        "Covariates": [*plan.covariates, *adjustment.covariates],
        "CannotBeToldFrom": adjustment.inseparable,
        "Permutations": options.permutations,
        "Contrast": to_plain(contrast),
    } | noted(plan.notes)
    left_out = pd.DataFrame({"participant_id": list(plan.left_out), "reason": list(plan.left_out.values())})
    write_table(place, paths.in_group("statistics"), table, COLUMNS, about)
    write_table(place, paths.in_group("statistics_values"), _tested_values(measures, plan), COLUMNS | descriptions())
    write_table(place, paths.in_group("statistics_excluded"), left_out, COLUMNS)
    write_table(place, paths.in_group("edge_statistics"), edges, COLUMNS)


def _tested_values(measures: list[pd.DataFrame], plan: Plan) -> pd.DataFrame:
    """The measures as they were compared: a row for each person, at each level if the contrast is paired."""
    levels: list[Any] = plan.levels
    if not plan.entity:
        own = plan.values.iloc[:, 0]
        is_coded = plan.levels and own.dtype.kind == "f"
        levels = [[plan.levels[int(code)] for code in own] if is_coded else own.tolist()]
    people = [pd.DataFrame({"participant_id": plan.values.index, "level": level}) for level in levels]
    return pd.concat([who.join(values) for who, values in zip(people, measures, strict=True)])


def _runs_of_people(runs: pd.DataFrame, chosen: Any, plan: Plan) -> Members:
    rows = runs[chosen].groupby("participant_id").groups
    return [np.asarray(rows[person]) for person in plan.values.index]


def _response(by_level: list[Any]) -> Any:
    """People's values; for a paired contrast, the second level's less the first's."""
    return by_level[1] - by_level[0] if len(by_level) == 2 else by_level[0]


def _pooled_measures(runs: pd.DataFrame, steps: np.ndarray, members: Members) -> pd.DataFrame:
    trs, lengths = runs["repetition_time"].to_numpy(), (runs["n_windows"] + runs["n_dropped"]).to_numpy()
    return pd.DataFrame([state_measures(tally_runs(steps[rows], trs[rows], lengths[rows])) for rows in members])


def _adjustment(plan: Plan, runs: pd.DataFrame, members: list[Members], options: ContrastOptions) -> Adjustment:
    if not options.adjust:
        return Adjustment(plan.design(), [], [], False)
    units = [rows for level in members for rows in level]
    rows, unit = np.concatenate(units), np.repeat(range(len(units)), list(map(len, units)))
    sites = read_sites(options, runs, plan.name)
    terms = acquisition_terms(runs.iloc[rows].set_axis(unit), sites.by_run.iloc[rows].set_axis(unit) if sites else None)
    return adjust(plan, {name: _response(np.split(one.to_numpy(), len(members))) for name, one in terms.items()})


def _test_edges(results: Results, members: list[Members], adjustment: Adjustment) -> pd.DataFrame:
    """Each edge, or region, of each person's mean over their settled frames in each state, among those who have any."""
    names, features = results.nodes["name"].to_numpy(), results.connectivity.features
    labels = {"region": names}
    if features.are_edges:
        first, second = np.triu_indices(len(names), 1)
        labels = {"region_a": names[first], "region_b": names[second]}
    trs, tables = results.metrics["repetition_time"].to_numpy(), []
    for state, counts in enumerate(results.array("run_settled_counts").T):
        weights = [_weights(level, counts * trs) for level in members]
        rows = np.flatnonzero(np.all([level.sum(axis=1) > 0 for level in weights], axis=0))
        effect, p = np.full((2, features.count(len(names))), np.nan)
        if model := _edge_model(adjustment.design, rows, adjustment.inseparable):
            read = partial(_people_means, results, state, [level[rows] for level in weights])
            effect, p = compare_edges(
                model, read, blend_directions(results.centroids, state, features.unit == FISHER_Z)
            )
        tables.append(pd.DataFrame({"state": state + 1, **labels, "effect": effect, "n": len(rows), "p": p}))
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


def _people_means(results: Results, state: int, weights: list[csr_array]) -> Iterator[tuple[slice, np.ndarray]]:
    n_runs, _, n_edges = results.array("run_settled_connectivity", "r").shape
    size = max(_BLOCK_VALUES // n_runs, 1)
    for edges in (slice(first, first + size) for first in range(0, n_edges, size)):
        # Mapped anew each time, so that the pages read do not add up.
        block = np.nan_to_num(results.array("run_settled_connectivity", "r")[:, state, edges]).astype(float)
        yield edges, _response([(level @ block).T / level.sum(axis=1) for level in weights])
