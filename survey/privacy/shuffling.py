"""Compute privacy amplification by shuffling: the (ε, δ) guarantee of a report in a batch.

This is the numerical bound of Feldman, McMillan and Talwar, "Hiding Among the Clones" (2021). Take
two candidate answers of one respondent. With probability e^−ε, where ε is the local one, each other
report in the batch is a clone: it is distributed like a report for one of those two answers, each
with probability 1/2. Given C clones, an observer can learn at most the number of reports for each
of the two answers, including the respondent's own report.
"""

import math
from functools import cache

import numpy as np

from survey.common.array_types import FloatArray

DEFAULT_DELTA = 1e-6
EPSILON_TOLERANCE = 1e-4


@cache
def shuffled_epsilon(local: float, batch: int, delta: float = DEFAULT_DELTA) -> float:
    """Return the ε, at `delta`, of one report in a shuffled batch of `batch` reports.

    The result never exceeds the local ε, `local`. The bisection returns its upper end, at which the
    guarantee holds.

    >>> round(shuffled_epsilon(math.log(3), 1000), 2), shuffled_epsilon(3, 100)
    (0.21, 3)
    """
    lower = 0.0
    upper = local
    # An improvement of under 1% is too small to state as a second guarantee.
    if _compute_delta(local * 0.99, local, batch) > delta:
        return local
    while upper - lower > EPSILON_TOLERANCE:
        middle = (lower + upper) / 2
        lower, upper = (
            (lower, middle) if _compute_delta(middle, local, batch) <= delta else (middle, upper)
        )
    return upper


def find_amplified_epsilon(local_epsilon: float, batch_size: int) -> float | None:
    """Return the shuffled ε if it is below `local_epsilon`, which always holds, or else None."""
    amplified_epsilon = (
        shuffled_epsilon(local_epsilon, batch_size) if local_epsilon else local_epsilon
    )
    return amplified_epsilon if amplified_epsilon < local_epsilon else None


def compute_max_local_epsilon(target_epsilon: float, batch_size: int, max_epsilon: float) -> float:
    """Return the largest local ε, up to `max_epsilon`, that amplifies to `target_epsilon`."""
    lower, upper = target_epsilon, max_epsilon
    while upper - lower > 10 * EPSILON_TOLERANCE:
        middle = (lower + upper) / 2
        meets_target = _compute_delta(target_epsilon, middle, batch_size) <= DEFAULT_DELTA
        lower, upper = (middle, upper) if meets_target else (lower, middle)
    return lower


def _compute_delta(epsilon: float, local_epsilon: float, batch_size: int) -> float:
    """Return δ at `epsilon`: the hockey-stick divergence, averaged over the clone count C.

    The divergence is between the distributions of the counts under the two answers.
    """
    # Import lazily: SciPy is slow to load, and only surveys with a relay need it here.
    from scipy.special import bdtrc, gammaln, xlog1py

    other_count, truth_probability = batch_size - 1, 1 / (1 + math.exp(-local_epsilon))
    clone_counts = np.arange(batch_size)
    log_binomial_coefficients = (
        gammaln(batch_size) - gammaln(clone_counts + 1) - gammaln(batch_size - clone_counts)
    )
    probabilities = np.exp(
        log_binomial_coefficients
        - local_epsilon * clone_counts
        + xlog1py(other_count - clone_counts, -math.exp(-local_epsilon))
    )
    # Skip improbable clone counts and add their whole probability to δ, which is conservative.
    is_negligible = probabilities < 1e-16
    clone_counts = clone_counts[~is_negligible]
    negligible_mass = probabilities[is_negligible].sum()
    probabilities = probabilities[~is_negligible]

    def compute_upper_tail(count: FloatArray) -> FloatArray:
        tail: FloatArray = bdtrc(np.minimum(count - 1, clone_counts), clone_counts, 0.5)
        return tail

    # Let x be the number of reports for the first answer, and B ~ Binomial(C, 1/2). Then P(x |
    # first answer) − e^ε·P(x | second answer) = gain·P(B = x − 1) − loss·P(B = x), which is
    # positive exactly for x ≥ threshold. The divergence is its sum over those x.
    gain, loss = (
        truth_probability - math.exp(epsilon) * (1 - truth_probability),
        math.exp(epsilon) * truth_probability - (1 - truth_probability),
    )
    threshold = np.floor(loss * (clone_counts + 1) / (gain + loss)) + 1
    excess = gain * compute_upper_tail(threshold - 1) - loss * compute_upper_tail(threshold)
    return float(probabilities @ np.maximum(excess, 0) + negligible_mass)
