"""Cutting work into jobs."""

from collections.abc import Sequence
from math import ceil
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")
MAX_JOBS_PER_STAGE = 96


def split_work(items: Sequence[Item], seconds: Sequence[float], at_least: float = 2) -> list[list[Item]]:
    """Consecutive batches of about half a second or more, and not too many for a cluster's queue."""
    even = 2 * ceil(sum(seconds))  # as the number of CPUs is, so that none waits for the last batch
    n_batches = min(max(min(even, MAX_JOBS_PER_STAGE), ceil(at_least), 2), len(items))
    middles = (np.cumsum(seconds) - np.divide(seconds, 2)) / max(sum(seconds), 1e-30)
    batches: list[list[Item]] = [[] for _ in range(n_batches)]
    for item, middle in zip(items, middles, strict=True):
        batches[min(int(middle * n_batches), n_batches - 1)].append(item)
    return [batch for batch in batches if batch] or [[]]
