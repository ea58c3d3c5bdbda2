import gzip
import json
import os
import resource
import shutil

import nibabel as nib
import numpy as np
import pytest

from dfnc_nipype import InputError
from tests.conftest import run_command
from tests.studies import SPACE, BoldStudy, assert_same_results, contents, find, only, read, run_files, tree


def listed(data, name, root):
    names = (data / "fmriprep-metadata/listings" / name).read_text().split()
    people = sorted({name.split("/")[0] for name in names if name.startswith("sub-") and "/" in name})[:4]
    return tree(root, [name for name in names if name.split("/")[0] in people])


@pytest.mark.parametrize("name", ["ds000001-fmriprep.txt", "ds000228-fmriprep.txt", "ds002790.txt", "ds006185.txt"])
def test_each_run_of_a_real_listing_is_found_once(data, tmp_path, name):
    confounds = sorted(map(str, listed(data, name, tmp_path).rglob("*confounds*.tsv")))
    tasks = sorted({path.split("task-")[1].split("_")[0] for path in confounds})
    runs = find(tmp_path, task_id=tasks).runs
    assert [run.problem for run in runs] == [None] * len(runs)
    assert sorted(run.confounds for run in runs) == confounds
    assert all(
        "space-MNI152" in run.source and run.mask == run.source.replace("preproc_bold", "brain_mask") for run in runs
    )
    if len(tasks) > 1:
        with pytest.raises(InputError, match="several tasks"):
            find(tmp_path)


def test_real_listings_in_t1w_space_and_at_the_minimal_level(data, tmp_path):
    runs = find(listed(data, "ds000228-fmriprep.txt", tmp_path / "a"), space="T1w").runs
    assert all(f"from-{SPACE}_to-T1w" in run.from_template for run in runs)
    with pytest.raises(InputError, match="--level minimal"):
        find(listed(data, "ds003752-fmriprep.txt", tmp_path / "b"))


def test_xcpd_runs_are_not_counted_again_when_joined(data, tmp_path):
    root = listed(data, "xcpd-ci/test_ds001419_cifti_outputs.txt", tmp_path)
    runs = find(root, timeseries="*atlas-4S156Parcels*timeseries.tsv", task_id="imagery").runs
    assert [(run.entities["run"], run.outliers.split("_", -1)[-2]) for run in runs] == [
        ("01", "run-01"),
        ("02", "run-02"),
    ]
    with pytest.raises(InputError, match="XCP-D"):
        find(root)
    with pytest.raises(InputError, match="one atlas"):
        find(root, timeseries="*timeseries.tsv", task_id="imagery")


def test_selection_inheritance_resolutions_and_cohorts(tmp_path):
    spaces = [f"space-{SPACE}_res-1", f"space-{SPACE}_res-2", "space-MNIInfant_cohort-1", "space-MNIInfant_cohort-2"]
    names = [f"sub-{p}_ses-{s}_task-rest_acq-{a}_run-01" for p in ("01", "1") for s in "ab" for a in ("mb", "sb")]
    root = tree(tmp_path, [file for name in names for file in run_files(name, spaces)] + ["task-rest_bold.json"])
    tree(root, ["sub-01/sub-01_acq-mb_bold.json"], tr=0.8)
    runs = find(root).runs
    assert [run.tr for run in runs] == [0.8, 2, 0.8, 2, 2, 2, 2, 2] and all("res-2" in run.source for run in runs)
    assert all("cohort-2" in run.mask for run in find(root, space="MNIInfant:cohort-2").runs)
    (root / "filter.json").write_text('{"bold": {"acquisition": "sb", "run": 1, "direction": null}}')
    (chosen,) = find(root, participant_label="sub-01", session_label="b", bids_filter_file=root / "filter.json").runs
    assert chosen.name == "sub-01_ses-b_task-rest_acq-sb_run-01"
    with pytest.raises(InputError, match="001 could be sub-01 or sub-1"):
        find(root, participant_label="001")


def test_asking_for_one_of_many_lists_few_folders(tmp_path, monkeypatch):
    root = tree(
        tmp_path, [file for p in range(400) for file in run_files(f"sub-{p}_task-rest")] + ["task-rest_bold.json"]
    )
    seen, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: seen.append(path) or listdir(path))
    one = find(root, participant_label="7")
    assert len(one.runs) == 1 and len(seen) < 200
    assert one.candidates == find(root).candidates


@pytest.mark.parametrize(
    ("names", "advice"),
    [
        ([], "no runs found"),
        (["sub-1/func/sub-1_task-a_bold.nii.gz"], "raw BIDS"),
        (["fmriprep/sub-1/x.txt"], "seems to be"),
    ],
)
def test_the_wrong_kind_of_input_gets_advice(tmp_path, names, advice):
    with pytest.raises(InputError, match=advice):
        find(tree(tmp_path, names))


def test_each_damaged_run_is_listed_with_its_cause_and_the_rest_go_on(dfnc, tmp_path, out):
    study = BoldStudy(tmp_path / "in", 16)
    study.path(1).write_bytes(study.path(1).read_bytes()[:200_000])
    study.save(study.path(2), study.labels.astype(np.float32))
    study.save(study.path(3, "desc-brain_mask.nii.gz"), np.ones((5, 5, 5), np.uint8))
    study.path(4, "desc-preproc_bold.json").write_text('{"RepetitionTime": 2000}')
    study.path(5, "desc-preproc_bold.json").unlink()
    study.confounds(6).unlink()
    study.path(7).unlink()
    study.path(7).symlink_to(".git/annex/objects/absent")
    study.set_motion(8, range(160))
    study.add_run("sub-09_task-rest", study.signals[0][:15])
    study.edit(10, lambda values: values.fill(np.nan))
    study.path(11).write_bytes(b"")
    flipped = bytearray(study.path(12).read_bytes())
    flipped[-6] ^= 1
    study.path(12).write_bytes(flipped)
    study.edit(13, lambda values: values.__setitem__((15, 9, slice(2, 4), [5, 9]), [np.nan, np.inf]))
    assert "NaN or infinite" in dfnc(study.root, out, "group", *study.flags)

    causes = [
        "truncated",
        "3D image",
        "mask's grid",
        "milliseconds",
        "no TR",
        "confounds file is missing",
        "datalad get",
        "after censoring",
        "too short for windows",
        "finite",
        "cannot be read",
        "damaged",
    ]
    excluded = read(out / "group/excluded.tsv")
    for row, cause in zip(excluded.itertuples(), causes, strict=True):
        assert cause in row.reason and row.participant_id in row.reason
    assert sorted(path.name[:6] for path in out.glob("sub-*/func/*_timeseries.tsv")) == [
        "sub-13",
        "sub-14",
        "sub-15",
        "sub-16",
    ]
    assert np.isfinite(read(only(out, "sub-13/func/*_timeseries.tsv"))).all(axis=None)


@pytest.mark.parametrize("header_tr", [0, 1, 1000])
def test_the_sidecars_tr_wins_over_the_headers(dfnc, tmp_path, out, header_tr):
    study = BoldStudy(tmp_path / "in", 1)
    study.tr = header_tr
    study.edit(1, lambda _: None)
    assert "2 s was used" in dfnc(study.root, out, "participant", *study.flags, "--regions", "atlas")
    assert json.loads(only(out, "sub-01/func/*_timeseries.json").read_text())["RepetitionTime"] == 2


def test_oversized_input_is_refused_under_a_memory_cap(tmp_path, out):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30,) * 2)

    study, header = BoldStudy(tmp_path / "in", 2), nib.Nifti1Header()
    for person, shape in ((1, (30000, 30000, 300, 100)), (2, (300, 300, 300, 20000))):
        header.set_data_shape(shape)
        study.path(person).write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    printed = run_command(study.root, out, "group", *study.flags, status=2, preexec_fn=cap)
    assert "limits" in printed and "truncated" in printed
    flags = ["--timeseries", "*.npy", "--tr", 2, "--time-axis", "rows"]
    for shape, cause in (((200, 3000), "3,000 regions"), ((40000, 3), "40,000 volumes"), ((10**5, 10**4), "limit")):
        np.lib.format.open_memmap(study.root / "a.npy", "w+", np.float32, shape).flush()
        assert cause in run_command(study.root, out, "group", *flags, status=2, preexec_fn=cap)


def test_excluded_people_reach_no_stage(dfnc, bold, tmp_path, out):
    (tmp_path / "qc.txt").write_text("# failed\n02  # moved\n")
    printed = dfnc(bold.root, out, "group", *bold.flags, "--exclude", tmp_path / "qc.txt", "--dry-run")
    assert "leave out  sub-02" in printed and "analyse    sub-03" in printed and not out.exists()
    dfnc(bold.root, out, "group", *bold.flags, "--exclude", tmp_path / "qc.txt")
    assert read(out / "group/excluded.tsv")["participant_id"].tolist() == ["sub-02"]
    shutil.rmtree(bold.root / "sub-02")
    dfnc(bold.root, tmp_path / "without", "group", *bold.flags)
    assert_same_results(out, tmp_path / "without", ignore=("logs", "report", "group/excluded"))


def test_output_may_not_be_the_input_or_somebody_elses(dfnc, bold, out):
    before = contents(bold.root)
    for target in (bold.root, bold.root / "derivatives"):
        assert "never written to" in dfnc(bold.root, target, "group", status=2)
    shutil.copytree(bold.root, out)
    assert "did not write" in dfnc(bold.root, out, "group", status=2)
    (out / "dataset_description.json").write_text('{"Name": "Theirs"}')
    assert "did not write" in dfnc(bold.root, out, "group", status=2)
    assert contents(bold.root) == before


@pytest.mark.parametrize(
    "labels", [("task-rest_run-1a", "task-rest_run-1b"), ("task-rest_acq-x.1", "task-rest_acq-x-2")]
)
def test_labels_that_pybids_would_cut_short_stay_apart(bold, labels):
    for label in labels:
        bold.add_run(f"sub-05_{label}", bold.signals[0])
    runs = find(bold.root, participant_label="05").runs
    assert {(run.name, run.problem) for run in runs} == {(f"sub-05_{label}", None) for label in labels}
