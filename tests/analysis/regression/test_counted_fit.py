"""Regression on a trustee's counts. Seeds are fixed, so no test fails by chance."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime
from scipy.special import expit, logit

import survey
from survey.analysis.regression.counted.cells import Cells
from survey.analysis.regression.counted.estimating_equations import (
    EstimatingEquations,
    OutcomeTotals,
    ScorePoint,
)
from survey.errors import SurveyError
from tests.harness.counted_reports import make_counted_reports
from tests.harness.factories import make_choice, make_instrument, make_yes_no
from tests.harness.trustee import TRUSTEE

QUESTIONS = (
    make_choice(background=True),
    make_yes_no("remote", background=True, optional=True),
    make_yes_no("rank", type="scale", min=0, max=2, background=True),
    make_yes_no(),
    make_yes_no("drinks"),
    make_choice("why", ["Habit", "Stress", "Taste"], show_if={"drinks": ["Yes"]}),
)
INSTRUMENT = make_instrument(*QUESTIONS, trustee=TRUSTEE, audiences=["May", "June"])
FORMULA = "smokes ~ audience + faculty + remote"
COEFFICIENTS = [-1.2, 0.5, 0.8, 0, -0.6]


def simulate(count=2000, seed=0, stratifiers=("faculty", "remote"), instrument=INSTRUMENT):
    rng = np.random.default_rng(seed)
    audience, faculty = rng.integers(2, size=count), rng.integers(3, size=count)
    remote = rng.random(count) < 0.3 + 0.15 * faculty
    columns = [np.ones(count), audience, faculty == 1, faculty == 2, remote]
    drinks = rng.random(count) < 0.4 + 0.2 * remote
    is_stress = rng.random(count) < expit(-1 + remote)
    return make_counted_reports(
        instrument,
        rng,
        stratifiers,
        audience,
        faculty=faculty,
        remote=np.where(rng.random(count) < 0.05, np.nan, remote),
        rank=2 * remote,
        smokes=rng.random(count) < expit(COEFFICIENTS @ np.array(columns)),
        drinks=drinks,
        why=np.where(is_stress, 1, rng.choice([0, 2], count)),
    )


@pytest.mark.parametrize("report_count", [300, 2000])
def test_intervals_cover_and_standard_errors_match_the_spread(report_count):
    run_count = 100
    tables = [survey.regress_reports(simulate(report_count, s), FORMULA) for s in range(run_count)]
    estimates, std_errors, low, high = (
        np.array([table[column] for table in tables])
        for column in ("coefficient", "std_error", "ci_low", "ci_high")
    )
    assert ((low <= COEFFICIENTS) & (high >= COEFFICIENTS)).mean() >= 0.94
    z_scores = (estimates - COEFFICIENTS) / std_errors
    assert np.abs(z_scores.mean(axis=0)).max() < 4 / run_count**0.5
    assert z_scores.std() == pytest.approx(0.95, abs=0.15)


@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [
        (FORMULA, {}, COEFFICIENTS),
        (FORMULA, {"weights": {"faculty": {"Arts": 3, "Law": 1, "Science": 1}}}, COEFFICIENTS),
        (FORMULA, {"where": {"faculty": ["Law", "Science"]}}, [-0.4, 0.5, -0.8, -0.6]),
        ("smokes ~ remote", {"where": {"faculty": "Law", "audience": "June"}}, [0.1, -0.6]),
        ("why[Stress] ~ remote * audience", {}, [-1, 1, 0, 0]),
        ("why[Stress] ~ slope(rank)", {}, [-1, 0.5]),
    ],
)
def test_large_sample_recovers_the_true_coefficients(formula, options, expected):
    reports = simulate(100_000, stratifiers=["faculty", "remote", "rank"])
    table = survey.regress_reports(reports, formula, **options)
    assert table["std_error"].max() < 0.06
    assert (np.abs(table["coefficient"] - expected) < 4 * table["std_error"]).all()


@pytest.mark.parametrize(
    "options",
    [{}, {"weights": {"remote": {"No": 4, "Yes": 1}}}, {"population": {"May": 3, "June": 1}}],
)
def test_saturated_model_agrees_with_the_estimates_by_group(options):
    reports = simulate()
    table = survey.regress_reports(reports, "smokes ~ faculty - 1", **options)
    shares = survey.estimates(reports, by="faculty", questions=["smokes"], **options).query(
        "option == 'Yes' and group in ['Arts', 'Law', 'Science']"
    )
    np.testing.assert_allclose(table["coefficient"], logit(shares["unbiased"]), atol=1e-4)
    np.testing.assert_allclose(table["share"], shares["unbiased"], atol=1e-4)
    expected_errors = shares["std_error"] / (shares["unbiased"] * (1 - shares["unbiased"]))
    np.testing.assert_allclose(table["std_error"], expected_errors, rtol=0.05)


def test_result_has_the_usual_columns_and_names_its_method():
    reports = simulate()
    table = survey.regress_reports(reports, "why[Stress] ~ remote")
    background_table = survey.regress_reports(reports, "remote ~ faculty")
    assert list(table) == list(background_table)
    assert set(table["method"]) == {"estimating equations, score (approximate)"}
    assert set(table["n"]) == {2000}
    assert table["log_likelihood"].isna().all()
    assert "describe the people who answered “why” and “remote”" in table.notes[0]
    # A background model uses the reports, and no count.
    uncounted_table = survey.regress_reports(replace(reports, strata=()), "remote ~ faculty")
    pd.testing.assert_frame_equal(background_table, uncounted_table)
    assert background_table["coefficient"].tolist() == pytest.approx([-0.85, 0.65, 1.25], abs=0.4)


def test_negative_corrected_share_gives_a_penalized_fit():
    reports = simulate(300, stratifiers=[])
    may, june = reports.strata
    counts = ((sum(june.option_counts[0]) - 10, 10), *june.option_counts[1:])
    reports = replace(reports, strata=(may, replace(june, option_counts=counts)))
    table = survey.regress_reports(reports, "smokes ~ audience")
    row = table.iloc[1]
    assert row["method"].startswith("penalized")
    assert "outside 0 to 1" in table.notes[0]
    assert -8 < row["coefficient"] < row["ci_high"] < 0
    assert row["ci_low"] == -np.inf


def test_groups_with_equal_counts_have_a_coefficient_of_zero():
    reports = simulate(300, stratifiers=[])
    may, _ = reports.strata
    reports = replace(reports, strata=(may, replace(may, audience="June")))
    assert survey.regress_reports(reports, "smokes ~ audience")["coefficient"][1] == 0


@pytest.mark.parametrize("has_fixed_variance", [False, True])
def test_gradient_matches_finite_differences(has_fixed_variance):
    rng = np.random.default_rng(0)
    is_no, is_yes = np.array([[0.0, 1, 0, 1], [0, 0, 1, 0]])
    noise = INSTRUMENT.noise_model.counted_items[1]
    model = EstimatingEquations(
        rng.normal(size=(3, 1, 1, 5)),
        Cells(np.arange(5)[None], rng.normal(size=(8, 5)), rng.dirichlet(np.ones(5), 8)),
        OutcomeTotals.from_paths(noise, rng.normal(6, 5, (8, 4)), is_no, is_yes),
        rng.random(5),
        has_fixed_variance,
        ridge_penalty=0.1,
    )
    point = ScorePoint(model, rng.normal(size=3))
    expected = approx_fprime(
        point.parameters, lambda values: point.with_parameters(values).penalized_log_likelihood
    )
    np.testing.assert_allclose(point.gradient, expected, rtol=1e-4)


def test_waves_use_only_counted_reports():
    instrument = make_instrument(
        *QUESTIONS, trustee=TRUSTEE, audiences=["May", "June", "July"], waves=True
    )
    reports = simulate(instrument=instrument)
    reports = replace(reports, packed={**reports.packed, "July": reports.packed["May"]})
    assert survey.regress_reports(reports, "smokes ~ remote")["n"][0] == len(reports.packed["June"])
    table = survey.regress_reports(reports, "smokes ~ audience")
    assert table["term"].tolist() == ["Intercept", "audience[June]"]
    assert "“July” is left out: the trustee has not counted it yet." in table.notes


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("smokes ~ drinks", {}, "“drinks” is protected, so it can't be a predictor"),
        ("remote ~ smokes", {}, "“smokes” is protected, so it can't be a predictor"),
        ("smokes ~ rank", {}, "was not split by “rank”"),
        ("smokes ~ remote", {"where": {"rank": "0"}}, "was not split by “rank”"),
    ],
)
def test_model_that_the_strata_cannot_support_is_rejected(formula, options, message):
    with pytest.raises(SurveyError, match=message):
        survey.regress_reports(simulate(300), formula, **options)


@pytest.mark.parametrize("formula", ["smokes ~ remote", "smokes ~ audience"])
def test_uncounted_outcome_is_rejected(formula):
    with pytest.raises(SurveyError, match="the trustee has not counted these reports"):
        survey.regress_reports(replace(simulate(300), strata=()), formula)
