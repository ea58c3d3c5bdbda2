"""One set of labels from an atlas's two hemispheres."""

import re
from pathlib import Path

import numpy as np

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.hemispheres import hemispheres
from dfnc_nipype.io.label_tables import Names, named, read_labels, refuse_swapped, table_beside
from dfnc_nipype.io.surfaces import surface_labels

# What atlases call the part of a mesh that is not cortex.
NOT_CORTEX = re.compile(
    r"medial[ ._-]?wall"
    r"|^((ctx-)?([lr]h?|left|right)[ ._-])?(\?+|unknown|unlabell?ed|background|corpus_?callosum)$",
    re.IGNORECASE,
)


def join_hemispheres(path: Path, labels_file: str | None) -> tuple[np.ndarray, Names, list[str]]:
    """Each vertex's label, the left's first; the labels' names; and any warnings.

    If an id occurs in both, the right's are raised by the left's highest. If a name does, all get their side.
    """
    files = hemispheres(path)
    (left, left_names, left_warnings), (right, right_names, right_warnings) = map(_hemisphere, files)
    left_ids, right_ids = (set(np.unique(values).tolist()) - {0} for values in (left, right))
    offset = max(left_ids) if left_ids & right_ids else 0

    tables = [labels_file or table_beside(file) for file in files]
    given = [read_labels(table) if table else {} for table in tables]
    if offset and tables[0] == tables[1] and max(given[0], default=0) > max(left_ids | right_ids):
        # One table, which counts on through the right hemisphere. Whether it counts as we do, only the user knows.
        given[1] = {label - offset: row for label, row in given[0].items()}
        if not labels_file and left_names and right_names:
            given = [{}, {}]
        elif not (left_ids <= given[0].keys() and right_ids <= given[1].keys()):
            raise InputError(
                f"{tables[0]}: its ids are not those of {path.name}. Number the labels as the files do, or the right"
                f" hemisphere's from {offset + min(right_ids)} on, each {offset} higher than in its file."
            )
    own = left_names | {label + offset: row for label, row in right_names.items() if label in right_ids}
    theirs = {label: given[0][label] for label in left_ids & given[0].keys()}
    refuse_swapped(own, theirs | {label + offset: given[1][label] for label in right_ids & given[1].keys()}, tables[0])
    left, right = (
        cortex_only(values, {label: row["name"] for label, row in names.items()})
        for values, names in zip((left, right), given, strict=True)
    )
    sides = [
        {label: names[label] for label in sorted(ids & names.keys())}
        for ids, names in ((left_ids, left_names | given[0]), (right_ids, right_names | given[1]))
    ]
    repeats = bool({row["name"] for row in sides[0].values()} & {row["name"] for row in sides[1].values()})
    known = {
        label + shift: row | {"name": f"{side}_{row['name']}"} if repeats else row
        for side, shift, rows in (("Left", 0, sides[0]), ("Right", offset, sides[1]))
        for label, row in rows.items()
    }
    return np.append(left, np.where(right > 0, right + offset, 0)), known, left_warnings + right_warnings


def cortex_only(labels: np.ndarray, names: dict[int, str]) -> np.ndarray:
    """With 0 for the medial wall and its like."""
    return np.where(np.isin(labels, [label for label, name in names.items() if NOT_CORTEX.search(name)]), 0, labels)


def _hemisphere(path: str) -> tuple[np.ndarray, Names, list[str]]:
    values, names = surface_labels(path)
    warnings = []
    if names.get(0, "none").lower() != "none" and not NOT_CORTEX.search(names[0]) and (values == 0).any():
        if path.endswith(".annot"):  # whose ids are only the rows of its table
            values, names = values + 1, {label + 1: name for label, name in names.items()}
        else:
            warnings.append(f"{Path(path).name} calls label 0 {names[0]}. It was taken to be no region.")
    return cortex_only(np.maximum(values, 0), names), {label: named(name) for label, name in names.items()}, warnings
