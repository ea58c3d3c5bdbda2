"""A dry run refuses what the run would, in the same words, and writes nothing."""

import os
import shutil

import nibabel as nib
import numpy as np
import pytest

from dfnc_nipype.cli import main
from tests.studies import BoldStudy, SignalStudy, contents

ICA = "--regions ica --template"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    bold, signals = BoldStudy(folder / "in", 2), SignalStudy(folder / "signals", 2)
    shutil.copy(bold.atlas, folder / "a.nii.gz")
    shutil.copy(bold.atlas, folder / "tpl-Other_dseg.nii.gz")
    (folder / "damaged.nii.gz").write_bytes(bold.atlas.read_bytes()[:150])
    bold.save(folder / "maps.nii", np.stack([bold.labels == 10, bold.labels == 20], -1).astype(np.float32))
    bold.save(folder / "empty.nii", np.zeros((2, 2, 2)))
    far = nib.affines.from_matvec(np.eye(3), [900, 0, 0])
    nib.Nifti1Image(np.ones((4, 4, 4)), far).to_filename(folder / "far.nii")
    (folder / "twice.tsv").write_text("index\tname\n10\ta\n10\tb\n")
    (folder / "nodes.tsv").write_text("name\nlabel_10\nnowhere\nelsewhere\n")
    (folder / "list.yml").write_text("plugin: MultiProc\nplugin_args: [1]\n")
    (folder / "procs.yml").write_text("plugin: MultiProc\nplugin_args: {n_procs: many}\n")
    (folder / "unknown.yml").write_text("plugin: Nonesuch\n")
    SignalStudy(folder / "fewer", 2, n_regions=9)
    for words in (
        [signals.root, folder / "of-signals", "group", *signals.flags],
        [bold.root, folder / "of-images", "group", *bold.flags, "--regions", "atlas"],
    ):
        assert main([*map(str, words), "--plugin", "Linear", "--n-states", "2"]) == 0
    shutil.copytree(bold.root, folder / "infants")
    for path in (folder / "infants").rglob("*MNI152*"):
        path.rename(str(path).replace("MNI152NLin2009cAsym", "MNIInfant"))
    return folder


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("in --atlas schaefer", "schaefer100, schaefer200"),
        ("in --atlas absent.nii", "file not found"),
        ("in --atlas damaged.nii.gz", "damaged.nii.gz"),
        ("in --atlas maps.nii", "whole-number labels"),
        ("in --atlas empty.nii", "no label but 0"),
        ("in --atlas far.nii", "misses the brain"),
        ("in --atlas tpl-Other_dseg.nii.gz", "is in Other space"),
        ("in --atlas a.nii.gz --atlas-labels absent.tsv", "file not found"),
        ("in --atlas a.nii.gz --atlas-labels twice.tsv", "listed twice"),
        ("in --atlas aal --atlas-labels twice.tsv", "names of its own"),
        ("in --atlas a.nii.gz --regions atlas --nodes nodes.tsv", "nodes.tsv"),
        ("in --atlas a.nii.gz --nodes absent.tsv", "file not found"),
        ("in --atlas a.nii.gz --mem 550", "Learning regions needs about"),
        ("in --atlas a.nii.gz --regions atlas --mem 300", "Extraction needs about"),
        ("in --atlas far.nii --per-person", "misses the brain"),
        ("infants", "is in MNI152 space"),
        (f"in {ICA} absent.nii", "file not found"),
        (f"in {ICA} a.nii.gz", "two component maps"),
        (f"in {ICA} maps.nii --atlas-labels twice.tsv", "listed twice"),
        (f"in {ICA} maps.nii --nodes nodes.tsv", "nodes.tsv"),
        ("infants --model of-images", "the runs are in MNIInfant"),
        ("in --model of-signals", "fitted to ready signals"),
        ("fewer --timeseries *.npy --tr 2 --model of-signals", "not those of the input"),
        ("signals --timeseries *.npy --tr 2 --nodes nodes.tsv", "nodes.tsv"),
        ("in --atlas a.nii.gz --use-plugin list.yml", "plugin_args must be"),
        ("in --atlas a.nii.gz --use-plugin procs.yml", "n_procs must be"),
        ("in --atlas a.nii.gz --use-plugin unknown.yml", "one of Nipype's"),
        ("in --atlas a.nii.gz --sbatch-args=--comment='x", "Check its quotes"),
    ],
)
def test_both_refuse_alike(dfnc, folder, out, monkeypatch, words, cause):
    monkeypatch.chdir(folder)
    root, *flags = words.split()
    words = [root, out, "participant" if "--per-person" in flags else "group", *flags]
    dry = dfnc(*words, "--dry-run", status=2).partition("error: ")[2]
    assert cause in dry
    assert not out.exists()
    assert dry in dfnc(*words, status=2)


@pytest.mark.parametrize(
    "flags", ["--atlas a.nii.gz", "--atlas a.nii.gz --per-person", f"{ICA} maps.nii", "--model of-images"]
)
def test_a_sound_command_passes(dfnc, folder, out, monkeypatch, flags):
    monkeypatch.chdir(folder)
    assert "2 runs of 2 people" in dfnc("in", out, "participant", *flags.split(), "--dry-run")
    assert not out.exists()


def test_regions_that_output_has_are_held_against_nodes(dfnc, bold, tmp_path, out):
    dfnc(bold.root, out, "parcellation", *bold.flags)
    before = contents(out)
    (nodes := tmp_path / "nodes.tsv").write_text("name\nlabel_50\nlabel_10\n")  # the second was split
    assert "nodes.tsv" in dfnc(bold.root, out, "group", *bold.flags, "--nodes", nodes, "--dry-run", status=2)
    assert contents(out) == before


def test_a_missing_sbatch_is_refused(signals, tmp_path, out, monkeypatch, capsys):
    def dry_run(*flags):
        words = [signals.root, out, "group", *signals.flags, "--plugin", "SLURM", "--dry-run", *flags]
        return main(list(map(str, words))), capsys.readouterr().err

    (tools := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", os.fspath(tools))
    assert "sbatch is not on the PATH" in dry_run()[1]
    assert not out.exists()
