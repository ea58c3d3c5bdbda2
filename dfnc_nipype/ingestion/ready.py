"""Finding runs of ready region signals."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from glob import iglob

from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.cohort_files import holds_several, runs_within
from dfnc_nipype.ingestion.columns import choose_columns
from dfnc_nipype.ingestion.conn import conn_runs
from dfnc_nipype.ingestion.layout import N_EXAMINED, settle_layout
from dfnc_nipype.ingestion.motion_files import pair_motion
from dfnc_nipype.ingestion.naming import identify, refuse_twins
from dfnc_nipype.ingestion.options import FindOptions
from dfnc_nipype.ingestion.patterns import Found, find_files
from dfnc_nipype.ingestion.programs import described, joined_runs
from dfnc_nipype.ingestion.runs import Layout, Run, Study, sample_order, study_order
from dfnc_nipype.ingestion.selection import EXCLUDED, Selection
from dfnc_nipype.ingestion.sidecars import Dataset

# The layout under which some runs were read before their content was dropped, if that is known.
Recall = Callable[[Iterable[Run]], Layout | None]


def find_ready_runs(options: FindOptions, recall: Recall) -> Study:
    root = str(options.input_dir)
    motion = find_files(root, options.motion, "--motion") if options.motion else {}
    runs, unused = _all_runs(options, motion)
    selection, pairs = Selection.among(options, runs, root), pair_motion(runs, motion, root) if motion else {}
    paired = {path for paths in pairs.values() for path in paths}
    unused |= {path: "a file of --motion that fits no one run" for path in motion if path not in paired}
    if selection.query:
        runs = [run for run in runs if selection.wants(run.all_entities)]
    selected = [run for run in runs if run.participant in selection.people]
    if not selected:
        raise InputError(f"{root}: no runs found among {options.timeseries} that match the selection. Check the flags.")
    selection.check_tasks(runs)
    dataset = Dataset(root)

    def complete(run: Run) -> Run:
        if selection.excludes(run.entities):
            return replace(run, problem=EXCLUDED)
        try:
            return run if run.problem else _complete(run, dataset, pairs.get(run.name, []), options)
        except InputError as error:
            return replace(run, problem=error.message)

    # The layout comes from the same runs in every job, whomever it was asked for.
    sample = sample_order((run for run in runs if not selection.excludes(run.entities)), options.random_seed)
    candidates, selected = list(map(complete, sample[: 4 * N_EXAMINED])), list(map(complete, selected))
    readable = [run for run in candidates if not (run.problem or run.unfetched)]
    readable = readable or [run for run in selected if not (run.problem or run.unfetched)][: 4 * N_EXAMINED]
    layout = recall(run for run in candidates + selected if run.unfetched) or settle_layout(
        readable, options.time_axis, options.mat_variable, options.nodes, max(options.window, options.min_time)
    )
    if readable and not layout.columns:
        _point_to_deeper_files(root, str(options.timeseries), readable[0])
    return Study(selected, [], layout=choose_columns(layout, options.nodes), unused=unused)


def _all_runs(options: FindOptions, motion: Found) -> tuple[list[Run], dict[str, str]]:
    """Everybody's runs; and the files that were found and are none, with the reason."""
    root = str(options.input_dir)
    table = options.participants or os.path.join(root, "participants.tsv")
    others = {*motion, options.nodes, options.exclude, table, os.path.join(root, "participants.tsv")}
    found = find_files(root, str(options.timeseries), "--timeseries")
    if not (found := {path: given for path, given in found.items() if path not in others}):
        raise InputError(f"{root}: no runs found, for all that matches --timeseries is another option's file.")
    if holds_several(next(iter(found)), options):
        runs, unused = runs_within(found, options), dict[str, str]()
    else:
        runs, unused = conn_runs(identify(found, root, table))
    refuse_twins(runs, root)
    unused |= joined_runs(runs)
    return study_order(run for run in runs if run.source not in unused), unused


def _point_to_deeper_files(root: str, pattern: str, unreadable: Run) -> None:
    """A pattern that catches other tables at the top of INPUT is not tried in the folders below."""
    deeper = os.path.join("*", "**", pattern)
    if os.path.dirname(unreadable.source) == root and any(iglob(deeper, root_dir=root, recursive=True)):
        raise InputError(
            f"{unreadable.source}: matches --timeseries, but holds no signals, nor does any other match. For the files"
            f" in the folders below, pass --timeseries '{deeper}'."
        )


def _complete(run: Run, dataset: Dataset, motion: list[str], options: FindOptions) -> Run:
    run = described(run, dataset, options.tr)
    if options.motion:
        if len(motion) != 1:
            raise InputError(
                f"{run.source}: {len(motion)} files of --motion belong to it, not one. Put {{participant}}, and"
                " {session} or {run}, in that pattern where the paths name them."
            )
        run = replace(run, motion=motion[0])
    return run.requiring(run.source, run.motion, run.outliers)
