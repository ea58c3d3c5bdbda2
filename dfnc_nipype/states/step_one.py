"""Step 1: what each batch of people leaves for the fit, within a budget of memory."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np

from dfnc_nipype.connectivity.frames import Frames, thinned
from dfnc_nipype.core.sampling import join, systematic_sample
from dfnc_nipype.core.search import Search
from dfnc_nipype.states.gram_kmeans import gram_kmeans, gram_matrix

N_INIT = 5
_MAX_ROWS = 32768
_MAX_BYTES = 1.5e9
_MAX_GRAM_WINDOWS = 3000

# Centres of k clusters, given points, their weights, k and a seed.
Clusterer = Callable[[np.ndarray, np.ndarray, int, int], np.ndarray]


class Budget(NamedTuple):
    """How a cohort is cut down to what the fit holds in memory."""

    max_rows: int
    sample_step: float  # seconds between sampled frames
    batch_stride: int  # every so many batches give their centroids to the pool in memory
    exhaustive: bool  # whether the sample holds every frame


class Summary(NamedTuple):
    """What step 1 keeps of some batches."""

    centroids: np.ndarray
    orders: np.ndarray  # the k that gave each centroid
    batches: np.ndarray  # the batch that gave it
    sample: np.ndarray
    weights: np.ndarray
    people: np.ndarray  # whose each sampled frame is


@dataclass(frozen=True, kw_only=True)
class StepOne:
    max_order: int
    batch_size: int
    refine: bool
    random_seed: int
    clusterer: Clusterer | None = None

    def batches(self, n_people: int) -> list[list[int]]:
        """Disjoint batches of people, by a seeded shuffle. The last may be smaller."""
        order = np.random.default_rng(self.random_seed).permutation(n_people).tolist()
        return [order[first : first + self.batch_size] for first in range(0, n_people, self.batch_size)]

    def pool_size(self, n_people: int) -> int:
        """The centroids of all batches: each gives k, for k = 2…L."""
        return ceil(n_people / self.batch_size) * sum(range(2, self.max_order + 1))

    def budget(self, n_people: int, n_frames: int, seconds: float, n_features: int) -> Budget:
        """For a cohort whose kept frames stand for so many seconds."""
        max_rows = min(_MAX_ROWS, int(_MAX_BYTES / (4 * n_features)))
        exhaustive = n_frames <= max_rows
        sample_step = 0.0 if exhaustive else seconds / max_rows
        return Budget(max_rows, sample_step, ceil(self.pool_size(n_people) / max_rows), exhaustive)

    def frame_step(self, step: float, budget: Budget) -> float:
        """Seconds between the frames that are clustered. The paper's method skips none."""
        return min(step, budget.sample_step) if self.refine else 0.0

    def summarise(self, runs: Iterable[tuple[int, Frames]], batch: int, step: float, budget: Budget) -> Summary:
        """One batch, given as (person, run): its centroids for k = 2…L, and a sample of its frames."""
        rng, pieces = np.random.default_rng([self.random_seed, batch]), []
        for person, run in runs:
            frames, weight = thinned(run, self.frame_step(step, budget))
            pieces.append((run.compute(frames), np.full(len(frames), weight), np.full(len(frames), person)))
        points, weights, people = (join(part) for part in zip(*pieces, strict=True))
        del pieces

        # A refined fit takes one start from the pool, so it has no use for centroids beyond its budget.
        wanted = not self.refine or batch % budget.batch_stride == 0
        orders = np.arange(2, min(self.max_order, len(points)) + 1 if wanted else 2)
        centroids = np.concatenate([points[:0], *self._centroids(points, weights, orders, rng)])
        rows = systematic_sample(weights, budget.sample_step, rng.random())
        return Summary(
            centroids,
            np.repeat(orders, orders),
            np.full(len(centroids), batch),
            points[rows],
            np.maximum(weights[rows], budget.sample_step),
            people[rows],
        )

    def _centroids(
        self, points: np.ndarray, weights: np.ndarray, orders: np.ndarray, rng: np.random.Generator
    ) -> list[np.ndarray]:
        if not len(orders):
            return []
        seed = int(rng.integers(2**31))
        if self.clusterer is not None:
            return [self.clusterer(points, weights, int(k), seed) for k in orders]
        if len(points) > min(_MAX_GRAM_WINDOWS, max(500, 3 * points.shape[1])):
            search = Search(points, weights, seed)
            return [search.best(k, N_INIT).centres for k in orders]
        gram = gram_matrix(points)
        labels = [gram_kmeans(gram, weights, k, N_INIT, rng) for k in orders]
        members = (
            np.concatenate([one == np.arange(k)[:, None] for one, k in zip(labels, orders, strict=True)]) * weights
        )
        members[~members.any(axis=1)] = weights  # an empty cluster, as among identical frames, takes the mean
        return [(members / members.sum(axis=1, keepdims=True)).astype(np.float32) @ points]


def join_summaries(summaries: Iterable[Summary]) -> Summary:
    return Summary(*(join(part) for part in zip(*summaries, strict=True)))
