import re

import pytest

from survey.services import lifecycle
from tests.harness.factories import make_choice, make_number, make_survey, make_yes_no
from tests.harness.html_forms import HtmlPage
from tests.web.researcher.factories import SURVEY_PATH

MOOD_QUESTION = make_choice("mood", ["Low", "Fair", "Good", "High", "Don't know"], type="scale")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"type": "any", "sum": ["smokes", "used[Law]", "mood"]}, (("smokes", "used[Law]"), 1, ())),
        ({"type": "top", "scale": "mood", "top": "2"}, (("mood[Good]", "mood[High]"), 1, ())),
        ({"type": "total", "sum": ["mood", "days"], "at_least": "10"}, (("mood", "days"), 10, ())),
        ({"type": "bands", "sum": ["days"], "bands": "5, 10"}, (("days",), None, (5, 10))),
        ({"type": "mean", "sum": ["mood"], "at_least": "3"}, (("mood",), None, ())),
    ],
)
def test_score_form_creates_each_score_type(owner, database, load_survey, fields, expected):
    lifecycle.create_study(
        database,
        make_survey(
            make_yes_no(), make_choice("used", type="checkboxes"), MOOD_QUESTION, make_number()
        ),
    )
    owner.submit(f"{SURVEY_PATH}/new-score", fields | {"text": "Headline", "sending": "score"})
    (score,) = load_survey().scores
    assert (score.sum, score.at_least, score.bands) == expected
    assert [
        question.name for question in load_survey().questions if not question.send
    ] == score.question_names
    checked_values = re.findall(
        r'name="sum" value="([^"]+)" checked', owner.get(f"{SURVEY_PATH}/scores/headline").text
    )
    assert tuple(checked_values) == score.sum
    for page in ("build", "plan", "simulation", "preview", "translation?language=es"):
        assert owner.get(f"{SURVEY_PATH}/{page}").status_code == 200

    owner.submit(f"{SURVEY_PATH}/scores/headline/delete")
    assert "were not sent before" in owner.get(f"{SURVEY_PATH}/build").text
    assert all(question.send for question in load_survey().questions)


def test_score_costs_are_computed_for_both_send_modes_without_saving(owner, database, load_survey):
    lifecycle.create_study(
        database, make_survey(*(make_yes_no(f"q{index}") for index in range(19)))
    )
    fields = {"type": "any", "sum": [f"q{index}" for index in range(19)], "pricing": ""}
    page = owner.submit(f"{SURVEY_PATH}/new-score", fields).text
    assert re.findall(r'id="cost-\w+" data-price>: ([\d,]+)', page) == ["3,586", "4,230"]
    assert re.findall(r"at most (\d+) in 100 sure</b> of one answer", page) == ["75", "90"]
    assert load_survey().scores == ()


def test_score_points_and_range_appear_on_editor_outline_and_opening_checklist(owner, database):
    lifecycle.create_study(database, make_survey(make_yes_no()))
    rows = {"statement": list("abc"), **{f"statement-{key}-label": f"Sign {key}" for key in "abc"}}
    HtmlPage(owner, f"{SURVEY_PATH}/new-grid?ready=How often").submit(rows)
    part_names = [
        question.name for question in lifecycle.load_study(database, "habits").survey.questions[1:]
    ]
    form_data = {
        "text": "Strain",
        "type": "total",
        "sum": part_names,
        "at_least": "10",
        "sending": "score",
    }
    pages = [owner.submit(f"{SURVEY_PATH}/new-score", form_data | {"pricing": ""}).text]
    pages += [owner.submit(f"{SURVEY_PATH}/new-score", form_data, follow_redirects=True).text]
    for page in (*pages, owner.get(f"{SURVEY_PATH}/open").text):
        assert re.search(r"Points: 0 = Never;[^<]* Totals run from 0 to 12\.", page)
