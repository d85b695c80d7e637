"""Measure how many respondents other designs need for each one of ours, at equal privacy.

Every method satisfies both limits: at most `epsilon` per question and `budget` per report. The mean
squared error of an unbiased estimate is proportional to 1/n, so a ratio of mean squared errors is a
ratio of respondents. Run `python -m benchmarks.respondents`, with the `peers` group installed.
"""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numba
import numpy as np
import pandas as pd
from multi_freq_ldpy.mdim_freq_est.SMP_solution import SMP_GRR_Client
from multi_freq_ldpy.mdim_freq_est.SPL_solution import SPL_GRR_Client
from multi_freq_ldpy.pure_frequency_oracles.SS import SS_Client
from pure_ldp.frequency_oracles.direct_encoding import DEClient, DEServer
from pure_ldp.frequency_oracles.unary_encoding import UEClient, UEServer
from scipy.stats import binom

from survey.common.array_types import FloatArray, IntArray
from survey.privacy.items import Item, Rates
from survey.privacy.sampler import randomize_answers
from survey.privacy.stochastic_rounding import round_stochastically
from survey.questionnaire.instrument.instrument import Instrument
from survey.questionnaire.models.parsing import parse_survey

LN3 = math.log(3)
PREVALENCE = 0.1
# A multiple of every survey's length, so that questions can be assigned evenly.
RESPONDENT_COUNT = 600
# The number of squared errors to average. The peer libraries randomize one answer per call, so they
# get fewer.
DEFAULT_ERROR_COUNT, PEER_ERROR_COUNT = 40_000, 3_200

rng = np.random.default_rng()


@dataclass(frozen=True)
class Method:
    name: str
    # Maps one survey's true answers to its unbiased estimates.
    estimate: Callable[..., FloatArray]
    # The mean squared error times the number of respondents, computed analytically.
    exact_mse: float
    error_count: int = DEFAULT_ERROR_COUNT


@dataclass(frozen=True)
class Case:
    name: str
    true_values: FloatArray
    sample_answers: Callable[[], FloatArray | IntArray]
    our_method: Method
    baselines: list[Method]


def compare_methods() -> pd.DataFrame:
    """Return a row per survey and baseline. A ratio above 1 means it needs more people."""
    _seed_generators(0)
    rows = []
    for case in _generate_cases():
        our_mse, our_std_error = _simulate_mse(case, case.our_method)
        for baseline in case.baselines:
            baseline_mse, baseline_std_error = _simulate_mse(case, baseline)
            rows.append(
                {
                    "survey": case.name,
                    "rival": baseline.name,
                    "our_mse": our_mse,
                    "rival_mse": baseline_mse,
                    "ratio": baseline_mse / our_mse,
                    "std_error": baseline_mse
                    / our_mse
                    * math.hypot(our_std_error / our_mse, baseline_std_error / baseline_mse),
                    "exact_ratio": baseline.exact_mse / case.our_method.exact_mse,
                }
            )
    return pd.DataFrame(rows)


def _generate_cases() -> Iterator[Case]:
    yield _build_yes_no_case(20, LN3, 8)
    yield _build_yes_no_case(40, LN3, 8)
    yield _build_choice_case(32, LN3)
    yield _build_number_case(2)
    yield _build_yes_no_case(1, LN3, 8)
    # Small budgets, where we lose.
    yield _build_yes_no_case(20, LN3, 3)
    yield _build_yes_no_case(20, LN3, LN3)
    yield _build_yes_no_case(10, 2, 2)
    # Only the budget binds: there is no tighter limit per question.
    yield _build_yes_no_case(20, 8, 8)


def _simulate_mse(case: Case, method: Method) -> tuple[float, float]:
    """Return the mean squared error times the respondent count, and its standard error."""
    survey_count = method.error_count // len(case.true_values)
    errors = RESPONDENT_COUNT * np.array(
        [
            np.mean((method.estimate(case.sample_answers()) - case.true_values) ** 2)
            for _ in range(survey_count)
        ]
    )
    return float(errors.mean()), float(errors.std(ddof=1) / math.sqrt(survey_count))


def _build_yes_no_case(question_count: int, epsilon: float, budget: float) -> Case:
    true_values = np.full(question_count, PREVALENCE)
    design = _compile_instrument([{"type": "yes_no"}] * question_count, epsilon, budget).design
    rates = design.rates[0]

    def compute_question_epsilon(asked_count: int) -> float:
        return min(epsilon, budget / asked_count)

    def compute_warner_rates(asked_count: int) -> Rates:
        return _compute_subset_rates(2, 1, compute_question_epsilon(asked_count))

    def compute_sampling_mse(asked_count: int) -> float:
        return (
            _compute_exact_mse(compute_warner_rates(asked_count), true_values)
            * question_count
            / asked_count
        )

    def estimate_with_our_design(answers: IntArray) -> FloatArray:
        return rates.debias(randomize_answers(design, answers, rng)[:, 1::2].mean(axis=0))

    best_asked_count = min(range(1, question_count + 1), key=compute_sampling_mse)

    def estimate_with_question_subset(answers: IntArray) -> FloatArray:
        # Round-robin assignment gives every question equally many respondents, which favours this
        # baseline over random assignment.
        reported = rng.random(answers.shape) < compute_warner_rates(
            best_asked_count
        ).compute_expected_report_rate(answers)
        is_asked = (
            np.arange(RESPONDENT_COUNT)[:, None] + np.arange(question_count)
        ) % question_count < best_asked_count
        return compute_warner_rates(best_asked_count).debias(reported.mean(axis=0, where=is_asked))

    # multi-freq-ldpy's aggregators clip and rescale, so its reports are debiased here instead.
    peer_arguments = [2] * question_count, question_count

    def estimate_with_spl(answers: IntArray) -> FloatArray:
        total_epsilon = compute_question_epsilon(question_count) * question_count
        reports = [
            SPL_GRR_Client(answer, *peer_arguments, total_epsilon) for answer in answers.tolist()
        ]
        return compute_warner_rates(question_count).debias(np.mean(reports, axis=0))

    def estimate_with_smp(answers: IntArray) -> FloatArray:
        question_indices, yes_reports = np.array(
            [
                SMP_GRR_Client(row, *peer_arguments, compute_question_epsilon(1))
                for row in answers.tolist()
            ]
        ).T
        return compute_warner_rates(1).debias(
            np.bincount(question_indices, yes_reports) / np.bincount(question_indices)
        )

    def estimate_with_direct_encoding(answers: IntArray) -> FloatArray:
        estimate_column = partial(
            _estimate_with_pure_ldp, DEClient, DEServer, compute_question_epsilon(question_count), 2
        )
        return np.array([estimate_column(column)[1] for column in answers.T])

    # SMP assigns questions at random, so its error scales with the mean of 1 / (people asked).
    sample_sizes = np.arange(1, RESPONDENT_COUNT + 1)
    imbalance_factor = binom.pmf(sample_sizes, RESPONDENT_COUNT, 1 / question_count) @ (
        RESPONDENT_COUNT / question_count / sample_sizes
    )
    baselines = [
        Method(
            f"ask {best_asked_count} of {question_count}",
            estimate_with_question_subset,
            compute_sampling_mse(best_asked_count),
        ),
        Method(
            "multi-freq-ldpy SMP",
            estimate_with_smp,
            compute_sampling_mse(1) * imbalance_factor,
            PEER_ERROR_COUNT,
        ),
        Method(
            "multi-freq-ldpy SPL",
            estimate_with_spl,
            compute_sampling_mse(question_count),
            PEER_ERROR_COUNT,
        ),
        Method(
            "pure-ldp direct encoding",
            estimate_with_direct_encoding,
            compute_sampling_mse(question_count),
            PEER_ERROR_COUNT,
        ),
    ]
    return Case(
        f"{question_count} yes/no, ε = {_format_epsilon(epsilon)}, "
        f"budget {_format_epsilon(budget)}",
        true_values,
        lambda: (rng.random((RESPONDENT_COUNT, question_count)) < PREVALENCE).astype(np.int64),
        Method("ours", estimate_with_our_design, _compute_exact_mse(rates, true_values)),
        # With one question, the two methods that sample questions do not apply.
        baselines if question_count > 1 else baselines[2:],
    )


def _build_choice_case(option_count: int, epsilon: float) -> Case:
    true_values = 1 / np.arange(1, option_count + 1)
    true_values /= true_values.sum()
    labels = [f"Option {number}" for number in range(option_count)]
    design = _compile_instrument([{"type": "choice", "options": labels}], epsilon, epsilon).design
    subset_rates = _compute_subset_rates(
        option_count, round(option_count / (math.exp(epsilon) + 1)), epsilon
    )

    def estimate_with_our_design(answers: IntArray) -> FloatArray:
        return design.rates[0].debias(randomize_answers(design, answers[:, None], rng).mean(axis=0))

    def estimate_with_subset_selection(answers: IntArray) -> FloatArray:
        reported_options = np.concatenate(
            [SS_Client(answer, option_count, epsilon) for answer in answers.tolist()]
        )
        return subset_rates.debias(
            np.bincount(reported_options, minlength=option_count) / RESPONDENT_COUNT
        )

    baselines = [
        Method(
            "pure-ldp direct encoding (k-ary)",
            partial(_estimate_with_pure_ldp, DEClient, DEServer, epsilon, option_count),
            _compute_exact_mse(_compute_subset_rates(option_count, 1, epsilon), true_values),
        ),
        Method(
            "pure-ldp optimized unary encoding",
            partial(
                _estimate_with_pure_ldp, UEClient, UEServer, epsilon, option_count, use_oue=True
            ),
            _compute_exact_mse(Rates(0.5, 1 / (math.exp(epsilon) + 1)), true_values),
            DEFAULT_ERROR_COUNT // 3,
        ),
        Method(
            "multi-freq-ldpy subset selection",
            estimate_with_subset_selection,
            _compute_exact_mse(subset_rates, true_values),
        ),
    ]
    return Case(
        f"one {option_count}-option question, ε = {_format_epsilon(epsilon)}",
        true_values,
        lambda: rng.choice(option_count, RESPONDENT_COUNT, p=true_values),
        Method("ours", estimate_with_our_design, _compute_exact_mse(design.rates[0], true_values)),
        baselines,
    )


def _build_number_case(epsilon: float) -> Case:
    """Return the case where everyone gives the number that maximizes our variance.

    The baselines' variance is the same for every number.
    """
    instrument = _compile_instrument([{"type": "number", "min": -1, "max": 1}], epsilon, epsilon)
    design = instrument.design
    item = design.items[0]
    rates = design.rates[0]
    grid = np.array(instrument.variables[0].values)
    numbers = np.linspace(-1, 1, 2001)
    mean_square = item.compute_score_noise_variance(rates.if_true, grid) + grid**2
    noise_variances = np.interp(numbers, grid, mean_square) - numbers**2
    true_values = numbers[[noise_variances.argmax()]]

    def estimate_with_our_design(answers: FloatArray) -> FloatArray:
        points = round_stochastically((answers + 1) / 2, item.options, rng)
        return rates.debias(randomize_answers(design, points[:, None], rng).mean(axis=0)) @ grid

    def estimate_with_laplace_noise(answers: FloatArray) -> FloatArray:
        return rng.laplace(answers, 2 / epsilon).mean()

    # Wang et al. (2019) mix their piecewise mechanism with Duchi's, which reports one of two ends.
    exp_half_epsilon = math.exp(epsilon / 2)
    piecewise_bound, duchi_bound = (
        (exp_half_epsilon + 1) / (exp_half_epsilon - 1),
        1 / math.tanh(epsilon / 2),
    )

    def estimate_with_hybrid_mechanism(answers: FloatArray) -> FloatArray:
        mechanism_draw, region_draw, value_draw = rng.random((3, RESPONDENT_COUNT))
        centre_start = (piecewise_bound + 1) / 2 * answers - (piecewise_bound - 1) / 2
        tail_values = value_draw * (piecewise_bound + 1) - piecewise_bound
        tail_values += (tail_values > centre_start) * (piecewise_bound - 1)
        piecewise = np.where(
            region_draw < exp_half_epsilon / (exp_half_epsilon + 1),
            centre_start + value_draw * (piecewise_bound - 1),
            tail_values,
        )
        duchi = np.where(value_draw < (1 + answers / duchi_bound) / 2, duchi_bound, -duchi_bound)
        return np.where(mechanism_draw < 1 / exp_half_epsilon, duchi, piecewise).mean()

    return Case(
        f"one number in [−1, 1], ε = {_format_epsilon(epsilon)}, worst case",
        true_values,
        lambda: np.repeat(true_values, RESPONDENT_COUNT),
        Method("ours", estimate_with_our_design, float(noise_variances.max())),
        [
            Method("Laplace noise", estimate_with_laplace_noise, 8 / epsilon**2),
            Method(
                "hybrid mechanism",
                estimate_with_hybrid_mechanism,
                ((exp_half_epsilon + 3) / (3 * (exp_half_epsilon - 1)) + duchi_bound**2)
                / exp_half_epsilon,
            ),
        ],
    )


def _compile_instrument(
    questions: list[dict[str, object]], epsilon: float, budget: float
) -> Instrument:
    named_questions = [
        {"name": f"q{index}", "text": "?"} | question for index, question in enumerate(questions)
    ]
    settings = {"slug": "benchmark", "title": "Benchmark", "epsilon": epsilon, "budget": budget}
    return Instrument.compile(parse_survey(settings | {"questions": named_questions}))


def _estimate_with_pure_ldp(
    client_class: type,
    server_class: type,
    epsilon: float,
    option_count: int,
    answers: IntArray,
    **settings: bool,
) -> FloatArray:
    """Return unbiased shares from pure-ldp's client and server, which number options from 1."""
    encoder = client_class(epsilon, option_count, **settings)
    decoder = server_class(epsilon, option_count, **settings)
    decoder.aggregate_all(map(encoder.privatise, (answers + 1).tolist()))
    return decoder.estimate_all(range(1, option_count + 1), suppress_warnings=True) / len(answers)


def _compute_subset_rates(option_count: int, subset_size: int, epsilon: float) -> Rates:
    item = Item("", option_count, subset_size, epsilon)
    return item.compute_rates(item.unclipped_match_probability)


def _compute_exact_mse(rates: Rates, true_values: FloatArray) -> float:
    return float(
        rates.compute_debiased_variance(rates.compute_expected_report_rate(true_values)).mean()
    )


def _seed_generators(seed: int) -> None:
    """Seed `rng`, and the global generators of Python, NumPy and Numba, which the peers use."""
    rng.bit_generator.state = np.random.PCG64(seed).state
    random.seed(seed + 1)
    np.random.seed(seed + 2)
    numba.njit(lambda value: np.random.seed(value))(seed + 3)


def _format_epsilon(epsilon: float) -> str:
    return "ln 3" if epsilon == LN3 else f"{epsilon:g}"


if __name__ == "__main__":
    print("| survey | rival | our n·MSE | its n·MSE | simulated ratio ± s.e. | exact ratio |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    for row in compare_methods().itertuples():
        print(
            f"| {row.survey} | {row.rival} | {row.our_mse:.3f} | {row.rival_mse:.3f} "
            f"| {row.ratio:.2f} ± {row.std_error:.2f} | {row.exact_ratio:.3f} |"
        )
