"""Parse plain data into a Survey, and convert validation errors into issues with a location."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from survey.errors import SurveyError
from survey.questionnaire.models.layout import Grid, Section
from survey.questionnaire.models.questions import QUESTION_TYPES
from survey.questionnaire.models.scores import Score
from survey.questionnaire.models.survey import ENTRY_LIST_NAMES, Survey
from survey.questionnaire.models.validators import (
    ERROR_MESSAGES_BY_PATTERN,
    FieldValidationError,
    StrictModel,
)

MODELS_BY_LIST_NAME: dict[str, type[StrictModel]] = {
    "sections": Section,
    "grids": Grid,
    "scores": Score,
}
MAX_ISSUES_LISTED = 20
MAX_ISSUES_COLLECTED = 1000


@dataclass(frozen=True)
class ValidationIssue:
    """A validation error, with the field and the entry that it applies to."""

    message: str
    field: str
    # The zero-based index of the question, score, section or grid in the list `list_name`.
    index: int | None = None
    list_name: str = "questions"
    entry_name: str = ""

    def __str__(self) -> str:
        location = [self.field] if self.field else []
        if self.index is not None:
            quoted_name = f" “{self.entry_name}”" if self.entry_name else ""
            location.insert(
                0, f"{self.list_name.removesuffix('s').title()} {self.index + 1}{quoted_name}"
            )
        return f"{', '.join(location)}: {self.message}"


class InvalidSurveyError(SurveyError):
    """A survey failed validation. The message lists the first MAX_ISSUES_LISTED of `issues`."""

    def __init__(self, issues: list[ValidationIssue]) -> None:
        super().__init__("\n".join(map(str, issues[:MAX_ISSUES_LISTED])))
        self.issues = issues


def parse_survey(data: Mapping[str, Any]) -> Survey:
    """Validate `data` and return the Survey. Raise InvalidSurveyError if it is invalid."""
    try:
        return Survey.model_validate(data)
    except ValidationError as error:
        errors = error.errors()[:MAX_ISSUES_COLLECTED]
    # Pydantic drops a list's invalid entries and then reports the list as too short. Omit that
    # secondary error.
    parent_locations = {details["loc"][:-1] for details in errors}
    root_causes = [
        details
        for details in errors
        if not (details["type"] == "too_short" and details["loc"] in parent_locations)
    ]
    raise InvalidSurveyError([_build_issue(details, data) for details in root_causes])


def _build_issue(details: ErrorDetails, data: Mapping[str, Any]) -> ValidationIssue:
    """Convert the pydantic error `details` into an issue that names its entry in `data`."""
    path: list[Any] = list(details["loc"])
    index = None
    list_name = "questions"
    known_fields = Survey.model_fields
    if len(path) > 1 and path[0] in ENTRY_LIST_NAMES:
        list_name, index, *path = path
        if list_name in MODELS_BY_LIST_NAME:
            known_fields = MODELS_BY_LIST_NAME[list_name].model_fields
        elif path and path[0] in QUESTION_TYPES:
            known_fields = QUESTION_TYPES[path.pop(0)].model_fields
    if details["type"].startswith("union_tag"):
        path = ["type"]
    if isinstance(field_error := details.get("ctx", {}).get("error"), FieldValidationError):
        path = [field_error.field]
        if field_error.index is not None:
            index, list_name = field_error.index, field_error.list_name

    entry_data = data[list_name][index] if index is not None else None
    name = str(entry_data.get("name", ""))[:64] if isinstance(entry_data, Mapping) else ""
    field = ".".join(part for part in path if isinstance(part, str) and part != "[key]")
    message = _describe_error(details, field, list(known_fields)).rstrip(".") + "."
    return ValidationIssue(message, field, index, list_name, name)


def _describe_error(details: ErrorDetails, field: str, known_fields: list[str]) -> str:
    """Return the user-facing message for the pydantic error `details`."""
    context = details.get("ctx", {})
    match details["type"]:
        case "value_error":
            return str(context["error"])
        case "missing":
            return "This is missing"
        case "string_too_short" | "too_short" if isinstance(details["input"], str):
            return "This can't be empty"
        case "too_short":
            return f"List at least {context['min_length']}"
        case "too_long" if not isinstance(details["input"], str):
            return f"List at most {context['max_length']}"
        case "float_parsing" | "int_parsing":
            qualifier = "whole " if details["type"] == "int_parsing" else ""
            return f"Give a plain {qualifier}number, with no thousands separator"
        case "tuple_type":
            return "Give a list, in square brackets"
        case "string_pattern_mismatch":
            return ERROR_MESSAGES_BY_PATTERN[context["pattern"]]
        case "union_tag_invalid" | "union_tag_not_found":
            return f"Choose one of {', '.join(QUESTION_TYPES)}"
        case "extra_forbidden" if field in Survey.model_fields:
            return "This belongs to the survey, so move it above the first question"
        case "extra_forbidden":
            close_matches = difflib.get_close_matches(field.lower(), known_fields, n=1)
            return "There is no such setting here" + (
                f"; perhaps you mean “{close_matches[0]}”" if close_matches else ""
            )
    return details["msg"].replace("Input should", "It must").replace("String should", "It must")
