"""A run's cleaned signals in OUTPUT, which is all that the group level reads of it."""

import io
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dfnc_nipype.core.edges import is_extreme, near_unit
from dfnc_nipype.engine.receipts import Receipt, changed_meanwhile
from dfnc_nipype.engine.staging import Output
from dfnc_nipype.errors import InputError, NotFetchedError, StaleSignalsError
from dfnc_nipype.ingestion.runs import Run, split_name
from dfnc_nipype.io.columns import describe
from dfnc_nipype.io.files import write_array, write_json
from dfnc_nipype.io.identity import content_digest, digest, fingerprint
from dfnc_nipype.io.images import write_image
from dfnc_nipype.io.output_tables import write_matrix
from dfnc_nipype.regions.atlases import region_files
from dfnc_nipype.regions.parcellation import read_regions, regions_identity
from dfnc_nipype.regions.templates import load_template
from dfnc_nipype.settings import CLEANING, Settings
from dfnc_nipype.signals import extraction as extract


class SignalWriter:
    """Extracts, cleans and writes the runs that share one set of regions."""

    def __init__(
        self, output: Output, settings: Settings, space: str, layout: dict[str, Any], regions_file: str | None
    ) -> None:
        self._output, self._settings, self._space, self._layout = output, settings, space, layout
        self._regions_file = regions_file
        self._regions = regions_file and regions_identity(regions_file)
        if settings.timeseries:
            regions: Any = [layout, settings.mat_variable, settings.time_axis]
        elif regions_file:
            regions = [self._regions, self._source[0], settings.min_coverage]
            if regions_identity(regions_file) != self._regions:
                raise changed_meanwhile(regions_file)
        else:
            regions = [settings.smoothing_mm, list(map(content_digest, region_files(settings, space)))]
        self._key = fingerprint(settings.values(CLEANING), regions)

    def obtain(self, run: Run) -> dict[str, Any]:
        """The run's record. Signals that are current are left alone, and so are those that cannot be replaced."""
        inputs = run.inputs(self._settings.denoise)
        piece = self._output.obtain(f"signals/{run.name}", self._key, lambda receipt: self._write(receipt, run), inputs)
        return piece.result | {"root": piece.root, "warnings": run.warnings + piece.result["warnings"]}

    @cached_property
    def _source(self) -> tuple[list[str], str, Callable[[Run], extract.Extraction]]:
        """The regions' names, the entities of the file, and the function that extracts a run."""
        settings = self._settings
        if settings.timeseries:
            return self._layout["names"], "desc-clean", lambda run: extract.extract_ready(run, self._layout, settings)
        if self._regions_file:
            regions = read_regions(self._regions_file)
            entities = [
                f"{key}-{value}" for key, value in split_name(self._regions_file)[0].items() if key in ("atlas", "seg")
            ]
            tag = "_".join([*entities, "stat-mean"])
            return regions.names, tag, lambda run: extract.extract_means(run, regions.grid, regions.labels, settings)
        grid, template, nodes = load_template(str(settings.template), self._space, settings.atlas_labels)
        names = [node["name"] for node in nodes]
        return names, "desc-ica", lambda run: extract.extract_components(run, grid, template, names, settings)

    def _write(self, receipt: Receipt, run: Run) -> dict[str, Any]:
        if run.unfetched and run.has_signals_in(self._output.root):
            raise StaleSignalsError(
                f"{run.unfetched} Its signals in OUTPUT were made with other settings, input or version. To go on"
                " without the run, list it in --exclude."
            )
        if run.unfetched:
            raise NotFetchedError(run.unfetched)
        names, tag, extractor = self._source
        found = extractor(run)
        cleaning, name = found.cleaning, f"{run.prefix}_{tag}_timeseries"
        signals = extract.clean_extraction(found, self._settings)
        missing = np.isnan(signals[cleaning.kept.argmax()])
        if missing.sum() > len(missing) - 2:
            raise InputError(
                f"{run.source}: {(~missing).sum()} of {len(missing)} regions have a signal that is finite, varies and"
                " lies in the mask, and connectivity needs two. Check the run, and that the atlas fits it."
            )
        about = {
            "RepetitionTime": run.tr,
            "SamplingFrequency": 1 / cleaning.tr,
            "Cleaning": self._settings.values(CLEANING),
        }
        band = [cleaning.high_pass, cleaning.applied_low_pass]
        about["SoftwareFilters"] = {
            f"{kind}-pass filter": {"cutoff (Hz)": ours or earlier}
            for kind, ours, earlier in zip(("High", "Low"), band, run.band, strict=True)
            if ours or earlier
        }
        if self._settings.timeseries:
            # Binary, as text would take longer than the rest of the analysis. Centring spares float32's digits.
            write_json(receipt.claim(f"{name}.json"), about | {"Columns": names}, indent=None)
            signals -= signals[cleaning.kept].mean(axis=0)
            path = write_array(
                receipt.claim(f"{name}.npy"), signals.astype(np.float64 if is_extreme(signals) else np.float32)
            )
        else:
            about["Coverage"] = dict(zip(names, found.coverage.round(4).tolist(), strict=True))
            path = write_matrix(
                receipt, name, signals, names, about, "The region's cleaned signal; n/a where censored or missing."
            )
        if found.maps is not None:
            extension = ".dscalar.nii" if run.source.endswith(".dtseries.nii") else ".nii.gz"
            write_image(receipt.claim(f"{run.prefix}_desc-ica_components{extension}"), found.maps)
        record = {
            "path": os.path.relpath(path, receipt.root),
            "digest": content_digest(path),
            "tr": cleaning.tr,
            "filter": band,
            "n_volumes": len(signals),
            "censored": np.flatnonzero(~cleaning.kept).tolist(),
            "suspect": found.suspect.tolist(),
            "degrees_of_freedom": round(cleaning.degrees_of_freedom, 1),
            "missing": np.flatnonzero(missing).tolist(),
            "lacking": {str(region): round(found.coverage[region], 3) for region in np.flatnonzero(found.coverage < 1)},
            "warnings": found.warnings,
            "regions": self._regions,
            "layout": {key: value for key, value in self._layout.items() if key != "names"},
        }
        return record | _write_motion(receipt, run, found.displacement)


def read_signals(record: dict[str, Any], columns: list[int]) -> np.ndarray:
    """Volumes × the study's regions, with NaN at censored volumes."""
    return near_unit(_read_checked(os.path.join(record["root"], record["path"]), record["digest"])[:, columns])


def read_displacement(record: dict[str, Any]) -> np.ndarray:
    return _read_checked(os.path.join(record["root"], record["motion"]), record["motion_digest"])[:, 0]


def _read_checked(path: str, expected: str) -> np.ndarray:
    """Later results are keyed by the digest, so it must be that of what is read."""
    content = Path(path).read_bytes() if os.path.exists(path) else b""
    if digest(content) != expected:
        raise changed_meanwhile(path)
    if path.endswith(".npy"):
        return np.load(io.BytesIO(content))
    return np.loadtxt(
        io.BytesIO(content.replace(b"n/a", b"nan")), delimiter="\t", skiprows=1, ndmin=2, encoding="utf-8"
    )


def _write_motion(receipt: Receipt, run: Run, displacement: np.ndarray | None) -> dict[str, Any]:
    if displacement is None or not np.isfinite(displacement).any():
        return {"motion": None, "mean_fd": None}
    known = np.where(np.isfinite(displacement), displacement, np.nan)
    column = "framewise_displacement"
    path = write_matrix(receipt, f"{run.prefix}_motion", known[:, None], [column], {}, describe(column))
    return {
        "motion": os.path.relpath(path, receipt.root),
        "motion_digest": content_digest(path),
        "mean_fd": float(np.nanmean(known)),
    }
