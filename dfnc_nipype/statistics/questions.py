"""What a test asks, in the terms that the tables and the report use."""

import pandas as pd

from dfnc_nipype.io.model import Comparison, Question, Variable
from dfnc_nipype.statistics.linear_model import Design
from dfnc_nipype.statistics.matrices import pairwise
from dfnc_nipype.statistics.sample import Sample, is_number
from dfnc_nipype.statistics.terms import Term


def describe(sample: Sample, term: Term, design: Design, values: pd.DataFrame) -> Question:
    """``values`` are the design's rows of the sample."""
    variables = [_variable(sample, name, values[key]) for name, key in zip(term.names, term.keys, strict=True)]
    scope = None
    if sample.is_changing_score(term.keys):
        scope = "within" if design.within else "between"
    ending = f", {scope} people" if scope else ""
    comparisons = _comparisons(term, variables, ending)
    label = comparisons[0].label
    if len(comparisons) > 1:
        what = "interaction" if len(variables) > 1 else f"difference among {len(variables[0].levels)} levels"
        kind, label = "levels", f"{term.text}: any {what}{ending}"
    elif len(variables) > 1:
        kind = "interaction"
    elif design.continuous:
        kind = "slope"
    else:
        kind = "paired" if design.within else "difference"
    higher = [one for one in sample.terms if set(term.keys) < set(one.keys)]
    beside = {key: name for one in higher for key, name in zip(one.keys, one.names, strict=True)}
    return Question(
        label=label,
        name=term.text,
        kind=kind,
        levels=variables[0].levels if len(variables) == 1 else [],
        variables=variables,
        comparisons=comparisons,
        within=design.within,
        scope=scope,
        averaged_over=[_variable(sample, beside[key], values[key]) for key in beside if key not in term.keys],
        rows_by=sample.entities,
        pooled=sample.pooled,
        n_people=len(set(design.people)),
        n_clusters=len(set(design.clusters)) if sample.clusters else None,
        given=_allowed_for(sample, term, design),
    )


def _variable(sample: Sample, name: str, values: pd.Series) -> Variable:
    levels = [] if is_number(values) else list(values.cat.categories)
    return Variable(name=name, levels=levels, is_entity=values.name in sample.entities)


def _comparisons(term: Term, variables: list[Variable], ending: str) -> list[Comparison]:
    comparisons = []
    for pairs in pairwise([len(one.levels) for one in variables])[0]:
        levels = [[one.levels[place] for place in pair or ()] for one, pair in zip(variables, pairs, strict=True)]
        difference = "({1} - {0})" if len(variables) > 1 else "{1} - {0}"
        parts = [difference.format(*pair) if pair else "slope" for pair in levels]
        comparisons.append(Comparison(label=f"{term.text}: {' × '.join(parts)}{ending}", levels=levels))
    return comparisons


def _allowed_for(sample: Sample, term: Term, design: Design) -> list[str]:
    """The user's columns. Within people, one that never changes matters only if it may alter their change."""
    terms, covariates = sample.terms, sample.covariates
    if design.within:
        terms = [one for one in terms if set(one.keys) & sample.changing]
        covariates = [*sample.altering(term.keys), *(key for key in covariates if key in sample.changing)]
    others = [key for one in terms for key in one.keys if key not in term.keys]
    blocks = [sample.blocks] if sample.blocks and design.by_block.size else []
    return list(dict.fromkeys([*others, *covariates, *blocks]))
