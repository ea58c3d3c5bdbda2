import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn.interfaces.fmriprep import load_confounds
from nilearn.signal import clean
from scipy import signal

from dfnc_nipype import InputError, Settings
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.signals.cleaning import Cleaning
from dfnc_nipype.signals.confounds import plan_cleaning
from dfnc_nipype.signals.options import CleaningOptions
from tests.studies import read


@given(
    seed=st.integers(0, 10**6),
    garbage=st.sampled_from([1e9, np.nan, np.inf]),
    band=st.sampled_from([(0, 0), (0.02, 0), (0, 0.1), (0.02, 0.15)]),
)
def test_censored_values_reach_nothing(seed, garbage, band):
    rng = np.random.default_rng(seed)
    signals, confounds, kept = rng.standard_normal((101, 3)), rng.standard_normal((101, 4)), rng.random(101) > 0.2
    expected = Cleaning(kept, 2, *band, confounds).apply(signals)
    signals[~kept], confounds[~kept] = garbage, garbage
    np.testing.assert_array_equal(Cleaning(kept, 2, *band, confounds).apply(signals), expected)
    assert np.array_equal(np.isnan(expected[:, 0]), ~kept)


@pytest.mark.parametrize(
    ("band", "design"), [((0.02, 0.15), ([0.02, 0.15], "band")), ((0.02, 0), (0.02, "high")), ((0, 0.1), (0.1, "low"))]
)
def test_the_filter_is_scipys_butterworth_away_from_the_ends(band, design):
    signals = np.random.default_rng(0).standard_normal((1195, 2))
    expected = signal.sosfiltfilt(signal.butter(5, *design, fs=1, output="sos"), signals, axis=0)
    np.testing.assert_allclose(
        Cleaning(np.ones(1195, bool), 1, *band).apply(signals)[300:-300], expected[300:-300], atol=1e-3
    )


def test_regression_equals_nilearns_and_survives_filtering():
    rng = np.random.default_rng(0)
    signals, confounds, kept = rng.standard_normal((200, 3)), rng.standard_normal((200, 5)), rng.random(200) > 0.1
    expected = clean(signals[kept], confounds=confounds[kept], detrend=False, standardize=None)
    np.testing.assert_allclose(
        Cleaning(kept, 2, confounds=confounds).apply(signals)[kept], expected - expected.mean(axis=0), atol=1e-9
    )
    cleaning = Cleaning(kept, 2, 0.02, 0.15, np.column_stack([confounds, confounds[:, 0], np.ones(200)]))
    np.testing.assert_allclose(cleaning.apply(signals + 50 * confounds[:, :3]), cleaning.apply(signals), atol=1e-8)


def test_censoring_at_the_ends_leaves_no_huge_values():
    kept = np.ones(150, bool)
    kept[:3] = kept[-3:] = False
    cleaned = Cleaning(kept, 2, 0.02, 0.15).apply(1000 + np.random.default_rng(0).standard_normal((150, 400)))[kept]
    assert cleaned.std(axis=1).max() < 1.5 * cleaned.std()


def planned(path, n_volumes, **settings):
    return plan_cleaning(
        Run("/bold.nii", {"sub": "1"}, 2.0, confounds=str(path)),
        n_volumes,
        Settings(output_dir="/o", **settings).options(CleaningOptions),
    )[0]


@pytest.mark.parametrize("dataset", ["ds002790", "ds006185"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("24p+wmcsf", {"strategy": ["motion", "wm_csf"], "motion": "full", "wm_csf": "basic"}),
        ("6p+gsr", {"strategy": ["motion", "global_signal"], "motion": "basic", "global_signal": "basic"}),
        (
            "36p",
            {
                "strategy": ["motion", "wm_csf", "global_signal"],
                "motion": "full",
                "wm_csf": "full",
                "global_signal": "full",
            },
        ),
        ("12p+acompcor", {"strategy": ["motion", "compcor", "high_pass"], "motion": "derivatives", "n_compcor": 5}),
    ],
)
def test_strategies_span_nilearns_regressors(data, tmp_path, dataset, ours, theirs):
    source = sorted((data / "fmriprep-metadata" / dataset).rglob("*confounds*.tsv"))[0]
    for extension in (".tsv", ".json"):
        shutil.copy(source.with_suffix(extension), tmp_path / f"sub-1_task-a_desc-confounds_timeseries{extension}")
    (image := tmp_path / "sub-1_task-a_space-MNI152NLin6Asym_desc-preproc_bold.nii.gz").touch()
    expected = load_confounds(str(image), demean=False, **theirs)[0].to_numpy()
    found = planned(source, len(expected), denoise=ours, fd_thresh=0, dummy_scans=0).confounds
    assert found.shape == expected.shape
    assert np.abs(found[:, :, None] - expected[:, None]).max(axis=0).min(axis=0).max() < 1e-9


def test_dummies_and_motion_come_from_the_confounds(bold):
    table = read(bold.confounds(1)).assign(
        non_steady_state_outlier00=np.eye(160)[0], non_steady_state_outlier01=np.eye(160)[1]
    )
    table.loc[50, "framewise_displacement"] = 0.51
    table.to_csv(bold.confounds(1), sep="\t", index=False, na_rep="n/a")
    assert np.flatnonzero(~planned(bold.confounds(1), 160).kept).tolist() == [0, 1, 50]
    assert np.flatnonzero(~planned(bold.confounds(1), 160, fd_thresh=0, dummy_scans=1).kept).tolist() == [0]


def test_only_the_first_row_of_a_confound_may_be_missing(bold):
    table = read(bold.confounds(1))
    table.loc[7, "csf"] = np.nan
    table.to_csv(bold.confounds(1), sep="\t", index=False, na_rep="n/a")
    assert np.isfinite(planned(bold.confounds(1), 160, denoise="24p").confounds).all()
    with pytest.raises(InputError, match="csf is n/a at volume 8"):
        planned(bold.confounds(1), 160)
    with pytest.raises(InputError, match="no column white_mater. Did you mean white_matter"):
        planned(bold.confounds(1), 160, denoise="white_mater")


def test_a_short_run_needs_no_cosines_and_too_many_regressors_give_the_counts(bold):
    table = read(bold.confounds(1)).assign(a_comp_cor_00=np.arange(160.0), global_signal=1.0)
    table[:30].to_csv(bold.confounds(1), sep="\t", index=False, na_rep="n/a")
    bold.confounds(1).with_suffix(".json").write_text('{"a_comp_cor_00": {"Mask": "combined"}}')
    assert planned(bold.confounds(1), 30, denoise="acompcor", min_time=0).n_regressors == 1
    table.loc[10:44, "framewise_displacement"] = 1
    table[:60].to_csv(bold.confounds(1), sep="\t", index=False, na_rep="n/a")
    with pytest.raises(InputError, match="25 of 60 volumes.*36 regressors"):
        planned(bold.confounds(1), 60, denoise="36p", min_time=0)
