"""Learning the regions: for the study, or for each person."""

import os
from itertools import groupby
from typing import Any

import numpy as np
from nipype.interfaces.base import File, TraitedSpec

from dfnc_nipype.errors import InputError
from dfnc_nipype.interfaces.base import GatherInputSpec, PlanOutputSpec, Stage, StageInputSpec, memory_for, split_work
from dfnc_nipype.io import regions as stored
from dfnc_nipype.io.atlases import Atlas, load_atlas
from dfnc_nipype.io.files import read_json, write_array
from dfnc_nipype.io.images import label_image, read_maps, write_image
from dfnc_nipype.io.learning import learn_regions, make_regions
from dfnc_nipype.io.receipts import Receipt, discard_others, fingerprint
from dfnc_nipype.io.runs import Run, Study, sample_order
from dfnc_nipype.io.scaffold import Scaffold, build_scaffold, study_sample
from dfnc_nipype.io.sketches import SKETCH_LENGTH, sketch_run
from dfnc_nipype.io.study import nothing_usable
from dfnc_nipype.settings import Settings


class StudyInputSpec(StageInputSpec):
    study_file = File(exists=True, mandatory=True)


class _RegionsOutputSpec(TraitedSpec):
    regions_file = File(exists=True, desc="the label image in OUTPUT, with its tables beside it")


class PlanRegions(Stage):
    """Draw the sample of runs, and bring the atlas onto their grid."""

    input_spec = StudyInputSpec
    output_spec = PlanOutputSpec
    activity = "Placing the atlas"

    def _work(self, settings: Settings) -> dict[str, Any]:
        study = Study.from_json(read_json(self.inputs.study_file))
        sample = study_sample(study, settings)
        plan: dict[str, Any] = {"space": study.space, "key": stored.regions_key(sample, study.space, settings)}
        jobs: list[dict[str, Any]] = [{"runs": []}]
        if not (settings.model or Receipt(settings.output_dir, stored.STUDY_RECEIPT).result(plan["key"])):
            atlas = load_atlas(settings.atlas, study.space, settings.atlas_labels)
            scaffold = build_scaffold(sample, atlas, settings)
            plan |= {"atlas": _describe(atlas, sample), "scaffold": self._store(scaffold, plan["key"])}
            if settings.regions == "hdbscan":
                n_voxels, length = len(scaffold.voxels), SKETCH_LENGTH // len(sample)
                memory = memory_for(12 * n_voxels * length + 2e8, "Learning regions", "Use --regions atlas.", settings)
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
            return {
                "grid": write_image(
                    receipt.claim("scaffold/grid" + (".nii.gz" if scaffold.grid.is_volume else ".dlabel.nii")), image
                ),
                "labels": write_array(receipt.claim("scaffold/labels.npy"), scaffold.labels),
                "table": scaffold.table,
            }

        return self._cache("scaffold/study").obtain(fingerprint(key, self._cache("").root), write)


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

        name, receipt = f"sketches/{run.name}.npy", self._cache(f"sketches/{run.name}")
        receipt.obtain(job["key"], write)
        return os.path.join(receipt.root, name)


class LearnRegions(Stage):
    """Split the labels, or keep them whole, or adopt a model's regions; and write them."""

    input_spec = GatherInputSpec
    output_spec = _RegionsOutputSpec
    activity = "Learning regions"

    def _work(self, settings: Settings) -> dict[str, Any]:
        plan = self._job()
        receipt = Receipt(settings.output_dir, stored.STUDY_RECEIPT)
        image = receipt.obtain(plan["key"], lambda receipt: self._write(receipt, plan, settings))
        for kind in ("sketches", "scaffold"):
            discard_others(self._cache("").root, kind, [])
        return {"regions_file": os.path.join(settings.output_dir, image)}

    def _write(self, receipt: Receipt, plan: dict[str, Any], settings: Settings) -> str:
        if settings.model:
            return stored.adopt_regions(receipt, settings.model, plan["space"])
        results = self._gathered()
        paths = {name: path for result in results for name, path in result["sketches"].items()}
        if settings.regions == "hdbscan" and not paths:
            raise nothing_usable([problem for result in results for problem in result["problems"]])
        sketches = [np.load(path, mmap_mode="r") for path in paths.values()]
        regions = make_regions(_load_scaffold(plan["scaffold"]), sketches, settings, self.inputs.num_threads)
        return stored.write_regions(
            receipt, regions, plan["atlas"] | ({"sample": sorted(paths)} if paths else {}), plan["space"]
        )


class PlanPeople(Stage):
    """Batch the people, for regions of their own."""

    input_spec = StudyInputSpec
    output_spec = PlanOutputSpec
    activity = "Batching people"

    def _work(self, settings: Settings) -> dict[str, Any]:
        study = Study.from_json(read_json(self.inputs.study_file))
        people = [[vars(run) for run in runs] for _, runs in groupby(study.runs, key=lambda run: run.participant)]
        batches = split_work(people, [1] * len(people))
        return {
            "job_files": self._save_jobs(
                "people", [{"runs": sum(batch, []), "space": study.space} for batch in batches]
            )
        }


class LearnPersonRegions(Stage):
    """Learn each person's regions from their own runs, as the regions paper does."""

    activity = "Learning regions"

    def _work(self, settings: Settings) -> dict[str, Any]:
        job, found = self._job(), []
        atlas = load_atlas(settings.atlas, job["space"], settings.atlas_labels)
        for person, runs in groupby((Run(**run) for run in job["runs"]), key=lambda run: run.participant):
            receipt, own = Receipt(settings.output_dir, f"regions/sub-{person}"), list(runs)
            try:
                image = self._learn(
                    receipt, Study(own, sample_order(own, settings.random_seed), job["space"]), atlas, settings
                )
                found.append({"name": f"sub-{person}", "image": os.path.join(settings.output_dir, image)})
            except InputError as error:
                receipt.discard()
                found.append({"name": f"sub-{person}", "problem": str(error)})
        return self._result(found)

    def _learn(self, receipt: Receipt, study: Study, atlas: Atlas, settings: Settings) -> str:
        def write(receipt: Receipt) -> str:
            regions = learn_regions(sample, atlas, settings)
            return stored.write_regions(receipt, regions, _describe(atlas, sample), study.space, sample[0].participant)

        sample = study_sample(study, settings)
        return receipt.obtain(stored.regions_key(sample, study.space, settings), write)


def _describe(atlas: Atlas, sample: list[Run]) -> dict[str, Any]:
    return {
        "name": atlas.name,
        "licence": atlas.licence,
        "warnings": atlas.warnings,
        "sample": sorted(run.name for run in sample),
    }


def _load_scaffold(files: dict[str, Any]) -> Scaffold:
    return Scaffold(read_maps(files["grid"])[0], np.load(files["labels"]), files["table"])
