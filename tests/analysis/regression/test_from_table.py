import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit
from scipy.stats import chi2, chi2_contingency

from survey.analysis.external.prevalence import estimate
from survey.analysis.regression.from_table import regress
from survey.errors import SurveyError

DESIGN = "custom:5/6,1/6"


def randomize_responses(rng, true_values, rate_if_true=5 / 6, rate_if_false=1 / 6):
    return (
        rng.random(len(true_values)) < np.where(true_values, rate_if_true, rate_if_false)
    ).astype(int)


def simulate_dataset(row_count):
    rng = np.random.default_rng(1)
    x = rng.normal(size=row_count)
    group = rng.choice(["a", "b", "c"], row_count)
    u = rng.random(row_count) < expit(1.5 * x)
    true_outcomes = rng.random(row_count) < expit(-1 + 0.5 * x + u)
    warner_probabilities = rng.choice([0.2, 0.9], row_count)
    weights = rng.integers(1, 4, row_count)
    noisy_columns = {
        "y": randomize_responses(rng, true_outcomes),
        "noisy_u": randomize_responses(rng, u),
        "varied": randomize_responses(
            rng, true_outcomes, warner_probabilities, 1 - warner_probabilities
        ),
    }
    return pd.DataFrame(
        {"x": x, "u": u, "group": group, "p": warner_probabilities, "w": weights, **noisy_columns}
    )


def make_grouped_dataset(**counts_by_group):
    """Return a table with the given (yes count, row count) for each group."""
    frames = [
        pd.DataFrame({"y": np.arange(row_count) < yes_count, "g": group_name})
        for group_name, (yes_count, row_count) in counts_by_group.items()
    ]
    return pd.concat(frames, ignore_index=True)


DATA = simulate_dataset(1500)


@pytest.mark.parametrize(
    ("formula", "design", "noisy"),
    [
        ("y ~ x + u", DESIGN, None),
        ("varied ~ x + u", "warner:p", None),
        ("y ~ x + noisy_u", DESIGN, {"Noisy_U": DESIGN}),
    ],
)
def test_true_coefficients_are_recovered(formula, design, noisy):
    table = regress(simulate_dataset(100_000), formula, design, noisy=noisy)
    assert (abs(table.coefficient - [-1, 0.5, 1]) < 5.5 * table.std_error).all()
    assert table.std_error.max() < 0.06


def test_fit_matches_independent_likelihood_maximization():
    columns = np.column_stack([np.ones(len(DATA)), DATA.x, DATA.group == "b", DATA.group == "c"])

    def compute_negative_log_likelihood(coefficients):
        yes_probabilities = 1 / 6 + 2 / 3 * expit(columns @ coefficients)
        return -np.log(np.where(DATA.y, yes_probabilities, 1 - yes_probabilities)).sum()

    expected_coefficients = minimize(
        compute_negative_log_likelihood,
        np.zeros(4),
        method="Nelder-Mead",
        tol=1e-9,
        options={"maxiter": 9999},
    ).x
    steps = 1e-3 * np.eye(4)
    second_differences = [
        [
            compute_negative_log_likelihood(expected_coefficients + first_step + second_step)
            - compute_negative_log_likelihood(expected_coefficients + first_step - second_step)
            - compute_negative_log_likelihood(expected_coefficients - first_step + second_step)
            + compute_negative_log_likelihood(expected_coefficients - first_step - second_step)
            for second_step in steps
        ]
        for first_step in steps
    ]
    expected_std_errors = np.sqrt(np.diag(np.linalg.inv(np.array(second_differences) / 4e-6)))
    table = regress(DATA, "y ~ x + group", DESIGN)
    assert table.coefficient.tolist() == pytest.approx(expected_coefficients, abs=1e-4)
    assert table.std_error.tolist() == pytest.approx(expected_std_errors, rel=1e-3)


def test_saturated_model_coefficients_match_group_log_odds():
    table = regress(make_grouped_dataset(a=(300, 1000), b=(500, 1000)), "y ~ g", DESIGN)
    assert table.term.tolist() == ["Intercept", "g[b]"]
    assert table.coefficient.tolist() == pytest.approx([logit(0.2), -logit(0.2)], abs=1e-5)
    assert table.odds_ratio[1] == pytest.approx(4, abs=1e-4)


def test_profile_likelihood_drop_equals_critical_value_at_both_limits():
    table = regress(make_grouped_dataset(a=(60, 200), b=(100, 200)), "y ~ g", DESIGN)
    rates = 1 / 6 + 2 / 3 * expit(table.loc[0, ["ci_low", "ci_high"]].to_numpy(float))
    log_likelihood_drops = 60 * np.log(0.3 / rates) + 140 * np.log(0.7 / (1 - rates))
    # The variances of the two groups' log-odds are 0.0923 and 0.045.
    corrected_critical_value = 1.96**2 * (1 + 0.6 * (0.0923 + 0.045) / 2)
    assert 2 * log_likelihood_drops == pytest.approx(
        [corrected_critical_value, corrected_critical_value], abs=0.01
    )


def test_share_consistent_with_zero_has_unbounded_lower_limit():
    table = regress(make_grouped_dataset(a=(20, 100)), "y ~ 1", DESIGN)
    assert table.ci_low[0] == -np.inf
    assert table.odds_ratio_low[0] == 0
    assert "no limit" in table.notes[-1]


def test_yes_rate_below_noise_floor_gives_penalized_fit_with_unbounded_lower_limit():
    table = regress(make_grouped_dataset(a=(400, 1000), b=(14, 100)), "y ~ g", DESIGN)
    assert table.method.str.contains("penalized").all()
    assert "no finite value of “g[b]” gives" in " ".join(table.notes)
    assert table.coefficient[0] == pytest.approx(logit(0.35), abs=0.02)
    assert table.ci_low[1] == -np.inf
    assert table.coefficient[1] < table.ci_high[1] < 0
    assert table.p_value[1] < 0.001


def test_complete_separation_gives_penalized_fit():
    table = regress(DATA.assign(y=DATA.x > 0), "y ~ x", "custom:1,0")
    assert "penalized" in table.method[1]
    assert 5 < table.ci_low[1] < table.coefficient[1] < table.ci_high[1] == np.inf


def test_p_value_matches_corrected_likelihood_ratio_test():
    table = regress(make_grouped_dataset(a=(60, 200), b=(100, 200)), "y ~ g", DESIGN)
    statistic = chi2_contingency([[60, 140], [100, 100]], False, lambda_="log-likelihood").statistic
    correction_factor = 1 + 0.6 * (0.0923 + 0.045) / 2
    assert table.p_value[1] == pytest.approx(chi2.sf(statistic / correction_factor, 1), rel=0.01)


@pytest.mark.parametrize("yes_count", range(14, 60, 3))
@pytest.mark.parametrize("confidence", [0.8, 0.95])
def test_p_value_is_significant_exactly_when_interval_excludes_zero(yes_count, confidence):
    table = regress(
        make_grouped_dataset(a=(110, 400), b=(yes_count, 100)),
        "y ~ g",
        DESIGN,
        confidence=confidence,
    )
    excludes_zero = (table.ci_low > 0) | (table.ci_high < 0)
    assert ((table.p_value < 1 - confidence) == excludes_zero).all()


def test_saturated_model_predicts_each_group_share():
    row = regress(make_grouped_dataset(a=(300, 1000), b=(500, 1000)), "y ~ g", DESIGN).iloc[1]
    assert row.predictor == "g"
    assert row.level == "b"
    assert row.reference == "a"
    assert [row.reference_share, row.share] == pytest.approx([0.2, 0.5], abs=1e-5)


def test_weights_match_duplicated_rows_in_coefficients_but_have_larger_std_errors():
    weighted_fit = regress(DATA, "y ~ x", DESIGN, weight="w")
    duplicated_fit = regress(DATA.loc[DATA.index.repeat(DATA.w)], "y ~ x", DESIGN)
    assert weighted_fit.coefficient.tolist() == pytest.approx(
        duplicated_fit.coefficient.tolist(), abs=1e-5
    )
    assert (weighted_fit.std_error > 1.4 * duplicated_fit.std_error).all()


def test_sandwich_std_error_matches_std_error_of_weighted_share():
    share = estimate(DATA, "y", DESIGN, weight="w").iloc[1]
    std_error = regress(DATA, "y ~ 1", DESIGN, weight="w").std_error[0]
    assert std_error * share.estimate * (1 - share.estimate) == pytest.approx(
        share.std_error, rel=1e-4
    )


def test_rows_with_missing_values_are_excluded_and_counted_in_notes():
    incomplete_data = DATA.assign(y=DATA.y.mask(DATA.index < 5), x=DATA.x.mask(DATA.index < 8))
    table = regress(incomplete_data, "y ~ x", DESIGN)
    pd.testing.assert_frame_equal(table, regress(DATA[8:], "y ~ x", DESIGN))
    assert [note.split()[2] for note in table.notes[1:]] == ["5", "3"]


def test_fit_is_deterministic_and_invariant_to_row_order_and_units():
    original_fit = regress(DATA, "y ~ x + group", DESIGN)
    assert original_fit.equals(regress(DATA, "y ~ x + group", DESIGN))
    transformed_fit = regress(DATA[::-1].assign(x=DATA.x * 1e6 + 1e9), "y ~ x + group", DESIGN)
    assert transformed_fit.z[1:].tolist() == pytest.approx(original_fit.z[1:].tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("formula", "expected_terms"),
    [
        ("y ~ 0 + group", "group[a] group[b] group[c]"),
        ("y ~ C(w) + group[B]", "Intercept w[2] w[3] group[b]"),
        ("y ~ x:group", "Intercept x:group[a] x:group[b] x:group[c]"),
        ("y ~ x * group", "Intercept x group[b] group[c] x:group[b] x:group[c]"),
    ],
)
def test_categorical_terms_use_first_level_as_reference(formula, expected_terms):
    assert regress(DATA, formula, DESIGN).term.tolist() == expected_terms.split()


@pytest.mark.parametrize(
    ("formula", "noisy", "message"),
    [
        ("y ~ x + twice", None, "can't identify “twice”"),
        ("y ~ same", None, "only one value"),
        ("y ~ C(x)", None, "1,500 coefficients"),
        ("y ~ Y", None, "is the outcome"),
        ("y ~ typo", None, "Row 3.*“l2”"),
        ("y ~ group[z]", None, "which has: a, b, c"),
        ("y ~ x", {"noisy_u": DESIGN}, "among the formula's predictors"),
    ],
)
def test_invalid_model_raises_error_with_reason(formula, noisy, message):
    data = DATA.assign(
        twice=2 * DATA.x, same="a", typo=DATA.w.astype(str).mask(DATA.index == 3, "l2")
    )
    with pytest.raises(SurveyError, match=message):
        regress(data, formula, DESIGN, noisy=noisy)
