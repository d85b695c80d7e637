"""The stated (ε, δ), against the exact distribution of the counts that the site sees."""

import json
import math
from functools import reduce

import numpy as np
import pytest
from scipy.stats import chisquare

from survey.privacy import dummies
from survey.privacy.dummies import TRUSTEE_DELTA, Dummies, calibrate_dummies, compute_delta
from tests.harness.trustee import TRUSTEE_SCRIPTS_URL, run_node

LN3 = math.log(3)


def enumerate_count_distribution(item_dummies, option_count, true_option):
    """Return P(counts) of one item in a stratum of one person, from the definition alone."""
    center = item_dummies.center
    weights = np.exp(-item_dummies.decay * np.abs(np.arange(2 * center + 1) - center))
    weights /= weights.sum()
    # With two options, the second count determines the first.
    options = [1] if option_count == 2 else range(option_count)
    marginals = [np.pad(weights, (1, 0) if o == true_option else (0, 1)) for o in options]
    return reduce(np.multiply.outer, marginals).ravel()


def compute_exact_delta(items, epsilon):
    """Return δ(ε) between two people who differ on every one of `items`."""
    first, second = (
        reduce(np.multiply.outer, [enumerate_count_distribution(*item, option) for item in items])
        for option in (0, 1)
    )
    return max(
        np.maximum(p - math.exp(epsilon) * q, 0).sum()
        for p, q in [(first, second), (second, first)]
    )


@pytest.mark.parametrize(
    ("item_count", "option_count", "decay", "center"),
    [(7, 2, 1.0986, 15), (20, 2, 0.4008, 40), (40, 2, 0.2526, 64), (1, 5, 0.5493, 26)],
)
def test_calibration_matches_reference_values(item_count, option_count, decay, center):
    first, *_ = calibrate_dummies([LN3] * item_count, [option_count] * item_count, budget=8)
    assert (first.decay, first.center) == (pytest.approx(decay, rel=1e-3), center)


@pytest.mark.parametrize(
    ("epsilons", "option_counts", "budget"),
    [
        ([LN3], [2], 8),
        ([LN3], [3], 8),
        ([LN3, 2.0, 3.0], [2, 2, 2], 8),
        ([LN3, 2.0, 3.0], [2, 2, 2], 3),
        ([4.0, 3.0], [3, 2], 5),
    ],
)
def test_enumerated_delta_is_within_the_stated_one(epsilons, option_counts, budget):
    items = list(
        zip(calibrate_dummies(epsilons, option_counts, budget), option_counts, strict=True)
    )
    shifts = [item for item, count in items for _ in range(dummies.count_shifts(count))]
    for (item, count), epsilon in zip(items, epsilons, strict=True):
        stated_epsilon = dummies.count_shifts(count) * item.decay
        assert stated_epsilon <= epsilon
        assert compute_exact_delta([(item, count)], stated_epsilon) <= TRUSTEE_DELTA
        assert compute_exact_delta([(item, count)], 0.99 * stated_epsilon) > TRUSTEE_DELTA
    assert compute_exact_delta(items, budget) <= compute_delta(shifts, budget) * (1 + 1e-6)
    assert compute_delta(shifts, budget) <= TRUSTEE_DELTA


@pytest.mark.parametrize("epsilon", [0.3, 1.0, 1.9])
def test_composition_bound_is_tight_for_mixed_decays(epsilon):
    items = [(Dummies(0.7, 30), 2), (Dummies(0.45, 40), 2), (Dummies(0.9, 25), 2)]
    exact_delta = compute_exact_delta(items, epsilon)
    assert exact_delta <= compute_delta([item for item, _ in items], epsilon) <= 1.01 * exact_delta


@pytest.mark.parametrize(("option_count", "decay", "center"), [(2, 0.4, 6), (3, LN3, 4)])
def test_javascript_sampler_follows_the_distribution(option_count, decay, center):
    script = f"""
    import {{ drawDummyCounts }} from "{TRUSTEE_SCRIPTS_URL}/dummies.js";
    const item = JSON.parse(process.argv[1]);
    console.log(JSON.stringify(Array.from({{ length: 20000 }}, () => drawDummyCounts(item))));
    """
    item = {"options": option_count, "decay": decay, "center": center}
    draws = np.array(json.loads(run_node(script, json.dumps(item)).stdout))
    expected_counts = len(draws) * Dummies(decay, center).probabilities
    for column in draws.T:
        assert chisquare(np.bincount(column), expected_counts).pvalue > 1e-8
    if option_count == 2:
        assert (draws.sum(axis=1) == 2 * center).all()
    else:
        assert abs(np.corrcoef(draws.T)[0, 1:]).max() < 6 / math.sqrt(len(draws))
