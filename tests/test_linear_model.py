"""The model and its resampling, against dense formulas, statsmodels and SciPy."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.oneway import anova_oneway

from dfnc_nipype.statistics.edge_tests import edge_dof
from dfnc_nipype.statistics.effects import effects
from dfnc_nipype.statistics.linear_model import RobustModel
from dfnc_nipype.statistics.max_t import max_t_tests
from dfnc_nipype.statistics.resampling import Draws, Resampler
from tests.dense import Dense, dummies
from tests.designs import design_of


def paired(n_people):
    people, session = np.divmod(np.arange(2 * n_people), 2)
    return design_of(session, people=people, occasions=session, cells=session, within=True)


def first_test(values, design, n_resamples=5000):
    return max_t_tests(values, [design], n_resamples, 0)[0].table.iloc[0]


@given(seed=st.integers(0, 10**6))
def test_effects_and_errors_equal_statsmodels(seed):
    tested, covariate, response = np.random.default_rng(seed).standard_normal((3, 30))
    model = RobustModel(design_of(tested, covariate))
    found = effects(model, fit := model.fit(response[None]))
    expected = sm.OLS(response, np.column_stack([tested, covariate, np.ones(30)])).fit(cov_type="HC2")
    assert found.effect.item() == pytest.approx(expected.params[0])
    assert model.statistics(fit).item() == pytest.approx(expected.tvalues[0])
    assert (found.ci_high - found.effect).item() == pytest.approx(stats.t.ppf(0.975, model.dof[0]) * expected.bse[0])


@pytest.mark.parametrize("n_tested", [1, 3])
@pytest.mark.parametrize("within", [False, True])
@pytest.mark.parametrize("n_blocks", [1, 3, 20])
@pytest.mark.parametrize("clustering", ["people", "across blocks", "whole blocks"])
def test_absorbed_people_and_blocks_give_what_their_columns_would(n_tested, within, n_blocks, clustering):
    rng = np.random.default_rng(n_blocks)
    people = np.sort(rng.integers(0, 60, 130))
    blocks = people % n_blocks
    clusters = {"people": people, "across blocks": people // 3, "whole blocks": people % 20}[clustering]
    tested, (covariate, along, response) = rng.standard_normal((130, n_tested)), rng.standard_normal((3, 130))
    design = design_of(tested, covariate, people=people, clusters=clusters, blocks=blocks, within=within)
    absorbed = dummies(blocks)
    if within:
        design = replace(design, by_block=along[:, None], cells=np.arange(130))
        absorbed = np.hstack([dummies(people), absorbed * along[:, None]])
    comparisons = np.array([[1.0, -1, 0]]) if n_tested > 1 else None
    model = RobustModel(replace(design, comparisons=comparisons))
    dense = Dense(np.column_stack([tested, covariate, absorbed]), clusters, n_tested)
    statistics = model.statistics(fit := model.fit(response[None]))
    np.testing.assert_allclose(model.statistics_of(response[None]), statistics)
    found = zip(effects(model, fit).effect[0], statistics[0], model.dof, model.p_values(statistics)[0], strict=True)
    for own, combination in zip(found, [None] if n_tested == 1 else [None, comparisons], strict=True):
        first = n_tested > 1 and combination is None and not within  # there, η² is of people's means
        assert own[first:] == pytest.approx(tuple(dense.test(response, combination).values())[first:])


def test_two_sessions_give_the_paired_t_test_and_its_exact_p():
    values = np.random.default_rng(0).standard_normal((20, 1))
    found, expected = first_test(values, paired(10)), stats.ttest_rel(values[1::2, 0], values[::2, 0])
    assert (found["statistic"], found["dof"]) == pytest.approx((expected.statistic, 9))
    exact = stats.permutation_test((values[1::2, 0] - values[::2, 0],), np.mean, permutation_type="samples")
    assert found["p"] == pytest.approx(exact.pvalue)


def test_resampled_p_values_agree_with_classical_tests():
    rng, group = np.random.default_rng(0), np.arange(60) % 3
    values, two = rng.standard_normal((60, 1)) + 0.5 * (group[:, None] == 1), group < 2
    expected = stats.ttest_ind(values[group == 1, 0], values[group == 0, 0]).pvalue
    assert first_test(values[two], design_of(group[two]))["p"] == pytest.approx(expected, abs=0.02)
    many = first_test(values, design_of(np.eye(3)[group, 1:]))
    assert many["p"] == pytest.approx(anova_oneway(values[:, 0], group, use_var="unequal").pvalue, abs=0.03)


def test_skewed_groups_of_unequal_variance_get_the_p_of_a_plain_rescaled_bootstrap():
    rng, group = np.random.default_rng(16), np.arange(36) < 12
    values = (rng.exponential(size=(8, 36)) - 1) * (1 + group)

    def welch(values):
        return stats.ttest_ind(values[..., group], values[..., ~group], axis=-1, equal_var=False).statistic

    def by_group(values):
        return np.where(group, *(values[:, own].mean(axis=1, keepdims=True) for own in (group, ~group)))

    pool = (values - by_group(values)) / np.sqrt(by_group((values - by_group(values)) ** 2))
    scales = np.sqrt(by_group((values - values.mean(axis=1, keepdims=True)) ** 2))
    null = np.abs(welch(pool[:, rng.integers(0, 36, (20_000, 36))] * scales[:, None])).max(axis=0)
    expected = (null[:, None] >= np.abs(welch(values))).mean(axis=0)
    found = max_t_tests(values.T, [design_of(group, cells=group * 1)], 20_000, 0)[0].table["p_corrected"]
    assert found.min() == pytest.approx(expected.min(), abs=0.01)


def test_a_state_that_few_visit_costs_the_other_measures_no_power():
    values = np.random.default_rng(0).standard_normal((48, 2)) * [1, 0]
    values[1::2, 0] += 2.5
    values[[1, 3], 1] = 0.2, 0.3
    assert first_test(values, paired(24), 999)["p_corrected"] <= 0.002


@pytest.mark.parametrize("scheme", ["flip", "exchange", "redraw"])
def test_resampled_statistics_do_not_depend_on_the_batches(scheme):
    rng, family = np.random.default_rng(0), np.arange(60) // 2
    resampler = Resampler(RobustModel(design_of(family % 3 == 0, clusters=family)), rng.standard_normal((4, 60)))
    draws = Draws(scheme, 30, 500, 0)
    whole, parts = ([resampler.statistics(one, scheme) for one in draws.batches(size)] for size in (1, 30_000))
    assert (scheme in resampler.schemes, len(whole), len(parts)) == (True, 1, 16)
    np.testing.assert_allclose(np.concatenate(parts), whole[0], atol=1e-10)
    assert np.std(whole[0]) == pytest.approx(1.05, abs=0.1)


def test_exchanges_stay_within_blocks_and_keep_families_whole():
    family = np.arange(80) // 2
    model = RobustModel(design_of(family % 4 < 2, clusters=family, blocks=family % 2))
    resampler = Resampler(model, np.arange(80.0)[None])
    moved = resampler.exchanged(next(Draws("exchange", 40, 99, 0).batches()))[0]
    sources = np.rint(moved + np.where(family % 2, 40.5, 38.5)).astype(int)  # the blocks' means
    assert (np.sort(sources) == np.arange(80)).all()
    assert (family[sources] % 2 == family % 2).all()
    assert (sources[:, 1::2] == sources[:, ::2] + 1).all()
    assert (sources != np.arange(80)).mean() > 0.9


def test_pairs_as_blocks_take_no_matrix_of_people_by_blocks():
    rng, pair = np.random.default_rng(0), np.arange(20_000) // 2
    values = rng.standard_normal((20_000, 1))
    tracemalloc.start()
    found = first_test(values, design_of(np.arange(20_000) % 2, blocks=pair), 99)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # such a matrix would take 1,600 MB
    assert found["statistic"] == pytest.approx(stats.ttest_rel(values[1::2, 0], values[::2, 0]).statistic)


@pytest.mark.parametrize(("n_people", "size", "shift"), [(60, 1, 0.8), (40, 3, 0.8), (3000, 1, 5)])
def test_the_interval_of_eta_squared_covers_it(n_people, size, shift):
    rng, people = np.random.default_rng(0), np.repeat(np.arange(n_people), size)
    means = shift * (people % 3 == 1)
    values = (
        means + 0.8 * rng.standard_normal((400, n_people))[:, people] + 0.6 * rng.standard_normal((400, len(people)))
    )
    model = RobustModel(design_of(np.eye(3)[people % 3, 1:], people=people))
    found, true = effects(model, model.fit(values)), means.var() / (means.var() + 1)
    assert 0.92 < ((found.ci_low <= true) & (true <= found.ci_high)).mean() < 0.985


@pytest.mark.parametrize(("ratio", "assumed"), [(4, 4), (1.3, 1), (0.5, 1)])
def test_edges_get_welchs_degrees_of_freedom_where_the_small_group_varies_more(ratio, assumed):
    group = np.arange(36) < 12
    found = edge_dof(RobustModel(design_of(group, cells=group * 1)), np.where(group, ratio, 1.0))
    assert found == pytest.approx((assumed / 12 + 1 / 24) ** 2 / ((assumed / 12) ** 2 / 11 + (1 / 24) ** 2 / 23))
