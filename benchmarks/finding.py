"""How the time to find runs grows with the files in one folder."""

import json
import shutil

import numpy as np
import pandas as pd

from benchmarks.inputs import SCRATCH
from benchmarks.measure import fastest, publish
from dfnc_nipype import Settings
from dfnc_nipype.engine.preflight import find_study

SIGNALS = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 4)), columns=list("abcd")).round(1)
TEXT, SIDECAR = SIGNALS.to_csv(sep="\t", index=False), json.dumps({"RepetitionTime": 2})
XCPD = {"space-fsLR_atlas-A_timeseries.tsv": TEXT, "space-fsLR_desc-denoised_bold.json": SIDECAR, "outliers.tsv": "0"}
LAYOUTS = {
    "XCP-D's, with sidecars and outliers": (
        {f"sub-{{}}_task-rest_{ending}": text for ending, text in XCPD.items()},
        {"timeseries": "*_timeseries.tsv"},
    ),
    "One for each person, with motion": (
        {"p{}_ts.tsv": TEXT, "p{}_fd.txt": "0"},
        {"timeseries": "*_ts.tsv", "motion": "*_fd.txt", "tr": 2},
    ),
    "With placeholders": (
        {"p{}_a.tsv": TEXT},
        {"timeseries": "{participant}_{run}.tsv", "tr": 2},
    ),
}


def finding():
    sizes, rows = (300, 3000, 30_000), []
    for name, (files, options) in LAYOUTS.items():
        rows.append([name])
        for size in sizes:
            shutil.rmtree(root := SCRATCH / "finding", ignore_errors=True)
            root.mkdir()
            for person in range(size):
                for pattern, text in files.items():
                    (root / pattern.format(person)).write_text(text)
            seconds, study = fastest(2, find_study, Settings(input_dir=root, output_dir=SCRATCH / "output", **options))
            assert sum(run.problem is None for run in study.runs) == size
            rows[-1].append(f"{seconds:.2f}")
    publish("finding", ["Files in one folder", *(f"{size:,} runs" for size in sizes)], rows)
