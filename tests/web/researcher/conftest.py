import pytest

from survey.services import lifecycle
from tests.harness.factories import (
    ingest_reports,
    make_choice,
    make_number,
    make_report_body,
    make_score,
    make_survey,
)
from tests.web.researcher.factories import FACULTY_TRANSLATIONS

SURVEY_TRANSLATIONS = {"es": {"title": "Hábitos", "consent": "Acepto"}}


@pytest.fixture
def load_survey(database):
    return lambda slug="habits": lifecycle.load_study(database, slug).survey


@pytest.fixture
def translated_study(database):
    questions = (
        make_choice(translations=FACULTY_TRANSLATIONS),
        make_number(show_if={"faculty": ["Science"]}),
    )
    overrides = {
        "scores": [make_score("faculty[Science]")],
        "consent": "I agree",
        "translations": SURVEY_TRANSLATIONS,
    }
    return lifecycle.create_study(database, make_survey(*questions, **overrides))


@pytest.fixture
def study_with_report(database, translated_study):
    ingest_reports(database, "habits", [make_report_body(lifecycle.open_study(database, "habits"))])
