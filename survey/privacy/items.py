"""Define `Item`, the unit of randomization, which maps one true option to a set of options."""

import math
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from survey.common.array_types import FloatArray

DEFAULT_EPSILON = math.log(3)
MAX_EPSILON = 8.0
# By default, a background answer is reported unchanged with probability 19/20.
DEFAULT_BACKGROUND_MATCH_ODDS, DEFAULT_BACKGROUND_NUMBER_EPSILON = 19, 4.0


@dataclass(frozen=True)
class Rates:
    """The probability that an option is reported if it is the true option, and if it is not."""

    if_true: float
    if_false: float

    @property
    def signal(self) -> float:
        return self.if_true - self.if_false

    def compute_expected_report_rate(self, true_share: FloatArray) -> FloatArray:
        """Return the expected fraction of reports that contain an option with `true_share`."""
        return self.if_false + self.signal * true_share

    def debias(self, reported_share: FloatArray) -> FloatArray:
        """Return the unbiased estimate of the true share, which can fall outside [0, 1].

        >>> Rates(0.75, 0.25).debias(np.array([0.375]))
        array([0.25])
        """
        return (reported_share - self.if_false) / self.signal

    def compute_debiased_variance(self, reported_share: FloatArray) -> FloatArray:
        """Return the variance of `debias` for one respondent."""
        return reported_share * (1 - reported_share) / self.signal**2


@dataclass(frozen=True)
class Item:
    """A randomized value, reported as a subset of `size` out of `options` options.

    A report matches on the item if that subset contains the true option.
    """

    name: str
    options: int
    size: int
    epsilon: float
    # If true, the item is randomized independently and does not count toward the budget.
    background: bool = False

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        is_background = data.get("background", False)
        return cls(data["name"], data["options"], data["size"], data["epsilon"], is_background)

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not False}

    @property
    def uniform_match_probability(self) -> float:
        """The match probability of a uniformly random set, which ignores the answer."""
        return self.size / self.options

    @property
    def unclipped_match_probability(self) -> float:
        """The match probability if the budget does not bind."""
        return self.compute_match_probability(math.exp(self.epsilon))

    def compute_match_probability(self, likelihood_ratio: float) -> float:
        """Return P(match), if each matching set is `likelihood_ratio` times as likely as others."""
        return (
            self.size * likelihood_ratio / (self.size * likelihood_ratio + self.options - self.size)
        )

    def compute_rates(self, match_probability: float) -> Rates:
        """Return the rates at `match_probability`. All false options are equally likely."""
        return Rates(match_probability, (self.size - match_probability) / (self.options - 1))

    def compute_noise_variance(self, match_probability: float) -> float:
        """Return the variance that randomization adds per respondent, summed over the options."""
        rates = self.compute_rates(match_probability)
        if rates.signal <= 0:
            return math.inf
        a, b = rates.if_true, rates.if_false
        return (a * (1 - a) + (self.options - 1) * b * (1 - b)) / rates.signal**2

    def compute_score_noise_variance(
        self, match_probability: float, scores: FloatArray
    ) -> FloatArray:
        """Return the variance of a report's debiased score, for each true option (the last axis).

        The score is the debiased sum of `scores` over the reported set. Apart from the true option,
        that set is a sample without replacement from the other options. The result follows from the
        law of total variance, conditioning on whether the report matches.
        """
        other_count = self.options - 1
        other_mean = (scores.sum(-1, keepdims=True) - scores) / other_count
        other_variance = (
            (scores**2).sum(-1, keepdims=True) - scores**2
        ) / other_count - other_mean**2

        def compute_sum_variance(draw_count: int) -> FloatArray:
            variance: FloatArray = (
                other_variance * draw_count * (other_count - draw_count) / max(other_count - 1, 1)
            )
            return variance

        within_variance = match_probability * compute_sum_variance(self.size - 1) + (
            1 - match_probability
        ) * compute_sum_variance(self.size)
        between_variance = match_probability * (1 - match_probability) * (scores - other_mean) ** 2
        noise_variance: FloatArray = (
            np.maximum(within_variance + between_variance, 0.0)
            / self.compute_rates(match_probability).signal ** 2
        )
        return noise_variance


@cache
def optimize_subset_size(option_count: int, epsilon: float) -> int:
    """Return the subset size with the minimum noise variance.

    >>> [optimize_subset_size(options, math.log(3)) for options in (2, 5, 7, 32)]
    [1, 1, 2, 8]
    """
    candidates = (Item("", option_count, size, epsilon) for size in range(1, option_count // 2 + 1))
    return min(
        candidates, key=lambda item: item.compute_noise_variance(item.unclipped_match_probability)
    ).size
