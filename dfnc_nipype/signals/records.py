"""A run's signals as files, and the record of them, which is all that the group level reads of a run."""

import io
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dfnc_nipype.core.edges import is_extreme
from dfnc_nipype.errors import InputError, changed_meanwhile
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io import paths
from dfnc_nipype.io.files import Place, write_array, write_json
from dfnc_nipype.io.identity import content_digest, digest
from dfnc_nipype.io.images import write_image
from dfnc_nipype.io.output_tables import write_matrix
from dfnc_nipype.signals.extraction import RawSignals
from dfnc_nipype.signals.options import CleaningOptions
from dfnc_nipype.signals.runs import CleanSignals


@dataclass(frozen=True)
class StoredMatrix:
    path: str  # within the folder of the run's results
    digest: str

    def read(self, root: str) -> np.ndarray:
        """Later results are keyed by the digest, so it must be that of what is read."""
        path = os.path.join(root, self.path)
        content = Path(path).read_bytes() if os.path.exists(path) else b""
        if digest(content) != self.digest:
            raise changed_meanwhile(path)
        return parse_signals(path, content)


@dataclass(frozen=True, kw_only=True)
class RawRecord:
    file: StoredMatrix
    n_volumes: int
    coverage: list[float]
    warnings: tuple[str, ...]
    depend_on_censoring: bool
    suspect: list[int] | None
    regions: list[str] | None  # the label image and its digest

    def read(self, root: str) -> RawSignals:
        suspect = None if self.suspect is None else np.array(self.suspect, int)
        return RawSignals(
            self.file.read(root), np.array(self.coverage), self.warnings, self.depend_on_censoring, suspect
        )


@dataclass(frozen=True, kw_only=True)
class SignalRecord:
    file: StoredMatrix
    tr: float
    band: tuple[float, float]  # the filters that were applied
    n_volumes: int
    censored: list[int]
    suspect: list[int]
    degrees_of_freedom: float
    missing: list[int]  # regions
    lacking: dict[int, float]  # the coverage of the regions that are not wholly covered
    warnings: tuple[str, ...]
    motion: StoredMatrix | None
    mean_fd: float | None
    regions: list[str] | None = None  # the label image and its digest
    time_axis: int | None = None  # with the next, the layout of ready signals
    named: bool = True
    counted_from: int | None = None
    unread: dict[int, str] = field(default_factory=dict)  # the other columns' names, by their places


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What became of one run: its ``signals``, or the ``problem`` for which it is left out."""

    name: str
    prefix: str
    identifiers: dict[str, str]
    source: str
    warnings: tuple[str, ...] = ()
    signals: SignalRecord | None = None
    root: str = ""  # the folder that they lie under
    raw_root: str | None = None
    problem: str | None = None
    stale: bool = False  # OUTPUT has older signals, which cannot be renewed


def parse_signals(path: str, content: bytes) -> np.ndarray:
    if path.endswith(".npy"):
        return np.load(io.BytesIO(content))
    numbers = io.BytesIO(content.replace(b"n/a", b"nan"))
    return np.loadtxt(numbers, delimiter="\t", skiprows=1, ndmin=2, encoding="utf-8")


def write_raw(
    place: Place, run: Run, raw: RawSignals, names: list[str], tag: str, regions: list[str] | None
) -> RawRecord:
    """In float64, so that cleaning them later gives what cleaning them now does."""
    name = f"{run.prefix}_{tag}{paths.RAW_SIGNALS}"
    write_json(place(f"{name}.json"), {"RepetitionTime": run.tr, "Columns": names})
    path = write_array(place(f"{name}.npy"), raw.values)
    if raw.maps is not None:
        extension = ".nii.gz" if raw.maps.ndim > 2 else ".dscalar.nii"
        write_image(place(f"{run.prefix}{paths.COMPONENTS}{extension}"), raw.maps)
    return RawRecord(
        file=StoredMatrix(f"{name}.npy", content_digest(path)),
        n_volumes=len(raw.values),
        coverage=raw.coverage.tolist(),
        warnings=raw.warnings,
        depend_on_censoring=raw.depend_on_censoring,
        suspect=None if raw.suspect is None else raw.suspect.tolist(),
        regions=regions,
    )


def write_signals(
    place: Place, run: Run, signals: CleanSignals, names: Sequence[str], tag: str | None, options: CleaningOptions
) -> SignalRecord:
    """``tag`` is that of the ``Extractor``; ready signals have none."""
    cleaning, missing = signals.cleaning, signals.missing
    if missing.sum() > len(missing) - 2:
        raise InputError(
            f"{run.source}: {(~missing).sum()} of {len(missing)} regions have a signal that is finite, varies and"
            " lies in the mask, and connectivity needs two. Check the run, and that the atlas fits it."
        )
    band = (cleaning.high_pass, cleaning.applied_low_pass)
    about = {
        "RepetitionTime": run.tr,
        "SamplingFrequency": 1 / cleaning.tr,
        "Cleaning": asdict(options),
        "SoftwareFilters": {
            f"{kind}-pass filter": {"cutoff (Hz)": ours or earlier}
            for kind, ours, earlier in zip(("High", "Low"), band, run.band, strict=True)
            if ours or earlier
        },
    }
    if tag is None:
        file = _write_binary(place, f"{run.prefix}_desc-clean{paths.SIGNALS}", signals, about | {"Columns": names})
    else:
        about |= {"Coverage": dict(zip(names, signals.coverage.round(4).tolist(), strict=True))}
        text = "The region's cleaned signal; n/a where censored or missing."
        file = _write_text(place, f"{run.prefix}_{tag}{paths.SIGNALS}", signals.values, list(names), about, text)
    motion, mean_fd = _write_motion(place, run, signals.displacement)
    return SignalRecord(
        file=file,
        tr=cleaning.tr,
        band=band,
        n_volumes=len(signals.values),
        censored=np.flatnonzero(~cleaning.kept).tolist(),
        suspect=signals.suspect.tolist(),
        degrees_of_freedom=round(cleaning.degrees_of_freedom, 1),
        missing=np.flatnonzero(missing).tolist(),
        lacking={int(one): float(round(signals.coverage[one], 3)) for one in np.flatnonzero(signals.coverage < 1)},
        warnings=signals.warnings,
        motion=motion,
        mean_fd=mean_fd,
    )


def _write_binary(place: Place, name: str, signals: CleanSignals, about: dict[str, Any]) -> StoredMatrix:
    """Text would take longer than the rest of the analysis. Centring spares float32's digits."""
    write_json(place(f"{name}.json"), about, indent=None)
    centred = signals.values - signals.values[signals.cleaning.kept].mean(axis=0)
    path = write_array(place(f"{name}.npy"), centred.astype(np.float64 if is_extreme(centred) else np.float32))
    return StoredMatrix(f"{name}.npy", content_digest(path))


def _write_text(
    place: Place, name: str, values: np.ndarray, columns: list[str], about: dict[str, Any], text: str
) -> StoredMatrix:
    return StoredMatrix(f"{name}.tsv", content_digest(write_matrix(place, name, values, columns, about, text)))


def _write_motion(place: Place, run: Run, displacement: np.ndarray | None) -> tuple[StoredMatrix | None, float | None]:
    if displacement is None or not np.isfinite(displacement).any():
        return None, None
    known = np.where(np.isfinite(displacement), displacement, np.nan)
    text = "Head movement since the previous volume, in mm."
    file = _write_text(place, f"{run.prefix}{paths.MOTION}", known[:, None], ["framewise_displacement"], {}, text)
    return file, float(np.nanmean(known))
