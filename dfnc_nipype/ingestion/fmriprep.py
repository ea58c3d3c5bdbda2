"""Finding the runs of an fMRIPrep dataset.

Only the folders of the participants concerned are listed, and pybids parses only the names of
preprocessed BOLD files. Indexing the whole tree with a ``BIDSLayout`` takes fifty times as long.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.exclusions import File
from dfnc_nipype.ingestion.options import FindOptions
from dfnc_nipype.ingestion.runs import Run, Study, sample_order, seeded_order
from dfnc_nipype.ingestion.selection import EXCLUDED, Selection
from dfnc_nipype.ingestion.sidecars import Dataset, Folder, with_sidecars
from dfnc_nipype.io.names import RUN_ENTITIES, split_name, stem

N_CANDIDATE_PEOPLE = 60
_PREPROCESSED = re.compile(r"sub-.*_(desc-preproc_bold\.nii(\.gz)?|bold\.dtseries\.nii)")
# pybids does not know cohort-, and cuts short labels such as task-rest-open, res-1.5 and run-1a, merging runs.
_BEYOND_PYBIDS = re.compile(r"cohort-|-[A-Za-z0-9+]*[^A-Za-z0-9+_]|(run|echo)-\d*[A-Za-z+]")
_CONFOUNDS = ("desc-confounds_timeseries.tsv", "desc-confounds_regressors.tsv")
_PREFERRED = ("MNI152NLin2009cAsym", "MNI152NLin6Asym")
_NATIVE = ("T1w", "T2w", "anat")


class _Bold(NamedTuple):
    folder: Folder
    name: str
    entities: dict[str, str]

    @property
    def space(self) -> tuple[str, str]:
        return self.entities.get("space", ""), self.entities.get("cohort", "")

    @property
    def resolution(self) -> str:
        return self.entities.get("res") or self.entities.get("den", "")


def find_bold_runs(options: FindOptions) -> Study:
    root = str(options.input_dir)
    dataset = Dataset(root)
    people = [name[4:] for name in dataset.folder().names if re.fullmatch(r"sub-[A-Za-z0-9+]+", name)]
    selection = Selection(options, set(people), root, partial(_files_of, dataset))

    # The space and the sample come from the same people in every job, whomever it was asked for.
    found: dict[str, list[list[_Bold]]] = {}
    sampled: list[str] = []
    for person in seeded_order(people, options.random_seed):
        if len(sampled) < N_CANDIDATE_PEOPLE or person in selection.people:
            found[person] = _person_runs(dataset, person, selection)
            if len(sampled) < N_CANDIDATE_PEOPLE and any(
                not selection.excludes(run[0].entities) for run in found[person]
            ):
                sampled.append(person)
    if not any(found.get(person) for person in selection.people):
        raise InputError(f"{root}: no runs found. {_why_nothing(Path(root), selection)}")

    known = [versions for person in sampled or found for versions in found[person]]
    space, resolution = _choose_space(known, options)
    template = _choose_template(dataset, sampled, options) if space[0] in _NATIVE else space[0]
    runs = {
        person: [
            _make_run(dataset, versions, space, resolution, template, selection, options) for versions in found[person]
        ]
        for person in sorted(found)
    }
    selection.check_tasks(run for person_runs in runs.values() for run in person_runs)
    for person in sorted(selection.people):
        if not runs[person] and not (selection.query and _person_runs(dataset, person, None)):
            folder = os.path.join(root, f"sub-{person}")
            runs[person] = [
                Run(folder, {"sub": person}, problem=f"{folder}: has no preprocessed BOLD run. Check fMRIPrep's log.")
            ]
    return Study(
        [run for person in sorted(selection.people) for run in runs[person]],
        sample_order((run for person in sampled for run in runs[person]), options.random_seed),
        template,
    )


def _entities(name: str) -> dict[str, str]:
    """A file's entities, under the keys that names have."""
    person, _, rest = name.partition("_")
    return {"sub": person.removeprefix("sub-")} | _entities_after_person(rest)


@lru_cache(maxsize=4096)  # most people's files are named alike
def _entities_after_person(rest: str) -> dict[str, str]:
    from bids.layout import parse_file_entities  # slow to import

    if _BEYOND_PYBIDS.search(stem(rest)):
        return split_name(rest)[0]
    keys = {long: key for key, long in RUN_ENTITIES.items()}
    parsed = parse_file_entities(f"/_{rest}", entities=_entity_patterns())
    return {keys.get(name, name): str(value) for name, value in parsed.items()}


@cache
def _entity_patterns() -> list[Any]:
    from bids.layout.models import Config

    wanted = {*RUN_ENTITIES.values(), "echo", "part", "space", "res", "den", "desc"}
    entities = {
        name: entity for config in ("bids", "derivatives") for name, entity in Config.load(config).entities.items()
    }
    return [entity for name, entity in entities.items() if name in wanted]


def _person_runs(dataset: Dataset, person: str, selection: Selection | None) -> list[list[_Bold]]:
    """Each selected run, as the files that hold it in different spaces, resolutions and echoes."""
    runs: dict[tuple[str, ...], list[_Bold]] = {}
    expected = {"sub": person, "part": "mag", "desc": "preproc"}
    for folder in _folders(dataset, person, "func"):
        for name in sorted(filter(_PREPROCESSED.fullmatch, folder.names)):
            entities = _entities(name)
            if any(entities.get(key, value) != value for key, value in expected.items()):
                continue
            if not selection or selection.wants(entities):
                run = tuple(entities.get(key, "") for key in RUN_ENTITIES)
                runs.setdefault(run, []).append(_Bold(folder, name, entities))
    return list(runs.values())


def _files_of(dataset: Dataset, person: str) -> list[File]:
    runs = _person_runs(dataset, person, None)
    return [(os.path.join(bold.folder.path, bold.name), bold.entities) for versions in runs for bold in versions]


def _folders(dataset: Dataset, person: str, datatype: str) -> Iterator[Folder]:
    subject = f"sub-{person}"
    for name in sorted(dataset.folder(subject).names):
        if name == datatype:
            yield dataset.folder(subject, name)
        elif name.startswith("ses-"):
            yield dataset.folder(subject, name, datatype)


def _choose_space(runs: list[list[_Bold]], options: FindOptions) -> tuple[tuple[str, str], str]:
    """One space, with its cohort, and the preferred resolution in it."""
    name, *details = (options.space or "").split(":")
    wanted = ({"space": name} if name else {}) | dict(detail.partition("-")[::2] for detail in details)
    cifti = options.atlas.endswith((".dlabel.nii", ".dscalar.nii"))
    declared = split_name(options.atlas)[0]

    def suits(bold: _Bold) -> bool:
        as_asked = all(bold.entities.get(key, "").lstrip("0") == value.lstrip("0") for key, value in wanted.items())
        return as_asked and bool(bold.space[0]) and (bool(name) or cifti == bold.name.endswith(".dtseries.nii"))

    counts = Counter(space for run in runs for space in {bold.space for bold in run if suits(bold)})
    if not counts:
        present = sorted({bold.space[0] or "the scanner's space" for run in runs for bold in run})
        needed = options.space or ("fsLR, as the atlas needs" if cifti else "a template's or T1w space")
        raise InputError(
            f"{options.input_dir}: no runs found in {needed}; they are in {', '.join(present)}. Choose one with"
            " --space (fsLR needs a .dlabel.nii --atlas), or run fMRIPrep with --output-spaces MNI152NLin2009cAsym."
        )

    def rank(space: tuple[str, str]) -> tuple[Any, ...]:
        own = space[0] in (declared.get("space"), declared.get("tpl"))
        return (
            not own,
            not space[0].startswith("MNI152"),
            space[0] not in _NATIVE,
            -counts[space],
            space[0] not in _PREFERRED,
            space,
        )

    space = min(counts, key=rank)
    resolutions = Counter(bold.resolution for run in runs for bold in run if bold.space == space and suits(bold))
    return space, min(resolutions, key=lambda one: (-resolutions[one], one.lstrip("0") not in ("2", "91k"), one))


def _choose_template(dataset: Dataset, people: list[str], options: FindOptions) -> str:
    """The template in which runs in people's own spaces share their regions."""
    declared = split_name(options.atlas)[0]
    names = (name for person in people for folder in _folders(dataset, person, "anat") for name in folder.names)
    sources = {split_name(name)[0].get("from", "") for name in names if name.endswith("_xfm.h5")}
    choices = [
        declared.get("space"),
        declared.get("tpl"),
        *_PREFERRED,
        *sorted(one for one in sources if one.startswith("MNI152")),
    ]
    return next((one for one in choices if one and one in sources), _PREFERRED[0])


def _make_run(
    dataset: Dataset,
    versions: list[_Bold],
    space: tuple[str, str],
    resolution: str,
    template: str,
    selection: Selection,
    options: FindOptions,
) -> Run:
    bold = min(
        versions, key=lambda one: (one.space != space, "echo" in one.entities, one.resolution != resolution, one.name)
    )
    entities = {key: value for key, value in bold.entities.items() if key in RUN_ENTITIES}
    run = Run(os.path.join(bold.folder.path, bold.name), entities, space=space[0])
    try:
        if selection.excludes(entities):
            raise InputError(EXCLUDED)
        if bold.space != space:
            raise InputError(
                f"{run.source}: this run does not exist in {':cohort-'.join(filter(None, space))}, the study's space."
                " See --space."
            )
        run = run.requiring(run.source)
        # Filters that a sidecar of images declares are not taken for granted.
        run = with_sidecars(
            run, lambda: {"RepetitionTime": dataset.metadata(run.source).get("RepetitionTime")}, options.tr
        )
        run = _with_companions(run, bold, options)
        if space[0] in _NATIVE:
            ways = _transform(dataset, run, template, space[0]), _transform(dataset, run, space[0], template)
            run = replace(run, from_template=ways[0], to_template=ways[1]).requiring(*ways)
    except InputError as error:
        return replace(run, problem=error.message)
    return run


def _with_companions(run: Run, bold: _Bold, options: FindOptions) -> Run:
    def find(endings: tuple[str, ...], entities: dict[str, str]) -> str | None:
        matches = (path for ending in endings for path in reversed(bold.folder.companions(ending, entities)))
        own = (path for path in matches if run.entities.items() <= split_name(path)[0].items())
        return next((path for path in own if split_name(path)[0].get("space") == entities.get("space")), None)

    mask = None
    if not bold.name.endswith(".dtseries.nii"):
        mask = find(("desc-brain_mask.nii.gz", "desc-brain_mask.nii"), bold.entities)
        if mask is None:
            expected = os.path.join(bold.folder.path, stem(bold.name).replace("preproc_bold", "brain_mask.nii.gz"))
            raise InputError(f"{expected}: the run's brain mask is missing. Restore it from fMRIPrep's output.")
    confounds = find(_CONFOUNDS, run.entities | {"part": "mag", "echo": bold.entities.get("echo", "1")})
    if confounds is None and options.denoise.lower() != "none":
        expected = os.path.join(bold.folder.path, f"{run.name}_{_CONFOUNDS[0]}")
        raise InputError(f"{expected}: the run's confounds file is missing. Restore it, or pass --denoise none.")
    return replace(run, mask=mask, confounds=confounds).requiring(mask, confounds)


def _transform(dataset: Dataset, run: Run, source: str, target: str) -> str:
    ending = f"_from-{source}_to-{target}_mode-image_xfm.h5"
    found = [
        os.path.join(folder.path, name)
        for folder in _folders(dataset, run.participant, "anat")
        for name in sorted(folder.names)
        if name.endswith(ending)
    ]
    if len(found) > 1:
        found = [path for path in found if split_name(path)[0].get("ses") == run.entities.get("ses")]
    if len(found) != 1:
        raise InputError(
            f"{run.source}: is in the person's own {run.space} space, and the transform"
            f" anat/sub-{run.participant}{ending} is missing or not unique. Restore it, or use runs in a template's"
            " space."
        )
    return found[0]


def _why_nothing(root: Path, selection: Selection) -> str:
    def has(pattern: str) -> bool:
        return any(root.glob(f"sub-*/func/{pattern}")) or any(root.glob(f"sub-*/ses-*/func/{pattern}"))

    if has("*desc-preproc_bold.nii*") or has("*k_bold.dtseries.nii"):
        return f"None matches the selection {selection.query or sorted(selection.people)}. Check the selection flags."
    if inner := next((one for name in ("fmriprep", "derivatives/fmriprep") if (one := root / name).is_dir()), None):
        return f"Give the folder of fMRIPrep's output, which seems to be {inner}."
    if has("*_boldref.nii*") or has("*_xfm.txt"):
        return "This is fMRIPrep's --level minimal output, with no resampled BOLD. Run fMRIPrep with --level full."
    if has("*stat-mean_timeseries.tsv"):
        return "This is XCP-D's output. Pass --timeseries '*atlas-NAME*_timeseries.tsv', with one atlas's name."
    if has("*_preproc.nii*"):
        return "These names are from fMRIPrep before 1.2. Preprocess again with a later release."
    if has("*_bold.nii*"):
        return "This is a raw BIDS dataset. Run fMRIPrep on it first, and give its output as INPUT."
    return "Expected fMRIPrep's sub-*/func/*_desc-preproc_bold.nii.gz. For region signals, pass --timeseries GLOB."
