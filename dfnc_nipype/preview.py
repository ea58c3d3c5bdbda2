"""What can be said of an analysis before it starts: ``--dry-run``, and the check of the design."""

from dfnc_nipype.io.runs import Study
from dfnc_nipype.io.study import find_study, nothing_usable
from dfnc_nipype.settings import Settings


def preview(settings: Settings, level: str) -> None:
    study = find_study(settings)
    usable = [run for run in study.runs if run.problem is None]
    for run in study.runs:
        if run.problem:
            print(f"leave out  {run.name}  {run.problem}")
        else:
            print(f"analyse    {run.name}  TR {run.tr:g} s  {run.source}")
    where = f"in {study.space}"
    if study.layout:
        axis = ("rows", "columns")[study.layout["time_axis"]]
        where = f"of {len(study.layout['names'])} regions, with volumes in {axis}"
    n_people = len({run.participant for run in usable})
    print(f"{len(usable)} runs of {n_people} people {where}; {len(study.runs) - len(usable)} left out.")
    print("The runs were not all read: more may be left out for motion, length or coverage.")
    check_study(study, settings, level)


def check_study(study: Study, settings: Settings, level: str) -> None:
    """Refuse a group analysis with no usable run, or with a design that cannot answer."""
    if level != "group":
        return
    if all(run.problem for run in study.runs):
        raise nothing_usable([str(run.problem) for run in study.runs])
    if settings.contrast:
        import pandas as pd

        from dfnc_nipype.io.design import plan_test

        plan_test(settings, pd.DataFrame([run.columns for run in study.runs if run.problem is None]))
