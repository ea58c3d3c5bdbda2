"""Files of framewise displacement."""

import re

import numpy as np

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.cells import is_missing, is_number, to_numbers
from dfnc_nipype.io.files import reading
from dfnc_nipype.io.tables import column_key, read_rows

_FD_COLUMNS = ("framewise_displacement_filtered", "framewise_displacement", "framewisedisplacement", "fd")


def read_motion(path: str) -> np.ndarray:
    """Framewise displacement: a file's one column, or the column of that name."""
    if path.endswith(".npy"):
        with reading(path, "a plain NumPy array"):
            values = np.atleast_2d(np.load(path).astype(float).T).T
    else:
        cells, lines, _ = read_rows(path)
        if not all(is_number(cell) or is_missing(cell) for cell in cells[0]):
            keys = [re.sub(r"_hash_.*", "", column_key(cell)) for cell in cells[0]]
            columns = [keys.index(name) for name in _FD_COLUMNS if name in keys][:1] or range(len(keys))
            cells, lines = [[row[column] for column in columns] for row in cells[1:]], lines[1:]
        values = to_numbers(cells, path, lines)
    if values.ndim != 2 or min(values.shape) != 1 or (values < 0).any():
        raise InputError(
            f"{path}: not framewise displacement. Give one column of it in mm, or a column called"
            " framewise_displacement."
        )
    return values.ravel()
