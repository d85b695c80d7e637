"""Filters, weights and waves."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import survey
from survey.analysis.reports import Counts, Reports
from survey.analysis.weighting.population_margins import parse_population_sizes
from survey.errors import SurveyError
from survey.questionnaire.editing.post_launch_edits import apply_post_launch_edit
from survey.questionnaire.instrument.report_counts import Tally
from tests.harness.factories import (
    make_choice,
    make_instrument,
    make_number,
    make_reports,
    make_survey,
    make_yes_no,
)

QUESTIONS = (
    make_choice(background=True, epsilon=2),
    make_yes_no("older", background=True, epsilon=2, optional=True),
    make_number("age", background=True),
    make_yes_no(),
    make_yes_no("daily", show_if={"smokes": ["Yes"]}),
)
# Rows are the options of `faculty`, and columns the options of `older`.
SAMPLE_SHARES = np.array([[0.4, 0.1], [0.1, 0.2], [0.1, 0.1]])
SMOKING_PREVALENCES = np.array([[0.1, 0.3], [0.5, 0.9], [0.2, 0.6]])
MARGINS = {"faculty": {"Arts": 20, "Law": 30, "Science": 50}, "older": {"No": 0.3, "Yes": 0.7}}


@cache
def simulate_reports(report_count=300_000, budget=8):
    rng = np.random.default_rng(0)
    faculty, older = np.unravel_index(
        rng.choice(6, report_count, p=SAMPLE_SHARES.ravel()), SAMPLE_SHARES.shape
    )
    smokes = rng.random(report_count) < SMOKING_PREVALENCES[faculty, older]
    daily = rng.random(report_count) < 0.2 + 0.5 * older
    instrument = make_instrument(*QUESTIONS, budget=budget)
    return make_reports(
        instrument,
        rng,
        faculty=faculty,
        older=older,
        age=10 + 20 * older,
        smokes=smokes,
        daily=daily,
    )


def compute_raked_shares():
    """Return SAMPLE_SHARES raked to MARGINS, computed independently of the code under test."""
    table = SAMPLE_SHARES.copy()
    for _ in range(100):
        table *= np.array([0.2, 0.3, 0.5])[:, None] / table.sum(1, keepdims=True)
        table *= np.array([0.3, 0.7]) / table.sum(0)
    return table


def assert_estimates_close(rows, expected, max_std_error=0.02):
    assert (abs(rows.estimate - expected) < 6 * rows.std_error).all()
    assert len(rows) == np.size(expected)
    assert rows.std_error.max() < max_std_error


@pytest.mark.parametrize("budget", [8, 1.5])
def test_raking_on_two_noisy_variables_recovers_population_values(budget):
    table = survey.estimates(simulate_reports(budget=budget), weights=MARGINS, by="faculty")
    population_shares = compute_raked_shares()
    weighted_rows = table.query("group == '(weighted)'")
    smoker_shares = population_shares * SMOKING_PREVALENCES
    assert_estimates_close(
        weighted_rows.query("question == 'smokes' and option == 'Yes'"), smoker_shares.sum()
    )
    daily_share = smoker_shares.sum(0) @ [0.2, 0.7] / smoker_shares.sum()
    assert_estimates_close(
        weighted_rows.query("question == 'daily' and base == 'answered' and option == 'Yes'"),
        daily_share,
    )
    assert_estimates_close(weighted_rows.query("question == 'faculty'"), [0.2, 0.3, 0.5])
    assert_estimates_close(weighted_rows.query("question == 'age'"), 24, 0.2)
    by_faculty = table[table.group.isin(MARGINS["faculty"])].query("option == 'Yes'")
    assert_estimates_close(
        by_faculty.query("question == 'smokes'"), smoker_shares.sum(1) / population_shares.sum(1)
    )
    older_rows = by_faculty.query("question == 'older' and base == 'everyone'")
    assert_estimates_close(older_rows, population_shares[:, 1] / population_shares.sum(1))
    assert (
        "Weighted to the population by “Faculty?”: Arts 20%, Law 30%, Science 50%." in table.notes
    )


def test_filters_combine_options_with_or_and_variables_with_and():
    table = survey.estimates(
        simulate_reports(), where={"faculty": ["law", "Science"], "older": "Yes"}
    )
    assert_estimates_close(
        table.query("question == 'smokes' and option == 'Yes'"), (0.2 * 0.9 + 0.1 * 0.6) / 0.3
    )
    faculties = table.query("question == 'faculty'")
    assert_estimates_close(faculties[1:], [2 / 3, 1 / 3])
    assert faculties.estimate[0] == 0
    assert round(faculties.ci_high[0], 3) == 0
    assert table.notes[0] == "Only those who answered “Law” or “Science” to “Faculty?”."


def test_weights_apply_to_crosstab_of_a_weighting_variable():
    table = survey.crosstab(simulate_reports(), "faculty", "smokes", weights=MARGINS)
    assert_estimates_close(
        table.query("statistic == 'joint' and column == 'Yes'"),
        (compute_raked_shares() * SMOKING_PREVALENCES).sum(1),
    )
    assert set(table.method) == {"weighted (approximate)"}


def test_filter_removes_association_caused_by_excluded_group():
    rng = np.random.default_rng(0)
    report_count = 100_000
    faculty = rng.integers(3, size=report_count)
    smokes, drinks = rng.random((2, report_count)) < np.where(faculty == 0, 0.9, 0.1)
    instrument = make_instrument(QUESTIONS[0], make_yes_no(), make_yes_no("drinks"))
    reports = make_reports(instrument, rng, faculty=faculty, smokes=smokes, drinks=drinks)
    for row_variable in ("drinks", "faculty"):
        assert survey.crosstab(reports, row_variable, "smokes").p_value[0] < 1e-20
        filtered_table = survey.crosstab(
            reports, row_variable, "smokes", where={"faculty": ["Law", "Science"]}
        )
        assert filtered_table.p_value[0] > 1e-7
        assert filtered_table.df[0] == 1


def test_filtered_association_test_keeps_type_one_error_rate():
    instrument = make_instrument(
        make_choice(background=True), make_yes_no(), make_yes_no("drinks"), epsilon=4
    )
    rng = np.random.default_rng(0)
    report_count = 10_000
    trial_count = 400
    rejection_count = 0
    for _ in range(trial_count):
        faculty = rng.choice(3, report_count, p=[0.1, 0.45, 0.45])
        smokes, drinks = rng.random((2, report_count)) < np.where(faculty == 0, 0.05, 0.6)
        reports = make_reports(instrument, rng, faculty=faculty, smokes=smokes, drinks=drinks)
        rejection_count += (
            survey.crosstab(reports, "smokes", "drinks", where={"faculty": "Arts"}).p_value[0]
            < 0.05
        )
    assert rejection_count <= binom.isf(1e-6, trial_count, 0.05)


def test_filter_on_follow_up_implies_parent_answer():
    year = make_choice("year", "12", background=True, show_if={"student": ["Yes"]})
    reports = survey.simulate(
        make_instrument(make_yes_no("student", background=True), year), 1000, prevalence=0.3
    )
    table = survey.estimates(reports, where={"year": "1"}).query("base == 'everyone'")
    assert table.estimate.tolist() == pytest.approx([0, 1, 1, 0, 0])
    with pytest.raises(SurveyError, match="keep nobody"):
        survey.estimates(reports, where={"year": "1", "student": "No"})


def test_crosstab_matches_grouped_estimates_for_question_with_follow_up():
    instrument = make_instrument(make_choice(options="FM", background=True), *QUESTIONS[3:])
    reports = survey.simulate(instrument, 3000, prevalence=0.3)
    groups = survey.estimates(reports, by="faculty", questions=["smokes"]).query("option == 'Yes'")
    cells = survey.crosstab(reports, "faculty", "smokes").query(
        "statistic == 'conditional' and column == 'Yes'"
    )
    assert cells.estimate.tolist() == pytest.approx(groups.estimate[1:].tolist(), abs=0.004)


def test_weighting_omits_tiny_wave_and_general_link_reports_with_note():
    instrument = make_instrument(QUESTIONS[0], make_yes_no(), audiences=["Q1", "Q2"], waves=True)
    packed = survey.simulate(instrument, 2000).packed
    reports_with_tiny_wave = Reports(instrument, {"Q1": packed["Q1"], "Q2": packed["Q2"][:1]})
    table = survey.estimates(
        reports_with_tiny_wave, by="audience", weights={"faculty": MARGINS["faculty"]}
    )
    assert set(table.n) == {1000}
    assert "“Q2” has too few reports to be weighted yet, and is left out." in table.notes
    reports_with_general_link = Reports(instrument, {**packed, "": packed["Q1"][:1]})
    table = survey.estimates(reports_with_general_link, population={"Q1": 1, "Q2": 3})
    assert table.n[0] == 2000
    assert table.group[0] == "(weighted)"
    assert "“(general link)” has no population" in table.notes[-1]


def test_std_error_of_background_group_difference_includes_covariance():
    reports = survey.simulate(make_instrument(QUESTIONS[0], make_yes_no()), 5000, prevalence=0.4)
    bits = np.unpackbits(reports.packed[""], axis=1)
    rates_if_true, rates_if_false = reports.instrument.noise_model.option_rates
    arts, law, smokes = (
        (bits[:, index] - rates_if_false[index]) / (rates_if_true[index] - rates_if_false[index])
        for index in (0, 1, 4)
    )
    influence = [
        weights * (smokes - weights @ smokes / weights.sum()) / weights.sum()
        for weights in (arts, law)
    ]
    row = (
        survey.differences(reports, by="faculty", questions=["smokes"])
        .query("option == 'Yes'")
        .iloc[0]
    )
    assert row.std_error == pytest.approx(np.linalg.norm(influence[1] - influence[0]), rel=0.04)
    assert row.std_error > 1.04 * np.linalg.norm(influence)


def make_quarterly_counts(waves=True, **counts_by_audience):
    """Return Counts with the given (yes count, report count) for each audience."""
    instrument = make_instrument(make_yes_no(), audiences=["Q1", "Q2", "Q3"], waves=waves)
    tallies = {
        name: Tally(report_count, np.array([report_count - yes_count, yes_count], float))
        for name, (yes_count, report_count) in counts_by_audience.items()
    }
    return Counts(instrument, tallies)


def test_overall_estimate_uses_latest_wave_with_reports():
    counts = make_quarterly_counts(Q1=(365, 1000), Q2=(490, 1000))
    table = survey.estimates(counts, by="audience").query("option == 'Yes'")
    assert dict(zip(table.group, table.estimate, strict=True)) == pytest.approx(
        {"": 0.48, "Q1": 0.23, "Q2": 0.48}
    )
    assert "the wave “Q2”" in table.notes[0]
    assert survey.estimates(counts, where={"audience": "Q1"}).estimate[1] == pytest.approx(0.23)


def test_each_wave_is_raked_separately():
    instrument = make_instrument(QUESTIONS[0], make_yes_no(), audiences=["Q1", "Q2"], waves=True)
    rng = np.random.default_rng(0)
    packed = {}
    for wave, shares in (("Q1", [0.6, 0.2, 0.2]), ("Q2", [0.1, 0.3, 0.6])):
        faculty = rng.choice(3, 50_000, p=shares)
        packed |= make_reports(instrument, rng, wave, faculty=faculty, smokes=faculty == 0).packed
    table = survey.estimates(
        Reports(instrument, packed), by="audience", weights={"faculty": MARGINS["faculty"]}
    )
    assert_estimates_close(table.query("option == 'Yes' and group != ''"), [0.2] * 3)


def test_difference_is_zero_when_both_estimates_are_clipped_to_zero():
    row = survey.differences(make_quarterly_counts(Q1=(240, 1000), Q2=(140, 1000))).iloc[1]
    assert row.difference == 0
    assert row.p_value == 1
    assert row.unbiased == pytest.approx(-0.2)
    assert row.ci_low < 0 <= row.ci_high


def test_weighting_audience_without_reports_gives_note_or_error():
    counts = make_quarterly_counts(waves=False, Q1=(30, 100), Q2=(40, 100))
    assert (
        "“Q3” has no reports" in survey.estimates(counts, population={"Q1": 1, "Q2": 1}).notes[-1]
    )
    with pytest.raises(SurveyError, match="“Q3” has no reports to stand for"):
        survey.estimates(counts, population={"Q1": 1, "Q2": 1, "Q3": 1})


def test_saved_filters_and_weights_apply_by_default_and_follow_renamed_options():
    reports = simulate_reports(3000)
    saved_settings = {"where": {"faculty": ["Law"]}, "weights": {"older": MARGINS["older"]}}
    instrument = replace(reports.instrument, survey=make_survey(*QUESTIONS, results=saved_settings))
    reports_with_settings = replace(reports, instrument=instrument)
    assert survey.estimates(reports_with_settings).equals(
        survey.estimates(reports, **saved_settings)
    )
    assert survey.estimates(reports_with_settings, where={}, weights={}).equals(
        survey.estimates(reports)
    )
    renamed_question = QUESTIONS[0] | {"options": ["Arts", "Law School", "Science"]}
    edited_instrument = apply_post_launch_edit(
        instrument, make_survey(renamed_question, *QUESTIONS[1:], results=saved_settings)
    )
    assert edited_instrument.survey.results.where == {"faculty": ("Law School",)}


def test_weights_csv_accepts_title_row_blank_variable_cells_and_locale_numbers(tmp_path):
    text = "Our students\n\nVariable;Option;Population\n"
    text += "Faculty;arts;2.000\n;Law ;3.000\n;Science;5.000\n"
    (tmp_path / "people.csv").write_text(text + "older;No;30 %\nolder;Yes;70%\n")
    actual = survey.estimates(
        simulate_reports(3000), weights=survey.read_table(tmp_path / "people.csv")
    )
    pd.testing.assert_frame_equal(actual, survey.estimates(simulate_reports(3000), weights=MARGINS))


@pytest.mark.parametrize(
    ("raw_sizes", "expected_sizes"),
    [
        (["12.000", "800"], [12_000, 800]),
        (["12,000", "1 800"], [12_000, 1800]),
        (["0.250", "0.750"], [0.25, 0.75]),
        (["12.500", "87.500"], [12.5, 87.5]),
        (["1.500", "2.5"], [1.5, 2.5]),
        (["33,3%", "66,6 %"], [0.333, 0.666]),
    ],
)
def test_decimal_mark_is_inferred_from_all_population_sizes(raw_sizes, expected_sizes):
    assert list(
        parse_population_sizes("site", dict(zip("ab", raw_sizes, strict=True))).values()
    ) == pytest.approx(expected_sizes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": {"smokes": "Yes"}}, "not a background question"),
        ({"where": {"age": "20"}}, "ask for it in bands"),
        ({"where": {"faculty": "Music"}}, "which has: Arts, Law, Science"),
        ({"where": {"faculty": []}}, "keeps nobody"),
        ({"weights": {"age": {"20": 1}}}, "ask for it in bands"),
        ({"weights": {"older": {"No": 1}}}, "“Yes” too"),
        ({"weights": {"older": {"No": "20%", "Yes": 80}}}, "“No” is 20%, but “Yes” is 80"),
        ({"weights": {"older": {"No": "20%", "Yes": "70%"}}}, "add up to 90%"),
        ({"weights": {"older": {"No": "many", "Yes": 80}}}, "“No” is “many”"),
        ({"weights": {"older": {"No": 1, "no": 1, "Yes": 1}}}, "two populations"),
        ({"questions": ["smoke"]}, "no results for “smoke”"),
    ],
)
def test_invalid_filters_weights_and_questions_are_rejected(options, message):
    with pytest.raises(SurveyError, match=message):
        survey.estimates(simulate_reports(3000), **options)
