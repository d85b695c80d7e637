import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from survey.errors import SurveyError
from survey.privacy.design import Design
from survey.privacy.design_optimizer import MAX_GRID_STEPS, optimize_design
from survey.privacy.items import Item
from survey.privacy.posterior_bound import compute_max_posterior_percent
from survey.web.respondent.privacy.statements import describe_posterior_bound
from tests.harness.distribution_oracle import (
    BACKGROUND_DESIGN,
    LN3,
    MIXED_DESIGN,
    compute_exact_distribution,
    make_yes_no_items,
)

ITEM_SHAPES = st.sampled_from([(2, 1), (3, 1), (4, 2)])
ITEM_SPECS = st.lists(st.tuples(ITEM_SHAPES, st.floats(0.2, 3)), min_size=1, max_size=3)


def build_design(item_specs, budget):
    return optimize_design(
        [
            Item(str(index), option_count, subset_size, epsilon)
            for index, ((option_count, subset_size), epsilon) in enumerate(item_specs)
        ],
        budget,
    )


@given(ITEM_SPECS, st.floats(0.5, 6))
def test_item_and_budget_ratio_bounds_hold_for_every_report(item_specs, budget):
    design = build_design(item_specs, budget)
    all_answers = list(product(*(range(item.options) for item in design.items)))
    log_probabilities = {
        answers: np.log(list(compute_exact_distribution(design, answers).values()))
        for answers in all_answers
    }
    for first, second in product(all_answers, all_answers):
        changed_indices = [index for index in range(len(first)) if first[index] != second[index]]
        requested_epsilon = min(budget, sum(item_specs[index][1] for index in changed_indices))
        assert (
            log_probabilities[first] - log_probabilities[second]
        ).max() <= design.compute_epsilon(changed_indices) + 1e-9
        assert design.compute_epsilon(changed_indices) <= requested_epsilon + 1e-12


@given(ITEM_SPECS, st.floats(0.5, 6))
def test_rates_and_match_distribution_equal_enumerated_values(item_specs, budget):
    design = build_design(item_specs, budget)
    distribution = compute_exact_distribution(design, [0] * len(item_specs))
    for index, rates in enumerate(design.rates):
        expected_rates = [
            sum(p for report, p in distribution.items() if option in report[index])
            for option in (0, 1)
        ]
        assert [rates.if_true, rates.if_false] == pytest.approx(expected_rates)
    item_indices = list(range(len(item_specs)))[::-1][:2]
    expected = np.zeros((2,) * len(item_indices))
    for report, probability in distribution.items():
        expected[tuple(int(0 in report[index]) for index in item_indices)] += probability
    assert design.compute_match_distribution(item_indices) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("count", "epsilon", "budget", "a", "variance"),
    [
        (7, LN3, 8, 0.75, 0.840),
        (10, LN3, 8, 0.749627, 0.843),
        (20, LN3, 8, 0.73304, 0.991),
        (40, LN3, 8, 0.69359, 1.508),
        (10, 2, 8, 0.854837, 0.336),
        (10, 2, 2, 0.62490, 3.847),
    ],
)
def test_optimizer_reaches_known_optimum(count, epsilon, budget, a, variance):
    rates = optimize_design(make_yes_no_items(count, epsilon), budget).rates[0]
    assert rates.if_true == pytest.approx(a, abs=5e-6)
    assert rates.compute_debiased_variance(
        rates.compute_expected_report_rate(0.1)
    ) == pytest.approx(variance, abs=5e-4)


def test_mixed_design_has_known_rates():
    expected = [(0.662687, 0.337313), (0.489626, 0.255187), (0.774599, 0.306350)]
    actual = [(rates.if_true, rates.if_false) for rates in MIXED_DESIGN.rates]
    assert np.array(actual) == pytest.approx(np.array(expected), abs=1e-6)
    assert MIXED_DESIGN.compute_match_distribution([0, 1])[1, 1] == pytest.approx(
        0.316565, abs=1e-6
    )


@pytest.mark.parametrize("seed", range(4))
def test_optimized_offset_is_as_good_as_grid_search(seed):
    rng = np.random.default_rng(seed)
    item_specs = [
        ((int(rng.integers(2, 6)), 1), float(rng.choice([0.5, LN3, 2]))) for _ in range(15)
    ]
    design = build_design(item_specs, 6)

    def compute_total_variance(offset):
        items_with_rates = zip(design.items, replace(design, offset=offset).rates, strict=True)
        return sum(item.compute_noise_variance(rates.if_true) for item, rates in items_with_rates)

    assert (
        compute_total_variance(design.offset)
        <= min(map(compute_total_variance, np.linspace(0, 14, 400))) * 1.0005
    )


def test_largest_design_stays_within_max_grid_steps_and_rounds_epsilon_down():
    rng = np.random.default_rng(0)
    requested_items = [Item(str(index), 3, 1, float(rng.uniform(0.5, 4))) for index in range(300)]
    design = optimize_design(requested_items, 8)
    assert sum(design.item_step_counts) <= MAX_GRID_STEPS
    for requested, rounded, step_count in zip(
        requested_items, design.items, design.item_step_counts, strict=True
    ):
        assert requested.epsilon - design.step < rounded.epsilon <= requested.epsilon
        assert rounded.epsilon == pytest.approx(step_count * design.step)


def test_item_without_signal_raises_error_with_its_name():
    with pytest.raises(SurveyError, match="“faint” would be pure noise"):
        optimize_design([*make_yes_no_items(3, 8), Item("faint", 2, 1, 1e-5)], 8)


def test_background_item_is_independent_and_leaves_other_rates_unchanged():
    distribution = compute_exact_distribution(BACKGROUND_DESIGN, [0, 0, 0, 0])
    expected = np.zeros((2, 2))
    for report, probability in distribution.items():
        expected[int(0 in report[1]), int(0 in report[3])] += probability
    assert BACKGROUND_DESIGN.compute_match_distribution([1, 3]) == pytest.approx(expected)
    first, background, *others = BACKGROUND_DESIGN.rates
    assert background.if_true == pytest.approx(expected[1].sum())
    assert (first, *others) == MIXED_DESIGN.rates
    assert BACKGROUND_DESIGN.epsilon == MIXED_DESIGN.epsilon


@pytest.mark.parametrize("design", [MIXED_DESIGN, BACKGROUND_DESIGN])
def test_design_round_trips_through_json(design):
    assert Design.from_json(design.to_json()) == design


@given(st.floats(0.001, 8))
def test_max_posterior_percent_is_rounded_up(epsilon):
    exact_percent = 100 / (1 + math.exp(-epsilon))
    assert exact_percent - 1e-6 <= compute_max_posterior_percent(epsilon) < exact_percent + 1


def test_posterior_bound_above_99_percent_is_described_as_almost_certain():
    assert describe_posterior_bound(4.59) == "at most 99 in 100 sure"
    assert describe_posterior_bound(4.6) == "almost certain"
