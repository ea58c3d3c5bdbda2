"""Testing the contrasts on the group's measures, transitions and connectivity."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

from dfnc_nipype.connectivity.base import FISHER_Z
from dfnc_nipype.io import paths
from dfnc_nipype.io.files import Place, to_plain
from dfnc_nipype.io.model import LEVEL_COLUMNS, Contrast, Question
from dfnc_nipype.io.output_tables import write_table
from dfnc_nipype.measures.cohort import state_directions
from dfnc_nipype.measures.kinds import descriptions, state_measures, tested_columns
from dfnc_nipype.measures.sequences import tally_runs
from dfnc_nipype.results import Results
from dfnc_nipype.statistics.adjustment import Adjustment, adjust_tests
from dfnc_nipype.statistics.columns import COLUMNS, noted
from dfnc_nipype.statistics.design import Plan, plan_tests
from dfnc_nipype.statistics.families import Family, Questions
from dfnc_nipype.statistics.options import ContrastOptions
from dfnc_nipype.statistics.patterns import Members, state_patterns, static_patterns
from dfnc_nipype.statistics.resampling import Scheme
from dfnc_nipype.statistics.sample import PERSON

LEVEL = 0.05


def write_statistics(place: Place, results: Results, options: ContrastOptions, n_threads: int = 1) -> None:
    plan = plan_tests(options, results.metrics)
    adjustments = adjust_tests(plan, results.metrics, options)
    asked, measures = Questions(plan, adjustments, options), _pooled_measures(results, plan.sample.members)
    units = {column: tested.unit for column, tested in tested_columns(results.n_states).items()}
    steps = measures.filter(regex=r"^transition_\d").to_numpy().reshape(-1, results.n_states, results.n_states)
    with ThreadPoolExecutor(n_threads) as threads:
        of_connectivity = threads.submit(_test_connectivity, results, asked)
        of_transitions = threads.submit(asked.transitions, steps)
        of_measures = threads.submit(compare_measures, measures[list(units)], units, *asked)
        given_static = threads.submit(_given_static, results, asked, measures[list(units)].to_numpy(float))
    families = of_connectivity.result() | {"transition_statistics": of_transitions.result()}
    (table, schemes), given, edges = of_measures.result(), given_static.result(), families["edge_statistics"].table

    questions = [test.question for test in plan.tests]
    contrasts = [_outcome(questions[n], adjustments[n], schemes[n], edges.loc[[n]]) for n in range(len(questions))]
    about = {
        "Covariates": list(dict.fromkeys(name for one in contrasts for name in (*one.given, *one.automatic))),
        "CannotBeToldFrom": list(dict.fromkeys(name for one in contrasts for name in one.inseparable)),
        "Permutations": options.permutations,
        "PermutationsGivenStatic": given.about["Permutations"],
        "Contrasts": to_plain(contrasts),
    } | noted(plan.sample.notes)
    table = table.join(given.table.reindex(columns=["effect", "p", "p_corrected"]).add_suffix("_given_static"))
    values = _tested_values(measures[list(units)], plan)
    left_out = pd.DataFrame(plan.left_out, columns=["participant_id", "reason"])
    write_table(place, paths.in_group("statistics"), table, COLUMNS, about)
    write_table(place, paths.in_group("statistics_values"), values, COLUMNS | descriptions())
    write_table(place, paths.in_group("statistics_excluded"), left_out, COLUMNS)
    for name, family in families.items():
        write_table(place, paths.in_group(name), family.table, COLUMNS, family.about)


def compare_measures(
    measures: pd.DataFrame, units: dict[str, str], plan: Plan, adjustments: list[Adjustment], options: ContrastOptions
) -> tuple[pd.DataFrame, list[list[Scheme]]]:
    """A table like ``statistics.tsv`` for any measures of the sample's rows; and how each test was resampled."""
    asked = Questions(plan, adjustments, options)
    table, schemes = asked.measures(measures.to_numpy(float), [units[name] for name in measures], options.permutations)
    table.insert(0, "measure", measures.columns[table.index])
    return table.reset_index(drop=True), schemes


def _test_connectivity(results: Results, asked: Questions) -> dict[str, Family]:
    """By the names of their files: the tests within the states, and the same of static connectivity."""
    nodes, features, members = results.nodes, results.connectivity.features, asked.plan.sample.members
    first, second = nodes["name"].to_numpy()[np.array(np.triu_indices(len(nodes), 1))]
    ends, families = pd.DataFrame({"region_a": first, "region_b": second}), {}
    for prefix, states, unit, are_edges in (
        ("", state_patterns(results, members), features.unit, features.are_edges),
        ("static_", [static_patterns(results, members)], FISHER_Z, True),
    ):
        labels = ends if are_edges else pd.DataFrame({"region": nodes["name"]})
        edges, components = asked.edges(states, labels, unit, are_edges)
        own = {"edge": Family(edges if are_edges else edges.drop(columns="component"), {})}
        if are_edges:
            own["component"] = components
        if are_edges and "network" in nodes and nodes["network"].notna().all():
            own["network"] = asked.networks(states, nodes["network"].tolist(), unit)
        for name, (table, about) in own.items():
            families[f"{prefix}{name}_statistics"] = Family(table.drop(columns="state") if prefix else table, about)
    return families


def _given_static(results: Results, asked: Questions, values: np.ndarray) -> Family:
    """A site's offset need not be subtracted from the places, as a harmonised site is a covariate."""
    if not results.connectivity.features.are_edges:
        return Family(pd.DataFrame(), {"Permutations": 0})
    static = static_patterns(results, asked.plan.sample.members)
    return asked.given(values, static.along(state_directions(results.centroids).T))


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
