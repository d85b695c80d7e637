"""Raking factors, and their effect on the weighted moments of a joint fit."""

import numpy as np
import pytest

from survey.analysis.estimation.joint_mle import JointFit
from survey.analysis.weighting.raking import rake_to_margins
from survey.analysis.weighting.weighted_sums import Group, compute_weighted_sums
from tests.harness.factories import make_instrument, make_reports, make_yes_no


def test_raking_gives_prefer_not_to_say_a_factor_of_one():
    instrument = make_instrument(
        make_yes_no("older", background=True, optional=True), make_yes_no()
    )
    older = np.repeat([0, 1, np.nan], [12_000, 4_000, 4_000])
    reports = make_reports(
        instrument, np.random.default_rng(0), older=older, smokes=np.zeros(20_000)
    )
    margins = {instrument.variables[0]: {"No": 0.5, "Yes": 0.5}}
    group = rake_to_margins(reports, margins, list(reports.groups))
    assert group.item_factors[0] == pytest.approx([2 / 3, 2, 1], rel=0.05)


def test_squared_weight_sums_scale_with_square_of_cell_factor():
    instrument = make_instrument(make_yes_no(), make_yes_no("drinks"))
    rng = np.random.default_rng(0)
    reports = make_reports(
        instrument, rng, smokes=rng.random(2000) < 0.3, drinks=rng.random(2000) < 0.6
    )
    [sums], _ = compute_weighted_sums(
        reports, [Group("", dict.fromkeys(reports.groups, 1.0))], [(0, 1)]
    )
    fit = JointFit(instrument, (0, 1), sums)
    unscaled_moments, tripled_moments = (
        fit.compute_moments(factor * fit.build_membership_matrix(0)) for factor in (1, 3)
    )
    assert tripled_moments.squared_weight_sums == pytest.approx(
        9 * unscaled_moments.squared_weight_sums
    )
