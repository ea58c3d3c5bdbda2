import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.cluster import AgglomerativeClustering, BisectingKMeans, KMeans

from dfnc_nipype import InputError, TwoStepKMeans, sliding_window_connectivity
from dfnc_nipype.core.agreement import match_states
from dfnc_nipype.core.kmeans import lloyd
from dfnc_nipype.states.gram_kmeans import gram_kmeans, gram_matrix
from dfnc_nipype.states.step_one import StepOne
from tests.conftest import ROOT
from tests.studies import SignalStudy, planted_runs, read, stamps, state_accuracy


def planted_windows(n_runs=12, n_states=3, seed=0, n_volumes=300, n_regions=14):
    return [
        sliding_window_connectivity(run, 2)
        for run in planted_runs(n_runs, n_volumes, n_regions, n_states, seed=seed)[0]
    ]


def draw_batches(n_people, batch_size, seed):
    return StepOne(max_order=2, batch_size=batch_size, refine=True, random_seed=seed).batches(n_people)


def assert_same_states(a, b, tolerance):
    np.testing.assert_allclose(a, b[match_states(a, b)], atol=tolerance)


@given(seed=st.integers(0, 10**6), k=st.integers(2, 6))
def test_lloyd_ends_where_scikit_learns_does(seed, k):
    rng = np.random.default_rng(seed)
    points, weights = rng.standard_normal((150, 7)).astype(np.float32), rng.uniform(0.5, 2, 150)
    expected = KMeans(k, init=points[:k].astype(float), n_init=1, tol=0).fit(
        points.astype(float), sample_weight=weights
    )
    found = lloyd(points, weights, points[:k])
    assert np.array_equal(found.labels, expected.labels_)
    assert found.inertia == pytest.approx(expected.inertia_, rel=1e-5)


@given(seed=st.integers(0, 10**6), k=st.integers(2, 6))
def test_the_gram_route_ends_at_a_fixed_point_of_lloyd(seed, k):
    rng = np.random.default_rng(seed)
    points, weights = rng.standard_normal((80, 30)).cumsum(axis=0).astype(np.float32), rng.uniform(0.5, 2, 80)
    labels = gram_kmeans(gram_matrix(points), weights, k, 3, rng)
    centres = np.array([np.average(points[labels == c], 0, weights[labels == c]) for c in range(k)])
    assert np.array_equal(((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1), labels)


@given(n=st.integers(1, 60), size=st.integers(1, 70), seed=st.integers(0, 99))
def test_batches_are_disjoint_and_hold_everybody(n, size, seed):
    batches = draw_batches(n, size, seed)
    assert sorted(itertools.chain(*batches)) == list(range(n))
    assert {len(batch) for batch in batches[:-1]} <= {size}


@pytest.mark.parametrize("k", range(2, 9))
def test_the_elbow_recovers_the_planted_number(k):
    model = TwoStepKMeans(random_state=0).fit(planted_windows(20, k, seed=100 + k, n_regions=20))
    assert (model.n_states_, model.clear_elbow_) == (k, True)


def test_stationary_signals_have_no_clear_elbow():
    assert not any(TwoStepKMeans(random_state=0).fit(planted_windows(20, 1, seed)).clear_elbow_ for seed in range(3))


@pytest.mark.parametrize("batch_size", [1, 5, 12])
def test_without_refinement_it_is_the_papers_method(batch_size):
    runs = planted_windows(n_volumes=400)
    batches = [np.vstack([runs[i] for i in batch]) for batch in draw_batches(12, batch_size, 0)]
    pool = np.vstack(
        [KMeans(k, n_init=10, random_state=0).fit(batch).cluster_centers_ for batch in batches for k in (2, 3)]
    )
    expected = KMeans(3, n_init=20, random_state=0).fit(pool).cluster_centers_
    model = TwoStepKMeans(3, max_order=3, batch_size=batch_size, refine=False, random_state=0).fit(runs)
    assert_same_states(model.cluster_centers_, expected, 0.06)


@pytest.mark.parametrize("max_rows", [32768, 1000])
def test_refined_states_are_as_good_as_kmeans_on_all_windows(monkeypatch, max_rows):
    monkeypatch.setattr("dfnc_nipype.states.step_one._MAX_ROWS", max_rows)
    runs = planted_windows(30, 5)
    model = TwoStepKMeans(5, random_state=0).fit(runs)
    expected = KMeans(5, n_init=5, random_state=0).fit(np.vstack(runs))
    assert model.inertia_ <= 1.0003 * expected.inertia_
    assert np.array_equal(model.labels_, model.predict(np.vstack(runs)))
    assert (np.diff(np.bincount(model.labels_)) <= 0).all()


def test_a_pool_over_the_budget_is_streamed_to_the_same_states(monkeypatch):
    runs = planted_windows(30)
    expected = TwoStepKMeans(3, refine=False, random_state=0).fit(runs).cluster_centers_
    monkeypatch.setattr("dfnc_nipype.states.step_one._MAX_ROWS", 200)
    assert_same_states(TwoStepKMeans(3, refine=False, random_state=0).fit(runs).cluster_centers_, expected, 0.02)


def test_runs_count_by_time_not_by_window():
    rng = np.random.default_rng(0)
    fast, slow, far = (rng.normal(centre, 0.01, (n, 3)) for centre, n in ((0, 400), (1, 100), (50, 100)))
    model = TwoStepKMeans(2, random_state=0).fit([fast, slow, far], tr=[0.5, 2, 2])
    np.testing.assert_allclose(model.cluster_centers_[0], 0.5, atol=0.01)


def test_another_clusterer_lazy_runs_people_and_dropped_windows():
    runs, sizes = planted_windows(), []
    runs[0][:10] = np.nan

    class Lazy:
        __len__ = runs.__len__

        def __getitem__(self, index):
            return runs[index].copy()

    class Watched(BisectingKMeans):
        def fit(self, X, y=None):
            sizes.append(len(X))
            return super().fit(X)

    model = clone(TwoStepKMeans(3, max_order=4, clusterer=Watched(), refine=False, random_state=0))
    model.fit(Lazy(), groups=np.arange(12) // 2)
    assert sorted(sizes) == [6 * 9] + [2 * 279 - 10] * 3 + [2 * 279] * 15
    assert_same_states(model.cluster_centers_, TwoStepKMeans(3, random_state=0).fit(runs).cluster_centers_, 0.3)
    assert (model.predict(runs[0])[:10] == -1).all()
    with pytest.raises(InputError, match="cluster_centers_"):
        TwoStepKMeans(3, clusterer=AgglomerativeClustering()).fit(runs)
    with pytest.raises(InputError, match="generator"):
        TwoStepKMeans(3).fit(iter(runs))


def test_the_command_and_the_api_agree_and_conventional_does_too(dfnc, signals, out, tmp_path):
    flags = [*signals.flags, "--high-pass", 0, "--low-pass", 0]
    dfnc(signals.root, out, "group", *flags)
    dfnc(signals.root, tmp_path / "all", "group", *flags, "--clustering", "conventional")
    model = TwoStepKMeans(random_state=0).fit([sliding_window_connectivity(run, 2) for run in signals.runs])
    for root in (out, tmp_path / "all"):
        np.testing.assert_allclose(np.load(root / "group/centroids.npy"), model.cluster_centers_, atol=2e-3)
    assert read(out / "group/max_order.tsv")["max_order"].tolist() == [2, 3, 4, 5]
    assert state_accuracy(out, signals.states) > 0.9


def test_another_number_of_states_does_not_repeat_step_one(dfnc, signals, out):
    dfnc(signals.root, out, "group", *signals.flags, "--n-states", 4)
    before = stamps(out, ".work/step1/*/*")
    dfnc(signals.root, out, "group", *signals.flags, "--n-states", 3)
    assert stamps(out, ".work/step1/*/*") == before
    assert len(np.load(out / "group/centroids.npy")) == len(list(out.glob("group/state-*.tsv"))) == 3


def test_conventional_refuses_what_cannot_fit(dfnc, tmp_path, out):
    study = SignalStudy(tmp_path / "in", n_people=30, n_regions=300)
    printed = dfnc(study.root, out, "group", *study.flags, "--clustering", "conventional", "--mem", "1G", status=2)
    assert "conventional" in printed and "GB of memory" in printed and not (out / "group").exists()


def test_a_model_is_applied_without_refitting(dfnc, tmp_path, out):
    old, new = SignalStudy(tmp_path / "old", 8), SignalStudy(tmp_path / "new", 2)
    dfnc(old.root, model := tmp_path / "model", "group", *old.flags, "--window", 40)
    dfnc(new.root, out, "group", *new.flags, "--model", model)
    assert np.array_equal(np.load(out / "group/centroids.npy"), np.load(model / "group/centroids.npy"))
    assert state_accuracy(out, new.states) > 0.9
    assert set(read(out / "sub-01/func/sub-01_states.tsv")["duration"]) == {40}
    assert "--window 40" in dfnc(new.root, out, "group", *new.flags, "--model", model, "--window", 60, status=2)
    other = SignalStudy(tmp_path / "other", 2, n_regions=9)
    assert "12 regions" in dfnc(other.root, tmp_path / "o", "group", *new.flags, "--model", model, status=2)


def test_removing_each_runs_mean_hides_static_differences(dfnc, tmp_path, out):
    study = SignalStudy(tmp_path / "in", 8, 400)
    for number in range(4):
        run = study.runs[number].copy()
        run[:, :6] += 3 * np.random.default_rng(number).standard_normal((400, 1))
        np.save(study.root / f"sub-{number + 1:02d}.npy", run)
    dfnc(study.root, out, "group", *study.flags, "--n-states", 2)
    assert state_accuracy(out, study.states) < 0.7
    dfnc(study.root, out, "group", *study.flags, "--n-states", 2, "--remove-run-mean")
    assert state_accuracy(out, study.states) > 0.8


def test_a_model_stored_in_format_1_still_applies(dfnc, signals, out):
    dfnc(signals.root, out, "group", *signals.flags, "--model", ROOT / "tests/data/format-1")
    assert state_accuracy(out, signals.states) > 0.9
