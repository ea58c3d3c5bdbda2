"""A run's cleaned signals in OUTPUT, which is all that the group level reads of it."""

import os
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from dfnc_nipype.errors import InputError
from dfnc_nipype.io import extraction as extract
from dfnc_nipype.io.atlases import region_files
from dfnc_nipype.io.columns import describe
from dfnc_nipype.io.files import write_array, write_json
from dfnc_nipype.io.images import write_image
from dfnc_nipype.io.output_tables import write_matrix
from dfnc_nipype.io.receipts import Receipt, content_digest, fingerprint, signature
from dfnc_nipype.io.regions import read_regions
from dfnc_nipype.io.runs import Run, split_name
from dfnc_nipype.io.templates import load_template
from dfnc_nipype.settings import CLEANING, Settings


class SignalWriter:
    """Extracts, cleans and writes the runs that share one set of regions."""

    def __init__(self, settings: Settings, space: str, layout: dict[str, Any], regions_file: str | None) -> None:
        self._settings, self._space, self._layout, self._regions_file = settings, space, layout, regions_file
        if settings.timeseries:
            regions: Any = [layout, settings.mat_variable, settings.time_axis]
        elif regions_file:
            regions = [
                os.path.basename(regions_file),
                content_digest(regions_file),
                self._source[0],
                settings.min_coverage,
            ]
        else:
            regions = [settings.smoothing_mm, [(path, signature(path)) for path in region_files(settings, space)]]
        self._key = fingerprint(settings.values(CLEANING), regions)

    def obtain(self, run: Run) -> dict[str, Any]:
        """The run's record, with a ``problem`` if it cannot be used. Signals that are current are left alone."""
        receipt, problem = Receipt(self._settings.output_dir, f"signals/{run.name}"), run.problem
        known = {"name": run.name, "prefix": run.prefix, "columns": run.columns, "source": run.source}
        if problem is None:
            try:
                return known | receipt.obtain(
                    fingerprint(self._key, run.state()), lambda receipt: self._write(receipt, run)
                )
            except InputError as error:
                problem = str(error)
        receipt.discard()
        return known | {"problem": problem}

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
        names, tag, extractor = self._source
        found = extractor(run)
        cleaning, name = found.cleaning, f"{run.prefix}_{tag}_timeseries"
        signals = extract.clean_extraction(found, self._settings.min_coverage)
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
            path = write_array(
                receipt.claim(f"{name}.npy"), (signals - signals[cleaning.kept].mean(axis=0)).astype(np.float32)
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
            "degrees_of_freedom": round(cleaning.degrees_of_freedom, 1),
            "missing": np.flatnonzero(missing).tolist(),
            "lacking": {str(region): round(found.coverage[region], 3) for region in np.flatnonzero(found.coverage < 1)},
            "warnings": run.warnings + found.warnings,
        }
        return record | _write_motion(receipt, run, found.displacement)


def read_signals(root: str, record: dict[str, Any], columns: list[int]) -> np.ndarray:
    """Volumes × the study's regions, with NaN at censored volumes."""
    path = os.path.join(root, record["path"])
    return (np.load(path) if path.endswith(".npy") else _read_numbers(path))[:, columns]


def read_displacement(root: str, record: dict[str, Any]) -> np.ndarray:
    return _read_numbers(os.path.join(root, record["motion"]))[:, 0]


def _read_numbers(path: str) -> np.ndarray:
    with open(path, encoding="utf-8") as stream:
        return np.loadtxt((line.replace("n/a", "nan") for line in stream), delimiter="\t", skiprows=1, ndmin=2)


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
