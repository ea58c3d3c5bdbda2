"""OUTPUT's tables: TSV with n/a, and a sidecar that describes each column."""

import csv
import io
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from dfnc_nipype.io.columns import describe
from dfnc_nipype.io.files import Place, StrPath, write_json, write_text
from dfnc_nipype.io.model import LEVEL_COLUMNS
from dfnc_nipype.io.names import RUN_ENTITIES

_TEXT_COLUMNS = (
    "participant_id", *RUN_ENTITIES.values(), "name", "network", "parent", "source", "site", "top_site",
    *LEVEL_COLUMNS, "region", "region_a", "region_b", "network_a", "network_b",
)  # fmt: skip


def write_table(
    place: Place, name: str, table: pd.DataFrame, columns: Mapping[str, str], about: Mapping[str, Any] | None = None
) -> str:
    """Write ``name``.tsv, and a sidecar that holds ``about`` and describes each column by ``columns``."""
    sidecar = {column: {"Description": describe(column, columns)} for column in table.columns}
    write_json(place(f"{name}.json"), sidecar | dict(about or {}))
    table = table.rename(columns=as_text).apply(
        lambda column: column.map(as_text) if column.dtype.kind == "O" else column
    )
    text = table.to_csv(sep="\t", index=False, na_rep="n/a", float_format="%.8g", lineterminator="\n")
    return write_text(place(f"{name}.tsv"), text)


def write_matrix(
    place: Place,
    name: str,
    matrix: Any,
    columns: list[str],
    about: Mapping[str, Any],
    text: str,
    labelled: bool = False,
) -> str:
    """Write numbers under region names, and beside them too if ``labelled``. Several times as fast as pandas."""
    names = [_cell(column) for column in columns]
    template = "\t".join(["%.9g"] * len(columns))
    rows = [(template % tuple(row)).replace("nan", "n/a") for row in matrix.tolist()]
    sidecar = {column: {"Description": text} for column in columns}
    if labelled:
        rows, names = [f"{label}\t{row}" for label, row in zip(names, rows, strict=True)], ["name", *names]
        sidecar["name"] = {"Description": describe("name", {})}
    write_json(place(f"{name}.json"), sidecar | dict(about))
    return write_text(place(f"{name}.tsv"), "\n".join(["\t".join(names), *rows, ""]))


def read_table(path: StrPath) -> pd.DataFrame:
    """A table that ``write_table`` wrote. Labels stay text, with their leading zeros."""
    text = dict.fromkeys(_TEXT_COLUMNS, str)
    return pd.read_csv(path, sep="\t", na_values="n/a", keep_default_na=False, dtype=text)


def as_text(value: Any) -> Any:
    """Users' text on one line, and with a quote before it if a spreadsheet would run it as a formula."""
    if not isinstance(value, str):
        return value
    value = re.sub(r"[\t\r\n]+", " ", value)
    return "'" + value if re.match(r"[=@]|[-+].*[(!|]", value) else value


def _cell(text: str) -> str:
    stream = io.StringIO()
    csv.writer(stream, delimiter="\t", lineterminator="").writerow([as_text(text)])
    return stream.getvalue()
