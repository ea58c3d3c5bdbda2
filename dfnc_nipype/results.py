"""Reading an OUTPUT of any format."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dfnc_nipype.connectivity.base import Connectivity
from dfnc_nipype.connectivity.frames import all_rows
from dfnc_nipype.core.edges import edges_to_matrix, near_unit, static_connectivity
from dfnc_nipype.errors import InputError, suggest
from dfnc_nipype.io import paths
from dfnc_nipype.io.derivatives import NAME, format_version
from dfnc_nipype.io.files import StrPath, from_plain, read_json, read_typed, reading
from dfnc_nipype.io.identity import content_digest, signature
from dfnc_nipype.io.model import Contrast, Model, stored_contrasts
from dfnc_nipype.io.names import RUN_ENTITIES, run_name
from dfnc_nipype.io.output_tables import read_table
from dfnc_nipype.regions.parcellation import Regions, read_regions
from dfnc_nipype.settings import Settings, chosen_connectivity, chosen_state_model
from dfnc_nipype.signals.records import parse_signals
from dfnc_nipype.states.base import StateModel, States
from dfnc_nipype.states.kinds import STATE_MODELS

# The values that earlier formats worked with, for the settings that they did not store.
_UNSTATED = {"spike_thresh": 0.0, "connectivity": "correlation"}
_SAME_CORRELATION = 1e-5


def load_results(output_dir: StrPath) -> "Results":
    """Open the results of a group analysis, in any format that was released.

    Parameters
    ----------
    output_dir : path
        The OUTPUT of the command or of a workflow. Nothing in it is changed, and the input is not needed.

    Returns
    -------
    Results
        Files are read when they are first asked for.

    Examples
    --------
    >>> from dfnc_nipype import load_results
    >>> results = load_results("out")
    >>> results.centroids.shape, results.matrices.shape
    ((2, 66), (2, 12, 12))
    >>> results.participant_metrics[["participant_id", "occupancy_1"]].shape
    (6, 2)
    >>> run = results.runs["sub-01"]
    >>> run.signals.shape, run.sequence.shape, run.windows().shape
    ((200, 12), (179, 3), (179, 66))
    """
    root = os.path.abspath(os.path.expanduser(output_dir))
    if not Path(root, paths.MODEL).is_file() or format_version(root) is None:
        raise InputError(f"{root}: holds no model ({paths.MODEL}). Give the OUTPUT of a finished group analysis.")
    return Results(root)


class Results:
    """The results of a group analysis; see `load_results`.

    Tables are DataFrames with the columns of their files. One that the analysis did not make is None.
    States count from 1 in tables, and rows of arrays from 0.

    Parameters
    ----------
    root : str
        OUTPUT.
    files : mapping, optional
        For results that are not published yet: the folder that each of their files lies under.

    Examples
    --------
    >>> from dfnc_nipype import load_results
    >>> results = load_results("out")
    >>> results.n_states, results.settings.window, results.statistics is None
    (2, 44.0, True)
    >>> results.descriptions("metrics")["occupancy_1"]
    'Fraction of the kept time spent in state 1.'
    """

    def __init__(self, root: str, files: Mapping[str, str] | None = None) -> None:
        self.root, self._files = root, files
        self._opened = self._analysis()

    def __repr__(self) -> str:
        return f"<Results of {self.root}: {self.n_states} states, {len(self.model.regions)} regions>"

    @cached_property
    def model(self) -> Model:
        """What the states can be applied to, and how they were fitted."""
        return read_typed(self.path(paths.MODEL), Model)

    @property
    def format(self) -> int:
        """The stored format of the group's results."""
        return self.model.format

    @cached_property
    def version(self) -> str:
        """Of the dfnc-nipype that made the group's results. The changelog says what differs between versions."""
        return read_json(self.path(paths.VERSIONS))[NAME]

    @cached_property
    def settings(self) -> Settings:
        """Those of the analysis, without its input folder."""
        return Settings(output_dir=self.root, **_UNSTATED | read_json(self.path(paths.SETTINGS)))

    @property
    def model_settings(self) -> dict[str, Any]:
        """The settings that give the windows their meaning, which new people must share."""
        return _UNSTATED | self.model.settings

    @cached_property
    def connectivity(self) -> Connectivity:
        """How signals became windows, and what their values are."""
        return chosen_connectivity(self.model_settings)

    @property
    def state_model(self) -> StateModel:
        """How the states were sought."""
        return chosen_state_model(self.settings.resolved())

    @cached_property
    def states(self) -> States:
        """The fitted states, which can assign new frames."""
        states = STATE_MODELS[self.model.clustering].load(path := self.path(paths.CENTROIDS))
        if states.centres.shape != (self.n_states, self.connectivity.features.count(len(self.model.regions))):
            raise InputError(f"{path}: does not belong to the model.json beside it. Run that analysis again.")
        return states

    @property
    def n_states(self) -> int:
        """The number of states."""
        return self.model.n_states

    @property
    def centroids(self) -> np.ndarray:
        """States × edges, in ``numpy.triu_indices(len(nodes), 1)`` order."""
        return self.states.centres

    @property
    def matrices(self) -> np.ndarray:
        """States × regions × regions, with 0 on the diagonal."""
        if not self.connectivity.features.are_edges:
            raise InputError(f"{self.root}: its states have a value for each region, not a matrix. Use centroids.")
        return np.array([edges_to_matrix(edges, 0) for edges in self.centroids])

    @cached_property
    def nodes(self) -> pd.DataFrame:
        """A row a region, in the order of the matrices."""
        return self.table("nodes")

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A row a run: occupancy, dwell times, transitions and quality."""
        return self.table("metrics")

    @cached_property
    def participant_metrics(self) -> pd.DataFrame:
        """The same for each person, over their runs."""
        return self.table("participant_metrics")

    @cached_property
    def excluded(self) -> pd.DataFrame:
        """Each run or region that was left out, and why."""
        return self.table("excluded")

    @cached_property
    def state_checks(self) -> pd.DataFrame | None:
        """A row a state: who visits it, and how far it can be trusted."""
        return self.optional("state_checks")

    @cached_property
    def dynamics(self) -> pd.DataFrame | None:
        """One row: where the windows' variance lies, who never changes state, and what static connectivity explains."""
        return self.optional("dynamics")

    @cached_property
    def reference_mean(self) -> np.ndarray | None:
        """The mean window of the people that the states were fitted to. Versions before 0.5 did not store it."""
        if not self._has(paths.REFERENCE_MEAN):
            return None
        return self._of_states("reference_mean", self.centroids.shape[1:])

    @cached_property
    def site_offsets(self) -> np.ndarray:
        """Sites × edges: what ``--harmonise`` subtracted, in the order of ``table("site_offsets")``. Else no rows."""
        if not (about := self.model.harmonisation):
            return self.centroids[:0]
        return self._of_states("site_offsets", (len(about.sites), self.centroids.shape[1]))

    @cached_property
    def statistics(self) -> pd.DataFrame | None:
        """The tests of the contrasts on the measures."""
        return self.optional("statistics")

    @cached_property
    def edge_statistics(self) -> pd.DataFrame | None:
        """The tests of the contrasts on each state's edges."""
        return self.optional("edge_statistics")

    @cached_property
    def network_statistics(self) -> pd.DataFrame | None:
        """The tests of the mean connectivity within and between networks, in each state."""
        return self.optional("network_statistics")

    @cached_property
    def component_statistics(self) -> pd.DataFrame | None:
        """The network-based statistic: a row for each component of each contrast and state."""
        return self.optional("component_statistics")

    @cached_property
    def transition_statistics(self) -> pd.DataFrame | None:
        """The tests of the transition probabilities."""
        return self.optional("transition_statistics")

    @cached_property
    def static_edge_statistics(self) -> pd.DataFrame | None:
        """As `edge_statistics`, of static connectivity."""
        return self.optional("static_edge_statistics")

    @cached_property
    def static_network_statistics(self) -> pd.DataFrame | None:
        """As `network_statistics`, of static connectivity."""
        return self.optional("static_network_statistics")

    @cached_property
    def static_component_statistics(self) -> pd.DataFrame | None:
        """As `component_statistics`, of static connectivity."""
        return self.optional("static_component_statistics")

    @cached_property
    def null(self) -> pd.DataFrame | None:
        """The test against stationary surrogates."""
        return self.optional("null")

    @cached_property
    def contrasts(self) -> list[Contrast]:
        """What was tested, and with which covariates. Formats 1 and 2 did not store it."""
        about = {} if self.statistics is None else self.sidecar("statistics")
        return [from_plain(one, Contrast) for one in stored_contrasts(about)]

    @property
    def contrast(self) -> Contrast | None:
        """The first of `contrasts`."""
        return next(iter(self.contrasts), None)

    @cached_property
    def regions_file(self) -> str | None:
        """The label image that the states were fitted with. ICA and ready signals have none."""
        name, wanted = self.model.regions_file, self.model.regions_digest
        if name is None:
            return None
        for path in (self.path(name), os.path.join(self.root, paths.EARLIER, str(wanted), name)):
            if os.path.isfile(path) and content_digest(path) == wanted:
                return path
        raise InputError(
            f"{self.path(name)}: is missing, or is not the image that the states were fitted with. Run that group"
            " level again."
        )

    @cached_property
    def regions(self) -> Regions | None:
        """Those regions: their ``image``, their ``table``, and the atlas's labels as ``label_table``."""
        return read_regions(self.regions_file) if self.regions_file else None

    @cached_property
    def runs(self) -> Mapping[str, "RunResults"]:
        """Each run by its name, such as ``sub-01_task-rest``, in the order of `metrics`."""
        return _Runs(self)

    def static_connectivity(self, groups: Sequence[ArrayLike] | None = None, edges: slice = slice(None)) -> np.ndarray:
        """Fisher z of the correlations over a run's kept volumes: runs × edges, or groups of runs × edges.

        Parameters
        ----------
        groups : sequence of array-like of int, optional
            Each group's rows of `metrics`, such as a person's runs in one session. They weigh by their kept windows'
            time, as in ``participant_static_connectivity.npy``. By default each run is a group.
        edges : slice, optional
            Only these are read, so that a large cohort can be gone through in pieces.
        """
        stored = np.asarray(self.array("run_static_connectivity", "r")[:, edges])
        if groups is None:
            return stored.copy()
        seconds = (self.metrics["n_windows"] * self.metrics["repetition_time"]).to_numpy()
        pooled = np.empty((len(groups), stored.shape[1]), np.float32)
        for place, rows in enumerate(map(np.asarray, groups)):
            pooled[place] = seconds[rows] @ stored[rows] / seconds[rows].sum()
        return pooled

    def table(self, name: str) -> pd.DataFrame:
        """Any table of ``group/``, such as ``"elbow"``."""
        with reading(path := self.path(paths.in_group(f"{name}.tsv")), "a table"):
            return read_table(path)

    def optional(self, name: str) -> pd.DataFrame | None:
        """The same, or None if the analysis did not make it."""
        return self.table(name) if self._has(paths.in_group(f"{name}.tsv")) else None

    def array(self, name: str, mmap_mode: Literal["r"] | None = None) -> np.ndarray:
        """Any array of ``group/``, such as ``"participant_state_connectivity"``."""
        with reading(path := self.path(paths.in_group(f"{name}.npy")), "an array"):
            return np.load(path, mmap_mode)

    def sidecar(self, name: str) -> dict[str, Any]:
        """The JSON beside a table."""
        return read_json(self.path(paths.in_group(f"{name}.json")))

    def descriptions(self, name: str) -> dict[str, str]:
        """What each column of a table means."""
        about = self.sidecar(name).items()
        return {key: entry["Description"] for key, entry in about if isinstance(entry, dict) and "Description" in entry}

    def path(self, name: str) -> str:
        """The full path of a file, from its path within OUTPUT."""
        if self._analysis() != self._opened:
            raise InputError(f"{self.root}: holds another analysis than when it was opened. Call load_results again.")
        return os.path.join((self._files or {}).get(name, self.root), name)

    def _of_states(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if (values := self.array(name)).shape != shape or not np.isfinite(values).all():
            path = self.path(paths.in_group(f"{name}.npy"))
            raise InputError(f"{path}: does not belong to the model.json beside it. Run that analysis again.")
        return values

    def _analysis(self) -> list[int | None]:
        """What changes whenever a command replaces the published results."""
        names = (paths.MODEL, paths.SETTINGS) if self._files is None else ()
        return [found[1] if (found := signature(os.path.join(self.root, name))) else None for name in names]

    def _has(self, name: str) -> bool:
        return os.path.lexists(self.path(name)) if self._files is None else name in self._files

    def _listing(self, folder: str) -> list[str]:
        if self._files is not None:
            return self._unpublished.get(folder, [])
        return sorted(os.listdir(path)) if os.path.isdir(path := os.path.join(self.root, folder)) else []

    @cached_property
    def _unpublished(self) -> dict[str, list[str]]:
        folders: dict[str, list[str]] = {}
        for name in self._files or ():
            folder, _, base = name.rpartition("/")
            folders.setdefault(folder, []).append(base)
        return folders


class RunResults:
    """One run of an analysis; see `Results.runs`.

    Attributes
    ----------
    name : str
    row : int
        Its place in ``Results.metrics``, and in the arrays of runs.

    Examples
    --------
    >>> from dfnc_nipype import load_results
    >>> run = load_results("out").runs["sub-02"]
    >>> run.tr, list(run.sequence.columns)
    (2.0, ['onset', 'duration', 'state'])
    """

    def __init__(self, results: Results, row: int, entities: dict[str, str]) -> None:
        self._results, self._folder = results, paths.run_folder(entities)
        self.name, self.row = run_name(entities), row

    def __repr__(self) -> str:
        return f"<Run {self.name}>"

    @property
    def metrics(self) -> pd.Series:
        """Its row of ``Results.metrics``."""
        return self._results.metrics.iloc[self.row]

    @property
    def tr(self) -> float:
        """Seconds between volumes."""
        return float(self.metrics["repetition_time"])

    @property
    def sequence(self) -> pd.DataFrame:
        """A row a window: its ``onset`` and ``duration`` in seconds, and its ``state`` from 1, or NaN if dropped."""
        with reading(path := self._file(rf"{paths.SEQUENCE}\.tsv", "sequence of states"), "a table"):
            return read_table(path)

    @property
    def signals(self) -> pd.DataFrame:
        """The cleaned signals: volumes × the regions of ``Results.nodes``, with NaN at censored volumes."""
        return pd.DataFrame(self._signals(), columns=self._results.nodes["name"].tolist())

    @property
    def raw_signals(self) -> pd.DataFrame:
        """The same before any filter or regression. They are kept for images, from format 3 on."""
        signals = self.signals
        path = self._signals_file.removesuffix(".tsv").removesuffix(paths.SIGNALS) + f"{paths.RAW_SIGNALS}.npy"
        if self._results.format < 3 or not self._results.model.from_images:
            raise InputError(f"{self._results.root}: keeps no raw signals, as only analyses of images in format 3 do.")
        with reading(path, "an array"):
            return pd.DataFrame(np.load(path)[:, self._results.model.input_columns], columns=signals.columns)

    def windows(self) -> np.ndarray:
        """Windows × edges, as they were assigned, with NaN for dropped ones. They are computed from the signals."""
        results = self._results
        offset = results.site_offsets[results.array("run_sites")[self.row]] if results.model.harmonisation else None
        frames = results.connectivity.frames(near_unit(self._signals()), self.tr, offset)
        return np.concatenate(list(all_rows(frames)))

    def _signals(self) -> np.ndarray:
        """A later ``participant`` level may have replaced them, which their static connectivity shows."""
        with reading(path := self._signals_file, "signals"):
            values, model = parse_signals(path, Path(path).read_bytes()), self._results.model
        if values.shape == (self.metrics["n_volumes"], model.n_input_regions):
            values = values[:, model.input_columns]
            with np.errstate(all="ignore"):
                found = np.tanh(static_connectivity(near_unit(values)))
            stored = np.tanh(self._results.array("run_static_connectivity", "r")[self.row])
            if np.abs(found - stored).max() < _SAME_CORRELATION:
                return values
        raise InputError(
            f"{path}: these are not the signals that the states were found in; they were made again since. Run the"
            " group level again."
        )

    @property
    def _signals_file(self) -> str:
        return self._file(rf"{paths.SIGNAL_TAG.pattern}{paths.SIGNALS}\.(tsv|npy)", "signals")

    def _file(self, ending: str, what: str) -> str:
        pattern = re.compile(rf"{re.escape(self.name)}(_space-[^_]+)?(_cohort-[^_]+)?{ending}")
        found = list(filter(pattern.fullmatch, self._results._listing(self._folder)))
        if len(found) != 1:
            raise InputError(
                f"{self._results.path(self._folder)}: holds {len(found)} files of the {what} of {self.name}, not one."
                " Run the group level again."
            )
        return self._results.path(f"{self._folder}/{found[0]}")


class _Runs(Mapping[str, RunResults]):
    def __init__(self, results: Results) -> None:
        metrics = results.metrics
        cells = {"sub": metrics["participant_id"].str.removeprefix("sub-")}
        cells |= {key: metrics[name] for key, name in RUN_ENTITIES.items() if name in metrics}
        rows = zip(*(column.tolist() for column in cells.values()), strict=True)
        entities = ({key: cell for key, cell in zip(cells, row, strict=True) if isinstance(cell, str)} for row in rows)
        self._runs = {run.name: run for run in (RunResults(results, *one) for one in enumerate(entities))}

    def __getitem__(self, name: str) -> RunResults:
        if name not in self._runs:
            raise KeyError(f"The analysis has no run {name}.{suggest(str(name), self._runs)}")
        return self._runs[name]

    def __contains__(self, name: object) -> bool:
        return name in self._runs

    def __iter__(self) -> Iterator[str]:
        return iter(self._runs)

    def __len__(self) -> int:
        return len(self._runs)

    def __repr__(self) -> str:
        return f"<{len(self)} runs, from {next(iter(self))}>"
