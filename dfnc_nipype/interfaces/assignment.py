"""Step 4, each window to its nearest state, and the tables that follow from it."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from nipype.interfaces.base import File, TraitedSpec

from dfnc_nipype.connectivity.cohort import windows_of
from dfnc_nipype.connectivity.windows import window_width
from dfnc_nipype.engine.receipts import Receipt, discard_others
from dfnc_nipype.interfaces.base import Stage
from dfnc_nipype.interfaces.cohort import runs_key
from dfnc_nipype.interfaces.states import GatherWithStatesInputSpec, WithStatesInputSpec
from dfnc_nipype.io.files import read_json, write_array
from dfnc_nipype.io.identity import content_digest, fingerprint
from dfnc_nipype.measures import tables as results
from dfnc_nipype.measures.sequences import (
    assign_windows,
    count_visits,
    settled_windows,
    static_connectivity,
    window_means,
)
from dfnc_nipype.settings import Settings
from dfnc_nipype.signals.records import read_displacement, read_signals
from dfnc_nipype.statistics.checks import write_checks

_PARTS = ("states", "sums", "settled_sums", "settled_counts", "static")


class AssignWindows(Stage):
    """The state vectors of some runs, with each run's connectivity in each state."""

    input_spec = WithStatesInputSpec
    activity = "Assigning windows"

    def _work(self, settings: Settings) -> dict[str, Any]:
        job, centres = self._job(), read_json(self.inputs.states_file)["centres"]
        quality = [(run.get("motion_digest"), run["suspect"]) for run in job["runs"]]
        key = fingerprint(runs_key(job["runs"], job["columns"], settings), content_digest(centres), quality)
        name = f"assignment/{key}"
        found = self._cache(name).obtain(
            key, lambda receipt: self._assign(receipt, name, job, np.load(centres), settings)
        )
        return self._result(found | {"name": name, "key": key})

    def _assign(
        self, receipt: Receipt, name: str, job: dict[str, Any], centres: np.ndarray, settings: Settings
    ) -> dict[str, Any]:
        parts: dict[str, list[np.ndarray]] = {part: [] for part in _PARTS}
        scalars, n_states = [], len(centres)
        totals = np.zeros((4, n_states))  # seconds: all, with a suspect volume, with known motion; their summed motion
        visits = np.zeros((2, n_states), int)  # all, and those that are returns
        for run in job["runs"]:
            signals = read_signals(run, job["columns"])
            width = window_width(len(signals), run["tr"], settings.window)
            found = assign_windows(windows_of(signals, run["tr"], settings), centres, width)
            parts["states"].append(found.states)
            parts["sums"].append(found.sums[None].astype(np.float32))
            parts["settled_sums"].append(found.settled_sums[None].astype(np.float32))
            settled = found.states[settled_windows(found.states, width)]
            parts["settled_counts"].append(np.bincount(settled, minlength=n_states)[None])
            parts["static"].append(static_connectivity(signals)[None].astype(np.float32))
            scalars.append([len(found.states), found.inertia, found.distance_ratio])
            own_visits = count_visits(found.states, n_states)
            visits += [own_visits, np.maximum(own_visits - 1, 0)]
            kept = found.states >= 0
            totals[0] += run["tr"] * np.bincount(found.states[kept], minlength=len(centres))
            suspect = window_means(np.isin(np.arange(len(signals)), run["suspect"]), width) > 0
            totals[1] += run["tr"] * np.bincount(found.states[kept & suspect], minlength=n_states)
            if run["motion"]:
                motion = window_means(read_displacement(run), width)
                kept &= np.isfinite(motion)
                totals[2:] += [
                    run["tr"] * np.bincount(found.states[kept], weights, len(centres))
                    for weights in (None, motion[kept])
                ]
        for part in _PARTS:
            write_array(receipt.claim(f"{name}/{part}.npy"), np.concatenate(parts.pop(part)))
        return {"scalars": scalars, "totals": totals.tolist(), "visits": visits.tolist()}


class _WriteResultsOutputSpec(TraitedSpec):
    result_file = File(exists=True, desc="says what the results depend on")
    centroids_file = File(exists=True)
    metrics_file = File(exists=True)


class WriteResults(Stage):
    """Number the states by the time spent in them, and write them, the measures and the checks."""

    input_spec = GatherWithStatesInputSpec
    output_spec = _WriteResultsOutputSpec
    activity = "Writing measures"

    def _work(self, settings: Settings) -> dict[str, Any]:
        cohort, fit, batches = self._job(), read_json(self.inputs.states_file), self._gathered()
        discard_others(self._cache("").root, "assignment", [batch["name"] for batch in batches])
        seconds, suspect_seconds, motion_seconds, motion = np.sum([batch["totals"] for batch in batches], axis=0)
        # A model's states keep their numbers.
        order = np.arange(len(seconds)) if settings.model else np.argsort(-seconds, kind="stable")
        centres = np.load(fit.pop("centres"))[order]

        def write(receipt: Receipt) -> bool:
            results.write_cohort(receipt, cohort)
            results.write_measures(
                receipt, self._runs(cohort, batches, order), cohort["runs"], centres.shape, settings.window
            )
            results.write_fit(receipt, cohort, fit, centres)
            return True

        def check(receipt: Receipt) -> bool:
            n_visits, n_returns = np.sum([batch["visits"] for batch in batches], axis=0)
            by_state = {"n_visits": n_visits, "n_returns": n_returns}
            by_state["spike_share"] = suspect_seconds / np.where(seconds > 0, seconds, np.nan)
            by_state |= {f"split_half_{name}": np.array(r) for name, r in fit["checks"].get("split_half", {}).items()}
            if motion_seconds.any():
                by_state["mean_fd"] = motion / np.where(motion_seconds > 0, motion_seconds, np.nan)
            write_checks(receipt, settings, group, {name: values[order] for name, values in by_state.items()})
            return True

        key = fingerprint(cohort["cohort_key"], fit, [batch["key"] for batch in batches])
        pieces = [self._output().obtain("results", key, write)]
        group = os.path.join(pieces[0].root, "group")
        table = settings.participants_file
        people = content_digest(table) if table and os.path.isfile(table) else None
        key = fingerprint(key, settings.blocks, settings.contrast, people)
        pieces.append(self._output().obtain("checks", key, check))
        files = {
            "centroids_file": os.path.join(group, "centroids.npy"),
            "metrics_file": os.path.join(group, "metrics.tsv"),
        }
        job = {"key": key, "pieces": pieces, "prefixes": [run["prefix"] for run in cohort["runs"]]}
        return files | self._result(job | {name: cohort[name] for name in ("mem_gb", "regions_file", "turn")})

    def _runs(
        self, cohort: dict[str, Any], batches: list[dict[str, Any]], order: np.ndarray
    ) -> Iterator[results.RunResult]:
        runs, numbers = iter(cohort["runs"]), np.append(np.argsort(order), -1)
        for batch in batches:
            states, sums, settled_sums, settled_counts, static = (
                np.load(os.path.join(self._cache("").root, batch["name"], f"{part}.npy")) for part in _PARTS
            )
            first = 0
            for row, (n_windows, inertia, ratio) in enumerate(batch["scalars"]):
                yield results.RunResult(
                    next(runs),
                    numbers[states[first : first + n_windows]],
                    sums[row, order],
                    settled_sums[row, order],
                    settled_counts[row, order],
                    static[row],
                    inertia,
                    ratio,
                )
                first += n_windows
