"""Whether two clusters of voxels carry different signals, or only look so because the image is smooth.

Smooth noise makes neighbours alike, and HDBSCAN then finds patches within a single signal. The
likeness that smoothness explains is read from the variogram of voxels within a cluster, up to
``SMOOTH_MM`` and flat beyond. It predicts how far apart the means of two patches of one signal lie.
"""

import numpy as np
from scipy.spatial.distance import cdist

SMOOTH_MM = 10.0
MIN_SEPARATION = 2.0  # squared distance between two means, over what smoothness predicts
MAX_CORRELATION = 0.8  # above this, one mean is the other with some of a neighbour blurred in
_BIN_MM = 2.0


def merge_alike(signals: np.ndarray, clusters: np.ndarray, coordinates: np.ndarray | None, reach: float) -> np.ndarray:
    """For each cluster, the cluster that it joins: itself, if it is distinct from all others.

    ``signals`` has rows of unit length, and ``clusters`` is -1 for noise. Without coordinates,
    the noise of different voxels is taken to be independent.
    """
    clustered = clusters >= 0
    signals, clusters = signals[clustered], clusters[clustered]
    correlations = signals @ signals.T
    distances = None if coordinates is None else cdist(coordinates[clustered], coordinates[clustered])
    expected = _smoothness_only(correlations, clusters, distances, max(SMOOTH_MM, reach))

    members = np.eye(clusters.max() + 1, dtype=np.float32)[clusters]
    sums = np.stack([members.T @ correlations @ members, members.T @ expected @ members]).astype(np.float64)
    sizes = np.bincount(clusters).astype(float)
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


def _smoothness_only(
    correlations: np.ndarray, clusters: np.ndarray, distances: np.ndarray | None, limit: float
) -> np.ndarray:
    """The voxels' correlations if they all carried one signal."""
    together = clusters[:, None] == clusters
    np.fill_diagonal(together, False)
    if distances is None:
        expected = np.full(correlations.shape, correlations[together].mean(), np.float32)
    else:
        bins = np.rint(distances / _BIN_MM).astype(np.intp)
        counts = np.bincount(bins[together], minlength=bins.max() + 1)
        means = np.bincount(bins[together], correlations[together], len(counts)) / np.maximum(counts, 1)
        seen = np.flatnonzero(counts)
        near = seen[seen <= max(round(limit / _BIN_MM), seen[0])]
        expected = np.interp(np.arange(len(counts)), near, means[near]).astype(np.float32)[bins]
    np.fill_diagonal(expected, 1)
    return expected
