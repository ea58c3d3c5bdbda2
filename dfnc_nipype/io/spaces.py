"""Spaces, as names state them. One with a cohort is written as for --space: ``MNIPediatricAsym:cohort-5``."""

import re
from collections.abc import Mapping
from pathlib import Path

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.files import StrPath
from dfnc_nipype.io.hemispheres import is_hemisphere, is_right
from dfnc_nipype.io.names import split_name

VOLUME, CIFTI, HEMISPHERES = "volume", "CIFTI", "hemispheres"
SCHAEFER_SPACE = "MNI152NLin6Asym"  # FSL's MNI152
# Vertices in a hemisphere: by the density that a name gives, else by its space.
_DENSITIES = {"3k": 2562, "10k": 10242, "32k": 32492, "41k": 40962, "59k": 59292, "164k": 163842}
_GRAYORDINATES = {"91k": 32492, "170k": 59292}
_FREESURFER = {"fsaverage3": 642, "fsaverage4": 2562, "fsaverage5": 10242, "fsaverage6": 40962, "fsaverage": 163842}


def form_of(path: StrPath) -> str:
    if is_hemisphere(path):
        return HEMISPHERES
    return CIFTI if str(path).endswith(("tseries.nii", ".dlabel.nii", ".dscalar.nii")) else VOLUME


def space_of(entities: Mapping[str, str]) -> str:
    """Empty if they state none. Where a name has no cohort entity, as a transform's, it has ``MNIInfant+2``."""
    space = re.sub(r"\+(\d+)$", r":cohort-\1", entities.get("space") or entities.get("tpl", ""))
    return f"{space}:cohort-{entities['cohort']}" if space and "cohort" in entities else space


def template_of(space: str) -> str:
    return space.partition(":")[0]


def is_surface(space: str) -> bool:
    return space.startswith(("fs", "onavg", "dhcp"))


def usual_vertices(space: str, density: str = "") -> int | None:
    return (_DENSITIES | _GRAYORDINATES).get(density) or (_FREESURFER | {"fsLR": _DENSITIES["32k"]}).get(space)


def stated_space(path: Path) -> str:
    """An atlas's or a template's. Meshes of one size may be of different spaces, so surfaces' other signs count."""
    if (space := space_of(split_name(path.name)[0])) or form_of(path) == VOLUME:
        return space
    named = [space for space, sign in (("fsLR", "fs_?LR"), ("fsaverage", "fsaverage")) if re.search(sign, path.name)]
    if len(named) == 1:
        return named[0]
    return "fsaverage" if path.suffix == ".annot" and count_vertices(path) in _FREESURFER.values() else ""


def count_vertices(path: Path) -> int | None:
    """In a hemisphere of the image's mesh."""
    from dfnc_nipype.io.images import read_grid  # nibabel is slow to import

    return next(iter(read_grid(path).meshes.values()), None)


def same_space(stated: str, space: str | None) -> bool:
    """The MNI152 templates differ by a few millimetres, and are taken as one. A mesh's size is checked on reading."""
    if not stated or not space:
        return True
    if ":" in stated and ":" in space:
        return stated == space
    stated, space = template_of(stated), template_of(space)
    if space.startswith("MNI152"):
        return stated == "MNI" or "MNI152" in stated
    return stated == space or (stated.startswith("fsaverage") and space.startswith("fsaverage"))


def check_space(path: Path, space: str | None) -> None:
    if not same_space(stated := stated_space(path), space):
        raise InputError(f"{path}: is in {stated} space, and the runs are in {space}. Choose another --space or image.")


def label_images(path: Path) -> list[Path]:
    """Those that a path may mean: itself, or those of a BIDS atlas dataset or plain folder; of a pair, the left."""
    if not path.is_dir():
        return [path]
    found = [one for ending in ("nii*", "dlabel.nii", "label.gii") for one in path.rglob(f"*_dseg.{ending}")]
    found = found or [one for pattern in ("*.nii", "*.nii.gz", "*.label.gii", "*.annot") for one in path.glob(pattern)]
    return sorted(one for one in found if not (is_hemisphere(one) and is_right(one)))
