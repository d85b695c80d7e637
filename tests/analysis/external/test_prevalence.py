import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from survey.analysis.estimation import result_columns
from survey.analysis.external.designs import compute_row_rates
from survey.analysis.external.prevalence import estimate
from survey.analysis.intervals import interval_methods
from survey.errors import SurveyError


def build_reports(yes_count, row_count, **other_columns):
    return pd.DataFrame({"y": np.arange(row_count) < yes_count, **other_columns})


def estimate_yes_row(data, design="custom:5/6,1/6", **options):
    return estimate(data, "y", design, **options).iloc[1]


@pytest.mark.parametrize(
    ("design", "a", "b", "epsilon"),
    [
        ("warner:0.75", 0.75, 0.25, math.log(3)),
        ("Forced: 1/4, 10%", 0.9, 0.25, math.log(7.5)),
        ("unrelated:0.5,0.2", 0.6, 0.1, math.log(6)),
        ("crosswise:0.25", 0.25, 0.75, math.log(3)),
        ("triangular:0.25", 1, 0.25, math.inf),
        ("kuk:0.8,0.4", 0.8, 0.4, math.log(3)),
        ("custom:1,0", 1, 0, math.inf),
    ],
)
def test_design_has_expected_rates_and_recovers_the_true_share(design, a, b, epsilon):
    assert np.ravel(compute_row_rates(build_reports(0, 1), design)) == pytest.approx([a, b])
    row = estimate_yes_row(build_reports(round(1000 * (0.2 * a + 0.8 * b)), 1000), design)
    assert (row.estimate, row.epsilon) == pytest.approx((0.2, epsilon))
    assert row.ci_low < 0.2 < row.ci_high


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ("mangat:0.7", "Choose from"),
        ("warner:0,75", "point for decimals"),
        ("warner:75", "not a probability"),
        ("warner:0.5", "as likely"),
        ("forced:0.7,0.6", "more than 1"),
        ("warner:q", "no column “q”"),
        ("warner:p", "Row 1"),
    ],
)
def test_invalid_design_is_rejected_with_a_reason(design, message):
    with pytest.raises(SurveyError, match=message):
        estimate_yes_row(build_reports(1, 2, p=[0.7, 0.5]), design)


def test_estimate_clipped_to_zero_has_positive_interval_width():
    row = estimate_yes_row(build_reports(14, 100))
    assert (row.estimate, row.ci_low, row.unbiased) == pytest.approx((0, 0, -0.04))
    assert row.ci_high == pytest.approx(0.0856, abs=2e-4)
    assert row.std_error > 0.05


@pytest.mark.parametrize("yes_count", [0, 14, 100])
def test_weighted_interval_has_positive_width(yes_count):
    row = estimate_yes_row(build_reports(yes_count, 100, w=[1, 2] * 50), weight="w")
    assert row.ci_high - row.ci_low > 0.02
    assert row.std_error > 0


def test_weights_are_applied_and_scale_invariant():
    data = build_reports(100, 400, w=np.repeat([3, 1], [100, 300]))
    row = estimate_yes_row(data, weight="w")
    assert row.estimate == pytest.approx(0.5)
    assert row.method == interval_methods.WEIGHTED_METHOD
    assert estimate_yes_row(data.assign(w=data.w * 1e200), weight="w").ci_low == pytest.approx(
        row.ci_low
    )
    assert estimate_yes_row(data.assign(w=7), weight="w").equals(estimate_yes_row(data))
    with pytest.raises(SurveyError, match="negative"):
        estimate_yes_row(data.assign(w=-data.w), weight="w")


def test_interval_covers_rare_answer_with_large_weights():
    """Only the 20 high-weight rows can be yes, so coverage is a sum over one binomial count."""
    weights = np.repeat([10, 1], [20, 180])
    high_weight_rate = 0.1
    true_share = high_weight_rate * 200 / weights.sum()
    rows = [
        estimate_yes_row(build_reports(yes_count, 200, w=weights), "custom:1,0", weight="w")
        for yes_count in range(21)
    ]
    is_covered = [row.ci_low <= true_share <= row.ci_high for row in rows]
    assert binom.pmf(range(21), 20, high_weight_rate) @ is_covered > 0.95


def test_each_row_is_debiased_under_its_own_design():
    data = pd.concat([build_reports(30, 100, p="3/4"), build_reports(58, 100, p="0.1")])
    row = estimate_yes_row(data, "warner:p")
    assert row.estimate == pytest.approx((0.1 + 0.4) / 2)
    assert row.method == interval_methods.APPROXIMATE_METHOD
    assert row.epsilon == pytest.approx(math.log(9))


def test_missing_answers_are_counted_and_groups_follow_the_whole_sample():
    data = pd.DataFrame({"y": ["yes", None, "NA", "FALSE", 1], "g": ["b", "a", "a", "a", None]})
    result = estimate(data, "y", "warner:0.8", by="g")
    assert tuple(result.columns) == result_columns.ESTIMATE_COLUMNS
    assert result.group[::2].tolist() == ["", "a", "b", "(missing)"]
    assert result.n[::2].tolist() == [3, 1, 1, 1]
    assert result.notes[1:] == ["Left out 2 of 5 rows with no answer in “y”."]


def test_unknown_answer_code_is_rejected():
    with pytest.raises(SurveyError, match="“2” is not an answer"):
        estimate_yes_row(pd.DataFrame({"y": [1, 2]}))


def test_implausible_counts_produce_a_design_misfit_warning():
    misfit_result = estimate(build_reports(50, 1000).reindex(range(1001)), "y", "warner:0.75")
    assert misfit_result.notes[0].startswith(
        "This design could hardly have produced these data. 5.0%"
    )
    assert len(estimate(build_reports(240, 1000), "y", "warner:0.75").notes) == 1


def test_forced_response_note_states_the_parameter_order():
    data = build_reports(37, 100)
    assert estimate_yes_row(data, "forced:0.16,0.14").estimate == pytest.approx(0.3)
    assert estimate(data, "y", "forced:0.16,0.14").notes == [
        "Design of “y”: Forced response. The chance of being told to say yes is 16%, and the "
        "chance of being told to say no is 14%. RRreg lists these two in the opposite order."
    ]


@pytest.mark.parametrize(
    ("design", "expected_suffix"),
    [
        ("forced:1/6,1/6", "say no is 16.67%."),
        ("warner:p", "its opposite is in column “p”."),
        ("crosswise:25%", "is 25%. A yes or 1 in the data means “both the same”."),
    ],
)
def test_first_note_describes_the_design(design, expected_suffix):
    assert estimate(build_reports(40, 100, p=0.75), "y", design).notes[0].endswith(expected_suffix)
