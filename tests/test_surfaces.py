"""fMRIPrep's GIFTI runs, with atlases of two hemispheres."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from nibabel.cifti2 import BrainModelAxis, LabelAxis, SeriesAxis
from nibabel.gifti import GiftiDataArray, GiftiLabel, GiftiLabelTable
from nilearn.surface import InMemoryMesh, SurfaceImage
from sklearn.metrics import adjusted_rand_score

from dfnc_nipype import HDBSCANParcellation, InputError, load_results
from dfnc_nipype.interfaces import ExtractSignals, FindRuns, SplitAtlas
from dfnc_nipype.io.images import Series
from dfnc_nipype.regions.atlases import load_atlas
from tests.studies import drop, only, planted_runs, read, state_accuracy
from tests.test_ingestion import find, listed, tree

N_VERTICES, WALL = 642, 42
NAMES = ["unknown", "front", "back"]
WHOLE = ["--regions", "atlas", "--denoise", "none"]


def save_maps(path, maps, **options):
    nib.GiftiImage(darrays=[GiftiDataArray(np.asarray(one, np.float32), **options) for one in maps]).to_filename(path)


def save_labels(path, values, names=NAMES):
    names = names if isinstance(names, dict) else dict(enumerate(names))
    if path.suffix == ".annot":
        colours = np.array([[25 + 9 * row, 5, 25, 0] for row in names])
        nib.freesurfer.write_annot(path, values, colours, list(names.values()))
        return path
    table = GiftiLabelTable()
    for key, name in names.items():
        table.labels.append(label := GiftiLabel(key, 0, 0, 0, 1))
        label.label = name
    nib.GiftiImage(labeltable=table, darrays=[GiftiDataArray(values.astype(np.int32), "label")]).to_filename(path)
    return path


class SurfaceStudy:
    """In each hemisphere a medial wall of NaN, and two labels of two parcels each. The right's run backwards."""

    def __init__(self, folder, n_people=4):
        self.root, self.folder, rng = folder / "in", folder, np.random.default_rng(0)
        left = np.append(np.zeros(WALL, int), 1 + np.arange(N_VERTICES - WALL) // 150)
        self.parcels = np.append(left, np.where(left, left + 4, 0)[::-1])
        self.labels = (self.parcels + 1) // 2
        self.sides = {"L": (left + 1) // 2, "R": (left[::-1] + 1) // 2}
        signals, self.states = planted_runs(n_people, 160, 8, 2)
        self.values = []
        for person, run in enumerate(signals, 1):
            values = (100 + run[:, self.parcels - 1] + rng.standard_normal((160, 2 * N_VERTICES))).astype(np.float32)
            values[:, self.parcels == 0] = np.nan
            self.values.append(values)
            self.path(person).parent.mkdir(parents=True)
            for side, half in zip("LR", np.split(values, 2, axis=1), strict=True):
                save_maps(self.path(person, side), half)
        (self.root / "task-rest_bold.json").write_text('{"RepetitionTime": 2}')
        self.atlas = self.save_atlas("lh.mine.annot", "rh.mine.annot")

    def path(self, person, side="L"):
        return self.root / f"sub-{person}/func/sub-{person}_task-rest_hemi-{side}_space-fsaverage3_bold.func.gii"

    def save_atlas(self, left, right):
        (self.folder / left).parent.mkdir(exist_ok=True)
        save_labels(self.folder / right, self.sides["R"])
        return save_labels(self.folder / left, self.sides["L"])

    def means(self, person):
        values = self.values[person - 1].astype(float)
        return np.column_stack([values[:, self.labels == label].mean(axis=1) for label in (1, 2, 3, 4)])


@pytest.fixture
def surface(tmp_path):
    return SurfaceStudy(tmp_path)


def raw(out, person):
    return np.load(only(out, f"sub-{person}/func/*_rawsignals.npy"))


@pytest.mark.parametrize(
    ("left", "right", "given"),
    [
        ("lh.aparc.annot", "rh.aparc.annot", "rh.aparc.annot"),
        ("aparc.L.label.gii", "aparc.R.label.gii", "aparc.L.label.gii"),
        ("a/hemi-L_atlas-aparc_dseg.label.gii", "a/hemi-R_atlas-aparc_dseg.label.gii", "a"),
    ],
)
def test_whole_labels_are_each_hemispheres_own_means(dfnc, surface, tmp_path, out, left, right, given):
    surface.save_atlas(left, right)
    dfnc(surface.root, out, "participant", "--atlas", tmp_path / given, *WHOLE)
    np.testing.assert_allclose(raw(out, 2), surface.means(2), rtol=1e-12)
    table = read(only(out, "sub-2/func/sub-2_task-rest_space-fsaverage3_atlas-aparc_stat-mean_timeseries.tsv"))
    assert list(table) == ["Left_front", "Left_back", "Right_front", "Right_back"]
    image = nib.load(only(out, "tpl-fsaverage3/anat/*.dlabel.nii"))
    np.testing.assert_array_equal(image.get_fdata()[0], surface.labels)
    assert list(image.header.get_axis(1).name[[0, -1]]) == [
        f"CIFTI_STRUCTURE_CORTEX_{one}" for one in ("LEFT", "RIGHT")
    ]


def test_planted_parcels_and_states_are_found_and_serve_as_a_model(dfnc, surface, tmp_path, out):
    dfnc(surface.root, out, "group", "--atlas", surface.atlas, "--denoise", "none", "--n-states", 2)
    found = nib.load(only(out, "tpl-*/anat/*.dlabel.nii")).get_fdata()[0]
    assert not found[surface.parcels == 0].any()
    assert adjusted_rand_score(surface.parcels[found > 0], found[found > 0]) > 0.95
    assert state_accuracy(out, surface.states) > 0.85
    assert "mine.annot" in (out / "report.html").read_text()

    surface.atlas.unlink()
    dfnc(surface.root, tmp_path / "applied", "group", "--model", out, "--participant-label", 3)
    fitted, applied = (load_results(one).runs["sub-3_task-rest"].sequence for one in (out, tmp_path / "applied"))
    assert applied.equals(fitted)


def test_a_change_in_a_right_hemisphere_is_noticed(dfnc, surface, tmp_path, out):
    words = (surface.root, out, "group", "--atlas", surface.atlas, *WHOLE)
    dfnc(*words)
    assert "up to date" in dfnc(*words)
    surface.values[0][:, N_VERTICES:] = surface.values[1][:, N_VERTICES:]
    shutil.copy(surface.path(2, "R"), surface.path(1, "R"))
    dfnc(*words)
    np.testing.assert_allclose(raw(out, 1), surface.means(1), rtol=1e-12)
    save_labels(tmp_path / "rh.mine.annot", np.array([0, 2, 1])[surface.sides["R"]])
    dfnc(*words)
    np.testing.assert_allclose(raw(out, 1), surface.means(1)[:, [0, 1, 3, 2]], rtol=1e-12)
    drop([surface.path(1, "L"), surface.path(1, "R"), surface.path(2, "R")])
    dfnc(*words, "--window", 40)
    assert len(read(out / "group/metrics.tsv")) == 4


def test_runs_with_a_bad_hemisphere_are_listed_with_the_cause(dfnc, tmp_path, out):
    study = SurfaceStudy(tmp_path, 7)
    study.path(1, "R").unlink()
    study.path(2, "L").unlink()
    save_maps(study.path(3, "R"), study.values[2][:-1, N_VERTICES:])
    study.path(4, "R").write_bytes(study.path(4, "R").read_bytes()[:200_000])
    image = nib.load(study.path(5, "L"))
    image.meta["AnatomicalStructurePrimary"] = "CortexRight"
    image.to_filename(study.path(5, "L"))
    dfnc(study.root, out, "group", "--atlas", study.atlas, *WHOLE)
    causes = ["hemi-R", "hemi-L", "right hemisphere 159", "truncated", "says CortexRight"]
    for reason, cause in zip(read(out / "group/excluded.tsv")["reason"], causes, strict=True):
        assert cause in reason


@pytest.mark.parametrize("dry", [[], ["--dry-run"]])
def test_atlases_that_do_not_fit_are_refused(dfnc, surface, tmp_path, out, dry):
    def refusal(*flags):
        return dfnc(surface.root, out, "group", "--denoise", "none", *flags, *dry, status=2)

    assert "need a surface --atlas" in refusal()
    assert "--smoothing 0" in refusal("--atlas", surface.atlas, "--smoothing", 4)
    assert "is in fsLR space" in refusal("--atlas", surface.save_atlas("a.L.fs_LR.label.gii", "a.R.fs_LR.label.gii"))
    assert "does not say which" in refusal("--atlas", save_labels(tmp_path / "one.label.gii", surface.sides["L"]))
    save_labels(tmp_path / "rh.mine.annot", np.ones(2562, int))
    assert "642 vertices in a hemisphere, and the other 2,562" in refusal("--atlas", surface.atlas)
    (tmp_path / "rh.mine.annot").unlink()
    assert "rh.mine.annot: file not found" in refusal("--atlas", surface.atlas)


@pytest.mark.parametrize(
    "options", [{"encoding": "ASCII"}, {"encoding": "B64BIN"}, {"ordering": "C"}, {"ordering": "F"}], ids=str
)
def test_each_way_to_store_a_run_gives_its_values(tmp_path, options):
    values = np.random.default_rng(0).integers(99, size=(2, 5, 7))
    for side, half in zip(("lh", "rh"), values, strict=True):
        save_maps(tmp_path / f"{side}.gii", [half.T] if "ordering" in options else half, **options)
    found = list(Series(tmp_path / "lh.gii").volumes(np.ones(5, bool), np.arange(14)))
    np.testing.assert_array_equal(found, np.hstack(values))


def pair(folder, ending, left, right, names, right_names=None):
    save_labels(folder / f"rh.x{ending}", np.array(right), right_names or names)
    return str(save_labels(folder / f"lh.x{ending}", np.array(left), names))


def vertex_names(atlas):
    return [atlas.table[label]["name"] if label else None for label in atlas.labels.tolist()]


def test_the_medial_wall_is_no_region_and_schaefers_names_give_networks(tmp_path):
    wall = "Background+FreeSurfer_Defined_Medial_Wall"
    names = [[wall, f"7Networks_{side}_Vis_1", f"7Networks_{side}_Cont_1", "corpuscallosum"] for side in ("LH", "RH")]
    atlas = load_atlas(pair(tmp_path, ".annot", [0, 1, 2, 3, -1], [2, 1, 0, 3, 1], *names), None)
    left, right = names
    assert vertex_names(atlas) == [None, left[1], left[2], None, None, right[2], right[1], None, None, right[1]]
    assert [row["network"] for row in atlas.table.values()] == ["Vis", "Cont", "Vis", "Cont"]


def test_an_annotations_first_row_may_be_a_region_and_an_unlisted_colour_is_none(tmp_path):
    path = pair(tmp_path, ".annot", [0, 1, 1], [0, 1, 1], ["a", "b"], ["c", "d"])
    content = bytearray((tmp_path / "lh.x.annot").read_bytes())
    content[24:28] = (30 + 5 * 2**8 + 25 * 2**16).to_bytes(4, "big")  # the third vertex's, between the two listed
    (tmp_path / "lh.x.annot").write_bytes(content)
    assert vertex_names(load_atlas(path, None)) == ["a", "b", None, "c", "d", "d"]


def test_an_annotations_ids_may_have_gaps(tmp_path):
    def text(name):
        return np.array([len(name) + 1], ">i4").tobytes() + name.encode() + b"\0"

    content = np.array([3, 0, 20, 1, 10, 2, 0, 1, -2, 8], ">i4").tobytes() + text("lut") + (3).to_bytes(4, "big")
    for row, name, red in ((0, "Unknown", 0), (3, "a", 10), (7, "b", 20)):
        content += row.to_bytes(4, "big") + text(name) + np.array([red, 0, 0, 0], ">i4").tobytes()
    for side in ("lh", "rh"):
        (tmp_path / f"{side}.x.annot").write_bytes(content)
    assert vertex_names(load_atlas(str(tmp_path / "lh.x.annot"), None))[:3] == ["Left_b", "Left_a", None]


def test_ids_that_do_not_repeat_stay(tmp_path):
    atlas = load_atlas(pair(tmp_path, ".label.gii", [181, 0], [0, 1], {0: "???", 1: "R_V1", 181: "L_V1"}), None)
    assert atlas.labels.tolist() == [181, 0, 0, 1]
    assert vertex_names(atlas) == ["L_V1", None, None, "R_V1"]


@pytest.mark.parametrize(
    ("names", "expected"), [("ab", ["Left_a", "Left_b", "Right_b", "Right_a"]), ("abcd", list("abdc")), ("abc", None)]
)
def test_a_table_numbers_each_hemisphere_or_counts_on(tmp_path, names, expected):
    path = pair(tmp_path, ".label.gii", [1, 2], [2, 1], NAMES)
    (table := tmp_path / "names.tsv").write_text("".join(f"{i}\t{name}\n" for i, name in enumerate(names, 1)))
    if expected:
        assert vertex_names(load_atlas(path, None, str(table))) == expected
    else:
        with pytest.raises(InputError, match="its ids are not those of"):
            load_atlas(path, None, str(table))


@pytest.mark.parametrize(("n_vertices", "volume"), [(10242, 25.38), (32492, 8), (163842, 1.587)])
def test_a_vertex_counts_by_the_density_of_its_mesh(tmp_path, n_vertices, volume):
    path = pair(tmp_path, ".label.gii", np.ones(n_vertices), np.ones(n_vertices), NAMES)
    assert load_atlas(path, None).grid.voxel_volume == pytest.approx(volume, rel=1e-3)


def test_the_atlas_chooses_the_mesh_and_the_format(tmp_path):
    spaces = ["fsaverage5", "fsaverage6", "fsaverage", "fsnative", "fsLR_den-32k", "fsLR_den-164k"]
    names = [f"hemi-{side}_space-{space}_bold.func.gii" for side in "LR" for space in spaces]
    names += ["space-fsLR_den-91k_bold.dtseries.nii", "space-MNI152NLin6Asym_desc-preproc_bold.nii.gz"]
    root = tree(tmp_path / "in", [f"sub-1/func/sub-1_task-a_{name}" for name in names])

    def chosen(n_vertices, ending, **settings):
        atlas = pair(tmp_path, ending, np.ones(n_vertices, int), np.ones(n_vertices, int), NAMES)
        (run,) = find(root, atlas=atlas, denoise="none", tr=2, **settings).runs
        assert run.problem is None
        return run.source.partition("task-a_hemi-L_space-")[2].removesuffix("_bold.func.gii")

    assert chosen(10242, ".label.gii") == "fsaverage5"
    assert chosen(40962, ".annot") == "fsaverage6"
    assert chosen(163842, ".annot") == "fsaverage"
    assert chosen(32492, ".label.gii") == "fsLR_den-32k"
    assert chosen(163842, ".label.gii", space="fsLR") == "fsLR_den-164k"
    with pytest.raises(InputError, match="in fsLR and fsaverage, and the atlas's name does not say"):
        chosen(163842, ".label.gii")
    with pytest.raises(InputError, match="which fsnative is not"):
        chosen(10242, ".annot", space="fsnative")


@pytest.mark.parametrize("name", ["ds000001-fmriprep.txt", "ds000228-fmriprep.txt", "ds002790.txt"])
def test_each_releases_gifti_names_are_found(data, tmp_path, name):
    root = listed(data, name, tmp_path / "in")
    lefts = sorted(
        str(path) for path in root.rglob("*.func.gii") if "hemi-L" in path.name and "fsaverage5" in path.name
    )
    tasks = {path.split("task-")[1].split("_")[0] for path in lefts}
    atlas = pair(tmp_path, ".annot", np.ones(10242, int), np.ones(10242, int), NAMES)
    runs = [run for run in find(root, atlas=atlas, task_id=tasks).runs if not run.problem]
    assert sorted(run.source for run in runs) == lefts
    assert {run.tr for run in runs} == {2}


def test_either_kind_of_surface_atlas_serves_either_kind_of_run(surface, tmp_path):
    cortex = np.split(surface.parcels > 0, 2)
    models = BrainModelAxis.from_mask(cortex[1], "CortexRight") + BrainModelAxis.from_mask(cortex[0], "CortexLeft")
    order = np.append(N_VERTICES + np.flatnonzero(cortex[1]), np.flatnonzero(cortex[0]))
    run = nib.Cifti2Image(surface.values[0][:, order], (SeriesAxis(0, 2, 160), models))
    table = {label: (f"area{label}", (0, 0, 0, 1)) for label in range(5)}
    atlas = nib.Cifti2Image(surface.labels[None, order].astype(float), (LabelAxis(["a"], [table]), models))
    expected = surface.means(1)
    for labels, image in ((surface.atlas, run), (atlas, surface.path(1))):
        found = HDBSCANParcellation(labels, min_region_size=1e5).fit_transform(image)
        np.testing.assert_allclose(found - found.mean(axis=0), expected - expected.mean(axis=0), atol=1e-4)


def test_the_masker_takes_nilearns_surface_images(surface):
    mesh = InMemoryMesh(np.zeros((N_VERTICES, 3)), np.zeros((1, 3), int))
    run = SurfaceImage(
        {"left": mesh, "right": mesh}, dict(zip(("left", "right"), np.split(surface.values[0].T, 2), strict=True))
    )
    masker = HDBSCANParcellation(surface.atlas)
    signals, regions = masker.fit_transform(run), masker.labels_img_.get_fdata()[0]
    assert adjusted_rand_score(surface.parcels[regions > 0], regions[regions > 0]) > 0.95
    np.testing.assert_array_equal(signals, masker.transform(surface.path(1)))
    with pytest.raises(InputError, match="only the left hemisphere"):
        masker.fit([surface.path(1, "L"), surface.path(1, "R")])


def test_the_interfaces_take_gifti(surface, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = FindRuns(input_dir=surface.root, atlas=surface.atlas, denoise="none").run().outputs
    given = {"bold_files": runs.bold_files, "repetition_times": 2}
    assert len(read(SplitAtlas(atlas=surface.atlas, **given).run().outputs.table_file)) == 8
    extract = ExtractSignals(regions_file=surface.atlas, denoise="none", **given)
    np.testing.assert_allclose(np.load(extract.run().outputs.raw_files[1]), surface.means(2), rtol=1e-12)
    hashes = {extract.inputs.get_hashval()[1]}
    shutil.copy(surface.path(2, "R"), surface.path(1, "R"))
    hashes.add(extract.inputs.get_hashval()[1])
    save_labels(tmp_path / "rh.mine.annot", surface.sides["L"])
    assert len(hashes | {extract.inputs.get_hashval()[1]}) == 3


def test_a_template_of_two_hemispheres_gives_the_planted_components(dfnc, surface, tmp_path, out):
    maps = (surface.parcels == np.arange(1, 9)[:, None]).astype(float)
    for side, half in zip("LR", np.split(maps, 2, axis=1), strict=True):
        save_maps(template := tmp_path / f"maps.{side}.func.gii", half)
    flags = ["--regions", "ica", "--template", template, "--smoothing", 0, "--denoise", "none"]
    dfnc(surface.root, out, "participant", *flags, "--participant-label", 1)
    found = nib.load(only(out, "sub-1/func/*_components.dscalar.nii")).get_fdata()
    assert np.diag(np.corrcoef(found, maps), 8).min() > 0.7
    assert len(json.loads(only(out, "sub-1/func/*_rawsignals.json").read_text())["Columns"]) == 8


def test_a_table_that_swaps_the_hemispheres_is_refused(tmp_path):
    path = pair(tmp_path, "label.gii", [1, 2, 0], [1, 2, 0], ["???", "L_V1", "L_MST"], ["???", "R_V1", "R_MST"])
    (table := tmp_path / "names.csv").write_text("index,name\n1,R_V1\n2,R_MST\n3,L_V1\n4,L_MST\n")
    with pytest.raises(InputError, match="calls label 1 R_V1, and the atlas itself calls it L_V1"):
        load_atlas(str(path), None, str(table))
