"""What is known of a run before it is read, and of the study that it belongs to."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dfnc_nipype.engine.stamps import Inputs
from dfnc_nipype.errors import NotFetchedError
from dfnc_nipype.io.files import StrPath, require_file

# The entities that tell one run from another, in BIDS order, with their names in tables and filters.
RUN_ENTITIES = {
    "sub": "subject", "ses": "session", "task": "task", "acq": "acquisition", "ce": "ceagent",
    "rec": "reconstruction", "dir": "direction", "run": "run",
}  # fmt: skip
_ENTITY = re.compile(rf"(?:^|[/_])({'|'.join(RUN_ENTITIES)})-([A-Za-z0-9]+)")
_EXTENSIONS = re.compile(r"\.((?:[dp]tseries|dlabel|dscalar)\.)?[A-Za-z0-9]+(\.gz)?$")


@dataclass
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
    band: list[float] = field(default_factory=lambda: [0.0, 0.0])  # high- and low-pass already applied
    from_template: str | None = None  # fMRIPrep's transforms, for a run in T1w space
    to_template: str | None = None
    regressors: Any = None  # from Python only: volumes × confounds, and the volumes to keep
    sample_mask: Any = None
    problem: str | None = None
    unfetched: str | None = None  # says which file's content is absent; signals in OUTPUT can stand in
    warnings: list[str] = field(default_factory=list)

    @property
    def participant(self) -> str:
        return self.entities["sub"]

    @property
    def name(self) -> str:
        return "_".join([f"{key}-{self.entities[key]}" for key in RUN_ENTITIES if key in self.entities])

    @property
    def prefix(self) -> str:
        """The start of its outputs' paths within OUTPUT."""
        folders = [f"{key}-{self.entities[key]}" for key in ("sub", "ses") if key in self.entities]
        return "/".join([*folders, "func", self.name + (f"_space-{self.space}" if self.space else "")])

    @property
    def columns(self) -> dict[str, str]:
        """The columns that identify it in tables."""
        others = {
            name: self.entities[key] for key, name in RUN_ENTITIES.items() if key in self.entities and key != "sub"
        }
        return {"participant_id": f"sub-{self.participant}", **others}

    def has_signals_in(self, output: str) -> bool:
        prefix = Path(output, self.prefix)
        return any(prefix.parent.glob(f"{prefix.name}_*_timeseries.json"))

    def inputs(self, denoise: str) -> Inputs:
        """All about the run that its results depend on, wherever its files lie."""
        roles = ("source", "mask", "confounds", "motion", "outliers", "from_template", "to_template")
        files = {role: path for role in roles if (path := getattr(self, role))}
        if self.confounds and "acompcor" in denoise.lower():
            files["sidecar"] = self.confounds.removesuffix(".tsv") + ".json"
        facts = {"prefix": self.prefix, "tr": self.tr, "dummy_scans": str(self.dummy_scans)}
        return Inputs(files, facts | {"band": self.band if self.tr else None})

    def require(self, *paths: str | None) -> None:
        """Insist that the files are there, if only by name."""
        for path in filter(None, paths):
            with self.unless_unfetched():
                require_file(path)

    @contextmanager
    def unless_unfetched(self) -> Iterator[None]:
        try:
            yield
        except NotFetchedError as error:
            self.unfetched = self.unfetched or str(error)


@dataclass
class Study:
    """The runs to analyse, and ``candidates``: runs from all of the study, in the order of the seeded sample."""

    runs: list[Run]
    candidates: list[Run]
    space: str = ""  # of the regions
    layout: dict[str, Any] = field(default_factory=dict)  # of ready signals: time axis and regions

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "runs": [vars(run) for run in self.runs],
            "candidates": [vars(run) for run in self.candidates],
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Study":
        runs, candidates = ([Run(**run) for run in content[part]] for part in ("runs", "candidates"))
        return cls(runs, candidates, content["space"], content["layout"])


def stem(path: StrPath) -> str:
    """A file's name without its extensions."""
    return _EXTENSIONS.sub("", os.path.basename(path), count=1)


def within(root: str, path: str) -> str:
    """``os.path.relpath`` for normalised paths, which is quick for those under the root."""
    return path[len(root) + 1 :] if path.startswith(root + os.sep) else os.path.relpath(path, root)


def split_name(name: str) -> tuple[dict[str, str], str]:
    """A BIDS name's entities as they are written, and its suffix."""
    parts = stem(name).split("_")
    return dict(part.split("-", 1) for part in parts if "-" in part), parts[-1]


def named_entities(path: str) -> dict[str, str]:
    """The entities that tell runs apart, wherever they stand in a path."""
    return dict(_ENTITY.findall(path))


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
