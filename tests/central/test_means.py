import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import integrate, stats

from survey.central import means

BOUNDS = (0.0, 200_000.0)
ANY_VALUE = st.one_of(st.floats(), st.floats(*BOUNDS), st.just(math.nan))


@given(st.lists(ANY_VALUE, max_size=5), ANY_VALUE, ANY_VALUE)
@example([], -1.0, math.inf)
@example([], math.nan, 200_000.0)
def test_replacing_a_row_stays_within_the_sensitivity(other_values, first_value, second_value):
    first, second = (
        np.array(means.compute_sum_and_count(np.array([*other_values, value]), BOUNDS))
        for value in (first_value, second_value)
    )
    assert np.abs(first - second).sum() <= 2 * means.HALF_RANGE


def test_sum_and_count_both_get_noise_at_the_full_sensitivity(monkeypatch):
    monkeypatch.setattr(means, "estimate_mean", lambda *arguments: arguments[:2])
    draws = [means.release_mean(np.array([math.nan]), BOUNDS, 0.5) for _ in range(1000)]
    for coordinate in np.array(draws).T / means.HALF_RANGE:
        assert stats.kstest(coordinate, stats.laplace(0, 4).cdf).pvalue > 1e-7


@pytest.mark.parametrize("weight", [0, 0.3, 0.9, 0.999, 0.9995, 1])
def test_noise_quantile_matches_numerical_integration(weight):
    quantile = means.compute_noise_quantile(weight)
    tail_probability, _ = integrate.quad(
        lambda z: 2 * stats.laplace.pdf(z) * stats.laplace.sf(quantile - weight * z),
        -40,
        40,
        points=[0],
    )
    assert 0.0499 < tail_probability < 0.050001


@pytest.mark.parametrize("filled_count", [1, 10, 900])
@pytest.mark.parametrize("true_mean", [0, 40_000, 100_000, 199_000])
def test_error_bound_covers_95_percent(filled_count, true_mean):
    trial_count = 3000
    exact_sum_and_count = means.compute_sum_and_count(
        np.full(filled_count, float(true_mean)), BOUNDS
    )
    scale = 2 * means.HALF_RANGE
    draws = np.random.default_rng(0).laplace(exact_sum_and_count, scale, (trial_count, 2))
    results = [means.estimate_mean(*draw, scale, BOUNDS, 1000) for draw in draws.tolist()]
    covered_count = sum(
        abs(result.values[""] - true_mean) <= result.error_bound for result in results
    )
    assert stats.binomtest(covered_count, trial_count, 0.95, alternative="less").pvalue > 1e-4
    assert all(0 <= result.values[""] <= 200_000 for result in results)


def test_mean_with_ten_percent_empty_cells_is_accurate():
    result = means.release_mean(np.repeat([40_000, math.nan], [9000, 1000]), BOUNDS, 1)
    assert result.values[""] == pytest.approx(40_000, abs=500)
    assert result.error_bound == pytest.approx(76, abs=2)


@pytest.mark.parametrize("bounds", [BOUNDS, (-1e18, 1e18), (0, 5e-324), (1e17, 1e17 + 16)])
@pytest.mark.parametrize("epsilon", [1e-6, 1, 1e6])
@pytest.mark.parametrize("value", [math.nan, 1.0])
def test_extreme_inputs_give_a_finite_result_within_the_bounds(bounds, epsilon, value):
    result = means.release_mean(np.array([value]), bounds, epsilon)
    assert bounds[0] <= result.values[""] <= bounds[1]
    assert 0 < result.error_bound <= bounds[1] - bounds[0]
    assert math.isfinite(result.scale)
