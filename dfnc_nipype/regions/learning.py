"""Making regions of a scaffold's labels."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.io.label_tables import unique_names
from dfnc_nipype.io.matrices import MAX_REGIONS
from dfnc_nipype.regions.options import RegionOptions
from dfnc_nipype.regions.parcellation import LearningCleaning, Regions
from dfnc_nipype.regions.scaffold import Scaffold, learning_cleaning
from dfnc_nipype.regions.sketches import sketch_run
from dfnc_nipype.signals.options import CleaningOptions

# Of a label, runs that see under half are ignored, and then voxels that a fifth of the runs miss.
_MIN_LABEL_SEEN = 0.5
_MIN_VOXEL_SEEN = 0.8


class _Parts(NamedTuple):
    """What became of one label."""

    parts: np.ndarray  # each voxel's, from 0; -1 is none
    outcome: str
    silhouette: float
    sums: np.ndarray  # of each part's signals


def learn_regions(
    scaffold: Scaffold,
    sample: Sequence[Run],
    options: RegionOptions,
    n_threads: int = 1,
    sketches: Mapping[str, np.ndarray] | None = None,
) -> Regions:
    """The regions, from a sample of runs. ``sketches`` has theirs by name, if other jobs have made them."""
    if sketches is None and options.splits:
        with ThreadPoolExecutor(n_threads) as threads:
            made = threads.map(lambda run: sketch_run(run, scaffold, len(sample), options), sample)
            sketches = {run.name: sketch for run, sketch in zip(sample, made, strict=True)}
    if sketches:
        sample = [run for run in sample if run.name in sketches]
    regions = _make_regions(scaffold, [sketches[run.name] for run in sample] if sketches else [], options, n_threads)
    cleanings = [learning_cleaning(run, options) for run in sample] if sketches else []
    return replace(regions, sample=sorted(run.name for run in sample), cleanings=_count_cleanings(cleanings))


def _count_cleanings(cleanings: Iterable[CleaningOptions]) -> list[LearningCleaning]:
    counts = Counter((one.denoise, one.high_pass, one.low_pass) for one in cleanings)
    return [LearningCleaning(*cleaning, n_runs) for cleaning, n_runs in counts.most_common()]


def _make_regions(
    scaffold: Scaffold, sketches: Sequence[np.ndarray], options: RegionOptions, n_threads: int
) -> Regions:
    """Split each label by its rows of the runs' sketches. Without sketches, labels stay whole."""
    voxels, grid = scaffold.voxels, scaffold.grid
    sorted_labels = scaffold.labels[voxels]
    spans = {
        label["index"]: slice(*np.searchsorted(sorted_labels, [label["index"], label["index"] + 1]))
        for label in scaffold.table
        if label["outcome"] is None
    }

    def split(label: int) -> _Parts:
        signals = [np.asarray(sketch[spans[label]], np.float32) for sketch in sketches]
        return _split(signals, grid, voxels[spans[label]], label, options)

    with ThreadPoolExecutor(n_threads) as threads:  # each label has its own seed, so threads change no result
        splits = dict(zip(spans, threads.map(split, spans), strict=True))
    labels, label_rows = np.zeros(grid.size, np.int64), []
    rows: list[dict[str, Any]] = []
    for label in scaffold.table:
        if label["index"] not in splits:
            label_rows.append(label | {"n_regions": 0, "silhouette": np.nan, "kept_share": np.nan})
            continue
        own, (parts, outcome, silhouette, _) = voxels[spans[label["index"]]], splits[label["index"]]
        n_parts = int(parts.max()) + 1
        found = {"outcome": outcome, "n_regions": n_parts, "silhouette": silhouette, "kept_share": (parts >= 0).mean()}
        label_rows.append(label | found)
        for part in range(n_parts):
            members, name = own[parts == part], label["name"] + (f"_{part + 1}" if n_parts > 1 else "")
            labels[members] = len(rows) + 1
            rows.append({"index": len(rows) + 1, "name": name} | _describe_region(label_rows[-1], members, grid))
    if len(rows) > MAX_REGIONS:
        raise InputError(
            f"{options.atlas}: gives {len(rows):,} regions, over the limit of {MAX_REGIONS:,}. Use a coarser atlas, or"
            " raise --min-region-size."
        )
    table = pd.DataFrame(rows)
    table["name"] = unique_names(table["name"], table["index"])
    dissimilarity = _dissimilarity(np.vstack([one.sums for one in splits.values()])) if sketches else None
    return Regions(grid, labels, table, pd.DataFrame(label_rows), dissimilarity, scaffold.atlas.warnings)


def _describe_region(label: dict[str, Any], voxels: np.ndarray, grid: Grid) -> dict[str, Any]:
    row = {"parent": label["name"], "parent_index": label["index"], "outcome": label["outcome"]}
    row["volume"] = len(voxels) * grid.voxel_volume
    if "network" in label:
        row["network"] = label["network"]
    if grid.is_volume:
        row.update(zip("xyz", grid.coordinates(voxels).mean(axis=0).round(1), strict=True))
    return row


def _split(signals: list[np.ndarray], grid: Grid, voxels: np.ndarray, label: int, options: RegionOptions) -> _Parts:
    if not signals:
        return _Parts(np.zeros(len(voxels), int), "whole", np.nan, np.empty((1, 0)))
    parts, outcome, silhouette = _split_seen(signals, grid, voxels, label, options)
    members = np.eye(parts.max() + 2, dtype=np.float32)[parts, :-1].T
    return _Parts(parts, outcome, silhouette, np.hstack([members @ one for one in signals]))


def _split_seen(
    signals: list[np.ndarray], grid: Grid, voxels: np.ndarray, label: int, options: RegionOptions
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


def _dissimilarity(signals: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(signals.astype(np.float64), axis=1, keepdims=True)
    units = signals / np.where(lengths > 0, lengths, np.nan)
    return np.round(1 - units @ units.T, 6) + 0.0
