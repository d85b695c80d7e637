"""Define the estimands of each variable: the shares and means that the results contain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from survey.analysis.estimation.result_columns import BASE_ANSWERED, BASE_EVERYONE
from survey.common.array_types import FloatArray
from survey.questionnaire.instrument.instrument import Instrument
from survey.questionnaire.models.variables import NO_YES_LABELS, Variable


@dataclass(frozen=True)
class ShareEstimand:
    """The shares of all respondents for some options of one item. These have exact intervals."""

    kind: ClassVar[str] = "share"
    base: ClassVar[str] = BASE_EVERYONE
    bounds: ClassVar[tuple[float, float]] = (0.0, 1.0)

    variable: Variable
    labels: tuple[str, ...]
    option_indices: list[int]

    def evaluate(self, shares: FloatArray) -> FloatArray:
        """Return the entries of `shares`, which has one per option, at `option_indices`."""
        return shares[self.option_indices]

    def to_ratio(self) -> "RatioEstimand":
        """Return the equivalent ratio, for samples in which no exact interval applies."""
        identity = np.eye(len(self.variable.labels))
        numerator = identity[self.option_indices]
        denominator = identity.sum(0)
        return RatioEstimand(
            self.variable, self.labels, self.kind, self.base, numerator, denominator, self.bounds
        )


@dataclass(frozen=True, eq=False)
class RatioEstimand:
    """A mean, or shares of those who answered: each row of `numerator` over `denominator`."""

    variable: Variable
    labels: tuple[str, ...]
    kind: str
    base: str
    numerator: FloatArray
    denominator: FloatArray
    bounds: tuple[float, float]

    def evaluate(self, shares: FloatArray) -> FloatArray:
        """Return the ratios at the option `shares`, or NaN if the denominator is about zero."""
        base_share = shares @ self.denominator
        return self.numerator @ shares / (base_share if base_share > 1e-12 else np.nan)


def list_estimands(instrument: Instrument) -> list[ShareEstimand | RatioEstimand]:
    """Return the estimands of every reported question and score, in the order of result rows."""
    estimands = []
    for variables in instrument.reported.values():
        estimands += sorted(_generate_source_estimands(variables), key=_get_sort_key)
    return estimands


def evaluate_estimands(instrument: Instrument, shares: FloatArray) -> FloatArray:
    """Return every estimand's value at `shares` of all options, in the order of result rows."""
    return np.concatenate(
        [
            estimand.evaluate(shares[instrument.get_option_slice(estimand.variable.index)])
            for estimand in list_estimands(instrument)
        ]
    )


def get_primary_base(variable: Variable) -> str:
    """Return the base of the shares that results show first for `variable`."""
    return (
        BASE_ANSWERED
        if variable.nonresponse_options and not variable.has_unknown_category
        else BASE_EVERYONE
    )


def _get_sort_key(estimand: ShareEstimand | RatioEstimand) -> tuple[bool, bool]:
    return estimand.kind == "mean", estimand.base == BASE_ANSWERED


def _generate_source_estimands(
    variables: Sequence[Variable],
) -> Iterator[ShareEstimand | RatioEstimand]:
    """Yield the estimands of one question or score, which consists of `variables`."""
    first_variable = variables[0]
    answer_count = len(first_variable.answer_labels)
    identity = np.eye(len(first_variable.labels))
    for variable in () if first_variable.is_rounded else variables:
        labels = (variable.checkbox_label,) if variable.checkbox_label else variable.answer_labels
        option_indices = (
            [NO_YES_LABELS.index("Yes")] if variable.checkbox_label else list(range(answer_count))
        )
        yield ShareEstimand(variable, labels, option_indices)
        if get_primary_base(first_variable) == BASE_ANSWERED:
            answered_mask = identity[:answer_count].sum(0)
            yield RatioEstimand(
                variable,
                labels,
                "share",
                BASE_ANSWERED,
                identity[option_indices],
                answered_mask,
                (0.0, 1.0),
            )
    if first_variable.nonresponse_options:
        # Every checkbox has the nonresponse options. Using only the first keeps the interval exact.
        yield ShareEstimand(
            first_variable,
            first_variable.nonresponse_options,
            list(range(answer_count, len(identity))),
        )
    if first_variable.values:
        value_indicators = identity[list(first_variable.values_by_option)]
        numerator = np.array([list(first_variable.values_by_option.values())]) @ value_indicators
        base = BASE_EVERYONE if len(value_indicators) == len(identity) else BASE_ANSWERED
        yield RatioEstimand(
            first_variable,
            ("",),
            "mean",
            base,
            numerator,
            value_indicators.sum(0),
            first_variable.bounds,
        )
