"""The command line: flags to settings, and errors to messages. Nothing heavy is imported before it is needed."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

from dfnc_nipype import __version__
from dfnc_nipype.errors import ExecutionError, InputError, flag, suggest
from dfnc_nipype.settings import LEVELS, OPTIONS, RUNNING, Settings

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_SWITCHES = ("dry_run", "reports_only", "write_graph", "verbose", "ignored")  # which are no settings
_OFF_AT_ZERO = ("smoothing", "spike_thresh", "dummy_scans", "high_pass")  # and whose default is None


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dfnc-nipype",
        usage=f"%(prog)s INPUT OUTPUT {{{','.join(LEVELS)}}} [options]",
        description=(
            "Dynamic functional network connectivity, from fMRIPrep's output or region signals to brain states."
        ),
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("input_dir", metavar="INPUT", help="fMRIPrep's output, or the folder of --timeseries")
    parser.add_argument("output_dir", metavar="OUTPUT", help="where the results go")
    parser.add_argument("level", choices=LEVELS, help="how far to go; group alone is the whole analysis")
    parser.add_argument("--version", action="version", version=f"dfnc-nipype {__version__}")
    sections: dict[str, Any] = {}
    for name, option in OPTIONS.items():
        about, default = option.metadata, option.default
        if about["section"] not in sections:
            sections[about["section"]] = parser.add_argument_group(about["section"])
        details: dict[str, Any] = {"dest": name, "help": about["help"]}
        if isinstance(default, bool):
            details["action"] = argparse.BooleanOptionalAction if default else "store_true"
        else:
            details |= {"metavar": about["metavar"]} | ({"nargs": "+", "action": "extend"} if default == () else {})
            details["help"] += "" if default in (None, (), "") else f" (default: {default})"
        sections[about["section"]].add_argument(flag(name), *about["aliases"], **details)
    running = sections[RUNNING]
    running.add_argument(
        "--config-file",
        metavar="FILE",
        help="settings as YAML or JSON, such as an OUTPUT's logs/settings.json; flags override it",
    )
    running.add_argument(
        "--dry-run", action="store_true", help="list the runs that would be analysed and left out; write nothing"
    )
    running.add_argument(
        "--reports-only", action="store_true", help="make the report again from OUTPUT alone; INPUT is not read"
    )
    running.add_argument(
        "--write-graph", action="store_true", help="also draw the workflow as logs/graph.svg, if Graphviz is installed"
    )
    running.add_argument("--verbose", "-v", action="store_true", help="show Nipype's log instead of the progress bar")
    ignored = ("--notrack", "--skip-bids-validation", "--skip_bids_validator", "--stop-on-first-crash")
    running.add_argument(
        *ignored, action="store_true", dest="ignored", help="accepted for other apps' wrappers; always so"
    )
    return parser


def make_settings(given: dict[str, Any], config_file: str | None) -> Settings:
    """Flags override the settings file, which overrides a model's settings."""
    values = (_read_config(config_file) if config_file else {}) | given
    if values.get("model"):
        from dfnc_nipype.engine.model import inherited_settings, with_model

        return with_model(Settings(**inherited_settings(values["model"], not values.get("timeseries")) | values))
    return Settings(**values)


def main(argv: Sequence[str] | None = None) -> int:
    words = _joined(sys.argv[1:] if argv is None else argv, "--sbatch-args")  # its value starts with dashes
    if words[:1] and words[0].startswith("-"):  # INPUT is yet to come, and is no second term
        words = _joined(words, "--contrast")
    given = vars(build_parser().parse_args(words))
    level, config_file = given.pop("level"), given.pop("config_file", None)
    switches = {name for name in _SWITCHES if given.pop(name, False)}
    # Set before NumPy loads. Jobs inherit them, and run in parallel instead.
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _dispatch(given, config_file, level, switches)
    except InputError as error:
        print(f"dfnc-nipype: error: {error.message}", file=sys.stderr)
        return 2
    except ExecutionError as error:
        print(f"dfnc-nipype: error: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        remedy = "Put that right; the same command then carries on from what was finished."
        print(f"dfnc-nipype: error: {error}. {remedy}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("dfnc-nipype: interrupted. The same command carries on from what was finished.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _joined(words: Sequence[str], option: str) -> list[str]:
    """With the option and the word after it as one, so that it takes just that word."""
    joined: list[str] = []
    for word in words:
        if joined[-1:] == [option]:
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _dispatch(given: dict[str, Any], config_file: str | None, level: str, switches: set[str]) -> None:
    if "reports_only" in switches:
        if "dry_run" in switches or level != "group":
            raise InputError("--reports-only is for the group level, and writes the report. Drop --dry-run, if given.")
        from dfnc_nipype.execution import remake_report

        return remake_report(given.pop("output_dir"), (_read_config(config_file) if config_file else {}) | given)
    settings = make_settings(given, config_file)
    settings.check_level(level)
    if "dry_run" in switches:
        from dfnc_nipype.preview import preview

        return preview(settings, level)
    from dfnc_nipype.execution import execute

    return execute(settings, level, "write_graph" in switches, "verbose" in switches)


def _read_config(path: str) -> dict[str, Any]:
    """Each value means what the same text would after its flag."""
    from dfnc_nipype.io.settings_files import as_switch, read_settings

    content, values = read_settings(path, as_written=True), {}
    is_saved = 2 * len(content) > len(OPTIONS)  # as an OUTPUT's are, which list the defaults too
    for key, value in content.items():
        if (name := key.lstrip("-").replace("-", "_")) not in OPTIONS:
            raise InputError(f"{path}: {key} is not a setting.{suggest(name, OPTIONS)} See dfnc-nipype --help.")
        if name in values:
            raise InputError(f"{path}: {name} is given twice. Keep one.")
        default = OPTIONS[name].default
        if value is None and (default not in (None, (), "") or (name in _OFF_AT_ZERO and not is_saved)):
            raise InputError(
                f"{path}: {key} is null or empty, which is ambiguous: it may mean the default, or off. Remove it for"
                f" the default, or give a value ({flag(name)}: {OPTIONS[name].metadata['help']})."
            )
        items = value if default == () and isinstance(value, list) else [value]
        if value is not None and not all(isinstance(item, str | bool) for item in items):
            expected = "a list of values, with null in quotes if it is one" if default == () else "one value"
            raise InputError(f"{path}: {key} takes {expected}, not {value!r}. Correct it.")
        values[name] = as_switch(value) if isinstance(default, bool) else value
    return values
