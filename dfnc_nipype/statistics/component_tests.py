"""The network-based statistic (Zalesky et al. 2010): connected sets of edges that pass a threshold with one sign.

Sizes are ranked among the largest that resampled scores give. An observed edge must pass by its score, as the resampled
ones do, and by its own test too. That brings in the allowance for blended windows, and only shrinks components.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components

from dfnc_nipype.core.compiled import Kernel
from dfnc_nipype.statistics.edge_tests import EdgeTests
from dfnc_nipype.statistics.linear_model import RobustModel
from dfnc_nipype.statistics.patterns import Patterns
from dfnc_nipype.statistics.resampling import Draws, Resampler, Scheme, affordable
from dfnc_nipype.statistics.scores import ExchangedScores, Scores, is_balanced

MOST_SCORES = 100_000_000  # of one state and contrast, which are held in memory
_MOST_PRODUCTS = 8e10  # a few seconds
_SEARCH_COST = 40  # of an edge, in products
_MOST_PAIRS = 5  # of a cluster's rows, for each row: as in clusters of nine
_WIDEST = 8000  # edges, beyond which batches do not shrink, as products of a few draws are slow
_COLUMNS = ["component", "sign", "n_edges", "n_regions"]


class Graph(NamedTuple):
    """The edges of one state, under one contrast."""

    model: RobustModel
    patterns: Patterns
    edges: EdgeTests

    @property
    def exchanges(self) -> bool:
        """Flips alone reject too often where edges are skewed and a group is small."""
        model = self.model
        if is_balanced(model) or self._n_pairs > _MOST_PAIRS * len(model.places):
            return False
        return "exchange" in Resampler(model, model.estimator).schemes

    @property
    def n_held(self) -> int:
        more = len(self.model.places) + self._n_pairs if self.exchanges else 0
        return (self.model.n_clusters * self.model.n_tested + more) * len(self.edges.p)

    @property
    def n_products(self) -> int:
        """For each draw."""
        size = self.model.n_tested
        more = size * len(self.model.places) + size * (size + 1) // 2 * (self._n_pairs + _SEARCH_COST)
        return (self.model.n_clusters * size + _SEARCH_COST + (more if self.exchanges else 0)) * len(self.edges.p)

    @property
    def _n_pairs(self) -> int:
        sizes = np.bincount(self.model.clusters)
        return int(sizes @ (sizes + 1) // 2)


class Components(NamedTuple):
    table: pd.DataFrame  # the largest first
    of_edges: np.ndarray  # each edge's, from 1; or NaN


def resamples_for(graphs: Sequence[Graph], n_wanted: int) -> int:
    """As many as can be afforded; none if there is nothing to test, or if the scores would not fit in memory."""
    if not graphs or max(one.n_held for one in graphs) > MOST_SCORES:
        return 0
    return affordable(n_wanted, sum(one.n_products for one in graphs) / _MOST_PRODUCTS)


def compare_components(graphs: Sequence[Graph], threshold: float, n_resamples: int, seed: int) -> list[Components]:
    """Each graph's components, with ``p_corrected`` over all graphs and both signs. The schemes' larger p counts.

    ``threshold`` is a t. An F must have as small a p as that t would, and has no sign.
    """
    n_clusters = max(int(one.model.design.clusters.max()) for one in graphs) + 1
    schemes: list[Scheme] = ["flip", "exchange"] if any(one.exchanges for one in graphs) else ["flip"]
    draws = [Draws(scheme, n_clusters, n_resamples, seed) for scheme in schemes]
    found, by_graph = zip(*(_search(one, threshold, draws) for one in graphs), strict=True)
    nulls = [np.sort(np.max(own, axis=0)) for own in zip(*by_graph, strict=True)]
    for table, _ in found:
        counts = [(len(null) - np.searchsorted(null, table["n_edges"]), len(null)) for null in nulls]
        table["p_corrected"] = np.max([one.p_values(*own) for one, own in zip(draws, counts, strict=True)], axis=0)
    return list(found)


def no_components(n_edges: int) -> Components:
    return Components(pd.DataFrame(columns=[*_COLUMNS, "p_corrected"]), np.full(n_edges, np.nan))


def _search(graph: Graph, threshold: float, draws: list[Draws]) -> tuple[Components, list[np.ndarray]]:
    """The observed components; and for each scheme, the size of each draw's largest."""
    model, patterns, edges = graph
    rows, tail = model.design.rows[model.places], 2 * special.stdtr(edges.dof, -threshold)
    # With the design's degrees of freedom, too few flipped edges would pass where a small group varies more.
    limit = np.float32(np.sqrt(special.betainccinv(model.n_tested / 2, edges.dof / 2, tail)))
    flips = Scores(model, 0, edges.dof, len(edges.p), patterns.read(rows))
    exchanges = ExchangedScores(model, flips.whole, len(edges.p), patterns.read(rows)) if graph.exchanges else flips
    ends, nulls = np.array(np.triu_indices(round((1 + np.sqrt(1 + 8 * len(edges.p))) / 2), 1)), []
    width = min(len(edges.p), _WIDEST) * model.n_tested**2
    for one in draws:
        batches = map((flips if one.scheme == "flip" else exchanges).correlations, one.batches(width))
        nulls.append(np.concatenate([_largest(batch, limit, ends) for batch in batches]))
    observed = flips.observed()
    passes = (np.abs(observed) > limit) & (edges.p < tail)
    return _components(np.sign(observed) * passes, ends, is_signed=model.n_tested == 1), nulls


def _components(signs: np.ndarray, ends: np.ndarray, is_signed: bool) -> Components:
    """Of the edges whose sign is not 0. A region has a node for each sign."""
    passing, n_regions = np.flatnonzero(signs), ends.max() + 1
    first, second = ends[:, passing] + n_regions * (signs[passing] < 0)
    links = sparse.csr_array((np.ones(len(passing)), (first, second)), (2 * n_regions, 2 * n_regions))
    of_nodes = connected_components(links, directed=False)[1]
    labels, firsts, own, sizes = np.unique(of_nodes[first], return_index=True, return_inverse=True, return_counts=True)
    order, of_edges = np.lexsort((firsts, -sizes)), np.full(len(signs), np.nan)
    of_edges[passing] = np.argsort(order)[own] + 1
    directions = signs[passing[firsts[order]]].astype(float) if is_signed else np.full(len(order), np.nan)
    columns = np.arange(len(order)) + 1, directions, sizes[order], np.bincount(of_nodes)[labels[order]]
    return Components(pd.DataFrame(dict(zip(_COLUMNS, columns, strict=True))), of_edges)


@Kernel
def _root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@Kernel
def _largest(statistics: np.ndarray, limit: float, ends: np.ndarray) -> np.ndarray:
    """For each of draws × edges, the most edges in a component of one sign, by union-find."""
    n_regions, largest = ends[1, -1] + 1, np.zeros(len(statistics), np.int64)
    parents, sizes = np.empty(2 * n_regions, np.int64), np.empty(2 * n_regions, np.int64)
    for draw in range(len(statistics)):
        for node in range(2 * n_regions):
            parents[node], sizes[node] = node, 0
        own = statistics[draw]
        for edge in range(len(own)):
            if abs(own[edge]) > limit:
                shift = n_regions if own[edge] < 0 else 0
                one, other = _root(parents, ends[0, edge] + shift), _root(parents, ends[1, edge] + shift)
                if one != other:
                    parents[other] = one
                    sizes[one] += sizes[other]
                sizes[one] += 1
                largest[draw] = max(largest[draw], sizes[one])
    return largest
