"""The regions: made of a scaffold's labels, written as a BIDS atlas, and read back."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.atlases import Atlas, check_space, region_files
from dfnc_nipype.io.files import read_json, reading, write_bytes, write_json
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.io.images import label_image, read_maps, write_image
from dfnc_nipype.io.label_tables import unique_names
from dfnc_nipype.io.model import read_model
from dfnc_nipype.io.output_tables import read_table, write_matrix, write_table
from dfnc_nipype.io.receipts import Receipt, fingerprint, signature
from dfnc_nipype.io.runs import Run, split_name, stem
from dfnc_nipype.io.scaffold import SKETCH_LENGTH, Scaffold, build_scaffold, sketch_run
from dfnc_nipype.settings import CLEANING, MAX_REGIONS, REGIONS, Settings

STUDY_RECEIPT = "regions/study"
# Of a label, runs that see under half are ignored, and then voxels that a fifth of the runs miss.
_MIN_LABEL_SEEN = 0.5
_MIN_VOXEL_SEEN = 0.8


@dataclass
class Regions:
    grid: Grid
    labels: np.ndarray  # each voxel's region, from 1; 0 is none
    table: pd.DataFrame  # a row a region
    label_table: pd.DataFrame  # a row an atlas label
    dissimilarity: np.ndarray | None = None

    @property
    def names(self) -> list[str]:
        return self.table["name"].tolist()

    @property
    def kept_share(self) -> float:
        kept = self.table.groupby("parent_index")["volume"].sum()
        return float(kept.sum() / (kept / self.label_table.set_index("index")["kept_share"]).sum())


def regions_key(sample: Sequence[Run], space: str, settings: Settings) -> str:
    """What the regions depend on."""
    files = [Path(settings.model, "group", "model.json")] if settings.model else region_files(settings, space)
    runs = [run.state() for run in sample]
    learnt = [settings.values(CLEANING), settings.random_seed] if settings.regions == "hdbscan" else []
    return fingerprint(runs, space, settings.values(REGIONS), learnt, [(path, signature(path)) for path in files])


def learn_regions(sample: list[Run], atlas: Atlas, settings: Settings) -> Regions:
    """All of the parcellation, in one process."""
    scaffold = build_scaffold(sample, atlas, settings)
    voxels, length = scaffold.voxels, SKETCH_LENGTH // len(sample)
    return make_regions(
        scaffold, [sketch_run(run, scaffold.grid, voxels, length, settings) for run in sample], settings
    )


def make_regions(scaffold: Scaffold, sketches: Sequence[np.ndarray], settings: Settings) -> Regions:
    """Split each label by its rows of the runs' sketches. Without sketches, labels stay whole."""
    voxels, grid = scaffold.voxels, scaffold.grid
    sorted_labels = scaffold.labels[voxels]
    labels, label_rows, means = np.zeros(grid.size, np.int64), [], []
    rows: list[dict[str, Any]] = []
    for label in scaffold.table:
        if label["outcome"] is not None:
            label_rows.append(label | {"n_regions": 0, "silhouette": np.nan, "kept_share": np.nan})
            continue
        span = slice(*np.searchsorted(sorted_labels, [label["index"], label["index"] + 1]))
        own = voxels[span]
        parts, outcome, silhouette = np.zeros(len(own), int), "whole", np.nan
        if sketches:
            signals = [np.asarray(sketch[span], np.float32) for sketch in sketches]
            parts, outcome, silhouette = _split(signals, grid, own, label["index"], settings)
            shares = np.eye(parts.max() + 2, dtype=np.float32)[parts, :-1].T
            means.append(np.hstack([shares @ one for one in signals]))
        n_parts = int(parts.max()) + 1
        found = {"outcome": outcome, "n_regions": n_parts, "silhouette": silhouette, "kept_share": (parts >= 0).mean()}
        label_rows.append(label | found)
        for part in range(n_parts):
            members, name = own[parts == part], label["name"] + (f"_{part + 1}" if n_parts > 1 else "")
            labels[members] = len(rows) + 1
            rows.append({"index": len(rows) + 1, "name": name} | _describe_region(label_rows[-1], members, grid))
    if len(rows) > MAX_REGIONS:
        raise InputError(
            f"{settings.atlas}: gives {len(rows):,} regions, over the limit of {MAX_REGIONS:,}. Use a coarser atlas, or"
            " raise --min-region-size."
        )
    table = pd.DataFrame(rows)
    table["name"] = unique_names(table["name"], table["index"])
    return Regions(grid, labels, table, pd.DataFrame(label_rows), _dissimilarity(np.vstack(means)) if means else None)


def write_regions(
    receipt: Receipt, regions: Regions, atlas: dict[str, Any], space: str, person: str | None = None
) -> str:
    """Write the image and its tables, and return the image's path within OUTPUT. ``atlas`` describes the source."""
    name = atlas["name"]
    start = f"sub-{person}/anat/sub-{person}_space-{space}" if person else f"tpl-{space}/anat/tpl-{space}"
    prefix = f"{start}_atlas-{name}" + ("" if regions.dissimilarity is None else "_seg-hdbscan")
    image = f"{prefix}_dseg" + (".nii.gz" if regions.grid.is_volume else ".dlabel.nii")
    write_image(receipt.claim(image), label_image(regions.grid, regions.labels, regions.names))
    about = {
        "NumberOfRegions": len(regions.table),
        "KeptShare": regions.kept_share,
        "LearntFrom": atlas["sample"],
        "Warnings": atlas["warnings"],
    }
    write_table(receipt, f"{prefix}_dseg", regions.table, about | {"SkullStripped": True})
    write_table(receipt, f"{prefix}_labels", regions.label_table)
    if regions.dissimilarity is not None:
        text = "One minus the correlation with this region's mean signal."
        write_matrix(
            receipt,
            f"{prefix}_stat-dissimilarity_relmat",
            regions.dissimilarity,
            regions.names,
            {},
            text,
            labelled=True,
        )
    if person is None:
        write_json(receipt.claim(f"atlas-{name}_description.json"), {"Name": name, "License": atlas["licence"]})
    return image


def adopt_regions(receipt: Receipt, model: str, space: str) -> str:
    """Copy a model's regions, and return the image's path within OUTPUT."""
    image = Path(read_model(model)["regions_file"])
    check_space(Path(model, image), space)
    prefix = stem(image).removesuffix("_dseg")
    names = [path.relative_to(model) for path in sorted(Path(model, image.parent).glob(f"{prefix}_*"))]
    for name in {image, *names, Path(f"atlas-{split_name(image.name)[0]['atlas']}_description.json")}:
        with reading(Path(model, name), "a part of the model"):
            content = Path(model, name).read_bytes()
        write_bytes(receipt.claim(str(name)), content)
    return str(image)


def read_regions(image: str) -> Regions:
    grid, maps = read_maps(image)
    return Regions(
        grid, maps[0].astype(np.int64), read_table(_beside(image, "dseg.tsv")), read_table(_beside(image, "labels.tsv"))
    )


def regions_sidecar(image: str) -> dict[str, Any]:
    return read_json(_beside(image, "dseg.json"))


def _describe_region(label: dict[str, Any], voxels: np.ndarray, grid: Grid) -> dict[str, Any]:
    row = {"parent": label["name"], "parent_index": label["index"], "outcome": label["outcome"]}
    row["volume"] = len(voxels) * grid.voxel_volume
    if "network" in label:
        row["network"] = label["network"]
    if grid.is_volume:
        row.update(zip("xyz", grid.coordinates(voxels).mean(axis=0).round(1), strict=True))
    return row


def _beside(image: str, ending: str) -> str:
    return os.path.join(os.path.dirname(image), stem(image).removesuffix("dseg") + ending)


def _split(
    signals: list[np.ndarray], grid: Grid, voxels: np.ndarray, label: int, settings: Settings
) -> tuple[np.ndarray, str, float]:
    from dfnc_nipype.core.parcellation import Geometry, Splitting, split_label  # HDBSCAN is slow to import

    seen = np.array([one.any(axis=1) for one in signals])
    runs = np.flatnonzero(seen.mean(axis=1) >= _MIN_LABEL_SEEN)
    rows = np.flatnonzero(seen[runs].sum(axis=0) >= max(_MIN_VOXEL_SEEN * len(runs), 1))
    if len(rows) < _MIN_LABEL_SEEN * len(voxels):
        return np.zeros(len(voxels), int), "whole: too few voxels have a signal in most runs", np.nan
    reach = 1.01 * float(np.linalg.norm(grid.voxel_sizes))  # voxels that share a corner touch
    geometry = Geometry(grid.coordinates(voxels[rows]) if grid.is_volume else None, grid.voxel_volume, reach)
    options = Splitting(settings.n_components, settings.min_region_size, settings.cluster_selection, settings.connected)
    rng = np.random.default_rng([settings.random_seed, label])
    split = split_label(np.hstack([signals[run][rows] for run in runs]), geometry, options, rng)
    parts = np.full(len(voxels), -1 if split.regions.max() else 0)
    parts[rows] = split.regions
    return parts, split.outcome, split.silhouette


def _dissimilarity(signals: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(signals.astype(np.float64), axis=1, keepdims=True)
    units = signals / np.where(lengths > 0, lengths, np.nan)
    return np.round(1 - units @ units.T, 6) + 0.0
