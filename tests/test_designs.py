"""Interactions, repeated measures and families: from a table to the numbers, and through the command."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

from dfnc_nipype import Settings, load_results
from dfnc_nipype.core import simulation
from dfnc_nipype.errors import InputError
from dfnc_nipype.report import write_report
from dfnc_nipype.statistics.adjustment import adjust_tests
from dfnc_nipype.statistics.contrasts import compare_measures
from tests.audit import report
from tests.dense import Dense, dummies
from tests.designs import any_false_edge, cohort_table, compare, draw_and_test, errors, plan
from tests.studies import read


def cohort(n_people=42, n_sessions=1, twins=False, missed=0.15):
    rng = np.random.default_rng(0)
    table = cohort_table(rng, n_people, n_sessions, twins, missed)
    return table.assign(y=errors(table, rng, False)[:, 0])


def results_of(table, **given):
    return compare(*plan(table, permutations=99, **given), table[["y"]].to_numpy()).set_index("contrast")


def assert_equal_tests(found, expected):
    names = ["effect", "statistic", "dof"]
    assert found[names].tolist() == pytest.approx([expected[name] for name in names], rel=1e-5, abs=1e-6)


def with_repeats(table):
    return table[table.groupby("participant_id")["session"].transform("size") > 1]


@pytest.mark.parametrize(
    ("given", "label", "formula", "coefficient"),
    [
        ({"contrast": "dx:sex"}, "dx:sex: (B - A) × (M - F)", "dx * sex", "dx[T.B]:sex[T.M]"),
        ({"contrast": "dx:age", "covariates": "site"}, "dx:age: (B - A) × slope", "dx * age + site", "dx[T.B]:age"),
        ({"contrast": ["age", "dx"]}, "age: slope", "dx + age", "age"),
        ({"contrast": ["dx", "dx:sex"]}, "dx: B - A", "dx * C(sex, Sum)", "dx[T.B]"),
        ({"contrast": ["dx", "age:dx"]}, "dx: B - A", "dx * center(age)", "dx[T.B]"),
        (
            {"contrast": "site", "reference": "SITE=Z"},
            "site: x - z",
            "C(site, Treatment('z'))",
            "C(site, Treatment('z'))[T.x]",
        ),
        ({"contrast": "site:sex"}, "site:sex: (z - x) × (M - F)", "site * sex", "site[T.z]:sex[T.M]"),
        ({"contrast": "dx:sex:age"}, "dx:sex:age: (B - A) × (M - F) × slope", "dx * sex * age", "dx[T.B]:sex[T.M]:age"),
        ({"contrast": "dx:site", "blocks": "site"}, "dx:site: (B - A) × (y - x)", "dx * site", "dx[T.B]:site[T.y]"),
    ],
)
def test_terms_between_people_equal_statsmodels(given, label, formula, coefficient):
    table = cohort(84)
    found, expected = results_of(table, **given).loc[label], smf.ols(f"y ~ {formula}", table).fit(cov_type="HC2")
    assert found["effect"] == pytest.approx(expected.params[coefficient])
    assert found["statistic"] == pytest.approx(expected.tvalues[coefficient])


def test_each_pairwise_comparison_of_an_interaction_is_the_one_that_it_names():
    table = cohort(42, 4, missed=0)
    found, means = results_of(table, contrast="site:session"), table.groupby(["site", "session"])["y"].mean()
    assert len(found) == 1 + 3 * 6
    for label, row in found.iloc[1:].iterrows():
        b, a, later, earlier = (int(c) if c.isdigit() else c for c in label.split(": ")[1] if c.isalnum())
        assert row["effect"] == pytest.approx(means[b, later] - means[b, earlier] - means[a, later] + means[a, earlier])


def test_the_reference_changes_signs_and_no_test():
    table = cohort(42, 3)
    first, other = (results_of(table, contrast="session", reference=level) for level in ((), "session=ses-03"))
    assert other.index.tolist()[1:] == ["session: 1 - 3", "session: 2 - 3", "session: 2 - 1"]
    assert other["effect"]["session: 1 - 3"] == pytest.approx(-first["effect"]["session: 3 - 1"])
    assert_equal_tests(other.iloc[0], first.iloc[0])


def test_many_levels_are_compared_with_the_reference_alone():
    table = cohort(54).assign(clinic=lambda own: "c" + (own["family"] % 9).astype(str))
    labels = results_of(table, contrast="clinic", reference="clinic=c8").index.tolist()
    assert labels[1:] == [f"clinic: c{number} - c8" for number in range(8)]


@pytest.mark.parametrize("more", [{}, {"covariates": "age"}, {"blocks": "site"}])
def test_a_trial_of_two_sessions_is_a_comparison_of_changes(more):
    table = cohort(42, 2)
    people = table.assign(y=table.groupby("participant_id")["y"].diff()).dropna()
    expected = smf.ols(" + ".join(["y ~ dx", *more.values()]), people).fit(cov_type="HC2")
    found = results_of(table, contrast="dx:session", **more).iloc[0]
    assert found[["effect", "statistic", "effect_size", "n"]].tolist() == pytest.approx(
        [expected.params["dx[T.B]"], expected.tvalues["dx[T.B]"], found["effect"] / expected.scale**0.5, expected.nobs]
    )


def test_twins_in_a_trial_with_missed_sessions_equal_the_dense_formulas():
    table = cohort(48, 3, twins=True)
    found = results_of(table, contrast=["dx", "dx:session"], clusters="family")
    group, sessions = (table[["dx"]] == "B").to_numpy() - 0.5, dummies(table["session"])[:, 1:] - 1 / 3
    between = Dense(np.column_stack([group, np.ones(len(table)), sessions, group * sessions]), table["family"])
    assert_equal_tests(found.loc["dx: B - A"], between.test(table["y"].to_numpy()))
    within = Dense(np.column_stack([group * sessions, sessions, dummies(table["participant_id"])]), table["family"], 2)
    assert_equal_tests(found.loc["dx:session: any interaction"], within.test(table["y"].to_numpy()))
    assert_equal_tests(found.loc["dx:session: (B - A) × (3 - 2)"], within.test(table["y"].to_numpy(), [-1, 1]))


def test_a_changing_score_has_one_slope_within_people_and_another_between_them():
    table = cohort(60, 3)
    mean = table.groupby("participant_id")["score"].transform("mean")
    table["y"] += 2 * mean - (table["score"] - mean)
    found, y, people = results_of(table, contrast="score"), table["y"].to_numpy(), table["participant_id"]
    within = Dense(np.column_stack([table["score"], dummies(people)]), people)
    between = Dense(np.column_stack([mean, table["score"] - mean, np.ones(len(table))]), people)
    assert_equal_tests(found.loc["score: slope, within people"], within.test(y))
    assert_equal_tests(found.loc["score: slope, between people"], between.test(y))
    assert found["effect"].tolist() == pytest.approx([-1, 2], abs=0.2)


def test_a_changing_covariate_is_allowed_for_by_its_slope_between_people():
    table = cohort(90, 3)
    table["score"] += 2 * (table["dx"] == "B")
    mean = table.groupby("participant_id")["score"].transform("mean")
    table["y"] += 2 * mean - 2 * (table["score"] - mean)
    assert abs(results_of(table, contrast="dx", covariates="score")["statistic"].item()) < 2


def test_those_who_drop_out_make_no_effect_of_session():
    table = cohort(200, 3, missed=0)
    table["y"] += 3 * (high := table["age"] > 40)
    stayed = table[~(high & (table["session"] > 1 + table["family"] % 2))]
    assert results_of(stayed, contrast="session")["p_corrected"].min() > 0.05


def test_a_crossover_is_tested_within_people_alone():
    table = cohort(30, 2).assign(drug=lambda own: np.where((own["family"] + own["session"]) % 2, "on", "off"))
    found, pairs = results_of(table, contrast="drug"), with_repeats(table).pivot(index="family", columns="drug")["y"]
    assert found.index.tolist() == ["drug: on - off, within people"]
    assert found["statistic"].item() == pytest.approx(stats.ttest_rel(pairs["on"], pairs["off"]).statistic)


def test_a_covariate_that_is_the_same_for_all_changes_nothing():
    table = cohort(30, 2).assign(field=0.1)
    plain, other = (results_of(table, contrast="session", covariates=names) for names in ((), "field"))
    assert_equal_tests(other.iloc[0], plain.iloc[0])


def adjusted(table, folder, **given):
    """With the automatic covariates, for runs that are acquired alike."""
    planned, options = plan(table, permutations=199, **given)
    runs = table[["participant_id", "session"]].astype(str).assign(repetition_time=2.0, n_volumes=200, n_windows=179)
    runs = runs.assign(n_dropped=0, n_censored=0, mean_fd=table.get("mean_fd", np.nan))
    table.to_csv(path := folder / "participants.tsv", sep="\t", index=False)
    options = replace(options, participants_file=str(path))
    adjustments = adjust_tests(planned, runs, options)
    rows = pd.DataFrame({"y": [table["y"][own].mean() for own in planned.sample.members]})
    return compare_measures(rows, {"y": "s"}, planned, adjustments, options)[0].iloc[0], adjustments[0]


@pytest.mark.parametrize(
    ("contrast", "cause"), [("score", "session"), ("dx:session", "site"), ("dx:session", "mean_fd")]
)
def test_what_else_changes_over_the_sessions_gives_no_effect(tmp_path, contrast, cause):
    table = cohort(120, 3).drop(columns="site")
    drift = table["session"]
    if cause == "site":
        table["site"] = np.where((table["dx"] == "B") ^ (table["family"] % 5 == 0), "x", "y")
        drift = drift * (table["site"] == "x")
    if cause == "mean_fd":
        drift = table["mean_fd"] = drift * (table["dx"] == "B") + table["score"]
    table = table.assign(y=table["y"] + drift, score=table["score"] + table["session"])
    found, adjustment = adjusted(table, tmp_path, contrast=contrast)
    assert (adjustment.covariates, found["p"] > 0.05) == ([cause], True)
    assert adjusted(table, tmp_path, contrast=contrast, adjust=False)[0]["p"] == 0.005


def test_age_is_tested_though_it_follows_the_sessions(tmp_path):
    table = cohort(30, 3).drop(columns="site").eval("age = age + session")
    _, adjustment = adjusted(table, tmp_path, contrast="age")
    assert (adjustment.follows_sessions, adjustment.covariates, adjustment.inseparable) == (True, [], [])


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"contrast": "dx:lone"}, "has dx A and lone yes, and dx:lone needs every combination"),
        ({"contrast": "lone"}, "Only one has lone yes"),
        ({"contrast": "site", "clusters": "site"}, "in 3 clusters by site, are too few"),
        ({"contrast": "dx", "clusters": "score"}, "different values of score, and --clusters"),
        ({"contrast": "dx", "blocks": "family"}, "dx is confounded with family"),
        ({"contrast": "dx:session", "blocks": "family"}, "dx:session is confounded with family"),
        ({"contrast": ["dx", "copy"]}, "dx is confounded with copy"),
        ({"contrast": ["dx:sex", "Sex:DX"]}, "the same term as dx:sex"),
        ({"contrast": "dx:dx"}, "one column twice"),
        ({"contrast": "dx*sex"}, "as in dx:sex"),
        ({"contrast": "dx:"}, "is no term"),
        ({"contrast": "dx:sexx"}, "Did you mean sex"),
        ({"contrast": "dx", "reference": "dx=C"}, "has the levels A and B"),
        ({"contrast": "dx", "reference": "sex=F"}, "is in no"),
        ({"contrast": "dx", "reference": ["dx=A", "dx=B"]}, "already has the reference A"),
        ({"contrast": "age", "reference": "age=40"}, "--categorical age"),
        ({"contrast": "dx", "reference": "A"}, "expected COLUMN=LEVEL"),
        ({"clusters": "family"}, "needs --contrast"),
    ],
)
def test_a_design_that_cannot_answer_is_refused_with_its_cause(given, cause):
    table = cohort(42, 2, twins=True, missed=0)
    table = table.assign(copy=table["dx"], lone=np.where(table["participant_id"] == "sub-00000", "yes", "no"))
    with pytest.raises(InputError) as refusal:
        plan(table, **given)
    assert cause in refusal.value.message


@pytest.mark.parametrize("name", ["I(1/0)", "a:b", "x0", "{0} ~ `y`"])
def test_a_column_may_have_any_name(name):
    table = cohort()
    found = results_of(table.rename(columns={"age": name}), contrast=name)
    assert found["effect"][f"{name}: slope"] == pytest.approx(stats.linregress(table["age"], table["y"]).slope)


def test_a_column_called_dx_sex_is_not_the_interaction():
    assert results_of(cohort().eval("dx_sex = age"), contrast="dx:sex").index.item() == "dx:sex: (B - A) × (M - F)"


@pytest.mark.parametrize(("given", "n_notes"), [({}, 1), ({"categorical": "stage"}, 0)])
def test_codes_are_not_fitted_as_a_slope_without_a_word(given, n_notes):
    notes = plan(cohort().eval("stage = family % 3"), contrast="stage", covariates="age", **given)[0].sample.notes
    assert ["only the values 0, 1 and 2" in note and "--categorical stage" in note for note in notes] == [
        True
    ] * n_notes


@pytest.mark.parametrize("name", ["two", "levels", "longer trial", "score", "twins", "pairs"])
def test_null_cohorts_give_few_findings_and_planted_effects_are_found(name):
    n_false = sum((draw_and_test(name, seed, True, 0, 99)["p_corrected"] <= 0.05).any() for seed in range(80))
    assert stats.binomtest(n_false, 80, 0.05, alternative="greater").pvalue > 0.01
    planted = draw_and_test(name, 0, False, 3).query("measure == 0")
    assert planted["p_corrected"].iloc[0] <= 0.05


@pytest.mark.parametrize("name", ["levels", "twins"])
def test_edges_of_unequal_variance_give_few_findings(name):
    assert sum(any_false_edge(name, seed) for seed in range(100)) <= 9


def test_one_level_that_differs_sets_no_other_pair_apart():
    tables = (draw_and_test("levels", seed, False, 3, 99).set_index(["measure", "contrast"]) for seed in range(100))
    assert sum(table["p"][0, "site: y - x"] <= 0.05 for table in tables) <= 10


def test_one_contrast_may_be_given_as_text():
    assert Settings(output_dir="out", contrast="group").contrast == ("group",)


@pytest.fixture
def trial(tmp_path):
    """Twins in three sessions, some missed. In the last, those of arm B stay longer in one state."""
    (root := tmp_path / "in").mkdir()
    rng = np.random.default_rng(0)
    table, loadings = cohort_table(rng, 36, 3, twins=True, missed=0.1), simulation.state_loadings(2, 8, rng)
    for row in table.itertuples():
        stays = np.array([5 if (row.dx, row.session) == ("B", 3) else 1.3, 1])
        signals = simulation.switching_signals(loadings, simulation.state_sequence(300, 40, stays, rng), rng)
        np.save(root / f"{row.participant_id}_ses-{row.session}.npy", signals)
    table.loc[1, "score"] = np.nan
    table.drop(columns="site").rename(columns={"dx": "arm"}).to_csv(
        root / "participants.tsv", sep="\t", na_rep="n/a", index=False
    )
    return root, table, ["--timeseries", "*.npy", "--tr", 2, "--n-states", 2, "--permutations", 999]


def test_a_trial_of_twins_through_the_command(dfnc, trial, out, monkeypatch):
    root, table, flags = trial
    saved = report.watch_figures(monkeypatch)
    terms = ["--contrast", "arm:session", "--contrast", "arm", "--clusters", "family", "--reference", "arm=B"]
    printed = dfnc(root, out, "group", *flags, *terms)
    results = load_results(out)
    tests, runs = results.statistics.set_index(["contrast", "measure"]), results.metrics
    group, sessions = (table[["dx"]] == "A").to_numpy() - 0.5, dummies(table["session"])[:, 1:] - 1 / 3
    within = np.column_stack([group * sessions, sessions, dummies(table["participant_id"])])
    between = np.column_stack([group, np.ones(len(table)), sessions, group * sessions])
    expected = {
        "arm:session: any interaction": (within, 2, None),
        "arm:session: (A - B) × (2 - 1)": (within, 2, [1, 0]),
        "arm:session: (A - B) × (3 - 1)": (within, 2, [0, 1]),
        "arm:session: (A - B) × (3 - 2)": (within, 2, [-1, 1]),
        "arm: A - B": (between, 1, None),
    }
    assert tests.index.unique("contrast").tolist() == list(expected)
    for (label, measure), found in tests.iterrows():
        (design, size, pair), known = expected[label], runs[measure].notna().to_numpy()
        assert_equal_tests(
            found, Dense(design[known], table["family"][known], size).test(runs[measure][known].to_numpy(), pair)
        )
        assert found["dof_numerator"] == (2 if "any" in label else 1)

    for (label, state), edges in results.edge_statistics.groupby(["contrast", "state"]):
        (design, size, _), means = expected[label], results.array("run_settled_connectivity")[:, state - 1, 3]
        known = np.isfinite(means)
        plain = Dense(design[known], table["family"][known], size).test(means[known].astype(float))
        assert edges["effect"].iloc[3] == pytest.approx(plain["effect"], abs=1e-6)
        assert edges["p"].iloc[3] >= plain["p"] - 1e-6
    np.testing.assert_allclose(
        results.edge_statistics["q"], stats.false_discovery_control(results.edge_statistics["p"]), 1e-6
    )

    values = results.table("statistics_values").query("contrast == 'arm:session: any interaction'")
    repeats = with_repeats(table.join(runs["occupancy_1"])).sort_values(["session", "participant_id"])
    columns = {"participant_id": "participant_id", "session": "session", "level": "dx", "level_2": "session"}
    assert values[list(columns)].to_numpy().tolist() == repeats[list(columns.values())].astype(str).to_numpy().tolist()
    np.testing.assert_allclose(values["occupancy_1"], repeats["occupancy_1"])
    for name, groups in (("measures", repeats.groupby(["dx", "session"])), ("measures-2", table.groupby("dx"))):
        legend = saved[(out / f"figures/{name}.png").read_bytes()].legends[0]
        sizes = {f"{', session '.join(map(str, np.ravel(cell)))} (n = {size})" for cell, size in groups.size().items()}
        assert {text.get_text() for text in legend.get_texts()} == sizes

    row = tests.loc["arm:session: (A - B) × (3 - 1)", "occupancy_1"]
    assert (
        f"occupancy of state 1, whose change from session 1 to session 3 is {-100 * row['effect']:.3g} percentage"
        f" points more negative in A than in B (corrected p = {row['p_corrected']:.2g})"
    ) in printed
    assert "in 36 people of 18 clusters" in printed
    assert "the effect averaged with equal weights over the levels of session" in printed
    assert "cluster-robust (CR2) errors by family" in (out / "logs/CITATION.md").read_text()


def test_findings_say_what_was_pooled_and_which_runs_were_left_out(dfnc, trial, out):
    root, _, flags = trial
    printed = dfnc(root, out, "group", *flags, "--contrast", "arm")
    effect = read(out / "group/statistics.tsv").set_index("measure")["effect"]["dwell_time_1"]
    assert f"dwell time in state 1, {effect:.3g} s longer in B than in A" in printed
    assert "The sessions are pooled" in printed

    printed = dfnc(root, out, "group", *flags, "--contrast", "score")
    assert "pooled" not in printed
    assert "leave out some runs of 1 person with missing values: sub-00000" in printed
    assert read(out / "group/statistics_excluded.tsv")["reason"].tolist() == ["session 2: no value for score"]
    assert [(one.scope, one.automatic[-1]) for one in load_results(out).contrasts] == [
        ("within", "session"),
        ("between", "session"),
    ]


def test_a_dry_run_refuses_a_design_that_cannot_answer(dfnc, trial, out):
    words = ["--contrast", "arm:session", "--blocks", "family", "--dry-run"]
    assert "confounded with family" in dfnc(trial[0], out, "group", *trial[2], *words, status=2)


def test_a_contrast_as_earlier_versions_stored_it_is_read_and_reported(dfnc, trial, out, tmp_path):
    printed = dfnc(trial[0], out, "group", *trial[2], "--contrast", "session", "--session-label", 1, 3)
    about = json.loads((path := out / "group/statistics.json").read_text())
    kept = "label name kind levels n_people given automatic inseparable too_few n_edges_found states_with_people"
    (stored,) = about.pop("Contrasts")
    path.write_text(json.dumps(about | {"Contrast": {key: stored[key] for key in [*kept.split(), "states_tested"]}}))
    values = read(path := out / "group/statistics_values.tsv")
    values.drop(columns=["contrast", "session"]).to_csv(path, sep="\t", index=False, na_rep="n/a")
    write_report(out, tmp_path / "again")
    finding = json.loads((tmp_path / "again/logs/summary.json").read_text())["findings"][1]
    assert finding.startswith("Test of session: 3 - 1")
    assert finding in printed


@pytest.mark.parametrize(("more", "ageing"), [([], 1), (["dx:age"], 0)])
def test_a_covariate_may_alter_the_change_if_it_changes_itself_or_is_in_a_contrast(more, ageing):
    table = cohort(42, 2, missed=0)
    table["age"] += 20 * (table["dx"] == "B")
    table["y"] += table["age"] * table["session"]
    people = table.assign(y=table.groupby("participant_id")["y"].diff()).dropna()
    expected = smf.ols("y ~ dx + age", people).fit(cov_type="HC2")
    table["age"] += ageing * table["session"]
    found = results_of(table, contrast=["dx:session", *more], covariates="age").iloc[0]
    assert found[["effect", "statistic"]].tolist() == pytest.approx(
        [expected.params["dx[T.B]"], expected.tvalues["dx[T.B]"]]
    )


def test_effect_sizes_are_of_people_however_their_runs_are_split():
    table = cohort(42, 3, missed=0)
    for term in ("dx", "age", "site"):
        pooled, split = (results_of(table, contrast=term, covariates=own).iloc[0] for own in ((), "session"))
        assert split["effect_size"] == pytest.approx(pooled["effect_size"])
    tasks = pd.concat([table.assign(task="a"), table.assign(task="b", y=table["y"].to_numpy()[::-1] + 1)])
    changes = tasks.groupby(["task", "participant_id"])["y"].mean().unstack().diff().iloc[1]
    found = results_of(tasks.reset_index(drop=True), contrast="task", covariates="session").iloc[0]
    assert found["effect_size"] == pytest.approx(changes.mean() / changes.std())


def test_a_contrast_may_stand_before_input(dfnc, signals, out):
    (signals.root / "participants.tsv").write_text("id\tdx\n" + "".join(f"0{n}\t{'ab'[n % 2]}\n" for n in range(1, 7)))
    assert "6 runs" in dfnc("--contrast", "dx", signals.root, out, "group", *signals.flags, "--dry-run")


def test_a_term_that_rests_on_three_families_is_not_left_to_the_bootstrap():
    family = np.r_[np.arange(12) // 4, 3 + np.arange(48) // 2]
    table = cohort(60).assign(family=family, dx=np.where(family < 3, "B", "A"))
    (planned, options), rng = plan(table, contrast="dx", clusters="family", permutations=99), np.random.default_rng(0)
    scales = np.where(family < 3, 3, 1)[:, None]
    cohorts = ((rng.normal(size=(27, 3))[family] + rng.normal(0, 0.5, (60, 3))) * scales for _ in range(150))
    assert np.mean([compare(planned, options, values)["p_corrected"].min() <= 0.05 for values in cohorts]) < 0.12
