"""Regions that were replaced stay in OUTPUT for as long as any signals or states were made with them."""

from pathlib import Path

from dfnc_nipype.engine.receipts import Receipt, receipt_names
from dfnc_nipype.io.files import copy_file, read_json, write_json
from dfnc_nipype.io.identity import content_digest, fingerprint
from dfnc_nipype.io.paths import EARLIER, MODEL, atlas_description

STUDY_REGIONS = "regions/study"


def make_room_for_regions(root: str, new: Receipt) -> None:
    """Keep the regions that ``new`` replaces: where they are, or under ``earlier/`` if their name is needed."""
    image = regions_image(new)
    wanted = [image, content_digest(Path(new.root, image))]
    if (current := _identity(Receipt(root, new.name))) and current != wanted:
        retire_regions(root, new.name)
    for name in receipt_names(root, EARLIER):
        earlier = Receipt(root, name)
        if earlier.stored() == wanted:
            earlier.discard(spare=new.files())
        elif image in earlier.files():
            _set_aside(earlier)


def retire_regions(root: str, name: str) -> None:
    """Hand the files of some regions to a receipt of their own."""
    current = Receipt(root, name)
    if identity := _identity(current):
        names = [name for name in current.files() if Path(root, name).exists()]

        def adopt(receipt: Receipt) -> list[str]:
            for name in names:
                receipt.claim(name)
            return identity

        Receipt(root, f"{EARLIER}/{fingerprint(identity)}").obtain("in place", adopt)
        current.discard(spare=names)


def discard_unused_regions(root: str) -> None:
    """Remove the earlier regions that no run's signals and no states were made with."""
    if not (earlier := [Receipt(root, name) for name in receipt_names(root, EARLIER)]):
        return
    names = [*receipt_names(root, "signals"), *receipt_names(root, "raw")]
    records = [Receipt(root, name).stored() or {"regions": None} for name in names]
    if any("regions" not in record for record in records):  # format 1 did not say which
        return
    used = [record["regions"] for record in records]
    if (model := Path(root, MODEL)).exists():
        used.append([read_json(model)[name] for name in ("regions_file", "regions_digest")])
    staying = [Receipt(root, name) for name in receipt_names(root, "regions")]
    staying += [receipt for receipt in earlier if receipt.stored() in used]
    shared = {name for receipt in staying for name in receipt.files()}
    for receipt in earlier:
        if receipt.stored() not in used:
            receipt.discard(spare=shared)
    for path in Path(root).glob(atlas_description("*")):
        in_use = any(f"_{path.name.removesuffix('description.json')}" in name for name in shared)
        if not in_use and read_json(path).keys() == {"Name", "License"}:
            path.unlink()


def describe_atlas(root: str) -> None:
    """Write the description of the study's atlas. What users added to it stays, so it belongs to no receipt."""
    description = Receipt(root, STUDY_REGIONS).stored()["description"]
    path = Path(root, atlas_description(description["Name"]))
    if (merged := description | (theirs := read_json(path) if path.exists() else {})) != theirs:
        write_json(path, merged)


def regions_image(receipt: Receipt) -> str:
    """The label image among a receipt's files; empty if there is none."""
    return next((name for name in receipt.files() if name.endswith((".nii.gz", ".nii"))), "")


def _identity(receipt: Receipt) -> list[str] | None:
    """The label image's name and digest, by which signals and states name their regions."""
    image = regions_image(receipt)
    return [image, content_digest(path)] if (path := Path(receipt.root, image)).is_file() else None


def _set_aside(earlier: Receipt) -> None:
    identity, names = earlier.stored(), [name for name in earlier.files() if Path(earlier.root, name).exists()]

    def copy(receipt: Receipt) -> list[str] | None:
        for name in names:
            copy_file(Path(receipt.root, name), receipt.claim(f"{EARLIER}/{identity[1]}/{name}"))
        return identity

    if identity:
        Receipt(earlier.root, f"{earlier.name}-aside").obtain("aside", copy)
    earlier.discard(spare=names)  # the new regions overwrite them
