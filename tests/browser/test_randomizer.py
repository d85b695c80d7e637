"""The served randomizer.js, compared with the exact report distribution."""

import math
from collections import Counter
from itertools import product

import numpy as np
import pytest

from survey.privacy.design_optimizer import optimize_design
from survey.privacy.items import Item
from survey.web.respondent.assets import ASSET_VERSION
from tests.harness.distribution_oracle import (
    BACKGROUND_DESIGN,
    MIXED_DESIGN,
    UNCAPPED_DESIGN,
    assert_follows_distribution,
    compute_exact_distribution,
    make_yes_no_items,
)


@pytest.fixture
def evaluate_with_module(create_page, publish_survey):
    """Return a function that evaluates JavaScript `function(module, argument)` in a form page."""
    page = create_page()
    page.goto(publish_survey()[1])

    def evaluate_function(function, argument=None, module="randomizer"):
        import_expression = f"await import('/s/_/{ASSET_VERSION}/{module}.js')"
        return page.evaluate(
            f"async (argument) => ({function})({import_expression}, argument)", argument
        )

    return evaluate_function


@pytest.mark.parametrize(
    ("design", "answers"),
    [(MIXED_DESIGN, [1, 0, 3]), (UNCAPPED_DESIGN, [0, 5]), (BACKGROUND_DESIGN, [1, 0, 2, 4])],
)
def test_reports_follow_the_exact_distribution(evaluate_with_module, design, answers):
    counts_by_report = evaluate_with_module(
        """({randomize}, [design, answers]) => {
            const counts = {};
            for (let i = 0; i < 100000; i++) {
                const report = randomize(design, answers).map((set) => set.join("")).join(" ");
                counts[report] = (counts[report] ?? 0) + 1;
            }
            return counts;
        }""",
        [design.to_json(), answers],
    )
    counts = {
        tuple(tuple(map(int, subset)) for subset in report.split()): report_count
        for report, report_count in counts_by_report.items()
    }
    assert_follows_distribution(compute_exact_distribution(design, answers), Counter(counts))


@pytest.mark.parametrize(
    "design",
    [
        MIXED_DESIGN,
        BACKGROUND_DESIGN,
        optimize_design(make_yes_no_items(8), 3),
        optimize_design(
            [Item(str(index), 3 + index, 1 + index // 2, 0.37 + index) for index in range(5)], 4
        ),
    ],
)
def test_match_probabilities_multiply_to_the_exact_distribution(evaluate_with_module, design):
    item_count = len(design.items)
    probabilities = evaluate_with_module(
        """({buildMatchProbability}, [design, steps, patterns]) => patterns.map((pattern) => {
            const getProbability = buildMatchProbability(design);
            let score = 0;
            return pattern.map((isMatch, index) => {
                const probability = getProbability(index, score);
                score += isMatch * steps[index];
                return isMatch ? probability : 1 - probability;
            });
        })""",
        [
            design.to_json(),
            list(design.item_step_counts),
            [list(pattern) for pattern in product((0, 1), repeat=item_count)],
        ],
    )
    assert np.prod(probabilities, axis=1) == pytest.approx(
        design.compute_match_distribution(range(item_count)).ravel(), rel=1e-9
    )


def test_match_probabilities_stay_in_bounds_for_the_largest_design(evaluate_with_module):
    design = optimize_design(
        [Item(str(index), 2 + index % 5, 1, 0.3 + index % 11 * 0.731) for index in range(300)], 8
    )
    probabilities = evaluate_with_module(
        """({buildMatchProbability}, design) => {
            const getProbability = buildMatchProbability(design);
            return design.items.map((_, index) => getProbability(index, 0));
        }""",
        design.to_json(),
    )
    for item, probability in zip(design.items, probabilities, strict=True):
        assert (
            item.uniform_match_probability - 1e-12
            <= probability
            <= item.unclipped_match_probability + 1e-12
        )


def test_rejection_sampling_discards_values_that_cause_modulo_bias(evaluate_with_module):
    # Two values draw a non-match. The third would bias a choice among 3, so the fourth is used.
    script = """({randomize}) => {
        const values = [2 ** 32 - 1, 0, 2 ** 32 - 1, 1];
        crypto.getRandomValues = (array) => array.fill(values.shift());
        return randomize({items: [{options: 4, size: 1, epsilon: 1}], step: null}, [0]);
    }"""
    assert evaluate_with_module(script) == [[2]]


@pytest.mark.parametrize("value", [0, 1.5, 44, 60])
def test_stochastic_rounding_preserves_the_mean(evaluate_with_module, value):
    grid_indices = evaluate_with_module(
        """({roundStochastically}, value) =>
            Array.from({length: 20000}, () => roundStochastically(value, [0, 30, 60]))
                .join("")""",
        value,
    )
    fraction = value / 30 % 1
    assert abs(np.mean(list(map(int, grid_indices))) - value / 30) <= 6.5 * math.sqrt(
        fraction * (1 - fraction) / 20_000
    )


def test_parse_number_returns_the_value_or_a_validation_code(evaluate_with_module):
    expected = {
        **{
            "1,5": 1.5,
            "1.5": 1.5,
            " 12 ": 12,
            "0,125": 0.125,
            "−3": -3,
            "٣٫٥": 3.5,
            "１２": 12,
            ",5": 0.5,
            "1.2340": 1.234,
        },
        **dict.fromkeys(["1,500", "1.500", "1,000,000"], "ambiguous"),
        **dict.fromkeys(
            ["1e3", "0x10", "1 5", "1,5.2", "1,500.25", "ten", "Infinity", "3-4", "1½", "2²"],
            "unreadable",
        ),
        "": "missing",
    }
    assert evaluate_with_module(
        "({parseNumber}, inputs) => inputs.map(parseNumber)", list(expected), "answers"
    ) == list(expected.values())
