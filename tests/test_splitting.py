import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from hdbscan import HDBSCAN
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.cluster.hierarchy import linkage
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist, squareform
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, silhouette_score

from dfnc_nipype import HDBSCANParcellation
from dfnc_nipype.regions.distinctness import _smoothness_only
from dfnc_nipype.regions.hierarchy import Hierarchy, read_tree
from dfnc_nipype.regions.splitting import Geometry, Splitting, split_label
from tests.studies import only

DEFAULT = Splitting(8, 400.0, "distinct", True)


def assert_agree(one, other, share, rand):
    both = (one >= 0) & (other >= 0)
    assert min(one.max(), other.max()) > 1
    assert both.sum() / ((one >= 0) | (other >= 0)).sum() >= share
    assert adjusted_rand_score(one[both], other[both]) >= rand


def centred(signals):
    return (signals - signals.mean(axis=1, keepdims=True)).astype(np.float32)


def box(shape, voxel):
    return Geometry(voxel * np.indices(shape, float).reshape(3, -1).T, voxel**3, 1.01 * voxel * 3**0.5)


def patchy_label(seed, voxel):
    """Twelve weak parcels in smooth noise, and few volumes: borders that are easily moved."""
    rng, shape = np.random.default_rng(seed), (36 // voxel,) * 3
    geometry = box(shape, voxel)
    parcels = cdist(geometry.coordinates, rng.uniform(0, 36, (12, 3))).argmin(axis=1)
    noise = ndimage.gaussian_filter(rng.standard_normal((*shape, 60)), [2 / voxel] * 3 + [0]).reshape(-1, 60)
    return centred(0.6 * rng.standard_normal((12, 60))[parcels] + noise / noise.std()), geometry


@pytest.mark.parametrize("flags", [[], ["--denoise", "none"]])
def test_seeds_agree_on_a_real_run(dfnc, data, tmp_path, flags):
    found = []
    for seed in (0, 1):
        dfnc(data / "task-3mm", out := tmp_path / str(seed), "parcellation", "--random-seed", seed, *flags)
        found.append(nib.load(only(out, "tpl-*/**/*_dseg.nii.gz")).get_fdata().ravel() - 1)
    assert_agree(*found, 0.9, 0.95)


def test_the_estimators_seeds_agree_on_a_real_run(data):
    image, mask = (only(data / "task-3mm", f"**/*_{kind}.nii.gz") for kind in ("bold", "mask"))
    models = [HDBSCANParcellation(mask_img=mask, random_state=seed).fit(image) for seed in (0, 1)]
    assert_agree(*(model.labels_img_.get_fdata().ravel() - 1 for model in models), 0.9, 0.95)


@pytest.mark.parametrize("voxel", [2, 3])
@pytest.mark.parametrize("placed", [True, False])
def test_the_order_of_the_voxels_changes_no_region(voxel, placed):
    signals, geometry = patchy_label(0, voxel)
    order = np.random.default_rng(0).permutation(len(signals))
    one, other = (
        split_label(
            signals[rows], geometry._replace(coordinates=geometry.coordinates[rows] if placed else None), DEFAULT
        )
        for rows in (slice(None), order)
    )
    assert_agree(one.regions[order], other.regions, 0.999, 0.999)


@pytest.mark.parametrize("voxel", [2, 3])
def test_a_little_noise_changes_little(voxel):
    signals, geometry = patchy_label(1, voxel)
    noisy = centred(signals + 0.01 * signals.std() * np.random.default_rng(0).standard_normal(signals.shape))
    assert_agree(*(split_label(one, geometry, DEFAULT).regions for one in (signals, noisy)), 0.95, 0.95)


@pytest.mark.parametrize("selection", ["distinct", "eom", "leaf"])
@pytest.mark.parametrize("n_volumes", [5, 50])
@pytest.mark.parametrize("n_signals", [1, 2])
def test_voxels_may_be_exact_copies(selection, n_volumes, n_signals):
    parcels = np.arange(240) * n_signals // 240
    signals = centred(np.random.default_rng(0).standard_normal((2, n_volumes)))[parcels]
    found = split_label(signals, box((10, 6, 4), 3), Splitting(8, 400.0, selection, True)).regions
    assert adjusted_rand_score(parcels, found) == 1


def test_a_large_label_needs_no_matrix_of_all_pairs():
    rng, parcels = np.random.default_rng(0), np.arange(8000) // 2000
    signals = centred(rng.standard_normal((4, 100))[parcels] + rng.standard_normal((8000, 100)))
    tracemalloc.start()
    try:
        found = split_label(signals, box((20, 20, 20), 2), DEFAULT).regions
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8000**2  # a byte for each pair
    assert_agree(found, parcels, 0.9, 0.99)


def test_the_silhouette_of_a_large_label_is_close_to_that_of_all_kept_voxels():
    signals, geometry = patchy_label(0, 2)
    split = split_label(signals, geometry, DEFAULT)
    units, kept = signals / np.linalg.norm(signals, axis=1, keepdims=True), split.regions >= 0
    left, sizes, _ = np.linalg.svd(units - units.mean(axis=0), full_matrices=False)
    expected = silhouette_score((left * sizes)[kept, :8], split.regions[kept])
    assert split.silhouette == pytest.approx(expected, abs=0.02)


def leaves_by_definition(points, min_samples, min_size):
    """Lowers the level of reachability, cutting all equal links at once, and follows the large components."""
    distances = cdist(points, points)
    core = np.sort(distances)[:, min_samples]
    reachability = np.maximum(distances, np.maximum.outer(core, core))
    leaves = np.full(len(points), -1)

    def follow(born):
        rows = born
        while True:
            links = reachability[np.ix_(rows, rows)]
            pieces = connected_components(links < linkage(squareform(links, checks=False))[-1, 2])[1]
            large = [rows[pieces == piece] for piece in np.flatnonzero(np.bincount(pieces) >= min_size)]
            if len(large) != 1:
                break
            rows = large[0]
        for child in large:
            follow(child)
        if not large and len(born) < len(points):
            leaves[born] = leaves.max() + 1

    follow(np.arange(len(points)))
    return leaves


@given(
    seed=st.integers(0, 10**6),
    min_samples=st.sampled_from([1, 3, 5]),
    min_size=st.integers(5, 12),
    rounded=st.booleans(),
)
def test_the_leaves_are_those_of_the_definition_whatever_the_ties(seed, min_samples, min_size, rounded):
    points = make_blobs(150, 3, centers=1 + seed % 5, random_state=seed)[0]
    if rounded:
        points = np.rint(2 * points)
    tree = HDBSCAN(min_size, min_samples, approx_min_span_tree=False).fit(points).condensed_tree_.to_numpy()
    found, expected = read_tree(tree, min_size).leaves(), leaves_by_definition(points, min_samples, min_size)
    assert np.array_equal(found < 0, expected < 0)
    assert adjusted_rand_score(expected, found) == 1


@pytest.mark.parametrize(
    ("groups", "expected"),
    [([0, 1, 2], [-1, 0, -1, 1, 2]), ([0, 1, 1], [-1, 0, 1, 1, 1]), ([0, 0, 2], [-1, 0, -1, 0, 2])],
)
def test_a_branch_goes_to_the_one_group_that_it_leads_to(groups, expected):
    assert Hierarchy(np.arange(5), [0, 0, 0, 2, 2]).widest(np.array(groups)).tolist() == expected


@pytest.mark.parametrize("voxel", [2, 3, 14])
def test_smoothness_from_near_pairs_is_that_from_all_pairs(voxel):
    signals = patchy_label(0, 3)[0]
    places = box((12, 12, 12), voxel * 1.01).coordinates
    clusters = np.where(np.random.default_rng(0).random(len(places)) < 0.2, -1, np.arange(len(places)) // 600)
    bins, products = np.rint(cdist(places, places) / 2), signals @ signals.T
    members = (clusters == np.arange(3)[:, None]).astype(float)
    together = members.T @ members > np.eye(len(places))
    near = np.unique(bins[together & (bins <= max(5, bins[together].min()))])
    expected = np.interp(bins, near, [products[together & (bins == one)].mean() for one in near])
    np.fill_diagonal(expected, 0)
    np.testing.assert_allclose(_smoothness_only(signals, clusters, places, 10), members @ expected @ members.T, 1e-4)
