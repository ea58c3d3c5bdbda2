"""Which runs the user asked for, and which are to be left out."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from dfnc_nipype.errors import InputError, suggest
from dfnc_nipype.ingestion.options import SelectionOptions
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io.files import read_json, read_text
from dfnc_nipype.io.names import RUN_ENTITIES, named_entities
from dfnc_nipype.io.tables import column_key, is_missing, read_columns

EXCLUDED = "listed in the --exclude file"
ID_COLUMNS = ("participant_id", "participant", "subject_id", "subject", "subj", "sub", "id")
_FILTER_ENTITIES = {
    *RUN_ENTITIES.values(),
    "echo",
    "part",
    "space",
    "cohort",
    "res",
    "den",
    "desc",
    "suffix",
    "datatype",
    "extension",
}


class Selection:
    """The selection flags, the filter file and the --exclude file, for a study of ``people``."""

    def __init__(self, options: SelectionOptions, people: Collection[str], root: str) -> None:
        for label in options.participant_label:
            if label not in people:
                raise InputError(
                    f"{root}: has no participant sub-{label}.{suggest(label, people)} Check --participant-label."
                )
        flags = {"session": options.session_label, "task": options.task_id, "run": options.run_id}
        self.query = _read_filter(options.bids_filter_file) | {
            name: list(values) for name, values in flags.items() if values
        }
        self.people = set(options.participant_label or people)
        self._root = root
        self._excluded: dict[str, list[dict[str, str]]] = {}
        for entry in _read_exclusions(options.exclude, people) if options.exclude else []:
            self._excluded.setdefault(entry["sub"], []).append(entry)

    def wants(self, entities: Mapping[str, Any]) -> bool:
        """Whether the flags and the filter select a file, given its entities under the keys that names have."""
        entities = {RUN_ENTITIES.get(key, key): value for key, value in entities.items()}
        return all(
            any(_same(name, entities.get(name), value) for value in values) for name, values in self.query.items()
        )

    def excludes(self, entities: Mapping[str, str]) -> bool:
        entries = self._excluded.get(entities["sub"], [])
        return any(all(_same(key, entities.get(key), value) for key, value in entry.items()) for entry in entries)

    def check_tasks(self, runs: Iterable[Run]) -> None:
        tasks = sorted({run.entities.get("task", "") for run in runs if not self.excludes(run.entities)} - {""})
        if len(tasks) > 1 and "task" not in self.query:
            raise InputError(
                f"{self._root}: holds several tasks ({', '.join(tasks)}). Choose one with --task-id, or name several to"
                " pool them."
            )


def participant_label(text: str) -> str:
    """An id as BIDS has it, without sub- and without the punctuation that a label cannot hold."""
    return re.sub(r"^\W*sub-|[^A-Za-z0-9+]", "", text, flags=re.IGNORECASE)


def check_leading_zeros(path: str, labels: Iterable[str], people: Collection[str]) -> None:
    """Refuse a table whose ids lost their zeros, or changed case, for it would silently miss those people."""
    labels = set(labels)
    unmatched = {person.lstrip("0").casefold(): person for person in people if person not in labels}
    for label in sorted(labels.difference(people)):
        if person := unmatched.get(label.lstrip("0").casefold()):
            raise InputError(
                f"{path}: has {label}, and the study has sub-{person}. Write the id with its leading zeros and letter"
                " case."
            )


def _same(name: str, found: Any, wanted: Any) -> bool:
    if wanted is None or found is None:
        return wanted is found
    if name in ("run", "echo", "res") and str(found).isdigit() and str(wanted).isdigit():
        return int(found) == int(wanted)
    return wanted == "*" or str(found) == str(wanted)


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
    return {name: values for name, values in query.items() if name not in ("suffix", "datatype", "extension")}


def _read_exclusions(path: str, people: Collection[str]) -> list[dict[str, str]]:
    """Entities to leave out, from lines such as ``sub-01_run-2`` or a table with participant_id."""
    lines = [re.split(r"[\s,;]+", line.strip(" \t,;")) for line in read_text(path).splitlines()]
    lines = [[word.strip("\"'") for word in words] for words in lines if words[0] and words[0][0] != "#"]
    if any(column_key(word) in ID_COLUMNS for words in lines[:1] for word in words):
        table = read_columns(path)
        names = next((table[name] for name in ID_COLUMNS if name in table), next(iter(table.values())))
        extras = [
            {
                key: table[name][row].removeprefix(f"{key}-")
                for key, long in list(RUN_ENTITIES.items())[1:]
                for name in (key, long, f"{long}_id")
                if name in table and not is_missing(table[name][row])
            }
            for row in range(len(names))
        ]
    else:
        names = [
            word for words in lines for word in words if word is words[0] or word.startswith("sub-") or word in people
        ]
        extras = [{}] * len(names)
    entries = []
    for name, extra in zip(names, extras, strict=True):
        named = named_entities(name) or {"sub": participant_label(name)}
        entries.append((named if "sub" in named else named_entities(f"sub-{name}")) | extra)
    check_leading_zeros(path, (entry["sub"] for entry in entries), people)
    for entry in entries:
        if entry["sub"] not in people:
            raise InputError(
                f"{path}: the study has no participant sub-{entry['sub']}.{suggest(entry['sub'], people)} Correct or"
                " remove that line."
            )
    return entries
