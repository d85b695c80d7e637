"""The dummy entries that a trustee adds to a count, and the privacy that they give.

For each stratum, item and option, the trustee adds z dummies, where z runs from 0 to 2·center and
P(z) ∝ exp(−decay·|z − center|). An item of two options gets one draw: z for its second option, and
2·center − z for its first. The site decrypts the shuffled entries, so it learns each count plus z.

Proof. Fix everyone else's entries, and change one person's. Each changed item moves one entry from
one option to another, which *shifts* two independently noised counts by 1, or one such count if the
item has two options. Compare a count c + z with c + 1 + z. Under the first:

- z = 0 is impossible under the second, so the privacy loss is infinite;
- for 1 ≤ z ≤ center, the loss is log P(z)/P(z − 1) = +decay;
- for z > center, it is −decay.

P is symmetric, so a shift the other way is the same, and P(+decay) = exp(decay)·P(−decay). Unless
z = 0, the loss of a shift is therefore that of randomized response with ε = decay. Shifts are
independent, so their losses add. With F = Σ P(z = 0) over the shifts:

1. Except with probability F, the total loss L is at most Σ decay. That is an answer's stated ε.
2. For any ε, δ(ε) ≤ F + E[max(0, 1 − exp(ε − L))]. That is how a report meets its budget.

Nothing here depends on the stratum's size, so it holds for a stratum of one, and however many
reports the site forges. The browser's own randomization only mixes such pairs, and gets no credit.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from survey.common.array_types import FloatArray, IntArray

TRUSTEE_DELTA = 1e-6
# Losses are rounded up to this many steps, which bounds the time that composition takes.
LOSS_GRID_STEPS = 20_000
# The common factor of the decays is a multiple of 1 / SCALE_STEPS.
SCALE_STEPS = 2**20


@dataclass(frozen=True)
class Dummies:
    """The distribution of the number of dummies z for one option."""

    decay: float
    center: int

    @cached_property
    def probabilities(self) -> FloatArray:
        """P(z), for z from 0 to 2·center."""
        weights: FloatArray = np.exp(-self.decay * np.abs(self._deviations))
        return weights / float(weights.sum())

    @property
    def failure_probability(self) -> float:
        """P(z = 0), in closed form."""
        ratio, tail = math.exp(-self.decay), math.exp(-self.decay * self.center)
        return tail * -math.expm1(-self.decay) / (1 + ratio - 2 * ratio * tail)

    @cached_property
    def variance(self) -> float:
        return float(self.probabilities @ self._deviations**2)

    @cached_property
    def fourth_cumulant(self) -> float:
        return float(self.probabilities @ self._deviations**4) - 3 * self.variance**2

    @property
    def _deviations(self) -> FloatArray:
        return np.arange(-self.center, self.center + 1, dtype=np.float64)

    def sample_counts(self, option_count: int, size: int, rng: np.random.Generator) -> IntArray:
        """Return each option's dummies in `size` simulated strata. Real ones are drawn in JS."""
        draws = rng.choice(2 * self.center + 1, (size, option_count), p=self.probabilities)
        if option_count == 2:
            draws[:, 0] = 2 * self.center - draws[:, 1]
        return draws


def count_shifts(option_count: int) -> int:
    """Return how many independently noised counts a changed entry shifts."""
    return 1 if option_count == 2 else 2


def calibrate_dummies(
    epsilons: Sequence[float], option_counts: Sequence[int], budget: float
) -> list[Dummies]:
    """Return dummies that give each item at most its ε, and the whole report `budget`.

    Half of TRUSTEE_DELTA is spent on the event z = 0, and half on composition.

    >>> dummies = calibrate_dummies([math.log(3)] * 20, [2] * 20, budget=8)[0]
    >>> round(dummies.decay, 3), dummies.center
    (0.401, 40)
    """
    shift_counts = [count_shifts(option_count) for option_count in option_counts]
    decays = [epsilon / shifts for epsilon, shifts in zip(epsilons, shift_counts, strict=True)]

    def exceeds_budget(scale_step: int) -> bool:
        shift_decays = np.repeat(decays, shift_counts) * (scale_step / SCALE_STEPS)
        return _compute_composition_delta(shift_decays.tolist(), budget) > TRUSTEE_DELTA / 2

    scale = 1.0
    if decays and exceeds_budget(SCALE_STEPS):
        scale = (bisect_left(range(SCALE_STEPS), True, lo=2, key=exceeds_budget) - 1) / SCALE_STEPS
    max_failure_probability = TRUSTEE_DELTA / 2 / max(sum(shift_counts), 1)
    return [_fit_center(decay * scale, max_failure_probability) for decay in decays]


def compute_delta(shifts: Sequence[Dummies], epsilon: float) -> float:
    """Return an upper bound on δ(`epsilon`) for a change that makes each of these shifts."""
    failure_probability = sum(shift.failure_probability for shift in shifts)
    decays = [shift.decay for shift in shifts]
    return failure_probability + _compute_composition_delta(decays, epsilon)


def _fit_center(decay: float, max_failure_probability: float) -> Dummies:
    """Return the dummies with the smallest center whose P(z = 0) is under the maximum."""

    def is_large_enough(center: int) -> bool:
        return Dummies(decay, center).failure_probability < max_failure_probability

    return Dummies(decay, bisect_left(range(2**40), True, lo=1, key=is_large_enough))


def _compute_composition_delta(decays: Sequence[float], epsilon: float) -> float:
    """Return δ(`epsilon`) of independent randomized responses, with their losses rounded up."""
    total_loss = math.fsum(decays)
    if total_loss <= epsilon:
        return 0.0
    step = total_loss / LOSS_GRID_STEPS
    # probabilities[i] is the probability that the loss is i steps below its maximum.
    probabilities = np.ones(1)
    for decay, count in Counter(decays).items():
        negative_probability = 1 / (1 + math.exp(decay))
        binomial = np.ones(1)
        for _ in range(count):
            binomial = np.convolve(binomial, [1 - negative_probability, negative_probability])
        offsets = np.floor(np.arange(count + 1) * 2 * decay / step).astype(np.int64)
        convolved = np.zeros(len(probabilities) + offsets[-1])
        for offset, probability in zip(offsets, binomial, strict=True):
            convolved[offset : offset + len(probabilities)] += probability * probabilities
        probabilities = convolved
    losses = total_loss - step * np.arange(len(probabilities))
    return float(probabilities @ -np.expm1(np.minimum(epsilon - losses, 0)))
