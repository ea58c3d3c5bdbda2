"""Finding a command's runs, and what can be refused before any long work and before OUTPUT is touched."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dfnc_nipype.engine.run_inputs import recall_layout, with_known_length
from dfnc_nipype.engine.workspace import check_output
from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.options import FindOptions
from dfnc_nipype.ingestion.runs import Run, Study, nothing_usable
from dfnc_nipype.ingestion.study import find_runs
from dfnc_nipype.io.files import blame
from dfnc_nipype.io.spaces import check_space
from dfnc_nipype.settings import Settings, chosen_connectivity
from dfnc_nipype.signals.options import CleaningOptions

if TYPE_CHECKING:
    import pandas as pd

# The command asks this module whether anything is to be done, so what is slow to import is imported late.
_MAX_TRIED = 200


def find_study(settings: Settings) -> Study:
    """The runs under INPUT."""
    check_settings(settings)
    options = replace(settings.options(FindOptions), atlas=regions_source(settings))
    return find_runs(options, partial(recall_layout, settings.output_dir, options))


def regions_source(settings: Settings) -> str:
    """The name of what defines the regions, which may tell their space."""
    if settings.model and settings.uses_atlas:
        from dfnc_nipype.results import load_results

        return load_results(settings.model).regions_file or settings.atlas
    return settings.template or settings.atlas


def check_settings(settings: Settings) -> None:
    check_output(settings)
    if settings.model:
        from dfnc_nipype.engine.model import check_model

        check_model(settings)


def check_study(study: Study, settings: Settings, level: str) -> None:
    """Refuse a study with no usable run, with regions that it cannot have, or with a design that cannot answer."""
    if not study.layout:
        _check_regions(study, settings)
    if level == "group" or not settings.participant_label:  # an array job may have no usable run
        _require_a_run(study, settings, level)
    if level == "group" and settings.harmonise:
        from dfnc_nipype.engine.harmonisation import plan_for_runs

        plan_for_runs(settings, _identifiers(study))
    if level == "group" and settings.contrast:
        from dfnc_nipype.statistics.design import plan_tests
        from dfnc_nipype.statistics.options import ContrastOptions
        from dfnc_nipype.statistics.sites import read_sites

        runs = _identifiers(study)
        plan_tests(options := settings.options(ContrastOptions), runs)
        if settings.adjust:
            read_sites(options, runs)


def _identifiers(study: Study) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame([run.identifiers for run in study.runs if run.problem is None])


def _check_regions(study: Study, settings: Settings) -> None:
    """This also downloads an atlas that needs it, before any job starts on a node that may be offline."""
    from dfnc_nipype.regions.atlases import atlas_files, load_atlas
    from dfnc_nipype.regions.options import BUILT_IN_ATLASES
    from dfnc_nipype.regions.templates import load_template

    if settings.template:
        load_template(settings.template, study.space, settings.atlas_labels)
    elif settings.model:
        check_space(Path(regions_source(settings)), study.space)
    elif settings.atlas in BUILT_IN_ATLASES:
        atlas_files(settings.atlas, study.space, settings.atlas_labels)
    else:
        load_atlas(settings.atlas, study.space, settings.atlas_labels)


def _require_a_run(study: Study, settings: Settings, level: str) -> None:
    """A mistaken setting fails in every run, which headers and confounds are enough to show."""
    problems, n_tried = [], 0
    for run in study.runs:
        if run.problem:
            problems.append(run.problem)
            continue
        if run.unfetched or (n_tried := n_tried + 1) > _MAX_TRIED:
            return
        try:
            return _try_run(run, study, settings, level)
        except InputError as error:
            problems.append(error.message)
    raise nothing_usable(problems)


def _try_run(run: Run, study: Study, settings: Settings, level: str) -> None:
    from dfnc_nipype.signals.extraction import plan_image
    from dfnc_nipype.signals.runs import clean_ready

    options = settings.options(CleaningOptions)
    if study.layout:
        cleaning = clean_ready(run, study.layout, options).cleaning
    else:
        cleaning = plan_image(with_known_length(settings.output_dir, run), options)
    if level == "group":
        with blame(run.source):
            chosen_connectivity(settings.resolved()).count(cleaning.kept, cleaning.tr)
