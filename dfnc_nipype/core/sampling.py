"""Drawing rows evenly, and putting rows together."""

from collections.abc import Iterable, Sequence

import numpy as np


def systematic_sample(weights: np.ndarray, step: float, phase: float) -> np.ndarray:
    """One item in each ``step`` of cumulative weight, starting ``phase`` of a step in."""
    if step <= 0:
        return np.arange(len(weights))
    return np.flatnonzero(np.diff(np.floor(np.append(0, weights.cumsum()) / step + phase)))


def evenly_spaced(n_items: int, most: int) -> np.ndarray:
    """The numbers of at most so many items, from the first to the last."""
    return np.linspace(0, n_items - 1, min(n_items, most)).astype(int)


def stack_rows(pieces: Iterable[np.ndarray], n_rows: int) -> np.ndarray:
    """Concatenate at most ``n_rows`` rows without holding all the pieces as well."""
    result, filled = np.empty((0, 0), np.float32), 0
    for piece in pieces:
        if not filled:
            result = np.empty((n_rows, piece.shape[1]), np.float32)
        result[filled : filled + len(piece)] = piece
        filled += len(piece)
    return result[:filled]


def join(pieces: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate, without copying a single piece."""
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
