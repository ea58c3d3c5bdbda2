"""Nodes that carry the settings and declare what they need."""

from collections.abc import Sequence
from typing import Any

from nipype.interfaces.utility import IdentityInterface
from nipype.pipeline import engine as pe

from dfnc_nipype.interfaces.base import JobMemory, Stage
from dfnc_nipype.plugins.resources import sbatch_resources
from dfnc_nipype.settings import Settings


def port(name: str, fields: Sequence[str]) -> pe.Node:
    return pe.Node(IdentityInterface(fields=list(fields), mandatory_inputs=False), name=name)


def stage(
    interface: type[Stage],
    settings: Settings,
    name: str,
    *,
    mem_gb: float = 1.0,
    n_procs: int = 1,
    fan_out: bool = False,
    light: bool = False,
    **inputs: Any,
) -> pe.Node:
    """A node, or with ``fan_out`` one for each job file. A ``light`` one runs in the scheduler's own process.

    ``mem_gb`` suits a usual study. Plugins that ask at run time get the job's own estimate instead.
    """
    options = {"name": name, "mem_gb": 0.1 if light else mem_gb, "n_procs": n_procs, "run_without_submitting": light}
    instance = interface.from_settings(settings, **inputs)
    node = pe.MapNode(instance, iterfield=["job_file"], **options) if fan_out else pe.Node(instance, **options)
    # For Nipype's own SLURM plugins. SLURMGraph appends this without a space.
    node.plugin_args = {"sbatch_args": " " + " ".join(sbatch_resources(mem_gb, n_procs))}
    if not light and "job_file" in instance.inputs.editable_traits():
        node.ram_estimator = JobMemory(mem_gb)
    return node


def ports(*fields: str) -> list[tuple[str, str]]:
    """From one workflow's outputs to the next one's inputs of the same names."""
    return [(f"outputnode.{field}", f"inputnode.{field}") for field in fields]


def same(*fields: str) -> list[tuple[str, str]]:
    return [(field, field) for field in fields]
