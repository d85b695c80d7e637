"""What pages state about privacy. test_privacy_accounting.py checks the figures themselves."""

import re

import pytest

from survey.analysis.planning.simulation import simulate_survey
from survey.common.resource_paths import EXAMPLES_DIRECTORY
from survey.questionnaire.files import read_survey_file
from survey.services import invitations, lifecycle
from tests.harness.factories import (
    create_batches,
    create_open_study,
    make_choice,
    make_number,
    make_score,
    make_yes_no,
)
from tests.harness.flask_client import extract_page_text
from tests.harness.processes import sqlite_only

pytestmark = sqlite_only


@pytest.fixture
def fetch_text(client):
    return lambda path="/s/habits", site_client=client: extract_page_text(site_client.get(path))


def test_odds_use_epsilon_and_practice_question_uses_actual_rates(fetch_text, database):
    create_open_study(database, *(make_yes_no(f"q{index}") for index in range(40)))
    page = fetch_text()
    assert "first thought it 50-50. One answer alone could make them at most 75 in 100 sure" in page
    assert "together could make someone almost certain" in page
    assert "many hints on one topic can show the truth" in page
    assert "Of 100 people who answer Yes, about 69 are sent as Yes" in page
    assert not re.search(r"epsilon|ε|\blie\b|which is which|less protection", page)


@pytest.mark.parametrize(("question_count", "expected_percent"), [(2, 90), (3, 97)])
def test_whole_report_bound_increases_with_question_count(
    fetch_text, database, question_count, expected_percent
):
    create_open_study(database, *(make_yes_no(f"q{index}") for index in range(question_count)))
    assert f"together could make someone at most {expected_percent} in 100 sure" in fetch_text()


def test_practice_question_has_the_rate_of_the_first_yes_no_question(fetch_text, database):
    lifecycle.create_study(database, read_survey_file(EXAMPLES_DIRECTORY / "integrity.toml")[0])
    study = lifecycle.open_study(database, "integrity")
    assert round(100 * study.instrument.design.rates[0].if_true) == 73
    assert "about 73 are sent as Yes" in fetch_text("/s/integrity")


def test_only_questions_with_atypical_protection_have_a_statement(fetch_text, database):
    typical_questions = [make_yes_no(f"plain{index}") for index in range(3)]
    atypical_questions = [
        make_yes_no(),
        make_number(show_if={"smokes": "Yes"}),
        make_choice(type="checkboxes"),
        make_yes_no("safer", epsilon=0.5),
        make_yes_no("bare", epsilon=8),
        make_yes_no("staff", background=True),
        make_yes_no("routed", show_if={"staff": "Yes"}),
    ]
    create_open_study(database, *typical_questions, *atypical_questions, budget=100)
    page = fetch_text()
    for expected in (
        "Where a question has less protection, it says so.",
        "at most 75 in 100 sure. That is the usual figure here.",
        "Plain2? Yes No Smokes? This answer has less protection than is usual here. Suppose",
        "at most 90 in 100 sure. Yes No Days? A number from 0 to 60 Faculty?",
        "75 in 100 sure. That is for one box. For the whole list, they could become at most 97 in",
        "Safer? This answer has more protection",
        "Bare? This answer gets little protection: assume that it can be read.",
        "Staff? Not protected: assume that this answer can be read.",
        "Routed? That you were asked this is not protected.",
    ):
        assert expected in page


@pytest.mark.parametrize(
    "question", [make_yes_no(epsilon=8), make_yes_no(background=True)], ids=["8", "background"]
)
def test_weak_protection_shows_a_warning_and_omits_deniability_statements(
    fetch_text, database, question
):
    create_open_study(database, question)
    for path in ("/s/habits", "/s/habits/privacy"):
        assert "can be read" in fetch_text(path)
        assert not re.search(
            "protects you|may have been a No|never leave|can deny|No true", fetch_text(path)
        )


@pytest.mark.parametrize(
    "show_if", [{"a": "Yes", "b": "Yes"}, {"b": "Yes"}], ids=["two parents", "nested"]
)
def test_follow_up_routing_has_its_own_bound(fetch_text, database, show_if):
    middle_question = make_yes_no("b", show_if={} if "a" in show_if else {"a": "Yes"})
    create_open_study(
        database, make_yes_no("a"), middle_question, make_yes_no("c", show_if=show_if)
    )
    assert "at most 97 in 100 sure of whether you were asked one" in fetch_text()
    assert "Whether it was asked at most 97 in 100 sure 3.30" in fetch_text("/s/habits/privacy")


def test_score_is_disclosed_with_its_odds(fetch_text, database):
    create_open_study(
        database,
        make_yes_no("a", send=False),
        make_yes_no("b", send=False),
        scores=[make_score("a", "b")],
    )
    assert "works out “Total” from your answers" in fetch_text()
    assert "at most 75 in 100 sure of it. Some answers are not sent themselves" in fetch_text()
    assert "a · Asked, but not sent at most 75 in 100 sure 1.10" in fetch_text("/s/habits/privacy")


def test_form_discloses_audience_and_invitation(fetch_text, client, database):
    invitations.create_invitations(
        database, create_open_study(database, audiences=["Law & Order"]), 1
    )
    page = fetch_text("/s/habits?audience=Law+%26+Order")
    assert "group “Law & Order”. That is stored as it is" in page
    assert "it may be known that you took part" in page
    assert client.get("/s/habits?audience=Law").status_code == 404


@pytest.mark.parametrize(
    ("questions", "overrides", "expected_text", "absent_text"),
    [
        ([make_yes_no()], {}, "by Warner's design", "audience"),
        ([make_yes_no(optional=True)], {"audiences": ["Law"]}, "was stored as it was", "Warner"),
        ([make_yes_no(), make_yes_no("b")], {"budget": 2}, "randomized jointly", "Warner"),
        ([make_choice(type="checkboxes")], {}, "each checkbox as an item of its own", "simplex"),
        (
            [make_yes_no(), make_choice(background=True)],
            {},
            "to 1 background question were",
            "3.64",
        ),
        (
            [make_yes_no("q_1", send=False), make_yes_no("q_2", send=False)],
            {"scores": [make_score("q_1", "q_2", at_least=2)]},
            "to 2 questions, and then randomized. It was Yes if its parts added up to at least 2",
            "q_1",
        ),
    ],
)
def test_methods_text_describes_the_design(
    fetch_text, owner, database, questions, overrides, expected_text, absent_text
):
    create_batches(
        database,
        simulate_survey(
            create_open_study(database, *questions, **overrides).instrument, 50
        ).reports,
    )
    methods = re.search(
        "We collected.*untruthful answers", fetch_text("/surveys/habits/report", owner)
    )[0]
    assert expected_text in methods
    assert absent_text not in methods


def test_score_of_a_background_answer_states_its_weak_bound(fetch_text, database):
    create_open_study(
        database, make_yes_no(), make_yes_no("staff", background=True), scores=[make_score("staff")]
    )
    assert "at most 99 in 100 sure of it" in fetch_text()


FOUR_WAVES = {"audiences": ["W1", "W2", "W3", "W4"], "waves": True}


def test_waves_state_the_per_wave_and_all_waves_figures(fetch_text, owner, database):
    # Four reports at odds of 3 give odds of 81, and 81 / 82 rounds up to 99 in 100.
    create_open_study(database, make_yes_no(), **FOUR_WAVES, audience_labels={"W2": "Spring"})
    for path in ("/s/habits", "/s/habits?audience=W2"):
        assert (
            "at most 75 in 100 sure. That is for one wave. From all 4 waves, they could become "
            "at most 99 in 100 sure."
        ) in fetch_text(path)
        assert "the same in every wave may get little protection" in fetch_text(path)
    sheet = fetch_text("/s/habits/privacy")
    assert "From one wave From all 4 waves" in sheet
    assert sheet.count("at most 75 in 100 sure ε = 1.10 at most 99 in 100 sure ε = 4.40") == 2
    assert "the same in every wave may get little protection" in sheet
    methods = fetch_text("/surveys/habits/report", owner)
    assert "In each wave, each protected question satisfied" in methods
    assert "all 4 waves, sequential composition gives ε = 4.40 for each question" in methods


def test_every_figure_on_a_form_with_waves_has_an_all_waves_figure(fetch_text, database):
    questions = (
        make_yes_no(),
        make_number(show_if={"smokes": "Yes"}),
        make_choice(type="checkboxes"),
    )
    create_open_study(database, *questions, scores=[make_score("smokes")], budget=100, **FOUR_WAVES)
    text = fetch_text()
    figure_count = len(re.findall(r"in 100 sure|almost certain", text))
    assert figure_count >= 12
    assert figure_count == 2 * text.count("That is for one wave. From all 4 waves")


def test_waves_are_not_called_weak_below_the_threshold(fetch_text, database):
    create_open_study(database, make_yes_no(), audiences=["W1", "W2"], waves=True)
    assert "From all 2 waves, they could become at most 90 in 100 sure" in fetch_text()
    assert "little protection" not in fetch_text()


def test_audiences_that_are_not_waves_have_no_all_waves_figure(fetch_text, database):
    create_open_study(database, make_yes_no(), audiences=["Law", "Arts"])
    assert "wave" not in fetch_text() + fetch_text("/s/habits/privacy")


@pytest.mark.parametrize(
    ("return_urls", "link_sentence_count", "reveals_reason"),
    [
        ({"full_url": "https://panel.example/full"}, 0, False),
        ({"screened_out_url": "https://panel.example/out"}, 2, False),
        ({"declined_url": "https://panel.example/no"}, 1, True),
        (
            {
                "declined_url": "https://panel.example/no",
                "screened_out_url": "https://panel.example/out",
            },
            2,
            True,
        ),
    ],
)
def test_privacy_text_states_what_return_links_disclose(
    fetch_text, database, return_urls, link_sentence_count, reveals_reason
):
    create_open_study(
        database,
        make_yes_no("adult", continue_if=["Yes"]),
        make_yes_no(),
        consent="OK?",
        **return_urls,
    )
    assert fetch_text().count("the link back to your panel shows that") == link_sentence_count
    assert ("It also shows why" in fetch_text()) == reveals_reason
    assert ("can tell declining from" in fetch_text("/s/habits/privacy")) == reveals_reason
