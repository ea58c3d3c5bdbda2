"""Making results beside OUTPUT, and putting them in the place of the earlier ones once all are there.

A command that is refused, fails or is killed thus leaves OUTPUT as it was, and its finished work is found by the next.
"""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dfnc_nipype.engine.earlier_regions import STUDY_REGIONS, describe_atlas, make_room_for_regions
from dfnc_nipype.engine.receipts import FOLDER, NO_INPUTS, Receipt, receipt_names
from dfnc_nipype.engine.stamps import Inputs

# On OUTPUT's own file system, whatever the --work-dir, so that moving a file is renaming it.
STAGING = os.path.join(".work", "staged")
# The group's pieces, each made from the first. The report tells of them all.
GROUP = ("results", "logs", "checks", "statistics", "null", "tables", "report")
_FOUNDATIONS = GROUP[:2]  # all that follows depends on them: the settings in the logs say which tests there are


class Piece(NamedTuple):
    """Finished work: its receipt's name, and the folder that its files lie under."""

    name: str
    root: str
    result: Any = None

    @property
    def receipt(self) -> Receipt:
        return Receipt(self.root, self.name)


@dataclass(frozen=True)
class Output:
    """OUTPUT, as a command writes to it. If ``deferred``, nothing in it changes until ``publish``."""

    root: str
    deferred: bool = False

    def find(self, name: str, key: str, inputs: Inputs = NO_INPUTS) -> Piece | None:
        """The work if it is current: in OUTPUT, or waiting to be published."""
        for root in (self.root, self._staging(key)):
            if (result := Receipt(root, name).result(key, inputs)) is not None:
                return Piece(name, root, result)
        return None

    def obtain(self, name: str, key: str, work: Callable[[Receipt], Any], inputs: Inputs = NO_INPUTS) -> Piece:
        """As ``Receipt.obtain``. Work with one key shares a folder, and other work cannot disturb it there."""
        in_output = Receipt(self.root, name)
        if not (self.deferred or in_output.exists() or name.startswith(("regions/", "report"))):  # it replaces nothing
            return Piece(name, self.root, in_output.obtain(key, work, inputs))
        if (result := in_output.result(key, inputs)) is not None:
            return Piece(name, self.root, result)
        piece = Piece(name, self._staging(key), Receipt(self._staging(key), name).obtain(key, work, inputs))
        if self.deferred:
            return piece
        publish(self.root, [piece])
        return piece._replace(root=self.root)

    def _staging(self, key: str) -> str:
        return os.path.join(self.root, STAGING, key)


def holds_results(root: str) -> bool:
    return any(os.path.exists(os.path.join(root, FOLDER, name)) for name in ("regions", "signals", "results.jsonl"))


def publish(root: str, pieces: Sequence[Piece], whole: bool = False) -> None:
    """Move pieces into OUTPUT, in their order. At no moment do the group's files come from two analyses.

    If they are a ``whole`` analysis, other analyses' windows go too.
    """
    waiting = [piece for piece in pieces if piece.root != root]
    current = {piece.name for piece in pieces if piece.root == root}
    for piece in waiting:
        piece.receipt.check()
        Receipt(root, piece.name).require_writable(piece.receipt.files())
    for piece in waiting:
        windows = receipt_names(root, "windows") if whole and piece.name in _FOUNDATIONS else []
        for name in (*_outdated_by(piece), *windows):
            if name not in current:
                Receipt(root, name).discard()
        if is_regions := piece.name.startswith("regions/"):
            make_room_for_regions(root, piece.receipt)
        # The other jobs of an array may still be reading the study's regions where they were made.
        Receipt(root, piece.name).take_over(piece.receipt, copy=is_regions)
    if any(piece.name == STUDY_REGIONS for piece in pieces):
        describe_atlas(root)


def _outdated_by(piece: Piece) -> Sequence[str]:
    """The group's pieces that must go before this one comes."""
    if piece.name in _FOUNDATIONS:
        return GROUP[GROUP.index(piece.name) :][::-1]
    if piece.name == "statistics":
        return "report", "tables", piece.name
    return ("report", piece.name) if piece.name in GROUP else ()


def clear_staging(root: str) -> None:
    """For a command that has OUTPUT to itself, once it has published."""
    shutil.rmtree(os.path.join(root, STAGING), ignore_errors=True)
