"""One file of ready signals, in the study's order of regions and with a row for every volume."""

from collections import Counter

import numpy as np

from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.columns import first_of_count, is_nuisance
from dfnc_nipype.ingestion.runs import Layout, Run
from dfnc_nipype.io.images import MAX_VOLUMES
from dfnc_nipype.io.matrices import read_matrix
from dfnc_nipype.io.motion import read_motion


def read_ready(run: Run, layout: Layout) -> np.ndarray:
    """Volumes × the regions that the layout keeps."""
    matrix, axis = read_matrix(run.source, layout.mat_variable, run.part), layout.time_axis
    if matrix.time_axis is not None and not layout.axis_is_given:
        axis = matrix.time_axis
    values = _align(matrix.values.T if axis else matrix.values, matrix.names[1 - axis], layout, run)
    if len(values) > MAX_VOLUMES:
        raise InputError(
            f"{run.source}: {len(values):,} volumes are over the limit of {MAX_VOLUMES:,}. Give each run its own file."
        )
    if layout.dropped:
        values = np.ascontiguousarray(values[:, layout.places])
    if run.n_unsteady and run.motion and len(read_motion(run.motion)) == run.n_unsteady + len(values):
        values = np.vstack([np.full((run.n_unsteady, values.shape[1]), np.nan), values])
    return _restore_time(values, run) if run.outliers else values


def _align(values: np.ndarray, names: list[str] | None, layout: Layout, run: Run) -> np.ndarray:
    """By heading wherever both have one. Headings that only count stand for places, unless the study's are numbers."""
    wanted = list(layout.headings)
    if names and names != wanted:
        are_numbers = layout.named and all(map(str.isdecimal, wanted))
        if first_of_count(names) is not None and not are_numbers:
            values = values[:, np.argsort(list(map(int, names)))]
        elif wanted:
            return _by_heading(values, names, wanted, run)
    if values.shape[1] != len(layout.columns):
        raise InputError(
            f"{run.source}: has {values.shape[1]} regions and {len(values)} volumes, where other runs have"
            f" {len(layout.columns)} regions. Use one atlas, and one orientation, for all runs."
        )
    return values


def _by_heading(values: np.ndarray, names: list[str], wanted: list[str], run: Run) -> np.ndarray:
    places = {name.casefold(): place for place, name in enumerate(names)}
    if len(places) < len(names):
        raise InputError(
            f"{run.source}: two regions are called {Counter(names).most_common(1)[0][0]}. Give each its own name."
        )
    if foreign := [name for name in places.keys() - set(map(str.casefold, wanted)) if not is_nuisance(name)]:
        raise InputError(
            f"{run.source}: has the region {names[places[min(foreign)]]}, which other runs lack. Use one atlas for all"
            " runs."
        )
    padded = np.column_stack([values, np.full(len(values), np.nan)])
    return padded[:, [places.get(name.casefold(), -1) for name in wanted]]


def _restore_time(values: np.ndarray, run: Run) -> np.ndarray:
    """Put back, as NaN, the volumes that XCP-D deleted or interpolated."""
    kept = read_motion(str(run.outliers)) == 0
    if len(values) not in (len(kept), kept.sum()):
        raise InputError(
            f"{run.source}: has {len(values)} rows, but {run.outliers} keeps {kept.sum()} of {len(kept)} volumes. Use"
            " files of one XCP-D run."
        )
    restored = np.full((len(kept), values.shape[1]), np.nan)
    restored[kept] = values[kept] if len(values) == len(kept) else values
    return restored
