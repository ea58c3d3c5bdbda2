"""Running a level from the command line: its turn on OUTPUT, what is already done, and what to tell the user."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dfnc_nipype.engine.locks import ALONE, Locks, new_owner, release_own_locks
from dfnc_nipype.engine.preflight import check_study, find_study
from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.engine.run_inputs import inputs_of
from dfnc_nipype.engine.workspace import take_turn
from dfnc_nipype.errors import InputError, flag
from dfnc_nipype.ingestion.runs import Study
from dfnc_nipype.io import paths
from dfnc_nipype.io.files import StrPath, read_json
from dfnc_nipype.io.identity import fingerprint, signature
from dfnc_nipype.regions.account import regions_account
from dfnc_nipype.settings import Settings, checked


def execute(settings: Settings, level: str, write_graph: bool = False, verbose: bool = False) -> None:
    study = find_study(settings)
    inputs = _inputs_key(study, settings) if level == "group" else ""
    finished = Receipt(settings.output_dir, "finished")
    may_be_done = level == "group" and not write_graph and finished.exists()
    if may_be_done and finished.result(fingerprint(inputs, _tree(settings))):
        print("Everything is up to date.")
        if settings.uses_atlas and not settings.model:
            image = read_json(Path(settings.output_dir, paths.MODEL))["regions_file"]
            print(regions_account(os.path.join(settings.output_dir, image)), file=sys.stderr)
        return _summarise_group(settings)
    check_study(study, settings, level)

    from dfnc_nipype.scheduling import Scheduler  # Nipype and Numba are slow to import

    scheduler = Scheduler(settings, verbose)
    scheduler.check(study, level)
    if level == "group" and settings.nodes and not study.layout:  # else it is first read after all the images
        scheduler.rehearse(study, level)
    if scheduler.submits_whole_graph:
        scheduler.submit(level)
        return print("The graph was submitted, and runs on its own.")
    try:
        workspace = take_turn(settings, study, level)
        notes, outcome = scheduler.run(level, study, workspace)
        if level == "group" or not Path(settings.output_dir, paths.MODEL).exists():
            workspace.acquire("publishing")
            scheduler.draw(write_graph)
        for note in notes:
            print(note, file=sys.stderr)
        if level == "group":
            finished.obtain(fingerprint(inputs, _tree(settings)), lambda _: True)
            _summarise_group(settings)
        else:
            print(outcome)
    finally:
        release_own_locks(settings.output_dir)


def remake_report(output_dir: str, given: dict[str, Any]) -> None:
    """Of the analysis that OUTPUT holds. The settings that are ``given`` must be that analysis's."""
    from dfnc_nipype.report import write_report
    from dfnc_nipype.results import load_results

    settings = load_results(output_dir).settings
    root, stored = settings.output_dir, settings.analysis()
    for name, value in given.items():
        if name in stored and checked(name, value) not in (stored[name], settings.resolved()[name]):
            raise InputError(
                f"{root}: its analysis has {flag(name)} {stored[name]}, and --reports-only computes nothing. Drop one"
                " of the two flags."
            )
    try:
        Locks(root, new_owner()).take_turn(ALONE)
        write_report(root, root)
    finally:
        release_own_locks(root)
    _summarise_group(settings)


def _inputs_key(study: Study, settings: Settings) -> str:
    """All that a finished analysis depends on, by the files' times alone."""
    from dfnc_nipype.regions.atlases import atlas_files

    files: list[StrPath | None] = [settings.nodes, settings.participants_file]
    if settings.model:
        lent = (paths.MODEL, paths.CENTROIDS, paths.REFERENCE_MEAN, paths.in_group("nodes.tsv"))
        files += [Path(settings.model, name) for name in lent]
    if not settings.timeseries and (settings.template or not settings.model):
        files += atlas_files(settings.template or settings.atlas, study.space, settings.atlas_labels)
    runs = [
        (vars(run), [signature(path) for path in inputs_of(run, settings.denoise).files.values()])
        for run in study.runs + study.candidates
    ]
    return fingerprint(settings.analysis(), study.layout, runs, [(path, signature(path)) for path in files])


def _tree(settings: Settings) -> str:
    """The state of every file in OUTPUT that is a result."""

    def files(folder: str) -> Iterator[str]:
        for entry in os.scandir(folder):
            if not entry.is_dir(follow_symlinks=False):
                yield f"{entry.path} {signature(entry.path)}"
            elif entry.name[0] != "." and entry.path != settings.work_dir:
                yield from files(entry.path)

    try:
        return fingerprint(sorted(files(settings.output_dir)))
    except FileNotFoundError:  # another command is at work
        return ""


def _summarise_group(settings: Settings) -> None:
    summary = read_json(Path(settings.output_dir, paths.SUMMARY))
    for warning in summary["warnings"]:
        print(f"Warning: {warning}", file=sys.stderr)
    print(*summary["findings"], f"Report: {Path(settings.output_dir, paths.REPORT)}", sep="\n")
