"""What other programs say of their region signals, in names and sidecars: XCP-D, giga_connectome, HALFpipe, GIFT."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from dfnc_nipype.errors import InputError, NotFetchedError
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.ingestion.sidecars import Dataset, with_sidecars
from dfnc_nipype.io.matrices import read_matrix
from dfnc_nipype.io.names import run_name, split_name

_GIFT = re.compile(r"_sub_?(\d+)_(?:timecourses_ica_s|sess_0*)(\d+)_")
CONN = re.compile(r"ROI_Subject(\d+)_(Session|Condition)(\d+)\.mat$")
_SCRUBBED = "NumberOfVolumesDiscardedByMotionScrubbing"
_UNSTEADY = "NumberOfVolumesDiscardedByNonsteadyStatesDetector"
_UNKNOWN_GAPS = "No _outliers.tsv lies beside the signals. If XCP-D deleted volumes, the gaps are unknown."


def program_entities(path: str) -> dict[str, str]:
    """GIFT and CONN number their subjects and sessions."""
    name = os.path.basename(path)
    if gift := _GIFT.search(name):
        return {"sub": gift[1], "ses": gift[2]}
    if conn := CONN.search(name):
        return {"sub": conn[1]} | ({"ses": str(int(conn[3]))} if conn[2] == "Session" else {})
    return {}


def described(run: Run, dataset: Dataset, given_tr: float | None) -> Run:
    """With what the files beside it say: its TR, its filters, its motion, and the volumes that were deleted."""
    if _is_parcellated(run):
        outliers, motion = (_beside(run, dataset, ending) for ending in ("outliers.tsv", "motion.tsv"))
        run = replace(run, outliers=outliers, motion=motion)
    try:
        metadata = _metadata(run, dataset)
    except NotFetchedError as error:
        return replace(run, tr=given_tr, unfetched=run.unfetched or error.message)
    if _is_parcellated(run) and not (run.outliers or metadata.keys() & {"Cleaning", "Setting"}):
        run = _with_deletions(run, metadata)
    run = with_sidecars(run, lambda: metadata | {"RepetitionTime": _stated_tr(run, metadata, given_tr)}, given_tr)
    return replace(run, band=_applied_band(metadata))


def joined_runs(runs: Iterable[Run]) -> dict[str, str]:
    """XCP-D also writes a task's runs end to end, under a name without run and direction. Each such file, and why."""
    runs, parts = [run for run in runs if _is_parcellated(run)], dict[str, list[Run]]()
    for run in runs:
        for dropped in ({"run"}, {"dir"}, {"run", "dir"}):
            if dropped <= run.entities.keys():
                rest = {key: label for key, label in run.entities.items() if key not in dropped}
                parts.setdefault(run_name(rest), []).append(run)
    return {
        run.source: f"XCP-D's join of {' and '.join(part.name for part in own)}, which count singly"
        for run in runs
        if (own := parts.get(run.name)) and (len(own) > 1 or _start_alike(run.source, own[0].source))
    }


def _start_alike(path: str, other: str) -> bool:
    """True, too, if that cannot be told."""

    def first_volume(path: str) -> np.ndarray:
        if not path.endswith(".tsv"):
            return read_matrix(path).values[0]
        with open(path, encoding="utf-8") as stream:
            return np.array("".join(islice(stream, 1, 2)).replace("n/a", "nan").split(), float)

    with suppress(OSError, ValueError):
        return np.allclose(first_volume(path), first_volume(other), rtol=1e-4, equal_nan=True)
    return True


def _is_parcellated(run: Run) -> bool:
    return re.search(r"_(atlas|seg)-.*_timeseries\.", os.path.basename(run.source)) is not None


def _beside(run: Run, dataset: Dataset, ending: str) -> str | None:
    """The run's file with this ending, in whatever order its entities stand; of several, the one that fits best."""
    own = split_name(run.source)[0]
    found = dataset.folder(os.path.dirname(run.source)).of_run(ending, own)

    def misfit(path: str) -> tuple[int, bool]:
        theirs = split_name(path)[0]
        return sum(own[key] != theirs[key] for key in own.keys() & theirs.keys() - {"desc"}), "desc" not in theirs

    return min(found, key=misfit, default=None)


def _metadata(run: Run, dataset: Dataset) -> dict[str, Any]:
    """XCP-D describes the denoised image, and not the signals."""
    image = _beside(run, dataset, "desc-denoised_bold.json") if _is_parcellated(run) else None
    return (dataset.metadata(image) if image else {}) | dataset.metadata(run.source)


def _with_deletions(run: Run, metadata: Mapping[str, Any]) -> Run:
    """giga_connectome deletes volumes, and says at most how many."""
    description = run.all_entities.get("desc", "")
    if metadata.get(_SCRUBBED, "scrubbing" in description.lower()):
        raise InputError(
            f"{run.source}: scrubbing deleted {metadata.get(_SCRUBBED, 'some')} of its volumes, at places that no file"
            " gives, so windows would run across the gaps. Make the signals with a strategy that does not scrub, such"
            " as simple, and censor here with --motion."
        )
    if "SamplingFrequency" in metadata or "feature" in run.all_entities:
        return replace(run, n_unsteady=count if isinstance(count := metadata.get(_UNSTEADY), int) else 0)
    return run if run.motion else replace(run, warnings=(*run.warnings, _UNKNOWN_GAPS))


def _stated_tr(run: Run, metadata: Mapping[str, Any], given: float | None) -> Any:
    """SamplingFrequency is in Hz, but HALFpipe writes the TR itself there."""
    if (tr := metadata.get("RepetitionTime")) is not None:
        return tr
    if isinstance(frequency := metadata.get("SamplingFrequency"), int | float) and frequency > 0:
        if given and min(abs(given - frequency), abs(given - 1 / frequency)) < 1e-3:
            return given
        is_halfpipe = "feature" in run.all_entities or ("Setting" in metadata and _SCRUBBED not in metadata)
        return frequency if is_halfpipe else round(1 / frequency, 6)
    return read_matrix(run.source).tr if given is None and run.source.endswith(".ptseries.nii") else None


def _applied_band(metadata: Mapping[str, Any]) -> tuple[float, float]:
    """The high-pass and the low-pass that a sidecar declares."""
    setting, filters = metadata.get("Setting"), metadata.get("SoftwareFilters")
    band = metadata.get("Freq Band")  # older XCP-D
    if isinstance(setting, dict) and isinstance(theirs := setting.get("BandpassFilter"), dict):  # HALFpipe
        cutoffs = [value for value in theirs.values() if isinstance(value, int | float)]
        band = sorted(cutoffs) if theirs.get("Type") == "frequency_based" else None
    if isinstance(band, list) and len(band) == 2 and all(isinstance(value, int | float) for value in band):
        return float(band[0]), float(band[1])
    high_pass = low_pass = 0.0
    for name, details in filters.items() if isinstance(filters, dict) else ():
        for key, value in details.items() if isinstance(details, dict) else ():
            if "cutoff" not in key or not isinstance(value, int | float):
                continue
            kind = key.lower() if name.startswith("Band") else name.lower()
            if kind.startswith("high"):
                high_pass = float(value)
            elif kind.startswith("low"):
                low_pass = float(value)
    return high_pass, low_pass
