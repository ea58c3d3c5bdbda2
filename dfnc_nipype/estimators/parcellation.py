"""The parcellation as a masker in nilearn's manner."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.atlases import load_atlas
from dfnc_nipype.io.extraction import clean_extraction, extract_means
from dfnc_nipype.io.images import label_image, maps_image
from dfnc_nipype.io.learning import learn_regions
from dfnc_nipype.io.runs import Run, Study, sample_order
from dfnc_nipype.io.scaffold import study_sample
from dfnc_nipype.settings import Settings


class HDBSCANParcellation(TransformerMixin, BaseEstimator):
    """An atlas whose labels are split by PCA and HDBSCAN, and the mean signals of its regions.

    Fit it to one person's runs for regions of their own, or to many people's for shared ones.
    Images are paths or nibabel images, NIfTI or CIFTI, in the atlas's space. As with nilearn's
    maskers, nothing is cleaned unless it is asked for.

    Parameters
    ----------
    atlas : str, path or image
        A built-in atlas's name, or labels.
    mask_img : path or image, optional
        On the runs' grid.
    n_components, min_region_size, cluster_selection, connected, min_coverage
        As the command's options.
    smoothing_fwhm : float, optional
        Millimetres; for learning only.
    t_r, high_pass, low_pass : float, optional
        Seconds and hertz.
    n_jobs : int
        Threads, over runs and over labels; -1 is one for each CPU. They do not change the result.

    Attributes
    ----------
    labels_img_ : image
        Regions from 1; 0 is none.
    regions_, labels_ : DataFrame
        A row for each region; and for each atlas label, with its outcome and silhouette.
    n_regions_ : int
    kept_share_ : float
        Share of the labelled voxels that belong to a region.
    dissimilarity_ : array, regions × regions
        One minus the correlation of their signals.
    """

    def __init__(
        self,
        atlas: Any = Settings.atlas,
        *,
        mask_img: Any = None,
        n_components: int = Settings.n_components,
        min_region_size: float = Settings.min_region_size,
        cluster_selection: str = Settings.cluster_selection,
        connected: bool = Settings.connected,
        min_coverage: float = Settings.min_coverage,
        smoothing_fwhm: float | None = None,
        t_r: float | None = None,
        high_pass: float | None = None,
        low_pass: float | None = None,
        n_jobs: int = 1,
        random_state: int = 0,
    ) -> None:
        self.atlas = atlas
        self.mask_img = mask_img
        self.n_components = n_components
        self.min_region_size = min_region_size
        self.cluster_selection = cluster_selection
        self.connected = connected
        self.min_coverage = min_coverage
        self.smoothing_fwhm = smoothing_fwhm
        self.t_r = t_r
        self.high_pass = high_pass
        self.low_pass = low_pass
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, imgs: Any, y: None = None, confounds: Any = None, sample_mask: Any = None) -> "HDBSCANParcellation":
        """Learn from one run, or from a seeded sample of a list of them.

        ``confounds`` is an array or DataFrame of regressors, and ``sample_mask`` the volumes to keep;
        for a list of runs, each is a list.
        """
        if not isinstance(imgs, list | tuple):
            imgs, confounds, sample_mask = [imgs], [confounds], [sample_mask]
        with self._on_disk(imgs, confounds, sample_mask) as (runs, folder):
            settings = self._settings(_as_file(self.atlas, folder, "atlas"))
            atlas = load_atlas(settings.atlas, None)
            sample = study_sample(Study(runs, sample_order(runs, self.random_state)), settings)
            self._regions = learn_regions(sample, atlas, settings, effective_n_jobs(self.n_jobs))
        regions = self._regions
        self.labels_img_ = label_image(regions.grid, regions.labels, regions.names)
        self.regions_, self.labels_, self.n_regions_ = regions.table, regions.label_table, len(regions.table)
        self.kept_share_, self.dissimilarity_ = regions.kept_share, regions.dissimilarity
        return self

    def transform(self, imgs: Any, confounds: Any = None, sample_mask: Any = None) -> Any:
        """Volumes × regions, or a list of them. Censored volumes and poorly covered regions are NaN."""
        check_is_fitted(self)
        if not isinstance(imgs, list | tuple):
            return self.transform([imgs], [confounds], [sample_mask])[0]
        settings, regions = self._settings(), self._regions

        def extract(run: Run) -> np.ndarray:
            return clean_extraction(extract_means(run, regions.grid, regions.labels, settings), self.min_coverage)

        n_threads = effective_n_jobs(self.n_jobs)
        with self._on_disk(imgs, confounds, sample_mask) as (runs, _), ThreadPoolExecutor(n_threads) as threads:
            return list(threads.map(extract, runs))

    def fit_transform(self, imgs: Any, y: None = None, confounds: Any = None, sample_mask: Any = None) -> Any:
        return self.fit(imgs, y, confounds, sample_mask).transform(imgs, confounds, sample_mask)

    def inverse_transform(self, signals: np.ndarray) -> Any:
        """An image in which each region's voxels carry its signal."""
        check_is_fitted(self)
        values = np.pad(np.atleast_2d(np.asarray(signals, np.float32)), ((0, 0), (1, 0)))[:, self._regions.labels]
        return maps_image(self._regions.grid, values, [str(volume) for volume in range(len(values))])

    def get_feature_names_out(self, input_features: None = None) -> np.ndarray:
        return np.array(self._regions.names, object)

    def _settings(self, atlas: str = Settings.atlas) -> Settings:
        if (self.high_pass or self.low_pass) and not self.t_r:
            raise InputError("Filtering needs t_r, the repetition time in seconds.")
        shared = ("n_components", "min_region_size", "cluster_selection", "connected", "min_coverage")
        return Settings(
            output_dir=os.devnull, atlas=atlas, smoothing=self.smoothing_fwhm, random_seed=self.random_state,
            high_pass=self.high_pass or 0, low_pass=self.low_pass or 0, min_time=0, denoise="none",
            **{name: getattr(self, name) for name in shared},
        )  # fmt: skip

    @contextmanager
    def _on_disk(self, imgs: Sequence[Any], confounds: Any, sample_masks: Any) -> Iterator[tuple[list[Run], str]]:
        """The runs as files, which is how they are streamed."""
        with TemporaryDirectory() as folder, threadpool_limits(1):
            mask = None if self.mask_img is None else _as_file(self.mask_img, folder, "mask")
            absent = [None] * len(imgs)
            runs: list[Run] = []
            for img, own, kept in zip(imgs, confounds or absent, sample_masks or absent, strict=True):
                name = str(len(runs))
                run = Run(_as_file(img, folder, name), {"sub": name}, self.t_r or 1.0, mask=mask)
                runs.append(replace(run, regressors=_regressors(own), sample_mask=kept))
            yield runs, folder


def _as_file(image: Any, folder: str, name: str) -> str:
    if isinstance(image, str | os.PathLike):
        return os.fspath(image)
    # A new image: saving the caller's would rename it, and round its values to the type in its header.
    values = np.asarray(image.dataobj)
    values = values.astype(np.result_type(values, np.float32), copy=False)
    own = (
        nib.Cifti2Image(values, image.header)
        if isinstance(image, nib.Cifti2Image)
        else nib.Nifti1Image(values, image.affine)
    )
    own.to_filename(path := os.path.join(folder, f"{name}.nii"))
    return path


def _regressors(confounds: Any) -> np.ndarray | None:
    return None if confounds is None else pd.DataFrame(confounds).to_numpy(float, copy=True)
