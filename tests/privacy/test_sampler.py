from collections import Counter

import numpy as np
import pytest

from survey.privacy.items import Item
from survey.privacy.sampler import randomize_answers
from survey.privacy.stochastic_rounding import (
    compute_worst_case_variance,
    optimize_rounding_grid,
    round_stochastically,
)
from tests.harness.distribution_oracle import (
    BACKGROUND_DESIGN,
    MIXED_DESIGN,
    UNCAPPED_DESIGN,
    assert_follows_distribution,
    compute_exact_distribution,
)


@pytest.mark.parametrize(
    ("design", "answers"),
    [(MIXED_DESIGN, [1, 0, 3]), (UNCAPPED_DESIGN, [0, 5]), (BACKGROUND_DESIGN, [1, 0, 2, 4])],
)
def test_sampled_reports_follow_exact_distribution(design, answers):
    reports = randomize_answers(design, np.tile(answers, (100_000, 1)), np.random.default_rng(1))
    item_boundaries = np.cumsum([item.options for item in design.items])[:-1]
    counts = Counter()
    for row, count in zip(*np.unique(reports, axis=0, return_counts=True), strict=True):
        counts[
            tuple(tuple(np.flatnonzero(part).tolist()) for part in np.split(row, item_boundaries))
        ] = count
    assert_follows_distribution(compute_exact_distribution(design, answers), counts)


def test_score_noise_variance_equals_variance_under_exact_distribution():
    item = UNCAPPED_DESIGN.items[1]
    scores = np.array([3.0, -1, 0, 7, 2, 2])
    rates = item.compute_rates(item.unclipped_match_probability)
    for answer, noise_variance in enumerate(
        item.compute_score_noise_variance(rates.if_true, scores)
    ):
        distribution = compute_exact_distribution(UNCAPPED_DESIGN, [0, answer])
        sums = np.array([scores[list(report[1])].sum() for report in distribution]) / rates.signal
        assert noise_variance == pytest.approx(
            np.cov(sums, aweights=list(distribution.values()), ddof=0)
        )


@pytest.mark.parametrize("value", [0, 0.137, 0.5, 1])
def test_stochastic_rounding_preserves_mean(value):
    grid_indices = round_stochastically(np.full(400_000, float(value)), 4, np.random.default_rng(2))
    assert np.ptp(grid_indices) <= 1
    # The tolerance is seven times the largest possible standard error.
    assert grid_indices.mean() / 3 == pytest.approx(value, abs=7 * 0.5 / 3 / 400_000**0.5)


def test_number_at_epsilon_2_has_half_the_laplace_variance():
    point_count, subset_size = optimize_rounding_grid(2.0)
    item = Item("", point_count, subset_size, 2.0)
    assert (2 / 2.0**2) / compute_worst_case_variance(
        item, item.unclipped_match_probability, point_count
    ) == pytest.approx(2, abs=0.01)
