"""Networks for regions that come without."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import squareform
from sklearn.metrics import adjusted_rand_score

from dfnc_nipype import load_results
from dfnc_nipype.regions.networks import complete_networks


def block_signals(blocks, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((300, max(blocks) + 1))[:, blocks] + rng.standard_normal((300, len(blocks)))


def networks_of(blocks, names=None, given=(), of_model=(), **columns):
    table = pd.DataFrame({"name": names or [f"region_{n}" for n in range(len(blocks))], **columns})
    rows = table.assign(network=pd.Series(given, dtype=object)).to_dict("records")
    static = squareform(np.corrcoef(block_signals(blocks).T), checks=False)
    return complete_networks(rows, bool(names), of_model, static, 0)


@pytest.mark.parametrize("sizes", [(4, 4), (30, 12, 20, 38), (150, 90, 300, 60, 400, 200, 300)])
def test_planted_networks_are_found_and_numbered_in_order(sizes):
    blocks = np.random.default_rng(0).permutation(np.repeat(range(len(sizes)), sizes))
    assert networks_of(blocks).names == [f"network_{code + 1}" for code in pd.factorize(blocks)[0]]


def test_many_small_communities_are_joined_into_twelve():
    blocks = np.repeat(range(16), 24)
    found = pd.Series(networks_of(blocks).names)
    assert found.nunique() == 12
    assert (found.groupby(blocks).nunique() == 1).all()


def test_a_region_with_no_positive_edge_joins_the_network_that_it_opposes_least():
    matrix = np.pad(np.kron(np.eye(2), np.ones((4, 4))), (0, 1), constant_values=-0.5)
    matrix[4:8, 8] = matrix[8, 4:8] = -0.1
    found = complete_networks([{"name": "x"}] * 9, False, [], squareform(matrix, checks=False), 0)
    assert found.names == 4 * ["network_1"] + 5 * ["network_2"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("Cuneus_L Cuneus_R Cuneus_2 Lingual_L  lh.insula rh.insula insula3 a", ["Cuneus", "insula"]),
        ("V1 V2 V3 V4  V5 V6 V7 V8", ["network_1", "network_2"]),
        ("ROI_1 ROI_2 ROI_3 ROI_4  ROI_5 ROI_6 ROI_7 ROI_8", ["network_1", "network_2"]),
        ("1 2 3 4  5 6 7 8", ["network_1", "network_2"]),
        ("V1_L V1_R V1_L V2_L  M1_L M1_R M1_L S1_L", ["V1", "M1"]),
        ("L_area_17 R_area_17 L_area_17 L_Pons  L_area_4 R_area_4 L_area_4 R_Pons", ["area_17", "area_4"]),
    ],
)
def test_networks_are_named_after_their_labels(labels, expected):
    found = networks_of([0] * 4 + [1] * 4, list("abcdefgh"), parent=labels.split()).names
    assert found[::4] == expected


def test_a_mixed_network_names_its_two_commonest_labels_and_names_do_not_repeat():
    names = [
        f"{label}_Gyrus_{n}" for n, label in enumerate(2 * ["Angular", "Lingual", "Angular", "x", "Lingual", "Angular"])
    ]
    assert networks_of([0] * 6 + [1] * 6, names).names[::6] == ["Angular + Lingual", "Angular + Lingual (2)"]


def test_given_networks_stay_and_take_in_no_other_region():
    found = networks_of([0, 0, 1] + [0] * 4 + [1] * 4, given=["Visual", "Visual", "Network_1"])
    assert found.names == ["Visual", "Visual", "Network_1"] + 4 * ["network_1 (2)"] + 4 * ["network_2"]


def test_too_few_regions_are_not_grouped():
    assert networks_of([0] * 4 + [1] * 3) is None
    assert networks_of([0] * 4 + [1] * 4, given=["a", "b"]).names == ["a", "b", *6 * ["other"]]


def test_a_model_keeps_its_networks_unless_the_user_gives_others(dfnc, tmp_path, out, monkeypatch):
    monkeypatch.setattr("dfnc_nipype.report.page._figures", lambda results: [])
    flags, model = ["--timeseries", "*.npy", "--tr", 2, "--n-states", 2], tmp_path / "model"
    for name, blocks in (("old", [0, 1] * 6), ("new", [0] * 6 + [1] * 6)):
        (tmp_path / name).mkdir()
        for person in range(3):
            np.save(tmp_path / name / f"sub-{person}.npy", block_signals(blocks, person))

    def applied(*more):
        dfnc(tmp_path / "new", out, "group", *flags, "--model", model, *more)
        return load_results(out).nodes["network"].tolist()

    assert "grouped into 2 networks" in dfnc(tmp_path / "old", model, "group", *flags)
    assert applied() == ["network_1", "network_2"] * 6
    assert "The regions kept the networks of the earlier analysis." in (out / "logs/CITATION.md").read_text()
    (nodes := tmp_path / "nodes.tsv").write_text("network\n" + "a\nb\nc\n" * 4)
    assert applied("--nodes", nodes) == list("abc") * 4

    # As earlier versions left it: with networks only in nodes.tsv, or with none.
    about = json.loads((model / "group/model.json").read_text())
    del about["networks"]
    (model / "group/model.json").write_text(json.dumps(about))
    assert applied() == ["network_1", "network_2"] * 6
    (model / "group/nodes.tsv").unlink()
    assert applied() == 6 * ["network_1"] + 6 * ["network_2"]


def test_the_networks_of_real_components_resemble_neuromarks_domains(data):
    runs = [np.load(path).astype(float) for path in sorted(data.glob("hcp-icn/*.npy"))[:50]]
    static = np.mean([np.arctanh(squareform(np.corrcoef(run.T), checks=False)) for run in runs], axis=0)
    found = complete_networks([{"name": "x"}] * 53, False, [], static, 0)
    assert 4 <= found.n_communities <= 12
    assert adjusted_rand_score(np.repeat(range(7), [5, 2, 9, 9, 17, 7, 4]), found.names) > 0.3
