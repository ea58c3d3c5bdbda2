"""The regions, written as a BIDS atlas and read back."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from dfnc_nipype.io import paths
from dfnc_nipype.io.files import Place, from_plain, read_json, to_plain
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.io.images import label_image, read_maps, write_image
from dfnc_nipype.io.names import beside, split_name
from dfnc_nipype.io.output_tables import read_table, write_matrix, write_table
from dfnc_nipype.regions.atlases import load_atlas
from dfnc_nipype.regions.columns import COLUMNS
from dfnc_nipype.signals.extraction import RegionMeans


@dataclass(frozen=True)
class LearningCleaning:
    """How some of the sample's runs were cleaned."""

    denoise: str
    high_pass: float
    low_pass: float
    n_runs: int = 1


@dataclass(frozen=True)
class SplitHalf:
    """How well two halves of the sample agree, within the labels that were split."""

    n_labels: int
    shared: float
    rand: float


@dataclass(frozen=True)
class Regions:
    grid: Grid
    labels: np.ndarray  # each voxel's region, from 1; 0 is none
    table: pd.DataFrame  # a row a region
    label_table: pd.DataFrame  # a row an atlas label
    dissimilarity: np.ndarray | None = None
    warnings: list[str] = field(default_factory=list)
    sample: list[str] = field(default_factory=list)  # the runs that they were learnt from
    cleanings: list[LearningCleaning] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return self.table["name"].tolist()

    @property
    def image(self) -> Any:
        return label_image(self.grid, self.labels, self.names)

    @property
    def kept_share(self) -> float:
        kept = self.table.groupby("parent_index")["volume"].sum()
        return float(kept.sum() / (kept / self.label_table.set_index("index")["kept_share"]).sum())

    @property
    def split_half(self) -> SplitHalf | None:
        """Over the labels that were compared, by their size."""
        if "split_half_rand" not in self.label_table:
            return None
        labels = self.label_table.dropna(subset="split_half_rand").set_index("index")
        if labels.empty:
            return None
        sizes = self.table.groupby("parent_index")["volume"].sum()[labels.index] / labels["kept_share"]
        shared, rand = np.average(labels[["split_half_shared", "split_half_rand"]], axis=0, weights=sizes)
        return SplitHalf(len(labels), float(shared), float(rand))


def write_regions(place: Place, regions: Regions, atlas: str, space: str, person: str | None = None) -> str:
    """Write the image and its tables, and return the image's path within the place."""
    prefix = f"{paths.regions_start(space, person)}_atlas-{atlas}"
    if regions.dissimilarity is not None:
        prefix += "_seg-hdbscan"
    image = f"{prefix}_dseg.nii.gz" if regions.grid.is_volume else f"{prefix}_dseg.dlabel.nii"
    write_image(place(image), regions.image)
    about = {
        "NumberOfRegions": len(regions.table),
        "KeptShare": regions.kept_share,
        "LearntFrom": regions.sample,
        "Cleaning": to_plain(regions.cleanings),
        "Warnings": regions.warnings,
        "SkullStripped": True,
    }
    write_table(place, f"{prefix}_dseg", regions.table, COLUMNS, about)
    write_table(place, f"{prefix}_labels", regions.label_table, COLUMNS)
    if regions.dissimilarity is not None:
        name, text = f"{prefix}_stat-dissimilarity_relmat", "One minus the correlation with this region's mean signal."
        write_matrix(place, name, regions.dissimilarity, regions.names, {}, text, labelled=True)
    return image


def read_regions(image: str) -> Regions:
    grid, maps = read_maps(image)
    about = read_json(beside(image, "dseg.json"))
    return Regions(
        grid,
        maps[0].astype(np.int64),
        read_table(beside(image, "dseg.tsv")),
        read_table(beside(image, "labels.tsv")),
        warnings=about["Warnings"],
        sample=about["LearntFrom"],
        cleanings=from_plain(about.get("Cleaning", []), list[LearningCleaning]),
    )


def region_means(image: str, labels_file: str | None = None) -> RegionMeans:
    """The ``Extractor`` for regions that were written here, or for any other label image."""
    entities = [f"{key}-{value}" for key, value in split_name(image)[0].items() if key in ("atlas", "seg")]
    tag = "_".join([*entities, "stat-mean"])
    if not labels_file and os.path.exists(beside(image, "labels.json")):
        regions = read_regions(image)
        return RegionMeans(regions.grid, regions.labels, regions.names, tag)
    atlas = load_atlas(image, None, labels_file)
    numbers = np.searchsorted([0, *atlas.table], atlas.labels)
    return RegionMeans(atlas.grid, numbers, [row["name"] for row in atlas.table.values()], tag)
