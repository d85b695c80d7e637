"""Release the mean of a column whose value count is private, with a 95% error bound.

Privacy. Scale the bounds to [−H, H], with H = `HALF_RANGE`, and round each value to an integer q.
A row with a value contributes the vector (q, H), and any other row (0, 0). Replacing one row moves
the sum of these vectors, in L1 norm, by |q − q′| ≤ 2H if both rows have a value, and by
|q| + H ≤ 2H if only one has. So discrete Laplace noise of scale b = 2H/ε on both coordinates is
ε-private. The sum gets the noise that it would get alone: the count uses the part of ε that the sum
does not need when a value appears or disappears. Integer arithmetic makes the sensitivity exact.
Everything else is computed from the two noisy coordinates (S, C) and the public row count.

Coverage. Let m in [−1, 1] be the mean of q/H. Then S − mC = Z₁ − mZ₂, the noise alone, whatever the
number of values. Let t(|m|) be the 95% quantile of |Z₁ − mZ₂|; it increases with |m|. With
probability 95%, |S − mC| ≤ t(|m|). On that event, if C > 0:

1. |S/C − m| ≤ t(1)/C, so |m| ≤ M = min(1, |S/C| + t(1)/C).
2. Therefore |S/C − m| ≤ t(M)/C. Clipping S/C to [−1, 1] only moves it towards m.

The distance from the estimate to the farther bound always covers, and is used if it is smaller.
"""

import math

import numpy as np
from scipy.optimize import brentq

from survey.central.mechanisms import ERROR_BOUND_ALPHA, DiscreteLaplaceMechanism
from survey.common.array_types import FloatArray
from survey.storage.budget_ledger_format import NoisyResult

HALF_RANGE = 2**32
# A discrete Laplace variable can be coupled within 1 of a continuous one, and Z₁ − mZ₂ has two.
DISCRETIZATION_MARGIN = 2


def release_mean(values: FloatArray, bounds: tuple[float, float], epsilon: float) -> NoisyResult:
    """Return the ε-private mean of `values`, which has one element for each row. NaN is skipped."""
    mechanism = DiscreteLaplaceMechanism(2 * HALF_RANGE, epsilon)
    noisy_sum, noisy_count = mechanism.add_noise(compute_sum_and_count(values, bounds))
    return estimate_mean(noisy_sum, noisy_count, mechanism.scale, bounds, len(values))


def compute_sum_and_count(values: FloatArray, bounds: tuple[float, float]) -> tuple[int, int]:
    """Return the exact sum of the vectors (q, H), whose L1 sensitivity is 2 × `HALF_RANGE`."""
    low, high = bounds
    fractions = (values[~np.isnan(values)].clip(low, high) - low) / (high - low)
    integers = np.rint((2 * fractions - 1) * HALF_RANGE).astype(np.int64)
    return int(integers.sum()), len(integers) * HALF_RANGE


def estimate_mean(
    noisy_sum: float,
    noisy_count: float,
    noise_scale: float,
    bounds: tuple[float, float],
    row_count: int,
) -> NoisyResult:
    """Return the mean and its error bound, from noisy and public values only."""
    ratio, radius = 0.0, math.inf
    if noisy_count > 0:
        ratio = noisy_sum / noisy_count

        def compute_radius(magnitude: float) -> float:
            quantile = noise_scale * compute_noise_quantile(magnitude)
            return (quantile + DISCRETIZATION_MARGIN) / noisy_count

        # The last term covers the rounding of the values to integers.
        radius = compute_radius(min(1, abs(ratio) + compute_radius(1))) + 1 / HALF_RANGE
    low, high = bounds
    half_width = (high - low) / 2
    mean = min(max(low + (1 + ratio) * half_width, low), high)
    float_error = 4 * math.ulp(max(abs(low), abs(high)))
    error_bound = max(mean - low, high - mean)
    if radius < 2:
        error_bound = min(error_bound, radius * half_width + float_error)
    denominator = min(max(noisy_count, HALF_RANGE), row_count * HALF_RANGE)
    return NoisyResult(
        values={"": mean}, error_bound=error_bound, scale=half_width * noise_scale / denominator
    )


def compute_noise_quantile(weight: float) -> float:
    """Return the 95% quantile of |Z₁ + `weight` × Z₂|, for independent Laplace noise of scale 1.

    >>> [round(compute_noise_quantile(weight), 3) for weight in (0, 0.5, 1)]
    [2.996, 3.274, 4.113]
    """
    # The general formula is singular at 0 and 1. Rounding `weight` up only widens the bound.
    weight = max(weight, 1e-6)

    def compute_tail_probability(threshold: float) -> float:
        if weight > 0.999:
            return (1 + threshold / 2) * math.exp(-threshold)
        return (math.exp(-threshold) - weight**2 * math.exp(-threshold / weight)) / (1 - weight**2)

    return float(
        brentq(lambda threshold: compute_tail_probability(threshold) - ERROR_BOUND_ALPHA, 0, 50)
    )
