"""Define `Design`, the frozen probability distribution of a report given the true answers.

    score = Σ ε over the items that match
    P(report | true answers) ∝ exp(clip(score − offset, 0, budget))

An item matches if its reported set contains the true option. Each item has the same number of
matching sets for every true option, so the normalizing constant does not depend on the answers. The
ratio of a report's probabilities under two sets of answers is therefore exp(c − c′), where c and c′
are the clipped exponents. This gives the two guarantees. Changing one item changes the score by at
most its ε, and clipping never increases a difference, so |c − c′| ≤ ε. Both exponents lie in [0,
budget], so |c − c′| ≤ budget however many items change.

Background items are excluded from the score and the budget. Each is sampled independently, with a
factor of exp(ε) for a match, so they cancel from the ratio between two respondents who have the
same background answers.

With a trustee, the protected items are `CountedItem`s, and the score and its clipping are not used.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from survey.common.array_types import FloatArray
from survey.privacy.counted_items import CountedItem
from survey.privacy.items import Item, Rates

DEFAULT_BUDGET = 8.0
# exp(budget) must stay far below the largest double-precision float.
MAX_BUDGET = 500.0


@dataclass(frozen=True)
class Design:
    """The items, budget and offset that determine the distribution of a report."""

    items: tuple[Item, ...]
    budget: float = DEFAULT_BUDGET
    offset: float = 0.0
    # If the budget binds, each protected ε is an integer multiple of `step`. Otherwise None.
    step: float | None = None
    # Only with a trustee. `items` then has a placeholder of size 0 for each variable of these.
    counted_items: tuple[CountedItem, ...] = ()

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        items = tuple(map(Item.from_json, data.get("variables", data["items"])))
        counted_items = tuple(CountedItem.from_json(i) for i in data["items"] if "dummies" in i)
        return cls(items, data["budget"], data["offset"], data["step"], counted_items)

    def to_json(self) -> dict[str, Any]:
        """Return the stored and published form, whose `items` are what a browser randomizes."""
        data = {"budget": self.budget, "offset": self.offset, "step": self.step}
        items = [item.to_json() for item in self.items]
        if not self.counted_items:
            return data | {"items": items}
        randomized_items = [
            *(item | {"variables": [i]} for i, item in enumerate(items) if item["size"]),
            *(item.to_json() for item in self.counted_items),
        ]
        randomized_items.sort(key=lambda item: item["variables"])
        return data | {"items": randomized_items, "variables": items}

    def compute_epsilon(self, item_indices: Iterable[int], *, local: bool = False) -> float:
        """Return the ε guarantee for an answer that can change the items at `item_indices`.

        With a trustee, it holds except with probability TRUSTEE_DELTA, and the budget does not cap
        it. `local` gives the guarantee that remains if the trustee colludes with the site.
        """
        changed_indices = set(item_indices)
        changed_items = [self.items[index] for index in sorted(changed_indices)]
        background_epsilon = sum(item.epsilon for item in changed_items if item.background)
        if self.counted_items:
            return background_epsilon + sum(
                item.local_epsilon if local else item.epsilon
                for item in self.counted_items
                if changed_indices.intersection(item.variable_indices)
            )
        protected_epsilon = sum(item.epsilon for item in changed_items if not item.background)
        return min(self.budget, protected_epsilon) + background_epsilon

    @cached_property
    def clear_item_count(self) -> int:
        """The number of items that a report carries outside any envelope."""
        return sum(item.size > 0 for item in self.items)

    @cached_property
    def protected_indices(self) -> list[int]:
        return [index for index, item in enumerate(self.items) if not item.background]

    @property
    def epsilon(self) -> float:
        """The ε guarantee between two respondents who differ on every protected answer."""
        return self.compute_epsilon(self.protected_indices)

    @cached_property
    def rates(self) -> tuple[Rates, ...]:
        """The marginal rates of each item. Marginally, an item is plain subset selection."""
        if self.step is None:
            return tuple(
                item.compute_rates(item.unclipped_match_probability) for item in self.items
            )
        likelihood_ratios = self.compute_likelihood_ratios(np.array([self.offset]))[:, 0].tolist()
        ratio_by_index = {
            index: ratio
            for ratio, indices in zip(
                likelihood_ratios, self.equivalence_classes.values(), strict=True
            )
            for index in indices
        }
        return tuple(
            item.compute_rates(
                item.unclipped_match_probability
                if item.background
                else item.compute_match_probability(ratio_by_index[index])
            )
            for index, item in enumerate(self.items)
        )

    def compute_match_distribution(self, item_indices: Sequence[int]) -> FloatArray:
        """Return the joint distribution of the match indicators of the items at `item_indices`.

        Each item has one axis, with index 0 for a miss and 1 for a match. The distribution does not
        depend on the true answers. Given the indicators, each reported set is uniform over the sets
        that are consistent with its indicator.
        """
        selected_items = [self.items[index] for index in item_indices]
        if self.step is None:
            bernoulli_factors = [
                np.array([1 - item.unclipped_match_probability, item.unclipped_match_probability])
                for item in selected_items
            ]
            return reduce(np.multiply.outer, bernoulli_factors, np.ones(()))
        other_indices = [index for index in self.protected_indices if index not in item_indices]
        other_score_distribution = self._convolve_uniform_matches(np.ones(1), other_indices)
        weights = self.compute_score_weights(np.array([self.offset]))[:, 0]
        distribution = np.empty((2,) * len(item_indices))
        for pattern in np.ndindex(distribution.shape):
            score = sum(
                self.item_step_counts[index] * match
                for index, match in zip(item_indices, pattern, strict=True)
            )
            distribution[pattern] = (
                other_score_distribution @ weights[score : score + len(other_score_distribution)]
            )
        match_probabilities = [
            item.unclipped_match_probability if item.background else item.uniform_match_probability
            for item in selected_items
        ]
        bernoulli_factors = [
            np.array([1 - probability, probability]) for probability in match_probabilities
        ]
        distribution *= reduce(np.multiply.outer, bernoulli_factors, np.ones(()))
        return distribution / float(distribution.sum())

    @cached_property
    def item_step_counts(self) -> tuple[int, ...]:
        """Each item's ε in multiples of `step`, or 0 for a background item."""
        assert self.step is not None
        return tuple(
            0 if item.background else round(item.epsilon / self.step) for item in self.items
        )

    def compute_score_weights(self, offsets: FloatArray) -> FloatArray:
        """Return a report's unnormalized probability, by grid score (rows) and offset (columns)."""
        assert self.step is not None
        scores = np.arange(sum(self.item_step_counts) + 1)[:, None] * self.step
        weights: FloatArray = np.exp(np.clip(scores - offsets, 0, self.budget))
        return weights

    @cached_property
    def equivalence_classes(self) -> dict[Item, list[int]]:
        """The indices of the protected items, grouped by option count, subset size and ε.

        The items of a class have the same distribution, so it is computed once for each class.
        """
        indices_by_class: dict[Item, list[int]] = {}
        for index in self.protected_indices:
            item = self.items[index]
            indices_by_class.setdefault(Item("", item.options, item.size, item.epsilon), []).append(
                index
            )
        return indices_by_class

    def compute_likelihood_ratios(self, offsets: FloatArray) -> FloatArray:
        """Return P(a matching set) / P(a non-matching set), by equivalence class and offset."""
        missed, matched = self._conditional_score_distributions @ self.compute_score_weights(
            offsets
        )
        ratios: FloatArray = matched / missed
        return ratios

    @cached_property
    def _conditional_score_distributions(self) -> FloatArray:
        """The score's distribution for uniformly random reports, conditional on one item's match.

        The axes are the item's match indicator (miss, match), its equivalence class, and the score.
        """
        representative_indices = [indices[0] for indices in self.equivalence_classes.values()]
        duplicate_indices = [
            index for indices in self.equivalence_classes.values() for index in indices[1:]
        ]
        distributions = np.zeros((2, len(representative_indices), sum(self.item_step_counts) + 1))

        # Divide and conquer: leaving out each of m classes takes m log m convolutions, not m².
        def fill_leave_one_out(partial: FloatArray, class_indices: range) -> None:
            if len(class_indices) == 1:
                distributions[0, class_indices[0], : len(partial)] = distributions[
                    1, class_indices[0], -len(partial) :
                ] = partial
                return
            left, right = (
                class_indices[: len(class_indices) // 2],
                class_indices[len(class_indices) // 2 :],
            )
            for remaining, convolved in ((left, right), (right, left)):
                fill_leave_one_out(
                    self._convolve_uniform_matches(
                        partial, [representative_indices[class_index] for class_index in convolved]
                    ),
                    remaining,
                )

        fill_leave_one_out(
            self._convolve_uniform_matches(np.ones(1), duplicate_indices),
            range(len(representative_indices)),
        )
        return distributions

    def _convolve_uniform_matches(
        self, distribution: FloatArray, indices: Iterable[int]
    ) -> FloatArray:
        """Convolve the score `distribution` with a uniformly random set's score for each item."""
        for index in indices:
            match_probability = self.items[index].uniform_match_probability
            step_count = self.item_step_counts[index]
            convolved = np.zeros(len(distribution) + step_count)
            convolved[: len(distribution)] = (1 - match_probability) * distribution
            convolved[step_count:] += match_probability * distribution
            distribution = convolved
        return distribution
