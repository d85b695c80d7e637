"""List the edits to an opened survey that could change what its reports mean."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest

from survey.questionnaire.models import layout
from survey.questionnaire.models.layout import Grid, Section
from survey.questionnaire.models.questions import Question
from survey.questionnaire.models.scores import Score
from survey.questionnaire.models.survey import Rewording, Survey

# The survey-level texts that respondents read before answering, and their names in the methods
# text.
SURVEY_TEXT_DESCRIPTIONS = {"intro": "the introduction", "consent": "the consent text"}

# (name of the changed entry, old texts, new texts)
TextChange = tuple[str, list[str], list[str]]


def list_rewordings(before: Survey, after: Survey) -> Iterator[Rewording]:
    """Yield each change to the text that frames an answer, and to the scoring of a scale.

    Text is compared in each language of `before`. A removed language falls back to the main
    one, so its wording changes too. Both surveys must have the same questions and scores.
    """
    seen_changes = set()
    for language in before.languages:
        changes = _pair_texts(before.translate(language), after.translate(language))
        for name, old_texts, new_texts in changes:
            for old, new in zip_longest(old_texts, new_texts, fillvalue=""):
                if old != new and (name, old, new) not in seen_changes:
                    seen_changes.add((name, old, new))
                    yield Rewording(name=name, language=language, old=old, new=new)
    for old_question, new_question in zip(before.questions, after.questions, strict=True):
        old, new = _format_scoring(old_question), _format_scoring(new_question)
        if old != new:
            yield Rewording(
                name=new_question.name, language=after.language, old=old, new=new, kind="scoring"
            )


def _pair_texts(before: Survey, after: Survey) -> Iterator[TextChange]:
    """Yield the old and new texts of the survey and of each section, grid, question and score."""
    for key, name in SURVEY_TEXT_DESCRIPTIONS.items():
        yield name, [getattr(before, key)], [getattr(after, key)]
    yield from _pair_section_texts(before, after)
    old_grids, new_grids = (
        {grid.name: grid for grid in survey.grids} for survey in (before, after)
    )
    for name in (name for name in new_grids if name in old_grids):
        yield name, _get_texts(old_grids[name]), _get_texts(new_grids[name])
    for old, new in zip(before.questions_and_scores, after.questions_and_scores, strict=True):
        old_grid_name, new_grid_name = getattr(old, "grid", ""), getattr(new, "grid", "")
        # A grid's options are listed once, under the grid.
        with_options = not old_grid_name or old_grid_name != new_grid_name
        yield new.name, _get_texts(old, with_options), _get_texts(new, with_options)
        if old_grid_name != new_grid_name:
            grids = old_grids.get(old_grid_name), new_grids.get(new_grid_name)
            old_texts, new_texts = (_get_texts(grid, with_options=False) for grid in grids)
            yield f"the grid of {new.name}", old_texts, new_texts


def _pair_section_texts(before: Survey, after: Survey) -> Iterator[TextChange]:
    """Yield the old and new texts of each section, and of each moved question's section.

    A section's text is context for its questions, so moving a question counts as a rewording.
    """
    old_sections, new_sections = (
        {section.name: section for section in survey.sections} for survey in (before, after)
    )
    old_pages, new_pages = (
        layout.resolve_section_names(survey.questions) for survey in (before, after)
    )
    for name in old_sections | new_sections:
        is_in_both = name in old_sections and name in new_sections
        # An added or removed page that has questions is listed with those questions.
        if is_in_both or name not in (*old_pages, *new_pages):
            old, new = old_sections.get(name), new_sections.get(name)
            yield f"the page {name}", _get_texts(old), _get_texts(new)
    moved_questions = defaultdict(list)
    for question, old_page, new_page in zip(after.questions, old_pages, new_pages, strict=True):
        if old_page != new_page:
            moved_questions[old_page, new_page].append(question.name)
    for (old_page, new_page), (first, *others) in moved_questions.items():
        names = f"{first} and {len(others)} more" if others else first
        old, new = old_sections.get(old_page), new_sections.get(new_page)
        yield f"the page of {names}", _get_texts(old), _get_texts(new)


def _get_texts(
    entry: Question | Score | Grid | Section | None, with_options: bool = True
) -> list[str]:
    heading = entry.title if isinstance(entry, Section) else getattr(entry, "intro", "")
    texts = [heading, getattr(entry, "text", ""), getattr(entry, "hint", "")]
    question = entry.build_template_question() if isinstance(entry, Grid) else entry
    if not (with_options and isinstance(question, Question)):
        return texts
    end_labels = [getattr(question, key, "") for key in ("low_label", "high_label")]
    return [*texts, *end_labels, *question.labels]


def _format_scoring(question: Question) -> str:
    values = question.build_variables()[0].values if hasattr(question, "values") else ()
    return ", ".join("unscored" if value is None else f"{value:.10g}" for value in values)
