"""The --exclude file. Each entry matches something, and means no more than it says."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from dfnc_nipype.errors import InputError, suggest
from dfnc_nipype.ingestion.ids import ID_COLUMNS, People, bids_label, matching_labels, participant_label
from dfnc_nipype.io.cells import is_missing
from dfnc_nipype.io.names import RUN_ENTITIES, run_name, stem
from dfnc_nipype.io.tables import column_key, read_columns, read_lines

File = tuple[str, Mapping[str, str]]  # its path and entities
FilesOf = Callable[[str], Sequence[File]]  # a person's, whether selected or not
Excluded = tuple[str, str | None]  # a person and a run's name, or None for all their runs

_KEYS = {name: key for key, long in list(RUN_ENTITIES.items())[1:] for name in (key, long, f"{long}_id", f"{key}_id")}
_ENTITY = re.compile(rf"(?:^|_)({'|'.join(_KEYS)})-([^_]+)", re.IGNORECASE)
_VERSION = re.compile(r"_(echo|part|space|cohort|res|den|desc)-[^_]+")  # of one run
_RUN_WORD = re.compile(r"(runs?|ses|sessions?|visits?|task|scans?)([\W_]*\d.*)?", re.IGNORECASE)
_RUN_COLUMN = re.compile(r"(?!n_|num)(\w+_)?(run|ses|session|visit|task|scan)s?(_(no|nr|number|label|name))?")
_DROPS = re.compile("exclu|drop|remove|reject|fail|bad")
_NO, _YES = {"0", "no", "n", "false"}, {"1", "yes", "y", "true", "x"}
_KEPT = {"pass", "passed", "ok", "good", "keep", "kept", "include", "included", "usable", "accept", "accepted"}
_SAMPLE = "sub-01 or sub-01_ses-1_run-2"


def read_exclusions(path: str, people: People, files_of: FilesOf) -> set[Excluded]:
    """From lines such as ``sub-01_run-2``, or from a table with a column of ids."""
    reader = _Reader(path, people, files_of)
    lines = read_lines(path)
    cells = (cell for line in [line for line in lines if line.strip(" \t,;")][:5] for cell in _cells(line))
    if any(column_key(cell) in ID_COLUMNS for cell in cells):
        return set(reader.table(read_columns(path)))
    return set(reader.lines(lines))


def _cells(line: str) -> list[str]:
    """The words before a comment."""
    return [word for word in re.split(r"""[\s,;|"']+""", line.partition("#")[0]) if word]


def _keeps_some(heading: str, verdicts: set[str]) -> bool:
    """Whether a column says of some row that it is not to be left out."""
    if verdicts & _KEPT:
        return True
    if not verdicts <= {*_NO, *_YES, ""} or verdicts == {""}:
        return False
    if _DROPS.search(heading):
        return not verdicts <= _YES
    return len(verdicts) > 1 or (verdicts <= _YES and re.search("inclu|keep|us(e|able)|pass|good", heading) is not None)


@dataclass(frozen=True)
class _Reader:
    path: str
    people: People
    files_of: FilesOf

    def lines(self, lines: list[str]) -> Iterator[Excluded]:
        filled = [(number, words) for number, line in enumerate(lines, 1) if (words := _cells(line))]
        for number, words in filled:
            where = f"{self.path}: line {number}"
            bare_list = len(filled) == 1 and self.people.labels.issuperset(words)
            if bare_list or all(word.lower().startswith("sub-") for word in words):
                for word in words:
                    yield from self._entry(word, {}, where)
                continue
            entities = [word for word in words[1:] if _ENTITY.match(word)]
            found = self._entry("_".join([words[0], *entities]), {}, where)
            for word in words[1:]:
                is_verdict = len(words) == 2 and bids_label(word).casefold() in _NO | _KEPT
                if is_verdict or (word not in entities and self._may_narrow_or_add(word, found[0][0])):
                    raise InputError(
                        f"{where}: '{word}' may be a remark, or part of the entry. Write one entry a line, such as"
                        f" {_SAMPLE}, and # before a remark."
                    )
            yield from found

    def table(self, columns: dict[str, list[str]]) -> Iterator[Excluded]:
        if not (ids := next((name for name in ID_COLUMNS if name in columns), None)):
            raise InputError(f"{self.path}: has no column called participant_id. Add that heading.")
        rows = []
        for row, entry in enumerate(columns[ids]):
            cells = {_KEYS[name]: column[row] for name, column in columns.items() if name in _KEYS}
            entities = {key: cell for key, cell in cells.items() if not is_missing(cell)}
            rows.append(self._entry(entry, entities, f"{self.path}: row {row + 1}"))
        for name in sorted(columns.keys() - {ids, *_KEYS}):
            self._check_remarks(name, columns[name], rows)
        for found in rows:
            yield from found

    def _check_remarks(self, name: str, cells: list[str], rows: list[list[Excluded]]) -> None:
        """A column that is ignored must not say which rows count, or which of a person's runs is meant."""
        several = [
            (cell, found[0][0])
            for cell, found in zip(cells, rows, strict=True)
            if not is_missing(cell) and self._n_runs(found) > 1
        ]
        names_runs = all(self._names_run(cell, person) for cell, person in several) and not _DROPS.search(name)
        if several and (names_runs or _RUN_COLUMN.fullmatch(name)):
            raise InputError(
                f"{self.path}: the column {name} seems to say which runs are meant. Call it session, task or run; or"
                " remove it, to leave out all runs of those people."
            )
        if _keeps_some(name, {"" if is_missing(cell) else bids_label(cell).casefold() for cell in cells}):
            raise InputError(
                f"{self.path}: the column {name} seems to say which rows count, but every row would be left out. Keep"
                " only the rows to leave out, and remove that column."
            )

    def _entry(self, text: str, entities: dict[str, str], where: str) -> list[Excluded]:
        """``text`` is an id, a BIDS name, or the name of a run's file; ``entities`` narrow it."""
        name = os.path.basename(text.replace("\\", "/").rstrip("/"))
        if "/" in text.replace("\\", "/").rstrip("/") or "." in name:
            if not entities and (found := self._file(text.replace("\\", "/"), where)):
                return found
            if name.lower().startswith("sub-"):
                text = stem(name) if re.search(r"\.[A-Za-z]", name) else name
        text = text.rstrip("/").replace("/", "_").removesuffix("_func")
        is_file, text = text.endswith("_bold"), _VERSION.sub("", text.removesuffix("_bold"))
        named = {_KEYS[key.lower()]: label for key, label in _ENTITY.findall(text)}
        person = self._person(_ENTITY.sub("", text), where)
        wanted = [*named.items(), *entities.items()]
        if not wanted:
            return [(person, None)]
        runs = [own for _, own in self.files_of(person)]
        for key, label in wanted:
            labels = matching_labels(key, label, {own[key] for own in runs if key in own})
            runs = [own for own in runs if own.get(key) in labels]
        if not runs:
            known = sorted({run_name(own) for _, own in self.files_of(person)})
            asked = " and ".join(f"{key} {label}" for key, label in wanted)
            raise InputError(
                f"{where}: sub-{person} has no run with {asked}. Their runs are: {', '.join(known) or 'none'}. Correct"
                " or remove the entry."
            )
        exact = [own for own in runs if is_file and own.keys() & _KEYS.values() == named.keys()]
        return [(person, run_name(own)) for own in exact or runs]

    def _person(self, text: str, where: str) -> str:
        person, start = self.people.find(text, where), text.rpartition("_")[0]
        if person and (other := start and self.people.find(start, where)):
            raise InputError(f"{where}: {text} could be sub-{person}, or a run of sub-{other}. Write it as {_SAMPLE}.")
        if not person:
            label = participant_label(text)
            raise InputError(
                f"{where}: the study has no participant {text if '_' in text else f'sub-{label}'}."
                f"{suggest(label, self.people.labels)} Write an entry such as {_SAMPLE}, or remove it."
            )
        return person

    def _file(self, text: str, where: str) -> list[Excluded]:
        """The run whose file's path ends so."""
        name = os.path.basename(text)
        if name.endswith(("_bold.nii.gz", "_bold.nii")):  # its entities tell, and no other folder need be listed
            return []
        files = [file for file in self._by_name.get(name, []) if f"/{file[0]}".endswith(f"/{text.lstrip('./')}")]
        if len(files) > 1:
            raise InputError(f"{where}: {text} could be {files[0][0]} or {files[1][0]}. Give more of its path.")
        return [(own["sub"], run_name(own)) for _, own in files]

    @cached_property
    def _by_name(self) -> dict[str, list[File]]:
        files: dict[str, list[File]] = {}
        for person in sorted(self.people.labels):
            for file in self.files_of(person):
                files.setdefault(os.path.basename(file[0]), []).append(file)
        return files

    def _n_runs(self, found: list[Excluded]) -> int:
        person, run = found[0]
        return len({run_name(own) for _, own in self.files_of(person)} if run is None else set(found))

    def _may_narrow_or_add(self, word: str, person: str) -> bool:
        word = word.strip("().:")
        if self._n_runs([(person, None)]) > 1 and (_RUN_WORD.fullmatch(word) or self._names_run(word, person)):
            return True
        return word.lower().startswith("sub-") or ("." not in word and self.people.find(word, self.path) is not None)

    def _names_run(self, word: str, person: str) -> bool:
        return any(
            matching_labels(key, word, {own[key]}) or stem(word) in (run_name(own), stem(path))
            for path, own in self.files_of(person)
            for key in own.keys() & _KEYS.values()
        )
