"""Random sequences of commands on one OUTPUT, with kills, overlaps and dropped input."""

import itertools
import multiprocessing
import os
import random
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from dfnc_nipype import load_results
from dfnc_nipype.cli import main
from tests.studies import BoldStudy, contents

SIGNAL_SETTINGS = [(), ("--low-pass", "0.1"), ("--regions", "atlas"), ("--min-region-size", "4000")]
STATE_SETTINGS = [("--n-states", "3", "--null", "1", "--save-windows"), ("--n-states", "2")]
SELECTIONS = [(), ("--participant-label", "01", "03")]
MISTAKES = [("--denoise", "24p+wmscf"), ("--window", "400"), ("--no-refine", "--n-states", "99")]

LEVELS = ["group", "group", "participant", "parcellation"]
N_SEQUENCES = int(os.environ.get("DFNC_SEQUENCES", 3))


def draw_command(rng):
    return tuple(map(rng.choice, (LEVELS, SIGNAL_SETTINGS, STATE_SETTINGS, SELECTIONS)))


def draw_steps(rng):
    """Each kind of step once, and some twice, in any order."""
    steps = [
        ("run", draw_command(rng)),
        ("run", ("group", *draw_command(rng)[1:])),
        ("kill", draw_command(rng), rng.randint(1, 80)),
        ("kill", ("group", *draw_command(rng)[1:]), rng.randint(80, 280)),
        ("refuse", draw_command(rng), rng.choice(MISTAKES)),
        ("overlap", draw_command(rng), draw_command(rng)),
        ("drop", draw_command(rng), rng.sample([1, 2, 3], rng.randint(1, 3)), draw_command(rng)),
    ]
    return [*rng.sample(steps, len(steps)), ("run", ("group", *draw_command(rng)[1:]))]


def start(study, output, command, more=(), kill_at=0):
    """The command in a process of its own, which SIGKILL ends as it is about to rename or remove its so-manyth file."""

    def run():
        calls = itertools.count(1)

        def watched(change):
            def call(path, *arguments, **options):
                if f"{output}/" in str(path) and "/.work/nipype" not in str(path) and next(calls) == kill_at:
                    os.kill(os.getpid(), signal.SIGKILL)
                return change(path, *arguments, **options)

            return call

        os.replace, os.unlink = watched(os.replace), watched(os.unlink)
        level, *flags = command
        words = [study.root, output, level, *study.flags, *itertools.chain(*flags), *more, "--plugin", "Linear"]
        sys.exit(main(list(map(str, words))))

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    return process


def finish(process):
    process.join(200)
    return process.exitcode


def results(output):
    return {name: content for name, content in contents(output).items() if not name.endswith(".partial")}


def is_groups(name):
    of_runs = "_states." in name or "_windows." in name
    return of_runs or name.startswith(("group/", "figures/", "report", "logs/summary", "logs/CITATION"))


class Session:
    """One study, with what each command gives in a fresh OUTPUT."""

    def __init__(self, folder):
        self.folder, self.study, self.known = folder, BoldStudy(folder / "in", 3, side=4, voxel=4.5), {}
        # Here first, so that the forked commands share the imports and the compiled code.
        words = [self.study.root, folder / "warm", "group", *self.study.flags, "--plugin", "Linear"]
        assert main(list(map(str, words))) == 0

    def fresh(self, command):
        if command not in self.known:
            assert finish(start(self.study, output := Path(tempfile.mkdtemp(dir=self.folder)), command)) == 0
            self.known[command] = results(output)
        return self.known[command]

    def run(self, output, command):
        expected = self.fresh(command)
        assert finish(start(self.study, output, command)) == 0
        found = results(output)
        own = [name for name in expected if command[0] == "group" or not name.startswith("logs/")]
        assert [name for name in own if found.get(name) != expected[name]] == []
        if command[0] == "group":
            assert set(filter(is_groups, found)) <= expected.keys()
        if command[0] == "group" and not command[3]:
            assert found.keys() == expected.keys()

    def kill(self, output, command, kill_at):
        self.fresh(command)
        assert finish(start(self.study, output, command, kill_at=kill_at)) in (0, -signal.SIGKILL)

    def refuse(self, output, command, mistake):
        before = results(output)
        assert finish(start(self.study, output, ("group", *command[1:]), mistake)) == 2
        if any("timeseries" in name for name in before):  # else what was finished until then is kept for the next
            assert results(output) == before

    def overlap(self, output, *both):
        for command in both:
            self.fresh(command)
        assert list(map(finish, [start(self.study, output, command) for command in both])) == [0, 0]

    def drop(self, output, command, people, other):
        """The stored signals serve for their own settings, and survive a command with others."""
        same = ("group", *command[1:])
        self.fresh(same)
        self.run(output, ("participant", *command[1:3], ()))
        fetch = self.study.drop(*people)
        try:
            self.run(output, same)
            assert finish(start(self.study, output, ("participant", *other[1:]))) in (0, 2)
        finally:
            fetch()

    def check(self, output, before):
        found = results(output)
        for person in ("sub-01", "sub-02", "sub-03"):
            had, has = (
                [n for n in files if n.startswith(person) and "_timeseries.tsv" in n] for files in (before, found)
            )
            assert bool(has) >= bool(had)
        group = {name: content for name, content in found.items() if is_groups(name)}
        agreeing = [known for known in self.known.values() if group.items() <= known.items()]
        assert agreeing or not group
        if "report.html" in group:
            assert any(set(filter(is_groups, known)) == group.keys() for known in agreeing)
            assert any(known["logs/settings.json"] == found["logs/settings.json"] for known in agreeing)
        if "group/model.json" in group:
            assert load_results(output).regions_file


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    return Session(tmp_path_factory.mktemp("sequences"))


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
@pytest.mark.parametrize("seed", range(N_SEQUENCES))
def test_no_sequence_loses_work_or_mixes_analyses(session, out, seed):
    for action, *arguments in draw_steps(random.Random(seed)):
        print(action, arguments)
        before = results(out)
        getattr(session, action)(out, *arguments)
        session.check(out, before)
    assert not list(out.glob("[!.]*/**/*.partial"))
