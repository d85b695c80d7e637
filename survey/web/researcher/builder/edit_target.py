"""The lookup, conflict check and save that the question, grid, section and score pages share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from flask import abort, g, request
from flask.typing import ResponseReturnValue

from survey.errors import SurveyError
from survey.questionnaire.models.layout import Grid, Section
from survey.questionnaire.models.questions import Question
from survey.questionnaire.models.scores import Score
from survey.web.researcher.core.base_forms import BasePageForm

ElementT = TypeVar("ElementT", bound=Question | Grid | Section | Score)

MISSING_TARGET_MESSAGE = (
    "This was renamed or deleted elsewhere while you were editing. Nothing you typed is lost: "
    "check the list in a new tab, or save again to add it as a new one."
)


@dataclass(frozen=True)
class EditTarget(Generic[ElementT]):
    """The element that a builder page edits. For a new element, `existing` is None."""

    list_name: str
    existing: ElementT | None
    index: int
    # The URL names an element that was renamed or deleted since the page was loaded.
    is_missing: bool

    def handle_submission(
        self, form: BasePageForm, save_element: Callable[[], ResponseReturnValue]
    ) -> ResponseReturnValue | None:
        """Return the response of `save_element`, or None if the page should be rendered.

        None means that nothing was posted, or that `form` now has an edit conflict or an error.
        """
        if form.posted:
            with form.capture_errors(self.index, self.list_name):
                if self.is_missing and "anew" not in request.form:
                    g.is_edit_target_missing = True
                    raise SurveyError(MISSING_TARGET_MESSAGE)
                form.check_not_stale()
                return save_element()
        return None


def resolve_edit_target(
    elements: Sequence[ElementT], list_name: str, name: str | None
) -> EditTarget[ElementT]:
    """Return the EditTarget for `name` in `elements`. A new element goes at the end.

    A missing `name` gives 404 except on POST, where that would discard the user's input.
    """
    for index, element in enumerate(elements):
        if element.name == name:
            return EditTarget(list_name, element, index, is_missing=False)
    if name and request.method != "POST":
        abort(404)
    return EditTarget(list_name, None, len(elements), is_missing=bool(name))
