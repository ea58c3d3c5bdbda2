"""Reading images, a volume at a time, and writing them. A pair of hemispheres is read as CIFTI is, and written so."""

import os
from collections.abc import Generator, Iterator
from functools import lru_cache
from math import prod
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.arrayproxy import ArrayProxy
from nibabel.cifti2 import BrainModelAxis, LabelAxis, ScalarAxis
from nibabel.openers import ImageOpener

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.files import StrPath, reading, require_file, write_bytes
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.io.hemispheres import hemispheres, is_hemisphere, is_right, partner_file
from dfnc_nipype.io.identity import signature
from dfnc_nipype.io.spaces import CIFTI, form_of
from dfnc_nipype.io.surfaces import surface_maps, surface_shape

MAX_VOXELS = 100_000_000
MAX_VOLUMES = 30_000
_MAX_GZIP_RATIO = 1100  # deflate cannot pack more tightly
_CIFTI_BLOCK = 400
_GZIPPED = (".gz", ".mgz")


def open_image(path: StrPath) -> Any:
    """An image whose header is plausible. No data are read."""
    cached = _open_cifti if form_of(path) == CIFTI else _open_volume
    return cached(os.fspath(path), _state(path))


def _state(path: StrPath) -> str:
    return f"{signature(path)} {signature(partner_file(path))}"


def _open_image(path: str, _signature: str) -> Any:
    with reading(path, "an image", "It may be damaged or not fetched: copy it again."):
        if partner := partner_file(path):
            require_file(partner)
        image: Any = nib.load(path, mmap=False)
    if type(getattr(image, "dataobj", None)) is not ArrayProxy and not isinstance(image, nib.Cifti2Image):
        raise InputError(f"{path}: its format ({type(image).__name__}) is not read. Convert it to NIfTI.")
    shape = tuple(map(int, image.shape))
    n_voxels, n_volumes = (
        (shape[1], shape[0]) if isinstance(image, nib.Cifti2Image) else (prod(shape[:3]), prod(shape[3:]))
    )
    _check_size(path, shape, n_voxels, n_volumes)
    if image.get_data_dtype().kind not in "iuf":
        raise InputError(f"{path}: holds {image.get_data_dtype()} values, not real numbers. Use the magnitude image.")
    stored = _data_file(image)
    room = os.path.getsize(stored) * (_MAX_GZIP_RATIO if stored.endswith(_GZIPPED) else 1)
    if prod(shape) * image.get_data_dtype().itemsize > room and not stored.endswith((".bz2", ".zst")):
        raise InputError(f"{path}: truncated, for its header claims a size of {shape}. Copy or make it again.")
    return image


def _data_file(image: Any) -> str:
    return image.file_map["image"].filename


def _check_size(path: str, shape: tuple[int, ...], n_voxels: int, n_volumes: int) -> None:
    if min(shape) < 1 or n_voxels > MAX_VOXELS or n_volumes > MAX_VOLUMES:
        raise InputError(
            f"{path}: its header claims a size of {shape}, outside the limits of {MAX_VOXELS:,} voxels and "
            f"{MAX_VOLUMES:,} volumes. The header may be damaged: make the file again."
        )


def _open_hemispheres(path: StrPath) -> tuple[Grid, int]:
    """Their grid, and the number of maps or volumes."""
    require_file(path)
    files = hemispheres(path)
    if absent := [file for file in files if not os.path.lexists(file)]:
        raise InputError(f"{absent[0]}: file not found. Put this hemisphere beside {os.path.basename(path)}.")
    left, right = shapes = list(map(surface_shape, files))
    for file, shape in zip(files, shapes, strict=True):
        _check_size(file, shape, shape[1], shape[0])
        if shape[1] > os.path.getsize(file) * (_MAX_GZIP_RATIO if file.endswith(".gii") else 1):
            raise InputError(f"{file}: truncated, for its header claims {shape[1]:,} vertices. Copy or make it again.")
    if left[0] != right[0]:
        raise InputError(
            f"{files[0]}: has {left[0]} volumes, and the right hemisphere {right[0]}. Copy or make both again."
        )
    return Grid.of_hemispheres(left[1], right[1]), left[0]


def _hemisphere_rows(path: StrPath) -> Iterator[np.ndarray]:
    return map(np.concatenate, zip(*map(surface_maps, hemispheres(path)), strict=True))


# Room for the sample's runs and masks. A CIFTI header is large, and takes a quarter of a second to parse.
_open_volume, _open_cifti = lru_cache(maxsize=64)(_open_image), lru_cache(maxsize=24)(_open_image)


def read_grid(path: StrPath) -> Grid:
    return _open_hemispheres(path)[0] if is_hemisphere(path) else Grid.of(open_image(path))


def read_maps(path: StrPath) -> tuple[Grid, np.ndarray]:
    """A whole image that is not a time series, as maps × voxels."""
    if is_hemisphere(path):
        if os.fspath(path).endswith(".annot"):
            raise InputError(f"{path}: holds labels, not maps or a mask. Give it as --atlas.")
        return read_grid(path), np.array(list(_hemisphere_rows(path)))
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
    """A BOLD run on disk. One in GIFTI is known by its left hemisphere, lest a list count it twice."""

    def __init__(self, path: StrPath) -> None:
        self.path = path
        if is_hemisphere(path):
            self.grid, self.n_volumes = _open_hemispheres(path)
            if is_right(path):
                raise InputError(f"{path}: give only the left hemisphere of each run. The right is found beside it.")
            if self.n_volumes < 2:
                raise InputError(f"{path}: holds one map, not a time series. Give the whole BOLD run.")
            return
        self._image = open_image(path)
        shape = self._image.shape
        cifti = isinstance(self._image, nib.Cifti2Image)
        if not cifti and (len(shape) != 4 or shape[3] < 2):
            raise InputError(
                f"{path}: a {len(shape)}D image of shape {shape}, not a 4D time series. Give the whole BOLD run."
            )
        self.grid = Grid.of(self._image)
        self.n_volumes = int(shape[0] if cifti else shape[3])

    @property
    def header_tr(self) -> float | None:
        if is_hemisphere(self.path):
            return None
        if not self.grid.is_volume:
            return float(getattr(self._image.header.get_axis(0), "step", 0))
        header = self._image.header
        unit = header.get_xyzt_units()[1] if isinstance(header, nib.Nifti1Header) else "sec"
        if isinstance(self._image, nib.MGHImage):
            unit = "msec"
        return float(header.get_zooms()[3]) / {"msec": 1e3, "usec": 1e6}.get(unit, 1)

    def mask(self, path: StrPath | None) -> np.ndarray:
        """A brain mask on this grid. Without a file, every voxel."""
        if path is None:
            return np.ones(self.grid.size, bool)
        grid, bits = _read_mask(os.fspath(path), _state(path))
        if not grid.has_voxels_of(self.grid) or len(bits) > 1:
            raise InputError(
                f"{path}: the mask's grid (shape {grid.shape}, and its affine) is not that of the BOLD image"
                f" {os.path.basename(self.path)} (shape {self.grid.shape}). Use the mask made for that space and"
                " resolution."
            )
        if not bits.any():
            raise InputError(f"{path}: the brain mask is empty. Make it again.")
        inside = np.unpackbits(bits[0], count=grid.size).view(bool)
        return inside if grid.matches(self.grid) else inside[grid.voxels_of(self.grid)]

    def volumes(self, wanted: np.ndarray, voxels: np.ndarray, fwhm: float = 0.0) -> Generator[np.ndarray, None, None]:
        """Some voxels of the wanted volumes, as float64. Other volumes are never looked at."""
        slope, intercept = 1.0, 0.0
        if self.grid.is_volume:
            rows = self.stored_volumes()
            slope, intercept = float(self._image.dataobj.slope), float(self._image.dataobj.inter)
        else:
            rows = _hemisphere_rows(self.path) if is_hemisphere(self.path) else self._cifti_rows()
        with reading(self.path, "an image", "It is truncated or damaged: copy or make it again."):
            for index, volume in enumerate(rows):
                if wanted[index]:
                    values = self.grid.smooth(volume, fwhm).take(voxels).astype(np.float64)
                    yield values if (slope, intercept) == (1, 0) else values * slope + intercept

    def stored_volumes(self) -> Iterator[np.ndarray]:
        """Each volume of a 4D image, unscaled."""
        dtype, stored = self._image.dataobj.dtype, _data_file(self._image)
        opener: Any = igzip.open if stored.endswith(_GZIPPED) else ImageOpener
        n_bytes = self.grid.size * dtype.itemsize
        with opener(stored, "rb") as stream:
            stream.read(self._image.dataobj.offset)
            for index in range(self.n_volumes):
                if len(content := stream.read(n_bytes)) < n_bytes:
                    raise EOFError(f"it ends in volume {index + 1} of {self.n_volumes}")
                yield np.frombuffer(content, dtype)
            while stream.read(1 << 16):  # reaching the end checks gzip's checksum
                pass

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
