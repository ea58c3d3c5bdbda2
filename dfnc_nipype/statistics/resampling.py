"""Statistics as they would be without the tested term, streamed in bounded memory.

Each scheme moves whole clusters' residuals, and suits a case in which the others reject too often:

- ``flip`` changes their signs (a wild bootstrap), for unequal variances;
- ``exchange`` permutes them within blocks (Freedman and Lane), for skewed errors;
- ``redraw`` draws them with replacement and gives them the variance of their new cell, for both at once.

A draw is a number for each cluster, so that all tests and measures can share it, whichever rows they lack.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise, permutations, product
from math import factorial
from typing import Literal, NamedTuple, get_args

import numpy as np
import pandas as pd

from dfnc_nipype.statistics.linear_model import RobustModel
from dfnc_nipype.statistics.projection import group_means, renumbered

Scheme = Literal["flip", "exchange", "redraw"]

_BATCH_VALUES = 100_000  # which stay in a processor's cache
_DRAWN_VALUES = 1_000_000
_MAX_LISTED = 20  # clusters, beyond which there are always too many arrangements
# Exchanges cannot test a term that they leave much as it is, as they do one that is the same for everybody.
_MOST_KEPT = 0.25
# Fewer clusters than these say so little of a distribution's shape that redraws would cost much power.
_LEAST_TO_COMPARE = 12
_LEAST_FOR_CHANGE = 20  # where everybody's change is tested, flips alone hold better
_LEAST_POOL = 8  # of a kind
# Where most people have one value, many redraws would not vary at all, and their statistics would swamp every maximum.
_LEAST_DEVIATION = 0.2  # the median's, from the median, in standard deviations
LEAST_RESAMPLES = 999


def affordable(n_wanted: int, cost: float) -> int:
    """How many resamples to make, if each takes this share of the work that is allowed."""
    return n_wanted if cost * n_wanted <= 1 else min(n_wanted, max(int(1 / cost), LEAST_RESAMPLES))


class Draws(NamedTuple):
    """Batches of draws × clusters, from 0 to 1. They are the same whenever they are gone through."""

    scheme: Scheme
    n_clusters: int
    n_wanted: int
    seed: int

    @property
    def is_exhaustive(self) -> bool:
        """Whether every arrangement is listed once, the observed one among them."""
        if self.scheme == "redraw" or self.n_clusters > _MAX_LISTED:
            return False
        return (2**self.n_clusters if self.scheme == "flip" else factorial(self.n_clusters)) <= self.n_wanted

    def batches(self, n_statistics: int = 1) -> Iterator[np.ndarray]:
        """Few enough at a time that so many statistics of each draw take little memory."""
        size = max(_DRAWN_VALUES // max(self.n_clusters, n_statistics), 1)
        if self.is_exhaustive:
            listed = product((0.25, 0.75), repeat=self.n_clusters)
            ranks = permutations(np.arange(self.n_clusters) / self.n_clusters)
            draws = np.array(list(listed if self.scheme == "flip" else ranks))
            yield from np.split(draws, range(size, len(draws), size))
        else:
            rng = np.random.default_rng([self.seed, get_args(Scheme).index(self.scheme)])
            for first in range(0, self.n_wanted, size):
                yield rng.random((min(size, self.n_wanted - first), self.n_clusters))

    def p_values(self, n_as_extreme: np.ndarray, n_drawn: int) -> np.ndarray:
        observed = 0 if self.is_exhaustive else 1
        return (n_as_extreme + observed) / (n_drawn + observed)


class _Slots(NamedTuple):
    """The clusters in order of their kind. Those of a kind have the same occasions, and can stand in for each other."""

    labels: np.ndarray  # the design's
    kinds: np.ndarray
    starts: np.ndarray  # where each one's rows begin in ``order``
    order: np.ndarray  # the rows, cluster by cluster
    slot: np.ndarray  # each row's cluster
    offset: np.ndarray  # and its place there

    def sources(self, slots: np.ndarray) -> np.ndarray:
        """Draws × rows: the row that each takes its value from, when each cluster takes the one in these slots."""
        return self.order.take(self.starts.take(slots).take(self.slot, axis=1) + self.offset)

    @property
    def is_pooled(self) -> np.ndarray:
        """For each row, whether enough clusters are of its kind to draw from."""
        return (np.bincount(self.kinds) >= _LEAST_POOL)[self.kinds[self.slot]]

    @property
    def peers(self) -> np.ndarray:
        """A label for each row, shared by those that can take its place."""
        return renumbered(self.kinds[self.slot] * len(self.order) + self.offset)


class Resampler:
    """Resamples responses × rows, which have no missing values, under an estimable model."""

    def __init__(self, model: RobustModel, responses: np.ndarray) -> None:
        self.model, self._residuals = model, model.nuisance.residuals(responses)

    @cached_property
    def schemes(self) -> list[Scheme]:
        """Those that suit the design. Under any other, signs are flipped."""
        peers, weights = self._exchange_slots.peers, self.model.estimator
        kept = (group_means(weights, peers) ** 2).sum(axis=1) / (weights**2).sum(axis=1)
        compares_clusters = kept.max() <= _MOST_KEPT
        are_enough = self.model.n_clusters >= (_LEAST_TO_COMPARE if compares_clusters else _LEAST_FOR_CHANGE)
        suited: dict[Scheme, bool] = {
            "flip": True,
            "exchange": compares_clusters,
            "redraw": are_enough and bool(self._redraw_slots.is_pooled.any()),
        }
        return [scheme for scheme, suits in suited.items() if suits]

    def statistics(self, draws: np.ndarray, scheme: Scheme) -> np.ndarray:
        """Draws × responses × the model's tests."""
        ways = {"flip": self._flipped, "exchange": self.exchanged, "redraw": self._redrawn}
        rearrange = ways[scheme if scheme in self.schemes else "flip"]
        size, found = max(_BATCH_VALUES // self._residuals.size, 1), []
        for first in range(0, len(draws), size):
            responses = rearrange(draws[first : first + size])
            statistics = self.model.statistics_of(responses.reshape(-1, responses.shape[2]))
            found.append(statistics.reshape(*responses.shape[:2], -1).swapaxes(0, 1))
        return np.concatenate(found)

    def _flipped(self, draws: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        signs = np.copysign(1, draws.take(self.model.design.clusters[self.model.places[rows]], axis=1) - 0.5)
        return self._residuals[:, None, rows] * signs

    def exchanged(self, draws: np.ndarray) -> np.ndarray:
        """Responses × draws × rows: the residuals, with clusters in each other's places."""
        slots = self._exchange_slots
        return self._residuals.take(slots.sources(np.argsort(draws.take(slots.labels, axis=1) + slots.kinds)), axis=1)

    def _redrawn(self, draws: np.ndarray) -> np.ndarray:
        slots, (pool, scales, is_lumped) = self._redraw_slots, self._pool
        counts = np.bincount(slots.kinds)
        sizes, firsts = counts[slots.kinds], (counts.cumsum() - counts)[slots.kinds]
        responses = pool.take(slots.sources(firsts + (draws.take(slots.labels, axis=1) * sizes).astype(int)), axis=1)
        responses *= scales[:, None]
        if len(rare := np.flatnonzero(~slots.is_pooled)):
            responses[:, :, rare] = self._flipped(draws, rare)
        if is_lumped.any():
            responses[is_lumped] = self._flipped(draws)[is_lumped]
        return responses

    @cached_property
    def _pool(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Residuals on a common scale; each row's scale, were there no effect; and the responses that are lumped."""
        cells = self.model.design.cells[self.model.places]
        residuals = self.model.fit(self._residuals).residuals
        scales, spreads = (np.sqrt(group_means(values**2, cells)) for values in (self._residuals, residuals))
        pool = residuals / np.maximum(spreads, 1e-6 * scales.max(axis=1, keepdims=True))
        pool -= group_means(pool, self._redraw_slots.peers)
        by_peers = pd.DataFrame(pool.T).groupby(self._redraw_slots.peers).transform("median")
        return pool, scales, np.median(np.abs(pool - by_peers.to_numpy().T), axis=1) < _LEAST_DEVIATION

    @cached_property
    def _exchange_slots(self) -> _Slots:
        return _slots(self.model, self.model.clusters, self.model.design.blocks[self.model.places])

    @cached_property
    def _redraw_slots(self) -> _Slots:
        """Blocks that are many and alike, as matched pairs are, stand for clusters: their residuals are mirrored."""
        model, design = self.model, self.model.design
        blocks = renumbered(design.blocks[model.places])
        if design.by_block.size and len(np.unique([model.clusters, blocks], axis=1).T) == model.n_clusters:
            cells = pd.Series(design.cells[model.places]).groupby(design.people[model.places]).transform("min")
            slots = _slots(model, blocks, cells.to_numpy())
            if slots.is_pooled.mean() > 0.5:
                return slots
        return _slots(model, model.clusters, np.zeros_like(blocks))


def _slots(model: RobustModel, units: np.ndarray, sorts: np.ndarray) -> _Slots:
    """``units`` label the rows that move together. A person can stand in only for one of the same of ``sorts``."""
    people, occasions = model.design.people[model.places], model.design.occasions[model.places]
    order, bounds = np.lexsort((occasions, people, sorts, units)), np.append(0, np.bincount(units).cumsum())
    is_new_person = np.diff(people[order], prepend=-1) != 0
    layout, known = np.column_stack([sorts[order], occasions[order], is_new_person]), dict[bytes, int]()
    kinds = np.array([known.setdefault(layout[a:b].tobytes(), len(known)) for a, b in pairwise(bounds.tolist())])
    by_kind = np.argsort(kinds, kind="stable")
    starts = bounds[by_kind]
    slot, offset = np.argsort(by_kind)[units], np.argsort(order) - bounds[units]
    return _Slots(model.design.clusters[model.places[order[starts]]], kinds[by_kind], starts, order, slot, offset)
