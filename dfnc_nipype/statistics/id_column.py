"""Which column of the participants table says who each row is."""

import re
from collections.abc import Iterator
from contextlib import suppress

from dfnc_nipype.core.words import listing
from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.ids import People
from dfnc_nipype.io.cells import is_missing, is_number
from dfnc_nipype.io.tables import Table, column_key

_PERSON = re.compile(r"(src_)?(participant|subject|subj|sub|patient|person)_?(id|no|nr|num|number|code|label)?|[ep]?id")
_SOME_ID = re.compile(r".*(id|key)")
_NO_PERSON = re.compile(r"(session|ses|visit|run|site)(_?id)?")
_WHOLE = re.compile(r"(\d{1,30})(?:[.,]0+)?")
_LEAST_LONG_ID = 1000
_MAX_TITLES = 5

Owners = dict[int, str]  # the label of the person of each row that is about one of the study's


def identify(tables: dict[str, Table], people: People, id_column: str | None) -> tuple[Table, Owners]:
    """The sheet that lists the study's people, and whose its rows are."""
    tables = {name: _under_its_header(table) for name, table in tables.items()}
    found = {name: columns for name, table in tables.items() if (columns := _id_columns(table, people, id_column))}
    first = next(iter(tables.values()))
    if len(found) > 1:
        raise InputError(
            f"{first.path}: the sheets {listing(found)} each list participants. Hide or delete all but one of them."
        )
    if not found:
        raise _nobody(first, people, id_column)
    sheet, columns = found.popitem()
    table, best = tables[sheet], max(columns, key=lambda place: len(columns[place]))
    for place, owners in columns.items():
        for row, person in owners.items():
            if columns[best].get(row) != person:
                raise InputError(
                    f"{table.path}: the columns {_name(table, best)} and {_name(table, place)} could each hold the ids,"
                    f" and disagree on {table.where(row)}. Pass --id-column {_name(table, best)} or --id-column"
                    f" {_name(table, place)}."
                )
    return table, columns[best]


def _under_its_header(table: Table) -> Table:
    """What was taken for the header may be a title of several cells, or headings over groups of columns."""
    if not any(map(_PERSON.fullmatch, table.keys)):
        for row in range(min(len(table.lines), _MAX_TITLES)):
            cells = [column[row] for column in table.columns]
            if any(_PERSON.fullmatch(column_key(cell)) for cell in cells) and not any(map(is_number, cells)):
                return table.below(row) if len(set(cells)) > len(set(table.headings) - {""}) else table
    return table


def _id_columns(table: Table, people: People, id_column: str | None) -> dict[int, Owners]:
    """The columns that may hold the ids, by their place."""
    if id_column:
        named = _named(table, id_column)
        return {named: owners} if named is not None and (owners := _owners(table, named, people)) else {}
    if "participant_id" in table.keys and (owners := _owners(table, place := table.find("participant_id"), people)):
        return {place: owners}
    headed = [place for place, key in enumerate(table.keys) if _PERSON.fullmatch(key)]
    found = {place: owners for place in headed if (owners := _owners(table, place, people))}
    found |= dict(_other_columns(table, people, headed, found))
    is_telling = any(
        (place in headed and table.keys[place] != "id") or _is_long(table.columns[place]) for place in found
    )
    if not is_telling and not found.keys() >= set(headed):
        return {}  # they may count the rows, while the true ids match nobody
    return found


def _other_columns(
    table: Table, people: People, headed: list[int], found: dict[int, Owners]
) -> Iterator[tuple[int, Owners]]:
    """Columns whose headings do not tell, but that name most of the people in a way that chance would not."""
    is_sure = any(_is_long(table.columns[place]) for place in found)
    least = max(
        [min(len(people.labels), len(table.lines)) // 2 + 1, *(len(set(one.values())) for one in found.values())]
    )
    for place, (key, cells) in enumerate(zip(table.keys, table.columns, strict=True)):
        if place in headed or _NO_PERSON.fullmatch(key) or (is_sure and not _SOME_ID.fullmatch(key)):
            continue
        if not key and 1 in headed:  # the header may have slipped by one
            continue
        if _is_long(cells) or any(cell[:1] == "0" and cell[1:].isdecimal() for cell in cells):
            with suppress(InputError):  # an unclear id, in what may be no ids at all
                if len(set((owners := _owners(table, place, people)).values())) >= least:
                    yield place, owners


def _is_long(cells: list[str]) -> bool:
    """Whether they are words or long whole numbers, unlike row numbers, ages and scores."""
    least = max(_LEAST_LONG_ID, len(cells) + 1)
    wholes = (_WHOLE.fullmatch(cell) for cell in cells if is_number(cell) and "e" not in cell.lower())
    return all(whole and int(whole[1]) >= least for whole in wholes)


def _owners(table: Table, place: int, people: People) -> Owners:
    cells = table.columns[place]
    found = people.match([cell for cell in dict.fromkeys(cells) if not is_missing(cell)], table.path)
    return {row: found[cell] for row, cell in enumerate(cells) if cell in found}


def _named(table: Table, name: str) -> int | None:
    """A column may also be named by its number, as one without a heading must."""
    if name.isdecimal() and name not in table.keys and 0 < int(name) <= len(table.keys):
        return int(name) - 1
    return table.find(name) if table.has(name) else None


def _name(table: Table, place: int) -> str:
    key = table.keys[place]
    return key if key and table.keys.count(key) == 1 else str(place + 1)


def _nobody(table: Table, people: People, id_column: str | None) -> InputError:
    if id_column and _named(table, id_column) is None:
        return InputError(f"{table.lacks(id_column).message} Give --id-column one of those, or a column's number.")
    cause = f"its column {id_column} lists none of" if id_column else "no column is certain to list"
    places = [_named(table, id_column) or 0] if id_column else range(len(table.keys))
    samples = [f"{_name(table, place)} ({''.join(table.columns[place][:1])[:40]})" for place in places]
    return InputError(
        f"{table.path}: {cause} the study's participants, such as sub-{min(people.labels)}. It starts with"
        f" {listing(samples)}. Name the column of ids with --id-column; or, if the id is only a part of the files'"
        " names, mark that part with {participant} in --timeseries."
    )
