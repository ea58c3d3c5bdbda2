"""The regions against Craddock's spectral clustering, as in the regions paper and on held-out volumes."""

from dataclasses import replace
from importlib.metadata import distribution
from typing import NamedTuple

import nibabel as nib
import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import eigsh
from scipy.spatial import KDTree
from sklearn.cluster import AgglomerativeClustering
from sklearn.cluster._spectral import discretize
from sklearn.metrics import adjusted_rand_score, silhouette_score
from threadpoolctl import threadpool_limits

from benchmarks.inputs import DATA
from benchmarks.measure import fastest, publish, timed
from dfnc_nipype import Settings
from dfnc_nipype.core import simulation
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.regions.atlases import load_atlas
from dfnc_nipype.regions.splitting import Geometry, Splitting, split_label
from dfnc_nipype.signals.cleaning import Cleaning

DEFAULT = Splitting(Settings.n_components, Settings.min_region_size, Settings.cluster_selection, Settings.connected)
PAPER = Splitting(Settings.n_components, Settings.min_region_size, "eom", False)
N_SEEDS = 8


class Case(NamedTuple):
    signals: np.ndarray  # voxels × time
    labels: np.ndarray
    geometry: Geometry
    truth: np.ndarray = None


def surface(side):
    """The resting run in brainspace, with the Talairach label at each vertex. A vertex counts as 27 mm³."""
    folder = distribution("brainspace").locate_file("brainspace/datasets")
    signals = np.asarray(nib.load(next(folder.glob(f"preprocessing/*fsa5.{side}.mgz"))).dataobj, np.float32).reshape(
        10242, -1
    )
    points, atlas = nib.load(folder / f"surfaces/fsa5.pial.{side}.gii").agg_data()[0], load_atlas("talairach", None)
    voxels = nib.affines.apply_affine(np.linalg.inv(atlas.grid.affine), points)
    labels = ndimage.map_coordinates(atlas.grid.unflatten(atlas.labels), voxels.T, order=0)
    used = (labels > 0) & (signals.std(axis=1) > 0)
    return Case(signals[used], labels[used], Geometry(points[used], 27.0, 5.0))


def volume(grid, values, labels, truth=None):
    used = np.flatnonzero((labels > 0) & (values.std(axis=1) > 0))
    geometry = Geometry(grid.coordinates(used), grid.voxel_volume, 1.01 * np.linalg.norm(grid.voxel_sizes))
    return Case(values[used], labels[used], geometry, None if truth is None else truth[used])


def task(bold, mask):
    image = nib.load(DATA / "task-regions" / bold)
    labels = np.asarray(nib.load(DATA / "task-regions" / mask).dataobj).ravel("F")
    case = volume(Grid.of(image), image.get_fdata(dtype=np.float32).reshape(len(labels), -1, order="F"), labels)
    without_drift = Cleaning(np.ones(image.shape[3], bool), 1.0, 1 / 50).apply(case.signals.T)
    return case._replace(signals=without_drift.T.astype(np.float32))


def simulated(voxel, fwhm, n_volumes=600, seed=7):
    """The right hemisphere's gyri with one to three parcels each, and noise of twice the signal."""
    rng = np.random.default_rng(seed)
    grid = Grid(
        tuple(int(mm / voxel) for mm in (70, 120, 80)), nib.affines.from_matvec(np.eye(3) * voxel, [1, -80, -10])
    )
    labels, truth = load_atlas("talairach", None).on(grid), np.zeros(grid.size, int)
    for turn, label in enumerate(np.unique(labels)[1:]):
        voxels = np.flatnonzero(labels == label)
        n_parcels = np.clip(int(len(voxels) * voxel**3 / 3000), 1, (1, 2, 1, 3)[turn % 4])
        truth[voxels] = truth.max() + 1 + simulation.split_label(grid.coordinates(voxels), n_parcels)
    signals = 0.5 * rng.standard_normal((n_volumes, 1)) + 0.87 * rng.standard_normal((n_volumes, truth.max() + 1))
    values = [
        grid.smooth((row[truth] * (truth > 0) + 2 * rng.standard_normal(grid.size)).astype(np.float32), fwhm)
        for row in signals
    ]
    return volume(grid, np.array(values).T, labels, truth)


def standardised(signals):
    centred = signals - signals.mean(axis=1, keepdims=True)
    return centred / np.linalg.norm(centred, axis=1, keepdims=True)


def ours(signals, case, options, seed=0):
    regions, splits = np.full(len(signals), -1), []
    for label in np.unique(case.labels):
        rows = case.labels == label
        geometry = case.geometry._replace(coordinates=case.geometry.coordinates[rows])
        splits.append(split_label(signals[rows], geometry, options, np.random.default_rng([seed, label])))
        regions[rows] = np.where(splits[-1].regions >= 0, splits[-1].regions + regions.max() + 1, -1)
    return regions, splits


def neighbours(signals, points, reach):
    a, b = KDTree(points).query_pairs(reach, output_type="ndarray").T
    correlations = np.concatenate(
        [np.einsum("ij,ij->i", signals[a[i : i + 9999]], signals[b[i : i + 9999]]) for i in range(0, len(a), 9999)]
    )
    return sparse.coo_array((correlations.astype(float), (a, b)), shape=(len(signals),) * 2)


def craddock(signals, points, reach, k, threshold):
    """Normalised cuts of the neighbours' correlations above a threshold, discretised as by Yu and Shi."""
    graph = neighbours(signals, points, reach)
    graph.data = np.where(graph.data < threshold, 1e-4, graph.data)
    graph = (graph + graph.T + 1e-4 * sparse.eye(len(signals))).tocsc()
    scale = sparse.diags(np.asarray(graph.sum(axis=1)).ravel() ** -0.5)
    return discretize(eigsh(scale @ graph @ scale, k, sigma=1.001, v0=np.ones(len(signals)))[1], random_state=0)


def homogeneity(signals, regions):
    """The mean correlation within regions: with each region counting once, and by its size."""
    sizes = np.bincount(regions)
    sums = sparse.coo_array((np.ones(len(regions)), (regions, np.arange(len(regions))))) @ signals
    scored = sizes > 1
    within = ((sums**2).sum(axis=1) - sizes)[scored] / (sizes * (sizes - 1))[scored]
    return within.mean(), np.average(within, weights=sizes[scored])


def random_split(regions, case, rng):
    """Regions of the same sizes in the same labels, as slabs in a random direction."""
    result = regions.copy()
    for label in np.unique(case.labels):
        rows = np.flatnonzero((case.labels == label) & (regions >= 0))
        result[rows[np.argsort(case.geometry.coordinates[rows] @ rng.standard_normal(3))]] = np.sort(regions[rows])
    return result


def held_out(case):
    """Means over some seeds, as a label's split depends on the voxels that HDBSCAN is shown."""
    draws = [held_out_once(case, seed) for seed in range(N_SEEDS)]
    mean = {name: np.mean([draw[name] for draw in draws], axis=0) for name in draws[0]}
    (k, kept), (peer_seconds, seconds) = mean.pop("size"), mean.pop("seconds")
    wins = sum(draw["**Ours**"][0] >= draw["Craddock"][0] for draw in draws)
    about = {
        "Regions; voxels kept": f"{k:.0f}; {kept:.0%}",
        "Craddock's time over ours": f"{peer_seconds / seconds:.1f}×",
        "Seeds at which ours beats Craddock": f"{wins} of {N_SEEDS}",
    }
    return about | {name: f"{plain:.3f} ({weighted:.3f})" for name, (plain, weighted) in mean.items()}


def held_out_once(case, seed):
    fit, test = (standardised(half) for half in np.array_split(case.signals, 2, axis=1))
    points, reach = case.geometry.coordinates, case.geometry.reach
    repeats = 5 if len(fit) < 2000 else 1
    seconds, (regions, _) = fastest(repeats, ours, fit, case, DEFAULT, seed)
    kept, k = regions >= 0, regions.max() + 1

    def score(found):
        return homogeneity(test[kept], found)

    # Craddock's threshold of 0.5 cuts noisy data to pieces, so it gets the better of that and none.
    everywhere = [fastest(repeats, craddock, fit, points, reach, k, level) for level in (0.5, 0)]
    peer_seconds, peer = max(everywhere, key=lambda one: score(one[1][kept])[1])
    on_kept = [score(craddock(fit[kept], points[kept], reach, k, level)) for level in (0.5, 0)]
    ward = AgglomerativeClustering(k, connectivity=neighbours(fit, points, reach).tocsr() != 0).fit_predict(fit)
    loose = ours(fit, case, replace(DEFAULT, connected=False), seed)[0]
    return {
        "size": (k, kept.mean()),
        "seconds": (peer_seconds, seconds),
        "**Ours**": score(regions[kept]),
        "Craddock": score(peer[kept]),
        "Craddock, fitted to our kept voxels alone": max(on_kept, key=lambda one: one[1]),
        "Ward": score(ward[kept]),
        "Size-matched random splits": score(random_split(regions, case, np.random.default_rng(seed))[kept]),
        "Whole labels": score(case.labels[kept]),
        "Ours with `--no-connected`, on its own voxels": homogeneity(test[loose >= 0], loose[loose >= 0]),
    }


def as_in_the_paper(case):
    signals = standardised(case.signals)
    seconds, (regions, splits) = fastest(2, ours, signals, case, PAPER)
    peer_seconds, peer = timed(
        craddock, signals, case.geometry.coordinates, case.geometry.reach, regions.max() + 1, 0.5
    )
    own = [split.silhouette for split in splits if split.outcome == "split"] or [np.nan]
    whole = [
        silhouette_score(signals[found >= 0], found[found >= 0], sample_size=6000, random_state=0)
        for found in (peer, regions)
    ]
    return (
        regions.max() + 1,
        f"{np.mean(own):.2f} ± {np.std(own):.2f}",
        f"{whole[0]:.2f}",
        f"{peer_seconds / seconds:.1f}×",
        f"{whole[1]:.2f}",
    )


def regions():
    cases = {
        "Surface, left (tuned on)": surface("lh"),
        "Surface, right": surface("rh"),
        "Task, 2 × 2 × 3 mm": task("real_data_vol_4_regions_BOLD.nii.gz", "real_data_vol_4_regions_mask.nii.gz"),
        "Task, 3 mm": task("subj0_bold_session0.nii.gz", "subj0_parcellation.nii.gz"),
        "Simulated, 3 mm": simulated(3, 6),
    }
    with threadpool_limits(1):
        results = {name: held_out(case) for name, case in cases.items()}
        publish(
            "held-out",
            ("", *results),
            [(row, *(result[row] for result in results.values())) for row in results["Task, 3 mm"]],
        )
        header = (
            "Data",
            "Regions",
            "HDBSCAN, within labels",
            "Craddock, whole brain",
            "Craddock's time over ours",
            "HDBSCAN, whole brain",
        )
        publish("silhouettes", header, [(name, *as_in_the_paper(case)) for name, case in cases.items()])
        rows = []
        for voxel, fwhm in ((2, 0), (2, 6), (3, 0), (3, 6), (4, 0), (4, 6)):
            whole, scores = [], []
            for case in (simulated(voxel, fwhm, 400, seed) for seed in range(3)):
                found, splits = ours(standardised(case.signals), case, DEFAULT)
                single = [len(set(case.truth[case.labels == label])) == 1 for label in np.unique(case.labels)]
                whole += [
                    split.outcome != "split"
                    for split, one in zip(splits, single, strict=True)
                    if one and "small" not in split.outcome
                ]
                scores.append((adjusted_rand_score(case.truth[found >= 0], found[found >= 0]), (found >= 0).mean()))
            rows.append(
                (
                    voxel,
                    fwhm,
                    f"{np.min(scores, axis=0)[0]:.2f}",
                    f"{np.min(scores, axis=0)[1]:.0%}",
                    f"{sum(whole)} of {len(whole)}",
                )
            )
    publish(
        "planted-parcels",
        (
            "Voxels, mm",
            "Smoothing, mm",
            "Lowest adjusted Rand",
            "Lowest share kept",
            "Labels with one signal that stay whole",
        ),
        rows,
    )
