"""OUTPUT as a BIDS derivative dataset: whose it is, and its description."""

import os
import platform
import zlib
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import dfnc_nipype
from dfnc_nipype.engine.locks import ALONE, Claim
from dfnc_nipype.engine.receipts import FOLDER, Receipt
from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.runs import Study
from dfnc_nipype.io.files import StrPath, read_json, write_bytes, write_json
from dfnc_nipype.io.identity import fingerprint
from dfnc_nipype.settings import Settings

NAME = "dfnc-nipype"
FORMAT_VERSION = 2
_LIBRARIES = ("nipype", "numpy", "scipy", "numba", "nibabel", "scikit-learn", "hdbscan", "pybids")
_IGNORED = (
    "/group",
    "/figures",
    "/report.html",
    "*_timeseries.*",
    "*_states.*",
    "*_relmat.*",
    "*_labels.*",
    "*_components.*",
    "*_motion.*",
    "/earlier",
)


def check_output(settings: Settings) -> None:
    """Refuse to write into the input, or over somebody else's dataset."""
    output = Path(settings.output_dir).resolve()
    for role, source in (("INPUT", settings.input_dir), ("the --model", settings.model)):
        for target in filter(None, (settings.output_dir, settings.work_dir)):
            if source and Path(target).resolve().is_relative_to(Path(source).resolve()):
                raise InputError(
                    f"{target}: is {role} or lies within it, and that is never written to. Choose another folder."
                )
    if output.exists() and not output.is_dir():
        raise InputError(f"{output}: OUTPUT is a file. Choose a folder.")
    if (output / "dataset_description.json").exists():
        foreign = format_version(output) is None
    else:
        taken = any(any(output.glob(pattern)) for pattern in ("sub-*", "tpl-*", "group", "figures", "report.html"))
        foreign = taken and not (output / FOLDER).is_dir()
    if foreign:
        raise InputError(f"{output}: holds a dataset that {NAME} did not write. Choose a new or empty OUTPUT.")


def format_version(root: StrPath) -> int | None:
    """The version of this format that a folder holds, or None if it is another program's."""
    description = read_json(Path(root, "dataset_description.json"))
    version = (
        description.get("FormatVersion")
        if isinstance(description, dict) and NAME in str(description.get("GeneratedBy"))
        else None
    )
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{root}: written in format {version} by a newer {NAME}. Upgrade to read it.")
    return version


def describe_dataset(root: StrPath) -> None:
    """Write the dataset's descriptive files, or bring them up to date. What users added to them stays."""
    os.makedirs(root, exist_ok=True)
    path = Path(root, "dataset_description.json")
    theirs = read_json(path) if path.exists() else {}
    defaults = {"Name": "Dynamic functional network connectivity", "BIDSVersion": "1.11.0", "DatasetType": "derivative"}
    makers = [
        maker | {"Version": dfnc_nipype.__version__} if isinstance(maker, dict) and maker.get("Name") == NAME else maker
        for maker in theirs.get("GeneratedBy", [{"Name": NAME}])
    ]
    if (description := defaults | theirs | {"GeneratedBy": makers, "FormatVersion": FORMAT_VERSION}) != theirs:
        write_json(path, description)
    path = Path(root, ".bidsignore")
    lines = path.read_bytes().splitlines() if path.exists() else []
    if absent := [line for line in map(str.encode, _IGNORED) if line not in lines]:
        write_bytes(path, b"\n".join([*lines, *absent, b""]))


def claim_of(settings: Settings, study: Study, level: str) -> Claim:
    """Below the group level, a command for some people leaves the others to other commands."""
    if level == "group" or (settings.input_dir and not settings.participant_label):
        return ALONE
    shared = fingerprint(settings.input_dir, replace(settings, participant_label=()).analysis())
    return Claim(shared, tuple(sorted({run.participant for run in study.runs})))


def work_folder(settings: Settings) -> Path:
    """Where this OUTPUT's intermediate results lie. Several may share one --work-dir."""
    if settings.work_dir is None:
        return Path(settings.output_dir, ".work")
    return Path(settings.work_dir, f"{NAME}-{zlib.crc32(os.fsencode(settings.output_dir)):08x}")


def write_logs(receipt: Receipt, settings: Settings) -> bool:
    """The settings, in the form that --config-file reads, and the versions of the libraries."""
    versions = {name: version(name) for name in _LIBRARIES} | {"python": platform.python_version()}
    write_json(receipt.claim("logs/settings.json"), settings.analysis())
    write_json(receipt.claim("logs/versions.json"), {NAME: dfnc_nipype.__version__} | versions)
    return True
