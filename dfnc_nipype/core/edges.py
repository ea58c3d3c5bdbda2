"""Connectivity as edges: Fisher z, in ``numpy.triu_indices(n_regions, 1)`` order."""

from functools import lru_cache

import numpy as np

MAX_CORRELATION = 1 - 1e-12


def fisher_z(correlations: np.ndarray) -> np.ndarray:
    """Fisher's transform, finite even for identical signals."""
    return np.arctanh(np.clip(correlations, -MAX_CORRELATION, MAX_CORRELATION))


def upper_triangle(matrix: np.ndarray) -> np.ndarray:
    """A symmetric matrix as edges."""
    return matrix[_edge_indices(len(matrix))]


def edges_to_matrix(edges: np.ndarray, diagonal: float = np.nan) -> np.ndarray:
    """Edges as a symmetric matrix."""
    n_regions = round((1 + np.sqrt(1 + 8 * len(edges))) / 2)
    matrix = np.full((n_regions, n_regions), diagonal, np.float64)
    matrix[_edge_indices(n_regions)] = matrix.T[_edge_indices(n_regions)] = edges
    return matrix


@lru_cache(maxsize=2)
def _edge_indices(n_regions: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(n_regions, 1)
