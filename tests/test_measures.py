import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dfnc_nipype.connectivity.windows import RunWindows
from dfnc_nipype.measures.kinds import state_measures
from dfnc_nipype.measures.sequences import count_steps, tally_runs
from dfnc_nipype.states.assignment import assign_frames, settled_frames
from dfnc_nipype.states.centroids import Centroids
from dfnc_nipype.statistics.checks import intraclass_correlation
from tests.studies import SignalStudy, plain_windows, planted_runs, read


def tally_states(states, n_states, tr):
    return tally_runs(count_steps(states, n_states)[None], np.array([tr]), np.array([len(states)]))


def test_measures_of_a_sequence_counted_by_hand():
    found = state_measures(tally_states(np.array([0, 0, 0, 1, 1, -1, 0, 0, 1]), 3, 2.0))
    assert (found["occupancy_1"], found["occupancy_3"], found["n_transitions"]) == (5 / 8, 0, 2)
    assert (found["transitions_per_minute"], found["transition_1_2"]) == (10, 0.4)
    assert found["dwell_time_1"] == pytest.approx((10 * 9 / 8) / (2 * 8 / 6))
    assert np.isnan([found["dwell_time_3"], found["transition_3_3"]]).all()


@given(st.lists(st.integers(0, 2), min_size=1, max_size=60))
def test_without_gaps_dwell_time_is_the_mean_length_of_a_visit(states):
    lengths = [len(list(visit)) for state, visit in itertools.groupby(states) if state == states[0]]
    found = state_measures(tally_states(np.array(states), 3, 2.0))
    assert found[f"dwell_time_{states[0] + 1}"] == pytest.approx(2 * np.mean(lengths))


@given(st.lists(st.integers(-1, 2), min_size=1, max_size=60))
def test_whoever_visits_a_state_has_a_dwell_time_and_who_never_leaves_has_the_longest(states):
    found = state_measures(tally_states(np.array(states), 3, 2.0))
    for state in set(states) - {-1}:
        never_leaves = set(states) <= {state, -1}
        assert 0 < found[f"dwell_time_{state + 1}"] <= 2 * len(states) + 1e-9
        assert (found[f"dwell_time_{state + 1}"] == pytest.approx(2 * len(states))) == never_leaves


@given(st.lists(st.integers(-1, 2), min_size=1, max_size=60), st.integers(3, 12))
def test_settled_windows_have_no_other_state_within_half_a_window(states, width):
    expected = [
        state >= 0 and set(states[max(i - width // 2, 0) : i + width // 2 + 1]) <= {state, -1}
        for i, state in enumerate(states)
    ]
    assert settled_frames(np.array(states), width).tolist() == expected


def test_settled_sums_do_not_depend_on_the_blocks(monkeypatch):
    run = RunWindows(planted_runs(1, 400, 9, 3, tr=0.8)[0][0], 0.8, 44, 6)
    centres = Centroids(run.compute(run.kept)[[20, 170, 320]])
    whole = assign_frames(run, centres, run.width)
    monkeypatch.setattr("dfnc_nipype.connectivity.windows._BLOCK_VALUES", 1)
    np.testing.assert_allclose(assign_frames(run, centres, run.width).settled_sums, whole.settled_sums, atol=1e-3)
    assert 0 < np.abs(whole.settled_sums).sum() < np.abs(whole.sums).sum()


@given(st.lists(st.integers(-1, 2), min_size=1, max_size=60))
def test_no_transition_is_counted_across_a_gap(states):
    expected = sum(a != b and min(a, b) >= 0 for a, b in zip(states, states[1:], strict=False))
    assert state_measures(tally_states(np.array(states), 3, 1.0))["n_transitions"] == expected


def test_gaps_bias_neither_rates_nor_dwell_times():
    rng = np.random.default_rng(0)
    states = (rng.random(400_000) < 0.05).cumsum() % 2
    found = state_measures(tally_states(np.where(rng.random(len(states)) < 0.3, -1, states), 2, 2.0))
    assert (found["dwell_time_1"], found["transitions_per_minute"]) == pytest.approx((40, 1.5), rel=0.04)


def test_icc_of_shrout_and_fleisss_example():
    ratings = np.array([[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]], float)
    assert intraclass_correlation(ratings.ravel(), np.repeat(range(6), 4)) == pytest.approx(0.17, abs=0.005)


def test_tables_follow_from_plain_windows_and_the_centroids(dfnc, tmp_path, out):
    study = SignalStudy(tmp_path / "in", n_states=3)
    study.runs[0][50:60] = np.nan
    for number, run in enumerate(study.runs):
        (study.root / f"sub-{number + 1:02d}.npy").unlink()
        np.save(study.root / f"sub-{number // 2}_run-{number % 2 + 1}.npy", run)
    dfnc(study.root, out, "group", *study.flags, "--high-pass", 0, "--low-pass", 0, "--n-states", 3)
    windows = [plain_windows(run, 2) for run in study.runs[:2]]
    distances = [np.linalg.norm(one[:, None] - np.load(out / "group/centroids.npy"), axis=2) for one in windows]
    labels = [np.where(np.isnan(one[:, 0]), np.nan, one.argmin(axis=1) + 1) for one in distances]

    sequence, run = read(out / "sub-0/func/sub-0_run-1_states.tsv"), read(out / "group/metrics.tsv").iloc[0]
    np.testing.assert_array_equal(sequence["state"], labels[0])
    assert np.isnan(labels[0]).any() and sequence["onset"].tolist() == list(range(0, 358, 2))
    assert run["distance_ratio"] == pytest.approx(
        np.nanmean(distances[0].sum(axis=1) / distances[0].min(axis=1) - 1), rel=1e-4
    )
    person, both = read(out / "group/participant_metrics.tsv").iloc[0], np.concatenate(labels)
    assert person["occupancy_2"] == pytest.approx((both == 2).sum() / np.isfinite(both).sum())
    assert person["n_transitions"] == sum((np.abs(np.diff(one)) > 0).sum() for one in labels)
    np.testing.assert_allclose(
        np.load(out / "group/participant_state_connectivity.npy")[0, 1],
        np.vstack(windows)[both == 2].mean(axis=0),
        atol=1e-4,
    )
    static = np.arctanh(np.corrcoef(study.runs[1].T)[np.triu_indices(12, 1)])
    np.testing.assert_allclose(np.load(out / "group/run_static_connectivity.npy")[1], static, atol=1e-4)
    assert read(out / "group/reliability.tsv")["icc"].notna().any()
