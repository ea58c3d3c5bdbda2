"""Each measure of a run or a person, with what the tables, the tests and the report say of it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from dfnc_nipype.measures.sequences import Tally, ratio


@dataclass(frozen=True)
class Tested:
    """How a measure is worded, where it is compared between people and between repeats."""

    name: str
    finding: str  # with {} for the state
    unit: str
    spoken_unit: str  # in the findings, where effects are multiplied by ``spoken_scale``
    spoken_scale: float = 1.0
    spoken_more: str = "higher"
    spoken_less: str = "lower"


@dataclass(frozen=True)
class Measure:
    column: str  # with a # for each axis of states that ``compute`` returns
    description: str  # with a {} for each
    compute: Callable[[Tally], np.ndarray]  # NaN for what cannot be known
    tested: Tested | None = None


MEASURES = [
    Measure(
        "occupancy_#",
        "Fraction of the kept time spent in state {}.",
        lambda tally: ratio(tally.seconds, tally.seconds.sum()),
        Tested("occupancy", "occupancy of state {}", "fraction of the time", "percentage points", 100),
    ),
    Measure("n_transitions", "Changes of state between adjacent kept windows.", lambda tally: tally.n_exits),
    Measure(
        "transitions_per_minute",
        "Changes of state per minute of adjacent kept windows.",
        lambda tally: ratio(60 * tally.n_exits, tally.paired_seconds),
        Tested("transition rate", "the transition rate", "transitions per minute", "a minute"),
    ),
    Measure(
        "dwell_time_#",
        "Mean length of a visit to state {}, in seconds, allowing for dropped windows; n/a if it is never visited.",
        lambda tally: ratio(tally.whole_seconds, tally.visits),
        Tested("dwell time", "dwell time in state {}", "s", "s", 1, "longer", "shorter"),
    ),
    Measure(
        "transition_#_#",
        "Probability that a window in state {} is followed by one in state {}; n/a if there is none.",
        lambda tally: ratio(tally.steps, tally.steps.sum(axis=1, keepdims=True)),
    ),
]


def state_measures(tally: Tally) -> dict[str, float]:
    """All measures, by column."""
    values: dict[str, float] = {}
    for measure in MEASURES:
        columns = _columns(measure.column, len(tally.seconds))
        values.update(zip(columns, measure.compute(tally).ravel().tolist(), strict=True))
    return values


def descriptions() -> dict[str, str]:
    return {measure.column: measure.description for measure in MEASURES}


def tested_columns(n_states: int) -> dict[str, Tested]:
    return {
        column: measure.tested
        for measure in MEASURES
        if measure.tested
        for column in _columns(measure.column, n_states)
    }


def tested_names() -> list[str]:
    """For the methods text: those of each state first."""
    ranked = sorted(MEASURES, key=lambda measure: "#" not in measure.column)
    return [measure.tested.name for measure in ranked if measure.tested]


def in_words(column: str, tested: Tested) -> str:
    return tested.finding.format(*re.findall(r"\d+", column))


@cache
def _columns(pattern: str, n_states: int) -> list[str]:
    combinations = product(range(1, n_states + 1), repeat=pattern.count("#"))
    return [pattern.replace("#", "{}").format(*states) for states in combinations]
