"""Writes this folder's files with ANTs itself (the package antspyx), from a synthetic pair of images.

The two transforms are named and made as fMRIPrep's are. ``labels_T1w.nii.gz`` is ANTs' own
resampling of ``labels_template.nii.gz`` into the person's space.
"""

import shutil
from pathlib import Path

import ants
import numpy as np

HERE = Path(__file__).parent


def phantom(shape, spacing, origin, direction, turn, shift, bend):
    index = np.indices(shape).reshape(3, -1).T
    points = origin + index * spacing @ direction.T - shift
    points = points @ np.array([[np.cos(turn), -np.sin(turn), 0], [np.sin(turn), np.cos(turn), 0], [0, 0, 1]])
    points[:, 0] += bend * np.sin(points[:, 1] / 12)
    x, y, z = points.T
    inside = (x / 26) ** 2 + (y / 32) ** 2 + (z / 22) ** 2 < 1
    labels = inside * (1 + (x > 3) + 2 * (y > -4) + 4 * (z > 0))
    return ants.from_numpy(labels.reshape(shape).astype("float32"), tuple(origin), (spacing,) * 3, direction)


template = phantom((19, 22, 17), 4.0, np.array([36.0, 42, -32]), np.diag([-1.0, -1, 1]), 0, np.zeros(3), 0)
person = phantom((26, 28, 22), 3.5, np.array([-36.0, 40, -30]), np.diag([1.0, -1, 1]), 0.25, np.array([8, -6, 5]), 3)
found = ants.registration(template, person, "SyN", write_composite_transform=True, reg_iterations=(20, 20, 10))
shutil.copy(found["fwdtransforms"], HERE / "from-T1w_to-template.h5")
shutil.copy(found["invtransforms"], HERE / "from-template_to-T1w.h5")
carried = ants.apply_transforms(person, template, found["invtransforms"], "nearestNeighbor")
print("Agreement with the person's own labels:", (carried.numpy() == person.numpy())[person.numpy() > 0].mean())
ants.image_write(template, str(HERE / "labels_template.nii.gz"))
ants.image_write(carried, str(HERE / "labels_T1w.nii.gz"))
