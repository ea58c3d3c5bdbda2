"""Finding runs of ready region signals, XCP-D's among them."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from glob import escape, glob, iglob
from typing import Any

from dfnc_nipype.errors import InputError, NotFetchedError
from dfnc_nipype.ingestion.layout import N_EXAMINED, settle_layout
from dfnc_nipype.ingestion.options import FindOptions
from dfnc_nipype.ingestion.runs import Layout, Run, Study, sample_order, study_order
from dfnc_nipype.ingestion.selection import EXCLUDED, Selection
from dfnc_nipype.ingestion.sidecars import Dataset, with_sidecars
from dfnc_nipype.io.matrices import read_matrix
from dfnc_nipype.io.names import named_entities, run_name, split_name, stem, within

_GIFT = re.compile(r"_sub(\d+)_timecourses_ica_s(\d+)_")
_UNKNOWN_GAPS = "No _outliers.tsv lies beside the signals. If XCP-D deleted volumes, the gaps are unknown."


# The layout under which some runs were read before their content was dropped, if that is known.
Recall = Callable[[Iterable[Run]], Layout | None]


def find_ready_runs(options: FindOptions, recall: Recall) -> Study:
    root = str(options.input_dir)
    motion = _matching(root, options.motion, "--motion") if options.motion else []
    others = {*motion, options.nodes, options.participants, options.exclude, os.path.join(root, "participants.tsv")}
    runs = _identify(
        [path for path in _matching(root, str(options.timeseries), "--timeseries") if path not in others], root
    )
    selection = Selection.among(options, runs, root)
    if selection.query:
        runs = [run for run in runs if selection.wants(run.all_entities)]
    selected = [run for run in runs if run.participant in selection.people]
    if not selected:
        raise InputError(f"{root}: no runs found among {options.timeseries} that match the selection. Check the flags.")
    selection.check_tasks(runs)
    excluded = {run.source for run in runs if selection.excludes(run.entities)}
    dataset, motion_files = Dataset(root), _pair_motion(runs, motion, root)

    def complete(run: Run) -> Run:
        if run.source in excluded:
            return replace(run, problem=EXCLUDED)
        try:
            return _complete(run, dataset, motion_files, options)
        except InputError as error:
            return replace(run, problem=error.message)

    # The layout comes from the same runs in every job, whomever it was asked for.
    sample = sample_order((run for run in runs if run.source not in excluded), options.random_seed)
    candidates, selected = list(map(complete, sample[: 4 * N_EXAMINED])), list(map(complete, selected))
    readable = [run for run in candidates if not (run.problem or run.unfetched)]
    layout = recall(run for run in candidates + selected if run.unfetched) or settle_layout(
        readable, options.time_axis, options.mat_variable, options.nodes, max(options.window, options.min_time)
    )
    if readable and not layout.names:
        _point_to_deeper_files(root, str(options.timeseries), readable[0])
    return Study(selected, [], layout=layout)


def _point_to_deeper_files(root: str, pattern: str, unreadable: Run) -> None:
    """A pattern that catches other tables at the top of INPUT is not tried in the folders below."""
    deeper = os.path.join("*", "**", pattern)
    if os.path.dirname(unreadable.source) == root and any(iglob(deeper, root_dir=root, recursive=True)):
        raise InputError(
            f"{unreadable.source}: matches --timeseries, but holds no signals, nor does any other match. For the files"
            f" in the folders below, pass --timeseries '{deeper}'."
        )


def _matching(root: str, pattern: str, option: str) -> list[str]:
    """Files that match under the root; or, if none does, in any folder below it."""
    for attempt in (pattern, os.path.join("**", pattern)):
        paths = list(map(os.path.normpath, sorted(glob(os.path.join(escape(root), attempt), recursive=True))))
        if paths := [path for path in paths if not path.endswith(".json") and not os.path.isdir(path)]:
            return paths
    raise InputError(
        f"{root}: no runs found, for no file matches {option} '{pattern}'. Quote the pattern, and give it relative to"
        " INPUT."
    )


def _entities(path: str, root: str) -> dict[str, str]:
    entities = named_entities(within(root, path))
    if gift := _GIFT.search(os.path.basename(path)):
        return {"sub": gift[1], "ses": gift[2]} | entities
    return entities


def _identify(paths: list[str], root: str) -> list[Run]:
    one_name = len(paths) > 1 and len({os.path.basename(path) for path in paths}) == 1
    groups: dict[str, list[Run]] = {}
    for path in paths:
        entities = _entities(path, root)
        if "sub" not in entities:
            own_name = within(root, os.path.dirname(path)) if one_name else stem(path)
            entities |= {"sub": re.sub("[^A-Za-z0-9]", "", own_name) or "unnamed"}
        groups.setdefault(run_name(entities), []).append(Run(path, entities))
    for group in groups.values():
        if len(group) == 1:
            continue
        versions = {str(sorted(split_name(run.source)[0].items() - run.entities.items())) for run in group}
        named = "sub" in _entities(group[0].source, root) and "run" not in group[0].entities
        if (
            len(versions) > 1
            or not named
            or len({stem(run.source) + os.path.dirname(run.source) for run in group}) < len(group)
        ):
            raise InputError(
                f"{group[0].source} and {group[1].source} both seem to be {group[0].name}. Narrow --timeseries to one "
                "atlas, space and format, or put sub-… and run-… in their paths."
            )
        group[:] = [Run(run.source, run.entities | {"run": str(number)}) for number, run in enumerate(group, 1)]
    runs = [run for group in groups.values() for run in group]

    # XCP-D also writes the runs of a task joined end to end, under a name without run and direction.
    joined = {
        run_name({key: value for key, value in run.entities.items() if key not in dropped})
        for run in runs
        for dropped in ({"run"}, {"dir"}, {"run", "dir"})
        if dropped <= run.entities.keys()
    }
    return study_order(run for run in runs if not (run.name in joined and _from_xcpd(run)))


def _from_xcpd(run: Run) -> bool:
    return re.search(r"_(atlas|seg)-.*_timeseries\.", os.path.basename(run.source)) is not None


def _pair_motion(runs: list[Run], files: list[str], root: str) -> dict[str, list[str]]:
    """Each run's motion files: those with its entities, or its person's if it is their one run.

    Without sub-… in the paths, they are those with its name, or in its own folder.
    """

    def keys(path: str) -> list[str]:
        if "sub" in (entities := _entities(path, root)):
            return [run_name(entities), f"sub-{entities['sub']} alone"]
        words = [
            word for word in re.split(r"[\W_]+", stem(path).lower()) if word not in ("fd", "motion", "ts", "timeseries")
        ]
        return ["".join(words), os.path.dirname(path)]

    by_key: dict[str, list[str]] = {}
    for path in files:
        for key in keys(path):
            by_key.setdefault(key, []).append(path)
    sharing = Counter(key for run in runs for key in keys(run.source)) if files else Counter()
    return {
        run.name: next(
            (by_key[key] for key in [run.name, *keys(run.source)] if key in by_key and sharing[key] <= 1), []
        )
        for run in (runs if files else [])
    }


def _names_another_run(path: str, run: Run, root: str) -> bool:
    own = _entities(run.source, root)
    return any(own.get(key, value) != value for key, value in _entities(path, root).items())


def with_xcpd_companions(run: Run, dataset: Dataset) -> Run:
    """XCP-D's tables of motion and of the volumes that it deleted."""
    if _from_xcpd(run):
        outliers, motion = (_xcpd_companion(run, dataset, ending) for ending in ("outliers.tsv", "motion.tsv"))
        run = replace(run, outliers=outliers, motion=motion)
        with suppress(NotFetchedError):
            if not (outliers or motion or "Cleaning" in dataset.metadata(run.source)):
                run = replace(run, warnings=(_UNKNOWN_GAPS,))
    return run


def _complete(run: Run, dataset: Dataset, motion_files: dict[str, list[str]], options: FindOptions) -> Run:
    run = with_xcpd_companions(run, dataset)
    run = with_sidecars(run, partial(signal_metadata, run, dataset, options.tr), options.tr)
    if options.motion:
        found = [path for path in motion_files[run.name] if not _names_another_run(path, run, dataset.root)]
        if len(found) != 1:
            raise InputError(
                f"{run.source}: {len(found)} files of --motion belong to it, not one. Give each the sub-… and run-… of"
                " its run."
            )
        run = replace(run, motion=found[0])
    return run.requiring(run.source, run.motion, run.outliers)


def _xcpd_companion(run: Run, dataset: Dataset, ending: str) -> str | None:
    folder, entities = dataset.folder(os.path.dirname(run.source)), split_name(run.source)[0]
    found = folder.companions(ending, entities | {"desc": "filtered"})
    return next((path for path in found if run.entities.items() <= split_name(path)[0].items()), None)


def signal_metadata(run: Run, dataset: Dataset, given_tr: float | None) -> dict[str, Any]:
    """What the sidecars of ready signals say, or else the file itself."""
    metadata = dataset.metadata(run.source)
    if _from_xcpd(run):
        folder = dataset.folder(os.path.dirname(run.source))
        denoised = [
            name
            for name in sorted(folder.names)
            if name.startswith(run.name + "_space") and name.endswith("desc-denoised_bold.json")
        ]
        metadata = (dataset.metadata(os.path.join(folder.path, denoised[0])) if denoised else {}) | metadata
    if given_tr is None and "RepetitionTime" not in metadata and run.source.endswith(".ptseries.nii"):
        return metadata | {"RepetitionTime": read_matrix(run.source).tr}
    return metadata
