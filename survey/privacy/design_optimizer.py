"""Choose the design with the minimum noise variance for a list of items and a budget."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from survey.errors import SurveyError
from survey.privacy.design import Design
from survey.privacy.items import Item

# The browser fills a table of items × steps, so this bounds its time and memory.
MAX_GRID_STEPS = 12_000
# A coarser grid is preferred if it reduces no item's ε by more than this fraction.
RELATIVE_EPSILON_LOSS_TOLERANCE = 0.001
# If `Rates.signal` is below this, no feasible sample size distinguishes the two rates.
MIN_SIGNAL = 1e-6
OFFSETS_PER_ROUND = 48


def optimize_design(items: Sequence[Item], budget: float) -> Design:
    """Return the design for `items` that has the minimum noise variance within `budget`.

    Raise SurveyError if an item's signal is below MIN_SIGNAL.

    >>> design = optimize_design([Item(f"q{i}", 2, 1, math.log(3)) for i in range(20)], budget=8)
    >>> round(design.rates[0].if_true, 5)
    0.73304
    """
    design = Design(tuple(items), budget)
    if sum(items[index].epsilon for index in design.protected_indices) > budget:
        design = _optimize_offset(_discretize_epsilons(design))
    for item, rates in zip(design.items, design.rates, strict=True):
        if rates.signal < MIN_SIGNAL:
            raise SurveyError(
                f"Question “{item.name}” would be pure noise. Raise its epsilon or the budget."
            )
    return design


def _discretize_epsilons(design: Design) -> Design:
    """Return `design` with each protected ε rounded down to a multiple of a common step.

    Use the largest step whose relative loss of ε is within the tolerance or, if there is none, the
    step with the smallest loss.
    """
    requested_epsilons = [design.items[index].epsilon for index in design.protected_indices]
    epsilons = np.unique(requested_epsilons)
    min_step = sum(requested_epsilons) / MAX_GRID_STEPS
    divisions = np.arange(1, 101)
    candidate_steps = np.append(
        (epsilons[[0, len(epsilons) // 2, -1], None] / divisions).ravel(), min_step
    )
    candidate_steps = np.sort(candidate_steps[candidate_steps >= min_step])[::-1]
    # Adding 1e-12 offsets floating-point error, which would floor 0.3 / 0.1 to 2.
    step_counts = np.floor(epsilons / candidate_steps[:, None] + 1e-12)
    relative_losses = (1 - step_counts * candidate_steps[:, None] / epsilons).max(axis=1)
    best_index = int(np.argmin(np.maximum(relative_losses, RELATIVE_EPSILON_LOSS_TOLERANCE)))
    step = float(candidate_steps[best_index])
    rounded_epsilons = dict(
        zip(epsilons, np.minimum(step_counts[best_index] * step, epsilons), strict=True)
    )
    items = tuple(
        item if item.background else replace(item, epsilon=float(rounded_epsilons[item.epsilon]))
        for item in design.items
    )
    return replace(design, items=items, step=step)


def _optimize_offset(design: Design) -> Design:
    """Return `design` with the offset that minimizes the total noise variance.

    The candidates are the offsets at which a clipping bound equals a grid score, where the variance
    is not differentiable. They are searched from coarse to fine.
    """
    assert design.step is not None
    scores = np.arange(sum(design.item_step_counts) + 1) * design.step
    max_offset = max(0.0, scores[-1] - design.budget)
    offsets = np.unique(np.clip([scores, scores - design.budget], 0, max_offset))
    while True:
        stride = math.ceil(len(offsets) / OFFSETS_PER_ROUND)
        noise_variances = [
            sum(
                len(indices) * item.compute_noise_variance(item.compute_match_probability(ratio))
                for (item, indices), ratio in zip(
                    design.equivalence_classes.items(), likelihood_ratios, strict=True
                )
            )
            for likelihood_ratios in design.compute_likelihood_ratios(offsets[::stride]).T.tolist()
        ]
        best_index = int(np.argmin(noise_variances)) * stride
        if stride == 1:
            return replace(design, offset=float(offsets[best_index]))
        offsets = offsets[max(0, best_index - 2 * stride) : best_index + 2 * stride + 1]
