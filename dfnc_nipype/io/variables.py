"""The variables of a MATLAB or NumPy file that bear on signals. A cell array is an array of objects."""

import re
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.files import reading
from dfnc_nipype.io.identity import file_size, signature
from dfnc_nipype.io.isolation import isolated

ARRAY_FILES = (".mat", ".npz", ".npy")
MAX_COHORT_BYTES = 2 << 30
_IDS = re.compile(r"ids?|(participant|subject|subj|sub)s?(_?(ids?|names?|list))?", re.IGNORECASE)
_CONN = ("data", "names", "xyz", "data_sessions", "conditionweights")
_NO_PICKLES = "Objects are never loaded: save ids as numpy.array(ids, str), and runs of unequal length one by one."
_WINDOWS = ("FNCdyn", "Pdyn")  # GIFT's


@dataclass(frozen=True)
class Variables:
    signals: dict[str, np.ndarray]  # those that may hold signals
    others: dict[str, np.ndarray]

    @property
    def ids(self) -> list[str] | None:
        return next((texts(values) for name, values in self.others.items() if _IDS.fullmatch(name)), None)


def read_variables(path: str, variable: str | None) -> Variables:
    """What one of ``ARRAY_FILES`` holds. The last that was unpacked is kept, for it may hold the next run too."""
    _check_size(file_size(path), path)
    if not path.lower().endswith(".npy"):
        return _read(path, variable, str(signature(path)))
    with reading(path, "a plain NumPy array", "Save numbers with numpy.save; pickled objects are never loaded."):
        return Variables({"": np.lib.format.open_memmap(path, "r")}, {})


def texts(values: np.ndarray) -> list[str]:
    """Strings, numbers or cells of either, as text."""
    items = (np.ravel(item) for item in values.ravel())
    return [re.sub(r"(?<=\d)\.0$", "", item.astype(str)[0].strip()) if item.size else "" for item in items]


def is_numeric(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "iufc"


@lru_cache(maxsize=1)
def _read(path: str, variable: str | None, _signature: str) -> Variables:
    if path.lower().endswith(".npz"):
        with reading(path, "NumPy's .npz", _NO_PICKLES):
            found = _read_npz(path, variable)
    else:
        with reading(path, "a MATLAB file", "Save it again."):
            found = isolated(lambda: _read_mat(path, variable))
    signals = {name: values for name, values in found.items() if _may_be_signals(values) and name not in _CONN[1:]}
    if variable:
        signals = {name: values for name, values in signals.items() if name == variable}
    elif len(signals) > 1:
        signals.pop("T", None)
    if not signals:
        raise InputError(
            f"{path}: holds no matrix{f' called {variable}' if variable else ''}. Save the signals as a matrix or a"
            " cell array, outside any struct, and check --mat-variable."
        )
    return Variables(signals, {name: values for name, values in found.items() if name not in signals})


def _may_be_signals(values: np.ndarray) -> bool:
    if values.dtype == object:
        return any(is_numeric(cell) and cell.size > 1 for cell in values.flat)
    return is_numeric(values) and sum(length > 1 for length in values.shape) > 1


def _wanted(names: Collection[str], variable: str | None, path: str) -> list[str]:
    """CONN's and GIFT's files hold much else that is large."""
    if variable in _WINDOWS or ("FNCdyn" in names and not variable and "tc" not in names):
        raise InputError(f"{path}: GIFT's FNCdyn holds windows, not signals. Give its *_timecourses_ica_s*_.nii files.")
    if not variable and "tc" in names and ("FNCdyn" in names or "ic" in names):
        variable = "tc"
    if not variable and "data" in names and ("xyz" in names or "d1data" in names) and "names" in names:
        variable = "data"
    return [name for name in names if variable in (None, name) or name in (*_CONN[1:], "T") or _IDS.fullmatch(name)]


def _check_size(n_bytes: float, path: str) -> None:
    if n_bytes > MAX_COHORT_BYTES:
        raise InputError(
            f"{path}: its arrays are over the limit of {MAX_COHORT_BYTES >> 30} GB. Give region signals, in a file"
            " for each run."
        )


def _read_npz(path: str, variable: str | None) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        _check_size(sum(entry.file_size for entry in archive.infolist()), path)
    with np.load(path, allow_pickle=False) as stored:
        return {name: stored[name] for name in _wanted(stored.files, variable, path)}


def _read_mat(path: str, variable: str | None) -> dict[str, np.ndarray]:
    import h5py
    from scipy.io import loadmat, whosmat

    if h5py.is_hdf5(path):
        with h5py.File(path) as stored:
            shapes = {name: item.shape for name, item in stored.items() if isinstance(item, h5py.Dataset)}
            names = _wanted(shapes, variable, path)
            _check_size(4 * sum(np.prod(shapes[name], dtype=float) for name in names), path)
            return {name: _from_hdf5(stored[name]) for name in names}
    shapes = {name: shape for name, shape, kind in whosmat(path) if kind not in ("struct", "sparse", "object")}
    names = _wanted(shapes, variable, path)
    _check_size(4 * sum(np.prod(shapes[name], dtype=float) for name in names), path)
    found = loadmat(path, variable_names=names)
    return {name: np.asarray(found[name]) for name in names}


def _from_hdf5(item: Any) -> np.ndarray:
    """Version 7.3 stores the axes in reverse, text as numbers, and cells as references."""
    if item.attrs.get("MATLAB_empty") or not hasattr(item, "shape"):
        return np.empty((0, 0))
    values = np.asarray(item[()]).T
    if item.attrs.get("MATLAB_class") in (b"char", "char"):
        return np.array(["".join(map(chr, row)) for row in np.atleast_2d(values)])
    if values.dtype != object:
        return values
    cells = np.empty(values.shape, object)
    for place, reference in np.ndenumerate(values):
        cells[place] = _from_hdf5(item.file[reference])
    return cells
