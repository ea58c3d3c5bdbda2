"""Splitting one atlas label into regions, by PCA and HDBSCAN of its voxels' signals."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from hdbscan import HDBSCAN
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_score

from dfnc_nipype.core.components import principal_scores
from dfnc_nipype.core.distinctness import merge_alike

MIN_VOXELS = 5
MIN_SAMPLES = 5
# HDBSCAN sees a random share of a large label's voxels: enough to put this many in the smallest cluster.
_SAMPLED_IN_SMALLEST = 10
_MIN_SAMPLED, _MAX_SAMPLED = 300, 2000
# A voxel joins a region if it matches within so many robust deviations, or this share, of a typical member.
_MEMBER_DEVIATIONS = 1.5
_MEMBER_SHARE = 0.92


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
    distances = cdist(scores[sampled], scores[sampled])
    clusterer = HDBSCAN(
        min_cluster_size=max(round(share * min_voxels), MIN_VOXELS),
        min_samples=MIN_SAMPLES,
        metric="precomputed",
        cluster_selection_method="eom" if options.selection == "eom" else "leaf",
    ).fit(distances)
    clusters = clusterer.labels_
    if options.selection == "distinct" and clusters.max() > 0:
        places = None if geometry.coordinates is None else geometry.coordinates[sampled]
        groups = merge_alike(signals[sampled], clusters, places, geometry.reach)
        clusters = _widest_branches(clusterer.condensed_tree_.to_numpy(), np.append(groups, -1)[clusters])

    regions = clusters if share == 1 else clusters[KDTree(scores[sampled]).query(scores)[1]]
    if options.selection == "distinct" and len(np.unique(regions[regions >= 0])) > 1:
        regions = _nearest_signal(signals, _by_size(regions))
    if len(np.unique(regions[regions >= 0])) > 1 and options.connected and geometry.coordinates is not None:
        regions = _connected_pieces(regions, geometry, min_voxels)
    regions = _by_size(regions)
    if regions.max() < 1:
        return Split(whole, "whole: no structure")
    clustered = regions[sampled] >= 0
    silhouette = silhouette_score(
        distances[np.ix_(clustered, clustered)], regions[sampled][clustered], metric="precomputed"
    )
    return Split(regions, "split", float(silhouette))


def _widest_branches(tree: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Give each group all points of the branches of the condensed tree that hold no other group."""
    n_points, mixed = len(groups), -2
    owners = np.concatenate([groups, np.full(tree["parent"].max() + 1 - n_points, -1)])
    # Children are numbered after their parents, so this order works from the leaves to the root.
    for parent, child in tree[["parent", "child"]][np.argsort(-tree["parent"], kind="stable")].tolist():
        if owners[child] != -1:
            owners[parent] = owners[child] if owners[parent] in (-1, owners[child]) else mixed
    points = tree[tree["child"] < n_points]
    result = np.full(n_points, -1)
    result[points["child"]] = np.maximum(owners[points["parent"]], -1)
    return result


def _nearest_signal(signals: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Each voxel's best-matching region, or noise if it matches less well than that region's members do."""
    members = regions == np.arange(regions.max() + 1)[:, None]
    sums = members.astype(np.float32) @ signals
    products = sums @ signals.T
    squares = (sums**2).sum(axis=1, keepdims=True)
    # A member is compared with the others, lest it vouch for itself.
    match = (products - members) / np.sqrt(np.maximum(squares - members * (2 * products - 1), 1e-12))
    own = np.where(members, match, np.nan)
    typical = np.nanmedian(own, axis=1)
    floor = typical - _MEMBER_DEVIATIONS * 1.4826 * np.nanmedian(np.abs(own - typical[:, None]), axis=1)
    best = match.argmax(axis=0)
    return np.where(match.max(axis=0) >= np.minimum(floor, _MEMBER_SHARE * typical)[best], best, -1)


def _connected_pieces(regions: np.ndarray, geometry: Geometry, min_voxels: int) -> np.ndarray:
    """Each connected piece of a region as a region of its own. Crumbs become noise."""
    a, b = KDTree(geometry.coordinates).query_pairs(geometry.reach, output_type="ndarray").T
    joined = regions[a] == regions[b]
    links = coo_array((np.ones(joined.sum()), (a[joined], b[joined])), shape=(len(regions),) * 2)
    pieces = connected_components(links, directed=False)[1]
    return np.where((regions >= 0) & (np.bincount(pieces)[pieces] >= max(min_voxels / 2, MIN_VOXELS)), pieces, -1)


def _by_size(regions: np.ndarray) -> np.ndarray:
    found, sizes = np.unique(regions[regions >= 0], return_counts=True)
    numbers = np.full(regions.max() + 2, -1)
    numbers[found[np.argsort(-sizes, kind="stable")]] = np.arange(len(found))
    return numbers[regions]
