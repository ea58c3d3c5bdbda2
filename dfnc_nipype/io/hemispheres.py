"""Images that are two files: a surface's hemispheres, or a header and its data."""

import os
import re

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.files import StrPath

_SIDES = (("L", "R"), ("lh", "rh"), ("LH", "RH"), ("left", "right"), ("Left", "Right"))
_OTHER = {one: other for pair in _SIDES for one, other in (pair, pair[::-1])}
_ENTITY = re.compile(r"(?<![A-Za-z0-9])hemi-([LR])(?![A-Za-z0-9])")
_WORD = re.compile(rf"(?<![A-Za-z0-9])({'|'.join(_OTHER)})(?![A-Za-z0-9])")


def is_hemisphere(path: StrPath) -> bool:
    return os.fspath(path).endswith((".gii", ".annot"))


def is_right(path: StrPath) -> bool:
    side = _side(os.path.basename(path))
    return side is not None and side[1][0] in "Rr"


def hemispheres(path: StrPath) -> tuple[str, str]:
    """The left and the right file, of which this is one."""
    if not (other := partner_file(path)):
        raise InputError(
            f"{path}: holds one hemisphere, and its name does not say which. Name the two files alike, but for hemi-L"
            " and hemi-R, or lh and rh."
        )
    return (other, os.fspath(path)) if is_right(path) else (os.fspath(path), other)


def partner_file(path: StrPath) -> str | None:
    """The image's other file, by its name alone."""
    folder, name = os.path.split(path)
    if pair := re.fullmatch(r"(.*)\.(hdr|img)(\.gz)?", name):
        return os.path.join(folder, f"{pair[1]}.{'img' if pair[2] == 'hdr' else 'hdr'}{pair[3] or ''}")
    if is_hemisphere(name) and (side := _side(name)):
        return os.path.join(folder, name[: side.start(1)] + _OTHER[side[1]] + name[side.end(1) :])
    return None


def without_side(name: str) -> str:
    side = _side(name)
    return name[: side.start()] + name[side.end() :] if side else name


def _side(name: str) -> re.Match[str] | None:
    words = list(_ENTITY.finditer(name)) or list(_WORD.finditer(name))
    return words[0] if len(words) == 1 else None
