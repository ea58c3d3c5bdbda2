"""From the input files to each run's cleaned signals and windows."""

from dataclasses import dataclass, field
from functools import cached_property

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import signal
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, silhouette_score

from tests.audit.ledger import compare
from tests.studies import MOTION, SPACE, plain_windows, read

CLEANING = {"denoise": "24p+wmcsf", "fd_thresh": 0.5, "spike_thresh": 5, "dummy_scans": None, "min_time": 120}
CLEANING |= {"high_pass": 1 / 44, "low_pass": 0.15}


@dataclass
class Run:
    """One run as the test made it. Its stretch of kept volumes has a length whose transform is fast."""

    columns: dict
    prefix: str
    tr: float
    motion: np.ndarray  # NaN where it is not known
    kept: np.ndarray
    confounds: np.ndarray
    raw: np.ndarray = field(default=None)
    patches: np.ndarray = field(default=None)  # in which spikes are sought, if not in ``raw``

    def clean(self, values):
        times = np.flatnonzero(self.kept)
        span, sos = (
            np.arange(times[0], times[-1] + 1),
            signal.butter(5, [1 / 44, 0.15], "band", fs=1 / self.tr, output="sos"),
        )

        def filtered(columns):
            columns = residuals(columns[times], times[:, None])
            filled = np.array([np.interp(span, times, column) for column in columns.T]).T
            mirrored = np.pad(filled, ((3000, 3000), (0, 0)), "symmetric")
            return signal.sosfiltfilt(sos, mirrored, axis=0)[3000 + times - times[0]]

        result = np.full(values.shape, np.nan)
        regressors = filtered(self.confounds) if self.confounds.size else np.empty((len(times), 0))
        result[times] = residuals(filtered(values), regressors)
        return result

    @cached_property
    def signals(self):
        return self.clean(self.raw)

    @cached_property
    def windows(self):
        return plain_windows(self.signals, self.tr)

    @cached_property
    def suspect(self):
        """Whether each volume is kept, and stands out by over 3."""
        values = (self.raw if self.patches is None else self.patches)[self.kept]
        blocks = np.array_split(values, len(values) // round(60 / self.tr))
        quartiles = np.array([np.quantile(block, [0.25, 0.5, 0.75], axis=0, method="nearest") for block in blocks])
        spreads = (quartiles[:, 2] - quartiles[:, 0]) / 1.349
        spreads = np.maximum(spreads, spreads.mean(axis=0))
        z = np.vstack([(block - quartiles[i, 1]) / spreads[i] for i, block in enumerate(blocks)])
        return np.isin(range(len(self.kept)), np.flatnonzero(self.kept)[(z**2).mean(axis=1) > 9])

    @property
    def width(self):
        return round(44 / self.tr)

    @property
    def sidecar(self):
        filters = {"High-pass filter": {"cutoff (Hz)": 1 / 44}, "Low-pass filter": {"cutoff (Hz)": 0.15}}
        rates = {"RepetitionTime": self.tr, "SamplingFrequency": 1 / self.tr}
        return rates | {"Cleaning": CLEANING, "SoftwareFilters": filters}


def residuals(values, regressors):
    design = np.column_stack([np.ones(len(values)), regressors])
    return values - design @ np.linalg.lstsq(design, values)[0]


def image_run(study, person, n_dummies=0):
    table = read(study.confounds(person))
    terms = table[MOTION].join(table[MOTION].diff().bfill().add_suffix("_change"))
    motion = table["framewise_displacement"].to_numpy(copy=True)
    motion[:n_dummies] = np.nan
    return Run(
        {"participant_id": f"sub-{person:02d}", "task": "rest"},
        f"sub-{person:02d}/func/sub-{person:02d}_task-rest_space-{SPACE}",
        study.tr,
        motion,
        ~(motion > 0.5) & (np.arange(len(table)) >= n_dummies),
        np.hstack([terms, terms**2, table[["white_matter", "csf"]]]),
    )


def check_motion(ledger, run):
    ledger.table(f"{run.prefix}_motion", {"framewise_displacement": run.motion})


def check_ready_signals(ledger, runs, names):
    for run in runs:
        with_constant = np.column_stack([run.signals, np.full(len(run.kept), np.nan)])
        ledger.array(f"{run.prefix}_desc-clean_timeseries.npy", with_constant, 1e-5)
        ledger.json(f"{run.prefix}_desc-clean_timeseries.json", run.sidecar | {"Columns": names})
        check_motion(ledger, run)


def check_regions(ledger, study, runs, people):
    """The regions against the planted parcels, and all that is said of them. Returns the table of nodes."""
    prefix = f"tpl-{SPACE}/anat/tpl-{SPACE}_atlas-inatlas_seg-hdbscan"
    image = nib.load(ledger.path(f"{prefix}_dseg.nii.gz"))
    found = np.asarray(image.dataobj)
    assert adjusted_rand_score(study.parcels[found > 0], found[found > 0]) == 1
    np.testing.assert_array_equal(image.affine, study.affine)
    data = [nib.load(study.path(person)).get_fdata() for person in people]
    inside = study.labels > 0
    voxels = [run.clean(values[inside].T)[run.kept] for run, values in zip(runs, data, strict=True)]
    voxels = np.vstack([one / one.std(axis=0) for one in voxels]).T

    regions, labels = [], []
    for label in np.unique(study.labels[inside]).tolist():
        own = found[study.labels == label]
        indices = np.unique(own[own > 0]).tolist()
        outcome = "split" if len(indices) > 1 else "whole: no structure"
        scores = PCA(8, svd_solver="full").fit_transform(voxels[study.labels[inside] == label])
        silhouette = silhouette_score(scores[own > 0], own[own > 0]) if len(indices) > 1 else np.nan
        labels.append({"index": label, "name": f"label_{label}", "coverage": 1, "outcome": outcome})
        labels[-1] |= {"n_regions": len(indices), "silhouette": silhouette, "kept_share": (own > 0).mean()}
        planted = 1 if len(indices) > 1 else np.nan  # either half of the people finds the planted parcels
        labels[-1] |= {"split_half_shared": planted, "split_half_rand": planted}
        for number, index in enumerate(indices, 1):
            centre = nib.affines.apply_affine(study.affine, np.argwhere(found == index).mean(axis=0))
            regions.append({"index": index, "name": f"label_{label}" + (f"_{number}" if len(indices) > 1 else "")})
            regions[-1] |= {"parent": f"label_{label}", "parent_index": label, "outcome": outcome}
            regions[-1] |= {"volume": 27 * (found == index).sum(), **dict(zip("xyz", centre.round(1), strict=True))}
    about = {
        "NumberOfRegions": 10,
        "KeptShare": (found > 0).sum() / inside.sum(),
        "Warnings": [],
        "SkullStripped": True,
    }
    about["LearntFrom"] = [f"sub-{person:02d}_task-rest" for person in people]
    about["Cleaning"] = [{"denoise": "24p+wmcsf", "high_pass": 1 / 44, "low_pass": 0.15, "n_runs": len(runs)}]
    ledger.table(f"{prefix}_dseg", regions, about)
    ledger.table(f"{prefix}_labels", labels, silhouette=0.02, split_half_shared=0.02)
    ledger.json("atlas-inatlas_description.json", {"Name": "inatlas", "License": "That of the source atlas"})

    names = [region["name"] for region in regions]
    apart = 1 - np.corrcoef([voxels[found[inside] == index].sum(axis=0) for index in range(1, 11)])
    ledger.table(
        f"{prefix}_stat-dissimilarity_relmat", {"name": names, **dict(zip(names, apart, strict=True))}, atol=1e-3
    )
    for run, values in zip(runs, data, strict=True):
        run.raw = np.array([values[found == index].mean(axis=0) for index in range(1, 11)]).T
        check_table_of_signals(ledger, run, "atlas-inatlas_seg-hdbscan_stat-mean", names, 1e-5)
    return pd.DataFrame(regions).drop(columns=["parent_index", "outcome", "volume"])


def check_components(ledger, study, runs, people):
    """ICA's maps against the planted parcels, and its time courses as the regression of the image on those maps."""
    names, inside = [f"component_{number}" for number in range(1, 11)], study.parcels > 0
    for run, person in zip(runs, people, strict=True):
        maps = nib.load(ledger.path(f"{run.prefix}_desc-ica_components.nii.gz")).get_fdata()
        assert not maps[~inside].any()
        compare(maps[inside].std(axis=0), np.ones(10), 1e-3, "the maps' spread")
        assert (maps[inside].argmax(axis=1) + 1 == study.parcels[inside]).mean() > 0.99
        values = nib.load(study.path(person)).get_fdata()[inside]
        run.raw = (values - values.mean(axis=0)).T @ maps[inside] / inside.sum()
        as_stored = nib.load(study.path(person)).get_fdata().T[:, inside.T]
        stretches = np.split(as_stored, np.arange(1, 100) * inside.sum() // 100, axis=1)
        run.patches = np.transpose([stretch.mean(axis=1) for stretch in stretches])
        check_table_of_signals(ledger, run, "desc-ica", names, 1e-3)
    peaks = [np.argwhere(parcel == study.parcels.T)[0][::-1] for parcel in range(1, 11)]
    places = pd.DataFrame(nib.affines.apply_affine(study.affine, peaks), columns=list("xyz"))
    return places.assign(index=range(1, 11), name=names)


def check_table_of_signals(ledger, run, tag, names, atol):
    raw = np.where(run.kept[:, None], run.raw, np.nan) if tag == "desc-ica" else run.raw  # ICA sees no censored volume
    ledger.array(f"{run.prefix}_{tag}_rawsignals.npy", raw, atol)
    ledger.json(f"{run.prefix}_{tag}_rawsignals.json", {"RepetitionTime": run.tr, "Columns": names})
    about = run.sidecar | {"Coverage": dict.fromkeys(names, 1)}
    ledger.table(f"{run.prefix}_{tag}_timeseries", pd.DataFrame(run.signals, columns=names), about, atol)
    check_motion(ledger, run)


def check_windows(ledger, runs):
    for run in runs:
        ledger.array(f"{run.prefix}_windows.npy", run.windows, 1e-4)
        timing = {"StartTime": 0, "RepetitionTime": run.tr, "Duration": run.width * run.tr}
        ledger.json(f"{run.prefix}_windows.json", {"Features": "edges", "Units": "Fisher z"} | timing)
