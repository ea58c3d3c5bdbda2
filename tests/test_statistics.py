import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dfnc_nipype.connectivity.windows import RunWindows
from dfnc_nipype.core import simulation
from dfnc_nipype.signals.cleaning import Cleaning
from dfnc_nipype.statistics.max_t import max_t_tests
from dfnc_nipype.statistics.surrogates import phase_randomise, within_run_variance_explained
from tests.designs import design_of
from tests.studies import SignalStudy, planted_runs, read


@pytest.mark.parametrize("case", ["covariate", "variance", "sites"])
def test_the_familywise_error_is_five_percent(case):
    rng, rejected = np.random.default_rng(1), 0
    for seed in range(300):
        group, site = np.arange(48) < 16, np.arange(48) // 8 % 3 if case == "sites" else np.zeros(48, int)
        group = rng.random(48) < 0.3 + 0.2 * site if case == "sites" else group
        age = rng.standard_normal(48) + 1.5 * group * (case == "covariate")
        values = (
            rng.standard_normal((48, 4)) * (1 + 1.5 * group * (case == "variance"))[:, None] + (age + 2 * site)[:, None]
        )
        values[rng.random(48) < 0.2, 3] = np.nan
        found = max_t_tests(values, [design_of(group, age, blocks=site, cells=group * 1)], 199, seed)[0].table
        rejected += found["p_corrected"].min() <= 0.05
    assert stats.binomtest(rejected, 300, 0.05).pvalue > 0.01


@pytest.fixture
def groups(tmp_path):
    """Twenty people with two sessions. Patients, and everybody's second session, stay longer in one state."""
    (root := tmp_path / "in").mkdir()
    rng = np.random.default_rng(0)
    loadings = simulation.state_loadings(2, 10, rng)
    for person in range(20):
        for session in (1, 2):
            states = simulation.state_sequence(300, 50, np.array([(1 + person % 2) * session, 1.5]), rng)
            np.save(root / f"sub-{person:02d}_ses-{session}.npy", simulation.switching_signals(loadings, states, rng))
            np.savetxt(root / f"sub-{person:02d}_ses-{session}_fd.txt", rng.uniform(0, rng.uniform(0.1, 0.4), 300))
    table = pd.DataFrame(
        {
            "participant_id": [f"{person:02d}" for person in range(20)],
            "dx": ["control", "patient"] * 10,
            "twin": [0, 1] * 10,
            "age": [np.nan, *rng.uniform(20, 60, 19)],
            "site": np.arange(20) // 7,
            "same": "x",
        }
    )
    table.to_csv(root / "participants.tsv", sep="\t", index=False, na_rep="n/a")
    return root, ["--timeseries", "*.npy", "--tr", 2, "--motion", "*_fd.txt", "--n-states", 2]


def test_a_planted_difference_is_found_with_the_person_as_the_unit(dfnc, groups, out):
    root, flags = groups
    assert "sub-00" in dfnc(root, out, "group", *flags, "--contrast", "dx", "--covariates", "age", "--blocks", "site")
    found = read(out / "group/statistics.tsv").set_index("measure").loc["occupancy_1"]
    people = read(out / "group/participant_metrics.tsv").join(
        read(root / "participants.tsv").drop(columns="participant_id")
    )
    expected = sm.formula.ols("occupancy_1 ~ dx + age + C(site) + mean_fd", people).fit()
    assert found["effect"] == pytest.approx(expected.params["dx[T.patient]"], rel=1e-5)
    assert found["n"] == 19 and found["p"] <= found["p_corrected"] < 0.01
    assert read(out / "group/statistics_excluded.tsv").to_numpy().tolist() == [["sub-00", "no value for age"]]
    assert read(out / "group/sites.tsv")["n_people"].tolist() == [7, 7, 6]


def test_paired_continuous_and_many_level_contrasts(dfnc, groups, out):
    root, flags = groups
    for contrast, n, planted in (("session", 20, True), ("age", 19, False), ("site", 20, False)):
        dfnc(root, out, "group", *flags, "--contrast", contrast)
        found = read(out / "group/statistics.tsv").iloc[0]
        assert (
            found["n"] == n
            and (found["p_corrected"] < 0.05) == planted
            and found["ci_low"] <= found["effect"] <= found["ci_high"]
        )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["dx", "--covariates", "twin"], "confounded"),
        (["dx", "--blocks", "twin"], "confounded"),
        (["same"], "needs two"),
        (["agee"], "Did you mean age"),
    ],
)
def test_a_design_that_cannot_answer_is_refused_before_any_work(dfnc, groups, out, words, cause):
    assert cause in dfnc(groups[0], out, "group", *groups[1], "--contrast", *words, status=2)
    assert not out.exists()


@given(
    seed=st.integers(0, 10**6),
    n_volumes=st.integers(60, 150),
    n_regions=st.sampled_from([3, 90]),
    censored=st.sampled_from([0, 0.2]),
)
def test_surrogates_keep_correlations_and_censoring(seed, n_volumes, n_regions, censored):
    rng = np.random.default_rng(seed)
    signals = rng.standard_normal((n_volumes, n_regions)) @ rng.standard_normal((n_regions, n_regions)) + 5
    kept = rng.random(n_volumes) >= censored
    signals[~kept] = np.nan
    surrogate = phase_randomise(signals, rng)
    assert np.array_equal(np.isnan(surrogate), np.isnan(signals))
    np.testing.assert_allclose(np.corrcoef(surrogate[kept].T), np.corrcoef(signals[kept].T), atol=1e-6)
    assert abs(np.corrcoef(surrogate[kept, 0], signals[kept, 0])[0, 1]) < 0.7


def test_the_null_rejects_switching_signals(dfnc, tmp_path, out):
    study = SignalStudy(tmp_path / "in", 10, n_states=3)
    dfnc(study.root, out, "group", *study.flags, "--null", 19)
    primary = read(out / "group/null.tsv").iloc[0]
    assert primary["p"] == 0.05 and primary["observed"] > primary["surrogate_max"]


@pytest.mark.parametrize("censored", [0, 0.2])
def test_stationary_cohorts_do_not_outrank_their_surrogates(censored):
    def explained(cohort):
        runs = (RunWindows(signals, 2, 44, 6) for signals in cohort)
        return within_run_variance_explained(runs, 3, 6, 0, 0)

    rng, wins = np.random.default_rng(0), 0
    for seed in range(200):
        runs = planted_runs(5, 150, 8, 1, seed=seed)[0]
        cohort = [Cleaning(rng.random(150) >= censored, 2, 1 / 44, 0.15).apply(run) for run in runs]
        wins += explained(cohort) > explained([phase_randomise(signals, rng) for signals in cohort])
    assert stats.binomtest(wins, 200, 0.5).pvalue > 0.01


def test_unequal_censoring_is_adjusted_for_without_motion(dfnc, groups, out):
    root, flags = groups
    for person in range(1, 20, 2):
        signals = np.load(path := root / f"sub-{person:02d}_ses-1.npy")
        signals[100 : 100 + 4 * person] = np.nan
        np.save(path, signals)
    dfnc(root, out, "group", *flags[:4], "--contrast", "dx")
    assert json.loads((out / "group/statistics.json").read_text())["Covariates"] == ["site", "dropped_share"]
