"""A run's own version of a template's components, and their time courses."""

from dataclasses import dataclass

import numpy as np

from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io.files import blame
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.io.images import Series, maps_image
from dfnc_nipype.regions.ica import constrained_ica
from dfnc_nipype.regions.options import ComponentOptions
from dfnc_nipype.regions.templates import load_template
from dfnc_nipype.signals.confounds import plan_cleaning
from dfnc_nipype.signals.extraction import RawSignals, header_warnings
from dfnc_nipype.signals.options import CleaningOptions
from dfnc_nipype.signals.runs import without_artefacts
from dfnc_nipype.signals.spikes import N_PATCHES, patch_means


@dataclass(frozen=True)
class Components:
    """The ``Extractor`` for ICA. It sees only the kept volumes."""

    grid: Grid
    template: np.ndarray
    names: list[str]
    smoothing: float
    tag: str = "desc-ica"

    @classmethod
    def load(cls, options: ComponentOptions, space: str) -> "Components":
        grid, template, nodes = load_template(options.template, space, options.atlas_labels)
        return cls(grid, template, [node["name"] for node in nodes], options.smoothing)

    def extract(self, run: Run, options: CleaningOptions) -> RawSignals:
        series, grid, template = Series(run.source), self.grid, self.template
        cleaning = plan_cleaning(run, series.n_volumes, options)[0]
        voxels = np.flatnonzero(series.mask(run.mask))
        data, patches = (
            np.empty((cleaning.kept.sum(), len(voxels)), np.float32),
            np.zeros((series.n_volumes, N_PATCHES)),
        )
        with blame(run.source):
            volumes = series.volumes(cleaning.kept, voxels, self.smoothing)
            for row, (time, volume) in enumerate(zip(np.flatnonzero(cleaning.kept), volumes, strict=True)):
                data[row], patches[time] = volume, patch_means(volume)
            read = cleaning.kept
            cleaning, suspect = without_artefacts(cleaning, patches, run, options)
            finite = np.ones(len(voxels), bool)
            for row, source in enumerate(np.flatnonzero(cleaning.kept[read])):  # in place, as the data are large
                data[row] = data[source]
                finite &= np.isfinite(data[row])
            data = data[: cleaning.kept.sum()]
            if not finite.all():
                data, voxels = data[:, finite], voxels[finite]
            if len(voxels) <= len(template):
                raise InputError(f"Only {len(voxels)} voxels of the mask have finite values. Check the image.")
            courses, maps = constrained_ica(data, grid.interpolate(template, series.grid, voxels, run.from_template))
        del data
        signals = np.full((series.n_volumes, len(maps)), np.nan)
        whole_maps = np.zeros((len(maps), series.grid.size), np.float32)
        signals[cleaning.kept], whole_maps[:, voxels] = courses, maps
        image = maps_image(series.grid, whole_maps, self.names)
        warnings = header_warnings(series, run)
        return RawSignals(signals, np.ones(len(maps)), warnings, depend_on_censoring=True, suspect=suspect, maps=image)
