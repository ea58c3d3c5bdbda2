import contextlib
import json

import h5py
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.cifti2 import BrainModelAxis, ParcelsAxis, SeriesAxis
from scipy.io import savemat

from dfnc_nipype import InputError, Settings
from dfnc_nipype.engine.preflight import find_study
from dfnc_nipype.io.matrices import read_matrix
from tests.studies import load_signals, only, planted_runs, read

NAMES = [f"area {letter}" for letter in "abcdefghijkl"]


def save_hdf5(path, values):
    with h5py.File(path, "w", userblock_size=512) as stored:
        stored["tc"] = values.T


def save_ptseries(path, values):
    parcels = ParcelsAxis.from_brain_models(
        [(name, BrainModelAxis.from_surface([i], 12, "CortexLeft")) for i, name in enumerate(NAMES)]
    )
    nib.Cifti2Image(values, (SeriesAxis(0, 2, len(values)), parcels)).to_filename(path)


WRITERS = {
    "a.npy": np.save,
    "b.tsv": lambda path, values: pd.DataFrame(values, columns=NAMES).to_csv(path, sep="\t", index=False),
    "c.csv": lambda path, values: pd.DataFrame(values).to_csv(path),
    "d.csv": lambda path, values: pd.DataFrame(values, columns=NAMES, index=2.0 * np.arange(len(values))).to_csv(
        path, index_label="Time"
    ),
    "e.1D": lambda path, values: np.savetxt(
        path, values, "%14.9f", header="\t".join(f"#{2001 + i}" for i in range(12))[1:]
    ),
    "f.txt": np.savetxt,
    "g.mat": lambda path, values: savemat(path, {"tc": values, "tr": 2.0, "who": "me"}),
    "h.mat": save_hdf5,
    "i.ptseries.nii": save_ptseries,
    "timecourses_ica_s1_.nii": lambda path, values: nib.Nifti1Image(values, np.eye(4)).to_filename(path),
    "j.csv": lambda path, values: pd.DataFrame(values.T, index=NAMES).to_csv(path),
    "k.csv": lambda path, values: pd.DataFrame(values, columns=NAMES).to_csv(path, index_label=False),
    "l.tsv": lambda path, values: pd.DataFrame(values, columns=range(10, 130, 10)).to_csv(path, sep="\t", index=False),
    "m.npy": lambda path, values: np.save(path, values.T),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_signals(tmp_path, name):
    runs = planted_runs(4, 150, 12, 2)[0]
    for person, run in enumerate(runs):
        WRITERS[name](tmp_path / f"sub-{person}_{name}", run)
    for found, run in zip(load_signals(tmp_path, f"*{name}")[1], runs, strict=True):
        np.testing.assert_allclose(found, run, atol=1e-8)


@given(
    seed=st.integers(0, 999),
    separator=st.sampled_from(["\t", ",", ";", "|", "  "]),
    decimal=st.sampled_from(".,"),
    header=st.booleans(),
    index=st.booleans(),
    above=st.sampled_from(["", "\ufeff", "Signals\n\n", "# made by me, today\n"]),
    ending=st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_text_tables_as_people_save_them(tmp_path, seed, separator, decimal, header, index, above, ending):
    values = np.random.default_rng(seed).standard_normal((20, 6))
    rows = [[str(value).replace(".", "." if separator == "," else decimal) for value in row] for row in values.tolist()]
    rows = [["index", *"uvwxyz"]] * header + [[str(number), *row] for number, row in enumerate(rows)]
    (path := tmp_path / "signals.txt").write_bytes(
        (above + ending.join(separator.join(row[not index :]) for row in rows)).encode()
    )
    matrix = read_matrix(str(path))
    assert np.array_equal(matrix.values, values) and matrix.names[1] == (list("uvwxyz") if header else None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1.5,2.5,3.5\n1.5,oops,3.5\n1.5,2.5,3.5", "line 2"),
        ("1.5,2.5,3.5\n1.5,2.5,3.5\n1.5,2", "line 3"),
        ("1.5,2.5,3.5\n,,\n1.5,2.5,3.5", "line 2"),
        ("a,b,c\n#DIV/0!,2.5,3.5\n1.5,2.5,3.5", "line 2"),
        ("a,b,c\n1.5 mm,2.5,3.5\n1.5 mm,2.5,3.5", "line 2"),
        ("a;b;c\n1 010.5;2.5;3.5\n1 011.5;2.5;3.5", "line 2"),
        ("a,b,c\n-,-,-\n1.5,2.5,3.5", "line 2"),
        ("", "empty"),
    ],
)
def test_broken_text_names_its_line(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=f"a.csv.*{cause}"):
        read_matrix(str(tmp_path / "a.csv"))


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}, {}]] * 2), allow_pickle=True)
    with pytest.raises(InputError, match="pickle"):
        read_matrix(str(tmp_path / "a.npy"))


def test_an_orientation_without_evidence_is_asked_for(tmp_path):
    for person in range(4):
        np.save(tmp_path / f"{person}.npy", np.random.default_rng(person).standard_normal((100, 120)))
    with pytest.raises(InputError, match="time_axis="):
        load_signals(tmp_path, "*.npy")
    assert load_signals(tmp_path, "*.npy", time_axis="columns")[1][0].shape == (120, 100)


def test_a_count_of_nodes_settles_the_orientation_unless_the_signals_contradict_it(tmp_path):
    for person, run in enumerate(planted_runs(6, 100, 120, 2)[0]):
        np.save(tmp_path / f"{person}.npy", run + np.roll(run, 1, axis=0))
    for count in (100, 120):
        (tmp_path / f"{count}.txt").write_text("name\n" + "".join(f"area{i}\n" for i in range(count)))
    assert load_signals(tmp_path, "*.npy", nodes=tmp_path / "120.txt")[1][0].shape == (100, 120)
    with pytest.raises(InputError, match="time_axis="):
        load_signals(tmp_path, "*.npy", nodes=tmp_path / "100.txt")


def test_a_pattern_that_catches_only_other_tables_gets_one_that_works(tmp_path):
    (tmp_path / "people.csv").write_text("id,group\n1,a\n2,b\n")
    for person, run in enumerate(planted_runs(2, 150, 12, 2)[0]):
        (tmp_path / f"sub-{person}").mkdir()
        np.savetxt(tmp_path / f"sub-{person}/signals.csv", run, delimiter=",")
    with pytest.raises(InputError, match="people.csv.*holds no signals") as refusal:
        load_signals(tmp_path, "*.csv")
    assert len(load_signals(tmp_path, str(refusal.value).split("'")[1])[1]) == 2


def test_a_cause_that_all_runs_share_is_told_once(dfnc, signals, out):
    printed = dfnc(signals.root, out, "group", "--timeseries", "*.npy", status=2)
    assert printed.count("no TR") == 1 and "Likewise 5 more" in printed


def test_more_regions_than_volumes_are_not_taken_for_time(tmp_path):
    for person, run in enumerate(planted_runs(6, 100, 300, 2)[0]):
        np.save(tmp_path / f"{person}.npy", run)
    assert load_signals(tmp_path, "*.npy")[1][0].shape == (100, 300)


@pytest.mark.parametrize(
    ("folder", "pattern", "n_regions", "first"),
    [("adhd-roi", "sub-*/*.csv", 116, "sub-044"), ("gift/timecourses", "*.nii", 53, "sub-001_ses-1")],
)
def test_real_signals_are_read_the_right_way_round(data, folder, pattern, n_regions, first):
    study, found = load_signals(data / folder, pattern)
    assert {one.shape[1] for one in found} == {n_regions} and study.runs[0].name == first


def test_columns_are_aligned_by_name_and_flat_regions_are_listed(dfnc, tmp_path, out):
    (root := tmp_path / "in").mkdir()
    runs = planted_runs(5, 200, 12, 2)[0]
    for person, run in enumerate(runs):
        table = pd.DataFrame(run[: 200 - 10 * person], columns=NAMES).assign(
            **{"area l": 7.0} | ({"area a": np.nan} if person == 4 else {})
        )
        table[NAMES[:: -1 if person == 0 else 1]].to_csv(
            root / f"sub-{person}.tsv", sep="\t", index=False, na_rep="n/a"
        )
        np.savetxt(root / f"sub-{person}_fd.txt", np.isin(range(len(table)), range(50, 60)) * 0.6)
    (root / "sub-1.json").write_text('{"RepetitionTime": 1}')
    pd.DataFrame({"Name": NAMES, "Network": list("xy") * 6}).to_csv(nodes := tmp_path / "nodes.csv", index=False)
    dfnc(
        root,
        out,
        "group",
        "--timeseries",
        "*.tsv",
        "--tr",
        2,
        "--motion",
        "*_fd.txt",
        "--nodes",
        nodes,
        "--high-pass",
        0,
        "--low-pass",
        0,
    )
    cleaned = np.load(only(out, "sub-0/func/*_timeseries.npy"))
    assert np.isnan(cleaned[50:60]).all() and np.isnan(cleaned[:, 11]).all()
    np.testing.assert_allclose(np.diff(cleaned[:50, :11], axis=0), np.diff(runs[0][:50, :11], axis=0), atol=1e-5)
    assert read(out / "group/nodes.tsv")["network"].tolist() == (list("xy") * 6)[:11]
    excluded = read(out / "group/excluded.tsv")
    assert (excluded["participant_id"][0], excluded["region"][1]) == ("sub-4", "area l")
    assert read(out / "group/metrics.tsv")["repetition_time"].tolist() == [2, 1, 2, 2]


@pytest.mark.parametrize("deleted", [True, False])
def test_xcpd_gets_its_time_axis_back_and_no_second_filter(dfnc, tmp_path, out, deleted):
    (folder := tmp_path / "in/sub-01/func").mkdir(parents=True)
    run, kept = planted_runs(1, 200, 12, 2)[0][0], ~np.isin(range(200), range(50, 60))
    name = "sub-01_task-rest_space-fsLR_atlas-Mine_stat-mean_timeseries"
    pd.DataFrame(run[kept] if deleted else run, columns=NAMES).to_csv(folder / f"{name}.tsv", sep="\t", index=False)
    pd.DataFrame({"framewise_displacement": 1 - kept}).to_csv(
        folder / "sub-01_task-rest_outliers.tsv", sep="\t", index=False
    )
    filters = {"Bandpass filter": {"Low-pass cutoff (Hz)": 0.08, "High-pass cutoff (Hz)": 0.03, "Filter order": 2}}
    (folder / "sub-01_task-rest_space-fsLR_desc-denoised_bold.json").write_text(
        json.dumps({"RepetitionTime": 2, "SoftwareFilters": filters})
    )
    dfnc(tmp_path / "in", out, "participant", "--timeseries", "*_timeseries.tsv")
    cleaned = np.load(only(out, "sub-01/func/*_timeseries.npy"))
    np.testing.assert_allclose(cleaned, np.where(kept[:, None], run - run[kept].mean(axis=0), np.nan), atol=1e-6)


@pytest.mark.parametrize("n_regions", [5, 80])
def test_a_task_that_everybody_shares_does_not_turn_the_signals_over(tmp_path, n_regions):
    rng = np.random.default_rng(0)
    task = np.sin(np.outer(np.arange(150), rng.uniform(0.05, 0.3, 3)))
    for person in range(6):
        np.save(
            tmp_path / f"{person}.npy",
            task @ rng.standard_normal((3, n_regions)) + 0.3 * rng.standard_normal((150, n_regions)),
        )
    with contextlib.suppress(InputError) if n_regions > 60 else contextlib.nullcontext():
        assert load_signals(tmp_path, "*.npy")[1][0].shape == (150, n_regions)


def test_the_motion_of_another_run_is_not_borrowed(tmp_path):
    for person, run in enumerate(planted_runs(2, 150, 12, 2)[0]):
        np.save(tmp_path / f"sub-{person}_run-1.npy", run)
    for name in ("sub-0_fd.txt", "sub-1_run-2_fd.txt"):
        np.savetxt(tmp_path / name, np.zeros(150))
    settings = Settings(input_dir=tmp_path, output_dir="/nowhere", timeseries="*.npy", tr=2, motion="*_fd.txt")
    paired, refused = find_study(settings).runs
    assert paired.motion.endswith("sub-0_fd.txt") and "0 files of --motion" in refused.problem


def test_a_person_is_counted_once_whatever_sorts_between_their_runs(dfnc, tmp_path, out):
    (root := tmp_path / "in").mkdir()
    for name, run in zip(["sub-1", "sub-1_ses-2", "sub-10", "sub-2"], planted_runs(4, 150, 8, 2)[0], strict=True):
        np.save(root / f"{name}.npy", run)
    dfnc(root, out, "group", "--timeseries", "*.npy", "--tr", 2)
    people = read(out / "group/participant_metrics.tsv")
    assert people[["participant_id", "n_runs"]].to_numpy().tolist() == [["sub-1", 2], ["sub-10", 1], ["sub-2", 1]]
    assert len(np.load(out / "group/participant_state_connectivity.npy")) == 3
