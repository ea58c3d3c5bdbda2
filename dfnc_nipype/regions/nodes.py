"""The regions of the signals as the group level knows them: their names, networks and places."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.runs import Layout
from dfnc_nipype.io.label_tables import unique_names
from dfnc_nipype.io.node_tables import read_nodes
from dfnc_nipype.regions.options import ComponentOptions
from dfnc_nipype.regions.parcellation import read_regions
from dfnc_nipype.regions.templates import load_template

Row = dict[str, Any]


@dataclass(frozen=True)
class Nodes:
    """All regions of the runs' signals."""

    rows: list[Row]  # of nodes.tsv
    named: bool = True  # whether their names mean something
    lost_labels: list[Row] = field(default_factory=list)  # those of the atlas that made no region
    warnings: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [row["name"] for row in self.rows]

    def completed(self, table: str | None) -> "Nodes":
        """With what --nodes adds, and each with a name of its own."""
        rows, named = self.rows, self.named
        if table and rows:
            given = match_nodes(table, self.names, named)
            rows = [row | own for row, own in zip(rows, given, strict=True)]
            named = named or all("name" in own for own in given)
        names = unique_names((row["name"] for row in rows), range(1, len(rows) + 1))
        rows = [{"index": 0} | row | {"name": name} for row, name in zip(rows, names, strict=True)]
        return replace(self, rows=rows, named=named)


def region_nodes(regions_file: str) -> Nodes:
    regions = read_regions(regions_file)
    rows = regions.table.drop(columns=["outcome", "volume", "parent_index"]).to_dict("records")
    lost, warnings = regions.label_table.query("n_regions == 0").to_dict("records"), list(regions.warnings)
    if len(lost) > len(regions.label_table) / 3:
        warnings.append(
            f"{len(lost)} of the atlas's {len(regions.label_table)} labels were left out. Check that it is in the"
            " runs' space."
        )
    return Nodes(rows, True, lost, warnings)


def ready_nodes(layout: Layout) -> Nodes:
    names = unique_names(layout.names, range(1, len(layout.names) + 1))
    return Nodes([{"name": name} for name in names], layout.named)


def component_nodes(options: ComponentOptions, space: str) -> Nodes:
    return Nodes(load_template(options.template, space, options.atlas_labels)[2])


def match_nodes(path: str, names: Sequence[str], named: bool) -> list[Row]:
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
