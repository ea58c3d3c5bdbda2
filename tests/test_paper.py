"""The tables and figures by group, in the designs that ``test_every_number`` lacks; and at their limits."""

import io
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from nilearn.datasets import load_fsaverage

from dfnc_nipype.core import simulation
from dfnc_nipype.io.files import under
from dfnc_nipype.io.grids import Grid
from dfnc_nipype.report import people, style
from dfnc_nipype.report.components import write_mean_maps
from dfnc_nipype.report.matrices import Axis, Effect, plot_group_matrices
from dfnc_nipype.report.surfaces import has_surface, plot_surface_regions
from tests.audit import paper, report, signals
from tests.audit.ledger import Ledger
from tests.audit.states import Sequence


@pytest.fixture
def analyse(dfnc, tmp_path, out, monkeypatch):
    """Of three arms and three sessions. One person misses a session, one has a further run, and one lacks an age."""
    (root := tmp_path / "in").mkdir()
    rng, rows = np.random.default_rng(1), []
    loadings = simulation.state_loadings(2, 10, rng)
    for person, session in np.ndindex(19, 3):
        own, arm = [], "ABC"[person % 3]
        for number in range(1, {(4, 1): 1, (5, 2): 3}.get((person, session), 2)):
            name, n_volumes = f"sub-{person:02d}_ses-{session + 1}_run-{number}", 120 + 40 * number
            odds = np.array([1 + 4 * (arm == "B" and session > 0), 1])
            values = simulation.switching_signals(
                loadings, simulation.state_sequence(n_volumes, 45, odds, rng), rng, 0.7
            )
            values[:, :3] += (arm == "B") * session * rng.standard_normal((n_volumes, 1)) / 2
            motion = rng.uniform(0, 0.3, n_volumes)
            motion[70 : 70 + rng.integers(0, 12)] = 0.9
            np.save(root / f"{name}.npy", values)
            np.savetxt(root / f"{name}_fd.txt", motion)
            own.append(signals.Run({}, name, 2, motion, motion <= 0.5, np.empty((n_volumes, 0)), values))
        traits = {"arm": arm, "age": 20 + person**1.3 if person else np.nan, "sex": "FM"[person % 2]}
        who = {"participant_id": f"sub-{person:02d}", "session": session + 1}
        rows += [who | traits | {"score": rng.normal(), "runs": own}] if own else []
    table = pd.DataFrame(rows).astype({"arm": "category", "sex": "category"})
    table.drop(columns="runs").to_csv(root / "participants.tsv", sep="\t", index=False, na_rep="n/a")
    saved = report.watch_figures(monkeypatch)

    def run(*flags):
        given = ["--timeseries", "*.npy", "--motion", "*_fd.txt", "--tr", 2, "--n-states", 2, "--permutations", 200]
        dfnc(root, out, "group", *given, "--no-adjust", *flags)
        ledger, centres = Ledger(out), np.load(out / "group/centroids.npy")
        report.check_tables(ledger, (out / "report.html").read_text())
        found = table.assign(runs=[[Sequence(one, centres) for one in own] for own in table["runs"]])
        return ledger, report.saved_figures(ledger, saved), found.sort_values(["session", "participant_id"])

    return run


def pooled(rows):
    people = rows.groupby("participant_id", as_index=False)
    return people.first().assign(runs=[[run for row in own["runs"] for run in row] for _, own in people])


def test_a_trial_with_several_contrasts_and_pairs(analyse):
    flags = ["--contrast", "arm:session", "--contrast", "arm", "--reference", "arm=C", "--covariates", "age", "sex"]
    ledger, figures, rows = analyse(*flags)
    rows = rows.dropna(subset="age").sort_values("arm", kind="stable", key=lambda arm: arm.map("CAB".index).astype(int))
    rows["along"], label = "session " + rows["session"].astype(str), "arm:session: any interaction"
    contrasts = {
        label: (rows.assign(group=rows["arm"].astype(str) + ", " + rows["along"]), ["age", "sex"]),
        "arm: any difference among 3 levels": (rows.assign(group=rows["arm"].astype(str)), ["age", "sex"]),
    }

    def compares(pair, group):
        return all(level in pair for level in group.split(", session "))

    paper.check_paper(ledger, figures, contrasts, compares)
    paper.check_changes(figures.pop("changes"), ledger, label, rows.assign(group=rows["arm"].astype(str)))
    assert set(figures) == {"elbow", "states", "sequences", "measures", "measures-2"}
    assert (ledger.read("group/static_edge_statistics.tsv")["q"] < 0.05).any()  # so marks were checked
    assert (ledger.read("group/static_component_statistics.tsv")["p_corrected"] <= 0.05).any()


def test_a_slope_by_group_with_sessions_pooled(analyse):
    ledger, figures, rows = analyse("--contrast", "sex:age")
    rows, label = pooled(rows.dropna(subset="age")).sort_values("sex", kind="stable"), "sex:age: (M - F) × slope"
    paper.check_paper(ledger, figures, {label: (rows.assign(group=rows["sex"]), ["age"])})
    paper.check_scatter(figures["scatter"], ledger, label, rows.assign(group=rows["sex"]), "age")


def test_a_score_that_changes(analyse):
    ledger, figures, rows = analyse("--contrast", "score")
    within, between = (f"score: slope, {scope} people" for scope in ("within", "between"))
    rows["group"], rows["mean"] = "All", rows.groupby("participant_id")["score"].transform("mean")
    paper.check_paper(ledger, figures, dict.fromkeys([within, between], (rows, ["score"])))
    paper.check_scatter(figures["scatter"], ledger, within, rows.assign(x=rows["score"] - rows["mean"]), "x")
    paper.check_scatter(figures["scatter-2"], ledger, between, rows, "mean")
    labels = [figures[name][0].get_xlabel() for name in ("scatter", "scatter-2")]
    assert labels == ["score, less the person's mean", "score, the person's mean"]


def test_no_contrast_replaces_the_tables_of_one(analyse, out):
    analyse("--contrast", "sex")
    ledger, figures, rows = analyse()
    paper.check_paper(ledger, figures, {None: (pooled(rows).assign(group="All"), [])})
    assert set(figures) == {"elbow", "states", "sequences", "measures"}
    assert not (out / "group/sample_connectivity.npy").exists()


def test_a_large_matrix_keeps_only_significant_cells_below_its_diagonal():
    values = np.random.default_rng(0).normal(size=(1, 30, 30))
    axis, effect = Axis(["a", "b"], np.array([0, 10, 30])), Effect("$\\frac$", "per $\\frac$", values, values > 1)
    figure = plot_group_matrices(values[None], ["$\\frac$"], ["State 1"], axis, "Fisher z", effect)
    figure.savefig(io.BytesIO())  # as mathematics, those names would raise
    expected = np.triu(values[0], 1) + np.tril(values[0] * (values[0] > 1))
    np.testing.assert_array_equal(figure.axes[0].images[1].get_array().filled(0), expected)


def test_a_large_cohort_has_few_dots_and_lines_but_means_of_all():
    x = pd.Series(np.random.default_rng(0).normal(size=40_000), name="$\\frac$")
    values, everybody = (x**3).to_frame("y"), pd.Series("All", x.index)
    figure = people.plot_scatter(values, x, everybody)
    figure.savefig(io.BytesIO())
    dots, line = figure.axes[0].lines
    assert len(dots.get_xdata()) == 300
    np.testing.assert_allclose(line.get_ydata(), np.polyval(np.polyfit(x, x**3, 1), line.get_xdata()))

    occasions = pd.Series(["1", "2"] * 20_000, dtype="category")
    (axes,) = people.plot_changes(values, pd.Series(x.index // 2), occasions, everybody).axes
    assert len(axes.collections[0].get_paths()) == 60
    np.testing.assert_allclose(axes.lines[1].get_ydata(), values.to_numpy().reshape(-1, 2).mean(axis=0))


def test_no_group_has_a_states_colour():
    assert set(style.GROUP_COLOURS).isdisjoint(style.colours(10))


@pytest.mark.parametrize("n_vertices", [10242, 40962])
def test_surface_regions_lie_on_their_own_side_and_end(n_vertices):
    """Orange is the front of the left hemisphere's outside, and green the top of the right's inside."""
    left, right = (load_fsaverage()["inflated"].parts[side].coordinates for side in ("left", "right"))
    labels = np.zeros((2, n_vertices), int)
    labels[0, :10242] = (left[:, 0] < left[:, 0].mean() - 15) & (left[:, 1] > 20)
    labels[1, :10242] = 2 * (
        (right[:, 0] < right[:, 0].mean() - 20) & (np.abs(right[:, 2] - 25) < 10) & (np.abs(right[:, 1]) < 40)
    )
    canvas = FigureCanvasAgg(plot_surface_regions(Grid.of_hemispheres(n_vertices, n_vertices), labels.ravel()))
    canvas.draw()
    red, green, blue = np.moveaxis(np.asarray(canvas.buffer_rgba())[..., :3].astype(int), 2, 0)
    orange, teal = (np.argwhere(own) / red.shape for own in (red > blue + 80, green > red + 80))
    assert orange[:, 1].max() < 0.125
    assert teal[:, 1].min() > 0.75
    assert teal[:, 0].max() < 0.5


def test_only_fsaverage_has_a_surface():
    assert has_surface(Grid.of_hemispheres(10242, 10242), "fsaverage5")
    assert not has_surface(Grid.of_hemispheres(10242, 10242), "fsLR")
    assert not has_surface(Grid.of_hemispheres(642, 642), "fsaverage3")


@pytest.mark.parametrize(("space", "expected"), [("MNI152NLin6Asym", 1.5), ("T1w", 1)])
def test_maps_are_averaged_only_where_brains_line_up(tmp_path, space, expected):
    files = {f"sub-{n}": str(tmp_path / f"sub-{n}_space-{space}_components.nii.gz") for n in (1, 2, 3)}
    for n, path in enumerate(files.values(), 1):
        nib.Nifti1Image(np.full((2, 2, 2 + n // 3, 3), n, np.float32) * np.arange(3), np.eye(4)).to_filename(path)
    results = SimpleNamespace(runs=files, model=SimpleNamespace(input_columns=[1, 2], regions=["b", "c"]))
    write_mean_maps(under(tmp_path), results, files)
    assert nib.load(tmp_path / "group/components.nii.gz").get_fdata()[0, 0, 0].tolist() == [expected, 2 * expected]
