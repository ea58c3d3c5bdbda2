"""``load_results``, the report from OUTPUT alone, and saved windows."""

import json
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, squareform

from dfnc_nipype import InputError, load_results
from dfnc_nipype.report import write_report
from tests.conftest import ROOT
from tests.studies import assert_same_results, contents, only, plain_windows, read


def assert_runs_give_their_sequences(results, window=44):
    for run in results.runs.values():
        expected = plain_windows(run.signals.to_numpy(float), run.tr, window)
        np.testing.assert_allclose(run.windows(), expected, atol=1e-4)
        nearest = np.where(np.isnan(expected[:, 0]), np.nan, cdist(expected, results.centroids).argmin(axis=1) + 1)
        np.testing.assert_array_equal(run.sequence["state"], nearest)


def test_a_study_of_images_opens_without_its_input_or_receipts(dfnc, bold, tmp_path, out):
    bold.add_run("sub-01_ses-02_task-rest_rec-01_run-03", bold.signals[1])
    bold.set_motion(2, range(70, 80))
    (bold.root / "participants.tsv").write_text("participant_id\tage\n01\t1\n02\t5\n03\t2\n04\t9\n")
    dfnc(bold.root, out, "group", *bold.flags, "--contrast", "age", "--no-adjust", "--window", 40)
    values = nib.load(bold.path(2)).get_fdata()
    shutil.rmtree(bold.root)
    shutil.copytree(out, moved := tmp_path / "moved", ignore=shutil.ignore_patterns(".receipts", ".work"))
    results = load_results(moved)

    assert list(results.runs)[:2] == ["sub-01_task-rest", "sub-01_ses-02_task-rest_rec-01_run-03"]
    assert_runs_give_their_sequences(results, 40)
    np.testing.assert_array_equal(results.matrices[1], squareform(np.load(out / "group/centroids.npy")[1]))
    for name in ("nodes", "participant_metrics", "statistics", "edge_statistics", "state_checks"):
        pd.testing.assert_frame_equal(getattr(results, name), read(out / f"group/{name}.tsv"), check_dtype=False)
    assert (results.contrast.kind, results.null, results.settings.window) == ("slope", None, 40)
    labels, raw = np.asarray(results.regions.image.dataobj), results.runs["sub-02_task-rest"].raw_signals
    np.testing.assert_allclose(raw[results.nodes["name"][3]], values[labels == 4].mean(axis=0))


def test_signals_are_those_of_the_regions_that_were_kept(dfnc, signals, out):
    for number, run in enumerate(signals.runs, 1):
        np.save(signals.root / f"sub-{number:02d}.npy", np.insert(run, 2, 1.0, axis=1))
    dfnc(signals.root, out, "group", *signals.flags, "--high-pass", 0, "--low-pass", 0)
    found = load_results(out).runs["sub-04"].signals
    np.testing.assert_allclose(found, signals.runs[3] - signals.runs[3].mean(axis=0), atol=1e-6)
    assert list(found)[1:3] == ["region_2", "region_4"]


def test_static_connectivity_is_pooled_over_any_runs_by_their_kept_time(dfnc, signals, out):
    signals.runs[1] = signals.runs[1][:120]
    np.save(signals.root / "sub-02.npy", signals.runs[1])
    dfnc(signals.root, out, "group", *signals.flags, "--high-pass", 0, "--low-pass", 0)
    results = load_results(out)
    expected = np.arctanh([np.corrcoef(run.T)[np.triu_indices(12, 1)] for run in signals.runs])
    np.testing.assert_allclose(results.static_connectivity(), expected, atol=1e-5)
    pooled = np.array([np.average(expected[[4, 1]], 0, [179, 99]), expected[0]])
    np.testing.assert_allclose(results.static_connectivity([[4, 1], [0]], slice(5, 9)), pooled[:, 5:9], atol=1e-5)


def test_an_output_of_format_1_opens_whole(out):
    shutil.unpack_archive(ROOT / "tests/data/format-1-output.tar.gz", out)
    before, results = contents(out), load_results(out)
    assert (results.format, results.version, results.n_states, results.settings.spike_thresh) == (1, "0.2.0", 3, 0)
    assert_runs_give_their_sequences(results)
    # The matrices that this version wrote as text were cut to integers.
    np.testing.assert_array_equal(results.matrices[0], squareform(np.load(out / "group/centroids.npy")[0]))
    for path in out.glob("group/*.tsv"):
        assert results.table(path.stem).shape == read(path).shape
    pd.testing.assert_frame_equal(results.statistics, read(out / "group/statistics.tsv"))
    with pytest.raises(InputError, match="0.2.0, whose methods"):
        write_report(results, out)
    assert contents(out) == before


def test_signals_that_were_made_again_are_not_passed_off_as_the_groups(dfnc, signals, out):
    dfnc(signals.root, out, "group", *signals.flags)
    dfnc(signals.root, out, "participant", *signals.flags, "--low-pass", 0.149, "--participant-label", "02")
    runs = load_results(out).runs
    assert runs["sub-01"].windows().shape == (179, 66)
    with pytest.raises(InputError, match="sub-02.*not the signals"):
        runs["sub-02"].windows()


def test_what_is_no_analysis_or_a_later_format_is_refused(dfnc, signals, out):
    with pytest.raises(InputError, match="holds no model"):
        load_results(signals.root)
    dfnc(signals.root, out, "group", *signals.flags)
    with pytest.raises(KeyError, match="Did you mean sub-01"):
        load_results(out).runs["sub-1"]
    description = out / "dataset_description.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"FormatVersion": 99}))
    with pytest.raises(InputError, match="format 99"):
        load_results(out)


def test_the_report_is_made_again_from_output_alone(dfnc, bold, tmp_path, out):
    (bold.root / "participants.tsv").write_text("participant_id\tdx\n01\t01\n02\t02\n03\t01\n04\t02\n")
    dfnc(bold.root, out, "group", *bold.flags, "--contrast", "dx", "--no-adjust", "--null", 1)
    shutil.rmtree(bold.root)
    bold.atlas.unlink()
    gone = shutil.ignore_patterns(".receipts", ".work", "figures", "report.html", "CITATION.md")
    shutil.copytree(out, again := tmp_path / "again", ignore=gone)
    (again / "logs/summary.json").unlink()
    assert "has --window 44.0" in dfnc(bold.root, again, "group", "--reports-only", "--window", 60, status=2)
    assert "Report:" in dfnc(bold.root, again, "group", "--reports-only", "--contrast", "dx", *bold.flags)
    assert_same_results(out, again)


@pytest.mark.parametrize("centred", [False, True])
def test_saved_windows_are_those_that_were_clustered(dfnc, signals, out, centred):
    signals.runs[1][100:110] = np.nan
    np.save(signals.root / "sub-02.npy", signals.runs[1])
    flags = ["--high-pass", 0, "--low-pass", 0, "--save-windows", *(["--remove-run-mean"] if centred else [])]
    dfnc(signals.root, out, "group", *signals.flags, *flags)
    expected = plain_windows(signals.runs[1], 2)
    expected -= np.nanmean(expected, axis=0) if centred else 0
    np.testing.assert_allclose(np.load(only(out, "sub-02/func/*_windows.npy")), expected, atol=1e-4)


def test_saved_windows_never_outlast_their_analysis(dfnc, signals, tmp_path, out):
    dfnc(signals.root, out, "parcellation", *signals.flags)
    steps = [
        ["--save-windows"],
        ["--save-windows", "--window", 30, "--participant-label", "01", "02"],
        ["--save-windows"],
        [],
    ]
    for number, more in enumerate(steps):
        for target in (out, fresh := tmp_path / f"fresh{number}"):
            dfnc(signals.root, target, "group", *signals.flags, *more)
        found, expected = ({n: one for n, one in contents(root).items() if "_windows" in n} for root in (out, fresh))
        assert found == expected
        assert len(found) == (12, 4, 12, 0)[number]


def test_results_that_are_open_do_not_mix_in_a_later_analysis(dfnc, signals, out):
    flags = [*signals.flags, "--high-pass", 0, "--low-pass", 0]
    dfnc(signals.root, out, "group", *flags)
    run = load_results(out).runs["sub-01"]
    dfnc(signals.root, out, "participant", *flags, "--tr", 1)
    assert (run.tr, len(run.windows())) == (2, 179)
    dfnc(signals.root, out, "group", *flags, "--window", 60)
    with pytest.raises(InputError, match="another analysis"):
        run.windows()
