import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dfnc_nipype import InputError, sliding_window_connectivity
from dfnc_nipype.connectivity import windows
from tests.studies import plain_windows


@given(
    seed=st.integers(0, 10**6),
    n_regions=st.integers(2, 20),
    tr=st.sampled_from([0.72, 1.0, 2.0, 3.0]),
    sigma=st.sampled_from([0, 2, 6]),
    mean=st.sampled_from([0, 5000]),
    censored=st.sampled_from([0, 0.15]),
    trouble=st.sampled_from([None, "drift", "spike", "twins", "step", "quiet", "scales"]),
)
def test_windows_equal_plain_weighted_pearson(seed, n_regions, tr, sigma, mean, censored, trouble):
    rng = np.random.default_rng(seed)
    signals = rng.standard_normal((rng.integers(70, 200), n_regions)) + rng.standard_normal((1, 1))
    if trouble == "drift":
        signals += np.linspace(0, rng.choice([10, 30, 300]), len(signals))[:, None]
    elif trouble == "spike":
        signals[30] += 1e4
    elif trouble == "twins":
        signals[:, 1] = signals[:, 0] + rng.choice([0.01, 0.1, 0.15]) * signals[:, 1]
    elif trouble == "step":
        signals[60:, 0] += rng.choice([10, 1000])
    elif trouble == "quiet":
        signals[60:] *= 1e-5
    elif trouble == "scales":
        signals *= 10.0 ** rng.integers(-4, 8, n_regions)
    signals += mean * signals.std(axis=0)
    signals[rng.random(len(signals)) < censored] = np.nan
    found = sliding_window_connectivity(signals, tr, 44, sigma)
    np.testing.assert_allclose(found, plain_windows(signals, tr, 44, sigma), atol=1e-4, rtol=0)


def test_a_rectangular_window_is_corrcoef_of_the_slice():
    signals = np.random.default_rng(0).standard_normal((80, 2)) + 100
    expected = [np.arctanh(np.corrcoef(signals[i : i + 20].T)[0, 1]) for i in range(61)]
    np.testing.assert_allclose(sliding_window_connectivity(signals, 2, 40, 0)[:, 0], expected, atol=1e-5)


def test_blocks_and_subsets_give_the_same_windows(monkeypatch):
    signals = np.random.default_rng(0).standard_normal((300, 9))
    monkeypatch.setattr(windows, "_BLOCK_VALUES", 36 * 50)
    run, chosen = windows.RunWindows(signals, 1, 44, 6), np.array([3, 4, 40, 49, 50, 170, 256])
    assert np.vstack(list(run.blocks(run.kept))) == pytest.approx(run.compute(run.kept), abs=1e-5)
    assert len(list(run.blocks(run.kept))) == 6
    np.testing.assert_allclose(run.compute(chosen), plain_windows(signals, 1)[chosen], atol=1e-5)


def test_a_window_with_a_constant_region_is_dropped_and_twins_stay_finite():
    signals = np.random.default_rng(0).standard_normal((100, 3))
    signals[:, 2] = signals[:, 1]
    signals[40:70, 0] = 3.0
    found = sliding_window_connectivity(signals, 2, 40, 0)
    assert np.flatnonzero(~np.isfinite(found).all(axis=1)).tolist() == list(range(40, 51))


@pytest.mark.parametrize(
    ("signals", "tr", "cause"),
    [
        (np.ones((10, 3)), 2, "shorter than the window"),
        (np.ones((99, 3)), 2000, "in seconds"),
        (np.ones(99), 2, "volumes × regions"),
        ([[1, np.nan]] * 99, 2, "NaN"),
    ],
)
def test_bad_signals_are_refused(signals, tr, cause):
    with pytest.raises(InputError, match=cause):
        sliding_window_connectivity(signals, tr)
