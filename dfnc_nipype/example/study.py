"""A seeded simulation in the shape of fMRIPrep's output, with planted parcels, states, motion and groups."""

from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from dfnc_nipype.core import simulation
from dfnc_nipype.io.files import write_bytes, write_json
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.io.images import label_image, write_image
from dfnc_nipype.regions.atlases import load_atlas

SPACE = "MNI152NLin2009cAsym"
_PARCEL_MM3 = 5000
_N_DUMMIES = 2
_N_SYSTEMS = 16
_README = """# Simulated study

Nobody was scanned: every value here is simulated by `python -m dfnc_nipype.example`.
Large atlas labels hold up to three parcels, the signals switch between planted states, and group
B stays longer in the first state. `sourcedata/` holds the planted parcels and states.
"""


@dataclass(frozen=True)
class Example:
    n_people: int = 24
    n_volumes: int = 240
    tr: float = 2.0
    voxel_size: float = 4.0
    n_states: int = 3
    dwell: float = 100.0  # seconds
    noise: float = 1.0  # in each voxel, in standard deviations of the signal
    fwhm: float = 0.0
    atlas: str = "talairach"
    seed: int = 0

    def write(self, root: Path) -> None:
        rng, grid = np.random.default_rng(self.seed), Grid.mni(self.voxel_size)
        parcels = self._parcels(grid)
        # Neighbours in the atlas act together, which gives the state matrices blocks.
        systems = np.arange(parcels.max()) * _N_SYSTEMS // parcels.max()
        loadings = simulation.state_loadings(self.n_states, _N_SYSTEMS, rng)[:, systems]
        (root / "sourcedata").mkdir(parents=True, exist_ok=True)
        write_image(str(root / "sourcedata" / "parcels.nii.gz"), label_image(grid, parcels, []))
        people = pd.DataFrame({
            "participant_id": [f"sub-{number + 1:02d}" for number in range(self.n_people)],
            "group": np.resize(["A", "B"], self.n_people),
            "age": rng.integers(20, 60, self.n_people),
        })  # fmt: skip
        for person in people.itertuples():
            preference = np.append(1.8 if person.group == "B" else 0.8, np.ones(self.n_states - 1))
            states = simulation.state_sequence(self.n_volumes, self.dwell / self.tr, preference, rng)
            _write_table(
                root / "sourcedata" / f"{person.participant_id}_states.tsv", pd.DataFrame({"state": states + 1})
            )
            folder = root / str(person.participant_id) / "func"
            folder.mkdir(parents=True, exist_ok=True)
            self._write_run(
                f"{folder}/{person.participant_id}_task-rest",
                grid,
                parcels,
                simulation.switching_signals(loadings, states, rng),
                rng,
            )
        _write_table(root / "participants.tsv", people)
        write_bytes(root / "README.md", _README.encode())
        maker = {"Name": "dfnc_nipype.example", "Description": "A simulation in the shape of fMRIPrep's output."}
        description = {
            "Name": "Simulated example study",
            "BIDSVersion": "1.11.0",
            "DatasetType": "derivative",
            "GeneratedBy": [maker],
        }
        write_json(root / "dataset_description.json", description)

    def _parcels(self, grid: Grid) -> np.ndarray:
        labels, parcels = load_atlas(self.atlas, SPACE).on(grid), np.zeros(grid.size, int)
        for turn, label in enumerate(np.unique(labels[labels > 0])):
            voxels = np.flatnonzero(labels == label)
            n_parcels = np.clip(int(len(voxels) * grid.voxel_volume / _PARCEL_MM3), 1, turn % 3 + 1)
            parcels[voxels] = parcels.max() + 1 + simulation.split_label(grid.coordinates(voxels), n_parcels)
        return parcels

    def _write_run(
        self, prefix: str, grid: Grid, parcels: np.ndarray, signals: np.ndarray, rng: np.random.Generator
    ) -> None:
        confounds = _confounds(self.n_volumes, rng)
        jolts = confounds["framewise_displacement"].to_numpy() > 0.5
        nuisance = confounds[["white_matter", "csf"]].to_numpy() @ [0.3, 0.3] + 3 * (
            np.arange(self.n_volumes) < _N_DUMMIES
        )
        brain = np.flatnonzero(parcels)
        data = np.zeros((self.n_volumes, grid.size), np.int16)
        for time, volume in enumerate(data):
            values = np.zeros(grid.size, np.float32)
            noise = rng.standard_normal(len(brain), np.float32) * (self.noise + 5 * jolts[time])
            values[brain] = signals[time, parcels[brain] - 1] + nuisance[time] + 5 * jolts[time] + noise
            volume[brain] = np.rint(1000 + 10 * grid.smooth(values, self.fwhm)[brain])
        bold = nib.Nifti1Image(grid.unflatten(data), grid.affine)
        bold.header.set_zooms((*grid.voxel_sizes, self.tr))
        bold.header.set_xyzt_units("mm", "sec")
        write_image(f"{prefix}_space-{SPACE}_desc-preproc_bold.nii.gz", bold)
        write_json(
            f"{prefix}_space-{SPACE}_desc-preproc_bold.json",
            {"RepetitionTime": self.tr, "TaskName": "rest", "SkullStripped": True},
        )
        write_image(f"{prefix}_space-{SPACE}_desc-brain_mask.nii.gz", label_image(grid, parcels > 0, []))
        _write_table(Path(f"{prefix}_desc-confounds_timeseries.tsv"), confounds)


def _confounds(n_volumes: int, rng: np.random.Generator) -> pd.DataFrame:
    """A drifting head with a few jolts, under fMRIPrep's column names."""
    steps = rng.standard_normal((n_volumes, 6)) * rng.uniform(0.01, 0.03)
    steps[rng.choice(n_volumes, rng.integers(1, 6), replace=False), 2] += 0.8
    names = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
    table = pd.DataFrame(steps.cumsum(axis=0) / [1, 1, 1, 50, 50, 50], columns=names)  # turns of a 50 mm sphere
    table[["white_matter", "csf", "global_signal"]] = rng.standard_normal((n_volumes, 3))
    table = table.join(table.diff().add_suffix("_derivative1"))
    table = table.join((table**2).add_suffix("_power2"))
    table["framewise_displacement"] = np.append(np.nan, np.abs(steps[1:]).sum(axis=1))
    for volume in range(_N_DUMMIES):
        table[f"non_steady_state_outlier{volume:02d}"] = (table.index == volume).astype(int)
    return table


def _write_table(path: Path, table: pd.DataFrame) -> None:
    write_bytes(path, table.to_csv(sep="\t", index=False, na_rep="n/a", float_format="%.6g").encode())
