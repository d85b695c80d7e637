import numpy as np
import pytest
from scipy.special import xlog1py, xlogy
from scipy.stats import binom

from survey.analysis.intervals.exact_intervals import (
    compute_anytime_interval,
    compute_feldman_cousins_interval,
)
from survey.privacy.design_optimizer import optimize_design
from survey.privacy.items import Item
from tests.harness.distribution_oracle import LN3, make_yes_no_items

RATES = {
    "yes/no": optimize_design(make_yes_no_items(1), 8).rates[0],
    "8 of 32": optimize_design([Item("", 32, 8, LN3)], 8).rates[0],
    "2 of 7": optimize_design([Item("", 7, 2, LN3)], 8).rates[0],
    "under a budget": optimize_design(make_yes_no_items(40), 8).rates[0],
    "hardly any noise": optimize_design([Item("", 5, 1, 7)], 8).rates[0],
}


@pytest.mark.parametrize(
    ("count", "n", "a", "b", "expected"),
    [
        (40, 100, 3 / 4, 1 / 4, (0.1142, 0.5)),
        (14, 100, 5 / 6, 1 / 6, (0, 0.0856)),
        (0, 10, 3 / 4, 1 / 4, (0, 0.2732)),
        (831, 2435, 5 / 6, 1 / 6, (0.2338, 0.2904)),
        (0, 0, 3 / 4, 1 / 4, (0, 1)),
        (60, 100, 1 / 4, 3 / 4, (0.1142, 0.5)),
    ],
)
def test_feldman_cousins_interval_matches_known_values(count, n, a, b, expected):
    assert np.ravel(compute_feldman_cousins_interval(count, n, a, b)) == pytest.approx(
        expected, abs=2e-4
    )


@pytest.mark.parametrize("n", [10, 30, 100, 1000])
@pytest.mark.parametrize("design", RATES)
def test_exact_coverage_is_at_least_95_percent_at_every_prevalence(design, n):
    rates = RATES[design]
    counts = np.arange(n + 1)
    low, high = compute_feldman_cousins_interval(counts, n, rates.if_true, rates.if_false)
    # Coverage is lowest just outside an interval's limits.
    true_shares = np.clip(np.concatenate([np.linspace(0, 1, 201), low - 1e-9, high + 1e-9]), 0, 1)
    true_shares = np.unique(true_shares)[:, None]
    covered_mass = binom.pmf(counts, n, rates.compute_expected_report_rate(true_shares)) * (
        (low <= true_shares) & (true_shares <= high)
    )
    assert covered_mass.sum(axis=1).min() >= 0.95
    assert (high > low).all()


@pytest.mark.parametrize("confidence", [0.8, 0.99])
@pytest.mark.parametrize("n", [1, 7, 60])
def test_limits_are_outermost_shares_accepted_by_likelihood_ratio_test(n, confidence):
    counts = np.arange(n + 1)
    true_shares = np.linspace(1e-7, 1 - 1e-7, 20_001)
    rate = 0.2 + 0.5 * true_shares[:, None]
    mle_rates = np.clip(counts / n, 0.2, 0.7)
    log_ratios = (
        xlogy(counts, rate / mle_rates)
        + xlog1py(n - counts, -rate)
        - xlog1py(n - counts, -mle_rates)
    )
    order = log_ratios.argsort(axis=1)
    p_values = np.empty_like(log_ratios)
    tails = np.take_along_axis(binom.pmf(counts, n, rate), order, axis=1).cumsum(axis=1)
    np.put_along_axis(p_values, order, tails, axis=1)
    expected = [true_shares[column][[0, -1]] for column in (p_values > 1 - confidence).T]
    actual = np.transpose(compute_feldman_cousins_interval(counts, n, 0.7, 0.2, confidence))
    assert actual == pytest.approx(np.array(expected), abs=1e-4)


@pytest.mark.parametrize("true_share", [0, 0.1, 0.5])
def test_anytime_intervals_cover_simultaneously_at_300_sample_sizes(true_share):
    rate = 0.25 + 0.5 * true_share
    covered_mass = np.ones(1)
    for n in range(1, 301):
        low, high = compute_anytime_interval(np.arange(n + 1), n, 0.75, 0.25)
        covered_mass = np.convolve(covered_mass, [1 - rate, rate]) * (
            (low <= true_share) & (true_share <= high)
        )
    assert 0.95 <= covered_mass.sum() < 1


@pytest.mark.parametrize(("n", "published_width"), [(1000, 0.196), (10_000, 0.071)])
def test_anytime_intervals_are_narrower_than_best_published_sequence(n, published_width):
    counts = np.arange(n + 1)
    low, high = compute_anytime_interval(counts, n, 0.75, 0.25)
    assert binom.pmf(counts, n, 0.3) @ (high - low) < published_width
