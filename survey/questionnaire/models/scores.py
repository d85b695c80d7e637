"""Scores: sums that the browser computes from true answers, and then randomizes as one item."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, ClassVar, NamedTuple, Self

from pydantic import Field, model_validator

from survey.errors import SurveyError
from survey.questionnaire.models.markdown_text import strip_markdown
from survey.questionnaire.models.questions import Question
from survey.questionnaire.models.validators import (
    MAX_ITEMS,
    NAME_PATTERN,
    UNIQUE_LABELS_VALIDATOR,
    BoundedFloat,
    Epsilon,
    FieldValidationError,
    LanguageCode,
    ParagraphText,
    StrictModel,
    Translation,
)
from survey.questionnaire.models.variables import (
    DECLINED_LABEL,
    NO_YES_LABELS,
    NOT_APPLICABLE_LABEL,
    ScorePart,
    Variable,
)

MAX_THRESHOLDS = 19
SCORE_TERM_PATTERN = re.compile(r"(\w+)\s*(?:\.([0-9]{1,4})|\[\s*(.+?)\s*\])?", re.DOTALL)


class ScoreTerm(NamedTuple):
    """An entry of `sum`: a whole question, one checkbox by number, or one answer by label."""

    question_name: str
    checkbox_number: int | None = None
    answer_label: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `text` in the form `name`, `name.2` or `name[Option]`."""
        if not (match := SCORE_TERM_PATTERN.fullmatch(text)):
            raise SurveyError(f"Write “{text}” as name, name.2 for a box, or name[Option]")
        return cls(match[1], int(match[2]) if match[2] else None, match[3])

    def __str__(self) -> str:
        if self.answer_label is not None:
            return f"{self.question_name}[{self.answer_label}]"
        return (
            self.question_name
            if self.checkbox_number is None
            else f"{self.question_name}.{self.checkbox_number}"
        )


class ScoreTranslation(Translation):
    text: ParagraphText = ""


class Score(StrictModel):
    """A sum of answers, reported as a total, as yes/no (`at_least`), or as one of `bands`."""

    type_label: ClassVar[str] = "Score"

    name: Annotated[str, Field(pattern=NAME_PATTERN)]
    text: Annotated[ParagraphText, Field(min_length=1)]
    sum: Annotated[
        tuple[Annotated[str, Field(max_length=400)], ...],
        Field(min_length=1, max_length=MAX_ITEMS),
        UNIQUE_LABELS_VALIDATOR,
    ]
    at_least: BoundedFloat | None = None
    bands: Annotated[tuple[BoundedFloat, ...], Field(max_length=MAX_THRESHOLDS)] = ()
    epsilon: Epsilon | None = None
    translations: dict[LanguageCode, ScoreTranslation] = {}

    @property
    def terms(self) -> list[ScoreTerm]:
        return [ScoreTerm.parse(text) for text in self.sum]

    @property
    def question_names(self) -> list[str]:
        """The names of the questions in `sum`, without duplicates."""
        return list(dict.fromkeys(term.question_name for term in self.terms))

    @property
    def formula(self) -> str:
        total = " + ".join(self.sum)
        if self.at_least is not None:
            return f"Yes if {total} is at least {self.at_least:.10g}"
        band_starts = ", ".join(f"{threshold:.10g}" for threshold in self.bands)
        return f"{total}, in bands that start at {band_starts}" if band_starts else total

    @property
    def symbolic_formula(self) -> str:
        """The formula without English words. It omits the bands, which their labels describe."""
        total = " + ".join(self.sum)
        return total if self.at_least is None else f"{total} ≥ {self.at_least:.10g}"

    def build_variable(
        self,
        questions_by_name: Mapping[str, Question],
        variables_by_question: Mapping[str, Sequence[Variable]],
    ) -> Variable:
        """Compile this score into a variable.

        Raise SurveyError if a term is invalid or counts an answer twice, if the total is constant,
        or if a threshold is outside the total's range.
        """
        counted_options: dict[str, list[int | None]] = defaultdict(list)
        part_variables: dict[str, Variable] = {}
        for term in self.terms:
            if term.question_name not in questions_by_name:
                raise SurveyError(f"There is no question “{term.question_name}” to add")
            for variable, option in _resolve_term(
                term,
                questions_by_name[term.question_name],
                variables_by_question[term.question_name],
            ):
                if option in counted_options[variable.name]:
                    raise SurveyError(f"“{term}” counts an answer that is already counted")
                counted_options[variable.name].append(option)
                part_variables[variable.name] = variable
        parts = tuple(
            _build_part(variable, counted_options[name])
            for name, variable in part_variables.items()
        )
        low, high = _compute_total_range(parts, list(part_variables.values()))
        unknown_reason = _describe_unknown_reason(list(part_variables.values()))
        thresholds = self.bands if self.at_least is None else (self.at_least,)
        if low == high or not all(low < threshold <= high for threshold in thresholds):
            raise SurveyError(
                f"These parts add up to between {low:.10g} and {high:.10g}, so "
                + (
                    "one side of a threshold would be empty"
                    if thresholds
                    else "the total can't vary"
                )
            )
        nonresponse_options = (DECLINED_LABEL,) if unknown_reason else ()
        base_variable = Variable(
            self.name,
            strip_markdown(self.text),
            NO_YES_LABELS,
            nonresponse_options,
            epsilon_override=self.epsilon,
        )
        score = replace(
            base_variable, parts=parts, thresholds=thresholds, unknown_reason=unknown_reason
        )
        if self.at_least is not None:
            return replace(score, is_yes_no=True)
        return (
            replace(score, answer_labels=format_band_labels(thresholds))
            if thresholds
            else score.with_rounding_grid(low, high)
        )

    @model_validator(mode="after")
    def _check_thresholds(self) -> Self:
        if self.bands and self.at_least is not None:
            raise FieldValidationError("Give at_least or bands, and not both", "bands")
        if any(low >= high for low, high in pairwise(self.bands)):
            raise FieldValidationError("List where each band starts, in rising order", "bands")
        return self


def format_band_labels(
    thresholds: Sequence[float],
    first_template: str = "Under {high}",
    middle_template: str = "{low} to under {high}",
    last_template: str = "{low} or more",
) -> tuple[str, ...]:
    """Return a label for each of the bands that `thresholds` delimit.

    >>> format_band_labels([5, 10])
    ('Under 5', '5 to under 10', '10 or more')
    """
    bounds = [f"{threshold:.10g}" for threshold in thresholds]
    middle_labels = (middle_template.format(low=low, high=high) for low, high in pairwise(bounds))
    return (
        first_template.format(high=bounds[0]),
        *middle_labels,
        last_template.format(low=bounds[-1]),
    )


def describe_threshold(score: Variable) -> str:
    """Return what a Yes on an `at_least` score means, as the object of the verb "reported"."""
    (threshold,) = score.thresholds
    if not all(part.points and set(part.points) <= {0, 1, None} for part in score.parts):
        return f"a total of at least {threshold:.10g}"
    if len(score.parts) == 1:
        return "this"
    minimum_count = math.ceil(threshold)
    if minimum_count == len(score.parts):
        return "all of these"
    return f"at least {'one' if minimum_count == 1 else minimum_count} of these"


def _describe_unknown_reason(part_variables: Sequence[Variable]) -> str:
    """Return why a score of `part_variables` can be unknown, or "" if it is always known."""
    reasons = []
    if any(DECLINED_LABEL in variable.nonresponse_options for variable in part_variables):
        reasons.append("skipped a part")
    if any(None in variable.values for variable in part_variables):
        reasons.append("gave an answer such as “Don't know”")
    return " or ".join(reasons)


def _resolve_term(
    term: ScoreTerm, question: Question, variables: Sequence[Variable]
) -> list[tuple[Variable, int | None]]:
    """Return the (variable, option) pairs that `term` adds to a score.

    The option counts as 1. If it is None, the variable's numeric value is added instead.
    """
    first_variable = variables[0]
    yes_index = NO_YES_LABELS.index("Yes")
    if term.answer_label is not None:
        variable_offset, option = question.locate_answer(
            question.get_answer_index(term.answer_label)
        )
        return [(variables[variable_offset], option)]
    if term.checkbox_number is not None:
        if not (first_variable.checkbox_label and 1 <= term.checkbox_number <= len(variables)):
            raise SurveyError(f"“{question.name}” has no box {term.checkbox_number}")
        return [(variables[term.checkbox_number - 1], yes_index)]
    if not (first_variable.is_yes_no or first_variable.values):
        example = ScoreTerm(question.name, answer_label=question.labels[0])
        raise SurveyError(f"“{term}” has no value to add. Name an option, as in {example}")
    return [
        (variable, yes_index if variable.is_yes_no else None)
        for variable in variables
        if not variable.is_exclusive
    ]


def _build_part(variable: Variable, counted_options: Sequence[int | None]) -> ScorePart:
    """Return the contribution of `variable`, given its `counted_options` from `_resolve_term`."""
    if variable.is_rounded:
        return ScorePart(variable.index, *variable.bounds, None)
    points: list[float | None] = []
    for option, value in enumerate(variable.values or [0.0] * len(variable.answer_labels)):
        indicator = float(option in counted_options)
        if value is None:
            # An unscored answer makes the part unknown, unless a term counts that answer
            # explicitly.
            points.append(indicator or None)
        else:
            points.append(indicator + (value if None in counted_options else 0))
    known_points = [value for value in points if value is not None]
    points += [None if label == DECLINED_LABEL else 0.0 for label in variable.nonresponse_options]
    return ScorePart(variable.index, min(known_points), max(known_points), tuple(points))


def describe_score_calculation(score: Variable, variables: Sequence[Variable]) -> str:
    """Return the point values and range of `score`, so that a reader can check its threshold.

    Return "" if the score only counts selected answers.
    """
    part_variables = [variables[part.index] for part in score.parts]
    numeric_variables = [
        variable
        for part, variable in zip(score.parts, part_variables, strict=True)
        if variable.is_rounded
        or (variable.values and (part.points or ())[: len(variable.values)] == variable.values)
    ]
    if not numeric_variables:
        return ""
    legends = dict.fromkeys(
        f"Points: {variable.value_legend}. "
        for variable in numeric_variables
        if variable.value_legend
    )
    return "{}Totals run from {:.10g} to {:.10g}.".format(
        "".join(legends), *_compute_total_range(score.parts, part_variables)
    )


def _compute_total_range(
    parts: Sequence[ScorePart], part_variables: Sequence[Variable]
) -> tuple[float, float]:
    """Return the minimum and maximum total of `parts`."""
    # A part hidden by skip logic counts as 0, which may be outside the part's own range.
    ranges = [
        (part.low, part.high, 0.0)
        if NOT_APPLICABLE_LABEL in variable.nonresponse_options
        else (part.low, part.high)
        for part, variable in zip(parts, part_variables, strict=True)
    ]
    return round(sum(map(min, ranges)), 9), round(sum(map(max, ranges)), 9)
