"""Print the Boutiques descriptor, from the command's parser: ``python interfaces/make_descriptor.py > …json``."""

import argparse
import json

from dfnc_nipype import __version__
from dfnc_nipype.cli import build_parser

NUMBERS = {"SECONDS", "MM", "MM3", "HZ", "SHARE", "L", "M", "SEED"}


def describe(action):
    entry = {"id": action.dest, "name": action.dest.replace("_", " "), "description": action.help}
    entry |= {"type": "String", "value-key": f"[{action.dest.upper()}]", "optional": bool(action.option_strings)}
    metavar = action.metavar or ""
    if action.option_strings:
        entry["command-line-flag"] = action.option_strings[0]
    if isinstance(action, argparse.BooleanOptionalAction):  # on by default, so the flag turns it off
        name, flag = f"no_{action.dest}", action.option_strings[1]
        entry |= {
            "id": name,
            "name": name.replace("_", " "),
            "command-line-flag": flag,
            "description": f"do not {action.help}",
        }
    if action.nargs == 0:
        entry["type"] = "Flag"
    elif action.choices or metavar.startswith("{"):
        entry["value-choices"] = list(action.choices or metavar[1:-1].split(","))
    elif metavar in ("INPUT", "FILE", "TABLE", "PATH") and action.dest != "work_dir":
        entry["type"] = "File"
    elif metavar in NUMBERS or (metavar in ("N", "K") and "default: auto" not in action.help):
        entry["type"] = "Number"
    return entry | ({"list": True} if action.nargs == "+" else {})


def descriptor():
    parser = build_parser()
    inputs = [describe(action) for action in parser._actions if action.dest not in ("help", "version", "ignored")]
    return {
        "name": "dfnc-nipype",
        "tool-version": __version__,
        "schema-version": "0.5",
        "description": parser.description,
        "command-line": " ".join(["dfnc-nipype", *(entry["value-key"] for entry in inputs)]),
        "inputs": inputs,
        "output-files": [{"id": "derivatives", "name": "BIDS derivatives", "path-template": "[OUTPUT_DIR]"}],
        "tags": {"domain": ["neuroinformatics", "fmri"]},
    }


if __name__ == "__main__":
    print(json.dumps(descriptor(), indent=2))
