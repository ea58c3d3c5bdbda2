"""Step 1: what each batch of people leaves for the fit, within a budget of memory."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np

from dfnc_nipype.connectivity.frames import WindowSource, thinned
from dfnc_nipype.core.sampling import systematic_sample
from dfnc_nipype.core.search import Search
from dfnc_nipype.states.gram_kmeans import gram_kmeans, gram_matrix

N_INIT = 5
_MAX_ROWS = 32768
_MAX_BYTES = 1.5e9
_MAX_GRAM_WINDOWS = 3000

# Centres of k clusters, given points, their weights, k and a seed.
Clusterer = Callable[[np.ndarray, np.ndarray, int, int], np.ndarray]


@dataclass(frozen=True)
class Clustering:
    """What to fit. ``step`` is the longest time between the windows that a refined fit looks at."""

    n_states: int | None
    max_states: int
    max_order: int
    refine: bool
    seed: int
    step: float
    clusterer: Clusterer | None = None


class Budget(NamedTuple):
    """How a cohort is cut down to what the fit holds in memory."""

    max_rows: int
    sample_step: float  # seconds between sampled windows
    batch_stride: int  # every so many batches give their centroids to the pool in memory
    exhaustive: bool  # whether the sample holds every window


class Summary(NamedTuple):
    """What step 1 keeps of some batches."""

    centroids: np.ndarray
    orders: np.ndarray  # the k that gave each centroid
    batches: np.ndarray  # the batch that gave it
    sample: np.ndarray
    weights: np.ndarray
    people: np.ndarray  # whose each sampled window is


def draw_batches(n_people: int, batch_size: int, seed: int) -> list[list[int]]:
    """Disjoint batches of people, by a seeded shuffle. The last may be smaller."""
    order = np.random.default_rng(seed).permutation(n_people).tolist()
    return [order[first : first + batch_size] for first in range(0, n_people, batch_size)]


def plan_budget(n_windows: int, seconds: float, n_edges: int, n_batches: int, max_order: int) -> Budget:
    """The budget for a cohort whose kept windows stand for so many seconds."""
    max_rows = min(_MAX_ROWS, int(_MAX_BYTES / (4 * n_edges)))
    exhaustive = n_windows <= max_rows
    n_centroids = n_batches * (max_order * (max_order + 1) // 2 - 1)
    return Budget(max_rows, 0.0 if exhaustive else seconds / max_rows, ceil(n_centroids / max_rows), exhaustive)


def summarise_batch(
    runs: Iterable[tuple[int, WindowSource]], batch: int, options: Clustering, budget: Budget
) -> Summary:
    """Step 1 for one batch, given as (person, run): centroids for k = 2…L, and a sample of its windows."""
    rng = np.random.default_rng([options.seed, batch])
    step = min(options.step, budget.sample_step) if options.refine else 0.0
    pieces = []
    for person, run in runs:
        windows, weight = thinned(run, step)
        pieces.append((run.compute(windows), np.full(len(windows), weight), np.full(len(windows), person)))
    points, weights, people = (join(part) for part in zip(*pieces, strict=True))
    del pieces

    # A refined fit takes one start from the pool, so it has no use for centroids beyond its budget.
    wanted = not options.refine or batch % budget.batch_stride == 0
    orders = np.arange(2, min(options.max_order, len(points)) + 1 if wanted else 2)
    centroids = np.concatenate([points[:0], *_batch_centroids(points, weights, orders, options, rng)])
    rows = systematic_sample(weights, budget.sample_step, rng.random())
    return Summary(
        centroids,
        np.repeat(orders, orders),
        np.full(len(centroids), batch),
        points[rows],
        np.maximum(weights[rows], budget.sample_step),
        people[rows],
    )


def join_summaries(summaries: Iterable[Summary]) -> Summary:
    return Summary(*(join(part) for part in zip(*summaries, strict=True)))


def _batch_centroids(
    points: np.ndarray, weights: np.ndarray, orders: np.ndarray, options: Clustering, rng: np.random.Generator
) -> list[np.ndarray]:
    if not len(orders):
        return []
    seed = int(rng.integers(2**31))
    if options.clusterer is not None:
        return [options.clusterer(points, weights, int(k), seed) for k in orders]
    if len(points) > min(_MAX_GRAM_WINDOWS, max(500, 3 * points.shape[1])):
        search = Search(points, weights, seed)
        return [search.best(k, N_INIT).centres for k in orders]
    gram = gram_matrix(points)
    labels = [gram_kmeans(gram, weights, k, N_INIT, rng) for k in orders]
    members = np.concatenate([(one == np.arange(k)[:, None]) * weights for one, k in zip(labels, orders, strict=True)])
    members[~members.any(axis=1)] = weights  # a cluster left empty, as among identical windows, takes the mean
    return [(members / members.sum(axis=1, keepdims=True)).astype(np.float32) @ points]


def join(pieces: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate, without copying a single piece."""
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
