"""Pages show a score's share of all respondents, with the share of unknown scores beside it."""

import pytest

from survey.services import lifecycle
from survey.services.accounts import memberships
from tests.harness.factories import (
    create_open_study,
    ingest_reports,
    make_choice,
    make_number,
    make_report_body,
    make_score,
    make_yes_no,
)
from tests.harness.flask_client import extract_page_text
from tests.web.researcher.factories import SURVEY_PATH, create_simulated_reports

SCORE_PARTS = [make_yes_no(name, optional=True, send=False) for name in "abc"]


def test_summary_states_reported_and_unknown_shares(owner, database):
    study = create_open_study(database, *SCORE_PARTS, scores=[make_score(*"abc")])
    # At a = 0.6 and b = 0.2, these are the reports of 50% No, 20% Yes and 30% unknown.
    reported_options = [0] * 400 + [1] * 280 + [2] * 320
    ingest_reports(
        database, "habits", [make_report_body(study, [[option]]) for option in reported_options]
    )
    for page in ("", "report"):
        text = extract_page_text(owner.get(f"{SURVEY_PATH}/{page}"))
        assert "About 20.0% reported at least one of these (95% interval" in text
        assert "For 30.0% it is unknown, because they skipped a part." in text
        assert "the real share is about 20.0%. If all of them are, it is about 50.0%." in text


def test_no_page_drops_unknown_scores_or_labels_them_declined(owner, database):
    scores = [make_score(*"abc"), make_score(*"abc", name="banded", bands=[1, 2])]
    results = {"findings": ["total", "banded"], "breakdowns": ["audience"]}
    create_simulated_reports(
        database, 4000, *SCORE_PARTS, make_yes_no(), scores=scores, results=results
    )
    memberships.set_results_public(database, "habits", True)
    public_path = f"/results/{lifecycle.load_study(database, 'habits').public_token}"
    pages = ["", "groups", "report", "simulation", "charts/total.svg", "charts/banded.svg"]
    pages += ["crosstab?rows=total&columns=smokes", "regression?formula=smokes~total"]
    for path in [public_path, *(f"{SURVEY_PATH}/{page}" for page in pages)]:
        text = extract_page_text(owner.get(path)).replace(
            "that option is called “Prefer not to say”", ""
        )
        assert "Unknown" in text, path
        for phrase in ("Prefer not to say", "with a score", "of those who answered"):
            assert phrase not in text, path
    assert extract_page_text(owner.get(f"{SURVEY_PATH}/report")).count("unknown for ") == 4


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (make_score(*"abc", at_least=2), "reported at least 2 of these"),
        (make_score(*"abc", at_least=3), "reported all of these"),
        (make_score("days", at_least=10), "reported a total of at least 10"),
        (make_score("days", bands=[59]), "reported a total in the band “Under 59”"),
        (make_score("often", at_least=2), "because they gave an answer such as “Don't know”."),
    ],
)
def test_summary_describes_score_definition(owner, database, definition, expected):
    scale = make_choice("often", ["Rarely", "Often", "Unsure"], type="scale", unscored=["Unsure"])
    questions = [question | {"send": False} for question in (*SCORE_PARTS, make_number(), scale)]
    used_questions = [question for question in questions if question["name"] in definition["sum"]]
    create_simulated_reports(database, 2000, *used_questions, scores=[definition])
    assert expected in extract_page_text(owner.get(f"{SURVEY_PATH}/"))


def test_trend_shows_unknown_share_of_each_wave(owner, database):
    create_simulated_reports(database, 2000, *SCORE_PARTS, scores=[make_score(*"abc")], waves=True)
    trend_text = extract_page_text(owner.get(f"{SURVEY_PATH}/")).partition("wave by wave")[2]
    assert trend_text.count("unknown for about") == 2
