"""Planning with a trustee. Seeds are fixed, so no test fails by chance."""

import math
from dataclasses import replace

import numpy as np
import pytest

import survey
from benchmarks.trustee import CHECK_CASES, STRATUM_COUNTS, make_check_instrument
from survey.analysis.planning.count_margins import MAX_MARGIN, compute_count_margins
from survey.analysis.planning.sample_size import (
    PrecisionTarget,
    compute_sample_sizes_by_epsilon,
)
from survey.analysis.planning.simulation import simulate_planned_sample, simulate_survey
from survey.analysis.planning.trust_models import compare_breakdowns
from tests.harness.factories import make_choice, make_instrument, make_number, make_yes_no
from tests.harness.trustee import TRUSTEE

QUESTIONS = (make_yes_no(), make_choice(background=True), make_yes_no("remote", background=True))
AUDIENCES = ["North", "South"]
Z = PrecisionTarget().critical_value


def make_trustee_instrument(*questions, **overrides):
    return make_instrument(*(questions or QUESTIONS), trustee=TRUSTEE, **overrides)


def simulate_reports(instrument, respondent_count, **options):
    true_shares = {"faculty": [1 / 3] * 3}
    return simulate_survey(instrument, respondent_count, true_shares=true_shares, **options).reports


@pytest.mark.parametrize("case", CHECK_CASES, ids=lambda case: case.title)
def test_sample_sizes_match_check_values(case):
    plans = [
        survey.plan(make_check_instrument(case, stratum_count), prevalence=case.prevalence)
        for stratum_count in STRATUM_COUNTS
    ]
    sizes = [plan.set_index("question").respondents["q0"] for plan in plans]
    assert sizes == pytest.approx(case.expected_sizes, rel=0.01)


@pytest.mark.parametrize(
    ("overrides", "by", "expected_count"),
    [
        ({}, None, 1),
        ({}, "faculty", 3),
        ({"results": {"breakdowns": ["faculty"]}}, "Faculty", 3),
        ({"results": {"where": {"remote": ["Yes"]}}}, "faculty", 6),
        ({"audiences": AUDIENCES}, "faculty", 6),
        ({"audiences": AUDIENCES, "waves": True}, "faculty", 3),
    ],
)
def test_strata_follow_results_group_and_audiences(overrides, by, expected_count):
    assert survey.plan(make_trustee_instrument(**overrides), by=by).strata[0] == expected_count


@pytest.mark.parametrize(
    ("by", "group", "faculty_settings"),
    [
        (None, "", {}),
        ("audience", "North", {}),
        ("faculty", "Law", {}),
        # At this ε, a report has two of the six options.
        ("faculty", "a", {"options": "abcdef", "epsilon": 1}),
    ],
)
def test_planned_margins_match_standard_errors(by, group, faculty_settings):
    # At this ε, the dummies make up most of the variance.
    instrument = make_trustee_instrument(
        make_yes_no(epsilon=0.05),
        make_choice(background=True, **faculty_settings),
        audiences=AUDIENCES,
        results={"breakdowns": ["faculty"]},
    )
    option_count = len(instrument.categorical["faculty"].labels)
    true_shares = {"faculty": [1 / option_count] * option_count}
    reports = simulate_survey(instrument, 20_000, true_shares=true_shares).reports
    table = survey.estimates(reports, by=by, questions=["smokes"])
    std_error = (table[table.group == group] if by else table).std_error.iloc[-1]
    planned_margin = survey.plan(instrument, respondents=20_000, by=by).margin[0]
    count_margins = compute_count_margins(instrument, reports.strata).set_index(["by", "group"])
    assert planned_margin == pytest.approx(Z * std_error, rel=0.1)
    assert count_margins.margin[by or "", group] == pytest.approx(Z * std_error, rel=0.03)


def test_count_margins_use_envelope_counts_and_cap_empty_groups():
    instrument = make_trustee_instrument()
    reports = simulate_reports(instrument, 300, stratifiers=["faculty"])
    strata = [replace(s, opened_count=0, option_counts=()) for s in reports.strata]
    margins = compute_count_margins(instrument, strata)
    assert list(margins.by) == ["", "faculty", "faculty", "faculty"]
    planned_margin = survey.plan(
        make_trustee_instrument(results={"breakdowns": ["faculty"]}), respondents=300
    ).margin[0]
    assert margins.margin[0] == pytest.approx(planned_margin)
    assert (compute_count_margins(instrument, strata[:1]).margin == MAX_MARGIN).sum() == 2


def test_margin_power_and_best_margin_include_dummies():
    instrument = make_trustee_instrument(make_yes_no(), audiences=AUDIENCES)
    plan = survey.plan(instrument, respondents=100, population_size=200, difference=0.2)

    def compute_variance(prevalence, n):
        reported_share = 0.02 + 0.96 * prevalence
        # Two strata, each with the variance of a discrete Laplace distribution of ratio 1/3.
        return (reported_share * (1 - reported_share) / n + 2 * 1.5 / n**2) / 0.96**2

    assert plan.margin[0] == pytest.approx(Z * math.sqrt(compute_variance(0.1, 100)), rel=1e-4)
    assert plan.best_margin[0] == pytest.approx(Z * math.sqrt(compute_variance(0.1, 200)), rel=1e-4)
    z = 0.2 / math.sqrt(compute_variance(0.1, 50) + compute_variance(0.3, 50)) - Z
    assert plan.power[0] == pytest.approx((1 + math.erf(z / math.sqrt(2))) / 2, abs=1e-3)
    assert "fewer breakdowns or audiences" in plan.attrs["notes"][0]


def test_affordable_epsilon_is_smallest_that_meets_margin():
    epsilon = survey.plan(make_trustee_instrument(), respondents=800).affordable_epsilon[0]
    sufficient_size, insufficient_size = (
        survey.plan(make_trustee_instrument(epsilon=value)).respondents[0]
        for value in (epsilon, epsilon - 0.01)
    )
    assert sufficient_size <= 800 < insufficient_size


def test_epsilon_with_too_many_dummies_is_skipped():
    options = [f"Option {index}" for index in range(50)]
    instrument = make_trustee_instrument(*(make_choice(f"q{i}", options) for i in range(5)))
    assert np.isinf(compute_sample_sizes_by_epsilon(instrument, PrecisionTarget())[0]).all()
    assert survey.plan(instrument, respondents=10**6).affordable_epsilon[0] > 0.05


def test_budget_note_appears_only_if_budget_scales_decays():
    questions = [make_yes_no(f"q{index}") for index in range(20)]
    assert not survey.plan(make_trustee_instrument(*questions[:7])).attrs["notes"]
    (note,) = survey.plan(make_trustee_instrument(*questions)).attrs["notes"]
    assert "it takes 575 respondents, where it would take 490" in note


def test_plan_notes_strata_over_limit():
    questions = [make_choice(name, "abcdefgh", background=True) for name in ("x", "y", "z")]
    instrument = make_trustee_instrument(
        make_number(), *questions, results={"breakdowns": ["x", "y"]}
    )
    assert not survey.plan(instrument).attrs["notes"]
    assert "up to 512 strata" in survey.plan(instrument, by="z").attrs["notes"][0]


def test_comparisons_do_not_depend_on_current_model():
    overrides = {"results": {"breakdowns": ["faculty"]}, "audiences": AUDIENCES}
    local, trustee = make_instrument(*QUESTIONS, **overrides), make_trustee_instrument(**overrides)
    models = survey.compare_models(local)
    assert models.equals(survey.compare_models(trustee))
    assert list(models.set_index("model").respondents[["local", "trustee"]]) == [3586, 551]
    target = PrecisionTarget(by="remote", group_share=0.2)
    table = compare_breakdowns(local, target, 300)
    assert table.equals(compare_breakdowns(trustee, target, 300))
    assert list(table.by.unique()) == ["", "faculty", "remote"]
    assert list(table.query("by == 'remote'").margin) == [
        survey.plan(instrument, by="remote", group_share=0.2, respondents=300).margin[0]
        for instrument in (local, trustee)
    ]


def test_comparison_omits_trustee_that_needs_too_many_dummies():
    options = [f"Option {index}" for index in range(50)]
    instrument = make_instrument(*(make_choice(f"q{i}", options, epsilon=0.05) for i in range(5)))
    table = survey.compare_models(instrument)
    assert list(table.model) == ["local", "relay", "central"]
    assert "dummies to each stratum" in table.attrs["notes"][0]


@pytest.mark.parametrize(("has_waves", "expected_count"), [(False, 6), (True, 3)])
def test_planned_simulation_has_planned_strata(has_waves, expected_count):
    instrument = make_trustee_instrument(audiences=AUDIENCES, waves=has_waves)
    reports = simulate_planned_sample(instrument, PrecisionTarget(by="faculty"), 600).reports
    assert len(reports.strata) == expected_count
    assert set(survey.estimates(reports, by="faculty").n) == {600}


def test_count_margin_is_that_of_the_questions_asked_of_everyone():
    follow_up = make_yes_no("daily", show_if={"smokes": ["Yes"]})
    instrument = make_instrument(make_yes_no(), follow_up, trustee={"name": "The works council"})
    strata = survey.simulate(instrument, 510).strata
    assert compute_count_margins(instrument, strata)["margin"][0] == pytest.approx(0.03, abs=0.002)
