"""Threshold and banded scores keep unknown values in the denominator of every estimate."""

import math
from functools import cache

import numpy as np
import pytest
from scipy.special import logit

import survey
from survey.analysis.reports import Reports
from tests.harness.factories import make_instrument, make_reports, make_score, make_yes_no

PART_NAMES = list("abcde")
PARTS = [make_yes_no(name, optional=True, send=False) for name in PART_NAMES]
SKIP_RATE = 0.1
# Five independent parts, of which at least one is true for 20.4% of respondents.
PART_PREVALENCE = 1 - (1 - 0.204) ** (1 / 5)
EXPECTED_YES = 1 - (1 - (1 - SKIP_RATE) * PART_PREVALENCE) ** 5
EXPECTED_NO = ((1 - SKIP_RATE) * (1 - PART_PREVALENCE)) ** 5
EXPECTED_UNKNOWN = 1 - EXPECTED_YES - EXPECTED_NO
SCORE_KINDS = {
    "threshold": {},
    "bands": {"bands": [1, 2]},
    "number": {"at_least": None},
}
# A normal deviate exceeds this with probability 4e-8.
MAX_STANDARD_ERRORS = 5.5


def build_instrument(kind):
    return make_instrument(
        *PARTS,
        make_yes_no("y"),
        scores=[make_score(*PART_NAMES, **SCORE_KINDS[kind])],
        audiences=["A", "B"],
    )


@cache
def simulate_reports(kind, respondent_count=100_000):
    """Return reports where P(y) is 0.6 after a reported Yes, else 0.4 after a skip, else 0.2."""
    instrument = build_instrument(kind)
    rng = np.random.default_rng(0)
    is_true = rng.random((5, respondent_count)) < PART_PREVALENCE
    is_skipped = rng.random((5, respondent_count)) < SKIP_RATE
    y_probability = np.select([(is_true & ~is_skipped).any(0), is_skipped.any(0)], [0.6, 0.4], 0.2)
    answers = dict(zip(PART_NAMES, np.where(is_skipped, np.nan, is_true), strict=True))
    y = rng.random(respondent_count) < y_probability
    rows = make_reports(instrument, rng, y=y, **answers).packed[""]
    return Reports(instrument, {"A": rows[::2], "B": rows[1::2]})


def assert_within_error(rows, column, expected):
    assert len(rows) == len(expected)
    assert (rows.std_error < 0.1).all()
    assert (abs(rows[column] - expected) < MAX_STANDARD_ERRORS * rows.std_error).all()


def test_any_of_five_estimates_reported_and_unknown_shares_of_everyone():
    rows = survey.estimates(simulate_reports("threshold"), questions=["total"])
    assert list(rows.base) == ["everyone"] * 3
    assert list(rows.option) == ["No", "Yes", "Prefer not to say"]
    assert list(rows.meaning) == ["", "", "Unknown: the respondent skipped a part"]
    assert_within_error(rows, "estimate", [EXPECTED_NO, EXPECTED_YES, EXPECTED_UNKNOWN])


@pytest.mark.parametrize(
    ("kind", "expected_bases"),
    [("threshold", {"everyone"}), ("bands", {"everyone"}), ("number", {"everyone", "answered"})],
)
def test_only_numeric_scores_have_answered_base(kind, expected_bases):
    reports = simulate_reports(kind)
    options = {"by": "audience", "questions": ["total"]}
    assert (
        set(survey.estimates(reports, population={"A": 1, "B": 2}, **options).base)
        == expected_bases
    )
    assert set(survey.differences(reports, **options).base) == expected_bases
    assert survey.plan(reports.instrument).base.iloc[-1] == min(expected_bases)


def test_plan_uses_variance_of_share_of_everyone():
    # Three options at ε = ln 3 have a = 0.6 and b = 0.2.
    reported_share = 0.2 + 0.4 * 0.3
    variance = reported_share * (1 - reported_share) / 0.4**2
    plan = survey.plan(build_instrument("threshold"), prevalence=0.3, margin=0.03)
    assert plan.respondents.iloc[-1] == math.ceil(variance * (1.959964 / 0.03) ** 2)


def test_score_outcome_is_contrasted_with_everyone_else():
    table = survey.regress_reports(simulate_reports("threshold"), "total ~ 1")
    assert_within_error(table, "coefficient", [logit(EXPECTED_YES)])
    assert "with everyone else" in table.notes[-1]


def test_band_outcome_is_contrasted_with_everyone_else():
    table = survey.regress_reports(simulate_reports("bands"), "total[Under 1] ~ 1")
    assert_within_error(table, "coefficient", [logit(EXPECTED_NO)])


@pytest.mark.parametrize("predictor", ["total", "total[Yes]"])
def test_score_predictor_has_unknown_category(predictor):
    table = survey.regress_reports(simulate_reports("threshold", 200_000), f"y ~ {predictor}")
    assert list(table.term) == ["Intercept", "total[Yes]", "total[Unknown]"]
    expected = [logit(0.2), logit(0.6) - logit(0.2), logit(0.4) - logit(0.2)]
    assert_within_error(table, "coefficient", expected)


def test_single_band_predictor_has_unknown_category():
    table = survey.regress_reports(simulate_reports("bands"), "y ~ total[Under 1]")
    assert list(table.term) == ["Intercept", "total[Under 1]", "total[Unknown]"]
    assert table.reference.iloc[-1] == "Any other band"
