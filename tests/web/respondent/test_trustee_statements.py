"""What the form, the privacy sheet and the methods state in a survey with a trustee."""

import math

import pytest

from survey.questionnaire.collection_modes.trustee import compute_key_id
from survey.services import lifecycle
from survey.web.respondent import pages
from survey.web.respondent.form_renderer import FormVariant
from survey.web.respondent.privacy import build_privacy_statements
from tests.harness.factories import (
    create_open_study,
    make_choice,
    make_instrument,
    make_score,
    make_survey,
    make_yes_no,
)
from tests.harness.flask_client import extract_page_text
from tests.harness.processes import sqlite_only
from tests.harness.trustee import TRUSTEE

KEY_ID = compute_key_id(TRUSTEE["public_key"])
QUESTIONS = (
    make_yes_no(),
    make_choice("brand", show_if={"smokes": ["Yes"]}),
    make_yes_no("drinks"),
    make_choice(background=True),
)
COLLUSION_WARNING = "If the trustee sides with the researchers, your answers can be read."


def make_statements(*questions, **overrides):
    return build_privacy_statements(make_instrument(*questions, **{"trustee": TRUSTEE} | overrides))


@sqlite_only
def test_form_names_the_trustee_and_makes_no_claim_of_the_local_model(client, database):
    create_open_study(database, *QUESTIONS, trustee=TRUSTEE, scores=[make_score("drinks")])
    text = " ".join(extract_page_text(client.get("/s/habits")).split())
    for expected in (
        "Your trustee: The works council",
        COLLUSION_WARNING,
        "One answer alone could make them at most 75 in 100 sure",
        "except one time in a million",
        "Not protected: assume that this answer can be read.",
        KEY_ID,
    ):
        assert expected in text
    for local_claim in ("chance", "try it", "denied", "not proof"):
        assert local_claim not in text.lower()


@sqlite_only
def test_sheet_has_both_columns_the_dummies_and_the_budget(client, database):
    study = create_open_study(database, *QUESTIONS, trustee=TRUSTEE)
    text = " ".join(extract_page_text(client.get("/s/habits/privacy")).split())
    merged, single = (item.dummies.center for item in study.instrument.design.counted_items)
    for expected in (
        "drinks at most 75 in 100 sure ε = 1.10 at most 98 in 100 sure ε = 3.90",
        "together at most 90 in 100 sure ε = 2.20 almost certain ε = 8.89",
        f"smokes, brand 4 0.5493 {merged} drinks 2 1.0986 {single}",
        "ε = 8.00, δ = 0.000001. This δ is a term of that definition",
        "Three conditions",
        KEY_ID,
    ):
        assert expected in text
    for local_claim in ("deniability", "can be denied", "local differential", "download the noisy"):
        assert local_claim not in text


@sqlite_only
def test_waves_add_both_epsilon_and_delta(client, database):
    create_open_study(database, make_yes_no(), trustee=TRUSTEE, audiences=["A", "B"], waves=True)
    form, sheet = (
        " ".join(extract_page_text(client.get(f"/s/habits{path}")).split())
        for path in ("?audience=A", "/privacy")
    )
    assert "From all 2 waves, they could become at most 90 in 100 sure" in form
    assert "2 in a million for all waves" in form
    assert "at most 90 in 100 sure ε = 2.20 almost certain ε = 7.79" in sheet
    assert "Over all 2 waves, that is ε = 16.00, δ = 0.000002." in sheet


@sqlite_only
def test_draft_without_a_key_has_a_preview_and_a_sheet(client, database):
    survey = make_survey(*QUESTIONS, trustee={"name": "The ombudsperson"})
    study = lifecycle.create_study(database, survey, None)
    sheet = client.get(f"/s/habits/privacy?draft={study.edition}").text
    with client.application.test_request_context():
        preview = pages.render_form_page(study, FormVariant("en", "", "preview", None, False))
    for html in (sheet, preview):
        assert "The ombudsperson" in html
        assert "key has not been added yet" in html


def test_collusion_statement_uses_the_local_epsilon_over_all_waves():
    trustee = TRUSTEE | {"local_epsilon": math.log(9)}
    assert "at most 90 in 100 sure" in make_statements(trustee=trustee).introduction[1]
    statements = make_statements(trustee=trustee, audiences=["A", "B"], waves=True)
    assert COLLUSION_WARNING in statements.introduction


def test_weak_survey_makes_no_promise_but_names_the_trustee():
    statements = make_statements(make_yes_no(), make_yes_no("drinks"), epsilon=4)
    assert statements.heading == "Your answers get little protection"
    assert statements.introduction == [
        "What is sent can give your answers away. Assume that they can be read.",
        f"Trustee: The works council. {COLLUSION_WARNING}",
    ]


def test_figures_under_a_question_carry_their_conditions():
    statements = make_statements(*QUESTIONS, make_yes_no("vapes", epsilon=2))
    details = " ".join(statements.find_question_statement("vapes").details)
    assert "at most 89 in 100 sure. These figures hold except one time in a million" in details


@pytest.mark.parametrize(("question_count", "expected_epsilon"), [(2, "2.20"), (10, "8.00")])
def test_methods_state_epsilon_and_delta_but_no_failure_probability(
    question_count, expected_epsilon
):
    questions = [make_yes_no(f"q{index}") for index in range(question_count)]
    methods = make_statements(*questions).methods_statement
    assert f"together with ε = {expected_epsilon}, δ = 0.000001." in methods
    assert "ε-local differential privacy with ε = 3.90" in methods
    assert "million" not in methods


def test_odds_of_a_whole_report_are_not_capped_by_the_budget():
    statements = make_statements(*(make_yes_no(f"q{index}") for index in range(40)), budget=2)
    # The budget alone would give 89, but its δ is not a probability of failure.
    assert "at most 95 in 100 sure" in statements.whole_report_statement


def test_builder_summary_gives_both_guarantees():
    statements = make_statements(*QUESTIONS)
    assert statements.summarize_protection("smokes") == (
        "From 50-50, someone could become at most 75 in 100 sure. That holds except one time in a "
        "million. If the trustee colludes, it can be read."
    )
    assert "trustee" not in statements.summarize_protection("faculty")
