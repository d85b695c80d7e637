"""The edits that the builder allows after a survey opens."""

import re

import pytest

from tests.harness.factories import (
    create_open_study,
    ingest_reports,
    make_choice,
    make_number,
    make_report_body,
    make_survey,
)
from tests.harness.html_forms import HtmlPage
from tests.web.researcher.factories import FACULTY_QUESTION_PATH, SURVEY_PATH, submit_confirmation


def test_open_survey_accepts_only_wording_changes(owner, database, load_survey):
    create_open_study(database, make_choice(), make_number(show_if={"faculty": ["Law"]}))
    submit_confirmation(
        HtmlPage(owner, FACULTY_QUESTION_PATH).submit(
            {"text": "School?", "option-2-label": "Legal"}
        )
    )
    submit_confirmation(
        HtmlPage(owner, f"{SURVEY_PATH}/questions/days").submit({"text": "How long?"})
    )
    assert load_survey() == make_survey(
        make_choice(options=["Arts", "Legal", "Science"], text="School?"),
        make_number(text="How long?", show_if={"faculty": ["Legal"]}),
        history=load_survey().history,
    )
    assert (
        "make a copy"
        in owner.submit(f"{SURVEY_PATH}/list/question-days/delete", follow_redirects=True).text
    )
    assert owner.submit(f"{SURVEY_PATH}/copy").location == "/surveys/habits-2/build"


@pytest.mark.parametrize(
    "move",
    [
        {"option": ["2", "1", "3"]},
        {"option-1-label": "Law", "option-2-label": "Arts"},
        {"option-1-in-es": "Derecho", "option-2-in-es": "Artes"},
        {"option-1-in-es": "derecho", "option-2-in-es": "Letras"},
    ],
)
def test_open_survey_rejects_option_reordering_in_any_language(
    owner, study_with_report, load_survey, move
):
    original_survey = load_survey()
    assert "This moves" in HtmlPage(owner, FACULTY_QUESTION_PATH).submit(move).text
    assert load_survey() == original_survey


def test_rewording_after_reports_requires_confirmation_and_is_listed_in_the_report(
    owner, study_with_report, load_survey
):
    confirmation_page = HtmlPage(owner, FACULTY_QUESTION_PATH).submit(
        {"option-2-label": "Medicine"}
    )
    assert re.search(r">Law</td><td[^>]*>Medicine<", confirmation_page.text)
    assert load_survey().questions[0].options[1] == "Law"
    warning_digest = re.search(r'name="confirmed" value="(\w+)"', confirmation_page.text)[1]
    assert (
        "Nothing is saved yet"
        in confirmation_page.submit({"option-2-label": "Music", "confirmed": warning_digest}).text
    )
    submit_confirmation(confirmation_page)
    assert load_survey().questions[0].options[1] == "Medicine"
    assert re.search(r"“Law”.*“Medicine”", owner.get(f"{SURVEY_PATH}/report").text)


@pytest.mark.parametrize(
    ("path", "change", "expected_text"),
    [
        ("questions/faculty", {"hint": "Or the one next door"}, "next door” was added to faculty"),
        ("translation?language=es", {"remove": ""}, "“Derecho” in faculty (es) was reworded"),
    ],
)
def test_added_hint_and_removed_language_count_as_rewordings(
    owner, study_with_report, load_survey, path, change, expected_text
):
    original_survey = load_survey()
    confirmation_page = HtmlPage(owner, f"{SURVEY_PATH}/{path}").submit(change)
    assert load_survey() == original_survey
    warning_digest = re.search(r'name="confirmed" value="(\w+)"', confirmation_page.text)[1]
    confirmation_page.submit(change | {"confirmed": warning_digest})
    assert expected_text in owner.get(f"{SURVEY_PATH}/report").text


def test_form_omits_other_audience_labels_and_wording_history(owner, client, database):
    study = create_open_study(
        database, make_choice(), audiences=["a", "b"], audience_labels={"a": "North", "b": "South"}
    )
    ingest_reports(database, "habits", [make_report_body(study)])
    submit_confirmation(HtmlPage(owner, FACULTY_QUESTION_PATH).submit({"option-2-label": "Legal"}))
    form_html = client.get("/s/habits?audience=a").text
    assert [text for text in ("“North”", "South", "Law") if text in form_html] == ["“North”"]


def test_deleting_a_section_of_an_open_survey_requires_confirmation(owner, database, load_survey):
    sections = [{"name": "recent", "text": "In the last 12 months"}]
    create_open_study(database, make_choice(section="recent"), sections=sections)
    confirmation_page = HtmlPage(owner, f"{SURVEY_PATH}/build").submit(
        form_marker="section-recent/delete"
    )
    assert "In the last 12 months" in confirmation_page.text
    assert load_survey().sections
    warning_digest = re.search(r'name="confirmed" value="(\w+)"', confirmation_page.text)[1]
    owner.submit(confirmation_page.path, {"confirmed": warning_digest})
    assert not load_survey().sections
