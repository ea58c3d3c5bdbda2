import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

import dfnc_nipype
from dfnc_nipype.ingestion import study
from dfnc_nipype.plugins.resources import allocated_cpus, allocated_megabytes
from tests.conftest import command, run_command
from tests.studies import SignalStudy, assert_same_results, only, read, stamps


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def test_a_reused_output_equals_a_fresh_one_after_every_kind_of_change(dfnc, bold, tmp_path, out):
    (bold.root / "participants.tsv").write_text("participant_id\tage\n01\t1\n02\t5\n03\t2\n04\t9\n")
    dfnc(bold.root, out, "group", *bold.flags, "--n-states", 4, "--null", 1, "--contrast", "age")
    bold.add_run("sub-05_task-rest", bold.signals[3])
    bold.set_motion(2, [40, 41])
    flags = [*bold.flags, "--regions", "atlas", "--window", 40]
    dfnc(bold.root, out, "group", *flags)

    # New content under the old size and time, and outputs that are gone.
    status = bold.confounds(1).stat()
    bold.confounds(1).write_text(bold.confounds(1).read_text().replace("1", "2"))
    os.utime(bold.confounds(1), ns=(status.st_atime_ns, status.st_mtime_ns))
    for pattern in ("group/metrics.tsv", "sub-03/func/*_timeseries.tsv", "figures/states.pdf"):
        only(out, pattern).unlink()
    untouched = stamps(out, "sub-02/func/*_timeseries.tsv")
    dfnc(bold.root, out, "group", *flags)
    assert stamps(out, "sub-02/func/*_timeseries.tsv") == untouched
    dfnc(bold.root, tmp_path / "fresh", "group", *flags)
    assert_same_results(out, tmp_path / "fresh")


def test_a_finished_analysis_is_left_alone_until_the_version_changes(dfnc, signals, out, monkeypatch):
    dfnc(signals.root, out, "group", *signals.flags)
    before = stamps(out, "sub-*/func/*") | stamps(out, "group/*")
    assert "up to date" in dfnc(signals.root, out, "group", *signals.flags)
    (out / "report.html").unlink()
    dfnc(signals.root, out, "group", *signals.flags)
    assert (out / "report.html").exists() and stamps(out, "sub-*/func/*") | stamps(out, "group/*") == before
    monkeypatch.setattr(dfnc_nipype, "__version__", "99")
    dfnc(signals.root, out, "group", *signals.flags)
    assert not before.items() & (stamps(out, "sub-*/func/*") | stamps(out, "group/*")).items()


def test_saved_settings_repeat_the_analysis(dfnc, signals, tmp_path, out):
    dfnc(signals.root, out, "group", *signals.flags, "--window", 30, "--no-refine", "--participant-label", "01", "03")
    dfnc(signals.root, tmp_path / "again", "group", "--config-file", out / "logs/settings.json")
    assert_same_results(out, tmp_path / "again")
    (tmp_path / "mine.yml").write_text("windw: 30")
    assert "Did you mean window" in dfnc(signals.root, out, "group", "--config-file", tmp_path / "mine.yml", status=2)


def test_participant_jobs_that_start_at_once_share_one_parcellation(dfnc, bold, tmp_path, out):
    jobs = [
        subprocess.Popen(
            command(bold.root, out, "participant", *bold.flags, "--participant-label", f"0{n}", "--nprocs", 1)
        )
        for n in range(1, 5)
    ]
    assert [job.wait(200) for job in jobs] == [0] * 4
    before = stamps(out, "sub-*/func/*_timeseries.tsv") | stamps(out, "tpl-*/anat/*")
    dfnc(bold.root, out, "group", *bold.flags, "-w", tmp_path / "elsewhere")
    assert stamps(out, "sub-*/func/*_timeseries.tsv") | stamps(out, "tpl-*/anat/*") == before
    dfnc(bold.root, tmp_path / "fresh", "group", *bold.flags)
    assert_same_results(out, tmp_path / "fresh")


@pytest.fixture
def slow(tmp_path):
    return SignalStudy(tmp_path / "in", 150, n_regions=20)


def test_a_killed_worker_ends_the_run_with_an_account(slow, out):
    job = subprocess.Popen(command(slow.root, out, "group", *slow.flags), stderr=subprocess.PIPE, text=True)
    wait_until(lambda: any(out.glob("sub-*")))
    next(child for child in psutil.Process(job.pid).children() if "dfnc_nipype" in child.cmdline()).kill()
    printed = job.communicate(timeout=20)[1]
    assert job.returncode == 1 and "SIGKILL" in printed and "(sub-" in printed and "Traceback" not in printed


def test_after_kills_and_a_failed_write_the_same_command_gives_the_clean_result(dfnc, slow, tmp_path, out):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000,) * 2)

    words = [slow.root, out, "group", *slow.flags]
    dfnc(slow.root, tmp_path / "fresh", *words[2:])
    assert "File too large" in run_command(*words, status=1, preexec_fn=no_room)
    finished = stamps(out, "sub-*/func/*_timeseries.npy")
    for pattern, how in (
        (".work/step1/*/sample.npy", signal.SIGINT),
        (".work/staged/*/sub-*/func/*_states.tsv", signal.SIGKILL),
        (".work/staged/*/figures/*", signal.SIGKILL),
    ):
        job = subprocess.Popen(command(*words))
        wait_until(lambda pattern=pattern: any(out.glob(pattern)))
        workers = psutil.Process(job.pid).children()
        job.send_signal(how)
        assert job.wait(20) != 0
        wait_until(
            lambda workers=workers: not any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers), 10
        )
    run_command(*words)
    assert stamps(out, "sub-*/func/*_timeseries.npy") == finished
    assert_same_results(out, tmp_path / "fresh")
    assert not list(out.rglob("*.pkl*"))


def test_a_full_disk_is_told_plainly_and_excludes_nobody(signals, tmp_path, out):
    out.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=120k", "tmpfs", out], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        words = [signals.root, out, "group", *signals.flags, "-w", tmp_path / "work"]
        assert "No space left" in run_command(*words, status=1)
        subprocess.run(["mount", "-o", "remount,size=50m", out], check=True)
        run_command(*words)
        assert read(out / "group/excluded.tsv").empty and not list(out.rglob("*.partial"))
    finally:
        subprocess.run(["umount", out], check=True)


def test_one_process_means_one_busy_thread(slow, out):
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    run_command(slow.root, out, "group", *slow.flags, "--nprocs", 1, env=os.environ | {"OPENBLAS_NUM_THREADS": "8"})
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime < 1.1 * (time.monotonic() - start)


def test_defaults_follow_the_allocation(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "900")
    assert (allocated_cpus(), allocated_megabytes()) == (1, 900)


def test_help_imports_nothing_heavy_and_telemetry_is_off():
    script = (
        "import os, sys; from dfnc_nipype.cli import build_parser; build_parser().format_help();"
        " print(os.environ['NIPYPE_NO_ET'], 'numpy' in sys.modules)"
    )
    environment = {name: value for name, value in os.environ.items() if name != "NIPYPE_NO_ET"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split() == ["1", "False"]


def loaded_by(*words):
    script = "import sys; from dfnc_nipype.cli import main; assert not main(); print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script, *words, "--plugin", "Linear"], text=True).split())


def test_a_default_analysis_of_images_calls_the_libraries(bold, out):
    assert loaded_by(bold.root, out, "group", *bold.flags) >= {"bids", "hdbscan", "sklearn", "nilearn.plotting"}


def test_ready_signals_load_no_library_that_they_do_not_need(signals, out):
    loaded = loaded_by(signals.root, out, "participant", *signals.flags)
    assert "nipype" in loaded
    assert loaded & {"numba", "sklearn", "bids", "matplotlib", "scipy.stats"} == set()


def test_the_command_finds_the_runs_once(dfnc, signals, out, monkeypatch):
    calls, find = [], study.find_ready_runs
    monkeypatch.setattr(study, "find_ready_runs", lambda *arguments: calls.append(1) or find(*arguments))
    dfnc(signals.root, out, "group", *signals.flags)
    assert calls == [1]


def test_use_plugin_and_the_graph(dfnc, signals, tmp_path, out):
    (plugin := tmp_path / "plugin.yml").write_text("plugin: MultiProc\nplugin_args: {n_procs: 1, mp_context: spawn}\n")
    run_command(signals.root, out, "participant", *signals.flags, "--use-plugin", plugin, "--write-graph")
    assert "cluster_batches" in (out / "logs/graph.dot").read_text()
    assert (out / "logs/graph.svg").exists() == bool(shutil.which("dot"))
    plugin.write_text("plugin: Nonesuch")
    assert "plugin.yml" in dfnc(signals.root, out, "group", *signals.flags, "--use-plugin", plugin, status=2)
