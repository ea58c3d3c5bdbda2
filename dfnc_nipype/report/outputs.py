"""What the report reads from OUTPUT."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dfnc_nipype.io.files import read_json
from dfnc_nipype.io.output_tables import read_table
from dfnc_nipype.io.regions import read_regions, regions_sidecar
from dfnc_nipype.settings import Settings


class Outputs:
    """The group level's tables. One that the analysis did not make is empty."""

    def __init__(self, settings: Settings, contrast: dict[str, Any] | None) -> None:
        self.settings, self.contrast, self.root = settings, contrast, Path(settings.output_dir)
        self.model = read_json(self.root / "group" / "model.json")
        self.centroids = np.load(self.root / "group" / "centroids.npy")
        self.runs, self.people = self.table("metrics"), self.table("participant_metrics")
        self.nodes, self.states, self.excluded = self.table("nodes"), self.table("state_checks"), self.table("excluded")
        self.statistics, self.null, self.orders = self.table("statistics"), self.table("null"), self.table("max_order")
        self.regions_file = self.model["regions_file"] and str(self.root / self.model["regions_file"])
        self.regions = read_regions(self.regions_file) if self.regions_file else None
        self.sample = regions_sidecar(self.regions_file)["LearntFrom"] if self.regions_file else []

    def table(self, name: str) -> pd.DataFrame:
        path = self.root / "group" / f"{name}.tsv"
        return read_table(path) if path.exists() else pd.DataFrame()

    @property
    def n_states(self) -> int:
        return len(self.centroids)

    @property
    def excluded_runs(self) -> pd.DataFrame:
        return self.excluded[self.excluded["region"].isna()].dropna(axis=1, how="all")

    @property
    def excluded_regions(self) -> pd.DataFrame:
        return self.excluded.dropna(subset="region")[["region", "reason"]]
