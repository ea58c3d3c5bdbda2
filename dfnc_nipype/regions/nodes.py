"""The regions of the signals as the group level knows them: their names, networks and places."""

from dataclasses import dataclass, field, replace
from typing import Any

from dfnc_nipype.ingestion.columns import match_nodes
from dfnc_nipype.ingestion.runs import Layout
from dfnc_nipype.io.label_tables import unique_names
from dfnc_nipype.regions.options import ComponentOptions
from dfnc_nipype.regions.parcellation import read_regions
from dfnc_nipype.regions.templates import listed_components, load_template

Row = dict[str, Any]


@dataclass(frozen=True)
class Nodes:
    """All regions of the runs' signals."""

    rows: list[Row]  # of nodes.tsv
    named: bool = True  # whether their names mean something
    lost_labels: list[Row] = field(default_factory=list)  # those of the atlas that made no region
    warnings: list[str] = field(default_factory=list)
    label_ids: list[str] = field(default_factory=list)  # if each is a whole label
    order: list[int] | None = None  # those that --nodes or a template's table lists, in its order
    layout: Layout | None = None  # of ready signals, of whose columns these may be some

    @property
    def names(self) -> list[str]:
        return [row["name"] for row in self.rows]

    @property
    def places(self) -> list[int]:
        """Each one's column in the input."""
        return self.layout.places if self.layout else list(range(len(self.rows)))

    @property
    def n_input(self) -> int:
        return len(self.layout.columns if self.layout else self.rows)

    @property
    def passed_over(self) -> dict[str, str]:
        """The input's columns that are not analysed, with the reason."""
        reason = "not in the list of regions to analyse" if self.order else "not a region, by its heading"
        unread = [self.layout.columns[place] for place in self.layout.dropped] if self.layout else []
        unlisted = sorted(set(range(len(self.rows))) - set(self.order)) if self.order else []
        return dict.fromkeys([*unread, *(self.rows[number]["name"] for number in unlisted)], reason)

    def completed(self, table: str | None) -> "Nodes":
        """With what --nodes adds and chooses, and each with a name of its own."""
        rows, named, order = self.rows, self.named, self.order
        if table and rows:
            columns = (self.layout.columns, self.layout.headings) if self.layout else (self.names, self.label_ids)
            given, numbers = match_nodes(table, *columns), {place: number for number, place in enumerate(self.places)}
            rows = [row | given.get(place, {}) for row, place in zip(rows, self.places, strict=True)]
            named, order = named or all("name" in own for own in given.values()), [numbers[place] for place in given]
        names = unique_names((row["name"] for row in rows), (place + 1 for place in self.places))
        rows = [{"index": 0} | row | {"name": name} for row, name in zip(rows, names, strict=True)]
        return replace(self, rows=rows, named=named, order=order)


def region_nodes(regions_file: str) -> Nodes:
    regions = read_regions(regions_file)
    rows = regions.table.drop(columns=["outcome", "volume", "parent_index"]).to_dict("records")
    lost, warnings = regions.label_table.query("n_regions == 0").to_dict("records"), list(regions.warnings)
    if len(lost) > len(regions.label_table) / 3:
        warnings.append(
            f"{len(lost)} of the atlas's {len(regions.label_table)} labels were left out. Check that it is in the"
            " runs' space."
        )
    label_ids = regions.table["parent_index"]
    return Nodes(rows, True, lost, warnings, label_ids.astype(str).tolist() if label_ids.is_unique else [])


def ready_nodes(layout: Layout) -> Nodes:
    names = unique_names(layout.names, (place + 1 for place in layout.places))
    return Nodes([{"name": name} for name in names], layout.named, layout=layout)


def component_nodes(options: ComponentOptions, space: str) -> Nodes:
    nodes = Nodes(load_template(options.template, space, options.atlas_labels)[2])
    if table := listed_components(options.template, options.atlas_labels):
        return replace(nodes, order=list(match_nodes(str(table), nodes.names, ())))
    return nodes
