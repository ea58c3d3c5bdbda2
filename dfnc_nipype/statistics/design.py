"""From the participants table to the design of a test."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.names import RUN_ENTITIES
from dfnc_nipype.io.tables import column_key
from dfnc_nipype.statistics.options import ContrastOptions
from dfnc_nipype.statistics.participants import read_participants
from dfnc_nipype.statistics.sites import SITE_COLUMNS


@dataclass(frozen=True)
class Plan:
    """Who is tested, and how. ``values`` has a row for each of them, and the contrast first unless it is paired."""

    values: pd.DataFrame
    left_out: dict[str, str]
    levels: list[str]  # of the contrast; empty if it is continuous
    entity: str | None  # the column of the metrics that a paired contrast compares
    blocks: str | None
    name: str
    notes: list[str]  # on how the participants table was read

    @property
    def kind(self) -> str:
        """``paired``, ``difference`` of two levels, ``levels`` if there are more, or ``slope``."""
        if self.entity:
            return "paired"
        return {0: "slope", 2: "difference"}.get(len(self.levels), "levels")

    @property
    def covariates(self) -> list[str]:
        return list(self.values.columns if self.entity else self.values.columns[1:])

    @property
    def label(self) -> str:
        if len(self.levels) == 2:
            return f"{self.name}: {self.levels[1]} - {self.levels[0]}"
        return f"{self.name}: any difference among {len(self.levels)} levels" if self.levels else f"{self.name}: slope"

    def design(self, more: Sequence[np.ndarray] = ()) -> Any:
        """The matrices. ``more`` holds further covariates: for a paired contrast, differences between its levels."""
        from dfnc_nipype.statistics.linear_model import Design  # scipy.stats is slow to import

        columns = [_numeric(self.values[name]) for name in self.values]
        ones = np.ones((len(self.values), 1))
        tested, nuisance = (
            (ones, [column - column.mean(axis=0) for column in columns])
            if self.entity
            else (columns[0], [ones, *columns[1:]])
        )
        blocks = pd.factorize(self.values[self.blocks])[0] if self.blocks else np.zeros(len(ones), int)
        more = [column if self.entity else column - column.mean(axis=0) for column in more]
        return Design(tested, np.hstack([ones[:, :0], *nuisance, *more]), blocks, bool(self.entity), not self.levels)


def paired_entity(contrast: str | None, runs: pd.DataFrame) -> str | None:
    """The column of the runs that a contrast names, if it names one."""
    key = column_key(contrast or "").removesuffix("_id")
    entity = RUN_ENTITIES.get(key, key)
    return entity if entity in RUN_ENTITIES.values() and entity in runs else None


def plan_test(options: ContrastOptions, runs: pd.DataFrame) -> Plan:
    """The test for runs with ``participant_id`` and their entities. A design that cannot answer is refused."""
    from dfnc_nipype.statistics.linear_model import RobustModel

    contrast, path = str(options.contrast), options.participants_file or "participants.tsv"
    people = list(dict.fromkeys(runs["participant_id"]))
    entity, levels, left_out = _pairing(contrast, runs)
    names = list(
        {
            column_key(name): name
            for name in ([] if entity else [contrast]) + [*options.covariates, options.blocks]
            if name
        }.values()
    )
    if column_key(contrast) in map(column_key, [*options.covariates, options.blocks or ""]):
        raise InputError(
            f"{path}: {contrast} is both the contrast and a covariate or block, so it is confounded with itself. Name"
            " it once."
        )
    values, notes = pd.DataFrame(index=people), []
    if names:
        table = read_participants(options, runs)
        codes = set(map(column_key, [*options.categorical, options.blocks or "", *SITE_COLUMNS]))
        for name in names:
            column = table.column(name, column_key(name) in codes)
            values[column_key(name)] = column.by_person()
            notes += column.notes
        for person, row in values[values.isna().any(axis=1)].iterrows():
            absent = ", ".join(row.index[row.isna()])
            left_out[person] = (
                f"no value for {absent}"
                if person in table.rows_of_person
                else f"not listed in {os.path.basename(path)}"
            )
    values = values.drop(list(left_out))
    if not entity:
        tested = values.iloc[:, 0]
        if tested.nunique() < 2:
            raise InputError(
                f"{path}: {contrast} has {tested.nunique()} distinct values among the {len(values)} people with"
                " complete data. A contrast needs two."
            )
        if tested.nunique() == 2 and tested.dtype.kind == "f":
            levels = [f"{value:g}" for value in sorted(set(tested))]
            values[values.columns[0]] = (tested == tested.max()) * 1.0
        elif tested.dtype.kind != "f":
            levels = sorted(set(tested))
    plan = Plan(values, left_out, levels, entity, options.blocks and column_key(options.blocks), contrast, notes)
    model = RobustModel(plan.design(), np.arange(len(values))) if len(values) > 2 else None
    if model and model.confounded:
        others = names if entity else names[1:]
        raise InputError(
            f"{path}: {contrast} is confounded with {', '.join(others)}, so its effect cannot be told"
            " apart. Drop a covariate or --blocks."
        )
    if not (model and model.estimable):
        raise InputError(
            f"{path}: the {len(values)} people with complete data are too few to test {contrast}. Each level needs two"
            " people, and the whole two more than it has levels and covariates."
        )
    return plan


def _pairing(contrast: str, runs: pd.DataFrame) -> tuple[str | None, list[str], dict[str, str]]:
    """The run entity that the contrast names, its two levels, and the people who lack one."""
    if not (entity := paired_entity(contrast, runs)):
        return None, [], {}
    levels = sorted(runs[entity].dropna().unique())
    if len(levels) != 2:
        raise InputError(
            f"--contrast {contrast}: a paired test needs two levels, and the runs have {', '.join(levels)}. Select two,"
            " as with --session-label or --task-id."
        )
    counts = runs.groupby("participant_id")[entity].nunique()
    return entity, levels, dict.fromkeys(counts.index[counts < 2], f"lacks one {entity} of the pair")


def _numeric(values: pd.Series) -> np.ndarray:
    if values.dtype.kind == "f":
        return (values - values.mean()).to_numpy()[:, None]
    return pd.get_dummies(values, drop_first=True).to_numpy(float)
