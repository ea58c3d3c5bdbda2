"""A run's frames, which are what states are made of, and how clustering thins them."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from dfnc_nipype.core.edges import real_array
from dfnc_nipype.errors import InputError

_SCALE = (1e-12, 1e9)


class Frames(Protocol):
    """One run's frames, one a volume apart. ``kept`` numbers those that are not dropped."""

    tr: float
    n_frames: int
    n_features: int
    kept: np.ndarray

    def compute(self, frames: np.ndarray) -> np.ndarray:
        """Frames × features in float32, for rising numbers taken from ``kept``."""

    def blocks(self, frames: np.ndarray) -> Iterator[np.ndarray]:
        """The same, in pieces of bounded size."""


class ReadyFrames:
    """Frames that are already a frames × features matrix. Rows of NaN are dropped frames."""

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
        self.n_frames, self.n_features = self._matrix.shape
        finite = np.isfinite(self._matrix.sum(axis=1))
        if not np.isnan(self._matrix[~finite]).all():
            raise InputError("A window has NaN or infinite values in some edges. A dropped window is all NaN.")
        self.kept = np.flatnonzero(finite)

    def compute(self, frames: np.ndarray) -> np.ndarray:
        return self._matrix if len(frames) == self.n_frames else self._matrix[frames]

    def blocks(self, frames: np.ndarray) -> Iterator[np.ndarray]:
        yield self.compute(frames)


class ShiftedFrames:
    """A run's frames, each less the same ``offset``."""

    def __init__(self, run: Frames, offset: np.ndarray) -> None:
        self._run, self._offset = run, offset.astype(np.float32)
        self.tr, self.n_frames, self.n_features, self.kept = run.tr, run.n_frames, run.n_features, run.kept

    def compute(self, frames: np.ndarray) -> np.ndarray:
        return self._run.compute(frames) - self._offset

    def blocks(self, frames: np.ndarray) -> Iterator[np.ndarray]:
        return (block - self._offset for block in self._run.blocks(frames))


def mean_frame(run: Frames) -> np.ndarray:
    total = sum((block.sum(axis=0, dtype=np.float64) for block in run.blocks(run.kept)), np.zeros(run.n_features))
    return (total / max(len(run.kept), 1)).astype(np.float32)


def thinning(tr: float, step: float) -> int:
    """Every so many frames are about ``step`` seconds apart, or less."""
    return max(int(step / tr + 0.25), 1)


def thinned(run: Frames, step: float) -> tuple[np.ndarray, float]:
    """Evenly spaced kept frames, at most ``step`` seconds apart, and the seconds that each stands for."""
    stride = thinning(run.tr, step)
    frames = run.kept[min(stride, len(run.kept)) // 2 :: stride]
    return frames, run.tr * len(run.kept) / max(len(frames), 1)


def all_rows(run: Frames) -> Iterator[np.ndarray]:
    """Every frame in turn, in pieces of bounded size, with NaN for those that are dropped."""
    n_done, n_given = 0, 0
    for block in run.blocks(run.kept):
        numbers = run.kept[n_done : n_done + len(block)]
        starts = np.flatnonzero(np.diff(numbers, prepend=-2) > 1)
        for first, stretch in zip(numbers[starts], np.split(block, starts[1:]), strict=True):
            yield np.broadcast_to(np.float32(np.nan), (first - n_given, run.n_features))
            yield stretch
            n_given = first + len(stretch)
        n_done += len(block)
    yield np.broadcast_to(np.float32(np.nan), (run.n_frames - n_given, run.n_features))
