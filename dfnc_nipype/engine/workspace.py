"""Where a command works: its OUTPUT, its turn on it, and its folder for intermediate results."""

import os
import platform
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import dfnc_nipype
from dfnc_nipype.engine.locks import ALONE, Claim, Locks, new_owner
from dfnc_nipype.engine.receipts import FOLDER, Receipt, discard_others
from dfnc_nipype.engine.staging import Output, holds_results
from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.runs import Study
from dfnc_nipype.io import paths
from dfnc_nipype.io.derivatives import NAME, format_version
from dfnc_nipype.io.files import write_json
from dfnc_nipype.io.identity import fingerprint
from dfnc_nipype.settings import Settings

_LIBRARIES = ("nipype", "numpy", "scipy", "numba", "nibabel", "scikit-learn", "hdbscan", "pybids")


@dataclass(frozen=True)
class Workspace:
    """Without an ``owner`` there is no turn, and each result is published as soon as it is made."""

    root: str
    work: str
    owner: str | None = None
    alone: bool = False  # no other command works beside this one
    deferred: bool = False  # there are results to lose, so new ones wait until all are made
    outlasts_graph: bool = False  # the caller ends the turn

    @classmethod
    def of(cls, settings: Settings) -> "Workspace":
        """Several OUTPUTs may share one --work-dir."""
        root = settings.output_dir
        if settings.work_dir is None:
            return cls(root, os.path.join(root, ".work"))
        return cls(root, os.path.join(settings.work_dir, f"{NAME}-{zlib.crc32(os.fsencode(root)):08x}"))

    @property
    def output(self) -> Output:
        return Output(self.root, self.deferred)

    def cache(self, name: str) -> Receipt:
        return Receipt(self.work, name)

    def keep_only(self, kind: str, names: Iterable[str]) -> None:
        """Remove the other intermediate results of this kind."""
        discard_others(self.work, kind, names)

    def acquire(self, lock: str) -> None:
        if self.owner:
            Locks(self.root, self.owner).acquire(lock)

    def release(self, *locks: str) -> None:
        if self.owner:
            Locks(self.root, self.owner).release(*locks)

    def end_graph(self) -> None:
        self.release("regions", "publishing")
        if not self.outlasts_graph:
            self.release()


def take_turn(settings: Settings, study: Study, level: str, at_work: Callable[[], bool] | None = None) -> Workspace:
    """Wait until no other command is in the way. A graph's own turn ends with it, or once it is not ``at_work``."""
    locks, claim = Locks(settings.output_dir, new_owner()), _claim(settings, study, level)
    locks.take_turn(claim, at_work or (lambda: True))
    turn = replace(Workspace.of(settings), owner=locks.owner, alone=claim == ALONE, outlasts_graph=at_work is None)
    return replace(turn, deferred=holds_results(settings.output_dir))


def check_output(settings: Settings) -> None:
    """Refuse to write into the input, or over somebody else's dataset."""
    output = Path(settings.output_dir).resolve()
    for role, source in (("INPUT", settings.input_dir), ("the --model", settings.model)):
        for target in filter(None, (settings.output_dir, settings.work_dir)):
            if source and Path(target).resolve().is_relative_to(Path(source).resolve()):
                raise InputError(
                    f"{target}: is {role} or lies within it, and that is never written to. Choose another folder."
                )
    if output.exists() and not output.is_dir():
        raise InputError(f"{output}: OUTPUT is a file. Choose a folder.")
    if (output / paths.DESCRIPTION).exists():
        foreign = format_version(output) is None
    else:
        taken = any(
            any(output.glob(pattern)) for pattern in ("sub-*", "tpl-*", paths.GROUP, paths.FIGURES, paths.REPORT)
        )
        foreign = taken and not (output / FOLDER).is_dir()
    if foreign:
        raise InputError(f"{output}: holds a dataset that {NAME} did not write. Choose a new or empty OUTPUT.")


def write_logs(receipt: Receipt, settings: Settings) -> bool:
    """The settings, in the form that --config-file reads, and the versions of the libraries."""
    versions = {name: version(name) for name in _LIBRARIES} | {"python": platform.python_version()}
    write_json(receipt.claim(paths.SETTINGS), settings.analysis())
    write_json(receipt.claim(paths.VERSIONS), {NAME: dfnc_nipype.__version__} | versions)
    return True


def _claim(settings: Settings, study: Study, level: str) -> Claim:
    """Below the group level, a command for some people leaves the others to other commands."""
    if level == "group" or (settings.input_dir and not settings.participant_label):
        return ALONE
    shared = fingerprint(settings.input_dir, replace(settings, participant_label=()).analysis())
    return Claim(shared, tuple(sorted({run.participant for run in study.runs})))
