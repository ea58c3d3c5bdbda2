"""From the sample to the questions that its contrasts ask, each with its matrices. What cannot answer is refused.

All contrasts are terms of one model. A term that changes between a person's rows is tested within people, with a mean
for each person, so that who missed a session does not matter. Any other is tested between people.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dfnc_nipype.core.words import listing
from dfnc_nipype.errors import InputError
from dfnc_nipype.io.model import Question
from dfnc_nipype.statistics.linear_model import Design
from dfnc_nipype.statistics.matrices import Keys, between_and_within, crossed, pairwise, term_columns
from dfnc_nipype.statistics.options import ContrastOptions
from dfnc_nipype.statistics.questions import describe
from dfnc_nipype.statistics.refusals import check_answers, check_covariates, check_levels
from dfnc_nipype.statistics.sample import PERSON, Sample, is_number, n_levels, read_sample
from dfnc_nipype.statistics.terms import Term


@dataclass(frozen=True)
class Planned:
    question: Question
    design: Design  # without the automatic covariates
    values: pd.DataFrame  # the term's columns in the design's rows, as they are compared
    along: np.ndarray  # where people's changes are compared, the columns that those changes are along


@dataclass(frozen=True)
class Plan:
    sample: Sample
    tests: list[Planned]
    left_out: list[tuple[str, str]]  # a person, and why they or some of their runs are


def plan_tests(options: ContrastOptions, runs: pd.DataFrame) -> Plan:
    """For runs with ``participant_id`` and their entities."""
    sample = read_sample(options, runs)
    for term in sample.terms:
        check_levels(sample, term, sample.values)
    check_covariates(sample)
    tests = [test for term in sample.terms for test in _tests_of(sample, term)]
    people, reason = sample.values[PERSON], f"has only one {listing(sample.entities, last='or')}"
    if len(sample.entities) == 1 and n_levels(sample.values[sample.entities[0]]) == 2:
        reason = f"lacks one {sample.entities[0]} of the pair"
    unused = people.drop(np.concatenate([test.design.rows for test in tests]))
    return Plan(sample, tests, sample.left_out + [(person, reason) for person in unused])


def _tests_of(sample: Sample, term: Term) -> list[Planned]:
    """A score that changes asks two questions, whose answers can differ. It is enough that one can be answered."""
    changing = [key for key in term.keys if key in sample.changing]
    strata = [bool(changing)]
    if sample.is_changing_score(term.keys) and all(_sets_people_apart(sample, key) for key in changing):
        strata.append(False)
    tests, refusals = [], []
    for within in strata:
        try:
            tests.append(_plan(sample, term, within))
        except InputError as error:
            refusals.append(error)
    if not tests:
        raise refusals[0]
    return tests


def _sets_people_apart(sample: Sample, key: str) -> bool:
    """Not if everybody has the same values in some order, as in a crossover, but for the sessions that they missed."""
    own = sample.values[key] if is_number(sample.values[key]) else pd.Series(sample.labels(key))
    people = own.groupby(sample.values[PERSON]).agg(["size", "mean"])
    usual = people[people["size"] == people["size"][people["size"] > 1].mode().max()]
    return bool(np.ptp(usual["mean"]) > 1e-9 * np.ptp(own))


def _plan(sample: Sample, term: Term, within: bool) -> Planned:
    people = sample.labels(PERSON)
    rows = np.flatnonzero(np.bincount(people)[people] > within)
    people, values = people[rows], sample.values.iloc[rows].apply(_without_unused_levels)
    check_levels(sample, term, values)
    columns = term_columns(values, [*(one.keys for one in sample.terms), *((key,) for key in sample.covariates)])
    along_keys = sample.changes_along(term.keys) if within else set()
    along = np.hstack([np.empty((len(rows), 0)), *(own for keys, own in columns.items() if set(keys) <= along_keys)])
    tested, nuisance = _split(sample, term, columns, people, within)
    for key in sample.altering(term.keys) if within else ():
        means = between_and_within(columns[key,], people)[0]
        nuisance.append(crossed(means, along, people))

    sizes = [n_levels(values[key]) for key in term.keys]
    _, weights = pairwise(sizes)
    interacting = dict.fromkeys(key for one in sample.terms if set(term.keys) <= set(one.keys) for key in one.keys)
    own = _as_compared(sample, values[list(interacting)], people, within)
    by_block = along if len(along_keys) < len(term.keys) else along[:, :0]  # where people's changes are compared
    design = Design(
        rows=rows,
        tested=tested,
        nuisance=np.hstack([tested[:, :0], *nuisance]),
        people=people,
        clusters=sample.labels(sample.clusters or PERSON)[rows],
        blocks=sample.labels(sample.blocks)[rows],
        by_block=by_block if within else np.ones((len(rows), 1)),
        occasions=_cells(values[sample.entities]),
        cells=_cells(own),
        within=within,
        comparisons=weights if len(weights) > 1 else None,
        continuous=0 in sizes,
        # Cohen's dz is in standard deviations of a difference.
        spread=2 ** (len(set(term.keys) & sample.changing) / 2) if within else 1.0,
    )
    check_answers(sample, term, design, values)
    return Planned(describe(sample, term, design, values), design, own[list(term.keys)], by_block)


def _split(
    sample: Sample, term: Term, columns: dict[Keys, np.ndarray], people: np.ndarray, within: bool
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The tested columns, and the others. Between people, a changing score is their mean and the departures from it."""
    parts, departures = dict(columns), []
    for keys, own in columns.items():
        if not within and sample.is_changing_score(keys):
            parts[keys], departure = between_and_within(own, people)
            departures.append(departure)
    return parts.pop(term.keys), [*parts.values(), *departures]


def _as_compared(sample: Sample, values: pd.DataFrame, people: np.ndarray, within: bool) -> pd.DataFrame:
    """A changing score is a person's mean, or within people the departure from it."""
    compared = values.copy()
    for key in (key for key in values if key in sample.changing and is_number(values[key])):
        means = values[key].groupby(people).transform("mean")
        compared[key] = values[key] - means if within else means
    return compared


def _cells(values: pd.DataFrame) -> np.ndarray:
    """A label for each combination of levels, with numbers in thirds."""
    labels = np.zeros(len(values), int)
    for _, own in values.items():
        codes = (3 * own.rank(pct=True) - 1e-9).astype(int) if is_number(own) else own.cat.codes
        labels = labels * (int(codes.max()) + 1) + codes.to_numpy()
    return labels


def _without_unused_levels(values: pd.Series) -> pd.Series:
    return values.cat.remove_unused_categories() if isinstance(values.dtype, pd.CategoricalDtype) else values
