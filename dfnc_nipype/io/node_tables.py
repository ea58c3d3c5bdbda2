"""The table of --nodes."""

from typing import Any

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.files import StrPath
from dfnc_nipype.io.label_tables import NAME_COLUMNS, NETWORK_COLUMNS, gift_domains
from dfnc_nipype.io.tables import first_column, is_missing, read_columns, read_rows, to_numbers


def read_nodes(path: StrPath) -> list[dict[str, Any]]:
    """A row a region, with what it has of ``name``, ``network``, ``x``, ``y`` and ``z``; or GIFT's domains."""
    domains = gift_domains(path)
    if len({row["network"] for row in domains.values()}) < len(domains):  # else it is a plain list, with numbers
        if lacking := set(range(1, len(domains) + 1)) - domains.keys():
            raise InputError(f"{path}: gives component {min(lacking)} no domain. List each component once.")
        return [domains[number] for number in sorted(domains)]
    table = read_columns(path)
    columns: dict[str, Any] = {
        "name": first_column(table, NAME_COLUMNS),
        "network": first_column(table, NETWORK_COLUMNS),
    }
    if {"x", "y", "z"} <= table.keys():
        columns |= dict(zip("xyz", to_numbers([table[axis] for axis in "xyz"], path).tolist(), strict=True))
    columns = {key: values for key, values in columns.items() if values is not None}
    if not columns:
        cells = read_rows(path).cells
        if len(cells[0]) > 1:
            raise InputError(f"{path}: no column is called name, network, or x, y and z. Add a header with those.")
        columns = {"name": [row[0] for row in cells]}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return [{key: value for key, value in row.items() if not is_missing(str(value))} for row in rows]
