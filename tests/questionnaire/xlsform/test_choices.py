"""Import of choice lists: scale codes, yes/no detection, shuffling and exclusive options."""

import pytest

from survey.errors import SurveyError
from survey.questionnaire.editing.post_launch_edits import apply_post_launch_edit
from survey.questionnaire.instrument.instrument import Instrument
from survey.questionnaire.models.parsing import parse_survey
from tests.questionnaire.xlsform.factories import CHOICES_SHEET, import_rows, make_question_row

AGREEMENT_LABELS = [
    "Strongly agree",
    "Agree",
    "Neutral",
    "Disagree",
    "Strongly disagree",
    "Don't know",
]


def make_choices_sheet(codes, labels, list_name="l"):
    return [CHOICES_SHEET[0], *([list_name, *choice] for choice in zip(codes, labels, strict=True))]


@pytest.mark.parametrize(
    ("codes", "labels", "expected_values", "expected_note"),
    [
        (
            [5.0, 4.0, 3.0, 2.0, 1.0, -99.0],
            AGREEMENT_LABELS,
            (5, 4, 3, 2, 1, None),
            "leaves out “Don't know”",
        ),
        ([5, 4, 3, 2, 1, 0], AGREEMENT_LABELS, (5, 4, 3, 2, 1, None), "leaves out"),
        ([0, 1, 2, 3], "abcd", (0, 1, 2, 3), ""),
        (["−1", "0", "+1"], "abc", (-1, 0, 1), ""),
        ([1, 98, 2, 99, 999, "−99"], "abcdef", (1, None, 2, None, None, None), "leaves out"),
        ([2, 1, "dk"], "abc", (2, 1, None), "leaves out “c”"),
        ([*range(100), 999], [f"p{index}" for index in range(101)], (*range(100), None), "“p100”"),
        ("abc", ["Low", "High", "Don't know"], (1, 2, None), "score 1, 2, 3… in order"),
        ("abc", ["0", "5", "10"], (0, 5, 10), ""),
        ([1, 2, 3], ["0", "5", "10"], (1, 2, 3), "differ from the numbers shown"),
    ],
)
def test_scale_values_are_inferred_from_choice_codes(codes, labels, expected_values, expected_note):
    row = make_question_row("select_one l", "q", appearance="likert")
    survey, notes = import_rows(row, choices=make_choices_sheet(codes, labels))
    assert Instrument.compile(survey).variables[0].values == expected_values
    assert len(notes) == bool(expected_note)
    assert expected_note in "".join(notes)


@pytest.mark.parametrize(
    ("labels", "default_language", "expected_language", "expected_type"),
    [
        (["Oui", "Non"], "", "fr", "yes_no"),
        (["Sí", "No"], "", "es", "yes_no"),
        (["Oui", "Non"], "French (fr-CA)", "fr-CA", "yes_no"),
        (["Yes", "No"], "French", "fr", "yes_no"),
        (["Oui", "Non"], "English", "en", "choice"),
        (["Si", "No"], "", "en", "choice"),
        (["Si", "No"], "Italian", "it", "choice"),
    ],
)
def test_yes_no_detection_depends_on_form_language(
    labels, default_language, expected_language, expected_type
):
    survey, _ = import_rows(
        make_question_row("select_one l", "q"),
        choices=make_choices_sheet("yn", labels),
        default_language=default_language,
    )
    assert survey.language == expected_language
    assert survey.questions[0].type == expected_type


def test_untagged_french_labels_can_have_english_translation():
    choices = [[*CHOICES_SHEET[0], "label::English"], ["l", 1, "Oui", "Yes"], ["l", 0, "Non", "No"]]
    row = make_question_row(
        "select_one l", "q", label="Fumez-vous ?", **{"label::English": "Do you smoke?"}
    )
    survey, [note] = import_rows(row, choices=choices)
    assert survey.languages == ("fr", "en")
    assert survey.questions[0].text == "Fumez-vous ?"
    assert "assumed to be in French" in note


@pytest.mark.parametrize(
    ("constraint", "expected_exclusive", "expects_note"),
    [
        ("not(selected(., 'none') and count-selected(.) > 1)", ["None"], False),
        ("if(selected(., 'none'), count-selected(.) = 1, true())", ["None"], False),
        ("count-selected(${q}) < 2 or not(selected(${q}, ‘none’))", ["None"], False),
        (". = 'none' or not(selected(., 'none'))", ["None"], False),
        (
            "not((selected(., 'none') or selected(., -99)) and count-selected(.) >= 2)",
            ["None", "Unsure"],
            False,
        ),
        ("if(selected(., 'none'), count-selected(.) = 1, count-selected(.) <= 2)", ["None"], True),
        ("count-selected(.) <= 2", [], True),
        ("count-selected(.) = 1", [], True),
        ("not(selected(., 'a') and selected(., 'b'))", [], True),
        ("not(selected(., 'none') and ${age} > 1)", [], True),
        ("((", [], True),
    ],
)
def test_exclusive_options_are_inferred_from_constraint(
    constraint, expected_exclusive, expects_note
):
    choices = make_choices_sheet([*"abc", "none", -99.0], [*"ABC", "None", "Unsure"])
    survey, notes = import_rows(
        make_question_row("select_multiple l", "q", constraint=constraint), choices=choices
    )
    assert list(survey.questions[0].exclusive) == expected_exclusive
    assert ["not enforced" in note for note in notes] == ([True] if expects_note else [])


def test_randomize_parameter_shuffles_options_except_on_scales():
    randomize_cells = {"parameters": "randomize=true, seed=42"}
    survey, [note] = import_rows(
        make_question_row("select_one pets", "a", **randomize_cells),
        make_question_row("select_multiple pets", "b", **randomize_cells),
        make_question_row("select_one often", "c", appearance="likert", **randomize_cells),
    )
    assert [
        question.name for question in survey.questions if getattr(question, "shuffle", False)
    ] == ["a", "b"]
    assert "“c”. Changed: its choices keep their order" in note


def compile_version_0_1_instrument(*questions):
    """Compile `questions` as version 0.1 imported them: a scale scores every option."""
    stored_questions = [
        question | {"text": "?"} | ({"unscored": []} if question["type"] == "scale" else {})
        for question in questions
    ]
    data = {"slug": "form", "title": "form", "questions": stored_questions}
    return Instrument.compile(parse_survey(data))


def test_reimport_updates_scale_values_and_language_of_open_version_0_1_survey():
    frozen_instrument = compile_version_0_1_instrument(
        {"name": "safe", "type": "scale", "options": AGREEMENT_LABELS},
        {"name": "a", "type": "yes_no"},
        {"name": "b", "type": "yes_no", "optional": True},
    )
    survey, _ = import_rows(
        make_question_row("select_one agree", "safe", appearance="likert"),
        make_question_row("begin_group", "table", appearance="table-list"),
        make_question_row("select_one l", "a"),
        make_question_row("select_one l", "b", required=""),
        {"type": "end_group"},
        choices=make_choices_sheet([5, 4, 3, 2, 1, -99], AGREEMENT_LABELS, "agree")
        + make_choices_sheet("yn", ["Oui", "Non"])[1:],
    )
    updated_instrument = apply_post_launch_edit(frozen_instrument, survey)
    assert frozen_instrument.variables[0].values == (1, 2, 3, 4, 5, 6)
    assert updated_instrument.variables[0].values == (5, 4, 3, 2, 1, None)
    assert updated_instrument.survey.language == "fr"


def test_reimport_rejects_new_exclusive_option_in_open_survey():
    frozen_instrument = compile_version_0_1_instrument(
        {"name": "q", "type": "checkboxes", "options": ["Cat", "Dog", "Fish"]}
    )
    row = make_question_row("select_multiple pets", "q")
    apply_post_launch_edit(frozen_instrument, import_rows(row)[0])
    with pytest.raises(SurveyError, match="more than the wording of “q”"):
        apply_post_launch_edit(
            frozen_instrument,
            import_rows(row | {"constraint": ". = 'fish' or not(selected(., 'fish'))"})[0],
        )
