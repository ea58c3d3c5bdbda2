"""What a table's cells say: a number, nothing, or something with two readings."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from statistics import median

import numpy as np

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.files import StrPath

MISSING = frozenset({"", "n/a", "na", "nan", "#n/a", "null", "none", "-", "."})
SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])", re.IGNORECASE)
_NUMBER = re.compile(r"[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf)", re.IGNORECASE)
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}(([., '’_])\d{3})(\2\d{3})*((?!\2)[.,]\d+)?")  # 1,010 or 1 010,5
_WHOLE = re.compile(r"[-+−]?\d+")
_LONG_CODES = (99, 99.9, 99.99, 555, 666, 777, 888, 997, 998, 999, 999.9, 999.99, 7777, 8888, 9998, 9999, 99999, 999999)
_CODES = frozenset({-1, -9, -77, -88, *_LONG_CODES, *(-code for code in _LONG_CODES)})
_HALFWAY = 1000**0.5  # between a number's two readings, as a ratio


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING


def is_grouped(cell: str) -> bool:
    """Whether it is written as a number with separators of thousands would be."""
    return _GROUPED.fullmatch(cell) is not None


def to_number(cell: str) -> float:
    """Of a cell that ``is_number``, with either decimal mark."""
    return float(cell.replace(",", ".").replace("−", "-"))


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that some number shows to be decimal ones, as 0,125 and 20.5 do and 1,010 does not."""
    marks: set[str] = set()
    for cell in cells:
        for mark in ".,":
            if mark in cell and mark not in marks and is_number(cell) and not is_grouped(cell):
                marks.add(mark)
    return marks


def unclear_numbers(cells: Collection[str], usual_marks: Collection[str]) -> dict[str, str]:
    """Those among like cells that cannot be read for certain, each with the reason and the way out.

    ``usual_marks`` are taken for decimal ones where the cells themselves do not tell.
    """
    unclear: dict[str, str] = {}
    shown = decimal_marks(cells)
    largest_whole = max((abs(to_number(cell)) for cell in cells if _WHOLE.fullmatch(cell)), default=0)
    for mark in ".,":
        marked = [cell for cell in cells if mark in cell and is_number(cell)]
        if not marked or mark in shown:
            continue
        typical = median(abs(to_number(cell)) for cell in marked)
        if shown or mark not in usual_marks or _suggests_thousands(largest_whole, typical):
            unclear |= {cell: _two_readings(cell) for cell in marked}
    if len(shown) == 2:
        mixed = "has a decimal comma, where others have a point. Use one decimal mark"
        unclear |= {cell: mixed for cell in cells if "," in cell and is_number(cell)}
    grouped = "may be one number or several. Write it without separators of thousands"
    return unclear | {cell: grouped for cell in cells if is_grouped(cell) and not is_number(cell)}


def missing_codes(values: Collection[float]) -> set[float]:
    """The usual codes for a missing value that are among ``values``, and plainly unlike the others."""
    others, codes = [value for value in values if value not in _CODES], set()
    for code in sorted(_CODES.intersection(values), key=abs):
        if _stands_apart(code, min(others), max(others)) if others else code != -1:
            codes.add(code)
        else:
            others.append(code)
    return codes


def to_numbers(cells: Sequence[Sequence[str]], path: StrPath, lines: Sequence[int] | None = None) -> np.ndarray:
    """Cells as numbers, with NaN for missing ones. Those with two readings, and codes for missing, are refused."""

    def refusal(row: int, column: int, fault: str) -> InputError:
        where = f"line {lines[row]}, value {column + 1}: " if lines else ""
        return InputError(f"{path}: {where}{cells[row][column]!r} {fault}.")

    def refuse_any(faults: dict[str, str]) -> None:
        for row, own in enumerate(cells if faults else []):
            for column, cell in enumerate(own):
                if cell in faults:
                    raise refusal(row, column, faults[cell])

    if (values := _plain_numbers(cells)) is None or _may_hold_thousands(values):
        distinct = set(chain.from_iterable(cells))
        # Where every number has the mark, the other reading would only change the unit.
        has_whole = any(_WHOLE.fullmatch(cell) and to_number(cell) for cell in distinct)
        words = (cell for cell in distinct if not (is_number(cell) or is_missing(cell)))
        faults = dict.fromkeys(words, "is no number. Write plain numbers, and n/a for missing ones")
        refuse_any(faults | unclear_numbers(distinct, "." if has_whole else ".,"))
        values = np.array([[np.nan if is_missing(cell) else to_number(cell) for cell in row] for row in cells])
    if (code := _extreme_code(values)) is not None:
        row, column = np.argwhere(values == code)[0]
        raise refusal(row, column, "looks like a code for a missing value. Write n/a in its place")
    return values


def _plain_numbers(cells: Sequence[Sequence[str]]) -> np.ndarray | None:
    """The quick way, for numbers and missing values with one decimal mark that is beyond doubt."""
    with suppress(ValueError):
        return np.array(cells, float)
    has_comma = any("," in cell and is_number(cell) and not is_grouped(cell) for row in cells for cell in row)
    if has_comma and any("." in cell and cell != "." for row in cells for cell in row):
        return None
    mark, values = "," if has_comma else ".", np.empty((len(cells), len(cells[0])))
    with suppress(ValueError):
        for index, row in enumerate(cells):
            values[index] = ["nan" if is_missing(cell) else cell.replace(mark, ".").replace("−", "-") for cell in row]
        return values
    return None


def _may_hold_thousands(values: np.ndarray) -> bool:
    """Whether 1.010 may stand beside 990. No number so written lies between 0 and 1."""
    sizes = np.abs(values[np.isfinite(values)])
    whole = sizes == np.rint(sizes)
    if whole.all() or (fractions := sizes[~whole]).min() < 1:
        return False
    return _suggests_thousands(sizes[whole].max(initial=0), fractions.min())


def _suggests_thousands(largest_whole: float, marked: float) -> bool:
    return largest_whole >= 100 and largest_whole > _HALFWAY * marked


def _two_readings(cell: str) -> str:
    whole, decimal = re.sub("[.,]", "", cell), cell.replace(",", ".")
    return f"may be {whole} or {decimal}. Write it without a separator of thousands, or with a fourth decimal"


def _extreme_code(values: np.ndarray) -> float | None:
    """Among whole numbers, which may be the ids of labels, only a negative code counts. -99 may be a coordinate."""
    if not values.size or not _CODES.intersection([np.fmin.reduce(values, None), np.fmax.reduce(values, None)]):
        return None
    distinct = np.unique(values[np.isfinite(values)]).tolist()
    others = [value for value in distinct if value not in _CODES]
    is_measured = not all(value.is_integer() for value in others)
    codes = [code for code in missing_codes(distinct) if others and abs(code) > 100 and (code < 0 or is_measured)]
    return min(codes, default=None)


def _stands_apart(code: float, low: float, high: float) -> bool:
    gap, span = max(low - code, code - high), high - low
    if code < 0 <= low:
        return code < -9 or gap > max(span / 3, 5)
    return gap > span and (abs(code) > 2 * max(-low, high) or 0 < code < low / 10) and abs(code) > 9
