"""Variables, the quantities that are estimated. Analysis uses these, never the question types.

questions (what a respondent sees)  →  variables  →  items (what is randomized)
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from survey.privacy.items import (
    DEFAULT_BACKGROUND_MATCH_ODDS,
    DEFAULT_BACKGROUND_NUMBER_EPSILON,
    MAX_EPSILON,
    Item,
    optimize_subset_size,
)
from survey.privacy.stochastic_rounding import optimize_rounding_grid

NO_YES_LABELS = ("No", "Yes")
DECLINED_LABEL = "Prefer not to say"
NOT_APPLICABLE_LABEL = "Does not apply"
# The display label of a score's DECLINED_LABEL option. The fingerprint and the files keep
# DECLINED_LABEL.
UNKNOWN_SCORE_LABEL = "Unknown"
MAX_VALUES_LISTED = 11

# A variable is asked if every inner tuple has a (variable index, option) that is a true answer.
SkipLogicConditions = tuple[tuple[tuple[int, int], ...], ...]


@dataclass(frozen=True)
class ScorePart:
    """One variable's contribution to a score. If unknown, it is between `low` and `high`."""

    index: int
    low: float
    high: float
    # The points for each option, including nonresponse options, with None for unknown. The field is
    # None for a number, which contributes its own value.
    points: tuple[float | None, ...] | None


@dataclass(frozen=True)
class Variable:
    """The options and metadata of one question, checkbox or score."""

    # The question or score name. A checkbox appends its one-based number: `drugs.2`.
    name: str
    text: str
    answer_labels: tuple[str, ...]
    # These are the last options of the item, and are randomized like the others.
    nonresponse_options: tuple[str, ...] = ()
    # The numeric value of each answer, or None if unscored. Empty if the variable has no mean.
    values: tuple[float | None, ...] = ()
    end_labels: tuple[str, str] = ("", "")
    checkbox_label: str = ""
    # Whether it is a checkbox that cannot be selected together with any other.
    is_exclusive: bool = False
    is_yes_no: bool = False
    # Whether it is a number, stochastically rounded to a grid. A single grid point is then not a
    # meaningful category.
    is_rounded: bool = False
    is_background: bool = False
    is_sent: bool = True
    # For an eligibility question, the indices of the answers that let a respondent take part.
    eligible_indices: tuple[int, ...] = ()
    epsilon_override: float | None = None
    # A warning to show with the variable's results.
    result_warning: str = ""
    # The item index. Unsent variables are numbered after the last item.
    index: int = -1
    conditions: SkipLogicConditions = ()
    # Only a score has parts. Its option is the number of thresholds that their total meets.
    parts: tuple[ScorePart, ...] = ()
    thresholds: tuple[float, ...] = ()
    # Why a score can be unknown, as a verb phrase: "skipped a part". Empty if it is always known.
    unknown_reason: str = ""

    @property
    def source_name(self) -> str:
        """The name of the question or score that this variable is compiled from."""
        return self.name.partition(".")[0]

    @property
    def title(self) -> str:
        return f"{self.text} — {self.checkbox_label}" if self.checkbox_label else self.text

    @property
    def labels(self) -> tuple[str, ...]:
        """The answer labels, followed by the nonresponse options."""
        return self.answer_labels + self.nonresponse_options

    @property
    def values_by_option(self) -> dict[int, float]:
        return {option: value for option, value in enumerate(self.values) if value is not None}

    @property
    def bounds(self) -> tuple[float, float]:
        return min(self.values_by_option.values()), max(self.values_by_option.values())

    @property
    def parent_indices(self) -> set[int]:
        return {index for alternatives in self.conditions for index, _ in alternatives}

    @property
    def option_meanings(self) -> tuple[str, ...]:
        """For each option, the endpoint label that the form shows beside it, or an empty string."""
        scored_indices = list(self.values_by_option)
        meanings = [""] * len(self.labels)
        if scored_indices:
            meanings[scored_indices[0]], meanings[scored_indices[-1]] = self.end_labels
        return tuple(meanings)

    @property
    def labels_with_meanings(self) -> tuple[str, ...]:
        pairs = zip(self.labels, self.option_meanings, strict=True)
        return tuple(f"{label} ({meaning})" if meaning else label for label, meaning in pairs)

    @property
    def has_unknown_category(self) -> bool:
        """Whether this is a threshold or banded score that can be unknown.

        Whether such a score is known depends on its value: one Yes determines "any of these", but
        No requires every part. Excluding unknown scores would bias every share, so analysis must
        keep them in the denominator.
        """
        return bool(self.thresholds and self.nonresponse_options)

    def is_unknown_option(self, label: str) -> bool:
        """Return whether `label` is the option that a score takes when it is unknown."""
        return bool(self.parts) and label == DECLINED_LABEL

    def get_display_label(self, label: str) -> str:
        """Return the text that result pages show for the option `label`."""
        if self.is_unknown_option(label):
            return UNKNOWN_SCORE_LABEL
        meaning = self.get_meaning(label)
        return f"{label} ({meaning})" if meaning else label

    def get_meaning(self, label: str) -> str:
        """Return the `meaning` column of results and codebooks for the option `label`."""
        if self.is_unknown_option(label):
            return f"{UNKNOWN_SCORE_LABEL}: the respondent {self.unknown_reason}"
        return self._meanings_by_label.get(label, "")

    @cached_property
    def _meanings_by_label(self) -> dict[str, str]:
        return dict(zip(self.labels, self.option_meanings, strict=True))

    @property
    def value_legend(self) -> str:
        """A legend that maps each numeric value to its label.

        >>> Variable("q", "?", ("Low", "High", "Unsure"), values=(2, 1, None)).value_legend
        '2 = Low; 1 = High; not counted: Unsure'
        """
        if self.is_rounded or not self.values:
            return (
                "A total from {:.10g} to {:.10g}".format(*self.bounds)
                if self.is_rounded and self.parts
                else ""
            )
        entries = []
        for option, value in self.values_by_option.items():
            value_text = f"{value:.10g}"
            label = self.answer_labels[option]
            if (
                description := self.option_meanings[option]
                if label == value_text
                else self.labels_with_meanings[option]
            ):
                entries.append(f"{value_text} = {description}")
        if len(entries) > MAX_VALUES_LISTED:
            entries[1:-1] = ["…"]
        if unscored_labels := [
            label
            for index, label in enumerate(self.answer_labels)
            if index not in self.values_by_option
        ]:
            entries.append(f"not counted: {', '.join(unscored_labels)}")
        return "; ".join(entries)

    def build_item(self, default_epsilon: float, budget: float) -> Item:
        """Return the item that randomizes this variable.

        A protected item's ε is `epsilon_override` or `default_epsilon`, capped at `budget`. A
        background item is outside the budget, and has its own defaults.
        """
        nonresponse_count, option_count = len(self.nonresponse_options), len(self.labels)
        if not self.is_background:
            epsilon = min(self.epsilon_override or default_epsilon, budget)
        elif self.is_rounded:
            epsilon = self.epsilon_override or DEFAULT_BACKGROUND_NUMBER_EPSILON
        else:
            epsilon = self.epsilon_override or min(
                math.log(DEFAULT_BACKGROUND_MATCH_ODDS * (option_count - 1)), MAX_EPSILON
            )
        if self.is_rounded:
            point_count, subset_size = optimize_rounding_grid(epsilon, nonresponse_count)
            return Item(
                self.name, point_count + nonresponse_count, subset_size, epsilon, self.is_background
            )
        return Item(
            self.name,
            option_count,
            optimize_subset_size(option_count, epsilon),
            epsilon,
            self.is_background,
        )

    def with_rounding_grid(self, low: float, high: float, point_count: int = 2) -> Self:
        """Return a copy that is rounded to `point_count` evenly spaced values from `low` to `high`.

        The endpoints are exact, because the form validates input against them.
        """
        interval_count = point_count - 1
        grid = (
            low,
            *(
                (low * (interval_count - index) + high * index) / interval_count
                for index in range(1, interval_count)
            ),
            high,
        )
        answer_labels = tuple(f"{float(f'{value:.10g}'):.15g}" for value in grid)
        return replace(self, answer_labels=answer_labels, values=grid, is_rounded=True)


def describe_scale_values(*variables: Variable) -> list[str]:
    """Return a table note with the value legend of each of `variables` that has endpoint labels."""
    return [
        f"In “{variable.name}”, {variable.value_legend}."
        for variable in variables
        if any(variable.end_labels)
    ]
