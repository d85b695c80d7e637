"""Duplicate form submissions, as after a double click or Back."""

import io
import re

from survey.questionnaire.files import format_survey_toml
from survey.services import lifecycle
from survey.services.accounts import authentication
from survey.storage.repositories import idempotency_keys
from survey.storage.schema import facts
from tests.harness.factories import make_choice, make_number, make_survey
from tests.harness.flask_client import PASSWORD, SiteClient
from tests.harness.html_forms import HtmlPage
from tests.web.researcher.factories import SURVEY_PATH


def test_duplicate_submission_takes_effect_once(owner, database, translated_study, load_survey):
    question_page = HtmlPage(owner, f"{SURVEY_PATH}/new-question")
    new_survey_page = HtmlPage(owner, "/new")
    outline_page = HtmlPage(owner, f"{SURVEY_PATH}/build")
    for _ in range(2):
        question_page.submit({"text": "Do you smoke?"})
        new_survey_page.submit({"title": "Other", "start": "blank"}, form_marker="title")
        outline_page.submit(form_marker="question-days/copy")
        new_survey_page.submit(
            {
                "start": "file",
                "file": (
                    io.BytesIO(format_survey_toml(make_survey(slug="file")).encode()),
                    "a.toml",
                ),
            },
            form_marker="title",
        )
    assert [question.name for question in load_survey().questions] == [
        "faculty",
        "days",
        "days_2",
        "smoke",
    ]
    assert sorted(study.slug for study in lifecycle.list_studies(database)) == [
        "file",
        "habits",
        "other",
    ]
    question_page.submit({"text": "Do you drink?"})
    assert load_survey().questions[-1].name == "drink"


def test_duplicate_submission_returns_the_same_secrets(app, owner, database, translated_study):
    share_page = HtmlPage(owner, f"{SURVEY_PATH}/share")
    account_page = HtmlPage(owner, "/account")
    first_html, second_html = (
        share_page.submit({"count": "3"}, form_marker="count").text for _ in range(2)
    )
    assert first_html == second_html
    assert lifecycle.load_study(database, "habits").invited == 3
    for _ in range(2):
        account_page.submit({"action": "token", "label": "R"}, form_marker="label")
        link_html = account_page.submit(
            {"action": "colleague", "name": "colleague"}, form_marker="name"
        ).text
    assert (
        len(authentication.list_api_tokens(database, authentication.list_accounts(database)[0]))
        == 1
    )
    assert (
        SiteClient(app)
        .submit(re.search(r"/welcome/\w+", link_html)[0], {"password": PASSWORD})
        .status_code
        == 302
    )


def test_rejected_request_and_changed_upload_are_not_duplicates(owner, database, load_survey):
    lifecycle.create_study(
        database, make_survey(make_choice(), make_number(show_if={"faculty": ["Law"]}))
    )
    outline_page = HtmlPage(owner, f"{SURVEY_PATH}/build")
    new_survey_page = HtmlPage(owner, "/new")
    for name in ("faculty", "days", "faculty"):
        outline_page.submit(form_marker=f"question-{name}/delete")
    assert load_survey().questions == ()
    for slug in ("one", "two"):
        file = io.BytesIO(format_survey_toml(make_survey(slug=slug)).encode()), "same.toml"
        new_survey_page.submit({"start": "file", "file": file}, form_marker="title")
        assert load_survey(slug)


def test_api_token_is_not_stored_in_the_idempotency_record(owner, database):
    account_html = (
        HtmlPage(owner, "/account")
        .submit({"label": "R", "action": "token"}, form_marker="label")
        .text
    )
    [token] = set(re.findall(r'[">]([0-9a-f]{40})["<]', account_html))
    with database.begin_read() as connection:
        stored_metadata = str(connection.execute(facts.select()).all())
    assert idempotency_keys.METADATA_NAME_PREFIX in stored_metadata
    assert token not in stored_metadata
