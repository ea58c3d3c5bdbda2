"""The cohort: the runs and the regions that go into the states, and what was left out and why."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dfnc_nipype.connectivity.base import Connectivity
from dfnc_nipype.connectivity.offsets import SiteOffset
from dfnc_nipype.core.edges import near_unit
from dfnc_nipype.core.words import count
from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.runs import nothing_usable
from dfnc_nipype.io import paths
from dfnc_nipype.io.files import Place, blame
from dfnc_nipype.io.model import Networks
from dfnc_nipype.io.names import RUN_ENTITIES
from dfnc_nipype.io.output_tables import write_table
from dfnc_nipype.regions.columns import COLUMNS
from dfnc_nipype.regions.nodes import Nodes
from dfnc_nipype.signals.coverage import settle_coverage
from dfnc_nipype.signals.records import Outcome, SignalRecord, StoredMatrix

Row = dict[str, Any]
_MAX_WARNINGS = 5


@dataclass(frozen=True, kw_only=True)
class Member:
    """A run of the cohort."""

    name: str
    prefix: str
    identifiers: dict[str, str]
    person: int  # from 0. A person's runs stand together
    number: int
    root: str  # the folder that its files lie under
    signals: StoredMatrix
    tr: float
    n_volumes: int
    n_censored: int
    n_frames: int
    suspect: tuple[int, ...] = ()
    degrees_of_freedom: float | None = None
    motion: StoredMatrix | None = None
    mean_fd: float | None = None
    offset: SiteOffset | None = None

    def read(self, columns: list[int]) -> np.ndarray:
        """Volumes × the cohort's regions, with NaN at censored volumes."""
        return near_unit(self.signals.read(self.root)[:, columns])

    def site_offset(self, fitting: bool = False) -> np.ndarray | None:
        """What ``--harmonise`` subtracts from its frames."""
        return self.offset.read(fitting) if self.offset else None


@dataclass(frozen=True, kw_only=True)
class Account:
    """The rows of the tables that say what is in the cohort and what is not."""

    nodes: list[Row]
    coverage: list[Row]
    excluded: list[Row]

    def write(self, place: Place, networks: Networks | None) -> None:
        nodes = pd.DataFrame(self.nodes)
        excluded = pd.DataFrame(self.excluded)
        entities = [name for name in RUN_ENTITIES.values() if name in excluded]
        tables = {
            "nodes": nodes.assign(network=networks.names) if networks else nodes,
            "coverage": pd.DataFrame(self.coverage),
            "excluded": excluded.reindex(columns=["participant_id", *entities, "source", "region", "reason"]),
        }
        for name, table in tables.items():
            write_table(place, paths.in_group(name), table, COLUMNS)


@dataclass(frozen=True, kw_only=True)
class Cohort:
    runs: list[Member]
    columns: list[int]  # of the runs' signals: the regions that all of them have
    account: Account
    warnings: list[str]
    filters: list[tuple[float, float]]
    regions: list[str] | None  # the label image and its digest


def assemble_cohort(
    outcomes: Sequence[Outcome],
    nodes: Nodes,
    connectivity: Connectivity,
    input_dir: str | None,
    unused: Mapping[str, str],
    wanted: Callable[[Nodes], list[int]] | None = None,
) -> Cohort:
    """Settle the runs and the regions. ``unused`` files are no run, and ``wanted`` picks a model's regions."""
    # To leave these out would replace a study by a smaller one, only because its input was dropped.
    if stale := [outcome.problem for outcome in outcomes if outcome.stale]:
        raise InputError(f"{len(stale):,} of {len(outcomes):,} runs must be fetched again. The first: {stale[0]}")
    counted = [_count_frames(outcome, connectivity) for outcome in outcomes]
    n_frames = {outcome.name: number for outcome, number in counted}
    outcomes, names = [outcome for outcome, _ in counted], nodes.names

    candidates = _usable(outcomes)
    coverage, missing = _coverage([record for _, record in candidates], len(names))
    listed = np.array(nodes.order or range(len(names)), int)
    columns = wanted(nodes) if wanted else listed[settle_coverage(missing[:, listed])].tolist()
    if len(columns) < 2:
        raise InputError(
            f"{candidates[0][0].source}: only {len(columns)} regions have a signal in most runs. Check the atlas, or"
            " lower --min-coverage."
        )
    from_images = candidates[0][1].time_axis is None
    cause = "constant, or outside the mask (coverage under --min-coverage)" if from_images else "constant or missing"
    problems = {
        outcome.name: f"{outcome.source}: {lost.sum()} of the study's regions, such as {names[columns[lost.argmax()]]},"
        f" are {cause} in this run."
        for (outcome, _), lost in zip(candidates, missing[:, columns], strict=True)
        if lost.any()
    }
    outcomes = [replace(one, problem=problems[one.name]) if one.name in problems else one for one in outcomes]
    runs = _usable(outcomes)

    table = _coverage_table(names, coverage, missing, columns)
    excluded = [_excluded_run(outcome, input_dir) for outcome in outcomes if outcome.problem]
    excluded += [
        {"region": label["name"], "reason": label["outcome"].removeprefix("left out: ")} for label in nodes.lost_labels
    ]
    kept = [nodes.rows[column] | {"index": place} for place, column in enumerate(columns, 1)]
    passed_over = {name: why for name, why in nodes.passed_over.items() if all(row["name"] != name for row in kept)}
    excluded += [{"region": name, "reason": reason} for name, reason in passed_over.items()]
    excluded += [_relative({"source": path, "reason": reason}, input_dir) for path, reason in unused.items()]
    for region in table:
        if not (region["kept"] or region["name"] in passed_over):
            reason = f"{cause} in {region['n_runs_missing']} of {len(candidates)} runs"
            excluded.append({"region": region["name"], "reason": "not in the model" if wanted else reason})
    table += [{"name": label["name"], "coverage": label["coverage"], "kept": False} for label in nodes.lost_labels]
    return Cohort(
        runs=_members(runs, n_frames),
        columns=columns,
        account=Account(nodes=kept, coverage=table, excluded=excluded),
        warnings=[*nodes.warnings, *_accounted_for(nodes, unused), *_common_warnings(runs)],
        filters=sorted({record.band for _, record in runs}),
        regions=runs[0][1].regions,
    )


def number_people(identifiers: Sequence[dict[str, str]]) -> list[int]:
    """Each run's person, from 0 in the order in which they come."""
    numbers: dict[str, int] = {}
    return [numbers.setdefault(one["participant_id"], len(numbers)) for one in identifiers]


def _usable(outcomes: Sequence[Outcome]) -> list[tuple[Outcome, SignalRecord]]:
    if usable := [(outcome, outcome.signals) for outcome in outcomes if outcome.signals and not outcome.problem]:
        return usable
    raise nothing_usable([str(outcome.problem) for outcome in outcomes])


def _count_frames(outcome: Outcome, connectivity: Connectivity) -> tuple[Outcome, int]:
    if not outcome.signals:
        return outcome, 0
    observed = np.ones(outcome.signals.n_volumes, bool)
    observed[outcome.signals.censored] = False
    try:
        with blame(outcome.source):
            return outcome, connectivity.count(observed, outcome.signals.tr)
    except InputError as error:
        return replace(outcome, problem=error.message), 0


def _members(runs: list[tuple[Outcome, SignalRecord]], n_frames: dict[str, int]) -> list[Member]:
    people = number_people([outcome.identifiers for outcome, _ in runs])
    return [
        Member(
            name=outcome.name,
            prefix=outcome.prefix,
            identifiers=outcome.identifiers,
            person=people[number],
            number=number,
            root=outcome.root,
            signals=record.file,
            tr=record.tr,
            n_volumes=record.n_volumes,
            n_censored=len(record.censored),
            n_frames=n_frames[outcome.name],
            suspect=tuple(record.suspect),
            degrees_of_freedom=record.degrees_of_freedom,
            motion=record.motion,
            mean_fd=record.mean_fd,
        )
        for number, (outcome, record) in enumerate(runs)
    ]


def _coverage(records: list[SignalRecord], n_regions: int) -> tuple[np.ndarray, np.ndarray]:
    """Runs × regions: how much of each is covered, and whether it is missing."""
    coverage, missing = np.ones((len(records), n_regions), np.float32), np.zeros((len(records), n_regions), bool)
    for row, record in enumerate(records):
        coverage[row, list(record.lacking)] = list(record.lacking.values())
        missing[row, record.missing] = True
    return coverage, missing


def _coverage_table(names: list[str], coverage: np.ndarray, missing: np.ndarray, columns: list[int]) -> list[Row]:
    return [
        {
            "name": name,
            "coverage": round(float(coverage[:, column].mean()), 4),
            "min_coverage": round(float(coverage[:, column].min()), 4),
            "n_runs_missing": int(missing[:, column].sum()),
            "kept": column in columns,
        }
        for column, name in enumerate(names)
    ]


def _excluded_run(outcome: Outcome, input_dir: str | None) -> Row:
    return outcome.identifiers | _relative({"source": outcome.source, "reason": str(outcome.problem)}, input_dir)


def _relative(row: dict[str, str], input_dir: str | None) -> Row:
    return {key: text.replace(os.path.join(input_dir, ""), "") if input_dir else text for key, text in row.items()}


def _accounted_for(nodes: Nodes, unused: Mapping[str, str]) -> Iterator[str]:
    if not nodes.order and (names := list(nodes.passed_over)):
        yield f"Not analysed, as their headings name no region: {', '.join(names[:10])}. To analyse them, see --nodes."
    if unused:
        yield f"{count(len(unused), 'file')} found and not used; group/excluded.tsv gives the reasons."


def _common_warnings(runs: list[tuple[Outcome, SignalRecord]]) -> list[str]:
    counts = Counter(warning for outcome, _ in runs for warning in outcome.warnings)
    return [
        warning if n_runs == len(runs) else f"In {n_runs} of {len(runs)} runs: {warning}"
        for warning, n_runs in counts.most_common(_MAX_WARNINGS)
    ]
