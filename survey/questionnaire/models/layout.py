"""Sections (the form's pages) and grids. Layout has no effect on reports."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from survey.questionnaire.models.questions import (
    QUESTION_TYPES,
    OptionLabels,
    OptionValues,
    Question,
    QuestionTranslation,
    normalize_question_type,
)
from survey.questionnaire.models.validators import (
    NAME_PATTERN,
    FieldValidationError,
    LanguageCode,
    LineText,
    PageText,
    ParagraphText,
    StrictModel,
    Translation,
)

# The fields that a statement inherits from its grid. A statement can override the scoring fields,
# for a reverse-coded item.
GRID_SHARED_TEXT_FIELDS = {"options", "low_label", "high_label"}
GRID_SHARED_FIELDS = {
    "type",
    "min",
    "max",
    "optional",
    "background",
    "section",
    *GRID_SHARED_TEXT_FIELDS,
}
GRID_TYPE_LABELS = {
    name: model.grid_label for name, model in QUESTION_TYPES.items() if model.grid_label
}
SCORING_FIELDS = {"values", "unscored"}


class SectionTranslation(Translation):
    title: LineText = ""
    text: PageText = ""


class Section(StrictModel):
    """A page of the form."""

    name: Annotated[str, Field(pattern=NAME_PATTERN)]
    title: LineText = ""
    text: PageText = ""
    translations: dict[LanguageCode, SectionTranslation] = {}


def _check_grid_type(type_name: str) -> str:
    if type_name not in GRID_TYPE_LABELS:
        raise ValueError(f"Choose one of {', '.join(GRID_TYPE_LABELS)}")
    return type_name


class Grid(StrictModel):
    """Statements that share one set of options. Each is a question whose `grid` is this name."""

    name: Annotated[str, Field(pattern=NAME_PATTERN)]
    text: ParagraphText = ""
    hint: ParagraphText = ""
    type: Annotated[
        str, BeforeValidator(normalize_question_type), AfterValidator(_check_grid_type)
    ] = "scale"
    options: OptionLabels = ()
    min: int | None = None
    max: int | None = None
    low_label: LineText = ""
    high_label: LineText = ""
    values: OptionValues = ()
    unscored: OptionLabels | None = None
    optional: bool = False
    background: bool = False
    section: str = ""
    translations: dict[LanguageCode, QuestionTranslation] = {}

    def add_shared_fields(self, statement: Mapping[str, Any]) -> dict[str, Any]:
        """Return the raw `statement` data with the fields that it inherits from this grid."""
        shared_fields = self.model_dump(
            include=GRID_SHARED_FIELDS | SCORING_FIELDS, exclude_defaults=True
        )
        translations = statement.get("translations", {})
        for language, translation in self.translations.items():
            shared_texts = translation.model_dump(
                include=GRID_SHARED_TEXT_FIELDS, exclude_defaults=True
            )
            if shared_texts and isinstance(translations, dict):
                statement_texts = translations.get(language, {})
                translations = translations | {
                    language: statement_texts | shared_texts
                    if isinstance(statement_texts, dict)
                    else statement_texts
                }
        return {"type": self.type, **shared_fields, **statement, "translations": translations}

    def build_template_question(self) -> Question:
        """Return a placeholder question that has only the fields inherited from this grid."""
        return QUESTION_TYPES[self.type].model_validate(
            self.add_shared_fields({"name": "any", "text": "?"})
        )

    def strip_shared_fields(self, statement: Mapping[str, Any]) -> dict[str, Any]:
        """Return `statement` without its inherited fields, so that those are serialized once.

        This is the inverse of `add_shared_fields`.
        """
        scoring = self.model_dump(mode="json", include=SCORING_FIELDS)
        statement_fields = {
            key: value
            for key, value in statement.items()
            if key not in GRID_SHARED_FIELDS and value != scoring.get(key)
        }
        translations = {
            language: statement_texts
            for language, translation in statement_fields.pop("translations", {}).items()
            if (
                statement_texts := {
                    key: text
                    for key, text in translation.items()
                    if key not in GRID_SHARED_TEXT_FIELDS
                }
            )
        }
        return statement_fields | ({"translations": translations} if translations else {})

    @model_validator(mode="after")
    def _check_template_question(self) -> Self:
        try:
            self.build_template_question()
        except ValidationError as error:
            first_error = error.errors()[0]
            if isinstance(
                field_error := first_error.get("ctx", {}).get("error"), FieldValidationError
            ):
                raise field_error from None
            is_unknown_field = first_error["type"] == "extra_forbidden"
            message = (
                "A grid of this type doesn't have this" if is_unknown_field else first_error["msg"]
            )
            raise FieldValidationError(message, str(first_error["loc"][0])) from None
        return self


class QuestionGroup(NamedTuple):
    """The statements of a grid, or a single question that is in no grid."""

    grid: Grid | None
    questions: list[Question]


def resolve_section_names(questions: Sequence[Question]) -> list[str]:
    """Return each question's section name. One without a `section` inherits the previous one's."""
    names = [""]
    for question in questions:
        names.append(question.section or names[-1])
    return names[1:]


def group_questions_by_grid(
    questions: Sequence[Question], grids: Sequence[Grid]
) -> list[QuestionGroup]:
    """Group consecutive statements of a grid. Every other question forms a group of one."""
    grids_by_name = {grid.name: grid for grid in grids}
    groups = groupby(
        questions, key=lambda question: (question.grid, question.grid or question.name)
    )
    return [
        QuestionGroup(grids_by_name.get(grid_name), list(group)) for (grid_name, _), group in groups
    ]


def validate_layout(
    questions: Sequence[Question], sections: Sequence[Section], grids: Sequence[Grid]
) -> None:
    """Raise FieldValidationError if names repeat, or the questions violate the layout rules."""
    for list_name, entries in (("sections", sections), ("grids", grids)):
        names = [entry.name for entry in entries]
        for index, name in enumerate(names):
            if name in names[:index]:
                raise FieldValidationError(
                    "An earlier one has the same name", "name", index, list_name
                )
    section_names = ["", *(section.name for section in sections)]
    grids_by_name = {grid.name: grid for grid in grids}
    section_index = 0
    seen_grid_names = [""]
    for index, question in enumerate(questions):
        if question.section not in section_names:
            raise FieldValidationError(
                f"There is no section “{question.section}”", "section", index
            )
        if question.section and section_names.index(question.section) < section_index:
            message = (
                f"It comes after a question of “{section_names[section_index]}”, "
                "which is a later section"
            )
            raise FieldValidationError(message, "section", index)
        section_index = max(section_index, section_names.index(question.section))
        if question.continue_if and (question.section or question.grid):
            message = "An eligibility question has a page of its own, so no section or grid"
            raise FieldValidationError(message, "continue_if", index)
        if question.continue_if and index and not questions[index - 1].continue_if:
            raise FieldValidationError(
                "Eligibility questions come before all others", "continue_if", index
            )
        if question.grid:
            if question.grid != seen_grid_names[-1] and question.grid in seen_grid_names:
                raise FieldValidationError(
                    "A grid's statements must follow one another", "grid", index
                )
            _check_statement(question, grids_by_name[question.grid], index)
        seen_grid_names.append(question.grid)


def _check_statement(question: Question, grid: Grid, index: int) -> None:
    """Raise FieldValidationError if `question` overrides a shared field of `grid`, or shuffles."""
    for field in sorted(GRID_SHARED_FIELDS):
        if getattr(question, field, getattr(grid, field)) != getattr(grid, field):
            raise FieldValidationError(
                f"It takes this from its grid, “{grid.name}”. Set it there", field, index
            )
    if getattr(question, "shuffle", False):
        raise FieldValidationError("A grid's options keep their order", "shuffle", index)
