"""What the names in ``--contrast`` and ``--reference`` mean. They are looked up, and never evaluated."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from dfnc_nipype.core.words import listing
from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.ids import matching_labels
from dfnc_nipype.io.cells import is_number, to_number
from dfnc_nipype.io.model import LEVEL_COLUMNS
from dfnc_nipype.io.names import RUN_ENTITIES
from dfnc_nipype.io.tables import column_key
from dfnc_nipype.statistics.options import ContrastOptions
from dfnc_nipype.statistics.participants import Participants, read_participants

_MAX_INTERACTING = len(LEVEL_COLUMNS)


class Term(NamedTuple):
    text: str  # as it was given
    names: list[str]  # likewise, of its columns
    keys: tuple[str, ...]


class Names:
    """Gives each column that a command names one key, however it is spelt. The table is read only if it is needed."""

    def __init__(self, options: ContrastOptions, runs: pd.DataFrame) -> None:
        self._options, self._runs = options, runs
        self.path = options.participants_file or "participants.tsv"
        self.entities = [entity for entity in RUN_ENTITIES.values() if entity in runs]
        self.given: dict[str, str] = {}  # by key, a name that finds it in the table

    @cached_property
    def table(self) -> Participants:
        return read_participants(self._options, self._runs)

    def key(self, name: str) -> str:
        """Of an entity of the runs, or else of a column of the table."""
        return run_entity(name, self._runs) or self.column(name)

    def column(self, name: str) -> str:
        table = self.table.table
        place = table.find(name)
        key = table.keys[place]
        if table.keys.count(key) > 1:
            key = f"{table.headings[place]} (column {place + 1})"
        self.given[key] = name
        return key

    def terms(self) -> list[Term]:
        terms: dict[frozenset[str], Term] = {}
        for text in self._options.contrast:
            names = self._parts(text)
            keys = tuple(map(self.key, names))
            if len(set(keys)) < len(keys):
                raise InputError(f"--contrast {text}: names one column twice. An interaction is of different ones.")
            if earlier := terms.get(frozenset(keys)):
                raise InputError(f"--contrast {text}: is the same term as {earlier.text}. Give it once.")
            terms[frozenset(keys)] = Term(text, names, keys)
        return list(terms.values())

    def _parts(self, text: str) -> list[str]:
        names = [name.strip() for name in text.split(":")]
        if all(run_entity(name, self._runs) for name in names):
            return names
        table = self.table.table
        if text.casefold() in map(str.casefold, table.headings):
            return [text]
        pieces = re.split(r"[*+,×]", text)
        is_formula = len(pieces) > 1 and all(table.has(one) or run_entity(one, self._runs) for one in pieces)
        if is_formula or not all(names) or len(names) > _MAX_INTERACTING:
            raise InputError(
                f"--contrast {text}: is no term. Name a column, or up to {_MAX_INTERACTING} that interact, as in"
                " dx:sex. Repeat --contrast for further terms."
            )
        return names


def run_entity(name: str, runs: pd.DataFrame) -> str | None:
    """The column of the runs that a name means, if it means one."""
    key = column_key(name).removesuffix("_id")
    entity = RUN_ENTITIES.get(key, key)
    return entity if entity in RUN_ENTITIES.values() and entity in runs else None


def contrasted_entities(contrasts: Iterable[str], runs: pd.DataFrame) -> list[str]:
    found = (run_entity(name, runs) for text in contrasts for name in text.split(":"))
    return list(dict.fromkeys(filter(None, found)))


def read_references(options: ContrastOptions, names: Names, tested: pd.DataFrame) -> dict[str, str]:
    """The level that ``--reference`` chooses, by the key of its column."""
    chosen: dict[str, str] = {}
    for entry in options.reference:
        name, _, wanted = (part.strip() for part in entry.partition("="))
        if (key := names.key(name)) not in tested:
            raise InputError(f"--reference {entry}: {name} is in no --contrast. Name a column that is tested.")
        if tested[key].dtype.kind == "f":
            raise InputError(f"--reference {entry}: {name} is a number. If it holds codes, pass --categorical {name}.")
        levels = list(tested[key].cat.categories)
        if len(found := _levels_meant(wanted, levels, key)) != 1:
            raise InputError(
                f"--reference {entry}: among those with complete data, {name} has the levels {listing(levels, 20)}."
                " Name one of them."
            )
        if chosen.setdefault(key, found[0]) != found[0]:
            raise InputError(f"--reference {entry}: {name} already has the reference {chosen[key]}. Give it one.")
    return chosen


def _levels_meant(wanted: str, levels: list[str], key: str) -> list[str]:
    if wanted in levels:
        return [wanted]
    if prefix := next((short for short, entity in RUN_ENTITIES.items() if entity == key), None):
        return list(matching_labels(prefix, wanted, levels))
    if is_number(wanted):
        return [level for level in levels if is_number(level) and to_number(level) == to_number(wanted)]
    return [level for level in levels if level.casefold() == wanted.casefold()]
