"""Sample reports for simulation. static/respondent/randomizer.js samples the real reports."""

from collections.abc import Iterator

import numpy as np

from survey.common.array_types import BoolArray, IntArray
from survey.privacy.design import Design
from survey.privacy.items import Item


def randomize_answers(design: Design, answers: IntArray, rng: np.random.Generator) -> BoolArray:
    """Return reports (respondents × options of all items) for `answers` (respondents × items)."""
    matches = _sample_matches(design, len(answers), rng)
    return np.hstack(
        [
            _sample_subsets(item, answer, match, rng)
            for item, answer, match in zip(design.items, answers.T, matches, strict=True)
        ]
    )


def _sample_matches(
    design: Design, respondent_count: int, rng: np.random.Generator
) -> Iterator[BoolArray]:
    """Yield each item's match indicators, sampled conditional on those of the earlier items."""
    if design.step is None:
        yield from (
            rng.random(respondent_count) < item.unclipped_match_probability for item in design.items
        )
        return

    # expected_weights[j][s] is the expected final weight, given a score of s after j items.
    expected_weights = [design.compute_score_weights(np.array([design.offset]))[:, 0]]
    for item, step_count in zip(design.items[::-1], design.item_step_counts[::-1], strict=True):
        next_weights = expected_weights[0]
        missed, matched = next_weights[: len(next_weights) - step_count], next_weights[step_count:]
        expected_weights.insert(
            0,
            (1 - item.uniform_match_probability) * missed
            + item.uniform_match_probability * matched,
        )

    score = np.zeros(respondent_count, dtype=np.int64)
    for index, (item, step_count) in enumerate(
        zip(design.items, design.item_step_counts, strict=True)
    ):
        match_probability = (
            item.uniform_match_probability
            * expected_weights[index + 1][score + step_count]
            / expected_weights[index][score]
        )
        match = rng.random(respondent_count) < (
            item.unclipped_match_probability if item.background else match_probability
        )
        score += step_count * match
        yield match


def _sample_subsets(
    item: Item, true_options: IntArray, is_match: BoolArray, rng: np.random.Generator
) -> BoolArray:
    """Return a mask of uniformly random subsets that contain the true option iff `is_match`."""
    rows = np.arange(len(true_options))
    if item.size == 0:
        return np.zeros((len(true_options), item.options), dtype=bool)
    if item.size == 1:
        false_options = (
            true_options + rng.integers(1, item.options, len(true_options))
        ) % item.options
        reported_options = np.where(is_match, true_options, false_options)[:, None]
    else:
        # Take the options with the smallest random keys. The true option sorts first or last.
        sort_keys = rng.random((len(true_options), item.options))
        sort_keys[rows, true_options] = np.where(is_match, -1, 2)
        reported_options = np.argpartition(sort_keys, item.size - 1, axis=1)[:, : item.size]
    is_reported = np.zeros((len(true_options), item.options), dtype=bool)
    is_reported[rows[:, None], reported_options] = True
    return is_reported
