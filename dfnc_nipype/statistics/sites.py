"""Where each run was scanned, by the participants table."""

import os

import pandas as pd

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.tables import column_key
from dfnc_nipype.statistics.design import SITE_COLUMNS
from dfnc_nipype.statistics.participants import person_column, read_participants

_SESSION_COLUMNS = ("session_id", "session", "ses", "visit")


def read_sites(participants_file: str | None, runs: pd.DataFrame, contrast: str = "") -> pd.Series | None:
    """The site of each of ``runs``, or NaN; None if the table has no such column besides the contrast."""
    if not os.path.lexists(path := participants_file or ""):
        return None
    table = read_participants(path, set(runs["participant_id"]))
    if not (names := [name for name in SITE_COLUMNS if name in table]):
        return None
    table, rows = _split_movers(table, names, runs, path)
    columns = pd.DataFrame({name: person_column(table, name, path, categorical=True) for name in names})
    if (key := column_key(contrast)) in names:
        # A column that settles the contrast, as a scanner does its site, is another name for it.
        tested = columns.pop(key)
        columns = columns[[name for name in columns if tested.groupby(columns[name]).nunique().max() > 1]]
    if (columns := columns.dropna(how="all")).empty:
        return None
    return rows.map(columns.apply(lambda row: " / ".join(dict.fromkeys(row.dropna())), axis=1))


def _split_movers(
    table: pd.DataFrame, names: list[str], runs: pd.DataFrame, path: str
) -> tuple[pd.DataFrame, pd.Series]:
    """The table with a row of its own for each session of those who change site; and each run's row."""
    people = runs["participant_id"]
    column = next((name for name in _SESSION_COLUMNS if name in table), None)
    moves = table[names].map(str.casefold, na_action="ignore").groupby(level=0).nunique().max(axis=1) > 1
    if not moves.any():
        return table, people
    if not column or "session" not in runs:
        raise InputError(
            f"{path}: {moves.idxmax()} is listed with different values of {' or '.join(names)}, which tests allow for."
            " Add a column called session that matches the runs' sessions, or keep one row for each person."
        )

    def row(person: str, session: object) -> str:
        label = str(session).casefold().removeprefix("ses-")
        return f"{person}_ses-{int(label) if label.isdecimal() else label}" if moves.get(person) else person

    table = table.set_axis(list(map(row, table.index, table[column])))
    rows = pd.Series(list(map(row, people, runs["session"])), runs.index)
    if len(unlisted := rows[(rows != people) & ~rows.isin(table.index)]):
        raise InputError(f"{path}: gives several sites for one person, but has no row for {unlisted.iloc[0]}. Add it.")
    return table, rows
