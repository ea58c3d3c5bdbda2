"""Which of the versions that fMRIPrep wrote of each run is analysed: its space, format and resolution."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.bold_files import USUAL_DESC, Bold
from dfnc_nipype.ingestion.options import FindOptions
from dfnc_nipype.io import spaces
from dfnc_nipype.io.spaces import CIFTI, HEMISPHERES, VOLUME, template_of

PREFERRED = ("MNI152NLin2009cAsym", "MNI152NLin6Asym")
NATIVE = ("T1w", "T2w", "anat")
_OWN_MESH = "fsnative"


class Version(NamedTuple):
    space: str
    form: str
    resolution: str

    @classmethod
    def of(cls, bold: Bold) -> "Version":
        return cls(bold.space, bold.form, bold.resolution)


@dataclass(frozen=True)
class AtlasNeeds:
    """What an atlas's name and header say of the runs that suit it. Its faults are reported when it is loaded."""

    stated: frozenset[str] = frozenset()
    forms: frozenset[str] = frozenset([VOLUME])
    meshes: frozenset[int | None] = frozenset()
    preferred: tuple[str, ...] = PREFERRED  # among spaces that are otherwise as good

    @classmethod
    def of(cls, atlas: str) -> "AtlasNeeds":
        if not Path(atlas).is_absolute():
            return cls(preferred=(spaces.SCHAEFER_SPACE, *PREFERRED)) if atlas.startswith("schaefer") else cls()
        images = spaces.label_images(Path(atlas))
        forms, stated, meshes = frozenset([*map(spaces.form_of, images)] or [VOLUME]), set(), set()
        for image in images:
            with suppress(InputError):
                stated.add(spaces.stated_space(image))
                if spaces.form_of(image) != VOLUME:
                    meshes.add(spaces.count_vertices(image))
        return cls(frozenset(stated - {""}), forms, frozenset(meshes))

    def takes(self, form: str) -> bool:
        return VOLUME in self.forms if form == VOLUME else bool(self.forms - {VOLUME})

    def is_in(self, space: str) -> bool:
        if spaces.is_surface(space):
            return any(spaces.same_space(one, space) for one in self.stated)
        return space in self.stated or template_of(space) in self.stated


def asked_entities(space: str | None) -> dict[str, str]:
    """Those of --space, such as ``MNI152NLin6Asym:res-2``."""
    name, *details = (space or "").split(":")
    return ({"space": name} if name else {}) | dict(detail.partition("-")[::2] for detail in details)


def choose_version(runs: Sequence[Sequence[Bold]], needs: AtlasNeeds, options: FindOptions) -> Version:
    """``runs`` has the files of each run that may be analysed."""
    asked = asked_entities(options.space)

    def suits(bold: Bold) -> bool:
        own = {"desc": USUAL_DESC} | bold.entities | asked_entities(bold.space)
        as_asked = all(
            value.lstrip("0") in (own.get(key, "").lstrip("0"), bold.entities.get(key)) for key, value in asked.items()
        )
        return as_asked and bold.space not in ("", _OWN_MESH) and ("space" in asked or needs.takes(bold.form))

    suited = [{Version.of(bold) for bold in run if suits(bold)} for run in runs]
    counts = Counter(version for run in suited for version in run)
    in_space = Counter(space for run in suited for space in {version.space for version in run})
    if not counts:
        raise _none_suits(runs, needs, options)

    def fit(version: Version) -> tuple[bool, ...]:
        space, form, resolution = version
        return (
            not needs.takes(form),
            form != VOLUME,
            form != VOLUME and spaces.usual_vertices(space, resolution) not in needs.meshes,
            not needs.is_in(space),
        )

    def rank(version: Version) -> tuple[Any, ...]:
        space, form, resolution = version
        return (
            *fit(version),
            not space.startswith("MNI152"),
            space not in NATIVE,
            -in_space[space],
            (*needs.preferred, space).index(space),
            space,
            form not in needs.forms,
            -counts[version],
            resolution.lstrip("0") not in ("2", "91k"),
            version,
        )

    best = min(counts, key=rank)
    rivals = {one.space for one in counts if fit(one) == fit(best) and _only_user_can_tell(one, best)}
    if rivals - {best.space}:
        raise InputError(
            f"{options.input_dir}: the runs are in {' and '.join(sorted(rivals))}, and the atlas's name does not say"
            f" which it is in. Choose, as in --space {best.space}."
        )
    return best


def _only_user_can_tell(one: Version, other: Version) -> bool:
    """Whether an atlas for one would seem to fit the other: a template's cohorts, or meshes of one size."""
    if other.form == VOLUME:
        return template_of(one.space) == template_of(other.space)
    sizes = [spaces.usual_vertices(version.space, version.resolution) for version in (one, other)]
    return sizes[0] is not None and sizes[0] == sizes[1]


def _none_suits(runs: Sequence[Sequence[Bold]], needs: AtlasNeeds, options: FindOptions) -> InputError:
    files = [bold for run in runs for bold in run]
    present = ", ".join(sorted({bold.space or "the scanner's space" for bold in files}))
    shared = {bold.form for bold in files if bold.space not in ("", _OWN_MESH)}
    needed, remedy = "a template's or T1w space", "Run fMRIPrep with --output-spaces MNI152NLin2009cAsym."
    if options.space == _OWN_MESH or (not shared and any(bold.space == _OWN_MESH for bold in files)):
        needed = f"a space that people share, which {_OWN_MESH} is not"
        remedy = "Use another, or run fMRIPrep with --output-spaces fsaverage5."
    elif options.space:
        needed, remedy = options.space, "Choose one of those with --space."
    elif not needs.takes(VOLUME):
        needed = "fsLR or on an fsaverage surface, as the atlas needs"
        remedy = "Give a NIfTI --atlas, or run fMRIPrep with --output-spaces for the atlas's mesh."
    elif shared & {CIFTI, HEMISPHERES}:
        remedy = "Surface runs need a surface --atlas: a .dlabel.nii, or a pair of .label.gii or .annot files."
    return InputError(f"{options.input_dir}: no runs found in {needed}; they are in {present}. {remedy}")
