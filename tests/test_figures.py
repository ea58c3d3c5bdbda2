"""The plotting functions alone, on made-up arrays."""

import doctest
import io
import os
import subprocess
import sys

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex

from dfnc_nipype import report
from dfnc_nipype.report import plot_connectomes, plot_regions, plot_states
from dfnc_nipype.report.figures import plot_region_states

pytestmark = pytest.mark.filterwarnings("error")

ORANGE, GREEN = "#e69f00", "#009e73"  # of regions 1 and 2
NODES = pd.DataFrame({"name": list("abcd"), "x": [-50, -30, 40, 20], "y": [-60, 30, 10, -20], "z": [5, 20, 45, -10]})
# The first edge, a–b on the left, departs most in states 1 and 2; the last, c–d, in state 3.
CENTROIDS = 0.9 * np.eye(6)[2] + np.array([[0.4, 0, 0, 0, 0, -0.1], [-0.4, 0, 0, 0, 0, -0.1], [0, 0, 0, 0, 0, 0.2]])
DRAW_BOTH = """
import hashlib, io, sys
import matplotlib, nibabel, numpy, pandas
from dfnc_nipype.report import plot_connectomes, plot_regions
before = dict(dict.items(matplotlib.rcParams))
figures = [
    plot_regions(nibabel.Nifti1Image(numpy.arange(8, dtype="i2").reshape(2, 2, 2), numpy.diag([9, 9, 9, 1]))),
    plot_connectomes(numpy.array([[0.1], [0.5]]), pandas.DataFrame({"x": [-9, 9], "y": 0, "z": 0})),
]
"""


def two_regions(axes="RAS"):
    """10 mm voxels: region 1 from x = -55 to -25 and y = 5 to 35, region 2 from x = 25 to 45 and y = -55 to -35."""
    labels = np.zeros((11, 10, 1), np.int16)
    labels[:3, 6:9], labels[8:10, :2] = 1, 2
    image = nib.Nifti1Image(labels, nib.affines.from_matvec(10 * np.eye(3), [-50, -50, 20]))
    return image.as_reoriented(nib.orientations.ornt_transform(*map(nib.orientations.axcodes2ornt, ("RAS", axes))))


def slices(figure):
    return [axes for axes in figure.axes if axes.images]


def views(figure):
    return [axes for axes in figure.axes[:-1] if axes.collections]


def render(figure):
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())


def colours_at(axes, points):
    """The rendered colour at each point, given in mm."""
    pixels = render(axes.figure)[::-1]
    return [to_hex(pixels[int(y), int(x)] / 255) for x, y in axes.transData.transform(points)]


def python(script, **environment):
    result = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()


@pytest.mark.parametrize("orientation", ["RAS", "LAS", "LPI", "ASL"])
def test_regions_lie_under_the_letter_of_their_side(orientation):
    (axes,) = slices(plot_regions(two_regions(orientation)))
    pixels = render(axes.figure)[..., :3]
    letters = {text.get_text(): text.get_window_extent().x0 for text in axes.texts}
    left, right = (np.nonzero((pixels == list(bytes.fromhex(one[1:]))).all(axis=2))[1] for one in (ORANGE, GREEN))
    assert left.max() < (letters["L"] + letters["R"]) / 2 < right.min()
    assert letters["L"] < letters["R"]


@pytest.mark.parametrize("orientation", ["RAS", "LPI"])
def test_coarse_voxels_end_at_their_faces(orientation):
    (axes,) = slices(plot_regions(two_regions(orientation), mni=False))
    assert colours_at(axes, [(-53.5, 33.5), (-26.5, 6.5), (26.5, -53.5), (43.5, -36.5)]) == [ORANGE] * 2 + [GREEN] * 2
    assert set(colours_at(axes, [(-56.5, 20), (-23.5, 20), (35, -56.5), (35, -33.5)])) == {"#ffffff"}


def test_an_oblique_image_is_drawn_in_millimetres():
    image = two_regions()
    turn = nib.affines.from_matvec(nib.eulerangles.euler2mat(z=0.5))
    (axes,) = slices(plot_regions(nib.Nifti1Image(image.dataobj, turn @ image.affine), mni=False))
    centres = nib.affines.apply_affine(turn, [(-40, 20, 20), (35, -45, 20)])
    assert colours_at(axes, centres[:, :2]) == [ORANGE, GREEN]


@pytest.mark.parametrize("mni", [True, False])
def test_the_template_lies_only_behind_mni_regions(mni):
    (axes,) = slices(plot_regions(two_regions(), mni))
    assert (colours_at(axes, [(0, 0)]) != ["#ffffff"]) == mni


@pytest.mark.parametrize("mni", [True, False])
def test_regions_far_from_the_template_are_in_view(mni):
    image = two_regions()
    moved = nib.affines.from_matvec(np.eye(3), [200, 200, 200]) @ image.affine
    (axes,) = slices(plot_regions(nib.Nifti1Image(image.dataobj, moved), mni))
    assert colours_at(axes, [(160, 220), (235, 155)]) == [ORANGE, GREEN]


def test_each_of_1500_regions_is_drawn_in_one_of_nine_colours():
    labels = np.arange(1, 1501, dtype=np.int16).reshape(10, 15, 10)
    figure = plot_regions(nib.Nifti1Image(labels, np.diag([10, 10, 10, 1])), mni=False)
    images = [axes.images[0] for axes in slices(figure)]
    drawn = np.concatenate([image.to_rgba(image.get_array().compressed()) for image in images])
    assert sorted(np.unique(drawn, axis=0, return_counts=True)[1]) == [166] * 3 + [167] * 6


def test_each_state_shows_its_largest_departure_from_the_side_and_from_above():
    drawn = [
        sorted(line.get_xydata().tolist()) for axes in views(plot_connectomes(CENTROIDS, NODES)) for line in axes.lines
    ]
    first, last = [[[-60, 5], [30, 20]], [[-50, -60], [-30, 30]]], [[[-20, -10], [10, 45]], [[20, -20], [40, 10]]]
    assert drawn == first + first + last


def test_edges_share_the_scale_of_the_colour_bar():
    figure = plot_connectomes(CENTROIDS, NODES)
    drawn = [axes.lines[0].get_color() for axes in views(figure)[::2]]
    np.testing.assert_allclose(drawn, colormaps["RdBu_r"]([1, 0, 0.75]), atol=0.016)
    assert figure.axes[-1].get_ylim() == pytest.approx((-0.4, 0.4))


@pytest.mark.parametrize("mni", [True, False])
def test_a_left_edge_lies_on_the_side_of_the_letter_l(mni):
    above = views(plot_connectomes(CENTROIDS, NODES, mni))[1]
    render(above.figure)
    letters = {text.get_text(): text.get_window_extent().x0 for text in above.texts}
    assert above.lines[0].get_window_extent().x1 < (letters["L"] + letters["R"]) / 2 < letters["R"]


@pytest.mark.parametrize("mni", [True, False])
def test_the_outline_lies_only_behind_mni_nodes(mni):
    assert {bool(axes.patches) for axes in views(plot_connectomes(CENTROIDS[:2], NODES, mni))} == {mni}


@pytest.mark.parametrize("mni", [True, False])
def test_nodes_far_from_the_outline_are_in_view(mni):
    moved = NODES[["x", "y", "z"]] + 200
    side, above = views(plot_connectomes(CENTROIDS[:2], moved, mni))[:2]
    assert side.viewLim.count_contains(moved[["y", "z"]].to_numpy()) == 4
    assert above.viewLim.count_contains(moved[["x", "y"]].to_numpy()) == 4


@pytest.mark.parametrize(("n_states", "n_regions", "n_lines"), [(2, 2, 1), (1, 4, 0), (15, 4, 1), (2, 1500, 60)])
def test_the_number_of_edges_suits_the_size(n_states, n_regions, n_lines):
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame(rng.uniform(-40, 40, (n_regions, 3)), columns=list("xyz"))
    figure = plot_connectomes(rng.normal(size=(n_states, n_regions * (n_regions - 1) // 2)), nodes)
    figure.savefig(io.BytesIO())
    assert [len(axes.lines) for axes in views(figure)] == [n_lines] * 2 * n_states


@pytest.mark.parametrize("backend", ["", "svg", "module://not_installed"])
def test_brain_figures_leave_matplotlibs_settings_alone(backend):
    changed = "print([name for name, value in dict.items(matplotlib.rcParams) if value != before[name]])"
    assert python(DRAW_BOTH + changed, MPLBACKEND=backend) == "[]"


def test_brain_figures_are_not_left_with_pyplot():
    from matplotlib import pyplot

    before = pyplot.get_fignums()
    plot_regions(two_regions())
    plot_connectomes(CENTROIDS[:2], NODES)
    assert pyplot.get_fignums() == before


def test_brain_figures_give_the_same_bytes_in_every_process():
    digests = """
for figure in figures:
    for kind, metadata in (("pdf", {"CreationDate": None}), ("png", {})):
        figure.savefig(stream := io.BytesIO(), format=kind, metadata=metadata)
        print(hashlib.sha256(stream.getvalue()).hexdigest())
"""
    assert python(DRAW_BOTH + digests, PYTHONHASHSEED="1") == python(DRAW_BOTH + digests, PYTHONHASHSEED="2")


def test_importing_the_report_does_not_load_nilearn():
    assert python("import sys, dfnc_nipype.report.page; print('nilearn' in sys.modules)") == "False"


@pytest.mark.parametrize(
    ("plot", "centroids", "label"),
    [
        (plot_states, CENTROIDS, "cosine"),
        (plot_region_states, CENTROIDS[:, :4], "cosine"),
        (plot_connectomes, CENTROIDS[:2], "cosine, less the mean of the states"),
    ],
)
def test_the_unit_is_on_the_colour_bar(plot, centroids, label):
    assert plot(centroids, NODES, unit="cosine").axes[-1].get_ylabel() == label


@pytest.fixture
def heat_map():
    nodes = NODES.assign(network=["Visual", "Motor", "Visual", "Motor"])
    return plot_region_states(np.array([[1.0, 2, 3, 4], [-1, 0, 4, 2]]), nodes, [0.25, 0.75]).axes[0]


def test_region_states_are_ordered_by_network(heat_map):
    assert heat_map.images[0].get_array().tolist() == [[1, 3, 2, 4], [-1, 4, 0, 2]]


def test_region_states_name_each_network_at_its_centre(heat_map):
    ticks = {label.get_text(): label.get_position()[0] for label in heat_map.get_xticklabels()}
    assert ticks == {"Visual": 0.5, "Motor": 2.5}


def test_region_states_show_their_occupancy(heat_map):
    labels = [label.get_text() for label in heat_map.get_yticklabels()]
    assert labels == ["State 1 (25% of the time)", "State 2 (75% of the time)"]


def test_region_states_have_zero_in_the_middle_of_the_scale(heat_map):
    assert heat_map.images[0].get_clim() == (-4, 4)


@pytest.mark.parametrize("name", [name for name in report.__all__ if name.startswith("plot_")])
def test_the_example_runs(name):
    (example,) = doctest.DocTestFinder().find(getattr(report, name), globs={})
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > 0
    assert failed == 0
