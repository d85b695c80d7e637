"""The question types. Each is described by its class.

A class declares its keys in a survey file, the variables that it compiles to, how the form shows
it, and what the builder offers for it. To add a type, subclass `Question` and add the class to
`QuestionUnion`. Only a new kind of `widget` needs more: its markup in
templates/respondent/questions.html, and its reader in static/respondent/answers.js.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from survey.common.labels import match_label
from survey.errors import SurveyError
from survey.questionnaire.models import nonsubstantive_options
from survey.questionnaire.models.markdown_text import strip_markdown
from survey.questionnaire.models.validators import (
    MAX_OPTIONS_PER_QUESTION,
    NAME_PATTERN,
    UNIQUE_LABELS_VALIDATOR,
    BoundedFloat,
    Epsilon,
    FieldValidationError,
    Label,
    LanguageCode,
    LineText,
    PageText,
    ParagraphText,
    StrictModel,
    Translation,
    apply_translation,
    find_duplicate_label,
)
from survey.questionnaire.models.variables import (
    DECLINED_LABEL,
    NO_YES_LABELS,
    NOT_APPLICABLE_LABEL,
    Variable,
)

NUMERAL_PATTERN = re.compile(r"[+-]?[0-9]{1,9}(\.[0-9]+)?")
# A scale is shown as one row of points if no label exceeds this length.
MAX_POINT_LABEL_LENGTH = 3


def _normalize_answer_labels(raw_answers: Any) -> Any:
    """Return `raw_answers` as a list of labels.

    In `show_if = { smokes = true }` and `{ smokes = "Yes" }`, the value becomes `["Yes"]`.
    """
    values = raw_answers if isinstance(raw_answers, list | tuple) else [raw_answers]
    return [NO_YES_LABELS[value] if isinstance(value, bool) else value for value in values]


OptionLabels = Annotated[
    tuple[Label, ...], Field(max_length=MAX_OPTIONS_PER_QUESTION), UNIQUE_LABELS_VALIDATOR
]
NonEmptyAnswerLabels = Annotated[
    OptionLabels, Field(min_length=1), BeforeValidator(_normalize_answer_labels)
]
AnswerLabels = Annotated[OptionLabels, BeforeValidator(_normalize_answer_labels)]
OptionValues = Annotated[tuple[BoundedFloat, ...], Field(max_length=MAX_OPTIONS_PER_QUESTION)]


class QuestionTranslation(Translation):
    intro: PageText = ""
    text: ParagraphText = ""
    hint: ParagraphText = ""
    options: Annotated[
        tuple[LineText, ...], Field(max_length=MAX_OPTIONS_PER_QUESTION), UNIQUE_LABELS_VALIDATOR
    ] = ()
    low_label: LineText = ""
    high_label: LineText = ""


class OptionLayout(NamedTuple):
    """How the form arranges a question's options, which are given by index."""

    indices: Sequence[int]
    # A CSS class: "row", "points", "shuffled", or empty for a plain list.
    style: str = ""
    # These follow the others in a fixed order, even if the others are shuffled.
    trailing_indices: Sequence[int] = ()
    endpoint_labels: Sequence[str] = ()


class Question(StrictModel):
    """The base class of all question types."""

    # The type's display name in the builder, and in its grid editor. `grid_label` is empty if a
    # grid cannot have this type.
    type_label: ClassVar[str]
    grid_label: ClassVar[str] = ""
    widget: ClassVar[Literal["radio", "checkbox", "number"]] = "radio"
    # Whether its labels are No and Yes, which the form translates itself.
    has_yes_no_labels: ClassVar[bool] = False
    # The builder's initial values for a new question.
    initial_fields: ClassVar[Mapping[str, Any]] = {}
    # The keys of a typical question, which the builder's sample sizes assume until it is saved.
    example_fields: ClassVar[Mapping[str, Any]] = {}

    name: Annotated[str, Field(pattern=NAME_PATTERN)]
    type: str
    text: Annotated[ParagraphText, Field(min_length=1)]
    hint: ParagraphText = ""
    # Text shown above the question.
    intro: PageText = ""
    section: Annotated[str, Field(max_length=64)] = ""
    grid: Annotated[str, Field(max_length=64)] = ""
    # The eligible answers of an eligibility question, which is never sent. Any other answer ends
    # the survey.
    continue_if: AnswerLabels = ()
    epsilon: Epsilon | None = None
    optional: bool = False
    # A non-sensitive question: lightly randomized, outside the budget, with no privacy guarantee.
    background: bool = False
    # If False, the answer is only an input to a score or to a follow-up's condition.
    send: bool = True
    # Shown when every named question has one of the listed answers.
    show_if: dict[str, NonEmptyAnswerLabels] = {}
    translations: dict[LanguageCode, QuestionTranslation] = {}

    @property
    def labels(self) -> tuple[str, ...]:
        """The answer labels, which a follow-up's `show_if` can refer to."""
        return ()

    @property
    def nonresponse_options(self) -> tuple[str, ...]:
        declined = (DECLINED_LABEL,) if self.optional else ()
        return (*declined, NOT_APPLICABLE_LABEL) if self.show_if else declined

    def build_variables(self) -> list[Variable]:
        """Return the variables that this question compiles to, without indices or conditions."""
        return [self._base_variable]

    def arrange_options(self, translated_question: Self) -> OptionLayout:
        """Return the layout of the options, given the question in the respondent's language."""
        indices = range(len(self.labels))
        if not getattr(self, "shuffle", False):
            return OptionLayout(indices)
        exclusive_indices = self.list_answer_indices("exclusive")
        trailing_indices = [
            index
            for index, label in enumerate(self.labels)
            if index in exclusive_indices or nonsubstantive_options.is_catch_all_option(label)
        ]
        shuffled_indices = [index for index in indices if index not in trailing_indices]
        return OptionLayout(shuffled_indices, "shuffled", trailing_indices)

    def locate_answer(self, label_index: int) -> tuple[int, int]:
        """Return the (offset in `build_variables()`, option) that `label_index` selects."""
        return 0, label_index

    def get_answer_index(self, answer: str) -> int:
        """Return the index of `answer` in `labels`. Raise SurveyError if no label matches."""
        if not self.labels:
            raise SurveyError(f"“{self.name}” is a number, so it has no answer “{answer}” to name")
        if (index := match_label(self.labels, answer)) is None:
            label_list = ", ".join(self.labels)
            raise SurveyError(
                f"“{answer}” is not an answer to “{self.name}”, which has: {label_list}"
            )
        return index

    def list_answer_indices(self, field_name: str) -> list[int]:
        """Return the sorted indices of the answers in the field `continue_if` or `exclusive`."""
        return sorted(map(self.get_answer_index, getattr(self, field_name, ())))

    def resolve_defaults(self, previous_question: "Question | None" = None) -> Self:
        """Return the question with its inferred defaults set explicitly.

        A later release or a rewording could otherwise change them. If `previous_question` is given,
        infer them from its wording.
        """
        return self

    @property
    def _base_variable(self) -> Variable:
        return Variable(
            self.name,
            strip_markdown(self.text),
            self.labels,
            self.nonresponse_options,
            is_background=self.background,
            is_sent=self.send and not self.continue_if,
            eligible_indices=tuple(self.list_answer_indices("continue_if")),
            epsilon_override=self.epsilon,
        )

    @model_validator(mode="after")
    def _check_unsent_fields(self) -> Self:
        if not self.send and self.background:
            raise FieldValidationError(
                "A background question is always sent. Choose one of the two", "send"
            )
        if not self.send and self.epsilon:
            message = "A question that isn't sent has no ε of its own. Give it to the score"
            raise FieldValidationError(message, "epsilon")
        return self

    @model_validator(mode="after")
    def _check_answer_references(self) -> Self:
        for field in ("continue_if", "exclusive"):
            try:
                answer_indices = self.list_answer_indices(field)
            except SurveyError as error:
                raise FieldValidationError(str(error), field) from None
            if answer_indices and len(answer_indices) == len(self.labels):
                raise FieldValidationError("It names every answer. Leave at least one out", field)
        for field in ("optional", "background", "epsilon", "show_if"):
            if self.continue_if and getattr(self, field):
                message = "An eligibility question is asked of all and not sent: it can't have this"
                raise FieldValidationError(message, field)
        return self

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        if duplicate := find_duplicate_label(self.labels + self.nonresponse_options):
            raise FieldValidationError(
                f"“{duplicate}” is added for you, so take it off the list", "options"
            )
        option_count = len(getattr(self, "options", ()))
        for language, translation in self.translations.items():
            if translation.options and len(translation.options) != option_count:
                raise FieldValidationError(
                    f"The “{language}” translation has {len(translation.options)} options, "
                    f"but the question has {option_count}",
                    "translations",
                )
            if duplicate := find_duplicate_label(
                getattr(apply_translation(self, language), "options", ())
            ):
                raise FieldValidationError(
                    f"In “{language}”, two options would read “{duplicate}”", "translations"
                )
        return self


class YesNoQuestion(Question):
    type_label = grid_label = "Yes or no"
    has_yes_no_labels = True

    type: Literal["yes_no"]

    @property
    def labels(self) -> tuple[str, ...]:
        return NO_YES_LABELS

    def build_variables(self) -> list[Variable]:
        return [replace(self._base_variable, is_yes_no=True)]

    def arrange_options(self, translated_question: Self) -> OptionLayout:
        # People expect Yes first, though No is option 0.
        return OptionLayout((1, 0), "row")


class ChoiceQuestion(Question):
    type_label = grid_label = "One choice"
    example_fields = {"options": ["a", "b", "c", "d"]}

    type: Literal["choice"]
    options: Annotated[OptionLabels, Field(min_length=2)]
    # Whether each respondent sees the options in a random order. This has no effect on reports.
    shuffle: bool = False

    @property
    def labels(self) -> tuple[str, ...]:
        return self.options


class ScaleQuestion(Question):
    """An ordinal scale: the integers from `min` to `max`, or `options` numbered from `min`."""

    type_label = "Scale"
    grid_label = "A scale"
    initial_fields = {"min": 1, "max": 5}
    example_fields = initial_fields

    type: Literal["scale"]
    options: OptionLabels = ()
    min: Annotated[int, Field(ge=-10_000, le=10_000)] | None = None
    max: Annotated[int, Field(ge=-10_000, le=10_000)] | None = None
    low_label: LineText = ""
    high_label: LineText = ""
    # The numeric value of each option. Entries for the unscored options are optional.
    values: OptionValues = ()
    # The options with no numeric value. If None, `list_nonresponse_end_labels` infers them.
    unscored: OptionLabels | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        return self.options or tuple(
            str(point) for point in range(self._first_point, (self.max or 0) + 1)
        )

    def build_variables(self) -> list[Variable]:
        end_labels = self.low_label, self.high_label
        return [
            replace(
                self._base_variable,
                values=self._option_values,
                end_labels=end_labels,
                result_warning=self._scoring_warning,
            )
        ]

    def arrange_options(self, translated_question: Self) -> OptionLayout:
        labels = translated_question.labels
        point_indices = [
            index for index, value in enumerate(self._option_values) if value is not None
        ]
        meanings = {
            point_indices[0]: translated_question.low_label,
            point_indices[-1]: translated_question.high_label,
        }
        end_texts = [
            f"{labels[index]} = {text}" if text else "" for index, text in meanings.items()
        ]
        endpoint_labels = end_texts if any(end_texts) else []
        if any(len(labels[index]) > MAX_POINT_LABEL_LENGTH for index in point_indices):
            return OptionLayout(range(len(labels)), endpoint_labels=endpoint_labels)
        unscored_indices = [index for index in range(len(labels)) if index not in point_indices]
        return OptionLayout(point_indices, "points", unscored_indices, endpoint_labels)

    def resolve_defaults(self, previous_question: Question | None = None) -> Self:
        if self.unscored is not None:
            return self
        unscored_indices = (
            previous_question._unscored_indices
            if isinstance(previous_question, ScaleQuestion)
            else self._unscored_indices
        )
        unscored = tuple(
            label for index, label in enumerate(self.labels) if index in unscored_indices
        )
        return self.model_copy(update={"unscored": unscored})

    @property
    def _unscored_indices(self) -> set[int]:
        unscored_labels = (
            nonsubstantive_options.list_nonresponse_end_labels(self.options)
            if self.unscored is None
            else self.unscored
        )
        return set(map(self.get_answer_index, unscored_labels))

    @property
    def _option_values(self) -> tuple[float | None, ...]:
        """The numeric value of each option, or None for an unscored option."""
        labels, unscored_indices = self.labels, self._unscored_indices
        scored_indices = [index for index in range(len(labels)) if index not in unscored_indices]
        if len(self.values) == len(labels):
            scored_values = [self.values[index] for index in scored_indices]
        elif self.values:
            scored_values = list(self.values)
        elif all(NUMERAL_PATTERN.fullmatch(labels[index]) for index in scored_indices):
            scored_values = [float(labels[index]) for index in scored_indices]
        else:
            scored_values = [
                float(self._first_point + offset) for offset in range(len(scored_indices))
            ]
        values_by_index = dict(zip(scored_indices, scored_values, strict=False))
        return tuple(map(values_by_index.get, range(len(labels))))

    @property
    def _scoring_warning(self) -> str:
        """A warning if an apparent nonresponse option is scored, and otherwise an empty string."""
        nonresponse_labels = (
            () if self.values else nonsubstantive_options.list_nonresponse_end_labels(self.options)
        )
        scored_labels = [
            label
            for label in nonresponse_labels
            if self.get_answer_index(label) not in self._unscored_indices
        ]
        if not scored_labels:
            return ""
        return (
            f"The mean of “{self.name}” counts “{'” and “'.join(scored_labels)}” as a point on the "
            "scale. If it is none, edit the question and list it as unscored. The reports that you "
            "have will then give the corrected mean."
        )

    @property
    def _first_point(self) -> int:
        return 1 if self.min is None else self.min

    @model_validator(mode="after")
    def _check_points(self) -> Self:
        if self.max is not None and self.max <= self._first_point:
            raise FieldValidationError(
                f"It must be more than the lowest, which is {self._first_point}", "max"
            )
        point_count = len(self.labels)
        if not 2 <= point_count <= MAX_OPTIONS_PER_QUESTION or not (
            self.options or self.max is not None
        ):
            raise FieldValidationError(
                f"A scale needs 2 to {MAX_OPTIONS_PER_QUESTION} points: "
                "give options, or min and max",
                "options",
            )
        try:
            scored_count = point_count - len(self._unscored_indices)
        except SurveyError as error:
            raise FieldValidationError(str(error), "unscored") from None
        if len(self.values) not in (0, scored_count, point_count):
            raise FieldValidationError(
                f"Give {scored_count} numbers, one for each point, in order", "values"
            )
        distinct_count = len(set(self._option_values) - {None})
        if distinct_count < scored_count and not self.values:
            raise FieldValidationError("Two of these stand for the same number", "options")
        if distinct_count < 2:
            field = "unscored" if scored_count < 2 else "values"
            raise FieldValidationError(
                "At least two points must stand for different numbers", field
            )
        if (
            self.max is not None
            and not scored_count <= self.max - self._first_point + 1 <= point_count
        ):
            raise FieldValidationError(
                f"{scored_count} points don't run from {self._first_point} to {self.max}", "max"
            )
        return self


class CheckboxesQuestion(Question):
    """A multi-select question. Each checkbox is a yes/no item, and `epsilon` is per checkbox."""

    type_label = "Tick all that apply"
    widget = "checkbox"
    example_fields = {"options": ["a"]}

    type: Literal["checkboxes"]
    options: Annotated[OptionLabels, Field(min_length=1)]
    # The checkboxes that clear all others when selected, such as “None of these”.
    exclusive: AnswerLabels = ()
    shuffle: bool = False

    @property
    def labels(self) -> tuple[str, ...]:
        return self.options

    def build_variables(self) -> list[Variable]:
        template = replace(self._base_variable, answer_labels=NO_YES_LABELS, is_yes_no=True)
        exclusive_indices = self.list_answer_indices("exclusive")
        return [
            replace(
                template,
                name=f"{self.name}.{index + 1}",
                checkbox_label=label,
                is_exclusive=index in exclusive_indices,
            )
            for index, label in enumerate(self.options)
        ]

    def locate_answer(self, label_index: int) -> tuple[int, int]:
        return label_index, NO_YES_LABELS.index("Yes")


class NumberQuestion(Question):
    type_label = "Number"
    widget = "number"
    example_fields = {"min": 0, "max": 1}

    type: Literal["number"]
    min: BoundedFloat
    max: BoundedFloat

    def build_variables(self) -> list[Variable]:
        return [self._base_variable.with_rounding_grid(self.min, self.max)]

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.max <= self.min:
            raise FieldValidationError(
                f"It must be more than the lowest, which is {self.min:.15g}", "max"
            )
        return self


def normalize_question_type(raw_type: Any) -> Any:
    """Return `raw_type` in snake case, so that "Yes/No" is "yes_no". Non-strings are unchanged."""
    return (
        re.sub(r"[ /-]", "_", raw_type.strip().lower()) if isinstance(raw_type, str) else raw_type
    )


def _normalize_type_field(question_data: Any) -> Any:
    if isinstance(question_data, dict) and "type" in question_data:
        return question_data | {"type": normalize_question_type(question_data["type"])}
    return question_data


QuestionUnion = YesNoQuestion | ChoiceQuestion | ScaleQuestion | CheckboxesQuestion | NumberQuestion
AnyQuestion = Annotated[
    QuestionUnion, Field(discriminator="type"), BeforeValidator(_normalize_type_field)
]
QUESTION_TYPES: dict[str, type[Question]] = {
    get_args(model.model_fields["type"].annotation)[0]: model for model in get_args(QuestionUnion)
}


def list_types_with_field(field_name: str) -> list[str]:
    """Return the question types that have the key `field_name`.

    >>> list_types_with_field("min")
    ['scale', 'number']
    """
    return [name for name, model in QUESTION_TYPES.items() if field_name in model.model_fields]
