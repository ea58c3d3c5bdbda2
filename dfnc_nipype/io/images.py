"""Reading NIfTI and CIFTI images, a volume at a time, and writing them."""

import os
from collections.abc import Generator, Iterator
from functools import lru_cache
from math import prod
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.cifti2 import BrainModelAxis, LabelAxis, ScalarAxis

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.files import StrPath, reading, write_bytes
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.io.identity import signature

MAX_VOXELS = 100_000_000
MAX_VOLUMES = 30_000
_MAX_GZIP_RATIO = 1100  # deflate cannot pack more tightly
_CIFTI_BLOCK = 400
_CIFTI_ENDINGS = ("tseries.nii", ".dlabel.nii", ".dscalar.nii")


def open_image(path: StrPath) -> Any:
    """An image whose header is plausible. No data are read."""
    cached = _open_cifti if str(path).endswith(_CIFTI_ENDINGS) else _open_volume
    return cached(os.fspath(path), str(signature(path)))


def _open_image(path: str, _signature: str) -> Any:
    with reading(path, "an image", "It may be damaged or not fetched: copy it again."):
        image: Any = nib.load(path, mmap=False)
    shape = tuple(map(int, image.shape))
    n_voxels, n_volumes = (
        (shape[1], shape[0]) if isinstance(image, nib.Cifti2Image) else (prod(shape[:3]), prod(shape[3:]))
    )
    if min(shape) < 1 or n_voxels > MAX_VOXELS or n_volumes > MAX_VOLUMES:
        raise InputError(
            f"{path}: its header claims a size of {shape}, outside the limits of {MAX_VOXELS:,} voxels and "
            f"{MAX_VOLUMES:,} volumes. The header may be damaged: make the file again."
        )
    if image.get_data_dtype().kind not in "iuf":
        raise InputError(f"{path}: holds {image.get_data_dtype()} values, not real numbers. Use the magnitude image.")
    room = os.path.getsize(image.dataobj.file_like) * (_MAX_GZIP_RATIO if str(path).endswith((".gz", ".mgz")) else 1)
    if prod(shape) * image.get_data_dtype().itemsize > room:
        raise InputError(f"{path}: truncated, for its header claims a size of {shape}. Copy or make it again.")
    return image


# Room for the sample's runs and masks. A CIFTI header is large, and takes a quarter of a second to parse.
_open_volume, _open_cifti = lru_cache(maxsize=64)(_open_image), lru_cache(maxsize=24)(_open_image)


def read_maps(path: StrPath) -> tuple[Grid, np.ndarray]:
    """A whole image that is not a time series, as maps × voxels."""
    image = open_image(path)
    if prod(image.shape) > 20 * MAX_VOXELS or (len(image.shape) < 3 and not isinstance(image, nib.Cifti2Image)):
        raise InputError(f"{path}: an image of shape {image.shape} is no mask, atlas or template. Check the path.")
    grid = Grid.of(image)
    with reading(path, "an image"):
        values = np.asarray(image.dataobj)
    return grid, values.reshape(grid.size, -1, order="F").T if grid.is_volume else values


@lru_cache(maxsize=24)  # those of the sample are needed several times
def _read_mask(path: str, _signature: str) -> tuple[Grid, np.ndarray]:
    grid, maps = read_maps(path)
    return grid, np.packbits(maps > 0, axis=1)


class Series:
    """A BOLD run on disk."""

    def __init__(self, path: StrPath) -> None:
        self.path, self._image = path, open_image(path)
        shape = self._image.shape
        cifti = isinstance(self._image, nib.Cifti2Image)
        if not cifti and (len(shape) != 4 or shape[3] < 2):
            raise InputError(
                f"{path}: a {len(shape)}D image of shape {shape}, not a 4D time series. Give the whole BOLD run."
            )
        self.grid = Grid.of(self._image)
        self.n_volumes = int(shape[0] if cifti else shape[3])

    @property
    def header_tr(self) -> float:
        if not self.grid.is_volume:
            return float(getattr(self._image.header.get_axis(0), "step", 0))
        header = self._image.header
        return float(header.get_zooms()[3]) / {"msec": 1e3, "usec": 1e6}.get(header.get_xyzt_units()[1], 1)

    def mask(self, path: StrPath | None) -> np.ndarray:
        """A brain mask on this grid. Without a file, every voxel."""
        if path is None:
            return np.ones(self.grid.size, bool)
        grid, bits = _read_mask(os.fspath(path), str(signature(path)))
        if not grid.matches(self.grid) or len(bits) > 1:
            raise InputError(
                f"{path}: the mask's grid (shape {grid.shape}, and its affine) is not that of the BOLD image"
                f" {os.path.basename(self.path)} (shape {self.grid.shape}). Use the mask made for that space and"
                " resolution."
            )
        if not bits.any():
            raise InputError(f"{path}: the brain mask is empty. Make it again.")
        return np.unpackbits(bits[0], count=grid.size).view(bool)

    def volumes(self, wanted: np.ndarray, voxels: np.ndarray, fwhm: float = 0.0) -> Generator[np.ndarray, None, None]:
        """Some voxels of the wanted volumes, as float64. Other volumes are never looked at."""
        proxy = self._image.dataobj
        slope, intercept = (float(proxy.slope), float(proxy.inter)) if self.grid.is_volume else (1.0, 0.0)
        with reading(self.path, "an image", "It is truncated or damaged: copy or make it again."):
            for index, volume in enumerate(self.stored_volumes() if self.grid.is_volume else self._cifti_rows()):
                if wanted[index]:
                    values = self.grid.smooth(volume, fwhm).take(voxels).astype(np.float64)
                    yield values if (slope, intercept) == (1, 0) else values * slope + intercept

    def stored_volumes(self) -> Iterator[np.ndarray]:
        """Each volume of a NIfTI file, unscaled."""
        dtype = self._image.dataobj.dtype
        n_bytes = self.grid.size * dtype.itemsize
        with (igzip.open if str(self.path).endswith(".gz") else open)(self.path, "rb") as stream:
            stream.read(self._image.dataobj.offset)
            for index in range(self.n_volumes):
                if len(content := stream.read(n_bytes)) < n_bytes:
                    raise EOFError(f"it ends in volume {index + 1} of {self.n_volumes}")
                yield np.frombuffer(content, dtype)
            stream.read(1)  # reaching the end checks gzip's checksum

    def _cifti_rows(self) -> Iterator[np.ndarray]:
        # Time runs fastest on disk, so each block of volumes takes a pass over the file.
        block = np.empty((min(self.n_volumes, _CIFTI_BLOCK), self.grid.size), np.float32)
        for first in range(0, self.n_volumes, _CIFTI_BLOCK):
            rows = block[: self.n_volumes - first]
            for start in range(0, self.grid.size, 512):
                rows[:, start : start + 512] = self._image.dataobj[:, start : start + 512][first : first + len(rows)]
            yield from rows


def label_image(grid: Grid, labels: np.ndarray, names: list[str]) -> Any:
    """Regions numbered from 1, as an image."""
    if grid.is_volume:
        return _volume(grid, labels.astype(np.int16))
    colours = np.random.default_rng(0).random((len(names), 3)).tolist()
    table = {0: ("???", (0, 0, 0, 0))} | {i: (name, (*colours[i - 1], 1)) for i, name in enumerate(names, 1)}
    return _cifti(labels[None], LabelAxis(["regions"], [table]), grid, "ConnDenseLabel")


def maps_image(grid: Grid, maps: np.ndarray, names: list[str]) -> Any:
    return _volume(grid, maps) if grid.is_volume else _cifti(maps, ScalarAxis(names), grid, "ConnDenseScalar")


def write_image(path: str, image: Any) -> str:
    content = image.to_bytes()
    return write_bytes(path, igzip.compress(content, mtime=0) if path.endswith(".gz") else content)


def _volume(grid: Grid, values: np.ndarray) -> Any:
    image = nib.Nifti1Image(grid.unflatten(values), grid.affine)
    image.header.set_xyzt_units("mm")
    return image


def _cifti(values: np.ndarray, axis: Any, grid: Grid, intent: str) -> Any:
    image = nib.Cifti2Image(values.astype(np.float32), (axis, BrainModelAxis.from_index_mapping(grid.brain_models)))
    image.nifti_header.set_intent(intent)
    return image
