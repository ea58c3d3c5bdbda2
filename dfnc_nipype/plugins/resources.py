"""The CPUs and memory that this process may use, and how a job asks SLURM for its own."""

import os
from contextlib import suppress
from math import ceil
from pathlib import Path

import psutil

from dfnc_nipype.errors import ExecutionError
from dfnc_nipype.plugins.slurm_commands import call

# Estimates are of typical use, and SLURM kills at the limit.
_HEADROOM = 1.3


def allocated_cpus() -> int:
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = [visible, int(os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE") or visible)]
    with suppress(OSError, ValueError):  # no cgroup, or "max"
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(ceil(int(quota) / int(period)))
    return min(limits)


def allocated_megabytes() -> int:
    limits = [int(0.9 * psutil.virtual_memory().total) >> 20, _slurm_megabytes()]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) >> 20)
    return min(filter(None, limits))


def _slurm_megabytes() -> int:
    """0 if there is no limit. Where both variables are set, one was inherited from the job that submitted this one."""
    per_node, per_cpu = (int(os.environ.get(f"SLURM_MEM_PER_{unit}") or 0) for unit in ("NODE", "CPU"))
    if per_node and per_cpu and (job := os.environ.get("SLURM_JOB_ID")):
        with suppress(ExecutionError):  # no scontrol, as in a container
            if "MinMemoryCPU=" in call("scontrol", "show", "job", job).stdout:
                per_node = 0
    return per_node or per_cpu * allocated_cpus()


def sbatch_resources(mem_gb: float, n_procs: int) -> list[str]:
    return [f"--mem={ceil(_HEADROOM * mem_gb * 1024)}M", f"--cpus-per-task={n_procs}"]
