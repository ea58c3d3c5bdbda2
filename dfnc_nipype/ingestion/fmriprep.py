"""Finding the runs of an fMRIPrep dataset.

Only the folders of the participants concerned are listed, and pybids parses only the names of
preprocessed BOLD files. Indexing the whole tree with a ``BIDSLayout`` takes fifty times as long.
"""

import os
import re
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.advice import narrower_pattern
from dfnc_nipype.ingestion.bold_files import USUAL_DESC, Bold, person_files
from dfnc_nipype.ingestion.exclusions import File
from dfnc_nipype.ingestion.options import FindOptions
from dfnc_nipype.ingestion.runs import Run, Study, sample_order, seeded_order
from dfnc_nipype.ingestion.selection import EXCLUDED, Selection
from dfnc_nipype.ingestion.sidecars import Dataset, with_sidecars
from dfnc_nipype.ingestion.transforms import Anatomy, choose_template
from dfnc_nipype.ingestion.versions import NATIVE, AtlasNeeds, Version, asked_entities, choose_version
from dfnc_nipype.io.hemispheres import hemispheres, is_right
from dfnc_nipype.io.names import RUN_ENTITIES, split_name, stem
from dfnc_nipype.io.spaces import HEMISPHERES, VOLUME

N_CANDIDATE_PEOPLE = 60
_CONFOUNDS = ("desc-confounds_timeseries.tsv", "desc-confounds_regressors.tsv")
_OF_THE_IMAGE = ("space", "cohort", "res", "den", "hemi", "desc")


def find_bold_runs(options: FindOptions) -> Study:
    root = str(options.input_dir)
    dataset = Dataset(root)
    labels = {name[4:] for name in dataset.folder().names if name.startswith("sub-")}
    people = {label for label in labels if re.fullmatch(r"[A-Za-z0-9+]+", label)}
    selection = Selection(options, people, root, partial(_files_of, dataset))

    # The space and the sample come from the same people in every job, whomever it was asked for.
    found: dict[str, list[list[Bold]]] = {}
    sampled: list[str] = []
    for person in seeded_order(people, options.random_seed):
        if len(sampled) < N_CANDIDATE_PEOPLE or person in selection.people:
            found[person] = _person_runs(dataset, person, selection)
            if len(sampled) < N_CANDIDATE_PEOPLE and any(
                not selection.excludes(run[0].entities) for run in found[person]
            ):
                sampled.append(person)
    unused = _ownerless(dataset, selection.people, set() if options.participant_label else labels - people)
    if not any(found.get(person) for person in selection.people):
        for path, reason in unused.items():
            raise InputError(f"{root}: no runs found. {path}: {reason}")
        raise InputError(f"{root}: no runs found. {_why_nothing(dataset, selection)}")

    maker = _RunMaker(dataset, selection, options, {person: found[person] for person in sampled or found})
    runs = {person: list(map(maker.run, found[person])) for person in sorted(found)}
    selection.check_tasks(run for person_runs in runs.values() for run in person_runs)
    for person in sorted(selection.people):
        if not runs[person] and not (selection.query and _files_of(dataset, person)):
            folder = os.path.join(root, f"sub-{person}")
            runs[person] = [
                Run(folder, {"sub": person}, problem=f"{folder}: has no preprocessed BOLD run. Check fMRIPrep's log.")
            ]
    return Study(
        [run for person in sorted(selection.people) for run in runs[person]],
        sample_order((run for person in sampled for run in runs[person]), options.random_seed),
        maker.template,
        unused=unused,
    )


def _ownerless(dataset: Dataset, people: set[str], misnamed: set[str]) -> dict[str, str]:
    """The files of which it is not certain whose they are, with the reason."""
    reasons = dict.fromkeys(people, "It lies in another person's folder. Move or rename it.")
    reasons |= dict.fromkeys(misnamed, "A participant's label may hold only letters and digits. Rename its folder.")
    return {
        bold.path: reasons[label]
        for label in sorted(reasons)
        for bold in person_files(dataset, label)
        if bold.is_stray or label in misnamed
    }


def _person_runs(dataset: Dataset, person: str, selection: Selection) -> list[list[Bold]]:
    """Each selected run, as the files that hold it in different spaces, resolutions and echoes."""
    runs: dict[tuple[str, ...], list[Bold]] = {}
    for bold in person_files(dataset, person):
        if not bold.is_stray and selection.wants(bold.entities):
            runs.setdefault(tuple(bold.entities.get(key, "") for key in RUN_ENTITIES), []).append(bold)
    return list(runs.values())


def _files_of(dataset: Dataset, person: str) -> list[File]:
    return [(bold.path, bold.entities) for bold in person_files(dataset, person) if not bold.is_stray]


class _RunMaker:
    """Makes a run of its files, in the version that suits the atlas and the ``known`` people's runs."""

    def __init__(
        self, dataset: Dataset, selection: Selection, options: FindOptions, known: dict[str, list[list[Bold]]]
    ) -> None:
        self._dataset, self._selection, self._options = dataset, selection, options
        self._anatomy = cache(partial(Anatomy, dataset))
        self._desc = asked_entities(options.space).get("desc", USUAL_DESC)
        runs = [files for person_runs in known.values() for files in person_runs]
        fit = [[bold for bold in files if not self._flaw(bold)] for files in runs]
        needs = AtlasNeeds.of(options.atlas)
        try:
            self._version = choose_version(fit, needs, options)
        except InputError:  # if flawed files would suit, each run is refused for its flaw
            self._version = choose_version(runs, needs, options)
        self.template = self._version.space
        if self.template in NATIVE:
            self.template = choose_template(map(self._anatomy, known), needs)

    def run(self, files: list[Bold]) -> Run:
        bold, space = min(files, key=lambda one: (self._rank(one), one.path)), self._version.space
        entities = {key: bold.entities[key] for key in RUN_ENTITIES if key in bold.entities}
        run = Run(bold.path, entities, space=space)
        try:
            if self._selection.excludes(entities):
                raise InputError(EXCLUDED)
            self._require_one(bold, files)
            run = replace(run, warnings=_warnings(bold, self._options))
            run = run.requiring(*(hemispheres(bold.path) if bold.form == HEMISPHERES else [bold.path]))
            run = with_sidecars(run, partial(self._metadata, bold, files), self._options.tr)
            run = _with_companions(run, bold, self._options)
            if space in NATIVE:
                anatomy = self._anatomy(run.participant)
                ways = anatomy.transform(run, self.template, space), anatomy.transform(run, space, self.template)
                run = replace(run, from_template=ways[0], to_template=ways[1]).requiring(*ways)
        except InputError as error:
            return replace(run, problem=error.message)
        return run

    def _flaw(self, bold: Bold) -> str:
        """Why a file is not analysed in any space."""
        if bold.entities.get("part", "mag") != "mag":
            return "is no magnitude image, and the run has none. Restore that."
        if bold.desc != self._desc and "desc" not in self._selection.query:
            return (
                f"the run has no desc-{self._desc} image in this space. To analyse files like this one, pass --space"
                f" {bold.space}:desc-{bold.desc}."
            )
        return ""

    def _is_elsewhere(self, bold: Bold) -> bool:
        """A volume of another resolution will do, but not another mesh."""
        if self._version.form == VOLUME:
            return (bold.space, bold.form) != (self._version.space, VOLUME)
        return Version.of(bold) != self._version

    def _rank(self, bold: Bold) -> tuple[Any, ...]:
        echo = bold.entities.get("echo", "")
        return (
            self._is_elsewhere(bold),
            bool(self._flaw(bold)),
            bold.is_aroma,
            (len(echo), echo),
            bold.resolution != self._version.resolution,
            bold.resolution,
            bold.form == HEMISPHERES and is_right(bold.name),
        )

    def _require_one(self, bold: Bold, files: list[Bold]) -> None:
        if self._is_elsewhere(bold):
            space, form, resolution = self._version
            mesh = "" if form == VOLUME else f" as {form}" + (f" of density {resolution}" if resolution else "")
            raise InputError(f"{bold.path}: this run does not exist in {space}{mesh}, the study's space. See --space.")
        if flaw := self._flaw(bold):
            raise InputError(f"{bold.path}: {flaw}")
        for other in files:
            if self._rank(other) == self._rank(bold) and other.path not in (bold.path, f"{bold.path}.gz"):
                raise InputError(
                    f"{bold.path}: would be the same run as {other.path}. Remove one, or give each its own run- entity."
                )

    def _metadata(self, bold: Bold, files: list[Bold]) -> dict[str, Any]:
        """Early GIFTI files have no sidecar, and take the TR of the run's other files."""
        others = files if bold.form == HEMISPHERES else []
        trs = (self._dataset.metadata(one.path).get("RepetitionTime") for one in (bold, *others))
        return {"RepetitionTime": next((tr for tr in trs if tr is not None), None)}


def _warnings(bold: Bold, options: FindOptions) -> tuple[str, ...]:
    warnings = []
    if f"{bold.name}.gz" in bold.folder.names:
        warnings.append("An image is there both as .nii and as .nii.gz. The .nii was used.")
    if "echo" in bold.entities:
        warnings.append(f"Only echo {bold.entities['echo']} was used, and no combination of echoes.")
    if bold.is_aroma:
        warnings.append(f"The images were ICA-AROMA's (desc-{bold.desc}). Add that to the methods text.")
    if bold.is_aroma and options.denoise.lower() != "none":
        warnings.append(
            "The confounds were computed before ICA-AROMA, and regressing them can put noise back. See --denoise."
        )
    return tuple(warnings)


def _with_companions(run: Run, bold: Bold, options: FindOptions) -> Run:
    def find(endings: tuple[str, ...], entities: dict[str, str]) -> str | None:
        matches = (path for ending in endings for path in reversed(bold.folder.companions(ending, entities)))
        own = (path for path in matches if run.entities.items() <= split_name(path)[0].items())
        return next((path for path in own if split_name(path)[0].get("space") == entities.get("space")), None)

    mask = None
    if bold.form == VOLUME:
        entities = ({"res": "2"} if bold.is_aroma else {}) | bold.entities  # ICA-AROMA's do not always say so
        mask = find(("desc-brain_mask.nii.gz", "desc-brain_mask.nii"), entities)
        if mask is None:
            expected = os.path.join(bold.folder.path, stem(bold.name).replace(f"{bold.desc}_bold", "brain_mask.nii.gz"))
            remedy = "Restore it from fMRIPrep's output."
            if bold.is_aroma:
                remedy = f"fMRIPrep writes one for ICA-AROMA's images only with --output-spaces {bold.space}:res-2."
            raise InputError(f"{expected}: the run's brain mask is missing. {remedy}")
    of_the_run = {key: value for key, value in bold.entities.items() if key not in _OF_THE_IMAGE}
    confounds = find(_CONFOUNDS, {"part": "mag", "echo": "1"} | of_the_run)
    if confounds is None and options.denoise.lower() != "none":
        expected = os.path.join(bold.folder.path, f"{run.name}_{_CONFOUNDS[0]}")
        raise InputError(f"{expected}: the run's confounds file is missing. Restore it, or pass --denoise none.")
    return replace(run, mask=mask, confounds=confounds).requiring(mask, confounds)


def _why_nothing(dataset: Dataset, selection: Selection) -> str:
    root = Path(dataset.root)

    def has(pattern: str) -> Path | None:
        return next(chain(root.glob(f"sub-*/func/{pattern}"), root.glob(f"sub-*/ses-*/func/{pattern}")), None)

    if any(person_files(dataset, name[4:]) for name in dataset.folder().names if name.startswith("sub-")):
        return f"None matches the selection {selection.query or sorted(selection.people)}. Check the selection flags."
    if inner := next((one for name in ("fmriprep", "derivatives/fmriprep") if (one := root / name).is_dir()), None):
        return f"Give the folder of fMRIPrep's output, which seems to be {inner}."
    if has("*_boldref.nii*") or has("*_xfm.txt"):
        return "This is fMRIPrep's --level minimal output, with no resampled BOLD. Run fMRIPrep with --level full."
    if signals := has("*_atlas-*_timeseries.tsv") or has("*_seg-*_timeseries.tsv"):
        return (
            "These are region signals, as XCP-D and others write. Choose one atlas's, as by --timeseries"
            f" '{narrower_pattern(signals.name)}'."
        )
    if has("*_preproc.nii*"):
        return "These names are from fMRIPrep before 1.2. Preprocess again with a later release."
    if has("*_bold.nii*"):
        return "This is a raw BIDS dataset. Run fMRIPrep on it first, and give its output as INPUT."
    return "Expected fMRIPrep's sub-*/func/*_desc-preproc_bold.nii.gz. For region signals, pass --timeseries GLOB."
