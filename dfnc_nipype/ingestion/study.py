"""From settings, or from files handed over by another pipeline, to the study's runs."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

from dfnc_nipype.engine.model import check_model
from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.runs import RUN_ENTITIES, Run, Study, sample_order, split_name, study_order
from dfnc_nipype.ingestion.sidecars import set_repetition_time
from dfnc_nipype.io.derivatives import check_output
from dfnc_nipype.settings import Settings


def find_study(settings: Settings) -> Study:
    """The runs under INPUT."""
    if not os.path.isdir(settings.input_dir or ""):
        raise InputError(
            f"{settings.input_dir}: INPUT is not a folder. Give the folder of fMRIPrep's output, or of the signals."
        )
    _check(settings)
    # Each finder has slow imports that the other does not need.
    if settings.timeseries:
        from dfnc_nipype.ingestion.ready import find_ready_runs

        return find_ready_runs(settings)
    from dfnc_nipype.ingestion.fmriprep import find_bold_runs

    return find_bold_runs(settings)


def assemble_study(settings: Settings, bold_files: Sequence[str], **others: Sequence[Any]) -> Study:
    """Runs from lists of files that need no BIDS names. Each other list has one item, or one for each run."""
    _check(settings)
    for name, values in others.items():
        if len(values) not in (0, 1, len(bold_files)) or (name.endswith("files") and 0 < len(values) < len(bold_files)):
            raise InputError(f"{name} has {len(values)} items for {len(bold_files)} BOLD files. Give one for each.")
    space, runs = (settings.space or "MNI152NLin2009cAsym").split(":")[0], []
    for number, bold in enumerate(bold_files):
        own = {name: values[number % len(values)] for name, values in others.items() if values}
        named = split_name(own.get("source_files", ""))[0]
        entities = {"sub": f"{number + 1:03d}"} | {key: value for key, value in named.items() if key in RUN_ENTITIES}
        run = Run(bold, entities, space=space, mask=own.get("mask_files"), confounds=own.get("confounds_files"))
        run.dummy_scans = own.get("skip_vols")
        set_repetition_time(run, {"RepetitionTime": own.get("repetition_times")}, settings.tr)
        runs.append(run)
    if twice := [name for name, count in Counter(run.name for run in runs).items() if count > 1]:
        raise InputError(f"source_files names {twice[0]} twice. Give each run its own sub-, ses- or run- entity.")
    return Study(study_order(runs), sample_order(runs, settings.random_seed), space)


def nothing_usable(reasons: Sequence[str]) -> InputError:
    """The error for a study of which every run was left out."""
    by_cause: dict[str, list[str]] = {}
    for reason in reasons:
        by_cause.setdefault(reason.split(": ", 1)[-1], []).append(reason)
    told = list(by_cause.values())[:2]
    accounts = [first + f" (Likewise {len(others):,} more.)" * bool(others) for first, *others in told]
    untold = len(reasons) - sum(map(len, told))
    return InputError(f"No run can be used. {' '.join(accounts)}" + f" And {untold:,} more." * bool(untold))


def _check(settings: Settings) -> None:
    check_output(settings)
    if settings.model:
        check_model(settings)
