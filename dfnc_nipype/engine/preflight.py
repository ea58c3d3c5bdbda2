"""What can be refused before any long work, and before OUTPUT is touched."""

from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.runs import Run, Study
from dfnc_nipype.ingestion.study import nothing_usable
from dfnc_nipype.settings import Settings

_MAX_TRIED = 200


def check_study(study: Study, settings: Settings, level: str) -> None:
    """Refuse a study with no usable run, or with a design that cannot answer."""
    if level == "group" or not settings.participant_label:  # an array job may have no usable run
        _require_a_run(study, settings, level)
    if level == "group" and settings.contrast:
        import pandas as pd

        from dfnc_nipype.statistics.design import plan_test
        from dfnc_nipype.statistics.sites import read_sites

        runs = pd.DataFrame([run.columns for run in study.runs if run.problem is None])
        plan_test(settings, runs)
        if settings.adjust:
            read_sites(settings, runs)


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
            problems.append(str(error))
    raise nothing_usable(problems)


def _try_run(run: Run, study: Study, settings: Settings, level: str) -> None:
    from dfnc_nipype.connectivity.cohort import count_windows
    from dfnc_nipype.signals.extraction import extract_ready, plan_image

    cleaning = extract_ready(run, study.layout, settings).cleaning if settings.timeseries else plan_image(run, settings)
    if level == "group":
        count_windows(run.source, cleaning.kept, cleaning.tr, settings)
