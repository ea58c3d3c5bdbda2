"""The parcellation as a masker in nilearn's manner."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from dfnc_nipype.core.edges import real_array
from dfnc_nipype.errors import InputError, reworded
from dfnc_nipype.ingestion.runs import Run, sample_order
from dfnc_nipype.io.cells import is_missing, is_number, to_numbers
from dfnc_nipype.io.files import require_file
from dfnc_nipype.io.images import maps_image
from dfnc_nipype.io.tables import read_rows
from dfnc_nipype.regions.atlases import load_atlas
from dfnc_nipype.regions.learning import learn_regions
from dfnc_nipype.regions.options import RegionOptions
from dfnc_nipype.regions.scaffold import build_scaffold, require_sample
from dfnc_nipype.settings import Settings
from dfnc_nipype.signals.extraction import RegionMeans
from dfnc_nipype.signals.options import CleaningOptions
from dfnc_nipype.signals.runs import clean_run

# The command's options and remedies, where the masker has others.
_OWN_WORDS = {
    "--smoothing:": "smoothing_fwhm:",
    "--smoothing 0": "smoothing_fwhm=None",
    "--random-seed": "--random-state",
    "--tr:": "t_r:",
    "Lengthen --window or lower": "Lower",
    " By default the high-pass is 1 / window, with the window in seconds.": "",
    "Choose a smaller --denoise strategy": "Give fewer confounds",
    "Repair the table, or change --denoise": "Repair the confounds",
    ", against a --min-time of 0 s. Lower it, or raise --fd-thresh or --spike-thresh": ". Check sample_mask",
    ", against a --min-time of 0 s. Check the TR, or lower that": "",
    " For component maps, use --regions ica --template.": "",
    "Change --atlas or --space": "Change --atlas",
}


class HDBSCANParcellation(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """An atlas whose labels are split by PCA and HDBSCAN, and the mean signals of its regions.

    Fit it to one person's runs for regions of their own, or to many people's for shared ones.
    Images are paths or nibabel images, NIfTI or CIFTI, in the atlas's space. A surface is the path of
    its left GIFTI file, with the right beside it, or nilearn's ``SurfaceImage``; the images that are made
    of it are CIFTI. As with nilearn's maskers, nothing is cleaned unless it is asked for.

    Parameters
    ----------
    atlas : str, path or image, default="talairach"
        A built-in atlas's name, or labels. One of Schaefer's is downloaded, unless nilearn's cache has it.
    mask_img : path or image, optional
        On the runs' grid.
    n_components : int, default=8
        The principal components that HDBSCAN sees.
    min_region_size : float, default=400.0
        HDBSCAN's smallest cluster, in cubic millimetres.
    cluster_selection : {"distinct", "leaf", "eom"}, default="distinct"
        Leaves with distinct signals, all leaves, or the paper's excess of mass.
    connected : bool, default=True
        Make each region one connected piece.
    min_coverage : float, default=0.5
        The least share of a label, or of a region, that must lie in the mask.
    smoothing_fwhm : float, optional
        Millimetres; for learning only.
    t_r : float, optional
        Seconds between volumes, which the filters need.
    high_pass, low_pass : float, optional
        Hertz.
    n_jobs : int, default=1
        Threads, over runs and over labels; -1 is one for each CPU. They do not change the result.
    random_state : int, default=0
        Seeds the sample, if there are over 20 runs.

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

    Examples
    --------
    >>> import nibabel as nib
    >>> import numpy as np
    >>> from dfnc_nipype import HDBSCANParcellation
    >>> rng, affine = np.random.default_rng(0), np.diag([3, 3, 3, 1])
    >>> halves = np.indices((8, 4, 4))[0] // 4
    >>> run = nib.Nifti1Image(rng.normal(size=(2, 100))[halves] + rng.normal(size=(8, 4, 4, 100)), affine)
    >>> one_label = nib.Nifti1Image(np.ones((8, 4, 4)), affine)
    >>> HDBSCANParcellation(one_label).fit_transform(run).shape
    (100, 2)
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
        """Learn the regions from one run, or from a seeded sample of up to 20.

        Parameters
        ----------
        imgs : path or image, or a list of them
            The runs.
        y : None
            Ignored.
        confounds : array, DataFrame or path, optional
            Volumes × regressors; all columns are used. For a list of runs, a list.
        sample_mask : array-like, optional
            The volumes to keep. For a list of runs, a list.

        Returns
        -------
        self : HDBSCANParcellation
        """
        if _is_one(imgs):
            imgs, confounds, sample_mask = [imgs], [confounds], [sample_mask]
        with self._on_disk(imgs, confounds, sample_mask) as (runs, folder):
            settings = self._settings(_as_file(self.atlas, folder, "atlas"))
            options = replace(settings.options(RegionOptions), cleaning=settings.options(CleaningOptions))
            atlas, sample = (
                load_atlas(options.atlas, None),
                require_sample(sample_order(runs, options.random_seed), options),
            )
            scaffold = build_scaffold(sample, atlas, options)
            self._regions = learn_regions(scaffold, sample, options, effective_n_jobs(self.n_jobs))
        regions = self._regions
        self.labels_img_ = regions.image
        self.regions_, self.labels_, self.n_regions_ = regions.table, regions.label_table, len(regions.table)
        self.kept_share_, self.dissimilarity_ = regions.kept_share, regions.dissimilarity
        return self

    def transform(self, imgs: Any, confounds: Any = None, sample_mask: Any = None) -> Any:
        """The mean signal of each region.

        Parameters
        ----------
        imgs : path or image, or a list of them
            The runs.
        confounds : array, DataFrame or path, optional
            Volumes × regressors; all columns are used. For a list of runs, a list.
        sample_mask : array-like, optional
            The volumes to keep. For a list of runs, a list.

        Returns
        -------
        signals : ndarray of shape (n_volumes, n_regions), or a list of them
            Censored volumes and poorly covered regions are NaN.
        """
        check_is_fitted(self)
        if _is_one(imgs):
            return self.transform([imgs], [confounds], [sample_mask])[0]
        options, regions = self._settings().options(CleaningOptions), self._regions
        means = RegionMeans(regions.grid, regions.labels, regions.names)
        as_table = getattr(self, "_sklearn_output_config", get_config())["transform_output"] == "pandas"

        def extract(run: Run) -> Any:
            signals = clean_run(run, means.extract(run, options), options, self.min_coverage).values
            return pd.DataFrame(signals, columns=regions.names) if as_table else signals

        n_threads = effective_n_jobs(self.n_jobs)
        with self._on_disk(imgs, confounds, sample_mask) as (runs, _), ThreadPoolExecutor(n_threads) as threads:
            return list(threads.map(extract, runs))

    def fit_transform(self, imgs: Any, y: None = None, confounds: Any = None, sample_mask: Any = None) -> Any:
        """Learn the regions, and give their mean signals in the same runs.

        Parameters
        ----------
        imgs : path or image, or a list of them
            The runs.
        y : None
            Ignored.
        confounds : array, DataFrame or path, optional
            Volumes × regressors; all columns are used. For a list of runs, a list.
        sample_mask : array-like, optional
            The volumes to keep. For a list of runs, a list.

        Returns
        -------
        signals : ndarray of shape (n_volumes, n_regions), or a list of them
            Censored volumes and poorly covered regions are NaN.
        """
        if not _is_one(imgs):  # generators can be read only once
            imgs, confounds, sample_mask = (
                list(values) if isinstance(values, Iterator) else values for values in (imgs, confounds, sample_mask)
            )
        return self.fit(imgs, y, confounds, sample_mask).transform(imgs, confounds, sample_mask)

    def set_output(self, *, transform: str | None = None) -> "HDBSCANParcellation":
        """With ``"pandas"``, each run's signals are a DataFrame under the regions' names."""
        if transform not in (None, "default", "pandas"):
            raise InputError(f'transform must be "default" or "pandas", not {transform!r}.')
        if transform:
            self._sklearn_output_config = {"transform_output": transform}  # which ``clone`` copies
        return self

    def inverse_transform(self, signals: np.ndarray) -> Any:
        """An image in which each region's voxels carry its signal.

        Parameters
        ----------
        signals : array of shape (n_volumes, n_regions)

        Returns
        -------
        image : nibabel image
        """
        check_is_fitted(self)
        signals = np.atleast_2d(np.asarray(signals, np.float32))
        if signals.shape[1:] != (self.n_regions_,):
            raise InputError(f"signals must be volumes × {self.n_regions_} regions, not {signals.shape}.")
        values = np.pad(signals, ((0, 0), (1, 0)))[:, self._regions.labels]
        return maps_image(self._regions.grid, values, [str(volume) for volume in range(len(values))])

    def get_feature_names_out(self, input_features: None = None) -> np.ndarray:
        """The regions' names, in the order of the signals' columns."""
        check_is_fitted(self)
        return np.array(self._regions.names, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False  # it takes images
        return tags

    def _settings(self, atlas: str = Settings.atlas) -> Settings:
        if (self.high_pass or self.low_pass) and not self.t_r:
            raise InputError("Filtering needs t_r, the repetition time in seconds.")
        shared = ("n_components", "min_region_size", "cluster_selection", "connected", "min_coverage")
        with reworded(_OWN_WORDS):
            return Settings(
                output_dir=os.devnull, atlas=atlas, smoothing=self.smoothing_fwhm, random_seed=self.random_state,
                high_pass=self.high_pass or 0, low_pass=self.low_pass or 0, min_time=0, denoise="none",
                tr=self.t_r, spike_thresh=0,
                **{name: getattr(self, name) for name in shared},
            )  # fmt: skip

    @contextmanager
    def _on_disk(self, imgs: Iterable[Any], confounds: Any, sample_masks: Any) -> Iterator[tuple[list[Run], str]]:
        """The runs as files, which is how they are streamed."""
        if not (imgs := list(imgs)):
            raise InputError("imgs holds no run.")
        confounds, sample_masks = _per_run(confounds, imgs, "confounds"), _per_run(sample_masks, imgs, "sample_mask")
        with TemporaryDirectory() as folder, threadpool_limits(1), reworded(_OWN_WORDS):
            mask = None if self.mask_img is None else _as_file(self.mask_img, folder, "mask")
            runs: list[Run] = []
            for img, own, kept in zip(imgs, confounds, sample_masks, strict=True):
                name = str(len(runs))
                require_file(path := _as_file(img, folder, name))
                run = Run(path, {"sub": name}, self.t_r or 1.0, mask=mask)
                runs.append(replace(run, regressors=_regressors(own), sample_mask=kept))
            yield runs, folder


def _is_one(imgs: Any) -> bool:
    return isinstance(imgs, str | os.PathLike) or not isinstance(imgs, Iterable)


def _per_run(values: Any, imgs: list[Any], name: str) -> list[Any]:
    if values is None:
        return [None] * len(imgs)
    items = list(values) if isinstance(values, list | tuple | Iterator) else []
    if len(items) != len(imgs):
        raise InputError(f"For a list of {len(imgs)} runs, {name} must be a list with an item for each.")
    return items


def _as_file(image: Any, folder: str, name: str) -> str:
    if isinstance(image, str | os.PathLike):
        return os.fspath(image)
    if parts := getattr(getattr(image, "data", None), "parts", None):  # nilearn's SurfaceImage
        if parts.keys() != {"left", "right"}:
            raise InputError(f"A SurfaceImage needs both hemispheres, and this has only the {', '.join(parts)}.")
        for side, values in parts.items():
            maps = np.asarray(values, np.float32).reshape(len(values), -1).T
            arrays = [nib.gifti.GiftiDataArray(one, encoding="B64BIN") for one in maps]
            nib.GiftiImage(darrays=arrays).to_filename(os.path.join(folder, f"{name}.{side}.gii"))
        return os.path.join(folder, f"{name}.left.gii")
    if isinstance(image, nib.GiftiImage):
        raise InputError("A GiftiImage is one hemisphere. Give the left file's path, or nilearn's SurfaceImage.")
    if not hasattr(image, "dataobj"):
        raise InputError(f"Expected the path of an image, or a nibabel image, not {type(image).__name__}.")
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
    if confounds is None:
        return None
    if isinstance(confounds, str | os.PathLike):
        cells, lines, _ = read_rows(confounds)
        first = 0 if all(is_number(cell) or is_missing(cell) for cell in cells[0]) else 1  # below any header
        return to_numbers(cells[first:], confounds, lines[first:])
    values = real_array(confounds, "confounds", np.float64)
    return values.reshape(len(values), -1).copy()
