"""Anytime intervals (confidence sequences) for means and differences."""

import math

import pytest

import survey
from survey.analysis.planning.simulation import simulate_survey
from tests.harness.factories import make_choice, make_instrument, make_yes_no

N = 20_000
COUNTS = simulate_survey(
    make_instrument(
        make_yes_no(), make_choice("mood", "ABC", type="scale"), audiences=["One", "Two"]
    ),
    N,
    true_shares={"smokes": [0.5, 0.5], "mood": [0.3, 0.4, 0.3]},
).reports.counts()


def test_anytime_mean_interval_widens_to_normal_mixture_boundary():
    fixed_row, anytime_row = (
        survey.estimates(COUNTS, anytime=anytime).iloc[-1] for anytime in (False, True)
    )
    boundary = math.sqrt((N + 100) / N * math.log((N + 100) / 100 / 0.05**2))
    width_ratio = (anytime_row.ci_high - anytime_row.ci_low) / (
        fixed_row.ci_high - fixed_row.ci_low
    )
    assert anytime_row.statistic == "mean"
    assert width_ratio == pytest.approx(boundary / 1.96, rel=0.02)


def test_anytime_difference_combines_two_sequences_at_half_alpha():
    groups = survey.estimates(COUNTS, by_audience=True, anytime=True, confidence=0.975)
    first, second = (groups[groups.group == name].reset_index() for name in ("One", "Two"))
    actual = survey.differences(COUNTS, anytime=True)
    assert actual.ci_low.tolist() == pytest.approx((second.ci_low - first.ci_high).tolist())
    assert actual.ci_high.tolist() == pytest.approx((second.ci_high - first.ci_low).tolist())
    assert actual.p_value.isna().all()
