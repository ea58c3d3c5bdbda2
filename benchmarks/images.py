"""Speed and memory of reading images."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.inputs import SCRATCH, whole_brain_study, whole_brain_template
from benchmarks.measure import call, command, publish

RAW = ("--denoise", "none", "--high-pass", 0, "--low-pass", 0)


def _masked(bold):
    from nilearn.maskers import NiftiLabelsMasker

    labels = next((SCRATCH / "output").glob("tpl-*/anat/*_dseg.nii.gz"))
    return NiftiLabelsMasker(
        labels, mask_img=str(bold).replace("preproc_bold", "brain_mask"), standardize=None
    ).fit_transform(bold)


def nilearn_means(root, n_runs):
    with ProcessPoolExecutor(2) as workers:
        np.save(
            SCRATCH / "nilearn.npy",
            list(workers.map(_masked, sorted(Path(root).glob("sub-*/func/*_bold.nii.gz"))[: int(n_runs)]))[0],
        )


def images():
    root, rows = whole_brain_study(20), []

    def add(name, cost, remark=""):
        rows.append((name, f"{cost.seconds:.1f}", f"{cost.gigabytes:.2f}", remark))

    for path in root.glob("sub-0[0-3]/func/*_bold.nii.gz"):
        path.read_bytes()  # into the system's cache, lest the side that runs first pay for the disk
    for n_runs in (1, 2, 4, 20):
        flags = ("--regions", "atlas", *RAW, "--participant-label", *(f"{n:02d}" for n in range(n_runs)))
        turns = [
            (command(root, "participant", *flags), call(nilearn_means, root, n_runs))
            for _ in range(3 if n_runs < 20 else 1)
        ]
        ours, peer = (sorted(costs)[len(turns) // 2] for costs in zip(*turns, strict=True))
        found = pd.read_csv(next((SCRATCH / "output").glob("sub-00/func/*_timeseries.tsv")), sep="\t").to_numpy()
        error = np.abs(found / np.load(SCRATCH / "nilearn.npy") - 1).max()
        add(
            f"Region means, {n_runs} × 240 volumes",
            ours,
            f"{peer.seconds / ours.seconds:.1f}× nilearn ({peer.seconds:.1f} s, {peer.gigabytes:.1f} GB); values within"
            f" {error:.0e}",
        )
    again = command(root, "participant", *flags, "--high-pass", 1 / 60, output=SCRATCH / "output")
    add("The same 20 under another filter", again, "from the raw signals")
    add(
        "Region means, 1 × 1,200 volumes",
        command(whole_brain_study(1, 1200), "participant", "--regions", "atlas", *RAW),
    )
    for n_runs in (20, 60):
        cost = command(whole_brain_study(n_runs), "parcellation", "--denoise", "none")
        add(
            f"Learning regions, cohort of {n_runs}",
            cost,
            f"{cost.seconds / ours.seconds:.1f}× the time of extracting 20",
        )
    ica = ("--regions", "ica", "--template", whole_brain_template(), "--denoise", "none", "--participant-label", "00")
    add("ICA of 53 components, 1 × 240 volumes", command(root, "participant", *ica))
    add("ICA of 53 components, 1 × 1,200 volumes", command(whole_brain_study(1, 1200), "participant", *ica))
    publish("images", ("Job", "Seconds", "Peak GB", "Comparison"), rows)
