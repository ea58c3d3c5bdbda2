"""The inputs of the benchmarks. Those that are made are kept in the scratch folder."""

import os
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from isal import igzip
from scipy import ndimage

from dfnc_nipype.core import simulation
from dfnc_nipype.example.study import Example
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.regions.atlases import load_atlas
from dfnc_nipype.signals.cleaning import Cleaning
from dfnc_nipype.statistics.surrogates import phase_randomise

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("DFNC_DATA", ROOT.parent / "shared" / "data"))
SCRATCH = Path(os.environ.get("DFNC_SCRATCH", Path(tempfile.gettempdir(), "dfnc-benchmarks")))
HCP_TR = 0.72


def made(name, make):
    """A folder that ``make`` has filled, now or earlier."""
    folder = SCRATCH / name
    if not (folder / ".done").exists():
        folder.mkdir(parents=True, exist_ok=True)
        make(folder)
        (folder / ".done").touch()
    return folder


def hcp_files():
    return sorted((DATA / "hcp-icn").glob("*.npy"))


def hcp_cohort(n_people):
    """The real runs, and then phase-randomised copies, which keep each run's spectra and static connectivity."""

    def make(folder):
        files = hcp_files()
        for person in range(n_people):
            signals = np.load(files[person % len(files)]).astype(float)
            if person >= len(files):
                signals = phase_randomise(signals, np.random.default_rng(person))
            np.save(folder / f"sub-{person:05d}.npy", signals.astype(np.float16))

    return made(f"hcp-{n_people}", make)


def simulated_cohort(n_people, n_volumes, n_regions, trs=(HCP_TR,), censored=0.0, extension="npy"):
    """Four weakly coupled states, with a sidecar for each run; and motion, if some share is ``censored``."""

    def make(folder):
        rng = np.random.default_rng(n_people + n_regions)
        loadings = simulation.state_loadings(4, n_regions, rng)
        for person in range(n_people):
            name, tr = f"sub-{person:05d}", trs[person % len(trs)]
            states = simulation.state_sequence(n_volumes, 80 / tr, np.ones(4), rng)
            signals = simulation.switching_signals(
                loadings + 0.3 * rng.standard_normal(loadings.shape[1:]), states, rng, 0.25
            )
            if extension == "npy":
                np.save(folder / f"{name}.npy", signals.astype(np.float16))
            else:
                np.savetxt(folder / f"{name}.{extension}", signals, "%.5f", "\t")
            (folder / f"{name}.json").write_text(f'{{"RepetitionTime": {tr}}}')
            if censored:
                np.savetxt(folder / f"{name}_fd.txt", rng.random(n_volumes) * 0.5 / (1 - censored), "%.3f")
        rows = (f"sub-{person:05d}\t{'AB'[person % 2]}\t{rng.integers(20, 70)}\n" for person in range(n_people))
        (folder / "participants.tsv").write_text("participant_id\tgroup\tage\n" + "".join(rows))

    return made(f"sim-{n_people}-{n_volumes}-{n_regions}-{len(trs)}-{censored}-{extension}", make)


def example_study(**shape):
    return made("example-" + "-".join(map(str, shape.values())), Example(**shape).write)


def cleaned(path, tr=HCP_TR):
    """A run with the command's default filter."""
    signals = np.load(path)
    return Cleaning(np.ones(len(signals), bool), tr, 1 / 44, 0.15).apply(signals)


def whole_brain_study(n_people, n_volumes=240):
    """2 mm float32 runs with noise in every voxel, which packs as badly as fMRIPrep's. Four are distinct."""

    def make(folder):
        rng = np.random.default_rng(0)
        grid = Grid((91, 109, 91), np.array([[-2, 0, 0, 90], [0, 2, 0, -126], [0, 0, 2, -72], [0, 0, 0, 1.0]]))
        parcels = load_atlas("aal", None).on(grid)
        mask = ndimage.binary_fill_holes(ndimage.binary_closing(grid.unflatten(parcels > 0), iterations=4))
        parcels = np.unique(parcels, return_inverse=True)[1]
        header = nib.Nifti1Image(np.zeros((1, 1, 1, 1), np.float32), grid.affine).header
        header.set_data_shape((*grid.shape, n_volumes))
        header.set_zooms((2, 2, 2, 2))
        header["vox_offset"] = 352
        loadings, paths = simulation.state_loadings(3, parcels.max() + 1, rng), []
        for person in range(n_people):
            (func := folder / f"sub-{person:02d}" / "func").mkdir(parents=True, exist_ok=True)
            prefix = f"{func}/sub-{person:02d}_task-rest_space-MNI152NLin6Asym"
            nib.Nifti1Image(mask.astype(np.uint8), grid.affine).to_filename(f"{prefix}_desc-brain_mask.nii.gz")
            paths.append(Path(f"{prefix}_desc-preproc_bold.nii.gz"))
            if person >= 4:
                paths[-1].hardlink_to(paths[person % 4])
                continue
            with igzip.open(paths[-1], "wb", 1) as stream:
                stream.write(header.binaryblock + bytes(4))
                for signals in simulation.switching_signals(
                    loadings, simulation.state_sequence(n_volumes, 50, np.ones(3), rng), rng
                ):
                    stream.write(
                        (1000 + 10 * signals[parcels] + 20 * rng.standard_normal(grid.size))
                        .astype(np.float32)
                        .tobytes()
                    )
        (folder / "task-rest_bold.json").write_text('{"RepetitionTime": 2}')

    return made(f"whole-brain-{n_people}-{n_volumes}", make)


def whole_brain_template():
    """53 smooth maps at 2 mm, from AAL's labels."""

    def make(folder):
        grid = Grid.mni(2.0)
        labels = load_atlas("aal", None).on(grid)
        maps = [grid.smooth(labels == label, 8) for label in np.unique(labels)[1:107:2]]
        nib.Nifti1Image(grid.unflatten(np.array(maps)), grid.affine).to_filename(folder / "maps.nii.gz")

    return made("template", make) / "maps.nii.gz"


def cifti_study(n_people, n_volumes):
    """Runs of 91,282 grayordinates, and their atlas of 100 labels."""

    def make(folder):
        rng, surface = np.random.default_rng(0), nib.cifti2.BrainModelAxis.from_mask(np.ones(91282), "CortexLeft")
        parcels = np.arange(91282) * 200 // 91282
        table = {label: (f"area{label}", (0, 0, 0, 1)) for label in range(101)}
        nib.Cifti2Image(parcels[None] // 2 + 1.0, (nib.cifti2.LabelAxis(["a"], [table]), surface)).to_filename(
            folder / "areas.dlabel.nii"
        )
        for person in range(n_people):
            (func := folder / f"sub-{person}" / "func").mkdir(parents=True, exist_ok=True)
            values = rng.standard_normal((n_volumes, 200), np.float32)[:, parcels] + rng.standard_normal(
                (n_volumes, 91282), np.float32
            )
            image = nib.Cifti2Image(values, (nib.cifti2.SeriesAxis(0, 2, n_volumes), surface))
            image.to_filename(func / f"sub-{person}_task-rest_space-fsLR_den-91k_bold.dtseries.nii")
        (folder / "task-rest_bold.json").write_text('{"RepetitionTime": 2}')

    return made(f"cifti-{n_people}-{n_volumes}", make)


def empty_fmriprep_tree(n_people):
    """Names only: two runs and forty files for each person."""

    def make(folder):
        for person in range(n_people):
            (func := folder / f"sub-{person:04d}" / "func").mkdir(parents=True, exist_ok=True)
            for run in (1, 2):
                name = f"sub-{person:04d}_task-rest_run-{run}"
                for space in ("MNI152NLin2009cAsym", "MNI152NLin6Asym", "T1w"):
                    for kind in ("desc-preproc_bold", "desc-brain_mask", "boldref"):
                        (func / f"{name}_space-{space}_{kind}.nii.gz").touch()
                        (func / f"{name}_space-{space}_{kind}.json").write_text('{"RepetitionTime": 2}')
                for extension in ("tsv", "json"):
                    (func / f"{name}_desc-confounds_timeseries.{extension}").touch()

    return made(f"tree-{n_people}", make)
