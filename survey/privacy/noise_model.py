"""The distribution of a report given the true answers, as estimation and planning need it.

Analysis reads the noise through `Instrument.noise_model` alone. It never derives a probability
from a design's ε, budget or offset, so a change to the randomization is confined to this package.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from survey.common.array_types import BoolArray, FloatArray, IntArray
from survey.privacy.counted_items import CountedItem
from survey.privacy.design import Design
from survey.privacy.items import Item, Rates
from survey.privacy.sampler import randomize_answers


@dataclass(frozen=True)
class ItemNoise(Rates):
    """The noise of one item: its rates, and what follows from the size of its reported set.

    A report *matches* if its set contains the true option. Given that, the set's other options
    are a uniform sample without replacement.
    """

    _item: Item

    @property
    def option_count(self) -> int:
        return self._item.options

    @property
    def subset_size(self) -> int:
        """The number of options in each report."""
        return self._item.size

    def compute_score_noise_variance(self, scores: FloatArray) -> FloatArray:
        """Return the variance of one report's debiased score, for each true option."""
        return self._item.compute_score_noise_variance(self.if_true, scores)

    def compute_match_likelihoods(self, reported_fraction: FloatArray) -> FloatArray:
        """Return a report's likelihood given a miss (row 0) and given a match (row 1).

        `reported_fraction` is the fraction of the candidate true options that the report
        contains. Likelihoods are relative to a report drawn without looking at the answer.
        """
        uniform = self._item.uniform_match_probability
        return np.array([(1 - reported_fraction) / (1 - uniform), reported_fraction / uniform])

    def compute_inclusion_matrix(self, match: int) -> FloatArray:
        """Return P(option is reported | true option), given a miss (`match` 0) or a match (1)."""
        is_true_option = np.eye(self.option_count, dtype=bool)
        return np.where(is_true_option, match, self._item.compute_rates(match).if_false)

    def compute_expected_pair_counts(self, match: int, true_counts: FloatArray) -> FloatArray:
        """Return the expected number of reports that contain each pair of options, given `match`.

        The last axis of `true_counts`, by true option, becomes two axes of reported options.
        """
        false_option_count = self.subset_size - match
        false_rate = self._item.compute_rates(match).if_false
        either_true = true_counts[..., :, None] + true_counts[..., None, :]
        neither_true = true_counts.sum(-1)[..., None, None] - either_true
        pair_counts: FloatArray = false_rate * (
            either_true * match
            + neither_true * max(false_option_count - 1, 0) / max(self.option_count - 2, 1)
        )
        diagonal = np.arange(self.option_count)
        pair_counts[..., diagonal, diagonal] = true_counts @ self.compute_inclusion_matrix(match)
        return pair_counts


@dataclass(frozen=True)
class CountedItemNoise(ItemNoise):
    """The noise of an item that a trustee counts: the browser's, and then the dummies."""

    _counted_item: CountedItem

    @property
    def variable_indices(self) -> tuple[int, ...]:
        return self._counted_item.variable_indices

    def build_membership_matrix(self, variable_index: int, option_count: int) -> FloatArray:
        """Return a 0/1 matrix: whether each path (columns) has each of the variable's options."""
        return self._counted_item.build_membership_matrix(variable_index, option_count)

    def debias_counts(self, counts: FloatArray, report_counts: FloatArray) -> FloatArray:
        """Return the unbiased number of people with each option, for each stratum (rows).

        A stratum's size is known, so its total of dummies is too. That total is subtracted in
        equal parts, which is unbiased because all options have the same expected dummies.
        """
        sizes = np.maximum(report_counts, 0)[:, None]
        reported_counts = counts - (counts.sum(-1, keepdims=True) - sizes) / self.option_count
        totals: FloatArray = (reported_counts - self.if_false * sizes) / self.signal
        return totals

    def compute_dummy_cumulants(
        self, stratum_weights: FloatArray, scores: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the variance and fourth cumulant that dummies add to a weighted total of scores.

        `scores` has a value for each option on its last axis.
        """
        # The change in the debiased total for one more dummy in each independent draw.
        loadings = (
            np.diff(scores) if self.option_count == 2 else scores - scores.mean(-1, keepdims=True)
        ) / self.signal
        dummies = self._counted_item.dummies
        return (
            dummies.variance * (stratum_weights**2).sum() * (loadings**2).sum(-1),
            dummies.fourth_cumulant * (stratum_weights**4).sum() * (loadings**4).sum(-1),
        )

    def sample_options(self, true_options: IntArray, rng: np.random.Generator) -> IntArray:
        """Return the option that each simulated browser encrypts, given every variable's."""
        path_indices = self._counted_item.find_path_indices(true_options)
        reports = randomize_answers(Design((self._item,)), path_indices[:, None], rng)
        options: IntArray = reports.argmax(-1)
        return options

    def sample_dummies(self, stratum_count: int, rng: np.random.Generator) -> IntArray:
        return self._counted_item.dummies.sample_counts(self.option_count, stratum_count, rng)


@dataclass(frozen=True)
class NoiseModel:
    """The noise of a whole report. Items depend on each other only through which of them match."""

    _design: Design

    @cached_property
    def items(self) -> tuple[ItemNoise, ...]:
        return tuple(
            ItemNoise(rates.if_true, rates.if_false, item)
            for item, rates in zip(self._design.items, self._design.rates, strict=True)
        )

    @cached_property
    def counted_items(self) -> tuple[CountedItemNoise, ...]:
        """Empty without a trustee. With one, `items` describes only the background variables."""
        noises = []
        for item in self._design.counted_items:
            rates = item.local_item.compute_rates(item.local_item.unclipped_match_probability)
            noises.append(CountedItemNoise(rates.if_true, rates.if_false, item.local_item, item))
        return tuple(noises)

    @cached_property
    def counted_item_indices(self) -> dict[int, int]:
        """The index in `counted_items` for each variable that a trustee counts."""
        return {
            variable_index: item_index
            for item_index, item in enumerate(self.counted_items)
            for variable_index in item.variable_indices
        }

    @cached_property
    def option_rates(self) -> tuple[FloatArray, FloatArray]:
        """The arrays `if_true` and `if_false`, with an entry for each option of each item."""
        option_counts = [item.option_count for item in self.items]
        return (
            np.repeat([item.if_true for item in self.items], option_counts),
            np.repeat([item.if_false for item in self.items], option_counts),
        )

    def compute_match_distribution(self, item_indices: Sequence[int]) -> FloatArray:
        """Return the joint distribution of the items' matches: an axis each, miss then match."""
        return self._design.compute_match_distribution(item_indices)

    def marginalize_matches(
        self, item_indices: Sequence[int], factors: Sequence[FloatArray]
    ) -> FloatArray:
        """Return the expected product of `factors`, over the distribution of the items' matches.

        Each item's factor has its value for a miss and for a match on the first axis. The other
        axes are broadcast against each other.
        """
        distribution = self.compute_match_distribution(item_indices)
        expectation = distribution.reshape(distribution.shape + (1,) * (factors[0].ndim - 1))
        for if_missed, if_matched in factors:
            expectation = expectation[0] * if_missed + expectation[1] * if_matched
        return expectation

    def sample_reports(self, true_options: IntArray, rng: np.random.Generator) -> BoolArray:
        """Return a simulated report for each row of `true_options`, with a column per option."""
        return randomize_answers(self._design, true_options, rng)
