"""OUTPUT is the user's: nothing goes without a replacement, and nothing is made again without a cause."""

import json
import os
import shutil
import subprocess
import tempfile
import time

import nibabel as nib
import numpy as np
import pytest

from dfnc_nipype.engine import locks
from dfnc_nipype.engine.locks import Claim, Locks, new_owner
from dfnc_nipype.interfaces.states import FitStates
from tests.conftest import ROOT, command
from tests.studies import BoldStudy, assert_same_results, contents, drop, only, read, stamps
from tests.test_execution import wait_until

SIGNALS = "sub-*/func/*_timeseries.*"


@pytest.mark.parametrize("pattern", ["*_bold.nii.gz", "*"])
def test_signals_outlive_dropped_content_and_are_used(dfnc, bold, tmp_path, out, pattern):
    dfnc(bold.root, tmp_path / "fresh", "group", *bold.flags)
    dfnc(bold.root, out, "participant", *bold.flags)
    bold.drop(1, 2, 3, pattern=pattern)
    dfnc(bold.root, out, "group", *bold.flags)
    assert_same_results(out, tmp_path / "fresh")


def test_each_person_can_be_fetched_analysed_and_dropped_in_turn(dfnc, bold, tmp_path, out):
    dfnc(bold.root, tmp_path / "fresh", "group", *bold.flags)
    dfnc(bold.root, out, "parcellation", *bold.flags)
    fetches = [bold.drop(person) for person in range(1, 5)]
    for person, fetch in enumerate(fetches, 1):
        fetch()
        dfnc(bold.root, out, "participant", *bold.flags, "--participant-label", f"0{person}")
        bold.path(person).write_text("/annex/objects/MD5E-s1--0.nii.gz\n")  # an unlocked file, dropped
    dfnc(bold.root, out, "group", *bold.flags)
    assert_same_results(out, tmp_path / "fresh")


def test_ready_signals_may_all_be_dropped(dfnc, signals, tmp_path, out):
    dfnc(signals.root, tmp_path / "fresh", "group", *signals.flags)
    dfnc(signals.root, out, "participant", *signals.flags)
    drop(signals.root.glob("*.npy"))
    dfnc(signals.root, out, "group", *signals.flags)
    assert_same_results(out, tmp_path / "fresh")
    assert "datalad get" in dfnc(signals.root, out, "group", *signals.flags, "--low-pass", 0.1, status=2)
    assert_same_results(out, tmp_path / "fresh")


def test_a_study_is_not_replaced_by_the_few_runs_that_are_still_fetched(dfnc, signals, out):
    dfnc(signals.root, out, "group", *signals.flags)
    before = contents(out)
    drop(sorted(signals.root.glob("*.npy"))[1:])
    assert "5 of 6 runs must be fetched" in dfnc(signals.root, out, "group", *signals.flags, "--window", 60, status=2)
    assert contents(out) == before


def test_regions_are_not_replaced_under_signals_that_cannot_be_renewed(dfnc, bold, tmp_path, out):
    dfnc(bold.root, out, "group", *bold.flags)
    before = contents(out)
    bold.drop(2, 3)
    (tmp_path / "exclude.txt").write_text("sub-02")
    for level, *more in (("parcellation", "--n-components", 6), ("group", "--exclude", tmp_path / "exclude.txt")):
        assert "use --participant-label" in dfnc(bold.root, out, level, *bold.flags, *more, status=2)
    shutil.copytree(out, bare := tmp_path / "bare", ignore=shutil.ignore_patterns(".receipts", ".work"))
    dfnc(bold.root, bare, "group", *bold.flags, status=2)
    assert contents(out) == contents(bare) == before
    assert "3 people" in dfnc(bold.root, out, "group", *bold.flags, "--participant-label", "01", "03", "04")


def test_a_folder_that_cannot_be_written_is_found_before_anything_goes(dfnc, signals, out):
    dfnc(signals.root, out, "group", *signals.flags)
    before = contents(out)
    (out / "sub-04/func").chmod(0o555)
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    words = command(signals.root, out, "group", *signals.flags, "--n-states", 3)
    done = subprocess.run([*as_user, *words], capture_output=True, text=True)
    assert (done.returncode, f"Permission denied: '{out}/sub-04/func'" in done.stderr) == (1, True)
    assert contents(out) == before


def test_work_may_be_a_link_to_another_file_system(dfnc, signals, tmp_path, out):
    dfnc(signals.root, out, "group", *signals.flags)
    shutil.rmtree(out / ".work")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        (out / ".work").symlink_to(elsewhere)
        for target in (out, tmp_path / "fresh"):
            dfnc(signals.root, target, "group", *signals.flags, "--window", 60)
        assert_same_results(out, tmp_path / "fresh")


def test_a_backup_of_hard_links_stays_whole(dfnc, signals, tmp_path, out):
    dfnc(signals.root, out, "group", *signals.flags)
    shutil.copytree(out, backup := tmp_path / "backup", copy_function=os.link)
    before = contents(backup)
    dfnc(signals.root, out, "group", *signals.flags, "--low-pass", 0.1)
    drop(signals.root.glob("*.npy"))
    dfnc(signals.root, backup, "group", *signals.flags)
    assert contents(backup) == before


def test_a_link_to_other_content_is_not_taken_for_the_dropped_one(dfnc, signals, tmp_path, out):
    (link := signals.root / "sub-01.npy").rename(tmp_path / "first")
    link.symlink_to(tmp_path / "first")
    dfnc(signals.root, out, "participant", *signals.flags)
    link.unlink()
    link.symlink_to(tmp_path / "second")
    assert "Left out sub-01" in dfnc(signals.root, out, "participant", *signals.flags)


@pytest.mark.parametrize(
    "mistake",
    [
        ["--denoise", "24p+wmscf"],
        ["--regions", "atlas", "--window", 400],
        ["--low-pass", 0.1, "--no-refine", "--n-states", 99],
        ["--regions", "atlas", "--mem", "450M"],
    ],
)
@pytest.mark.parametrize("regions", ["hdbscan", "ica"])
def test_a_refused_command_changes_nothing(dfnc, bold, tmp_path, out, regions, mistake):
    maps = (bold.parcels[..., None] == np.arange(1, 11)).astype(np.float32)
    nib.Nifti1Image(maps, bold.affine).to_filename(template := tmp_path / "maps.nii.gz")
    flags = bold.flags if regions == "hdbscan" else ["--regions", "ica", "--template", template]
    dfnc(bold.root, out, "group", *flags)
    before = contents(out)
    dfnc(bold.root, out, "group", *(bold.flags if "atlas" in mistake else flags), *mistake, status=2)
    assert contents(out) == before
    assert "up to date" in dfnc(bold.root, out, "group", *flags)


def test_a_mistake_is_refused_before_output_is_made(dfnc, bold, signals, out):
    for flags in ([*bold.flags, "--denoise", "wmscf"], [*bold.flags, "--window", 400]):
        dfnc(bold.root, out, "group", *flags, status=2)
    assert "too short" in dfnc(signals.root, out, "participant", "--timeseries", "*.npy", "--tr", 0.2, status=2)
    assert not out.exists()


@pytest.mark.parametrize("other", [["--regions", "atlas"], ["--min-region-size", 4000]])
def test_results_and_the_regions_that_they_name_stay_together(dfnc, bold, tmp_path, out, other):
    dfnc(bold.root, out, "group", *bold.flags)
    before = contents(out / "group")
    assert "earlier analysis" in dfnc(bold.root, out, "participant", *bold.flags, *other)
    assert read(only(out, "sub-01/func/*_timeseries.tsv")).shape[1] == 6
    assert contents(out / "group") == before
    dfnc(bold.root, tmp_path / "applied", "group", "--model", out)
    assert (tmp_path / "applied/group/metrics.tsv").read_bytes() == before["metrics.tsv"]
    dfnc(bold.root, out, "group", *bold.flags, *other)
    dfnc(bold.root, tmp_path / "fresh", "group", *bold.flags, *other)
    assert_same_results(out, tmp_path / "fresh")


def test_peoples_own_regions_outlast_the_group_level(dfnc, bold, out):
    dfnc(bold.root, out, "participant", *bold.flags, "--per-person")
    before = stamps(out, "sub-*/anat/*")
    dfnc(bold.root, out, "group", *bold.flags)
    assert stamps(out, "sub-*/anat/*") == before


def test_a_selection_and_a_removal_delete_no_signals(dfnc, bold, tmp_path, out):
    bold.add_run("sub-01_task-other", bold.signals[0])
    dfnc(bold.root, out, "group", *bold.flags, "--task-id", "rest", "other")
    regions, before = only(out, "tpl-*/anat/*.nii.gz").read_bytes(), contents(out)
    shutil.rmtree(bold.root / "sub-04")
    (tmp_path / "qc.txt").write_text("sub-03")
    flags = [*bold.flags, "--task-id", "rest", "--exclude", tmp_path / "qc.txt", "--regions", "atlas"]
    assert "does not use: 3" in dfnc(bold.root, out, "group", *flags)
    assert read(out / "group/metrics.tsv")["participant_id"].tolist() == ["sub-01", "sub-02"]
    unused = [name for name in before if "timeseries" in name and ("other" in name or name[:6] in ("sub-03", "sub-04"))]
    assert [(out / name).read_bytes() for name in unused] == [before[name] for name in unused]
    assert regions in contents(out).values()


def test_what_users_add_stays(dfnc, bold, out):
    dfnc(bold.root, out, "group", *bold.flags)
    descriptions = [out / "dataset_description.json", out / "atlas-inatlas_description.json"]
    for path in descriptions:
        path.write_text(json.dumps(json.loads(path.read_text()) | {"Authors": ["A lab"], "License": "CC0"}))
    (out / ".bidsignore").write_text("/mine\n" + (out / ".bidsignore").read_text())
    notes = [out / name / "notes.txt" for name in ("", "group", "figures", "sub-01/func", "logs")]
    for path in notes:
        path.write_text("mine")
    dfnc(bold.root, out, "group", *bold.flags, "--min-region-size", 4000)
    assert [path.read_text() for path in notes] == ["mine"] * 5
    assert [json.loads(path.read_text())["License"] for path in descriptions] == ["CC0"] * 2
    assert (out / ".bidsignore").read_text().startswith("/mine\n")


def test_copies_links_and_permissions_make_nothing_stale(dfnc, bold, tmp_path, out):
    dfnc(bold.root, tmp_path / "first", "group", *bold.flags)
    subprocess.run(["cp", "-r", tmp_path / "first", out], check=True)
    before = stamps(out, SIGNALS) | stamps(out, "tpl-*/anat/*") | stamps(out, "group/*")
    subprocess.run(["chmod", "-R", "g+w", bold.root], check=True)
    subprocess.run(["cp", "-al", bold.root, tmp_path / "linked"], check=True)
    subprocess.run(["cp", "-r", bold.root, tmp_path / "copied"], check=True)
    (tmp_path / "through").symlink_to(bold.root)
    for root in (bold.root, *(tmp_path / name for name in ("linked", "copied", "through"))):
        dfnc(root, out, "group", *bold.flags)
        assert stamps(out, SIGNALS) | stamps(out, "tpl-*/anat/*") | stamps(out, "group/*") == before


def test_an_output_of_format_1_is_brought_up_to_date(dfnc, signals, tmp_path, out):
    shutil.unpack_archive(ROOT / "tests/data/format-1-output.tar.gz", out)
    before = contents(out)
    dfnc(signals.root, out, "group", *signals.flags, "--no-refine", "--n-states", 99, "--max-order", 2, status=2)
    assert contents(out) == before
    for target in (out, tmp_path / "fresh"):
        dfnc(signals.root, target, "group", *signals.flags)
    assert_same_results(out, tmp_path / "fresh")


def test_signals_that_change_under_an_analysis_stop_it(dfnc, signals, out, monkeypatch):
    def fit_and_meddle(self):
        np.save(path := only(out, "sub-01/func/*_timeseries.npy"), np.load(path)[::-1])
        return fit(self)

    fit = FitStates._work
    monkeypatch.setattr(FitStates, "_work", fit_and_meddle)
    assert "was changed by something else" in dfnc(signals.root, out, "group", *signals.flags, status=1)
    assert not (out / "group").exists()


def test_a_command_with_other_settings_waits_its_turn(dfnc, signals, tmp_path, out):
    (held := Locks(str(out), new_owner())).take_turn(Claim("other settings", ("01",)))
    words = [signals.root, out, "participant", *signals.flags, "--participant-label", "02"]
    job = subprocess.Popen(command(*words), stderr=subprocess.PIPE, text=True)
    assert "Waiting" in job.stderr.readline()
    assert not contents(out)
    held.release()
    assert job.wait(60) == 0


def test_jobs_on_hosts_that_share_no_locks_all_succeed(dfnc, bold, tmp_path, out):
    """Each job has a host of its own, on which ``flock`` and ``lockf`` do nothing. One is started twice."""
    script = (
        "import fcntl, os, socket, sys; fcntl.flock = fcntl.lockf = lambda *_: None;"
        " socket.gethostname = lambda name=str(os.getpid()): name; from dfnc_nipype.cli import main; sys.exit(main())"
    )
    words = [command()[0], "-c", script, bold.root, out, "participant", *bold.flags, "--nprocs", "1"]
    jobs = [
        subprocess.Popen([*words, "--participant-label", f"0{person}"], stderr=subprocess.PIPE, text=True)
        for person in (1, 1, 2, 3, 4)
    ]
    printed = [job.communicate(timeout=200)[1] for job in jobs]
    assert [job.returncode for job in jobs] == [0] * 5, printed
    dfnc(bold.root, tmp_path / "fresh", "participant", *bold.flags)
    assert_same_results(out, tmp_path / "fresh")


def test_the_lock_of_a_silent_host_is_broken_and_a_living_one_is_kept_fresh(out, monkeypatch):
    monkeypatch.setattr(locks, "_HEARTBEAT_SECONDS", 0.01)
    Locks(str(out), "elsewhere-1-a").acquire("output")
    os.utime(theirs := out / ".receipts/locks/output/elsewhere-1-a", (time.time() - 600,) * 2)
    (ours := Locks(str(out), new_owner())).take_turn(Claim())
    assert not theirs.exists()
    os.utime(entry := theirs.with_name(ours.owner), (0, 0))
    wait_until(lambda: entry.stat().st_mtime > 0, 10)
    ours.release()


def test_a_models_regions_are_known_after_their_labels_were_renamed(dfnc, bold, tmp_path, out):
    for level, names in (("group", "ABCDEF"), ("participant", "BACDFE")):
        rows = "".join(f"{10 * number}\t{name}\n" for number, name in enumerate(names, 1))
        bold.atlas.with_name("in-atlas.tsv").write_text(f"index\tname\n{rows}")
        dfnc(bold.root, out, level, *bold.flags, "--regions", "atlas")
    dfnc(bold.root, tmp_path / "applied", "group", "--model", out)
    assert (tmp_path / "applied/group/metrics.tsv").read_bytes() == (out / "group/metrics.tsv").read_bytes()


def test_the_report_follows_the_regions_sample_even_if_their_image_stays(dfnc, tmp_path, out):
    study = BoldStudy(tmp_path / "in", 3, noise=0.2)
    flags = [*study.flags, "--participant-label", "01", "02"]
    dfnc(study.root, out, "group", *flags)
    before = stamps(out, "group/centroids.npy")
    study.add_run("sub-04_task-rest", study.signals[0])
    dfnc(study.root, out, "group", *flags)
    assert stamps(out, "group/centroids.npy") == before
    assert "voxel signals in 4 runs" in (out / "logs/CITATION.md").read_text()
