"""Where an image's values lie: a grid of voxels, or grayordinates as CIFTI has them. Values are flat, in file order."""

import warnings
import zlib
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import nibabel as nib
import numpy as np
import scipy
from nibabel.affines import apply_affine, voxel_sizes
from nibabel.cifti2 import BrainModelAxis
from nibabel.orientations import inv_ornt_aff, io_orientation, ornt_transform

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.files import reading
from dfnc_nipype.io.isolation import isolated

_GRAYORDINATE_MM3 = 8.0
# On fsaverage5, fsaverage6 and the full meshes, a vertex stands for more or less cortex than one of CIFTI's 32,492.
_VERTEX_MM3 = {n_vertices: _GRAYORDINATE_MM3 * 32492 / n_vertices for n_vertices in (10242, 40962, 163842)}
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

    @staticmethod
    @lru_cache(maxsize=4)
    def of_hemispheres(n_left: int, n_right: int) -> "Grid":
        """All vertices of two meshes, the left's first."""
        left, right = (
            BrainModelAxis.from_surface(np.arange(n_vertices), n_vertices, name)
            for n_vertices, name in ((n_left, "CortexLeft"), (n_right, "CortexRight"))
        )
        return Grid((n_left + n_right,), np.eye(4), (left + right).to_mapping(1))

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
        if self.is_volume:
            return float(abs(np.linalg.det(self.affine)))
        return _VERTEX_MM3.get(max(self.meshes.values(), default=0), _GRAYORDINATE_MM3)

    @property
    def meshes(self) -> dict[str, int]:
        """The number of vertices of each surface, with those that have no value here."""
        models = () if self.is_volume else self.brain_models.brain_models
        return {one.brain_structure: one.surface_number_of_vertices for one in models if one.vertex_indices is not None}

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

    def has_voxels_of(self, other: "Grid") -> bool:
        """Whether it matches, once its axes are reversed or exchanged as need be."""
        if self.matches(other):
            return True
        if not (self.is_volume and other.is_volume and np.linalg.det(self.affine) and np.linalg.det(other.affine)):
            return False
        turn = ornt_transform(io_orientation(self.affine), io_orientation(other.affine))
        shape = tuple(self.shape[axis] for axis in np.argsort(turn[:, 0]))
        return Grid(shape, self.affine @ inv_ornt_aff(turn, self.shape)).matches(other)

    def require_compatible(self, other: "Grid") -> None:
        """Insist that values can be carried between the two."""
        if self.is_volume != other.is_volume:
            raise InputError(
                "A CIFTI or GIFTI run needs a surface atlas (.dlabel.nii, .label.gii or .annot), and a volume a NIfTI"
                " one. Change --atlas or --space."
            )
        ours, theirs = self.meshes, other.meshes
        for name in ours.keys() & theirs.keys():
            if ours[name] != theirs[name]:
                fewer, more = sorted((ours[name], theirs[name]))
                raise InputError(
                    f"The runs' surfaces are not those of the atlas: one mesh has {fewer:,} vertices in a hemisphere,"
                    f" and the other {more:,}. Use an atlas of the same density."
                )

    def require_smoothable(self, fwhm: float) -> None:
        if fwhm and not self.is_volume:
            raise InputError("CIFTI and GIFTI runs hold no surface to smooth along. Pass --smoothing 0.")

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
        self.require_compatible(target)
        if not self.is_volume:
            _, ours, theirs = np.intersect1d(self._grayordinates, target._grayordinates, return_indices=True)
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
        self.require_smoothable(fwhm)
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
