"""Tune a model on confidential validation data, and release the best setting and score.

The setting and the score share the caller's ε. docs/tuning.md proves each guarantee.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from survey.central.assumptions import (
    ConvexAssumption,
    GaussianAssumption,
    Prior,
    check_range,
    compute_gaussian_sensitivities,
)
from survey.central.gp_ucb import GaussianProcess
from survey.central.mechanisms import (
    ERROR_BOUND_ALPHA,
    LaplaceMechanism,
    check_epsilon,
    sample_exponential_mechanism,
)
from survey.common.array_types import FloatArray
from survey.errors import SurveyError

Setting = TypeVar("Setting")

ACCURACY_PRIOR = Prior(mean=0.5, spread=0.25, length_scale=0.25)
MAX_SETTINGS, MAX_EVALUATIONS = 10_000, 500
# In units of the prior's spread. With less noise, rounding errors dominate the posterior.
MIN_NOISE_STD = 1e-3
# Sets GP-UCB's confidence width in the methods whose privacy guarantee does not depend on it.
SEARCH_FAILURE_PROBABILITY = 0.1


@dataclass(frozen=True)
class TuningResult(Generic[Setting]):
    """A private result, all of which is safe to publish.

    `error_bound` bounds the noise on `score` with probability 95%.
    """

    setting: Setting
    score: float
    error_bound: float
    epsilon: float
    delta: float = 0.0


def tune(
    score: Callable[[Setting], float],
    settings: Sequence[Setting],
    *,
    sensitivity: float,
    epsilon: float,
    evaluations: int = 10,
    prior: Prior = ACCURACY_PRIOR,
) -> TuningResult[Setting]:
    """Search `settings` for the highest `score`, with Laplace noise on each evaluation.

    The result is ε-private if replacing one record changes any score by at most `sensitivity`. The
    search uses only noisy scores, so a wrong `prior` reduces accuracy but never privacy.
    """
    check_tuning_arguments(epsilon, evaluations)
    check_range("sensitivity", sensitivity)
    mechanism = LaplaceMechanism(sensitivity, math.nextafter(epsilon / evaluations, 0))
    noise_std = max(math.sqrt(2) * mechanism.scale / prior.spread, MIN_NOISE_STD)
    process = GaussianProcess(
        scale_to_unit_cube(convert_to_coordinates(settings)), prior.length_scale, noise_std
    )

    def observe_score(index: int) -> float:
        return standardize_score(
            mechanism.add_noise(evaluate_setting(score, settings[index])), prior
        )

    evaluated_indices, scores = process.run_ucb_search(
        observe_score, evaluations, SEARCH_FAILURE_PROBABILITY
    )
    posterior_mean, _ = process.compute_posterior(evaluated_indices, scores)
    best_index = max(evaluated_indices, key=lambda index: posterior_mean[index])
    mean_observed_score = float(np.mean(scores, where=np.equal(evaluated_indices, best_index)))
    # The selection favours positive noise, so use a union bound over all evaluations.
    error_bound = mechanism.compute_error_bound(ERROR_BOUND_ALPHA / evaluations)
    return TuningResult(
        settings[best_index], prior.mean + prior.spread * mean_observed_score, error_bound, epsilon
    )


def tune_gaussian(
    score: Callable[[Setting], float],
    settings: Sequence[Setting],
    assumption: GaussianAssumption,
    *,
    epsilon: float,
    delta: float,
    evaluations: int = 10,
) -> TuningResult[Setting]:
    """Search `settings` for the highest `score` by the method of Kusner et al. (2015).

    The result is (ε, δ)-private only if `assumption` is true.
    """
    check_tuning_arguments(epsilon, evaluations)
    check_range("delta", delta, 1e-100, 0.5)
    prior = assumption.prior
    failure_probability = delta / 6
    assumed_noise_std = assumption.noise / prior.spread
    process = GaussianProcess(
        scale_to_unit_cube(convert_to_coordinates(settings)),
        prior.length_scale,
        max(assumed_noise_std, MIN_NOISE_STD),
    )
    # Add noise up to `process.noise_std`, so that the process models the scores exactly.
    added_noise_std = math.sqrt(process.noise_std**2 - assumed_noise_std**2)

    def observe_score(index: int) -> float:
        exact_score = standardize_score(evaluate_setting(score, settings[index]), prior)
        return random.SystemRandom().normalvariate(exact_score, added_noise_std)

    evaluated_indices, scores = process.run_ucb_search(
        observe_score, evaluations, failure_probability
    )
    posterior_mean, _ = process.compute_posterior(evaluated_indices, scores)
    mean_sensitivity, best_score_sensitivity = compute_gaussian_sensitivities(
        process, assumption.correlation, evaluations, failure_probability
    )
    setting = settings[sample_exponential_mechanism(posterior_mean, mean_sensitivity, epsilon / 2)]
    mechanism = LaplaceMechanism(prior.spread * best_score_sensitivity, epsilon / 2)
    noisy_best_score = mechanism.add_noise(prior.mean + prior.spread * max(scores))
    return TuningResult(setting, noisy_best_score, mechanism.compute_error_bound(), epsilon, delta)


def tune_convex(
    score: Callable[[float], float],
    penalties: Sequence[float],
    assumption: ConvexAssumption,
    *,
    epsilon: float,
    evaluations: int = 10,
    prior: Prior = ACCURACY_PRIOR,
) -> TuningResult[float]:
    """Search `penalties` for the L2 penalty of a convex model that has the highest `score`.

    The result is ε-private under `assumption`, and needs no Gaussian assumption.
    """
    check_tuning_arguments(epsilon, evaluations)
    points = convert_to_coordinates(penalties)
    if points.shape[1] != 1:
        raise SurveyError("Each penalty must be one number. For several at once, use tune().")
    check_range("The smallest penalty", points.min())
    score_gap = assumption.score_gap(points.min(), points.max())
    process = GaussianProcess(scale_to_unit_cube(np.log(points)), prior.length_scale, MIN_NOISE_STD)
    evaluated_indices, scores = process.run_ucb_search(
        lambda index: standardize_score(evaluate_setting(score, penalties[index]), prior),
        evaluations,
        SEARCH_FAILURE_PROBABILITY,
    )
    # `score_gap` bounds observed scores only, and the posterior mean can lie outside their range.
    posterior_mean = process.compute_posterior(evaluated_indices, scores)[0].clip(
        min(scores), max(scores)
    )
    setting = penalties[
        sample_exponential_mechanism(prior.spread * posterior_mean, score_gap, epsilon / 2)
    ]
    mechanism = LaplaceMechanism(score_gap, epsilon / 2)
    noisy_best_score = mechanism.add_noise(prior.mean + prior.spread * max(scores))
    return TuningResult(setting, noisy_best_score, mechanism.compute_error_bound(), epsilon)


def check_tuning_arguments(epsilon: float, evaluation_count: int) -> None:
    check_epsilon(epsilon)
    check_range("evaluations", evaluation_count, 1, MAX_EVALUATIONS)


def convert_to_coordinates(settings: Sequence[Setting]) -> FloatArray:
    """Return `settings` as an array of finite floats, with one row for each setting."""
    check_range("The number of settings", len(settings), 1, MAX_SETTINGS)
    try:
        return np.asarray_chkfinite(settings, dtype=float).reshape(len(settings), -1)
    except (TypeError, ValueError):
        raise SurveyError(
            "Each setting must be a finite number, or a tuple of them of the same length. "
            "Number any named choices, and look the name up in your score function."
        ) from None


def scale_to_unit_cube(points: FloatArray) -> FloatArray:
    """Scale each column of `points` to [0, 1]. A constant column becomes 0."""
    column_ranges = np.ptp(points, axis=0)
    return np.asarray((points - points.min(axis=0)) / np.where(column_ranges > 0, column_ranges, 1))


def evaluate_setting(score_function: Callable[[Setting], float], setting: Setting) -> float:
    """Return `score_function(setting)`. Raise SurveyError if it is not finite."""
    value = float(score_function(setting))
    if not math.isfinite(value):
        # The message omits the setting, because the search path can depend on true scores.
        raise SurveyError(
            "The score function returned something other than a finite number. "
            "Make it return one for every setting, whatever the records hold."
        )
    return value


def standardize_score(score: float, prior: Prior) -> float:
    return (score - prior.mean) / prior.spread
