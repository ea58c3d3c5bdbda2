import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from dfnc_nipype.cli import build_parser
from dfnc_nipype.example.study import Example
from tests.conftest import ROOT
from tests.studies import state_accuracy

# A layer may import only itself and those after it.
LAYERS = [
    "__main__",
    "cli",
    "execution",
    "preview",
    "scheduling",
    "workflows",
    "plugins",
    "interfaces",
    "estimators",
    "example",
    "report",
    "io",
    "settings",
    "core",
    "errors",
]


def rank(layer):
    return LAYERS.index(layer if layer in LAYERS else "io")


def test_imports_run_one_way():
    for path in (ROOT / "dfnc_nipype").rglob("*.py"):
        layer = path.relative_to(ROOT).with_suffix("").parts[1]
        for node in ast.walk(ast.parse(path.read_text())):
            names = (
                [alias.name for alias in node.names]
                if isinstance(node, ast.Import)
                else [getattr(node, "module", None) or ""]
            )
            for package, *inner in (name.split(".") for name in names):
                if package == "dfnc_nipype" and inner:
                    assert rank(inner[0]) >= rank(layer), path
                assert not (layer == "core" and package in ("nipype", "bids", "nibabel", "pandas")), path
                assert not (layer in ("io", "report") and package == "nipype"), path


def test_the_wheel_runs_outside_the_checkout(bold, tmp_path, out):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "dfnc_nipype", source / "dfnc_nipype", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    zipfile.ZipFile(next(source.glob("dist/*.whl"))).extractall(site := tmp_path / "site")
    # Files in the place of the cache folders: nothing can be written there, even by root.
    (site / "dfnc_nipype/core/__pycache__").touch()
    (tmp_path / "home").touch()
    script = f"import sys, dfnc_nipype.cli as cli; assert cli.__file__.startswith({str(site)!r}); sys.exit(cli.main())"
    environment = os.environ | {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(tmp_path / "home")}
    subprocess.run(
        [sys.executable, "-c", script, bold.root, out, "group", *bold.flags], cwd=tmp_path, env=environment, check=True
    )
    assert state_accuracy(out, bold.states) > 0.85


def test_the_manual_names_every_option_and_no_other():
    options = {flag for action in build_parser()._actions for flag in action.option_strings}
    rows = re.findall(r"^\| (`-.*?) \|", (ROOT / "docs/usage.md").read_text(), re.MULTILINE)
    documented = {flag for row in rows for flag in re.findall(r"`(-[\w-]+)", row)}
    assert documented <= options
    assert [
        action.dest
        for action in build_parser()._actions
        if action.option_strings and not documented & set(action.option_strings)
    ] == []


@pytest.mark.parametrize("page", ["usage.md", "python.md"])
def test_the_manuals_examples_run(page, tmp_path):
    """Blocks of Python, and blocks marked ``bash``. Those marked ``sh`` need a cluster or data of one's own."""
    Example(n_people=6, n_volumes=150, voxel_size=10.0).write(tmp_path / "bids_examples/simulated")
    language, program = ("python", sys.executable) if page == "python.md" else ("bash", "bash")
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    environment = os.environ | {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
    script = "set -e\n" * (language == "bash") + "\n".join(blocks)
    done = subprocess.run([program, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert len(blocks) > 2 and done.returncode == 0, done.stderr
