"""Connectivity as edges: Fisher z, in ``numpy.triu_indices(n_regions, 1)`` order."""

from functools import lru_cache

import numpy as np
import scipy
from numpy.typing import ArrayLike

from dfnc_nipype.errors import InputError

MAX_CORRELATION = 1 - 1e-12
_MAX_EXPONENT = 50


def fisher_z(correlations: np.ndarray) -> np.ndarray:
    """Fisher's transform, finite even for identical signals."""
    return np.arctanh(np.clip(correlations, -MAX_CORRELATION, MAX_CORRELATION))


def real_array(values: ArrayLike, what: str, dtype: type) -> np.ndarray:
    """A caller's values, with NaN where they are masked."""
    if scipy.sparse.issparse(values):
        raise InputError(f"{what} must be a dense array, not a sparse one.")
    try:
        masked: np.ma.MaskedArray = np.ma.asarray(values)
        if masked.dtype.kind == "c":
            raise ValueError("Complex data not supported")
        with np.errstate(over="ignore"):
            return np.ma.filled(masked.astype(dtype, copy=False), np.nan)
    except ValueError as error:
        raise InputError(f"{what} must be an array of real numbers ({error}).") from None


def near_unit(signals: np.ndarray) -> np.ndarray:
    """Signals whose squares float32 can hold. Those of an extreme scale get a factor, which changes no correlation."""
    return np.ldexp(signals, -_exponents(signals)) if is_extreme(signals) else signals


def is_extreme(signals: np.ndarray) -> bool:
    return bool((np.abs(_exponents(signals)) > _MAX_EXPONENT).any())


def _exponents(signals: np.ndarray) -> np.ndarray:
    return np.frexp(np.fmax.reduce(np.abs(signals), axis=0, initial=0))[1]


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


def static_connectivity(signals: np.ndarray) -> np.ndarray:
    """Fisher z of the correlations over all kept volumes, as edges."""
    kept = signals[~np.isnan(signals[:, 0])].astype(np.float64)
    kept -= kept.mean(axis=0)
    kept /= np.linalg.norm(kept, axis=0)
    return fisher_z(upper_triangle(kept.T @ kept))
