"""The participants table."""

import os
from collections.abc import Collection

import numpy as np
import pandas as pd

from dfnc_nipype.errors import InputError, suggest
from dfnc_nipype.ingestion.ids import ID_COLUMNS, People, participant_label
from dfnc_nipype.io.tables import column_key, first_column, is_missing, is_number, read_columns, to_numbers


def read_participants(path: str, people: Collection[str]) -> pd.DataFrame:
    """The table as text, with None for missing values, indexed by ``sub-…`` and in the order of ``people``."""
    if not os.path.lexists(path):
        raise InputError(
            f"{path}: file not found. Put participants.tsv in INPUT, or name the table with --participants."
        )
    columns = read_columns(path)
    ids = first_column(columns, [*ID_COLUMNS, *columns]) or []
    found = People(map(participant_label, people)).match(ids, path)
    table = pd.DataFrame(columns, index=[f"sub-{found.get(cell)}" for cell in ids], dtype=object)
    table = table[table.index.isin(people)]
    if table.empty:
        raise InputError(
            f"{path}: lists none of the study's participants, such as {min(people)}. Give their ids in a column called"
            " participant_id."
        )
    # "None" and "-" may be levels, as of a medication.
    return table.map(lambda cell: None if is_missing(cell) and cell.lower() != "none" else cell).astype(object)


def person_column(table: pd.DataFrame, name: str, path: str, categorical: bool) -> pd.Series:
    """One value for each person: numbers, or levels whose letter case does not matter."""
    if (key := column_key(name)) not in table:
        raise InputError(
            f"{path}: has no column {name}.{suggest(key, table.columns)} It has {', '.join(table.columns)}."
        )
    values = table[key].dropna()
    numbers = values.map(is_number).astype(bool)
    if not categorical and numbers.any() and numbers.mean() > 0.5 and not numbers.all():
        person = values.index[~numbers][0]
        raise InputError(
            f"{path}: {name} is a number for most people, but {values[~numbers].iloc[0]!r} for {person}. Write a number"
            f" or n/a, or pass --categorical {name}."
        )
    if len(values) and numbers.all() and not categorical:
        values = pd.Series(to_numbers([values.tolist()], path)[0], values.index)
        if np.isinf(values).any():
            raise InputError(f"{path}: {name} is infinite for {values.abs().idxmax()}. Write a number or n/a.")
    else:
        values = values.groupby(values.map(lambda level: level.casefold().rstrip("."))).transform(
            lambda spellings: spellings.mode()[0]
        )
    if len(clash := values.index[values.groupby(level=0).transform("nunique") > 1]):
        raise InputError(
            f"{path}: {clash[0]} is listed twice, with different values of {name}. Keep one row for each person."
        )
    return values[~values.index.duplicated()]
