"""The preprocessed BOLD files in a person's folders, and what their names say."""

import os
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

from dfnc_nipype.ingestion.sidecars import Dataset, Folder
from dfnc_nipype.io.names import RUN_ENTITIES, split_name, stem
from dfnc_nipype.io.spaces import form_of, space_of

USUAL_DESC = "preproc"
# Early releases give GIFTI files no suffix.
_PREPROCESSED = re.compile(r"sub-.*_(desc-[^_]+_bold\.nii(\.gz)?|bold\.dtseries\.nii|(bold|hemi-[LR])\.func\.gii)")
# pybids cuts short labels such as task-rest-open, res-1.5 and run-1a, merging runs.
_BEYOND_PYBIDS = re.compile(r"-[A-Za-z0-9+]*[^A-Za-z0-9+_]|(run|echo)-\d*[A-Za-z+]")


class Bold(NamedTuple):
    folder: Folder
    name: str
    entities: dict[str, str]  # its person is the folder's

    @property
    def path(self) -> str:
        return os.path.join(self.folder.path, self.name)

    @property
    def space(self) -> str:
        return space_of(self.entities)

    @property
    def form(self) -> str:
        return form_of(self.name)

    @property
    def resolution(self) -> str:
        return self.entities.get("res") or self.entities.get("den", "")

    @property
    def desc(self) -> str:
        return self.entities.get("desc", USUAL_DESC)

    @property
    def is_aroma(self) -> bool:
        return "AROMA" in self.desc

    @property
    def is_stray(self) -> bool:
        return not self.name.startswith(f"sub-{self.entities['sub']}_")


def person_files(dataset: Dataset, person: str) -> list[Bold]:
    files = (
        Bold(folder, name, _entities(name.partition("_")[2]) | {"sub": person})
        for folder in folders(dataset, person, "func")
        for name in sorted(filter(_PREPROCESSED.fullmatch, folder.names))
    )
    return [bold for bold in files if bold.desc == USUAL_DESC or bold.is_aroma]  # others are not fMRIPrep's


def folders(dataset: Dataset, person: str, datatype: str) -> Iterator[Folder]:
    subject = f"sub-{person}"
    for name in sorted(dataset.folder(subject).names):
        if name == datatype:
            yield dataset.folder(subject, name)
        elif name.startswith("ses-"):
            yield dataset.folder(subject, name, datatype)


@lru_cache(maxsize=4096)  # most people's files are named alike
def _entities(after_person: str) -> dict[str, str]:
    """Under the keys that names have. Those that pybids does not know stay as they are written."""
    from bids.layout import parse_file_entities  # slow to import

    written = split_name(after_person)[0]
    if _BEYOND_PYBIDS.search(stem(after_person)):
        return written
    keys = {long: key for key, long in RUN_ENTITIES.items()}
    parsed = parse_file_entities(f"/_{after_person}", entities=_entity_patterns())
    return written | {keys.get(name, name): str(value) for name, value in parsed.items()}


@cache
def _entity_patterns() -> list[Any]:
    from bids.layout.models import Config

    wanted = {*RUN_ENTITIES.values(), "echo", "part", "space", "res", "den", "desc"}
    entities = {
        name: entity for config in ("bids", "derivatives") for name, entity in Config.load(config).entities.items()
    }
    return [entity for name, entity in entities.items() if name in wanted]
