"""From a run's confounds and motion to the way that it is cleaned."""

import os
import re

import numpy as np
import pandas as pd

from dfnc_nipype.errors import InputError, suggest
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io.files import read_json, reading
from dfnc_nipype.io.motion import read_motion
from dfnc_nipype.signals.cleaning import Cleaning
from dfnc_nipype.signals.options import CleaningOptions

MIN_DEGREES_OF_FREEDOM = 3
N_COMPCOR = 5
_MOTION = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
_TISSUES = ["white_matter", "csf"]
_EXPANSIONS = ("", "_derivative1", "_power2", "_derivative1_power2")
STRATEGIES = {
    "none": [],
    "6p": _MOTION,
    "12p": [name + expansion for name in _MOTION for expansion in _EXPANSIONS[:2]],
    "24p": [name + expansion for name in _MOTION for expansion in _EXPANSIONS],
    "36p": [name + expansion for name in [*_MOTION, *_TISSUES, "global_signal"] for expansion in _EXPANSIONS],
    "wmcsf": _TISSUES,
    "gsr": ["global_signal"],
}


def plan_cleaning(
    run: Run, n_volumes: int, options: CleaningOptions, present: np.ndarray | None = None
) -> tuple[Cleaning, np.ndarray | None]:
    """The run's cleaning, and its framewise displacement if that is known.

    ``present`` marks the volumes that are neither blank nor spikes, where that is known.
    """
    tr = float(run.tr or 0)
    table = _read_confounds(run.confounds, n_volumes) if run.confounds else pd.DataFrame()
    displacement = _displacement(run, table, n_volumes, options)
    n_dummies = next(n for n in (options.dummy_scans, run.dummy_scans, _non_steady_volumes(table)) if n is not None)
    kept = np.arange(n_volumes) >= n_dummies
    if present is not None:
        kept &= present
    if run.sample_mask is not None:
        try:
            kept &= np.isin(np.arange(n_volumes), np.arange(n_volumes)[np.asarray(run.sample_mask)])
        except IndexError as error:
            raise InputError(f"{run.source}: its sample_mask does not fit its {n_volumes} volumes ({error}).") from None
    if displacement is not None:
        displacement[:n_dummies] = np.nan
        if options.fd_thresh:
            kept &= ~(displacement > options.fd_thresh)
    _require_time(run, kept, options)

    high_pass, low_pass = options.high_pass, options.low_pass
    if high_pass >= 0.5 / tr:
        raise InputError(
            f"{run.source}: the high-pass of {high_pass:.3g} Hz leaves nothing at a TR of {tr:g} s. Lengthen --window"
            " or lower --high-pass."
        )
    if 0 < run.band[1] <= high_pass:
        raise InputError(
            f"{run.source}: already low-passed at {run.band[1]:g} Hz, so a high-pass of {high_pass:.3g} Hz leaves"
            " nothing. Lower --high-pass."
        )
    # A filter that the signals have been through already is not applied again.
    if run.band[0] >= high_pass * 0.999:
        high_pass = 0.0
    if 0 < run.band[1] <= low_pass * 1.001:
        low_pass = 0.0
    regressors = _regressors(run, table, options.denoise, kept)
    cleaning = Cleaning(kept, tr, high_pass, low_pass, regressors)
    if cleaning.degrees_of_freedom < MIN_DEGREES_OF_FREEDOM:
        raise InputError(
            f"{run.source}: too few volumes for the regressors. {kept.sum()} of {n_volumes} volumes are kept, which"
            f" hold {cleaning.degrees_of_freedom + cleaning.n_regressors:.0f} independent values after filtering,"
            f" against {cleaning.n_regressors} regressors. Choose a smaller --denoise strategy, or a wider band."
        )
    return cleaning, displacement


def _read_confounds(path: str, n_volumes: int) -> pd.DataFrame:
    with reading(path, "a confounds table"):
        table = pd.read_csv(path, sep="\t", encoding="utf-8-sig")
    if len(table) != n_volumes:
        raise InputError(
            f"{path}: has {len(table)} rows for the {n_volumes} volumes of its run. Use the run's own, untrimmed"
            " confounds."
        )
    return table


def _displacement(run: Run, table: pd.DataFrame, n_volumes: int, options: CleaningOptions) -> np.ndarray | None:
    if run.motion:
        values = read_motion(run.motion)
        if len(values) not in (n_volumes, n_volumes - 1):
            raise InputError(
                f"{run.motion}: has {len(values)} values for the {n_volumes} volumes of its run. Give one for each"
                " volume."
            )
        values = np.append(np.full(n_volumes - len(values), np.nan), values)
    elif "framewise_displacement" in table:
        values = _column(table, "framewise_displacement", run)
    else:
        return None
    if options.fd_thresh and (unknown := np.flatnonzero(np.isnan(values[1:]))).size:
        values[unknown + 1] = np.inf  # a volume whose motion is unknown cannot be trusted
    return values


def _non_steady_volumes(table: pd.DataFrame) -> int:
    marked = [np.flatnonzero(table[name] == 1) for name in table if "non_steady_state" in name]
    return max((int(volumes[-1]) + 1 for volumes in marked if volumes.size), default=0)


def _require_time(run: Run, kept: np.ndarray, options: CleaningOptions) -> None:
    seconds, whole = kept.sum() * float(run.tr or 0), len(kept) * float(run.tr or 0)
    if seconds >= options.min_time and kept.sum() >= 3:
        return
    if whole < options.min_time or kept.all():
        raise InputError(
            f"{run.source}: is too short for windows. Its {len(kept)} volumes last {whole:g} s, against a --min-time of"
            f" {options.min_time:g} s. Check the TR, or lower that."
        )
    raise InputError(
        f"{run.source}: has too little time left after censoring: {kept.sum()} of {len(kept)} volumes, or"
        f" {seconds:g} s, against a --min-time of {options.min_time:g} s. Lower it, or raise --fd-thresh or"
        " --spike-thresh."
    )


def _regressors(run: Run, table: pd.DataFrame, strategy: str, kept: np.ndarray) -> np.ndarray | None:
    if run.regressors is not None:
        if len(run.regressors) != len(kept):
            raise InputError(
                f"{run.source}: has {len(kept)} volumes, and its confounds have {len(run.regressors)} rows."
            )
        return _complete(
            run.regressors, [f"confound {i + 1}" for i in range(run.regressors.shape[1])], kept, run.source
        )
    names: list[str] = []
    for term in re.split(r"[+,\s]+", strategy.strip()):
        names += _compcor_columns(run, table) if term.lower() == "acompcor" else STRATEGIES.get(term.lower(), [term])
    if not names:
        return None
    if run.confounds is None:
        raise InputError(f"{run.source}: has no confounds file. Give one, or pass --denoise none.")
    names = list(dict.fromkeys(names))
    return _complete(np.column_stack([_column(table, name, run) for name in names]), names, kept, run.confounds)


def _complete(values: np.ndarray, names: list[str], kept: np.ndarray, path: str) -> np.ndarray:
    """Only the first row of a derivative may be undefined. It takes the next kept value."""
    values[0] = np.where(np.isnan(values[0]), values[1:][kept[1:]][0], values[0])
    if (broken := np.argwhere(~np.isfinite(values) & kept[:, None])).size:
        volume, column = broken[0]
        raise InputError(
            f"{path}: {names[column]} is n/a at volume {volume + 1}. Repair the table, or change --denoise."
        )
    return values


def _column(table: pd.DataFrame, name: str, run: Run) -> np.ndarray:
    """A confound. Early releases of fMRIPrep lack the expansions, which are then computed."""
    if name in table:
        with reading(str(run.confounds), f"numbers in column {name}", "Correct that column."):
            return np.array(table[name], float)
    if name.endswith("_power2"):
        return _column(table, name.removesuffix("_power2"), run) ** 2
    if name.endswith("_derivative1"):
        return np.diff(_column(table, name.removesuffix("_derivative1"), run), prepend=np.nan)
    known = [*STRATEGIES, "acompcor"]
    raise InputError(
        f"{run.confounds}: has no column {name}.{suggest(name, [*table.columns, *known])} "
        f"--denoise takes column names and {', '.join(known)}."
    )


def _compcor_columns(run: Run, table: pd.DataFrame) -> list[str]:
    """The first components of the combined mask, and the cosines that fMRIPrep removed before computing them."""
    names = sorted(table.filter(regex=r"^a_comp_cor_\d+$").columns, key=lambda name: int(name.rsplit("_", 1)[1]))
    sidecar = str(run.confounds).removesuffix(".tsv") + ".json"
    if names:
        about = read_json(sidecar) if os.path.lexists(sidecar) else {}
        entries = [about.get(name) if isinstance(about, dict) else None for name in names]
        masks = [entry.get("Mask") if isinstance(entry, dict) else None for entry in entries]
        combined = [name for name, mask in zip(names, masks, strict=True) if mask == "combined"]
        # fMRIPrep 20.2 numbers the components of the CSF mask first, under the same name.
        if None in masks[: names.index(combined[N_COMPCOR - 1]) if len(combined) >= N_COMPCOR else None]:
            raise InputError(
                f"{sidecar}: is missing, or does not say which mask each a_comp_cor column comes from. Restore it, or"
                f" give --denoise the columns' names in place of acompcor, as in {'+'.join(names[:2])}+cosine00."
            )
        names = combined
    if not names:
        raise InputError(
            f"{run.confounds or run.source}: has no aCompCor components of the combined mask. Choose another --denoise."
        )
    return [*names[:N_COMPCOR], *table.filter(regex=r"^cosine_?\d+$").columns]
