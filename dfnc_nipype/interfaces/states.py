"""Finding the states: step 1, steps 2 and 3 with the refinement's search, and its last pass."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from nipype.interfaces.base import File

from dfnc_nipype.core import states as core
from dfnc_nipype.core.batches import Budget, join_summaries, summarise_batch
from dfnc_nipype.core.kmeans import cluster_means
from dfnc_nipype.interfaces.base import GatherInputSpec, JobInputSpec, Stage
from dfnc_nipype.interfaces.cohort import clustering, runs_key
from dfnc_nipype.io.cohort import load_windows
from dfnc_nipype.io.files import read_json, write_array
from dfnc_nipype.io.model import read_centroids
from dfnc_nipype.io.receipts import Receipt, content_digest, discard_others, fingerprint
from dfnc_nipype.settings import STATES, Settings


class WithStatesInputSpec(JobInputSpec):
    states_file = File(exists=True, mandatory=True, desc="names the centres, and tells how they were found")


class GatherWithStatesInputSpec(GatherInputSpec, WithStatesInputSpec):
    pass


class SummariseBatches(Stage):
    """Step 1 for some batches of people: k-means for k = 2…L, and a thinned sample of the windows."""

    activity = "Step 1: clustering batches"

    def _work(self, settings: Settings) -> dict[str, Any]:
        job, options = self._job(), clustering(settings)
        name, budget = f"step1/{job['number']}", Budget(*job["budget"])

        def write(receipt: Receipt) -> bool:
            summary = join_summaries(
                summarise_batch(load_windows(runs, job["columns"], settings), number, options, budget)
                for number, runs in job["batches"]
            )
            for field, values in summary._asdict().items():
                write_array(receipt.claim(f"{name}/{field}.npy"), values)
            return True

        batches = [(number, runs_key(runs, job["columns"], settings)) for number, runs in job["batches"]]
        self._cache(name).obtain(fingerprint(batches, budget, options.max_order, options.refine, options.seed), write)
        return self._result(name)


class FitStates(Stage):
    """The number of states and their centres: from step 1's results, from all windows, or from a model."""

    input_spec = GatherInputSpec
    activity = "Step 2: finding states"

    def _work(self, settings: Settings) -> dict[str, Any]:
        job, receipt = self._job(), self._cache("states/fit")
        discard_others(receipt.root, "step1", self._gathered())

        def write(receipt: Receipt) -> dict[str, Any]:
            states = self._fit(job, receipt.root, settings)
            write_array(receipt.claim("states/fit.npy"), states.centres)
            return {"inertia_curve": states.inertia_curve.tolist(), "checks": states.checks}

        model = settings.model and fingerprint(read_centroids(settings.model).tolist())
        fit = receipt.obtain(fingerprint(job["key"], settings.values(STATES), model), write)
        return self._result(fit | {"centres": os.path.join(receipt.root, "states/fit.npy")})

    def _fit(self, job: dict[str, Any], work: str, settings: Settings) -> core.States:
        options, n_threads = clustering(settings), self.inputs.num_threads
        if settings.model:
            return core.States(read_centroids(settings.model), np.empty(0))
        if settings.clustering == "conventional":
            runs = load_windows(read_json(job["cohort_file"])["runs"], job["columns"], settings)
            return core.conventional_states(*core.all_windows(runs, job["n_windows"]), options, n_threads)
        folders = self._gathered()

        def read(field: str) -> Iterator[np.ndarray]:
            return (np.load(os.path.join(work, folder, f"{field}.npy")) for folder in folders)

        return core.fit_states(read, options, Budget(*job["budget"]), n_threads)


class PassOverWindows(Stage):
    """Some runs' share of the refinement's last Lloyd pass, which is needed if the sample left windows out."""

    input_spec = WithStatesInputSpec
    activity = "Refining states"

    def _work(self, settings: Settings) -> dict[str, Any]:
        job, options, centres = self._job(), clustering(settings), read_json(self.inputs.states_file)["centres"]
        if not core.needs_last_pass(options, Budget(*job["budget"])):
            return self._result(None)
        name = f"pass/{job['number']}"

        def write(receipt: Receipt) -> list[float]:
            runs = (run for _, run in load_windows(job["runs"], job["columns"], settings))
            sums, sizes = core.state_sums(runs, np.load(centres), options.step)
            write_array(receipt.claim(f"{name}.npy"), sums)
            return sizes.tolist()

        sizes = self._cache(name).obtain(
            fingerprint(runs_key(job["runs"], job["columns"], settings), content_digest(centres)), write
        )
        return self._result({"name": name, "sizes": sizes})


class SettleStates(Stage):
    """Move each centre to the mean of its windows, as the last pass found them."""

    input_spec = GatherWithStatesInputSpec
    activity = "Refining states"

    def _work(self, settings: Settings) -> dict[str, Any]:
        fit = read_json(self.inputs.states_file)
        shares = list(filter(None, self._gathered()))
        work = self._cache("").root
        discard_others(work, "pass", [share["name"] for share in shares])
        if shares:
            centres = np.load(fit["centres"])
            sums = sum(
                (np.load(os.path.join(work, f"{share['name']}.npy")) for share in shares), np.zeros(centres.shape)
            )
            centres = cluster_means(sums, np.sum([share["sizes"] for share in shares], axis=0), centres)
            fit["centres"] = write_array(os.path.join(work, "states", "refined.npy"), centres)
        return self._result(fit)
