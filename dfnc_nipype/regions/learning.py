"""Making regions of a scaffold's labels: sketch the sample, split each label, and put the parts together.

The graph spreads the first two steps over jobs.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dfnc_nipype.core.words import listing
from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.io.label_tables import unique_names
from dfnc_nipype.io.matrices import MAX_REGIONS
from dfnc_nipype.regions.labels import LabelSplit, split_labels
from dfnc_nipype.regions.options import RegionOptions
from dfnc_nipype.regions.parcellation import LearningCleaning, Regions
from dfnc_nipype.regions.scaffold import Scaffold
from dfnc_nipype.regions.sketches import sketch_run


def learn_regions(scaffold: Scaffold, sample: Sequence[Run], options: RegionOptions, n_threads: int = 1) -> Regions:
    """All three steps in one process."""
    if not options.splits:
        return assemble_regions(scaffold, sample, options, {}, {})
    sketches, cleanings = {}, {}
    with ThreadPoolExecutor(n_threads) as threads:
        made = threads.map(lambda run: sketch_run(run, scaffold, len(sample), options), sample)
        for run, sketch in zip(sample, made, strict=True):
            sketches[run.name], cleanings[run.name] = sketch
    splits = split_labels(scaffold, scaffold.spans, sample, sketches, options, n_threads)
    return assemble_regions(scaffold, sample, options, splits, cleanings)


def assemble_regions(
    scaffold: Scaffold,
    sample: Sequence[Run],
    options: RegionOptions,
    splits: Mapping[int, LabelSplit],
    cleanings: Mapping[str, LearningCleaning],
) -> Regions:
    """``cleanings`` has the runs that could be sketched, by name. Without splits, labels stay whole."""
    voxels, spans, grid = scaffold.voxels, scaffold.spans, scaffold.grid
    labels, label_rows = np.zeros(grid.size, np.int64), []
    rows: list[dict[str, Any]] = []
    for label in scaffold.table:
        if label["index"] not in spans:
            label_rows.append(label | {"n_regions": 0, "silhouette": np.nan, "kept_share": np.nan})
            continue
        own = voxels[spans[label["index"]]]
        split = splits[label["index"]] if splits else LabelSplit(np.zeros(len(own), int))
        n_parts = int(split.parts.max()) + 1
        found = {"outcome": str(split.outcome), "n_regions": n_parts, "silhouette": split.silhouette}
        halves = {"split_half_shared": split.shared, "split_half_rand": split.rand} if splits else {}
        label_rows.append(label | found | {"kept_share": (split.parts >= 0).mean()} | halves)
        for part in range(n_parts):
            members, name = own[split.parts == part], label["name"] + (f"_{part + 1}" if n_parts > 1 else "")
            labels[members] = len(rows) + 1
            rows.append({"index": len(rows) + 1, "name": name} | _describe_region(label_rows[-1], members, grid))
    if len(rows) > MAX_REGIONS:
        raise InputError(
            f"{options.atlas}: gives {len(rows):,} regions, over the limit of {MAX_REGIONS:,}. Use a coarser atlas, or"
            " raise --min-region-size."
        )
    table, warnings = pd.DataFrame(rows), list(scaffold.atlas.warnings)
    names = sorted(run.name for run in sample)
    if splits and (passed_over := [name for name in names if name not in cleanings]):
        warnings.append(f"The regions were learnt without {listing(passed_over)}, which could not be used for that.")
    counts = Counter(cleanings[name] for name in sorted(cleanings))
    return Regions(
        grid,
        labels,
        table.assign(name=unique_names(table["name"], table["index"])),
        pd.DataFrame(label_rows),
        _dissimilarity(np.vstack([splits[label].sums for label in spans])) if splits else None,
        warnings,
        sorted(cleanings) or names,
        [replace(cleaning, n_runs=n_runs) for cleaning, n_runs in counts.most_common()],
    )


def _describe_region(label: dict[str, Any], voxels: np.ndarray, grid: Grid) -> dict[str, Any]:
    row = {"parent": label["name"], "parent_index": label["index"], "outcome": label["outcome"]}
    row["volume"] = len(voxels) * grid.voxel_volume
    if "network" in label:
        row["network"] = label["network"]
    if grid.is_volume:
        row.update(zip("xyz", grid.coordinates(voxels).mean(axis=0).round(1), strict=True))
    return row


def _dissimilarity(signals: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(signals.astype(np.float64), axis=1, keepdims=True)
    units = signals / np.where(lengths > 0, lengths, np.nan)
    return np.round(1 - units @ units.T, 6) + 0.0
