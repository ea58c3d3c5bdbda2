"""Every public name explains itself, to people, to ``dir`` and to type checkers."""

import doctest
import inspect
import re
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest

import dfnc_nipype
from dfnc_nipype import (
    HDBSCANParcellation,
    InputError,
    Settings,
    interfaces,
    report,
    sliding_window_connectivity,
    workflows,
)
from dfnc_nipype.cli import main
from dfnc_nipype.core import agreement
from dfnc_nipype.errors import as_parameters
from dfnc_nipype.results import RunResults
from tests.conftest import ROOT
from tests.studies import BoldStudy, SignalStudy

PUBLIC = [getattr(module, name) for module in (dfnc_nipype, interfaces, workflows, report) for name in module.__all__]
PUBLIC += [agreement.match_states, agreement.state_agreement, RunResults]


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    """What the examples name: fmriprep/, atlas.nii.gz, signals/ and out/."""
    folder = tmp_path_factory.mktemp("examples")
    BoldStudy(folder / "fmriprep").atlas.rename(folder / "atlas.nii.gz")
    study = SignalStudy(folder / "signals")
    assert main([str(study.root), str(folder / "out"), "group", *study.flags, "--plugin", "Linear"]) == 0
    return folder


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)
def test_its_example_runs(public, example_files, monkeypatch):
    monkeypatch.chdir(example_files)
    monkeypatch.setattr("logging.Logger.manager.disable", 20)  # Nipype's log
    text = inspect.getdoc(public)
    assert "Examples\n--------" in text
    outcome = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, public.__name__, None, 0))
    assert (outcome.failed, outcome.attempted > 1) == (0, True)


@pytest.mark.parametrize(
    "public",
    [one for one in PUBLIC if one not in (InputError, RunResults) and one.__name__ not in interfaces.__all__],
    ids=lambda public: public.__name__,
)
def test_every_parameter_is_documented(public):
    section = inspect.getdoc(public).split("Parameters\n----------\n")[1]
    documented = {name for line in re.findall(r"^([\w, ]+) :", section, re.MULTILINE) for name in line.split(", ")}
    assert set(inspect.signature(public).parameters) - documented == set()


def test_dir_lists_the_names_before_they_are_imported():
    listed = subprocess.check_output([sys.executable, "-c", "import dfnc_nipype; print(*dir(dfnc_nipype))"], text=True)
    assert set(listed.split()) >= {"TwoStepKMeans", "load_results", *dfnc_nipype.__all__}


def test_a_type_checker_finds_the_names_and_their_types(tmp_path, monkeypatch):
    mypy = pytest.importorskip("mypy.api", reason="mypy comes with the lint extra")
    program = "import dfnc_nipype as d; reveal_type(d.load_results('out').n_states); d.load_result"
    program += "".join(f"; d.{name}" for name in dfnc_nipype.__all__)
    (path := tmp_path / "program.py").write_text(program)
    monkeypatch.chdir(ROOT)  # for the package, and the cache of its own check
    printed = mypy.run([str(path)])[0]
    assert re.search(r'Revealed type is "(builtins\.)?int"', printed)
    assert re.findall(r'has no attribute "(\w+)"', printed) == ["load_result"]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: Settings(output_dir="out", fd_thresh=-1), "fd_thresh: expected"),
        (lambda: Settings(output_dir="out", template="maps.nii"), "template is for ICA. Add regions='ica'."),
        (lambda: sliding_window_connectivity(np.eye(9), 2), "or shorten window."),
        (lambda: dfnc_nipype.TwoStepKMeans(9).fit([np.eye(4)]), "or lower n_states."),
        (lambda: HDBSCANParcellation(smoothing_fwhm=-1).fit(blank_run()), "smoothing_fwhm: expected"),
        (lambda: HDBSCANParcellation(t_r=2000).fit(blank_run()), "t_r: 2000 looks like"),
        (lambda: HDBSCANParcellation("tailarach").fit(blank_run()), "atlas tailarach: no such file"),
    ],
)
def test_errors_in_python_name_parameters(call, expected):
    with pytest.raises(InputError, match=re.escape(expected)) as refusal:
        call()
    assert "--" not in str(refusal.value)


def blank_run():
    return nib.Nifti1Image(np.ones((3, 3, 3, 20), np.float32), np.eye(4))


def test_paths_and_fmripreps_flags_are_not_reworded():
    message = "/data/--old/INPUT/a--b.tsv: run fMRIPrep with --level full, or pass --no-refine or --tr 2.5."
    expected = "/data/--old/INPUT/a--b.tsv: run fMRIPrep with --level full, or pass refine=False or tr=2.5."
    assert as_parameters(message) == expected
