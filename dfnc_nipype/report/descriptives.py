"""A paper's tables: the sample, the measures and the connectivity of each group, as they are, without adjustment.

A contrast's groups are the combinations of its columns' levels. A person counts once in a group, by the mean of their
rows there.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, vstack

from dfnc_nipype.io import paths
from dfnc_nipype.io.files import Place, write_array
from dfnc_nipype.io.model import Contrast
from dfnc_nipype.io.output_tables import as_text, write_table
from dfnc_nipype.measures.kinds import tested_columns
from dfnc_nipype.measures.sequences import ratio
from dfnc_nipype.report.groups import EVERYBODY, factors, groups_by, rows_of, variables
from dfnc_nipype.results import Results
from dfnc_nipype.statistics.columns import COLUMNS as TEST_COLUMNS
from dfnc_nipype.statistics.options import ContrastOptions
from dfnc_nipype.statistics.sample import PERSON, Sample, is_number, read_sample

_BLOCK_VALUES = 5_000_000
_OF_TESTS = ["effect", "ci_low", "ci_high", "effect_unit", "statistic", "dof_numerator", "dof", "p", "p_corrected"]
_COLUMNS = TEST_COLUMNS | {
    "group": "A combination of the levels of the contrast's columns; All if it has none.",
    "characteristic": "people, runs, a column of sample_people.tsv, or one that the tests name.",
    "level": "Of a characteristic that has levels.",
    "n": "People in the group who have a value, or that level; for runs, their number.",
    "mean": "Mean over those people, not adjusted.",
    "sd": "Their standard deviation, with n - 1.",
    "n_runs": "The person's runs in the group.",
    "mean_fd": "Mean framewise displacement in mm, over those of the runs where it is known.",
    "censored_percent": "Percentage of those runs' volumes that were censored.",
    "scan_minutes": "Length of those runs together, before censoring.",
    "from_state": "The state of a window.",
    "to_state": "The state of the next one.",
}
QUALITY = ["mean_fd", "censored_percent", "scan_minutes"]


class _Group(NamedTuple):
    contrast: Contrast | None
    name: str
    values: pd.DataFrame  # its rows' participant_id and measures
    traits: pd.DataFrame  # and what the tests name of them
    members: list[np.ndarray]  # and their rows of metrics.tsv

    @property
    def label(self) -> dict[str, str | None]:
        return {"contrast": self.contrast.label if self.contrast else None, "group": self.name}

    @property
    def people(self) -> np.ndarray:
        return self.values["participant_id"].to_numpy()

    def by_person(self, rows: Any) -> pd.DataFrame:
        return pd.DataFrame(rows).groupby(self.people, sort=False).mean()

    def pooling(self, weights: np.ndarray) -> csr_array:
        """Rows × runs, with each run's weight."""
        runs, starts = np.concatenate(self.members), np.cumsum([0, *map(len, self.members)])
        return csr_array((weights[runs], runs, starts), (len(self.members), len(weights)))


def write_descriptives(place: Place, results: Results, options: ContrastOptions) -> None:
    groups = list(_groups(results, options))
    quality = [_quality(group, results.metrics) for group in groups]
    tables = {
        "sample": [pd.DataFrame(_characteristics(*pair)) for pair in zip(groups, quality, strict=True)],
        "sample_people": quality,
        "transitions": [_transitions(group, results) for group in groups],
    }
    for name, parts in tables.items():
        labelled = [pd.DataFrame(group.label, own.index).join(own) for group, own in zip(groups, parts, strict=True)]
        write_table(place, paths.in_group(name), pd.concat(labelled), _COLUMNS)
    write_table(place, paths.in_group("summary"), _summary(groups, results), _COLUMNS)
    if results.contrasts and results.connectivity.features.are_edges:
        write_array(place(paths.in_group("sample_connectivity.npy")), _connectivity(groups, results))


def _groups(results: Results, options: ContrastOptions) -> Iterator[_Group]:
    if not results.contrasts:
        people, runs = results.participant_metrics, results.metrics.groupby("participant_id").indices
        yield _Group(None, EVERYBODY, people, people[[]], [runs[person] for person in people["participant_id"]])
        return
    sample, tested = read_sample(options, results.metrics), results.table("statistics_values")
    known = pd.MultiIndex.from_frame(sample.values[[PERSON, *sample.entities]].astype(str))
    for contrast in results.contrasts:
        values, traits = rows_of(contrast, tested), _traits(sample, contrast)
        who = pd.MultiIndex.from_frame(values[["participant_id", *sample.entities]].fillna("n/a"))
        places = pd.Series(range(len(known)), known).loc[who].set_axis(values.index)
        for name, own in values.groupby(groups_by(contrast, values, factors(contrast)), observed=True):
            rows = places[own.index].to_numpy()
            yield _Group(contrast, str(name), own, traits.iloc[rows], [sample.members[row] for row in rows])


def _traits(sample: Sample, contrast: Contrast) -> pd.DataFrame:
    """The columns that the tests name, less those that make this contrast's groups."""
    (term,) = (term for term in sample.terms if term.text == contrast.name)
    grouping = [key for key, variable in zip(term.keys, contrast.variables, strict=True) if variable.levels]
    named = dict.fromkeys([*(key for one in sample.terms for key in one.keys), *sample.covariates])
    return sample.values[[key for key in named if key not in (*grouping, *sample.entities)]]


def _quality(group: _Group, metrics: pd.DataFrame) -> pd.DataFrame:
    runs = metrics.iloc[np.concatenate(group.members)]
    people = runs.assign(seconds=runs["n_volumes"] * runs["repetition_time"]).groupby("participant_id", sort=False)
    columns = {
        "n_runs": people.size(),
        "mean_fd": people["mean_fd"].mean(),
        "censored_percent": 100 * people["n_censored"].sum() / people["n_volumes"].sum(),
        "scan_minutes": people["seconds"].sum() / 60,
    }
    return pd.DataFrame(columns).reset_index()


def _characteristics(group: _Group, quality: pd.DataFrame) -> Iterator[dict[str, Any]]:
    yield {"characteristic": "people", "level": None, "n": len(quality)}
    yield {"characteristic": "runs", "n": quality["n_runs"].sum()}
    for name, values in group.traits.items():
        if is_number(values):
            yield {"characteristic": name, **_moments(group.by_person(values)).iloc[0]}
        else:
            counts = pd.Series(group.people, values.index).groupby(values, observed=False).nunique()
            yield from ({"characteristic": name, "level": level, "n": n} for level, n in counts.items())
    yield from _moments(quality[QUALITY]).reset_index(names="characteristic").to_dict("records")


def _moments(people: pd.DataFrame) -> pd.DataFrame:
    """The shift gives equal values an SD of exactly 0."""
    return pd.DataFrame({"mean": people.mean(), "sd": (people - people.min()).std(), "n": people.count()})


def _transitions(group: _Group, results: Results) -> pd.DataFrame:
    k = results.n_states
    counts = results.array("run_transition_counts")[..., :k].reshape(-1, k * k)
    steps = (group.pooling(np.ones(len(counts))) @ counts).reshape(-1, k, k)
    people = group.by_person(ratio(steps, steps.sum(axis=2, keepdims=True)).reshape(-1, k * k))
    cells = pd.MultiIndex.from_product([range(1, k + 1)] * 2, names=["from_state", "to_state"])
    return _moments(people).set_axis(cells).reset_index()


def _summary(groups: list[_Group], results: Results) -> pd.DataFrame:
    """Each row of ``statistics.tsv``, once for each group that it compares."""
    columns, tables = list(tested_columns(results.n_states)), []
    for group in groups:
        moments = _moments(group.by_person(group.values[columns])).reset_index(names="measure")
        moments.insert(1, "group", group.name)
        tables += [moments.assign(contrast=label) for label in _comparisons(group)]
    table = pd.concat(tables)[["contrast", "measure", "group", "mean", "sd", "n"]]
    if results.statistics is None:
        return table
    return (
        results.statistics[["contrast", "measure"]]
        .merge(table)
        .merge(results.statistics[["contrast", "measure", *_OF_TESTS]])
    )


def _comparisons(group: _Group) -> list[str | None]:
    """The labels of the tests that a group takes part in."""
    if not (contrast := group.contrast):
        return [None]
    labels, own = [contrast.label], group.values.iloc[0]
    for comparison in contrast.comparisons:
        pairs = zip(variables(contrast), comparison.levels, strict=True)
        if all(own[column] in map(as_text, pair) for column, pair in pairs if pair):
            labels.append(comparison.label)
    return list(dict.fromkeys(map(as_text, labels)))


def _connectivity(groups: list[_Group], results: Results) -> np.ndarray:
    """Groups × (states + 1) × edges: the settled windows of each state, as they are tested, and then the static."""
    runs, trs = results.metrics, results.metrics["repetition_time"].to_numpy()
    means = [
        _mean(groups, results, "run_settled_connectivity", (state,), counts * trs)
        for state, counts in enumerate(results.array("run_settled_counts").T)
    ]
    means.append(_mean(groups, results, "run_static_connectivity", (), runs["n_windows"].to_numpy() * trs))
    return np.stack(means, axis=1).astype(np.float32)


def _mean(groups: list[_Group], results: Results, name: str, index: tuple[Any, ...], seconds: np.ndarray) -> np.ndarray:
    shares = vstack([_run_shares(group, seconds) for group in groups], format="csc")
    n_edges = results.array(name, "r").shape[-1]
    means, size = np.zeros((len(groups), n_edges)), max(_BLOCK_VALUES // n_edges, 1)
    for runs in (slice(first, first + size) for first in range(0, len(seconds), size)):
        # Mapped anew each time, so that the pages read do not add up.
        means += shares[:, runs] @ np.nan_to_num(results.array(name, "r")[runs][:, *index])
    means[np.ravel(shares.sum(axis=1)) == 0] = np.nan
    return means


def _run_shares(group: _Group, seconds: np.ndarray) -> csr_array:
    """1 × runs. Runs weigh by time within a row; a person's rows weigh alike, and so do people."""
    pooling, person = group.pooling(seconds), pd.factorize(group.people)[0]
    totals = pooling.sum(axis=1)
    n_rows = np.bincount(person, totals > 0)
    return (
        csr_array(np.nan_to_num(ratio(np.ones(1), totals * n_rows[person] * np.count_nonzero(n_rows)))[None]) @ pooling
    )
