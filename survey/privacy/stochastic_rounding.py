"""Convert a number to an item's option by unbiased stochastic rounding to a grid."""

from functools import cache

import numpy as np

from survey.common.array_types import FloatArray, IntArray
from survey.privacy.items import Item

# More grid points only increase the variance, even at the maximum ε.
MAX_GRID_POINTS = 32


def round_stochastically(
    normalized_values: FloatArray, point_count: int, rng: np.random.Generator
) -> IntArray:
    """Round each value in [0, 1] to an adjacent grid point, without bias, and return its index."""
    return np.floor(
        normalized_values * (point_count - 1) + rng.random(len(normalized_values))
    ).astype(np.int64)


def compute_worst_case_variance(item: Item, match_probability: float, point_count: int) -> float:
    """Return the variance of rounding plus randomization, maximized over values in [0, 1]."""
    grid = np.linspace(-0.5, 0.5, point_count)
    scores = np.pad(grid, (0, item.options - point_count))
    mean_square = (
        item.compute_score_noise_variance(match_probability, scores)[:point_count] + grid**2
    )
    # Between grid points the mean square is linear, so the variance is a concave parabola.
    slope = np.diff(mean_square) / np.diff(grid)
    peak = np.clip(slope / 2, grid[:-1], grid[1:])
    return float(np.max(mean_square[:-1] + slope * (peak - grid[:-1]) - peak**2))


@cache
def optimize_rounding_grid(epsilon: float, nonresponse_option_count: int = 0) -> tuple[int, int]:
    """Return the grid point count and subset size with the minimum worst-case variance.

    >>> [optimize_rounding_grid(epsilon) for epsilon in (1.0, 2.0, 4.0)]
    [(2, 1), (3, 1), (5, 1)]
    """

    def compute_variance(candidate: tuple[int, int]) -> float:
        point_count, subset_size = candidate
        item = Item("", point_count + nonresponse_option_count, subset_size, epsilon)
        return compute_worst_case_variance(item, item.unclipped_match_probability, point_count)

    # Size 2 helps only with nonresponse options, which a subset of size 1 would often be wasted on.
    subset_sizes = (1, 2) if nonresponse_option_count else (1,)
    return min(
        (
            (point_count, subset_size)
            for point_count in range(2, MAX_GRID_POINTS + 1)
            for subset_size in subset_sizes
        ),
        key=compute_variance,
    )
