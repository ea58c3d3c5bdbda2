"""Reading text tables as people save them."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.files import StrPath, read_text, reading

MISSING = frozenset({"", "n/a", "na", "nan", "#n/a", "null", "none", "-", "."})
_NUMBER = re.compile(r"[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf)", re.IGNORECASE)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])", re.IGNORECASE)
_DELIMITERS = ("\t", ";", "|", ",", " ")


class Rows(NamedTuple):
    cells: list[list[str]]  # of equal length; without titles, comments and empty rows
    lines: list[int]  # each row's line in the file
    blank_lines: list[int]  # lines of separators alone


def read_rows(path: StrPath, ragged: bool = True) -> Rows:
    """A file's cells, whichever separator it uses. With ``ragged``, short rows end in empty cells."""
    text = unicodedata.normalize("NFKC", read_text(path))  # no-break spaces, full-width digits
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text. Save it again as UTF-8.")
    lines = text.split("\n")
    content = [line for line in lines if line.strip(" \t,;|") and not line.startswith(("#", "sep="))]
    if not content:
        raise InputError(f"{path}: the table is empty. Check that it was saved whole.")
    delimiter, width = _layout(content[:: len(content) // 20 + 1])
    with reading(path, "a table", "Check its quotation marks."):
        reader = csv.reader(_prepare(lines, delimiter), delimiter=delimiter, skipinitialspace=True)
        numbered = [(reader.line_num, list(map(str.strip, row))) for row in reader]
    blank = [line for line, row in numbered if len(row) > 1 and not any(row)]
    numbered = _without_titles([(line, row) for line, row in numbered if any(row)], width)

    for line, row in numbered:
        if any(row[width:]) or (len(row) < width - (not numbered[-1][1][-1]) and not ragged):
            raise InputError(f"{path}: line {line} has {len(row)} cells, where others have {width}. Correct that line.")
    cells = [row if len(row) == width else (row + [""] * width)[:width] for _, row in numbered]
    filled = [column for column in range(width) if any(row[column] for row in cells)]
    if filled and (filled[0] or filled[-1] < width - 1):
        cells = [row[filled[0] : filled[-1] + 1] for row in cells]
    return Rows(cells, [line for line, _ in numbered], blank)


def read_columns(path: StrPath) -> dict[str, list[str]]:
    """A table with a header, by column, under names made plain by ``column_key``."""
    header, *rows = read_rows(path).cells
    keys = [column_key(name) for name in header]
    if twice := [name for name, count in Counter(keys).items() if name and count > 1]:
        raise InputError(f"{path}: two columns are called {twice[0]}. Rename one.")
    return {key: [row[column] for row in rows if row != header] for column, key in enumerate(keys)}


def column_key(name: str) -> str:
    """A column's name without regard to case and punctuation."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def first_column(table: dict[str, list[str]], names: Iterable[str]) -> list[str] | None:
    return next((table[name] for name in names if name in table), None)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING


def to_numbers(cells: Sequence[Sequence[str]], path: StrPath, lines: Sequence[int] | None = None) -> np.ndarray:
    """Cells as numbers, with NaN for missing ones. A comma is a decimal mark if no cell has a point."""
    try:
        return np.array(cells, float)
    except ValueError:
        pass
    mark = "." if any("." in cell and is_number(cell) for row in cells for cell in row) else ","
    values = np.full((len(cells), len(cells[0])), np.nan)
    for index, row in enumerate(cells):
        try:
            values[index] = ["nan" if is_missing(cell) else cell.replace(mark, ".").replace("−", "-") for cell in row]
        except ValueError as error:
            where = f"line {lines[index]}: " if lines else ""
            raise InputError(f"{path}: {where}{error}. Write plain numbers, and n/a for missing ones.") from None
    return values


def _prepare(lines: Iterable[str], delimiter: str) -> Iterable[str]:
    for line in lines:
        if line.startswith("sep="):
            line = ""
        yield (" ".join(line.split()) if delimiter == " " else line) + "\n"


def _layout(lines: Sequence[str]) -> tuple[str, int]:
    """The first separator that gives most lines the same number of cells, and that number."""
    words = lines[-1].split()
    # Numbers with decimal commas, set apart by spaces.
    spaced = "\t" not in lines[-1] and len(words) > 1 and all(is_number(word) and word[-1] != "," for word in words)
    for delimiter in (" ",) if spaced else _DELIMITERS:
        widths = [len(next(csv.reader(_prepare([line[:100_000]], delimiter), delimiter=delimiter))) for line in lines]
        if sum(width > 1 for width in widths) > len(widths) / 2:
            whole = (
                len(row)
                for line in _prepare(lines, delimiter)
                for row in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
            )
            return delimiter, max(Counter(whole).items(), key=lambda item: item[::-1])[0]
    return "\t", 1


def _without_titles(rows: list[tuple[int, list[str]]], width: int) -> list[tuple[int, list[str]]]:
    """Drop comments, and lines of prose above the table. AFNI and NumPy write their header as a comment."""

    def is_comment(row: list[str]) -> bool:
        first = row[0]
        return first[:1] == "#" and not (
            _SPREADSHEET_ERROR.fullmatch(first) or (first == "#" and len(row) == width > 2)
        )

    def is_title(row: list[str]) -> bool:
        filled = [cell for cell in row if cell]
        return not all(map(is_number, filled)) and (
            len(filled) < min(width, 2) or not width - 1 <= len(row) <= width + 1
        )

    start = next((index for index, (_, row) in enumerate(rows) if not (is_comment(row) or is_title(row))), 0)
    body = [(line, row) for line, row in rows[start:] if not is_comment(row)]
    if start and is_comment(rows[start - 1][1]) and all(is_number(cell) or is_missing(cell) for cell in body[0][1][2:]):
        line, row = rows[start - 1]
        header = [cell.lstrip("# ") for cell in row if cell != "#"]
        if len(header) == width and (width > 2 or is_number(body[0][1][-1])):
            body.insert(0, (line, header))
    if len(body) > 1 and len(body[0][1]) == width - 1 and body[1][1][-1] and not all(map(is_number, body[0][1])):
        body[0][1].insert(0, "")  # R leaves out the heading of its row names
    return body
