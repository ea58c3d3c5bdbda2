import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from dfnc_nipype.cli import main
from tests.studies import BoldStudy, SignalStudy

pytest.register_assert_rewrite("tests.audit")
ROOT = Path(__file__).parents[1]
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck), database=None
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The real data, which are not part of the project."""
    folder = Path(os.environ.get("DFNC_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real data are absent; DFNC_DATA names their folder")
    return folder


@pytest.fixture
def dfnc(capsys):
    """Runs the command in this process, checks its exit status and returns what it printed."""

    def run(*words, status=0):
        returned = main([*map(str, words), "--plugin", "Linear"])
        printed = "".join(capsys.readouterr())
        assert returned == status, printed
        assert "Traceback" not in printed
        return printed

    return run


@pytest.fixture
def bold(tmp_path):
    return BoldStudy(tmp_path / "in")


@pytest.fixture
def signals(tmp_path):
    return SignalStudy(tmp_path / "in")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def command(*words):
    return [sys.executable, "-m", "dfnc_nipype", *map(str, words)]


def run_command(*words, status=0, **options):
    done = subprocess.run(command(*words), capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr
