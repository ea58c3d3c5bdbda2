"""Atlases by name, and atlases from a path."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from dfnc_nipype.errors import InputError, suggest
from dfnc_nipype.io import spaces
from dfnc_nipype.io.files import require_file
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.io.hemispheres import hemispheres, is_hemisphere, partner_file, without_side
from dfnc_nipype.io.images import open_image, read_grid, read_maps
from dfnc_nipype.io.label_tables import Names, complete_names, named, read_labels, refuse_swapped, table_beside
from dfnc_nipype.io.names import split_name, stem
from dfnc_nipype.regions.options import BUILT_IN_ATLASES, SCHAEFER
from dfnc_nipype.regions.packaged import PACKAGED, read_packaged
from dfnc_nipype.regions.schaefer import schaefer_files
from dfnc_nipype.regions.surface_atlases import cortex_only, join_hemispheres


@dataclass(frozen=True)
class Atlas:
    name: str
    source: str
    grid: Grid
    labels: np.ndarray
    table: Names  # of each label in the image
    licence: str = "That of the source atlas"
    warnings: list[str] = field(default_factory=list)

    def on(self, grid: Grid) -> np.ndarray:
        """The nearest label at each voxel of another grid in the same space."""
        return np.append(self.labels, 0)[self.grid.voxels_of(grid)]


def load_atlas(name_or_path: str, space: str | None, labels_file: str | None = None) -> Atlas:
    """An atlas for runs in ``space``; None if the caller vouches that it is the atlas's."""
    if name_or_path not in BUILT_IN_ATLASES:
        spaces.check_space(path := atlas_image(name_or_path, space), space)
        return _from_file(path, labels_file)
    _check_built_in(name_or_path, space, labels_file)
    if packaged := PACKAGED.get(name_or_path):
        return Atlas(packaged.name, f"The built-in atlas {packaged.name}", *read_packaged(packaged), packaged.licence)
    image, table = schaefer_files(SCHAEFER[name_or_path])
    atlas = replace(_from_file(image, str(table)), name=name_or_path.capitalize(), licence="The MIT licence")
    if space not in (None, spaces.SCHAEFER_SPACE):
        atlas.warnings.append(
            f"Schaefer's atlas is in {spaces.SCHAEFER_SPACE}, and was used as it is in {space}, which differs by a few"
            f" millimetres. fMRIPrep's --output-spaces {spaces.SCHAEFER_SPACE} gives runs that match it."
        )
    return atlas


def atlas_image(name_or_path: str, space: str | None) -> Path:
    """The label image that a path means: itself, or the one in a folder that suits the space."""
    path = Path(name_or_path)
    if not path.is_absolute():
        raise InputError(
            f"--atlas {name_or_path}: no such file, and not one of {', '.join(PACKAGED)} or schaefer100, schaefer200"
            f" and so on to schaefer1000.{suggest(name_or_path, PACKAGED)}"
        )
    if not path.is_dir():
        return path
    images = spaces.label_images(path)
    suited = [one for one in images if spaces.same_space(spaces.stated_space(one), space)]
    if space:
        misfits = {one: _misfit(one, space) for one in suited}
        suited = [one for one in suited if misfits[one] == min(misfits.values())]
    if len({re.sub(r"_(res|den)-[^_]+", "", one.name) for one in suited}) != 1:
        found = ", ".join(one.name for one in (suited or images)[:6]) or "none"
        raise InputError(
            f"{path}: expected one label image for {space or 'the runs'}, and found: {found}. Give --atlas the image's"
            " path."
        )
    return suited[0]


def atlas_files(name_or_path: str, space: str, labels_file: str | None) -> list[Path]:
    """The files that define an atlas or a template, whose change makes results stale."""
    if name_or_path in BUILT_IN_ATLASES:
        _check_built_in(name_or_path, space, labels_file)
        return list(schaefer_files(SCHAEFER[name_or_path])) if name_or_path in SCHAEFER else []
    read_grid(image := atlas_image(name_or_path, space))
    images = hemispheres(image) if is_hemisphere(image) else (image, partner_file(image))
    tables = [labels_file or table_beside(one) for one in images if one]
    for table in filter(None, tables):
        require_file(table)
    return list(dict.fromkeys(Path(one) for one in (*images, *tables) if one))


def _check_built_in(name: str, space: str | None, labels_file: str | None) -> None:
    if space and not space.startswith("MNI152"):
        raise InputError(
            f"The built-in atlas {name} is in MNI152 space, and the runs are in {space}. "
            "Choose another --space, or give an --atlas made for that one."
        )
    if labels_file:
        raise InputError(
            f"{labels_file}: the built-in atlas {name} has names of its own. Drop --atlas-labels, or give --atlas the"
            " image that it names."
        )


def _misfit(image: Path, space: str) -> tuple[bool, ...]:
    """Ranks the images of a folder."""
    form = spaces.form_of(image)
    is_pair = form == spaces.HEMISPHERES
    return (
        (form == spaces.VOLUME) == spaces.is_surface(space),
        is_pair and spaces.count_vertices(image) != spaces.usual_vertices(space),
        spaces.stated_space(image) != space,
        is_pair,
    )


def _from_file(path: Path, labels_file: str | None) -> Atlas:
    grid = read_grid(path)
    if path.suffix in (".hdr", ".img") and not (
        hasattr(open_image(path), "get_sform") or path.with_suffix(".mat").exists()
    ):
        raise InputError(
            f"{path}: an Analyze image does not say which side is left. Convert it to NIfTI, and check it."
        )
    labels, known, warnings = (join_hemispheres if is_hemisphere(path) else _image_labels)(path, labels_file)
    if not (present := [label for label in np.unique(labels).tolist() if label]):
        raise InputError(f"{path}: has no label but 0, which is no region. Check the image.")
    if known and (unnamed := [label for label in present if label not in known]):
        warnings.append(
            f"{Path(labels_file or table_beside(path) or path).name} has no name for {len(unnamed)} of the atlas's"
            f" labels, such as {unnamed[0]}."
        )
    own_name = without_side(stem(path)) if is_hemisphere(path) else stem(path)
    name = split_name(path.name)[0].get("atlas") or re.sub("[^A-Za-z0-9]", "", own_name.removesuffix("_dseg"))[:40]
    return Atlas(name or "custom", str(path), grid, labels, complete_names(known, present, "label"), warnings=warnings)


def _image_labels(path: Path, labels_file: str | None) -> tuple[np.ndarray, Names, list[str]]:
    """Each voxel's label, the labels' names, and any warnings."""
    grid, maps = read_maps(path)
    values = np.nan_to_num(maps[0])
    if len(maps) > 1 or np.abs(values - np.rint(values)).max() > 0.01 or values.min() < 0:
        raise InputError(
            f"{path}: not one image of whole-number labels. For component maps, use --regions ica --template."
        )
    labels = np.rint(values).astype(np.int64)
    names, warnings = _names_within(path)
    if not grid.is_volume:
        labels = cortex_only(labels, names)
    if not (table := labels_file or table_beside(path)):
        return labels, {label: named(name) for label, name in names.items()}, warnings
    known, present = read_labels(table), set(np.unique(labels).tolist()) - {0}
    refuse_swapped({label: named(name) for label, name in names.items() if label in present}, known, table)
    if 0 in known and present and max(present) not in known and {label + 1 for label in known} >= present:
        raise InputError(f"{table}: its ids count from 0, and the labels of {path} from 1. Add 1 to each id.")
    return labels, known, warnings


def _names_within(path: Path) -> tuple[dict[int, str], list[str]]:
    """Names that the image itself holds, as CIFTI and the Talairach Daemon do, and any warning."""
    header = open_image(path).header
    if hasattr(header, "get_axis"):
        tables = getattr(header.get_axis(0), "label", [{}])
        return {int(label): entry[0] for label, entry in tables[0].items()}, []
    for extension in getattr(header, "extensions", []):
        if extension.content.startswith(b"*.*.*.*.*\n"):
            warning = (
                f"{path.name} is in Talairach space and was taken as it is. --atlas talairach moves it into MNI space."
            )
            return dict(enumerate(extension.content.decode().splitlines())), [warning]
    return {}, []
