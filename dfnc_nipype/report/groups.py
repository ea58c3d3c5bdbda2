"""The groups that a contrast compares, as the tables and the figures name them."""

from collections.abc import Collection
from functools import partial

import pandas as pd

from dfnc_nipype.io.model import LEVEL_COLUMNS, Contrast, Variable
from dfnc_nipype.io.output_tables import as_text

EVERYBODY = "All"


def level_name(variable: Variable, level: str) -> str:
    return f"{variable.name} {level}" if variable.is_entity or not level[:1].isalpha() else level


def variables(contrast: Contrast) -> dict[str, Variable]:
    """By their columns in ``statistics_values.tsv``."""
    return dict(zip(LEVEL_COLUMNS, contrast.variables, strict=False))


def factors(contrast: Contrast) -> list[str]:
    """Those of the columns that have levels."""
    return [column for column, variable in variables(contrast).items() if variable.levels]


def rows_of(contrast: Contrast, table: pd.DataFrame) -> pd.DataFrame:
    """Those of the whole term. Before version 0.5 there was one contrast, which not every table named."""
    return table[table["contrast"] == as_text(contrast.label)] if "contrast" in table else table


def groups_by(contrast: Contrast, values: pd.DataFrame, columns: Collection[str]) -> pd.Series:
    """The group of each row of ``statistics_values.tsv``, by some of its level columns.

    A number is cut into thirds, or in an interaction into halves.
    """
    groups = []
    for column in columns:
        if (variable := variables(contrast)[column]).levels:
            levels = pd.Categorical(values[column], list(map(as_text, variable.levels)))
            groups.append(levels.rename_categories(partial(level_name, variable)))
        else:
            numbers, n_parts = values[column].astype(float), 3 if len(contrast.variables) == 1 else 2
            parts = pd.qcut(numbers, n_parts, duplicates="drop", precision=1) if numbers.nunique() > 3 else numbers
            groups.append(pd.Categorical(parts).rename_categories(partial(_range_name, variable)))
    if not groups:
        return pd.Series(EVERYBODY, values.index, "category")
    cells = pd.MultiIndex.from_product([one.categories for one in groups])
    names = [", ".join(cell) for cell in cells]
    codes = cells.get_indexer(pd.MultiIndex.from_arrays(groups))
    return pd.Series(pd.Categorical.from_codes(codes, names).remove_unused_categories(), values.index)


def _range_name(variable: Variable, part: pd.Interval | float) -> str:
    span = f"{part.left:.12g} to {part.right:.12g}" if isinstance(part, pd.Interval) else f"{part:.12g}"
    return f"{variable.name} {span}"
