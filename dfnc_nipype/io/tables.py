"""Reading tables as people save them: as text with any separator, or as a workbook."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from dfnc_nipype.core.words import listing
from dfnc_nipype.errors import InputError, suggest
from dfnc_nipype.io.cells import SPREADSHEET_ERROR, decimal_marks, is_missing, is_number
from dfnc_nipype.io.files import StrPath, read_text, reading
from dfnc_nipype.io.workbooks import Sheet, is_workbook, read_workbook

_DELIMITERS = ("\t", ";", "|", ",", " ")
_NO_ROWS = ("sep=", "```")
_QUOTED = re.compile(r'(?<![^\s,;|])"[^"]*+(?:""[^"]*+)*+"')
_NOT_RAISED = re.compile(r"[^²³¹\u2070-\u209f\u2460-\u24ff]+")  # a footnote's mark must not become a digit

_Numbered = list[tuple[int, list[str]]]


class Rows(NamedTuple):
    cells: list[list[str]]  # of equal length; without titles, comments and empty rows
    lines: list[int]  # each row's line in the file
    blank_lines: list[int]  # lines of separators alone


@dataclass(frozen=True)
class Table:
    """The rows below a header, by column."""

    path: str
    headings: list[str]
    columns: list[list[str]]
    lines: list[int]
    delimiter: str  # empty for a workbook

    @cached_property
    def keys(self) -> list[str]:
        return list(map(column_key, self.headings))

    @cached_property
    def decimal_marks(self) -> set[str]:
        """Those of the table as a whole. Semicolons are written where a point may part thousands."""
        shown = decimal_marks(chain.from_iterable(self.columns))
        return {"."} if len(shown) == 2 or not (shown or self.delimiter == ";") else shown

    def has(self, name: str) -> bool:
        return bool(key := column_key(name)) and key in self.keys

    def lacks(self, name: str) -> InputError:
        known = listing(filter(None, self.keys), 40)
        return InputError(f"{self.path}: has no column {name}.{suggest(column_key(name), self.keys)} It has {known}.")

    def find(self, name: str) -> int:
        """The place of the column that a user names: by its very heading, or else by ``column_key``."""
        if not self.has(name):
            raise self.lacks(name)
        key = column_key(name)
        alike = [place for place, other in enumerate(self.keys) if other == key]
        places = [place for place in alike if self.headings[place] == name] or alike
        if any(self.columns[place] != self.columns[places[0]] for place in places):
            raise InputError(f"{self.path}: two columns are called {key}. Rename one.")
        return places[0]

    def below(self, row: int) -> "Table":
        """With one of its rows as the header."""
        columns, lines = [column[row + 1 :] for column in self.columns], self.lines[row + 1 :]
        return Table(self.path, [column[row] for column in self.columns], columns, lines, self.delimiter)

    def where(self, row: int) -> str:
        return f"{'line' if self.delimiter else 'row'} {self.lines[row]}"


def read_rows(path: StrPath, ragged: bool = True) -> Rows:
    """A file's cells, whichever separator it uses. With ``ragged``, short rows end in empty cells."""
    if is_workbook(path):
        (sheet,) = _sheets(path, only_one=True).values()
        return _sheet_rows(sheet, path)
    return _text_rows(path, _DELIMITERS if ragged else ())[0]


def read_lines(path: StrPath) -> list[str]:
    """For lists that are no table. A workbook's cells are joined by tabs."""
    return ["\t".join(row) for row in read_rows(path).cells] if is_workbook(path) else read_text(path).splitlines()


def read_tables(path: StrPath, only_one: bool = False) -> dict[str, Table]:
    """The table of each of a workbook's sheets, by name; or a text file's one."""
    if is_workbook(path):
        return {name: _table(path, _sheet_rows(sheet, path), "") for name, sheet in _sheets(path, only_one).items()}
    # Between spaces, nothing shows which of a short row's cells is the empty one.
    return {"": _table(path, *_text_rows(path, [delimiter for delimiter in _DELIMITERS if delimiter != " "]))}


def read_columns(path: StrPath) -> dict[str, list[str]]:
    """A table with a header, by column, under names made plain by ``column_key``."""
    (table,) = read_tables(path, only_one=True).values()
    if twice := [name for name, count in Counter(table.keys).items() if name and count > 1]:
        raise InputError(f"{path}: two columns are called {twice[0]}. Rename one.")
    return dict(zip(table.keys, table.columns, strict=True))


def column_key(name: str) -> str:
    """A column's name without regard to case and punctuation."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def first_column(table: dict[str, list[str]], names: Iterable[str]) -> list[str] | None:
    return next((table[name] for name in names if name in table), None)


def _table(path: StrPath, rows: Rows, delimiter: str) -> Table:
    header = rows.cells[0]
    keys, body = list(map(column_key, header)), []
    headings = set(keys)
    for index, row in enumerate(rows.cells):
        if column_key(row[0]) not in headings or sorted(map(column_key, row)) != sorted(keys):
            body.append(index)
        elif list(map(column_key, row)) != keys:
            raise InputError(f"{path}: line {rows.lines[index]} repeats the header in another order. Use one order.")
    columns = [list(column[1:]) for column in zip(header, *(rows.cells[index] for index in body), strict=True)]
    return Table(str(path), header, columns, [rows.lines[index] for index in body], delimiter)


def _sheets(path: StrPath, only_one: bool) -> dict[str, Sheet]:
    if not (sheets := read_workbook(path)):
        raise _empty(path)
    if only_one and len(sheets) > 1:
        raise InputError(f"{path}: has the sheets {listing(sheets)}. Hide or delete all but the one that is meant.")
    return sheets


def _sheet_rows(sheet: Sheet, path: StrPath) -> Rows:
    numbered = [(line, [_plain(cell).strip() for cell in row]) for line, row in sheet.items()]
    blank = [line for line in range(1, max(sheet)) if line not in sheet]
    # Empty margins would hide that a table has one column.
    margin = min(next((place for place, cell in enumerate(row) if cell), 0) for _, row in numbered)
    numbered = [(line, row[margin:]) for line, row in numbered]
    width = len(numbered[0][1])
    return _trimmed(_without_titles(numbered, width), width, blank, path)


def _text_rows(path: StrPath, may_be_ragged: Sequence[str]) -> tuple[Rows, str]:
    """The rows and their separator. Rows may be short if that is one of ``may_be_ragged``."""
    text = _plain(read_text(path))
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text. Save it again as UTF-8.")
    lines = text.split("\n")
    joined = _QUOTED.sub(lambda cell: cell[0].replace("\n", " "), text).split("\n") if '"' in text else lines
    content = [line for line in joined if line.strip(" \t,;|") and not line.startswith(("#", *_NO_ROWS))]
    if not content:
        raise _empty(path)
    with reading(path, "a table", "Check its quotation marks."):
        delimiter, width = _layout(content[:: len(content) // 20 + 1])
        numbered = _split(list(_prepare(lines, delimiter)), delimiter, width, path)
    blank = [line for line, row in numbered if len(row) > 1 and not any(row)]
    numbered = _without_titles([(line, row) for line, row in numbered if any(row)], width)
    for line, row in numbered:
        if any(row[width:]) or (len(row) < width - (not numbered[-1][1][-1]) and delimiter not in may_be_ragged):
            raise InputError(f"{path}: line {line} has {len(row)} cells, where others have {width}. Correct that line.")
    if delimiter == ",":
        _refuse_split_numbers(numbered, path)
    return _trimmed(numbered, width, blank, path), delimiter


def _refuse_split_numbers(numbered: _Numbered, path: StrPath) -> None:
    """An unquoted 1,010 moves the cells after it, which goes unseen where the last of them is empty."""
    if not any(len(row) == len(numbered[0][1]) for _, row in numbered[1:]):
        return
    for line, row in numbered:
        if len(row) > len(numbered[0][1]) and (split := re.search(r"(?<![^,])-?\d+,\d+(?![^,])", ",".join(row[1:]))):
            raise InputError(
                f"{path}: line {line} has more cells than the first line, so {split[0]} may be one number. Write it"
                " without the comma, or remove the commas that end the line."
            )


def _split(lines: list[str], delimiter: str, width: int, path: StrPath) -> _Numbered:
    """Each row with its first line. A quoted cell may span lines, as long as those are not rows themselves."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows: _Numbered = []

    def unclosed(start: int) -> InputError:
        place = len(next(csv.reader([lines[start][:100_000]], delimiter=delimiter, skipinitialspace=True))) - 1
        header = next((row for _, row in rows if len(row) == width and all(row[1:])), [])
        column = header[place] if place < len(header) and not is_number(header[place]) else ""
        return InputError(
            f"{path}: line {start + 1}, column {column or place + 1}: a quotation mark opens there, and swallows the"
            " rows below. Close or remove it."
        )

    start = 0
    try:
        for row in reader:
            if len(own := [line for line in lines[start : reader.line_num] if not line.isspace()]) > 1:
                never_closed = reader.line_num == len(lines) and row[-1].endswith("\n")
                n_full = sum(line.count(delimiter) >= width - 1 for line in own)
                is_misshapen = len(row) != width and any("\n" in cell and delimiter in cell for cell in row)
                if never_closed or n_full > 1 or is_misshapen:
                    raise unclosed(start)
            rows.append((start + 1, list(map(str.strip, row))))
            start = reader.line_num
    except csv.Error:
        if reader.line_num > start + 1:  # the cell has outgrown the parser's limit
            raise unclosed(start) from None
        raise
    return rows


def _trimmed(numbered: _Numbered, width: int, blank: list[int], path: StrPath) -> Rows:
    """Rows of one length, without empty columns at the sides."""
    if not numbered:
        raise _empty(path)
    cells = [row if len(row) == width else (row + [""] * width)[:width] for _, row in numbered]
    filled = [column for column in range(width) if any(row[column] for row in cells)]
    if filled and (filled[0] or filled[-1] < width - 1):
        cells = [row[filled[0] : filled[-1] + 1] for row in cells]
    return Rows(cells, [line for line, _ in numbered], blank)


def _empty(path: StrPath) -> InputError:
    return InputError(f"{path}: the table is empty. Check that it was saved whole.")


def _plain(text: str) -> str:
    """Without no-break spaces and full-width digits."""
    return text if text.isascii() else _NOT_RAISED.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)


def _prepare(lines: Iterable[str], delimiter: str) -> Iterable[str]:
    for line in lines:
        if line.startswith(_NO_ROWS):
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


def _without_titles(rows: _Numbered, width: int) -> _Numbered:
    """Drop comments, and lines of prose above the table. AFNI and NumPy write their header as a comment."""

    def is_comment(row: list[str]) -> bool:
        first = row[0]
        return first[:1] == "#" and not (SPREADSHEET_ERROR.fullmatch(first) or (first == "#" and len(row) == width > 2))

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
