"""Reading one hemisphere's file: GIFTI, or FreeSurfer's annotation.

nibabel decodes all of a GIFTI file to tell its shape, which for a run on fsaverage takes gigabytes. So runs are
streamed here, and nibabel reads only labels.
"""

import base64
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple
from xml.etree import ElementTree

import nibabel as nib
import numpy as np

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.files import reading
from dfnc_nipype.io.hemispheres import is_right

_GEOMETRY = ("NIFTI_INTENT_POINTSET", "NIFTI_INTENT_TRIANGLE", "NIFTI_INTENT_NODE_INDEX")


class Labels(NamedTuple):
    values: np.ndarray  # each vertex's; negative for none
    names: dict[int, str]


def surface_shape(path: str) -> tuple[int, int]:
    """The numbers of maps or volumes, and of vertices."""
    with reading(path, "a surface file"):
        if path.endswith(".annot"):
            return 1, int(np.fromfile(path, ">i4", 1)[0])
        with closing(_data_arrays(path)) as arrays:
            n_arrays, first = next(arrays, (0, None))
        if first is None or first.get("Intent") in _GEOMETRY:
            raise InputError(f"{path}: holds no value for each vertex. Give a .func.gii or .label.gii file.")
        n_vertices, *others = _dimensions(first)
        return n_arrays * int(np.prod(others)), n_vertices


def surface_maps(path: str) -> Iterator[np.ndarray]:
    """Each map or volume of a GIFTI file."""
    (n_maps, n_vertices), n_read = surface_shape(path), 0
    with reading(path, "GIFTI", "It is truncated or damaged: copy or make it again."):
        for _, element in _data_arrays(path):
            if _dimensions(element)[0] != n_vertices:
                raise ValueError("its arrays differ in length")
            maps = _decode(element).reshape(n_vertices, -1).T
            if (n_read := n_read + len(maps)) <= n_maps:
                yield from maps
        if n_read != n_maps:
            raise ValueError(f"it has {n_read} arrays, and claims {n_maps}")


def surface_labels(path: str) -> Labels:
    n_maps = surface_shape(path)[0]
    with reading(path, "surface labels"):
        if path.endswith(".annot"):
            return _annotation(path)
        image = nib.GiftiImage.from_filename(path)
        values = np.nan_to_num(image.darrays[0].data.ravel())
    if n_maps > 1 or not np.array_equal(values, np.rint(values)):
        raise InputError(f"{path}: not one map of whole-number labels. Give a .label.gii file with one map.")
    names = {int(label.key): name for label in image.labeltable.labels if (name := getattr(label, "label", None))}
    return Labels(values.astype(np.int64), names)


def _annotation(path: str) -> Labels:
    """Vertices hold colours. nibabel's own look-up gives an unlisted one a neighbour's label, and mistakes gaps."""
    colours, table, names = nib.freesurfer.read_annot(path, orig_ids=True)
    rows = np.arange(len(table))
    if len(names) < len(table):  # the ids have gaps, whose rows are empty; so is the first, if it is black
        filled = table.any(axis=1)
        filled[0] |= filled.sum() < len(names)
        rows = rows[filled]
    named = {row: bytes(name).decode() for row, name in zip(rows.tolist(), names, strict=True)}
    values = np.full(len(colours), -1)
    for row in rows[table[rows, 4] != 0]:
        own = colours == table[row, 4]
        if (values[own] >= 0).any():
            raise InputError(
                f"{path}: {named[values[own][0]]} and {named[row]} have one colour, by which an annotation tells labels"
                " apart. Give each its own, or use .label.gii files."
            )
        values[own] = row
    return Labels(values, named)


def _data_arrays(path: str) -> Generator[tuple[int, ElementTree.Element], None, None]:
    """Each, with the number of them that the file claims."""
    wrong_side = "CortexLeft" if is_right(path) else "CortexRight"
    with open(path, "rb") as stream:
        events = ElementTree.iterparse(stream, ("start", "end"))
        n_arrays = int(next(events)[1].attrib["NumberOfDataArrays"])
        for event, element in events:
            if event == "start":
                continue
            is_side = element.tag == "MD" and element.findtext("Name") == "AnatomicalStructurePrimary"
            if is_side and element.findtext("Value") == wrong_side:
                raise InputError(f"{path}: its header says {wrong_side}, against its name. Check which is which.")
            if element.tag == "DataArray":
                yield n_arrays, element
                element.clear()


def _dimensions(element: ElementTree.Element) -> list[int]:
    return [int(element.attrib[f"Dim{axis}"]) for axis in range(int(element.attrib["Dimensionality"]))]


def _decode(element: ElementTree.Element) -> np.ndarray:
    about, text = element.attrib, element.findtext("Data") or ""
    dtype: Any = nib.nifti1.data_type_codes.dtype[about["DataType"]]
    if about["Encoding"] == "ASCII":
        values = np.array(text.split(), dtype)
    elif about["Encoding"] in ("Base64Binary", "GZipBase64Binary"):
        content = base64.b64decode(text)
        content = content if about["Encoding"] == "Base64Binary" else zlib.decompress(content)
        values = np.frombuffer(content, dtype.newbyteorder(">" if about["Endian"] == "BigEndian" else "<"))
    else:
        raise ValueError(f"its encoding, {about['Encoding']}, is not read")
    if about["ArrayIndexingOrder"] == "ColumnMajorOrder":
        return values.reshape(_dimensions(element), order="F")
    return values.reshape(_dimensions(element))
