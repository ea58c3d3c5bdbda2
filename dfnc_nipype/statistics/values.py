"""From the cells of one column of the participants table to numbers or levels."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dfnc_nipype.core.words import listing
from dfnc_nipype.io.cells import (
    SPREADSHEET_ERROR,
    is_grouped,
    is_missing,
    is_number,
    missing_codes,
    to_number,
    unclear_numbers,
)
from dfnc_nipype.io.tables import Table, column_key
from dfnc_nipype.io.workbooks import UNCALCULATED

_KEEP = "not:"
_WORDS_FOR_MISSING = ("?", "missing", "n.a", "<na>")
_GENOTYPE = re.compile(r"(([a-z])[/|]?\2 ?)+")

Value = float | str


@dataclass(frozen=True)
class Reading:
    """What a column's cells mean. A cell that is in neither dict is a missing value."""

    values: dict[str, Value]
    faults: dict[str, str]  # why a cell cannot be used, and the way out
    are_levels: bool


def read_values(table: Table, place: int, rows: Sequence[int], categorical: bool, na_values: Sequence[str]) -> Reading:
    """``rows`` are those of the study's people. The others only help to tell how numbers are written, and how large."""
    name, cells = table.keys[place], table.columns[place]
    codes, kept = _declared(na_values, table, name)
    distinct = dict.fromkeys(cells)
    if any("+" in cell and not cell.strip("+-/") for cell in distinct):
        kept |= {"-"}
    kept |= {"none"}  # as of a medication
    given = {cell for cell in distinct if (code := _code(cell)) not in codes and (code in kept or not is_missing(cell))}
    counts = Counter(cell for row in rows if (cell := cells[row]) in given)
    numbers = {cell: to_number(cell) for cell in given if is_number(cell)}
    suspects = missing_codes(set(numbers.values())) - kept
    faults = {cell: _suspect(cell) for cell in counts if numbers.get(cell) in suspects}
    faults |= {cell: fault for cell in counts if _code(cell) not in kept and (fault := _no_value(cell))}
    usable = Counter({cell: count for cell, count in counts.items() if cell not in faults})

    if categorical or not _are_numbers(usable):
        levels, doubts = _levels(usable)
        return Reading(dict(levels), doubts | faults, True)
    # The table's other columns are gone through only if they could matter.
    marks = table.decimal_marks if any(map(is_grouped, usable)) else ".,"
    word = f"is no number, as others are. Correct it, declare it with --na-values, or pass --categorical {name}"
    faults = (
        {cell: word for cell in usable if cell not in numbers}
        | {cell: "is infinite. Write a number or n/a" for cell in usable if math.isinf(numbers.get(cell, 0))}
        | unclear_numbers([cell for cell in given if numbers.get(cell) not in suspects], marks)
        | faults
    )
    return Reading({cell: numbers[cell] for cell in usable if cell not in faults}, faults, False)


def _declared(na_values: Sequence[str], table: Table, name: str) -> tuple[set[Value], set[Value]]:
    """A column's codes for missing, and what is declared to be none: from ``999``, ``iq=999`` and ``not:999``."""
    codes: set[Value] = set()
    kept: set[Value] = set()
    for entry in na_values:
        column, equals, text = entry.partition("=")
        if not (equals and column_key(column)):
            text = entry
        elif table.keys[table.find(column)] != name:
            continue
        (kept if text.startswith(_KEEP) else codes).add(_code(text.removeprefix(_KEEP).strip()))
    return codes - kept, kept


def _code(cell: str) -> Value:
    return to_number(cell) if is_number(cell) and not is_grouped(cell) else cell.casefold()


def _suspect(cell: str) -> str:
    return (
        f"looks like a code for a missing value. If it is one, pass --na-values '{cell}'; if it is a true value,"
        f" --na-values '{_KEEP}{cell}'"
    )


def _no_value(cell: str) -> str | None:
    if cell == UNCALCULATED:
        return "is a formula without a value. Open the workbook in a spreadsheet program, and save it again"
    if SPREADSHEET_ERROR.fullmatch(cell):
        return f"is a spreadsheet's error. Correct it, or pass --na-values '{cell}'"
    return _suspect(cell) if cell.casefold().rstrip(".") in _WORDS_FOR_MISSING else None


def _are_numbers(counts: Counter[str]) -> bool:
    """Whether most of the cells are numbers, or most of the different ones."""
    numbers = [count for cell, count in counts.items() if is_number(cell) or is_grouped(cell)]
    return 2 * sum(numbers) > counts.total() or 2 * len(numbers) > len(counts)


def _levels(counts: Counter[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Each cell's level, in its commonest spelling; and the cells of which it is unclear whether they are one."""
    groups: dict[str, list[str]] = {}
    for cell in sorted(counts, key=lambda cell: (-counts[cell], cell)):
        groups.setdefault(_level_key(cell), []).append(cell)
    levels: dict[str, str] = {}
    doubts: dict[str, str] = {}
    for key, spellings in groups.items():
        if not _case_may_matter(key, spellings, len(groups) == 1):
            levels |= dict.fromkeys(spellings, spellings[0])
        elif len(groups) == 1 < len(key):
            levels |= {cell: cell for cell in spellings}
        else:
            doubt = (
                f"may or may not be one level in the spellings {listing(spellings)}. Spell one level in one way, and"
                " let different ones differ by more than letter case"
            )
            doubts |= dict.fromkeys(spellings, doubt)
    return levels, doubts


def _level_key(cell: str) -> str:
    """What the spellings of a level share. Signs count, and so does the last 0 of a code such as 1.10."""
    if whole := re.fullmatch(r"(-?)0*(\d+)(?:\.0+|,0{1,2})?", text := re.sub("[−–]", "-", cell.casefold())):
        return whole[1] + whole[2]
    return re.sub(r"[\s_]+|(?<=[a-z]{2})-(?=[a-z]{2})", " ", text.rstrip(".") or text)


def _case_may_matter(key: str, spellings: Collection[str], is_alone: bool) -> bool:
    """As in the genotypes AA, Aa and aa, or in the alleles A and a."""
    cases = {"".join(filter(str.isalpha, cell)) for cell in spellings}
    return len(cases) > 1 and (_GENOTYPE.fullmatch(key) is not None or (is_alone and len(key) == 1))
