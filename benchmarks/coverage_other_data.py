"""Measure the coverage of the approximate 95% intervals of `estimate` and of regression.

    python -m benchmarks.coverage_other_data [RUNS [PART OF A NAME]]

In the output, `worst` is the lowest coverage of any coefficient, `penalized` is the share of fits
that had no maximum without a penalty, and `refused` is the share that raised an error.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr

from survey.analysis.external.prevalence import estimate
from survey.analysis.planning.answer_encoding import encode_true_options
from survey.analysis.regression.from_reports import regress_reports
from survey.analysis.regression.from_table import regress
from survey.analysis.reports import Reports
from survey.errors import SurveyError
from survey.privacy.sampler import randomize_answers
from survey.questionnaire.instrument.instrument import Instrument
from survey.questionnaire.models.parsing import parse_survey
from tests.harness.factories import make_choice, make_instrument, make_number, make_yes_no

DEFAULT_RUN_COUNT = 200
PREVALENCES = (0.05, 0.3)
SLOPES = (0.5, -0.5)
FORCED_RESPONSE_DESIGN = "forced:1/6,1/6"
QUESTIONS = [{"name": name, "type": "yes_no", "text": name} for name in ("y", "u", "other")]
# The budget binds, so the noise of the questions is correlated.
SURVEY_SETTINGS = {
    "slug": "coverage",
    "title": "Coverage",
    "epsilon": 2,
    "budget": 4,
    "audiences": ["A", "B"],
}
BUDGETED_INSTRUMENT = Instrument.compile(parse_survey(SURVEY_SETTINGS | {"questions": QUESTIONS}))
TWO_QUESTION_INSTRUMENT = make_instrument(make_yes_no("y"), make_yes_no("u"))
BACKGROUND_OPTION_COUNTS = (2, 3, 4, 6, 2, 3, 5, 4)
BACKGROUND_INSTRUMENT = make_instrument(
    make_yes_no("y"),
    *(
        make_choice(f"b{index}", "abcdef"[:option_count], background=True)
        for index, option_count in enumerate(BACKGROUND_OPTION_COUNTS)
    ),
)
BACKGROUND_FORMULA = "y ~ " + " + ".join(
    f"b{index}" for index in range(len(BACKGROUND_OPTION_COUNTS))
)
AGE_INSTRUMENT = make_instrument(
    make_yes_no("y"),
    make_number("age", min=18, max=90, background=True),
    make_yes_no("eligible", background=True),
)

RandomGenerator: TypeAlias = np.random.Generator
# The result rows of one simulated study, and the true value for each row.
TrialResult: TypeAlias = tuple[pd.DataFrame, list[float]]


def randomize_responses(
    rng: RandomGenerator,
    true_values: np.ndarray,
    rate_if_true: object = 5 / 6,
    rate_if_false: object = 1 / 6,
) -> np.ndarray:
    return rng.random(len(true_values)) < np.where(true_values, rate_if_true, rate_if_false)


def simulate_weighted_share(
    rng: RandomGenerator,
    n: int,
    prevalence: float,
    *,
    rate_if_true: float,
    rate_if_false: float,
    weights_depend_on_answer: bool,
) -> TrialResult:
    """Simulate a weighted share of external data.

    With `weights_depend_on_answer`, a fifth of the rows have six times the weight and most of the
    true Yes answers.
    """
    has_large_weight = rng.random(n) < 0.2
    weights = (
        np.where(has_large_weight, 6.0, 1.0)
        if weights_depend_on_answer
        else rng.lognormal(0, 0.8, n)
    )
    true_values = rng.random(n) < prevalence * (
        np.where(has_large_weight, 1.6, 0.1) if weights_depend_on_answer else 1
    )
    data = pd.DataFrame(
        {"y": randomize_responses(rng, true_values, rate_if_true, rate_if_false), "w": weights}
    )
    return estimate(data, "y", f"custom:{rate_if_true},{rate_if_false}", weight="w")[1:], [
        prevalence
    ]


def simulate_varying_design_share(rng: RandomGenerator, n: int, prevalence: float) -> TrialResult:
    """Simulate a share where the noisier design's rows have three times the others' prevalence."""
    is_noisier = rng.random(n) < 0.5
    p = np.where(is_noisier, 0.7, 0.9)
    true_values = rng.random(n) < prevalence * np.where(is_noisier, 1.5, 0.5)
    data = pd.DataFrame({"y": randomize_responses(rng, true_values, p, 1 - p), "p": p})
    return estimate(data, "y", "warner:p")[1:], [prevalence]


def simulate_true_answers(
    rng: RandomGenerator, x: np.ndarray, prevalence: float
) -> tuple[np.ndarray, ...]:
    """Return a yes/no predictor that is correlated with `x`, the outcome, and the coefficients."""
    u = rng.random(len(x)) < expit(x)
    beta = np.array([logit(prevalence), *SLOPES])
    return u, rng.random(len(x)) < expit(beta[0] + beta[1] * x + beta[2] * u), beta


def simulate_table_regression(
    rng: RandomGenerator, n: int, prevalence: float, *, noisy: bool, weighted: bool
) -> TrialResult:
    x = rng.normal(size=n)
    u, y, beta = simulate_true_answers(rng, x, prevalence)
    data = pd.DataFrame(
        {"y": randomize_responses(rng, y), "x": x, "u": randomize_responses(rng, u) if noisy else u}
    )
    data["w"] = rng.lognormal(0.3 * x, 0.6) if weighted else 1.0
    table = regress(
        data,
        "y ~ x + u",
        FORCED_RESPONSE_DESIGN,
        weight="w",
        noisy={"u": FORCED_RESPONSE_DESIGN} if noisy else None,
    )
    return table, beta.tolist()


def simulate_report_regression(rng: RandomGenerator, n: int, prevalence: float) -> TrialResult:
    is_audience_b = np.arange(n) % 2
    u, y, beta = simulate_true_answers(rng, is_audience_b, prevalence)
    answers = np.column_stack([y, u, rng.random(n) < 0.5]).astype(np.int64)
    packed = np.packbits(randomize_answers(BUDGETED_INSTRUMENT.design, answers, rng), axis=1)
    reports = Reports(BUDGETED_INSTRUMENT, {"A": packed[::2], "B": packed[1::2]})
    return regress_reports(reports, "y ~ audience + u"), beta.tolist()


def simulate_null_regression(rng: RandomGenerator, n: int, prevalence: float) -> TrialResult:
    """Simulate a regression with no effect, where noncoverage equals a p-value under 0.05."""
    answers = (rng.random((n, 2)) < [prevalence, 0.1]).astype(np.int64)
    reports = Reports(
        TWO_QUESTION_INSTRUMENT,
        {"": np.packbits(randomize_answers(TWO_QUESTION_INSTRUMENT.design, answers, rng), axis=1)},
    )
    return regress_reports(reports, "y ~ u")[1:], [0.0]


def simulate_background_reports(
    rng: RandomGenerator, n: int, prevalence: float
) -> tuple[Reports, list[float]]:
    """Return reports with eight correlated background answers, and the true coefficients.

    Every second answer has an effect on the outcome.
    """
    common_factor = rng.normal(size=n)
    answers = []
    log_odds = np.full(n, logit(prevalence))
    beta = [log_odds[0]]
    for index, option_count in enumerate(BACKGROUND_OPTION_COUNTS):
        answers.append(
            (ndtr(0.6 * common_factor + 0.8 * rng.normal(size=n)) * option_count).astype(np.int64)
        )
        effects = np.linspace(0, [0.8, 0, -0.8, 0][index % 4], option_count)
        log_odds += effects[answers[-1]]
        beta += effects[1:].tolist()
    true_values = np.column_stack([rng.random(n) < expit(log_odds), *answers])
    return Reports(
        BACKGROUND_INSTRUMENT,
        {
            "": np.packbits(
                randomize_answers(BACKGROUND_INSTRUMENT.design, true_values, rng), axis=1
            )
        },
    ), beta


def simulate_background_regression(rng: RandomGenerator, n: int, prevalence: float) -> TrialResult:
    reports, beta = simulate_background_reports(rng, n, prevalence)
    return regress_reports(reports, BACKGROUND_FORMULA), beta


def simulate_filtered_slope(rng: RandomGenerator, n: int, prevalence: float) -> TrialResult:
    """Simulate the slope of a skewed background number, among respondents who pass a filter."""
    age = (18 + rng.gamma(2, 8, n)).clip(max=90)
    passes_filter = rng.random(n) < 0.7
    y = rng.random(n) < np.where(passes_filter, expit(logit(prevalence) + 0.04 * (age - 34)), 0.5)
    true_values = encode_true_options(
        AGE_INSTRUMENT, {"y": 1.0 * y, "age": age, "eligible": 1.0 * passes_filter}, rng
    )
    reports = Reports(
        AGE_INSTRUMENT,
        {"": np.packbits(randomize_answers(AGE_INSTRUMENT.design, true_values, rng), axis=1)},
    )
    return regress_reports(reports, "y ~ age", where={"eligible": "Yes"})[1:], [0.04]


SHARE_TRIALS = {
    "share, weights unrelated": partial(
        simulate_weighted_share,
        rate_if_true=5 / 6,
        rate_if_false=1 / 6,
        weights_depend_on_answer=False,
    ),
    "share, weights tied to the answer": partial(
        simulate_weighted_share,
        rate_if_true=5 / 6,
        rate_if_false=1 / 6,
        weights_depend_on_answer=True,
    ),
    "share, weights tied, little noise": partial(
        simulate_weighted_share, rate_if_true=1, rate_if_false=0.02, weights_depend_on_answer=True
    ),
    "share, design varies by row": simulate_varying_design_share,
}
REGRESSION_TRIALS = {
    "coefficient, exact predictors": partial(
        simulate_table_regression, noisy=False, weighted=False
    ),
    "coefficient, noisy predictor": partial(simulate_table_regression, noisy=True, weighted=False),
    "coefficient, weighted": partial(simulate_table_regression, noisy=False, weighted=True),
    "coefficient, own survey": simulate_report_regression,
    "coefficient, a number's slope, filtered": simulate_filtered_slope,
}
LARGE_REGRESSION_TRIALS = {
    "coefficient, eight background predictors": simulate_background_regression,
}


def measure_coverage(
    trial: Callable[..., TrialResult], n: int, prevalence: float, run_count: int
) -> dict[str, float]:
    rng = np.random.default_rng([n, round(100 * prevalence)])
    is_covered = []
    penalized_count = 0
    for _ in range(run_count):
        try:
            table, true_values = trial(rng, n, prevalence)
        except SurveyError:
            continue
        is_covered.append(
            (table["ci_low"].to_numpy() <= true_values)
            & (true_values <= table["ci_high"].to_numpy())
        )
        penalized_count += table["method"].str.contains("penalized").any()
    coverage_by_term = np.mean(is_covered, axis=0)
    shares = {"penalized": penalized_count / run_count, "refused": 1 - len(is_covered) / run_count}
    return {"coverage": coverage_by_term.mean(), "worst": coverage_by_term.min(), **shares}


def run_trials(run_count: int = DEFAULT_RUN_COUNT, name_filter: str = "") -> pd.DataFrame:
    plans = [(SHARE_TRIALS, (50, 2000), 2 * run_count), (REGRESSION_TRIALS, (300, 5000), run_count)]
    plans += [
        ({"no effect": simulate_null_regression}, (3586,), 4 * run_count),
        (LARGE_REGRESSION_TRIALS, (5000,), run_count // 2),
    ]
    return pd.DataFrame(
        {"interval": name, "prevalence": prevalence, "n": n, "runs": trial_run_count}
        | measure_coverage(trial, n, prevalence, trial_run_count)
        for trials, sample_sizes, trial_run_count in plans
        for name, trial in trials.items()
        if name_filter in name
        for prevalence in PREVALENCES
        for n in sample_sizes
    )


if __name__ == "__main__":
    print(
        run_trials(*map(int, sys.argv[1:2]), *sys.argv[2:]).to_string(
            index=False, float_format="{:.3f}".format
        )
    )
