"""Which runs the user asked for."""

from collections.abc import Collection, Iterable, Mapping
from functools import cache
from itertools import chain
from typing import Any

from dfnc_nipype.errors import InputError, suggest
from dfnc_nipype.ingestion.exclusions import File, FilesOf, read_exclusions
from dfnc_nipype.ingestion.ids import People, matching_labels
from dfnc_nipype.ingestion.options import SelectionOptions
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io.files import read_json
from dfnc_nipype.io.names import RUN_ENTITIES, run_name

EXCLUDED = "listed in the --exclude file"
_KEYS = {name: key for key, name in RUN_ENTITIES.items()}
_IGNORED = ("suffix", "datatype", "extension")
_FILTER_ENTITIES = {*_KEYS, "echo", "part", "space", "cohort", "res", "den", "desc", *_IGNORED}
_FLAGS = {"session": "--session-label", "task": "--task-id", "run": "--run-id"}


class Selection:
    """The selection flags, the filter file and the --exclude file, for a study of ``people``.

    Each label and entry must match something. ``files_of`` is asked about as few people as will show that.
    """

    def __init__(self, options: SelectionOptions, people: Collection[str], root: str, files_of: FilesOf) -> None:
        self._root, self._files_of, self._everybody = root, cache(files_of), People(people)
        self._labels = cache(self._find_labels)
        self.people = set(map(self._person, options.participant_label)) or set(people)
        given = {"session": options.session_label, "task": options.task_id, "run": options.run_id}
        flags = {name: list(values) for name, values in given.items() if values}
        self.query = _read_filter(options.bids_filter_file) | flags
        for name, values in self.query.items():
            for value in values:
                self._require(name, value, _FLAGS[name] if name in flags else str(options.bids_filter_file))
        self._excluded = read_exclusions(options.exclude, self._everybody, self._files_of) if options.exclude else set()

    @classmethod
    def among(cls, options: SelectionOptions, runs: Iterable[Run], root: str) -> "Selection":
        """For runs that are all known."""
        files: dict[str, list[File]] = {}
        for run in runs:
            files.setdefault(run.participant, []).append(
                (run.source, run.all_entities if options.bids_filter_file else run.entities)
            )
        return cls(options, files, root, files.__getitem__)

    def wants(self, entities: Mapping[str, str]) -> bool:
        """Whether the flags and the filter select a file, given its entities under the keys that names have."""
        return all(
            any(entities.get(_KEYS.get(name, name)) in self._meant(entities["sub"], name, value) for value in values)
            for name, values in self.query.items()
        )

    def excludes(self, entities: Mapping[str, str]) -> bool:
        return bool(self._excluded) and not self._excluded.isdisjoint(
            [(entities["sub"], None), (entities["sub"], run_name(entities))]
        )

    def check_tasks(self, runs: Iterable[Run]) -> None:
        tasks = sorted({run.entities.get("task", "") for run in runs if not self.excludes(run.entities)} - {""})
        if len(tasks) > 1 and "task" not in self.query:
            raise InputError(
                f"{self._root}: holds several tasks ({', '.join(tasks)}). Choose one with --task-id, or name several to"
                " pool them."
            )

    def _person(self, label: str) -> str:
        if not (person := self._everybody.find(label, "--participant-label")):
            raise InputError(
                f"{self._root}: has no participant sub-{label}.{suggest(label, self._everybody.labels)} Check"
                " --participant-label."
            )
        return person

    def _find_labels(self, person: str, name: str) -> set[str]:
        key = _KEYS.get(name, name)
        return {entities[key] for _, entities in self._files_of(person) if key in entities}

    def _meant(self, person: str, name: str, value: Any) -> Collection[str | None]:
        """A filter's null asks for files without the entity, and its * for those with it."""
        if value is None:
            return {None}
        if name == "subject" and value != "*":
            return {self._everybody.find(str(value), "--bids-filter-file")} & {person}
        labels = self._labels(person, name)
        return labels if value == "*" else matching_labels(_KEYS.get(name, name), str(value), labels)

    def _require(self, name: str, value: Any, where: str) -> None:
        everybody = self._everybody.labels
        if any(self._meant(person, name, value) for person in chain(self.people, everybody)):
            return
        if any(map(self._files_of, everybody)):  # else the lack of runs is the fault to report
            present = sorted({label for person in everybody for label in self._labels(person, name)})
            has = f"They have {', '.join(present[:20])}" if present else f"Their names give no {name}"
            raise InputError(f"{self._root}: no runs found with the {name} {value}. {has}. Check {where}.")


def _read_filter(path: str | None) -> dict[str, list[Any]]:
    content = read_json(path) if path else {"bold": {}}
    if not isinstance(content, dict) or not isinstance(content.get("bold"), dict):
        raise InputError(f'{path}: has no "bold" entry. Write it as {{"bold": {{"acquisition": "mb"}}}}.')
    query = {
        RUN_ENTITIES.get(name, name): value if isinstance(value, list) else [value]
        for name, value in content["bold"].items()
    }
    for name in query.keys() - _FILTER_ENTITIES:
        raise InputError(f"{path}: {name} is not an entity of BOLD runs.{suggest(name, _FILTER_ENTITIES)}")
    return {name: values for name, values in query.items() if name not in _IGNORED}
