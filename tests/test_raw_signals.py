"""Images are read once: with the regions in hand, other settings need only the raw signals."""

import json
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest

from tests.studies import BoldStudy, assert_same_results, contents, only, read, stamps

OTHERS = [["--window", 60], ["--low-pass", 0.1, "--high-pass", 0.01], ["--denoise", "6p"], ["--denoise", "none"]]


def route(bold, regions):
    if regions != "ica":
        return [*bold.flags, "--regions", regions]
    maps = (bold.parcels[..., None] == np.arange(1, 11)).astype(np.float32)
    nib.Nifti1Image(maps, bold.affine).to_filename(template := bold.root.with_name("maps.nii.gz"))
    return ["--regions", "ica", "--template", template]


@pytest.mark.parametrize("regions", ["hdbscan", "atlas", "ica"])
def test_another_window_filter_or_confound_set_needs_no_image(dfnc, bold, tmp_path, out, regions):
    bold.set_motion(2, [40, 41])
    flags = route(bold, regions)
    dfnc(bold.root, out, "participant", *flags)
    for number, other in enumerate(OTHERS):
        dfnc(bold.root, tmp_path / str(number), "participant", *flags, *other)
    kept = stamps(out, "sub-*/func/*_rawsignals.npy")
    bold.drop(1, 2, 3, 4)
    for number, other in enumerate(OTHERS):
        assert "4 of 4 done" in dfnc(bold.root, out, "participant", *flags, *other)
        assert_same_results(out, tmp_path / str(number))
    assert stamps(out, "sub-*/func/*_rawsignals.npy") == kept


def test_no_image_is_so_much_as_opened_again(dfnc, bold, out):
    dfnc(bold.root, out, "group", *bold.flags)
    script = (
        "import sys; from dfnc_nipype.cli import main;"
        " sys.addaudithook(lambda event, args: event == 'open' and print('opened', args[0])); sys.exit(main())"
    )
    words = [bold.root, out, "group", *bold.flags, "--window", "60", "--denoise", "6p", "--plugin", "Linear"]
    opened = subprocess.check_output([sys.executable, "-c", script, *words], text=True).splitlines()
    assert f"opened {bold.confounds(1)}" in opened
    assert [line for line in opened if line.endswith("_bold.nii.gz")] == []


def test_regions_depend_on_neither_window_filter_nor_confounds(dfnc, data, tmp_path):
    for number, other in enumerate([[], ["--window", 60, "--low-pass", 0.1, "--denoise", "6p"]]):
        dfnc(data / "task-3mm", tmp_path / str(number), "parcellation", *other)
    assert_same_results(tmp_path / "0", tmp_path / "1", ignore=["logs/"])


def test_a_run_that_cannot_afford_all_confounds_is_learnt_from_with_fewer(dfnc, tmp_path, out):
    study = BoldStudy(tmp_path / "in", 3, 80)
    study.confounds(3).unlink()
    dfnc(study.root, out, "parcellation", *study.flags, "--denoise", "none")
    cleanings = json.loads(only(out, "tpl-*/anat/*_dseg.json").read_text())["Cleaning"]
    assert [(one["denoise"], one["n_runs"]) for one in cleanings] == [("6p+wmcsf", 2), ("none", 1)]


def test_whole_labels_need_no_image_for_another_threshold_of_motion(dfnc, bold, tmp_path, out):
    bold.set_motion(2, [40, 41])
    flags = route(bold, "atlas")
    dfnc(bold.root, out, "participant", *flags)
    dfnc(bold.root, tmp_path / "fresh", "participant", *flags, "--fd-thresh", 0)
    bold.drop(1, 2, 3, 4)
    dfnc(bold.root, out, "participant", *flags, "--fd-thresh", 0)
    assert_same_results(out, tmp_path / "fresh")
    assert read(only(out, "sub-02/func/*_timeseries.tsv")).notna().all(axis=None)


@pytest.mark.parametrize("regions", ["atlas", "ica"])
def test_raw_signals_that_depend_on_the_censoring_follow_it(dfnc, bold, tmp_path, out, regions):
    """Only one of the thresholds censors volume 40. Means depend on that only if a part of it is NaN."""
    bold.set_motion(2, [40])
    if regions == "atlas":
        bold.edit(2, lambda values: values.__setitem__((slice(1, 3), slice(1, 7), ..., 40), np.nan))
    flags, found = route(bold, regions), []
    for threshold in (0.5, 0, 0.5):
        for target in (out, fresh := tmp_path / f"fresh{len(found)}"):
            dfnc(bold.root, target, "participant", *flags, "--fd-thresh", threshold)
        assert_same_results(out, fresh)
        found.append(only(out, "sub-02/func/*_rawsignals.npy").read_bytes())
    assert found[0] != found[1]


def test_deleted_raw_signals_come_back_and_are_not_needed_for_the_same_settings(dfnc, bold, out):
    dfnc(bold.root, out, "participant", *bold.flags)
    before = contents(out)
    only(out, "sub-01/func/*_rawsignals.npy").unlink()
    fetch = bold.drop(1)
    assert "4 of 4 done" in dfnc(bold.root, out, "participant", *bold.flags)
    assert "must be fetched" in dfnc(bold.root, out, "group", *bold.flags, "--window", 60, status=2)
    fetch()
    dfnc(bold.root, out, "participant", *bold.flags)
    assert contents(out) == before


def test_signals_do_not_stand_for_another_image_that_was_dropped(dfnc, bold, tmp_path, out):
    bold.path(1).rename(tmp_path / "first.nii.gz")
    bold.path(1).symlink_to(tmp_path / "first.nii.gz")
    flags = route(bold, "ica")
    dfnc(bold.root, out, "participant", *flags)
    bold.path(1).unlink()
    bold.path(1).symlink_to(tmp_path / "second.nii.gz")
    assert "Left out sub-01" in dfnc(bold.root, out, "participant", *flags)


def test_a_voxel_that_varies_only_in_a_censored_volume_covers_nothing(dfnc, bold, out):
    def empty_but_for_one_volume(values):
        values[1:5, 1:7, :, np.arange(160) != 40] = 0

    bold.set_motion(2, [40])
    bold.edit(2, empty_but_for_one_volume)
    for threshold, coverage in ((0.5, 0.3333), (0, 1), (0.5, 0.3333)):
        dfnc(bold.root, out, "participant", *route(bold, "atlas"), "--fd-thresh", threshold, "--spike-thresh", 0)
        assert json.loads(only(out, "sub-02/func/*_timeseries.json").read_text())["Coverage"]["label_10"] == coverage


def test_regions_are_learnt_from_what_follows_a_blank_start_and_a_useless_run_is_named(
    dfnc, tmp_path, out, monkeypatch
):
    monkeypatch.setattr("dfnc_nipype.regions.sketches.SKETCH_LENGTH", 120)
    study = BoldStudy(tmp_path / "in", 3, 200, tr=4)
    study.edit(1, lambda values: values.__setitem__((..., slice(0, 150)), 0))
    study.edit(2, lambda values: values.__setitem__(..., 0))
    dfnc(study.root, out, "parcellation", *study.flags)
    about = json.loads(only(out, "tpl-*/anat/*_dseg.json").read_text())
    assert about["LearntFrom"] == ["sub-01_task-rest", "sub-03_task-rest"]
    assert "without sub-02_task-rest" in about["Warnings"][0]
    # At this TR nothing lies above the low-pass.
    assert [(one["denoise"], one["low_pass"]) for one in about["Cleaning"]] == [("6p+wmcsf", 0), ("24p+wmcsf", 0)]
