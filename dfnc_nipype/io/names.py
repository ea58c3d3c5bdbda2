"""BIDS file names."""

import os
import re
from collections.abc import Mapping

from dfnc_nipype.io.files import StrPath

# The entities that tell one run from another, in BIDS order, with their names in tables and filters.
RUN_ENTITIES = {
    "sub": "subject", "ses": "session", "task": "task", "acq": "acquisition", "ce": "ceagent",
    "rec": "reconstruction", "dir": "direction", "run": "run",
}  # fmt: skip
_ENTITY = re.compile(rf"(?:^|[/_])({'|'.join(RUN_ENTITIES)})-([A-Za-z0-9+]+)")
_EXTENSIONS = re.compile(r"\.((?:[dp]tseries|dlabel|dscalar|(?:func|label)(?=\.gii))\.)?[A-Za-z0-9]+(\.gz)?$")


def stem(path: StrPath) -> str:
    """A file's name without its extensions."""
    return _EXTENSIONS.sub("", os.path.basename(path), count=1)


def extension(path: StrPath) -> str:
    return os.path.basename(path).removeprefix(stem(path))


def beside(image: str, ending: str) -> str:
    """The path of one of a label image's tables."""
    return os.path.join(os.path.dirname(image), stem(image).removesuffix("dseg") + ending)


def within(root: str, path: str) -> str:
    """``os.path.relpath`` for normalised paths, which is quick for those under the root."""
    return path[len(root) + 1 :] if path.startswith(root + os.sep) else os.path.relpath(path, root)


def split_name(name: str) -> tuple[dict[str, str], str]:
    """A BIDS name's entities as they are written, and its suffix."""
    parts = stem(name).split("_")
    return dict(part.split("-", 1) for part in parts if "-" in part), parts[-1]


def named_entities(path: str) -> dict[str, str]:
    """The entities that tell runs apart, wherever they stand in a path. pybids reads only paths that follow BIDS."""
    return dict(_ENTITY.findall(path))


def run_name(entities: Mapping[str, str]) -> str:
    return "_".join([f"{key}-{entities[key]}" for key in RUN_ENTITIES if key in entities])
