"""Learning the regions: for the study, or for each person."""

import os
import sys
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from nipype import logging
from nipype.interfaces.base import File, TraitedSpec, traits
from tqdm import tqdm

from dfnc_nipype.engine.batches import split_work
from dfnc_nipype.engine.earlier_regions import STUDY_REGIONS
from dfnc_nipype.engine.jobs import PersonRegions, RegionsJob, Sketches, StoredScaffold, StudyJob
from dfnc_nipype.engine.learning_plan import plan_learning
from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.engine.region_store import (
    RegionsRecord,
    adopt_regions,
    adopted_key,
    person_studies,
    regions_key,
    require_renewable,
    settle_sample,
)
from dfnc_nipype.engine.stamps import Inputs
from dfnc_nipype.engine.workspace import Workspace
from dfnc_nipype.errors import InputError, as_parameters, changed_meanwhile
from dfnc_nipype.ingestion.runs import Run, Study, nothing_usable
from dfnc_nipype.interfaces.base import Reusable, Step, StepJobInputSpec
from dfnc_nipype.interfaces.specs import BatchesSpec, BoldSpec, JobSpec, ThreadsSpec, settings_spec
from dfnc_nipype.io.files import from_plain, read_typed, under, write_array
from dfnc_nipype.io.identity import fingerprint, signature
from dfnc_nipype.io.images import label_image, read_maps, write_image
from dfnc_nipype.io.names import beside
from dfnc_nipype.regions.account import regions_account
from dfnc_nipype.regions.atlases import Atlas, load_atlas
from dfnc_nipype.regions.labels import load_splits, save_splits, split_labels
from dfnc_nipype.regions.learning import assemble_regions, learn_regions
from dfnc_nipype.regions.options import RegionOptions
from dfnc_nipype.regions.parcellation import LearningCleaning, Regions, write_regions
from dfnc_nipype.regions.scaffold import Scaffold, build_scaffold, require_sample
from dfnc_nipype.regions.sketches import sketch_run
from dfnc_nipype.results import load_results
from dfnc_nipype.settings import option_names

_RegionSettings: Any = settings_spec(*option_names(RegionOptions), "space")


class _SplitAtlasInputSpec(_RegionSettings, BoldSpec, JobSpec, ThreadsSpec):
    regions = traits.Enum("hdbscan", "atlas", usedefault=True, desc="split the atlas's labels, or keep them whole")
    sketch_files = traits.List(File(exists=True), desc="with job_file: the sample, as the graph's jobs have read it")


class _RegionsOutputSpec(TraitedSpec):
    regions_file = File(exists=True, desc="the label image, with regions from 1")


class _SplitAtlasOutputSpec(_RegionsOutputSpec):
    table_file = File(exists=True, desc="a row a region: index, name, parent label, size and centre")
    labels_file = File(exists=True, desc="a row an atlas label: what became of it, and why")
    splits_file = File(exists=True, desc="what became of a job's labels, for the graph")


class SplitAtlas(Reusable):
    """Split each label of an atlas into regions, by PCA and HDBSCAN of its voxels' signals.

    The regions are learnt from a seeded sample of up to 20 of the runs. For this the runs are censored as
    the traits say, band-passed, and cleared of motion, white matter and CSF if ``confounds_files`` has those.

    Examples
    --------
    >>> from glob import glob
    >>> from dfnc_nipype.interfaces import SplitAtlas
    >>> bold_files = sorted(glob("fmriprep/sub-*/func/*_bold.nii.gz"))
    >>> split = SplitAtlas(bold_files=bold_files, repetition_times=2, atlas="atlas.nii.gz").run().outputs
    >>> import pandas as pd
    >>> pd.read_table(split.labels_file)["n_regions"].tolist()
    [2, 2, 2, 2, 1, 1]
    """

    input_spec = _SplitAtlasInputSpec
    output_spec = _SplitAtlasOutputSpec
    activity = "Learning regions"

    def _work(self) -> dict[str, Any]:
        options, n_threads = self._options(RegionOptions), self.inputs.num_threads
        if self.inputs.job_file:
            job, splits = self._job(RegionsJob), {}
            if job.scaffold:
                sketches = {
                    name: np.load(path, mmap_mode="r") for name, path in _gather(self.inputs.sketch_files).files.items()
                }
                splits = split_labels(
                    _load_scaffold(job.scaffold), job.labels, job.sample, sketches, options, n_threads
                )
            return {"splits_file": save_splits(os.path.join(self._folder, "splits.npz"), splits)}
        study, root = self._given_runs()[1], self._own_workspace("regions").root
        sample = require_sample(study.candidates, options)
        scaffold = build_scaffold(sample, load_atlas(options.atlas, study.space, options.atlas_labels), options)
        regions = learn_regions(scaffold, sample, options, n_threads)
        image = os.path.join(root, write_regions(under(root), regions, scaffold.atlas.name, study.space))
        return {
            "regions_file": image,
            "table_file": beside(image, "dseg.tsv"),
            "labels_file": beside(image, "labels.tsv"),
        }


class _WriteRegionsInputSpec(StepJobInputSpec):
    sketch_files = traits.List(File(exists=True))
    splits_files = traits.List(File(exists=True))


class WriteRegions(Step):
    """Put the labels' parts together, or keep the labels whole."""

    input_spec = _WriteRegionsInputSpec
    output_spec = _RegionsOutputSpec
    activity = "Learning regions"

    def _work(self) -> dict[str, Any]:
        job, options = self._job(RegionsJob), self.settings.options(RegionOptions)
        key, inputs = regions_key(job.sample, job.space, options)

        def write(receipt: Receipt) -> RegionsRecord:
            if not job.scaffold or _state(key, inputs) != job.state:
                raise changed_meanwhile(job.sample[0].source)
            splits = {label: one for path in self.inputs.splits_files or [] for label, one in load_splits(path).items()}
            scaffold, cleanings = (
                _load_scaffold(job.scaffold),
                _gather(self.inputs.sketch_files).cleanings if splits else {},
            )
            regions = assemble_regions(scaffold, job.sample, options, splits, cleanings)
            record = _write(receipt, regions, scaffold, job.sample, job.space)
            for kind in ("sketches", "scaffold"):
                job.workspace.keep_only(kind, [])
            return record

        piece = job.workspace.output.obtain(STUDY_REGIONS, key, write, inputs)
        job.workspace.release("regions")
        account = regions_account(image := os.path.join(piece.root, piece.result["image"]))
        if self.speaks_flags:  # this node runs in the command's own process
            tqdm.write(account, sys.stderr)
        else:
            logging.getLogger("nipype.interface").info(as_parameters(account))
        return {"regions_file": image}


def _gather(sketch_files: list[str]) -> Sketches:
    made = [read_typed(path, Sketches) for path in sketch_files]
    problems = [problem for one in made for problem in one.problems]
    if not (files := {name: path for one in made for name, path in one.files.items()}):
        raise nothing_usable(problems)
    return Sketches(files, {name: cleaning for one in made for name, cleaning in one.cleanings.items()}, problems)


class _PlaceAtlasOutputSpec(BatchesSpec):
    label_files = traits.List(File(exists=True), desc="one for each batch of labels")
    job_file = File(exists=True, desc="for the node that gathers their results")


class PlaceAtlas(Step):
    """Draw the sample of runs, and bring the atlas onto their grid."""

    output_spec = _PlaceAtlasOutputSpec
    activity = "Placing the atlas"

    def _work(self) -> dict[str, Any]:
        opened, options = self._job(StudyJob), self.settings.options(RegionOptions)
        workspace, space = opened.workspace, opened.study.space
        sample = settle_sample(opened.study, options, Receipt(workspace.root, STUDY_REGIONS))
        key, inputs = regions_key(sample, space, options)
        job = RegionsJob(workspace=workspace, space=space, sample=sample, state=_state(key, inputs))
        jobs, label_jobs = [job], [job]
        if not _find_or_lock(workspace, key, inputs):
            scaffold = build_scaffold(sample, load_atlas(options.atlas, space, options.atlas_labels), options)
            job = replace(job, scaffold=_store_scaffold(scaffold, job.state, workspace))
            if options.splits:
                plan = plan_learning(scaffold, sample, self.settings)
                jobs = [replace(job, runs=runs, mem_gb=mem_gb) for runs, mem_gb in plan.sketches]
                label_jobs = [replace(job, labels=labels, mem_gb=mem_gb) for labels, mem_gb in plan.splits]
        return {
            "job_files": self._save_all("sketch", jobs),
            "label_files": self._save_all("labels", label_jobs),
            "job_file": self._save("plan", job),
        }


class _SketchOutputSpec(TraitedSpec):
    sketch_file = File(exists=True)


class SketchVoxels(Step):
    """Stream some of the sampled runs into sketches of their voxels' cleaned signals."""

    output_spec = _SketchOutputSpec
    activity = "Reading the sample"

    def _work(self) -> dict[str, Any]:
        job, files, cleanings, problems = self._job(RegionsJob), {}, {}, []
        if not job.scaffold:  # the regions are there already
            return {"sketch_file": self._save("sketches", Sketches({}, {}, []))}
        scaffold, options = _load_scaffold(job.scaffold), self.settings.options(RegionOptions)

        def write(run: Run, name: str, receipt: Receipt) -> LearningCleaning:
            sketch, cleaning = sketch_run(run, scaffold, len(job.sample), options)
            write_array(receipt.claim(name), sketch)
            return cleaning

        for run in job.runs:
            name = f"sketches/{job.state}/{run.name}.npy"
            receipt = job.workspace.cache(f"sketches/{job.state}-{run.name}")
            try:
                cleaning = receipt.obtain(job.state, partial(write, run, name))
            except InputError as error:
                problems.append(error.message)
            else:
                files[run.name] = os.path.join(receipt.root, name)
                cleanings[run.name] = from_plain(cleaning, LearningCleaning)
        return {"sketch_file": self._save("sketches", Sketches(files, cleanings, problems))}


class AdoptRegions(Step):
    """Take the regions of the model."""

    output_spec = _RegionsOutputSpec
    activity = "Taking the model's regions"

    def _work(self) -> dict[str, Any]:
        job, model = self._job(StudyJob), load_results(str(self.settings.model))
        key = adopted_key(model, job.study.space)
        if not _find_or_lock(job.workspace, key, Inputs()):
            require_renewable(job.study, job.workspace.root)
        piece = job.workspace.output.obtain(STUDY_REGIONS, key, partial(adopt_regions, model, job.study.space))
        job.workspace.release("regions")
        return {"regions_file": os.path.join(piece.root, piece.result["image"])}


class BatchPeople(Step):
    """Batch the people, for regions of their own."""

    output_spec = BatchesSpec
    activity = "Batching people"

    def _work(self) -> dict[str, Any]:
        job = self._job(StudyJob)
        people = [list(runs) for _, runs in groupby(job.study.runs, key=lambda run: run.participant)]
        studies = (Study(sum(batch, []), [], job.study.space) for batch in split_work(people, [1] * len(people)))
        return {"job_files": self._save_all("people", [replace(job, study=study) for study in studies])}


class _PersonOutputSpec(TraitedSpec):
    person_file = File(exists=True, desc="each person's label image, or why there is none")


class SplitAtlasPerPerson(Step):
    """Learn each person's regions from their own runs, as the regions paper does."""

    output_spec = _PersonOutputSpec
    activity = "Learning regions"

    def _work(self) -> dict[str, Any]:
        job, options, found = self._job(StudyJob), self.settings.options(RegionOptions), []
        atlas = load_atlas(options.atlas, job.study.space, options.atlas_labels)
        for person, study in person_studies(job.study, options.random_seed):
            try:
                found.append(PersonRegions(person, self._obtain(person, study, atlas, options, job.workspace)))
            except InputError as error:
                found.append(PersonRegions(person, problem=error.message))
        return {"person_file": self._save("people", found)}

    def _obtain(self, person: str, study: Study, atlas: Atlas, options: RegionOptions, workspace: Workspace) -> str:
        def write(receipt: Receipt) -> RegionsRecord:
            scaffold = build_scaffold(sample, atlas, options)
            return _write(receipt, learn_regions(scaffold, sample, options), scaffold, sample, study.space, person)

        name = f"regions/sub-{person}"
        sample = settle_sample(study, options, Receipt(workspace.root, name))
        key, inputs = regions_key(sample, study.space, options)
        piece = workspace.output.obtain(name, key, write, inputs)
        return os.path.join(piece.root, piece.result["image"])


def _write(
    receipt: Receipt, regions: Regions, scaffold: Scaffold, sample: list[Run], space: str, person: str | None = None
) -> RegionsRecord:
    atlas = scaffold.atlas
    image = write_regions(receipt.claim, regions, atlas.name, space, person)
    return RegionsRecord(image, [run.name for run in sample], {"Name": atlas.name, "License": atlas.licence})


def _find_or_lock(workspace: Workspace, key: str, inputs: Inputs) -> bool:
    """Whether the study's regions are there. Of jobs that start at once, the first makes them."""
    if workspace.output.find(STUDY_REGIONS, key, inputs):
        return True
    workspace.acquire("regions")
    return workspace.output.find(STUDY_REGIONS, key, inputs) is not None


def _state(key: str, inputs: Inputs) -> str:
    return fingerprint(key, inputs.facts, [signature(path) for path in inputs.files.values()])


def _store_scaffold(scaffold: Scaffold, key: str, workspace: Workspace) -> StoredScaffold:
    name = f"scaffold/{key}"
    grid_file = f"{name}.nii.gz" if scaffold.grid.is_volume else f"{name}.dlabel.nii"

    def write(receipt: Receipt) -> bool:
        write_image(receipt.claim(grid_file), label_image(scaffold.grid, np.zeros(scaffold.grid.size), []))
        write_array(receipt.claim(f"{name}.npy"), scaffold.labels)
        return True

    workspace.cache(name).obtain(key, write)
    files = os.path.join(workspace.work, grid_file), os.path.join(workspace.work, f"{name}.npy")
    return StoredScaffold(*files, scaffold.table, scaffold.atlas)


def _load_scaffold(stored: StoredScaffold) -> Scaffold:
    return Scaffold(read_maps(stored.grid_file)[0], np.load(stored.labels_file), stored.table, stored.atlas)
