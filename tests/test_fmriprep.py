"""Which of fMRIPrep's files are analysed, and with which companions."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest

from dfnc_nipype import InputError, load_results
from dfnc_nipype.ingestion import transforms
from dfnc_nipype.io.images import Series
from tests.studies import SPACE, only, read
from tests.test_cleaning import planned
from tests.test_ingestion import find, run_files, tree

CHILDREN = "MNIPediatricAsym"


def test_acompcor_takes_the_combined_masks_components_or_is_refused(bold):
    values = np.random.default_rng(0).normal(size=(160, 12))
    names = [f"a_comp_cor_{number:02d}" for number in range(12)]
    read(bold.confounds(1)).assign(**dict(zip(names, values.T, strict=True))).to_csv(bold.confounds(1), sep="\t")
    sidecar = bold.confounds(1).with_suffix(".json")
    masks = {name: {"Mask": "CSF" if number < 6 else "combined"} for number, name in enumerate(names)}
    for content in (None, {}, {name: masks[name] for name in names[7:]}):
        if content is not None:
            sidecar.write_text(json.dumps(content))
        with pytest.raises(InputError, match="which mask each a_comp_cor column"):
            planned(bold.confounds(1), 160, denoise="acompcor")
    sidecar.write_text(json.dumps(masks))
    np.testing.assert_allclose(planned(bold.confounds(1), 160, denoise="acompcor").confounds, values[:, 6:11])


def test_the_atlass_cohort_is_analysed_and_named(dfnc, bold, tmp_path, out):
    for person in range(1, 5):
        for ending in ("desc-preproc_bold.nii.gz", "desc-preproc_bold.json", "desc-brain_mask.nii.gz"):
            for cohort, source in ((5, person), (1, person % 4 + 1)):
                target = str(bold.path(person, ending)).replace(SPACE, f"{CHILDREN}_cohort-{cohort}")
                shutil.copy(bold.path(source, ending), target)
    atlas = shutil.copy(bold.atlas, tmp_path / f"tpl-{CHILDREN}_cohort-5_atlas-a_dseg.nii.gz")
    flags = ["--atlas", atlas, "--regions", "atlas"]
    dfnc(bold.root, out, "group", *flags)
    raw = np.load(only(out, f"sub-01/func/*_space-{CHILDREN}_cohort-5_atlas-a_*_rawsignals.npy"))
    np.testing.assert_allclose(raw[:, 0], nib.load(bold.path(1)).get_fdata()[bold.labels == 10].mean(axis=0))
    results = load_results(out)
    assert results.regions_file.endswith(f"tpl-{CHILDREN}/cohort-5/anat/tpl-{CHILDREN}_cohort-5_atlas-a_dseg.nii.gz")
    assert results.runs["sub-01_task-rest"].signals.shape == (160, 6)
    dfnc(bold.root, tmp_path / "applied", "participant", "--model", out, "--participant-label", "01")
    np.testing.assert_array_equal(np.load(only(tmp_path / "applied", "sub-01/func/*cohort-5*_rawsignals.npy")), raw)

    other = ["--space", f"{CHILDREN}:cohort-1"]
    assert f"is in {CHILDREN}:cohort-5" in dfnc(bold.root, out, "group", *flags, *other, status=2)
    assert "does not say which" in dfnc(bold.root, out, "group", *bold.flags, "--space", CHILDREN, status=2)


def anatomy(session, template=SPACE, with_transforms=True):
    start = f"sub-1/ses-{session}/anat/sub-1_ses-{session}" if session else "sub-1/anat/sub-1"
    ways = [f"from-{a}_to-{b}_mode-image_xfm.h5" for a, b in (("T1w", template), (template, "T1w"))]
    return [f"{start}_{ending}" for ending in ["desc-preproc_T1w.nii.gz", *ways * with_transforms]]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (anatomy("a") + anatomy("b"), ["ses-a", "ses-b"]),
        (anatomy("a") + anatomy("b", with_transforms=False), ["ses-a", None]),
        (anatomy("a") + anatomy("c"), ["ses-a", None]),
        (anatomy("a"), ["ses-a", "ses-a"]),
        (anatomy("") + ["sub-1/ses-b/anat/sub-1_ses-b_from-orig_to-T1w_mode-image_xfm.txt"], ["sub-1", "sub-1"]),
    ],
)
def test_a_session_with_its_own_t1w_borrows_no_transform(tmp_path, files, expected):
    names = [name for session in "ab" for name in run_files(f"sub-1_ses-{session}_task-a", ["space-T1w"])]
    runs = find(tree(tmp_path, names + files), tr=2).runs
    assert [run.to_template and run.to_template.split("/")[-3] for run in runs] == expected
    assert ["is missing" in str(run.problem) for run in runs] == [one is None for one in expected]


def test_runs_in_t1w_space_take_the_transforms_of_the_atlass_cohort(tmp_path):
    names = run_files("sub-1_task-a", ["space-T1w"]) + anatomy("", "MNIInfant+1") + anatomy("", "MNIInfant+2")
    study = find(tree(tmp_path, names), tr=2, atlas="/tpl-MNIInfant_cohort-2_dseg.nii.gz")
    assert study.space == "MNIInfant:cohort-2"
    assert "from-MNIInfant+2_to-T1w" in study.runs[0].from_template


def test_a_persons_anatomy_is_gone_through_once_for_all_sessions(tmp_path, monkeypatch):
    names = [name for n in range(1, 41) for name in run_files(f"sub-1_ses-{n}_task-a", ["space-T1w"]) + anatomy(n)]
    parsed, split_name = [], transforms.split_name
    monkeypatch.setattr(transforms, "split_name", lambda name: parsed.append(name) or split_name(name))
    assert [run.problem for run in find(tree(tmp_path, names), tr=2).runs] == [None] * 40
    assert len(parsed) == 3 * 40


@pytest.mark.parametrize("axes", [[[0, -1], [1, 1], [2, 1]], [[1, 1], [2, -1], [0, -1]]])
def test_a_mask_may_be_stored_along_other_axes(bold, tmp_path, axes):
    inside = np.random.default_rng(0).random(bold.labels.shape) > 0.5
    turned = nib.Nifti1Image(inside.astype(np.uint8), bold.affine).as_reoriented(np.array(axes))
    turned.to_filename(tmp_path / "mask.nii")
    np.testing.assert_array_equal(Series(bold.path(1)).mask(tmp_path / "mask.nii"), inside.ravel(order="F"))
    moved = nib.affines.from_matvec(np.eye(3), [3, 0, 0]) @ turned.affine
    nib.Nifti1Image(turned.get_fdata(), moved).to_filename(tmp_path / "moved.nii")
    with pytest.raises(InputError, match="the mask's grid"):
        Series(bold.path(1)).mask(tmp_path / "moved.nii")


def test_aromas_images_are_analysed_only_when_asked_for(tmp_path):
    start, asked = "sub-1/func/sub-1_task-a_space-MNI152NLin6Asym", "MNI152NLin6Asym:desc-smoothAROMAnonaggr"
    root = tree(tmp_path, [*run_files("sub-1_task-a"), f"{start}_desc-smoothAROMAnonaggr_bold.nii.gz"])
    assert f"pass --space {asked}" in find(root, tr=2, space="MNI152NLin6Asym").runs[0].problem
    assert "--output-spaces MNI152NLin6Asym:res-2" in find(root, tr=2, space=asked).runs[0].problem
    tree(root, run_files("sub-1_task-a", ["space-MNI152NLin6Asym_res-2"]))
    assert "desc-preproc" in find(root, tr=2, space="MNI152NLin6Asym").runs[0].source
    (root / "filter.json").write_text('{"bold": {"desc": "smoothAROMAnonaggr"}}')
    for settings in ({"space": asked}, {"bids_filter_file": root / "filter.json"}):
        (run,) = find(root, tr=2, **settings).runs
        assert (run.problem, run.source) == (None, f"{root}/{start}_desc-smoothAROMAnonaggr_bold.nii.gz")
        assert "computed before ICA-AROMA" in run.warnings[-1]


@pytest.mark.parametrize(
    ("names", "account"),
    [
        (run_files("sub-2_task-a_part-phase"), "no magnitude image"),
        (run_files("sub-2_task-a_chunk-1") + run_files("sub-2_task-a_chunk-2"), "would be the same run as"),
        (
            [name.replace("/func", f"/ses-{n}/func") for name in run_files("sub-2_task-a") for n in (1, 2)],
            "would be the same run as",
        ),
        (["sub-2/func/sub-2_task-a_hemi-L_space-fsaverage5_bold.func.gii"], f"does not exist in {SPACE}"),
        (run_files("sub-2_task-a_echo-2") + run_files("sub-2_task-a_echo-10"), "Only echo 2 was used"),
        ([*run_files("sub-2_task-a"), run_files("sub-2_task-a")[0].removesuffix(".gz")], "The .nii was used"),
    ],
)
def test_each_preprocessed_file_is_analysed_or_accounted_for(tmp_path, names, account):
    good, other = find(tree(tmp_path, run_files("sub-1_task-a") + names), tr=2).runs
    assert (good.problem, good.warnings) == (None, ())
    assert account in (other.problem or " ".join(other.warnings))


def test_files_of_an_uncertain_person_are_listed(dfnc, bold, out):
    stray = shutil.copy(bold.path(1), bold.path(2).parent)
    (bold.root / "sub-04").rename(bold.root / "sub-CON_04")
    assert f"not used   {stray}" in dfnc(bold.root, out, "group", *bold.flags, "--dry-run")
    dfnc(bold.root, out, "group", *bold.flags, "--regions", "atlas")
    excluded = read(out / "group/excluded.tsv")
    assert [path.split("/")[0] for path in excluded["source"]] == ["sub-02", "sub-CON_04"]
    assert "another person's folder" in excluded["reason"][0]
    assert "only letters and digits" in excluded["reason"][1]
    assert read(out / "group/metrics.tsv")["participant_id"].tolist() == ["sub-01", "sub-02", "sub-03"]


def test_an_entity_that_pybids_does_not_know_loses_no_companion(tmp_path):
    (run,) = find(tree(tmp_path, run_files("sub-1_task-a_hash-1f")), tr=2).runs
    assert [str(tmp_path / name) for name in run_files("sub-1_task-a_hash-1f")] == [run.source, run.mask, run.confounds]
