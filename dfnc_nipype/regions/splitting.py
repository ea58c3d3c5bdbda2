"""Splitting one atlas label into regions, by PCA and HDBSCAN of its voxels' signals."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from hdbscan import HDBSCAN
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score

from dfnc_nipype.regions.distinctness import merge_alike
from dfnc_nipype.regions.hierarchy import read_tree

MIN_VOXELS = 5
MIN_SAMPLES = 5
DISTINCT_MIN_SAMPLES = 3  # a finer tree, as needless leaves are joined again
# A voxel joins a region if it matches within so many robust deviations, or this share, of a typical member.
_MEMBER_DEVIATIONS = 1.4
_MEMBER_SHARE = 0.85
_MATCHING_ROUNDS = 4  # against HDBSCAN's clusters, and then against the regions of the round before
_SILHOUETTE_VOXELS = 1000
_ROUNDING = 1e-6  # signals of unit length that differ by less are the same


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


def split_label(signals: np.ndarray, geometry: Geometry, options: Splitting) -> Split:
    """Regions of one label, from its voxels × time signals, each centred in time. Nothing is drawn at random."""
    n_voxels = len(signals)
    whole = np.zeros(n_voxels, int)
    min_voxels = max(round(options.min_size / geometry.voxel_volume), MIN_VOXELS)
    if n_voxels < 2 * min_voxels:
        return Split(whole, "whole: too small to split")

    signals = signals / np.maximum(np.linalg.norm(signals, axis=1, keepdims=True), 1e-12)
    if np.ptp(signals, axis=0).max() < _ROUNDING:
        return Split(whole, "whole: no structure")
    scores = _principal_scores(signals, options.n_components)
    if options.selection == "distinct":
        regions = _distinct_regions(signals, scores, geometry, min_voxels)
    else:
        regions = _by_size(_hdbscan(scores, min_voxels, MIN_SAMPLES, options.selection).labels_)
    if regions.max() > 0 and options.connected and geometry.coordinates is not None:
        regions = _by_size(_connected_pieces(regions, geometry.coordinates, geometry.reach, min_voxels))
    if regions.max() < 1:
        return Split(whole, "whole: no structure")
    return Split(regions, "split", _silhouette(scores, regions))


def _principal_scores(signals: np.ndarray, n_components: int) -> np.ndarray:
    # ARPACK iterates to machine precision, so its start decides nothing but the rounding.
    few = n_components >= min(signals.shape)
    pca = PCA(svd_solver="full") if few else PCA(n_components, svd_solver="arpack", random_state=0)
    # ``fit_transform`` rounds equal signals to different scores, in which HDBSCAN finds clusters.
    return pca.fit(signals).transform(signals).astype(np.float64)


def _hdbscan(scores: np.ndarray, min_size: int, min_samples: int, selection: str) -> HDBSCAN:
    """With the exact spanning tree, and without a matrix of all distances."""
    return HDBSCAN(
        min_size,
        min_samples,
        algorithm="boruvka_kdtree",
        approx_min_span_tree=False,
        core_dist_n_jobs=1,
        cluster_selection_method=selection,
    ).fit(scores)


def _distinct_regions(signals: np.ndarray, scores: np.ndarray, geometry: Geometry, min_voxels: int) -> np.ndarray:
    tree = _hdbscan(scores, min_voxels, DISTINCT_MIN_SAMPLES, "leaf").condensed_tree_
    hierarchy = read_tree(tree.to_numpy(), min_voxels)
    regions = hierarchy.leaves()
    if regions.max() > 0:
        regions = _by_size(hierarchy.widest(merge_alike(signals, regions, geometry.coordinates, geometry.reach)))
    for _ in range(_MATCHING_ROUNDS):
        if regions.max() > 0:
            regions = _by_size(_without_crumbs(_best_matching(signals, regions), MIN_VOXELS))
    return regions


def _silhouette(scores: np.ndarray, regions: np.ndarray) -> float:
    """Of the kept voxels. Of many, evenly spaced ones stand for each region: the figure decides nothing."""
    kept = np.argsort(regions, kind="stable")[(regions < 0).sum() :]
    rows = kept[np.linspace(0, len(kept) - 1, min(len(kept), _SILHOUETTE_VOXELS)).round().astype(int)]
    return float(silhouette_score(scores[rows], regions[rows]))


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
    return np.array([np.median(row[own]) for row, own in zip(values, members, strict=True)])


def _connected_pieces(regions: np.ndarray, coordinates: np.ndarray, reach: float, min_voxels: int) -> np.ndarray:
    """Each connected piece of a region as a region of its own. Crumbs become noise."""
    kept = np.flatnonzero(regions >= 0)
    # A fourth coordinate puts different regions out of each other's reach.
    places = np.column_stack([coordinates[kept], 2 * reach * regions[kept]])
    a, b = KDTree(places, balanced_tree=False).query_pairs(reach, output_type="ndarray").T
    links = coo_array((np.ones(len(a)), (a, b)), shape=(len(kept),) * 2)
    pieces = np.full(len(regions), -1)
    pieces[kept] = connected_components(links, directed=False)[1]
    return _without_crumbs(pieces, max(min_voxels / 2, MIN_VOXELS))


def _without_crumbs(regions: np.ndarray, min_voxels: float) -> np.ndarray:
    return np.where(np.bincount(regions + 1)[regions + 1] >= min_voxels, regions, -1)


def _by_size(regions: np.ndarray) -> np.ndarray:
    """Regions numbered from 0, largest first."""
    sizes = np.bincount(regions + 1)[1:]
    return np.append(np.argsort(np.argsort(-sizes, kind="stable")), -1)[regions]
