"""The report: one self-contained page, with its figures also as files."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import jinja2
import nibabel as nib
import pandas as pd
from matplotlib.figure import Figure

from dfnc_nipype.core.sampling import evenly_spaced
from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.engine.staging import Piece
from dfnc_nipype.io.columns import describe
from dfnc_nipype.io.files import write_bytes, write_json, write_text
from dfnc_nipype.io.output_tables import read_table
from dfnc_nipype.report import brains, figures, findings
from dfnc_nipype.report.methods import covariates, methods_text
from dfnc_nipype.report.outputs import Outputs
from dfnc_nipype.settings import Settings

_DPI = 130
_MAX_SEQUENCES = 120
_MAX_STATES_DRAWN = 15


def write_report(
    receipt: Receipt, settings: Settings, pieces: Sequence[Piece], regions_file: str | None, prefixes: list[str]
) -> None:
    """``prefixes`` are the runs' paths in OUTPUT, in the order of the metrics."""
    outputs = Outputs(settings, pieces, regions_file)
    summary = {"warnings": list(findings.warnings(outputs)), "findings": list(findings.findings(outputs))}
    text, references = methods_text(outputs)
    write_json(receipt.claim("logs/summary.json"), summary)
    write_text(receipt.claim("logs/CITATION.md"), "\n\n".join([text, *references]).replace("<", "&lt;") + "\n")

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "templates"), autoescape=True)
    environment.filters |= {"cell": _cell, "describe": describe}
    page = environment.get_template("report.html").render(
        **summary,
        outputs=outputs,
        images={name: _save(receipt, name, figure) for name, figure in _figures(outputs, prefixes)},
        order_verdict=findings.order_verdict(outputs) if len(outputs.orders) else None,
        n_sequences=min(len(prefixes), _MAX_SEQUENCES),
        n_drawn=min(outputs.n_states, _MAX_STATES_DRAWN),
        covariates=covariates(outputs.contrast) if outputs.contrast else None,
        methods=text,
        references=references,
    )
    write_text(receipt.claim("report.html"), page)


def _figures(outputs: Outputs, prefixes: list[str]) -> Iterator[tuple[str, Figure]]:
    mni = outputs.model["space"].startswith("MNI") or not outputs.model["space"]
    drawn = outputs.centroids[:_MAX_STATES_DRAWN]
    if outputs.regions and outputs.regions.grid.is_volume:
        yield "regions", brains.plot_regions(nib.load(str(outputs.regions_file)), mni)
    if len(elbow := outputs.table("elbow")) > 3:
        yield "elbow", figures.plot_elbow(elbow, outputs.n_states)
    yield "states", figures.plot_states(drawn, outputs.nodes, outputs.states["occupancy"].tolist())
    if {"x", "y", "z"} <= set(outputs.nodes) and outputs.nodes[["x", "y", "z"]].notna().all(axis=None):
        yield "connectomes", brains.plot_connectomes(drawn, outputs.nodes, mni)

    shown = evenly_spaced(len(prefixes), _MAX_SEQUENCES)
    ranked = outputs.runs["occupancy_1"].sort_values(ascending=False, kind="stable").index
    rows = shown if len(prefixes) <= 40 else ranked[shown]
    names = {row: prefixes[row].rsplit("/", 1)[1].split("_space-")[0] for row in rows}
    sequences = {name: read_table(outputs.path(f"{prefixes[row]}_states.tsv")) for row, name in names.items()}
    yield "sequences", figures.plot_sequences(sequences, outputs.n_states)

    contrast = outputs.contrast or {}
    if contrast.get("entity"):
        table = pd.DataFrame(contrast["by_level"])
        yield "measures", figures.plot_measures(table, table[contrast["entity"]])
    else:
        groups = outputs.people["participant_id"].map(contrast["groups"]) if contrast else None
        yield "measures", figures.plot_measures(outputs.people, groups)


def _save(receipt: Receipt, name: str, figure: Figure) -> str:
    """Write the figure as PNG and PDF, and return the PNG as a data URL."""
    for extension, metadata in (("pdf", {"CreationDate": None}), ("png", {})):
        stream = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
            figure.savefig(stream, format=extension, dpi=_DPI, metadata=metadata)
        write_bytes(receipt.claim(f"figures/{name}.{extension}"), stream.getvalue())
    return "data:image/png;base64," + base64.b64encode(stream.getvalue()).decode()


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "n/a"
    return (f"{value:.3g}" if abs(value) < 1000 else f"{value:,.0f}") if isinstance(value, float) else str(value)
