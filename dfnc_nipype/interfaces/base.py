"""What all interfaces share: one thread for BLAS, jobs, and settings as traits."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any, Self, TypeVar

import numpy as np
from nipype import logging
from nipype.interfaces.base import BaseInterfaceInputSpec, File, SimpleInterface, isdefined, traits
from nipype.utils.ram_estimator import RamEstimator
from threadpoolctl import threadpool_limits

from dfnc_nipype.engine.jobs import Job
from dfnc_nipype.engine.workspace import Workspace
from dfnc_nipype.errors import CommandInputError, InputError, as_parameters
from dfnc_nipype.ingestion.lists import RunLists, listed_runs, listed_study
from dfnc_nipype.ingestion.options import ListOptions
from dfnc_nipype.ingestion.runs import Run, Study
from dfnc_nipype.io.files import read_json, read_typed, to_plain, write_json
from dfnc_nipype.io.identity import fingerprint
from dfnc_nipype.settings import DEFAULTS, OPTIONS, Options, Settings, checked, pick, resolve

SomeJob = TypeVar("SomeJob", bound=Job)


class Stage(SimpleInterface):
    """An interface whose ``_work`` returns its outputs.

    Ingestion always runs and rewrites its file, so Nipype starts every later node again. Whether
    there is anything to compute is then decided by receipts, which see more than Nipype's cache.
    """

    activity = ""  # for the progress bar
    speaks_flags = False  # for the command, errors name its flags
    _workspace: Workspace | None

    @classmethod
    def from_settings(cls, settings: Settings, **inputs: Any) -> Self:
        """The interface, with each trait that is named as a setting set to that setting's value."""
        values = settings.resolved() | {"settings": settings}
        own = {name: values[name] for name in cls.input_spec().editable_traits() if values.get(name) not in (None, ())}
        return cls(**{name: list(value) if isinstance(value, tuple) else value for name, value in own.items()} | inputs)

    def _run_interface(self, runtime: Any) -> Any:
        self._folder, self._workspace = runtime.cwd, None
        # Once glibc has freed one large block, it reuses memory for smaller arrays instead of mapping it anew.
        np.empty(30 << 20, np.uint8)
        if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
            import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded before its threads can be limited)
        # Parallel work is split by task, never within BLAS, so that results do not depend on the threads.
        try:
            with threadpool_limits(1):
                self._results = self._work()
        except BaseException as error:
            if self._workspace:  # the graph will not reach the node that ends it
                self._workspace.end_graph()
            if self.speaks_flags and isinstance(error, InputError):
                raise CommandInputError(error.message) from None
            raise
        return runtime

    def _work(self) -> dict[str, Any]:
        raise NotImplementedError

    def _job(self, kind: type[SomeJob], path: str | None = None) -> SomeJob:
        job = read_typed(path or self.inputs.job_file, kind)
        self._workspace = job.workspace
        return job

    def _save(self, name: str, content: Any) -> str:
        os.makedirs(self._folder, exist_ok=True)
        return write_json(os.path.join(self._folder, f"{name}.json"), to_plain(content), indent=None)

    def _save_all(self, name: str, contents: Sequence[Any]) -> list[str]:
        return [self._save(f"{name}-{number}", content) for number, content in enumerate(contents)]


class StepInputSpec(BaseInterfaceInputSpec):
    settings = traits.Instance(Settings, mandatory=True)


class StepJobInputSpec(StepInputSpec):
    job_file = File(exists=True, mandatory=True, desc="from the node that planned it")


class Step(Stage):
    """A node that plans, gathers or publishes, and has no use outside the graph. It takes all settings."""

    input_spec: Any = StepJobInputSpec

    @property
    def settings(self) -> Settings:
        return self.inputs.settings


class Reusable(Stage):
    """An interface with a trait for each setting that it uses. It takes a user's files, or a job of the graph."""

    def _values(self, earlier: Mapping[str, Any] | None = None, where: str = "") -> dict[str, Any]:
        """The settings. Those of an ``earlier`` step take the place of undefined traits, and must equal the others."""
        given = {name: value for name, value in self.inputs.get().items() if name in OPTIONS}
        values = {name: checked(name, value if isdefined(value) else None) for name, value in given.items()}
        inherited = {name: value for name, value in (earlier or {}).items() if name in given}
        for name, value in inherited.items():
            if isdefined(given[name]) and values[name] != value:
                raise InputError(f"{where} with {name}={value!r}, not {values[name]!r}. Leave it undefined here.")
        return resolve(values | inherited)

    def _options(self, kind: type[Options]) -> Options:
        return pick(kind, self._values())

    def _lists(self) -> RunLists:
        given = self.inputs.get()
        return RunLists(**{one.name: list(given.get(one.name) or ()) for one in fields(RunLists)})

    def _given_runs(self) -> tuple[list[Run], Study]:
        """The user's runs in their order, and as a study."""
        # The settings that an interface has no trait for do not bear on its kind of files.
        lists, options = self._lists(), pick(ListOptions, DEFAULTS | self._values())
        runs = listed_runs(lists, options)
        warn(f"{run.source}: {warning}" for run in runs for warning in run.warnings)
        return runs, listed_study(runs, options)

    def _own_workspace(self, stage: str) -> Workspace:
        """For a user's files: a folder that other inputs do not share, so that a loop overwrites nothing.

        Outside ``_nipype``, a Node deletes the files that no connected output names, such as sidecars.
        """
        digest = fingerprint(self.inputs.get(), self.inputs.get_hashval("timestamp")[1])  # which leaves out the paths
        self._folder = os.path.join(self._folder, "_nipype", f"{stage}_{digest[:10]}")
        return Workspace(self._folder, os.path.join(self._folder, "work"))


def warn(messages: Iterable[str]) -> None:
    """For an interface that runs alone, and has no report."""
    for message in messages:
        logging.getLogger("nipype.interface").warning(as_parameters(message))


class JobMemory(RamEstimator):
    """Gives a node the memory that its job file asks for."""

    def __init__(self, default_gb: float) -> None:
        super().__init__()
        self._default_gb = default_gb

    def __call__(self, inputs: Any) -> tuple[float, str]:
        jobs = inputs.job_file if isinstance(inputs.job_file, list) else [inputs.job_file]
        return read_json(jobs[0])["mem_gb"] or self._default_gb, "from the job file"
