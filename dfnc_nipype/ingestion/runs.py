"""What is known of a run before it is read, and of the study that it belongs to."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dfnc_nipype.errors import InputError, NotFetchedError
from dfnc_nipype.io.files import require_file
from dfnc_nipype.io.matrices import Part
from dfnc_nipype.io.names import RUN_ENTITIES, run_name, split_name
from dfnc_nipype.io.paths import in_name, run_folder


@dataclass(frozen=True)
class Run:
    """One run's files. ``problem`` says why it cannot be used, if that is already known."""

    source: str
    entities: dict[str, str]
    tr: float | None = None
    space: str | None = None
    mask: str | None = None
    confounds: str | None = None
    motion: str | None = None
    outliers: str | None = None  # XCP-D's table of the volumes that it censored
    dummy_scans: int | None = None
    band: tuple[float, float] = (0.0, 0.0)  # high- and low-pass already applied
    from_template: str | None = None  # fMRIPrep's transforms, for a run in T1w space
    to_template: str | None = None
    part: Part | None = None  # if its file holds several runs
    n_unsteady: int = 0  # volumes that another program deleted at the start
    regressors: Any = None  # from Python only: volumes × confounds, and the volumes to keep
    sample_mask: Any = None
    n_volumes: int | None = None  # if the image was read before, and need not be opened
    problem: str | None = None
    unfetched: str | None = None  # says which file's content is absent; signals in OUTPUT can stand in
    warnings: tuple[str, ...] = ()

    @property
    def participant(self) -> str:
        return self.entities["sub"]

    @property
    def name(self) -> str:
        return run_name(self.entities)

    @property
    def all_entities(self) -> dict[str, str]:
        """With those of its file's name that tell no runs apart, such as the space."""
        return split_name(self.source)[0] | self.entities

    @property
    def prefix(self) -> str:
        """The start of its outputs' paths within OUTPUT."""
        space = f"_space-{in_name(self.space)}" if self.space else ""
        return f"{run_folder(self.entities)}/{self.name}{space}"

    @property
    def identifiers(self) -> dict[str, str]:
        """The cells that name it in tables."""
        others = {
            name: self.entities[key] for key, name in RUN_ENTITIES.items() if key in self.entities and key != "sub"
        }
        return {"participant_id": f"sub-{self.participant}", **others}

    def requiring(self, *paths: str | None) -> "Run":
        """Insist that the files are there, if only by name, and note the first whose content is not."""
        run = self
        for path in filter(None, paths):
            try:
                require_file(path)
            except NotFetchedError as error:
                run = replace(run, unfetched=run.unfetched or error.message)
        return run


@dataclass(frozen=True)
class Layout:
    """How a study's files of ready signals are read."""

    time_axis: int  # unless a file itself says otherwise, and the user did not
    columns: tuple[str, ...]  # the names of all that they hold
    named: bool  # whether those come from the files
    axis_is_given: bool = False
    mat_variable: str | None = None
    counted_from: int | None = None  # the first heading, if the headings only count the columns
    dropped: tuple[int, ...] = ()  # the places of the columns that are not read

    @property
    def places(self) -> list[int]:
        return sorted(set(range(len(self.columns))) - set(self.dropped))

    @property
    def names(self) -> tuple[str, ...]:
        """Of the regions that are read, in the files' order."""
        return tuple(self.columns[place] for place in self.places) if self.dropped else self.columns

    @property
    def headings(self) -> tuple[str, ...]:
        """As the files have them, if they have any."""
        if self.counted_from is not None:
            return tuple(str(self.counted_from + place) for place in range(len(self.columns)))
        return self.columns if self.named else ()


@dataclass(frozen=True)
class Study:
    """The runs to analyse, and ``candidates``: runs from all of the study, in the order of the seeded sample."""

    runs: list[Run]
    candidates: list[Run]
    space: str = ""  # of the regions
    layout: Layout | None = None  # of ready signals
    unused: dict[str, str] = field(default_factory=dict)  # files that were found and are no run, with the reason


def nothing_usable(reasons: Sequence[str]) -> InputError:
    """The error for a study of which every run was left out."""
    by_cause: dict[str, list[str]] = {}
    for reason in reasons:
        by_cause.setdefault(reason.split(": ", 1)[-1], []).append(reason)
    told, sentences = list(by_cause.values())[:2], ["No run can be used."]
    for first, *others in told:
        sentences.append(f"{first} (Likewise {len(others):,} more.)" if others else first)
    if untold := len(reasons) - sum(map(len, told)):
        sentences.append(f"And {untold:,} more.")
    return InputError(" ".join(sentences))


def study_order(runs: Iterable[Run]) -> list[Run]:
    """Each person's runs together. By name alone, sub-10 would stand between sub-1 and sub-1_ses-2."""
    return sorted(runs, key=lambda run: (run.participant, run.name))


def seeded_order(labels: Iterable[str], seed: int) -> list[str]:
    """A shuffle in which adding or removing a label moves no other."""
    return sorted(set(labels), key=lambda label: hashlib.sha256(f"{seed} {label}".encode()).digest())


def sample_order(runs: Iterable[Run], seed: int) -> list[Run]:
    """Usable runs in seeded order: everybody's first, then everybody's second, and so on."""
    by_person: dict[str, dict[str, Run]] = {}
    for run in runs:
        if run.problem is None:
            by_person.setdefault(run.participant, {})[run.name] = run
    turns = [
        (turn, place, by_person[person][name])
        for place, person in enumerate(seeded_order(by_person, seed))
        for turn, name in enumerate(seeded_order(by_person[person], seed))
    ]
    return [run for _, _, run in sorted(turns, key=lambda item: item[:2])]
