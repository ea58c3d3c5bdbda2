"""The layout of a study's ready signals: which axis is time, and which regions they have."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.orientation import time_axis
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io.files import read_json
from dfnc_nipype.io.label_tables import read_nodes
from dfnc_nipype.io.matrices import Matrix, read_matrix
from dfnc_nipype.settings import MAX_REGIONS, Settings
from dfnc_nipype.signals.confounds import read_motion

N_EXAMINED = 12


def settle_layout(candidates: list[Run], settings: Settings) -> dict[str, Any]:
    """Which axis is time, and the regions that most files have."""
    examined: list[tuple[Run, Matrix]] = []
    for run in candidates:
        if len(examined) < N_EXAMINED:
            with suppress(InputError):  # reported when the run itself is read
                examined.append((run, read_matrix(run.source, settings.mat_variable)))
    if not examined:
        return {"time_axis": 0, "names": [], "named": False}
    axis = _settle_axis(examined, settings)
    layouts = Counter(
        (matrix.values.shape[1 - axis], frozenset(matrix.names[1 - axis] or ())) for _, matrix in examined
    )
    n_regions, common = layouts.most_common(1)[0][0]
    if n_regions > MAX_REGIONS:
        raise InputError(
            f"{examined[0][0].source}: {n_regions:,} regions are over the limit of {MAX_REGIONS:,}. Use a coarser"
            " atlas, or check --time-axis."
        )
    names = [f"region_{number}" for number in range(1, n_regions + 1)]
    if common:
        orders = [
            tuple(own)
            for _, matrix in sorted(examined, key=lambda pair: pair[0].name)
            if set(own := matrix.names[1 - axis] or ()) == common
        ]
        names = list(Counter(orders).most_common(1)[0][0])
    return {"time_axis": axis, "names": names, "named": bool(common)}


def recall_layout(unfetched: Iterable[Run], settings: Settings) -> dict[str, Any] | None:
    """The layout under which a run was read before its content was dropped, unless another is asked for."""
    for run in unfetched:
        record = Receipt(settings.output_dir, f"signals/{run.name}").stored() or {}
        if (layout := record.get("layout")) and settings.time_axis in (
            "auto",
            ("rows", "columns")[layout["time_axis"]],
        ):
            with suppress(InputError):
                sidecar = read_json(Path(settings.output_dir, record["path"]).with_suffix(".json"))
                return layout | {"names": sidecar["Columns"]}
    return None


def _settle_axis(examined: list[tuple[Run, Matrix]], settings: Settings) -> int:
    if settings.time_axis != "auto":
        return int(settings.time_axis == "columns")
    if declared := Counter(matrix.time_axis for _, matrix in examined if matrix.time_axis is not None):
        return declared.most_common(1)[0][0]
    run, matrix = examined[0]
    shape, hints = matrix.values.shape, []
    if settings.nodes and shape.count(n_nodes := len(read_nodes(settings.nodes))) == 1:
        hints.append(1 - shape.index(n_nodes))
    with suppress(InputError):
        if run.motion and shape.count(n_volumes := len(read_motion(run.motion))) == 1:
            hints.append(shape.index(n_volumes))
    shortest = int(max(settings.window, settings.min_time) / (run.tr or 1))
    axis = time_axis([matrix.values for _, matrix in examined], hints, shortest)
    if axis is None:
        raise InputError(
            f"{run.source}: the evidence does not settle the orientation of this {shape[0]} × {shape[1]} matrix. Pass "
            "--time-axis rows if each row is a volume, or --time-axis columns if each row is a region (transposed)."
        )
    return axis
