"""The regions, written as a BIDS atlas and read back."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dfnc_nipype.io.atlases import check_space, region_files
from dfnc_nipype.io.files import read_json, reading, write_bytes, write_json
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.io.images import label_image, read_maps, write_image
from dfnc_nipype.io.model import read_model
from dfnc_nipype.io.output_tables import read_table, write_matrix, write_table
from dfnc_nipype.io.receipts import Receipt, fingerprint, signature
from dfnc_nipype.io.runs import Run, split_name, stem
from dfnc_nipype.settings import CLEANING, REGIONS, Settings

STUDY_RECEIPT = "regions/study"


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


def _beside(image: str, ending: str) -> str:
    return os.path.join(os.path.dirname(image), stem(image).removesuffix("dseg") + ending)
