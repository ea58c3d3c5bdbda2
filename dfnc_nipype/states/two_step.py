"""Two-step clustering of windows into states, and its refinement.

``batches`` holds step 1, ``fit_states`` steps 2 and 3 with the refinement's search, and
``state_sums`` one run's share of the refinement's last pass. The workflow runs them as separate
jobs; ``find_states`` runs them in one process. Windows weigh by the seconds that they stand for.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dfnc_nipype.connectivity.frames import WindowSource, thinned
from dfnc_nipype.core.agreement import order_sensitivity, split_half
from dfnc_nipype.core.kmeans import cluster_means, cluster_sums, squared_distances
from dfnc_nipype.core.sampling import evenly_spaced
from dfnc_nipype.core.search import Search
from dfnc_nipype.errors import InputError
from dfnc_nipype.states.elbow import LOOK_AHEAD, find_elbow
from dfnc_nipype.states.step_one import N_INIT, Budget, Clustering, join, summarise_batch

N_SEARCH_STARTS = 20
_N_FINALISTS = 3
_N_ELBOW_STARTS = 10
_MAX_ELBOW_ROWS = 8192
_MAX_POOL_PASSES = 30


@dataclass
class States:
    centres: np.ndarray
    inertia_curve: np.ndarray  # at k = 1, 2, …; empty if none was drawn
    checks: dict[str, Any] = field(default_factory=dict)


def fit_states(
    read: Callable[[str], Iterator[np.ndarray]],
    options: Clustering,
    budget: Budget,
    n_threads: int = 1,
    examine: bool = True,
) -> States:
    """Steps 2 and 3, and the refinement's search. ``read`` yields one field of ``Summary``, in pieces.

    With ``examine``, the elbow is drawn even for a given K, and the states' stability is checked.
    """
    seed = options.seed
    weights, people = join(list(read("weights"))), join(list(read("people")))
    in_pool = [batches % budget.batch_stride == 0 for batches in read("batches")]
    orders = join([piece[rows] for piece, rows in zip(read("orders"), in_pool, strict=True)])

    def load_pool(scores: np.ndarray | None = None) -> Search:
        pieces = (piece[rows] for piece, rows in zip(read("centroids"), in_pool, strict=True))
        return Search(stack_rows(pieces, len(orders)), np.ones(len(orders)), seed, n_threads, scores)

    def load_sample(scores: np.ndarray | None = None) -> Search:
        return Search(stack_rows(read("sample"), len(weights)), weights, seed, n_threads, scores)

    # The pool and the sample are each as large as the budget allows, so only one is held at a time.
    curve, sample_scores, pool_scores = np.empty(0), None, None
    checks: dict[str, Any] = {}
    _require(options.n_states or 2, len(weights), "windows", "Add runs")
    if not options.refine:
        _require(options.n_states or 2, len(orders), "pooled centroids", "Raise --max-order, lower --batch-size")
    if options.n_states is None or examine:
        search = load_sample() if options.refine else load_pool()
        curve = inertia_curve(search.subset(_MAX_ELBOW_ROWS), options.max_states, _N_ELBOW_STARTS)
        sample_scores, pool_scores = (search.scores, None) if options.refine else (None, search.scores)
        del search
    k = options.n_states or find_elbow(curve).n_states

    centres = None
    if len(orders) >= k:
        pool = load_pool(pool_scores)
        centres = _pool_centres(pool, k, options)
        if examine:
            checks["order"] = order_sensitivity(pool, orders, centres)
        del pool
        if not options.refine and budget.batch_stride > 1 and options.clusterer is None:
            centres = _settle_on_whole_pool(read, centres)
    if options.refine or examine:
        sample = load_sample(sample_scores)
        if options.refine:
            centres = sample.best(k, N_SEARCH_STARTS, _N_FINALISTS, rival=centres).centres
        if examine:
            checks["split_half"] = split_half(sample, people, np.asarray(centres))
    return States(np.asarray(centres), curve, checks)


def conventional_states(
    points: np.ndarray,
    weights: np.ndarray,
    people: np.ndarray,
    options: Clustering,
    n_threads: int,
    examine: bool = True,
) -> States:
    """The baseline: the elbow sweep and k-means over all windows at once, in full dimension."""
    search = Search(points, weights, options.seed, n_threads, scores=points)
    curve = np.empty(0)
    _require(options.n_states or 2, len(points), "windows", "Add runs")
    if options.n_states is None:
        curve = inertia_curve(search, options.max_states, N_INIT)
    k = options.n_states or find_elbow(curve).n_states
    centres = search.best(k, N_INIT).centres
    if not examine:
        return States(centres, curve)
    rows = evenly_spaced(len(points), _MAX_ELBOW_ROWS)
    sample = Search(points[rows], weights[rows], options.seed, n_threads)
    return States(centres, curve, {"split_half": split_half(sample, people[rows], centres)})


def all_windows(runs: Iterable[tuple[int, WindowSource]], n_windows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every kept window of (person, run) pairs, at most ``n_windows``, with its weight and its person."""
    weights, people = [], []

    def blocks() -> Iterator[np.ndarray]:
        for person, run in runs:
            weights.append(np.full(len(run.kept), run.tr))
            people.append(np.full(len(run.kept), person))
            yield from run.blocks(run.kept)

    return stack_rows(blocks(), n_windows), join(weights), join(people)


def inertia_curve(search: Search, max_states: int, n_starts: int) -> np.ndarray:
    """Mean squared distance to the nearest centre, for k = 1, 2, … and a little past ``max_states``."""
    largest = min(max_states + LOOK_AHEAD, max(len(search.points) - 1, 1))
    return np.array([search.best(k, n_starts).inertia for k in range(1, largest + 1)]) / search.weights.sum()


def needs_last_pass(options: Clustering, budget: Budget) -> bool:
    return options.refine and not budget.exhaustive


def state_sums(runs: Iterable[WindowSource], centres: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Some runs' share of one Lloyd pass: each state's weighted sum of windows, and its weight."""

    def blocks() -> Iterator[tuple[np.ndarray, float]]:
        for run in runs:
            windows, weight = thinned(run, step)
            yield from ((block, weight) for block in run.blocks(windows))

    return _lloyd_sums(blocks(), centres)


def find_states(
    batches: Sequence[Callable[[], Iterable[tuple[int, WindowSource]]]],
    options: Clustering,
    budget: Budget,
    n_threads: int = 1,
    examine: bool = True,
) -> States:
    """All steps in one process. Each batch is a function that yields its (person, run) pairs anew."""
    summaries = [summarise_batch(batch(), number, options, budget) for number, batch in enumerate(batches)]
    states = fit_states(lambda name: (getattr(one, name) for one in summaries), options, budget, n_threads, examine)
    if needs_last_pass(options, budget):
        runs = (run for batch in batches for _, run in batch())
        states.centres = cluster_means(*state_sums(runs, states.centres, options.step), states.centres)
    return states


def stack_rows(pieces: Iterable[np.ndarray], n_rows: int) -> np.ndarray:
    """Concatenate at most ``n_rows`` rows without holding all the pieces as well."""
    result, filled = np.empty((0, 0), np.float32), 0
    for piece in pieces:
        if not filled:
            result = np.empty((n_rows, piece.shape[1]), np.float32)
        result[filled : filled + len(piece)] = piece
        filled += len(piece)
    return result[:filled]


def _pool_centres(pool: Search, k: int, options: Clustering) -> np.ndarray:
    if options.clusterer is not None:
        return options.clusterer(pool.points, pool.weights, k, options.seed)
    return pool.best(k, N_INIT if options.refine else N_SEARCH_STARTS, 1 if options.refine else _N_FINALISTS).centres


def _settle_on_whole_pool(read: Callable[[str], Iterator[np.ndarray]], centres: np.ndarray) -> np.ndarray:
    """Lloyd passes streamed over a pool that is too large to hold."""
    for _ in range(_MAX_POOL_PASSES):
        before = centres
        centres = cluster_means(*_lloyd_sums(((piece, 1.0) for piece in read("centroids")), centres), centres)
        if np.abs(centres - before).max() < 1e-4:
            break
    return centres


def _lloyd_sums(blocks: Iterable[tuple[np.ndarray, float]], centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sums, sizes = np.zeros(centres.shape), np.zeros(len(centres))
    for block, weight in blocks:
        labels = squared_distances(block, centres).argmin(axis=1)
        block_sums, block_sizes = cluster_sums(block, np.full(len(block), weight), labels, len(centres))
        sums += block_sums
        sizes += block_sizes
    return sums, sizes


def _require(k: int, n_points: int, points: str, remedy: str) -> None:
    if n_points < k:
        raise InputError(f"{k} states cannot be found among {n_points} {points}. {remedy}, or lower --n-states.")
