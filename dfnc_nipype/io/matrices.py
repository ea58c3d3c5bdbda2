"""Reading one file of ready region signals, in whichever orientation it has."""

import os
import re
from typing import NamedTuple

import numpy as np

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.files import reading, require_file
from dfnc_nipype.io.isolation import isolated
from dfnc_nipype.io.tables import column_key, is_missing, is_number, read_rows, to_numbers

MAX_REGIONS = 1500
MAX_VALUES = 50_000_000
MAX_BYTES = 1 << 30
_INDEX_HEADINGS = {
    "",
    "index",
    "unnamed_0",
    "time",
    "time_s",
    "t",
    "tr",
    "volume",
    "frame",
    "timepoint",
    "seconds",
    "file",
    "sub_brick",
}
# Headings that programs make up, and that say nothing of what an axis is.
_GENERIC = re.compile(r"(v|x|t|tr|var|col|column|vol|volume|time|tp|frame)?[ _]?\d+(\.\d+)?", re.IGNORECASE)
_MEASUREMENT = re.compile(r"[(−+-]?\d*[.,]\d")  # a number with something after it is a faulty value, not a name


class Matrix(NamedTuple):
    values: np.ndarray
    names: tuple[list[str] | None, list[str] | None] = (None, None)  # of the rows and of the columns
    time_axis: int | None = None  # if the file itself says so
    tr: float | None = None


def read_matrix(path: str, variable: str | None = None) -> Matrix:
    require_file(path)
    name = path.lower()
    if os.path.getsize(path) > MAX_BYTES:
        raise InputError(
            f"{path}: over the limit of {MAX_BYTES >> 30} GB for one run's signals. Give region signals, not voxels."
        )
    if name.endswith((".pkl", ".pickle", ".pklz", ".npz", ".xls", ".xlsx", ".json")):
        raise InputError(
            f"{path}: this format is not read (pickles never are). Save the signals as TSV, CSV, .npy or .mat."
        )
    if name.endswith(".npy"):
        with reading(path, "a plain NumPy array", "Save numbers with numpy.save; pickled objects are never loaded."):
            return Matrix(_numbers(np.load(path, mmap_mode="r", allow_pickle=False), path))
    if name.endswith(".mat"):
        return Matrix(_read_mat(path, variable))
    return _read_image(path) if name.endswith((".nii", ".nii.gz", ".img", ".hdr")) else _read_text(path)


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
    _check_shape(array.shape, path)
    if array.dtype.kind not in "iuf":
        raise InputError(f"{path}: holds {array.dtype} values. Save the signals as real numbers.")
    return np.array(array, np.float64).squeeze()


def _read_image(path: str) -> Matrix:
    from dfnc_nipype.io.images import open_image

    image = open_image(path)
    _check_shape(image.shape, path)
    with reading(path, "an image"):
        values = _numbers(np.asarray(image.dataobj), path)
    if not hasattr(image.header, "get_axis"):
        return Matrix(values, time_axis=0 if "timecourses" in os.path.basename(path) else None)
    series, parcels = image.header.get_axis(0), image.header.get_axis(1)
    if not (hasattr(series, "step") and hasattr(parcels, "vertices")):
        raise InputError(f"{path}: a CIFTI file, but no parcellated time series. Give .ptseries.nii files.")
    return Matrix(values, (None, parcels.name.tolist()), 0, float(series.step))


def _read_mat(path: str, variable: str | None) -> np.ndarray:
    import h5py
    from scipy.io import loadmat, whosmat

    def choose(shapes: dict[str, tuple[int, ...]]) -> str:
        matrices = [name for name, shape in shapes.items() if sum(length > 1 for length in shape) >= 2]
        chosen = [name for name in matrices if variable in (None, name)]
        if len(chosen) != 1:
            raise InputError(f"{path}: holds the matrices {matrices}. Name the one with the signals by --mat-variable.")
        _check_shape(shapes[chosen[0]], path)
        return chosen[0]

    def read() -> np.ndarray:
        if h5py.is_hdf5(path):  # version 7.3, whose axes are stored in reverse
            with h5py.File(path) as stored:
                name = choose({name: item.shape for name, item in stored.items() if isinstance(item, h5py.Dataset)})
                return _numbers(stored[name][()].T, path)
        name = choose({name: shape for name, shape, kind in whosmat(path) if kind not in ("char", "cell", "struct")})
        return _numbers(np.asarray(loadmat(path, variable_names=[name])[name]), path)

    with reading(path, "a MATLAB file", "Save it again."):
        return isolated(read)


def _read_text(path: str) -> Matrix:
    cells, lines, blank_lines = read_rows(path, ragged=False)
    if len(cells) < 2 or len(cells[0]) < 2:
        raise InputError(
            f"{path}: holds no table of volumes × regions. Check its separator, and that it was saved whole."
        )
    if gaps := [line for line in blank_lines if lines[0] < line < lines[-1]]:
        raise InputError(
            f"{path}: line {gaps[0]} has only empty cells. Delete it, or write n/a in each if it is a censored volume."
        )

    header = None
    if _is_labels(cells[0][1:], [cell for row in cells[1:6] for cell in row[1:]]):
        header, cells, lines = cells[0], cells[1:], lines[1:]
    row_names, time_axis, n_leading = None, None, 0
    while n_leading < min(2, len(cells[0]) - 2):
        column = [row[n_leading] for row in cells]
        heading = column_key(header[n_leading]) if header else None
        if heading not in _INDEX_HEADINGS and not _is_labels(column, [row[-1] for row in cells], strict=True):
            break
        row_names, n_leading = column, n_leading + 1
        time_axis = 0 if heading in _INDEX_HEADINGS - {"", "index", "unnamed_0", None} else time_axis
    values = _numbers(to_numbers([row[n_leading:] for row in cells] if n_leading else cells, path, lines), path)
    names = (_informative(row_names), _informative(header and header[n_leading:]))
    worded = [axis for axis in (0, 1) if not all(map(_GENERIC.fullmatch, names[axis] or []))]
    return Matrix(values, names, 1 - worded[0] if time_axis is None and len(worded) == 1 else time_axis)


def _is_labels(cells: list[str], data: list[str], strict: bool = False) -> bool:
    """Whether a first row or column labels the data: words, a steady count, or whole numbers among fractions.

    With ``strict``, whole numbers must also rise.
    """
    known = [cell for cell in cells if not is_missing(cell)]
    if sum(not (is_number(cell) or _MEASUREMENT.match(cell)) for cell in known) > len(known) / 2:
        return True
    if len(known) < len(cells) or not all(map(is_number, cells)):
        return False
    steps = np.diff([float(cell.replace(",", ".").replace("−", "-")) for cell in cells])
    if len(steps) > 3 and steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-3):
        return True
    ids = all(map(str.isdigit, cells)) and len(set(cells)) == len(cells) and (not strict or bool((steps > 0).all()))
    fractions = [cell for cell in data if is_number(cell) and not cell.lstrip("-").isdigit()]
    return ids and len(fractions) > 0.8 * sum(map(is_number, data))


def _informative(names: list[str] | None) -> list[str] | None:
    """Names, unless they only count from 0 or 1."""
    counting = names is None or any(names == [str(i + first) for i in range(len(names))] for first in (0, 1))
    return None if counting else names
