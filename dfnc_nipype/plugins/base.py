"""What the local and the SLURM plugin share."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from nipype.pipeline.plugins.base import DistributedPluginBase


class Supervised(DistributedPluginBase):
    """Stops its jobs however the run ends, and tells ``plugin_args["progress"]`` how far it has come."""

    def run(self, graph: Any, config: Any, updatehash: bool = False) -> None:
        self._n_stages = len(graph)
        for node in graph:
            node.use_plugin = None  # Nipype puts this instance there, and then pickles the node
        try:
            super().run(graph, config, updatehash)
        finally:
            self._stop_jobs()

    def _stop_jobs(self) -> None:
        raise NotImplementedError

    def _submit_mapnode(self, jobid: int) -> bool:
        expanded = super()._submit_mapnode(jobid)
        # All that is left of an expanded MapNode is to read its items' results, which is no job.
        self.procs[jobid].run_without_submitting = expanded
        return expanded

    def _report_progress(self) -> None:
        if not (report := self.plugin_args.get("progress")):
            return
        finished = self.proc_done & ~self.proc_pending
        shares = finished[: self._n_stages].astype(float)
        items: dict[int, list[bool]] = {}
        for item, stage in self.mapnodesubids.items():
            items.setdefault(stage, []).append(finished[item])
        for stage, done in items.items():
            shares[stage] = sum(done) / len(done)
        report(shares.mean(), self.procs[self.pending_tasks[-1][1]] if self.pending_tasks else None)


def describe_job(node: Any) -> str:
    """What a node was doing, and to which runs."""
    text = getattr(node.interface, "activity", node.name).lower()
    with suppress(AttributeError, OSError, TypeError, ValueError):
        job = json.loads(Path(node.inputs.job_file).read_text(encoding="utf-8"))
        if names := [run.get("name") or Path(run["source"]).name for run in job.get("study", job).get("runs", [])]:
            text += f" ({', '.join(names[:8])}" + (f" and {len(names) - 8} more)" if len(names) > 8 else ")")
    return text
