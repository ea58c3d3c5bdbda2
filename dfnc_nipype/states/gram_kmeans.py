"""K-means through the Gram matrix, for few points in many dimensions.

One matrix of inner products serves every k and restart. Moving a point between clusters
costs two of its rows, whatever the number of dimensions.
"""

import numpy as np

from dfnc_nipype.core.compiled import SummingKernel
from dfnc_nipype.core.kmeans import MAX_ITERATIONS, draw_by_weight, n_seed_trials


def gram_matrix(points: np.ndarray) -> np.ndarray:
    """Inner products of the centred points."""
    centred = points - points.mean(axis=0)
    return centred @ centred.T


def gram_kmeans(gram: np.ndarray, weights: np.ndarray, k: int, n_init: int, rng: np.random.Generator) -> np.ndarray:
    """Labels from the best of ``n_init`` starts of k-means++ and Lloyd's algorithm."""
    norms, single_weights = gram.diagonal().copy(), weights.astype(np.float32)
    starts = [
        _lloyd(gram, single_weights, _seed_labels(gram, norms, single_weights, uniforms), k)
        for uniforms in rng.random((n_init, k, n_seed_trials(k)))
    ]
    return max(starts, key=lambda start: start[1])[0]


@SummingKernel
def _seed_labels(gram: np.ndarray, norms: np.ndarray, weights: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    n = len(gram)
    labels, cost = np.zeros(n, np.int32), np.full(n, np.inf, np.float32)
    for c in range(len(uniforms)):
        seed, lowest = 0, np.float32(np.inf)
        for uniform in uniforms[c, : len(uniforms[c]) if c else 1]:
            candidate = draw_by_weight(cost if c else weights, uniform)
            row, norm, total = gram[candidate], norms[candidate], np.float32(0)
            for i in range(n):
                total += min(cost[i], weights[i] * (norms[i] + norm - row[i] - row[i]))
            if total < lowest:
                seed, lowest = candidate, total
        row, norm = gram[seed], norms[seed]
        for i in range(n):
            new_cost = weights[i] * (norms[i] + norm - row[i] - row[i])
            if new_cost < cost[i]:
                labels[i], cost[i] = c, new_cost
    return labels


@SummingKernel
def _add_row(total: np.ndarray, row: np.ndarray, weight: float) -> None:
    for i in range(len(row)):
        total[i] += weight * row[i]


@SummingKernel
def _lloyd(gram: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int) -> tuple[np.ndarray, float]:
    """The labels, and the between-cluster sum of squares."""
    n = len(gram)
    products = np.zeros((k, n), np.float32)  # each cluster's weighted sum, dotted with each point
    for i in range(n):
        _add_row(products[labels[i]], gram[i], weights[i])
    nearest, closest = np.empty(n, np.int32), np.empty(n, np.float32)
    for _ in range(MAX_ITERATIONS):
        sizes, squares = np.zeros(k), np.zeros(k)
        for i in range(n):
            sizes[labels[i]] += weights[i]
            squares[labels[i]] += weights[i] * products[labels[i], i]
        closest[:] = np.inf
        between = 0.0
        for c in range(k):
            if sizes[c] == 0:
                continue
            between += squares[c] / sizes[c]
            row, norm, factor = products[c], np.float32(squares[c] / sizes[c] ** 2), np.float32(2 / sizes[c])
            for i in range(n):
                distance = norm - factor * row[i]
                nearest[i] = np.int32(c) if distance < closest[i] else nearest[i]
                closest[i] = distance if distance < closest[i] else closest[i]
        n_moved = 0
        for i in range(n):
            if nearest[i] != labels[i]:
                _add_row(products[labels[i]], gram[i], -weights[i])
                _add_row(products[nearest[i]], gram[i], weights[i])
                labels[i] = nearest[i]
                n_moved += 1
        if n_moved == 0:
            break
    return labels, between
