"""What every state model offers to the stages around it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from dfnc_nipype.connectivity.frames import Frames
from dfnc_nipype.errors import InputError
from dfnc_nipype.io.files import Place
from dfnc_nipype.io.model import Sampling
from dfnc_nipype.states.step_one import Budget, StepOne


class Labelled(NamedTuple):
    """Some kept frames of a run, in their states."""

    values: np.ndarray
    labels: np.ndarray  # from 0
    distances: np.ndarray  # frames × states
    costs: np.ndarray  # each frame's share of the inertia


class States(Protocol):
    """States that were fitted."""

    @property
    def centres(self) -> np.ndarray:
        """States × features."""

    def predict(self, run: Frames) -> Iterator[Labelled]:
        """All kept frames of a run, in order and in pieces. A frame's state may depend on the whole run."""

    def renumbered(self, order: np.ndarray) -> Self:
        """With state ``order[0]`` first."""

    def save(self, place: Place) -> str:
        """Write ``centroids.npy`` and whatever else is needed, and return the path of the first."""


@dataclass(frozen=True)
class Diagnostics:
    inertia_curve: list[float] = field(default_factory=list)  # at k = 1, 2, …
    order: list[dict[str, float]] = field(default_factory=list)  # agreement with the states of each smaller L
    split_half: dict[str, list[float]] = field(default_factory=dict)  # each state's, between halves of the people


class Fit(NamedTuple):
    states: States
    diagnostics: Diagnostics


@dataclass(frozen=True)
class CohortFrames:
    """A cohort's frames, which are computed anew whenever they are asked for."""

    of_person: Callable[[int], Iterable[Frames]]
    n_people: int
    n_frames: int  # at most so many are kept
    step: float  # the longest time between the frames that a fit needs to look at
    budget: Budget

    def runs(self, people: Iterable[int] | None = None) -> Iterator[tuple[int, Frames]]:
        """Each run of some people, or of all, with its person."""
        for person in range(self.n_people) if people is None else people:
            yield from ((person, run) for run in self.of_person(person))


# Yields one field of step 1's ``Summary``, in pieces.
Summaries = Callable[[str], Iterator[np.ndarray]]


@dataclass(frozen=True, kw_only=True)
class StateModel(ABC):
    """Finds states among frames. Its fields are the settings that it uses, and so its cache key."""

    assignment: ClassVar[str] = "Each window was assigned to its nearest state."  # for the methods text
    n_states: int | None
    max_states: int
    random_seed: int

    @property
    def step_one(self) -> StepOne | None:
        """How batches of people are summarised first, in jobs of their own. Without it, the fit holds all frames."""
        return None

    @property
    def refines(self) -> bool:
        """Whether one pass of Lloyd's algorithm over the cohort follows a fit to a sample."""
        return False

    @abstractmethod
    def fit(self, cohort: CohortFrames, summaries: Summaries, n_threads: int) -> Fit: ...

    @classmethod
    @abstractmethod
    def load(cls, centroids_file: str) -> States:
        """What ``States.save`` wrote."""

    @abstractmethod
    def describe(self, n_states: int, n_people: int, n_frames: int, sampling: Sampling) -> Iterator[str]:
        """Sentences for the methods text."""

    def require(self, n_points: int, points: str, remedy: str) -> None:
        if n_points < (k := self.n_states or 2):
            raise InputError(f"{k} states cannot be found among {n_points} {points}. {remedy}, or lower --n-states.")
