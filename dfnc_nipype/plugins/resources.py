"""The CPUs and memory that this process may use, and how a job asks SLURM for its own."""

import os
from contextlib import suppress
from math import ceil
from pathlib import Path

import psutil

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
    limits = [int(0.9 * psutil.virtual_memory().total) >> 20, int(os.environ.get("SLURM_MEM_PER_NODE") or 0)]
    limits.append(int(os.environ.get("SLURM_MEM_PER_CPU") or 0) * allocated_cpus())
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) >> 20)
    return min(filter(None, limits))


def sbatch_resources(mem_gb: float, n_procs: int) -> list[str]:
    return [f"--mem={ceil(_HEADROOM * mem_gb * 1024)}M", f"--cpus-per-task={n_procs}"]
