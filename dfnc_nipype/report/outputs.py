"""What the report reads of the group's results."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from dfnc_nipype.engine.staging import Piece
from dfnc_nipype.io.files import read_json
from dfnc_nipype.io.output_tables import read_table
from dfnc_nipype.regions.parcellation import read_regions, regions_sidecar
from dfnc_nipype.settings import Settings


class Outputs:
    """The group level's tables, published or not. One that the analysis did not make is empty."""

    def __init__(self, settings: Settings, pieces: Sequence[Piece], regions_file: str | None) -> None:
        self.settings, self.regions_file = settings, regions_file
        self._roots = {name: piece.root for piece in pieces for name in piece.receipt.files()}
        self.contrast = next((piece.result for piece in pieces if piece.name == "statistics"), None)
        self.model = read_json(self.path("group/model.json"))
        self.centroids = np.load(self.path("group/centroids.npy"))
        self.runs, self.people = self.table("metrics"), self.table("participant_metrics")
        self.nodes, self.states, self.excluded = self.table("nodes"), self.table("state_checks"), self.table("excluded")
        self.statistics, self.null, self.orders = self.table("statistics"), self.table("null"), self.table("max_order")
        self.regions = read_regions(regions_file) if regions_file else None
        self.sample = regions_sidecar(regions_file)["LearntFrom"] if regions_file else []

    def path(self, name: str) -> Path:
        return Path(self._roots[name], name)

    def table(self, name: str) -> pd.DataFrame:
        return read_table(self.path(f"group/{name}.tsv")) if f"group/{name}.tsv" in self._roots else pd.DataFrame()

    @property
    def site_word(self) -> str:
        """What sites.tsv has a row for: ``site``, or the column of the blocks."""
        return read_json(self.path("group/sites.json"))["GroupedBy"]

    @property
    def n_states(self) -> int:
        return len(self.centroids)

    @property
    def excluded_runs(self) -> pd.DataFrame:
        return self.excluded[self.excluded["region"].isna()].dropna(axis=1, how="all")

    @property
    def excluded_regions(self) -> pd.DataFrame:
        return self.excluded.dropna(subset="region")[["region", "reason"]]
