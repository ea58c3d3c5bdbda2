"""Whether two clusters of voxels carry different signals, or only look so because the image is smooth.

Smooth noise makes neighbours alike, and HDBSCAN then finds patches within a single signal. The
likeness that smoothness explains is read from the variogram of voxels within a cluster, up to
``SMOOTH_MM`` and flat beyond. It predicts how far apart the means of two patches of one signal lie.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

SMOOTH_MM = 10.0
MIN_SEPARATION = 2.0  # squared distance between two means, over what smoothness predicts
MAX_CORRELATION = 0.8  # above this, one mean is the other with some of a neighbour blurred in
_BIN_MM = 2.0
_BLOCK_VOXELS = 128


def merge_alike(signals: np.ndarray, clusters: np.ndarray, coordinates: np.ndarray | None, reach: float) -> np.ndarray:
    """For each cluster, the cluster that it joins: itself, if it is distinct from all others.

    ``signals`` has rows of unit length, and ``clusters`` is -1 for noise. Without coordinates,
    the noise of different voxels is taken to be independent.
    """
    sizes = np.bincount(clusters + 1)[1:].astype(float)
    totals = ((clusters == np.arange(len(sizes))[:, None]).astype(signals.dtype) @ signals).astype(np.float64)
    observed = totals @ totals.T
    if coordinates is None:
        pairs = np.outer(sizes, sizes) - np.diag(sizes)
        expected = pairs * (observed.trace() - sizes.sum()) / pairs.trace()
    else:
        expected = _smoothness_only(signals, clusters, coordinates, max(SMOOTH_MM, reach))
    # Correlations summed over the voxels of each two clusters: as they are, and if all carried one signal.
    sums = np.stack([observed, expected + np.diag(sizes)])
    groups = np.arange(len(sizes))
    while len(alive := np.unique(groups)) > 1:
        products = sums[:, alive][:, :, alive] / np.outer(sizes[alive], sizes[alive])
        norms = np.maximum(np.diagonal(products, axis1=1, axis2=2), 1e-12)
        observed_gap, expected_gap = norms[:, :, None] + norms[:, None, :] - 2 * products
        correlation = products[0] / np.sqrt(np.outer(norms[0], norms[0]))
        alike = (observed_gap < MIN_SEPARATION * expected_gap) | (correlation > MAX_CORRELATION)
        np.fill_diagonal(alike, False)
        if not alike.any():
            break
        keep, gone = alive[list(divmod(int(np.where(alike, correlation, -np.inf).argmax()), len(alive)))]
        sums[:, keep] += sums[:, gone]
        sums[:, :, keep] += sums[:, :, gone]
        sizes[keep] += sizes[gone]
        groups[groups == gone] = keep
    return groups


def _smoothness_only(signals: np.ndarray, clusters: np.ndarray, coordinates: np.ndarray, limit: float) -> np.ndarray:
    """For each two clusters, the summed correlations of different voxels, if they all carried one signal."""
    members = [np.flatnonzero(clusters == cluster) for cluster in range(clusters.max() + 1)]
    trees = [KDTree(coordinates[rows]) for rows in members]
    # Scattered clusters may hold no pair within the limit. Then their closest pairs stand for all.
    closest = min(tree.query(tree.data, [2])[0].min() for tree in trees)
    n_bins = round(max(limit, closest) / _BIN_MM) + 1
    # In a tree's order, successive voxels lie together.
    blocks = [
        block
        for rows, tree in zip(members, trees, strict=True)
        for block in np.array_split(rows[tree.indices], len(rows) // _BLOCK_VOXELS + 1)
    ]
    pairs, sums = np.zeros((len(members), len(members), n_bins)), np.zeros(n_bins)
    for block, near, bins in _near_pairs(blocks, coordinates / _BIN_MM, n_bins):
        cluster = clusters[block[0]]
        own = clusters[near] == cluster
        sums += np.bincount(bins[own].ravel(), (signals[near[own]] @ signals[block].T).ravel(), n_bins)[:n_bins]
        cells = bins + (n_bins + 1) * clusters[near, None]
        counts = np.bincount(cells.ravel(), minlength=len(members) * (n_bins + 1))
        pairs[cluster] += counts.reshape(len(members), -1)[:, :n_bins]
    seen = np.flatnonzero(pairs.trace())
    variogram = np.interp(np.arange(n_bins), seen, sums[seen] / pairs.trace()[seen])
    excess, sizes = pairs @ (variogram - variogram[-1]), np.array([len(rows) for rows in members])
    return variogram[-1] * (np.outer(sizes, sizes) - np.diag(sizes)) + excess + excess.T


def _near_pairs(
    blocks: list[np.ndarray], places: np.ndarray, n_bins: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each block, the voxels near it, and the rounded distances of those × these.

    Every pair counts once. What is too far apart, or counts elsewhere, has the distance ``n_bins``.
    """
    rows = np.concatenate(blocks)
    places = places[rows]
    for block in blocks:
        own = places[: len(block)]
        gaps = places - np.clip(places, own.min(axis=0), own.max(axis=0))
        near = np.einsum("ij,ij->i", gaps, gaps) < (n_bins - 0.49) ** 2
        bins = np.minimum(np.rint(cdist(places[near], own)), n_bins).astype(np.intp)
        bins[np.triu_indices(len(block))] = n_bins
        yield block, rows[near], bins
        rows, places = rows[len(block) :], places[len(block) :]
