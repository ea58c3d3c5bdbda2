"""Each job in a process of its own, as on a cluster, with its peak memory beside its estimate."""

import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
from nipype.pipeline.plugins.base import DistributedPluginBase
from nipype.utils.filemanip import savepkl

from dfnc_nipype.io.files import read_json
from dfnc_nipype.plugins.base import Supervised
from dfnc_nipype.workflows import init_dfnc_wf

_JOB = """
import re, resource, sys
from dfnc_nipype.plugins.job import run_job
run_job(*sys.argv[1:])
own = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 2**20)
"""


class _Measuring(Supervised, DistributedPluginBase):
    def __init__(self):
        super().__init__({})
        self.jobs, self._outcomes = [], [None]

    def _submit_job(self, node, updatehash=False):
        files = [f"{node.base_dir}/job{len(self.jobs)}.{extension}" for extension in ("pklz", "json")]
        Path(node.base_dir).mkdir(parents=True, exist_ok=True)
        savepkl(files[0], {"node": node, "updatehash": False})
        peak = float(subprocess.check_output([sys.executable, "-c", _JOB, *files]).split()[-1])
        self.jobs.append((node.name.strip("_0123456789"), peak, node.mem_gb_runtime))
        self._outcomes.append(read_json(files[1]))
        return len(self.jobs)

    def _get_result(self, taskid):
        return self._outcomes[taskid]

    def _clear_task(self, taskid):
        pass

    def _stop_jobs(self):
        pass


def job_memory(settings, level):
    """For each stage, the peak and the estimate in GB of the job that came nearest to its estimate."""
    workflow, plugin = init_dfnc_wf(settings=settings, level=level), _Measuring()
    with tempfile.TemporaryDirectory() as folder:
        workflow.base_dir = folder
        workflow.config["execution"] |= {"poll_sleep_duration": 0.01, "crashdump_dir": folder}
        workflow.run(plugin)
    return {name: (peak, estimate) for name, peak, estimate in sorted(plugin.jobs, key=lambda job: job[1] / job[2])}


def as_t1w_study(root, shape=(193, 229, 193)):
    """Rename a study's runs as T1w's, with warps of 1 mm that move everything by a fifth of that."""
    for path in list(root.glob("sub-*/func/*_space-MNI*")):
        space = path.name.split("space-")[1].split("_")[0]
        path.rename(path.with_name(path.name.replace(space, "T1w")))
    with h5py.File(warp := root / "warp.h5", "w") as stored:
        stored["TransformGroup/0/TransformType"] = [b"CompositeTransform_float_3_3"]
        field = stored.create_group("TransformGroup/1")
        field["TransformType"] = [b"DisplacementFieldTransform_float_3_3"]
        origin = [96.3, 132.3, -78.3]
        field["TransformFixedParameters"] = [*shape, *origin, 1, 1, 1, *np.diag([-1.0, -1, 1]).ravel()]
        field.create_dataset("TransformParameters", data=np.full(3 * np.prod(shape), 0.2, "f4"), compression="gzip")
    for person in root.glob("sub-*"):
        (person / "anat").mkdir()
        for way in (f"from-T1w_to-{space}", f"from-{space}_to-T1w"):
            (person / "anat" / f"{person.name}_{way}_mode-image_xfm.h5").hardlink_to(warp)
