"""Import of XLSForm groups, notes and tables as sections, texts and grids."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from survey.questionnaire.files import format_survey_toml, parse_survey_file
from survey.questionnaire.models.layout import resolve_section_names
from survey.questionnaire.models.markdown_text import render_markdown
from tests.harness.workbooks import make_workbook
from tests.questionnaire.xlsform.factories import (
    CHOICES_SHEET,
    import_rows,
    make_calculate_row,
    make_question_row,
    make_sheet,
)

END_GROUP_ROW = {"type": "end_group"}
SMOKES_CONDITION = "${smokes} = 'yes'"


def make_yes_no_row(name, **cells):
    return make_question_row("select_one yn", name, **cells)


def make_group_row(name, **cells):
    return {"type": "begin_group", "name": name, "label": name.title()} | cells


def make_note_row(label, **cells):
    return {"type": "note", "name": "n", "label": label} | cells


def summarize_sections(survey):
    """Return the title, text and space-separated question names of each section."""
    section_question_pairs = list(
        zip(resolve_section_names(survey.questions), survey.questions, strict=True)
    )
    return [
        (
            section.title,
            section.text,
            " ".join(
                question.name for name, question in section_question_pairs if name == section.name
            ),
        )
        for section in survey.sections
    ]


def test_workbook_import_preserves_codes_group_hint_and_link():
    label_with_link = "How often did you feel _low_? See [our help page](https://example.org/help)."
    rows = [
        make_group_row(
            "month", label="Your mood", hint="The last 30 days.", appearance="field-list"
        ),
        make_question_row("select_one often", "low", label=label_with_link, appearance="likert"),
        END_GROUP_ROW,
        make_question_row("select_one fruit", "fruit", appearance="search('fruits')"),
    ]
    frequency_choices = [
        ["often", code, label] for code, label in enumerate(["Never", "Some days", "Most days"])
    ]
    choices = [
        CHOICES_SHEET[0],
        *frequency_choices,
        ["fruit", "name_key", "name"],
        ["fruit", "none", "None"],
    ]
    survey, [import_note] = parse_survey_file(
        make_workbook(survey=make_sheet(rows), choices=choices), "form.xlsx"
    )
    assert summarize_sections(survey) == [("Your mood", "The last 30 days.", "low")]
    assert survey.get_question("low").values == (0, 1, 2)
    assert 'href="https://example.org/help"' in render_markdown(survey.get_question("low").text)
    assert "“fruit”. Left out: search()" in import_note


def test_groups_and_rows_between_groups_become_sections():
    survey, notes = import_rows(
        make_yes_no_row("a"),
        *[
            make_group_row("work", hint="Your main job."),
            make_yes_no_row("b"),
            make_group_row("pay"),
            make_yes_no_row("c"),
            END_GROUP_ROW,
            make_yes_no_row("d"),
            END_GROUP_ROW,
        ],
        make_yes_no_row("e"),
        *[
            make_group_row("home", appearance="field-list"),
            make_yes_no_row("f"),
            make_group_row("rent"),
            make_yes_no_row("g"),
            END_GROUP_ROW,
            END_GROUP_ROW,
        ],
        *[make_group_row("long", label="Read this. " * 30), make_yes_no_row("h"), END_GROUP_ROW],
    )
    assert summarize_sections(survey) == [
        ("", "", "a"),
        ("Work", "Your main job.", "b"),
        ("Work – Pay", "Your main job.", "c"),
        ("Work", "Your main job.", "d"),
        ("", "", "e"),
        ("Home", "", "f g"),
        ("", ("Read this. " * 30).strip(), "h"),
    ]
    assert survey.get_question("g").intro == "**Rent**"
    assert notes == []


def test_group_without_imported_questions_creates_no_section():
    survey, notes = import_rows(
        make_yes_no_row("a"),
        make_group_row("who"),
        make_question_row("text", "name"),
        END_GROUP_ROW,
        make_yes_no_row("b"),
    )
    assert survey.sections == ()
    assert "“who”. Changed: its heading is not shown" in notes[0]


def test_ungrouped_notes_become_intro_and_thanks_without_sections():
    survey, [import_note] = import_rows(
        make_note_row("Welcome", hint="Five minutes"),
        make_yes_no_row("a"),
        make_note_row("Next"),
        make_yes_no_row("b"),
        make_note_row("Thank you"),
    )
    assert survey.intro == "Welcome\n\nFive minutes"
    assert survey.get_question("b").intro == "Next"
    assert survey.thanks == "Thank you"
    assert survey.sections == ()
    assert "after the answers are sent" in import_note


def test_unconditional_note_is_not_attached_to_conditional_question():
    survey, notes = import_rows(
        *[
            make_group_row("one"),
            make_note_row("Top"),
            make_yes_no_row("smokes"),
            make_note_row("Bottom"),
            END_GROUP_ROW,
        ],
        make_note_row("Between"),
        *[
            make_group_row("two"),
            make_yes_no_row("a"),
            make_note_row("Help"),
            make_yes_no_row("b", relevant=SMOKES_CONDITION),
            END_GROUP_ROW,
        ],
    )
    assert summarize_sections(survey) == [
        ("One", "Top", "smokes"),
        ("One", "Bottom", ""),
        ("", "Between", ""),
        ("Two", "", "a"),
        ("Two", "Help", ""),
        ("Two", "", "b"),
    ]
    assert notes == []


def test_conditional_note_is_attached_to_question_with_matching_condition():
    survey, [hint_note, narrowed_note, skipped_note] = import_rows(
        make_yes_no_row("smokes"),
        make_note_row("Lead-in", relevant=SMOKES_CONDITION),
        *[
            make_group_row("habit", relevant=SMOKES_CONDITION),
            make_note_row("Top"),
            make_yes_no_row("daily"),
            make_note_row("Below"),
            END_GROUP_ROW,
        ],
        make_yes_no_row("a"),
        make_note_row("Fewer", relevant=SMOKES_CONDITION),
        make_yes_no_row("b", relevant="${daily} = 'yes'"),
        make_note_row("Lost", relevant="${a} = 'no'"),
    )
    assert summarize_sections(survey)[1] == ("Habit", "Lead-in\n\nTop", "daily")
    assert [
        (question.intro, question.hint) for question in survey.questions if question.show_if
    ] == [
        ("", "Below"),
        ("Fewer", ""),
    ]
    assert "hint of “daily”" in hint_note
    assert "only to those who are asked “b”" in narrowed_note
    assert "Left out" in skipped_note


def test_table_list_group_becomes_grid():
    rows = [make_question_row("select_one often", name, appearance="likert") for name in "ab"]
    survey, notes = import_rows(
        make_group_row("how", hint="Lately", appearance="table-list"), *rows, END_GROUP_ROW
    )
    [grid] = survey.grids
    assert grid.text == "How"
    assert grid.hint == "Lately"
    assert grid.type == "scale"
    assert grid.values == (1, 2, 3)
    assert [question.grid for question in survey.questions] == [grid.name] * 2
    assert survey.sections == ()
    assert notes == []


def test_label_appearance_row_becomes_grid_heading():
    rows = [make_yes_no_row(name, appearance="list-nolabel") for name in "ab"]
    survey, notes = import_rows(
        make_yes_no_row("top", appearance="label"), *rows, make_yes_no_row("c")
    )
    assert [(grid.text, grid.type) for grid in survey.grids] == [("top?", "yes_no")]
    assert [bool(question.grid) for question in survey.questions] == [True, True, False]
    assert notes == []


def test_incompatible_table_rows_split_grid_without_changing_questions():
    rows = [
        make_yes_no_row("a"),
        make_yes_no_row("b", required=""),
        make_question_row("select_multiple pets", "c"),
    ]
    survey, [new_grid_note, outside_grid_note] = import_rows(
        make_group_row("t", appearance="table-list"), *rows, END_GROUP_ROW
    )
    assert [grid.optional for grid in survey.grids] == [False, True]
    assert "starts a new grid" in new_grid_note
    assert "shown outside the grid" in outside_grid_note


def test_summed_table_rows_become_scale_grid_and_score():
    rows = [make_question_row("select_one often", name) for name in "ab"]
    table_rows = [make_group_row("t", appearance="table-list"), *rows, END_GROUP_ROW]
    survey, _ = import_rows(*table_rows, make_calculate_row("total", "${a} + ${b}"))
    assert [(grid.type, grid.values) for grid in survey.grids] == [("scale", (1, 2, 3))]
    assert len(survey.scores) == 1


def test_notes_sections_and_grids_are_translated():
    def make_french_label(text):
        return {"label::fr": text}

    survey, _ = import_rows(
        make_note_row("Hello", **make_french_label("Bonjour")),
        make_group_row(
            "work", **make_french_label("Travail"), hint="Main job", **{"hint::fr": "Emploi"}
        ),
        make_note_row("Not translated"),
        *[
            make_yes_no_row("a"),
            make_note_row("Next", **make_french_label("Ensuite")),
            make_yes_no_row("b"),
            END_GROUP_ROW,
        ],
        *[
            make_group_row("pets", appearance="table-list", **make_french_label("Bêtes")),
            make_question_row("select_one l", "c"),
            END_GROUP_ROW,
        ],
        make_note_row("Thanks", **make_french_label("Merci")),
        choices=[
            [*CHOICES_SHEET[0], "label::fr"],
            *CHOICES_SHEET[1:],
            *[["l", "c", "Cat", "Chat"], ["l", "d", "Dog", "Chien"]],
        ],
    )
    french_survey = survey.translate("fr")
    assert french_survey.intro == "Bonjour"
    assert french_survey.thanks == "Merci"
    assert summarize_sections(french_survey)[0] == ("Travail", "Emploi\n\nNot translated", "a b")
    assert french_survey.get_question("b").intro == "Ensuite"
    assert french_survey.grids[0].text == "Bêtes"
    assert french_survey.grids[0].options == ("Chat", "Chien")
    assert parse_survey_file(format_survey_toml(survey).encode(), "form.toml") == (survey, [])


@pytest.mark.parametrize(
    ("odk_markdown", "expected_markdown", "expects_note"),
    [
        ("### Part **one**\nRead _this_", "**Part one**\nRead _this_", False),
        ("#Title", "**Title**", False),
        ("#1 of 3 < 4", "#1 of 3 < 4", False),
        ('# <span style="color:red">Stop</span>', "**Stop**", True),
        ("** Note: ** <i>this </i>&amp; <B>that</B>", "**Note:**  *this* & **that**", False),
        ("**a** and **b**", "**a** and **b**", False),
        ("<p>A</p><ul><li>b</li><li>c</li></ul>", "A\n\n- b\n- c", False),
        ('<a href="tel:116">Call</a>', "[Call](tel:116)", False),
        ("[Help](www.example.org/a)", "[Help](https://www.example.org/a)", False),
        ("See ![map](map.png)", "See", True),
    ],
)
def test_odk_markdown_is_converted_to_survey_markdown(
    odk_markdown, expected_markdown, expects_note
):
    survey, notes = import_rows(make_note_row(odk_markdown), make_yes_no_row("a"))
    assert survey.intro == expected_markdown
    assert bool(notes) == expects_note


def test_exceeding_text_or_section_limit_drops_no_question():
    rows = [
        row
        for index in range(101)
        for row in (make_group_row(f"g{index}"), make_yes_no_row(f"q{index}"), END_GROUP_ROW)
    ]
    survey, [text_limit_note, section_limit_note] = import_rows(make_note_row("x" * 20_001), *rows)
    assert len(survey.sections) == 100
    assert len(survey.questions) == 101
    assert "text is not shown" in text_limit_note
    assert "shares the last page" in section_limit_note


ROW_STRATEGY = st.tuples(
    st.sampled_from(["note", "begin_group", "end_group", "select_one yn", "select_one often"]),
    st.sampled_from(["", "", "table-list", "field-list", "label", "list-nolabel"]),
    st.sampled_from(["", "", SMOKES_CONDITION, "${age} > 1"]),
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(ROW_STRATEGY, max_size=9))
def test_every_label_is_imported_or_has_import_note(row_specs):
    rows = [
        {
            "type": row_type,
            "name": f"r{index}",
            "label": f"Text {index}.",
            "appearance": appearance,
            "relevant": relevant,
        }
        for index, (row_type, appearance, relevant) in enumerate(row_specs)
    ]
    survey, notes = import_rows(make_yes_no_row("smokes"), *rows)
    survey_toml = format_survey_toml(survey)
    for row in rows:
        if row["type"] != "end_group":
            assert row["label"] in survey_toml or any(
                f"“{row['name']}”." in import_note for import_note in notes
            )
