"""What a run's results depend on, and what OUTPUT remembers of input that need not be opened again."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.engine.stamps import Inputs
from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.options import FindOptions
from dfnc_nipype.ingestion.runs import Layout, Run
from dfnc_nipype.io import paths
from dfnc_nipype.io.files import read_json
from dfnc_nipype.io.hemispheres import partner_file

_IMAGE_ROLES = ("source", "mask", "from_template", "to_template")


def image_files(run: Run) -> dict[str, str]:
    files = {role: path for role in _IMAGE_ROLES if (path := getattr(run, role))}
    return files | {f"{role} partner": other for role, path in files.items() if (other := partner_file(path))}


def inputs_of(run: Run, denoise: str) -> Inputs:
    """All about the run that its cleaned signals depend on, wherever its files lie."""
    files = image_files(run)
    files |= {role: path for role in ("confounds", "motion", "outliers") if (path := getattr(run, role))}
    if run.confounds and "acompcor" in denoise.lower():
        files["sidecar"] = run.confounds.removesuffix(".tsv") + ".json"
    facts = {"prefix": run.prefix, "tr": run.tr, "dummy_scans": str(run.dummy_scans)}
    from_sidecar = {"band": list(run.band) if run.tr else None, "n_unsteady": run.n_unsteady if run.tr else None}
    return Inputs(files, facts | from_sidecar | {"part": str(run.part)})


def has_signals(root: str, run: Run) -> bool:
    prefix = Path(root, run.prefix)
    return any(prefix.parent.glob(f"{prefix.name}_*{paths.SIGNALS}.json"))


def with_known_length(root: str, run: Run) -> Run:
    """If raw signals were made from this very image and mask, neither is opened to judge the run."""
    record = Receipt(root, f"raw/{run.name}").stored(image_files(run))
    return replace(run, n_volumes=record["n_volumes"]) if record else run


def recall_layout(root: str, options: FindOptions, unfetched: Iterable[Run]) -> Layout | None:
    """The layout under which a run was read before its content was dropped, unless another is asked for."""
    for run in unfetched:
        record = Receipt(root, f"signals/{run.name}").stored() or {}
        if (axis := record.get("time_axis")) is not None and options.time_axis in ("auto", ("rows", "columns")[axis]):
            with suppress(InputError):
                names = read_json(Path(root, record["file"]["path"]).with_suffix(".json"))["Columns"]
                for place, name in record.get("unread", {}).items():
                    names.insert(int(place), name)
                is_given, first = options.time_axis != "auto", record.get("counted_from")
                return Layout(axis, tuple(names), record["named"], is_given, options.mat_variable, first)
    return None
