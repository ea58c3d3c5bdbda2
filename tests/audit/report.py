"""The figures, the page and the logs, against the tables that were checked before them."""

import base64
import hashlib
import html
import json
import platform
import re
from importlib.metadata import version
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image

from tests.audit.ledger import compare
from tests.audit.paper import in_words


def watch_figures(monkeypatch):
    """Each figure that is saved from now on, by the bytes that it gave."""
    saved, save = {}, Figure.savefig

    def savefig(figure, stream, **options):
        save(figure, stream, **options)
        saved[stream.getvalue()] = figure

    monkeypatch.setattr(Figure, "savefig", savefig)
    return saved


def saved_figures(ledger, saved):
    """Each figure's axes, by its name."""
    figures, page = {}, (ledger.root / "report.html").read_text()
    for path in ledger.root.glob("figures/*.png"):
        png, pdf = (ledger.path(f"figures/{path.stem}.{kind}").read_bytes() for kind in ("png", "pdf"))
        assert saved[png] is saved[pdf]
        assert base64.b64encode(png).decode() in page
        assert Image.open(path).info["dpi"] == pytest.approx((300, 300), abs=0.01)
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf
        figures[path.stem] = saved[png].axes
    return figures


def check_figures(ledger, figures, sequences, nodes, dots):
    """Those of ``figures`` that are left. ``dots`` has, for each level of the contrast, its people's measures."""
    centres, edges = sequences[0].centres, np.triu_indices(len(nodes), 1)
    places = ledger.read("group/nodes.tsv")["network"].rank(method="dense").rank(method="first").to_numpy(int) - 1
    drawn = [axes.images[0].get_array().data[np.ix_(places, places)][edges] for axes in figures.pop("states")[:-1]]
    compare(drawn, centres, 1e-6, "states")

    elbow, (curve, bars) = ledger.read("group/elbow.tsv"), figures.pop("elbow")
    compare(curve.lines[0].get_ydata(), elbow["inertia"] / elbow["inertia"][0], 1e-6, "elbow")
    compare([bar.get_height() for bar in bars.patches], elbow["sharpness"].dropna(), 1e-6, "sharpness")

    image = figures.pop("sequences")[0].images[0]
    times = np.linspace(0, 60 * image.get_extent()[1], image.get_array().shape[1])
    order = sequences
    if len(sequences) > 40:
        order = sorted(sequences, key=lambda one: -np.mean(one.states[one.kept] == 0))
    for row, one in zip(image.get_array().filled(np.nan), order, strict=True):
        windows = (times / one.run.tr + 1e-9).astype(int)[times <= one.run.tr * (len(one.states) - 1) + 1e-9]
        compare(row[: len(windows) - 1], one.states[windows[:-1]] + 1, 0, "sequences")

    for axes, start in zip(figures.pop("measures"), ("occupancy", "dwell", "transitions_per"), strict=True):
        for line, table in zip(axes.lines, dots, strict=True):
            compare(np.sort(line.get_ydata()), np.sort(table.filter(like=start), axis=None), 1e-4, "measures")

    if "x" in nodes:
        views = [axes for axes in figures.pop("connectomes") if axes.lines]
        departures = centres - centres.mean(axis=0)
        shades = colormaps["RdBu_r"](0.5 + departures / (2 * np.abs(departures).max()))
        for panels, plane in ((views[::2], ["y", "z"]), (views[1::2], ["x", "y"])):
            places = nodes[plane].to_numpy()
            for axes, own, colours in zip(panels, departures, shades, strict=True):
                strongest = np.argsort(np.abs(own))[-(len(own) // 4) :]
                # nilearn draws a matrix's lower triangle, row by row.
                strongest = sorted(strongest, key=lambda edge: (edges[1][edge], edges[0][edge]))
                ends = np.column_stack(edges[::-1])[strongest]
                compare([line.get_xydata() for line in axes.lines], places[ends], 1e-6, "edges' ends")
                # Rounding can tip a value into the next of the 256 colours.
                compare([line.get_color() for line in axes.lines], colours[strongest], 0.016, "edges' colours")
                compare(axes.collections[-1].get_offsets(), places, 1e-6, "nodes")
    if "regions" in figures:
        regions = nib.load(next(ledger.root.glob("tpl-*/anat/*.nii.gz")))
        labels, heights = np.asarray(regions.dataobj), []
        points = nib.affines.apply_affine(regions.affine, np.argwhere(labels))
        for axes in (axes for axes in figures.pop("regions") if axes.images):
            heights.append(float(re.search(r"z = (-?\d+)", axes.get_title())[1]))
            in_slice, drawn = points[:, 2] == heights[-1], axes.images[-1].get_array()
            left, right, back, front = axes.images[-1].get_extent()
            columns = (points[in_slice, 0] - left) / (right - left) * drawn.shape[1]
            rows = (front - points[in_slice, 1]) / (front - back) * drawn.shape[0]
            shown = drawn.filled(0)[rows.astype(int), columns.astype(int)]
            compare(shown, labels[labels > 0][in_slice] % 9 + 1, 0, "regions")
            assert drawn.count() == in_slice.sum()
        compare(heights, np.unique(points[:, 2]), 0, "slices")
    assert not figures


def check_tables(ledger, page):
    tables = re.findall(r"<table>(.*?)</table>.*?<code>(.*?)</code>.*?<dl>(.*?)</dl>", page, re.DOTALL)
    assert len(tables) == page.count("<table>") > 2
    for table, name, legend in tables:
        header, *rows = (re.findall(r"<t[hd]>(.*?)</t[hd]>", row) for row in table.split("<tr>")[1:])
        columns, stored = dict(re.findall(r'<dt title="(.*?)">(.*?)</dt>', legend)), ledger.read(name)
        assert list(columns.values()) == header
        if name == "group/metrics.tsv":
            runs = stored.fillna({"mean_fd": -1}).itertuples()
            worst = sorted(
                runs, key=lambda run: (-int(100 * run.n_censored / run.n_volumes), -run.mean_fd, -run.inertia)
            )
            stored = stored.loc[[run.Index for run in worst[:20]]]
        elif name.endswith("_statistics.tsv"):
            stored = stored.loc[np.lexsort([stored.get("p", stored.index), stored["p_corrected"]])[:10]]
        elif name == "group/statistics.tsv":
            stored = stored[:50]
        if name in ("group/statistics.tsv", "group/reliability.tsv"):
            stored["measure"] = stored["measure"].map(in_words)
        assert len(rows) == len(stored), name
        for column, cells in zip(columns, zip(*rows, strict=True), strict=True):
            if stored[column].dtype.kind in "fi":
                shown = [float(cell.replace("n/a", "nan").replace(",", "")) for cell in cells]
                np.testing.assert_allclose(shown, stored[column], rtol=5e-3, err_msg=name)
            else:
                assert list(map(html.unescape, cells)) == stored[column].fillna("n/a").tolist(), name
    assert not re.search(r"(occupancy|dwell_time|static_r2)_\d", re.sub("<.*?>", "", page))
    contents = re.findall(r'<a href="#(.*?)">(.*?)</a>', page)
    assert contents == re.findall(r'<h2 id="(.*?)">(.*?)</h2>', page) and len(contents) == page.count("<h2")


def check_page(ledger, findings, warnings, methods):
    """Every table on the page against its file; and the sentences, which the logs repeat."""
    page = ledger.path("report.html").read_text()
    check_tables(ledger, page)
    summary = json.loads(ledger.path("logs/summary.json").read_text())
    assert summary == {"warnings": warnings, "findings": findings}
    text, *references = ledger.path("logs/CITATION.md").read_text().strip().split("\n\n")
    assert text == methods
    assert [entry.split(". ")[0] for entry in references] == sorted(re.findall(r"([\w-]+ et al)\. \d{4}", text))
    assert all(line in html.unescape(page) for line in [*findings, *warnings, text, *references])

    runs = ledger.read("group/metrics.tsv")
    censored = runs["n_censored"].sum() / runs["n_volumes"].sum()
    assert f"Used: {len(runs)}, with {runs['n_windows'].sum():,} windows.\n{censored:.1%} of their" in page


def check_logs(ledger, options):
    from dfnc_nipype.cli import build_parser

    stored = json.loads(ledger.path("logs/settings.json").read_text())
    helps = {action.dest: action.help for action in build_parser()._actions}
    for name, value in stored.items():
        if name in options:
            assert value == ([options[name]] if name == "contrast" else options[name]), name
        elif not isinstance(value, bool) and value not in (None, []):
            assert f"(default: {value})" in helps[name], name
    assert stored.keys() >= options.keys()
    libraries = ("dfnc-nipype", "nipype", "numpy", "scipy", "numba", "nibabel", "scikit-learn", "hdbscan", "pybids")
    versions = {name: version(name) for name in libraries} | {"python": platform.python_version()}
    ledger.json("logs/versions.json", versions)
    graph = ledger.path("logs/graph.dot").read_text()
    assert ("test_contrast" in graph, "surrogates" in graph) == ("contrast" in options, "null" in options)
    makers = [{"Name": "dfnc-nipype", "Version": version("dfnc-nipype")}]
    description = {"Name": "Dynamic functional network connectivity", "BIDSVersion": "1.11.0", "GeneratedBy": makers}
    ledger.json("dataset_description.json", description | {"DatasetType": "derivative", "FormatVersion": 3})
    assert "/group" in ledger.path(".bidsignore").read_text().split()  # the validator is run on it elsewhere


def check_model(ledger, nodes, k, fit, options):
    settings = {"window": 44, "taper_sigma": 6, "remove_run_mean": False, "high_pass": 1 / 44, "low_pass": 0.15}
    settings |= {"connectivity": "correlation", "fd_thresh": 0.5, "spike_thresh": 5}
    from_images, template = "timeseries" not in options, options.get("template")
    if from_images:
        settings |= {"regions": options.get("regions", "hdbscan"), "atlas": options.get("atlas", "talairach")}
        settings |= {"smoothing": 0, "denoise": "24p+wmcsf"} | ({"template": template} if template else {})
    regions = next(ledger.root.glob("tpl-*/anat/*.nii.gz"), None)

    def digest(path):
        return path and hashlib.sha256(Path(path).read_bytes()).hexdigest()[:32]

    sharpness = ledger.read("group/elbow.tsv")["sharpness"][k - 1]
    names = ledger.read("group/nodes.tsv")["network"].tolist()
    model = {
        "format": 3,
        "clustering": "two-step",
        "settings": settings,
        "from_images": from_images,
        "regions_file": regions and str(regions.relative_to(ledger.root)),
        "regions_digest": digest(regions),
        "template_digest": digest(template),
        "regions": nodes["name"].tolist(),
        "regions_are_named": from_images,
        "filters": [[1 / 44, 0.15]],
        "n_input_regions": len(nodes) + (not from_images),
        "input_columns": list(range(len(nodes))),
        "space": "MNI152NLin2009cAsym" if from_images else "",
        "time_axis": None if from_images else 0,
        "n_states": k,
        "warnings": [],
        "fit": fit,
        "networks": {
            "names": names,
            "n_from_model": 0,
            "n_grouped": 10,
            "n_communities": len(set(names)),
            "n_other": 0,
        },
        "harmonisation": None,
        "elbow": {"n_states": k, "clear": bool(sharpness > {2: 4.048, 3: 2.618}[k])},
    }
    ledger.json("group/model.json", model)
