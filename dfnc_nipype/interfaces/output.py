"""The first and the last step on OUTPUT: taking a turn on it, and putting the results in their place."""

import os
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any

from nipype.interfaces.base import File, TraitedSpec, traits
from nipype.pipeline.engine import Workflow

from dfnc_nipype.engine.earlier_regions import STUDY_REGIONS, discard_unused_regions, retire_regions
from dfnc_nipype.engine.locks import ALONE, Locks, new_owner
from dfnc_nipype.engine.preflight import check_study
from dfnc_nipype.engine.receipts import Receipt, receipt_names
from dfnc_nipype.engine.staging import Piece, clear_staging, holds_results, publish
from dfnc_nipype.ingestion.runs import Study
from dfnc_nipype.ingestion.study import nothing_usable
from dfnc_nipype.interfaces.base import Stage, StudyInputSpec, StudyOutputSpec
from dfnc_nipype.io.derivatives import claim_of, describe_dataset, write_logs
from dfnc_nipype.io.files import read_json
from dfnc_nipype.io.identity import fingerprint
from dfnc_nipype.regions.parcellation import regions_piece
from dfnc_nipype.settings import LEVELS, Settings


class _OpenOutputInputSpec(StudyInputSpec):
    level = traits.Enum(*LEVELS, mandatory=True)


class OpenOutput(Stage):
    """Refuse what cannot be done, and wait until no other command is in the way."""

    input_spec = _OpenOutputInputSpec
    output_spec = StudyOutputSpec
    activity = "Finding runs"

    def _work(self, settings: Settings) -> dict[str, Any]:
        study = Study.from_json(self._job())
        check_study(study, settings, self.inputs.level)
        locks, claim = Locks(settings.output_dir, new_owner()), claim_of(settings, study, self.inputs.level)
        locks.take_turn(claim, _graph_is_running())
        turn = {"owner": locks.owner, "alone": claim == ALONE, "deferred": holds_results(settings.output_dir)}
        return {"study_file": self._save("study", self._job() | {"turn": turn})}


def _graph_is_running() -> Callable[[], bool]:
    """A test of whether the calling ``Workflow.run`` goes on. Nipype tells no node that its host has stopped."""
    thread = threading.get_ident()

    def calls() -> list[FrameType]:
        stack = traceback.walk_stack(top) if (top := sys._current_frames().get(thread)) else ()
        return [frame for frame, _ in stack if frame.f_code is Workflow.run.__code__]

    callers = calls()
    return lambda: all(frame in calls() for frame in callers)


class _PublishInputSpec(StudyInputSpec):
    regions_file = File(exists=True, desc="the study's regions")
    person_files = traits.List(File(exists=True), usedefault=True, desc="each person's regions")
    signal_records = traits.List(File(exists=True), usedefault=True)
    pieces_file = File(exists=True, desc="the group's results")


class _PublishOutputSpec(TraitedSpec):
    regions_file = File(exists=True)
    signal_records = traits.List(File(exists=True))
    centroids_file = File(exists=True)
    metrics_file = File(exists=True)
    report_file = File(exists=True)
    result_file = File(exists=True, desc="what to tell the user")


class Publish(Stage):
    """Replace the earlier results with the new ones, now that all are there; and end the turn."""

    input_spec = _PublishInputSpec
    output_spec = _PublishOutputSpec
    activity = "Publishing"

    def _work(self, settings: Settings) -> dict[str, Any]:
        root = settings.output_dir
        people, runs = (
            [record for path in paths or [] for record in read_json(path)]
            for paths in (self.inputs.person_files, self.inputs.signal_records)
        )
        problems = {record["name"]: record["problem"] for record in runs or people if "problem" in record}
        # An array job whose one participant is unusable has done its work.
        if problems and len(problems) == len(runs or people) and not settings.participant_label:
            raise nothing_usable(list(problems.values()))

        images = filter(None, [self.inputs.regions_file, *(person.get("image") for person in people)])
        regions = [regions_piece(image) for image in images]
        signals = [Piece(f"signals/{run['name']}", run["root"]) for run in runs if "problem" not in run]
        group = [Piece(*piece) for piece in read_json(self.inputs.pieces_file)] if self.inputs.pieces_file else []
        self._publish(regions + signals + group, bool(group), settings)

        outputs: dict[str, Any] = {"signal_records": list(self.inputs.signal_records or [])}
        if self.inputs.regions_file:
            outputs["regions_file"] = os.path.join(root, regions[0].result)
        if group:
            names = {"centroids": "group/centroids.npy", "metrics": "group/metrics.tsv", "report": "report.html"}
            outputs |= {f"{field}_file": os.path.join(root, name) for field, name in names.items()}
            return outputs | self._result({"notes": _unused_signals(root, signals)})
        notes = [f"Left out {name}: {problem}" for name, problem in problems.items()]
        notes += sorted({f"Warning: {warning}" for run in runs for warning in run.get("warnings", [])})
        if Path(root, "report.html").exists() and any(piece.root != root for piece in regions + signals):
            notes.append("The report and group/ are still those of the earlier analysis. The group level renews them.")
        if runs or people:
            outcome = f"{len(runs or people) - len(problems)} of {len(runs or people)} done, in {root}"
        elif self.inputs.regions_file:
            outcome = f"Regions: {outputs['regions_file']}"
        else:
            outcome = "Ready signals and ICA need no shared regions; go on to participant or group."
        return outputs | self._result({"notes": notes, "outcome": outcome})

    def _publish(self, pieces: list[Piece], is_group: bool, settings: Settings) -> None:
        root, turn = settings.output_dir, self._job()["turn"]
        locks = Locks(root, turn["owner"])
        locks.acquire("publishing")
        publish(root, pieces)
        describe_dataset(root)
        if not Path(root, "report.html").exists():  # else the logs describe the group's results
            shared = replace(settings, participant_label=())
            Receipt(root, "logs").obtain(fingerprint(shared.analysis()), lambda receipt: write_logs(receipt, shared))
        if is_group and not settings.uses_atlas:
            retire_regions(root, STUDY_REGIONS)
        if turn["alone"]:
            discard_unused_regions(root)
            clear_staging(root)
        locks.release()


def _unused_signals(root: str, used: list[Piece]) -> list[str]:
    others = sorted(set(receipt_names(root, "signals")) - {piece.name for piece in used})
    if not others:
        return []
    example = others[0].removeprefix("signals/")
    return [
        f"OUTPUT keeps earlier signals of runs that this analysis does not use: {len(others):,}, such as {example}."
    ]
