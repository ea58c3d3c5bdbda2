"""Step 4, each window to its nearest state, and the tables that follow from it."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from nipype.interfaces.base import File, TraitedSpec

from dfnc_nipype.core.measures import assign_windows, static_connectivity, window_means
from dfnc_nipype.interfaces.base import Stage
from dfnc_nipype.interfaces.cohort import runs_key
from dfnc_nipype.interfaces.states import GatherWithStatesInputSpec, WithStatesInputSpec
from dfnc_nipype.io import results
from dfnc_nipype.io.checks import write_checks
from dfnc_nipype.io.cohort import windows_of
from dfnc_nipype.io.files import read_json, write_array
from dfnc_nipype.io.receipts import Receipt, content_digest, discard_others, fingerprint, signature
from dfnc_nipype.io.signals import read_displacement, read_signals
from dfnc_nipype.settings import Settings

_PARTS = ("states", "sums", "static")


class AssignWindows(Stage):
    """The state vectors of some runs, with each run's connectivity in each state."""

    input_spec = WithStatesInputSpec
    activity = "Assigning windows"

    def _work(self, settings: Settings) -> dict[str, Any]:
        job, centres = self._job(), read_json(self.inputs.states_file)["centres"]
        name = f"assignment/{job['number']}"
        motion = [run.get("motion_digest") for run in job["runs"]]
        key = fingerprint(runs_key(job["runs"], job["columns"], settings), content_digest(centres), motion)
        found = self._cache(name).obtain(
            key, lambda receipt: self._assign(receipt, name, job, np.load(centres), settings)
        )
        return self._result(found | {"name": name, "key": key})

    def _assign(
        self, receipt: Receipt, name: str, job: dict[str, Any], centres: np.ndarray, settings: Settings
    ) -> dict[str, Any]:
        states, sums, static, scalars = [], [], [], []
        totals = np.zeros((3, len(centres)))  # seconds; seconds with known motion; their summed motion
        for run in job["runs"]:
            signals = read_signals(settings.output_dir, run, job["columns"])
            found = assign_windows(windows_of(signals, run["tr"], settings), centres)
            states.append(found.states)
            sums.append(found.sums.astype(np.float32))
            static.append(static_connectivity(signals).astype(np.float32))
            scalars.append([len(found.states), found.inertia, found.distance_ratio])
            kept = found.states >= 0
            totals[0] += run["tr"] * np.bincount(found.states[kept], minlength=len(centres))
            if run["motion"]:
                motion = window_means(read_displacement(settings.output_dir, run), len(signals) - len(kept) + 1)
                kept &= np.isfinite(motion)
                totals[1:] += [
                    run["tr"] * np.bincount(found.states[kept], weights, len(centres))
                    for weights in (None, motion[kept])
                ]
        for part, values in zip(_PARTS, (np.concatenate(states), np.array(sums), np.array(static)), strict=True):
            write_array(receipt.claim(f"{name}/{part}.npy"), values)
        return {"scalars": scalars, "totals": totals.tolist()}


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
        seconds, motion_seconds, motion = np.sum([batch["totals"] for batch in batches], axis=0)
        # A model's states keep their numbers.
        order = np.arange(len(seconds)) if settings.model else np.argsort(-seconds, kind="stable")
        centres = np.load(fit.pop("centres"))[order]

        def write(receipt: Receipt) -> bool:
            Receipt(settings.output_dir, "report").discard()  # lest it stand beside other numbers than its own
            results.write_cohort(receipt, cohort)
            results.write_measures(
                receipt, self._runs(cohort, batches, order), cohort["runs"], centres.shape, settings.window
            )
            results.write_fit(receipt, cohort, fit, centres)
            return True

        def check(receipt: Receipt) -> bool:
            by_state = {
                f"split_half_{name}": np.array(r)[order] for name, r in fit["checks"].get("split_half", {}).items()
            }
            if motion_seconds.any():
                by_state["mean_fd"] = (motion / np.where(motion_seconds > 0, motion_seconds, np.nan))[order]
            write_checks(receipt, settings, by_state)
            return True

        key = fingerprint(content_digest(self.inputs.job_file), fit, [batch["key"] for batch in batches])
        Receipt(settings.output_dir, "results").obtain(key, write)
        key = fingerprint(key, settings.blocks, signature(settings.participants_file))
        Receipt(settings.output_dir, "checks").obtain(key, check)
        group = os.path.join(settings.output_dir, "group")
        files = {
            "centroids_file": os.path.join(group, "centroids.npy"),
            "metrics_file": os.path.join(group, "metrics.tsv"),
        }
        return files | self._result(
            {"key": key, "prefixes": [run["prefix"] for run in cohort["runs"]], "mem_gb": cohort["mem_gb"]}
        )

    def _runs(
        self, cohort: dict[str, Any], batches: list[dict[str, Any]], order: np.ndarray
    ) -> Iterator[results.RunResult]:
        runs, numbers = iter(cohort["runs"]), np.append(np.argsort(order), -1)
        for batch in batches:
            states, sums, static = (
                np.load(os.path.join(self._cache("").root, batch["name"], f"{part}.npy")) for part in _PARTS
            )
            first = 0
            for row, (n_windows, inertia, ratio) in enumerate(batch["scalars"]):
                yield results.RunResult(
                    next(runs),
                    numbers[states[first : first + n_windows]],
                    sums[row, order],
                    static[row],
                    inertia,
                    ratio,
                )
                first += n_windows
