"""The memory that each job needs, in GB. A job that cannot fit in ``--mem`` is refused before it starts."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from dfnc_nipype.connectivity.cohort import Member
from dfnc_nipype.connectivity.frames import thinning
from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.runs import Run, Study
from dfnc_nipype.io.identity import file_size
from dfnc_nipype.io.images import Series
from dfnc_nipype.io.matrices import MAX_BYTES, MAX_VALUES
from dfnc_nipype.regions.scaffold import Scaffold
from dfnc_nipype.regions.sketches import SKETCH_LENGTH
from dfnc_nipype.regions.templates import load_template
from dfnc_nipype.settings import Settings
from dfnc_nipype.states.base import StateModel
from dfnc_nipype.states.step_one import Budget, StepOne

_IMPORTS_GB = 0.4
_FLOAT16, _FLOAT32, _FLOAT64 = 2, 4, 8
# Bytes, unless said otherwise.
_WARP = 1.5e9  # fMRIPrep's are at 1 mm, whatever the runs' resolution
_VOLUMES = 1e8  # that are being read
_PER_BYTE_OF_SIGNALS = 40  # text as cells, or float16 as the filter's copies
_PER_VALUE_OF_SIGNALS = 100
_FRAME_BLOCKS = 2.5e8  # that computing frames may take, beside the result
_PER_CLUSTERED_FRAME = 200  # its labels, bounds and weights
_SEARCH_OVERHEAD = 1.3  # a factor, for the components and their products
_TABLES_GB, _TABLES_GB_PER_RUN, _TABLES_GB_PER_VALUE = 0.8, 4e-5, 1.5e-7


def sketch_memory(scaffold: Scaffold, sample: Sequence[Run], settings: Settings) -> float:
    """A run's sketch, three times over."""
    n_bytes = 3 * _FLOAT32 * len(scaffold.voxels) * (SKETCH_LENGTH // len(sample)) + 2 * _VOLUMES
    return _within_limit(max(n_bytes, _warp(sample)), "Learning regions", "Use --regions atlas.", settings)


def splitting_memory(sizes: Sequence[int], settings: Settings) -> float:
    """The sketches of labels with so many voxels, and the largest five times over."""
    n_bytes = (_FLOAT16 * sum(sizes) + 5 * _FLOAT32 * max(sizes)) * SKETCH_LENGTH + _VOLUMES
    return _within_limit(n_bytes, "Learning regions", "Use an atlas of smaller labels, or --regions atlas.", settings)


def extraction_memory(study: Study, settings: Settings) -> float:
    if settings.timeseries:
        sharing = Counter(run.source for run in study.runs)
        largest = min(max(file_size(source) // count for source, count in sharing.items()), MAX_BYTES)
        n_bytes = min(_PER_BYTE_OF_SIGNALS * largest, _PER_VALUE_OF_SIGNALS * MAX_VALUES)
        # A file of several runs is loaded whole, by a process that hands it over as a pickle.
        n_bytes += 4 * max((run.part.n_bytes for run in study.runs if run.part), default=0)
        return _within_limit(n_bytes, "Cleaning", "Allow more.", settings)
    if settings.uses_atlas:
        return _within_limit(_warp(study.runs) + _VOLUMES, "Extraction", "Allow more.", settings)
    template = load_template(str(settings.template), study.space, settings.atlas_labels)[1]
    largest_runs = sorted(study.runs, key=lambda run: file_size(run.source))[-3:]
    ica = max(_ica_bytes(run, len(template)) for run in largest_runs) + template.nbytes
    return _within_limit(ica + _warp(study.runs), "ICA", "Use runs of a coarser resolution.", settings)


def table_memory(n_runs: int, n_features: int, model: StateModel) -> float:
    """For the jobs that write, test and draw the group's results."""
    n_values = n_features * (2 + (model.n_states or model.max_states))
    return round(_TABLES_GB + _TABLES_GB_PER_RUN * n_runs + _TABLES_GB_PER_VALUE * n_values, 2)


def offsets_memory(n_sites: int, n_runs: int, n_features: int, settings: Settings) -> float:
    """What --harmonise adds to that: two offsets for each site with their weights, and copies while they add up."""
    n_bytes = 6 * _FLOAT64 * n_sites * (n_features + n_runs)
    if n_sites:
        _within_limit(n_bytes, f"Harmonising {n_sites} sites", "Use fewer regions, or allow more.", settings)
    return round(n_bytes / 2**30, 2)


@dataclass(frozen=True)
class StatesMemory:
    """For the jobs that go over frames."""

    batches: Sequence[Sequence[Member]]
    n_features: int
    step: float
    budget: Budget
    step_one: StepOne
    model: StateModel
    settings: Settings

    @property
    def summary_bytes(self) -> float:
        """All that step 1 leaves."""
        return self._row * (self._n_centroids + min(self._n_frames, self.budget.max_rows))

    @property
    def result_bytes(self) -> float:
        """All runs' sums of their frames in each state: of all frames, and of the settled ones."""
        return 2 * self._row * (self.model.n_states or self.model.max_states) * len(self._runs)

    def on_runs(self, n_jobs: int) -> float:
        return self._limited(self._blocks + 2 * self.result_bytes / n_jobs, "Computing windows")

    def on_batches(self, n_jobs: int) -> float:
        what, remedy = (
            f"Step 1 with --batch-size {self.step_one.batch_size}",
            "Lower --batch-size, or use fewer regions.",
        )
        return _within_limit(self._batch_bytes(n_jobs), what, remedy, self.settings)

    def fit(self, n_batch_jobs: int) -> float:
        if self.model.step_one:
            return self._limited(self._fit_bytes(n_batch_jobs), "Fitting the states")
        what = f"--clustering {self.settings.clustering}, which holds all {self._n_frames:,} windows,"
        n_bytes = self._n_frames * (self._row + _PER_CLUSTERED_FRAME) + self._held / 4 + self._blocks
        return _within_limit(n_bytes, what, "Use --clustering two-step.", self.settings)

    def surrogates(self, n_batch_jobs: int) -> float:
        n_bytes = max(self._fit_bytes(n_batch_jobs), self._batch_bytes(n_batch_jobs)) + self.summary_bytes
        return self._limited(n_bytes, "Each surrogate cohort")

    def _batch_bytes(self, n_jobs: int) -> float:
        step = self.step_one.frame_step(self.step, self.budget)
        largest = max(sum(run.n_frames / thinning(run.tr, step) for run in batch) for batch in self.batches)
        return 2 * self._row * largest + self._blocks + 2 * self.summary_bytes / n_jobs

    def _fit_bytes(self, n_batch_jobs: int) -> float:
        return _SEARCH_OVERHEAD * self._held + 2 * self.summary_bytes / n_batch_jobs

    def _limited(self, n_bytes: float, what: str) -> float:
        return _within_limit(n_bytes, what, "Use fewer regions, or allow more.", self.settings)

    @property
    def _row(self) -> int:
        return _FLOAT32 * self.n_features

    @cached_property
    def _runs(self) -> list[Member]:
        return [run for batch in self.batches for run in batch]

    @cached_property
    def _n_frames(self) -> int:
        return sum(run.n_frames for run in self._runs)

    @property
    def _n_centroids(self) -> float:
        pool = self.step_one.pool_size(1 + max(run.person for run in self._runs))
        return pool / self.budget.batch_stride if self.step_one.refine else pool

    @property
    def _held(self) -> float:
        """The pool or the sample."""
        return self._row * min(max(self._n_frames, self._n_centroids), self.budget.max_rows)

    @property
    def _blocks(self) -> float:
        return min(_FRAME_BLOCKS, 4 * self._row * max(run.n_frames for run in self._runs))


def _ica_bytes(run: Run, n_components: int) -> float:
    """The data, three copies of the maps within the mask and of their image, and four matrices of volumes × volumes."""
    with suppress(InputError):
        series = Series(run.source)
        n_values = series.mask(run.mask).sum() * (series.n_volumes + 3 * n_components)
        return _FLOAT32 * (n_values + 3 * series.grid.size * n_components) + 4 * _FLOAT64 * series.n_volumes**2
    return 0.0


def _warp(runs: Sequence[Run]) -> float:
    return _WARP if any(run.to_template for run in runs) else 0.0


def _within_limit(n_bytes: float, what: str, remedy: str, settings: Settings) -> float:
    needed = _IMPORTS_GB + float(n_bytes) / 2**30
    if settings.mem and needed > settings.mem / 1024:
        raise InputError(
            f"{what} needs about {needed:.1f} GB of memory, and {settings.mem / 1024:.1f} GB are allowed (--mem)."
            f" {remedy}"
        )
    return round(needed, 2)
