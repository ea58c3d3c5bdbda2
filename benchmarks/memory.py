"""Every job's estimate of its memory, against its measured peak."""

import logging
import shutil

from benchmarks import inputs
from benchmarks.inputs import made, simulated_cohort
from benchmarks.measure import fresh_output, publish
from dfnc_nipype import Settings
from tests.memory import as_t1w_study, job_memory

SIGNALS = {"timeseries": "sub-?????.npy"}
TESTS = SIGNALS | {"contrast": "group", "null": 1}


def t1w_study():
    def make(folder):
        shutil.copytree(inputs.example_study(n_people=2, voxel_size=3.0, seed=4), folder, dirs_exist_ok=True)
        as_t1w_study(folder)

    return made("t1w", make)


def cases():
    whole_brain, cifti = inputs.whole_brain_study(2), inputs.cifti_study(2, 1200)
    raw, ica = {"denoise": "none"}, {"regions": "ica", "template": inputs.whole_brain_template()}
    return {
        "2 mm, 2 runs": (whole_brain, "group", raw),
        "2 mm, 20 runs": (inputs.whole_brain_study(20), "parcellation", raw | {"nprocs": 2}),
        "2 mm, one run of 1,200": (inputs.whole_brain_study(1, 1200), "participant", raw | {"atlas": "harvard-oxford"}),
        "2 mm, each person's regions": (whole_brain, "participant", raw | {"per_person": True}),
        "2 mm, ICA": (whole_brain, "participant", raw | ica),
        "T1w with a 1 mm warp": (t1w_study(), "participant", {}),
        "T1w, each person's regions": (t1w_study(), "participant", {"per_person": True}),
        "T1w, ICA": (t1w_study(), "participant", ica),
        "CIFTI, 1,200 volumes": (cifti, "participant", raw | {"atlas": cifti / "areas.dlabel.nii"}),
        "3,000 people, 490 × 53": (simulated_cohort(3000, 490, 53), "group", TESTS),
        "30 people, 600 × 400": (simulated_cohort(30, 600, 400), "group", TESTS),
        "6 people, 150 × 1,500": (simulated_cohort(6, 150, 1500, (2,)), "group", TESTS | {"time_axis": "rows"}),
        "2 people, 30,000 × 100, censored": (
            simulated_cohort(2, 30000, 100, censored=0.1),
            "group",
            SIGNALS | {"motion": "*_fd.txt", "null": 1},
        ),
        "Text, 10,000 × 400": (
            simulated_cohort(2, 10000, 400, extension="tsv"),
            "participant",
            {"timeseries": "sub-*.tsv"},
        ),
        "Conventional, 100 people": (simulated_cohort(100, 490, 53), "group", SIGNALS | {"clustering": "conventional"}),
        "Batches of 50, unrefined": (
            simulated_cohort(100, 490, 53),
            "group",
            SIGNALS | {"batch_size": 50, "refine": False},
        ),
    }


def memory():
    logging.getLogger("nipype.workflow").setLevel(logging.WARNING)
    rows = []
    for name, (root, level, options) in cases().items():
        stages = job_memory(Settings(input_dir=root, output_dir=fresh_output(), **options), level)
        print(name, *(f"{stage} {peak:.2f}/{estimate:.2f}" for stage, (peak, estimate) in stages.items()), sep="; ")
        stage, (peak, estimate) = max(stages.items(), key=lambda item: item[1][0] / item[1][1])
        rows.append((name, len(stages), f"`{stage}`", f"{peak:.2f}", f"{estimate:.2f}"))
    publish("memory", ("Input", "Stages", "Nearest to its estimate", "Peak GB", "Estimate"), rows)
