from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

import survey
from benchmarks import likelihood
from survey.analysis.estimation.joint_distribution import JointReportDistribution
from survey.analysis.planning.answer_encoding import encode_true_options
from survey.privacy.noise_model import NoiseModel
from survey.questionnaire.instrument import structural_zeros
from survey.questionnaire.instrument.report_encoding import unpack_item_options
from tests.harness.distribution_oracle import MIXED_DESIGN, compute_exact_distribution
from tests.harness.factories import (
    make_choice,
    make_instrument,
    make_number,
    make_reports,
    make_score,
    make_yes_no,
)

SMOKER_CONDITION = {"show_if": {"smokes": ["Yes"]}}
NESTED_INSTRUMENT = make_instrument(
    make_yes_no(optional=True),
    make_choice("why", "abc", **SMOKER_CONDITION),
    make_choice("uses", ["Vape", "Pipe"], type="checkboxes", optional=True, **SMOKER_CONDITION),
    make_yes_no("daily", show_if={"why": ["a", "b"]}),
    make_yes_no("hidden", send=False),
    make_yes_no("left", show_if={"hidden": ["Yes"]}),
    make_yes_no("right", show_if={"hidden": ["Yes"]}),
    make_yes_no("both", show_if={"smokes": ["Yes"], "left": ["Yes"]}),
    scores=[make_score("left", "right")],
)
LARGE_INSTRUMENT = make_instrument(
    make_yes_no(),
    *(make_choice(f"why{index}", "abcde", optional=True, **SMOKER_CONDITION) for index in range(4)),
    make_choice("brand", list(map(str, range(90))), **SMOKER_CONDITION),
    make_number(**SMOKER_CONDITION),
)


def test_joint_distribution_matches_enumeration():
    distribution = JointReportDistribution(NoiseModel(MIXED_DESIGN), (2, 0))
    cells = list(product(range(5), range(2)))
    for index, (third, first) in enumerate(cells):
        pair_probabilities = np.zeros((10, 10))
        for report, probability in compute_exact_distribution(
            MIXED_DESIGN, (first, 1, third)
        ).items():
            is_reported = np.array(
                [
                    third_option in report[2] and first_option in report[0]
                    for third_option, first_option in cells
                ]
            )
            pair_probabilities += probability * np.outer(is_reported, is_reported)
        assert distribution.inclusion_probabilities[:, index] == pytest.approx(
            pair_probabilities.diagonal()
        )
        assert distribution.compute_expected_pair_counts(np.eye(10)[index]) == pytest.approx(
            pair_probabilities
        )


def test_feasible_mask_includes_reachable_cells_and_is_exact_for_directly_related_items():
    question_variables = [
        variable for variable in NESTED_INSTRUMENT.all_variables if not variable.parts
    ]
    rng = np.random.default_rng(0)
    n = 20_000
    answers = {}
    for variable in question_variables:
        values = rng.integers(len(variable.answer_labels), size=n).astype(float)
        is_declined = np.arange(n) % (5 if variable.checkbox_label else 3) == 0
        answers[variable.name] = np.where(
            is_declined & ("Prefer not to say" in variable.nonresponse_options), np.nan, values
        )
    true_options = encode_true_options(NESTED_INSTRUMENT, answers, rng)
    index_by_name = {variable.name: variable.index for variable in NESTED_INSTRUMENT.variables}
    exact_blocks = [
        ("smokes", "why"),
        ("smokes", "daily"),
        ("uses.1", "uses.2"),
        ("why", "uses.1"),
        ("left", "right", "total"),
    ]
    for names in [*exact_blocks, *((a, b) for a in index_by_name for b in index_by_name if a < b)]:
        variables = [NESTED_INSTRUMENT.variables[index_by_name[name]] for name in names]
        is_feasible = structural_zeros.compute_feasible_cell_mask(
            NESTED_INSTRUMENT.guarantees, variables
        )
        is_observed = np.zeros_like(is_feasible)
        is_observed[tuple(true_options[:, variable.index] for variable in variables)] = True
        assert (
            (is_feasible == is_observed).all()
            if names in exact_blocks
            else (is_feasible >= is_observed).all()
        ), names


@pytest.mark.parametrize("budget", [8, 1.5])
@pytest.mark.parametrize("seed", range(3))
def test_parent_and_follow_up_estimates_match_reference_mle(budget, seed):
    instrument = make_instrument(
        make_yes_no(), make_choice("why", "abc", **SMOKER_CONDITION), budget=budget
    )
    reports = survey.simulate(instrument, 400, seed=seed)
    reported_options = [
        unpack_item_options(instrument, reports.packed[""], index).argmax(1).tolist()
        for index in (0, 1)
    ]
    distributions = [
        compute_exact_distribution(instrument.design, cell)
        for cell in [(0, 3), (1, 0), (1, 1), (1, 2)]
    ]
    likelihoods = np.array(
        [
            [distribution[(a,), (b,)] for distribution in distributions]
            for a, b in zip(*reported_options, strict=True)
        ]
    )
    mle = minimize(
        lambda shares: shares.sum() - np.log(likelihoods @ shares).mean(),
        np.full(4, 0.25),
        bounds=[(1e-12, 1)] * 4,
        options={"ftol": 1e-15, "gtol": 1e-10},
    ).x
    expected = [mle[0], 1 - mle[0], *mle[1:], mle[0]]
    assert survey.estimates(reports).estimate[:6].tolist() == pytest.approx(expected, abs=1e-4)


@given(
    st.sampled_from([NESTED_INSTRUMENT, LARGE_INSTRUMENT]), st.integers(1, 1500), st.integers(0, 99)
)
def test_follow_up_share_asked_is_consistent_with_parent_shares(instrument, n, seed):
    table = survey.estimates(survey.simulate(instrument, n, prevalence=0.15, seed=seed))
    shares = table.query("statistic == 'share' and base == 'everyone'")
    assert shares.estimate.between(0, 1).all()
    share_by_option = shares.set_index(["question", "option"]).estimate.to_dict()
    for name, (variable, *_) in instrument.reported.items():
        if variable.parent_indices == {0}:
            assert share_by_option[name, "Does not apply"] == pytest.approx(
                1 - share_by_option["smokes", "Yes"]
            )
            option_shares = [value for key, value in share_by_option.items() if key[0] == name]
            assert (
                variable.checkbox_label
                or variable.is_rounded
                or sum(option_shares) == pytest.approx(1)
            )
    if instrument is NESTED_INSTRUMENT:
        asked_share = 1 - share_by_option["both", "Does not apply"]
        assert (
            asked_share
            <= min(share_by_option["smokes", "Yes"], share_by_option["left", "Yes"]) + 1e-9
        )
        assert share_by_option["left", "Does not apply"] == pytest.approx(
            share_by_option["right", "Does not apply"]
        )


def test_crosstab_estimates_zero_for_structural_zeros():
    table = survey.crosstab(
        survey.simulate(NESTED_INSTRUMENT, 1000, prevalence=0.15), "smokes", "why"
    )
    infeasible_rows = table[(table.row == "Yes") == (table.column == "Does not apply")]
    assert len(infeasible_rows) == 14
    assert not infeasible_rows[["estimate", "ci_low", "ci_high"]].to_numpy().any()
    assert table.query("statistic == 'joint'").estimate.sum() == pytest.approx(1)


def test_joint_mle_reduces_squared_error_and_preserves_row_margins():
    rng = np.random.default_rng(0)
    assert min(likelihood.measure_follow_up_error_ratios(2, 400, rng)) > 1.3
    assert likelihood.measure_crosstab_error_ratio(20, rng, n=2000)[1] == pytest.approx(
        [0.587, 0.03], abs=0.055
    )


def test_joint_fit_narrows_follow_up_interval():
    instrument = make_instrument(make_yes_no(), make_choice("why", "abc", **SMOKER_CONDITION))
    rng = np.random.default_rng(0)
    counts = make_reports(
        instrument, rng, smokes=rng.random(50_000) < 0.3, why=rng.integers(3, size=50_000)
    ).counts()
    marginal_counts = type(counts)(
        instrument, {"": type(counts.total)(counts.total.report_count, counts.total.option_counts)}
    )
    joint_row, marginal_row = (
        survey.estimates(source).iloc[-1] for source in (counts, marginal_counts)
    )
    assert joint_row.ci_high - joint_row.ci_low < 0.95 * (
        marginal_row.ci_high - marginal_row.ci_low
    )
