"""What the graph's nodes hand each other, as small JSON files.

A planning node writes a *job* for each batch of runs, so that the graph has the same nodes for any cohort.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby
from typing import Any

from dfnc_nipype.connectivity.base import Connectivity
from dfnc_nipype.connectivity.cohort import Account, Member
from dfnc_nipype.connectivity.frames import Frames
from dfnc_nipype.engine.region_store import regions_piece
from dfnc_nipype.engine.staging import Piece
from dfnc_nipype.engine.workspace import Workspace
from dfnc_nipype.ingestion.runs import Layout, Run, Study
from dfnc_nipype.io.files import read_typed
from dfnc_nipype.io.identity import fingerprint
from dfnc_nipype.io.model import Model
from dfnc_nipype.regions.parcellation import LearningCleaning
from dfnc_nipype.regions.scaffold import AtlasNote
from dfnc_nipype.results import Results
from dfnc_nipype.states.base import CohortFrames
from dfnc_nipype.states.step_one import Budget, StepOne


@dataclass(frozen=True, kw_only=True)
class Job:
    workspace: Workspace
    mem_gb: float | None = None  # if it is known better than when the graph was built


@dataclass(frozen=True, kw_only=True)
class StudyJob(Job):
    study: Study


@dataclass(frozen=True)
class StoredScaffold:
    grid_file: str
    labels_file: str
    table: list[dict[str, Any]]
    atlas: AtlasNote


@dataclass(frozen=True, kw_only=True)
class RegionsJob(Job):
    space: str
    sample: list[Run]
    state: str  # the key of intermediate results, which any touch of an input makes stale
    scaffold: StoredScaffold | None = None  # unless the regions are there already
    runs: list[Run] = field(default_factory=list)  # those of the sample to sketch
    labels: list[int] = field(default_factory=list)  # those to split


@dataclass(frozen=True)
class Sketches:
    files: dict[str, str]  # by run
    cleanings: dict[str, LearningCleaning]
    problems: list[str]


@dataclass(frozen=True)
class PersonRegions:
    participant: str
    image: str | None = None
    problem: str | None = None


@dataclass(frozen=True, kw_only=True)
class SignalsJob(Job):
    space: str
    layout: Layout | None
    runs: list[Run]
    own_regions: dict[str, str] = field(default_factory=dict)  # each person's label image


@dataclass(frozen=True)
class Outline:
    """What every job must know of the whole cohort."""

    key: str  # what all its frames depend on
    columns: list[int]
    n_people: int
    n_frames: int
    budget: Budget

    @classmethod
    def of(cls, runs: list[Member], columns: list[int], connectivity: Connectivity, step_one: StepOne) -> "Outline":
        n_people, n_frames = runs[-1].person + 1, sum(run.n_frames for run in runs)
        seconds, n_features = sum(run.n_frames * run.tr for run in runs), connectivity.features.count(len(columns))
        budget = step_one.budget(n_people, n_frames, seconds, n_features)
        return cls(frames_key(runs, columns, connectivity), columns, n_people, n_frames, budget)


@dataclass(frozen=True, kw_only=True)
class FramesJob(Job):
    """Some runs of a cohort; or none, with ``cohort_file`` for a job that may need them all."""

    outline: Outline
    runs: list[Member] = field(default_factory=list)
    cohort_file: str | None = None
    batches: list[tuple[int, list[int]]] = field(default_factory=list)  # of step 1: each one's number and people
    surrogates: list[int] = field(default_factory=list)

    def key(self, connectivity: Connectivity) -> str:
        return frames_key(self.runs, self.outline.columns, connectivity)

    def frames(self, connectivity: Connectivity, runs: list[Member]) -> Iterator[Frames]:
        """As a fit sees them."""
        for run in runs:
            yield connectivity.frames(run.read(self.outline.columns), run.tr, run.site_offset(fitting=True))

    def all_runs(self) -> list[Member]:
        return read_typed(self.cohort_file, FramesJob).runs if self.cohort_file else self.runs

    def cohort(self, connectivity: Connectivity) -> CohortFrames:
        outline, people = self.outline, cache(lambda: by_person(self.all_runs()))

        def of_person(person: int) -> Iterator[Frames]:
            return self.frames(connectivity, people()[person])

        return CohortFrames(of_person, outline.n_people, outline.n_frames, connectivity.step, outline.budget)


@dataclass(frozen=True, kw_only=True)
class CohortJob(FramesJob):
    """The whole cohort."""

    account: Account
    model: Model
    results_key: str
    regions_file: str | None


@dataclass(frozen=True)
class StoredSummary:
    """Step 1's results for some batches: a file for each field of ``Summary``."""

    name: str  # of their receipt, and of their folder under ``work``
    job_file: str
    options: dict[str, Any]  # the settings that they were made with
    regions: list[str]  # with the next, of a user's files
    named: bool


@dataclass(frozen=True, kw_only=True)
class GroupJob(Job):
    """The group's results so far, where they wait to be published."""

    key: str
    pieces: list[Piece]
    regions_file: str | None
    by_state: dict[str, list[Any]]  # for the checks

    def results(self, more: Sequence[Piece] = ()) -> Results:
        pieces = [*self.pieces, *more, *([regions_piece(self.regions_file)] if self.regions_file else [])]
        return Results(self.workspace.root, {name: piece.root for piece in pieces for name in piece.receipt.files()})


def frames_key(runs: list[Member], columns: list[int], connectivity: Connectivity) -> str:
    """What some runs' frames depend on, as a fit sees them."""
    own = [(run.signals.digest, run.tr, run.person, run.offset and run.offset.plain.digest) for run in runs]
    return fingerprint(own, columns, connectivity)


def by_person(runs: list[Member]) -> dict[int, list[Member]]:
    return {person: list(own) for person, own in groupby(runs, key=lambda run: run.person)}
