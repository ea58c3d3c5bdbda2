import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from dfnc_nipype import Settings
from dfnc_nipype.cli import build_parser
from dfnc_nipype.example.study import Example
from dfnc_nipype.workflows import init_dfnc_wf
from tests.conftest import ROOT
from tests.studies import state_accuracy

# A layer may import only itself and those after it.
LAYERS = [
    "__main__", "cli", "execution", "preview", "scheduling", "workflows", "plugins", "interfaces", "estimators",
    "example", "engine", "report", "statistics", "results", "settings", "measures", "states", "connectivity", "regions",
    "signals", "ingestion", "io", "core", "errors",
]  # fmt: skip
STAGES = ["ingestion", "regions", "signals", "connectivity", "states", "measures", "statistics", "report"]
PACKAGE = ROOT / "dfnc_nipype"
MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if path != PACKAGE / "__init__.py"]


def layer_of(path):
    return path.relative_to(PACKAGE).with_suffix("").parts[0]


def imported(path):
    """The packages that a module imports: ours by their layer, and others by their top name."""
    names = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, path
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    parts = [name.split(".") for name in names]
    ours = {name[1] for name in parts if name[0] == "dfnc_nipype" and name[1:] not in ([], ["__version__"])}
    return ours, {name[0] for name in parts} - {"dfnc_nipype"}


def test_imports_run_one_way():
    upward = [
        (str(path), layer)
        for path in MODULES
        for layer in imported(path)[0]
        if LAYERS.index(layer) < LAYERS.index(layer_of(path))
    ]
    assert upward == []


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_knows_neither_nipype_nor_settings_nor_receipts(stage):
    for path in (PACKAGE / stage).glob("*.py"):
        ours, others = imported(path)
        assert not ours & {"settings", "engine"}, path
        assert "nipype" not in others, path


def test_only_the_graph_imports_nipype_and_the_core_only_numerics():
    users = {layer_of(path) for path in MODULES if "nipype" in imported(path)[1]}
    assert users == {"scheduling", "workflows", "plugins", "interfaces"}
    for path in (PACKAGE / "core").glob("*.py"):
        assert not imported(path)[1] & {"bids", "nibabel", "pandas"}, path


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_has_one_name_everywhere(stage):
    assert (PACKAGE / "interfaces" / f"{stage}.py").exists()
    assert (PACKAGE / "workflows" / f"{stage}.py").exists()
    assert (ROOT / "tests" / f"test_{stage}.py").exists()
    nodes = init_dfnc_wf(settings=Settings(output_dir="out")).list_node_names()
    assert any(f"{stage}_wf." in name for name in nodes)


def test_what_passes_between_stages_is_frozen():
    for path in MODULES:
        if layer_of(path) in (*STAGES, "engine", "io"):
            assert "@dataclass\n" not in path.read_text(), path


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


@pytest.mark.parametrize("page", ["usage.md", "python.md"])
def test_the_examples_of_the_released_manual_are_among_those_that_run(page):
    """One that leaves the manual must be run from ``tests/data`` instead."""
    released = re.findall(r"```\w+\n(.*?)```", (ROOT / "tests/data/manual-0.2.0" / page).read_text(), re.DOTALL)
    assert len(released) > 2
    assert [block for block in released if block not in (ROOT / "docs" / page).read_text()] == []
