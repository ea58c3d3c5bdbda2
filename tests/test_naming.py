"""Who is who among files of ready signals."""

import cProfile
import os
import pstats
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dfnc_nipype import InputError
from dfnc_nipype.ingestion.ids import People
from tests.studies import find, planted_runs, read, tree

HCP = [
    f"{person}/MNINonLinear/Results/rfMRI_REST1_{way}/ts.txt"
    for person in (100206, 100307, 100408, 100610)
    for way in ("LR", "RL")
]
ABIDE = [f"{name}_rois_aal.1D" for name in ("Pitt_0050003", "Pitt_0050004", "UM_1_0050272", "UM_1_0050273")]


def names_of(root, pattern, **settings):
    return [run.name for run in find(root, timeseries=pattern, tr=2, **settings).runs]


def offered(root, pattern, **settings):
    with pytest.raises(InputError) as refusal:
        names_of(root, pattern, **settings)
    return re.findall(r"'([^' ]+)'", refusal.value.message)


@pytest.mark.parametrize(
    ("files", "pattern", "names"),
    [
        (HCP[:2], "{participant}/*/*/rfMRI_{session}_{run}/ts.txt", "100206_ses-REST1_run-LR 100206_ses-REST1_run-RL"),
        (HCP[:2], "{participant}/**/rfMRI_{run}/ts.txt", "100206_run-REST1LR 100206_run-REST1RL"),
        (ABIDE[1:3], "{participant}_rois_aal.1D", "Pitt0050004 UM10050272"),
        (ABIDE[1:3], "*_{participant}_rois_aal.1D", "0050004 0050272"),
        (["a/sub-7/ses-2/rest-run3.txt"], "{participant}/{session}/{task}-{run}.txt", "7_ses-2_task-rest_run-3"),
        (["p1/p1.txt", "p1/p2.txt", "p2/p2.txt"], "{participant}/{participant}.txt", "p1 p2"),
        (["CON_01_pre.txt"], "{participant:*_*}_{session}.txt", "CON01_ses-pre"),
        (["p01.txt", "p01_retest.txt"], "{participant:p??}{session:*}.txt", "p01 p01_ses-retest"),
        (["CON/01.txt", "PAT/01.txt"], "{participant:*/*}.txt", "CON01 PAT01"),
        (["100206_ts.txt"], "{participant}*.txt", "100206"),
        (["sub-1_ts_run_07.txt", "sub-2_ts_run_03.txt", "sub-2_ts_run_07.txt"], "*.txt", "1_run-07 2_run-03 2_run-07"),
        (ABIDE[:3], "*.1D", "Pitt0050003roisaal Pitt0050004roisaal UM10050272roisaal"),
        (HCP[:4:2], "ts.txt", "100206 100307"),
        (["alice.txt", "bob.txt"], "*.txt", "alice bob"),
        (["ts_1_1.txt", "ts_2_1.txt"], "*.txt", "ts11 ts21"),
        (["control_1.txt", "control_2.txt", "patient_1.txt"], "*.txt", "control1 control2 patient1"),
        (["NDARINV00X2TBWJ.txt", "NDARINV00U4FTRU.txt"], "*.txt", "NDARINV00U4FTRU NDARINV00X2TBWJ"),
        (["sub-1.txt", "sub-01.txt"], "*.txt", "01 1"),
    ],
)  # fmt: skip
def test_who_is_who(tmp_path, files, pattern, names):
    root = tree(tmp_path / "my [own] {study}", files)
    assert names_of(root, pattern) == [f"sub-{name}" for name in names.split()]


@pytest.mark.parametrize(
    ("files", "pattern", "n_people"),
    [
        (HCP, "ts.txt", [4]),
        ([f"sub-{group}_0{n}.npy" for group in ("CON", "PAT") for n in (1, 2, 3)], "*.npy", [6, 2]),
        ([f"{group}_0{n}.npy" for group in ("ASD", "TD") for n in (1, 2, 3)], "*.npy", [6, 3]),
        (["sub-CON_01_ses-1.txt", "sub-CON_02_ses-2.txt"], "*.txt", [2, 1]),
        ([f"p0{n}_run{run}.txt" for n in (1, 2, 3) for run in (1, 2)], "*.txt", [3, 6]),
        ([f"p0{n}{visit}.txt" for n in (1, 2, 3) for visit in "ab"], "*.txt", [3, 6]),
        ([f"{when}/p0{n}.txt" for n in (1, 2, 3) for when in ("pre", "post")], "*.txt", [3, 6]),
        ([f"{task}0{n}.txt" for n in (1, 2, 3) for task in ("rest", "movie")], "*.txt", [3, 6]),
        ([f"sub-{g}_0{n}_ses-{s}.txt" for g in ("CON", "PAT") for n in (1, 2) for s in (1, 2)], "*.txt", [4, 2, 8]),
        ([f"{g}_0{n}_run{s}.txt" for g in ("NYU", "KKI") for n in (1, 2) for s in (1, 2)], "*.txt", [4, 2, 8]),
        ([f"00{n // 2}_S_029{n}_{visit}.txt" for n in range(4) for visit in ("bl", "m06")], "*.txt", [4, 8]),
        ([f"Day{day}Sub0{n}.txt" for n in range(4) for day in (1, 2)], "*.txt", [4, 8]),
        ([f"NDAR{name}_scan{n}.txt" for name in ("AB", "CD") for n in (1, 2)], "*.txt", [2, 4]),
        ([f"10{p}/R{n}_{way}/R{n}_{way}.txt" for p in (1, 2, 3) for n in (1, 2) for way in ("LR", "RL")], "*.txt", [3]),
        (["p01_20200101.txt", "p01_20200601.txt", "p02_20200105.txt"], "*.txt", [2, 3]),
        (["p01.txt", "p01_rerun.txt", "p02.txt"], "*.txt", [3]),
        (["sub-01_a.txt", "sub-01_b.txt", "sub-02_a.txt"], "*.txt", [2, 3]),
        (["sub-01_atlas-A_ts.txt", "sub-01_atlas-B_ts.txt", "sub-02_atlas-A_ts.txt"], "*.txt", [2]),
        (["sub-01.txt", "sub-02.txt", "mean.txt"], "*.txt", [2]),
    ],
)
def test_doubt_about_who_is_who_is_refused_with_patterns_that_settle_it(tmp_path, files, pattern, n_people):
    patterns = offered(tree(tmp_path, files), pattern)
    assert [len({name.split("_")[0] for name in names_of(tmp_path, one)}) for one in patterns] == n_people


@pytest.mark.parametrize(
    ("files", "pattern", "cause"),
    [
        (["CON_01_pre.txt"], "{participant}_{session}.txt", r"could be CON_01 or CON.*\{participant:\*_\*\}"),
        (["a.txt"], "{subject}.txt", "is no placeholder"),
        (["1_11/a.txt", "11_1/b.txt"], "{participant}/{run}.txt", "both 11_1 and 1_11"),
        (["s1_1.txt", "s01_2.txt"], "{participant}_{run}.txt", "written in two ways"),
        (["sub-01/sub-02_ts.txt"], "*.txt", "participants 01 and 02"),
        (["张三.txt"], "*.txt", "no Latin letter"),
    ],
)
def test_no_id_is_guessed(tmp_path, files, pattern, cause):
    with pytest.raises(InputError, match=cause):
        names_of(tree(tmp_path, files), pattern)


def test_the_participants_table_shows_that_each_file_is_a_person(tmp_path):
    tree(tmp_path, ["ADHD_01.txt", "ADHD_02.txt", "TD_01.txt"])
    (tmp_path / "participants.tsv").write_text("participant_id\nADHD-1\nADHD-2\nTD-1\n")
    assert names_of(tmp_path, "*.txt") == ["sub-ADHD01", "sub-ADHD02", "sub-TD01"]
    (tmp_path / "participants.tsv").write_text("participant_id\n01\n02\n")
    assert offered(tmp_path, "*.txt")[0] == "{participant}.txt"


@pytest.mark.parametrize(
    ("signals", "motion", "patterns"),
    [
        ("sub-0{0}_ts_run_0{1}.tsv", "sub-0{0}_FD_run_0{1}.txt", ("*.tsv", "*.txt")),
        ("sub-0{0}_run-0{1}.tsv", "fd/sub-{0}_task-rest_run-{1}.txt", ("*.tsv", "*.txt")),
        ("p0{0}/r{1}/ts.tsv", "p0{0}/r{1}/movement.txt", ("{participant}/r{run}/ts.tsv", "movement.txt")),
        ("p0{0}_{1}.tsv", "fd/{1}/P{0}.txt", ("{participant}_{run}.tsv", "fd/{run}/{participant}.txt")),
        ("sub-{0}{1}_aal27_ts.tsv", "sub-{0}{1}/sub-{0}{1}_fd.txt", ("*.tsv", "*.txt")),
        ("ts_{0}{1}.tsv", "fd/{0}{1}_power.txt", ("*.tsv", "*.txt")),
    ],
)
def test_each_run_gets_its_own_motion(tmp_path, signals, motion, patterns):
    pairs = {signals.format(*key): motion.format(*key) for key in ((1, 3), (1, 7), (2, 7))}
    tree(tmp_path, [*pairs, *pairs.values(), motion.format(3, 1)])
    study = find(tmp_path, timeseries=patterns[0], motion=patterns[1], tr=2)
    assert {run.source: run.motion for run in study.runs} == {
        str(tmp_path / a): str(tmp_path / b) for a, b in pairs.items()
    }
    assert list(study.unused) == [str(tmp_path / motion.format(3, 1))]


@pytest.mark.parametrize(
    ("signals", "motion", "own", "pattern"),
    [
        ("sub-0{}_{}_ts.tsv", "sub-0{}_{}_fd.txt", "pre", "*.tsv"),
        ("s{}/run{}_ts.tsv", "s{}/run{}_fd.txt", "1", "{participant}/run{run}_ts.tsv"),
        ("{1}/sub-0{0}_ts.tsv", "{1}/sub-0{0}_fd.txt", "rest", "*.tsv"),
    ],
)
def test_a_run_without_motion_does_not_take_another_runs(tmp_path, signals, motion, own, pattern):
    files = [signals.format(1, own), signals.format(2, own), motion.format(1, 7), motion.format(2, own)]
    without, paired = find(tree(tmp_path, files), timeseries=pattern, motion="*_fd.txt", tr=2).runs
    assert "0 files of --motion" in without.problem and paired.motion == str(tmp_path / files[3])


def test_one_file_of_motion_does_not_serve_two_runs(tmp_path):
    tree(tmp_path, ["sub-1_run-1.tsv", "sub-1_run-2.tsv", "sub-1_fd.txt"])
    runs = find(tmp_path, timeseries="*.tsv", motion="*.txt", tr=2).runs
    assert ["0 files of --motion" in run.problem for run in runs] == [True, True]


def test_the_runs_of_hcp_count_as_their_people(dfnc, tmp_path, out):
    for name, run in zip(HCP, planted_runs(8, 150, 8, 2)[0], strict=True):
        np.savetxt(tree(tmp_path / "in", [name]) / name, run)
    assert "who is who" in dfnc(tmp_path / "in", out, "group", "--timeseries", "ts.txt", "--dry-run", status=2)
    flags = ["--timeseries", offered(tmp_path / "in", "ts.txt")[0], "--tr", 2]
    printed = dfnc(tmp_path / "in", out, "group", *flags, "--dry-run")
    assert re.search(f"sub-100307_run-RL .*{HCP[3]}", printed) and "8 runs of 4 people" in printed
    dfnc(tmp_path / "in", out, "group", *flags)
    people = read(out / "group/participant_metrics.tsv")
    assert people["n_runs"].tolist() == [2] * 4 and people["participant_id"][1] == "sub-100307"


@pytest.mark.parametrize(
    ("people", "column", "expected"),
    [
        ("01 02 010", ["sub-1", "2.0", "SUB_10", "3"], "01 02 010 -"),
        ("1 01", ["01", "1"], "01 1"),
        ("01 02", ["01", "1", "02"], "01 - 02"),
        ("CON01 PAT01", ["con_1", "PAT-01", "1"], "CON01 PAT01 -"),
        ("Pitt03aal UM1072aal", ["UM_1_072", "no_filename", "Pitt_03"], "UM1072aal - Pitt03aal"),
        ("Pitt0050003 NYU0050952", ["50952", "50003", "3"], "NYU0050952 Pitt0050003 -"),
        ("ROISignalsS01 ROISignalsS02", ["S02", "S01"], "ROISignalsS02 ROISignalsS01"),
        ("UM10050272 BNI129006 NYU0050952", ["50952", "50272", "29006"], "NYU0050952 UM10050272 BNI129006"),
        ("0050272 0050952", ["NYU_0050952", "UM_1_0050272"], "0050952 0050272"),
        ("A1 B2", ["1", "2"], "- -"),
    ],
)  # fmt: skip
def test_ids_match_where_one_reading_is_possible(people, column, expected):
    found = People(people.split()).match(column, "table")
    assert [found.get(text, "-") for text in column] == expected.split()


@pytest.mark.parametrize(
    ("people", "column", "cause"),
    [
        ("01 001", ["1"], "could be sub-001 or sub-01"),
        ("01", ["1", "001"], "both 001 and 1"),
        ("111", ["1_11", "11_1"], "both 1_11 and 11_1"),
        ("001 002 003", ["0", "1", "2"], "count from 0, and the study's from 1"),
        ("p0 p1 p2", ["1", "2", "3"], "count from 1, and the study's from 0"),
    ],
)
def test_ids_with_two_readings_are_refused(people, column, cause):
    with pytest.raises(InputError, match=cause):
        People(people.split()).match(column, "table")


@given(
    numbers=st.sets(st.integers(1, 99_999), min_size=1, max_size=20),
    site=st.sampled_from(["", "S", "NYU"]),
    spelling=st.sampled_from(["{}{}", "sub-{}{:07d}", "{}_{:03d}", "SUB-{}-{}"]),
)
def test_any_spelling_of_an_id_finds_its_person(numbers, site, spelling):
    expected = {spelling.format(site.lower(), number): f"{site}{number:05d}" for number in numbers}
    assert People(expected.values()).match([*expected, "nobody"], "table") == expected


def test_finding_runs_in_one_folder_is_linear(tmp_path, monkeypatch):
    """Counted in calls, which no busy machine changes."""

    def calls(n_people):
        endings = ("space-fsLR_atlas-A_stat-mean_timeseries.tsv", "outliers.tsv", "space-fsLR_desc-denoised_bold.json")
        names = [f"sub-{p}_task-rest_run-{run}_{end}" for p in range(n_people) for run in (1, 2) for end in endings]
        root = tree(tmp_path / str(n_people), names)
        (root / "out.txt").write_text("\n".join(f"sub-0{p}_run-01" for p in range(0, n_people, 2)))
        listings, listdir = [], os.listdir
        monkeypatch.setattr(os, "listdir", lambda path: listings.append(path) or listdir(path))
        with cProfile.Profile() as profile:
            runs = find(root, timeseries="*timeseries.tsv", exclude=root / "out.txt", task_id="rest").runs
        assert sum(run.outliers is not None and run.tr == 2 for run in runs) == 1.5 * n_people and len(listings) < 5
        return pstats.Stats(profile).total_calls

    assert calls(800) < 4.2 * calls(200)
