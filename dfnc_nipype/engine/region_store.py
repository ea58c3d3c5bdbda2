"""The regions in OUTPUT: what they depend on, the runs that they come from, and those of a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from dfnc_nipype.engine.earlier_regions import STUDY_REGIONS
from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.engine.run_inputs import has_signals, inputs_of, with_known_length
from dfnc_nipype.engine.staging import Piece
from dfnc_nipype.engine.stamps import Inputs
from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.runs import Run, Study, nothing_usable, sample_order
from dfnc_nipype.io import paths
from dfnc_nipype.io.files import read_json, reading, write_bytes
from dfnc_nipype.io.identity import content_digest, fingerprint
from dfnc_nipype.io.names import beside, split_name, stem
from dfnc_nipype.io.spaces import check_space
from dfnc_nipype.regions.atlases import atlas_files
from dfnc_nipype.regions.options import RegionOptions
from dfnc_nipype.regions.scaffold import draw_sample
from dfnc_nipype.results import Results


@dataclass(frozen=True)
class RegionsRecord:
    image: str  # its path within OUTPUT
    sample: list[str]
    description: dict[str, str]  # of the atlas


def regions_key(sample: Sequence[Run], space: str, options: RegionOptions) -> tuple[str, Inputs]:
    """What the regions depend on. Whole labels need only the sample's masks."""
    sources = [(path.name, content_digest(path)) for path in atlas_files(options.atlas, space, options.atlas_labels)]
    own = {run.name: inputs_of(run, "") for run in sample}
    inputs = Inputs(
        {
            f"{name} {role}": path
            for name, one in own.items()
            for role, path in one.files.items()
            if options.splits or role.startswith(("mask", "to_template"))
        },
        {f"{name} {fact}": value for name, one in own.items() for fact, value in one.facts.items()},
    )
    return fingerprint(list(own), space, options.key(), sources), inputs


def settle_sample(study: Study, options: RegionOptions, receipt: Receipt) -> list[Run]:
    """The runs to learn the receipt's regions from.

    New regions would make useless the signals of runs whose content was dropped, so then the earlier sample stands.
    """
    at_stake = _dropped_with_signals(study, receipt.root)
    if isinstance(stored := receipt.stored(), dict):
        earlier = [run for run in study.candidates if run.name in stored["sample"]]
        needed = at_stake or any(run.unfetched for run in earlier)
        if needed and receipt.result(*regions_key(earlier, study.space, options)):
            return earlier
    require_renewable(study, receipt.root)
    sample, problems = draw_sample((with_known_length(receipt.root, run) for run in study.candidates), options)
    if not sample:
        raise nothing_usable(problems + [run.problem for run in study.runs if run.problem])
    return sample


def person_studies(study: Study, seed: int) -> Iterator[tuple[str, Study]]:
    """Each person's runs, as the study that their own regions come from."""
    for person, runs in groupby(study.runs, key=lambda run: run.participant):
        own = list(runs)
        yield person, Study(own, sample_order(own, seed), study.space)


def require_renewable(study: Study, root: str) -> None:
    """Refuse new regions if some runs' signals could not follow."""
    if at_stake := _dropped_with_signals(study, root):
        raise InputError(
            f"{at_stake[0].unfetched} The regions would have to be learnt again, as the settings, the version or their"
            " sample has changed, and the signals of runs that are not fetched could not be renewed. Fetch those, or"
            " use a new OUTPUT. To leave people out and keep the regions, use --participant-label, not --exclude."
        )


def regions_piece(image: str) -> Piece:
    """The piece that a label image belongs to, with the image's path within it as its result."""
    depth = 4 if Path(image).parent.parent.match("tpl-*/cohort-*") else 3
    top, *_ = within = Path(image).parts[-depth:]
    name = f"regions/{top}" if top.startswith("sub-") else STUDY_REGIONS
    return Piece(name, str(Path(*Path(image).parts[:-depth])), "/".join(within))


def regions_identity(image: str) -> list[str]:
    """How signals and states name the regions that they were made with: the image's path in OUTPUT, and its digest."""
    return [regions_piece(image).result, content_digest(image)]


def adopted_key(model: Results, space: str) -> str:
    return fingerprint(space, model.model.regions_file, model.model.regions_digest)


def adopt_regions(model: Results, space: str, receipt: Receipt) -> RegionsRecord:
    """Copy a model's regions."""
    image, name = Path(str(model.regions_file)), Path(str(model.model.regions_file))
    check_space(image, space)
    tables = [Path(beside(str(image), f"{kind}.{form}")) for kind in ("dseg", "labels") for form in ("tsv", "json")]
    optional = sorted(image.parent.glob(f"{stem(image).removesuffix('_dseg')}_stat-dissimilarity_relmat.*"))
    for path in (image, *tables, *optional):
        with reading(path, "a part of the model"):
            content = path.read_bytes()
        write_bytes(receipt.claim(str(name.with_name(path.name))), content)
    atlas = split_name(image.name)[0]["atlas"]
    licence = read_json(model.path(paths.atlas_description(atlas)))["License"]
    return RegionsRecord(str(name), [], {"Name": atlas, "License": licence})


def _dropped_with_signals(study: Study, root: str) -> list[Run]:
    unfetched = {run.name: run for run in study.candidates + study.runs if run.unfetched and not run.problem}
    return [run for run in unfetched.values() if has_signals(root, run)]
