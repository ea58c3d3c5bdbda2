"""Runs from lists of files that another pipeline hands over, and that need no BIDS names."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.layout import settle_layout
from dfnc_nipype.ingestion.ready import signal_metadata
from dfnc_nipype.ingestion.runs import Run, Study, sample_order, study_order
from dfnc_nipype.ingestion.sidecars import Dataset, with_sidecars
from dfnc_nipype.io.names import RUN_ENTITIES, split_name


@dataclass(frozen=True, kw_only=True)
class ListOptions:
    space: str | None
    tr: float | None
    time_axis: str
    mat_variable: str | None
    random_seed: int


@dataclass(frozen=True, kw_only=True)
class RunLists:
    """Images or time series. Each other list is empty, or has an item for each run; one number serves for all."""

    bold_files: Sequence[str] = ()
    timeseries_files: Sequence[str] = ()
    mask_files: Sequence[str] = ()
    confounds_files: Sequence[str] = ()
    source_files: Sequence[str] = ()
    repetition_times: Sequence[float] = ()
    skip_vols: Sequence[int | None] = ()

    def __post_init__(self) -> None:
        if bool(self.bold_files) == bool(self.timeseries_files):
            raise InputError("Give the runs as bold_files, or as timeseries_files.")
        for name in (field.name for field in fields(self)):
            allowed = (0, len(self.files)) if name.endswith("_files") else (0, 1, len(self.files))
            if (count := len(getattr(self, name))) not in allowed:
                raise InputError(f"{name} has {count} items for {len(self.files)} runs. Give one for each.")

    @property
    def files(self) -> list[str]:
        return list(map(os.path.abspath, self.bold_files or self.timeseries_files))


def listed_runs(lists: RunLists, options: ListOptions) -> list[Run]:
    """In the order of the lists."""
    runs = []
    for number, (path, entities) in enumerate(zip(lists.files, _identify(lists), strict=True)):
        run = Run(path, entities, dummy_scans=_item(lists.skip_vols, number))
        tr = _item(lists.repetition_times, number)
        if lists.timeseries_files:
            runs.append(_signal_run(run, tr, options))
            continue
        mask, confounds = (_item(paths, number) for paths in (lists.mask_files, lists.confounds_files))
        run = replace(run, mask=mask and os.path.abspath(mask), confounds=confounds and os.path.abspath(confounds))
        runs.append(_bold_run(run, tr, options))
    if twice := [name for name, count in Counter(run.name for run in runs).items() if count > 1]:
        raise InputError(
            f"Two runs are called {twice[0]}. Give each its own sub-, ses- or run- entity in source_files."
        )
    return runs


def listed_study(runs: list[Run], options: ListOptions) -> Study:
    """The study of some ``listed_runs``."""
    sample = sample_order(runs, options.random_seed)
    if runs[0].space:
        return Study(study_order(runs), sample, runs[0].space)
    layout = settle_layout(sample, options.time_axis, options.mat_variable, presume_rows=True)
    return Study(study_order(runs), [], layout=layout)


def _identify(lists: RunLists) -> list[dict[str, str]]:
    """By ``source_files``, or by the names of time series that all have a sub-. Otherwise each run is a person."""
    named = [split_name(name)[0] for name in lists.source_files or lists.timeseries_files]
    if not lists.source_files and not (named and all("sub" in entities for entities in named)):
        named = [{}] * len(lists.files)
    digits = max(len(str(len(named))), 3)
    return [
        {"sub": f"{number:0{digits}d}"} | {key: value for key, value in entities.items() if key in RUN_ENTITIES}
        for number, entities in enumerate(named, 1)
    ]


def _bold_run(run: Run, tr: float | None, options: ListOptions) -> Run:
    if tr is None and options.tr is None:
        raise InputError(f"{run.source}: no TR. Give repetition_times, or --tr.")
    space = (options.space or "MNI152NLin2009cAsym").split(":")[0]
    return with_sidecars(replace(run, space=space), lambda: {"RepetitionTime": tr}, options.tr)


def _signal_run(run: Run, tr: float | None, options: ListOptions) -> Run:
    metadata = signal_metadata(run, Dataset(os.path.dirname(run.source)), tr or options.tr)
    run = with_sidecars(run, lambda: {"RepetitionTime": tr} | metadata, options.tr)
    if tr and abs(tr - float(run.tr or 0)) > 1e-3:
        raise InputError(f"{run.source}: its sidecar gives a TR of {run.tr:g} s, not {tr:g}. Correct one of the two.")
    return run


def _item(values: Sequence[Any], number: int) -> Any:
    return values[number % len(values)] if values else None
