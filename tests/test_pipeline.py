import json
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from bids import BIDSLayout
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from dfnc_nipype.example.study import Example
from tests.conftest import ROOT, run_command
from tests.studies import BoldStudy, assert_same_results, contents, only, read, state_accuracy


def assert_parcels_found(output, planted):
    found = np.asarray(nib.load(only(output, "tpl-*/**/*_dseg.nii.gz")).dataobj)
    assert adjusted_rand_score(planted[found > 0], found[found > 0]) >= 0.9
    assert (found > 0).sum() >= 0.6 * (planted > 0).sum()


@pytest.mark.parametrize(
    "shape",
    [
        {"seed": 11, "n_states": 2, "voxel": 4.0, "side": 5, "n_volumes": 200, "n_people": 6},
        {"seed": 12, "n_states": 3, "voxel": 2.0, "side": 8, "n_volumes": 500, "tr": 1.0, "n_people": 5, "noise": 2},
        {"seed": 13, "n_states": 4, "voxel": 3.0, "side": 6, "n_volumes": 300, "n_people": 10},
    ],
)
def test_defaults_recover_planted_parcels_and_states(dfnc, tmp_path, out, shape):
    study = BoldStudy(tmp_path / "in", **shape)
    dfnc(study.root, out, "group", *study.flags)
    assert_parcels_found(out, study.parcels)
    assert len(np.load(out / "group/centroids.npy")) == shape["n_states"]
    assert state_accuracy(out, study.states) >= 0.85


def test_the_example_gives_its_truth_as_valid_derivatives(tmp_path, out):
    Example(n_people=8, voxel_size=5.0, seed=5).write(root := tmp_path / "in")
    before = contents(root)
    run_command(root, out, "group", "--contrast", "group")
    assert contents(root) == before
    assert_parcels_found(out, np.asarray(nib.load(root / "sourcedata/parcels.nii.gz").dataobj))
    assert (
        state_accuracy(out, [read(path)["state"].to_numpy() for path in sorted(root.glob("sourcedata/*_states.tsv"))])
        >= 0.85
    )

    assert not list(out.rglob("*.pkl*"))
    for table in out.rglob("*.tsv"):
        assert set(read(table).columns) <= json.loads(table.with_suffix(".json").read_text()).keys(), table
    signals = read(only(out, "sub-01/func/*_timeseries.tsv"))
    assert list(signals.columns) == read(out / "group/nodes.tsv")["name"].tolist()
    assert len(signals) == 240 and signals[:2].isna().all(axis=None)
    layout = BIDSLayout(out, validate=False, is_derivative=True)
    assert len(layout.get(suffix="states", task="rest", extension=".tsv")) == 8
    validated = subprocess.run(
        [Path(sys.executable).with_name("bids-validator-deno"), out, "--ignoreWarnings"], capture_output=True, text=True
    )
    assert validated.returncode == 0, validated.stdout


def test_results_do_not_depend_on_the_number_of_processes(bold, tmp_path):
    for nprocs in (1, 3):
        run_command(bold.root, tmp_path / str(nprocs), "group", *bold.flags, "--nprocs", nprocs, "--null", 2)
    assert_same_results(tmp_path / "1", tmp_path / "3")


@settings(max_examples=3)
@given(volumes=st.sets(st.integers(1, 159), max_size=12), garbage=st.sampled_from([1e6, np.nan, np.inf]))
def test_whatever_censored_volumes_hold_no_output_changes(dfnc, tmp_path_factory, volumes, garbage):
    folder, volumes = tmp_path_factory.mktemp("censored"), sorted(volumes | {1, 30, 129, 159})
    study, flags = BoldStudy(folder / "in", 3), ["--dummy-scans", 1, "--smoothing", 3]
    study.set_motion(2, volumes)
    dfnc(study.root, folder / "a", "group", *study.flags, *flags)
    study.edit(2, lambda values: values.__setitem__((..., [0, *volumes]), garbage))
    dfnc(study.root, folder / "b", "group", *study.flags, *flags)
    assert_same_results(folder / "a", folder / "b", ignore=["_rawsignals.npy"])


def test_a_model_lends_its_regions_to_new_people(dfnc, bold, tmp_path, out):
    dfnc(bold.root, model := tmp_path / "model", "group", *bold.flags)
    dfnc(bold.root, out, "group", "--model", model, "--participant-label", "02")
    for pattern in ("tpl-*/**/*_dseg.nii.gz", "sub-02/func/*_states.tsv", "group/centroids.npy"):
        assert only(out, pattern).read_bytes() == only(model, pattern).read_bytes()
    assert "--regions hdbscan" in dfnc(bold.root, out, "group", "--model", model, "--regions", "atlas", status=2)
    only(model, "tpl-*/**/*_dseg.nii.gz").write_bytes(bold.atlas.read_bytes())
    assert "not the image" in dfnc(bold.root, out, "group", "--model", model, status=2)


def test_regions_and_states_stored_in_format_1_still_apply(dfnc, bold, out):
    model = ROOT / "tests/data/format-1-images"
    dfnc(bold.root, out, "group", "--model", model)
    assert_parcels_found(out, bold.parcels)
    expected = read(model / "group/metrics.tsv")
    kept = expected.columns[~expected.columns.str.startswith("dwell")]  # format 1 defined dwell times otherwise
    pd.testing.assert_frame_equal(read(out / "group/metrics.tsv")[kept], expected[kept], rtol=1e-4)


def test_one_run_is_a_study(dfnc, tmp_path, out):
    study = BoldStudy(tmp_path / "in", 1, 300)
    dfnc(study.root, out, "group", *study.flags)
    assert state_accuracy(out, study.states) >= 0.85


def test_real_images(dfnc, data, out):
    dfnc(data / "rest-10mm", out, "group", "--denoise", "none")
    assert len(read(out / "group/metrics.tsv")) == 20


def test_real_signals(data, out):
    run_command(data / "hcp-icn", out, "group", "--timeseries", "sub-0[0-3]*.npy", "--tr", 0.72)
    assert np.load(out / "group/centroids.npy").shape == (2, 1378)
