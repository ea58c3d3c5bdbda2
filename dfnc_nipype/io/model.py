"""The typed contents of OUTPUT's JSON files: what the states are, how they were fitted, and what was tested."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How a refined fit cut the cohort down."""

    is_sampled: bool
    n_sampled: int
    is_thinned: bool
    step: float  # the most seconds between the frames that were looked at
    batch_stride: int


@dataclass(frozen=True, kw_only=True)
class ElbowChoice:
    n_states: int
    clear: bool


@dataclass(frozen=True, kw_only=True)
class Networks:
    """Each region's network, and where those come from that the regions did not bring."""

    names: list[str]
    n_from_model: int
    n_grouped: int  # regions, into so many communities
    n_communities: int
    n_other: int  # regions that were too few to group


@dataclass(frozen=True, kw_only=True)
class Model:
    """``group/model.json``. The defaults are the values for formats that lack a field."""

    format: int = 1
    settings: dict[str, Any]  # those that give the frames their meaning
    clustering: str = "two-step"
    from_images: bool
    regions_file: str | None
    regions_digest: str | None
    template_digest: str | None
    regions: list[str]
    regions_are_named: bool
    filters: list[tuple[float, float]]
    n_input_regions: int
    input_columns: list[int]  # where the regions are among those of the runs' signals
    space: str
    time_axis: int | None
    n_states: int = 0
    warnings: list[str] = field(default_factory=list)
    fit: Sampling | None = None
    elbow: ElbowChoice | None = None
    networks: Networks | None = None


@dataclass(frozen=True, kw_only=True)
class Contrast:
    """What was tested, and how that went: ``Contrast`` in ``group/statistics.json``."""

    label: str
    name: str
    kind: str  # paired, difference, levels or slope
    levels: list[str]
    n_people: int
    given: list[str]  # the user's covariates
    automatic: list[str]
    inseparable: list[str]  # what the contrast cannot be told from
    too_few: bool  # whether that is for want of people
    n_edges_found: int
    states_with_people: list[int]
    states_tested: list[int]
