"""A finding is about the contrast, or it says otherwise. The error rates over many cohorts are in the benchmarks."""

import json

import numpy as np
import pandas as pd
import pytest

from dfnc_nipype.core import simulation
from tests import cohorts
from tests.studies import planted_runs, read


@pytest.fixture
def analyse(dfnc, tmp_path, out):
    def run(people, *more, contrast="group"):
        options = cohorts.write_cohort(tmp_path / "in", people) | {"permutations": 999, "contrast": contrast}
        flags = [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]
        return dfnc(tmp_path / "in", out, "group", *flags, *more)

    return run


def smallest_p(out):
    return read(out / "group/statistics.tsv")["p_corrected"].min()


def covariates(out):
    return json.loads((out / "group/statistics.json").read_text())["Covariates"]


@pytest.mark.parametrize("case", ["shares", "dwell"])
def test_time_spent_in_states_makes_no_edge_differ(analyse, out, case):
    analyse(cohorts.unequal_time(case, np.random.default_rng(0)), "--n-states", 3)
    assert smallest_p(out) < 0.01
    assert read(out / "group/edge_statistics.tsv")["q"].min() > 0.05


def test_planted_edges_are_found_beside_unequal_time(analyse, out):
    analyse(cohorts.unequal_time("shares", np.random.default_rng(0), planted=0.4), "--n-states", 3)
    found = read(out / "group/edge_statistics.tsv").query("q < 0.05")
    planted = [f"region_{number}" for number in range(1, 5)]
    assert found["region_b"].isin(planted).sum() >= 5
    assert found["region_a"].isin(planted).mean() > 0.9


@pytest.mark.parametrize(
    ("case", "covariate"), [("site", "site"), ("length", "scan_length"), ("tr", "repetition_time")]
)
def test_a_nuisance_that_goes_with_the_groups_gives_no_effect(analyse, out, case, covariate):
    people = cohorts.simulated(case, np.random.default_rng(1), (100, 100))
    printed = analyse(people, "--n-states", 3)
    assert (covariates(out), smallest_p(out) > 0.05) == ([covariate], True)
    assert ("is mostly a mark of the site" in printed) == (case == "site")
    analyse(people, "--n-states", 3, "--no-adjust")
    assert covariates(out) == []
    assert smallest_p(out) < 0.05 or case == "tr"  # which moves these measures little


def resized(person, n_volumes):
    rows = np.arange(n_volumes) % len(person.signals)
    return person._replace(signals=person.signals[rows], motion=person.motion[rows])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda person: resized(person, 120), "scan length"),
        (lambda person: resized(person, 320)._replace(tr=1.5), "TR"),
        (lambda person: person._replace(columns=person.columns | {"Site_ID": "Y"}), "site"),
        (lambda person: person._replace(motion=np.where(np.arange(240) // 20 == 5, 0.51, person.motion)), "censoring"),
    ],
)
def test_a_contrast_that_cannot_be_told_from_a_nuisance_claims_nothing(analyse, out, change, cause):
    people = cohorts.simulated("effect", np.random.default_rng(0), (12, 12))
    people = [one._replace(columns=one.columns | {"Site_ID": "X"}, motion=one.motion % 0.4) for one in people]
    printed = analyse(people[:12] + list(map(change, people[12:])))
    assert f"group cannot be told apart from {cause} in" in printed
    assert "an effect" not in printed
    assert read(out / "group/statistics.tsv")["p_corrected"].isna().all()
    assert read(out / "group/edge_statistics.tsv")["q"].isna().all()


def test_real_runs_cut_short_are_not_a_group_that_differs(analyse, data):
    runs = [np.load(path) for path in sorted((data / "hcp-icn").glob("*.npy"))[:60]]
    people = [cohorts.Person(run[: (None, 400)[i % 2]], {"group": "AB"[i % 2]}, 0.72) for i, run in enumerate(runs)]
    assert "cannot be told apart from scan length" in analyse(people, "--n-states", 4)


def test_motion_is_adjusted_for_where_it_is_known(dfnc, tmp_path, out):
    people = cohorts.simulated("none", np.random.default_rng(0), (10, 10))
    cohorts.write_cohort(root := tmp_path / "in", people)
    (root / "sub-0003_fd.txt").write_text("n/a\n" * 240)
    dfnc(root, out, "group", "--timeseries", "*.npy", "--motion", "*_fd.txt", "--fd-thresh", 0, "--contrast", "group")
    assert covariates(out) == ["mean_fd"]


@pytest.fixture
def treated(tmp_path):
    """Before a drug everybody switches between two states. After it they stay in one; and two people in a third."""
    (root := tmp_path / "in").mkdir()
    rng = np.random.default_rng(0)
    loadings = simulation.state_loadings(3, 10, rng)
    for person in range(14):
        before, after = simulation.state_sequence(240, 50, np.ones(2), rng), np.zeros(240, int)
        after[100:] = 2 * (person < 2)
        for session, states in (("a", before), ("b", after)):
            np.save(
                root / f"sub-{person:02d}_ses-{session}.npy", simulation.switching_signals(loadings, states, rng, 0.8)
            )
    return root, ["--timeseries", "*.npy", "--tr", 2, "--n-states", 3, "--contrast", "session"]


def test_those_who_never_leave_a_state_have_the_longest_dwell_time(dfnc, treated, out):
    printed = dfnc(treated[0], out, "group", *treated[1])
    runs, test = read(out / "group/metrics.tsv"), read(out / "group/statistics.tsv").set_index("measure")
    assert set(runs.query("occupancy_1 == 1")["dwell_time_1"]) == {runs["dwell_time_1"].max()} == {2 * 219}
    assert (test["n"]["dwell_time_1"], test["p_corrected"]["dwell_time_1"] < 0.01) == (14, True)
    assert "The edges of states 2 and 3 are not testable" in printed
    assert not (out / "group/reliability.tsv").exists()


def test_rest_and_task_are_no_repeats(dfnc, tmp_path, out):
    (root := tmp_path / "in").mkdir()
    for number, run in enumerate(planted_runs(12, 150, 8, 2)[0]):
        np.save(root / f"sub-{number // 3}_task-{('a_run-1', 'a_run-2', 'b')[number % 3]}.npy", run)
    dfnc(root, out, "group", "--timeseries", "*.npy", "--tr", 2, "--task-id", "a", "b")
    assert set(read(out / "group/reliability.tsv")["task"]) == {"a"}


def test_effects_are_named_for_what_they_are(analyse, out):
    people = cohorts.simulated("effect", np.random.default_rng(0), (15, 15))
    tables = []
    for scale in (1, 1000):
        scores = [{"group": scale * (one.columns["age"] / 4 + (one.columns["group"] == "B"))} for one in people]
        printed = analyse([one._replace(columns=own) for one, own in zip(people, scores, strict=True)], "--n-states", 3)
        tables.append(read(out / "group/statistics.tsv"))
    assert "percentage points higher per unit of group" in printed
    pd.testing.assert_series_equal(tables[0]["effect_size"], tables[1]["effect_size"], rtol=1e-5)

    levels = [{"group": one.columns["group"] + "xy"[i % 2] * (i >= 15)} for i, one in enumerate(people)]
    printed = analyse([one._replace(columns=own) for one, own in zip(people, levels, strict=True)], "--n-states", 3)
    assert "(partial η² = " in printed
    names = read(out / "group/statistics.tsv")[["effect_unit", "effect_size_name"]]
    assert names.drop_duplicates().to_numpy().tolist() == [
        ["partial eta squared", "Cohen's f"],
        *([unit, "Cohen's d"] for unit in ("fraction of the time", "transitions per minute", "s")),
    ]


def test_the_null_has_power_when_people_differ_much_in_static_connectivity(dfnc, tmp_path, out):
    (root := tmp_path / "in").mkdir()
    rng = np.random.default_rng(0)
    for person, run in enumerate(planted_runs(16, 150, 8, 3)[0]):
        np.save(root / f"sub-{person}.npy", run + rng.standard_normal((150, 2)) @ rng.standard_normal((2, 8)))
    assert ", more than in stationary" in dfnc(root, out, "group", "--timeseries", "*.npy", "--tr", 2, "--null", 19)


def test_the_report_opens_with_states_that_do_not_recur(dfnc, tmp_path, out):
    (root := tmp_path / "in").mkdir()
    rng = np.random.default_rng(0)
    signals = simulation.switching_signals(simulation.state_loadings(3, 20, rng), np.arange(240) // 80, rng, 0.8)
    np.save(root / "sub-1.npy", signals)
    dfnc(root, out, "group", "--timeseries", "*.npy", "--tr", 2, "--n-states", 3)
    assert (out / "report.html").read_text().split("<li>")[1].startswith("No state recurs: each is one unbroken")


@pytest.mark.parametrize(("n_moving", "finding"), [(12, "no measure shows an effect"), (24, "told apart from site")])
def test_a_change_of_scanner_between_sessions_is_no_effect_of_session(dfnc, tmp_path, out, n_moving, finding):
    (root := tmp_path / "in").mkdir()
    rng, rows = np.random.default_rng(0), []
    for number, run in enumerate(planted_runs(48, 150, 8, 2)[0]):
        person, session = divmod(number, 2)
        moved = session == 1 and person < n_moving
        np.save(root / f"sub-{person}_ses-0{session}.npy", run + 2 * moved * rng.standard_normal((150, 1)))
        rows.append({"participant_id": f"sub-{person}", "session": session, "Scanner": "new" if moved else "old"})
    pd.DataFrame(rows).to_csv(root / "participants.tsv", sep="\t", index=False)
    flags = ["--timeseries", "*.npy", "--tr", 2, "--n-states", 3, "--contrast", "session"]
    assert finding in dfnc(root, out, "group", *flags)
    assert "an effect on" in dfnc(root, out, "group", *flags, "--no-adjust")

    pd.DataFrame(rows).drop(columns="session").to_csv(root / "participants.tsv", sep="\t", index=False)
    assert "different values of scanner" in dfnc(root, tmp_path / "new", "group", *flags, status=2)
    assert not (tmp_path / "new/group").exists()


@pytest.mark.parametrize(("column", "expected"), [("group", ["site"]), ("site", [])])
def test_a_contrast_of_scanners_allows_for_the_sites_that_have_both(analyse, out, column, expected):
    people = cohorts.simulated("site", np.random.default_rng(1), (15, 15))
    people = [one._replace(columns=one.columns | {"scanner": one.columns[column]}) for one in people]
    analyse(people, "--n-states", 3, contrast="scanner")
    assert covariates(out) == expected


def test_blocks_are_not_called_sites(analyse, out):
    people = cohorts.simulated("site", np.random.default_rng(1), (30, 30))
    people = [one._replace(columns={"group": one.columns["group"], "family": one.columns["site"]}) for one in people]
    printed = analyse(people, "--n-states", 3, "--blocks", "family")
    assert "mostly a mark of the family" in printed and " site" not in printed


def test_too_few_people_are_told_as_that(analyse):
    people = cohorts.simulated("censoring", np.random.default_rng(3), (3, 3))
    people = list(map(resized, people, [180, 210, 240] * 2))
    assert "they are too few to allow for scan length, head motion" in analyse(people)
    assert "p can hardly reach 0.05" in analyse(people, "--no-adjust")


def test_edges_that_any_blend_could_explain_are_not_testable(analyse, out):
    people = cohorts.simulated("none", np.random.default_rng(0), (15, 15))
    printed = analyse([one._replace(signals=one.signals[:, :3]) for one in people], "--n-states", 4)
    assert "no more edges than other states" in printed
    assert read(out / "group/edge_statistics.tsv")["q"].isna().all()
