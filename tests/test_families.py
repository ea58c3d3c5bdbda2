"""Networks, components, transitions and static connectivity. Error rates over many cohorts are in the benchmarks."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from bct import nbs_bct
from scipy import linalg, stats
from scipy.spatial.distance import squareform

from dfnc_nipype import load_results
from dfnc_nipype.core import simulation
from dfnc_nipype.report import networks
from dfnc_nipype.statistics.linear_model import RobustModel
from dfnc_nipype.statistics.network_tests import network_pairs
from dfnc_nipype.statistics.resampling import Resampler, affordable
from dfnc_nipype.statistics.scores import ExchangedScores, Scores
from tests import cohorts
from tests.designs import CASES, cohort_table
from tests.families import NETWORKS, PLANTED, Cohort, edge_errors, edge_tests, patterns, questions, skewed_component


def in_order(asked, table):
    return table.iloc[np.concatenate(asked.plan.sample.members)].reset_index(drop=True)


def two_groups(n_people=30, **given):
    table = cohort_table(np.random.default_rng(0), n_people)
    return table, questions(table, contrast="dx", **given)


@pytest.mark.parametrize("paired", [False, True])
def test_components_are_those_of_bctpy(paired):
    rng, n_people, n_draws = np.random.default_rng(1), 14, 1000
    first, second = np.triu_indices(10, 1)
    regions = rng.standard_normal((2, n_people, 10))
    values = rng.standard_normal((2, n_people, 45)) + 0.4 * (regions[..., first] + regions[..., second])
    values[1] += 1.0 * (second < 4) - 0.9 * (first > 5)
    people = np.arange(2 * n_people) % (n_people if paired else 2 * n_people)
    term = "session" if paired else "dx"
    table = pd.DataFrame({"participant_id": list(map("sub-{:02d}".format, people)), term: np.repeat([1, 2], n_people)})
    asked = questions(table, contrast=term, nbs_threshold=2.2)
    edges, ours = edge_tests(asked, [patterns(np.vstack(values)[np.concatenate(asked.plan.sample.members)])])

    matrices, theirs, nulls = [np.transpose(list(map(squareform, own))) for own in values[::-1]], set(), []
    for sign, tail in ((1, "right"), (-1, "left")):  # one seed gives both the same permutations
        _, labels, null = nbs_bct(*matrices, 2.2, n_draws, tail, paired, seed=0)
        labels = labels[first, second]
        theirs |= {(sign, tuple(np.flatnonzero(labels == label))) for label in set(labels) - {0}}
        nulls.append(null)
    found = [(row.sign, tuple(np.flatnonzero(edges["component"] == row.component))) for row in ours.itertuples()]
    assert set(found) == theirs
    assert set(ours["sign"]) == {1, -1}
    assert ours["n_edges"].tolist() == [len(own) for _, own in found]
    assert ours["n_regions"].tolist() == [len({*first[list(own)], *second[list(own)]}) for _, own in found]
    p = np.array([np.mean(np.max(nulls, axis=0) >= size) for size in ours["n_edges"]])
    assert ((p > 0.02) & (p < 0.6)).any()
    assert (np.abs(ours["p_corrected"] - p) < 3 * np.sqrt(p * (1 - p) / n_draws) + 0.003).all()


@pytest.mark.parametrize("name", ["two", "levels", "longer trial", "twin trial", "pairs"])
def test_resampled_scores_are_those_of_dense_matrices(name):
    case, rng = CASES[name], np.random.default_rng(0)
    asked = questions(cohort_table(rng, case.n_people, case.n_sessions, case.twins), **case.options)
    design = asked.adjustments[0].design
    model = RobustModel(design, design.usable(rng.random(design.rows.max() + 1) > 0.1))
    blocks, people, clusters = (
        np.eye(99)[own[model.places]] for own in (design.blocks, design.people, design.clusters)
    )
    by_block = (blocks[:, :, None] * design.by_block[model.places, None]).reshape(len(blocks), -1)
    others = linalg.orth(np.hstack([design.nuisance[model.places], by_block, people * design.within]))
    maker = np.eye(len(others)) - others @ others.T
    term, values, draws = (
        linalg.orth(maker @ design.tested[model.places]),
        rng.random((5, len(maker))),
        rng.random((7, 99)),
    )
    usual = np.trace(term.T @ (maker * (clusters @ clusters.T)) @ term)
    expected = np.empty((7, 5))
    for (i, signs), (j, own) in itertools.product(enumerate(np.sign(draws - 0.5)), enumerate(values)):
        scores, flipped = clusters.T @ (term * (maker @ own)[:, None]), term * (clusters @ signs)[:, None]
        wald = signs @ scores @ np.linalg.solve(scores.T @ scores, signs @ scores)
        expected[i, j] = wald * usual / ((maker @ flipped) ** 2).sum() / (model.dof[0] + model.n_tested)
    flips = Scores(model, 0, model.dof[0], 5, [(slice(None), values)])
    np.testing.assert_allclose(flips.correlations(draws) ** 2, expected, atol=1e-6)

    for i, moved in enumerate(Resampler(model, term.T).exchanged(draws).transpose(1, 2, 0)):
        scores = np.einsum("rc,rq,vr->vqc", clusters, moved, values @ maker)
        wald = np.array([own.sum(axis=1) @ np.linalg.solve(own @ own.T, own.sum(axis=1)) for own in scores])
        expected[i] = wald * usual / ((maker @ moved) ** 2).sum() / (model.dof[0] + model.n_tested)
    found = ExchangedScores(model, flips.whole, 5, [(slice(None), values)]).correlations(draws)
    np.testing.assert_allclose(found**2, expected, atol=1e-6)


def test_skewed_edges_in_a_small_group_make_few_components():
    assert sum(skewed_component(10, 90, seed) for seed in range(100)) <= 10  # flips alone give about 19


@pytest.mark.parametrize("term", ["dx", "site"])
def test_in_a_large_cohort_flipped_scores_give_the_p_of_refitting(term, monkeypatch):
    rng = np.random.default_rng(0)
    table = cohort_table(rng, 900).assign(site=list("xyz") * 300, dx=list("AB") * 450)
    asked = questions(table, contrast=term, covariates="age", permutations=1999)
    states = [patterns(edge_errors(table, rng) * (1 + table[["dx"]].eq("B").to_numpy()))]
    by_scores = asked.networks(states, NETWORKS, "z").table
    assert by_scores["dof"].min() > 100
    monkeypatch.setattr("dfnc_nipype.statistics.max_t.SCORES_FROM_DOF", np.inf)
    refitted = asked.networks(states, NETWORKS, "z").table
    assert not by_scores["p"].equals(refitted["p"])
    np.testing.assert_allclose(by_scores[["p", "p_corrected"]], refitted[["p", "p_corrected"]], atol=0.05)


@pytest.mark.parametrize("name", ["paired", "longer trial", "large"])
def test_a_planted_network_is_found_and_a_blend_is_not(name):
    cohort = Cohort(name, 0, effect=1.5 if name == "large" else 4)
    states = cohort.states()
    means = cohort.asked.networks(states, NETWORKS, "z").table.query("p_corrected <= 0.05")
    assert set(zip(means["state"], means["network_a"], means["network_b"], strict=True)) == {(1, "a", "a")}
    edges, components = edge_tests(cohort.asked, states)
    (found,) = components.query("p_corrected <= 0.05").itertuples()
    members = edges.query("state == 1")["component"].to_numpy() == found.component
    assert found.state == 1
    assert members[PLANTED].mean() > 0.8
    assert members[~PLANTED].mean() < 0.05
    np.testing.assert_equal(found.sign, np.nan if name == "longer trial" else 1)


def test_without_its_directions_a_blend_would_be_found():
    cohort = Cohort("large", 0)
    for allowed in (True, False):
        states = [one if allowed else one._replace(directions=one.directions[:, :0]) for one in cohort.states()]
        tables = cohort.asked.networks(states, NETWORKS, "z").table, edge_tests(cohort.asked, states)[1]
        assert [(table["p_corrected"] <= 0.05).any() for table in tables] == [not allowed] * 2


def test_an_effect_that_the_move_reverses_is_no_finding():
    table, asked = two_groups(300, permutations=99)
    move, later = np.where(PLANTED, 5.0, -1), table[["dx"]].eq("B").to_numpy()
    values = edge_errors(table, np.random.default_rng(0)) + later * (move - 2.5 * PLANTED)
    states = [patterns(values, move[:, None] / np.linalg.norm(move))]
    within = asked.networks(states, NETWORKS, "z").table.iloc[0]
    assert (within["statistic"] > 10, within["p"]) == (True, 1)
    edges = edge_tests(asked._replace(options=replace(asked.options, nbs_threshold=2)), states)[0][PLANTED]
    assert (edges["p"] == 1).all()
    assert edges["component"].isna().all()


def test_the_threshold_of_a_joint_test_is_the_p_of_that_t():
    rng = np.random.default_rng(0)
    table = cohort_table(rng, 3000)
    asked = questions(table, contrast="site", permutations=99, nbs_threshold=2)
    edges, _ = edge_tests(asked, [patterns(rng.standard_normal((3000, 435)))])
    passes, limit = edges["component"].notna(), 2 * stats.norm.sf(2)
    assert edges["p"][passes].max() < 1.01 * limit < 1.2 * edges["p"][~passes].min()


def test_components_are_ranked_over_all_states_and_contrasts():
    rng = np.random.default_rng(0)
    table = cohort_table(rng, 60)
    states = [patterns(edge_errors(table, rng) + 0.5 * PLANTED * table[["dx"]].eq("B").to_numpy()) for _ in range(3)]
    p = [
        edge_tests(questions(table, contrast=terms, covariates="sex" if terms == "dx" else ()), own)[1]["p_corrected"][
            0
        ]
        for terms, own in (("dx", states[:1]), ("dx", states), (["dx", "sex"], states))
    ]
    assert p[0] < p[1] < p[2]


@pytest.mark.parametrize("term", ["dx", "session"])
def test_static_connectivity_enters_as_a_changing_covariate(term):
    rng = np.random.default_rng(0)
    table = cohort_table(rng, 30, 2, missed=0)
    asked = questions(table, contrast=["dx", "session"], permutations=99)
    table, places, values = in_order(asked, table), rng.standard_normal((60, 2)), rng.standard_normal(60)
    (found,) = asked.given(values[:, None], places).table.query(f"contrast.str.startswith('{term}')").itertuples()
    people, group, later = pd.get_dummies(table["participant_id"]).to_numpy(float), table.dx == "B", table.session == 2
    design = (
        [later, people, places]
        if term == "session"
        else [group, later, np.ones(60), places, people @ people.T @ places]
    )
    assert found.effect == pytest.approx(np.linalg.lstsq(np.column_stack(design), values)[0][0])


def test_a_network_of_one_region_has_no_mean_within_it():
    pairs, weights = network_pairs(["y", "x", "y"])
    assert pairs.to_numpy().tolist() == [["y", "y"], ["y", "x"]]
    assert (np.array([1.0, 5, 3]) @ weights).tolist() == [5, 2]


def test_what_nobody_has_or_only_a_blend_could_move_is_not_tested():
    table, asked = two_groups(permutations=99)
    values = edge_errors(table, np.random.default_rng(0))
    states = [patterns(values, PLANTED[:, None] / np.sqrt(15)), patterns(values * np.nan)]
    means = asked.networks(states, NETWORKS, "z").table
    assert means["p"].notna().tolist() == [False] + [True] * 9 + [False] * 10
    edges, components = edge_tests(asked, states[1:])
    assert edges["component"].isna().all()
    assert components.empty


@pytest.mark.parametrize(
    ("wanted", "cost", "made"), [(10_000, 1e-4, 10_000), (10_000, 1 / 2048, 2048), (10_000, 1, 999), (199, 1, 199)]
)
def test_costly_tests_get_fewer_resamples(wanted, cost, made):
    assert affordable(wanted, cost) == made


@pytest.fixture
def analyse(dfnc, tmp_path, out):
    def run(people, *flags):
        cohorts.write_cohort(tmp_path / "in", people)
        dfnc(tmp_path / "in", out, "group", "--timeseries", "*.npy", "--contrast", "group", "--n-states", 3, *flags)
        return load_results(out)

    return run


def test_the_command_finds_a_subnetwork_in_its_state_though_occupancy_differs(analyse, tmp_path):
    nodes = pd.DataFrame(
        {"name": [f"r{n}" for n in range(20)], "network": np.repeat(["01", "02", "03", "04", "05"], 4)}
    )
    nodes.to_csv(tmp_path / "nodes.tsv", sep="\t", index=False)
    people = cohorts.unequal_time("dwell", np.random.default_rng(0), 60, planted=0.3)
    results = analyse(people, "--nodes", tmp_path / "nodes.tsv", "--permutations", 999, "--nbs-threshold", 3.5)
    component = results.component_statistics.query("p_corrected <= 0.05 and sign > 0").iloc[0]
    edges = results.edge_statistics.query(f"state == {component.state} and component == {component.component}")
    assert set(zip(edges.region_a, edges.region_b, strict=True)) >= set(itertools.combinations(nodes["name"][:4], 2))
    assert set(results.component_statistics.query("p_corrected <= 0.05")["state"]) == {component.state}
    means = results.network_statistics.query("p_corrected <= 0.05")
    assert set(zip(means.state, means.network_a, strict=True)) == {(component.state, "01")}
    assert results.transition_statistics["p_corrected"].min() < 0.01
    assert results.sidecar("component_statistics")["Threshold"] == 3.5
    assert f"regions in state {component.state}, higher in B than in A" in next(networks.findings(results))


def test_the_report_tells_of_fewer_resamples_and_of_a_skipped_test(analyse, monkeypatch):
    monkeypatch.setattr("dfnc_nipype.statistics.max_t._MOST_VALUES", 1)
    monkeypatch.setattr("dfnc_nipype.statistics.component_tests.MOST_SCORES", 1)
    results = analyse(cohorts.unequal_time("dwell", np.random.default_rng(0), 12), "--permutations", 1500)
    assert (results.statistics["p"] * 1501).round(3).mod(1).max() == 0
    assert (results.transition_statistics["p"] * 1000).round(3).mod(1).max() == 0
    assert results.component_statistics.empty
    assert "a family of their own (up to 999 resamples, to save time)" in next(networks.methods(results))
    assert "within states: not tested, as people and edges are too many." in next(networks.findings(results))


def test_faster_switching_is_an_effect_that_static_connectivity_does_not_show(analyse):
    rng = np.random.default_rng(0)
    loadings = simulation.state_loadings(3, 12, rng)
    people = [
        cohorts.Person(
            simulation.switching_signals(loadings, simulation.state_sequence(400, stay, np.ones(3), rng), rng),
            {"group": group},
        )
        for group, stay in [("A", 100), ("B", 30)] * 20
    ]
    results = analyse(people, "--permutations", 999)
    finding = list(networks.findings(results))[1]
    assert "With static connectivity allowed for, there is an effect on the transition rate" in finding
    assert "a minute higher in B than in A" in finding
