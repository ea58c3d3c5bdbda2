"""What the Python API does with input that is odd or wrong."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.utils import estimator_checks

from dfnc_nipype import HDBSCANParcellation, InputError, TwoStepKMeans, sliding_window_connectivity
from tests.studies import plain_windows, planted_runs, read

WINDOWS = np.random.default_rng(0).standard_normal((3, 40, 6))


@estimator_checks.parametrize_with_checks([TwoStepKMeans(3, random_state=0)])
def test_two_step_kmeans_passes_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
        estimator_checks.check_transformers_unfitted,
    ],
)
def test_the_masker_passes_the_checks_that_need_no_matrix(check):
    check("HDBSCANParcellation", HDBSCANParcellation())


@pytest.mark.parametrize(
    ("runs", "options", "cause"),
    [
        (list(WINDOWS * 1e20), {}, "Rescale"),
        (list(WINDOWS * 1e-30), {}, "Rescale"),
        (list(WINDOWS * 1e60), {}, "inf"),
        (list(WINDOWS), {"tr": np.inf}, "tr must be"),
        (list(WINDOWS), {"tr": 1e300}, "tr must be"),
        (list(WINDOWS), {"tr": [1, 2]}, "each of the 3 runs"),
        (list(WINDOWS * np.nan), {}, "among 0 windows"),
    ],
)
@pytest.mark.parametrize("n_states", [2, "auto"])
def test_windows_that_cannot_be_clustered_are_refused(runs, options, cause, n_states):
    with pytest.raises(InputError, match=cause):
        TwoStepKMeans(n_states).fit(runs, **options)


def test_a_run_with_no_window_and_identical_windows_do_no_harm():
    expected = TwoStepKMeans(2, random_state=0).fit(list(WINDOWS))
    found = TwoStepKMeans(2, random_state=0).fit([*WINDOWS, WINDOWS[0] * np.nan])
    assert found.inertia_ == pytest.approx(expected.inertia_, rel=0.01)
    assert (found.labels_[-40:] == -1).all()
    assert TwoStepKMeans(3, random_state=0).fit([np.ones((20, 4))] * 3).inertia_ == 0


def test_masked_volumes_are_censored():
    signals = planted_runs(1, 100, 4, 1)[0][0]
    masked = np.ma.array(signals, mask=np.broadcast_to(np.isin(range(100), range(40, 48))[:, None], signals.shape))
    expected = plain_windows(masked.filled(np.nan), 2)
    np.testing.assert_allclose(sliding_window_connectivity(masked, 2), expected, atol=1e-4)
    assert np.isnan(expected).any()


@pytest.mark.parametrize("scale", [1e-200, 1e-50, 1e200])
def test_windows_do_not_depend_on_the_scale(scale):
    signals = planted_runs(1, 100, 4, 1)[0][0]
    np.testing.assert_allclose(sliding_window_connectivity(signals * scale, 2), plain_windows(signals, 2), atol=1e-4)


def test_the_masker_skips_no_run_silently(bold):
    runs, masker = [bold.path(1), bold.path(2)], HDBSCANParcellation(bold.atlas)
    with pytest.raises(InputError, match="absent.nii.gz: file not found"):
        masker.fit([*runs, bold.root / "absent.nii.gz"])
    with pytest.raises(InputError, match="160 volumes, and its confounds have 100"):
        masker.fit(runs, confounds=[np.ones((160, 1)), np.ones((100, 1))])
    with pytest.raises(InputError, match="an item for each"):
        masker.fit(runs, confounds=np.ones((160, 1)))
    with pytest.raises(InputError, match="sample_mask does not fit"):
        masker.fit(runs[0], sample_mask=np.arange(200))
    with pytest.raises(InputError, match="milliseconds"):
        HDBSCANParcellation(bold.atlas, t_r=2000, low_pass=0.15).fit(runs)


def test_the_masker_takes_paths_and_generators_and_gives_tables(bold):
    masker = HDBSCANParcellation(bold.atlas)
    confounds = [read(bold.confounds(person)) for person in (1, 2)]
    expected = masker.fit_transform([bold.path(1), bold.path(2)], confounds=confounds)
    tabular = clone(masker.set_output(transform="pandas"))
    found = tabular.fit_transform(map(bold.path, (1, 2)), confounds=map(bold.confounds, (1, 2)))
    pd.testing.assert_frame_equal(found[1], pd.DataFrame(expected[1], columns=masker.regions_["name"].tolist()))
