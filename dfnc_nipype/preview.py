"""``--dry-run``: what can be said of an analysis before it starts."""

from dfnc_nipype.engine.preflight import check_study, find_study
from dfnc_nipype.settings import Settings


def preview(settings: Settings, level: str) -> None:
    study = find_study(settings)
    usable = [run for run in study.runs if run.problem is None]
    for run in study.runs:
        if run.problem:
            print(f"leave out  {run.name}  {run.problem}")
        elif run.unfetched:
            print(f"analyse    {run.name}  only if OUTPUT has its signals: {run.unfetched}")
        else:
            print(f"analyse    {run.name}  TR {run.tr:g} s  {run.source}" + (f" ({run.part})" if run.part else ""))
    for path, reason in study.unused.items():
        print(f"not used   {path}  {reason}")
    where = f"in {study.space}"
    if study.layout:
        axis = ("rows", "columns")[study.layout.time_axis]
        where = f"of {len(study.layout.names)} regions, with volumes in {axis}"
    n_people = len({run.participant for run in usable})
    print(f"{len(usable)} runs of {n_people} people {where}; {len(study.runs) - len(usable)} left out.")
    print("The runs were not all read: more may be left out for motion, length or coverage.")
    check_study(study, settings, level)

    from dfnc_nipype.scheduling import Scheduler  # Nipype is slow to import

    scheduler = Scheduler(settings, verbose=False)
    scheduler.check(study, level)
    for note in scheduler.rehearse(study, level):
        print(note)
