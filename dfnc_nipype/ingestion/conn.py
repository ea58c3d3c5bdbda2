"""CONN's ROI_Subject*.mat. Condition000 has all of a person's denoised sessions end to end."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.programs import CONN
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io.files import is_unfetched
from dfnc_nipype.io.matrices import Part, read_matrix
from dfnc_nipype.io.variables import read_variables

_RAW = "CONN's _Session files are not denoised. Its results/preprocessing/*_Condition000.mat are."
_UNKNOWN_JOINS = "CONN joins sessions end to end, and no _Condition000.mat says where. Each file was taken as one run."


def conn_runs(runs: Sequence[Run]) -> tuple[list[Run], dict[str, str]]:
    """A run for each session; and the files that hold the same volumes again, with the reason."""
    kinds = {run.source: (match[2], int(match[3])) for run in runs if (match := CONN.search(run.source))}
    unused = {}
    if ("Condition", 0) in kinds.values():
        whole = {run.participant for run in runs if kinds.get(run.source) == ("Condition", 0)}
        others = (run for run in runs if run.participant in whole and kinds.get(run.source) != ("Condition", 0))
        unused = {run.source: "CONN's _Condition000.mat holds the same volumes" for run in others}
    conditions = {kind for path, kind in kinds.items() if path not in unused and kind[0] == "Condition"}
    found = []
    for run in (run for run in runs if run.source not in unused):
        kind, number = kinds.get(run.source, ("", 0))
        if kind == "Condition":
            named = replace(run, entities={"task": f"{number:03d}"} | run.entities) if len(conditions) > 1 else run
            found += _sessions(named)
        else:
            found.append(replace(run, warnings=(_RAW,) if kind else ()))
    return found, unused


def _sessions(run: Run) -> list[Run]:
    whole = CONN.sub(r"ROI_Subject\1_Condition000.mat", run.source)
    if is_unfetched(run.source):
        raise InputError(f"{run.source}: its content is not fetched, and it says which runs there are. Fetch it.")
    try:
        sessions = read_variables(whole, None).others.get("data_sessions") if os.path.exists(whole) else None
        if sessions is None:
            return [replace(run, warnings=() if whole == run.source else (_UNKNOWN_JOINS,))]
        sessions, values = sessions.ravel(), read_matrix(run.source).values
        if len(values) != len(sessions):
            raise InputError(
                f"{run.source}: has {len(values)} of the person's {len(sessions)} volumes, joined at places that it"
                " does not give. Pass --timeseries 'ROI_Subject*_Condition000.mat', and choose by --session-label."
            )
    except InputError as error:
        return [replace(run, problem=error.message)]
    edges = [0, *(np.flatnonzero(np.diff(sessions)) + 1).tolist(), len(sessions)]
    return [
        replace(
            run,
            entities=run.entities | {"run" if "ses" in run.entities else "ses": str(int(sessions[start]))},
            part=Part(variable="data", stretch=(0, start, stop), n_bytes=values.nbytes),
        )
        for start, stop in zip(edges, edges[1:], strict=False)
        if not np.isnan(values[start:stop]).all()  # a session that the condition does not span
    ]
