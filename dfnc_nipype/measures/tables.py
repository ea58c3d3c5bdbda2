"""Writing the states and what is measured on them, streamed over the cohort."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dfnc_nipype.connectivity.windows import window_width
from dfnc_nipype.core.edges import edges_to_matrix
from dfnc_nipype.core.kmeans import cluster_means
from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.ingestion.runs import RUN_ENTITIES
from dfnc_nipype.io.columns import describe
from dfnc_nipype.io.files import array_writer, write_array, write_bytes, write_json
from dfnc_nipype.io.output_tables import write_matrix, write_table
from dfnc_nipype.measures.sequences import count_steps, state_measures, tally_runs
from dfnc_nipype.states.elbow import find_elbow

_STATES_SIDECAR = json.dumps(
    {name: {"Description": describe(name)} for name in ("onset", "duration", "state")}, indent=2
).encode()


class RunResult(NamedTuple):
    run: dict[str, Any]  # its record in the cohort
    states: np.ndarray
    sums: np.ndarray
    settled_sums: np.ndarray
    settled_counts: np.ndarray
    static: np.ndarray
    inertia: float
    distance_ratio: float


def write_cohort(receipt: Receipt, cohort: dict[str, Any]) -> None:
    write_table(receipt, "group/nodes", pd.DataFrame(cohort["nodes"]))
    write_table(receipt, "group/coverage", pd.DataFrame(cohort["coverage"]))
    excluded = pd.DataFrame(cohort["excluded"])
    entities = [name for name in RUN_ENTITIES.values() if name in excluded]
    write_table(
        receipt, "group/excluded", excluded.reindex(columns=["participant_id", *entities, "source", "region", "reason"])
    )


def write_fit(receipt: Receipt, cohort: dict[str, Any], fit: dict[str, Any], centres: np.ndarray) -> None:
    """The states, in their final order, and how they were chosen."""
    write_array(receipt.claim("group/centroids.npy"), centres)
    names = [node["name"] for node in cohort["nodes"]]
    for state, edges in enumerate(centres, 1):
        text = "Fisher z with this region; 0 on the diagonal."
        write_matrix(receipt, f"group/state-{state}_relmat", edges_to_matrix(edges, 0), names, {}, text, labelled=True)
    model = cohort["model"] | {"n_states": len(centres), "warnings": cohort["warnings"], "fit": cohort["fit"]}
    if curve := fit["inertia_curve"]:
        elbow = find_elbow(np.array(curve))
        model["elbow"] = {"n_states": elbow.n_states, "clear": elbow.clear}
        write_table(
            receipt,
            "group/elbow",
            pd.DataFrame({"k": range(1, len(curve) + 1), "inertia": curve, "sharpness": elbow.sharpness}),
        )
    if order := fit["checks"].get("order"):
        write_table(receipt, "group/max_order", pd.DataFrame(order))
    write_json(receipt.claim("group/model.json"), model)


def write_measures(
    receipt: Receipt, results: Iterable[RunResult], runs: list[dict[str, Any]], shape: tuple[int, ...], window: float
) -> None:
    """Each run's states; and measures and connectivity for runs and for people. ``shape`` is that of the centroids."""
    counts = {"run": len(runs), "participant": runs[-1]["person"] + 1}
    rows: dict[str, list[dict[str, Any]]] = {unit: [] for unit in counts}
    with ExitStack() as stack:
        writers = {
            (unit, kind): stack.enter_context(
                array_writer(receipt.claim(f"group/{unit}_{kind}_connectivity.npy"), (count, *own))
            )
            for unit, count in counts.items()
            for kind, own in (("state", shape), ("static", shape[1:]))
        }
        steps_path = receipt.claim("group/run_transition_counts.npy")
        write_steps = stack.enter_context(array_writer(steps_path, (len(runs), shape[0], shape[0] + 2), np.int32))
        settled_path = receipt.claim("group/run_settled_connectivity.npy")
        write_settled = stack.enter_context(array_writer(settled_path, (len(runs), *shape)))
        counts_path = receipt.claim("group/run_settled_counts.npy")
        write_counts = stack.enter_context(array_writer(counts_path, (len(runs), shape[0]), np.int32))
        for unit, group, columns in _units(results):
            steps = np.array([count_steps(one.states, shape[0]) for one in group])
            if unit == "run":
                _write_sequence(receipt, group[0], window)
                write_steps(steps)
                write_settled(cluster_means(group[0].settled_sums, group[0].settled_counts, np.nan))
                write_counts(group[0].settled_counts)
            trs = np.array([one.run["tr"] for one in group])
            total = tally_runs(steps, trs, np.array([len(one.states) for one in group]))
            seconds = trs * steps.sum(axis=(1, 2))
            shares = seconds / max(seconds.sum(), 1e-30)
            rows[unit].append(columns | state_measures(total) | _quality(group, shares))
            writers[unit, "state"](
                cluster_means(np.sum([one.sums * one.run["tr"] for one in group], axis=0), total.seconds, np.nan)
            )
            writers[unit, "static"](shares @ [one.static for one in group])
    for unit, name in (("run", "metrics"), ("participant", "participant_metrics")):
        table = pd.DataFrame(rows.pop(unit))
        first = [column for column in ("participant_id", *RUN_ENTITIES.values()) if column in table]
        last = [column for column in ("n_runs", "repetition_time", "degrees_of_freedom") if column in table]
        write_table(receipt, f"group/{name}", table[[*first, *table.columns.drop(first + last), *last]])


def _units(results: Iterable[RunResult]) -> Iterator[tuple[str, list[RunResult], dict[str, Any]]]:
    for _, grouped in groupby(results, key=lambda result: result.run["person"]):
        person = list(grouped)
        for one in person:
            yield (
                "run",
                [one],
                one.run["columns"]
                | {"repetition_time": one.run["tr"], "degrees_of_freedom": one.run["degrees_of_freedom"]},
            )
        yield (
            "participant",
            person,
            {"participant_id": person[0].run["columns"]["participant_id"], "n_runs": len(person)},
        )


def _quality(group: list[RunResult], shares: np.ndarray) -> dict[str, Any]:
    n_windows = [int((one.states >= 0).sum()) for one in group]
    motion = [one.run["mean_fd"] for one in group if one.run["mean_fd"] is not None]
    return {
        "distance_ratio": float(shares @ [one.distance_ratio for one in group]),
        "inertia": sum(one.inertia for one in group) / (sum(n_windows) or np.nan),
        "n_windows": sum(n_windows),
        "n_dropped": sum(len(one.states) for one in group) - sum(n_windows),
        "n_volumes": sum(one.run["n_volumes"] for one in group),
        "n_censored": sum(one.run["n_censored"] for one in group),
        "mean_fd": sum(motion) / len(motion) if motion else np.nan,
    }


def _write_sequence(receipt: Receipt, result: RunResult, window: float) -> None:
    run = result.run
    starts = _row_starts(len(result.states), run["tr"], window_width(run["n_volumes"], run["tr"], window))
    ends = np.array([f"{state}\n" for state in range(1, result.states.max() + 2)] + ["n/a\n"], object)
    write_bytes(receipt.claim(f"{run['prefix']}_states.json"), _STATES_SIDECAR)
    text = "onset\tduration\tstate\n" + "".join((starts + ends[result.states]).tolist())
    write_bytes(receipt.claim(f"{run['prefix']}_states.tsv"), text.encode())


@lru_cache(maxsize=64)
def _row_starts(n_windows: int, tr: float, width: int) -> np.ndarray:
    return np.array([f"{window * tr:.10g}\t{width * tr:.10g}\t" for window in range(n_windows)], object)
