"""``python -m dfnc_nipype.example FOLDER`` writes the simulated study."""

import argparse
from dataclasses import fields
from pathlib import Path

from dfnc_nipype.errors import flag
from dfnc_nipype.example.study import Example

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m dfnc_nipype.example", description="Write a simulated study.")
    parser.add_argument("folder", type=Path)
    for option in fields(Example):
        parser.add_argument(
            flag(option.name), type=type(option.default), default=option.default, help="default: %(default)s"
        )
    given = vars(parser.parse_args())
    folder = given.pop("folder")
    if any(folder.glob("sub-*")) and not (folder / "sourcedata" / "parcels.nii.gz").exists():
        parser.error(f"{folder} holds another dataset. Choose a new folder.")
    Example(**given).write(folder)
    print(f"Wrote a simulated study to {folder}")
