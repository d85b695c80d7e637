import numpy as np
import pytest
from scipy.stats import binom, chi2_contingency

from survey.analysis.estimation.crosstabs import crosstab, run_independence_test
from survey.analysis.planning.simulation import simulate_survey
from survey.analysis.reports import Reports
from survey.analysis.weighting.weighted_sums import Group, compute_weighted_sums
from survey.errors import SurveyError
from survey.privacy.sampler import randomize_answers
from survey.questionnaire.instrument.report_encoding import unpack_item_options
from survey.questionnaire.models.survey import NO_AUDIENCE_LABEL
from tests.harness.factories import make_choice, make_instrument, make_number, make_yes_no

CAPPED_INSTRUMENT = make_instrument(make_yes_no(), make_choice(), epsilon=2.5, budget=3)


def count_reported_pairs(reports):
    first, second = (
        unpack_item_options(reports.instrument, reports.packed[""], index).astype(int)
        for index in (0, 1)
    )
    return first.T @ second


def test_crosstab_detects_and_estimates_association_under_binding_budget():
    rng = np.random.default_rng(0)
    joint = np.array([[0.4, 0.2, 0.1], [0.02, 0.08, 0.2]])
    answers = np.transpose(np.unravel_index(rng.choice(6, 100_000, p=joint.ravel()), (2, 3)))
    reports = Reports(
        CAPPED_INSTRUMENT,
        {"": np.packbits(randomize_answers(CAPPED_INSTRUMENT.design, answers, rng), axis=1)},
    )
    table = crosstab(reports, "smokes", "faculty")
    expected = np.concatenate([joint.ravel(), (joint / joint.sum(1, keepdims=True)).ravel()])
    assert ((table["unbiased"] - expected).abs() < 6.2 * table["std_error"]).all()
    assert table["std_error"].max() < 0.01
    assert table["p_value"][0] < 1e-100


def test_chi_square_equals_pearson_without_binding_budget():
    reports = simulate_survey(
        make_instrument(make_yes_no(), make_choice()), 5000, prevalence=0.4
    ).reports
    expected = chi2_contingency(count_reported_pairs(reports), correction=False).statistic
    assert crosstab(reports, "smokes", "faculty")["chi_square"][0] == pytest.approx(expected)


@pytest.mark.parametrize(
    "instrument",
    [CAPPED_INSTRUMENT, make_instrument(make_yes_no(), make_choice(options="abcdefg"), budget=1.5)],
    ids=["single", "subsets"],
)
def test_independence_test_has_5_percent_type_1_error_under_binding_budget(instrument):
    run_count, n = 1500, 600
    population = simulate_survey(
        instrument, run_count * n, true_shares={"smokes": [0.85, 0.15]}, seed=1
    ).reports
    samples = [
        Reports(instrument, {"": rows}) for rows in np.split(population.packed[""], run_count)
    ]
    rejection_count = 0
    for reports in samples:
        (weighted_sums,), _ = compute_weighted_sums(
            reports, [Group("", {NO_AUDIENCE_LABEL: 1})], [(0, 1)]
        )
        result = run_independence_test(
            instrument, (0, 1), weighted_sums, np.ones(instrument.get_table_shape([0, 1]))
        )
        rejection_count += result["p_value"] < 0.05
    min_count, max_count = binom.interval(1 - 5e-7, run_count, 0.05)
    assert min_count <= rejection_count <= max_count


def test_correlated_noise_causes_false_positive_in_pearson_but_not_crosstab():
    reports = simulate_survey(
        CAPPED_INSTRUMENT, 50_000, true_shares={"smokes": [0.9, 0.1], "faculty": [0.8, 0.1, 0.1]}
    ).reports
    assert chi2_contingency(count_reported_pairs(reports)).pvalue < 1e-12
    assert crosstab(reports, "smokes", "faculty")["p_value"][0] > 1e-7


def test_tiny_sample_has_wide_intervals_and_no_p_value():
    table = crosstab(simulate_survey(CAPPED_INSTRUMENT, 3).reports, "smokes", "faculty")
    assert table["p_value"].isna().all()
    assert (table["ci_high"] - table["ci_low"] > 0.2).all()


@pytest.mark.parametrize(
    ("column_name", "message"), [("days", "Choose from: smokes"), ("smokes", "two different")]
)
def test_crosstab_requires_two_different_categorical_questions(column_name, message):
    with pytest.raises(SurveyError, match=message):
        crosstab(
            simulate_survey(make_instrument(make_yes_no(), make_number()), 9).reports,
            "smokes",
            column_name,
        )


def test_independence_test_is_omitted_for_questions_linked_by_skip_logic():
    condition = {"show_if": {"smokes": ["Yes"]}}
    reports = simulate_survey(
        make_instrument(
            make_yes_no(),
            make_yes_no("a", **condition),
            make_yes_no("b", **condition),
            make_yes_no("c"),
        ),
        500,
    ).reports
    has_p_value = {
        pair: crosstab(reports, *pair)["p_value"].notna().all()
        for pair in [("a", "b"), ("smokes", "a"), ("a", "c")]
    }
    assert has_p_value == {("a", "b"): False, ("smokes", "a"): False, ("a", "c"): True}
