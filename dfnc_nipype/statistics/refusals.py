"""Designs that cannot answer, each refused with its cause."""

from itertools import product
from math import prod

import numpy as np
import pandas as pd

from dfnc_nipype.core.words import count, listing
from dfnc_nipype.errors import InputError
from dfnc_nipype.statistics.linear_model import Design, RobustModel
from dfnc_nipype.statistics.sample import PERSON, Sample, is_number, n_levels
from dfnc_nipype.statistics.terms import Term

_MAX_TESTED_COLUMNS = 60
_MAX_COVARIATE_LEVELS = 300


def check_covariates(sample: Sample) -> None:
    for key in sample.covariates:
        if (size := n_levels(sample.values[key])) > _MAX_COVARIATE_LEVELS:
            raise InputError(
                f"{sample.path}: the covariate {key} has {size:,} levels. Name it in --blocks to compare people"
                " within them, or in --clusters if they are families."
            )


def check_levels(sample: Sample, term: Term, values: pd.DataFrame) -> None:
    who = f"{count(values[PERSON].nunique(), 'person', 'people')} with complete data"
    if len(values) < len(sample.values):
        who += f" and more than one {listing(sample.entities, last='or')}"
    for name, key in zip(term.names, term.keys, strict=True):
        if (n_values := values[key].nunique()) < 2:
            raise InputError(
                f"{sample.path}: {name} has {n_values} distinct values among the {who}. A contrast needs two."
            )
    factors = [key for key in term.keys if not is_number(values[key])]
    if (n_columns := prod(n_levels(values[key]) - 1 for key in factors)) > _MAX_TESTED_COLUMNS:
        raise InputError(
            f"{sample.path}: {term.text} has too many levels to test: it takes {n_columns:,} coefficients, and the most"
            f" is {_MAX_TESTED_COLUMNS}. Merge some levels."
        )
    if len(factors) > 1:
        present = set(values[factors].drop_duplicates().itertuples(index=False, name=None))
        for cell in product(*(values[key].cat.categories for key in factors)):
            if cell not in present:
                raise InputError(
                    f"{sample.path}: none of the {who} has {_cell_words(factors, cell)}, and {term.text} needs every"
                    " combination. Merge or leave out a level, or test the columns singly."
                )


def check_answers(sample: Sample, term: Term, design: Design, values: pd.DataFrame) -> None:
    model, n_people = RobustModel(design), len(set(design.people))
    if model.estimable:
        return
    if model.confounded and n_people > 2:
        others = [one.text for one in sample.terms if one != term] + sample.covariates
        others += [sample.blocks] if sample.blocks and design.by_block.size else []
        cause = listing(others) or ("who has which sessions" if design.within else "its lower terms")
        remedy = "Drop a covariate, a --contrast or --blocks."
        if design.within and not others:
            remedy = "For a crossover's carry-over, test a column that gives each person's order."
        raise InputError(
            f"{sample.path}: {term.text} is confounded with {cause}, so its effect cannot be told apart. {remedy}"
        )
    unit, who = "people", f"{n_people} people with complete data"
    if sample.clusters:
        unit, who = "clusters", f"{who}, in {count(model.n_clusters, 'cluster')} by {sample.clusters},"
    lonely = ""
    if factors := [key for key in term.keys if not is_number(values[key])]:
        sizes = values.groupby(factors, observed=True)[sample.clusters or PERSON].nunique()
        if sizes.min() < 2:
            lonely = f" Only one has {_cell_words(factors, tuple(np.ravel(sizes.idxmin())))}."
    raise InputError(
        f"{sample.path}: the {who} are too few to test {term.text}. Each level needs two {unit}, and the whole two"
        f" more than it has levels and covariates.{lonely}"
    )


def _cell_words(keys: list[str], levels: tuple[str, ...]) -> str:
    return listing(f"{key} {level}" for key, level in zip(keys, levels, strict=True))
