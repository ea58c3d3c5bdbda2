"""What is summed over the whole cohort: its means, and how much of what states describe changes in time at all."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dfnc_nipype.connectivity.cohort import Member
from dfnc_nipype.measures.runs import RunResult

DYNAMICS_COLUMNS = {
    "variance_between_people": "Share of the windows' variance that lies between people's mean windows.",
    "variance_between_runs": "The share that lies between the mean windows of a person's runs.",
    "variance_within_runs": "The share that is change within a run, sampling noise included.",
    "n_people": "People analysed.",
    "n_people_in_one_state": "People whose kept windows are all in one state, over all of their runs.",
    "n_runs": "Runs analysed.",
    "n_runs_in_one_state": "Runs whose kept windows are all in one state.",
    "static_r#_#": (
        "R² of people's occupancy of state {1}, as their static connectivity predicts it in a fit to the others; under"
        " 0 is worse than the mean. n/a if they are too few, or it does not vary."
    ),
}
_MIN_PEOPLE = 10


class CohortTotals:
    """Takes one person after another, and keeps a few numbers of each. ``centres`` are states × features."""

    def __init__(self, centres: np.ndarray, are_edges: bool) -> None:
        self._directions = state_directions(centres) if are_edges else centres[:0]
        self._static, self._means, self._by_time = np.zeros(1), np.zeros(1), np.zeros(1)
        self._squares = np.zeros(3)  # Σ seconds × |x|², of people's mean frames, of runs' and of the frames
        self._seconds: list[np.ndarray] = []
        self._scores: list[np.ndarray] = []
        self._n_runs = self._n_still_runs = 0

    def add(self, own: Sequence[tuple[Member, RunResult]]) -> None:
        """A person's runs."""
        by_state = np.array([result.seconds for _, result in own])
        seconds = np.maximum(by_state.sum(axis=1), 1e-30)
        means = np.array([run.tr * result.sums.sum(axis=0, dtype=float) for run, result in own]) / seconds[:, None]
        shares = seconds / seconds.sum()
        mean, static = shares @ means, shares @ [result.static for _, result in own]
        self._static, self._means = self._static + static, self._means + mean
        self._by_time = self._by_time + seconds.sum() * mean
        of_frames = sum(run.tr * result.squares for run, result in own)
        self._squares += [seconds.sum() * (mean @ mean), seconds @ np.vecdot(means, means), of_frames]
        self._seconds.append(by_state.sum(axis=0))
        if self._directions.size:
            offsets = [run.offset.read() for run, _ in own if run.offset]  # which the states do not see
            self._scores.append(self._directions @ (static - shares @ offsets if offsets else static))
        self._n_runs += len(own)
        self._n_still_runs += _n_in_one_state(by_state)

    @property
    def static(self) -> np.ndarray:
        """The mean of people's static connectivity."""
        return self._static / len(self._seconds)

    @property
    def mean_frame(self) -> np.ndarray:
        """The mean of people's mean frames."""
        return self._means / len(self._seconds)

    def dynamics(self) -> pd.DataFrame:
        """The one row of ``dynamics.tsv``."""
        seconds = np.array(self._seconds)
        parts = np.diff(self._squares, prepend=self._by_time @ self._by_time / seconds.sum())
        parts = np.where(parts > 1e-12 * self._squares[-1], parts, 0)  # not rounding's
        names = ("variance_between_people", "variance_between_runs", "variance_within_runs")
        row = dict(zip(names, parts / (parts.sum() or np.nan), strict=True))
        row |= {"n_people": len(seconds), "n_people_in_one_state": _n_in_one_state(seconds)}
        row |= {"n_runs": self._n_runs, "n_runs_in_one_state": self._n_still_runs}
        occupancy = seconds / np.maximum(seconds.sum(axis=1, keepdims=True), 1e-30)
        explained = np.full(seconds.shape[1], np.nan)
        if self._scores and len(seconds) >= max(_MIN_PEOPLE, 2 * seconds.shape[1]):
            explained = left_out_r2(np.array(self._scores), occupancy)
        return pd.DataFrame([row | {f"static_r2_{state}": value for state, value in enumerate(explained, 1)}])


def state_directions(centres: np.ndarray) -> np.ndarray:
    """Which centre is nearest depends only on a window's place along these K − 1 directions."""
    return (centres[1:] - centres[0]).astype(float)


def left_out_r2(predictors: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each column of ``values``, the R² of predicting each row by least squares on all the other rows."""
    basis, sizes, _ = np.linalg.svd(predictors - predictors.mean(axis=0), full_matrices=False)
    basis, centred = basis[:, sizes > 1e-9 * sizes[0]], values - values.mean(axis=0)
    free = 1 - 1 / len(values) - (basis**2).sum(axis=1, keepdims=True)
    errors = (centred - basis @ (basis.T @ centred)) / np.where(free > 1e-9, free, np.nan)
    return 1 - (errors**2).sum(axis=0) / np.where(np.ptp(values, axis=0) > 1e-9, (centred**2).sum(axis=0), np.nan)


def _n_in_one_state(seconds: np.ndarray) -> int:
    return int(((seconds > 0).sum(axis=1) == 1).sum())
