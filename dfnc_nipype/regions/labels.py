"""What becomes of each of a scaffold's labels, given the sample's sketches."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.regions.halves import agreement, compared_labels, halves
from dfnc_nipype.regions.options import RegionOptions
from dfnc_nipype.regions.scaffold import Scaffold

# Of a label, runs that see under half are ignored, and then voxels that a fifth of the runs miss.
_MIN_LABEL_SEEN = 0.5
_MIN_VOXEL_SEEN = 0.8


class LabelSplit(NamedTuple):
    parts: np.ndarray  # each voxel's, from 0; -1 is none
    outcome: str = "whole"
    silhouette: float = np.nan
    sums: np.ndarray = np.empty((1, 0))  # of each part's signals
    shared: float = np.nan  # with the next, the ``agreement`` of two halves of the sample
    rand: float = np.nan


def split_labels(
    scaffold: Scaffold,
    labels: Iterable[int],
    sample: Sequence[Run],
    sketches: Mapping[str, np.ndarray],
    options: RegionOptions,
    n_threads: int = 1,
) -> dict[int, LabelSplit]:
    """Split some labels, each by its rows of the sketches. Runs without a sketch are passed over."""
    # By name, so that the seed's order changes not even the rounding.
    runs = sorted((run for run in sample if run.name in sketches), key=lambda run: run.name)
    voxels, spans, grid = scaffold.voxels, scaffold.spans, scaffold.grid
    compared = compared_labels(scaffold.sizes)

    def split(label: int) -> LabelSplit:
        own, signals = voxels[spans[label]], [np.asarray(sketches[run.name][spans[label]], np.float32) for run in runs]
        parts, outcome, silhouette = _split_seen(signals, grid, own, options)
        members = np.eye(parts.max() + 2, dtype=np.float32)[parts, :-1].T
        found = LabelSplit(parts, outcome, silhouette, np.hstack([members @ one for one in signals]))
        if label not in compared or parts.max() < 1:
            return found
        both = halves(signals, [run.participant for run in runs])
        shared, rand = agreement(*(_split_seen(half, grid, own, options)[0] for half in both))
        return found._replace(shared=shared, rand=rand)

    labels = list(labels)
    with ThreadPoolExecutor(n_threads) as threads:
        return dict(zip(labels, threads.map(split, labels), strict=True))


def save_splits(path: str, splits: Mapping[int, LabelSplit]) -> str:
    arrays = {f"{label} {name}": values for label, one in splits.items() for name, values in one._asdict().items()}
    np.savez(path, **arrays)
    return path


def load_splits(path: str) -> dict[int, LabelSplit]:
    with np.load(path) as stored:
        labels = {int(key.split()[0]) for key in stored}
        return {label: LabelSplit(*(stored[f"{label} {name}"][()] for name in LabelSplit._fields)) for label in labels}


def _split_seen(
    signals: list[np.ndarray], grid: Grid, voxels: np.ndarray, options: RegionOptions
) -> tuple[np.ndarray, str, float]:
    from dfnc_nipype.regions.splitting import Geometry, Splitting, split_label  # scikit-learn is slow to import

    seen = np.array([one.any(axis=1) for one in signals])
    runs = np.flatnonzero(seen.mean(axis=1) >= _MIN_LABEL_SEEN)
    rows = np.flatnonzero(seen[runs].sum(axis=0) >= max(_MIN_VOXEL_SEEN * len(runs), 1))
    if len(rows) < _MIN_LABEL_SEEN * len(voxels):
        return np.zeros(len(voxels), int), "whole: too few voxels have a signal in most runs", np.nan
    reach = 1.01 * float(np.linalg.norm(grid.voxel_sizes))  # voxels that share a corner touch
    geometry = Geometry(grid.coordinates(voxels[rows]) if grid.is_volume else None, grid.voxel_volume, reach)
    splitting = Splitting(options.n_components, options.min_region_size, options.cluster_selection, options.connected)
    split = split_label(np.hstack([signals[run][rows] for run in runs]), geometry, splitting)
    parts = np.full(len(voxels), -1 if split.regions.max() else 0)
    parts[rows] = split.regions
    return parts, split.outcome, split.silhouette
