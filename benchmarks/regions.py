"""The regions against Craddock's spectral clustering, as in the regions paper and on held-out volumes."""

from dataclasses import replace
from importlib.metadata import distribution
from itertools import combinations
from typing import NamedTuple

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage, sparse
from scipy.sparse.linalg import eigsh
from scipy.spatial import KDTree
from sklearn.cluster import AgglomerativeClustering
from sklearn.cluster._spectral import discretize
from sklearn.metrics import adjusted_rand_score, silhouette_score
from threadpoolctl import threadpool_limits

from benchmarks.inputs import DATA
from benchmarks.measure import publish
from dfnc_nipype import HDBSCANParcellation, Settings
from dfnc_nipype.core import simulation
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.regions.atlases import load_atlas
from dfnc_nipype.regions.splitting import Geometry, Splitting, split_label
from dfnc_nipype.signals.cleaning import Cleaning

DEFAULT = Splitting(Settings.n_components, Settings.min_region_size, Settings.cluster_selection, Settings.connected)
PAPER = Splitting(Settings.n_components, Settings.min_region_size, "eom", False)
N_SEEDS = 4
WHOLE_BRAIN = "Task, whole brain"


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


def whole_brain_files():
    """The image and the mask of task-3mm, and the regressors of the default strategy, 24p+wmcsf."""
    image, mask, confounds = (
        next((DATA / "task-3mm").glob(f"sub-*/func/*_{end}"))
        for end in ("bold.nii.gz", "mask.nii.gz", "timeseries.tsv")
    )
    table = pd.read_csv(confounds, sep="\t")
    motion = table.filter(regex="^(trans|rot)_[xyz]$")
    motion = np.hstack([motion, motion.diff().bfill()])
    return image, mask, np.hstack([motion, motion**2, table[["white_matter", "csf"]]])


def whole_brain():
    """Under Talairach labels, and cleaned as the command does by default, which censors none of its volumes."""
    path, mask, confounds = whole_brain_files()
    image = nib.load(path)
    grid = Grid.of(image)
    labels = load_atlas("talairach", None).on(grid) * (nib.load(mask).get_fdata().ravel("F") > 0)
    case = volume(grid, image.get_fdata(dtype=np.float32).reshape(grid.size, -1, order="F"), labels)
    cleaning = Cleaning(np.ones(len(confounds), bool), 2.0, 1 / Settings.window, Settings.low_pass, confounds)
    return case._replace(signals=cleaning.apply(case.signals.T).T.astype(np.float32))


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


def ours(signals, case, options):
    regions, splits = np.full(len(signals), -1), []
    for label in np.unique(case.labels):
        rows = case.labels == label
        geometry = case.geometry._replace(coordinates=case.geometry.coordinates[rows])
        splits.append(split_label(signals[rows], geometry, options))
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
    scores = held_out_once(case)
    k, kept = scores.pop("size")
    return {"Regions; voxels kept": f"{k}; {kept:.0%}"} | {
        name: f"{plain:.3f} ({weighted:.3f})" for name, (plain, weighted) in scores.items()
    }


def held_out_once(case, seed=0):
    """The seed is that of the random splits alone."""
    fit, test = (standardised(half) for half in np.array_split(case.signals, 2, axis=1))
    points, reach = case.geometry.coordinates, case.geometry.reach
    regions = ours(fit, case, DEFAULT)[0]
    kept, k = regions >= 0, regions.max() + 1

    def score(found):
        return homogeneity(test[kept], found)

    # Craddock's threshold of 0.5 cuts noisy data to pieces, so it gets the better of that and none.
    everywhere = [score(craddock(fit, points, reach, k, level)[kept]) for level in (0.5, 0)]
    on_kept = [score(craddock(fit[kept], points[kept], reach, k, level)) for level in (0.5, 0)]
    ward = AgglomerativeClustering(k, connectivity=neighbours(fit, points, reach).tocsr() != 0).fit_predict(fit)
    loose = ours(fit, case, replace(DEFAULT, connected=False))[0]
    return {
        "size": (k, kept.mean()),
        "**Ours**": score(regions[kept]),
        "Craddock": max(everywhere, key=lambda one: one[1]),
        "Craddock, fitted to our kept voxels alone": max(on_kept, key=lambda one: one[1]),
        "Ward": score(ward[kept]),
        "Size-matched random splits": score(random_split(regions, case, np.random.default_rng(seed))[kept]),
        "Whole labels": score(case.labels[kept]),
        "Ours with `--no-connected`, on its own voxels": homogeneity(test[loose >= 0], loose[loose >= 0]),
    }


def as_in_the_paper(case):
    signals = standardised(case.signals)
    regions, splits = ours(signals, case, PAPER)
    peer = craddock(signals, case.geometry.coordinates, case.geometry.reach, regions.max() + 1, 0.5)
    own = [split.silhouette for split in splits if split.outcome == "split"] or [np.nan]
    whole = [
        silhouette_score(signals[found >= 0], found[found >= 0], sample_size=6000, random_state=0)
        for found in (peer, regions)
    ]
    return (
        regions.max() + 1,
        f"{np.mean(own):.2f} ± {np.std(own):.2f}",
        f"{whole[0]:.2f}",
        f"{whole[1]:.2f}",
    )


def agreement(pairs):
    """The lowest share kept by both of those kept by either, and the lowest adjusted Rand index on those voxels."""
    scores = []
    for one, other in pairs:
        both = (one >= 0) & (other >= 0)
        scores.append((both.sum() / ((one >= 0) | (other >= 0)).sum(), adjusted_rand_score(one[both], other[both])))
    return "{:.1%}; {:.3f}".format(*np.min(scores, axis=0))


def between_seeds():
    """Through the estimator, as the splitting itself takes no seed."""
    image, mask, confounds = whole_brain_files()
    model = HDBSCANParcellation(mask_img=mask, t_r=2.0, high_pass=1 / Settings.window, low_pass=Settings.low_pass)
    fits = (model.set_params(random_state=seed).fit(image, confounds=confounds) for seed in range(N_SEEDS))
    return agreement(combinations([fit.labels_img_.get_fdata().ravel() - 1 for fit in fits], 2))


def stability(case):
    signals = standardised(case.signals)
    found = ours(signals, case, DEFAULT)[0]
    backwards = Case(
        signals[::-1], case.labels[::-1], case.geometry._replace(coordinates=case.geometry.coordinates[::-1])
    )
    noises = (np.random.default_rng(seed).standard_normal(signals.shape, np.float32) for seed in range(N_SEEDS))
    noisy = (standardised(signals + 0.01 * standardised(noise)) for noise in noises)
    halves = [ours(standardised(half), case, DEFAULT)[0] for half in np.array_split(signals, 2, axis=1)]
    return (
        agreement([(found, ours(backwards.signals, backwards, DEFAULT)[0][::-1])]),
        agreement((found, ours(one, case, DEFAULT)[0]) for one in noisy),
        agreement([halves]),
    )


def regions():
    cases = {
        "Surface, left": surface("lh"),
        "Surface, right": surface("rh"),
        WHOLE_BRAIN: whole_brain(),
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
            "HDBSCAN, whole brain",
        )
        publish("silhouettes", header, [(name, *as_in_the_paper(case)) for name, case in cases.items()])
        publish(
            "stability",
            ("Data", "Another seed", "Voxels in reverse order", "1% of noise added", "The other half of the volumes"),
            [(name, between_seeds() if name == WHOLE_BRAIN else "", *stability(case)) for name, case in cases.items()],
        )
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
