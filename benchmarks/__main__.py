"""``python -m benchmarks [NAME …]`` runs the named benchmarks, or all of them."""

import compileall
import sys

from benchmarks import features, finding, images, inference, memory, networks, paper, regions, states, validity
from benchmarks.inputs import ROOT, SCRATCH, simulated_cohort
from benchmarks.measure import command, timed

ALL = (
    states.windows, states.paper_size, states.other_tools, states.quality, states.scale, paper.paper, images.images,
    regions.regions, validity.elbow, validity.surrogates, inference.measures, inference.edges,
    inference.designs, inference.design_time, inference.harmonisation,
    networks.components, networks.families, networks.relabelled,
    features.features, features.library, features.overheads, finding.finding, memory.memory,
)  # fmt: skip

if __name__ == "__main__":
    by_name = {benchmark.__name__: benchmark for benchmark in ALL}
    if unknown := set(sys.argv[1:]) - by_name.keys():
        sys.exit(f"No benchmark is called {min(unknown)}. There are: {', '.join(by_name)}.")
    SCRATCH.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(ROOT / "dfnc_nipype", quiet=1)  # as installing it would
    command(simulated_cohort(240, 600, 40), "group", "--timeseries", "*.npy")  # compiles the kernels
    for name in sys.argv[1:] or by_name:
        print(f"\n{name} took {timed(by_name[name])[0] / 60:.1f} minutes.", flush=True)
