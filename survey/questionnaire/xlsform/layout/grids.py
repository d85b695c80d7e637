"""Convert XLSForm tables into grids, without changing the meaning of any question."""

from collections.abc import Sequence
from typing import Any

from survey.questionnaire.models.layout import GRID_SHARED_FIELDS, SCORING_FIELDS
from survey.questionnaire.models.validators import MAX_SECTIONS
from survey.questionnaire.xlsform.layout.group_context import RowContext

ModelData = dict[str, Any]


def add_to_grid(
    row_context: RowContext,
    question: ModelData,
    previous_question: ModelData | None,
    grids: list[ModelData],
) -> ModelData | None:
    """Add `question` to the grid of `previous_question` if compatible, or else to a new grid.

    Append a new grid to `grids` and return it. Return None if no grid was created.
    """
    if question["type"] not in ("scale", "choice", "yes_no"):
        row_context.row.record_change(
            "it is shown outside the grid, since a grid takes one choice in each row"
        )
        return None
    shared_fields = _extract_shared_fields(question)
    new_grid = None
    if not (
        previous_question
        and "grid" in previous_question
        and _extract_shared_fields(previous_question) == shared_fields
    ):
        if len(grids) == MAX_SECTIONS:
            row_context.row.record_change(
                f"it is not shown in a grid, since the limit is {MAX_SECTIONS} grids"
            )
            return None
        if previous_question and "grid" in previous_question:
            row_context.row.record_change(
                "it starts a new grid, since a grid's rows have the same choices and type, "
                "and are all required or all optional"
            )
        grids.append(
            new_grid := shared_fields
            | {"name": make_unique_name(f"{question['name'][:54]}_grid", grids)}
        )
    question["grid"] = grids[-1]["name"]
    if question.pop("shuffle", False):
        row_context.row.record_change(
            "its choices keep their order, since they are a grid's columns"
        )
    return new_grid


def make_unique_name(name: str, existing_entries: Sequence[ModelData]) -> str:
    """Return `name`, with a numeric suffix if one of `existing_entries` already has it."""
    existing_names = {entry["name"] for entry in existing_entries}
    numbered_names = (f"{name[:59]}_{suffix}" for suffix in range(2, len(existing_names) + 2))
    return next(
        candidate for candidate in (name, *numbered_names) if candidate not in existing_names
    )


def _extract_shared_fields(question: ModelData) -> ModelData:
    """Return the fields of `question` that must be equal in all rows of a grid."""
    translations = {
        language: {"options": translation["options"]}
        for language, translation in question.get("translations", {}).items()
        if "options" in translation
    }
    settings = {
        key: value for key, value in question.items() if key in GRID_SHARED_FIELDS | SCORING_FIELDS
    }
    return settings | {"translations": translations}
