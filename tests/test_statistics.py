import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.oneway import anova_oneway

from dfnc_nipype.connectivity.windows import RunWindows
from dfnc_nipype.core import simulation
from dfnc_nipype.signals.cleaning import Cleaning
from dfnc_nipype.statistics.linear_model import Design, RobustModel, permutation_test
from dfnc_nipype.statistics.surrogates import phase_randomise, within_run_variance_explained
from tests.studies import SignalStudy, planted_runs, read


def design_of(tested, *covariates, blocks=None):
    n = len(tested)
    return Design(
        np.reshape(tested, (n, -1)) * 1.0,
        np.column_stack([np.ones(n), *covariates]),
        np.zeros(n, int) if blocks is None else blocks,
    )


@given(seed=st.integers(0, 10**6))
def test_effects_and_errors_equal_statsmodels(seed):
    rng = np.random.default_rng(seed)
    tested, covariate, response = rng.standard_normal((3, 30))
    model = RobustModel(design_of(tested, covariate), np.arange(30))
    found = model.effects(response)
    expected = sm.OLS(response, np.column_stack([tested, covariate, np.ones(30)])).fit(cov_type="HC2")
    assert found["effect"] == pytest.approx(expected.params[0])
    assert found["ci_high"] - found["effect"] == pytest.approx(stats.t.ppf(0.975, model.dof) * expected.bse[0])


def test_permutation_p_values_agree_with_classical_tests():
    rng, group = np.random.default_rng(0), np.arange(60) % 3
    values = rng.standard_normal((60, 1)) + 0.5 * (group[:, None] == 1)
    two = group < 2
    found = permutation_test(values[two], design_of(group[two]), 5000, 0)[0]
    assert found["p"] == pytest.approx(stats.ttest_ind(values[group == 1, 0], values[group == 0, 0]).pvalue, abs=0.02)
    many = permutation_test(values, design_of(np.eye(3)[group, 1:]), 5000, 0)[0]
    assert many["p"] == pytest.approx(anova_oneway(values[:, 0], group, use_var="unequal").pvalue, abs=0.03)
    assert many["ci_low"] <= many["effect"] < many["ci_high"]
    paired = permutation_test(
        values[:10], Design(np.ones((10, 1)), np.ones((10, 0)), np.zeros(10, int), True), 5000, 0
    )[0]
    assert paired["p"] == pytest.approx(
        stats.permutation_test((values[:10, 0],), np.mean, permutation_type="samples").pvalue
    )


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
        results = permutation_test(values, design_of(group, age, site == 1, site == 2, blocks=site), 199, seed)
        rejected += min(result.get("p_corrected", 1) for result in results) <= 0.05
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
