"""The planning that a graph's first jobs do, with nothing written to OUTPUT, so as to refuse what they would."""

import os
from contextlib import suppress
from tempfile import TemporaryDirectory

from dfnc_nipype.core.words import count
from dfnc_nipype.engine.earlier_regions import STUDY_REGIONS
from dfnc_nipype.engine.learning_plan import plan_learning
from dfnc_nipype.engine.model import model_columns
from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.engine.region_store import adopted_key, person_studies, regions_key, require_renewable, settle_sample
from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.runs import Study, nothing_usable
from dfnc_nipype.io.files import blame, under
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.io.images import Series, read_grid
from dfnc_nipype.io.node_tables import read_nodes
from dfnc_nipype.regions.account import regions_account
from dfnc_nipype.regions.atlases import load_atlas
from dfnc_nipype.regions.learning import assemble_regions
from dfnc_nipype.regions.nodes import Nodes, component_nodes, ready_nodes, region_nodes
from dfnc_nipype.regions.options import ComponentOptions, RegionOptions
from dfnc_nipype.regions.parcellation import write_regions
from dfnc_nipype.regions.scaffold import build_scaffold
from dfnc_nipype.results import load_results
from dfnc_nipype.settings import Settings


def rehearse(study: Study, settings: Settings, level: str) -> list[str]:
    """Of a study that passed the preflight. Returns what can be said of its regions."""
    nodes = None
    notes: list[str] = []
    if study.layout:
        nodes = ready_nodes(study.layout) if study.layout.names else None
    elif not settings.uses_atlas:
        components = settings.options(ComponentOptions)
        nodes = component_nodes(components, study.space)
        if level != "parcellation":
            _require_a_fit(study, read_grid(components.template), components.smoothing)
    elif settings.model:
        nodes = _model_regions(study, settings, level)
    elif settings.per_person:
        _person_regions(study, settings)
    else:
        nodes, notes = _study_regions(study, settings)

    if level == "group" or (study.layout and level == "participant"):
        if nodes:
            nodes = nodes.completed(settings.nodes)
        elif settings.nodes:  # the regions are yet to be learnt
            read_nodes(settings.nodes)
    if level == "group" and nodes and settings.model:
        model_columns(settings.model, load_results(settings.model).model, nodes, own_regions=not study.layout)
    return notes


def _study_regions(study: Study, settings: Settings) -> tuple[Nodes | None, list[str]]:
    options, receipt = settings.options(RegionOptions), Receipt(settings.output_dir, STUDY_REGIONS)
    sample = settle_sample(study, options, receipt)
    if record := receipt.result(*regions_key(sample, study.space, options)):
        image = os.path.join(receipt.root, record["image"])
        return region_nodes(image), [regions_account(image)]
    scaffold = build_scaffold(sample, load_atlas(options.atlas, study.space, options.atlas_labels), options)
    whole = assemble_regions(scaffold, sample, options, {}, {})  # of which there may be too many already
    warnings = [f"Warning: {warning}" for warning in whole.warnings]
    if options.splits:
        plan_learning(scaffold, sample, settings)
        note = (
            f"HDBSCAN would split the {count(len(whole.table), 'label')} of the atlas {scaffold.atlas.name} that the"
            " runs cover; --regions atlas keeps them whole."
        )
        return None, [*warnings, note]
    with TemporaryDirectory() as folder:
        image = os.path.join(folder, write_regions(under(folder), whole, scaffold.atlas.name, study.space))
        return region_nodes(image), [*warnings, regions_account(image)]


def _model_regions(study: Study, settings: Settings, level: str) -> Nodes:
    results = load_results(str(settings.model))
    if not Receipt(settings.output_dir, STUDY_REGIONS).result(adopted_key(results, study.space)):
        require_renewable(study, settings.output_dir)
    if level != "parcellation":
        _require_a_fit(study, read_grid(str(results.regions_file)), 0.0)
    return region_nodes(str(results.regions_file))


def _person_regions(study: Study, settings: Settings) -> None:
    """One person who can have regions is enough; and an array job may have none."""
    options, problems = settings.options(RegionOptions), []
    atlas = load_atlas(options.atlas, study.space, options.atlas_labels)
    for person, own in person_studies(study, options.random_seed):
        receipt = Receipt(settings.output_dir, f"regions/sub-{person}")
        try:
            sample = settle_sample(own, options, receipt)
            if not receipt.result(*regions_key(sample, study.space, options)):
                build_scaffold(sample, atlas, options)
            return
        except InputError as error:
            problems.append(error.message)
    if not settings.participant_label:
        raise nothing_usable(problems)


def _require_a_fit(study: Study, grid: Grid, fwhm: float) -> None:
    """Of the first run that can be opened: all are of one kind."""
    for run in study.runs:
        series = None
        with suppress(InputError):
            series = None if run.problem else Series(run.source)
        if series:
            with blame(run.source):
                grid.require_compatible(series.grid)
                return series.grid.require_smoothable(fwhm)
