"""Files that belong to a run by their names: sidecars, with BIDS inheritance, and other companions."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

from dfnc_nipype.errors import InputError, NotFetchedError
from dfnc_nipype.ingestion.options import MAX_TR
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io.files import read_json
from dfnc_nipype.io.names import run_name, split_name, stem, within

_INDEXED = ("sub", "ses", "run")
_Key = tuple[str | None, ...]


class Folder:
    """One folder's listing, read once."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._by_ending: dict[str, dict[_Key, list[tuple[dict[str, str], str]]]] = {}

    @cached_property
    def names(self) -> set[str]:
        return set(os.listdir(self.path)) if os.path.isdir(self.path) else set()

    def companions(self, ending: str, entities: Mapping[str, str]) -> list[str]:
        """Files with this ending whose other entities are all among ``entities``, the most specific last."""
        index, keys = self._index(ending), product(*({entities.get(key), None} for key in _INDEXED))
        found = [
            (len(own), name) for key in keys for own, name in index.get(key, []) if own.items() <= entities.items()
        ]
        return [os.path.join(self.path, name) for _, name in sorted(found)]

    def of_run(self, ending: str, entities: Mapping[str, str]) -> list[str]:
        """Files with this ending that are of the same run, in any space or version."""
        named = self._index(ending).get(tuple(map(entities.get, _INDEXED)), [])
        return [os.path.join(self.path, name) for own, name in named if run_name(own) == run_name(entities)]

    def _index(self, ending: str) -> dict[_Key, list[tuple[dict[str, str], str]]]:
        """So that a folder of many runs is gone through once, and not for each."""
        if ending not in self._by_ending:
            index = self._by_ending[ending] = {}
            for name in sorted(name for name in self.names if ("_" + name).endswith("_" + ending)):
                own = split_name(name.removesuffix(ending) + "x.x")[0]
                index.setdefault(tuple(map(own.get, _INDEXED)), []).append((own, name))
        return self._by_ending[ending]


class Dataset:
    """The folders under ``root``."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._folders: dict[tuple[str, ...], Folder] = {}

    def folder(self, *parts: str) -> Folder:
        if parts not in self._folders:
            self._folders[parts] = Folder(os.path.join(self.root, *parts))
        return self._folders[parts]

    def metadata(self, path: str) -> dict[str, Any]:
        """A file's sidecar, over those that it inherits."""
        merged: dict[str, Any] = {}
        for sidecar in self._sidecars(path):
            if not isinstance(content := read_json(sidecar), dict):
                raise InputError(f"{sidecar}: a sidecar must be a JSON object. Correct it.")
            merged |= content
        return merged

    def _sidecars(self, path: str) -> Iterator[str]:
        *parts, name = within(self.root, path).split(os.sep)
        folder, own = self.folder(*parts), stem(name) + ".json"
        for depth in range(len(parts) + (own not in folder.names)):
            entities, suffix = split_name(name)
            if "-" not in suffix:
                yield from self.folder(*parts[:depth]).companions(f"{suffix}.json", entities)
        if own in folder.names:
            yield path.removesuffix(name) + own


def with_sidecars(run: Run, read: Callable[[], Mapping[str, Any]], given_tr: float | None) -> Run:
    """The run with the TR that its sidecars give."""
    try:
        metadata = read()
    except NotFetchedError as error:
        return replace(run, tr=given_tr, unfetched=run.unfetched or error.message)
    tr, warnings = _repetition_time(run, metadata, given_tr), run.warnings
    if given_tr and abs(tr - given_tr) > 1e-3:
        warnings += (f"The sidecar's TR ({tr:g} s) was used, not --tr {given_tr:g}.",)
    return replace(run, tr=tr, warnings=warnings)


def _repetition_time(run: Run, metadata: Mapping[str, Any], given: float | None) -> float:
    """The sidecar's TR, else the one given. An image's header is too often wrong to be trusted."""
    tr = metadata.get("RepetitionTime")
    if tr is None and given is None:
        raise InputError(f"{run.source}: no TR. Add RepetitionTime, in seconds, to its JSON sidecar, or pass --tr.")
    if tr is not None and not (isinstance(tr, int | float) and 0 < tr <= MAX_TR):
        raise InputError(
            f"{run.source}: its sidecar's RepetitionTime is {tr!r}, not a number of seconds up to {MAX_TR:g}. "
            "If that is in milliseconds, correct the sidecar to seconds."
        )
    return float(tr or given or 0)
