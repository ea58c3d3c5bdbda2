"""Reading one run of ready region signals, in whichever orientation it has."""

import os
from dataclasses import dataclass

import numpy as np

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.files import reading, require_file
from dfnc_nipype.io.text_matrices import Matrix, read_text_matrix
from dfnc_nipype.io.variables import ARRAY_FILES, Variables, is_numeric, read_variables, texts

MAX_REGIONS = 1500
MAX_VALUES = 50_000_000
MAX_BYTES = 1 << 30


@dataclass(frozen=True, kw_only=True)
class Part:
    """Where a run lies in a file that holds several."""

    variable: str
    cell: tuple[int, ...] = ()
    layer: tuple[int, int] | None = None  # an axis of a three-dimensional array, and a place along it
    stretch: tuple[int, int, int] | None = None  # the axis of time, the first volume and the end
    n_bytes: int = 0  # of all that must be loaded to reach it

    def __str__(self) -> str:
        """Counted from 1."""
        cell = self.cell and f"cell {', '.join(str(place + 1) for place in self.cell)}"
        layer = self.layer and f"slice {self.layer[1] + 1} of axis {self.layer[0] + 1}"
        stretch = self.stretch and f"volumes {self.stretch[1] + 1} to {self.stretch[2]}"
        return "; ".join(text for text in (self.variable, cell, layer, stretch) if text)


def read_matrix(path: str, variable: str | None = None, part: Part | None = None) -> Matrix:
    require_file(path)
    name = path.lower()
    if name.endswith((".pkl", ".pickle", ".pklz", ".xls", ".xlsx", ".json")):
        raise InputError(
            f"{path}: this format is not read (pickles never are). Save the signals as TSV, CSV, .npy or .mat."
        )
    if name.endswith(ARRAY_FILES):
        matrix = _from_arrays(read_variables(path, variable), path, part)
    elif os.path.getsize(path) > MAX_BYTES:
        raise InputError(
            f"{path}: over the limit of {MAX_BYTES >> 30} GB for one run's signals. Give region signals, not voxels."
        )
    else:
        matrix = _read_image(path) if name.endswith((".nii", ".nii.gz", ".img", ".hdr")) else read_text_matrix(path)
    values = _numbers(matrix.values, path)
    if values.shape[0] == values.shape[1] and np.allclose(values, values.T, atol=0, equal_nan=True) and values.any():
        raise InputError(f"{path}: holds a symmetric matrix, such as connectivity. Give the regions' time series.")
    return matrix._replace(values=values)


def holds_regions(array: np.ndarray, variables: Variables) -> bool:
    """Whether this is a cell array with a cell for each region, as CONN's are."""
    if array.dtype != object:
        return False
    return "xyz" in variables.others or sum(1 in np.shape(cell) for cell in array.flat) > array.size / 2


def _from_arrays(variables: Variables, path: str, part: Part | None) -> Matrix:
    if not part and len(variables.signals) > 1:
        raise InputError(
            f"{path}: holds the matrices {list(variables.signals)[:10]}. Name the one with the signals by"
            " --mat-variable."
        )
    part = part or Part(variable=next(iter(variables.signals)))
    with reading(path, "it was when its runs were found", "Run the command again."):
        array = variables.signals[part.variable]
        array = array[part.cell] if part.cell else array
        array = np.moveaxis(array.squeeze(), part.layer[0], 0)[part.layer[1]] if part.layer else array
    matrix = _from_regions(array, variables, path) if holds_regions(array, variables) else Matrix(array)
    if part.stretch:
        axis, start, stop = part.stretch
        return matrix._replace(values=np.moveaxis(matrix.values, axis, 0)[start:stop], time_axis=0)
    return matrix


def _from_regions(cells: np.ndarray, variables: Variables, path: str) -> Matrix:
    """CONN's layout. A region's first column is its mean, and covariates, which have no place, follow the regions."""
    signals, others = list(cells.flat), variables.others
    names = texts(others["names"]) if "names" in others else None
    places = [np.asarray(xyz, float) for xyz in others["xyz"].flat] if "xyz" in others else []
    placed = [number for number, xyz in enumerate(places) if np.isfinite(xyz).any()]
    if len(places) == len(signals) and placed:
        signals = signals[: placed[-1] + 1]
    columns = [(one.T if len(one) == 1 else one)[:, 0] if is_numeric(one) and one.size else None for one in signals]
    if len(lengths := {len(column) for column in columns if column is not None}) != 1:
        raise InputError(f"{path}: its cells, one for each region, differ in length. Save each run as one matrix.")
    absent = np.full(lengths.pop(), np.nan)
    values = np.column_stack([absent if column is None else column for column in columns]).astype(float)
    if "conditionweights" in others and (weights := np.ravel(others["conditionweights"].flat[0])).size == len(values):
        values[~(weights > 0)] = np.nan
    return Matrix(values, (None, names[: len(signals)] if names and len(names) == cells.size else None), 0)


def _check_shape(shape: tuple[int, ...], path: str) -> None:
    if sum(length > 1 for length in shape) != 2:
        raise InputError(
            f"{path}: holds an array of shape {shape}, not volumes × regions. Save each run as one matrix."
        )
    if np.prod(shape, dtype=float) > MAX_VALUES:
        raise InputError(
            f"{path}: a shape of {shape} is over the limit of {MAX_VALUES:,} values. Give region signals, not voxels."
        )


def _numbers(array: np.ndarray, path: str) -> np.ndarray:
    if array.dtype == object:
        raise InputError(f"{path}: holds a cell array, unlike the study's other files. Save each run as one matrix.")
    _check_shape(array.shape, path)
    if array.dtype.kind not in "iuf":
        raise InputError(f"{path}: holds {array.dtype} values. Save the signals as real numbers.")
    return np.array(array, np.float64).squeeze()


def _read_image(path: str) -> Matrix:
    from dfnc_nipype.io.images import open_image

    image = open_image(path)
    _check_shape(image.shape, path)
    with reading(path, "an image"):
        values = np.asarray(image.dataobj)
    if not hasattr(image.header, "get_axis"):
        return Matrix(values, time_axis=0 if "timecourses" in os.path.basename(path) else None)
    series, parcels = image.header.get_axis(0), image.header.get_axis(1)
    if not (hasattr(series, "step") and hasattr(parcels, "vertices")):
        raise InputError(f"{path}: a CIFTI file, but no parcellated time series. Give .ptseries.nii files.")
    return Matrix(values, (None, parcels.name.tolist()), 0, float(series.step))
