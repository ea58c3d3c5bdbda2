"""Talking to SLURM, on whichever cluster a job went to, and whatever the user's shell has set."""

import os
import subprocess
from collections.abc import Iterable
from typing import NamedTuple

from dfnc_nipype.errors import ExecutionError

# Filters for squeue and scancel, and the memory of the job that this process may itself run in.
_NOT_PASSED_ON = ("SQUEUE_", "SCANCEL_", "SLURM_MEM_PER_")


class JobId(NamedTuple):
    number: str
    cluster: str = ""  # empty for the local one

    @classmethod
    def parse(cls, printed: str) -> "JobId":
        """From ``sbatch --parsable``."""
        return cls(*printed.split()[-1].split(";"))


def call(*command: str) -> subprocess.CompletedProcess[str]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_PASSED_ON)}
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120, env=environment)
    except FileNotFoundError:
        raise ExecutionError(
            f"{command[0]} is not on the PATH. Run --plugin SLURM on a submit host, or use MultiProc."
        ) from None
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, "", f"{command[0]} gave no answer.")


def job_states(jobs: Iterable[JobId]) -> dict[JobId, str] | None:
    """One ``squeue`` for each cluster of the jobs; None if any fails. Jobs that SLURM has forgotten are absent."""
    states: dict[JobId, str] = {}
    for cluster in {job.cluster for job in jobs}:
        options = ["--noheader", "--all", "--states=all", f"--user={os.getuid()}", "--format=%i %T"]
        done = call("squeue", *options, *_on(cluster))
        if done.returncode:
            return None
        rows = (line.split() for line in done.stdout.splitlines())
        states |= {JobId(row[0], cluster): row[1] for row in rows if len(row) == 2}
    return states


def cancel(jobs: Iterable[JobId]) -> None:
    jobs = list(jobs)
    for cluster in {job.cluster for job in jobs}:
        call("scancel", *_on(cluster), *(job.number for job in jobs if job.cluster == cluster))


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []
