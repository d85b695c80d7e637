"""Estimate protected variables from a trustee's counts.

Within a stratum every report has the same audience and background options, so it has the same
weight in any `Group`. The weighted sums that reports would give are therefore sums over strata,
and the dummies add one more term to their variance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from survey.analysis.intervals.score_intervals import (
    WeightedMoments,
    build_weighted_moments,
    compute_characteristic_weights,
    compute_weight_powers,
)
from survey.analysis.weighting.weighted_sums import Group
from survey.common.array_types import ByteArray, FloatArray
from survey.errors import SurveyError
from survey.questionnaire.instrument.instrument import Instrument
from survey.questionnaire.instrument.report_encoding import split_packed_reports
from survey.questionnaire.instrument.strata import Stratum
from survey.questionnaire.models.survey import NO_AUDIENCE_LABEL
from survey.questionnaire.models.variables import Variable


class NotStratifiedError(SurveyError):
    """Raised if a result needs a background question that a count was not split by."""


@dataclass(frozen=True, eq=False)
class StrataTable:
    """The counted strata as arrays, with a row for each stratum."""

    instrument: Instrument
    strata: Sequence[Stratum]

    @cached_property
    def audiences(self) -> np.typing.NDArray[np.str_]:
        return np.array([s.audience or NO_AUDIENCE_LABEL for s in self.strata], dtype=np.str_)

    @cached_property
    def background_reports(self) -> ByteArray:
        packed = bytes.fromhex("".join(stratum.background_report for stratum in self.strata))
        return split_packed_reports(self.instrument, packed)

    @cached_property
    def report_counts(self) -> FloatArray:
        return np.array([stratum.opened_count for stratum in self.strata], dtype=np.float64)

    @cached_property
    def debiased_totals(self) -> list[FloatArray]:
        """For each counted item, the unbiased number of people with each option (columns)."""
        return [
            noise.debias_counts(
                np.reshape([s.option_counts[index] for s in self.strata], (-1, noise.option_count)),
                self.report_counts - [s.unreadable_counts[index] for s in self.strata],
            )
            for index, noise in enumerate(self.instrument.noise_model.counted_items)
        ]

    def select_strata(self, group: Group) -> np.typing.NDArray[np.bool_]:
        """Return a mask of the strata in the group's audiences that hold any report."""
        group = group.counted_group or group
        return np.isin(self.audiences, list(group.audience_weights)) & (self.report_counts > 0)

    def require_stratifiers(self, group: Group, item_indices: Sequence[int]) -> None:
        """Raise NotStratifiedError unless the group's strata are split by all of these items."""
        for index in np.flatnonzero(self.select_strata(group)).tolist():
            stratum = self.strata[index]
            if missing_indices := set(item_indices).difference(stratum.item_indices):
                name = self.instrument.variables[min(missing_indices)].name
                scope = f" for “{stratum.audience}”" if stratum.audience else ""
                raise NotStratifiedError(
                    f"The trustee's count{scope} was not split by “{name}”, so protected answers "
                    "can't be grouped, filtered or weighted by it. A report is counted only once, "
                    "so a later count can't add it. Remove any saved filter or weight that uses "
                    "it, or filter to audiences whose count has it."
                )

    def compute_weights(self, group: Group) -> FloatArray:
        """Return the weight in `group` of each stratum's reports."""
        group = group.counted_group or group
        self.require_stratifiers(group, list(group.item_factors))
        is_selected = self.select_strata(group)
        weights = np.zeros(len(self.strata))
        for audience in np.unique(self.audiences[is_selected]).tolist():
            rows = is_selected & (self.audiences == audience)
            weights[rows] = group.compute_report_weights(
                self.instrument, audience, self.background_reports[rows]
            )
        return weights


@dataclass(frozen=True, eq=False)
class CountedSums:
    """The weighted sums of one group's strata."""

    table: StrataTable
    group: Group

    @cached_property
    def report_count(self) -> int:
        return int(self.table.report_counts[self.table.select_strata(self.group)].sum())

    @property
    def total_weight(self) -> float:
        return float(self._weights @ self.table.report_counts)

    def compute_moments(self, variable: Variable) -> tuple[WeightedMoments, FloatArray]:
        """Return the moments of the item that counts `variable`, and its membership matrix.

        The moments have a category for each path. The matrix maps those to the variable's options.
        """
        noise_model = self.table.instrument.noise_model
        item_index = noise_model.counted_item_indices[variable.index]
        noise = noise_model.counted_items[item_index]
        weight_powers = compute_weight_powers(self._weights)
        moments = build_weighted_moments(
            weight_powers[:3] @ self.table.debiased_totals[item_index],
            compute_characteristic_weights(weight_powers @ self.table.report_counts),
            noise.compute_score_noise_variance,
            1 / noise.signal,
        )
        compute_cumulants = partial(noise.compute_dummy_cumulants, self._weights)
        membership = noise.build_membership_matrix(variable.index, len(variable.labels))
        return replace(moments, compute_dummy_cumulants=compute_cumulants), membership

    @cached_property
    def _weights(self) -> FloatArray:
        return self.table.compute_weights(self.group)
