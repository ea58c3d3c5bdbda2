"""Every setting of an analysis, declared once. The command line and the settings files derive from here."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from math import inf
from typing import Any

from dfnc_nipype.errors import InputError

LEVELS = ("parcellation", "participant", "group")
MAX_TR = 30.0
MAX_REGIONS = 1500
BUILT_IN_ATLASES = ("talairach", "brodmann", "aal", "harvard-oxford")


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
            raise InputError(f"expected a {'whole ' * (kind is int)}number {bounds}{' or auto' * auto}, not {text!r}")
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


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"expected true or false, not {value!r}")
    return value


def _option(section: str, default: Any, convert: Callable[[Any], Any], metavar: str, text: str, *aliases: str) -> Any:
    """A setting. A metavar such as ``{a,b}`` lists its choices, and a default of ``()`` makes it a list."""
    about = {"section": section, "convert": convert, "metavar": metavar, "help": text, "aliases": aliases}
    return field(default=default, metadata=about)


# The sections of --help. A stage's results depend on whole sections, named in its receipt.
INPUT, REGIONS, CLEANING, WINDOWS, STATES, STATISTICS, RUNNING = (
    "input", "regions", "cleaning", "windows", "states", "statistics", "running",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings of one analysis, named as the command's options are. Values are checked on creation."""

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
    timeseries: str | None = _option(INPUT, None, str, "GLOB", "start from ready region signals under INPUT")
    tr: float | None = _option(INPUT, None, _seconds, "SECONDS", "repetition time of runs whose sidecar gives none")
    time_axis: str = _option(INPUT, "auto", str, "{auto,rows,columns}", "where the volumes of ready signals lie")
    mat_variable: str | None = _option(INPUT, None, str, "NAME", "the signals' name, in .mat files of several matrices")
    motion: str | None = _option(INPUT, None, str, "GLOB", "framewise displacement of ready signals, under INPUT")
    nodes: str | None = _option(INPUT, None, _path, "TABLE", "regions' name, network and x, y, z; or GIFT's domains")

    regions: str = _option(REGIONS, "hdbscan", str, "{hdbscan,atlas,ica}",
        "split the atlas's labels, keep them whole, or run template-constrained ICA")
    atlas: str = _option(REGIONS, "talairach", _atlas, "NAME_OR_PATH",
        "talairach, brodmann, aal, harvard-oxford, a label image or a BIDS atlas dataset")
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

    window: float = _option(WINDOWS, 44.0, _number(float, 0.1), "SECONDS", "length of a window's box")
    taper_sigma: float = _option(WINDOWS, 6.0, _number(float, 0, 600), "SECONDS", "0 gives a rectangular window")
    remove_run_mean: bool = _option(WINDOWS, False, _switch, "", "subtract each run's mean window before clustering")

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
    contrast: str | None = _option(STATISTICS, None, str, "COLUMN",
        "a column to test, or session or task for a paired test")
    covariates: tuple[str, ...] = _option(STATISTICS, (), str, "COLUMN", "further columns to adjust for")
    adjust: bool = _option(STATISTICS, True, _switch, "",
        "adjust for motion, censoring, site, scan length and TR, wherever they vary")
    categorical: tuple[str, ...] = _option(STATISTICS, (), str, "COLUMN", "columns whose numbers are codes for levels")
    blocks: str | None = _option(STATISTICS, None, str, "COLUMN", "permute only within these blocks, such as sites")
    permutations: int = _option(STATISTICS, 10_000, _number(int, 99, 1e6), "N", "number of permutations")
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
            if (value := getattr(self, option.name)) is None:
                value = None if option.name.endswith("_dir") else option.default
            try:
                object.__setattr__(self, option.name, _convert(option, value))
            except (InputError, TypeError) as error:
                raise InputError(f"{flag(option.name)}: {error}.") from None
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
            (
                0 < self.low_pass <= self.high_pass_hz,
                f"The high-pass ({self.high_pass_hz:.3g} Hz) is not below the low-pass ({self.low_pass:g} Hz). "
                "Change --high-pass, --low-pass or --window, which is in seconds.",
            ),
            (self.covariates and not self.contrast, "--covariates needs --contrast, the column to test."),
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
        return self.participants or (self.input_dir and os.path.join(self.input_dir, "participants.tsv"))

    @property
    def high_pass_hz(self) -> float:
        return 1 / self.window if self.high_pass is None else self.high_pass

    @property
    def smoothing_mm(self) -> float:
        return 6.0 * (self.regions == "ica") if self.smoothing is None else self.smoothing

    @property
    def spike_sd(self) -> float:
        return 5.0 if self.spike_thresh is None else self.spike_thresh

    @property
    def null_states(self) -> int:
        """K for the test against surrogates. One chosen from the real cohort would favour that cohort."""
        return self.n_states or 4

    @property
    def job_threads(self) -> int:
        """For the stages that are one job, and can use several."""
        return min(self.omp_nthreads, self.nprocs or 1)

    @property
    def uses_atlas(self) -> bool:
        return not self.timeseries and self.regions != "ica"

    def values(self, *sections: str) -> dict[str, Any]:
        """The settings of some sections, with the defaults that follow from other settings filled in."""
        known = vars(self) | {
            "high_pass": self.high_pass_hz,
            "smoothing": self.smoothing_mm,
            "spike_thresh": self.spike_sd,
        }
        return {
            option.name: known[option.name] for option in fields(self) if option.metadata.get("section") in sections
        }

    def analysis(self) -> dict[str, Any]:
        """All settings that bear on the results, as they were given."""
        return {
            name: getattr(self, name) for name in self.values(INPUT, REGIONS, CLEANING, WINDOWS, STATES, STATISTICS)
        }


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def suggest(word: str, known: Any) -> str:
    """A sentence that offers the nearest known word, or nothing."""
    nearest = get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def _convert(option: Any, value: Any) -> Any:
    if value is None:
        return None
    convert, metavar = option.metadata.get("convert", _path), option.metadata.get("metavar", "")
    if option.default == ():
        return tuple(map(convert, value if isinstance(value, list | tuple) else [value]))
    if metavar.startswith("{"):
        choices = {choice.lower(): choice for choice in metavar[1:-1].split(",")}
        if str(value).lower() not in choices:
            raise InputError(f"expected one of {', '.join(choices.values())}, not {value!r}")
        return choices[str(value).lower()]
    return convert(value)
