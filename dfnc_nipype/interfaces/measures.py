"""The states in their final order, and what is measured on them."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from nipype.interfaces.base import File, TraitedSpec, traits

from dfnc_nipype.connectivity.offsets import write_offsets
from dfnc_nipype.engine.arrays import array_path
from dfnc_nipype.engine.jobs import CohortJob, GroupJob
from dfnc_nipype.engine.model import lent_by
from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.engine.staging import Piece
from dfnc_nipype.engine.workspace import write_logs
from dfnc_nipype.interfaces.base import Step, StepJobInputSpec
from dfnc_nipype.io import paths
from dfnc_nipype.io.files import read_typed, to_plain, write_array, write_json
from dfnc_nipype.io.identity import fingerprint
from dfnc_nipype.io.model import ElbowChoice, Model
from dfnc_nipype.measures.runs import state_totals, unpack
from dfnc_nipype.measures.tables import write_measures
from dfnc_nipype.regions.networks import complete_networks
from dfnc_nipype.settings import chosen_connectivity
from dfnc_nipype.states.assignment import most_visited_first
from dfnc_nipype.states.base import Diagnostics
from dfnc_nipype.states.elbow import find_elbow
from dfnc_nipype.states.fitting import write_states
from dfnc_nipype.states.kinds import STATE_MODELS


class _WriteMeasuresInputSpec(StepJobInputSpec):
    centroids_file = File(exists=True, mandatory=True)
    diagnostics_file = File(exists=True, mandatory=True)
    assignments = traits.List(traits.Str, mandatory=True, desc="from AssignWindows")
    pieces_files = traits.List(File(exists=True), usedefault=True, desc="from WindowedConnectivity")


class _WriteMeasuresOutputSpec(TraitedSpec):
    results_file = File(exists=True, desc="says where the group's results are")
    centroids_file = File(exists=True)
    metrics_file = File(exists=True)


class WriteMeasures(Step):
    """Number the states by the time spent in them, and write them, the sequences and the measures."""

    input_spec = _WriteMeasuresInputSpec
    output_spec = _WriteMeasuresOutputSpec
    activity = "Writing measures"

    def _work(self) -> dict[str, Any]:
        job, settings, names = self._job(CohortJob), self.settings, list(self.inputs.assignments)
        workspace, diagnostics = job.workspace, read_typed(self.inputs.diagnostics_file, Diagnostics)
        workspace.keep_only("assignment", names)

        def of_batch(name: str, field: str) -> np.ndarray:
            return np.load(array_path(workspace, name, field))

        def of_all(field: str) -> np.ndarray:
            return np.concatenate([of_batch(name, field) for name in names])

        seconds = of_all("seconds").sum(axis=0)
        order = np.arange(len(seconds)) if settings.model else most_visited_first(seconds)  # a model's keep theirs
        lent = lent_by(settings.model)

        def write(receipt: Receipt) -> bool:
            states = STATE_MODELS[settings.clustering].load(self.inputs.centroids_file).renumbered(order)
            connectivity, regions = chosen_connectivity(settings.resolved()), job.model.regions
            results = (one.renumbered(order) for name in names for one in unpack(partial(of_batch, name)))
            totals = write_measures(receipt.claim, job.runs, results, connectivity, states.centres, len(regions))
            nodes, named = job.account.nodes, job.model.regions_are_named
            networks = complete_networks(nodes, named, lent.networks, totals.static, settings.random_seed)
            job.account.write(receipt.claim, networks)
            reference = lent.reference_mean if settings.model else totals.mean_frame
            if reference is not None:
                write_array(receipt.claim(paths.REFERENCE_MEAN), reference.astype(np.float32))
            write_states(receipt.claim, states, diagnostics, regions, connectivity.features)
            if about := job.model.harmonisation:
                write_offsets(receipt.claim, about, [run.offset for run in job.runs if run.offset])
            model = _fitted(job.model, len(order), diagnostics)
            write_json(receipt.claim(paths.MODEL), to_plain(replace(model, networks=networks)))
            return True

        key = fingerprint(job.results_key, diagnostics, names, bool(settings.model), lent.key, settings.random_seed)
        pieces = [workspace.output.obtain("results", key, write)]
        logs_key = fingerprint(key, settings.analysis())
        pieces.append(workspace.output.obtain("logs", logs_key, lambda receipt: write_logs(receipt, settings)))
        pieces += [piece for path in self.inputs.pieces_files or [] for piece in read_typed(path, list[Piece])]

        totals = state_totals(of_all)
        motion = {"mean_fd": totals.pop("mean_fd")} if "mean_fd" in totals else {}
        halves = {f"split_half_{name}": np.array(values) for name, values in diagnostics.split_half.items()}
        by_state = {name: values[order].tolist() for name, values in (totals | halves | motion).items()}
        group = GroupJob(
            workspace=workspace,
            mem_gb=job.mem_gb,
            key=key,
            pieces=pieces,
            regions_file=job.regions_file,
            by_state=by_state,
        )
        return {
            "results_file": self._save("results", group),
            "centroids_file": os.path.join(pieces[0].root, paths.CENTROIDS),
            "metrics_file": os.path.join(pieces[0].root, paths.in_group("metrics.tsv")),
        }


def _fitted(model: Model, n_states: int, diagnostics: Diagnostics) -> Model:
    if not diagnostics.inertia_curve:
        return replace(model, n_states=n_states)
    elbow = find_elbow(np.array(diagnostics.inertia_curve))
    return replace(model, n_states=n_states, elbow=ElbowChoice(n_states=elbow.n_states, clear=elbow.clear))
