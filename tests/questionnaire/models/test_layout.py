"""Validation and serialization of sections and grids."""

import pytest

from survey.errors import SurveyError
from survey.questionnaire.models.parsing import parse_survey
from survey.web.respondent import view_models
from tests.harness.factories import make_choice, make_instrument, make_survey, make_yes_no

SECTIONS = [{"name": "one", "title": "One"}, {"name": "two", "text": "Read this."}]
GRID = {"name": "agree", "options": ["No", "Maybe", "Yes"]}


def make_statement(name, **overrides):
    return {"name": name, "text": name, "grid": "agree", **overrides}


def test_question_without_section_inherits_previous_section():
    questions = (
        make_yes_no("a", continue_if=["Yes"]),
        make_yes_no("b"),
        make_yes_no("c", section="one"),
        make_yes_no(),
    )
    survey = make_survey(*questions, sections=[*SECTIONS, {"name": "empty", "title": "Empty"}])
    pages = [
        [block.question.name for _, blocks in page.field_groups for block in blocks]
        for page in view_models.build_form_pages(survey, survey)
    ]
    assert pages == [["a"], ["b"], ["c", "smokes"], []]


def test_grid_options_are_serialized_once_and_inherited_by_statements():
    grid = GRID | {"translations": {"fr": {"options": ["Non", "Peut-être", "Oui"]}}}
    survey = make_survey(make_statement("a"), make_statement("b", values=[3, 2, 1]), grids=[grid])
    assert {question.labels for question in survey.translate("fr").questions} == {
        ("Non", "Peut-être", "Oui")
    }
    assert str(survey.to_data()).count("Maybe") == 1
    assert parse_survey(survey.to_data()) == survey


def test_layout_does_not_affect_fingerprint():
    without_layout = make_instrument(make_choice("a", GRID["options"], type="scale"), make_choice())
    with_layout = make_instrument(
        make_statement("a"),
        make_choice(section="two", shuffle=True),
        grids=[GRID],
        sections=SECTIONS,
    )
    assert with_layout.fingerprint == without_layout.fingerprint


@pytest.mark.parametrize(
    ("questions", "expected_message"),
    [
        ([make_yes_no(section="three")], "There is no section “three”"),
        ([make_yes_no(section="two"), make_yes_no("b", section="one")], "a later section"),
        ([make_yes_no(), make_yes_no("b", continue_if=["Yes"])], "come before all others"),
        ([make_yes_no(continue_if=["Yes"], section="one"), make_yes_no("b")], "a page of its own"),
        ([make_statement("a"), make_yes_no(), make_statement("b")], "must follow one another"),
        ([make_statement("a", options=["Up", "Down"])], "takes this from its grid"),
        ([make_statement("a", grid="other")], "other"),
    ],
)
def test_invalid_layout_is_rejected(questions, expected_message):
    with pytest.raises(SurveyError, match=expected_message):
        make_survey(*questions, sections=SECTIONS, grids=[GRID])
