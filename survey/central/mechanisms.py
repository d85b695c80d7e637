"""OpenDP's samplers, each calibrated to a sensitivity and an ε, with its 95% error bound.

OpenDP samples exactly, from a cryptographically secure source. Noise sampled in floating point
would leak the true value through its low-order bits.
"""

import math
from collections.abc import Callable, Iterable

from opendp import accuracy, domains, measurements, measures, metrics, transformations
from opendp.mod import Measurement, Transformation, enable_features

from survey.common.array_types import FloatArray
from survey.errors import SurveyError

# OpenDP requires this feature flag for components that are not fully vetted, such as Laplace noise.
enable_features("contrib")

ERROR_BOUND_ALPHA = 0.05
MIN_EPSILON, MAX_EPSILON = 1e-6, 1e6
# In OpenDP's symmetric distance, replacing a row is one removal and one addition.
ROW_REPLACEMENT_DISTANCE = 2


def check_epsilon(epsilon: float, parameter_name: str = "epsilon") -> None:
    """Raise SurveyError unless `epsilon` is from `MIN_EPSILON` to `MAX_EPSILON`."""
    if not MIN_EPSILON <= epsilon <= MAX_EPSILON:
        raise SurveyError(
            f"The {parameter_name} is {epsilon:g}. Give a number from {MIN_EPSILON:f} to "
            f"{MAX_EPSILON:,.0f}; smaller is more private, and 1 is a common choice."
        )


def compute_output_distance(operator: Measurement | Transformation, input_distance: float) -> float:
    """Return OpenDP's bound at `input_distance`: an ε, or a transformation's sensitivity."""
    return float(operator.map(input_distance))  # type: ignore[no-untyped-call]


def calibrate_measurement(
    make_measurement: Callable[[float], Measurement],
    input_distance: float,
    scale: float,
    epsilon: float,
) -> tuple[Measurement, float]:
    """Return a measurement whose privacy loss is at most `epsilon`, and its scale.

    Rounding can make the theoretical `scale` too small, so increase it until OpenDP's privacy map
    confirms `epsilon`.
    """
    while compute_output_distance(measurement := make_measurement(scale), input_distance) > epsilon:
        scale = math.nextafter(scale, math.inf)
    return measurement, scale


class LaplaceMechanism:
    """Adds Laplace noise to one real number.

    The mean of 1,000 salaries of up to 200,000, at ε = 1:

    >>> mechanism = LaplaceMechanism(sensitivity=200_000 / 1000, epsilon=1)
    >>> mechanism.scale, round(mechanism.compute_error_bound())
    (200.0, 599)
    """

    def __init__(self, sensitivity: float, epsilon: float) -> None:
        space = domains.atom_domain(T=float, nan=False), metrics.absolute_distance(T=float)
        self.measurement, self.scale = calibrate_measurement(
            lambda scale: measurements.make_laplace(*space, scale),
            float(sensitivity),
            sensitivity / epsilon,
            epsilon,
        )

    def add_noise(self, value: float) -> float:
        return float(self.measurement(float(value)))

    def compute_error_bound(self, alpha: float = ERROR_BOUND_ALPHA) -> float:
        """Return the magnitude that the noise exceeds with probability `alpha`."""
        return float(accuracy.laplacian_scale_to_accuracy(self.scale, alpha))


class DiscreteLaplaceMechanism:
    """Adds integer noise to a vector of counts whose L1 sensitivity is `sensitivity`."""

    def __init__(self, sensitivity: int, epsilon: float) -> None:
        space = domains.vector_domain(domains.atom_domain(T="i64")), metrics.l1_distance(T="i64")
        self.measurement, self.scale = calibrate_measurement(
            lambda scale: measurements.make_laplace(*space, scale),
            sensitivity,
            sensitivity / epsilon,
            epsilon,
        )

    def add_noise(self, counts: Iterable[int]) -> list[int]:
        return [int(count) for count in self.measurement([int(count) for count in counts])]

    def compute_error_bound(self) -> int:
        """Return the 95% bound. Rounding it down loses no coverage: the errors are integers."""
        # OpenDP's formula overflows at tiny scales, where the bound is already 0.
        return int(
            accuracy.discrete_laplacian_scale_to_accuracy(max(self.scale, 0.01), ERROR_BOUND_ALPHA)
        )


class PermuteAndFlipMechanism:
    """Selects an approximately largest count, among counts that one row changes by at most 1."""

    def __init__(self, epsilon: float) -> None:
        # Not monotonic: a replaced row lowers one count and raises another.
        space = domains.vector_domain(domains.atom_domain(T="i64")), metrics.linf_distance(T="i64")
        self.measurement, self.scale = calibrate_measurement(
            lambda scale: measurements.make_noisy_max(*space, measures.max_divergence(), scale),
            1,
            2 / epsilon,
            epsilon,
        )

    def select_index(self, counts: Iterable[int]) -> int:
        return int(self.measurement([int(count) for count in counts]))

    def compute_error_bound(self, candidate_count: int) -> int:
        """Return the 95% bound on the difference between the largest and the selected count.

        OpenDP has no function for it. A candidate whose count is g below the largest must precede
        the largest in the permutation (probability 1/2), and then be accepted (probability
        exp(−g / scale)). The bound sums that over all candidates but the largest.
        """
        return math.floor(self.scale * math.log((candidate_count - 1) / (2 * ERROR_BOUND_ALPHA)))


def sample_exponential_mechanism(utilities: FloatArray, sensitivity: float, epsilon: float) -> int:
    """Draw an index with probability ∝ exp(ε · utility / (2 · sensitivity))."""
    # With this privacy measure, OpenDP samples the exponential mechanism, not permute-and-flip.
    measurement = measurements.make_noisy_max(
        domains.vector_domain(domains.atom_domain(T=float, nan=False)),
        metrics.linf_distance(T=float),
        measures.zero_concentrated_divergence(),
        math.nextafter(2 * sensitivity / epsilon, math.inf),
    )
    return int(measurement(utilities.tolist()))


def compute_bounded_sum(values: FloatArray, bounds: tuple[float, float]) -> tuple[float, float]:
    """Return the exact sum of `values`, which lie within `bounds`, and its sensitivity.

    The sensitivity is (high − low), plus OpenDP's allowance for rounding in the additions.
    """
    input_domain = domains.vector_domain(
        domains.atom_domain(bounds=bounds, nan=False), size=len(values)
    )
    sum_transformation = transformations.make_sum(input_domain, metrics.symmetric_distance())
    return float(sum_transformation(values)), compute_output_distance(
        sum_transformation, ROW_REPLACEMENT_DISTANCE
    )
