"""Creating, importing and deleting surveys."""

import io

from survey.questionnaire.files import parse_survey_file
from survey.services import lifecycle
from tests.harness.factories import create_open_study
from tests.web.researcher.factories import SURVEY_PATH


def test_survey_file_round_trips_through_export_and_import(owner, load_survey):
    owner.submit("/new", {"start": "integrity"})
    exported_toml = owner.get("/surveys/integrity/survey.toml").data
    assert parse_survey_file(exported_toml, "x.toml")[0] == load_survey("integrity")
    owner.submit("/new", {"start": "file", "file": (io.BytesIO(exported_toml), "x.toml")})
    assert load_survey("integrity-2").questions == load_survey("integrity").questions


def test_oversized_upload_is_rejected(owner, client):
    assert client.post("/other-data", data=b"x" * 500_001).status_code == 413
    response = owner.post("/new", data=b"x" * 6_000_001)
    assert response.status_code == 413
    assert "6,000,000 bytes" in response.text


def test_deletion_requires_matching_slug(owner, database):
    create_open_study(database)
    assert owner.submit(f"{SURVEY_PATH}/delete", {"slug": "yes"}).status_code == 400
    owner.submit(f"{SURVEY_PATH}/delete", {"slug": "habits"})
    assert lifecycle.find_study(database, "habits") is None


def test_empty_draft_pages_return_200_or_400(owner):
    owner.submit("/new", {"start": "blank", "title": "Habits"})
    pages = (
        "",
        "build",
        "about",
        "plan",
        "plan.csv",
        "share",
        "groups",
        "crosstab",
        "regression",
        "report",
        "preview",
        "simulation",
        "estimates.csv",
        "results.xlsx",
        "reports.zip",
        "survey.toml",
    )
    assert {owner.get(f"{SURVEY_PATH}/{page}").status_code for page in pages} == {200, 400}
    assert (
        "no questions to send yet"
        in owner.submit(f"{SURVEY_PATH}/open", follow_redirects=True).text
    )
