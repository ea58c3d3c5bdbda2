"""The table of --nodes."""

import re
from typing import Any

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.cells import is_missing, is_number, to_numbers
from dfnc_nipype.io.files import StrPath
from dfnc_nipype.io.label_tables import (
    NAME_COLUMNS,
    NETWORK_COLUMNS,
    gift_domains,
    listed_numbers,
    network_in_name,
    read_labels,
    read_networks,
)
from dfnc_nipype.io.tables import column_key, first_column, read_columns, read_lines, read_rows

Row = dict[str, Any]
_INDEX_COLUMNS = ("index", "component", "ic", "id", "label_id", "roi_id", "region_id", "number", "no")
_HEADINGS = {*_INDEX_COLUMNS, *NAME_COLUMNS, *NETWORK_COLUMNS, "column", *"xyz"}


def read_nodes(path: StrPath) -> list[Row]:
    """A row a region, in the table's order, with what it has of these:

    ``name``, ``index`` and ``column``, which say which region it is; ``network``, ``x``, ``y`` and ``z``.
    """
    rows = _listed(path) or _with_header(path)
    if not rows:
        raise InputError(f"{path}: lists no region. Give a row for each.")
    networks = ({"network": network_in_name(row.get("name", ""))} | row for row in rows)
    return [{key: value for key, value in row.items() if not is_missing(str(value))} for row in networks]


def _listed(path: StrPath) -> list[Row]:
    """GIFT's domains; a bare list of numbers, as NeuroMark 3.0's tables are; or one of names. Else nothing."""
    if numbers := listed_numbers(path):
        return [{"index": number} for number in numbers]
    domains = gift_domains(path)
    if len({row["network"] for row in domains.values()}) < len(domains):
        return [row | {"index": number} for number, row in domains.items()]
    lines = [line for line in (line.strip(' \t,;"') for line in read_lines(path)) if line and line[0] != "#"]
    one_column = not any(re.search(r"[\t,;|]", line) for line in lines)
    if one_column and lines and column_key(lines[0]) in NAME_COLUMNS:  # whose spaces part no cells
        return [{"name": line} for line in lines[1:]]
    if any(_HEADINGS.issuperset(map(column_key, words)) for line in lines[:3] for words in (line.split(), [line])):
        return []
    if all(re.match(r"\d+\s+[^\d\s]", line) for line in lines):
        return [row | {"index": label} for label, row in read_labels(path).items()]
    return [{"name": line} for line in lines] if one_column else []


def _with_header(path: StrPath) -> list[Row]:
    table = read_columns(path)
    counts = {heading: _numbers(cells) for heading, cells in table.items()}
    words = {heading: cells for heading, cells in table.items() if not all(map(is_number, cells))}
    names = first_column(words, NAME_COLUMNS) or first_column(table, NAME_COLUMNS)
    columns: dict[str, Any] = {"name": names, "network": read_networks(table)}
    others = [heading for heading in NAME_COLUMNS if heading in table and table[heading] is not names]
    for key, headings in (("index", [*_INDEX_COLUMNS, *others]), ("column", ["column"])):
        columns[key] = next((counts[heading] for heading in headings if counts.get(heading)), None)
        for heading in (heading for heading in headings if heading in table and not columns[key]):
            if any(map(is_number, table[heading])):
                odd = next(cell for cell in table[heading] if not _numbers([cell]))
                raise InputError(
                    f"{path}: its {heading} is a whole number in some rows, and {odd!r} in one. Correct it."
                )
    if {"x", "y", "z"} <= table.keys():
        columns |= dict(zip("xyz", to_numbers([table[axis] for axis in "xyz"], path).tolist(), strict=True))
    columns = {key: values for key, values in columns.items() if values is not None}
    if not columns:
        lines = read_rows(path).cells
        if len(lines[0]) > 1:
            raise InputError(f"{path}: no column is called name, index, network, or x, y and z. Add such a header.")
        return [{"name": cell} for (cell,) in lines]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _numbers(cells: list[str]) -> list[int]:
    """If all are whole numbers, perhaps after one word as in IC12; else nothing."""
    matches = [re.fullmatch(r"([^\d.,+-]*)(\d+)(?:[.,]0+)?", cell) for cell in cells]
    return [int(match[2]) for match in matches if match] if len({match and match[1] for match in matches}) == 1 else []
