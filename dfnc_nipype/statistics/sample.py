"""Whom the tests are of: the columns that a command names, with a row for each person or each of their sessions."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from dfnc_nipype.core.words import listing
from dfnc_nipype.errors import InputError
from dfnc_nipype.io.tables import column_key
from dfnc_nipype.statistics.options import ContrastOptions
from dfnc_nipype.statistics.sites import SITE_COLUMNS
from dfnc_nipype.statistics.terms import Names, Term, read_references

PERSON = "Person"  # no column's key has a capital
_MAX_CODES = 10


@dataclass(frozen=True)
class Sample:
    """Columns go by their keys. Runs are pooled unless the model tells them apart."""

    path: str
    values: pd.DataFrame  # ``PERSON`` and the named columns: floats, or categories with the reference first
    members: list[np.ndarray]  # each row's places among the runs
    terms: list[Term]
    covariates: list[str]
    blocks: str | None
    clusters: str | None
    entities: list[str]  # those of the runs that tell a person's rows apart
    pooled: list[str]  # those that are ignored, though runs differ in them
    left_out: list[tuple[str, str]]  # a person, and why they or some of their runs are
    notes: list[str]
    named: list[str]  # the table's columns in --covariates, also those that a contrast holds

    @cached_property
    def changing(self) -> set[str]:
        """The columns that differ between somebody's rows."""
        return _changing(self.values)

    def is_changing_score(self, keys: Collection[str]) -> bool:
        """Whether a term changes within people through the table's columns alone."""
        changing = self.changing.intersection(keys)
        return bool(changing) and changing.isdisjoint(self.entities)

    def changes_along(self, keys: Collection[str]) -> set[str]:
        """The columns of a term along which a person's change may depend on their traits, as on age or site."""
        changing = self.changing.intersection(keys)
        return changing.intersection(self.entities) or (changing if len(changing) < len(keys) else set())

    def altering(self, keys: Collection[str]) -> list[str]:
        """The covariates on which a term's change may depend, unless a contrast already asks whether it does."""
        along = self.changes_along(keys)
        return [key for key in self.named if along and not any({key, *along} <= set(one.keys) for one in self.terms)]

    def labels(self, key: str | None) -> np.ndarray:
        """A column's values as numbers from 0. Without one, all rows are alike."""
        return pd.factorize(self.values[key], sort=True)[0] if key else np.zeros(len(self.values), int)


def read_sample(options: ContrastOptions, runs: pd.DataFrame) -> Sample:
    """For runs with ``participant_id`` and their entities."""
    runs = runs.reset_index(drop=True)
    names = Names(options, runs)
    terms = names.terms()
    blocks, clusters = (names.column(name) if name else None for name in (options.blocks, options.clusters))
    # Harmonised sites still differ by the kept effects' errors, so people are compared within them.
    sites = [names.key(options.harmonise)] if options.harmonise else []
    covariates = list(dict.fromkeys([*map(names.key, options.covariates), *sites]))
    for term in terms:
        if len(term.keys) == 1 and term.keys[0] in (*covariates, blocks):
            raise InputError(
                f"{names.path}: {term.text} is both the contrast and a covariate or block, so it is confounded with"
                " itself. Name it once."
            )
    tested = list(dict.fromkeys(key for term in terms for key in term.keys))
    named = [key for key in covariates if key not in (blocks, *names.entities)]
    covariates = [key for key in covariates if key not in (*tested, blocks)]
    codes = {*map(column_key, options.categorical), *SITE_COLUMNS, *sites, blocks, clusters}

    values, notes = pd.DataFrame({PERSON: runs["participant_id"]}), []
    for key in filter(None, dict.fromkeys([*tested, *covariates, blocks, clusters])):
        if key in names.entities:
            values[key] = runs[key]
        else:
            column = names.table.column(names.given[key], key in codes or column_key(names.given[key]) in codes)
            values[key] = column.by_run
            notes += column.notes
    left_out = _incomplete(values, runs, names)
    values = values.dropna()
    _require_one_each(values, blocks, "--blocks", names.path)
    _require_one_each(values, clusters, "--clusters", names.path)

    entities = [key for key in names.entities if key in values]
    if _changing(values) - set(entities) and "session" not in entities:
        values["session"], entities = runs["session"].fillna("n/a"), ["session", *entities]
    rows = values.groupby([*(values[key] for key in entities), pd.factorize(values[PERSON])[0]]).ngroup()
    order = np.argsort(rows.to_numpy(), kind="stable")
    members = np.split(values.index.to_numpy()[order], np.flatnonzero(np.diff(rows.to_numpy()[order])) + 1)
    used = runs.loc[values.index]
    pooled = [key for key in ("session", "task") if key in used and key not in entities and used[key].nunique() > 1]

    values = values.loc[[own[0] for own in members if len(own)]].reset_index(drop=True)
    notes += _codes_as_slopes(values, [*tested, *covariates])
    for key in values.columns[1:]:
        values[key] = _typed(values[key], key in tested)
    for key, level in read_references(options, names, values[tested]).items():
        others = values[key].cat.categories.drop(level)
        values[key] = values[key].cat.reorder_categories([level, *others])
    return Sample(
        names.path, values, members, terms, covariates, blocks, clusters, entities, pooled, left_out, notes, named
    )


def is_number(values: pd.Series) -> bool:
    return values.dtype.kind == "f"


def n_levels(values: pd.Series) -> int:
    """A number has none."""
    return 0 if is_number(values) else values.nunique()


def _changing(values: pd.DataFrame) -> set[str]:
    most = values.groupby(PERSON).nunique().max()
    return set(most.index[most > 1])


def _require_one_each(values: pd.DataFrame, key: str | None, flag: str, path: str) -> None:
    if key and (counts := values.groupby(PERSON)[key].nunique()).max() > 1:
        raise InputError(
            f"{path}: the sessions of {counts.idxmax()} have different values of {key}, and {flag} takes one for each"
            " person. Correct it, or name it in --covariates instead."
        )


def _typed(values: pd.Series, is_tested: bool) -> pd.Series:
    """Levels in order. A tested number with two values is two levels."""
    if is_number(values) and not (is_tested and values.nunique() == 2):
        return values
    levels = values.astype(pd.CategoricalDtype(sorted(set(values))))
    return levels.cat.rename_categories("{:.15g}".format) if is_number(values) else levels


def _incomplete(values: pd.DataFrame, runs: pd.DataFrame, names: Names) -> list[tuple[str, str]]:
    lacking = values.isna()
    lacks_any, reasons = lacking.any(axis=1), []
    stays = set(values[PERSON][~lacks_any])
    sessions = runs.get("session", pd.Series(np.nan, runs.index))
    for person, session, lacks in zip(
        values[PERSON][lacks_any], sessions[lacks_any], lacking[lacks_any].to_numpy(), strict=True
    ):
        absent = values.columns[lacks]
        reason = f"no value for {', '.join(absent)}"
        if set(absent) - set(names.entities) and person not in names.table.rows_of_person:
            reason = f"not listed in {os.path.basename(names.path)}"
        if person in stays:
            reason = f"some runs: {reason}" if pd.isna(session) else f"session {session}: {reason}"
        reasons.append((person, reason))
    return list(dict.fromkeys(reasons))


def _codes_as_slopes(values: pd.DataFrame, keys: Iterable[str]) -> list[str]:
    notes = []
    for key in (key for key in keys if is_number(values[key])):
        found, n_given = np.unique(values[key]), len(values[[PERSON, key]].drop_duplicates())
        if 2 < len(found) <= min(_MAX_CODES, n_given / 2) and (found % 1 == 0).all():
            notes.append(
                f"{key} has only the values {listing(map('{:.15g}'.format, found), _MAX_CODES)}, and was fitted as a"
                f" slope. If they are codes for groups, pass --categorical {key}."
            )
    return notes
