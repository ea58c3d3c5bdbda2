"""Two checks of a fit: whether it depends on the order L of step 1, and on the people."""

import numpy as np

from dfnc_nipype.core.agreement import match_states, state_agreement
from dfnc_nipype.core.search import Search

_N_STARTS = 5


def order_sensitivity(pool: Search, orders: np.ndarray, centres: np.ndarray) -> list[dict[str, float]]:
    """For each smaller L, the worst state's agreement with the two-step states at the full L."""
    table = []
    for order in range(2, orders.max()):
        rows = np.flatnonzero(orders <= order)
        if len(rows) >= len(centres):
            found = pool.centres(len(centres), _N_STARTS, rows)
            agreement = state_agreement(centres, found[match_states(centres, found)])
            table.append({"max_order": order} | {name: float(np.min(r)) for name, r in agreement.items()})
    return table


def split_half(sample: Search, people: np.ndarray, centres: np.ndarray) -> dict[str, list[float]]:
    """Each state's agreement between fits to two disjoint halves of the people. Empty if they are too few."""
    shuffled = np.random.default_rng(sample.seed).permutation(np.unique(people))
    halves = [np.flatnonzero(np.isin(people, shuffled[half::2])) for half in range(2)]
    if min(map(len, halves)) < len(centres):
        return {}
    found = [sample.centres(len(centres), _N_STARTS, rows) for rows in halves]
    return state_agreement(*(half[match_states(centres, half)] for half in found))
