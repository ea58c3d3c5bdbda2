"""Regions on the cortex of fsaverage, whose coarsest mesh comes with nilearn."""

from importlib.metadata import distribution
from itertools import product

import nibabel as nib
import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

from dfnc_nipype.io.grids import Grid
from dfnc_nipype.report.matrices import Sheet
from dfnc_nipype.report.style import DROPPED, REGION_COLOURS

_MESH = "nilearn/datasets/data/fsaverage5/infl_{}.gii.gz"
_SIDES = {"left": "CIFTI_STRUCTURE_CORTEX_LEFT", "right": "CIFTI_STRUCTURE_CORTEX_RIGHT"}
# fsaverage5, fsaverage6 and fsaverage. Each starts with the vertices of the one before.
_SIZES = (10242, 40962, 163842)


def has_surface(grid: Grid, space: str) -> bool:
    return space.startswith("fsaverage") and all(grid.meshes.get(name) in _SIZES for name in _SIDES.values())


def plot_surface_regions(grid: Grid, labels: np.ndarray) -> Figure:
    """Each inflated hemisphere from outside and from inside, in flat projections, which draw faster than nilearn's."""
    sheet, palette = Sheet(1, 4, 0.1, 0.05, 0, 3), to_rgba_array([DROPPED, *REGION_COLOURS])
    models = {model.brain_structure: model for model in grid.brain_models.brain_models}
    for column, (side, view) in enumerate(product(_SIDES, ("lateral", "medial"))):
        model = models[_SIDES[side]]
        own = np.zeros(model.surface_number_of_vertices, int)
        own[list(model.vertex_indices)] = labels[model.index_offset : model.index_offset + model.index_count]
        mesh = nib.GiftiImage.from_filename(str(distribution("nilearn").locate_file(_MESH.format(side))))
        points, faces = mesh.agg_data(("pointset", "triangle"))
        towards = 1 if (side == "right") == (view == "lateral") else -1  # the viewer, along x
        corners = (points - (points.min(axis=0) + points.max(axis=0)) / 2)[faces]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        light = towards * normals[:, 0] / np.linalg.norm(normals, axis=1)
        order = np.argsort(towards * corners[..., 0].mean(axis=1), kind="stable")
        seen = order[light[order] > 0]
        regions = np.sort(own[faces[seen]], axis=1)[:, 1]  # that of two corners, if two agree
        colours = palette[np.where(regions > 0, regions % len(REGION_COLOURS) + 1, 0)]
        colours[:, :3] *= 0.6 + 0.4 * light[seen, None]
        x, y = np.add(sheet.corner(0, column), sheet.side / 2)
        flat = corners[seen, :, 1:] * [towards, -1] * sheet.side / np.ptp(points[:, 1]) + [x, y]
        sheet.axes.add_collection(
            PolyCollection(flat, facecolors=colours, linewidths=0, antialiaseds=False, rasterized=True)
        )
        sheet.write(x, sheet.top + 0.15, f"{side.capitalize()}, {view}")
    return sheet.figure
