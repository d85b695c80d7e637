import itertools
import math
from collections import Counter

import numpy as np
import pytest
from scipy.stats import binom

from survey.privacy.shuffling import (
    DEFAULT_DELTA,
    EPSILON_TOLERANCE,
    compute_max_local_epsilon,
    shuffled_epsilon,
)

LN3 = math.log(3)


def compute_divergence(first, second, epsilon):
    """Return the smallest δ for which two distributions are (ε, δ)-close in both directions."""
    pairs = [(first, second), (second, first)]
    return max(np.maximum(p - math.exp(epsilon) * q, 0).sum() for p, q in pairs)


def enumerate_clone_distributions(local_epsilon, batch_size):
    """Return the distribution of the two counts under each of the respondent's two answers.

    Enumerate every assignment of the other reports as a clone of either answer, or of neither.
    """
    clone_probability, truth_probability = (
        math.exp(-local_epsilon) / 2,
        1 / (1 + math.exp(-local_epsilon)),
    )
    probabilities = {
        "first": clone_probability,
        "second": clone_probability,
        "neither": 1 - 2 * clone_probability,
    }
    distributions = np.zeros((2, batch_size + 1, batch_size + 1))
    for assignment in itertools.product(probabilities, repeat=batch_size - 1):
        probability = math.prod(map(probabilities.get, assignment))
        clone_counts = Counter(assignment)
        distributions[:, clone_counts["first"] + 1, clone_counts["second"]] += (
            probability * np.array([truth_probability, 1 - truth_probability])
        )
        distributions[:, clone_counts["first"], clone_counts["second"] + 1] += (
            probability * np.array([1 - truth_probability, truth_probability])
        )
    return distributions


@pytest.mark.parametrize(
    ("local_epsilon", "batch_size", "expected"),
    [(LN3, 1000, 0.21), (3, 1000, 1.27), (4, 10_000, 0.60)],
)
def test_shuffled_epsilon_matches_reference_values(local_epsilon, batch_size, expected):
    assert shuffled_epsilon(local_epsilon, batch_size) == pytest.approx(expected, rel=0.05)


def test_small_batch_gives_no_amplification():
    assert shuffled_epsilon(3, 100) == 3


@pytest.mark.parametrize(
    ("local_epsilon", "batch_size", "delta"),
    [(0.3, 2, 0.05), (0.5, 9, 0.001), (LN3, 8, 0.02), (2, 7, 0.2)],
)
def test_shuffled_epsilon_is_tight_for_enumerated_clone_distributions(
    local_epsilon, batch_size, delta
):
    epsilon = shuffled_epsilon(local_epsilon, batch_size, delta)
    distributions = enumerate_clone_distributions(local_epsilon, batch_size)
    assert epsilon < local_epsilon
    assert (
        compute_divergence(*distributions, epsilon)
        <= delta
        < compute_divergence(*distributions, epsilon - 2 * EPSILON_TOLERANCE)
    )


@pytest.mark.parametrize("other_yes_count", [0, 1, 30, 150, 299])
def test_bound_holds_for_exact_distribution_of_shuffled_randomized_response(other_yes_count):
    def compute_yes_pmf(true_yes_count, batch_size=300):
        truthful_pmf = binom.pmf(range(true_yes_count + 1), true_yes_count, 0.75)
        return np.convolve(
            truthful_pmf,
            binom.pmf(range(batch_size - true_yes_count + 1), batch_size - true_yes_count, 0.25),
        )

    epsilon = shuffled_epsilon(LN3, 300)
    assert epsilon < LN3 / 2
    assert (
        compute_divergence(
            compute_yes_pmf(other_yes_count), compute_yes_pmf(other_yes_count + 1), epsilon
        )
        <= DEFAULT_DELTA
    )


def test_shuffled_epsilon_is_nonincreasing_in_batch_size():
    epsilons = [shuffled_epsilon(2, batch_size) for batch_size in (2, 100, 300, 1000, 1999, 20_000)]
    assert epsilons == sorted(epsilons, reverse=True)


def test_max_local_epsilon_is_largest_that_meets_target():
    local_epsilon = compute_max_local_epsilon(LN3, 1000, 8)
    assert (
        shuffled_epsilon(local_epsilon, 1000)
        <= LN3 + EPSILON_TOLERANCE
        < shuffled_epsilon(local_epsilon + 0.01, 1000)
    )
