"""A new connectivity, state model or measure is one small piece, as docs/architecture.md says."""

from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.cluster import KMeans

from dfnc_nipype import load_results
from dfnc_nipype.connectivity.base import Connectivity, Features, Timing
from dfnc_nipype.connectivity.frames import ReadyFrames
from dfnc_nipype.connectivity.kinds import CONNECTIVITIES
from dfnc_nipype.core.agreement import match_states
from dfnc_nipype.measures import kinds
from dfnc_nipype.settings import OPTIONS, choices
from dfnc_nipype.states.base import Diagnostics, Fit, Labelled, StateModel
from dfnc_nipype.states.centroids import Centroids
from dfnc_nipype.states.kinds import STATE_MODELS
from tests.studies import SignalStudy, read

UNFILTERED = ["--high-pass", 0, "--low-pass", 0]


@dataclass(frozen=True, kw_only=True)
class Changes(Connectivity):
    features = Features("regions", "change")

    def timing(self, n_volumes, tr):
        return Timing(n_volumes - 1, first=1)

    def _frames(self, signals, tr):
        return ReadyFrames(np.diff(signals, axis=0), tr)

    def _describe(self, trs):
        yield "Each frame was the change from one volume to the next."


class Halves(Centroids):
    """Needs the whole run: its first third is in one state, and the rest in the other."""

    def predict(self, run):
        labels = (run.kept < run.n_frames / 3).astype(int)
        yield Labelled(run.compute(run.kept), labels, np.ones((len(labels), 2)), np.zeros(len(labels)))


@dataclass(frozen=True, kw_only=True)
class ByTime(StateModel):
    assignment = "Time alone gave each window its state."

    def fit(self, cohort, summaries, n_threads):
        _, run = next(cohort.runs())
        return Fit(Halves(run.compute(run.kept[[-1, 0]])), Diagnostics())

    @classmethod
    def load(cls, centroids_file):
        return Halves(np.load(centroids_file))

    def describe(self, n_states, n_people, n_frames, sampling):
        yield "The states were the first and the last window."


@pytest.fixture
def study(tmp_path):
    study = SignalStudy(tmp_path / "in", 8)
    rows = "".join(f"0{person}\t{'ab'[person % 2]}\n" for person in range(1, 9))
    (study.root / "participants.tsv").write_text(f"participant_id\tgroup\n{rows}")
    return study


@pytest.mark.parametrize(("option", "known"), [("connectivity", CONNECTIVITIES), ("clustering", STATE_MODELS)])
def test_the_command_offers_just_the_kinds_that_there_are(option, known):
    assert choices(OPTIONS[option]) == list(known)


def test_a_connectivity_gets_the_states_the_tests_the_null_the_report_and_the_model(
    dfnc, study, tmp_path, out, monkeypatch
):
    monkeypatch.setitem(CONNECTIVITIES, "correlation", Changes)
    flags = [*study.flags, *UNFILTERED, "--n-states", 2]
    dfnc(study.root, out, "group", *flags, "--contrast", "group", "--null", 1, "--save-windows")
    results, frames = load_results(out), np.vstack([np.diff(run, axis=0) for run in study.runs])
    expected = KMeans(2, n_init=20, random_state=0).fit(frames).cluster_centers_
    np.testing.assert_allclose(results.centroids, expected[match_states(results.centroids, expected)], atol=0.1)
    np.testing.assert_allclose(np.load(out / "sub-01/func/sub-01_windows.npy"), frames[:199], atol=1e-5)
    assert results.runs["sub-01"].sequence["onset"].tolist() == list(range(2, 400, 2))
    assert results.edge_statistics["region"].tolist() == 2 * results.nodes["name"].tolist()
    assert set(results.edge_statistics["effect_unit"]) == {"change"}
    assert "the change from one volume to the next" in (out / "report.html").read_text()
    dfnc(study.root, tmp_path / "applied", "group", *flags, "--model", out)
    assert load_results(tmp_path / "applied").metrics.equals(results.metrics)


def test_a_state_model_predicts_whole_runs_and_is_applied_as_a_model(dfnc, study, tmp_path, out, monkeypatch):
    monkeypatch.setitem(STATE_MODELS, "conventional", ByTime)
    dfnc(study.root, out, "group", *study.flags, "--clustering", "conventional", "--n-states", 2)
    dfnc(study.root, tmp_path / "applied", "group", *study.flags, "--model", out)
    for root in (out, tmp_path / "applied"):
        assert read(root / "sub-05/func/sub-05_states.tsv")["state"].tolist() == [2] * 60 + [1] * 119
    assert "the last window. Time alone gave each window its state." in (out / "logs/CITATION.md").read_text()


def test_a_measure_is_written_described_and_tested(dfnc, study, out, monkeypatch):
    wording = kinds.Tested("visits", "visits to state {}", "visits", "visits")
    visits = kinds.Measure("n_visits_#", "Visits to state {}.", lambda tally: tally.visits, wording)
    monkeypatch.setattr(kinds, "MEASURES", [*kinds.MEASURES, visits])
    dfnc(study.root, out, "group", *study.flags, "--contrast", "group", "--n-states", 4)
    results = load_results(out)
    counts = np.array([(np.diff(run.sequence["state"] == 2, prepend=0) > 0).sum() for run in results.runs.values()])
    assert results.metrics["n_visits_2"].tolist() == counts.tolist()
    assert results.descriptions("metrics")["n_visits_2"] == "Visits to state 2."
    effect = results.statistics.set_index("measure")["effect"]["n_visits_2"]
    assert effect == pytest.approx(counts[::2].mean() - counts[1::2].mean())
    assert "occupancy, dwell time, visits and transition rate" in (out / "logs/CITATION.md").read_text()
