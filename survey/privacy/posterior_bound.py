"""Express ε for display: as a bound on the posterior probability, or as a rounded number."""

import math

# Above this percentage, pages say "almost certain" and show no number.
MAX_DISPLAYED_POSTERIOR_PERCENT = 99
# At or above this ε, a yes/no answer is reported unchanged with probability 19/20 or more, and
# pages make no privacy promise for it.
WEAK_PRIVACY_EPSILON = math.log(19)


def compute_max_posterior_percent(epsilon: float) -> int:
    """Return the maximum posterior probability of an answer, in percent, from a 50% prior.

    The result is rounded up, so that it never understates the risk.

    >>> [compute_max_posterior_percent(epsilon) for epsilon in (math.log(3), 2, 8)]
    [75, 89, 100]
    """
    # Subtracting 1e-9 only offsets floating-point error, so that ln 3 gives 75 and not 76.
    return math.ceil(100 / (1 + math.exp(-epsilon)) - 1e-9)


def format_epsilon(epsilon: float) -> str:
    """Format `epsilon` with two decimals, rounded up so that it never understates the risk.

    >>> format_epsilon(math.log(3)), format_epsilon(0.07)
    ('1.10', '0.07')
    """
    return f"{math.ceil(epsilon * 100 - 1e-9) / 100:.2f}"
