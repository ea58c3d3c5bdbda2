"""Every setting of an analysis, declared once. The command line and the settings files derive from here."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import MISSING, Field, dataclass, field, fields
from inspect import cleandoc
from math import inf
from textwrap import dedent, fill
from typing import TYPE_CHECKING, Any, TypeVar

from dfnc_nipype.errors import InputError, as_parameters, flag
from dfnc_nipype.ingestion.options import MAX_TR
from dfnc_nipype.regions.options import BUILT_IN_ATLASES
from dfnc_nipype.signals.options import CleaningOptions

if TYPE_CHECKING:
    from dfnc_nipype.connectivity.base import Connectivity
    from dfnc_nipype.states.base import StateModel

LEVELS = ("parcellation", "participant", "group")
Options = TypeVar("Options")


def _number(kind: type, low: float, high: float = inf, auto: bool = False) -> Callable[[Any], Any]:
    def convert(text: Any) -> Any:
        if auto and str(text).lower() == "auto":
            return None
        try:
            value = kind(str(text))
        except ValueError:
            value = None
        if value is None or not (low <= value <= high and value < inf):
            bounds = f"from {low:g} to {high:g}" if high < inf else f"of {low:g} or more"
            number = "a whole number" if kind is int else "a number"
            raise InputError(f"expected {number} {bounds}{' or auto' if auto else ''}, not {text!r}")
        return value

    return convert


def _seconds(text: Any) -> float:
    value = _number(float, 0.01)(text)
    if value > MAX_TR:
        raise InputError(f"{text} looks like milliseconds; give the TR in seconds")
    return value


def _megabytes(text: Any) -> int:
    if not (match := re.fullmatch(r"(\d+\.?\d*) ?([MGT]?)i?B?", str(text), re.IGNORECASE)):
        raise InputError(f"expected megabytes, or a size such as 8G, not {text!r}")
    return round(float(match[1]) * 1024 ** "MGT".index(match[2].upper() or "M"))


def _path(text: Any) -> str:
    return os.path.abspath(os.path.expanduser(text))


def _atlas(text: Any) -> str:
    if str(text).lower() in BUILT_IN_ATLASES:  # even if a folder has that name, as OUTPUT may
        return str(text).lower()
    return _path(text) if os.path.lexists(text) or re.search(r"[./]", str(text)) else str(text).lower()


def _label(prefix: str) -> Callable[[Any], str]:
    return lambda text: str(text).removeprefix(f"{prefix}-")


def _assignment(text: Any) -> str:
    if not re.fullmatch(r"[^=]+=.+", str(text)):
        raise InputError(f"expected COLUMN=LEVEL, such as dx=control, not {text!r}")
    return str(text)


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"expected true or false, not {value!r}")
    return value


def _option(section: str, default: Any, convert: Callable[[Any], Any], metavar: str, text: str, *aliases: str) -> Any:
    """A setting. A metavar such as ``{a,b}`` lists its choices, and a default of ``()`` makes it a list."""
    about = {"section": section, "convert": convert, "metavar": metavar, "help": text, "aliases": aliases}
    return field(default=default, metadata=about)


# The sections of --help.
INPUT, REGIONS, CLEANING, WINDOWS, STATES, STATISTICS, RUNNING = (
    "input", "regions", "cleaning", "windows", "states", "statistics", "running",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings of one analysis, named as the command's options are. Values are checked on creation.

    Examples
    --------
    >>> from dfnc_nipype import Settings
    >>> settings = Settings(output_dir="out", window=50, n_states="auto", participant_label=["sub-01"])
    >>> settings.participant_label, settings.n_states, settings.resolved()["high_pass"]
    (('01',), None, 0.02)

    Parameters
    ----------
    output_dir : path
        Where the results go.
    input_dir : path, optional
        fMRIPrep's output, or the folder of ``timeseries``. Without it, a workflow takes its runs from ``inputnode``.
    """

    output_dir: str
    input_dir: str | None = None

    # fmt: off
    participant_label: tuple[str, ...] = _option(INPUT, (), _label("sub"), "LABEL",
        "participants to analyse, with or without sub-", "--participant_label")
    session_label: tuple[str, ...] = _option(INPUT, (), _label("ses"), "LABEL", "sessions to analyse", "--session-id")
    task_id: tuple[str, ...] = _option(INPUT, (), _label("task"), "TASK",
        "the task to analyse; name several to pool them", "-t")
    run_id: tuple[str, ...] = _option(INPUT, (), _label("run"), "RUN", "runs to analyse")
    space: str | None = _option(INPUT, None, str, "SPACE",
        "the BOLD space, such as T1w, fsLR or MNI152NLin6Asym:res-2 (default: an MNI152 space)")
    bids_filter_file: str | None = _option(INPUT, None, _path, "FILE",
        'JSON of the entities to keep, as in fMRIPrep: {"bold": {"acquisition": "mb"}}')
    exclude: str | None = _option(INPUT, None, _path, "FILE",
        "people or runs to leave out of every stage, one a line: sub-01 or sub-02_run-1")
    timeseries: str | None = _option(INPUT, None, str, "GLOB",
        "start from ready region signals under INPUT; may hold {participant}, {session}, {task} and {run}")
    tr: float | None = _option(INPUT, None, _seconds, "SECONDS", "repetition time of runs whose sidecar gives none")
    time_axis: str = _option(INPUT, "auto", str, "{auto,rows,columns}", "where the volumes of ready signals lie")
    person_axis: int | None = _option(INPUT, None, _number(int, 1, 3), "N",
        "the axis of people, from 1, in an array that holds everybody")
    mat_variable: str | None = _option(INPUT, None, str, "NAME", "the signals' name, in .mat and .npz files")
    motion: str | None = _option(INPUT, None, str, "GLOB", "their framewise displacement; a pattern likewise")
    nodes: str | None = _option(INPUT, None, _path, "TABLE",
        "the regions to analyse, by name or index, with their network and x, y, z; or GIFT's domains")

    regions: str = _option(REGIONS, "hdbscan", str, "{hdbscan,atlas,ica}",
        "split the atlas's labels, keep them whole, or run template-constrained ICA")
    atlas: str = _option(REGIONS, "talairach", _atlas, "NAME_OR_PATH",
        "talairach, brodmann, aal, harvard-oxford, schaefer100 to schaefer1000, a label image or a BIDS atlas dataset")
    atlas_labels: str | None = _option(REGIONS, None, _path, "TABLE",
        "the labels' names, or the template's domains (default: found beside the image)")
    template: str | None = _option(REGIONS, None, _path, "PATH", "component maps for ICA, such as NeuroMark")
    per_person: bool = _option(REGIONS, False, _switch, "", "learn regions for each person; no group level")
    smoothing: float | None = _option(REGIONS, None, _number(float, 0, 30), "MM",
        "FWHM for ICA and for learning regions (default: 6 for ica, else 0)")
    n_components: int = _option(REGIONS, 8, _number(int, 1, 200), "N", "principal components that HDBSCAN sees")
    min_region_size: float = _option(REGIONS, 400.0, _number(float, 0), "MM3", "HDBSCAN's smallest cluster")
    cluster_selection: str = _option(REGIONS, "distinct", str, "{distinct,leaf,eom}",
        "leaves with distinct signals, all leaves, or the paper's excess of mass")
    connected: bool = _option(REGIONS, True, _switch, "", "make each learnt region one connected piece")
    min_coverage: float = _option(REGIONS, 0.5, _number(float, 0, 1), "SHARE",
        "least share of a region that must lie in a run's mask")

    denoise: str = _option(CLEANING, "24p+wmcsf", str, "STRATEGY",
        "none, or any of 6p, 12p, 24p, wmcsf, gsr, acompcor, 36p and confound columns, joined by +")
    fd_thresh: float = _option(CLEANING, 0.5, _number(float, 0), "MM",
        "censor volumes that moved more than this; 0 turns it off", "-f")
    spike_thresh: float | None = _option(CLEANING, None, _number(float, 0), "SD",
        "censor volumes that stand out by more than this, over all regions, and frozen ones; 0 keeps both (default: 5)")
    dummy_scans: int | None = _option(CLEANING, None, _number(int, 0, auto=True), "N",
        "volumes to censor at the start (default: auto, fMRIPrep's non-steady-state volumes)")
    min_time: float = _option(CLEANING, 120.0, _number(float, 0), "SECONDS", "least time left after censoring")
    high_pass: float | None = _option(CLEANING, None, _number(float, 0, auto=True), "HZ",
        "0 turns it off (default: 1 / window)")
    low_pass: float = _option(CLEANING, 0.15, _number(float, 0), "HZ", "0 turns it off")

    connectivity: str = _option(WINDOWS, "correlation", str, "{correlation}", "what a window holds")
    window: float = _option(WINDOWS, 44.0, _number(float, 0.1), "SECONDS", "length of a window's box")
    taper_sigma: float = _option(WINDOWS, 6.0, _number(float, 0, 600), "SECONDS", "0 gives a rectangular window")
    remove_run_mean: bool = _option(WINDOWS, False, _switch, "", "subtract each run's mean window before clustering")
    harmonise: str | None = _option(WINDOWS, None, str, "COLUMN",
        "remove each site's mean window, by this column of the participants table", "--harmonize")
    save_windows: bool = _option(WINDOWS, False, _switch, "", "at the group level, write each run's windows as .npy")

    n_states: int | None = _option(STATES, None, _number(int, 2, 100, auto=True), "K",
        "number of states (default: auto, at the elbow)")
    max_states: int = _option(STATES, 10, _number(int, 2, 100), "K", "most states that auto may choose")
    max_order: int = _option(STATES, 6, _number(int, 2, 100), "L", "step 1 runs k-means for k = 2…L")
    batch_size: int = _option(STATES, 1, _number(int, 1), "M", "people in each batch of step 1")
    clustering: str = _option(STATES, "two-step", str, "{two-step,conventional}",
        "conventional is k-means over all windows in memory")
    refine: bool = _option(STATES, True, _switch, "", "refine the two-step states; --no-refine is the paper's method")
    model: str | None = _option(STATES, None, _path, "PATH", "apply the regions and states of an earlier OUTPUT")
    random_seed: int = _option(STATES, 0, _number(int, 0, 2**32 - 1), "SEED", "seeds every random choice")

    participants: str | None = _option(STATISTICS, None, _path, "TABLE",
        "table of the columns below (default: INPUT's participants.tsv)", "--participants-file")
    id_column: str | None = _option(STATISTICS, None, str, "NAME", "that table's column of ids, by heading or number")
    na_values: tuple[str, ...] = _option(STATISTICS, (), str, "TEXT",
        "its codes for a missing value, such as -9999, or age=99 for one column; not:999 says that 999 is none")
    contrast: tuple[str, ...] = _option(STATISTICS, (), str, "TERM",
        "what to test: a column, session, task or run, or an interaction such as arm:session; may be repeated")
    reference: tuple[str, ...] = _option(STATISTICS, (), _assignment, "COLUMN=LEVEL",
        "the level that the others are compared with (default: the first in order)")
    covariates: tuple[str, ...] = _option(STATISTICS, (), str, "COLUMN", "further columns to adjust for")
    adjust: bool = _option(STATISTICS, True, _switch, "",
        "adjust for motion, censoring, site, scan length and TR, wherever they vary")
    categorical: tuple[str, ...] = _option(STATISTICS, (), str, "COLUMN", "columns whose numbers are codes for levels")
    blocks: str | None = _option(STATISTICS, None, str, "COLUMN", "compare people only within these, such as sites")
    clusters: str | None = _option(STATISTICS, None, str, "COLUMN", "people who are not independent, such as families")
    permutations: int = _option(STATISTICS, 10_000, _number(int, 99, 1e6), "N", "number of permutations")
    nbs_threshold: float = _option(
        STATISTICS, 3.0, _number(float, 1, 10), "T", "the t that an edge must pass in the network-based statistic"
    )
    null: int = _option(STATISTICS, 0, _number(int, 0, 1e4), "N", "number of stationary surrogate cohorts")

    plugin: str = _option(RUNNING, "MultiProc", str, "{MultiProc,SLURM,Linear}", "how the graph is run")
    use_plugin: str | None = _option(RUNNING, None, _path, "FILE", "YAML with Nipype's plugin and plugin_args")
    nprocs: int | None = _option(RUNNING, None, _number(int, 1), "N",
        "most threads at once (default: the CPUs allocated)", "--nthreads", "--n-cpus", "--n_cpus")
    omp_nthreads: int = _option(RUNNING, 4, _number(int, 1), "N", "most threads in one job")
    mem: int | None = _option(RUNNING, None, _megabytes, "SIZE",
        "memory to stay within: MB, or such as 8G (default: the memory allocated)", "--mem-mb", "--mem_mb")
    work_dir: str | None = _option(RUNNING, None, _path, "PATH",
        "folder for intermediate results, safe to delete (default: OUTPUT/.work)", "-w")
    sbatch_args: str = _option(RUNNING, "", str, "ARGS", "for each SLURM job, such as '--partition=short --time=60'")
    max_jobs: int = _option(RUNNING, 50, _number(int, 1), "N", "most SLURM jobs in the queue")
    # fmt: on

    def __post_init__(self) -> None:
        for option in fields(self):
            object.__setattr__(self, option.name, checked(option.name, getattr(self, option.name)))
        if self.output_dir is None:
            raise InputError("output_dir is needed.")
        self.options(CleaningOptions)  # which checks the band
        for wrong, message in self._conflicts():
            if wrong:
                raise InputError(message)

    def _conflicts(self) -> list[tuple[Any, str]]:
        ica = self.regions == "ica"
        return [
            (ica and not (self.template or self.timeseries), "--regions ica needs --template, the components' maps."),
            (self.template and not ica, "--template is for ICA. Add --regions ica."),
            (self.motion and not self.timeseries, "--motion is for --timeseries. BOLD runs bring their confounds."),
            (
                self.per_person and (self.regions != "hdbscan" or self.timeseries or self.model),
                "--per-person learns regions from images by HDBSCAN. Drop it, or --regions, --timeseries and --model.",
            ),
            (self.covariates and not self.contrast, "--covariates needs --contrast, the column to test."),
            (self.reference and not self.contrast, "--reference needs --contrast, the column to test."),
            (self.clusters and not self.contrast, "--clusters needs --contrast, the column to test."),
            (self.model and self.null, "--null refits the states, and --model does not. Use one of them."),
        ]

    def check_level(self, level: str) -> None:
        if level not in LEVELS:
            raise InputError(f"The level must be one of {', '.join(LEVELS)}, not {level!r}.")
        if self.per_person and level == "group":
            raise InputError(
                "--per-person regions cannot feed group states: they differ between people in number and meaning, so "
                "no edge is the same in two people. Use the parcellation or participant level, or drop --per-person."
            )

    @property
    def participants_file(self) -> str | None:
        return self.resolved()["participants_file"]

    @property
    def job_threads(self) -> int:
        """For the stages that are one job, and can use several."""
        return min(self.omp_nthreads, self.nprocs or 1)

    @property
    def uses_atlas(self) -> bool:
        return not self.timeseries and self.regions != "ica"

    def resolved(self) -> dict[str, Any]:
        """All settings, with the defaults that follow from others filled in."""
        return resolve(vars(self))

    def options(self, kind: type[Options]) -> Options:
        """A stage's dataclass of options, whose fields are named as settings are."""
        return pick(kind, self.resolved())

    def analysis(self) -> dict[str, Any]:
        """All settings that bear on the results, as they were given."""
        return {name: getattr(self, name) for name, option in OPTIONS.items() if option.metadata["section"] != RUNNING}


OPTIONS: dict[str, Field[Any]] = {option.name: option for option in fields(Settings) if option.metadata}
DEFAULTS: dict[str, Any] = {name: option.default for name, option in OPTIONS.items()}


def checked(name: str, value: Any) -> Any:
    """A setting's value as it was typed or given, in its proper type. None is its default."""
    try:
        if name not in OPTIONS:
            return None if value is None else _path(value)
        return _convert(OPTIONS[name], OPTIONS[name].default if value is None else value)
    except InputError as error:
        raise InputError(f"{flag(name)}: {error.message}.") from None
    except TypeError as error:
        raise InputError(f"{flag(name)}: {error}.") from None


def resolve(values: Mapping[str, Any]) -> dict[str, Any]:
    """Some ``checked`` settings, with the defaults that follow from others filled in."""
    known = DEFAULTS | dict(values)
    following = {
        "high_pass": 1 / known["window"],
        "smoothing": 6.0 if known["template"] else 0.0,
        "spike_thresh": 5.0,
    }
    filled = {name: following.get(name) if value is None else value for name, value in values.items()}
    folder = known.get("input_dir")
    return filled | {
        "participants_file": known["participants"] or (folder and os.path.join(folder, "participants.tsv"))
    }


def pick(kind: type[Options], values: Mapping[str, Any]) -> Options:
    """A dataclass from ``values``, which must hold each of its fields that has no default."""
    return kind(**{name: values[name] for name in option_names(kind)})


def option_names(kind: Any) -> list[str]:
    return [option.name for option in fields(kind) if option.default is MISSING]


def chosen_connectivity(values: Mapping[str, Any]) -> "Connectivity":
    from dfnc_nipype.connectivity.kinds import CONNECTIVITIES  # --help needs no NumPy

    return pick(CONNECTIVITIES[values["connectivity"]], values)


def chosen_state_model(values: Mapping[str, Any]) -> "StateModel":
    from dfnc_nipype.states.kinds import STATE_MODELS

    return pick(STATE_MODELS[values["clustering"]], values)


def choices(option: Field[Any]) -> list[str]:
    metavar = option.metadata["metavar"]
    return metavar[1:-1].split(",") if metavar.startswith("{") else []


def python_help(option: Field[Any]) -> str:
    return as_parameters(option.metadata["help"])


def _convert(option: Field[Any], value: Any) -> Any:
    if value is None:
        return None
    convert = option.metadata["convert"]
    if option.default == ():
        if isinstance(value, str) or not isinstance(value, Iterable):
            return (convert(value),)
        return tuple(map(convert, sorted(value) if isinstance(value, Set) else value))
    if known := {choice.lower(): choice for choice in choices(option)}:
        if str(value).lower() not in known:
            raise InputError(f"expected one of {', '.join(known.values())}, not {value!r}")
        return known[str(value).lower()]
    return convert(value)


def _parameter_entry(option: Field[Any]) -> str:
    kind = str(option.type.__name__ if isinstance(option.type, type) else option.type)
    text = fill(python_help(option), 116, initial_indent=" " * 8, subsequent_indent=" " * 8)
    return f"    {option.name} : {kind}, default={option.default!r}\n{text}\n"


# Each option is declared once, so help(Settings) takes them from there.
Settings.__doc__ = f"{cleandoc(Settings.__doc__ or '')}\n{dedent(''.join(map(_parameter_entry, OPTIONS.values())))}"
