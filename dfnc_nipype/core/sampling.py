"""Samples that are spread evenly."""

import numpy as np


def systematic_sample(weights: np.ndarray, step: float, phase: float) -> np.ndarray:
    """One item in each ``step`` of cumulative weight, starting ``phase`` of a step in."""
    if step <= 0:
        return np.arange(len(weights))
    return np.flatnonzero(np.diff(np.floor(np.append(0, weights.cumsum()) / step + phase)))


def evenly_spaced(n_items: int, most: int) -> np.ndarray:
    """The numbers of at most so many items, from the first to the last."""
    return np.linspace(0, n_items - 1, min(n_items, most)).astype(int)
