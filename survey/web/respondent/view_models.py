"""View models for the form template: pages, question fields and option inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from survey.questionnaire.models import layout, nonsubstantive_options
from survey.questionnaire.models.layout import Grid
from survey.questionnaire.models.markdown_text import strip_markdown
from survey.questionnaire.models.questions import (
    Question,
)
from survey.questionnaire.models.scores import Score, format_band_labels
from survey.questionnaire.models.survey import Survey
from survey.questionnaire.models.variables import DECLINED_LABEL, Variable
from survey.web.respondent.i18n import format_decimal, gettext

# The limit on a grid table's header width: the longest word's length times the column count.
MAX_TABLE_HEADER_CHARACTERS = 64


class OptionInput(NamedTuple):
    """One radio button or checkbox."""

    value: int | str
    label: str
    input_type: str
    # Selecting it clears the question's other inputs.
    is_exclusive: bool = False


@dataclass(frozen=True)
class QuestionField:
    """A translated question with its inputs and their layout."""

    question: Question
    choices: list[OptionInput]
    layout: str
    # Rendered last, and never shuffled.
    trailing_choices: list[OptionInput]
    endpoint_labels: Sequence[str]

    @property
    def fits_in_table(self) -> bool:
        labels = [choice.label for choice in (*self.choices, *self.trailing_choices)]
        max_word_length = max(len(word) for label in labels for word in label.split())
        return max_word_length * len(labels) <= MAX_TABLE_HEADER_CHARACTERS or (
            self.layout == "points" and len(labels) <= 12
        )


class FormPage(NamedTuple):
    """One page of the form. Each field group is a grid with its statements, or one question."""

    title: str
    text: str
    is_eligibility_page: bool
    field_groups: list[tuple[Grid | None, list[QuestionField]]]


def build_form_pages(survey: Survey, translated_survey: Survey) -> list[FormPage]:
    """Return the nonempty pages of `survey`, with the text of `translated_survey`."""
    fields = {
        question.name: _build_question_field(question, translated_question)
        for question, translated_question in zip(
            survey.questions, translated_survey.questions, strict=True
        )
    }

    def build_page(
        title: str, text: str, questions: Sequence[Question], *, is_eligibility_page: bool = False
    ) -> FormPage:
        groups = layout.group_questions_by_grid(questions, translated_survey.grids)
        return FormPage(
            title,
            text,
            is_eligibility_page,
            [
                (grid, [fields[question.name] for question in group_questions])
                for grid, group_questions in groups
            ],
        )

    eligibility_questions = list(takewhile(lambda question: question.continue_if, survey.questions))
    main_questions = survey.questions[len(eligibility_questions) :]
    questions_by_section: dict[str, list[Question]] = {
        name: [] for name in ("", *(section.name for section in translated_survey.sections))
    }
    for question, name in zip(
        main_questions, layout.resolve_section_names(main_questions), strict=True
    ):
        questions_by_section[name].append(question)
    pages = [
        build_page("", "", eligibility_questions, is_eligibility_page=True),
        build_page("", "", questions_by_section[""]),
    ]
    pages += [
        build_page(section.title, section.text, questions_by_section[section.name])
        for section in translated_survey.sections
    ]
    return [page for page in pages if page.field_groups or page.text]


def _build_question_field(question: Question, translated_question: Question) -> QuestionField:
    input_type = "radio" if question.widget == "radio" else "checkbox"
    labels = _translate_no_yes() if question.has_yes_no_labels else translated_question.labels
    exclusive_indices = question.list_answer_indices("exclusive")
    option_layout = question.arrange_options(translated_question)
    choices, trailing_choices = (
        [
            OptionInput(index, labels[index], input_type, index in exclusive_indices)
            for index in indices
        ]
        for indices in (option_layout.indices, option_layout.trailing_indices)
    )
    if question.widget == "checkbox" and not (
        exclusive_indices or any(map(nonsubstantive_options.is_none_option, question.labels))
    ):
        label = gettext("None of these")
        trailing_choices.append(OptionInput("none", label, input_type, is_exclusive=True))
    if question.optional:
        label = gettext("Prefer not to say")
        trailing_choices.append(OptionInput("declined", label, input_type, is_exclusive=True))
    return QuestionField(
        translated_question,
        choices,
        option_layout.style,
        trailing_choices,
        option_layout.endpoint_labels,
    )


def build_item_labels(variable: Variable, translated_source: Question | Score) -> dict[str, Any]:
    """Return the text and option labels of `variable` in the respondent's language.

    `translated_source` is the variable's question or score in that language.
    """
    text = strip_markdown(translated_source.text)
    source_labels = getattr(translated_source, "labels", ())
    if variable.checkbox_label:
        text += f" {source_labels[int(variable.name.partition('.')[2]) - 1]}"
    if variable.is_yes_no:
        answer_labels = _translate_no_yes()
    elif variable.is_rounded:
        answer_labels = tuple(
            format_decimal(float(f"{value:.6g}"), "#,##0.############")
            for value in variable.values_by_option.values()
        )
    elif variable.thresholds:
        band_templates = (
            gettext("Under {high}"),
            gettext("{low} to under {high}"),
            gettext("{low} or more"),
        )
        answer_labels = format_band_labels(variable.thresholds, *band_templates)
    else:
        answer_labels = source_labels
    nonresponse_labels = (
        gettext("Prefer not to say") if option == DECLINED_LABEL else gettext("Does not apply")
        for option in variable.nonresponse_options
    )
    return {"text": text, "labels": (*answer_labels, *nonresponse_labels)}


def _translate_no_yes() -> tuple[str, ...]:
    return gettext("No"), gettext("Yes")
