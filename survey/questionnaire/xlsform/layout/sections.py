"""Apply a form's layout: groups become sections, notes become text, and tables become grids.

This is the last import step. It changes only wording and layout, so its changes are allowed as
edits to an open survey.
"""

from dataclasses import dataclass, field, replace
from itertools import groupby

from survey.questionnaire.models.parsing import parse_survey
from survey.questionnaire.models.survey import Survey
from survey.questionnaire.models.validators import MAX_SECTIONS
from survey.questionnaire.xlsform.layout.grids import ModelData, add_to_grid, make_unique_name
from survey.questionnaire.xlsform.layout.group_context import RowContext
from survey.questionnaire.xlsform.layout.notes import (
    LINE_TEXT_ADAPTER,
    PARAGRAPH_TEXT_ADAPTER,
    MultilingualTextBuilder,
)
from survey.questionnaire.xlsform.sheets import XlsformRow, sanitize_name
from survey.questionnaire.xlsform.translations import XlsformLanguages
from survey.questionnaire.xlsform.xpath.relevance import ALWAYS_TRUE

# A longer group label is imported as the section's text instead of its title.
MAX_TITLE_LENGTH = 120


def apply_xlsform_layout(
    survey: Survey,
    row_contexts: list[RowContext],
    group_rows: list[XlsformRow],
    languages: XlsformLanguages,
) -> Survey:
    """Return `survey` with the form's sections, grids and note texts added.

    `row_contexts` lists the questions, notes and table header rows, in sheet order.
    """
    data = survey.to_data()
    text_builder = MultilingualTextBuilder(languages)
    questions = {question["name"]: question for question in data["questions"]}
    row_contexts = [
        row_context
        for row_context in row_contexts
        if not row_context.question_name or row_context.question_name in questions
    ]
    section_builder = SectionBuilder(text_builder, questions)
    row_contexts = _regroup_conditional_notes(
        _extract_intro_and_thanks(row_contexts, data, text_builder)
    )
    for page_groups, page_contexts in groupby(
        row_contexts, lambda row_context: row_context.page_groups
    ):
        section_builder.add_page(page_groups, list(page_contexts))
    for group in group_rows:
        if group not in section_builder.visited_groups and group.cells.keys() & {"label", "hint"}:
            group.record_change(
                "its heading is not shown, since it has no question that is imported"
            )
    # A single page without a title or text needs no section.
    if [set(section) for section in section_builder.sections] == [{"name"}]:
        section_builder.sections.clear()
        for entry in (*questions.values(), *section_builder.grids):
            del entry["section"]
    return parse_survey(
        data | {"sections": section_builder.sections, "grids": section_builder.grids}
    )


def _extract_intro_and_thanks(
    row_contexts: list[RowContext], survey_data: ModelData, text_builder: MultilingualTextBuilder
) -> list[RowContext]:
    """Move leading and trailing unconditional notes to the survey's `intro` and `thanks`.

    Return the other `row_contexts`.
    """
    question_indexes = [
        index for index, row_context in enumerate(row_contexts) if row_context.question_name
    ]
    remaining_contexts: list[RowContext] = []
    for index, row_context in enumerate(row_contexts):
        is_unconditional_note = _is_note(row_context) and row_context.condition == ALWAYS_TRUE
        if is_unconditional_note and not remaining_contexts and not row_context.group_rows:
            text_builder.append_text(
                survey_data, "intro", row_context.row, text_builder.format_note(row_context.row)
            )
        elif is_unconditional_note and index > question_indexes[-1]:
            # A “Thank you” on the last page would make respondents leave before submitting.
            if text_builder.append_text(
                survey_data, "thanks", row_context.row, text_builder.format_note(row_context.row)
            ):
                row_context.row.record_change(
                    "it is shown after the answers are sent, as the survey's thanks"
                )
        else:
            remaining_contexts.append(row_context)
    return remaining_contexts


def _regroup_conditional_notes(row_contexts: list[RowContext]) -> list[RowContext]:
    """Return `row_contexts` with conditional notes moved into the group that they introduce.

    A conditional note cannot have its own page, because only questions have conditions.
    """
    regrouped_contexts = list(row_contexts)
    next_question = None
    for index, row_context in reversed(list(enumerate(row_contexts))):
        if row_context.question_name:
            next_question = row_context
        elif (
            next_question
            and row_context.condition != ALWAYS_TRUE
            and row_context.is_implied_by(next_question)
        ):
            if next_question.group_rows[: len(row_context.group_rows)] == row_context.group_rows:
                regrouped_contexts[index] = replace(
                    row_context, group_rows=next_question.group_rows
                )
        elif (
            next_question
            and row_context.condition == ALWAYS_TRUE
            and row_context.page_groups != next_question.page_groups
        ):
            next_question = None
    return regrouped_contexts


@dataclass
class SectionBuilder:
    """Accumulate sections and grids page by page, updating `questions_by_name` in place."""

    text_builder: MultilingualTextBuilder
    questions_by_name: dict[str, ModelData]
    sections: list[ModelData] = field(default_factory=list)
    grids: list[ModelData] = field(default_factory=list)
    # The groups whose headings have already been processed.
    visited_groups: set[XlsformRow] = field(default_factory=set)

    def add_page(self, page_groups: tuple[XlsformRow, ...], row_contexts: list[RowContext]) -> None:
        """Add the sections for `row_contexts`, which the form shows on one page.

        An unconditional note before a conditional question splits the page, so that the note is not
        hidden with the question.
        """
        question_contexts = [
            row_context for row_context in row_contexts if row_context.question_name
        ]
        pending_contexts: list[RowContext] = []
        previous_question: RowContext | None = None
        for row_context in row_contexts:
            if not row_context.question_name:
                pending_contexts.append(row_context)
                continue
            notes = list(filter(_is_note, pending_contexts))
            table_headers = [context for context in pending_contexts if not _is_note(context)]
            if not previous_question:
                notes = self._start_section(page_groups, notes, question_contexts)
            elif row_context.condition != ALWAYS_TRUE and any(
                note.condition == ALWAYS_TRUE for note in notes
            ):
                notes = self._start_section(
                    page_groups, notes, question_contexts[question_contexts.index(row_context) :]
                )
            for note in notes:
                self._attach_note(note, previous_question, row_context)
            self._add_question(row_context, previous_question, table_headers)
            pending_contexts = []
            previous_question = row_context
        for note in self._add_notes_section(page_groups, pending_contexts):
            self._attach_note(note, previous_question, None)

    def _start_section(
        self,
        page_groups: tuple[XlsformRow, ...],
        notes: list[RowContext],
        question_contexts: list[RowContext],
    ) -> list[RowContext]:
        """Start a section for `question_contexts`. Return the `notes` that cannot be its text."""
        if all(row_context.condition != ALWAYS_TRUE for row_context in question_contexts):
            # A page whose questions are all hidden is skipped, so unconditional notes need
            # a separate page.
            notes = self._add_notes_section(page_groups, notes)
        section = self._add_section(page_groups)
        remaining_notes = []
        for note in notes:
            # Skipping a page hides its text, so a note with the page's condition can go there.
            inherits_page_condition = note.group_rows == page_groups and not note.row["relevant"]
            matches_questions = any(map(note.has_same_condition, question_contexts)) and all(
                map(note.is_implied_by, question_contexts)
            )
            if note.condition == ALWAYS_TRUE or inherits_page_condition or matches_questions:
                self.text_builder.append_text(
                    section, "text", note.row, self.text_builder.format_note(note.row)
                )
            else:
                remaining_notes.append(note)
        return remaining_notes

    def _add_notes_section(
        self, page_groups: tuple[XlsformRow, ...], row_contexts: list[RowContext]
    ) -> list[RowContext]:
        """Add a section for any unconditional notes, and return the other `row_contexts`."""
        notes = [
            row_context
            for row_context in row_contexts
            if _is_note(row_context) and row_context.condition == ALWAYS_TRUE
        ]
        section = self._add_section(page_groups) if notes else {}
        for note in notes:
            self.text_builder.append_text(
                section, "text", note.row, self.text_builder.format_note(note.row)
            )
        return [row_context for row_context in row_contexts if row_context not in notes]

    def _add_section(self, page_groups: tuple[XlsformRow, ...]) -> ModelData:
        """Append and return a section with the headings of `page_groups`.

        At MAX_SECTIONS, return the last section instead.
        """
        if len(self.sections) == MAX_SECTIONS:
            for group in page_groups[-1:]:
                group.record_change(
                    f"it shares the last page, since the limit is {MAX_SECTIONS} pages"
                )
            return self.sections[-1]
        name = sanitize_name(page_groups[-1]["name"]) if page_groups else ""
        section: ModelData = {"name": make_unique_name(name or "page", self.sections)}
        self.sections.append(section)
        read_texts = self.text_builder.languages.read_texts
        # The heading of a `table-list` group goes on its grid instead.
        for group in (group for group in page_groups if not group.has_appearance("table-list")):
            if any(len(label) > MAX_TITLE_LENGTH for label in read_texts(group, "label").values()):
                self.text_builder.append_text(section, "text", group, read_texts(group, "label"))
            else:
                title = read_texts(group, "label", as_plain_text=True)
                self.text_builder.append_text(
                    section, "title", group, title, LINE_TEXT_ADAPTER, " – "
                )
            self.text_builder.append_text(section, "text", group, read_texts(group, "hint"))
            self.visited_groups.add(group)
        return section

    def _attach_note(
        self,
        note: RowContext,
        previous_question: RowContext | None,
        next_question: RowContext | None,
    ) -> None:
        """Attach `note` to an adjacent question with a matching condition, or skip it.

        Only questions have conditions, so a note can be hidden only as part of one.
        """
        row = note.row
        if not _is_note(note):
            row.mark_skipped("it is the heading of a table that has no question left")
        elif next_question and note.has_same_condition(next_question):
            self._append_note_to_intro(next_question, note)
        elif previous_question and note.has_same_condition(previous_question):
            question = self.questions_by_name[previous_question.question_name]
            if self.text_builder.append_text(
                question, "hint", row, self.text_builder.format_note(row), PARAGRAPH_TEXT_ADAPTER
            ):
                row.record_change(
                    f"it is added to the hint of “{previous_question.question_name}”, "
                    "which has its condition"
                )
        elif next_question and note.is_implied_by(next_question):
            self._append_note_to_intro(next_question, note)
            row.record_change(
                f"it is shown only to those who are asked “{next_question.question_name}”"
            )
        else:
            row.mark_skipped(
                f"a note can be hidden only with a question, and none beside it has the condition "
                f"“{note.relevant_expression}”. Reword it for everyone, and remove the condition"
            )

    def _append_note_to_intro(self, row_context: RowContext, note: RowContext) -> None:
        """Append `note` to the question's `intro`, after any new headings of shared groups."""
        question = self.questions_by_name[row_context.question_name]
        for group in self._visit_groups(
            [group for group in note.group_rows if group in row_context.group_rows]
        ):
            self.text_builder.append_text(
                question, "intro", group, self.text_builder.format_note(group, as_heading=True)
            )
        self.text_builder.append_text(
            question, "intro", note.row, self.text_builder.format_note(note.row)
        )

    def _add_question(
        self,
        row_context: RowContext,
        previous_question: RowContext | None,
        table_headers: list[RowContext],
    ) -> None:
        """Assign the question to the current section and any grid, and add its headings."""
        question = self.questions_by_name[row_context.question_name]
        text_builder = self.text_builder
        question["section"] = self.sections[-1]["name"]
        headings = [
            *self._visit_groups(list(row_context.group_rows)),
            *(header.row for header in table_headers),
        ]
        if row_context.is_in_table:
            continues_grid = (
                previous_question
                and previous_question.group_rows == row_context.group_rows
                and not (headings or "intro" in question)
            )
            previous_grid_row = (
                self.questions_by_name[previous_question.question_name]
                if previous_question and continues_grid
                else None
            )
            if (
                grid := add_to_grid(row_context, question, previous_grid_row, self.grids)
            ) is not None:
                for row in (row for row in headings if row.has_appearance("table-list", "label")):
                    for column, field_name in (("label", "text"), ("hint", "hint")):
                        text_builder.append_text(
                            grid,
                            field_name,
                            row,
                            text_builder.languages.read_texts(row, column),
                            PARAGRAPH_TEXT_ADAPTER,
                        )
                headings = [
                    row for row in headings if not row.has_appearance("table-list", "label")
                ]
        for row in headings:
            text_builder.append_text(
                question, "intro", row, text_builder.format_note(row, as_heading=True)
            )

    def _visit_groups(self, groups: list[XlsformRow]) -> list[XlsformRow]:
        """Mark `groups` as visited, and return those that were not visited before."""
        unvisited_groups = [group for group in groups if group not in self.visited_groups]
        self.visited_groups.update(unvisited_groups)
        return unvisited_groups


def _is_note(row_context: RowContext) -> bool:
    return row_context.row["type"].lower() == "note"
