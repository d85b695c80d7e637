"""A test oracle: the distribution of a report, computed by brute force from its definition."""

import math
from dataclasses import replace
from itertools import combinations, product

import numpy as np
from scipy.stats import chi2

from survey.privacy.design import Design
from survey.privacy.items import Item

LN3 = math.log(3)
# Statistical tests fail by chance less often than this.
SIGNIFICANCE_LEVEL = 1e-9

MIXED_DESIGN = Design(
    (Item("a", 2, 1, 1), Item("b", 3, 1, 1), Item("c", 5, 2, 2)), 2.5, 1.0, step=1.0
)
BACKGROUND_DESIGN = replace(
    MIXED_DESIGN, items=(MIXED_DESIGN.items[0], Item("g", 2, 1, 1.3, True), *MIXED_DESIGN.items[1:])
)
UNCAPPED_DESIGN = Design((Item("a", 2, 1, LN3), Item("b", 6, 3, 0.7)))


def make_yes_no_items(count, epsilon=LN3):
    return [Item(f"q{index}", 2, 1, epsilon) for index in range(count)]


def compute_exact_distribution(design, answers):
    """Return the probability of every possible report, given the true `answers`."""
    weights = {}
    for report in product(*(combinations(range(item.options), item.size) for item in design.items)):
        item_rows = zip(design.items, answers, report, strict=True)
        matching_items = [
            item for item, answer, reported_options in item_rows if answer in reported_options
        ]
        score = sum(item.epsilon for item in matching_items if not item.background)
        background_score = sum(item.epsilon for item in matching_items if item.background)
        weights[report] = math.exp(
            min(max(score - design.offset, 0), design.budget) + background_score
        )
    total = sum(weights.values())
    return {report: weight / total for report, weight in weights.items()}


def assert_follows_distribution(distribution, counts):
    """Assert that `counts` passes a chi-squared goodness-of-fit test against `distribution`."""
    assert counts.keys() <= distribution.keys()
    expected = np.array(list(distribution.values())) * sum(counts.values())
    observed = np.array([counts.get(report, 0) for report in distribution])
    assert expected.min() > 50
    assert (
        chi2.sf(((observed - expected) ** 2 / expected).sum(), len(distribution) - 1)
        > SIGNIFICANCE_LEVEL
    )
