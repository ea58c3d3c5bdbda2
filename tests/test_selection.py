"""Each label and each entry of --exclude matches something, and means no more than it says."""

import pytest

from dfnc_nipype import InputError
from tests.studies import find, run_files, tree

RUNS = [f"sub-0{p}_ses-0{s}_task-rest_run-{r}" for p in (1, 2, 3) for s in (1, 2) for r in (1, 2)]


@pytest.fixture(params=["images", "signals"])
def study(request, tmp_path):
    if request.param == "images":
        tree(tmp_path, [file for name in RUNS for file in run_files(name)] + ["task-rest_bold.json"])
        return lambda **settings: find(tmp_path, **settings).runs
    tree(tmp_path, [f"{name}_ts.tsv" for name in RUNS])
    return lambda **settings: find(tmp_path, timeseries="sub-*.tsv", tr=2, **settings).runs


def codes(runs):
    """Person, session and run, such as 211."""
    return " ".join("".join(run.entities[key][-1] for key in ("sub", "ses", "run")) for run in runs)


@pytest.mark.parametrize(
    ("text", "excluded"),
    [
        ("sub-01_ses-1", "111 112"),
        ("1_task-Rest_run-02\n", "112 122"),
        ("sub-01 ses-2 run-1  # same person as sub-02", "121"),
        ("sub-01_session-2, moved 0.7 mm\r\n\r\nSUB-2_run-1_ses-1", "121 122 211"),
        ("01, 03", "111 112 121 122 311 312 321 322"),
        ("sub-02/ses-01/func/sub-02_ses-01_task-rest_run-1_echo-1_bold.nii.gz", "211"),
        ("sub-02/ses-01/", "211 212"),
        ("participant_id,exclude,n_runs,qc\n03,1,4,fail", "311 312 321 322"),
        ("sub-03.html", "311 312 321 322"),
        ("Our QC\n\nParticipant_ID,Session,run,why\nsub-2,ses-1,2.0,moved a lot\n3,2,n/a,asleep\n", "212 321 322"),
    ],
)
def test_an_entry_excludes_what_it_says(study, tmp_path, text, excluded):
    (tmp_path / "qc.txt").write_text(text)
    assert codes(run for run in study(exclude=tmp_path / "qc.txt") if run.problem) == excluded


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sub-4", "line 1: the study has no participant sub-4"),
        ("sub-01\nsub-02_ses-3", "line 2: sub-02 has no run with ses 3"),
        ("sub-01_acq-mb", "no run with acq mb"),
        ("sub-01_run2", "no participant sub-01_run2"),
        ("sub-01_T1w", "no participant sub-01_T1w"),
        ("sub-01 2\nsub-02 1", "'2' may be a remark"),
        ("sub-01 run 2", "'run' may be a remark"),
        ("sub-01 is the twin of sub-02", "'sub-02' may be a remark"),
        ("subject,visit\n01,2\n02,1", "column visit seems to say which runs"),
        ("participant_id,exclude\n01,0.0\n02,1.0", "which rows count"),
        ("participant_id,exclude\n01,n/a\n02,yes", "which rows count"),
        ("participant_id,status\n01,included\n02,excluded", "which rows count"),
        ("sub-01,pass\nsub-02,fail", "'pass' may be a remark"),
        ('participant_id,bad_run\n01,"1,2"\n02,all', "which runs"),
        ("participant_id,exclude\n01,yes\n02,no", "column exclude seems to say which rows"),
    ],
)
def test_an_entry_that_matches_nothing_or_has_two_readings_is_refused(study, tmp_path, text, cause):
    (tmp_path / "qc.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        study(exclude=tmp_path / "qc.txt")


def test_a_file_is_excluded_by_its_name_and_no_other_with_it(tmp_path):
    tree(tmp_path, ["a/p1/ts.txt", "a/p2/ts.txt", "b/sub-1_task-a_ts.txt", "b/sub-1_task-a_dir-PA_ts.txt"])
    for folder, text, name in (("a", "p2/ts.txt", "sub-p2"), ("b", "sub-1_task-a_ts.txt", "sub-1_task-a")):
        (tmp_path / "qc.txt").write_text(text)
        runs = find(tmp_path / folder, timeseries="*ts.txt", tr=2, exclude=tmp_path / "qc.txt").runs
        assert [run.name for run in runs if run.problem] == [name]


def test_labels_match_loosely_and_each_must_match(study, tmp_path):
    assert codes(study(participant_label=["2", "SUB-3"], session_label="2", task_id="Rest", run_id="01")) == "221 321"
    (tmp_path / "filter.json").write_text('{"bold": {"acquisition": "mb"}}')
    for settings, cause in (
        ({"session_label": ["01", "3"]}, "session 3. They have 01, 02"),
        ({"task_id": ["rest", "nback"]}, "task nback"),
        ({"run_id": ["1", "3"]}, "run 3"),
        ({"bids_filter_file": tmp_path / "filter.json"}, "acquisition mb"),
    ):
        with pytest.raises(InputError, match=cause):
            study(**settings)


def test_one_persons_job_takes_the_whole_studys_lists(study, tmp_path):
    for path in tmp_path.rglob("sub-01_ses-02*"):
        path.unlink()
    (tmp_path / "qc.txt").write_text("sub-03_ses-02")
    assert codes(study(participant_label="01", session_label=["01", "02"], exclude=tmp_path / "qc.txt")) == "111 112"
