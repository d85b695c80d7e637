"""Rewording an opened survey requires confirmation, and is recorded in its history."""

from functools import reduce
from operator import getitem

import pytest

from survey.errors import ConfirmationRequiredError
from survey.questionnaire.models.parsing import parse_survey
from survey.services import lifecycle
from survey.storage.repositories import studies
from tests.harness.factories import (
    create_open_study,
    ingest_reports,
    make_choice,
    make_report_body,
    make_yes_no,
)


def create_study_with_report(database, *questions):
    ingest_reports(database, "habits", [make_report_body(create_open_study(database, *questions))])
    return lifecycle.load_study(database, "habits")


def edit_first_question(survey, **changes):
    data = survey.to_data()
    data["questions"][0] |= changes
    return parse_survey(data)


def test_rewording_scale_end_label_requires_confirmation(database):
    scale = make_yes_no(type="scale", min=1, max=5, low_label="Never", high_label="Always")
    study = create_study_with_report(database, scale)
    reworded = edit_first_question(study.survey, low_label="Rarely")
    with pytest.raises(ConfirmationRequiredError, match="Rarely"):
        lifecycle.revise_study(database, study, reworded)


def test_rewording_with_relay_backlog_requires_confirmation(database):
    study = create_open_study(database)
    with database.begin_write() as connection:
        studies.update_study(connection, study.id, waiting=3)
    study = lifecycle.load_study(database, "habits")
    with pytest.raises(ConfirmationRequiredError):
        lifecycle.revise_study(database, study, edit_first_question(study.survey, text="Vapes?"))


def test_revision_from_original_survey_keeps_rewording_history(database):
    study = create_study_with_report(database)
    original = study.survey
    for text in ("Vapes?", "Chews?"):
        edited = edit_first_question(original, text=text)
        study = lifecycle.revise_study(database, study, edited, confirm=lambda _: True)
    assert [rewording.new for rewording in study.survey.history.rewordings] == ["Vapes?", "Chews?"]


SURVEY_TEXT_FIELDS = {
    "intro": "Think of this year.",
    "consent": "I agree",
    "sections": [
        {"name": "recent", "title": "Lately", "text": "In the last 12 months"},
        {"name": "ever", "text": "In your whole life"},
    ],
}


@pytest.mark.parametrize(
    ("path", "value", "expected"),
    [
        (("questions", 0, "options", 0), "Engineering", ("faculty", "Arts", "Engineering")),
        (("consent",), "I accept", ("the consent text", "I agree", "I accept")),
        (("intro",), "", ("the introduction", "Think of this year.", "")),
        (("sections", 0, "title"), "Ever", ("the page recent", "Lately", "Ever")),
        (("sections", 1, "text"), "Today", ("the page ever", "In your whole life", "Today")),
        (
            ("questions", 1, "section"),
            "ever",
            ("the page of mood", "In the last 12 months", "In your whole life"),
        ),
        (("questions", 1, "values"), [3, 2, 1], ("mood", "1, 2, 3", "3, 2, 1")),
        (("questions", 1, "unscored"), ["3"], ("mood", "1, 2, 3", "1, 2, unscored")),
    ],
)
def test_change_of_meaning_is_confirmed_and_recorded_before_any_report(
    sqlite_database, path, value, expected
):
    questions = (
        make_choice(section="recent"),
        make_yes_no("mood", type="scale", max=3),
        make_yes_no(section="ever"),
    )
    study = create_open_study(sqlite_database, *questions, **SURVEY_TEXT_FIELDS)
    data = study.survey.to_data()
    reduce(getitem, path[:-1], data)[path[-1]] = value
    with pytest.raises(ConfirmationRequiredError):
        lifecycle.revise_study(sqlite_database, study, parse_survey(data))
    revised = lifecycle.revise_study(
        sqlite_database, study, parse_survey(data), confirm=lambda _: True
    )
    last_rewording = revised.survey.history.rewordings[-1]
    assert (
        last_rewording.name,
        last_rewording.old,
        last_rewording.new,
        last_rewording.reports,
    ) == (*expected, 0)
