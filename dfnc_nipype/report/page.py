"""The report: one self-contained page, with its figures also as files."""

from collections.abc import Iterator

import jinja2
from matplotlib.figure import Figure

from dfnc_nipype.core.sampling import evenly_spaced
from dfnc_nipype.errors import InputError
from dfnc_nipype.io import paths
from dfnc_nipype.io.derivatives import FORMAT_VERSION
from dfnc_nipype.io.files import Place, StrPath, under, write_json, write_text
from dfnc_nipype.io.images import open_image
from dfnc_nipype.report import brains, components, contrasts, figures, findings, paper_tables, surfaces, wording
from dfnc_nipype.report.comparisons import contrast_figures
from dfnc_nipype.report.matrices import MAX_MARKED
from dfnc_nipype.report.methods import methods_text
from dfnc_nipype.report.people import MAX_LINES
from dfnc_nipype.report.saving import save_figure
from dfnc_nipype.report.style import MAX_GROUPS, MAX_STATES
from dfnc_nipype.report.tables import excluded_regions, excluded_runs, site_word
from dfnc_nipype.results import Results, load_results
from dfnc_nipype.statistics.options import NullOptions

_MAX_SEQUENCES = 120
_MAX_IN_ORDER = 40


def write_report(results: Results | StrPath, folder: StrPath) -> str:
    """Make the report and its figures from an OUTPUT alone.

    Parameters
    ----------
    results : Results or path
        Of a group analysis in the present format.
    folder : path
        Gets ``report.html``, ``figures/``, ``logs/summary.json`` and ``logs/CITATION.md``.

    Returns
    -------
    str
        The path of the page.

    Examples
    --------
    >>> from dfnc_nipype.report import write_report
    >>> write_report("out", "again")
    'again/report.html'
    """
    return render_report(results if isinstance(results, Results) else load_results(results), under(folder))


def render_report(results: Results, place: Place) -> str:
    if results.format != FORMAT_VERSION:
        raise InputError(
            f"{results.root}: its results are of version {results.version}, whose methods this report would misstate."
            " Run the group level again."
        )
    if results.state_checks is None:
        raise InputError(
            f"{results.root}: has no checks of its states, which a report needs and init_states_wf does not make."
            " Use init_dfnc_wf or the command."
        )
    summary = {"warnings": list(findings.warnings(results)), "findings": list(findings.findings(results))}
    text, references = methods_text(results)
    images = {name: save_figure(place, name, figure) for name, figure in _figures(results)}
    write_json(place(paths.SUMMARY), summary)
    write_text(place(paths.CITATION), "\n\n".join([text, *references]).replace("<", "&lt;") + "\n")

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "templates"), autoescape=True)
    environment.filters |= {"cell": wording.cell, "heading": wording.heading}
    sites, orders = results.optional("sites"), results.optional("max_order")
    page = environment.get_template("report.html").render(
        **summary,
        results=results,
        images=images,
        excluded_runs=excluded_runs(results),
        excluded_regions=excluded_regions(results),
        sites=sites,
        site_word=None if sites is None else site_word(results),
        orders=orders,
        order_verdict=None if orders is None else findings.order_verdict(results),
        reliability=results.optional("reliability"),
        null_states=results.settings.options(NullOptions).k,
        n_sequences=min(len(results.metrics), _MAX_SEQUENCES),
        n_drawn=min(results.n_states, MAX_STATES),
        covariates=contrasts.covariates,
        n_mapped=results.components_file and len(results.sidecar("components")["Runs"]),
        numbered=_numbered,
        paper_tables=paper_tables,
        measure_names=wording.measure_names(results.n_states),
        max_groups=MAX_GROUPS,
        max_marked=MAX_MARKED,
        max_lines=MAX_LINES,
        methods=text,
        references=references,
    )
    return write_text(place(paths.REPORT), page)


def _figures(results: Results) -> Iterator[tuple[str, Figure]]:
    mni, nodes = results.model.space.startswith("MNI") or not results.model.space, results.nodes
    drawn, occupancy = results.centroids[:MAX_STATES], results.table("state_checks")["occupancy"].tolist()
    if results.regions and results.regions.grid.is_volume:
        yield "regions", brains.plot_regions(results.regions.image, mni)
    elif results.regions and surfaces.has_surface(results.regions.grid, results.model.space):
        yield "regions", surfaces.plot_surface_regions(results.regions.grid, results.regions.labels)
    if results.components_file:
        space = results.sidecar("components")["Space"]
        maps, is_mni = open_image(results.components_file), space.startswith("MNI") or (mni and not space)
        yield "components", components.plot_components(maps, nodes["name"].tolist(), is_mni)
    if (elbow := results.optional("elbow")) is not None and len(elbow) > 3:
        yield "elbow", figures.plot_elbow(elbow, results.n_states)
    features = results.connectivity.features
    if features.are_edges:
        yield "states", figures.plot_states(drawn, nodes, occupancy, features.unit)
        if {"x", "y", "z"} <= set(nodes) and nodes[["x", "y", "z"]].notna().all(axis=None):
            yield "connectomes", brains.plot_connectomes(drawn, nodes, mni, features.unit)
    else:
        yield "states", figures.plot_region_states(drawn, nodes, occupancy, features.unit)

    runs = list(results.runs.values())
    if len(runs) > _MAX_IN_ORDER:
        runs = [runs[row] for row in results.metrics["occupancy_1"].sort_values(ascending=False, kind="stable").index]
    shown = [runs[row] for row in evenly_spaced(len(runs), _MAX_SEQUENCES)]
    yield "sequences", figures.plot_sequences({run.name: run.sequence for run in shown}, results.n_states)

    for number, contrast in enumerate(results.contrasts, 1):
        yield from ((_numbered(name, number), figure) for name, figure in contrast_figures(results, contrast))
    if not results.contrasts:
        yield "measures", figures.plot_measures(results.participant_metrics)


def _numbered(name: str, number: int) -> str:
    """A figure's name for a contrast, which counts from 1."""
    return name if number == 1 else f"{name}-{number}"
