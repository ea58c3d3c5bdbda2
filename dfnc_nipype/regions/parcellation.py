"""The regions, written as a BIDS atlas and read back."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dfnc_nipype.engine.earlier_regions import STUDY_REGIONS
from dfnc_nipype.engine.model import read_model, regions_root
from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.engine.staging import Piece
from dfnc_nipype.engine.stamps import Inputs
from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.runs import Run, Study, split_name, stem
from dfnc_nipype.io.files import read_json, reading, write_bytes
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.io.identity import content_digest, fingerprint
from dfnc_nipype.io.images import label_image, read_maps, write_image
from dfnc_nipype.io.output_tables import read_table, write_matrix, write_table
from dfnc_nipype.regions.atlases import check_space, region_files
from dfnc_nipype.regions.scaffold import study_sample
from dfnc_nipype.settings import CLEANING, REGIONS, Settings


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


def regions_key(sample: Sequence[Run], space: str, settings: Settings) -> tuple[str, Inputs]:
    """What the regions depend on. Whole labels need only the sample's masks."""
    files = [Path(settings.model, "group", "model.json")] if settings.model else region_files(settings, space)
    sources = [(path.name, content_digest(path)) for path in files]
    options = settings.values(REGIONS) | {"atlas": os.path.basename(settings.atlas), "atlas_labels": None}
    learnt = [settings.values(CLEANING), settings.random_seed] if settings.regions == "hdbscan" else []
    own = {run.name: run.inputs(settings.denoise) for run in sample}
    inputs = Inputs(
        {
            f"{name} {role}": path
            for name, one in own.items()
            for role, path in one.files.items()
            if learnt or role in ("mask", "to_template")
        },
        {f"{name} {fact}": value for name, one in own.items() for fact, value in one.facts.items()},
    )
    return fingerprint(list(own), space, options, learnt, sources), inputs


def settle_sample(study: Study, settings: Settings, name: str) -> list[Run]:
    """The runs to learn the regions called ``name`` from.

    New regions would make useless the signals of runs whose content was dropped, so then the earlier sample stands.
    """
    receipt = Receipt(settings.output_dir, name)
    unfetched = {run.name: run for run in study.candidates + study.runs if run.unfetched and not run.problem}
    at_stake = [run for run in unfetched.values() if run.has_signals_in(receipt.root)]
    if isinstance(stored := receipt.stored(), dict):
        earlier = [run for run in study.candidates if run.name in stored["sample"]]
        needed = at_stake or any(run.unfetched for run in earlier)
        if needed and receipt.result(*regions_key(earlier, study.space, settings)):
            return earlier
    if at_stake:
        raise InputError(
            f"{at_stake[0].unfetched} The regions would have to be learnt again, as the settings, the version or their"
            " sample has changed, and the signals of runs that are not fetched could not be renewed. Fetch those, or"
            " use a new OUTPUT. To leave people out and keep the regions, use --participant-label, not --exclude."
        )
    return study_sample(study, settings)


def regions_piece(image: str) -> Piece:
    """The piece that a label image belongs to, with the image's path within it as its result."""
    root = Path(image).parents[2]
    name = Path(image).relative_to(root)
    return Piece(f"regions/{name.parts[0]}" if name.parts[0][:4] == "sub-" else STUDY_REGIONS, str(root), str(name))


def regions_identity(image: str) -> list[str]:
    """How signals and states name the regions that they were made with: the image's path in OUTPUT, and its digest."""
    return [regions_piece(image).result, content_digest(image)]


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
    return image


def adopt_regions(receipt: Receipt, model: str, space: str) -> tuple[str, dict[str, str]]:
    """Copy a model's regions. Returns the image's path within OUTPUT, and the atlas's description."""
    image, root = Path(read_model(model)["regions_file"]), regions_root(model)
    check_space(root / image, space)
    prefix, atlas = stem(image).removesuffix("_dseg"), split_name(image.name)[0]["atlas"]
    endings = ("dseg.tsv", "dseg.json", "labels.tsv", "labels.json")
    optional = sorted((root / image.parent).glob(f"{prefix}_stat-dissimilarity_relmat.*"))
    for name in (image.name, *(f"{prefix}_{ending}" for ending in endings), *(path.name for path in optional)):
        with reading(path := root / image.with_name(name), "a part of the model"):
            content = path.read_bytes()
        write_bytes(receipt.claim(str(image.with_name(name))), content)
    return str(image), {"Name": atlas, "License": read_json(Path(model, f"atlas-{atlas}_description.json"))["License"]}


def read_regions(image: str) -> Regions:
    grid, maps = read_maps(image)
    return Regions(
        grid, maps[0].astype(np.int64), read_table(_beside(image, "dseg.tsv")), read_table(_beside(image, "labels.tsv"))
    )


def regions_sidecar(image: str) -> dict[str, Any]:
    return read_json(_beside(image, "dseg.json"))


def _beside(image: str, ending: str) -> str:
    return os.path.join(os.path.dirname(image), stem(image).removesuffix("dseg") + ending)
