import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from survey.central import mechanisms

SAMPLE_COUNT = 1000


def assert_success_rate(successes, expected_probability):
    assert (
        stats.binomtest(int(np.sum(successes)), len(successes), expected_probability).pvalue > 1e-7
    )


def test_laplace_noise_has_the_stated_scale():
    mechanism = mechanisms.LaplaceMechanism(sensitivity=6, epsilon=2)
    draws = [mechanism.add_noise(10) for _ in range(SAMPLE_COUNT)]
    assert stats.kstest(draws, stats.laplace(10, 3).cdf).pvalue > 1e-7
    assert mechanism.compute_error_bound() == pytest.approx(3 * math.log(20))


def test_counts_get_discrete_laplace_noise():
    errors = np.array(mechanisms.DiscreteLaplaceMechanism(2, epsilon=1).add_noise([7] * 5000)) - 7
    assert_success_rate(errors == 0, stats.dlaplace(0.5).pmf(0))
    assert_success_rate(errors > 3, stats.dlaplace(0.5).sf(3))


@pytest.mark.parametrize("epsilon", [0.01, 0.1, 0.5, 1, 2, 3, 8, 100])
def test_count_error_bound_is_the_smallest_with_95_percent_coverage(epsilon):
    bound = mechanisms.DiscreteLaplaceMechanism(1, epsilon).compute_error_bound()
    distribution = stats.dlaplace(epsilon)
    assert 2 * distribution.sf(bound) <= 0.05 < 2 * distribution.sf(bound - 1)


def test_selection_follows_the_permute_and_flip_distribution():
    mechanism = mechanisms.PermuteAndFlipMechanism(epsilon=1)
    assert_success_rate(
        [mechanism.select_index([0, 1]) == 0 for _ in range(2000)], math.exp(-1 / 2) / 2
    )


@pytest.mark.parametrize("candidate_count", [2, 5, 100])
def test_selection_error_bound_has_95_percent_coverage(candidate_count):
    mechanism = mechanisms.PermuteAndFlipMechanism(epsilon=0.5)
    acceptance_probability = math.exp(
        -(mechanism.compute_error_bound(candidate_count) + 1) / mechanism.scale
    )
    best_selected_probability = np.mean((1 - acceptance_probability) ** np.arange(candidate_count))
    assert 0.95 <= best_selected_probability < 0.97


def test_exponential_mechanism_scales_utilities_by_half_of_epsilon():
    selected_indices = [
        mechanisms.sample_exponential_mechanism(np.array([0.0, 3.0]), 3, epsilon=2)
        for _ in range(1000)
    ]
    assert_success_rate(selected_indices, math.e / (1 + math.e))


def test_sum_sensitivity_is_the_width_of_the_bounds():
    assert mechanisms.compute_bounded_sum(np.array([-5.0, 4, 10]), (-5.0, 10.0)) == pytest.approx(
        (9, 15)
    )


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.floats(5e-324, 1e25), st.floats(1e-6, 1e6))
def test_calibrated_privacy_loss_never_exceeds_epsilon(sensitivity, epsilon):
    assert mechanisms.LaplaceMechanism(sensitivity, epsilon).measurement.map(sensitivity) <= epsilon
