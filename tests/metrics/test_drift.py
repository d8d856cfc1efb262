"""The tests of drift, against SciPy and against simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tceem_avalanche.metrics.drift import Moments, excess_p_value, mean_shift


def moments(rows):
    return Moments(rows.mean(0), rows.var(0), len(rows), len(rows))


def against(values, *learned, **options):
    """Every input may come from any domain."""
    routed, possible = np.zeros(len(values), int), np.ones((len(values), len(learned)), bool)
    return mean_shift(values, [[moments(rows)] for rows in learned], routed, possible, **options)


@given(st.integers(0, 1000), st.integers(1, 29))
def test_pooled_moments_are_those_of_all_rows(seed, cut):
    rows = np.random.default_rng(seed).exponential(size=(30, 3))
    pooled = Moments.pooled([moments(rows[:cut]), moments(rows[cut:])])
    np.testing.assert_allclose([pooled.mean, pooled.variance], [rows.mean(0), rows.var(0)])


def test_one_domain_gives_welchs_test_and_missing_values_are_left_out():
    random = np.random.default_rng(0)
    old, new = random.normal(0, 1.2, (3000, 4)), random.normal(0.05, 1.2, (2000, 4))
    found = against(np.vstack([new, np.full((500, 4), np.nan)]), old)
    expected = stats.ttest_ind(old, new, equal_var=False).pvalue
    np.testing.assert_allclose(found.p_value, expected, atol=0.01)
    np.testing.assert_allclose(found.now, new.mean(0))


def test_any_mix_of_the_possible_domains_and_the_allowance_are_no_shift():
    random = np.random.default_rng(0)
    low, high = random.normal(0, 1, (500, 1)), random.normal(3, 1, (500, 1))
    for values in low, high, np.vstack([low[:100], high]):
        assert against(values, low, high).p_value == 1
    assert against(high + 1, low, high).p_value < 1e-9
    assert against(high + 1, low, high, allowance=1).p_value == 1


def test_a_constant_column_moves_by_any_step_but_not_by_one_outlier():
    old, new = np.full((200, 3), 0.1), np.full((50, 3), np.float32(0.1), float)
    new[:, 1], new[0, 2] = 0.2, 1e9
    same, stepped, outlier = against(new, old).p_value
    assert same == 1 and stepped < 1e-9 and outlier > 0.2


def test_the_excess_under_a_learned_quantile_is_as_likely_as_in_a_simulation():
    random = np.random.default_rng(0)
    quantiles = np.sort(random.random((20_000, 39)), 1)[:, 1]  # the level 2 / 40
    simulated = (random.binomial(300, quantiles) >= 30).mean()
    assert excess_p_value(30, 300, 0.05, 39) == pytest.approx(simulated, abs=0.006)
