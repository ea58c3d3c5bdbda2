"""Blank volumes, spikes and damaged files: none makes a state, and none stops a study."""

import os

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal
from scipy.io import savemat

from dfnc_nipype import InputError
from dfnc_nipype.io.matrices import read_matrix
from dfnc_nipype.signals.spikes import spike_scores
from tests.conftest import run_command
from tests.studies import SignalStudy, assert_same_results, only, planted_runs, read, state_accuracy


@given(
    seed=st.integers(0, 10**6),
    tr=st.sampled_from([0.72, 2.0]),
    smoothness=st.sampled_from([0, 0.8]),
    drift=st.sampled_from([0, 10]),
    size=st.sampled_from([10, 1e6]),
)
def test_gross_spikes_are_found_and_nothing_else(seed, tr, smoothness, drift, size):
    rng = np.random.default_rng(seed)
    signals = signal.lfilter([1], [1, -smoothness], planted_runs(1, 300, 12, 2, tr, seed)[0][0], axis=0)
    signals[200:] *= 2
    volumes = np.sort(rng.choice(200, 3, replace=False))
    signals[volumes] += size * signals.std(axis=0) * rng.choice([-1, 1], (3, 12))
    signals += np.linspace(0, drift, 300)[:, None]
    assert np.flatnonzero(spike_scores(signals, tr) > 5).tolist() == volumes.tolist()


def test_spikes_make_no_state(dfnc, tmp_path, out):
    study = SignalStudy(tmp_path / "in", 10)
    for person, run in enumerate(study.runs[:5], 1):
        run[30 * person] += 10
        np.save(study.root / f"sub-{person:02d}.npy", run)
    dfnc(study.root, out, "group", *study.flags)
    assert read(out / "group/metrics.tsv")["n_censored"].tolist() == [1] * 5 + [0] * 5
    assert state_accuracy(out, study.states) > 0.9
    dfnc(study.root, out, "group", *study.flags, "--spike-thresh", 0)
    assert read(out / "group/metrics.tsv")["n_censored"].sum() == 0


def test_a_state_of_lesser_spikes_is_named(dfnc, tmp_path, out):
    study = SignalStudy(tmp_path / "in", 10)
    for person, run in enumerate(study.runs[:5], 1):
        run[[50, 140]] = 4.3 * run.std(axis=0)
        np.save(study.root / f"sub-{person:02d}.npy", run)
    printed = dfnc(study.root, out, "group", *study.flags, "--n-states", 4, "--spike-thresh", 6)
    sequences = np.array([read(path)["state"] for path in sorted(out.glob("sub-*/func/*_states.tsv"))])
    holds_spike = np.zeros(sequences.shape, bool)
    holds_spike[:5, 29:51] = holds_spike[:5, 119:141] = True
    expected = [holds_spike[sequences == state].mean() for state in range(1, 5)]
    np.testing.assert_allclose(read(out / "group/state_checks.tsv")["spike_share"], expected)
    assert f"State {np.argmax(expected) + 1} may be made of spikes" in printed


def test_padding_is_censored_however_it_was_scaled(dfnc, signals, out):
    zeros, frozen, one_region = (run.copy() for run in signals.runs[:3])
    zeros[150:], frozen[160:], one_region[100:130, 3] = 0, frozen[160], 0
    for person, run in enumerate((zeros, frozen, one_region), 1):
        np.save(signals.root / f"sub-{person:02d}.npy", (run - run.mean(axis=0)) / run.std(axis=0))
    dfnc(signals.root, out, "group", *signals.flags)
    assert read(out / "group/metrics.tsv")["n_censored"].tolist() == [50, 40, 0, 0, 0]
    assert "such as region_4, are constant" in read(out / "group/excluded.tsv")["reason"].item()


@pytest.mark.parametrize("regions", ["hdbscan", "ica"])
def test_blank_and_spiking_volumes_of_an_image_are_censored_as_if_for_motion(dfnc, bold, tmp_path, out, regions):
    maps = (bold.parcels[..., None] == np.arange(1, 11)).astype(np.float32)
    nib.Nifti1Image(maps, bold.affine).to_filename(template := tmp_path / "maps.nii.gz")
    flags = bold.flags if regions == "hdbscan" else ["--regions", "ica", "--template", template]
    bold.edit(1, lambda values: values.__setitem__((..., [0, 50, 90]), [0, np.nan, 0]))
    bold.edit(2, lambda values: values.__setitem__((..., 70), values[..., 70] + 20 * (bold.parcels > 0)))
    dfnc(bold.root, out, "participant", *flags)
    for person, volumes in ((1, [0, 50, 90]), (2, [70]), (3, [])):
        signals = read(only(out, f"sub-0{person}/func/*_timeseries.tsv"))
        assert np.flatnonzero(signals.isna().any(axis=1)).tolist() == volumes
        bold.set_motion(person, volumes)
    dfnc(bold.root, tmp_path / "moved", "participant", *flags)
    motion = [str(path.relative_to(out)) for path in out.rglob("*_motion.tsv")]
    assert_same_results(out, tmp_path / "moved", ignore=motion)


def test_damaged_files_are_listed_and_the_study_goes_on(dfnc, signals, out):
    first, second = signals.root / "sub-01.npy", signals.root / "sub-02.npy"
    first.write_bytes(first.read_bytes().replace(b"(200, 12)", b"(200, 12 "))
    with open(second, "wb") as stream:
        np.savez(stream, signals.runs[1])
    dfnc(signals.root, out, "group", *signals.flags)
    excluded = read(out / "group/excluded.tsv")
    assert excluded["source"].tolist() == ["sub-01.npy", "sub-02.npy"]
    assert state_accuracy(out, signals.states[2:]) > 0.9


@settings(max_examples=300)
@given(
    name=st.sampled_from(["a.npy", "a.mat", "a.nii", "a.csv"]),
    damage=st.dictionaries(st.integers(0, 400), st.integers(0, 255), min_size=1, max_size=4),
)
def test_a_damaged_file_is_read_or_refused(tmp_path, name, damage):
    values, path = np.random.default_rng(0).standard_normal((20, 5)), tmp_path / name
    {
        "a.npy": lambda: np.save(path, values),
        "a.mat": lambda: savemat(path, {"tc": values}),
        "a.nii": lambda: nib.Nifti1Image(values, np.eye(4)).to_filename(path),
        "a.csv": lambda: np.savetxt(path, values, delimiter=","),
    }[name]()
    content = bytearray(path.read_bytes())
    for place, byte in damage.items():
        content[place] = byte
    path.write_bytes(content)
    try:
        assert read_matrix(str(path)).values.ndim == 2
    except InputError as error:
        assert str(error).startswith(str(path))


@pytest.mark.parametrize("scale", [1e-50, 1e-200, 1e200])
def test_the_scale_of_signals_changes_no_state(dfnc, signals, tmp_path, out, scale):
    dfnc(signals.root, tmp_path / "plain", "group", *signals.flags)
    for person, run in enumerate(signals.runs, 1):
        np.save(signals.root / f"sub-{person:02d}.npy", run * scale)
    dfnc(signals.root, out, "group", *signals.flags)
    for name in ("group/centroids.npy", "group/run_static_connectivity.npy"):
        np.testing.assert_allclose(np.load(out / name), np.load(tmp_path / "plain" / name), atol=1e-4)


@pytest.mark.parametrize("name", ["results [v2]", os.fsdecode(b"r\xe9sultats"), "Bob's 100% *"])
def test_any_name_will_do_for_a_folder(tmp_path, name):
    study = SignalStudy(tmp_path / name / "in")
    (study.root / name).mkdir()
    (study.root / name / "sub-07.npy").write_bytes(b"")
    out = tmp_path / name / name
    run_command(study.root, out, "group", "--timeseries", "**/*.npy", "--tr", 2, errors="replace")
    assert state_accuracy(out, study.states) > 0.9
    assert read(out / "group/excluded.tsv")["participant_id"].tolist() == ["sub-07"]
