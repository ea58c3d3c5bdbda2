"""The settings that decide which runs are found."""

from dataclasses import dataclass

MAX_TR = 30.0


@dataclass(frozen=True, kw_only=True)
class SelectionOptions:
    participant_label: tuple[str, ...]
    session_label: tuple[str, ...]
    task_id: tuple[str, ...]
    run_id: tuple[str, ...]
    bids_filter_file: str | None
    exclude: str | None


@dataclass(frozen=True, kw_only=True)
class ListOptions(SelectionOptions):
    """For files that are handed over."""

    space: str | None
    tr: float | None
    time_axis: str
    mat_variable: str | None
    nodes: str | None
    random_seed: int
    participants: str | None  # whose ids must be the runs'


@dataclass(frozen=True, kw_only=True)
class FindOptions(ListOptions):
    input_dir: str
    timeseries: str | None
    motion: str | None
    person_axis: int | None
    atlas: str  # or whatever else defines the regions. Its name may tell their space
    denoise: str  # unless it is none, a run needs its confounds
    min_time: float  # with the window, how long the axis of time must be
    window: float
