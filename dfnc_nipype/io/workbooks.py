"""The cells of an .xlsx workbook, as text."""

import datetime
import re
import warnings
import zipfile
from typing import Any

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.cells import is_grouped
from dfnc_nipype.io.files import MAX_TEXT_BYTES, StrPath, reading

UNCALCULATED = "#UNCALCULATED!"  # stands for a formula without a value, and is refused where the cell is used
_MAX_CELLS = 50_000_000
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell ref=["']([A-Z0-9:]+)""")
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")

Sheet = dict[int, list[str]]  # the rows that hold anything, by their number; of equal length


def is_workbook(path: StrPath) -> bool:
    """Other kinds of workbook are refused."""
    name = str(path).lower()
    if name.endswith((".xls", ".xlsb", ".ods", ".numbers")):
        raise InputError(f"{path}: this kind of workbook cannot be read. Save it as .xlsx or as CSV.")
    return name.endswith((".xlsx", ".xlsm"))


def read_workbook(path: StrPath) -> dict[str, Sheet]:
    """The visible sheets that hold anything, by name."""
    from openpyxl.reader.excel import ExcelReader

    def load(data_only: bool) -> Any:
        reader = ExcelReader(stream, read_only=True, data_only=data_only)
        reader.read()
        return reader

    remedy = "Save it again as .xlsx, without a password, or as CSV."
    with reading(path, "an .xlsx workbook", remedy), open(path, "rb") as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions that it drops
        archive = zipfile.ZipFile(stream)
        if sum(member.file_size for member in archive.infolist()) > MAX_TEXT_BYTES:
            raise InputError(f"{path}: unpacks to over the limit of {MAX_TEXT_BYTES >> 20} MB. Save it as CSV.")
        reader, sheets = load(data_only=True), {}
        parts = {sheet.name: part.target for sheet, part in reader.parser.find_sheets()}
        # Programs that write formulas without computing them set this, and store nothing or 0.
        is_stale = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read(reader.parser.workbook_part_name)) is not None
        for sheet in reader.wb.worksheets:
            if sheet.sheet_state == "visible":
                source = archive.read(parts[sheet.title])
                formulas = _formulas(load(data_only=False).wb[sheet.title]) if _FORMULA.search(source) else set()
                rows = _rectangle(_rows(sheet, formulas, is_stale), path)
                _fill_merged(rows, [found.decode() for found in _MERGED.findall(source)])
                sheets[sheet.title] = rows
    return {name: rows for name, rows in sheets.items() if rows}


def _formulas(sheet: Any) -> set[tuple[int, int]]:
    sheet.reset_dimensions()
    return {(cell.row, cell.column) for row in sheet.rows for cell in row if cell.data_type == "f"}


def _rows(sheet: Any, formulas: set[tuple[int, int]], is_stale: bool) -> Sheet:
    sheet.reset_dimensions()  # some programs state them wrongly
    rows = {}
    for number, cells in enumerate(sheet.rows, 1):
        row = [_text(cell.value) for cell in cells]
        for column, cell in enumerate(cells if formulas else ()):
            is_blank = cell.value is None and cell.data_type != "str"
            if (number, column + 1) in formulas and (is_blank or (is_stale and cell.value == 0)):
                row[column] = UNCALCULATED
        while row and not row[-1]:
            row.pop()
        if row:
            rows[number] = row
    return rows


def _rectangle(rows: Sheet, path: StrPath) -> Sheet:
    width = max(map(len, rows.values()), default=0)
    if width * len(rows) > _MAX_CELLS:
        raise InputError(f"{path}: a sheet spans over {_MAX_CELLS:,} cells. Delete what lies outside the table.")
    return {number: row + [""] * (width - len(row)) for number, row in rows.items()}


def _fill_merged(rows: Sheet, ranges: list[str]) -> None:
    """A cell that is merged downwards holds for each of its rows. One merged sideways, as a title is, stays one."""
    from openpyxl.utils import range_boundaries

    last = max(rows, default=0)
    for left, top, _, bottom in map(range_boundaries, ranges):
        if top in rows and left <= len(rows[top]):
            for number in range(top + 1, min(bottom, last) + 1):
                if number in rows:
                    rows[number][left - 1] = rows[top][left - 1]


def _text(value: Any) -> str:
    if isinstance(value, float):
        text = f"{value:.15g}"  # as many digits as a spreadsheet keeps
        return text + "0" if is_grouped(text) else text  # a stored 1.125 has one reading
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value).strip()
