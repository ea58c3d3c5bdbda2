"""OUTPUT as a BIDS derivative dataset: whose it is, and its description."""

import os
from pathlib import Path

import dfnc_nipype
from dfnc_nipype.errors import InputError
from dfnc_nipype.io import paths
from dfnc_nipype.io.files import StrPath, read_json, write_bytes, write_json

NAME = "dfnc-nipype"
FORMAT_VERSION = 3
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
    "*_rawsignals.*",
    "*_windows.*",
)


def format_version(root: StrPath) -> int | None:
    """The version of this format that a folder holds, or None if it is another program's."""
    description = read_json(Path(root, paths.DESCRIPTION))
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
    path = Path(root, paths.DESCRIPTION)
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
