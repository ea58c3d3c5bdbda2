"""A user's own time series as runs of a cohort, taken as they are."""

import os

import numpy as np

from dfnc_nipype.connectivity.base import Connectivity
from dfnc_nipype.connectivity.cohort import Member, number_people
from dfnc_nipype.errors import InputError, reworded
from dfnc_nipype.ingestion.runs import Study
from dfnc_nipype.io.files import blame, under, write_array
from dfnc_nipype.io.identity import content_digest
from dfnc_nipype.signals.ready import read_ready
from dfnc_nipype.signals.records import StoredMatrix


def given_members(study: Study, connectivity: Connectivity, columns: list[int], folder: str) -> list[Member]:
    """Each file is checked, and copied to ``folder`` with these of its regions. None is left out."""
    if study.layout is None:
        raise InputError("Give the runs as timeseries_files.")
    members, people = [], number_people([run.identifiers for run in study.runs])
    for number, run in enumerate(study.runs):
        signals, tr = read_ready(run, study.layout)[:, columns], float(run.tr or 0)
        observed = ~np.isnan(signals).all(axis=1)
        with blame(run.source), reworded({" Raise --fd-thresh.": ""}):
            connectivity.count(observed, tr)
            if not (n_frames := len(connectivity.frames(signals, tr).kept)):
                raise InputError("a region is constant in every window. Remove that region.")
        path = os.path.join("signals", f"{run.name}.npy")
        stored = StoredMatrix(path, content_digest(write_array(under(folder)(path), signals)))
        members.append(
            Member(
                name=run.name,
                prefix=run.prefix,
                identifiers=run.identifiers,
                person=people[number],
                number=number,
                root=folder,
                signals=stored,
                tr=tr,
                n_volumes=len(signals),
                n_censored=int((~observed).sum()),
                n_frames=n_frames,
            )
        )
    return members
