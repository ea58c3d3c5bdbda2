"""What all interfaces share: settings, one thread for BLAS, and jobs."""

import os
from collections.abc import Sequence
from math import ceil
from typing import Any, TypeVar

import numpy as np
from nipype.interfaces.base import BaseInterfaceInputSpec, File, SimpleInterface, TraitedSpec, traits
from nipype.utils.ram_estimator import RamEstimator
from threadpoolctl import threadpool_limits

from dfnc_nipype.engine.locks import Locks
from dfnc_nipype.engine.model import with_model_spikes
from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.engine.staging import Output
from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io.derivatives import work_folder
from dfnc_nipype.io.files import read_json, write_json
from dfnc_nipype.settings import Settings

Item = TypeVar("Item")
IMPORTS_GB = 0.4
MAX_JOBS_PER_STAGE = 96


class StageInputSpec(BaseInterfaceInputSpec):
    settings = traits.Instance(Settings, mandatory=True)
    num_threads = traits.Int(1, usedefault=True, nohash=True)


class JobInputSpec(StageInputSpec):
    job_file = File(exists=True, mandatory=True)


class StudyInputSpec(StageInputSpec):
    study_file = File(exists=True, mandatory=True)


class StudyOutputSpec(TraitedSpec):
    study_file = File(exists=True)


class GatherInputSpec(JobInputSpec):
    result_files = traits.List(File(exists=True), usedefault=True, desc="from the fan-out before")


class ResultOutputSpec(TraitedSpec):
    result_file = File(exists=True)


class PlanOutputSpec(TraitedSpec):
    job_files = traits.List(File(exists=True), desc="one for each batch")
    job_file = File(exists=True, desc="for the node that gathers their results")


class Stage(SimpleInterface):
    """An interface whose ``_work`` returns its outputs.

    Ingestion always runs and rewrites its file, so Nipype starts every later node again. Whether
    there is anything to compute is then decided by receipts, which see more than Nipype's cache.
    """

    input_spec: Any = JobInputSpec
    output_spec: Any = ResultOutputSpec
    activity = ""  # for the progress bar
    _content: dict[str, Any] | None

    def _run_interface(self, runtime: Any) -> Any:
        self._folder, self._content = runtime.cwd, None
        # Once glibc has freed one large block, it reuses memory for smaller arrays instead of mapping it anew.
        np.empty(30 << 20, np.uint8)
        if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
            import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded before its threads can be limited)
        # Parallel work is split by task, never within BLAS, so that results do not depend on the threads.
        try:
            with threadpool_limits(1):
                self._results.update(self._work(with_model_spikes(self.inputs.settings)))
        except BaseException:
            if self._content and (locks := self._locks()):  # the graph will not reach the node that releases them
                locks.release()
            raise
        finally:
            self._content = None
        return runtime

    def _work(self, settings: Settings) -> dict[str, Any]:
        raise NotImplementedError

    def _job(self) -> dict[str, Any]:
        """The job; or for a stage that starts from the study, that."""
        if self._content is None:
            self._content = read_json(getattr(self.inputs, "job_file", None) or self.inputs.study_file)
        return self._content

    def _turn(self) -> dict[str, Any]:
        """What ``OpenOutput`` settled, which every job hands on. Without that node, results are published at once."""
        return {"turn": self._job().get("turn", {})}

    def _output(self) -> Output:
        return Output(self.inputs.settings.output_dir, self._turn()["turn"].get("deferred", False))

    def _locks(self) -> Locks | None:
        owner = self._turn()["turn"].get("owner")
        return Locks(self.inputs.settings.output_dir, owner) if owner else None

    def _gathered(self) -> list[Any]:
        return [read_json(path) for path in self.inputs.result_files or []]

    def _save(self, name: str, content: Any) -> str:
        return write_json(os.path.join(self._folder, f"{name}.json"), content, indent=None)

    def _result(self, content: Any) -> dict[str, Any]:
        return {"result_file": self._save("result", content)}

    def _save_jobs(self, name: str, jobs: Sequence[dict[str, Any]]) -> list[str]:
        return [self._save(f"{name}-{number}", job | {"number": number}) for number, job in enumerate(jobs)]

    def _cache(self, name: str) -> Receipt:
        return Receipt(work_folder(self.inputs.settings), name)


class JobMemory(RamEstimator):
    """Gives a node the memory that its job file asks for."""

    def __init__(self, default_gb: float) -> None:
        super().__init__()
        self._default_gb = default_gb

    def __call__(self, inputs: Any) -> tuple[float, str]:
        jobs = inputs.job_file if isinstance(inputs.job_file, list) else [inputs.job_file]
        return read_json(jobs[0]).get("mem_gb", self._default_gb), "from the job file"


def memory_for(n_bytes: float, what: str, remedy: str, settings: Settings) -> float:
    """Gigabytes for a job that holds so many bytes. A job that cannot fit is refused before it starts."""
    needed = IMPORTS_GB + n_bytes / 2**30
    if settings.mem and needed > settings.mem / 1024:
        raise InputError(
            f"{what} needs about {needed:.1f} GB of memory, and {settings.mem / 1024:.1f} GB are allowed (--mem)."
            f" {remedy}"
        )
    return round(needed, 2)


def warp_bytes(runs: Sequence[Run]) -> float:
    """What applying fMRIPrep's warps takes. They are at 1 mm, whatever the runs' resolution."""
    return 1.5e9 if any(run.to_template for run in runs) else 0.0


def split_work(items: Sequence[Item], seconds: Sequence[float], at_least: float = 2) -> list[list[Item]]:
    """Consecutive batches of about half a second or more, and not too many for a cluster's queue."""
    even = 2 * ceil(sum(seconds))  # as the number of CPUs is, so that none waits for the last batch
    n_batches = min(max(min(even, MAX_JOBS_PER_STAGE), ceil(at_least), 2), len(items))
    middles = (np.cumsum(seconds) - np.divide(seconds, 2)) / max(sum(seconds), 1e-30)
    batches: list[list[Item]] = [[] for _ in range(n_batches)]
    for item, middle in zip(items, middles, strict=True):
        batches[min(int(middle * n_batches), n_batches - 1)].append(item)
    return [batch for batch in batches if batch] or [[]]
