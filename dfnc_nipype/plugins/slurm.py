"""Nipype's SLURM plugin, which here passes on resources, polls politely and explains a lost job."""

import os
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nipype.pipeline.plugins.slurm import SLURMPlugin

from dfnc_nipype.errors import ExecutionError
from dfnc_nipype.plugins.base import Supervised, describe_job
from dfnc_nipype.plugins.resources import sbatch_resources

_FAILED = {"BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
_POLL_SECONDS = (2.0, 30.0)  # from just after a change, to after ten quiet minutes
_FILE_DELAY = 60.0  # that a shared file system may take to show a result
_MAX_SILENCE = 1800.0
_BUSY = ("timed out", "temporarily", "unable to contact", "submitjob", "try again")


class ClusterPlugin(Supervised, SLURMPlugin):
    """Takes the SLURM plugin's ``plugin_args``, such as ``sbatch_args``, ``template`` and ``max_jobs``."""

    def __init__(self, plugin_args: dict[str, Any] | None = None) -> None:
        super().__init__(plugin_args={"max_jobs": 50} | (plugin_args or {}))
        self._jobs: dict[int, tuple[Any, Path]] = {}  # each job's node and log
        self._states: dict[int, str] = {}
        self._ended_at: dict[int, float] = {}
        self._asked_at = self._answered_at = self._changed_at = time.monotonic()

    def _submit_batchtask(self, scriptfile: str, node: Any) -> int:
        log = Path(scriptfile).with_suffix(".log")
        own = shlex.split(self._sbatch_args or "")
        resources = sbatch_resources(node.mem_gb_runtime, node.n_procs)
        if any(argument.startswith("--mem") for argument in own):  # the user's wins, and SLURM takes only one kind
            resources = resources[1:]
        command = [
            "sbatch",
            "--parsable",
            f"--job-name=dfnc-{node.name.strip('_')}",
            f"--output={log}",
            *resources,
            *own,
            scriptfile,
        ]
        for attempt in range(self._max_tries + 4):
            with _uninterrupted():  # a job that is submitted but not noted would never be cancelled
                done = _call(command)
                if not done.returncode:
                    job = int(done.stdout.split()[-1].split(";")[0])
                    self._pending[job], self._jobs[job], self._states[job] = node.output_dir(), (node, log), "PENDING"
                    self._changed_at = time.monotonic()
                    return job
            if not any(phrase in done.stderr.lower() for phrase in _BUSY):
                break
            time.sleep(self._retry_timeout * 2**attempt)
        raise ExecutionError(
            f"SLURM refused the job for {describe_job(node)}: {' '.join(done.stderr.split())}. "
            "Check --sbatch-args and --max-jobs."
        )

    def _is_pending(self, taskid: int) -> bool:
        if self._states[taskid] != "COMPLETED":
            return True
        return not any(Path(self._pending[taskid]).glob("result_*.pklz"))

    def _send_procs_to_workers(self, updatehash: bool = False, graph: Any = None) -> None:
        super()._send_procs_to_workers(updatehash=updatehash, graph=graph)
        self._report_progress()

    def _get_result(self, taskid: int) -> dict[str, Any] | None:
        self._poll()
        return super()._get_result(taskid) if not (lost := self._lost()) else {"result": None, "traceback": [lost]}

    def _poll(self) -> None:
        """One ``squeue`` for all jobs. If it fails, they are taken to be as they were."""
        now = time.monotonic()
        if now - self._asked_at < min(max((now - self._changed_at) / 20, _POLL_SECONDS[0]), _POLL_SECONDS[1]):
            return
        done = _call(["squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", "--format=%i %T"])
        self._asked_at = time.monotonic()
        if done.returncode:
            return
        self._answered_at = now
        listed = dict(line.split()[:2] for line in done.stdout.splitlines() if " " in line.strip())
        for job in self._pending:
            state = listed.get(str(job), "COMPLETED")  # SLURM forgets a job minutes after its end
            if state != self._states[job]:
                self._states[job], self._changed_at = state, now
            if state == "COMPLETED":
                self._ended_at.setdefault(job, now)

    def _lost(self) -> str | None:
        """An account of the jobs that ended without a result, as the last line of a traceback."""
        now, accounts = time.monotonic(), []
        if self._asked_at - self._answered_at > _MAX_SILENCE:
            accounts.append(f"squeue has not answered for {_MAX_SILENCE / 60:.0f} minutes.")
        for job in self._pending:
            overdue = now - self._ended_at.get(job, now) > _FILE_DELAY and self._is_pending(job)
            if self._states[job] in _FAILED or overdue:
                node, log = self._jobs[job]
                tail = " ".join(log.read_text(errors="replace").split("\n")[-5:]).strip() if log.exists() else ""
                state = "without a result" if overdue else f"as {self._states[job]}"
                accounts.append(
                    f"SLURM job {job} ended {state} while {describe_job(node)}. Its log ends: {tail or '(empty)'}."
                )
        remedy = (
            "If it was killed for memory or time, raise them in --sbatch-args; the same command carries on from what"
            " was finished."
        )
        return f"{ExecutionError.__name__}: {' '.join(accounts)} {remedy}" if accounts else None

    def _stop_jobs(self) -> None:
        if self._pending:
            _call(["scancel", *map(str, self._pending)])


@contextmanager
def _uninterrupted() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _call(command: list[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    except FileNotFoundError:
        raise ExecutionError(
            f"{command[0]} is not on the PATH. Run --plugin SLURM on a submit host, or use MultiProc."
        ) from None
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, "", f"{command[0]} gave no answer.")
