"""Measure the coverage of a released mean's error bound: python -m benchmarks.mean_coverage

Each of 1,000 rows is empty or holds the true mean. The bounds are 0 and 200,000, and ε is 1.
"""

import numpy as np

from survey.central.means import release_mean

ROW_COUNT = 1000
TRIAL_COUNT = 10_000
BOUNDS = (0.0, 200_000.0)


def measure_coverage(filled_count: int, true_mean: float) -> tuple[float, float]:
    """Return the share of releases whose error bound covers `true_mean`, and the median bound."""
    values = np.repeat([true_mean, np.nan], [filled_count, ROW_COUNT - filled_count])
    results = [release_mean(values, BOUNDS, 1) for _ in range(TRIAL_COUNT)]
    errors = np.abs([float(result.values[""]) - true_mean for result in results])
    error_bounds = [result.error_bound for result in results]
    return float(np.mean(errors <= error_bounds)), float(np.median(error_bounds))


if __name__ == "__main__":
    print("filled_count true_mean coverage median_error_bound")
    for filled_count in (1000, 900, 100, 10, 1):
        for true_mean in (40_000, 199_000):
            coverage, error_bound = measure_coverage(filled_count, true_mean)
            print(f"{filled_count:12} {true_mean:9} {coverage:8.1%} {error_bound:18,.0f}")
