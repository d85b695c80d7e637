"""Maximize the likelihood and find profile likelihood limits. All results are deterministic."""

import math
from typing import TypeVar

import numpy as np

from survey.analysis.regression.likelihood import ObjectivePoint
from survey.common.array_types import FloatArray

MAX_ITERATIONS = 200
# The maximum step in typical log-odds. A longer step could land where the likelihood is flat.
MAX_STEP_LOG_ODDS = 2.0
CURVATURE_OFFSET = 1e-10
MAX_PROFILE_ITERATIONS = 30
MIN_PROFILE_GAIN = 5e-3
# A limit is located to within this many standard errors, and then interpolated.
PROFILE_TOLERANCE_STD_ERRORS = 0.03

PointT = TypeVar("PointT", bound=ObjectivePoint)


class LocalMaximumError(Exception):
    """The supposed optimum is a local maximum: `better_point` has a higher likelihood."""

    def __init__(self, better_point: ObjectivePoint) -> None:
        self.better_point = better_point


def compute_newton_step(
    point: ObjectivePoint, subspace_basis: FloatArray, damping: float = 0.0
) -> FloatArray:
    """Return the Newton step from `point` within the span of the columns of `subspace_basis`.

    The log-likelihood is not concave, so use the absolute value of each curvature.
    """
    curvatures, eigenvectors = np.linalg.eigh(subspace_basis.T @ point.information @ subspace_basis)
    eigenvectors = subspace_basis @ eigenvectors
    step: FloatArray = eigenvectors @ (
        point.gradient @ eigenvectors / (np.abs(curvatures) + damping + CURVATURE_OFFSET)
    )
    return step


def maximize_likelihood(
    point: PointT,
    subspace_basis: FloatArray,
    min_gain: float,
    max_iterations: int = MAX_ITERATIONS,
) -> PointT:
    """Take damped Newton steps from `point` along the columns of `subspace_basis`.

    Return the point where the predicted gain falls below `min_gain`, no step improves the
    likelihood, or `max_iterations` is reached.
    """
    # SciPy's trust-exact is about as fast, but in small samples it can stop a profile at a local
    # maximum. That made an interval too narrow in 2 of 100 simulated fits to 400 people.
    for _ in range(max_iterations):
        step = compute_newton_step(point, subspace_basis)
        if step @ point.gradient < min_gain:
            break
        damping = float(np.linalg.norm(point.gradient @ subspace_basis)) / MAX_STEP_LOG_ODDS / 64
        for _ in range(20):
            if np.abs(step).max() <= MAX_STEP_LOG_ODDS:
                candidate = point.with_parameters(point.parameters + step)
                if candidate.penalized_log_likelihood > point.penalized_log_likelihood:
                    break
            step = compute_newton_step(point, subspace_basis, damping)
            damping = damping * 4
        else:
            break
        point = candidate
    return point


def compute_likelihood_root(
    optimum: ObjectivePoint, contrast: FloatArray, initial_parameters: FloatArray
) -> tuple[float, ObjectivePoint]:
    """Return the root of the likelihood ratio statistic, and the constrained optimum.

    The constraint fixes `contrast · parameters` at its value in `initial_parameters`. Raise
    LocalMaximumError if the constrained optimum is higher than `optimum`.
    """
    nuisance_basis = np.linalg.svd(contrast[None, :])[2][1:].T
    point = maximize_likelihood(
        optimum.with_parameters(initial_parameters),
        nuisance_basis,
        MIN_PROFILE_GAIN,
        MAX_PROFILE_ITERATIONS,
    )
    if point.penalized_log_likelihood > optimum.penalized_log_likelihood + MIN_PROFILE_GAIN:
        raise LocalMaximumError(point)
    return math.sqrt(
        2 * max(optimum.penalized_log_likelihood - point.penalized_log_likelihood, 1e-12)
    ), point


def compute_profile_limit_distance(
    optimum: ObjectivePoint, contrast: FloatArray, direction: FloatArray, critical_value: float
) -> float:
    """Return how far `contrast · parameters` can increase within the profile likelihood interval.

    At the limit, the profile log-likelihood has decreased by `critical_value`² / 2. Return infinity
    if there is no limit. `direction` is the change in the parameters per unit of increase if the
    log-likelihood were quadratic.
    """
    unit_distance = 1 / optimum.model.compute_max_log_odds_change(direction)
    distance = min(
        critical_value / math.sqrt(direction @ optimum.information @ direction),
        MAX_STEP_LOG_ODDS * unit_distance,
    )
    lower_bound = 0.0
    start_point = optimum
    upper_bound = math.inf
    for _ in range(MAX_PROFILE_ITERATIONS):
        root, point = compute_likelihood_root(
            optimum, contrast, start_point.parameters + (distance - lower_bound) * direction
        )
        descent_rate = -float(point.gradient @ direction)
        next_distance = (
            distance + (critical_value - root) * root / descent_rate
            if descent_rate > 0
            else math.inf
        )
        if (
            abs(root - critical_value) < PROFILE_TOLERANCE_STD_ERRORS
            and abs(next_distance - distance) < distance / 10
        ):
            # If the decrease is mostly due to the penalty, the data do not bound the interval.
            is_due_to_penalty = (
                optimum.log_likelihood - point.log_likelihood < critical_value**2 / 4
            )
            return math.inf if optimum.model.ridge_penalty and is_due_to_penalty else next_distance
        if root > critical_value:
            upper_bound = distance
        elif (
            upper_bound == math.inf
            and distance > 10 * unit_distance
            and descent_rate * distance < 10 * MIN_PROFILE_GAIN
        ):
            break
        else:
            direction = (point.parameters - start_point.parameters) / (distance - lower_bound)
            lower_bound, start_point = distance, point
        next_distance = min(next_distance, 2.5 * distance)
        distance = (
            next_distance
            if lower_bound < next_distance < upper_bound
            else (lower_bound + upper_bound) / 2
        )
        if upper_bound - lower_bound < 1e-4 * lower_bound:
            break
    return upper_bound
