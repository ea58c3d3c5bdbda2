"""Finding the states: step 1, steps 2 and 3 with the refinement's search, and its last pass."""

import os
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
from nipype.interfaces.base import File

from dfnc_nipype.connectivity.cohort import load_windows
from dfnc_nipype.core.kmeans import cluster_means
from dfnc_nipype.engine.model import read_centroids
from dfnc_nipype.engine.receipts import Receipt, discard_others
from dfnc_nipype.interfaces.base import GatherInputSpec, JobInputSpec, Stage
from dfnc_nipype.interfaces.cohort import clustering, runs_key
from dfnc_nipype.io.files import read_json, write_array
from dfnc_nipype.io.identity import content_digest, fingerprint
from dfnc_nipype.settings import STATES, Settings
from dfnc_nipype.states import two_step as core
from dfnc_nipype.states.step_one import Budget, join_summaries, summarise_batch


class WithStatesInputSpec(JobInputSpec):
    states_file = File(exists=True, mandatory=True, desc="names the centres, and tells how they were found")


class GatherWithStatesInputSpec(GatherInputSpec, WithStatesInputSpec):
    pass


class SummariseBatches(Stage):
    """Step 1 for some batches of people: k-means for k = 2…L, and a thinned sample of the windows."""

    activity = "Step 1: clustering batches"

    def _work(self, settings: Settings) -> dict[str, Any]:
        job, options = self._job(), clustering(settings)
        budget = Budget(*job["budget"])
        batches = [(number, runs_key(runs, job["columns"], settings)) for number, runs in job["batches"]]
        key = fingerprint(batches, budget, options.max_order, options.refine, options.seed)
        name = f"step1/{key}"

        def write(receipt: Receipt) -> bool:
            summary = join_summaries(
                summarise_batch(load_windows(runs, job["columns"], settings), number, options, budget)
                for number, runs in job["batches"]
            )
            for field, values in summary._asdict().items():
                write_array(receipt.claim(f"{name}/{field}.npy"), values)
            return True

        self._cache(name).obtain(key, write)
        return self._result(name)


class FitStates(Stage):
    """The number of states and their centres: from step 1's results, from all windows, or from a model."""

    input_spec = GatherInputSpec
    activity = "Step 2: finding states"

    def _work(self, settings: Settings) -> dict[str, Any]:
        job, model = self._job(), settings.model and fingerprint(read_centroids(settings.model).tolist())
        key = fingerprint(job["key"], settings.values(STATES), model)
        receipt = self._cache(f"states/{key}")
        discard_others(receipt.root, "step1", self._gathered())
        discard_others(receipt.root, "states", [receipt.name])

        def write(receipt: Receipt) -> dict[str, Any]:
            states = self._fit(job, receipt.root, settings)
            write_array(receipt.claim(f"{receipt.name}.npy"), states.centres)
            return {"inertia_curve": states.inertia_curve.tolist(), "checks": states.checks}

        fit = receipt.obtain(key, write)
        return self._result(fit | {"centres": os.path.join(receipt.root, f"{receipt.name}.npy")})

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
        key = fingerprint(runs_key(job["runs"], job["columns"], settings), content_digest(centres))
        name = f"pass/{key}"

        def write(receipt: Receipt) -> list[float]:
            runs = (run for _, run in load_windows(job["runs"], job["columns"], settings))
            sums, sizes = core.state_sums(runs, np.load(centres), options.step)
            write_array(receipt.claim(f"{name}.npy"), sums)
            return sizes.tolist()

        sizes = self._cache(name).obtain(key, write)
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
        key = fingerprint([share["name"] for share in shares])
        receipt = self._cache(f"refined/{key}")
        discard_others(work, "refined", [receipt.name])

        def write(receipt: Receipt) -> bool:
            sums = reduce(np.add, (np.load(os.path.join(work, f"{share['name']}.npy")) for share in shares))
            sizes = np.sum([share["sizes"] for share in shares], axis=0)
            write_array(receipt.claim(f"{receipt.name}.npy"), cluster_means(sums, sizes, np.load(fit["centres"])))
            return True

        if shares:
            receipt.obtain(key, write)
            fit["centres"] = os.path.join(work, f"{receipt.name}.npy")
        return self._result(fit)
