"""The regions of the signals as the group level knows them: their names, networks and places."""

from typing import Any

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.label_tables import read_nodes, unique_names
from dfnc_nipype.regions.parcellation import read_regions, regions_sidecar
from dfnc_nipype.regions.templates import load_template
from dfnc_nipype.settings import Settings

Row = dict[str, Any]


def study_nodes(
    space: str, layout: dict[str, Any], regions_file: str | None, settings: Settings
) -> tuple[list[Row], bool, list[Row], list[str]]:
    """All regions of the signals; whether their names mean something; the labels that made no region; warnings."""
    lost: list[Row] = []
    warnings: list[str] = []
    if regions_file:
        regions = read_regions(regions_file)
        nodes = regions.table.drop(columns=["outcome", "volume", "parent_index"]).to_dict("records")
        lost = regions.label_table.query("n_regions == 0").to_dict("records")
        warnings = regions_sidecar(regions_file)["Warnings"]
        if len(lost) > len(regions.label_table) / 3:
            warnings.append(
                f"{len(lost)} of the atlas's {len(regions.label_table)} labels were left out. Check that it is in the"
                " runs' space."
            )
    elif settings.timeseries:
        numbers = range(1, len(layout["names"]) + 1)
        nodes = [{"name": name} for name in unique_names(layout["names"], numbers)]
    else:
        nodes = load_template(str(settings.template), space, settings.atlas_labels)[2]
    named = layout.get("named", True)
    if settings.nodes and nodes:
        given = match_nodes(settings.nodes, [node["name"] for node in nodes], named)
        nodes = [node | own for node, own in zip(nodes, given, strict=True)]
        named = named or all("name" in own for own in given)
    names = unique_names((node["name"] for node in nodes), range(1, len(nodes) + 1))
    return (
        [{"index": 0} | node | {"name": name} for node, name in zip(nodes, names, strict=True)],
        named,
        lost,
        warnings,
    )


def match_nodes(path: str, names: list[str], named: bool) -> list[Row]:
    """The rows of --nodes in the regions' order: by name where both have names, else by position."""
    rows = read_nodes(path)
    by_name = {row["name"].casefold(): row for row in rows if "name" in row}
    known = [name.casefold() in by_name for name in names]
    if all(known):
        return [by_name[name.casefold()] | {"name": name} for name in names]
    if named and any(known):
        raise InputError(f"{path}: has no row for the region {names[known.index(False)]}. Add it, or correct its name.")
    if len(rows) != len(names):
        raise InputError(f"{path}: has {len(rows)} rows for {len(names)} regions. Give a row for each, in their order.")
    return rows
