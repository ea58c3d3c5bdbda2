"""Signals in a text table: telling its headings and its index from its values."""

import re
from typing import NamedTuple

import numpy as np

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.cells import is_grouped, is_missing, is_number, to_number, to_numbers
from dfnc_nipype.io.tables import column_key, read_rows

_TIME_HEADINGS = {"time", "time_s", "t", "tr", "volume", "frame", "timepoint", "seconds", "file", "sub_brick"}
_INDEX_HEADINGS = {"", "index", "unnamed_0", *_TIME_HEADINGS}
# Headings that programs make up, and that say nothing of what an axis is.
_GENERIC = re.compile(r"(v|x|t|tr|var|col|column|vol|volume|time|tp|frame)?[ _]?\d+(\.\d+)?", re.IGNORECASE)
_MEASUREMENT = re.compile(r"[(−+-]?\d*[.,]\d")  # a number with something after it is a faulty value, not a name
_MAX_HEADER_ROWS = 4


class Matrix(NamedTuple):
    values: np.ndarray
    names: tuple[list[str] | None, list[str] | None] = (None, None)  # of the rows and of the columns
    time_axis: int | None = None  # if the file itself says so
    tr: float | None = None


def read_text_matrix(path: str) -> Matrix:
    cells, lines, blank_lines = read_rows(path, ragged=False)
    if len(cells) < 2 or len(cells[0]) < 2:
        raise InputError(
            f"{path}: holds no table of volumes × regions. Check its separator, and that it was saved whole."
        )
    if gaps := [line for line in blank_lines if lines[0] < line < lines[-1]]:
        raise InputError(
            f"{path}: line {gaps[0]} has only empty cells. Delete it, or write n/a in each if it is a censored volume."
        )

    header, n_above = _header(cells)
    cells, lines = cells[n_above:], lines[n_above:]
    if header and set(cells[0][1:]) == {"-"}:
        raise InputError(
            f"{path}: line {lines[0]} has only dashes. Delete it, or write n/a if it is a censored volume."
        )
    row_names, time_axis, n_leading = None, None, 0
    while n_leading < min(2, len(cells[0]) - 2):
        column = [row[n_leading] for row in cells]
        heading = column_key(header[n_leading]) if header else None
        if heading not in _INDEX_HEADINGS and not _is_labels(column, [row[-1] for row in cells], strict=True):
            break
        row_names, n_leading = column, n_leading + 1
        time_axis = 0 if heading in _TIME_HEADINGS else time_axis
    values = to_numbers([row[n_leading:] for row in cells] if n_leading else cells, path, lines)
    n_columns = values.shape[1] - (values.shape[1] > 2 and _is_steady(values[:, -1]))  # a last column may count too
    values, names = values[:, :n_columns], (row_names, header and header[n_leading:][:n_columns])
    worded = [axis for axis in (0, 1) if not all(map(_GENERIC.fullmatch, names[axis] or []))]
    return Matrix(values, names, 1 - worded[0] if time_axis is None and len(worded) == 1 else time_axis)


def _header(cells: list[list[str]]) -> tuple[list[str] | None, int]:
    """The headings, and the rows that they take: pandas writes one for each level, and one for the index's name."""
    below = [cell for row in cells[_MAX_HEADER_ROWS:][:5] or cells[1:] for cell in row[1:]]
    rows = []
    for row in cells[: min(_MAX_HEADER_ROWS, len(cells) - 1)]:
        if not _is_labels(row[1:], below):
            break
        rows.append(row)
    while len(rows) > 1 and len(set(rows[-1][1:])) == 1:  # one word throughout is a faulty volume
        rows.pop()
    if len(rows) < 2:
        return (rows[0] if rows else None), len(rows)
    index_name, *rest = cells[len(rows)]
    names_index = not (any(rest) or is_number(index_name))
    distinct = [row for row in rows if len(set(row[1:])) == len(row[1:])]
    worded = [row for row in distinct if not all(map(is_number, row[1:]))]
    header = (worded or distinct or [["_".join(levels) for levels in zip(*rows, strict=True)]])[-1]
    return (["", *header[1:]], len(rows) + 1) if names_index else (header, len(rows))


def _is_labels(cells: list[str], data: list[str], strict: bool = False) -> bool:
    """Whether a first row or column labels the data: words, a steady count, or whole numbers among fractions.

    With ``strict``, whole numbers must also rise.
    """
    known = [cell for cell in cells if not is_missing(cell)]
    if sum(not (is_number(cell) or is_grouped(cell) or _MEASUREMENT.match(cell)) for cell in known) > len(known) / 2:
        return True
    if len(known) < len(cells):
        return False
    if not strict:  # numbered regions may stand beside a named signal
        cells = [cell for cell in cells if is_number(cell) or not cell[0].isalpha()]
    if not all(map(is_number, cells)):
        return False
    if _is_steady(numbers := np.array(list(map(to_number, cells)))):
        return True
    ids = (
        all(map(str.isdigit, cells))
        and len(set(cells)) == len(cells)
        and (not strict or bool((np.diff(numbers) > 0).all()))
    )
    fractions = [cell for cell in data if is_number(cell) and not cell.lstrip("-").isdigit()]
    return ids and len(fractions) > 0.8 * sum(map(is_number, data))


def _is_steady(numbers: np.ndarray) -> bool:
    steps = np.diff(numbers)
    return bool(len(steps) > 3 and steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-3, atol=0))
