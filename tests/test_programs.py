"""Other programs' signals, laid out as their sources write them."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from dfnc_nipype import InputError
from tests.studies import find, load_signals, planted_runs, read

RUNS = planted_runs(4, 150, 12, 2)[0]
NAMES = [f"atlas.area {letter}" for letter in "abcdefghijkl"]


def write(root, files):
    for name, content in files.items():
        if isinstance(content, dict):
            (root / name).write_text(json.dumps(content))
        else:
            content.to_csv(root / name, sep="\t", index=False)


def only_run(root, **settings):
    (run,) = find(root, timeseries="*_timeseries.tsv", **settings).runs
    return run


@pytest.mark.parametrize(
    ("signals", "sidecar"),
    [
        ("seg-Schaefer2018100Parcels7Networks_desc-denoise{}", "desc-denoise{}"),
        (
            "space-MNI152NLin2009cAsym_atlas-Schaefer20187Networks_desc-100Parcels7Networks{}",
            "atlas-Schaefer20187Networks",
        ),
    ],
)
def test_giga_connectome(tmp_path, signals, sidecar):
    def study(strategy, **about):
        (root := tmp_path / f"{strategy}{len(about)}").mkdir()
        names = (f"sub-1_task-rest_{name.format(strategy)}_timeseries" for name in (signals, sidecar))
        write(
            root,
            {f"{next(names)}.tsv": pd.DataFrame(RUNS[0]), f"{next(names)}.json": about | {"SamplingFrequency": 0.5}},
        )
        return root

    run = only_run(study("Simple"))
    assert (run.tr, run.problem, run.warnings) == (2, None, ())
    assert "deleted some of" in only_run(study("Scrubbing.2+gsr"), tr=2).problem
    assert "deleted 40 of" in only_run(study("Mine", NumberOfVolumesDiscardedByMotionScrubbing=40), tr=2).problem

    root = study(
        "Scrubbing.5", NumberOfVolumesDiscardedByMotionScrubbing=0, NumberOfVolumesDiscardedByNonsteadyStatesDetector=2
    )
    np.savetxt(root / "sub-1_fd.txt", np.zeros(152))
    (found,) = load_signals(root, "*_timeseries.tsv", motion="*_fd.txt")[1]
    np.testing.assert_allclose(found, np.vstack([np.full((2, 12), np.nan), RUNS[0]]))


def test_halfpipe_writes_the_tr_as_the_sampling_frequency(tmp_path):
    name, values = tmp_path / "sub-1_task-rest_feature-corrMatrix_atlas-schaefer_timeseries", RUNS[0].copy()
    values[:, 3] = np.nan
    np.savetxt(f"{name}.tsv", values, fmt="%.10f", delimiter="\t")
    setting = {"BandpassFilter": {"Type": "frequency_based", "High": 0.1, "Low": 0.01}}
    write(tmp_path, {f"{name}.json": {"SamplingFrequency": 0.8, "Setting": setting}})
    study, (found,) = load_signals(tmp_path, "*_timeseries.tsv", tr=None)
    assert (study.runs[0].tr, study.runs[0].band, study.runs[0].warnings) == (0.8, (0.01, 0.1), ())
    np.testing.assert_allclose(found, values, atol=1e-9)


NEWER = {"SoftwareFilters": {"Bandpass filter": {"Low-pass cutoff (Hz)": 0.08, "High-pass cutoff (Hz)": 0.01}}}


@pytest.mark.parametrize(
    ("start", "signals", "motion", "about"),
    [
        ("sub-1_task-rest_dir-AP_rec-x_run-1", "seg-Gordon_stat-mean", "motion", NEWER),
        ("sub-1_ses-1_hash-e083b4a2_task-rest", "atlas-Gordon_stat-mean", "motion", NEWER),
        ("sub-1_task-rest", "atlas-Gordon_den-91k", "desc-filtered_motion", {"Freq Band": [0.01, 0.08]}),
    ],
)
def test_xcpds_companions_are_found_by_their_entities(tmp_path, start, signals, motion, about):
    kept = np.arange(150) % 50 != 7
    files = {
        f"{start}_space-fsLR_{signals}_timeseries.tsv": pd.DataFrame(RUNS[0][kept], columns=NAMES),
        f"{start}_space-fsLR_den-91k_desc-denoised_bold.json": about | {"RepetitionTime": 0.8},
        f"{start}_space-MNI152NLin6Asym_desc-denoised_bold.json": {"RepetitionTime": 3},
        f"{start}_outliers.tsv": pd.DataFrame({"framewise_displacement": 1 - kept}),
        f"{start}_{motion}.tsv": pd.DataFrame({"framewise_displacement": np.zeros(150)}),
    }
    (folder := tmp_path / "sub-1/func").mkdir(parents=True)
    write(folder, files)
    with pytest.raises(InputError, match="XCP-D") as refusal:
        find(tmp_path)
    pattern = refusal.value.message.split("--timeseries '")[1].split("'")[0]
    study, (found,) = load_signals(tmp_path, pattern, tr=None)
    assert (study.runs[0].tr, study.runs[0].band) == (0.8, (0.01, 0.08)) and study.runs[0].motion.endswith("motion.tsv")
    np.testing.assert_allclose(found, np.where(kept[:, None], RUNS[0], np.nan))


def test_a_joined_run_is_listed_and_a_run_that_only_looks_so_is_analysed(dfnc, tmp_path, out):
    (root := tmp_path / "in").mkdir()
    runs = {"1": np.vstack(RUNS[:2]), "1_run-1": RUNS[0], "1_run-2": RUNS[1], "2": RUNS[2], "2_dir-PA": RUNS[3]}
    runs |= {"3": RUNS[1], "3_run-1": RUNS[1]}
    write(root, {f"sub-{name}_atlas-A_timeseries.tsv": pd.DataFrame(run, columns=NAMES) for name, run in runs.items()})
    flags = ["--timeseries", "*.tsv", "--tr", 2]
    assert "sub-3_atlas-A_timeseries.tsv  XCP-D's join of sub-3_run-1" in dfnc(root, out, "group", *flags, "--dry-run")
    printed = dfnc(root, out, "group", *flags)
    assert "2 files found and not used" in printed and "left out" not in printed
    assert read(out / "group/participant_metrics.tsv")["n_runs"].tolist() == [2, 2, 1]
    assert read(out / "group/excluded.tsv")["source"].tolist() == [f"sub-{n}_atlas-A_timeseries.tsv" for n in (1, 3)]


def cell(items, shape=(1, -1)):
    cells = np.empty(len(items), object)
    for place, item in enumerate(items):
        cells[place] = item
    return cells.reshape(shape)


def save_73(path, variables):
    """As MATLAB does: axes in reverse, cells as references, text as numbers."""

    def put(group, name, value):
        kind = "double"
        if isinstance(value, str):
            value, kind = np.array([list(map(ord, value))], np.uint16), "char"
        value = np.atleast_2d(value)
        if value.dtype == object:
            references = [put(refs, f"{name}_{place}", item).ref for place, item in enumerate(value.flat)]
            value, kind = np.array(references, h5py.ref_dtype).reshape(value.shape), "cell"
        stored = group.create_dataset(name, data=value.T if value.size else np.zeros(2, np.uint64))
        stored.attrs.update({"MATLAB_class": np.bytes_(kind)} | ({} if value.size else {"MATLAB_empty": 1}))
        return stored

    with h5py.File(path, "w", userblock_size=512) as file:
        refs = file.create_group("#refs#")
        for name, value in variables.items():
            put(file, name, value)


def conn_variables(values, covariates=()):
    tissues = [np.ones((len(values), width)) for width in (1, 16, 16)]
    data = [*tissues, *(column[:, None] for column in values.T), *(np.ones((len(values), 6)) for _ in covariates)]
    places = [np.ones((1, 3))] * 15 + [np.full((1, 3), np.nan)] * len(covariates)
    names = ["Grey Matter", "White Matter", "CSF", *NAMES, *covariates]
    return {"data": cell(data), "names": cell(names), "xyz": cell(places), "source": "DATA.mat"}


@pytest.mark.parametrize("save", [savemat, save_73])
def test_conn(tmp_path, save):
    sessions = np.repeat([[1.0], [2.0]], 150, axis=0)
    for person in (1, 2):
        joined, start = np.vstack(RUNS[2 * person - 2 : 2 * person]), tmp_path / f"ROI_Subject00{person}"
        save(f"{start}_Condition000.mat", conn_variables(joined) | {"data_sessions": sessions})
        second = {"conditionweights": cell([sessions - 1]), "d1data": cell([joined])}
        save(f"{start}_Condition001.mat", conn_variables(joined, ["realignment", "my own"]) | second)
        save(f"{start}_Session001.mat", conn_variables(joined[:150]))

    study, found = load_signals(tmp_path, "ROI_Subject*.mat")
    assert [run.name for run in study.runs] == [f"sub-00{p}_ses-{s}" for p in (1, 2) for s in (1, 2)]
    assert list(study.layout.names) == NAMES and len(study.unused) == 4
    np.testing.assert_allclose(found, RUNS)
    study, found = load_signals(tmp_path, "*Condition001.mat")
    assert [run.name for run in study.runs] == ["sub-001_ses-2", "sub-002_ses-2"]
    np.testing.assert_allclose(found, RUNS[1::2])
    study, found = load_signals(tmp_path, "*Session001.mat")
    assert "not denoised" in study.runs[0].warnings[0]
    np.testing.assert_allclose(found, RUNS[::2])


def test_gifts_results_give_their_signals_and_never_their_windows(tmp_path):
    windows = np.ones((120, 66))
    savemat(path := tmp_path / "study_dfnc_sub_001_sess_001_results.mat", {"FNCdyn": windows, "tc": RUNS[0]})
    study, (found,) = load_signals(tmp_path, "*.mat")
    assert study.runs[0].name == "sub-001_ses-1" and np.array_equal(found, RUNS[0])
    for variables, cause in (({"FNCdyn": windows}, "holds windows"), ({"r": np.corrcoef(RUNS[0].T)}, "symmetric")):
        savemat(path, variables)
        with pytest.raises(InputError, match=cause):
            load_signals(tmp_path, "*.mat")


NUMBERED, IDS = "001 002 003 004", ["S7", "S8", "S9", "T1"]
TWICE = "7_run-1 7_run-2 8_run-1 8_run-2"
STACKED = np.array(RUNS)


def savez(path, variables):
    np.savez(path, **variables)


@pytest.mark.parametrize(
    ("saves", "variables", "names"),
    [
        ([savemat, save_73], {"tc_aal": cell([run.T for run in RUNS], (-1, 1))}, NUMBERED),
        ([savemat, save_73], {"data": cell(RUNS), "T": cell([150] * 4), "ids": cell(IDS)}, "S7 S8 S9 T1"),
        (
            [savemat, save_73],
            {"tc": cell([RUNS[0], RUNS[1], RUNS[2], np.empty((0, 0)), np.empty((0, 0)), RUNS[3]], (3, 2))},
            "001_ses-1 001_ses-2 002_ses-1 003_ses-2",
        ),
        (
            [savemat],
            {"data": cell([np.vstack(RUNS[:3]), RUNS[3]]), "T": cell([[150] * 3, 150])},
            "001_run-1 001_run-2 001_run-3 002_run-1",
        ),
        ([savemat, save_73, savez], {"X": np.vstack(RUNS), "T": np.full(4, 150.0)}, NUMBERED),
        ([savemat, savez], {"X": np.vstack(RUNS), "T": [150] * 4, "subjects": [7, 7, 8, 8]}, TWICE),
        ([savemat, save_73, savez], {"x": STACKED}, NUMBERED),
        ([savemat, save_73, savez], {"x": STACKED.transpose(2, 1, 0)}, NUMBERED),
        ([savemat, savez], {"x": STACKED.transpose(1, 0, 2), "subject_ids": IDS}, "S7 S8 S9 T1"),
        ([savemat, savez], dict(zip(IDS, RUNS, strict=True)), "S7 S8 S9 T1"),
        ([savez], {"x": STACKED, "ids": [f"sub-{name}".encode() for name in TWICE.split()]}, TWICE),
        ([savez], {f"arr_{number}": run for number, run in enumerate(RUNS)}, NUMBERED),
    ],
)  # fmt: skip
def test_one_file_that_holds_everybody(tmp_path, saves, variables, names):
    for save in saves:
        save(path := tmp_path / f"{save.__name__}.{'npz' if save is savez else 'mat'}", variables)
        study, found = load_signals(tmp_path, path.name)
        assert [run.name for run in study.runs] == [f"sub-{name}" for name in names.split()]
        np.testing.assert_allclose(found, RUNS)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2), (1, 2, 0)])
def test_the_people_of_a_real_array_are_found_on_any_axis(data, tmp_path, order):
    runs = np.array([np.load(path)[:200] for path in sorted((data / "hcp-icn").glob("*.npy"))[:180]])
    np.save(tmp_path / "all.npy", runs.transpose(order))
    np.testing.assert_array_equal(load_signals(tmp_path, "all.npy", tr=0.72)[1], runs)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"X": np.vstack(RUNS), "T": [149] * 4}, "no T whose lengths add up"),
        ({"X": np.vstack(RUNS), "ids": np.repeat([1, 2, 3, 4], 150)}, "end to end"),
        ({"x": STACKED, "ids": ["100206_LR", "100206_RL", "100307_LR", "100307_RL"]}, "do not settle who is who"),
        ({"x": STACKED, "ids": ["1_11", "11_1", "2_1", "3_1"]}, "do not settle who is who"),
        ({"x": STACKED, "ids": [1, np.nan, np.nan, 2]}, "has 2 ids for 4 people"),
        ({"tc_aal90": RUNS[0], "tc_aal116": RUNS[1]}, "mat_variable"),
    ],
)
def test_a_file_that_does_not_say_whose_its_volumes_are_is_refused(tmp_path, variables, cause):
    np.savez(tmp_path / "all.npz", **variables)
    with pytest.raises(InputError, match=cause):
        load_signals(tmp_path, "all.npz")


def test_an_axis_of_people_that_nothing_shows_is_asked_for(tmp_path):
    np.save(tmp_path / "all.npy", noise := np.random.default_rng(0).standard_normal((150, 8, 9)))
    savemat(tmp_path / "all.mat", {"tc": cell(RUNS, (2, 2))})
    for name, cause in (("all.npy", "person_axis=2 for 8"), ("all.mat", "person_axis=2 for 2")):
        with pytest.raises(InputError, match=cause):
            load_signals(tmp_path, name)
    np.testing.assert_array_equal(load_signals(tmp_path, "all.npy", person_axis=3)[1], noise.transpose(2, 0, 1))
    np.testing.assert_array_equal(load_signals(tmp_path, "all.mat", person_axis=2)[1], STACKED[[0, 2, 1, 3]])


def test_several_files_of_several_runs_are_people_or_groups(tmp_path):
    for name, runs in (("con", RUNS[:2]), ("pat", RUNS[2:])):
        savemat(tmp_path / f"{name}.mat", {"tc": cell(runs)})
    with pytest.raises(InputError, match="If each file is a person"):
        load_signals(tmp_path, "*.mat")
    for pattern, axis, names in (
        ("{participant}.mat", None, "con_run-1 con_run-2 pat_run-1 pat_run-2"),
        ("*.mat", 1, "con001 con002 pat001 pat002"),
    ):
        study, found = load_signals(tmp_path, pattern, person_axis=axis)
        assert [run.name[4:] for run in study.runs] == names.split() and np.array_equal(found, RUNS)


def test_a_cohort_in_one_file_gives_what_its_files_give_also_when_it_is_read_otherwise(dfnc, signals, tmp_path, out):
    (root := tmp_path / "one").mkdir()
    dfnc(signals.root, tmp_path / "expected", "group", *signals.flags)
    for order in (slice(None, None, -1), slice(None)):
        np.savez(root / "all.npz", x=np.array(signals.runs)[order], ids=[f"{n:02d}" for n in range(1, 7)])
        dfnc(root, out, "group", "--timeseries", "all.npz", "--tr", 2)
    pd.testing.assert_frame_equal(read(out / "group/metrics.tsv"), read(tmp_path / "expected/group/metrics.tsv"))
