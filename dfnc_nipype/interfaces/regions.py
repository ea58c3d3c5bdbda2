"""Learning the regions: for the study, or for each person."""

import os
from itertools import groupby
from typing import Any

import numpy as np
from nipype.interfaces.base import File, TraitedSpec

from dfnc_nipype.engine.earlier_regions import STUDY_REGIONS
from dfnc_nipype.engine.receipts import Receipt, changed_meanwhile, discard_others
from dfnc_nipype.engine.staging import Piece
from dfnc_nipype.engine.stamps import Inputs
from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.runs import Run, Study, sample_order
from dfnc_nipype.ingestion.study import nothing_usable
from dfnc_nipype.interfaces.base import (
    GatherInputSpec,
    PlanOutputSpec,
    Stage,
    StudyInputSpec,
    memory_for,
    split_work,
    warp_bytes,
)
from dfnc_nipype.io.files import write_array
from dfnc_nipype.io.identity import fingerprint, signature
from dfnc_nipype.io.images import label_image, read_maps, write_image
from dfnc_nipype.regions import parcellation as stored
from dfnc_nipype.regions.atlases import Atlas, load_atlas
from dfnc_nipype.regions.learning import learn_regions, make_regions
from dfnc_nipype.regions.scaffold import Scaffold, build_scaffold
from dfnc_nipype.regions.sketches import SKETCH_LENGTH, sketch_run
from dfnc_nipype.settings import Settings


class _RegionsOutputSpec(TraitedSpec):
    regions_file = File(exists=True, desc="the label image, with its tables beside it")


class PlanRegions(Stage):
    """Draw the sample of runs, and bring the atlas onto their grid."""

    input_spec = StudyInputSpec
    output_spec = PlanOutputSpec
    activity = "Placing the atlas"

    def _work(self, settings: Settings) -> dict[str, Any]:
        study = Study.from_json(self._job())
        sample = stored.settle_sample(study, settings, STUDY_REGIONS)
        key, inputs = stored.regions_key(sample, study.space, settings)
        plan: dict[str, Any] = self._turn() | {"space": study.space, "key": key, "inputs": vars(inputs)}
        plan |= {"sample": [run.name for run in sample], "state": _state(key, inputs)}
        jobs: list[dict[str, Any]] = [self._turn() | {"runs": []}]
        found = self._output().find(STUDY_REGIONS, key, inputs)
        if not found and (locks := self._locks()):  # of jobs that start at once, the first learns them
            locks.acquire("regions")
            found = self._output().find(STUDY_REGIONS, key, inputs)
        if not (settings.model or found):
            atlas = load_atlas(settings.atlas, study.space, settings.atlas_labels)
            scaffold = build_scaffold(sample, atlas, settings)
            plan |= {"atlas": _describe(atlas, sample), "scaffold": self._store(scaffold, plan["state"])}
            if settings.regions == "hdbscan":
                n_voxels, length = len(scaffold.voxels), SKETCH_LENGTH // len(sample)
                memory = memory_for(
                    max(12 * n_voxels * length + 2e8, warp_bytes(sample)),
                    "Learning regions",
                    "Use --regions atlas.",
                    settings,
                )
                # All sketches in float16, and for each thread one of the largest labels, three times in float32.
                sizes = np.unique_counts(scaffold.labels[scaffold.labels > 0]).counts
                at_once = np.sort(sizes)[-settings.job_threads :].sum()
                n_bytes = (2 * n_voxels + 12 * at_once) * SKETCH_LENGTH + 1e8 * settings.job_threads
                plan["mem_gb"] = memory_for(
                    n_bytes, "Learning regions", "Lower --nprocs, or use --regions atlas.", settings
                )
                batches = split_work(
                    [vars(run) for run in sample], [os.path.getsize(run.source) / 2e8 for run in sample]
                )
                jobs = [plan | {"runs": runs, "length": length, "mem_gb": memory} for runs in batches]
        return {"job_files": self._save_jobs("sketch", jobs), "job_file": self._save("plan", plan)}

    def _store(self, scaffold: Scaffold, key: str) -> dict[str, Any]:
        def write(receipt: Receipt) -> dict[str, Any]:
            image = label_image(scaffold.grid, np.zeros(scaffold.grid.size), [])
            extension = ".nii.gz" if scaffold.grid.is_volume else ".dlabel.nii"
            return {
                "grid": write_image(receipt.claim(f"scaffold/{key}{extension}"), image),
                "labels": write_array(receipt.claim(f"scaffold/{key}.npy"), scaffold.labels),
                "table": scaffold.table,
            }

        return self._cache(f"scaffold/{key}").obtain(fingerprint(key, self._cache("").root), write)


class SketchVoxels(Stage):
    """Stream some of the sampled runs into sketches of their voxels' cleaned signals."""

    activity = "Reading the sample"

    def _work(self, settings: Settings) -> dict[str, Any]:
        job, sketches, problems = self._job(), {}, []
        for run in (Run(**run) for run in job["runs"]):
            try:
                sketches[run.name] = self._sketch(run, job, settings)
            except InputError as error:
                problems.append(str(error))
        return self._result({"sketches": sketches, "problems": problems})

    def _sketch(self, run: Run, job: dict[str, Any], settings: Settings) -> str:
        def write(receipt: Receipt) -> bool:
            scaffold = _load_scaffold(job["scaffold"])
            write_array(receipt.claim(name), sketch_run(run, scaffold.grid, scaffold.voxels, job["length"], settings))
            return True

        name, receipt = f"sketches/{job['state']}/{run.name}.npy", self._cache(f"sketches/{job['state']}-{run.name}")
        receipt.obtain(job["state"], write)
        return os.path.join(receipt.root, name)


class LearnRegions(Stage):
    """Split the labels, or keep them whole, or adopt a model's regions; and write them."""

    input_spec = GatherInputSpec
    output_spec = _RegionsOutputSpec
    activity = "Learning regions"

    def _work(self, settings: Settings) -> dict[str, Any]:
        plan, inputs = self._job(), Inputs(**self._job()["inputs"])

        def write(receipt: Receipt) -> dict[str, Any]:
            if _state(plan["key"], inputs) != plan["state"] or not (settings.model or "scaffold" in plan):
                raise changed_meanwhile(settings.input_dir or "A run")
            image, description = self._write(receipt, plan, settings)
            for kind in ("sketches", "scaffold"):
                discard_others(self._cache("").root, kind, [])
            return {"image": image, "sample": plan["sample"], "description": description}

        piece = self._output().obtain(STUDY_REGIONS, plan["key"], write, inputs)
        if locks := self._locks():
            locks.release("regions")
        return {"regions_file": os.path.join(piece.root, piece.result["image"])}

    def _write(self, receipt: Receipt, plan: dict[str, Any], settings: Settings) -> tuple[str, dict[str, str]]:
        if settings.model:
            return stored.adopt_regions(receipt, settings.model, plan["space"])
        results = self._gathered()
        paths = {name: path for result in results for name, path in result["sketches"].items()}
        if settings.regions == "hdbscan" and not paths:
            raise nothing_usable([problem for result in results for problem in result["problems"]])
        sketches = [np.load(path, mmap_mode="r") for path in paths.values()]
        regions = make_regions(_load_scaffold(plan["scaffold"]), sketches, settings, self.inputs.num_threads)
        atlas = plan["atlas"] | ({"sample": sorted(paths)} if paths else {})
        image = stored.write_regions(receipt, regions, atlas, plan["space"])
        return image, {"Name": atlas["name"], "License": atlas["licence"]}


class PlanPeople(Stage):
    """Batch the people, for regions of their own."""

    input_spec = StudyInputSpec
    output_spec = PlanOutputSpec
    activity = "Batching people"

    def _work(self, settings: Settings) -> dict[str, Any]:
        study = Study.from_json(self._job())
        people = [[vars(run) for run in runs] for _, runs in groupby(study.runs, key=lambda run: run.participant)]
        batches = split_work(people, [1] * len(people))
        return {
            "job_files": self._save_jobs(
                "people", [self._turn() | {"runs": sum(batch, []), "space": study.space} for batch in batches]
            )
        }


class LearnPersonRegions(Stage):
    """Learn each person's regions from their own runs, as the regions paper does."""

    activity = "Learning regions"

    def _work(self, settings: Settings) -> dict[str, Any]:
        job, found = self._job(), []
        atlas = load_atlas(settings.atlas, job["space"], settings.atlas_labels)
        for person, runs in groupby((Run(**run) for run in job["runs"]), key=lambda run: run.participant):
            own = list(runs)
            try:
                piece = self._learn(Study(own, sample_order(own, settings.random_seed), job["space"]), atlas, settings)
                found.append({"name": f"sub-{person}", "image": os.path.join(piece.root, piece.result["image"])})
            except InputError as error:
                found.append({"name": f"sub-{person}", "problem": str(error)})
        return self._result(found)

    def _learn(self, study: Study, atlas: Atlas, settings: Settings) -> Piece:
        def write(receipt: Receipt) -> dict[str, Any]:
            regions = learn_regions(sample, atlas, settings)
            image = stored.write_regions(receipt, regions, _describe(atlas, sample), study.space, person)
            return {"image": image, "sample": [run.name for run in sample]}

        person = study.runs[0].participant
        sample = stored.settle_sample(study, settings, f"regions/sub-{person}")
        key, inputs = stored.regions_key(sample, study.space, settings)
        return self._output().obtain(f"regions/sub-{person}", key, write, inputs)


def _state(key: str, inputs: Inputs) -> str:
    """The key of intermediate results, which any touch of an input makes stale."""
    return fingerprint(key, inputs.facts, [signature(path) for path in inputs.files.values()])


def _describe(atlas: Atlas, sample: list[Run]) -> dict[str, Any]:
    return {
        "name": atlas.name,
        "licence": atlas.licence,
        "warnings": atlas.warnings,
        "sample": sorted(run.name for run in sample),
    }


def _load_scaffold(files: dict[str, Any]) -> Scaffold:
    return Scaffold(read_maps(files["grid"])[0], np.load(files["labels"]), files["table"])
