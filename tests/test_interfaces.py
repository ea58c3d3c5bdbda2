"""Each public interface alone, on a user's files, against plain formulas and planted truth."""

import json
import os
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nipype.pipeline import engine as pe
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from dfnc_nipype import InputError, Settings, interfaces, load_results
from dfnc_nipype.core.agreement import match_states
from dfnc_nipype.interfaces import (
    AssignWindows,
    ClusterBatches,
    ExtractSignals,
    FindRuns,
    FitStates,
    SplitAtlas,
    WindowedConnectivity,
)
from dfnc_nipype.workflows import (
    init_dfnc_wf,
    init_ingestion_wf,
    init_regions_wf,
    init_report_wf,
    init_signals_wf,
    init_states_wf,
    init_statistics_wf,
)
from dfnc_nipype.workflows.nodes import ports
from tests.audit.signals import image_run
from tests.studies import SPACE, contents, only, plain_windows, read, state_accuracy


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")


def files_of(signals):
    return sorted(signals.root.glob("*.npy"))


def bold_inputs(bold, people=(1, 2, 3, 4)):
    return {
        "bold_files": [bold.path(person) for person in people],
        "mask_files": [bold.path(person, "desc-brain_mask.nii.gz") for person in people],
        "confounds_files": [bold.confounds(person) for person in people],
        "repetition_times": 2,
    }


def assert_same_states(found, expected, atol):
    np.testing.assert_allclose(found[match_states(expected, found)], expected, atol=atol)


def test_find_runs_lists_the_usable_runs_and_says_why_not_the_others(bold):
    bold.confounds(2).unlink()
    found = FindRuns(input_dir=bold.root, participant_label=["01", "02", "04"]).run().outputs
    for name, paths in bold_inputs(bold, (1, 4)).items():
        assert getattr(found, name) == ([2, 2] if name == "repetition_times" else list(map(str, paths)))
    assert (found.source_files, found.space) == (["sub-01_task-rest", "sub-04_task-rest"], SPACE)
    assert list(found.left_out) == ["sub-02_task-rest"]
    assert "denoise='none'" in found.left_out["sub-02_task-rest"]


def test_find_runs_lists_ready_signals(signals):
    found = FindRuns(input_dir=signals.root, timeseries="*.npy", tr=2).run().outputs
    assert found.timeseries_files == list(map(str, files_of(signals)))


def test_split_atlas_finds_the_planted_parcels_and_the_commands_regions(dfnc, bold, out):
    split = SplitAtlas(atlas=bold.atlas, **bold_inputs(bold)).run().outputs
    found = np.asarray(nib.load(split.regions_file).dataobj)
    assert adjusted_rand_score(bold.parcels[found > 0], found[found > 0]) > 0.95
    assert read(split.table_file)["volume"].tolist() == (27 * np.bincount(found.ravel())[1:]).tolist()
    dfnc(bold.root, out, "parcellation", *bold.flags)
    assert Path(split.regions_file).read_bytes() == only(out, "tpl-*/anat/*.nii.gz").read_bytes()


def test_extract_signals_gives_the_means_of_any_label_image_in_the_order_given(bold):
    bold.set_motion(1, [50])
    found = ExtractSignals(regions_file=bold.atlas, **bold_inputs(bold, (3, 1))).run().outputs
    for person, cleaned, raw in zip((3, 1), found.timeseries_files, found.raw_files, strict=True):
        values = nib.load(bold.path(person)).get_fdata()
        means = np.transpose([values[bold.labels == label].mean(axis=0) for label in range(10, 70, 10)])
        np.testing.assert_allclose(np.load(raw), means)
        np.testing.assert_allclose(read(cleaned), image_run(bold, person).clean(means), atol=1e-5)
        assert list(read(cleaned)) == [f"label_{label}" for label in range(10, 70, 10)]


def test_extract_signals_leaves_no_run_out_in_silence(bold):
    bold.set_motion(2, range(160))
    with pytest.raises(InputError, match="sub-02.*raise fd_thresh"):
        ExtractSignals(regions_file=bold.atlas, **bold_inputs(bold)).run()


@pytest.mark.parametrize("form", ["npy", "tsv"])
def test_windowed_connectivity_is_the_weighted_correlation(signals, form):
    run = signals.runs[0]
    run[[0, *range(90, 100), *range(190, 200)]] = np.nan
    np.save("run.npy", run)
    pd.DataFrame(run).add_prefix("area").to_csv("run.tsv", sep="\t", index=False, na_rep="n/a")
    results = [WindowedConnectivity(timeseries_file=f"run.{form}", tr=2, window=one).run() for one in (44, 30)]
    for window, result in zip((44, 30), results, strict=True):  # the second overwrites nothing
        np.testing.assert_allclose(np.load(result.outputs.windows_file), plain_windows(run, 2, window), atol=1e-4)


def test_windowed_connectivity_maps_over_runs(signals, tmp_path):
    node = pe.MapNode(WindowedConnectivity(tr=2, taper_sigma=0), ["timeseries_file"], "windows", base_dir=tmp_path)
    node.inputs.timeseries_file = list(map(str, files_of(signals)[:2]))
    for path, run in zip(node.run().outputs.windows_file, signals.runs[:2], strict=True):
        np.testing.assert_allclose(np.load(path), plain_windows(run, 2, sigma=0), atol=1e-4)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({}, "no TR.* or give tr"),
        ({"tr": 2000}, "tr: .*milliseconds"),
        ({"tr": 2, "window": 900}, "sub-01.npy.*shorten window"),
    ],
)
def test_windowed_connectivity_refuses_by_the_traits_names(signals, inputs, cause):
    with pytest.raises(InputError, match=cause):
        WindowedConnectivity(timeseries_file=files_of(signals)[0], **inputs).run()


def test_a_tr_that_contradicts_the_sidecar_is_refused(signals):
    (signals.root / "sub-01.json").write_text('{"RepetitionTime": 1}')
    with pytest.raises(InputError, match="sidecar gives a TR of 1 s, not 2"):
        WindowedConnectivity(timeseries_file=files_of(signals)[0], tr=2).run()


def test_cluster_batches_pools_each_persons_centroids(signals):
    names = [f"sub-{number // 3}_run-{number % 3}" for number in range(6)]
    step_one = ClusterBatches(timeseries_files=files_of(signals), source_files=names, repetition_times=2, max_order=2)
    people = [np.vstack([plain_windows(run, 2) for run in signals.runs[first : first + 3]]) for first in (0, 3)]
    expected = np.vstack([KMeans(2, n_init=10, random_state=0).fit(one).cluster_centers_ for one in people])
    assert_same_states(np.load(step_one.run().outputs.pool_file), expected, 0.02)


@pytest.mark.parametrize("max_rows", [32768, 300])
def test_fit_states_gives_kmeans_of_all_windows_under_step_ones_window(signals, monkeypatch, max_rows):
    monkeypatch.setattr("dfnc_nipype.states.step_one._MAX_ROWS", max_rows)
    summary = ClusterBatches(timeseries_files=files_of(signals), repetition_times=2, window=30).run().outputs
    fit = FitStates(summary_files=summary.summary_file).run().outputs
    expected = KMeans(2, n_init=10, random_state=0).fit(np.vstack([plain_windows(run, 2, 30) for run in signals.runs]))
    assert fit.n_states == 2
    assert_same_states(np.load(fit.centroids_file), expected.cluster_centers_, 0.005)
    curve = json.loads(Path(fit.diagnostics_file).read_text())["inertia_curve"]
    assert curve[1] == pytest.approx(expected.inertia_ / len(expected.labels_), rel=0.05)
    with pytest.raises(InputError, match="Step 1 ran with window=30.0, not 44"):
        FitStates(summary_files=summary.summary_file, window=44).run()


def test_assign_windows_gives_the_nearest_state_in_the_order_given(signals):
    np.save("centroids.npy", centres := plain_windows(signals.runs[0], 2)[[10, 90, 170]])
    found = (
        AssignWindows(timeseries_files=files_of(signals)[::-1], repetition_times=2, centroids_file="centroids.npy")
        .run()
        .outputs
    )
    nearest = [cdist(plain_windows(run, 2), centres).argmin(axis=1) + 1 for run in signals.runs]
    assert [read(path)["state"].tolist() for path in found.states_files[::-1]] == [one.tolist() for one in nearest]
    np.testing.assert_allclose(read(found.metrics_file)["occupancy_2"], [(one == 2).mean() for one in nearest])


def test_assign_windows_refuses_states_of_other_regions(signals):
    np.save("centroids.npy", np.eye(2, 10))
    with pytest.raises(InputError, match="10 values each, and the 12 regions"):
        AssignWindows(timeseries_files=files_of(signals), repetition_times=2, centroids_file="centroids.npy").run()


def test_the_interfaces_chain_to_the_commands_states(dfnc, bold, tmp_path, out):
    find, split = pe.Node(FindRuns(input_dir=bold.root), "find"), pe.Node(SplitAtlas(atlas=bold.atlas), "split")
    extract, step_one = pe.Node(ExtractSignals(), "extract"), pe.Node(ClusterBatches(), "step_one")
    fit, assign = pe.Node(FitStates(n_states=2), "fit"), pe.Node(AssignWindows(), "assign")
    workflow = pe.Workflow("mine", tmp_path / "work")
    for node in (split, extract):
        workflow.connect([(find, node, [(name, name) for name in bold_inputs(bold)])])
    workflow.connect([
        (split, extract, [("regions_file", "regions_file")]),
        (extract, step_one, [("timeseries_files", "timeseries_files")]),
        (step_one, fit, [("summary_file", "summary_files")]),
        (extract, assign, [("timeseries_files", "timeseries_files")]),
        (fit, assign, [("centroids_file", "centroids_file")]),
    ])  # fmt: skip
    done = {node.name: node.result.outputs for node in workflow.run("Linear")}
    dfnc(bold.root, out, "group", *bold.flags, "--n-states", 2)
    assert_same_states(np.load(done["fit"].centroids_file), np.load(out / "group/centroids.npy"), 1e-5)
    assert read(done["assign"].metrics_file)["n_transitions"].equals(read(out / "group/metrics.tsv")["n_transitions"])


@pytest.mark.parametrize("name", interfaces.__all__)
def test_the_graph_is_made_of_the_public_interfaces_with_the_settings_as_traits(name):
    settings = Settings(input_dir="in", output_dir="out", save_windows=True, window=50, atlas="aal", n_states=7)
    workflow = init_dfnc_wf(settings=settings)
    nodes = map(workflow.get_node, workflow.list_node_names())
    (inputs,) = (node.interface.inputs.get() for node in nodes if type(node.interface) is getattr(interfaces, name))
    expected = {"window": 50, "atlas": "aal", "n_states": 7, "high_pass": 0.02}
    shared = expected.keys() & inputs.keys()
    assert shared
    assert {key: inputs[key] for key in shared} == {key: expected[key] for key in shared}


@pytest.mark.parametrize("name", interfaces.__all__)
def test_help_explains_every_trait(name):
    kind = getattr(interfaces, name)
    text = " ".join(kind.help(returnhelp=True).split())
    assert kind.__doc__.splitlines()[0] in text
    for spec in (kind.input_spec(), kind.output_spec()):
        assert [trait for trait in spec.copyable_trait_names() if not spec.trait(trait).desc] == []
    assert " --" not in text.replace(" ---", "")


def states_workflow(out, files, **settings):
    workflow = init_states_wf(settings=Settings(output_dir=out, **settings))
    workflow.inputs.inputnode.timeseries_files = list(map(str, files))
    workflow.inputs.inputnode.repetition_times = [2.0] * len(files)
    workflow.base_dir = out.with_name("work")
    workflow.config["execution"]["crashdump_dir"] = str(out.parent)
    return workflow


def test_the_states_workflow_gives_the_commands_results_for_a_users_time_series(dfnc, signals, tmp_path, out):
    done = {node.name: node for node in states_workflow(out, files_of(signals), save_windows=True).run("Linear")}
    dfnc(signals.root, tmp_path / "command", "group", *signals.flags)
    assert state_accuracy(out, signals.states) > 0.85
    outputs = done["publish"].result.outputs
    for path in map(Path, (outputs.centroids_file, outputs.metrics_file)):
        assert path.read_bytes() == (tmp_path / "command/group" / path.name).read_bytes()
    np.testing.assert_array_equal(
        np.load(only(out, "sub-03/func/*_windows.npy")), load_results(out).runs["sub-03"].windows()
    )


def test_the_states_workflow_leaves_no_report_of_other_states(dfnc, signals, out):
    dfnc(signals.root, out, "group", *signals.flags, "--null", 1)
    states_workflow(out, files_of(signals), n_states=3).run("Linear")
    assert [name for name in contents(out) if "report" in name or "null" in name or "checks" in name] == []
    assert load_results(out).n_states == 3


def test_the_states_workflow_does_not_overwrite_its_input(dfnc, signals, out):
    dfnc(signals.root, out, "group", *signals.flags)
    before = contents(out)
    with pytest.raises(RuntimeError, match="lies among the results"):
        states_workflow(out, sorted(out.glob("sub-*/func/*_timeseries.npy")), low_pass=0.1).run("Linear")
    assert contents(out) == before


def test_the_stages_builders_chain_to_the_commands_results(dfnc, bold, tmp_path, out):
    settings = Settings(input_dir=bold.root, output_dir=out, atlas=bold.atlas)
    builders = (init_ingestion_wf, init_regions_wf, init_signals_wf, init_statistics_wf, init_report_wf)
    ingestion, regions, signals, statistics, report = (build(settings=settings) for build in builders)
    states, workflow = init_states_wf(settings=settings, extracted=True), pe.Workflow("mine", tmp_path / "work")
    workflow.connect([(ingestion, later, ports("study_file")) for later in (regions, signals, states)])
    workflow.connect([(regions, later, ports("regions_file")) for later in (signals, states)])
    workflow.connect([(states, later, ports("results_file")) for later in (statistics, report)])
    workflow.connect([(signals, states, ports("outcome_files")), (statistics, report, ports("piece_files"))])
    workflow.run("Linear")
    dfnc(bold.root, tmp_path / "command", "group", *bold.flags)
    assert contents(out) == {name: one for name, one in contents(tmp_path / "command").items() if "graph" not in name}


def test_files_of_one_size_and_time_do_not_share_their_outputs(signals):
    for number, run in enumerate(signals.runs[:2]):
        np.save(path := f"{'ab'[number]}.npy", run)
        os.utime(path, (0, 0))
    found = [WindowedConnectivity(timeseries_file=f"{name}.npy", tr=2).run().outputs.windows_file for name in "ab"]
    np.testing.assert_allclose(np.load(found[0]), plain_windows(signals.runs[0], 2), atol=1e-4)


def test_a_node_runs_again_when_a_sidecar_or_an_atlas_changes(signals, bold, tmp_path):
    def run(interface):
        return pe.Node(interface, type(interface).__name__, base_dir=tmp_path).run().outputs

    for tr, n_windows in ((2, 179), (1, 157)):
        (signals.root / "sub-01.json").write_text(json.dumps({"RepetitionTime": tr}))
        assert len(np.load(run(WindowedConnectivity(timeseries_file=files_of(signals)[0])).windows_file)) == n_windows
    for n_labels in (6, 3):
        bold.save(bold.atlas, np.minimum(bold.labels, 10 * n_labels).astype(np.int16))
        assert len(read(run(SplitAtlas(atlas=bold.atlas, regions="atlas", **bold_inputs(bold))).table_file)) == n_labels


def test_assign_windows_takes_the_regions_by_name_and_the_window_of_the_fit(signals):
    tables = [pd.DataFrame(run).add_prefix("area") for run in signals.runs]
    for number, table in enumerate(tables):
        table.to_csv(f"{number}.csv", index=False)
    tables[0].iloc[:, ::-1].assign(another=np.nan).to_csv("turned.csv", index=False, na_rep="n/a")
    files = [f"{number}.csv" for number in range(6)]
    summary = ClusterBatches(timeseries_files=files, repetition_times=2, window=30, remove_run_mean=True).run().outputs
    centroids_file = FitStates(summary_files=summary.summary_file, n_states=3).run().outputs.centroids_file
    assign = AssignWindows(timeseries_files="turned.csv", repetition_times=2, centroids_file=centroids_file)
    windows = plain_windows(signals.runs[0], 2, 30)
    expected = cdist(windows - windows.mean(axis=0), np.load(centroids_file)).argmin(axis=1) + 1
    assert read(assign.run().outputs.states_files[0])["state"].tolist() == expected.tolist()
    assign.inputs.window = 44
    with pytest.raises(InputError, match="fitted with window=30.0, not 44"):
        assign.run()


def test_volumes_that_xcpd_deleted_are_put_back(signals):
    kept = (np.arange(200) < 80) | (np.arange(200) >= 120)
    name = "sub-01_task-rest_space-fsLR_seg-Gordon_stat-mean_timeseries.tsv"
    pd.DataFrame(signals.runs[0][kept]).add_prefix("area").to_csv(name, sep="\t", index=False)
    pd.DataFrame({"framewise_displacement": 1 - kept}).to_csv("sub-01_task-rest_outliers.tsv", sep="\t", index=False)
    found = np.load(WindowedConnectivity(timeseries_file=name, tr=2).run().outputs.windows_file)
    np.testing.assert_allclose(found, plain_windows(np.where(kept[:, None], signals.runs[0], np.nan), 2), atol=1e-4)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["sub-002", "sub-003", "pilot"], "pilot: does not say whose"),
        (["alice", "alice", "bob"], "alice: does not say whose"),
        (["sub-1", "sub-1", "sub-2"], "Two runs are called sub-1"),
    ],
)
def test_no_person_is_invented(signals, names, cause):
    with pytest.raises(InputError, match=cause):
        ClusterBatches(timeseries_files=files_of(signals)[:3], source_files=names, repetition_times=2).run()


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"repetition_times": 1}, "sidecar gives a TR of 2 s, not 1"),
        ({"repetition_times": 2000}, "repetition_times: expected seconds"),
        ({"skip_vols": -5}, "skip_vols"),
        ({"space": "T1w"}, "several spaces"),
    ],
)
def test_what_contradicts_the_images_is_refused(bold, inputs, cause):
    with pytest.raises(InputError, match=cause):
        ExtractSignals(regions_file=bold.atlas, **bold_inputs(bold) | inputs).run()


def test_an_mni_atlas_is_not_laid_on_a_run_that_is_named_as_native(bold):
    bold.path(1).rename(native := bold.path(1).with_name("sub-01_space-T1w_bold.nii.gz"))
    with pytest.raises(InputError, match="runs are in T1w"):
        SplitAtlas(bold_files=native, repetition_times=2).run()


def test_the_states_workflow_knows_people_by_folders_and_obeys_the_selection_and_motion(signals, tmp_path, out):
    files = [tmp_path / f"sub-{3 - number // 2}/ses-{number % 2}/ts.npy" for number in range(6)]
    for path, run in zip(files, signals.runs, strict=True):
        path.parent.mkdir(parents=True)
        np.save(path, run)
    np.savetxt(motion := tmp_path / "fd.txt", np.arange(200) >= 195)
    (tmp_path / "qc.txt").write_text("sub-3_ses-1")
    workflow = states_workflow(out, files, exclude=tmp_path / "qc.txt", participant_label={"2", "3"}, contrast="x")
    workflow.inputs.inputnode.motion_files = [str(motion)] * 6
    workflow.run("Linear")
    results = load_results(out)
    assert list(results.runs) == ["sub-2_ses-0", "sub-2_ses-1", "sub-3_ses-0"]
    assert results.metrics["n_censored"].tolist() == [5, 5, 5]
    assert results.excluded["participant_id"].tolist() == ["sub-3"]
