"""``--harmonise``, against planted truth and against statsmodels."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.spatial.distance import cdist
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_predict

from dfnc_nipype import InputError, Settings, load_results
from dfnc_nipype.statistics.harmonisation import plan_offsets, site_offsets
from dfnc_nipype.statistics.options import ContrastOptions
from tests import cohorts
from tests.audit.ledger import Ledger
from tests.conftest import ROOT, run_command
from tests.designs import cohort_table
from tests.studies import assert_same_results, contents, only, plain_windows, read, stamps, state_accuracy

READ = ["--timeseries", "*.npy", "--time-axis", "rows", "--high-pass", 0, "--low-pass", 0]
PLAIN = [*READ, "--n-states", 2, "--permutations", 499]
HARMONISED = [*PLAIN, "--harmonise", "site"]


class Study:
    def __init__(self, root, **options):
        self.root, self.table = root, root / "participants.tsv"
        self.people, self.planted, _ = cohorts.two_sites(np.random.default_rng(1), **options)
        cohorts.write_cohort(root, self.people)
        self.windows = np.array([plain_windows(person.signals.astype(np.float32), 2) for person in self.people])

    def edit(self, **columns):
        read(self.table).assign(**columns).to_csv(self.table, sep="\t", index=False, na_rep="n/a")


@pytest.fixture
def study(tmp_path):
    """Two sites of five people."""
    return Study(tmp_path / "in", size=5, minority=2, n_regions=8)


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("dfnc_nipype.report.page._figures", lambda results: [])


def offsets_of(table, folder, means, seconds=None, **given):
    table.to_csv(path := folder / "participants.tsv", sep="\t", index=False, na_rep="n/a")
    options = Settings(output_dir="out", participants=path, harmonise="site", **given).options(ContrastOptions)
    seconds = np.ones(len(table)) if seconds is None else seconds
    plan = plan_offsets(options, table[["participant_id", "session"]].astype(str), seconds, None, False)
    return site_offsets(plan, np.array_split(means, 3))


def test_states_follow_sites_without_it_and_the_planted_states_and_effect_with_it(dfnc, tmp_path, out):
    study = Study(tmp_path / "in", effect=0.4, site=1.2)
    assert "mostly a mark of the site" in dfnc(study.root, out, "group", *PLAIN, "--contrast", "group")
    assert state_accuracy(out, study.planted) < 0.7
    assert "mostly a mark" not in dfnc(study.root, out, "group", *HARMONISED, "--contrast", "group")
    assert state_accuracy(out, study.planted) > 0.85

    results, is_b = load_results(out), read(study.table)["group"] == "B"
    shares = np.array([np.mean(states[10:-11] == 0) for states in study.planted])
    planted, found = shares[is_b].mean() - shares[~is_b].mean(), results.metrics["occupancy_1"]
    assert abs(found[is_b].mean() - found[~is_b].mean()) == pytest.approx(planted, rel=0.2)
    assert results.statistics["p_corrected"][0] < 0.05


@pytest.mark.parametrize(
    ("given", "terms"),
    [
        ({}, "1"),
        ({"contrast": "sex", "covariates": ["age", "site"]}, "sex + age"),
        ({"contrast": ["dx:session", "score"]}, "dx * C(session) + score"),
    ],
)
def test_offsets_are_the_site_terms_of_weighted_least_squares(tmp_path, given, terms):
    rng = np.random.default_rng(0)
    table = cohort_table(rng, 60, 2)
    table.loc[(table["session"] == 2) & (table.index % 5 == 0), "site"] = "x"
    table = table.assign(y=rng.standard_normal(len(table)), seconds=rng.uniform(100, 900, len(table)))
    weights = table["seconds"] / table.groupby("participant_id")["seconds"].transform("sum")
    found = offsets_of(table, tmp_path, table[["y"]].to_numpy(), table["seconds"].to_numpy(), **given)
    for offsets, formula in zip(found, ("1", terms), strict=True):
        fitted = smf.wls(f"y ~ site + {formula}", table, weights=weights).fit().params
        expected = np.array([0, fitted["site[T.y]"], fitted["site[T.z]"]])
        expected -= np.average(expected, weights=weights.groupby(table["site"]).sum())
        np.testing.assert_allclose(offsets[:, 0], expected, atol=1e-6)


def test_a_covariate_of_whole_sites_goes_with_them_and_people_without_values_count_as_average(tmp_path):
    table = cohort_table(np.random.default_rng(0), 63)
    table = table.assign(field=np.where(table["site"] == "x", 1.5, 3), is_b=table["dx"] == "B")
    table.loc[table["site"] == "y", "dx"] = None
    known = table["dx"].notna()
    means = table["site"].map({"x": 3, "y": -1, "z": 0}) + 5 * table["is_b"].where(known, table["is_b"][known].mean())
    kept = offsets_of(table, tmp_path, means.to_numpy(float)[:, None], contrast="dx", covariates="field")[1]
    np.testing.assert_allclose(kept[:, 0], np.array([3, -1, 0]) - 1 / 7, atol=1e-6)


def test_a_covariate_that_is_nearly_the_site_is_refused(tmp_path):
    table = cohort_table(np.random.default_rng(0), 60)
    table["age"] = (table["site"] == "x") * 50 + table["age"] / 100
    with pytest.raises(InputError, match="site is nearly confounded with dx or age"):
        offsets_of(table, tmp_path, np.zeros((60, 1)), contrast="dx", covariates="age")


@pytest.mark.parametrize("clustering", ["two-step", "conventional"])
def test_the_fit_is_blind_to_the_contrast_and_the_assigned_windows_keep_it(dfnc, study, tmp_path, out, clustering):
    flags = [*HARMONISED, "--clustering", clustering, "--save-windows"]
    dfnc(study.root, out, "group", *flags, "--contrast", "group", "--no-adjust")
    results, by_site = load_results(out), study.windows.reshape(2, -1, 28)
    blind = (by_site - by_site.mean(axis=1, keepdims=True) + by_site.mean(axis=(0, 1))).reshape(-1, 28)
    nearest = cdist(blind, results.centroids).argmin(axis=1)
    np.testing.assert_allclose(results.centroids, [blind[nearest == state].mean(axis=0) for state in (0, 1)], atol=1e-3)

    table = read(study.table)
    design = np.column_stack([np.where(table["site"] == "X", 1, -1), table["group"] == "B", np.ones(10)])
    expected = study.windows[7] + np.linalg.lstsq(design, study.windows.mean(axis=1))[0][0]
    np.testing.assert_allclose(np.load(only(out, "sub-0007/func/*_windows.npy")), expected, atol=1e-4)
    np.testing.assert_allclose(results.runs["sub-0007"].windows(), expected, atol=1e-4)
    states = cdist(expected, results.centroids).argmin(axis=1) + 1
    assert results.runs["sub-0007"].sequence["state"].tolist() == states.tolist()


def test_every_number_that_it_adds(dfnc, study, tmp_path, out):
    study.edit(site=list("YYYYYYXXXX"), group=list("AAAABBABBB"))
    dfnc(study.root, tmp_path / "plain", "group", *PLAIN, "--contrast", "group")
    printed = dfnc(study.root, out, "group", *HARMONISED, "--contrast", "group")
    ledger, table, means = Ledger(out), read(study.table), study.windows.mean(axis=1)
    ledger.unchecked -= set(contents(tmp_path / "plain"))
    sites = (table["site"] == "Y").to_numpy(int)
    weights = np.linalg.pinv(np.column_stack([np.eye(2)[sites], table["group"] == "B"]))[:2]
    ledger.array("group/site_offsets.npy", offsets := (weights - [0.4, 0.6] @ weights) @ means, 1e-4)
    ledger.array("group/run_sites.npy", sites, 0)
    # Of a site's mean at the cohort's share of group B.
    worth = 1 / ((weights - [0.4, 0.6] @ weights + 0.1) ** 2).sum(axis=1)
    expected = {"site": ["X", "Y"], "n_people": [4, 6], "effective_people": worth.round(2)}
    ledger.table("group/site_offsets", expected | {"offset_rms": np.sqrt((offsets**2).mean(axis=1))}, atol=1e-4)
    assert not ledger.unchecked
    rows = pd.DataFrame(expected).rename(columns={"site": "name"}).assign(in_model=None).to_dict("records")
    about = json.loads((out / "group/model.json").read_text())["harmonisation"]
    assert about == {"column": "site", "kept": ["group"], "sites": rows}

    ledger.array("group/reference_mean.npy", means.mean(axis=0), 1e-4)
    results, windows = load_results(out), study.windows - offsets[sites, None]
    found = results.dynamics.iloc[0]
    between = windows.mean(axis=1).var(axis=0).sum() / windows.var(axis=(0, 1)).sum()
    assert found["variance_between_people"] == pytest.approx(between, abs=1e-4)
    scores = (results.static_connectivity() - offsets[sites]) @ np.diff(results.centroids, axis=0).T
    predicted = cross_val_predict(LinearRegression(), scores, results.metrics["occupancy_1"], cv=10)
    assert found["static_r2_1"] == pytest.approx(r2_score(results.metrics["occupancy_1"], predicted), abs=1e-3)
    assert "The offset of site X and Y is as uncertain as a mean of under 10 people" in printed
    assert (
        "For 2 levels of site, the level's mean window was moved to the cohort's, by subtracting an offset from"
        " each window. The offsets were estimated by least squares together with the effects of group, which were left"
        " in the windows that were assigned to states. The states themselves were fitted with each level's whole mean"
        " removed, and so blind to those effects."
    ) in (out / "logs/CITATION.md").read_text()


def test_the_tests_allow_for_the_column_under_any_name_and_with_no_adjust(dfnc, study, out):
    table = read(study.table).assign(batch=[1, 1, 5, 1, 5, 5, 2, 2, 5, 2]).drop(columns="site")
    table.to_csv(study.table, sep="\t", index=False)
    dfnc(study.root, out, "group", *PLAIN, "--harmonise", "Batch", "--contrast", "group", "--no-adjust")
    results = load_results(out)
    expected = smf.ols("y ~ group + C(batch)", table.assign(y=results.metrics["occupancy_1"])).fit()
    assert results.statistics["effect"][0] == pytest.approx(expected.params["group[T.B]"], abs=1e-6)


def test_a_changed_table_or_contrast_gives_what_a_new_output_would(dfnc, study, tmp_path, out):
    flags = [*HARMONISED, "--save-windows"]
    dfnc(study.root, out, "group", *flags)
    fitted = stamps(out, ".work/states/*/centroids.npy")
    steps = [
        ({}, [*flags, "--contrast", "group"]),
        ({"group": list("ABABABBABA")}, [*flags, "--contrast", "group"]),
        ({"site": list("XXXXYYYYYY")}, [*flags, "--contrast", "group"]),
        ({}, [*PLAIN, "--save-windows"]),
    ]
    for number, (columns, words) in enumerate(steps):
        study.edit(**columns)
        for target in (out, fresh := tmp_path / f"fresh{number}"):
            dfnc(study.root, target, "group", *words)
        assert_same_results(out, fresh)
        assert (stamps(out, ".work/states/*/centroids.npy") == fitted) == (number < 2)


def test_results_do_not_depend_on_the_processes(study, tmp_path, out):
    for target, nprocs in ((out, 1), (tmp_path / "other", 2)):
        run_command(study.root, target, "group", *HARMONISED, "--contrast", "group", "--nprocs", nprocs)
    assert_same_results(out, tmp_path / "other")


@pytest.mark.parametrize(("more", "same"), [(["--remove-run-mean"], "metrics.tsv"), (["--null", 2], "null.tsv")])
def test_it_changes_nothing_where_each_runs_mean_is_removed(dfnc, study, tmp_path, out, more, same):
    dfnc(study.root, tmp_path / "plain", "group", *PLAIN, *more)
    printed = dfnc(study.root, out, "group", *HARMONISED, *more)
    assert contents(out)[f"group/{same}"] == contents(tmp_path / "plain")[f"group/{same}"]
    assert ("changes no window" in printed) == ("--remove-run-mean" in more)


def test_a_model_lends_its_offsets_to_sites_that_it_knows_and_its_mean_to_others(dfnc, study, tmp_path, out):
    dfnc(study.root, model := tmp_path / "model", "group", *HARMONISED, "--contrast", "group")
    study.edit(site=["y", *"ZZZZZZZZZ"])
    printed = dfnc(study.root, out, "group", *READ, "--model", model, "--harmonise", "site")
    results = load_results(out)
    expected = [
        study.windows[1:].mean(axis=(0, 1)) - study.windows.mean(axis=(0, 1)),
        load_results(model).site_offsets[1],
    ]
    np.testing.assert_allclose(results.site_offsets, expected, atol=1e-4)
    np.testing.assert_allclose(results.runs["sub-0000"].windows(), study.windows[0] - expected[1], atol=1e-4)
    assert "The model knows site y by name" in printed
    text = (out / "logs/CITATION.md").read_text()
    assert "of 1 level of site had the offsets of the earlier analysis subtracted. For 1 further level" in text


def test_a_model_gives_its_own_people_their_results_and_warns_without_the_option(dfnc, study, tmp_path, out):
    dfnc(study.root, model := tmp_path / "model", "group", *HARMONISED, "--contrast", "group")
    dfnc(study.root, out, "group", *READ, "--model", model, "--harmonise", "site")
    pd.testing.assert_frame_equal(load_results(out).metrics, load_results(model).metrics)
    assert "these runs were not harmonised" in dfnc(study.root, out, "group", *READ, "--model", model)
    np.testing.assert_allclose(load_results(out).runs["sub-0000"].windows(), study.windows[0], atol=1e-4)


def test_one_new_site_is_moved_to_a_model_that_was_not_harmonised(dfnc, study, tmp_path, out):
    first, second = ([f"{number:04d}" for number in numbers] for numbers in (range(5), range(5, 10)))
    dfnc(study.root, model := tmp_path / "model", "group", *PLAIN, "--participant-label", *first)
    flags = [*READ, "--model", model, "--participant-label", *second]
    dfnc(study.root, out, "group", *flags, "--harmonise", "site", "--contrast", "group")
    windows = [run.windows() for run in load_results(out).runs.values()]
    np.testing.assert_allclose(np.mean(windows, (0, 1)), study.windows[:5].mean(axis=(0, 1)), atol=1e-4)


@pytest.mark.parametrize(
    ("columns", "flags", "expected"),
    [
        ({"group": list("AAAAABBBBB")}, ["--contrast", "group"], "group is confounded with site: it does not vary"),
        ({"group": list("AABBBCCCCC")}, ["--contrast", "group"], "group is confounded with site: it does not vary"),
        ({}, ["--contrast", "group:site"], "removes the differences that --contrast group:site would test"),
        ({"site": list("XXXXYYYYZZ")}, [], "needs 3 people for each site, .* Z has 2 people"),
        ({"site": [*"XXXXXYYYY", None]}, [], "none is known for sub-0009"),
        ({"site": "X"}, [], "everybody has site X"),
        ({}, ["--harmonise", "scanner"], "scanner"),
    ],
)
@pytest.mark.parametrize("dry", [[], ["--dry-run"]])
def test_what_cannot_be_harmonised_is_refused_before_any_work(dfnc, study, out, columns, flags, expected, dry):
    study.edit(**columns)
    assert re.search(expected, dfnc(study.root, out, "group", *HARMONISED, *flags, *dry, status=2))
    assert not out.exists()


def test_a_site_that_loses_its_people_to_censoring_is_refused(dfnc, study, out):
    for number in (7, 8, 9):
        np.save(study.root / f"sub-{number:04d}.npy", study.people[number].signals[:30])
    assert "Y has 2 people" in dfnc(study.root, out, "group", *HARMONISED, status=2)


def test_a_model_without_a_reference_is_refused(dfnc, signals, out):
    flags = ["--model", ROOT / "tests/data/format-1", "--harmonise", "site", "--dry-run"]
    assert "Fit the model again" in dfnc(signals.root, out, "group", *signals.flags, *flags, status=2)
