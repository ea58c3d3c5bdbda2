"""Nipype's SLURM plugin, which here passes on resources, polls politely and explains a lost job."""

import os
import re
import shlex
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from nipype.pipeline.plugins.slurm import SLURMPlugin
from nipype.utils.filemanip import savepkl

from dfnc_nipype.errors import ExecutionError
from dfnc_nipype.io.files import read_json
from dfnc_nipype.plugins.base import Supervised, describe_job
from dfnc_nipype.plugins.resources import sbatch_resources
from dfnc_nipype.plugins.slurm_commands import JobId, call, cancel, job_states

_FAILED = {"BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
_POLL_SECONDS = (2.0, 30.0)  # from just after a change, to after ten quiet minutes
_FILE_DELAY = 60.0  # that a shared file system may take to show a result
_MAX_SILENCE = 1800.0
_BUSY = ("timed out", "temporarily", "unable to contact", "try again")
_QUEUE_FULL = re.compile(r"submit_?job", re.IGNORECASE)  # as in AssocMaxSubmitJobLimit
_MEMORY_OPTION = re.compile(r"--mem(-per-[cg]pu)?(=|$)")


@dataclass
class _Job:
    id: JobId
    node: Any
    folder: Path  # of its script, log and outcome
    state: str = "PENDING"
    ended_at: float | None = None

    @property
    def outcome(self) -> Path:
        return self.folder / "outcome.json"


class ClusterPlugin(Supervised, SLURMPlugin):
    """Takes the SLURM plugin's ``plugin_args``, such as ``sbatch_args``, ``template`` and ``max_jobs``."""

    def __init__(self, plugin_args: dict[str, Any] | None = None) -> None:
        super().__init__(plugin_args={"max_jobs": 50} | (plugin_args or {}))
        self._pending: dict[int, _Job] = {}
        self._task_ids, self._told_of_limit = count(1), False
        self._asked_at = self._answered_at = self._changed_at = time.monotonic()

    def try_submitting(self) -> None:
        """Ask SLURM whether it would take a job with the user's options. None is submitted."""
        with tempfile.TemporaryDirectory() as folder:
            (script := Path(folder, "job.sh")).write_bytes(os.fsencode(f"{self._template.rstrip()}\ntrue\n"))
            command = self._sbatch(SimpleNamespace(name="test", mem_gb_runtime=1.0, n_procs=1), script.parent)
            done = call(command[0], "--test-only", *command[1:])
        is_passing = _QUEUE_FULL.search(done.stderr) or any(phrase in done.stderr.lower() for phrase in _BUSY)
        if done.returncode and not is_passing:
            raise ExecutionError(f"SLURM would refuse the jobs: {' '.join(done.stderr.split())}. Check --sbatch-args.")

    def _submit_job(self, node: Any, updatehash: bool = False) -> int:
        (batch := Path(node.base_dir, "batch")).mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{node.name.strip('_')}-", dir=batch))
        savepkl(str(folder / "node.pklz"), {"node": node, "updatehash": updatehash})
        words = [sys.executable, "-m", "dfnc_nipype.plugins.job", f"{folder}/node.pklz", f"{folder}/outcome.json"]
        (folder / "job.sh").write_bytes(os.fsencode(f"{self._template.rstrip()}\n{shlex.join(words)}\n"))
        command, n_tries = self._sbatch(node, folder), 0
        while True:
            with _uninterrupted():  # a job that is submitted but not noted would never be cancelled
                done = call(*command)
                if not done.returncode:
                    self._pending[task := next(self._task_ids)] = _Job(JobId.parse(done.stdout), node, folder)
                    self._changed_at = time.monotonic()
                    return task
            if _QUEUE_FULL.search(done.stderr):
                self._wait_for_a_slot()
            elif any(phrase in done.stderr.lower() for phrase in _BUSY) and n_tries < self._max_tries + 4:
                time.sleep(self._retry_timeout * 2**n_tries)
                n_tries += 1
            else:
                raise ExecutionError(
                    f"SLURM refused the job for {describe_job(node)}: {' '.join(done.stderr.split())}. "
                    "Check --sbatch-args."
                )

    def _sbatch(self, node: Any, folder: Path) -> list[str]:
        own = shlex.split(self._sbatch_args or "")
        memory, cpus = sbatch_resources(node.mem_gb_runtime, node.n_procs)
        directives = [word for line in self._template.splitlines() if line[:7] == "#SBATCH" for word in line.split()]
        # The user's memory wins, and SLURM takes only one kind.
        has_memory = any(map(_MEMORY_OPTION.match, own + directives))
        has_memory |= any(name.startswith("SBATCH_MEM_PER_") for name in os.environ)
        log = str(folder / "job.log").replace("%", "%%")
        options = ["--parsable", f"--job-name=dfnc-{node.name.strip('_')}", f"--output={log}", cpus]
        return ["sbatch", *options, *([] if has_memory else [memory]), *own, str(folder / "job.sh")]

    def _wait_for_a_slot(self) -> None:
        """The site's limit counts the user's other jobs too, so there may be none of ours to wait for."""
        if not self._told_of_limit:
            print("SLURM's limit on submitted jobs is reached. Waiting for a slot.", file=sys.stderr)
            self._told_of_limit = True
        time.sleep(self._pause())
        self._poll()
        if lost := self._lost():
            raise ExecutionError(lost)

    def _send_procs_to_workers(self, updatehash: bool = False, graph: Any = None) -> None:
        super()._send_procs_to_workers(updatehash=updatehash, graph=graph)
        self._report_progress()

    def _get_result(self, taskid: int) -> dict[str, Any] | None:
        self._poll()
        if lost := self._lost():
            return {"result": None, "traceback": [f"{ExecutionError.__name__}: {lost}"]}
        job = self._pending[taskid]
        return read_json(job.outcome) if job.state == "COMPLETED" and job.outcome.exists() else None

    def _pause(self) -> float:
        return min(max((time.monotonic() - self._changed_at) / 20, _POLL_SECONDS[0]), _POLL_SECONDS[1])

    def _poll(self) -> None:
        """If ``squeue`` fails, the jobs are taken to be as they were."""
        now = time.monotonic()
        if now - self._asked_at < self._pause():
            return
        states = job_states(job.id for job in self._pending.values())
        self._asked_at = time.monotonic()
        if states is None:
            return
        self._answered_at = now
        for job in self._pending.values():
            state = states.get(job.id, "COMPLETED")  # SLURM forgets a job minutes after its end
            if state != job.state:
                job.state, job.ended_at, self._changed_at = state, now if state == "COMPLETED" else None, now

    def _lost(self) -> str | None:
        """An account of the jobs that ended without a result."""
        now, accounts = time.monotonic(), []
        if self._asked_at - self._answered_at > _MAX_SILENCE:
            accounts.append(f"squeue has not answered for {_MAX_SILENCE / 60:.0f} minutes.")
        for job in self._pending.values():
            overdue = now - (job.ended_at or now) > _FILE_DELAY and not job.outcome.exists()
            if job.state in _FAILED or overdue:
                log = job.folder / "job.log"
                tail = " ".join(log.read_text(errors="replace").split("\n")[-5:]).strip() if log.exists() else ""
                state = "without a result" if overdue else f"as {job.state}"
                accounts.append(
                    f"SLURM job {job.id.number} ended {state} while {describe_job(job.node)}. Its log ends:"
                    f" {tail or '(empty)'}."
                )
        remedy = (
            "If it was killed for memory or time, raise them in --sbatch-args; the same command carries on from what"
            " was finished."
        )
        return f"{' '.join(accounts)} {remedy}" if accounts else None

    def _stop_jobs(self) -> None:
        cancel(job.id for job in self._pending.values())


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM. Masking them would not do, as another thread can take them."""
    caught: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda number, _: caught.append(number)) for number in numbers}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)  # which sbatch inherits
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for deferred in caught:
            signal.raise_signal(deferred)
