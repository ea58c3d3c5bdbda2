"""Two-step clustering of frames into states, and its refinement.

``step_one`` summarises each batch of people. Here are steps 2 and 3, and the refinement's search.
Frames weigh by the seconds that they stand for.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dfnc_nipype.core.sampling import join, stack_rows
from dfnc_nipype.core.search import Search
from dfnc_nipype.core.words import count
from dfnc_nipype.io.model import Sampling
from dfnc_nipype.states.base import CohortFrames, Diagnostics, Fit, StateModel, Summaries
from dfnc_nipype.states.centroids import Centroids
from dfnc_nipype.states.elbow import MAX_ELBOW_ROWS, find_elbow, inertia_curve
from dfnc_nipype.states.stability import order_sensitivity, split_half
from dfnc_nipype.states.step_one import N_INIT, Clusterer, StepOne

_N_SEARCH_STARTS = 20
_N_FINALISTS = 3
_N_ELBOW_STARTS = 10
_MAX_POOL_PASSES = 30
_SETTLED_SHIFT = 1e-4


@dataclass(frozen=True, kw_only=True)
class TwoStep(StateModel):
    max_order: int
    batch_size: int
    refine: bool
    clusterer: Clusterer | None = None  # in place of k-means, in steps 1 and 3

    @property
    def step_one(self) -> StepOne:
        return StepOne(
            max_order=self.max_order,
            batch_size=self.batch_size,
            refine=self.refine,
            random_seed=self.random_seed,
            clusterer=self.clusterer,
        )

    @property
    def refines(self) -> bool:
        return self.refine

    def fit(self, cohort: CohortFrames, summaries: Summaries, n_threads: int) -> Fit:
        weights, people = join(list(summaries("weights"))), join(list(summaries("people")))
        in_pool = [batches % cohort.budget.batch_stride == 0 for batches in summaries("batches")]
        orders = join([piece[rows] for piece, rows in zip(summaries("orders"), in_pool, strict=True)])

        def load_pool(scores: np.ndarray | None = None) -> Search:
            pieces = (piece[rows] for piece, rows in zip(summaries("centroids"), in_pool, strict=True))
            return Search(stack_rows(pieces, len(orders)), np.ones(len(orders)), self.random_seed, n_threads, scores)

        def load_sample(scores: np.ndarray | None = None) -> Search:
            return Search(stack_rows(summaries("sample"), len(weights)), weights, self.random_seed, n_threads, scores)

        self.require(len(weights), "windows", "Add runs")
        if not self.refine:
            self.require(len(orders), "pooled centroids", "Raise --max-order, lower --batch-size")
        # The pool and the sample are each as large as the budget allows, so only one is held at a time.
        search = load_sample() if self.refine else load_pool()
        curve = inertia_curve(search.subset(MAX_ELBOW_ROWS), self.max_states, _N_ELBOW_STARTS)
        sample_scores, pool_scores = (search.scores, None) if self.refine else (None, search.scores)
        del search
        k = self.n_states or find_elbow(curve).n_states

        centres, by_order = None, []
        if len(orders) >= k:
            pool = load_pool(pool_scores)
            centres = self._pool_centres(pool, k)
            by_order = order_sensitivity(pool, orders, centres)
            del pool
            if not self.refine and cohort.budget.batch_stride > 1 and self.clusterer is None:
                centres = _settle_on_whole_pool(summaries, Centroids(centres)).centres
        sample = load_sample(sample_scores)
        if self.refine or centres is None:
            centres = sample.best(k, _N_SEARCH_STARTS, _N_FINALISTS, rival=centres).centres
        return Fit(Centroids(centres), Diagnostics(curve.tolist(), by_order, split_half(sample, people, centres)))

    @classmethod
    def load(cls, centroids_file: str) -> Centroids:
        return Centroids.load(centroids_file)

    def describe(self, n_states: int, n_people: int, n_frames: int, sampling: Sampling) -> Iterator[str]:
        yield (
            f"{n_states} states were found by two-step clustering (Sendi et al. 2022): k-means for k = 2 to"
            f" {self.max_order} in batches of {count(min(self.batch_size, n_people), 'person', 'people')}, and then on"
            " the pooled centroids (squared Euclidean distance)."
        )
        if not self.refine:
            return
        if sampling.batch_stride > 1:
            yield f"The pool held the centroids of one batch in {sampling.batch_stride}."
        competed = f"These states competed with {_N_SEARCH_STARTS} further starts of k-means"
        if sampling.is_sampled:
            yield (
                f"{competed} on a sample of about {sampling.n_sampled:,} of the {n_frames:,} windows, evenly spaced in"
                " time, and the best was kept and updated by one pass over the cohort."
            )
        else:
            yield f"{competed} on all windows, and the best was kept."
        if sampling.is_thinned:
            yield f"Step 1 and that pass used windows up to {sampling.step:.2g} s apart."

    def _pool_centres(self, pool: Search, k: int) -> np.ndarray:
        if self.clusterer is not None:
            return self.clusterer(pool.points, pool.weights, k, self.random_seed)
        if self.refine:  # they are only one of the refinement's starts
            return pool.best(k, N_INIT).centres
        return pool.best(k, _N_SEARCH_STARTS, _N_FINALISTS).centres


def _settle_on_whole_pool(summaries: Summaries, states: Centroids) -> Centroids:
    """Lloyd passes streamed over a pool that is too large to hold."""
    for _ in range(_MAX_POOL_PASSES):
        before, states = states, states.settled([states.sums((piece, 1.0) for piece in summaries("centroids"))])
        if np.abs(states.centres - before.centres).max() < _SETTLED_SHIFT:
            break
    return states
