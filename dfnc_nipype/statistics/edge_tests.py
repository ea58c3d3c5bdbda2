"""Tests of a state's edges that are not misled by how people move between states.

A window near a change of state is a blend of two. Leaving such windows out is not enough, as changes
are missed and misplaced, and more often in people with short visits. What remains of the blends moves
all edges at once towards the other states. So an edge must differ the same way as it is, and without that move.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy import stats

from dfnc_nipype.statistics.effects import term_effect
from dfnc_nipype.statistics.linear_model import Fit, RobustModel
from dfnc_nipype.statistics.projection import group_means

# The directions are not exact, so this share of the difference along them counts as error in every edge.
_UNEXPLAINED_BLEND = 0.5
_ALIKE_VARIANCES = 1.5  # the largest ratio at which cells count as varying alike


class EdgeTests(NamedTuple):
    effect: np.ndarray
    p: np.ndarray
    dof: float


def blend_directions(centres: np.ndarray, state: int, is_fisher_z: bool) -> np.ndarray:
    """Edges × directions, orthonormal: how a state moves when a little of another state is mixed in."""
    values = centres.astype(np.float64)
    if is_fisher_z:  # it is the correlations that mix
        values = np.tanh(values)
    moves = np.delete(values, state, axis=0) - values[state]
    if is_fisher_z:
        moves *= 1 / np.maximum(1 - values[state] ** 2, 1e-3)
    directions, sizes, _ = np.linalg.svd(moves.T, full_matrices=False)
    return directions[:, sizes > 1e-6 * sizes[0]]


def compare_edges(
    model: RobustModel, read: Callable[[np.ndarray], Iterable[tuple[slice, np.ndarray]]], directions: np.ndarray
) -> EdgeTests:
    """``read`` takes some rows, and yields stretches of the edges with their edges × rows values."""
    rows = model.design.rows[model.places]
    blends, squares = np.zeros((directions.shape[1], len(rows))), np.zeros(len(rows))
    for edges, values in read(rows):
        blends += directions[edges].T @ values
        squares += residual_shares(model.fit(values))
    dof = edge_dof(model, squares)
    effect, p = np.empty((2, len(directions)))
    for edges, values in read(rows):
        fits = [model.fit(values)]
        if blends.size:
            fits.append(with_allowance(model, model.fit(values - directions[edges] @ blends), blends, len(directions)))
        effect[edges] = term_effect(model, fits[0])
        is_reversed = effect[edges] * term_effect(model, fits[-1]) < 0  # so the move alone made the difference
        p[edges] = np.where(is_reversed, 1, np.max([model.term_p(one, dof) for one in fits], axis=0))
    return EdgeTests(effect, np.where(is_within(directions), np.nan, p), dof)


def with_allowance(model: RobustModel, unblended: Fit, blends: np.ndarray, n_edges: int) -> Fit:
    """With the error that the directions may leave. ``blends`` are directions × rows, the places along them."""
    differences = blends @ model.estimator.T
    allowance = _UNEXPLAINED_BLEND**2 * differences.T @ differences / n_edges
    return unblended._replace(covariance=unblended.covariance + allowance)


def is_within(cosines: np.ndarray) -> np.ndarray:
    """Whether nothing is left of each of some values, from their cosines with the directions."""
    return (cosines**2).sum(axis=1) >= 1 - 1e-6


def residual_shares(fit: Fit) -> np.ndarray:
    """Each row's share of a response's squared residuals, summed over the responses."""
    squares = fit.residuals**2
    return 1 / np.maximum(squares.sum(axis=1), 1e-200) @ squares


def edge_dof(model: RobustModel, shares: np.ndarray) -> float:
    """The least of the term's and its comparisons', and fewer where a small group varies more.

    Edges are not resampled, and the false discovery rate rests on the far tail of F, which the least certain variance
    decides. All edges together tell each cell's variance.
    """
    variances = group_means(group_means(shares, model.design.cells[model.places]), model.clusters)
    if variances.max() <= _ALIKE_VARIANCES * variances.min():
        return model.dof.min()
    return min(*model.dof, *model.dof_given(np.sqrt(np.maximum(variances / variances.max(), 1e-6))))


def false_discovery_rates(p: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's q for the p values that are not NaN."""
    q, tested = np.full(len(p), np.nan), np.isfinite(p)
    q[tested] = stats.false_discovery_control(p[tested]) if tested.any() else []
    return q
