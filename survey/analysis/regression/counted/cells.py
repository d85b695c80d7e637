"""Relate a trustee's strata, which are defined by noisy reports, to the predictors' true cells."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from survey.analysis.estimation.counted_estimates import StrataTable
from survey.analysis.regression.design_matrix import check_matrix_size
from survey.analysis.regression.misclassified_variable import MisclassifiedVariable
from survey.analysis.weighting.weighted_sums import Group
from survey.common.array_types import FloatArray, IntArray
from survey.questionnaire.instrument.report_encoding import unpack_item_options

# A level whose estimated share is 0 keeps this prior probability.
MIN_PRIOR_SHARE = 1e-3


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells of a model: each is one audience and one true level of every noisy predictor."""

    # Shape: (1 + predictor, cell). The first row has the audience indices.
    level_indices: IntArray
    # Shape: (stratum, cell). A report's debiased weight in each cell, filters and raking included.
    weights: FloatArray
    # Shape: (stratum, cell). The approximate probability that a report's sender is in each cell.
    posteriors: FloatArray


def build_cells(
    table: StrataTable,
    predictors: Sequence[MisclassifiedVariable],
    groups: Mapping[str, Group],
    *,
    split_by_audience: bool,
) -> Cells:
    """Return the cells of `predictors`, for the audiences that are the keys of `groups`.

    Raise NotStratifiedError if a predictor, filter or weight is not a stratifier.
    """
    item_indices = [predictor.variable.index for predictor in predictors]
    shape = [len(groups) if split_by_audience else 1, *(p.level_count for p in predictors)]
    check_matrix_size(len(table.strata) * math.prod(shape))
    weights, posteriors = np.zeros((2, len(table.strata), shape[0]))
    for index, (audience, group) in enumerate(groups.items()):
        # A predictor's filter is in its levels, and its raking weights change no coefficient.
        group = group.filter_audiences([audience]).drop_factors(*item_indices)
        table.require_stratifiers(group, item_indices)
        column = index if split_by_audience else 0
        weights[:, column] += table.compute_weights(group)
        posteriors[:, column] += table.select_strata(group)
    for predictor in predictors:
        noise = table.instrument.noise_model.items[predictor.variable.index]
        reported = unpack_item_options(
            table.instrument, table.background_reports, predictor.variable.index
        ).astype(np.float64)
        membership = predictor.merged_item.membership_matrix[:, : predictor.level_count]
        weights = _multiply_rows(weights, noise.debias(reported) @ membership)
        if_missed, if_matched = noise.compute_match_likelihoods(reported)
        joint = (if_missed * (1 - noise.if_true) + if_matched * noise.if_true) * np.maximum(
            predictor.option_shares, MIN_PRIOR_SHARE
        )
        posteriors = _multiply_rows(posteriors, joint @ membership / joint.sum(1, keepdims=True))
    return Cells(np.indices(shape).reshape(len(shape), -1), weights, posteriors)


def _multiply_rows(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return the Kronecker product of each row of `left` with the same row of `right`."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)
