"""The settings that decide the regions."""

import os
from dataclasses import dataclass, replace
from typing import Any

from dfnc_nipype.signals.options import CleaningOptions

SCHAEFER = {f"schaefer{n_parcels}": n_parcels for n_parcels in range(100, 1001, 100)}
BUILT_IN_ATLASES = ("talairach", "brodmann", "aal", "harvard-oxford", *SCHAEFER)
# Regions are learnt under a cleaning of their own, so that they stay when the analysis's window, filter or confounds
# change. A run gets the first set of confounds that it has, and can afford.
LEARNING_BAND = (1 / 44, 0.15)
LEARNING_CONFOUNDS = ("24p+wmcsf", "6p+wmcsf", "6p", "none")


@dataclass(frozen=True, kw_only=True)
class RegionOptions:
    regions: str
    atlas: str
    atlas_labels: str | None
    min_coverage: float
    smoothing: float
    n_components: int
    min_region_size: float
    cluster_selection: str
    connected: bool
    fd_thresh: float
    spike_thresh: float
    dummy_scans: int | None
    min_time: float
    random_seed: int
    cleaning: CleaningOptions | None = None  # in place of the learning's own

    @property
    def splits(self) -> bool:
        return self.regions == "hdbscan"

    @property
    def cleanings(self) -> list[CleaningOptions]:
        """The ways in which a run may be cleaned for learning, the best first."""
        if self.cleaning:
            return [self.cleaning]
        bare = CleaningOptions(
            denoise="none",
            fd_thresh=self.fd_thresh,
            spike_thresh=self.spike_thresh,
            dummy_scans=self.dummy_scans,
            min_time=self.min_time,
            high_pass=0.0,
            low_pass=0.0,
        )
        filtered = replace(bare, high_pass=LEARNING_BAND[0], low_pass=LEARNING_BAND[1])
        return [*(replace(filtered, denoise=confounds) for confounds in LEARNING_CONFOUNDS), bare]

    def key(self) -> Any:
        """Without the places of files, which are known by their content; and for whole labels, without the learning."""
        placeless = replace(self, atlas=os.path.basename(self.atlas), atlas_labels=None)
        return placeless if self.splits else (placeless.atlas, self.min_coverage)


@dataclass(frozen=True, kw_only=True)
class ComponentOptions:
    template: str
    atlas_labels: str | None
    smoothing: float
