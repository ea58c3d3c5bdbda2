"""All that is kept of a run once its frames are in their states."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dfnc_nipype.connectivity.base import Connectivity
from dfnc_nipype.connectivity.cohort import Member
from dfnc_nipype.core.edges import static_connectivity
from dfnc_nipype.errors import InputError
from dfnc_nipype.measures.sequences import count_visits, distance_ratio, ratio
from dfnc_nipype.states.assignment import assign_frames, renumber, settled_frames, state_seconds
from dfnc_nipype.states.base import States


class RunResult(NamedTuple):
    labels: np.ndarray
    static: np.ndarray
    inertia: float
    squares: float  # the frames' summed squared lengths
    distance_ratio: float
    # The rest has a row for each state.
    sums: np.ndarray
    settled_sums: np.ndarray
    settled_counts: np.ndarray
    visits: np.ndarray
    seconds: np.ndarray
    suspect_seconds: np.ndarray  # in frames that hold a suspect volume
    motion_seconds: np.ndarray  # in frames whose motion is known
    motion: np.ndarray  # their summed motion

    def renumbered(self, order: np.ndarray) -> "RunResult":
        by_state = {name: getattr(self, name)[order] for name in self._fields[self._fields.index("sums") :]}
        return self._replace(labels=renumber(self.labels, order), **by_state)


def measure_run(run: Member, columns: list[int], connectivity: Connectivity, states: States) -> RunResult:
    signals, (n_states, n_features) = run.read(columns), states.centres.shape
    frames, timing = connectivity.frames(signals, run.tr, run.site_offset()), connectivity.timing(len(signals), run.tr)
    if frames.n_features != n_features:
        raise InputError(
            f"The states have {n_features} values each, and the {len(columns)} regions of the runs give"
            f" {frames.n_features}. Use the regions that the states were fitted to."
        )
    found = assign_frames(frames, states, timing.width)
    labels = found.labels
    suspect = np.zeros(len(signals))
    suspect[list(run.suspect)] = 1
    motion = timing.means(run.motion.read(run.root)[:, 0]) if run.motion else np.full(len(labels), np.nan)
    with_motion = np.where(np.isfinite(motion), labels, -1)
    return RunResult(
        labels=labels,
        static=static_connectivity(signals).astype(np.float32),
        inertia=found.inertia,
        squares=found.squares,
        distance_ratio=distance_ratio(found.distances, labels[frames.kept]),
        sums=found.sums.astype(np.float32),
        settled_sums=found.settled_sums.astype(np.float32),
        settled_counts=np.bincount(labels[settled_frames(labels, timing.width)], minlength=n_states),
        visits=count_visits(labels, n_states),
        seconds=state_seconds(labels, run.tr, n_states),
        suspect_seconds=state_seconds(np.where(timing.means(suspect) > 0, labels, -1), run.tr, n_states),
        motion_seconds=state_seconds(with_motion, run.tr, n_states),
        motion=state_seconds(with_motion, run.tr, n_states, motion),
    )


def pack(results: Sequence[RunResult]) -> Iterator[tuple[str, np.ndarray]]:
    """Some runs' results as one named array for each field."""
    yield "lengths", np.array([len(result.labels) for result in results])
    yield "labels", np.concatenate([result.labels for result in results])
    for name in RunResult._fields[1:]:
        yield name, np.array([getattr(result, name) for result in results])


def unpack(read: Callable[[str], np.ndarray]) -> Iterator[RunResult]:
    labels = np.split(read("labels"), read("lengths").cumsum()[:-1])
    return map(RunResult, labels, *map(read, RunResult._fields[1:]))


def state_totals(read: Callable[[str], np.ndarray]) -> dict[str, np.ndarray]:
    """The columns of state_checks.tsv that only the assignment knows. ``read`` gives a field for all runs."""
    visits, motion_seconds = read("visits"), read("motion_seconds").sum(axis=0)
    totals = {
        "n_visits": visits.sum(axis=0),
        "n_returns": np.maximum(visits - 1, 0).sum(axis=0),
        "spike_share": ratio(read("suspect_seconds").sum(axis=0), read("seconds").sum(axis=0)),
    }
    if motion_seconds.any():
        totals["mean_fd"] = ratio(read("motion").sum(axis=0), motion_seconds)
    return totals
