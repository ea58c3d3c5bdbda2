"""Running the graph under a plugin, with a progress bar, and with failures as plain messages."""

import errno
import gc
import logging
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from nipype.pipeline import plugins

from dfnc_nipype.core.kmeans import load_numba
from dfnc_nipype.engine.jobs import StudyJob
from dfnc_nipype.engine.locks import scratch_folder
from dfnc_nipype.engine.memory import extraction_memory
from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.engine.rehearsal import rehearse
from dfnc_nipype.engine.workspace import Workspace
from dfnc_nipype.errors import ExecutionError, InputError
from dfnc_nipype.ingestion.runs import Study
from dfnc_nipype.interfaces.base import Stage
from dfnc_nipype.io import paths
from dfnc_nipype.io.derivatives import describe_dataset
from dfnc_nipype.io.files import can_make, to_plain, write_bytes, write_json
from dfnc_nipype.io.identity import fingerprint
from dfnc_nipype.io.settings_files import read_settings
from dfnc_nipype.plugins.multiproc import LocalPlugin
from dfnc_nipype.plugins.progress import Progress
from dfnc_nipype.plugins.resources import allocated_cpus, allocated_megabytes
from dfnc_nipype.plugins.slurm import ClusterPlugin
from dfnc_nipype.settings import Settings
from dfnc_nipype.workflows import init_dfnc_wf
from dfnc_nipype.workflows.base import init_command_wf

_LOCAL = ("MultiProc", "LegacyMultiProc", "Linear")
_SCHEDULER_GB = 0.2


class Scheduler:
    def __init__(self, settings: Settings, verbose: bool) -> None:
        chosen = read_settings(settings.use_plugin) if settings.use_plugin else {}
        self._plugin, self._arguments = chosen.get("plugin", settings.plugin), chosen.get("plugin_args") or {}
        if not hasattr(plugins, f"{self._plugin}Plugin") or chosen.keys() - {"plugin", "plugin_args"}:
            raise InputError(
                f"{settings.use_plugin}: expected plugin, one of Nipype's such as MultiProc or SLURM, and plugin_args."
            )
        self._check_arguments(settings)
        nprocs = (
            settings.nprocs or self._arguments.get("n_procs") or (allocated_cpus() if self._plugin in _LOCAL else 1)
        )
        # Jobs on a cluster are not bound by the memory of the host that submits them.
        mem = (
            settings.mem
            or round(1024 * self._arguments.get("memory_gb", 0))
            or (allocated_megabytes() if self._plugin in _LOCAL else None)
        )
        self._settings, self._verbose = replace(settings, nprocs=nprocs, mem=mem), verbose
        self.submits_whole_graph = self._plugin.endswith("Graph")
        for name in ("nipype", "nipype.workflow", "nipype.interface", "nipype.utils"):
            logging.getLogger(name).setLevel(logging.INFO if verbose else logging.CRITICAL)

    def _check_arguments(self, settings: Settings) -> None:
        if not isinstance(self._arguments, dict):
            raise InputError(f"{settings.use_plugin}: plugin_args must be lines such as `n_procs: 4`. Correct it.")
        for name in ("n_procs", "max_jobs", "memory_gb"):
            value = self._arguments.get(name, 1)
            if not (isinstance(value, int | float) and value > 0) and (name, value) != ("n_procs", None):
                raise InputError(f"{settings.use_plugin}: {name} must be a number over 0, not {value!r}. Correct it.")
        try:
            shlex.split(str(self._arguments.get("sbatch_args", settings.sbatch_args)))
        except ValueError as error:
            raise InputError(f"--sbatch-args: cannot be split into words ({error}). Check its quotes.") from None

    def check(self, study: Study, level: str) -> None:
        """Refuse jobs that could not be started, or would not fit."""
        if self._plugin.startswith("SLURM") and not shutil.which("sbatch"):
            raise InputError("sbatch is not on the PATH. Run --plugin SLURM on a submit host, or use MultiProc.")
        if level != "parcellation":
            extraction_memory(study, self._settings)
        for folder in (self._settings.output_dir, Workspace.of(self._settings).work):
            if not can_make(folder):
                raise PermissionError(errno.EACCES, "Cannot write to the folder", folder)

    def rehearse(self, study: Study, level: str) -> list[str]:
        """Refuse what the first jobs would, and SLURM; and return what can be said of the regions."""
        if self._plugin == "SLURM":
            self._plugin_for(level, Progress())[0].try_submitting()
        return rehearse(study, self._settings, level)

    def draw(self, as_svg: bool) -> None:
        """Write the graph, which has a node for each stage whatever the size of the cohort."""
        settings = self._settings
        if as_svg and not shutil.which("dot"):
            print("Graphviz is not installed, so only logs/graph.dot is written.", file=sys.stderr)
            as_svg = False

        def write(receipt: Receipt) -> bool:
            workflow = init_dfnc_wf(settings=settings, level="participant" if settings.per_person else "group")
            with self._scratch() as folder:
                dot = Path(
                    workflow.write_graph(str(folder / "graph.dot"), graph2use="colored", format="dot")
                ).read_bytes()
            write_bytes(receipt.claim(f"{paths.GRAPH}.dot"), dot)
            if as_svg:
                write_bytes(
                    receipt.claim(f"{paths.GRAPH}.svg"),
                    subprocess.run(["dot", "-Tsvg"], input=dot, capture_output=True, check=True).stdout,
                )
            return True

        Receipt(settings.output_dir, "graph").obtain(
            fingerprint(replace(settings, participant_label=()).analysis(), as_svg), write
        )

    def run(self, level: str, study: Study, workspace: Workspace) -> tuple[list[str], str]:
        """Run the graph, and return the notes and the outcome that ``Publish`` has to tell."""
        if not workspace.deferred:
            describe_dataset(workspace.root)
        with self._scratch() as folder:
            job = write_json(folder / "study.json", to_plain(StudyJob(workspace=workspace, study=study)), indent=None)
            workflow = init_command_wf(settings=self._settings, level=level, study_file=job)
            (told,) = (node.result.outputs for node in self._run(workflow, level, folder) if node.name == "publish")
            return told.notes, told.outcome

    def submit(self, level: str) -> None:
        """Hand the graph to a plugin that does not wait for it."""
        (parent := Path(Workspace.of(self._settings).work, "submitted")).mkdir(parents=True, exist_ok=True)
        self._run(init_dfnc_wf(settings=self._settings, level=level), level, Path(tempfile.mkdtemp(dir=parent)))

    def _run(self, workflow: Any, level: str, folder: Path) -> Any:
        interfaces = (workflow.get_node(name).interface for name in workflow.list_node_names())
        stages = [interface for interface in interfaces if isinstance(interface, Stage)]
        for stage in stages:
            stage.speaks_flags = True
        workflow.base_dir = str(folder)
        workflow.config["execution"] |= {
            "crashdump_dir": str(folder),
            "crashfile_format": "txt",
            "stop_on_first_crash": True,
            "create_report": False,
            "hash_method": "timestamp",
            "remove_node_directories": False,
            "remove_unnecessary_outputs": False,  # in a path with brackets, Nipype would remove its own files
            "poll_sleep_duration": {"MultiProc": 0.001, "SLURM": 0.2}.get(self._plugin, 2),
            "job_finished_timeout": 60,
        }
        gc.freeze()  # MultiProc collects garbage in every round, which costs 0.1 s with the imports unfrozen
        try:
            with closing(Progress(len(stages), self._verbose)) as progress:
                return workflow.run(*self._plugin_for(level, progress))
        except RuntimeError as error:
            raise _explain(error) from None
        finally:
            gc.unfreeze()

    def _plugin_for(self, level: str, progress: Progress) -> tuple[Any, dict[str, Any] | None]:
        settings, arguments = self._settings, self._arguments | {"progress": progress.show}
        if self._plugin == "MultiProc":
            # Forking shares the imports. It is safe here, as this process has started no threads of OpenMP.
            context = {"mp_context": "fork"} if sys.platform == "linux" else {}
            if context and level == "group":
                load_numba()
            memory = max((settings.mem or 0) / 1024 - _SCHEDULER_GB, 0.1)
            return LocalPlugin(context | arguments | {"n_procs": settings.nprocs, "memory_gb": memory}), None
        if self._plugin == "SLURM":
            return ClusterPlugin({"max_jobs": settings.max_jobs, "sbatch_args": settings.sbatch_args} | arguments), None
        extra = {"dont_resubmit_completed_jobs": True} if self.submits_whole_graph else {"status_callback": progress}
        return self._plugin, extra | self._arguments

    def _scratch(self) -> AbstractContextManager[Path]:
        return scratch_folder(Path(Workspace.of(self._settings).work, "nipype"))


def _explain(error: RuntimeError) -> Exception:
    """The error behind a node's failure, of which Nipype hands on only the traceback."""
    if isinstance(error, ExecutionError):
        return error
    text = str(error)
    if found := re.findall(r"\bCommandInputError: (.*)", text):
        return InputError(found[-1])
    if found := re.findall(r"\bExecutionError: (.*)", text):
        return ExecutionError(found[-1])
    if found := re.findall(r"Error: (\[Errno \d+\].*)", text):
        return OSError(found[0])
    if found := re.findall(r"MemoryError:?(.*)", text):
        return ExecutionError(
            f"Out of memory.{found[-1]} Allow more, or lower --nprocs; the same command then carries on."
        )
    return ExecutionError(
        f"A stage failed. This is a fault in dfnc-nipype; please report it with the lines below.\n{text}"
    )
