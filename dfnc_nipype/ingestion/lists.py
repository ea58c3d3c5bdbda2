"""Runs from lists of files that another pipeline hands over, and that need no BIDS names."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from dfnc_nipype.errors import InputError, reworded
from dfnc_nipype.ingestion.columns import choose_columns
from dfnc_nipype.ingestion.layout import settle_layout
from dfnc_nipype.ingestion.naming import path_entities
from dfnc_nipype.ingestion.options import MAX_TR, ListOptions
from dfnc_nipype.ingestion.programs import described
from dfnc_nipype.ingestion.runs import Run, Study, sample_order, study_order
from dfnc_nipype.ingestion.selection import EXCLUDED, Selection
from dfnc_nipype.ingestion.sidecars import Dataset, with_sidecars
from dfnc_nipype.ingestion.versions import asked_entities
from dfnc_nipype.io.names import RUN_ENTITIES, run_name, split_name, stem
from dfnc_nipype.io.spaces import HEMISPHERES, VOLUME, form_of, same_space, space_of

_USUAL_SPACE = "MNI152NLin2009cAsym"


@dataclass(frozen=True, kw_only=True)
class RunLists:
    """Images or time series. Each other list is empty, or has an item for each run; one number serves for all."""

    bold_files: Sequence[str] = ()
    timeseries_files: Sequence[str] = ()
    mask_files: Sequence[str] = ()
    confounds_files: Sequence[str] = ()
    motion_files: Sequence[str] = ()
    source_files: Sequence[str] = ()
    repetition_times: Sequence[float] = ()
    skip_vols: Sequence[int | None] = ()

    def __post_init__(self) -> None:
        if not (files := self.bold_files or self.timeseries_files):
            raise InputError("No run was given. Set the list of the runs' files.")
        for name in (field.name for field in fields(self)):
            allowed = (0, len(files)) if name.endswith("_files") else (0, 1, len(files))
            if (count := len(getattr(self, name))) not in allowed:
                raise InputError(f"{name} has {count} items for {len(files)} runs. Give one for each.")
        for tr in self.repetition_times:
            if not 0 < tr <= MAX_TR:
                raise InputError(f"repetition_times: expected seconds, over 0 and up to {MAX_TR:g}, not {tr:g}.")
        if any(count is not None and count < 0 for count in self.skip_vols):
            raise InputError("skip_vols: expected numbers of 0 or more.")


def listed_runs(lists: RunLists, options: ListOptions) -> list[Run]:
    """In the order of the lists."""
    runs, space = [], _space(lists.bold_files, options.space) if lists.bold_files else None
    for number, entities in enumerate(_identify(lists, options)):
        path, mask, confounds, motion = (
            _file(paths, number)
            for paths in (
                lists.bold_files or lists.timeseries_files,
                lists.mask_files,
                lists.confounds_files,
                lists.motion_files,
            )
        )
        run = Run(
            str(path), entities, space=space, mask=mask, confounds=confounds, dummy_scans=_item(lists.skip_vols, number)
        )
        run = _with_companions(run, _item(lists.repetition_times, number), options.tr)
        runs.append(replace(run, motion=motion or run.motion))
    if twice := [name for name, count in Counter(run.name for run in runs).items() if count > 1]:
        raise InputError(
            f"Two runs are called {twice[0]}. Give each its own sub-, ses- or run- entity in source_files."
        )
    return runs


def listed_study(runs: list[Run], options: ListOptions) -> Study:
    """The study of those ``listed_runs`` that are selected."""
    selection = Selection.among(options, runs, "The list of runs")
    runs = [
        replace(run, problem=EXCLUDED) if selection.excludes(run.entities) else run
        for run in runs
        if selection.wants(run.all_entities)
    ]
    sample = sample_order(runs, options.random_seed)
    if not (selected := study_order(run for run in runs if run.participant in selection.people)):
        raise InputError(
            f"None of the listed runs matches the selection {selection.query}. Check it, and source_files."
        )
    if space := selected[0].space:
        return Study(selected, sample, space)
    layout = settle_layout(sample, options.time_axis, options.mat_variable, options.nodes, presume_rows=True)
    return Study(selected, [], layout=choose_columns(layout, options.nodes))


def _identify(lists: RunLists, options: ListOptions) -> list[dict[str, str]]:
    """By ``source_files``, or by the files' own BIDS names. If none has a sub-, each run is a person, in order."""
    names = lists.source_files or lists.bold_files or lists.timeseries_files
    if lists.source_files or lists.bold_files:
        named = [{key: one for key, one in split_name(name)[0].items() if key in RUN_ENTITIES} for name in names]
    else:
        named = [path_entities(os.path.abspath(name), {}, os.sep) for name in names]
    if lists.bold_files and not lists.source_files and len(set(map(run_name, named))) < len(named):
        named = [{}] * len(names)  # a host's nodes may give all their images one name
    if all("sub" in entities for entities in named):
        return named
    if any("sub" in entities for entities in named) or (len(set(names)) < len(names) and names is not lists.bold_files):
        unnamed = next(name for name, entities in zip(names, named, strict=True) if "sub" not in entities)
        raise InputError(f"{unnamed}: does not say whose run it is. Give every run a sub-… in source_files.")
    if options.participants or options.exclude or options.participant_label:
        _refuse_other_numbers(names)
    digits = max(len(str(len(named))), 3)
    return [{"sub": f"{number:0{digits}d}"} | entities for number, entities in enumerate(named, 1)]


def _refuse_other_numbers(names: Sequence[str]) -> None:
    """If the files are numbered otherwise than in their order, an id in a table or a list could mean either."""
    if len(set(map(stem, names))) == len(names):
        for place, name in enumerate(names, 1):
            if (numbers := list(map(int, re.findall(r"\d+", stem(name))))) and place not in numbers:
                raise InputError(
                    f"{name}: is run {place} of the list, and has another number in its name, so ids could mean"
                    " either. Give every run a sub-… in source_files."
                )


def _space(bold_files: Sequence[str], given: str | None) -> str:
    """The one that is given, or that the files' names state. The MNI152 templates count as one."""
    stated = [space for path in bold_files if (space := space_of(split_name(path)[0]))]
    spaces = [space_of(asked_entities(given)), *stated] if given else stated
    if not all(same_space(space, spaces[0]) for space in spaces):
        raise InputError(f"The runs' names and --space give several spaces: {', '.join(sorted(set(spaces)))}. Use one.")
    if not spaces and form_of(bold_files[0]) == HEMISPHERES:
        raise InputError(f"{bold_files[0]}: its name gives no space. Give --space, such as fsaverage5 or fsLR.")
    return next(iter(spaces), _USUAL_SPACE if form_of(bold_files[0]) == VOLUME else "fsLR")


def _with_companions(run: Run, tr: float | None, fallback_tr: float | None) -> Run:
    """With what the files beside it say."""
    folder, given = Dataset(os.path.dirname(run.source)), tr or fallback_tr
    with reworded({"or pass --tr": "or give repetition_times"}):
        if run.space:
            run = with_sidecars(run, partial(folder.metadata, run.source), given)
        else:
            run = described(run, folder, given)
    if tr and abs(tr - float(run.tr or 0)) > 1e-3:
        raise InputError(f"{run.source}: its sidecar gives a TR of {run.tr:g} s, not {tr:g}. Correct one of the two.")
    return run


def _file(paths: Sequence[str], number: int) -> str | None:
    if not paths:
        return None
    if not (os.path.isabs(paths[number]) or os.path.lexists(paths[number])):
        raise InputError(f"{paths[number]}: file not found. A node works in a folder of its own, so give whole paths.")
    return os.path.abspath(paths[number])


def _item(values: Sequence[Any], number: int) -> Any:
    return values[number % len(values)] if values else None
