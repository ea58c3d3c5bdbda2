"""The participants table: a column's value for each run, and for each person."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from dfnc_nipype.core.words import count, listing
from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.ids import People, matching_labels
from dfnc_nipype.io.cells import is_missing
from dfnc_nipype.io.tables import Table, read_tables
from dfnc_nipype.statistics.id_column import identify
from dfnc_nipype.statistics.options import TableOptions
from dfnc_nipype.statistics.values import Reading, Value, read_values

_SESSION_COLUMNS = ("session_id", "session", "ses", "ses_id", "session_label", "session_number")
# These are sessions only where somebody has several rows.
_VISIT_COLUMNS = ("visit", "visit_id", "eventname", "timepoint", "time_point", "wave")

Scan = tuple[str, str | None]  # a run's participant_id and session


@dataclass(frozen=True)
class Column:
    """A column's values: floats, or the names of levels. NaN is a missing one."""

    path: str
    name: str
    by_run: pd.Series  # in the order of the runs, and with their index
    people: list[str]  # each run's participant_id
    notes: list[str]  # for the report: what was merged, or taken from another session

    def by_person(self) -> pd.Series:
        """The value of each person who has one. It is refused if a person's sessions have different ones."""
        values = self.by_run.set_axis(self.people).dropna()
        if (differs := values.groupby(level=0, sort=False).nunique() > 1).any():
            person = differs.idxmax()
            raise InputError(
                f"{self.path}: the sessions of {person} have different values of {self.name}"
                f" ({listing(map(str, values[person].unique()))}), and this test takes one for each person. Choose a"
                " session with --session-label."
            )
        return values[~values.index.duplicated()]


@dataclass(frozen=True)
class Participants:
    """The table, matched to some runs. Only the columns that are asked for are interpreted, or refused."""

    table: Table
    na_values: Sequence[str]
    index: pd.Index  # of the runs
    scans: list[Scan]  # of each run
    rows_of_person: dict[str, list[int]]  # for those who are listed
    rows_of_scan: dict[Scan, list[int]]
    session_column: int | None

    def column(self, name: str, categorical: bool = False) -> Column:
        """Numbers if its cells are and it is not ``categorical``, else levels.

        A run takes the value of its session's row. In a column that differs within nobody, a run without one takes
        that of the person's other analysed sessions; or, if it is a level such as a sex, of any of their rows.
        """
        place = self.table.find(name)
        cells, listed = self.table.columns[place], [row for rows in self.rows_of_person.values() for row in rows]
        reading = read_values(self.table, place, listed, categorical, self.na_values)
        values = {scan: self._value(scan, rows, place, reading) for scan, rows in self.rows_of_scan.items()}
        lent = self._lent(values, place, reading)
        values |= lent
        if all(value is None for value in values.values()) and any(cells[row] in reading.values for row in listed):
            raise InputError(
                f"{self.table.path}: {name} has values only for sessions that are not analysed ({self._sessions()})."
                " Give them in rows of the runs' sessions; or, if they hold for all sessions, remove the column of"
                f" sessions or pass --categorical {name} for codes."
            )
        notes = _merged(name, (cells[row] for row in listed), reading)
        if borrowers := list(dict.fromkeys(person for person, _ in lent)):
            notes.append(
                f"For {count(len(borrowers), 'person', 'people')}, {name} was taken from the row of another session:"
                f" {listing(borrowers)}."
            )
        by_run = pd.Series([values[scan] for scan in self.scans], self.index, object if reading.are_levels else float)
        return Column(self.table.path, name, by_run, [person for person, _ in self.scans], notes)

    def _value(self, scan: Scan, rows: list[int], place: int, reading: Reading) -> Value | None:
        """What some rows agree on."""
        table, cells = self.table, self.table.columns[place]
        found: dict[Value, int] = {}
        for row in rows:
            if fault := reading.faults.get(cell := cells[row]):
                raise InputError(
                    f"{table.path}: {table.where(row)}, column {table.headings[place]}: {cell!r} for {scan[0]} {fault}."
                )
            if cell in reading.values:
                found.setdefault(reading.values[cell], row)
        if len(found) > 1:
            remedy = "Keep one row for each person, or add a column called session that matches the runs' sessions."
            if self.session_column is not None:
                remedy = f"Keep one row for each person and session ({self._sessions()})."
            raise InputError(
                f"{table.path}: {scan[0]} is listed twice, with different values of {table.keys[place]}, on"
                f" {listing(map(table.where, found.values()))}. {remedy}"
            )
        is_partial = found and not reading.are_levels and any(cells[row] not in reading.values for row in rows)
        if is_partial and scan[1] and self.session_column is None:
            raise InputError(
                f"{table.path}: {scan[0]} has {table.keys[place]} in only some of their rows, and no column says which"
                " session a row is of. Call that column session, or keep one row for each person."
            )
        return next(iter(found), None)

    def _lent(self, values: dict[Scan, Value | None], place: int, reading: Reading) -> dict[Scan, Value]:
        cells = self.table.columns[place]
        for rows in self.rows_of_person.values():
            if len({reading.values[cells[row]] for row in rows if cells[row] in reading.values}) > 1:
                return {}
        known = {person: value for (person, _), value in values.items() if value is not None}
        lent = {}
        for scan in (scan for scan, value in values.items() if value is None):
            value = known.get(scan[0])
            if value is None and reading.are_levels:
                value = self._value(scan, self.rows_of_person.get(scan[0], []), place, reading)
            if value is not None:
                lent[scan] = value
        return lent

    def _sessions(self) -> str:
        place = self.session_column or 0
        theirs = listing(filter(None, dict.fromkeys(self.table.columns[place])))
        ours = listing(sorted({session for _, session in self.scans if session})) or "no sessions"
        return f"its column {self.table.headings[place]} has {theirs}; the runs have {ours}"


def read_participants(options: TableOptions, runs: pd.DataFrame) -> Participants:
    """For runs with a ``participant_id`` and perhaps a ``session``."""
    if not os.path.lexists(path := options.participants_file or "participants.tsv"):
        raise InputError(
            f"{path}: file not found. Put participants.tsv in INPUT, or name the table with --participants."
        )
    sessions = [None if pd.isna(label) else str(label) for label in runs.get("session", [None] * len(runs))]
    scans: list[Scan] = list(zip(runs["participant_id"], sessions, strict=True))
    people = People(person.removeprefix("sub-") for person, _ in scans)
    table, owners = identify(read_tables(path), people, options.id_column)
    rows_of_person: dict[str, list[int]] = {}
    for row, label in owners.items():
        rows_of_person.setdefault(f"sub-{label}", []).append(row)
    place, rows = _rows_of_scans(table, rows_of_person, scans)
    return Participants(table, options.na_values, runs.index, scans, rows_of_person, rows, place)


def _rows_of_scans(
    table: Table, rows_of_person: dict[str, list[int]], scans: list[Scan]
) -> tuple[int | None, dict[Scan, list[int]]]:
    """By the first column of sessions that names any of the runs', else by the first; and that column's place."""
    all_rows = {scan: rows_of_person.get(scan[0], []) for scan in scans}
    sessions: dict[str, set[str]] = {}
    for person, session in all_rows:
        sessions.setdefault(person, set()).update(filter(None, [session]))

    def is_about(cell: str, person: str, session: str | None) -> bool:
        """A row that names no session is about them all."""
        return session is None or is_missing(cell) or session in matching_labels("ses", cell, sessions[person])

    has_repeats = any(len(rows) > 1 for rows in rows_of_person.values())
    unmatched = []
    for name in filter(table.has, _SESSION_COLUMNS + _VISIT_COLUMNS if has_repeats else _SESSION_COLUMNS):
        cells = table.columns[place := table.find(name)]
        found = {scan: [row for row in rows if is_about(cells[row], *scan)] for scan, rows in all_rows.items()}
        if any(not is_missing(cells[row]) for rows in found.values() for row in rows):
            return place, found
        unmatched.append((place, found))
    return unmatched[0] if unmatched else (None, all_rows)


def _merged(name: str, cells: Iterable[str], reading: Reading) -> list[str]:
    spellings: dict[Value, list[str]] = {}
    for cell in sorted(set(cells)) if reading.are_levels else []:
        if (level := reading.values.get(cell, cell)) != cell:
            spellings.setdefault(level, []).append(repr(cell))
    merges = [f"{listing(others, len(others))} as {level!r}" for level, others in spellings.items()]
    return [f"Spellings of one level were merged in {name}: {'; '.join(merges)}."] if merges else []
