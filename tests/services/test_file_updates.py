"""`survey update` keeps what was set on the site, and asks before it widens access."""

import pytest
import tomli_w

from survey.questionnaire.models.parsing import parse_survey
from survey.services import invitations, lifecycle
from tests.harness.factories import (
    ingest_and_list_rejection_codes,
    make_choice,
    make_report_body,
    make_yes_no,
)
from tests.harness.workbooks import make_workbook

FILE_DATA = {
    "slug": "habits",
    "title": "Habits",
    "questions": [
        make_choice(background=True),
        make_yes_no("mood", type="scale", options=["Low", "Middling", "High"]),
        make_yes_no(),
    ],
}
SITE_SETTINGS = {
    "cap": 100,
    "closes_at": "2090-01-01T12:00:00",
    "opens_at": "2020-01-01T12:00:00",
    "timezone": "Europe/Madrid",
    "consent": "I agree",
    "help": "Call 116 123",
    "invitation_only": True,
    "results": {"weights": {"faculty": {"Arts": 100, "Law": 200, "Science": 300}}},
    "translations": {"es": {"title": "Hábitos"}},
}
SPANISH_OPTIONS = {"es": {"text": "¿Facultad?", "options": ["Artes", "Derecho", "Ciencias"]}}


@pytest.fixture
def write_file(tmp_path):
    def write_survey_file(**changes):
        path = tmp_path / "habits.toml"
        path.write_text(tomli_w.dumps(FILE_DATA | changes))
        return path

    return write_survey_file


def load_stored_survey(database):
    return lifecycle.load_study(database, "habits").survey


def edit_on_site(database, settings, question_changes=()):
    study = lifecycle.load_study(database, "habits")
    data = study.survey.to_data() | settings
    for question, changes in zip(data["questions"], question_changes, strict=False):
        question |= changes
    return lifecycle.revise_study(database, study, parse_survey(data), confirm=lambda _: True)


@pytest.fixture
def draft(run_cli, sqlite_database, write_file):
    run_cli("create", write_file())
    question_changes = {"translations": SPANISH_OPTIONS}, {"values": [3, 2, 1]}, {"epsilon": 0.5}
    return edit_on_site(sqlite_database, SITE_SETTINGS, question_changes)


@pytest.mark.parametrize("is_open", [False, True])
def test_update_with_unchanged_file_keeps_every_site_setting(
    run_cli, sqlite_database, write_file, draft, is_open
):
    if is_open:
        run_cli("open", "habits")
    expected = load_stored_survey(sqlite_database)
    notice = run_cli("update", write_file()).stderr
    assert load_stored_survey(sqlite_database) == expected
    assert "cap" in notice
    assert "results.weights" in notice


def test_update_does_not_admit_uninvited_or_spent_invitations(
    run_cli, sqlite_database, write_file, draft
):
    study = lifecycle.open_study(sqlite_database, "habits")
    used_token, unused_token = invitations.create_invitations(sqlite_database, study, 2)
    assert ingest_and_list_rejection_codes(
        sqlite_database, make_report_body(study, invitation=used_token)
    ) == [None]
    run_cli("update", write_file(title="Customs"))
    bodies = (
        make_report_body(study),
        make_report_body(study, invitation=used_token),
        make_report_body(study, invitation=unused_token),
    )
    assert ingest_and_list_rejection_codes(sqlite_database, *bodies) == [
        "invitation",
        "invitation",
        None,
    ]
    assert load_stored_survey(sqlite_database).title == "Customs"


@pytest.mark.parametrize(
    ("changes", "expected_warning"),
    [
        ({"invitation_only": False}, "invitation_only is turned off"),
        ({"invitation_only": False, "shared_device": True}, "shared_device is turned on"),
        ({"cap": 101}, "cap is raised to 101"),
        ({"cap": ""}, "cap is removed"),
        ({"closes_at": "2090-01-02T12:00:00"}, "closes_at moves"),
        ({"closes_at": ""}, "closes_at is removed"),
        ({"timezone": "UTC"}, "closes_at moves"),
        ({"opens_at": "2019-01-01T12:00:00"}, "opens_at moves"),
        ({"min_group_size": 3}, "min_group_size is lowered"),
        ({"consent": ""}, "consent is removed"),
        ({"epsilon": 3}, "epsilon is raised"),
        ({"questions": [*FILE_DATA["questions"][:2], make_yes_no(epsilon=1)]}, "a higher epsilon"),
        (
            {"questions": [*FILE_DATA["questions"][:2], make_yes_no(background=True)]},
            "not protected",
        ),
        (
            {"questions": [make_choice(text="Stolen?"), *FILE_DATA["questions"][1:]]},
            "stays an unprotected",
        ),
        ({"help": ""}, "help is removed"),
        ({"questions": FILE_DATA["questions"][:2]}, "“smokes” is not in the file"),
    ],
)
def test_update_that_widens_access_or_deletes_requires_yes(
    run_cli, sqlite_database, write_file, draft, changes, expected_warning
):
    path = write_file(**changes)
    assert expected_warning in run_cli("update", path, status=1).stderr
    assert load_stored_survey(sqlite_database) == draft.survey
    assert expected_warning in run_cli("update", path, "--yes").stderr
    assert load_stored_survey(sqlite_database) != draft.survey


def test_update_that_narrows_access_needs_no_confirmation(
    run_cli, sqlite_database, write_file, draft
):
    run_cli("update", write_file(cap=50, closes_at="2089-01-01T12:00:00", translations={}))
    survey = load_stored_survey(sqlite_database)
    assert (survey.cap, survey.closes_at.year, survey.translations) == (50, 2089, {})


def test_reordered_options_do_not_keep_translations_or_values_by_index(
    run_cli, sqlite_database, write_file, draft
):
    questions = [
        make_choice(options=["Law", "Arts", "Science"]),
        make_yes_no("mood", type="scale", options=["High", "Middling", "Low"]),
        make_yes_no(),
    ]
    warnings = run_cli("update", write_file(questions=questions), "--yes").stderr
    faculty, mood, smokes = load_stored_survey(sqlite_database).questions
    assert "“faculty” gets other options, so it loses translations.es.options" in warnings
    assert "“mood” gets other options, so it loses values" in warnings
    assert faculty.translations["es"].translated_fields == {"text": "¿Facultad?"}
    assert (faculty.background, mood.values, smokes.epsilon) == (True, (), 0.5)


def test_weights_and_filters_are_merged_by_variable(run_cli, sqlite_database, write_file, draft):
    results = {"weights": {"audience": {"North": 1, "South": 2}}, "findings": ["smokes"]}
    run_cli("update", write_file(audiences=["North", "South"], results=results))
    assert set(load_stored_survey(sqlite_database).results.weights) == {"faculty", "audience"}


def test_question_of_another_type_does_not_inherit_background(
    run_cli, sqlite_database, write_file, draft
):
    questions = [make_yes_no("faculty", text="Stolen at work?"), *FILE_DATA["questions"][1:]]
    run_cli("update", write_file(questions=questions), "--yes")
    assert not load_stored_survey(sqlite_database).get_question("faculty").background


def test_conflict_with_a_kept_key_names_that_key(run_cli, write_file, draft):
    questions = [
        *FILE_DATA["questions"][:2],
        make_yes_no(send=False),
        make_yes_no("daily", show_if={"smokes": "Yes"}),
    ]
    error = run_cli("update", write_file(questions=questions), status=1).stderr
    assert "has no ε of its own" in error
    assert "Kept, because the file doesn't mention them" in error


def test_update_keeps_a_main_language_chosen_on_the_site(run_cli, sqlite_database, write_file):
    path = write_file(questions=[make_yes_no()])
    run_cli("create", path)
    spanish = {"language": "es", "title": "Hábitos", "translations": {"en": {"title": "Habits"}}}
    question = {"text": "¿Fuma?", "translations": {"en": {"text": "Smokes?"}}}
    expected = edit_on_site(sqlite_database, spanish, [question]).survey
    run_cli("update", path)
    assert load_stored_survey(sqlite_database) == expected


def test_update_from_xlsform_keeps_consent_help_and_privacy(run_cli, sqlite_database, tmp_path):
    def write_xlsform(relevant):
        sheets = {
            "survey": [
                ["type", "name", "label", "required", "relevant"],
                ["select_one yes_no", "smokes", "Smokes?", "yes", ""],
                ["select_one yes_no", "daily", "Daily?", "yes", relevant],
            ],
            "choices": [
                ["list_name", "name", "label"],
                ["yes_no", "y", "Yes"],
                ["yes_no", "n", "No"],
            ],
        }
        path = tmp_path / "habits.xlsx"
        path.write_bytes(make_workbook(**sheets))
        return path

    path = write_xlsform("${smokes} = 'y'")
    run_cli("create", path)
    expected = edit_on_site(
        sqlite_database, SITE_SETTINGS | {"results": {}}, [{"epsilon": 0.5}]
    ).survey
    run_cli("update", path)
    assert load_stored_survey(sqlite_database) == expected
    assert expected.get_question("daily").show_if
    run_cli("update", write_xlsform(""))
    assert not load_stored_survey(sqlite_database).get_question("daily").show_if


def test_disabling_public_link_of_open_survey_requires_yes(run_cli, sqlite_database, write_file):
    run_cli("create", write_file())
    run_cli("open", "habits")
    for arguments in (("update", write_file(invitation_only=True)), ("invite", "habits", 5)):
        assert "will be refused" in run_cli(*arguments, status=1).stderr
        assert not load_stored_survey(sqlite_database).invitation_only
    assert run_cli("invite", "habits", 5, "--yes").stdout.count("#invitation=") == 5
    assert run_cli("invite", "habits", 2).stdout.count("#invitation=") == 2
