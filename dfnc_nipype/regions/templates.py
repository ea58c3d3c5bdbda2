"""Templates for ICA: their maps, and their components' names and domains."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.io.images import read_maps
from dfnc_nipype.io.label_tables import complete_names, listed_numbers, read_domains, table_beside
from dfnc_nipype.io.spaces import check_space


def load_template(path: str, space: str, labels_file: str | None) -> tuple[Grid, np.ndarray, list[dict[str, Any]]]:
    """An ICA template's grid and maps, and each component's name, network and peak."""
    check_space(Path(path), space)
    grid, maps = read_maps(path)
    if len(maps) < 2:
        raise InputError(
            f"{path}: a template needs two component maps or more, in one 4D image. For labels, use --atlas."
        )
    maps = np.nan_to_num(maps.astype(np.float32, copy=False), copy=False)
    numbers = list(range(1, len(maps) + 1))
    known = read_domains(table) if (table := labels_file or _domain_table(Path(path), numbers)) else {}
    nodes: list[dict[str, Any]] = list(complete_names(known, numbers, "component").values())
    if grid.is_volume:
        peaks = grid.coordinates(np.array([one.argmax() for one in maps])).tolist()
        nodes = [node | dict(zip("xyz", peak, strict=True)) for node, peak in zip(nodes, peaks, strict=True)]
    return grid, maps, nodes


def listed_components(path: str, labels_file: str | None) -> Path | None:
    """The template's table, if it is a bare list of the components to analyse."""
    table = Path(labels_file) if labels_file else table_beside(path)
    return table if table and listed_numbers(table) else None


def _domain_table(template: Path, numbers: list[int]) -> Path | None:
    """The table beside the template, or one whose name starts alike and which lists just its components."""
    if table := table_beside(template):
        return table
    start = re.split(r"[_.-]", template.name.casefold())[0]
    alike = [path for path in sorted(template.parent.glob("*.txt")) if path.name.casefold().startswith(start)]
    return alike[0] if len(alike) == 1 and sorted(read_domains(alike[0])) == numbers else None
