"""The layout of a study's ready signals: which axis is time, and which regions they have."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.columns import first_of_count, numbered_regions
from dfnc_nipype.ingestion.orientation import time_axis
from dfnc_nipype.ingestion.runs import Layout, Run
from dfnc_nipype.io.matrices import read_matrix
from dfnc_nipype.io.motion import read_motion
from dfnc_nipype.io.node_tables import read_nodes
from dfnc_nipype.io.text_matrices import Matrix

N_EXAMINED = 12


def settle_layout(
    candidates: Sequence[Run],
    given_axis: str,
    mat_variable: str | None,
    nodes: str | None = None,
    least_seconds: float = 0.0,
    presume_rows: bool = False,
) -> Layout:
    """Which axis is time, and the regions that most files have.

    ``least_seconds`` is how long a run must be. With ``presume_rows``, a tall matrix needs no evidence for it.
    """
    examined: list[tuple[Run, Matrix]] = []
    for run in candidates:
        if len(examined) < N_EXAMINED:
            with suppress(InputError):  # reported when the run itself is read
                examined.append((run, read_matrix(run.source, mat_variable, run.part)))
    if not examined:
        return Layout(0, (), False, mat_variable=mat_variable)
    if given_axis == "auto":
        axis = _settle_axis(examined, nodes, least_seconds, presume_rows)
    else:
        axis = int(given_axis == "columns")
    n_columns = Counter(matrix.values.shape[1 - axis] for _, matrix in examined).most_common(1)[0][0]
    headed = [
        tuple(own)
        for _, matrix in sorted(examined, key=lambda pair: pair[0].name)
        if len(own := matrix.names[1 - axis] or ()) == n_columns
    ]
    # Headings beat position, and words beat a count.
    headed = [own for own in headed if first_of_count(own) is None] or headed
    layout = Layout(axis, numbered_regions(n_columns), False, given_axis != "auto", mat_variable)
    if not headed:
        return layout
    common = Counter(map(frozenset, headed)).most_common(1)[0][0]
    order = Counter(own for own in headed if set(own) == common).most_common(1)[0][0]
    if (first := first_of_count(order)) is not None:
        return replace(layout, counted_from=first)
    return replace(layout, columns=order, named=True)


def _settle_axis(
    examined: list[tuple[Run, Matrix]], nodes: str | None, least_seconds: float, presume_rows: bool
) -> int:
    if declared := Counter(matrix.time_axis for _, matrix in examined if matrix.time_axis is not None):
        return declared.most_common(1)[0][0]
    run, matrix = examined[0]
    shape, hints = matrix.values.shape, []
    rows = read_nodes(nodes) if nodes else []
    if shape.count(n_nodes := len(rows)) == 1 and all(row.get("index", 0) <= n_nodes for row in rows):
        hints.append(1 - shape.index(n_nodes))
    with suppress(InputError):
        if run.motion and shape.count(n_volumes := len(read_motion(run.motion))) == 1:
            hints.append(shape.index(n_volumes))
    shortest = int(least_seconds / (run.tr or 1))
    axis = time_axis([matrix.values for _, matrix in examined], hints, shortest)
    if axis is None and presume_rows and shape[0] > shape[1]:
        return 0
    if axis is None:
        raise InputError(
            f"{run.source}: the evidence does not settle the orientation of this {shape[0]} × {shape[1]} matrix. Pass "
            "--time-axis rows if each row is a volume, or --time-axis columns if each row is a region (transposed)."
        )
    return axis
