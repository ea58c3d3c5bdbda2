"""OUTPUT as a BIDS derivative dataset: whose it is, and its description."""

import platform
import zlib
from importlib.metadata import version
from pathlib import Path

import dfnc_nipype
from dfnc_nipype.errors import InputError
from dfnc_nipype.io.files import StrPath, read_json, write_bytes, write_json
from dfnc_nipype.io.receipts import FOLDER, Receipt, fingerprint
from dfnc_nipype.settings import Settings

NAME = "dfnc-nipype"
FORMAT_VERSION = 1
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
    if version is not None and version > FORMAT_VERSION:
        raise InputError(f"{root}: written in format {version} by a newer {NAME}. Upgrade to read it.")
    return version


def describe_dataset(root: StrPath) -> None:
    def write(receipt: Receipt) -> bool:
        description = {
            "Name": "Dynamic functional network connectivity",
            "BIDSVersion": "1.11.0",
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": NAME, "Version": dfnc_nipype.__version__}],
            "FormatVersion": FORMAT_VERSION,
        }
        write_json(receipt.claim("dataset_description.json"), description)
        write_bytes(receipt.claim(".bidsignore"), "\n".join([*_IGNORED, ""]).encode())
        return True

    Receipt(root, "dataset").obtain(fingerprint(), write)


def work_folder(settings: Settings) -> Path:
    """Where this OUTPUT's intermediate results lie. Several may share one --work-dir."""
    if settings.work_dir is None:
        return Path(settings.output_dir, ".work")
    return Path(settings.work_dir, f"{NAME}-{zlib.crc32(settings.output_dir.encode()):08x}")


def write_logs(settings: Settings) -> None:
    """The settings, in the form that --config-file reads, and the versions of the libraries."""

    def write(receipt: Receipt) -> bool:
        versions = {name: version(name) for name in _LIBRARIES} | {"python": platform.python_version()}
        write_json(receipt.claim("logs/settings.json"), settings.analysis())
        write_json(receipt.claim("logs/versions.json"), {NAME: dfnc_nipype.__version__} | versions)
        return True

    Receipt(settings.output_dir, "logs").obtain(fingerprint(settings.analysis()), write)
