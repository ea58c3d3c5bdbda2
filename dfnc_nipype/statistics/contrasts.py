"""Testing the contrasts on the group's measures and edges."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from dfnc_nipype.connectivity.base import FISHER_Z
from dfnc_nipype.io import paths
from dfnc_nipype.io.files import Place, to_plain
from dfnc_nipype.io.model import LEVEL_COLUMNS, Contrast, Question
from dfnc_nipype.io.output_tables import write_table
from dfnc_nipype.measures.kinds import descriptions, state_measures, tested_columns
from dfnc_nipype.measures.sequences import tally_runs
from dfnc_nipype.results import Results
from dfnc_nipype.statistics.adjustment import Adjustment, adjust_tests
from dfnc_nipype.statistics.columns import COLUMNS, effect_names, noted
from dfnc_nipype.statistics.design import Plan, plan_tests
from dfnc_nipype.statistics.edge_tests import blend_directions, compare_edges, false_discovery_rates
from dfnc_nipype.statistics.linear_model import RobustModel
from dfnc_nipype.statistics.max_t import max_t_tests, untested
from dfnc_nipype.statistics.options import ContrastOptions
from dfnc_nipype.statistics.resampling import Scheme
from dfnc_nipype.statistics.sample import PERSON

LEVEL = 0.05
_BLOCK_VALUES = 5_000_000

Members = list[np.ndarray]  # for each row of the sample, its rows of metrics.tsv


def write_statistics(place: Place, results: Results, options: ContrastOptions) -> None:
    plan = plan_tests(options, results.metrics)
    adjustments, members = adjust_tests(plan, results.metrics, options), plan.sample.members
    measures = _pooled_measures(results, members)
    units = {column: tested.unit for column, tested in tested_columns(results.n_states).items()}
    table, schemes = compare_measures(measures[list(units)], units, plan, adjustments, options)

    questions = [test.question for test in plan.tests]
    by_question = [_test_edges(results, members, *pair) for pair in zip(questions, adjustments, strict=True)]
    edges = pd.concat(by_question, keys=range(len(questions)))
    edges.insert(len(edges.columns) - 1, "q", false_discovery_rates(edges["p"].to_numpy()))

    contrasts = [_outcome(questions[n], adjustments[n], schemes[n], edges.loc[n]) for n in range(len(questions))]
    about = {
        "Covariates": list(dict.fromkeys(name for one in contrasts for name in (*one.given, *one.automatic))),
        "CannotBeToldFrom": list(dict.fromkeys(name for one in contrasts for name in one.inseparable)),
        "Permutations": options.permutations,
        "Contrasts": to_plain(contrasts),
    } | noted(plan.sample.notes)
    values = _tested_values(measures[list(units)], plan)
    left_out = pd.DataFrame(plan.left_out, columns=["participant_id", "reason"])
    write_table(place, paths.in_group("statistics"), table, COLUMNS, about)
    write_table(place, paths.in_group("statistics_values"), values, COLUMNS | descriptions())
    write_table(place, paths.in_group("statistics_excluded"), left_out, COLUMNS)
    write_table(place, paths.in_group("edge_statistics"), edges, COLUMNS)


def compare_measures(
    measures: pd.DataFrame, units: dict[str, str], plan: Plan, adjustments: list[Adjustment], options: ContrastOptions
) -> tuple[pd.DataFrame, list[list[Scheme]]]:
    """A table like ``statistics.tsv`` for any measures of the sample's rows; and how each test was resampled."""
    values = measures.to_numpy(float)
    testable = [number for number, one in enumerate(adjustments) if not one.inseparable]
    found = max_t_tests(values, [adjustments[n].design for n in testable], options.permutations, options.random_seed)
    results, tables, schemes = dict(zip(testable, found, strict=True)), [], []
    for number, test in enumerate(plan.tests):
        own, used = results.get(number) or untested(values, test.design)
        for place, label in enumerate(test.question.labels):
            table = own.loc[place].copy()
            table.insert(0, "measure", measures.columns)
            table.insert(1, "contrast", label)
            names = [effect_names(units[column], test.question, is_pairwise=place > 0) for column in measures]
            table["effect_unit"], table["effect_size_name"] = zip(*names, strict=True)
            tables.append(table)
        schemes.append(used)
    return pd.concat(tables, ignore_index=True), schemes


def _outcome(question: Question, adjustment: Adjustment, schemes: list[Scheme], edges: pd.DataFrame) -> Contrast:
    return Contrast(
        **vars(question),
        automatic=adjustment.covariates,
        inseparable=adjustment.inseparable,
        too_few=adjustment.too_few,
        follows_sessions=adjustment.follows_sessions,
        schemes=list(schemes),
        n_edges_found=int((edges["q"] < LEVEL).sum()),
        states_with_people=edges.dropna(subset="effect")["state"].unique().tolist(),
        states_tested=edges.dropna(subset="p")["state"].unique().tolist(),
    )


def _tested_values(measures: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """For each question, the rows that it compared."""
    who, tables = plan.sample.values[[PERSON, *plan.sample.entities]].rename(columns={PERSON: "participant_id"}), []
    for test in plan.tests:
        levels = test.values.astype(object).set_axis(LEVEL_COLUMNS[: test.values.shape[1]], axis=1)
        tables.append(who.iloc[test.design.rows].assign(contrast=test.question.label).join(levels))
    return pd.concat(tables).join(measures)


def _pooled_measures(results: Results, members: Members) -> pd.DataFrame:
    runs, steps = results.metrics, results.array("run_transition_counts")
    trs, lengths = runs["repetition_time"].to_numpy(), (runs["n_windows"] + runs["n_dropped"]).to_numpy()
    return pd.DataFrame([state_measures(tally_runs(steps[rows], trs[rows], lengths[rows])) for rows in members])


def _test_edges(results: Results, members: Members, question: Question, adjustment: Adjustment) -> pd.DataFrame:
    """Each edge, or region, of each row's mean over its settled frames in each state, among the rows that have any."""
    names, features = results.nodes["name"].to_numpy(), results.connectivity.features
    labels = {"region": names}
    if features.are_edges:
        first, second = np.triu_indices(len(names), 1)
        labels = {"region_a": names[first], "region_b": names[second]}
    trs, tables = results.metrics["repetition_time"].to_numpy(), []
    design = adjustment.design
    for state, counts in enumerate(results.array("run_settled_counts").T):
        weights = _weights(members, counts * trs)
        model = RobustModel(design, design.usable(weights.sum(axis=1) > 0))
        effect, p = np.full((2, features.count(len(names))), np.nan)
        if model.estimable and not adjustment.inseparable:
            read = partial(_row_means, results, state, weights[design.rows[model.places]])
            directions = blend_directions(results.centroids, state, features.unit == FISHER_Z)
            effect, p = compare_edges(model, read, directions)
        found = {"effect": effect, "n": design.n_people(model.places), "p": p}
        tables.append(pd.DataFrame({"state": state + 1, **labels, "contrast": question.label, **found}))
    return pd.concat(tables, ignore_index=True).assign(effect_unit=effect_names(features.unit, question)[0])


def _weights(members: Members, seconds: np.ndarray) -> csr_array:
    """Rows × runs."""
    runs, starts = np.concatenate(members), np.cumsum([0, *map(len, members)])
    return csr_array((seconds[runs], runs, starts), (len(members), len(seconds)))


def _row_means(results: Results, state: int, weights: csr_array) -> Iterator[tuple[slice, np.ndarray]]:
    n_runs, _, n_edges = results.array("run_settled_connectivity", "r").shape
    size = max(_BLOCK_VALUES // n_runs, 1)
    for edges in (slice(first, first + size) for first in range(0, n_edges, size)):
        # Mapped anew each time, so that the pages read do not add up.
        block = np.nan_to_num(results.array("run_settled_connectivity", "r")[:, state, edges]).astype(float)
        yield edges, (weights @ block).T / weights.sum(axis=1)
