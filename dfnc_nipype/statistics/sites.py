"""Where each run was scanned, by the participants table."""

import os

import pandas as pd

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.cells import is_missing
from dfnc_nipype.io.tables import column_key
from dfnc_nipype.statistics.options import TableOptions
from dfnc_nipype.statistics.participants import Column, Participants, read_participants

SITE_COLUMNS = (
    "site", "site_id", "siteid", "site_id_l", "site_name", "scan_site", "centre", "center", "scanner", "scanner_id",
)  # fmt: skip


def read_sites(options: TableOptions, runs: pd.DataFrame, contrast: str = "") -> Column | None:
    """The site of each of ``runs``, or NaN; None if the table has no such column besides the contrast."""
    if not os.path.lexists(path := options.participants_file or ""):
        return None
    participants = read_participants(options, runs)
    found = {name: participants.column(name, categorical=True) for name in filter(participants.table.has, SITE_COLUMNS)}
    columns = pd.DataFrame({name: column.by_run.to_numpy() for name, column in found.items()})
    if (key := column_key(contrast)) in found:
        # A column that settles the contrast, as a scanner does its site, is another name for it.
        tested = columns.pop(key)
        columns = columns[[name for name in columns if tested.groupby(columns[name]).nunique().max() > 1]]
    if columns.dropna(how="all").empty:
        return None
    names = [" / ".join(dict.fromkeys(filter(None, row))) or None for row in columns.fillna("").to_numpy()]
    _require_rows(participants, names)
    notes = [note for column in found.values() for note in column.notes]
    return Column(path, "site", pd.Series(names, runs.index, object), runs["participant_id"].tolist(), notes)


def _require_rows(participants: Participants, sites: list[str | None]) -> None:
    """Where people change site, another session's row does not tell a run's."""
    table = participants.table
    columns = [table.columns[table.find(name)] for name in filter(table.has, SITE_COLUMNS)]
    for (person, session), site in zip(participants.scans, sites, strict=True):
        if site is None and not participants.rows_of_scan[person, session]:
            rows = participants.rows_of_person.get(person, [])
            if not all(is_missing(column[row]) for column in columns for row in rows):
                raise InputError(
                    f"{table.path}: gives several sites for one person, but has no row for {person}_ses-{session}."
                    " Add it."
                )
