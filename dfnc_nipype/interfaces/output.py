"""The last step on OUTPUT: putting the results in their place."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, TraitedSpec, traits

from dfnc_nipype.engine.earlier_regions import STUDY_REGIONS, discard_unused_regions, retire_regions
from dfnc_nipype.engine.jobs import GroupJob, Job, PersonRegions
from dfnc_nipype.engine.receipts import Receipt, receipt_names
from dfnc_nipype.engine.region_store import regions_piece
from dfnc_nipype.engine.staging import Piece, clear_staging, publish
from dfnc_nipype.engine.workspace import Workspace, write_logs
from dfnc_nipype.ingestion.runs import nothing_usable
from dfnc_nipype.interfaces.base import Step, StepJobInputSpec
from dfnc_nipype.io import paths
from dfnc_nipype.io.derivatives import describe_dataset
from dfnc_nipype.io.files import read_typed
from dfnc_nipype.io.identity import fingerprint
from dfnc_nipype.signals.records import Outcome


class _PublishInputSpec(StepJobInputSpec):
    regions_file = File(exists=True, desc="the study's regions")
    person_files = traits.List(File(exists=True), usedefault=True, desc="each person's regions")
    signal_records = traits.List(File(exists=True), usedefault=True, desc="what became of each run")
    results_file = File(exists=True, desc="the group's results")


class _PublishOutputSpec(TraitedSpec):
    regions_file = File(exists=True)
    signal_records = traits.List(File(exists=True))
    centroids_file = File(exists=True)
    metrics_file = File(exists=True)
    report_file = File(exists=True)
    notes = traits.List(traits.Str, desc="what to tell the user")
    outcome = traits.Str(desc="below the group level: what was done")


class Publish(Step):
    """Replace the earlier results with the new ones, now that all are there; and end the turn."""

    input_spec = _PublishInputSpec
    output_spec = _PublishOutputSpec
    activity = "Publishing"

    def _work(self) -> dict[str, Any]:
        workspace, inputs = self._job(Job).workspace, self.inputs
        root = workspace.root
        people = [one for path in inputs.person_files or [] for one in read_typed(path, list[PersonRegions])]
        runs = [one for path in inputs.signal_records or [] for one in read_typed(path, list[Outcome])]
        items = {run.name: run.problem for run in runs} or {f"sub-{one.participant}": one.problem for one in people}
        problems = {name: problem for name, problem in items.items() if problem}
        # An array job whose one participant is unusable has done its work.
        if problems and len(problems) == len(items) and not self.settings.participant_label:
            raise nothing_usable(list(problems.values()))

        regions = [regions_piece(image) for image in (inputs.regions_file, *(one.image for one in people)) if image]
        signals = [Piece(f"signals/{run.name}", run.root) for run in runs if run.signals]
        # After the cleaned ones, to whose receipts earlier formats gave ICA's maps.
        raw = [Piece(f"raw/{run.name}", run.raw_root) for run in runs if run.raw_root]
        group = read_typed(inputs.results_file, GroupJob).pieces if inputs.results_file else []
        self._publish([*regions, *signals, *raw, *group], bool(group), workspace)

        outputs: dict[str, Any] = {"signal_records": list(inputs.signal_records or [])}
        if inputs.regions_file:
            outputs["regions_file"] = os.path.join(root, regions[0].result)
        if group:
            names = {"centroids_file": paths.CENTROIDS, "metrics_file": paths.in_group("metrics.tsv")}
            if group[-1].name == "report":
                names["report_file"] = paths.REPORT
            files = {field: os.path.join(root, name) for field, name in names.items()}
            return outputs | files | {"notes": _unused_signals(root, signals)}
        notes = [f"Left out {name}: {problem}" for name, problem in problems.items()]
        notes += sorted({f"Warning: {warning}" for run in runs for warning in run.warnings})
        if Path(root, paths.MODEL).exists() and any(piece.root != root for piece in regions + signals):
            notes.append("The report and group/ are still those of the earlier analysis. The group level renews them.")
        if self.settings.save_windows:
            notes.append("Windows are written at the group level, which settles the regions that all runs share.")
        if items:
            outcome = f"{len(items) - len(problems)} of {len(items)} done, in {root}"
        elif inputs.regions_file:
            outcome = f"Regions: {outputs['regions_file']}"
        else:
            outcome = "Ready signals and ICA need no shared regions; go on to participant or group."
        return outputs | {"notes": notes, "outcome": outcome}

    def _publish(self, pieces: list[Piece], is_group: bool, workspace: Workspace) -> None:
        root = workspace.root
        workspace.acquire("publishing")
        publish(root, pieces, whole=True)
        describe_dataset(root)
        if not Path(root, paths.MODEL).exists():  # else the logs describe the group's results
            shared = replace(self.settings, participant_label=())
            Receipt(root, "logs").obtain(fingerprint(shared.analysis()), lambda receipt: write_logs(receipt, shared))
        if is_group and not self.settings.uses_atlas:
            retire_regions(root, STUDY_REGIONS)
        if workspace.alone:
            discard_unused_regions(root)
            clear_staging(root)
        workspace.end_graph()


def _unused_signals(root: str, used: list[Piece]) -> list[str]:
    others = sorted(set(receipt_names(root, "signals")) - {piece.name for piece in used})
    if not others:
        return []
    example = others[0].removeprefix("signals/")
    return [
        f"OUTPUT keeps earlier signals of runs that this analysis does not use: {len(others):,}, such as {example}."
    ]
