"""Where the windows' variance lies, and what static connectivity explains. The audit holds the values themselves."""

import numpy as np
import pytest

from dfnc_nipype import load_results
from dfnc_nipype.core import simulation
from dfnc_nipype.measures.cohort import left_out_r2


def test_predictors_of_noise_explain_nothing_however_many():
    rng = np.random.default_rng(0)
    assert left_out_r2(rng.standard_normal((40, 19)), rng.standard_normal((40, 200))).mean() < 0


def test_a_repeated_predictor_counts_once_and_a_constant_value_is_not_explained():
    rng = np.random.default_rng(0)
    predictor, values = rng.standard_normal((20, 1)), np.column_stack([rng.random(20), np.full(20, 0.1)])
    expected = [left_out_r2(predictor, values)[0], np.nan]
    np.testing.assert_allclose(left_out_r2(np.tile(predictor, 3), values), expected)


@pytest.mark.parametrize("is_trait", [True, False])
def test_states_that_are_kinds_of_people_are_told_from_states_that_alternate(dfnc, tmp_path, out, is_trait):
    rng = np.random.default_rng(0)
    loadings = simulation.state_loadings(2, 12, rng)
    (root := tmp_path / "in").mkdir()
    for person in range(12):
        states = np.full(400, person % 2) if is_trait else (np.arange(400) // 100 + person) % 2
        np.save(root / f"sub-{person:02d}.npy", simulation.switching_signals(loadings, states, rng, 0.8))
    printed = dfnc(root, out, "group", "--timeseries", "*.npy", "--tr", 2, "--n-states", 2)
    found = load_results(out).dynamics.iloc[0]
    assert f"People who never change state: {12 * is_trait} of 12." in printed
    assert found["variance_between_people"] > 0.6 if is_trait else found["variance_between_people"] < 0.1
    assert ("no evidence in itself" in printed) == is_trait
