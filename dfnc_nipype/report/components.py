"""ICA's maps: their mean over some runs, and a slice through each."""

import os
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

import nibabel as nib
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from nibabel.processing import resample_from_to

from dfnc_nipype.core.sampling import evenly_spaced
from dfnc_nipype.ingestion.versions import NATIVE
from dfnc_nipype.io import paths
from dfnc_nipype.io.files import Place, write_json
from dfnc_nipype.io.images import maps_image, read_maps, write_image
from dfnc_nipype.io.names import split_name
from dfnc_nipype.report.brains import template
from dfnc_nipype.report.matrices import Sheet
from dfnc_nipype.report.style import plain
from dfnc_nipype.results import Results

_MAX_RUNS = 10
_LEAST_SHARE = 1 / 3  # of a map's peak, that is coloured
_IN_A_ROW = 8


def write_mean_maps(place: Place, results: Results, files: Mapping[str, str]) -> None:
    """``files`` has the runs' maps, by the runs' names. Those on another grid than the first are left out."""
    names = [name for name in results.runs if os.path.isfile(files.get(name, ""))] if files else []
    if not names:
        return
    first, *others = (names[place] for place in evenly_spaced(len(names), _MAX_RUNS))
    (grid, total), used, columns = read_maps(files[first]), [first], results.model.input_columns
    total, space = total[columns], split_name(os.path.basename(files[first]))[0].get("space", "")
    for name in [] if space in NATIVE else others:  # people's own brains do not line up
        own, maps = read_maps(files[name])
        if own.matches(grid):
            total += maps[columns]
            used.append(name)
    write_image(place(f"{paths.MEAN_MAPS}.nii.gz"), maps_image(grid, total / len(used), results.model.regions))
    write_json(place(f"{paths.MEAN_MAPS}.json"), {"Runs": used, "Space": space})


def plot_components(image: Any, names: Sequence[str], mni: bool = True) -> Figure:
    """The axial slice through each map's peak, with the left of the brain on the left."""
    image = nib.as_closest_canonical(image)
    maps = np.asarray(image.dataobj)
    brain = np.asarray(maps.any(axis=3))
    anatomy = resample_from_to(template(), (brain.shape, image.affine), order=1).get_fdata() if mni else 0.6 * brain
    anatomy = np.where(anatomy > 0, anatomy / (anatomy.max() or 1), np.nan)
    box = tuple(slice(max(own.min() - 1, 0), own.max() + 2) for own in np.nonzero(brain)[:2])
    size = np.multiply(brain[box].shape[:2], image.header.get_zooms()[:2])

    n_columns = min(len(names), _IN_A_ROW)
    sheet = Sheet(ceil(len(names) / n_columns), n_columns, 0.1, 0.1, 0.7, 2)
    grey, scale = ScalarMappable(Normalize(0, 1.1), "gray"), ScalarMappable(Normalize(_LEAST_SHARE, 1), "plasma")
    for number, name in enumerate(names):
        own, (row, column) = maps[..., number], divmod(number, n_columns)
        peak = np.unravel_index(own.argmax(), own.shape)
        shares = own[..., peak[2]] / (own[peak] or 1)
        for plane, colours in (
            (anatomy[..., peak[2]], grey),
            (np.where(shares >= _LEAST_SHARE, shares, np.nan), scale),
        ):
            sheet.show(row, column, plane[box].T[::-1], colours, 0.85 * size / size.max())
        x, y = sheet.corner(row, column)
        height = nib.affines.apply_affine(image.affine, peak)[2]
        sheet.write(x + sheet.side / 2, y - 0.03, f"{plain(name, 20)}\nz = {round(height)}", 6.5, va="top")
    sheet.colour_bar(0, n_columns, scale, "Share of the map's peak", "neither")
    return sheet.figure
