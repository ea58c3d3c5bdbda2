"""What every kind of connectivity offers to the stages after it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from dfnc_nipype.connectivity.frames import Frames, ShiftedFrames, mean_frame

_STEPS = 16  # a refined fit looks at this many frames, or more, in the length of one
FISHER_Z = "Fisher z"


class Features(NamedTuple):
    """What a frame holds: a value for each edge, in ``numpy.triu_indices(n, 1)`` order, or for each region."""

    kind: Literal["edges", "regions"]
    unit: str

    @property
    def are_edges(self) -> bool:
        return self.kind == "edges"

    def count(self, n_regions: int) -> int:
        return n_regions * (n_regions - 1) // 2 if self.are_edges else n_regions


class Timing(NamedTuple):
    """Where a run's frames lie, in volumes: frame ``i`` covers ``width`` of them from ``first + i``."""

    n_frames: int
    width: int = 1
    first: int = 0

    def means(self, values: np.ndarray) -> np.ndarray:
        """The mean of a series of volumes within each frame, leaving out NaN."""
        known, box = np.isfinite(values), np.ones(self.width)
        sums, counts = np.correlate(np.where(known, values, 0), box), np.correlate(known, box)
        return (sums / np.where(counts > 0, counts, np.nan))[self.first : self.first + self.n_frames]


@dataclass(frozen=True, kw_only=True)
class Connectivity(ABC):
    """Turns a run's signals into frames. Its fields are the settings that it uses, and so its cache key."""

    features: ClassVar[Features]
    remove_run_mean: bool

    @property
    def seconds(self) -> float:
        """The length of a frame, if that is more than one volume. Frames that overlap much may be skipped."""
        return 0.0

    @property
    def step(self) -> float:
        """The longest time between the frames that a refined fit looks at."""
        return self.seconds / _STEPS

    def timing(self, n_volumes: int, tr: float) -> Timing:
        return Timing(n_volumes)

    def count(self, observed: np.ndarray, tr: float) -> int:
        """The frames that censoring leaves to a run. Raises ``InputError`` if there is none."""
        return int(observed.sum())

    def frames(self, signals: np.ndarray, tr: float, offset: np.ndarray | None = None) -> Frames:
        """From volumes × regions, with NaN at censored volumes. A site's ``offset`` goes with the run's mean."""
        frames = self._frames(signals, tr)
        if self.remove_run_mean:
            offset = mean_frame(frames)
        return frames if offset is None else ShiftedFrames(frames, offset)

    def describe(self, trs: Sequence[float]) -> Iterator[str]:
        """Sentences for the methods text, for a study with these TRs."""
        yield from self._describe(trs)
        if self.remove_run_mean:
            yield "Each run's mean over its windows was subtracted."

    @abstractmethod
    def _frames(self, signals: np.ndarray, tr: float) -> Frames: ...

    @abstractmethod
    def _describe(self, trs: Sequence[float]) -> Iterator[str]: ...
