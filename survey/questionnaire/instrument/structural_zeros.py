"""Group structurally dependent items into blocks, and find their structural zeros.

A structural zero is a combination of true options that the survey's rules make impossible.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from survey.common.array_types import BoolArray, IntArray
from survey.questionnaire.instrument.privacy_accounting import PrivacyAccountant
from survey.questionnaire.models.variables import NO_YES_LABELS, NOT_APPLICABLE_LABEL, Variable

MAX_BLOCK_CELLS = 128
YES_INDEX = NO_YES_LABELS.index("Yes")
# Absorbs floating-point error, so that 0.1 + 0.7 meets a threshold of 0.8.
THRESHOLD_TOLERANCE = 1e-9

# The indices of items that are counted and estimated jointly, in ascending order.
Block = tuple[int, ...]


def build_blocks(variables_by_source: Mapping[str, Sequence[Variable]]) -> tuple[Block, ...]:
    """Return blocks that group each sent variable with the variables that it depends on.

    Overlapping blocks are merged if the result has at most MAX_BLOCK_CELLS cells.
    """
    sent_by_index = {
        variable.index: variable
        for variables in variables_by_source.values()
        for variable in variables
        if variable.is_sent
    }
    first_index_by_conditions: dict[object, int] = {}
    blocks: list[set[int]] = []

    def is_within_cell_limit(indices: set[int]) -> bool:
        return math.prod(len(sent_by_index[index].labels) for index in indices) <= MAX_BLOCK_CELLS

    for variable in sent_by_index.values():
        related_indices = variable.parent_indices | {part.index for part in variable.parts}
        if variable.conditions and not related_indices <= sent_by_index.keys():
            related_indices.add(
                first_index_by_conditions.setdefault(variable.conditions, variable.index)
            )
        if variable.checkbox_label and variable.nonresponse_options:
            related_indices.add(variables_by_source[variable.source_name][0].index)
        related_indices |= {
            sibling.index
            for sibling in variables_by_source[variable.source_name]
            if sibling.is_exclusive
        }
        block = {variable.index} | related_indices & sent_by_index.keys()
        if len(block) > 1 and is_within_cell_limit(block):
            insert_index = len(blocks)
            for block_index, other_block in reversed(list(enumerate(blocks))):
                if block & other_block and is_within_cell_limit(block | other_block):
                    block = block | blocks.pop(block_index)
                    insert_index = block_index
            blocks.insert(insert_index, block)
    return tuple(tuple(sorted(block)) for block in blocks)


def compute_feasible_cell_mask(
    accountant: PrivacyAccountant, variables: Sequence[Variable]
) -> BoolArray:
    """Return a mask that is True for each possible combination of true options of `variables`."""
    shape = [len(variable.labels) for variable in variables]
    true_options = dict(
        zip((variable.index for variable in variables), np.indices(shape), strict=True)
    )
    feasible = np.ones(shape, dtype=bool)
    for variable in variables:
        if variable.conditions:
            feasible &= _compute_skip_logic_mask(accountant, variable, true_options)
        if variable.thresholds:
            feasible &= _compute_score_mask(variable, true_options)
    for left, right in combinations(variables, 2):
        if left.source_name == right.source_name:
            # The checkboxes of one question are all answered, all declined or all skipped.
            nonresponse_indices = [
                np.maximum(true_options[variable.index] - len(variable.answer_labels), -1)
                for variable in (left, right)
            ]
            feasible &= nonresponse_indices[0] == nonresponse_indices[1]
            if left.is_exclusive or right.is_exclusive:
                feasible &= (true_options[left.index] != YES_INDEX) | (
                    true_options[right.index] != YES_INDEX
                )
        for first, second in ((left, right), (right, left)):
            required_conditions = set(accountant.collect_transitive_conditions(first))
            if second.conditions and set(second.conditions) <= required_conditions:
                feasible &= _compute_asked_mask(second, true_options) | ~_compute_asked_mask(
                    first, true_options
                )
    return feasible


def _compute_asked_mask(variable: Variable, true_options: Mapping[int, IntArray]) -> BoolArray:
    asked: BoolArray = true_options[variable.index] != variable.labels.index(
        NOT_APPLICABLE_LABEL, -1
    )
    return asked


def _compute_skip_logic_mask(
    accountant: PrivacyAccountant, variable: Variable, true_options: Mapping[int, IntArray]
) -> BoolArray:
    """Return a mask of the cells that are consistent with the skip logic of `variable`.

    A parent that is not in `true_options` can have any answer.
    """
    asked = _compute_asked_mask(variable, true_options)
    may_be_asked, must_be_asked = np.ones_like(asked), np.ones_like(asked)
    for alternatives in accountant.collect_transitive_conditions(variable):
        is_satisfied = np.zeros_like(asked)
        for index, option in alternatives:
            is_satisfied |= true_options.get(index, -1) == option
        if all(index in true_options for index, _ in alternatives):
            may_be_asked &= is_satisfied
        if alternatives in variable.conditions:
            must_be_asked &= is_satisfied
    return np.where(asked, may_be_asked, ~must_be_asked)


def _compute_score_mask(score: Variable, true_options: Mapping[int, IntArray]) -> BoolArray:
    """Return a mask of the cells in which the option of `score` is consistent with its parts."""
    band = true_options[score.index]
    min_total, max_total = np.zeros((2, *band.shape))
    for part in score.parts:
        if part.index in true_options and part.points is not None:
            points = np.array(part.points, dtype=float)[true_options[part.index]]
            min_total += np.nan_to_num(points, nan=part.low)
            max_total += np.nan_to_num(points, nan=part.high)
        else:
            # Skip logic may have hidden the part, which then counts as 0.
            min_total, max_total = min_total + min(part.low, 0), max_total + max(part.high, 0)
    min_band, max_band = (
        np.digitize(total + THRESHOLD_TOLERANCE, score.thresholds)
        for total in (min_total, max_total)
    )
    feasible: BoolArray = np.where(
        band < len(score.answer_labels),
        (min_band <= band) & (band <= max_band),
        min_band < max_band,
    )
    return feasible
