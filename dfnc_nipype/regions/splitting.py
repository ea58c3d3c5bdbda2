"""Splitting one atlas label into regions, by PCA and HDBSCAN of its voxels' signals."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from dfnc_nipype.core.components import principal_scores
from dfnc_nipype.regions.distinctness import merge_alike
from dfnc_nipype.regions.hierarchy import density_hierarchy

MIN_VOXELS = 5
MIN_SAMPLES = 5
# HDBSCAN sees a random share of a large label's voxels: enough to put this many in the smallest cluster.
_SAMPLED_IN_SMALLEST = 10
_MIN_SAMPLED, _MAX_SAMPLED = 300, 2000
# A voxel joins a region if it matches within so many robust deviations, or this share, of a typical member.
_MEMBER_DEVIATIONS = 1.5
_MEMBER_SHARE = 0.92
_BLOCK_VOXELS = 256


@dataclass(frozen=True)
class Splitting:
    """How labels are split.

    ``selection`` is ``leaf`` or ``eom`` (excess of mass) as in HDBSCAN, or ``distinct``:
    the leaves, joined wherever their signals cannot be told apart.
    """

    n_components: int
    min_size: float  # mm³
    selection: str
    connected: bool


class Geometry(NamedTuple):
    """Where voxels lie, in mm. Voxels within ``reach`` are neighbours. ``coordinates`` may be unknown."""

    coordinates: np.ndarray | None
    voxel_volume: float
    reach: float


class Split(NamedTuple):
    regions: np.ndarray  # from 0, largest first; -1 is noise
    outcome: str
    silhouette: float = np.nan


def split_label(signals: np.ndarray, geometry: Geometry, options: Splitting, rng: np.random.Generator) -> Split:
    """Regions of one label, from its voxels × time signals, each centred in time."""
    n_voxels = len(signals)
    whole = np.zeros(n_voxels, int)
    min_voxels = max(round(options.min_size / geometry.voxel_volume), MIN_VOXELS)
    if n_voxels < 2 * min_voxels:
        return Split(whole, "whole: too small to split")

    signals = signals / np.maximum(np.linalg.norm(signals, axis=1, keepdims=True), 1e-12)
    scores = principal_scores(signals, options.n_components, rng)
    share = min(max(_SAMPLED_IN_SMALLEST / min_voxels, _MIN_SAMPLED / n_voxels), _MAX_SAMPLED / n_voxels, 1)
    sampled = np.sort(rng.choice(n_voxels, round(share * n_voxels), replace=False))
    distances = _distances(scores[sampled])
    min_size = max(round(share * min_voxels), MIN_VOXELS)
    if options.selection == "distinct":
        places = None if geometry.coordinates is None else geometry.coordinates[sampled]
        clusters = _distinct_clusters(signals[sampled], distances, min_size, places, geometry.reach)
    else:
        clusters = _standard_clusters(scores[sampled], min_size, options.selection)

    regions = np.full(n_voxels, -1)
    regions[sampled] = _by_size(clusters)
    if regions.max() > 0:
        others = np.delete(np.arange(n_voxels), sampled)
        regions[others] = regions[sampled[_nearest(scores[others], scores[sampled])]]
        regions = _by_size(regions)
    if regions.max() > 0 and options.selection == "distinct":
        regions = _by_size(_best_matching(signals, regions))
    if regions.max() > 0 and options.connected and geometry.coordinates is not None:
        regions = _by_size(_connected_pieces(regions, geometry.coordinates, geometry.reach, min_voxels))
    if regions.max() < 1:
        return Split(whole, "whole: no structure")
    return Split(regions, "split", silhouette(distances, regions[sampled]))


def silhouette(distances: np.ndarray, clusters: np.ndarray) -> float:
    """The mean silhouette of the points that are not noise. Importing scikit-learn's would take most of a second."""
    members = (clusters == np.unique(clusters[clusters >= 0])[:, None]).astype(distances.dtype)
    if len(members) < 2:
        return np.nan
    sizes, sums = members.sum(axis=1, keepdims=True), (members @ distances)[:, clusters >= 0]
    own = members[:, clusters >= 0] > 0
    within = (own * sums / np.maximum(sizes - 1, 1)).sum(axis=0)
    between = np.where(own, np.inf, sums / sizes).min(axis=0)
    scores = (between - within) / np.maximum(np.maximum(between, within), 1e-30)
    return float(np.mean(scores * (own & (sizes > 1)).any(axis=0)))


def _distinct_clusters(
    signals: np.ndarray, distances: np.ndarray, min_size: int, coordinates: np.ndarray | None, reach: float
) -> np.ndarray:
    hierarchy = density_hierarchy(distances, MIN_SAMPLES, min_size)
    leaves = hierarchy.leaves()
    return hierarchy.widest(merge_alike(signals, leaves, coordinates, reach)) if leaves.max() > 0 else leaves


def _standard_clusters(points: np.ndarray, min_size: int, selection: str) -> np.ndarray:
    from hdbscan import HDBSCAN  # slow to import

    clusterer = HDBSCAN(
        min_cluster_size=min_size, min_samples=MIN_SAMPLES, metric="precomputed", cluster_selection_method=selection
    )
    return clusterer.fit_predict(cdist(points, points))


def _distances(points: np.ndarray) -> np.ndarray:
    """Euclidean, from one matrix product and in its memory."""
    result = -2 * points @ points.T
    squares = result.diagonal() / -2
    result += squares
    result += squares[:, None]
    return np.sqrt(np.abs(result, out=result), out=result)


def _nearest(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each point, the nearest of the others."""
    halves, blocks = (others**2).sum(axis=1) / 2, np.array_split(points, len(points) // _BLOCK_VOXELS + 1)
    return np.concatenate([(block @ others.T - halves).argmax(axis=1) for block in blocks])


def _best_matching(signals: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Each voxel's best-matching region, or noise if it matches less well than that region's members do."""
    members = regions == np.arange(regions.max() + 1)[:, None]
    sums = members.astype(np.float32) @ signals
    products = sums @ signals.T
    squares = (sums**2).sum(axis=1, keepdims=True)
    # A member is compared with the others, lest it vouch for itself.
    match = (products - members) / np.sqrt(np.maximum(squares - members * (2 * products - 1), 1e-12))
    typical = _medians(match, members)
    floor = typical - _MEMBER_DEVIATIONS * 1.4826 * _medians(np.abs(match - typical[:, None]), members)
    best = match.argmax(axis=0)
    return np.where(match.max(axis=0) >= np.minimum(floor, _MEMBER_SHARE * typical)[best], best, -1)


def _medians(values: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Each row's median over its members."""
    ranked, rows, sizes = np.sort(np.where(members, values, np.inf)), np.arange(len(values)), members.sum(axis=1)
    return (ranked[rows, (sizes - 1) // 2] + ranked[rows, sizes // 2]) / 2


def _connected_pieces(regions: np.ndarray, coordinates: np.ndarray, reach: float, min_voxels: int) -> np.ndarray:
    """Each connected piece of a region as a region of its own. Crumbs become noise."""
    kept = np.flatnonzero(regions >= 0)
    # A fourth coordinate puts different regions out of each other's reach.
    places = np.column_stack([coordinates[kept], 2 * reach * regions[kept]])
    a, b = KDTree(places, balanced_tree=False).query_pairs(reach, output_type="ndarray").T
    starts = np.append(0, np.bincount(a, minlength=len(kept)).cumsum())
    links = csr_array((np.ones(len(a)), b[np.argsort(a)], starts), shape=(len(kept),) * 2)
    pieces = connected_components(links, directed=False)[1]
    result = np.full(len(regions), -1)
    result[kept] = np.where(np.bincount(pieces)[pieces] >= max(min_voxels / 2, MIN_VOXELS), pieces, -1)
    return result


def _by_size(regions: np.ndarray) -> np.ndarray:
    """Regions numbered from 0, largest first."""
    sizes = np.bincount(regions + 1)[1:]
    return np.append(np.argsort(np.argsort(-sizes, kind="stable")), -1)[regions]
