"""The baseline: the elbow sweep and k-means over all frames at once, in full dimension."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dfnc_nipype.core.sampling import evenly_spaced, join, stack_rows
from dfnc_nipype.core.search import Search
from dfnc_nipype.io.model import Sampling
from dfnc_nipype.states.base import CohortFrames, Diagnostics, Fit, StateModel, Summaries
from dfnc_nipype.states.centroids import Centroids
from dfnc_nipype.states.elbow import MAX_ELBOW_ROWS, find_elbow, inertia_curve
from dfnc_nipype.states.stability import split_half
from dfnc_nipype.states.step_one import N_INIT


@dataclass(frozen=True, kw_only=True)
class Conventional(StateModel):
    def fit(self, cohort: CohortFrames, summaries: Summaries, n_threads: int) -> Fit:
        points, weights, people = _all_frames(cohort)
        self.require(len(points), "windows", "Add runs")
        search, curve = Search(points, weights, self.random_seed, n_threads, scores=points), np.empty(0)
        if self.n_states is None:
            curve = inertia_curve(search, self.max_states, N_INIT)
        centres = search.best(self.n_states or find_elbow(curve).n_states, N_INIT).centres
        rows = evenly_spaced(len(points), MAX_ELBOW_ROWS)
        halves = split_half(Search(points[rows], weights[rows], self.random_seed, n_threads), people[rows], centres)
        return Fit(Centroids(centres), Diagnostics(curve.tolist(), split_half=halves))

    @classmethod
    def load(cls, centroids_file: str) -> Centroids:
        return Centroids.load(centroids_file)

    def describe(self, n_states: int, n_people: int, n_frames: int, sampling: Sampling) -> Iterator[str]:
        yield f"{n_states} states were found by k-means over all windows (squared Euclidean distance, {N_INIT} starts)."


def _all_frames(cohort: CohortFrames) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every kept frame, with its weight and its person."""
    weights, people = [], []

    def blocks() -> Iterator[np.ndarray]:
        for person, run in cohort.runs():
            weights.append(np.full(len(run.kept), run.tr))
            people.append(np.full(len(run.kept), person))
            yield from run.blocks(run.kept)

    return stack_rows(blocks(), cohort.n_frames), join(weights), join(people)
