"""Where clustering gets a run's windows from, and how it thins them."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from dfnc_nipype.core.edges import real_array
from dfnc_nipype.errors import InputError

_SCALE = (1e-12, 1e9)


class WindowSource(Protocol):
    """One run's windows; see ``RunWindows``."""

    tr: float
    n_windows: int
    n_edges: int
    kept: np.ndarray

    def compute(self, windows: np.ndarray) -> np.ndarray: ...

    def blocks(self, windows: np.ndarray) -> Iterator[np.ndarray]: ...


class ReadyWindows:
    """Windows that are already a windows × edges matrix. Rows of NaN are dropped windows."""

    def __init__(self, matrix: ArrayLike, tr: float = 1.0) -> None:
        values = real_array(matrix, "Windows", np.float32)
        if values.ndim != 2:
            raise InputError(f"A run must be windows × edges, not of shape {values.shape}. Reshape your data.")
        if not values.shape[1]:
            raise InputError(f"A run has 0 feature(s) (shape={values.shape}) while a minimum of 1 is required.")
        # Squared distances are summed in float32.
        largest = max(np.fmax.reduce(values, None, initial=0), -np.fmin.reduce(values, None, initial=0))
        if largest and not _SCALE[0] < largest < _SCALE[1]:
            raise InputError(
                f"The windows' largest value is {largest:.3g}, not between {_SCALE[0]:g} and {_SCALE[1]:g}. Rescale"
                " them."
            )
        self._matrix = np.ascontiguousarray(values)
        self.tr = tr
        self.n_windows, self.n_edges = self._matrix.shape
        finite = np.isfinite(self._matrix.sum(axis=1))
        if not np.isnan(self._matrix[~finite]).all():
            raise InputError("A window has NaN or infinite values in some edges. A dropped window is all NaN.")
        self.kept = np.flatnonzero(finite)

    def compute(self, windows: np.ndarray) -> np.ndarray:
        return self._matrix if len(windows) == self.n_windows else self._matrix[windows]

    def blocks(self, windows: np.ndarray) -> Iterator[np.ndarray]:
        yield self.compute(windows)


class CentredWindows:
    """A run's windows, less their mean over the run."""

    def __init__(self, run: WindowSource) -> None:
        self._run = run
        self.tr, self.n_windows, self.n_edges, self.kept = run.tr, run.n_windows, run.n_edges, run.kept
        total = sum((block.sum(axis=0, dtype=np.float64) for block in run.blocks(run.kept)), np.zeros(run.n_edges))
        self._mean = (total / max(len(run.kept), 1)).astype(np.float32)

    def compute(self, windows: np.ndarray) -> np.ndarray:
        return self._run.compute(windows) - self._mean

    def blocks(self, windows: np.ndarray) -> Iterator[np.ndarray]:
        return (block - self._mean for block in self._run.blocks(windows))


def thinning(tr: float, step: float) -> int:
    """Every so many windows are about ``step`` seconds apart, or less."""
    return max(int(step / tr + 0.25), 1)


def thinned(run: WindowSource, step: float) -> tuple[np.ndarray, float]:
    """Evenly spaced kept windows, at most ``step`` seconds apart, and the seconds that each stands for."""
    stride = thinning(run.tr, step)
    windows = run.kept[min(stride, len(run.kept)) // 2 :: stride]
    return windows, run.tr * len(run.kept) / max(len(windows), 1)
