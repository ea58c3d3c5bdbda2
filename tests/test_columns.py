"""What each column of ready signals is, and the choice of regions by --nodes."""

import numpy as np
import pandas as pd
import pytest

from dfnc_nipype import InputError
from dfnc_nipype.io.label_tables import read_labels
from dfnc_nipype.io.node_tables import read_nodes
from dfnc_nipype.regions.nodes import ready_nodes
from tests.studies import BoldStudy, SignalStudy, find, load_signals, planted_runs, read

NAMES = [f"area {letter}" for letter in "abcdefghijkl"]
RUNS = planted_runs(4, 150, 12, 2)[0]


def save(root, headings, change=lambda person, table: table):
    for person, run in enumerate(RUNS):
        table = change(person, pd.DataFrame(run, columns=headings))
        table.to_csv(root / f"sub-{person}.tsv", sep="\t", index=False, header=headings is not None)


@pytest.mark.parametrize("extra", [["GlobSig"], ["WM", "Vent", "Brain"], ["time"], ["global_signal", "csf", "trans_x"]])
def test_columns_that_are_no_regions_are_not_analysed(tmp_path, extra):
    save(tmp_path, NAMES, lambda person, table: table.assign(**dict.fromkeys(extra, np.arange(150.0) ** 1.5)))
    study, found = load_signals(tmp_path, "*.tsv")
    np.testing.assert_allclose(found, RUNS)
    assert list(ready_nodes(study.layout).passed_over) == extra


@pytest.mark.parametrize("first", [0, 1, 2001])
@pytest.mark.parametrize("n_sorted_as_text", [1, 3, 4])
def test_headings_that_are_numbers_beat_position(tmp_path, first, n_sorted_as_text):
    headings = [str(first + number) for number in range(12)]
    save(tmp_path, headings, lambda person, table: table[sorted(headings)] if person < n_sorted_as_text else table)
    np.testing.assert_allclose(load_signals(tmp_path, "*.tsv")[1], RUNS)


def test_a_last_column_that_counts_is_no_region(tmp_path):
    save(tmp_path, None, lambda person, table: table.assign(t=0.72 * np.arange(150)))
    np.testing.assert_allclose(load_signals(tmp_path, "*.tsv")[1], RUNS)


def test_a_numbered_column_that_a_file_lacks_is_missing_there(tmp_path):
    save(tmp_path, range(1, 13), lambda person, table: table.drop(columns=5) if person == 2 else table)
    np.testing.assert_allclose(load_signals(tmp_path, "*.tsv")[1][2], np.where(np.arange(12) == 4, np.nan, RUNS[2]))


@pytest.mark.parametrize("index_name", [None, "volume"])
def test_the_header_rows_of_pandas(tmp_path, index_name):
    levels = pd.MultiIndex.from_arrays([list("xy") * 6, NAMES], names=["network", "region"])
    for person, run in enumerate(RUNS):
        pd.DataFrame(run, columns=levels).rename_axis(index=index_name).to_csv(tmp_path / f"sub-{person}.csv")
    study, found = load_signals(tmp_path, "*.csv")
    np.testing.assert_allclose(found, RUNS)
    assert list(study.layout.names) == NAMES


def chosen(root, headings, text):
    """The places of the regions that a table chooses, in its order."""
    save(root, headings)
    (root / "nodes.txt").write_text(text)
    study, found = load_signals(root, "*.tsv", nodes=root / "nodes.txt")
    signals = found[0][:, ready_nodes(study.layout).completed(str(root / "nodes.txt")).order]
    return [int(np.abs(RUNS[0] - column[:, None]).sum(axis=0).argmin()) for column in signals.T]


SHUFFLED = [f"IC{number}" for number in (5, 1, 12, 2, 3, 4, 6, 7, 8, 9, 10, 11)]
ALL = list(range(12))


@pytest.mark.parametrize(
    ("headings", "text", "places"),
    [
        (None, "9\n2\n12", [8, 1, 11]),
        (None, "9, 2, 12", [8, 1, 11]),
        (None, "SC, 9, 2\nVI, 12", [8, 1, 11]),
        (None, "Index,Name\n9,Thalamus\n2,Caudate", [8, 1]),
        (None, "index,name\n0,Background\n9,Thalamus\n2,Caudate", [8, 1]),
        (None, "9 Left thalamus\n2 Caudate", [8, 1]),
        (None, "index\n3\n0", [3, 0]),
        (None, "region_9\nregion_2", [8, 1]),
        (None, "id,name\n" + "".join(f"{69 - 5 * n},n{n}\n" for n in ALL), ALL),
        (None, "index,name\n" + "".join(f"{12 - n},n{n}\n" for n in ALL), ALL[::-1]),
        (NAMES, "Area K\narea b", [10, 1]),
        (NAMES, "index,name\n1,area k\n2,area b", [10, 1]),
        (NAMES, "name\nlost\n" + "\n".join(NAMES), ALL),
        (NAMES, "3\n1", [2, 0]),
        (NAMES, "\n".join(name.replace(" ", "_") for name in NAMES[::-1]), ALL[::-1]),
        ([f"atlas.{name}" for name in NAMES], "area k\narea b", [10, 1]),
        (NAMES, "column,name\n" + "".join(f"{n + 1},new{n}\n" for n in ALL), ALL),
        (None, "ROI,name\n" + "".join(f"{12 - n},n{n}\n" for n in ALL), ALL[::-1]),
        (SHUFFLED, "component,name\nIC12,x\nIC5,y", [2, 0]),
        ([*range(1, 12), "GlobSig"], "11\n2", [10, 1]),
        (SHUFFLED, "12\n5", [2, 0]),
        (SHUFFLED, "index,network\n" + "".join(f"{n + 1},x\n" for n in ALL), [1, 3, 4, 5, 0, 6, 7, 8, 9, 10, 11, 2]),
        (SHUFFLED, "column\n12\n5", [11, 4]),
        (range(2001, 2013), "index\n2012\n2003", [11, 2]),
        (ALL, "name\n3\n1", [3, 1]),
        (ALL, "index\n12\n1", [11, 0]),
        (["WM", *NAMES[1:]], "WM\narea c", [0, 2]),
        (["WM", *NAMES[1:]], "network\n" + "x\n" * 11, ALL[1:]),
    ],
)
def test_nodes_choose_and_order_the_regions(tmp_path, headings, text, places):
    assert chosen(tmp_path, headings, text) == places


@pytest.mark.parametrize(
    ("headings", "text", "cause"),
    [
        (None, "9\n13", "no region has the number 13"),
        (None, "\n".join(map(str, range(1, 14))), "no region has the number 13"),
        (None, "9\n2\n9", "region_9 twice"),
        (None, "Thalamus\nCaudate", "2 rows for 12 regions"),
        (NAMES, "area a\naera b", "no region is called 'aera b'. Did you mean area b"),
        (NAMES, "\n".join(f"new{n}" for n in ALL), "none of its names is a heading"),
        (NAMES[:6] * 2, "area a\narea b", "several regions are called area a"),
        (None, "index,name\n2,B\n,C\n1,A", "index is a whole number in some rows"),
        (ALL, "3\n1", "from 0 or from 1"),
    ],
)
def test_a_row_of_nodes_that_matches_nothing_is_refused(tmp_path, headings, text, cause):
    with pytest.raises(InputError, match=cause):
        chosen(tmp_path, headings, text)


def test_a_selection_gives_what_files_of_those_regions_give(dfnc, tmp_path, out):
    whole, part, listed = SignalStudy(tmp_path / "whole"), SignalStudy(tmp_path / "part"), [9, 2, 12, 5, 6, 1]
    for path in sorted(whole.root.iterdir()):
        run = np.load(path)
        np.save(part.root / path.name, run[:, np.subtract(listed, 1)])
        run[70, [2, 3, 6, 7, 9, 10]] += 500  # must censor nothing
        np.save(path, run)
    (nodes := tmp_path / "nodes.txt").write_text("\n".join(map(str, listed)))
    dfnc(whole.root, out, "group", *whole.flags, "--nodes", nodes, "--n-states", 2)
    dfnc(part.root, tmp_path / "expected", "group", *whole.flags, "--n-states", 2)
    centroids = [np.load(root / "group/centroids.npy") for root in (out, tmp_path / "expected")]
    np.testing.assert_allclose(*centroids, atol=1e-5)
    assert read(out / "group/nodes.tsv")["name"].tolist() == [f"region_{number}" for number in listed]
    assert read(out / "group/excluded.tsv")["region"].tolist() == [f"region_{n}" for n in (3, 4, 7, 8, 10, 11)]

    # The model knows its columns, whether the table is given again or not.
    SignalStudy(whole.root)
    for name, flags in (("again", ["--nodes", nodes]), ("without", [])):
        dfnc(whole.root, tmp_path / name, "group", *whole.flags, "--model", out, *flags)
        pd.testing.assert_frame_equal(read(tmp_path / name / "group/metrics.tsv"), read(out / "group/metrics.tsv"))


def test_nodes_choose_among_an_atlass_labels_by_their_ids(dfnc, tmp_path, out):
    study = BoldStudy(tmp_path / "in", 2)
    (nodes := tmp_path / "nodes.txt").write_text("50\n10\n30\n")
    dfnc(
        study.root,
        out,
        "group",
        *study.flags,
        "--regions",
        "atlas",
        "--nodes",
        nodes,
        "--save-windows",
        "--taper-sigma",
        0,
    )
    names = ["label_50", "label_10", "label_30"]
    assert read(out / "group/nodes.tsv")["name"].tolist() == names
    signals = read(next(out.glob("sub-01/func/*_timeseries.tsv")))[names][:22]
    expected = np.arctanh(signals.corr().to_numpy()[np.triu_indices(3, 1)])
    np.testing.assert_allclose(np.load(next(out.glob("sub-01/func/*_windows.npy")))[0], expected, atol=1e-4)


def test_a_bare_list_beside_a_template_chooses_its_components(dfnc, tmp_path, out):
    study = BoldStudy(tmp_path / "in", 2)
    study.save(tmp_path / "maps.nii", np.stack([study.parcels == one for one in range(1, 7)], -1).astype(np.float32))
    (tmp_path / "maps.txt").write_text("5\n2\n3")
    dfnc(study.root, out, "group", "--regions", "ica", "--template", tmp_path / "maps.nii")
    assert read(out / "group/nodes.tsv")["name"].tolist() == ["component_5", "component_2", "component_3"]
    assert np.load(out / "group/centroids.npy").shape[1] == 3


def test_lists_and_labels_may_be_workbooks(tmp_path):
    pd.DataFrame({"Index": [9, 2], "Network": ["x", "y"]}).to_excel(path := tmp_path / "a.xlsx", index=False)
    assert read_nodes(path) == [{"index": 9, "network": "x"}, {"index": 2, "network": "y"}]
    assert read_labels(path) == {9: {"name": "label_9", "network": "x"}, 2: {"name": "label_2", "network": "y"}}
    save(tmp_path, None)
    pd.DataFrame({"Subject": [3.0, 1.0]}).to_excel(path, index=False)
    runs = find(tmp_path, timeseries="*.tsv", tr=2, exclude=path).runs
    assert [run.name for run in runs if run.problem] == ["sub-1", "sub-3"]


def test_spellings_of_a_network_are_one(tmp_path):
    (path := tmp_path / "nodes.csv").write_text("index,network\n1,sc.\n2,SC\n3,SC\n4,VI\n")
    assert [row["network"] for row in read_nodes(path)] == ["SC", "SC", "SC", "VI"]


def test_a_selection_outlives_its_input_and_no_other_passes_for_it(dfnc, tmp_path, out):
    (root := tmp_path / "in").mkdir()
    save(root, range(1, 13))
    flags = ["--timeseries", "*.tsv", "--tr", 2, "--nodes", nodes := tmp_path / "nodes.txt"]
    nodes.write_text("9\n2\n5\n")
    dfnc(root, out, "group", *flags, "--n-states", 2)
    for path in root.iterdir():
        path.unlink()
        path.symlink_to("absent")
    dfnc(root, out, "group", *flags, "--n-states", 3)
    assert read(out / "group/nodes.tsv")["name"].tolist() == ["region_9", "region_2", "region_5"]
    nodes.write_text("9\n2\n6\n")
    assert "must be fetched again" in dfnc(root, out, "group", *flags, status=2)
