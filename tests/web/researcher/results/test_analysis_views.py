"""The group comparison, crosstab and regression pages."""

import re

import pytest

import survey
from tests.harness.factories import create_batches, create_open_study, make_choice, make_yes_no
from tests.harness.flask_client import extract_page_text
from tests.harness.processes import sqlite_only
from tests.web.researcher.factories import (
    SURVEY_PATH,
    create_campus_reports,
    create_simulated_reports,
)


@pytest.mark.parametrize(
    "path",
    [
        "crosstab.csv?rows=smokes&columns=faculty&anytime=1",
        "regression.csv?formula=smokes~1&by=faculty",
        "diagnostics.csv?where=faculty=Law",
        "estimates.csv?reference=Law",
    ],
)
def test_inapplicable_query_parameter_is_rejected(owner, database, path):
    create_campus_reports(database, 100)
    assert "doesn&#39;t apply" in owner.get(f"{SURVEY_PATH}/{path}").text


@sqlite_only
def test_groups_page_shows_one_question_and_rejects_too_many_estimates(owner, database):
    questions = [
        make_choice("wide", list(map(str, range(250)))),
        *(make_yes_no(f"q{index}") for index in range(40)),
    ]
    study = create_open_study(
        database, *questions[::-1], audiences=list(map(str, range(200))), budget=100
    )
    create_batches(database, survey.simulate(study.instrument, 2000))
    response = owner.get(f"{SURVEY_PATH}/groups")
    assert response.status_code == 200
    assert response.text.count("<h2") == 1
    assert len(response.data) < 300_000
    assert "can show at most 1,500" in owner.get(f"{SURVEY_PATH}/groups?question=wide").text


def test_regression_page_describes_outcome_and_predicted_shares(owner, database):
    create_campus_reports(database)
    text = extract_page_text(
        owner.get(f"{SURVEY_PATH}/regression?outcome=smokes&predictor=faculty")
    )
    assert "What goes with “Yes” to “Smokes?”" in text
    match = re.search(
        r"Arts reference predicted ([\d.]+)% Law .* Science .*? predicted ([\d.]+)%", text
    )
    assert list(map(float, match.groups())) == pytest.approx([10, 70], abs=12)


def test_formula_cannot_execute_code(owner, database, tmp_path):
    create_simulated_reports(database, 300)
    formula = f"smokes ~ I(open({str(tmp_path / 'ran')!r}, 'w'))"
    assert (
        owner.get(f"{SURVEY_PATH}/regression", query_string={"formula": formula}).status_code == 400
    )
    assert not (tmp_path / "ran").exists()
