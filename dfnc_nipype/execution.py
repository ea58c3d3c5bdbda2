"""Running a level from the command line: locks, what is already done, and what to tell the user."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dfnc_nipype.io.atlases import region_files
from dfnc_nipype.io.derivatives import describe_dataset, write_logs
from dfnc_nipype.io.files import read_json
from dfnc_nipype.io.receipts import FOLDER, Receipt, fingerprint, signature
from dfnc_nipype.io.runs import Study
from dfnc_nipype.io.study import find_study, nothing_usable
from dfnc_nipype.preview import check_study
from dfnc_nipype.settings import Settings


def execute(settings: Settings, level: str, write_graph: bool = False, verbose: bool = False) -> None:
    study = find_study(settings)
    inputs = _inputs_key(study, settings) if level == "group" else ""
    finished = Receipt(settings.output_dir, "finished")
    may_be_done = level == "group" and not write_graph and finished.exists()
    if may_be_done and finished.result(fingerprint(inputs, _tree(settings))):
        print("Everything is up to date.")
        return _summarise_group(settings)
    check_study(study, settings, level)

    from dfnc_nipype.scheduling import Scheduler  # Nipype and Numba are slow to import

    scheduler = Scheduler(settings, verbose)
    if scheduler.submits_whole_graph:
        scheduler.run(level)
        return print("The graph was submitted, and runs on its own.")
    with _lock(settings, "shared", "prepares the regions"):
        describe_dataset(settings.output_dir)
        if not Path(settings.output_dir, "report.html").exists():  # else the logs describe the group results
            write_logs(replace(settings, participant_label=()))
        scheduler.draw(write_graph)
        regions = (
            _shared_regions(study, settings, scheduler) if settings.uses_atlas and not settings.per_person else None
        )
    if level == "group":
        with _lock(settings, "group", "runs the group level"):
            scheduler.run(level, regions)
            finished.obtain(fingerprint(inputs, _tree(settings)), lambda _: True)
        _summarise_group(settings)
    elif level == "participant" or settings.per_person:
        _summarise_participants(scheduler.run_participants(level, regions), settings)
    else:
        print(
            f"Regions: {regions}"
            if regions
            else "Ready signals and ICA need no shared regions; go on to participant or group."
        )


@contextmanager
def _lock(settings: Settings, name: str, doing: str) -> Iterator[None]:
    """Jobs that start at once on one OUTPUT take turns here. The system frees the lock of one that is killed."""
    Path(settings.output_dir, FOLDER).mkdir(parents=True, exist_ok=True)
    lock = FileLock(Path(settings.output_dir, FOLDER, f"{name}.lock"))
    try:
        lock.acquire(timeout=5)
    except Timeout:
        print(f"Waiting while another job {doing}.", file=sys.stderr)
        lock.acquire(poll_interval=0.5)
    try:
        yield
    finally:
        lock.release()


def _shared_regions(study: Study, settings: Settings, scheduler: Any) -> str:
    from dfnc_nipype.io.regions import STUDY_RECEIPT, regions_key
    from dfnc_nipype.io.scaffold import study_sample

    receipt = Receipt(settings.output_dir, STUDY_RECEIPT)
    if receipt.exists() and (
        image := receipt.result(regions_key(study_sample(study, settings), study.space, settings))
    ):
        return os.path.join(settings.output_dir, image)
    return scheduler.learn_regions()


def _inputs_key(study: Study, settings: Settings) -> str:
    """All that a finished analysis depends on."""
    model = [Path(settings.model, "group", name) for name in ("model.json", "centroids.npy")] if settings.model else []
    files = [settings.nodes, settings.participants_file, *model, *region_files(settings, study.space)]
    runs = [run.state() for run in study.runs + study.candidates]
    return fingerprint(settings.analysis(), study.layout, runs, [(path, signature(path)) for path in files])


def _tree(settings: Settings) -> str:
    """The state of every file in OUTPUT that is a result."""

    def files(folder: str) -> Iterator[str]:
        for entry in os.scandir(folder):
            if not entry.is_dir(follow_symlinks=False):
                yield f"{entry.path} {signature(entry.path)}"
            elif entry.name[0] != "." and entry.path != settings.work_dir:
                yield from files(entry.path)

    return fingerprint(sorted(files(settings.output_dir)))


def _summarise_participants(records: list[dict[str, Any]], settings: Settings) -> None:
    problems = {record["name"]: record["problem"] for record in records if "problem" in record}
    # An array job whose one participant is unusable has done its work.
    if len(problems) == len(records) and not settings.participant_label:
        raise nothing_usable(list(problems.values()))
    for name, problem in problems.items():
        print(f"Left out {name}: {problem}", file=sys.stderr)
    for warning in sorted({warning for record in records for warning in record.get("warnings", [])}):
        print(f"Warning: {warning}", file=sys.stderr)
    print(f"{len(records) - len(problems)} of {len(records)} done, in {settings.output_dir}")


def _summarise_group(settings: Settings) -> None:
    summary = read_json(Path(settings.output_dir, "logs", "summary.json"))
    for warning in summary["warnings"]:
        print(f"Warning: {warning}", file=sys.stderr)
    print(*summary["findings"], f"Report: {Path(settings.output_dir, 'report.html')}", sep="\n")
