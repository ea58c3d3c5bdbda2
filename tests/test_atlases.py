"""Schaefer's atlases and their cache, the names of labels, and what the command says of the regions."""

import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import nibabel as nib
import numpy as np
import pytest
from nibabel.cifti2 import BrainModelAxis, LabelAxis
from nilearn import datasets

from dfnc_nipype import HDBSCANParcellation, InputError
from dfnc_nipype.interfaces import SplitAtlas
from dfnc_nipype.io.images import Series
from dfnc_nipype.regions import schaefer
from dfnc_nipype.regions.atlases import atlas_files, load_atlas
from tests.conftest import run_command
from tests.studies import SPACE, only, read
from tests.test_ingestion import find, run_files, tree

FETCH = datasets.fetch_atlas_schaefer_2018
TABLE = "Schaefer2018_100Parcels_7Networks_order.txt"
IMAGE = "Schaefer2018_100Parcels_7Networks_order_FSLMNI152_2mm.nii.gz"
NETWORKS = ["Vis", "Vis", "SomMot", "SomMot", "Default", "Default"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Empty. The fetcher cannot reach its real host."""
    monkeypatch.setenv("NILEARN_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("NILEARN_SHARED_DATA", raising=False)
    monkeypatch.setattr(datasets, "fetch_atlas_schaefer_2018", lambda **_: pytest.fail("nothing may be fetched"))
    return tmp_path / "cache/schaefer_2018"


def plant(folder, bold):
    folder.mkdir(parents=True, exist_ok=True)
    bold.save(folder / IMAGE, (bold.labels // 10).astype(np.float32))
    rows = (f"{i}\t7Networks_LH_{network}_{i}\t120\t18\t{i}\t0\n" for i, network in enumerate(NETWORKS, 1))
    (folder / TABLE).write_text("".join(rows))


def fetch_from(port, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(datasets, "fetch_atlas_schaefer_2018", partial(FETCH, base_url=f"http://127.0.0.1:{port}/"))


@pytest.fixture
def host(bold, tmp_path, monkeypatch):
    """A folder that is served on loopback, and the requests that it got."""
    plant(folder := tmp_path / "host", bold)
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        fetch_from(server.server_port, monkeypatch)
        yield folder, requests
        server.shutdown()


def test_schaefer_gives_its_means_networks_and_citation_and_its_model_needs_no_cache(dfnc, bold, cache, tmp_path, out):
    plant(cache, bold)
    printed = dfnc(bold.root, out, "group", "--atlas", "Schaefer100", "--regions", "atlas")
    values = nib.load(bold.path(1)).get_fdata()
    expected = np.column_stack([values[bold.labels == 10 * label].mean(axis=0) for label in range(1, 7)])
    np.testing.assert_allclose(np.load(only(out, "sub-01/func/*_atlas-Schaefer100_*rawsignals.npy")), expected)
    assert read(out / "group/nodes.tsv")["network"].tolist() == NETWORKS
    methods = (out / "logs/CITATION.md").read_text()
    assert "100-parcel Schaefer atlas" in methods
    assert "Schaefer et al. 2018. Local-global parcellation" in methods
    assert f"is in MNI152NLin6Asym, and was used as it is in {SPACE}" in printed

    shutil.rmtree(cache)
    dfnc(bold.root, tmp_path / "applied", "group", "--model", out)
    assert read(tmp_path / "applied/group/metrics.tsv").equals(read(out / "group/metrics.tsv"))
    assert not cache.exists()


@pytest.mark.parametrize("n_parcels", [100, 400])
def test_the_real_atlas_is_nilearns(data, cache, n_parcels):
    shutil.copytree(data / "atlases/schaefer", cache)
    atlas = load_atlas(f"schaefer{n_parcels}", "MNI152NLin6Asym")
    image = nib.load(cache / IMAGE.replace("100", str(n_parcels)))
    names = np.loadtxt(cache / TABLE.replace("100", str(n_parcels)), str)[:, 1].tolist()
    np.testing.assert_array_equal(atlas.labels, image.get_fdata().ravel(order="F"))
    assert list(atlas.table.values()) == [{"name": name, "network": name.split("_")[2]} for name in names]
    assert atlas.warnings == []


def test_the_library_finds_the_atlas_in_any_of_nilearns_folders(bold, cache, tmp_path, monkeypatch):
    plant(cache, bold)
    (tmp_path / "shared/schaefer_2018").mkdir(parents=True)
    monkeypatch.setenv("NILEARN_SHARED_DATA", str(tmp_path / "shared"))
    monkeypatch.chdir(tmp_path)
    assert HDBSCANParcellation("schaefer100").fit(bold.path(1)).labels_["network"].tolist() == NETWORKS
    split = SplitAtlas(bold_files=bold.path(1), atlas="schaefer100", regions="atlas").run().outputs
    assert read(split.table_file)["network"].tolist() == NETWORKS


def test_a_dry_run_fills_the_cache_and_nothing_is_fetched_twice(dfnc, bold, host, cache, out):
    dfnc(bold.root, out, "group", "--atlas", "schaefer100", "--dry-run")
    assert not out.exists()
    dfnc(bold.root, out, "parcellation", "--atlas", "schaefer100", "--regions", "atlas")
    assert sorted(host[1]) == [f"/{TABLE}", f"/{IMAGE}"]
    assert datasets.fetch_atlas_schaefer_2018(100, resolution_mm=2, verbose=0).maps == str(cache / IMAGE)
    assert len(host[1]) == 2


def test_jobs_that_fetch_at_once_leave_a_sound_cache(host, cache):
    with ThreadPoolExecutor(6) as threads:
        atlases = list(threads.map(lambda _: load_atlas("schaefer100", None), range(6)))
    assert [len(atlas.table) for atlas in atlases] == [6] * 6
    assert {path.name: path.read_bytes() for path in cache.iterdir()} == {
        path.name: path.read_bytes() for path in host[0].iterdir()
    }


@pytest.mark.parametrize("fault", ["absent", "a web page", "silence"])
def test_a_failed_download_says_how_to_fill_the_cache_and_leaves_nothing(
    dfnc, bold, host, cache, out, monkeypatch, fault
):
    (host[0] / IMAGE).write_text("<html>Sign in</html>")
    if fault == "absent":
        (host[0] / IMAGE).unlink()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        if fault == "silence":
            fetch_from(silent.getsockname()[1], monkeypatch)
            monkeypatch.setattr(schaefer, "_MAX_SECONDS", 0.3)
        printed = dfnc(bold.root, out, "group", "--atlas", "schaefer100", status=2)
    for part in (str(cache), IMAGE, TABLE, "fetch_atlas_schaefer_2018(100, 7, 2"):
        assert part in printed
    assert not cache.parent.exists()
    assert not out.exists()


def test_schaefer_takes_its_own_space_unless_that_loses_runs(tmp_path):
    both = [f"space-{SPACE}", "space-MNI152NLin6Asym"]
    root = tree(tmp_path / "in", run_files("sub-1_task-a", both))
    assert find(root, atlas="schaefer400", tr=2).space == "MNI152NLin6Asym"
    assert find(root, tr=2).space == SPACE
    assert find(tree(root, run_files("sub-2_task-a")), atlas="schaefer400", tr=2).space == SPACE


def test_the_regions_are_counted_before_any_signal_is_extracted(bold, out):
    told = (
        "The 6 labels of the atlas inatlas became 10 regions. HDBSCAN split 4 of them;"
        " --regions atlas keeps them whole."
    )
    printed = run_command(bold.root, out, "participant", *bold.flags, "--nprocs", 1)
    assert printed.index(told) < printed.index("Extracting signals")


def test_the_regions_are_counted_when_they_are_reused(dfnc, bold, out):
    assert "would split the 6 labels" in dfnc(bold.root, out, "group", *bold.flags, "--dry-run")
    for flags in (["parcellation"], ["group", "--dry-run"], ["group"], ["group"]):
        assert "6 labels of the atlas inatlas became 10 regions" in dfnc(bold.root, out, *flags, *bold.flags)
    printed = dfnc(bold.root, out, "parcellation", *bold.flags, "--regions", "atlas")
    assert "became 6 regions.\n" in printed


def test_a_cifti_atlas_gives_networks_and_no_medial_wall(tmp_path):
    names = ["???", "17Networks_LH_VisCent_ExStr_1", "7Networks_RH_Default_PFC_1", "FreeSurfer_Defined_Medial_Wall"]
    axis = LabelAxis(["a"], [{label: (name, (0, 0, 0, 1)) for label, name in enumerate(names)}])
    image = nib.Cifti2Image(np.arange(4.0)[None], (axis, BrainModelAxis.from_mask(np.ones(4), "CortexLeft")))
    image.to_filename(path := tmp_path / "x.dlabel.nii")
    assert load_atlas(str(path), "fsLR").table == {
        1: {"name": names[1], "network": "VisCent"},
        2: {"name": names[2], "network": "Default"},
    }


_FSL = (
    '<atlas><header><type>{}</type></header><data><label index="0">A</label><label index="1">B</label></data></atlas>'
)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("aal.nii.txt", "1 Precentral_L 2001\r\n2 Precentral_R 2002\r\n\r\n", ["Precentral_L", "Precentral_R"]),
        ("aal.nii.gz.txt", "1 Area 1\n2 Area 2\n", ["Area 1", "Area 2"]),
        ("aal.nii.lut", "\0\1\2", ["label_1", "label_2"]),
        ("aal.xml", _FSL.format("Probabalistic"), ["A", "B"]),
        ("aal.xml", _FSL.format("Probabilistic"), ["A", "B"]),
    ],
)
def test_names_are_read_from_other_programs_tables(tmp_path, name, content, expected):
    nib.Nifti1Image(np.arange(3.0).reshape(3, 1, 1), np.eye(4)).to_filename(path := tmp_path / "aal.nii.gz")
    (tmp_path / name).write_text(content)
    assert [row["name"] for row in load_atlas(str(path), None).table.values()] == expected


@pytest.mark.parametrize("name", ["x.mgz", "x.mgh", "x.hdr", "x.img", "x.img.gz", "x.nii.bz2"])
def test_other_volume_formats_give_their_values(tmp_path, name):
    values = np.random.default_rng(0).normal(size=(4, 3, 2, 5)).astype(np.float32)
    image = nib.Nifti1Image(values, np.diag([2.0, 2, 2, 1]))
    image.header.set_zooms((2, 2, 2, 1.5))
    if ".mg" in name:
        image = nib.MGHImage(values, image.affine)
        image.header["tr"] = 1500
    nib.save(image, tmp_path / name)
    series = Series(tmp_path / name)
    np.testing.assert_array_equal(list(series.volumes(np.ones(5), np.arange(24))), values.reshape(24, 5, order="F").T)
    assert series.header_tr == 1.5


def test_both_files_of_a_pair_define_an_atlas(tmp_path):
    nib.save(nib.Nifti1Pair(np.ones((2, 2, 2)), np.eye(4)), tmp_path / "x.hdr")
    assert [path.name for path in atlas_files(str(tmp_path / "x.hdr"), SPACE, None)] == ["x.hdr", "x.img"]
    (tmp_path / "x.img").unlink()
    with pytest.raises(InputError, match="x.img: file not found"):
        load_atlas(str(tmp_path / "x.hdr"), None)


def test_an_atlas_without_an_orientation_is_refused(tmp_path):
    nib.save(nib.AnalyzeImage(np.ones((2, 2, 2), np.int16), np.eye(4)), tmp_path / "x.hdr")
    with pytest.raises(InputError, match="which side is left"):
        load_atlas(str(tmp_path / "x.hdr"), None)
