"""The cohort: the runs and the regions that go into the states, and what was left out and why."""

import os
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from dfnc_nipype.connectivity.frames import CentredWindows, WindowSource
from dfnc_nipype.connectivity.windows import MIN_WEIGHT_KEPT, RunWindows, usable_windows
from dfnc_nipype.engine.model import describe_model, model_columns
from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.study import nothing_usable
from dfnc_nipype.io.files import blame
from dfnc_nipype.regions.nodes import study_nodes
from dfnc_nipype.settings import Settings
from dfnc_nipype.signals.coverage import settle_coverage
from dfnc_nipype.signals.records import read_signals
from dfnc_nipype.states.step_one import draw_batches
from dfnc_nipype.statistics.surrogates import phase_randomise

Record = dict[str, Any]


def assemble_cohort(
    records: list[Record], space: str, layout: dict[str, Any], regions_file: str | None, settings: Settings
) -> dict[str, Any]:
    """Settle the runs and regions, from the records that ``SignalWriter`` returned."""
    # To leave these out would replace a study by a smaller one, only because its input was dropped.
    if stale := [record["problem"] for record in records if record.get("stale")]:
        raise InputError(f"{len(stale):,} of {len(records):,} runs must be fetched again. The first: {stale[0]}")
    nodes, named, lost_labels, warnings = study_nodes(space, layout, regions_file, settings)
    names = [node["name"] for node in nodes]
    for record in _usable(records):
        _count_windows(record, settings)
    candidates = _usable(records)
    coverage = np.ones((len(candidates), len(nodes)), np.float32)
    missing = np.zeros((len(candidates), len(nodes)), bool)
    for row, record in enumerate(candidates):
        lacking = record.pop("lacking")
        coverage[row, list(map(int, lacking))] = list(lacking.values())
        missing[row, record["missing"]] = True
    if settings.model:
        columns = model_columns(settings.model, names, named)
    else:
        columns = np.flatnonzero(settle_coverage(missing)).tolist()
    if len(columns) < 2:
        raise InputError(
            f"{candidates[0]['source']}: only {len(columns)} regions have a signal in most runs. Check the atlas, or"
            " lower --min-coverage."
        )
    cause = (
        "constant or missing"
        if settings.timeseries
        else "constant, or outside the mask (coverage under --min-coverage)"
    )
    for record, lost in zip(candidates, missing[:, columns], strict=True):
        if lost.any():
            record["problem"] = (
                f"{record['source']}: {lost.sum()} of the study's regions, such as {names[columns[lost.argmax()]]}, are"
                f" {cause} in this run."
            )
    runs = _usable(records)
    people = {
        person: number for number, person in enumerate(dict.fromkeys(run["columns"]["participant_id"] for run in runs))
    }
    for number, run in enumerate(runs):
        run |= {"person": people[run["columns"]["participant_id"]], "number": number}

    def shorten(text: str) -> str:
        return text.replace(os.path.join(settings.input_dir, ""), "") if settings.input_dir else text

    excluded = [
        record["columns"] | {"source": shorten(record["source"]), "reason": shorten(record["problem"])}
        for record in records if "problem" in record
    ]  # fmt: skip
    excluded += [
        {"region": label["name"], "reason": label["outcome"].removeprefix("left out: ")} for label in lost_labels
    ]
    table = _coverage_table(names, coverage, missing, columns)
    for region in table:
        if not region["kept"]:
            reason = f"{cause} in {region['n_runs_missing']} of {len(candidates)} runs"
            excluded.append({"region": region["name"], "reason": "not in the model" if settings.model else reason})
    table += [{"name": label["name"], "coverage": label["coverage"], "kept": False} for label in lost_labels]
    for warning, count in Counter(warning for run in runs for warning in run.pop("warnings")).most_common(5):
        warnings.append(warning if count == len(runs) else f"In {count} of {len(runs)} runs: {warning}")
    model = describe_model(settings, runs[0]["regions"], [names[column] for column in columns], named)
    model["filters"] = sorted({tuple(run.pop("filter")) for run in runs})
    model |= {"n_input_regions": len(nodes), "input_columns": columns}
    model |= {"space": space, "time_axis": layout.get("time_axis")}
    return {
        "runs": runs,
        "columns": columns,
        "nodes": [nodes[column] | {"index": place} for place, column in enumerate(columns, 1)],
        "excluded": excluded,
        "coverage": table,
        "warnings": warnings,
        "model": model,
    }


def batches_of(runs: list[Record], settings: Settings) -> list[list[Record]]:
    """Step 1's batches. A person's runs stay together."""
    people = [list(own) for _, own in groupby(runs, key=lambda run: run["person"])]
    batches = draw_batches(len(people), settings.batch_size, settings.random_seed)
    return [[run for person in batch for run in people[person]] for batch in batches]


def count_windows(source: str, observed: np.ndarray, tr: float, settings: Settings) -> int:
    """Those that censoring leaves to a run, which needs one."""
    with blame(source):
        if n_windows := int(usable_windows(observed, tr, settings.window, settings.taper_sigma).sum()):
            return n_windows
        raise InputError(
            f"no window keeps {MIN_WEIGHT_KEPT:.0%} of its weight, with {(~observed).sum()} of {len(observed)} volumes"
            " censored. Raise --fd-thresh."
        )


def windows_of(signals: np.ndarray, tr: float, settings: Settings) -> WindowSource:
    windows = RunWindows(signals, tr, settings.window, settings.taper_sigma)
    return CentredWindows(windows) if settings.remove_run_mean else windows


def load_windows(
    runs: list[Record], columns: list[int], settings: Settings, surrogate: int = 0
) -> Iterator[tuple[int, WindowSource]]:
    """Each run's person and windows, one run at a time. Surrogate cohorts count from 1."""
    for run in runs:
        signals = read_signals(run, columns)
        if surrogate:
            signals = phase_randomise(signals, np.random.default_rng([settings.random_seed, surrogate, run["number"]]))
        yield run["person"], windows_of(signals, run["tr"], settings)


def _usable(records: list[Record]) -> list[Record]:
    if usable := [record for record in records if "problem" not in record]:
        return usable
    raise nothing_usable([record["problem"] for record in records])


def _count_windows(record: Record, settings: Settings) -> None:
    observed = np.ones(record["n_volumes"], bool)
    observed[record.pop("censored")] = False
    record["n_censored"] = int((~observed).sum())
    try:
        record["n_windows"] = count_windows(record["source"], observed, record["tr"], settings)
    except InputError as error:
        record["problem"] = str(error)


def _coverage_table(names: list[str], coverage: np.ndarray, missing: np.ndarray, columns: list[int]) -> list[Record]:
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
