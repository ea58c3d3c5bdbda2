"""The settings of the tests."""

from dataclasses import dataclass

SCORES_FROM_DOF = 100  # from which network means may be resampled by flips of their scores alone


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How the participants table is read."""

    participants_file: str | None
    id_column: str | None
    na_values: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class CheckOptions(TableOptions):
    contrast: tuple[str, ...]
    blocks: str | None


@dataclass(frozen=True, kw_only=True)
class ContrastOptions(CheckOptions):
    reference: tuple[str, ...]
    clusters: str | None
    harmonise: str | None
    covariates: tuple[str, ...]
    categorical: tuple[str, ...]
    adjust: bool
    permutations: int
    nbs_threshold: float
    random_seed: int


@dataclass(frozen=True, kw_only=True)
class NullOptions:
    n_states: int | None
    random_seed: int

    @property
    def k(self) -> int:
        """A number chosen from the real cohort would favour that cohort."""
        return self.n_states or 4
