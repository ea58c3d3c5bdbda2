"""Nipype's MultiProc, which here neither hangs when a worker is killed nor polls."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from nipype.pipeline.plugins.multiproc import MultiProcPlugin, run_node

from dfnc_nipype.errors import ExecutionError
from dfnc_nipype.plugins.base import Supervised, describe_job


class LocalPlugin(Supervised, MultiProcPlugin):
    """Takes MultiProc's ``plugin_args``."""

    def __init__(self, plugin_args: dict[str, Any] | None = None) -> None:
        super().__init__(plugin_args={"raise_insufficient": False, "mp_context": "spawn"} | (plugin_args or {}))
        context = multiprocessing.get_context(self.plugin_args["mp_context"])
        self.pool = ProcessPoolExecutor(self.processors, context, initializer=_follow_parent)
        self._workers: dict[int, Any] = {}

    def _submit_job(self, node: Any, updatehash: bool = False) -> int:
        self._taskid += 1
        try:
            self._task_obj[self._taskid] = self.pool.submit(run_node, node, updatehash, self._taskid)
        except BrokenProcessPool:
            raise self._killed([node]) from None
        self._workers |= self.pool._processes
        return self._taskid

    def _get_result(self, taskid: int) -> dict[str, Any] | None:
        future = self._task_obj[taskid]
        if not future.done() or isinstance(future.exception(), BrokenProcessPool):
            return None
        return future.result()

    def _send_procs_to_workers(self, updatehash: bool = False, graph: Any = None) -> None:
        if any(
            future.done() and isinstance(future.exception(), BrokenProcessPool) for future in self._task_obj.values()
        ):
            raise self._killed([self.procs[jobid] for _, jobid in self.pending_tasks])
        before = len(self.procs), self.proc_done.sum()
        super()._send_procs_to_workers(updatehash=updatehash, graph=graph)
        self._report_progress()
        if before == (len(self.procs), self.proc_done.sum()):
            wait(self._task_obj.values(), timeout=1, return_when=FIRST_COMPLETED)

    def _killed(self, nodes: list[Any]) -> ExecutionError:
        self.pool.shutdown()
        # The pool itself ends the other workers with SIGTERM.
        codes = [worker.exitcode for worker in self._workers.values() if worker.exitcode]
        code = next((code for code in codes if code != -signal.SIGTERM), -signal.SIGTERM)
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
        return ExecutionError(
            f"A worker {how}, most often for lack of memory, while {' or '.join(map(describe_job, nodes))}. "
            "Lower --nprocs or allow more memory; the same command carries on from what was finished."
        )

    def _stop_jobs(self) -> None:
        for worker in self._workers.values():
            worker.kill()
        self.pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Leave Ctrl-C to the scheduler, and end with it even if it is killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            while parent.is_alive() and os.getppid() == first_parent:
                parent.join(0.1)
        os._exit(1)

    first_parent = os.getppid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()
