"""Against a real SLURM, such as the one that ``tests/local-slurm.sh`` starts."""

import getpass
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from dfnc_nipype import Settings
from dfnc_nipype.workflows import init_dfnc_wf
from tests.conftest import command, run_command
from tests.memory import as_t1w_study
from tests.studies import BoldStudy, assert_same_results, only, read, stamps
from tests.test_execution import wait_until

pytestmark = pytest.mark.skipif(
    not (shutil.which("sbatch") and os.environ.get("SLURM_CONF")),
    reason='no SLURM for tests; as root, start one with eval "$(tests/local-slurm.sh start)"',
)


def jobs(tag, states="all", fields="%i", cluster="local"):
    options = [f"--clusters={cluster}", "--noheader", f"--states={states}", f"--format=%k {fields}"]
    listed = subprocess.check_output(["squeue", *options], text=True)
    return [line.split()[1:] for line in listed.splitlines() if line.split()[:1] == [tag]]


@pytest.fixture
def tag(tmp_path):
    """A comment that marks this test's jobs."""
    return f"{tmp_path.name}-{os.getpid()}"


def test_results_equal_multiprocs_despite_spaces_and_a_failing_squeue(tmp_path, tag):
    study, out = BoldStudy(tmp_path / "my input"), tmp_path / "my output"
    (tools := tmp_path / "bin").mkdir()
    (tools / "squeue").write_text(
        f"#!/bin/sh\necho >> {tools}/calls\n[ $(($(wc -l < {tools}/calls) % 8)) = 1 ] && exit 1\nexec"
        f' {shutil.which("squeue")} "$@"\n'
    )
    (tools / "squeue").chmod(0o755)
    environment = {name: value for name, value in os.environ.items() if name != "LOGNAME"} | {
        "PATH": f"{tools}:{os.environ['PATH']}"
    }
    run_command(
        study.root,
        out,
        "group",
        *study.flags,
        "--plugin",
        "SLURM",
        "--nprocs",
        2,
        "--sbatch-args",
        f"--comment={tag} --time=9",
        env=environment,
    )
    run_command(study.root, tmp_path / "local", "group", *study.flags)
    assert_same_results(out, tmp_path / "local")

    submitted = jobs(tag, fields="%j %C %m %l")
    for stage in ("extract_signals", "cluster_batches", "assign_windows"):
        assert sum(stage in name for name, *_ in submitted) == 2
    assert {cpus for name, cpus, *_ in submitted if "fit_states" in name} == {"2"}
    assert len({memory for _, _, memory, _ in submitted}) > 3 and {limit for *_, limit in submitted} == {"9:00"}


def test_sites_are_harmonised_in_jobs_of_their_own(signals, tmp_path, out, tag):
    rows = "".join(f"0{person}\t{'xy'[person % 2]}\n" for person in range(1, 7))
    (signals.root / "participants.tsv").write_text(f"participant_id\tsite\n{rows}")
    flags = ["group", *signals.flags, "--harmonise", "site"]
    run_command(signals.root, out, *flags, "--plugin", "SLURM", f"--sbatch-args=--comment={tag}")
    run_command(signals.root, tmp_path / "local", *flags)
    assert_same_results(out, tmp_path / "local")
    assert sum("average_windows" in name for (name,) in jobs(tag, fields="%j")) == 2


def test_a_job_killed_for_memory_ends_the_run_with_an_account(signals, out, tag):
    printed = run_command(
        signals.root,
        out,
        "group",
        *signals.flags,
        "--plugin",
        "SLURM",
        f"--sbatch-args=--comment={tag} --mem=20M",
        status=1,
    )
    assert "memory" in printed and "sub-0" in printed and "SLURM job" in printed


def test_a_refusal_is_passed_on(signals, out):
    assert "nvalid partition" in run_command(
        signals.root, out, "group", *signals.flags, "--plugin", "SLURM", "--sbatch-args=-p nowhere", status=1
    )


def test_the_queue_is_capped_and_ctrl_c_cancels(signals, out, tag):
    words = [
        signals.root,
        out,
        "group",
        *signals.flags,
        "--plugin",
        "SLURM",
        "--max-jobs",
        1,
        f"--sbatch-args=--comment={tag} --hold",
    ]
    job = subprocess.Popen(command(*words))
    wait_until(lambda: jobs(tag, "PENDING"))
    with pytest.raises(subprocess.TimeoutExpired):
        job.wait(2)
    job.send_signal(signal.SIGINT)
    assert job.wait(20) == 130
    assert jobs(tag, fields="%T") == [["CANCELLED"]]


def test_an_array_of_participants_and_then_the_group(dfnc, bold, tmp_path, out):
    words = " ".join(
        command(bold.root, out, "participant", *bold.flags, "--participant-label", "0$SLURM_ARRAY_TASK_ID")
    )
    subprocess.run(
        ["sbatch", "--wait", "--array=1-4", "--mem=2G", f"--output={tmp_path}/%a.log", "--wrap", words],
        check=True,
        timeout=240,
    )
    before = stamps(out, "sub-*/func/*_timeseries.tsv")
    dfnc(bold.root, out, "group", *bold.flags)
    assert len(before) == 4 and stamps(out, "sub-*/func/*_timeseries.tsv") == before


def test_nipypes_slurmgraph_takes_the_whole_graph(dfnc, signals, tmp_path, out, tag):
    (plugin := tmp_path / "plugin.yml").write_text(f"plugin: SLURMGraph\nplugin_args: {{sbatch_args: --comment={tag}}}")
    assert "submitted" in run_command(signals.root, out, "participant", *signals.flags, "--use-plugin", plugin)
    wait_until(lambda: {state for (state,) in jobs(tag, fields="%T")} == {"COMPLETED"})
    before = stamps(out, "sub-*/func/*_timeseries.npy")
    dfnc(signals.root, out, "participant", *signals.flags)
    assert len(before) == 6 and stamps(out, "sub-*/func/*_timeseries.npy") == before


def test_the_graph_runs_under_nipypes_own_slurm_plugin(signals, tmp_path, out, tag, monkeypatch):
    monkeypatch.setenv("LOGNAME", getpass.getuser())
    settings = Settings(input_dir=signals.root, output_dir=out, timeseries="*.npy", tr=2)
    workflow = init_dfnc_wf(settings=settings, level="participant")
    workflow.base_dir = tmp_path / "work"
    workflow.config["execution"] |= {"poll_sleep_duration": 0.5, "crashdump_dir": str(tmp_path)}
    workflow.run("SLURM", {"sbatch_args": f"--comment={tag}"})
    assert len(list(out.glob("sub-*/func/*_timeseries.npy"))) == 6 and len(jobs(tag)) >= 2


def test_jobs_on_another_cluster_are_followed_and_cancelled_there(signals, out, tag):
    words = [signals.root, out, "participant", *signals.flags, "--plugin", "SLURM"]
    environment = os.environ | {"SQUEUE_PARTITION": "elsewhere", "SCANCEL_PARTITION": "elsewhere"}
    job = subprocess.Popen(command(*words, f"--sbatch-args=--comment={tag} -M other --hold"), env=environment)
    wait_until(lambda: len(jobs(tag, "PENDING", cluster="other")) == 2)
    job.send_signal(signal.SIGINT)
    assert job.wait(20) == 130
    assert jobs(tag, fields="%T", cluster="other") == [["CANCELLED"]] * 2

    # A job that is taken for finished, and has no result, is given up after this long.
    script = "import sys, dfnc_nipype.cli as c, dfnc_nipype.plugins.slurm as s; s._FILE_DELAY = 0; sys.exit(c.main())"
    late = f"--sbatch-args=--comment={tag} --clusters=other --begin=now+5"
    subprocess.run([sys.executable, "-c", script, *map(str, words), late], env=environment, check=True, timeout=120)
    assert len(list(out.glob("sub-*/func/*_timeseries.npy"))) == 6
    assert not jobs(tag)


def test_a_limit_on_submitted_jobs_is_waited_for(signals, out, tag):
    words = [signals.root, out, "participant", *signals.flags, "--plugin", "SLURM"]
    assert "Waiting for a slot" in run_command(*words, f"--sbatch-args=--comment={tag} --qos=single")
    assert jobs(tag, fields="%T") == [["COMPLETED"]] * 2


@pytest.mark.parametrize(
    ("option", "inherited", "expected"),
    [("--mem=3G", "SLURM_MEM_PER_CPU=1000", 3072), ("--mem-per-cpu=700", "SLURM_MEM_PER_NODE=6000", 700)],
)
def test_a_job_knows_its_own_memory_from_its_parents(tmp_path, option, inherited, expected):
    script = "from dfnc_nipype.plugins.resources import allocated_megabytes as own; print(own())"
    wrapped = f"{inherited} {sys.executable} -c '{script}'"
    subprocess.run(["sbatch", "--wait", option, f"--output={tmp_path}/log", "--wrap", wrapped], check=True, timeout=120)
    assert int((tmp_path / "log").read_text()) == expected


def test_a_template_may_ask_for_memory_by_cpu_and_a_path_may_hold_anything(signals, tmp_path, tag):
    template = "#!/bin/bash\n#SBATCH --mem-per-cpu=900\n"
    arguments = {"plugin": "SLURM", "plugin_args": {"template": template, "sbatch_args": f"--comment={tag}"}}
    (plugin := tmp_path / "plugin.json").write_text(json.dumps(arguments))
    out = tmp_path / "Bob's 100% [v2]"
    run_command(signals.root, out, "participant", *signals.flags, "--use-plugin", plugin)
    assert jobs(tag, fields="%m") == [["900M"]] * 2
    assert len(list(out.glob("sub-*/func/*_timeseries.npy"))) == 6


def test_jobs_with_a_warp_of_1_mm_get_the_memory_that_they_need(tmp_path, out, tag):
    study = BoldStudy(tmp_path / "in", 1)
    as_t1w_study(study.root)
    run_command(study.root, out, "participant", *study.flags, "--plugin", "SLURM", f"--sbatch-args=--comment={tag}")
    assert read(only(out, "sub-01/func/*_timeseries.tsv")).shape == (160, 10)


def test_a_dry_run_asks_slurm_and_submits_nothing(signals, out, tag):
    words = [signals.root, out, "group", *signals.flags, "--plugin", "SLURM", "--dry-run", "--sbatch-args"]
    run_command(*words, f"--comment={tag}")
    assert "nvalid partition" in run_command(*words, "--partition=nowhere", status=1)
    assert jobs(tag) == [] and not out.exists()
