"""The typed contents of OUTPUT's JSON files: what the states are, how they were fitted, and what was tested."""

from dataclasses import dataclass, field
from typing import Any

LEVEL_COLUMNS = ("level", "level_2", "level_3")  # of statistics_values.tsv, for the variables of a term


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
class Site:
    name: str
    n_people: int
    effective_people: float  # an offset estimated here is as certain as the mean of so many
    in_model: int | None  # its place among the sites of a --model that knows it, and lends its offset


@dataclass(frozen=True, kw_only=True)
class Harmonisation:
    column: str
    kept: list[str]  # the terms whose effects were left in
    sites: list[Site]  # in the order of site_offsets.npy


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
    harmonisation: Harmonisation | None = None


@dataclass(frozen=True, kw_only=True)
class Variable:
    """A column in a term."""

    name: str
    levels: list[str]  # the reference first; none for a number
    is_entity: bool  # of the runs, as a session is


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """One coefficient's worth of a term."""

    label: str
    levels: list[list[str]]  # for each variable, the level that is subtracted and the other; none for a number


@dataclass(frozen=True, kw_only=True)
class Question:
    """What a contrast asks of the sample."""

    label: str
    name: str  # the term as it was given
    kind: str  # paired, difference, slope or interaction; or levels, if it has several comparisons
    levels: list[str]  # of a term of one variable
    variables: list[Variable]
    comparisons: list[Comparison]
    within: bool  # each person has a mean of their own
    scope: str | None = None  # within or between people, for a column of the table that changes
    averaged_over: list[Variable] = field(default_factory=list)  # what it interacts with in other contrasts
    rows_by: list[str]  # the entities that tell a person's rows apart
    pooled: list[str] = field(default_factory=list)  # those that runs differ in, and are pooled over
    n_people: int
    n_clusters: int | None = None
    given: list[str]  # the user's covariates, and the other contrasts' columns

    @property
    def labels(self) -> list[str]:
        """Its values of ``contrast`` in ``statistics.tsv``: the whole term's, and any pairwise comparisons'."""
        return list(dict.fromkeys([self.label, *(one.label for one in self.comparisons)]))


@dataclass(frozen=True, kw_only=True)
class Contrast(Question):
    """What was tested, and how that went: one of ``Contrasts`` in ``group/statistics.json``."""

    automatic: list[str]
    inseparable: list[str]  # what the contrast cannot be told from
    too_few: bool  # whether that is for want of people
    follows_sessions: bool = False  # a changing score could not be told from the sessions
    schemes: list[str]  # of resampling
    n_edges_found: int
    states_with_people: list[int]
    states_tested: list[int]


def stored_contrasts(sidecar: dict[str, Any]) -> list[dict[str, Any]]:
    """Those of ``group/statistics.json``. Before version 0.5 it held one, with fewer fields."""
    if "Contrast" not in sidecar:
        return sidecar.get("Contrasts", [])
    stored = sidecar["Contrast"]
    is_paired, levels = stored["kind"] == "paired", stored["levels"]
    implied = {
        "variables": [{"name": stored["name"], "levels": levels, "is_entity": is_paired}],
        "comparisons": [] if stored["kind"] == "levels" else [{"label": stored["label"], "levels": [levels]}],
        "within": is_paired,
        "rows_by": [stored["name"]] if is_paired else [],
        "schemes": ["flip"] if is_paired else ["flip", "exchange"],
    }
    return [stored | implied]
