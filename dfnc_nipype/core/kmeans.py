"""Weighted k-means on points held in memory, with squared Euclidean distance."""

from typing import NamedTuple

import numpy as np

from dfnc_nipype.core.compiled import SummingKernel

MAX_ITERATIONS = 300


class Partition(NamedTuple):
    centres: np.ndarray
    labels: np.ndarray
    inertia: float


def kmeans(points: np.ndarray, weights: np.ndarray, k: int, rng: np.random.Generator) -> Partition:
    """One start of k-means++ and Lloyd's algorithm."""
    return lloyd(points, weights, points[_seeds(points, weights, rng.random((k, n_seed_trials(k))))])


def lloyd(
    points: np.ndarray, weights: np.ndarray, centres: np.ndarray, max_iterations: int = MAX_ITERATIONS
) -> Partition:
    """Lloyd's algorithm from the given centres, until no point moves."""
    centres = np.array(centres, np.float32, order="C")
    labels, inertia = _lloyd(points, weights, centres, max_iterations)
    return Partition(centres, labels, inertia)


def n_seed_trials(k: int) -> int:
    """Candidates that greedy k-means++ tries for each centre."""
    return 2 + int(np.log(k))


def squared_distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Points × centres. In float32, a seventh of the time of SciPy's ``cdist``."""
    return _squared_distances(np.ascontiguousarray(points, np.float32), np.ascontiguousarray(centres, np.float32))


def load_numba() -> None:
    """Run one kernel, so that workers forked afterwards share Numba's memory instead of each loading it."""
    squared_distances(np.zeros((1, 1)), np.zeros((1, 1)))


def cluster_sums(points: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's weighted sum of points, and its weight, in float64."""
    return _cluster_sums(points, weights, labels, k), np.bincount(labels, weights, k)


def cluster_means(sums: np.ndarray, sizes: np.ndarray, fallback: np.ndarray | float) -> np.ndarray:
    """Means from ``cluster_sums``; an empty cluster takes ``fallback``."""
    filled = sizes[:, None] > 0
    return np.where(filled, sums / np.where(filled, sizes[:, None], 1), fallback).astype(np.float32)


@SummingKernel
def _distance(a: np.ndarray, b: np.ndarray) -> float:
    total = np.float32(0)
    for d in range(len(a)):
        total += (a[d] - b[d]) * (a[d] - b[d])
    return float(total)


@SummingKernel
def _add(total: np.ndarray, point: np.ndarray, weight: float) -> None:
    for d in range(len(point)):
        total[d] += weight * point[d]


@SummingKernel
def _squared_distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    result = np.empty((len(points), len(centres)))
    for i in range(len(points)):
        for c in range(len(centres)):
            result[i, c] = _distance(points[i], centres[c])
    return result


@SummingKernel
def _cluster_sums(points: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    sums = np.zeros((k, points.shape[1]))
    for i in range(len(points)):
        _add(sums[labels[i]], points[i], weights[i])
    return sums


@SummingKernel
def draw_by_weight(weights: np.ndarray, uniform: float) -> int:
    """An index, with probability in proportion to its weight."""
    left = uniform * weights.sum()
    for i in range(len(weights)):
        left -= weights[i]
        if left < 0:
            return i
    return len(weights) - 1


@SummingKernel
def _seeds(points: np.ndarray, weights: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    seeds = np.empty(len(uniforms), np.int64)
    cost = np.full(len(points), np.inf)
    for c in range(len(seeds)):
        best = cost
        for uniform in uniforms[c, : len(uniforms[c]) if c else 1]:
            candidate = draw_by_weight(cost if c else weights, uniform)
            trial = np.empty(len(points))
            for i in range(len(points)):
                trial[i] = min(cost[i], weights[i] * _distance(points[i], points[candidate]))
            if trial.sum() <= best.sum():
                best, seeds[c] = trial, candidate
        cost = best
    return seeds


@SummingKernel
def _lloyd(
    points: np.ndarray, weights: np.ndarray, centres: np.ndarray, max_iterations: int
) -> tuple[np.ndarray, float]:
    """Hamerly's form: a point is skipped until the centres have moved enough to change its label."""
    n, k = len(points), len(centres)
    labels, margin = np.full(n, -1), np.full(n, -1.0)
    sums, sizes, counts = np.zeros(centres.shape), np.zeros(k), np.zeros(k, np.int64)
    shift, largest_shift = np.zeros(k), 0.0
    for _ in range(max_iterations):
        n_moved = 0
        for i in range(n):
            margin[i] -= shift[labels[i]] + largest_shift
            if margin[i] > 0:
                continue
            nearest, first, second = 0, np.inf, np.inf
            for c in range(k):
                distance = _distance(points[i], centres[c])
                second = min(second, max(first, distance))
                nearest = c if distance < first else nearest
                first = min(first, distance)
            margin[i] = np.sqrt(second) - np.sqrt(first)
            if nearest != labels[i]:
                for c, sign in ((labels[i], -1), (nearest, 1)):
                    if c >= 0:
                        _add(sums[c], points[i], sign * weights[i])
                        sizes[c] += sign * weights[i]
                        counts[c] += sign
                labels[i] = nearest
                n_moved += 1
        if n_moved == 0:
            break
        for c in range(k):
            before = centres[c].copy()
            if counts[c]:
                for d in range(centres.shape[1]):
                    centres[c, d] = sums[c, d] / sizes[c]
            shift[c] = np.sqrt(_distance(before, centres[c]))
        largest_shift = max(shift)
    inertia = 0.0
    for i in range(n):
        inertia += weights[i] * _distance(points[i], centres[labels[i]])
    return labels, inertia
