"""Assumptions about tuning scores, and the sensitivities that they imply.

docs/tuning.md derives each bound, with the same symbols.
"""

import math
from dataclasses import dataclass

from survey.central.gp_ucb import GaussianProcess, compute_confidence_width
from survey.errors import SurveyError

MIN_PARAMETER_VALUE, MAX_PARAMETER_VALUE = 1e-12, 1e12


def check_range(
    parameter_name: str,
    value: float,
    low: float = MIN_PARAMETER_VALUE,
    high: float = MAX_PARAMETER_VALUE,
) -> None:
    """Raise SurveyError, naming `parameter_name`, unless `low` ≤ `value` ≤ `high`."""
    if not low <= value <= high:
        raise SurveyError(f"{parameter_name} is {value:g}. Give a number from {low:g} to {high:g}.")


@dataclass(frozen=True)
class Prior:
    """The Gaussian process prior of the scores. It must not be derived from the data.

    `spread` is the standard deviation. `length_scale` is the distance within which two settings
    have similar scores, with each coordinate scaled to [0, 1].
    """

    mean: float
    spread: float
    length_scale: float

    def __post_init__(self) -> None:
        check_range("mean", self.mean, -MAX_PARAMETER_VALUE)
        check_range("spread", self.spread)
        check_range("length_scale", self.length_scale)


@dataclass(frozen=True)
class GaussianAssumption:
    """The scores on two neighbouring data sets are draws from `prior` with this `correlation`.

    Each evaluation carries fresh Gaussian noise of standard deviation `noise`, which may be 0.
    """

    prior: Prior
    correlation: float
    noise: float

    def __post_init__(self) -> None:
        check_range("correlation", self.correlation, 0, 1)
        check_range("noise", self.noise, 0)


@dataclass(frozen=True)
class ConvexAssumption:
    """Each setting λ is the penalty in: mean training loss + (λ/2)‖w‖², minimized exactly.

    The training loss is convex, and its data is public. The score is a mean over the confidential
    records. Both are Lipschitz in the weights w, with these constants.
    """

    training_lipschitz: float
    score_lipschitz: float
    sensitivity: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_range(name, value)

    def score_gap(self, smallest: float, largest: float) -> float:
        """Return D, the maximum difference between two scores on neighbouring data sets.

        The bound holds for any two penalties from `smallest` to `largest`.

        >>> ConvexAssumption(1, 0.25, sensitivity=0.01).score_gap(0.5, 2)
        0.385
        """
        max_weight_distance = self.training_lipschitz * (1 / smallest - 1 / largest)
        return self.score_lipschitz * max_weight_distance + self.sensitivity


def compute_gaussian_sensitivities(
    process: GaussianProcess, correlation: float, step_count: int, failure_probability: float
) -> tuple[float, float]:
    """Return the sensitivities of the posterior mean and of the best score.

    Both are in units of the prior's `spread`. They depend on four events, each of which fails with
    probability at most `failure_probability`.
    """
    setting_count = len(process.points)
    sigma = process.noise_std
    c = 2 * math.sqrt((1 - correlation) * math.log(setting_count / failure_probability))
    # Any of the 2T noise terms of the two runs could be the largest.
    q = sigma * math.sqrt(8 * math.log(2 * step_count / failure_probability))
    c1 = 8 / math.log1p(sigma**-2)
    gamma = process.compute_information_gain_bound(step_count)
    regret_bound = compute_confidence_width(
        setting_count, step_count, failure_probability
    ) * math.sqrt(c1 * gamma / step_count)
    return 2 * compute_confidence_width(
        setting_count, step_count + 1, failure_probability
    ) + c, regret_bound + c + q
