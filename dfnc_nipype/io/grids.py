"""Where an image's values lie: a grid of voxels, or CIFTI grayordinates. Values are flat, in file order."""

import warnings
import zlib
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import nibabel as nib
import numpy as np
import scipy
from nibabel.affines import apply_affine, voxel_sizes

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.files import reading
from dfnc_nipype.io.isolation import isolated

_GRAYORDINATE_MM3 = 8.0
# A box that holds the brain in every MNI152 template, in mm.
_MNI_BOX = np.array([[-78.0, -112.0, -72.0], [78.0, 78.0, 86.0]])


@dataclass(frozen=True, eq=False)
class Grid:
    shape: tuple[int, ...]
    affine: np.ndarray
    brain_models: Any = None  # CIFTI's map of them; the affine is then that of its voxels

    @classmethod
    def of(cls, image: Any) -> "Grid":
        if isinstance(image, nib.Cifti2Image):
            models = image.header.get_index_map(1)
            affine = models.volume.transformation_matrix_voxel_indices_ijk_to_xyz.matrix if models.volume else np.eye(4)
            return cls((image.shape[1],), affine, models)
        return cls(tuple(map(int, image.shape[:3])), image.affine)

    @classmethod
    def mni(cls, voxel_size: float) -> "Grid":
        shape = np.ceil((_MNI_BOX[1] - _MNI_BOX[0]) / voxel_size).astype(int) + 1
        return cls(tuple(shape.tolist()), nib.affines.from_matvec(np.eye(3) * voxel_size, _MNI_BOX[0]))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_volume(self) -> bool:
        return self.brain_models is None

    @property
    def voxel_sizes(self) -> np.ndarray:
        return voxel_sizes(self.affine)

    @property
    def voxel_volume(self) -> float:
        return float(abs(np.linalg.det(self.affine))) if self.is_volume else _GRAYORDINATE_MM3

    @cached_property
    def _grayordinates(self) -> np.ndarray:
        """A number for each that is the same in every file: from its structure, mesh and vertex, or from its voxel."""
        numbers = np.empty(self.size, np.int64)
        for model in self.brain_models.brain_models:
            own = numbers[model.index_offset : model.index_offset + model.index_count]
            if model.vertex_indices is not None:
                mesh = zlib.crc32(f"{model.brain_structure} {model.surface_number_of_vertices}".encode())
                own[:] = -((mesh << 24) + np.array(list(model.vertex_indices)))
            else:
                millimetres = np.rint(4 * apply_affine(self.affine, np.array(list(model.voxel_indices_ijk)))).astype(
                    int
                )
                own[:] = (millimetres + (1 << 15)) @ [1 << 32, 1 << 16, 1]
        return numbers

    def matches(self, other: "Grid") -> bool:
        if self.shape != other.shape:
            return False
        if self.is_volume:
            return np.array_equal(self.affine, other.affine) or np.allclose(self.affine, other.affine, atol=1e-3)
        return np.array_equal(self._grayordinates, other._grayordinates)

    def coordinates(self, voxels: np.ndarray) -> np.ndarray:
        """Millimetres of some voxels of a volume."""
        rows = voxels // self.shape[0]  # several times as fast as np.unravel_index
        planes, indices = rows // self.shape[1], np.empty((3, len(voxels)))
        indices[0], indices[1], indices[2] = voxels - rows * self.shape[0], rows - planes * self.shape[1], planes
        return apply_affine(self.affine, indices.T)

    def voxels_of(self, target: "Grid", voxels: np.ndarray | None = None, transform: str | None = None) -> np.ndarray:
        """For the target's voxels, the nearest here, or -1. ``transform`` takes the target's points to ours."""
        voxels = np.arange(target.size) if voxels is None else voxels
        if transform is None and self.matches(target):
            return voxels
        if self.is_volume != target.is_volume:
            raise InputError(
                "A CIFTI run needs a .dlabel.nii atlas, and a volume a NIfTI one. Change --atlas or --space."
            )
        if not self.is_volume:
            _, ours, theirs = np.intersect1d(self._grayordinates, target._grayordinates, return_indices=True)
            if not (target._grayordinates[theirs] < 0).any() and (self._grayordinates < 0).any():
                raise InputError("Its surfaces are not those of the atlas. Use an atlas of the same density.")
            places = np.full(target.size, -1)
            places[theirs] = ours
            return places[voxels]
        nearest = np.floor(self._positions(target, voxels, transform) + 0.5).astype(int)
        inside = ((nearest >= 0) & (nearest < self.shape)).all(axis=1)
        return np.where(inside, np.ravel_multi_index(tuple(nearest.T), self.shape, mode="clip", order="F"), -1)

    def interpolate(self, maps: np.ndarray, target: "Grid", voxels: np.ndarray, transform: str | None) -> np.ndarray:
        """Maps on this grid (maps × voxels), at some of the target's voxels."""
        if not (self.is_volume and target.is_volume) or (transform is None and self.matches(target)):
            nearest = self.voxels_of(target, voxels)
            return np.where(nearest >= 0, maps[:, nearest], 0)
        positions = self._positions(target, voxels, transform).T
        return np.array([scipy.ndimage.map_coordinates(self.unflatten(one), positions, order=1) for one in maps])

    def smooth(self, values: np.ndarray, fwhm: float) -> np.ndarray:
        if not fwhm:
            return values
        if not self.is_volume:
            raise InputError("CIFTI files hold no surface to smooth along. Pass --smoothing 0.")
        sigmas = fwhm / np.sqrt(8 * np.log(2)) / self.voxel_sizes
        volume = np.where(np.isfinite(values), values, 0).astype(np.float32, copy=False).reshape(self.shape[::-1])
        return scipy.ndimage.gaussian_filter(volume, sigmas[::-1]).ravel()

    def unflatten(self, values: np.ndarray) -> np.ndarray:
        """Flat values, or maps × voxels, in the shape of an image."""
        return values.T.reshape((*self.shape, *values.shape[:-1]), order="F")

    def _positions(self, target: "Grid", voxels: np.ndarray, transform: str | None) -> np.ndarray:
        points = target.coordinates(voxels)
        return apply_affine(np.linalg.inv(self.affine), points if transform is None else map_points(transform, points))


def map_points(transform: str, points: np.ndarray) -> np.ndarray:
    """Apply an ITK composite transform. ``from-A_to-B`` resamples images of A, so it takes points of B to A."""
    from nitransforms.manip import TransformChain

    with (
        reading(transform, "an ANTs transform", "Run fMRIPrep again."),
        warnings.catch_warnings(action="ignore", category=UserWarning),  # of a reference grid, which points do not need
    ):
        return isolated(lambda: np.asarray(TransformChain.from_filename(transform, fmt="h5").map(points)))
