"""Writing what is measured on the states, streamed over the cohort."""

import json
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from dfnc_nipype.connectivity.base import Connectivity, Timing
from dfnc_nipype.connectivity.cohort import Member
from dfnc_nipype.core.kmeans import cluster_means
from dfnc_nipype.io import paths
from dfnc_nipype.io.columns import describe
from dfnc_nipype.io.files import Place, array_writer, write_bytes
from dfnc_nipype.io.names import RUN_ENTITIES
from dfnc_nipype.io.output_tables import write_table
from dfnc_nipype.measures.cohort import DYNAMICS_COLUMNS, CohortTotals
from dfnc_nipype.measures.kinds import descriptions, state_measures
from dfnc_nipype.measures.runs import RunResult
from dfnc_nipype.measures.sequences import count_steps, tally_runs

_COLUMNS = {
    "onset": "Start of the window's box, in seconds from the run's first volume.",
    "duration": "Length of the window's box, in seconds.",
    "distance_ratio": "Mean over windows of the summed distance to the other states over the distance to the own.",
    "n_windows": "Windows kept.",
    "n_dropped": "Windows dropped, for censoring or for a constant region.",
    "n_runs": "Runs used.",
    "n_volumes": "Volumes acquired.",
    "n_censored": "Volumes censored: for motion, or as dummy volumes, blank or frozen ones, or spikes.",
    "repetition_time": "Seconds between volumes.",
    "degrees_of_freedom": "Independent values left in a signal after filtering and regression.",
}
_SEQUENCE_SIDECAR = json.dumps(
    {name: {"Description": describe(name, _COLUMNS)} for name in ("onset", "duration", "state")}, indent=2
).encode()

Measured = tuple[Member, RunResult]


def write_measures(
    place: Place,
    runs: Sequence[Member],
    results: Iterable[RunResult],
    connectivity: Connectivity,
    centres: np.ndarray,
    n_regions: int,
) -> CohortTotals:
    """Each run's sequence; measures and connectivity for runs and for people; and the cohort's dynamics."""
    n_states, totals = len(centres), CohortTotals(centres, connectivity.features.are_edges)
    by_state, static = (n_states, connectivity.features.count(n_regions)), (n_regions * (n_regions - 1) // 2,)
    n_runs, n_people = len(runs), runs[-1].person + 1
    arrays = {
        "run_state_connectivity": ((n_runs, *by_state), np.float32),
        "run_static_connectivity": ((n_runs, *static), np.float32),
        "participant_state_connectivity": ((n_people, *by_state), np.float32),
        "participant_static_connectivity": ((n_people, *static), np.float32),
        "run_transition_counts": ((n_runs, n_states, n_states + 2), np.int32),
        "run_settled_connectivity": ((n_runs, *by_state), np.float32),
        "run_settled_counts": ((n_runs, n_states), np.int32),
    }
    run_rows, person_rows = [], []
    with ExitStack() as stack:
        append = {
            name: stack.enter_context(array_writer(place(paths.in_group(f"{name}.npy")), shape, dtype))
            for name, (shape, dtype) in arrays.items()
        }

        def pool(unit: str, own: list[Measured], steps: np.ndarray) -> dict[str, Any]:
            """Write the connectivity of some runs together, and return their measures."""
            trs = np.array([run.tr for run, _ in own])
            tally = tally_runs(steps, trs, np.array([len(result.labels) for _, result in own]))
            seconds = trs * steps.sum(axis=(1, 2))
            shares = seconds / max(seconds.sum(), 1e-30)
            sums = np.sum([result.sums * run.tr for run, result in own], axis=0)
            append[f"{unit}_state_connectivity"](cluster_means(sums, tally.seconds, np.nan))
            append[f"{unit}_static_connectivity"](shares @ [result.static for _, result in own])
            return state_measures(tally) | _quality(own, shares)

        for _, grouped in groupby(zip(runs, results, strict=True), key=lambda pair: pair[0].person):
            totals.add(own := list(grouped))
            steps = np.array([count_steps(result.labels, n_states) for _, result in own])
            append["run_transition_counts"](steps)
            for (run, result), run_steps in zip(own, steps, strict=True):
                _write_sequence(place, run, result.labels, connectivity.timing(run.n_volumes, run.tr))
                append["run_settled_connectivity"](cluster_means(result.settled_sums, result.settled_counts, np.nan))
                append["run_settled_counts"](result.settled_counts)
                acquisition = {"repetition_time": run.tr, "degrees_of_freedom": run.degrees_of_freedom}
                run_rows.append(run.identifiers | pool("run", [(run, result)], run_steps[None]) | acquisition)
            person = {"participant_id": own[0][0].identifiers["participant_id"]}
            person_rows.append(person | pool("participant", own, steps) | {"n_runs": len(own)})
    columns = _COLUMNS | descriptions()
    for name, rows in (("metrics", run_rows), ("participant_metrics", person_rows)):
        table = pd.DataFrame(rows)
        rows.clear()
        first = [column for column in ("participant_id", *RUN_ENTITIES.values()) if column in table]
        write_table(place, paths.in_group(name), table[[*first, *table.columns.drop(first)]], columns)
    write_table(place, paths.in_group("dynamics"), totals.dynamics(), DYNAMICS_COLUMNS)
    return totals


def _quality(own: list[Measured], shares: np.ndarray) -> dict[str, Any]:
    n_kept = sum(int((result.labels >= 0).sum()) for _, result in own)
    motion = [run.mean_fd for run, _ in own if run.mean_fd is not None]
    return {
        "distance_ratio": float(shares @ [result.distance_ratio for _, result in own]),
        "inertia": sum(result.inertia for _, result in own) / (n_kept or np.nan),
        "n_windows": n_kept,
        "n_dropped": sum(len(result.labels) for _, result in own) - n_kept,
        "n_volumes": sum(run.n_volumes for run, _ in own),
        "n_censored": sum(run.n_censored for run, _ in own),
        "mean_fd": sum(motion) / len(motion) if motion else np.nan,
    }


def _write_sequence(place: Place, run: Member, labels: np.ndarray, timing: Timing) -> None:
    ends = np.array([f"{state}\n" for state in range(1, labels.max() + 2)] + ["n/a\n"], object)
    text = "onset\tduration\tstate\n" + "".join((_row_starts(timing, run.tr) + ends[labels]).tolist())
    write_bytes(place(f"{run.prefix}{paths.SEQUENCE}.json"), _SEQUENCE_SIDECAR)
    write_bytes(place(f"{run.prefix}{paths.SEQUENCE}.tsv"), text.encode())


@lru_cache(maxsize=64)
def _row_starts(timing: Timing, tr: float) -> np.ndarray:
    volumes = range(timing.first, timing.first + timing.n_frames)
    return np.array([f"{volume * tr:.10g}\t{timing.width * tr:.10g}\t" for volume in volumes], object)
