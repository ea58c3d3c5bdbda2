"""Time and memory of a command, and tables in the docs."""

import re
import shutil
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from benchmarks.inputs import ROOT, SCRATCH


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # peak of all processes, with shared pages counted once (PSS)
    summed_rss: float


def measure(*words, environment=None):
    start, peak, summed = time.perf_counter(), 0, 0
    with open(SCRATCH / "last.log", "w") as log:
        process = psutil.Popen(list(map(str, words)), stdout=log, stderr=log, cwd=ROOT, env=environment)
        while process.poll() is None:
            with suppress(psutil.Error):
                found = [one.memory_full_info() for one in [process, *process.children(True)]]
                peak, summed = max(peak, sum(one.pss for one in found)), max(summed, sum(one.rss for one in found))
                process.wait(0.25)
    if process.returncode:
        raise RuntimeError((SCRATCH / "last.log").read_text())
    return Cost(time.perf_counter() - start, peak / 1e9, summed / 1e9)


def fresh_output():
    shutil.rmtree(output := SCRATCH / "output", ignore_errors=True)
    return output


def command(root, level, *flags, output=None, environment=None):
    """The whole command with its start-up, into a new OUTPUT unless one is given."""
    return measure(
        sys.executable, "-m", "dfnc_nipype", root, output or fresh_output(), level, *flags, environment=environment
    )


def call(function, *arguments):
    """A function of these benchmarks, in a process of its own. Its arguments arrive as text."""
    script = f"import sys; from {function.__module__} import {function.__name__} as f; f(*sys.argv[1:])"
    return measure(sys.executable, "-c", script, *arguments)


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def fastest(repeats, function, *arguments):
    """``timed``, for what is too quick to time once."""
    return min((timed(function, *arguments) for _ in range(repeats)), key=lambda one: one[0])


def publish(name, header, rows):
    """Print a table, and put it between its markers in the docs."""
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows)]
    print(f"\n{name}", *lines, sep="\n", flush=True)
    for page in (ROOT / "docs").glob("*.md"):
        pattern = rf"(<!-- {name} -->\n).*?(<!-- end -->)"
        text, count = re.subn(
            pattern, lambda found: found[1] + "\n".join(lines) + "\n" + found[2], page.read_text(), flags=re.DOTALL
        )
        if count:
            page.write_text(text)
