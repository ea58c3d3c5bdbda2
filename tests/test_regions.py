import shutil
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from nibabel.cifti2 import BrainModelAxis, LabelAxis, SeriesAxis
from nilearn.datasets import load_mni152_gm_mask
from nilearn.maskers import NiftiLabelsMasker
from scipy import ndimage
from sklearn.metrics import adjusted_rand_score

from dfnc_nipype import HDBSCANParcellation, InputError, Settings
from dfnc_nipype.engine.preflight import find_study
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.regions.atlases import load_atlas
from dfnc_nipype.regions.halves import compared_labels
from dfnc_nipype.regions.options import RegionOptions
from dfnc_nipype.regions.packaged import MNI_TO_TALAIRACH
from dfnc_nipype.regions.scaffold import build_scaffold
from dfnc_nipype.regions.sketches import sketch_run
from dfnc_nipype.signals.coverage import settle_coverage
from tests.audit.signals import image_run
from tests.studies import SPACE, BoldStudy, only, planted_runs, read, state_accuracy

RAW = ["--denoise", "none", "--high-pass", 0, "--low-pass", 0]
ANTS = Path(__file__).parent / "data" / "ants"


@pytest.mark.parametrize(("voxel", "fwhm"), [(2, 6), (3, 0), (3, 6), (4, 6)])
def test_labels_with_one_signal_stay_whole_and_two_are_found(voxel, fwhm):
    rng, side = np.random.default_rng(voxel), 24 // voxel
    x, y, z = np.indices((4 * side, 3 * side, side))
    labels = 1 + x // side + 4 * (y // side)
    parcels = np.where((labels > 10) & (z < side // 2), labels + 2, labels)
    values = rng.standard_normal((15, 300))[parcels] + 2 * rng.standard_normal((*labels.shape, 300))
    values = ndimage.gaussian_filter(values.astype(np.float32), [fwhm / 2.355 / voxel] * 3 + [0])
    affine = np.diag([voxel] * 3 + [1])
    model = HDBSCANParcellation(nib.Nifti1Image(labels.astype(np.int16), affine)).fit(nib.Nifti1Image(values, affine))
    counts = model.labels_["n_regions"].to_numpy()
    assert (counts[:10] == 1).mean() >= 0.9 and counts[10:].tolist() == [2, 2]
    assert (model.labels_["silhouette"][10:] > 0.3).all()


def test_threads_change_no_region_and_no_signal(bold):
    runs = [bold.path(person) for person in (1, 2, 3)]
    one, many = (HDBSCANParcellation(bold.atlas, n_jobs=n_jobs).fit_transform(runs) for n_jobs in (1, 3))
    assert np.array_equal(one, many) and one[0].shape[1] == 10


def test_the_masker_gives_means_of_connected_regions(bold):
    bold.edit(1, lambda values: values.__setitem__((slice(13, 19), slice(7, 13), 1), values[13:19, 7:13, 6] + 1))
    masker = HDBSCANParcellation(bold.atlas, mask_img=bold.path(1, "desc-brain_mask.nii.gz"))
    found = masker.fit_transform(bold.path(1))
    np.testing.assert_allclose(
        found, NiftiLabelsMasker(masker.labels_img_, standardize=None).fit_transform(bold.path(1)), rtol=1e-5
    )
    np.testing.assert_allclose(masker.dissimilarity_, 1 - np.corrcoef(found.T), atol=0.02)
    regions = np.asarray(masker.labels_img_.dataobj)
    assert {ndimage.label(regions == index, np.ones((3, 3, 3)))[1] for index in masker.regions_["index"]} == {1}
    assert masker.inverse_transform(found).shape == nib.load(bold.path(1)).shape
    confounds = read(bold.confounds(1))[["csf"]]
    cleaned = masker.transform(bold.path(1), confounds, np.arange(5, 160))
    assert np.isnan(cleaned[:5]).all() and np.abs(cleaned[5:].T @ confounds["csf"][5:]).max() < 1e-6


@pytest.mark.parametrize(("connected", "expected"), [(True, 3), (False, 2)])
def test_separate_pieces_of_one_signal_are_regions_of_their_own(connected, expected):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((2, 200))[np.indices((12, 4, 4))[0] // 4 % 2] + rng.standard_normal((12, 4, 4, 200))
    atlas, image = (nib.Nifti1Image(one, np.diag([3, 3, 3, 1])) for one in (np.ones((12, 4, 4)), values))
    for selection in ("distinct", "eom"):
        assert (
            HDBSCANParcellation(atlas, connected=connected, cluster_selection=selection).fit(image).n_regions_
            == expected
        )


def test_each_person_can_have_regions_but_no_group_states(dfnc, bold, out):
    bold.set_motion(3, range(160))
    assert "Left out sub-03" in dfnc(bold.root, out, "parcellation", *bold.flags, "--per-person")
    dfnc(bold.root, out, "participant", *bold.flags, "--per-person")
    found = np.asarray(nib.load(only(out, "sub-02/anat/*_dseg.nii.gz")).dataobj)
    assert adjusted_rand_score(bold.parcels[found > 0], found[found > 0]) > 0.9
    assert read(only(out, "sub-02/func/*_timeseries.tsv")).shape == (160, found.max())
    assert read(only(out, "sub-02/anat/*_labels.tsv"))["kept_share"].between(0.6, 1).all()
    assert not list(out.glob("tpl-*"))
    assert "cannot feed group states" in dfnc(bold.root, out, "group", *bold.flags, "--per-person", status=2)


def test_means_equal_nilearns_for_scaled_big_endian_integers(dfnc, data, out):
    dfnc(
        data / "rest-10mm",
        out,
        "participant",
        "--regions",
        "atlas",
        "--atlas",
        "aal",
        "--participant-label",
        "01",
        *RAW,
    )
    folder = data / "rest-10mm/sub-01/func"
    masker = NiftiLabelsMasker(only(out, "tpl-*/**/*_dseg.nii.gz"), mask_img=only(folder, "*mask*"), standardize=None)
    np.testing.assert_allclose(
        read(only(out, "sub-01/func/*_timeseries.tsv")), masker.fit_transform(only(folder, "*bold.nii.gz")), rtol=1e-5
    )


def test_talairach_is_moved_into_mni_space_and_split_at_the_midline():
    grey = load_mni152_gm_mask(resolution=2)
    atlas, grid = load_atlas("talairach", SPACE), Grid.of(grey)
    labels = atlas.on(grid)
    unmoved = replace(atlas, grid=Grid(atlas.grid.shape, MNI_TO_TALAIRACH @ atlas.grid.affine)).on(grid)
    inside = grey.get_fdata().ravel("F") > 0
    assert (labels[inside] > 0).mean() > (unmoved[inside] > 0).mean() + 0.05
    assert grid.coordinates(np.flatnonzero(labels))[:, 2].max() >= 74
    assert not any("Ventricle" in row["name"] or "Sub-Gyral" in row["name"] for row in atlas.table.values())


@pytest.mark.parametrize(
    ("name", "point", "expected"),
    [
        ("talairach", (-40, -16, 60), "Left_Precentral_Gyrus"),
        ("brodmann", (26, 4, 0), "Right_Putamen"),
        ("aal", (-12, -18, 8), "Thalamus_L"),
        ("harvard-oxford", (24, -4, -18), "Right_Amygdala"),
    ],
)
def test_built_in_atlases_name_known_places(name, point, expected):
    atlas = load_atlas(name, SPACE)
    assert atlas.table[atlas.on(Grid((1, 1, 1), nib.affines.from_matvec(np.eye(3), point)))[0]]["name"] == expected
    with pytest.raises(InputError, match="MNI152"):
        load_atlas(name, "MNIInfant")


@pytest.mark.parametrize(
    ("pattern", "count", "label", "name"),
    [
        ("aal/*.gz", 116, 2002, "Precentral_R"),
        ("schaefer/*100P*.gz", 100, 2, "7Networks_LH_Vis_2"),
        ("schaefer/*400P*.gz", 400, 201, "7Networks_RH_Vis_1"),
        ("talairach/*.gz", 1105, 5, "Left Brainstem.Medulla.*.*.*"),
    ],
)
def test_real_atlases_from_a_path(data, pattern, count, label, name):
    table = load_atlas(str(only(data / "atlases", pattern)), SPACE).table
    assert (len(table), table[label]["name"]) == (count, name)


def test_names_follow_ids_when_labels_vanish_or_lie_outside(dfnc, bold, tmp_path, out):
    fine = np.kron(bold.labels, np.ones((3, 3, 3), int))
    fine[3, 3, 3], fine[:, :, :3] = 5, 7
    folder = tmp_path / "atlases" / f"tpl-{SPACE}"
    folder.mkdir(parents=True)
    affine = bold.affine @ nib.affines.from_matvec(np.eye(3) / 3, [-1 / 3] * 3)
    nib.Nifti1Image(fine.astype(np.int16), affine).to_filename(folder / f"tpl-{SPACE}_atlas-Mine_res-1_dseg.nii.gz")
    (folder.parent / "atlas-Mine_dseg.tsv").write_text(
        "index\tname\n" + "".join(f"{i}\tarea{i}\n" for i in (60, 5, 50, 7, 40, 30, 20, 10))
    )
    dfnc(bold.root, out, "group", "--regions", "atlas", "--atlas", folder.parent, *RAW)
    signals = read(only(out, "sub-01/func/*atlas-Mine*_timeseries.tsv"))
    assert list(signals.columns) == [f"area{i}" for i in range(10, 70, 10)]
    np.testing.assert_allclose(
        signals["area50"], nib.load(bold.path(1)).get_fdata()[bold.labels == 50].mean(axis=0), rtol=1e-7
    )
    reasons = read(out / "group/excluded.tsv").set_index("region")["reason"]
    assert "resampling" in reasons["area5"] and "0% of it" in reasons["area7"]


def test_a_badly_covered_run_goes_and_a_commonly_lost_region_goes(dfnc, tmp_path, out):
    study = BoldStudy(tmp_path / "in", 6)
    study.edit(1, lambda mask: mask.__setitem__(slice(0, 12), 0), "desc-brain_mask.nii.gz")
    for person in (2, 3):
        study.edit(person, lambda mask: mask.__setitem__((slice(13, 17), slice(7, None)), 0), "desc-brain_mask.nii.gz")
    dfnc(study.root, out, "group", *study.flags)
    excluded, coverage = read(out / "group/excluded.tsv"), read(out / "group/coverage.tsv").set_index("name")
    assert excluded["participant_id"].dropna().tolist() == ["sub-01"]
    assert excluded["region"].dropna().tolist() == ["label_60"]
    assert coverage.loc["label_60", "min_coverage"] == pytest.approx(1 / 3, abs=0.01)
    assert len(read(out / "group/nodes.tsv")) == 9


def test_several_bad_runs_cannot_strip_the_study():
    missing = np.zeros((10, 20), bool)
    missing[:3, :10] = True
    assert settle_coverage(missing).all()


def test_an_atlas_that_misses_the_brain_is_refused(dfnc, bold, out):
    nib.Nifti1Image(bold.labels.astype(np.int16), bold.affine + np.eye(4, k=3) * 500).to_filename(bold.atlas)
    printed = dfnc(bold.root, out, "group", *bold.flags, status=2)
    assert bold.atlas.name in printed and "misses the brain" in printed


def test_regions_reach_a_persons_own_space_as_ants_carries_them(dfnc, tmp_path, out):
    carried, root = nib.load(ANTS / "labels_T1w.nii.gz"), tmp_path / "in"
    labels, rng = np.asarray(carried.dataobj).astype(int), np.random.default_rng(0)
    truth = planted_runs(1, 100, 9, 2)[0][0]
    for name in ("func", "anat"):
        (root / "sub-01" / name).mkdir(parents=True)
    prefix = f"{root}/sub-01/func/sub-01_task-rest_space-T1w"
    values = truth.T[labels] + rng.standard_normal((*labels.shape, 100))
    nib.Nifti1Image(values.astype(np.float32), carried.affine).to_filename(f"{prefix}_desc-preproc_bold.nii.gz")
    nib.Nifti1Image((labels > 0).astype(np.uint8), carried.affine).to_filename(f"{prefix}_desc-brain_mask.nii.gz")
    flags = ["--atlas", ANTS / "labels_template.nii.gz", "--tr", 2, *RAW]
    assert "transform" in dfnc(root, out, "participant", *flags, status=2)

    for name in ("from-T1w_to-template", "from-template_to-T1w"):
        shutil.copy(
            ANTS / f"{name}.h5", root / f"sub-01/anat/sub-01_{name.replace('template', SPACE)}_mode-image_xfm.h5"
        )
    template = nib.load(ANTS / "labels_template.nii.gz")
    voxels = Grid.of(template).voxels_of(Grid.of(carried), transform=str(ANTS / "from-template_to-T1w.h5"))
    ours = np.append(template.get_fdata().ravel("F"), 0)[voxels]
    assert (ours == labels.ravel("F"))[(ours > 0) | (labels.ravel("F") > 0)].mean() > 0.98
    dfnc(root, out, "parcellation", *flags)
    assert read(only(out, "tpl-*/anat/*_labels.tsv"))["coverage"].min() > 0.9
    dfnc(root, out, "participant", *flags, "--regions", "atlas")
    found = read(only(out, "sub-01/func/*_timeseries.tsv")).to_numpy()
    assert found.shape[1] == 8 and np.diag(np.corrcoef(found.T, truth.T[1:]), 8).min() > 0.97


def test_cifti_runs_go_through_a_dlabel_atlas(dfnc, tmp_path, out):
    runs, states = planted_runs(4, 200, 8, 2)
    rng, vertices = np.random.default_rng(0), np.arange(40, 1000)
    parcels, surface = (vertices - 40) // 120, BrainModelAxis.from_surface(vertices, 1000, "CortexLeft")
    for person, run in enumerate(runs):
        (folder := tmp_path / f"in/sub-{person}/func").mkdir(parents=True)
        image = nib.Cifti2Image(
            (run[:, parcels] + rng.standard_normal((200, 960))).astype(np.float32), (SeriesAxis(0, 2, 200), surface)
        )
        image.to_filename(folder / f"sub-{person}_task-rest_space-fsLR_den-91k_bold.dtseries.nii")
    (tmp_path / "in/task-rest_bold.json").write_text('{"RepetitionTime": 2}')
    # The atlas has the medial wall too, so its vertices are numbered otherwise.
    axes = (
        LabelAxis(["a"], [{i: (f"area{i}", (0, 0, 0, 1)) for i in range(5)}]),
        BrainModelAxis.from_mask(np.ones(1000), "CortexLeft"),
    )
    nib.Cifti2Image(np.append(np.zeros(40), parcels // 2 + 1)[None], axes).to_filename(
        atlas := tmp_path / "areas.dlabel.nii"
    )
    dfnc(tmp_path / "in", out, "group", "--atlas", atlas, "--denoise", "none")
    found = nib.load(only(out, "tpl-fsLR/**/*.dlabel.nii")).get_fdata()[0]
    assert adjusted_rand_score(parcels[found > 0], found[found > 0]) > 0.95
    assert read(out / "group/nodes.tsv")["name"][0] == "area1_1" and state_accuracy(out, states) > 0.85
    assert "no runs found" in dfnc(tmp_path / "in", out, "group", "--denoise", "none", status=2)


def test_a_real_task_run_is_split_and_the_loss_of_voxels_is_told(dfnc, data, tmp_path, out):
    (folder := tmp_path / "in/sub-01/func").mkdir(parents=True)
    atlas = data / "task-regions/subj0_parcellation.nii.gz"
    for source, kind in ((atlas.with_name("subj0_bold_session0.nii.gz"), "preproc_bold"), (atlas, "brain_mask")):
        shutil.copy(source, folder / f"sub-01_task-a_space-{SPACE}_desc-{kind}.nii.gz")
    printed = dfnc(tmp_path / "in", out, "group", "--atlas", atlas, "--tr", 2.4, "--denoise", "none")
    found, labels = (nib.load(path).get_fdata() for path in (only(out, "tpl-*/**/*_dseg.nii.gz"), atlas))
    assert found.max() > 2 and f"Only {(found > 0).sum() / (labels > 0).sum():.0%} of the labelled voxels" in printed


def test_a_built_in_atlas_wins_over_a_folder_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "aal").mkdir()
    assert Settings(output_dir="aal", atlas="aal").atlas == "aal"
    assert Settings(output_dir="out", atlas="./aal").atlas == str(tmp_path / "aal")


def test_the_report_says_how_well_two_halves_of_the_people_agree(dfnc, tmp_path, out):
    def cut_the_first_label_along_another_axis(values):
        values[1:7, 1:7, 1:7] = values[1:7, 1:7, 1:7].swapaxes(0, 2).copy()

    study = BoldStudy(tmp_path / "in", 6)
    for person in (2, 4, 6):
        study.edit(person, cut_the_first_label_along_another_axis)
    dfnc(study.root, out, "group", *study.flags)
    labels = read(only(out, "tpl-*/anat/*_labels.tsv"))
    np.testing.assert_allclose(labels["split_half_rand"], [0, 1, 1, 1, np.nan, np.nan], atol=0.02)
    page = (out / "report.html").read_text()
    assert "in 4 of those labels" in page
    assert "adjusted Rand index of 0.75" in page


@pytest.mark.parametrize("n_voxels", [100, 5000, 50_000])
def test_some_labels_of_every_size_are_compared_within_a_budget(n_voxels):
    sizes = dict(enumerate(np.linspace(n_voxels / 2, n_voxels, 90).astype(int)))
    chosen = [sizes[label] for label in compared_labels(sizes)]
    assert min(sum(sizes.values()), 6000) <= sum(chosen) <= max(15_000, n_voxels)


def test_a_long_runs_sketch_keeps_the_correlations_of_its_cleaned_start(tmp_path):
    study = BoldStudy(tmp_path / "in", 1, 400)
    settings = Settings(input_dir=study.root, output_dir=tmp_path / "out", atlas=study.atlas)
    options, (run,) = settings.options(RegionOptions), find_study(settings).runs
    scaffold = build_scaffold([run], load_atlas(options.atlas, SPACE), options)
    sketch = sketch_run(run, scaffold, 20, options)[0][::9].astype(float)
    values = nib.load(study.path(1)).get_fdata().reshape(-1, 400, order="F")[scaffold.voxels[::9]]
    start = replace(image_run(study, 1), kept=np.arange(400) < 209)  # 80 values and 26 regressors, in 51% of the band
    expected = np.corrcoef(start.clean(values.T)[:209].T)
    assert sketch.shape[1] == 80
    np.testing.assert_allclose(sketch @ sketch.T / 80, expected, atol=0.06)


def test_the_seed_changes_no_region_in_a_study_of_up_to_twenty_runs(dfnc, tmp_path):
    study = BoldStudy(tmp_path / "in", 12, 300, noise=4)
    for seed in (0, 1):
        dfnc(study.root, tmp_path / str(seed), "parcellation", *study.flags, "--random-seed", seed)
    a, b = (nib.load(only(tmp_path / seed, "tpl-*/anat/*.nii.gz")).get_fdata() for seed in "01")
    assert a.max() > 6
    np.testing.assert_array_equal(a, b)
