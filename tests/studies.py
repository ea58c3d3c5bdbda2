"""Small studies with planted truth, and plain ways to read and compare results."""

import json
import os

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from dfnc_nipype import Settings
from dfnc_nipype.core import simulation
from dfnc_nipype.engine.preflight import find_study
from dfnc_nipype.signals.ready import read_ready

SPACE = "MNI152NLin2009cAsym"
MOTION = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]


def planted_runs(n_runs, n_volumes, n_regions, n_states, tr=2.0, seed=0, coupling=0.7):
    rng = np.random.default_rng(seed)
    loadings = simulation.state_loadings(n_states, n_regions, rng)
    states = [simulation.state_sequence(n_volumes, 110 / tr, np.ones(n_states), rng) for _ in range(n_runs)]
    return [simulation.switching_signals(loadings, one, rng, coupling) for one in states], states


class SignalStudy:
    def __init__(self, root, n_people=6, n_volumes=200, n_regions=12, n_states=2, seed=0):
        self.root, self.flags = root, ["--timeseries", "*.npy", "--tr", "2"]
        self.runs, self.states = planted_runs(n_people, n_volumes, n_regions, n_states, seed=seed)
        root.mkdir(parents=True, exist_ok=True)
        for number, run in enumerate(self.runs, 1):
            np.save(root / f"sub-{number:02d}.npy", run)


class BoldStudy:
    """Six cubic labels; the first four hold two parcels each."""

    def __init__(self, root, n_people=4, n_volumes=160, n_states=2, voxel=3.0, side=6, tr=2.0, noise=1.0, seed=0):
        self.root, self.tr, self.noise, self.rng = root, tr, noise, np.random.default_rng(seed)
        self.affine = nib.affines.from_matvec(np.diag([-voxel, voxel, voxel]), [30, -20, -10])
        x, y, z = np.indices((3 * side, 2 * side, side))
        labels = 1 + x // side + 3 * (y // side)
        self.labels = np.pad(10 * labels, 1)
        self.parcels = np.pad(np.where((labels <= 4) & (z >= side // 2), labels + 6, labels), 1)
        self.signals, self.states = planted_runs(n_people, n_volumes, 10, n_states, tr, seed)
        root.mkdir(parents=True, exist_ok=True)
        self.atlas = root.with_name(f"{root.name}-atlas.nii.gz")
        self.save(self.atlas, self.labels.astype(np.int16))
        self.flags = ["--atlas", self.atlas]
        for number, signals in enumerate(self.signals, 1):
            self.add_run(f"sub-{number:02d}_task-rest", signals)

    def path(self, person, ending="desc-preproc_bold.nii.gz"):
        space = "" if "confounds" in ending else f"space-{SPACE}_"
        return self.root / f"sub-{person:02d}" / "func" / f"sub-{person:02d}_task-rest_{space}{ending}"

    def confounds(self, person):
        return self.path(person, "desc-confounds_timeseries.tsv")

    def save(self, path, values):
        image = nib.Nifti1Image(values, self.affine)
        if values.ndim == 4:
            image.header.set_zooms((*image.header.get_zooms()[:3], self.tr))
        image.to_filename(path)

    def edit(self, person, change, ending="desc-preproc_bold.nii.gz"):
        values = np.asarray(nib.load(self.path(person, ending)).dataobj)
        change(values)
        self.save(self.path(person, ending), values)

    def drop(self, *people, pattern="*.nii.gz"):
        return drop([path for person in people for path in self.root.glob(f"sub-{person:02d}/func/{pattern}")])

    def set_motion(self, person, volumes):
        table = read(self.confounds(person))
        table.loc[list(volumes), "framewise_displacement"] = 1.0
        table.to_csv(self.confounds(person), sep="\t", index=False, na_rep="n/a")

    def add_run(self, name, signals):
        folder = self.root.joinpath(*(part for part in name.split("_") if part[:4] in ("sub-", "ses-")), "func")
        folder.mkdir(parents=True, exist_ok=True)
        table = pd.DataFrame(self.rng.standard_normal((len(signals), 8)), columns=[*MOTION, "white_matter", "csf"])
        table["framewise_displacement"] = np.append(np.nan, self.rng.uniform(0, 0.2, len(signals) - 1))
        table.to_csv(folder / f"{name}_desc-confounds_timeseries.tsv", sep="\t", index=False, na_rep="n/a")
        values = signals.T[self.parcels - 1] + table["csf"].to_numpy()
        values = (500 + values + self.noise * self.rng.standard_normal(values.shape)) * (self.parcels > 0)[..., None]
        self.save(folder / f"{name}_space-{SPACE}_desc-preproc_bold.nii.gz", values.astype(np.float32))
        self.save(folder / f"{name}_space-{SPACE}_desc-brain_mask.nii.gz", (self.parcels > 0).astype(np.uint8))
        (folder / f"{name}_space-{SPACE}_desc-preproc_bold.json").write_text(json.dumps({"RepetitionTime": self.tr}))


def drop(paths):
    """As DataLad does: the names stay, as links that lead nowhere. Returns a function that fetches the content."""
    stored = {path: path.read_bytes() for path in paths}
    for path in stored:
        path.unlink()
        path.symlink_to(f".git/annex/objects/{path.name}")

    def fetch():
        for path, content in stored.items():
            path.unlink()
            path.write_bytes(content)

    return fetch


def read(path):
    return pd.read_csv(path, sep="\t", na_values="n/a", keep_default_na=False)


def only(root, pattern):
    (path,) = root.glob(pattern)
    return path


def contents(root):
    """Every result under OUTPUT, by path."""
    files = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
    return {str(path): (root / path).read_bytes() for path in files if path.parts[0] not in (".work", ".receipts")}


def assert_same_results(a, b, ignore=()):
    a, b = contents(a), contents(b)
    assert a.keys() == b.keys()
    assert [name for name in a if a[name] != b[name] and not any(part in name for part in ignore)] == []


def stamps(root, pattern):
    found = {path: path.stat().st_mtime_ns for path in root.glob(pattern)}
    assert found
    return found


def state_accuracy(output, planted):
    """The share of all kept windows in the state planted at their middle, under the best matching."""
    table = np.zeros((12, 12))
    for path, truth in zip(sorted(output.glob("sub-*/**/*_states.tsv")), planted, strict=True):
        found = read(path)["state"].to_numpy(float)
        middle = truth[(len(truth) - len(found) + 1) // 2 :][: len(found)]
        np.add.at(table, (found[~np.isnan(found)].astype(int), middle[~np.isnan(found)]), 1)
    return table[linear_sum_assignment(-table)].sum() / table.sum()


def plain_windows(signals, tr, window=44, sigma=6):
    """Weighted Pearson in float64, straight from its definition."""
    width, radius, n = round(window / tr), int(np.ceil(3 * (sigma / tr))), len(signals)
    gaussian = np.exp(-0.5 * (np.arange(-radius, radius + 1) / (sigma / tr)) ** 2) if sigma else np.ones(1)
    kept, edges, rows = ~np.isnan(signals[:, 0]), np.triu_indices(signals.shape[1], 1), []
    for first in range(n - width + 1):
        box = (np.arange(n) >= first) & (np.arange(n) < first + width)
        weights = np.convolve(box, gaussian)[radius : radius + n]
        if weights[kept].sum() < (0.8 - 1e-9) * weights.sum():
            rows.append(np.full(len(edges[0]), np.nan))
            continue
        covariance = np.cov(signals[kept].T, aweights=weights[kept], ddof=0)
        deviations = np.sqrt(np.diag(covariance))
        rows.append(np.arctanh((covariance / np.outer(deviations, deviations))[edges]))
    return np.array(rows)


def tree(root, names, tr=2):
    for name in names:
        if "." in os.path.basename(name):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(json.dumps({"RepetitionTime": tr}) * name.endswith(".json"))
    return root


def find(root, **settings):
    return find_study(Settings(input_dir=root, output_dir="/nowhere", **settings))


def run_files(name, spaces=(f"space-{SPACE}",)):
    folder = "/".join(part for part in name.split("_") if part[:4] in ("sub-", "ses-")) + "/func"
    endings = [f"{space}_desc-{what}.nii.gz" for space in spaces for what in ("preproc_bold", "brain_mask")]
    return [f"{folder}/{name}_{ending}" for ending in [*endings, "desc-confounds_timeseries.tsv"]]


def load_signals(root, pattern, **options):
    study = find(root, timeseries=pattern, **{"tr": 2} | options)
    assert [run.problem for run in study.runs if run.problem] == []
    return study, [read_ready(run, study.layout) for run in study.runs]
