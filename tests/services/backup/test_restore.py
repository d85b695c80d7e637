"""A restore recovers reports, but never reinstates revoked access."""

import sqlite3
import time
from contextlib import closing

import pytest
import sqlalchemy as sa

from survey.errors import SurveyError
from survey.services import invitations, lifecycle
from survey.services.accounts import authentication, memberships
from survey.services.backup import backup_writer, restore
from survey.services.maintenance import MaintenanceTask
from survey.settings import Settings
from survey.storage import schema
from survey.storage.backup import study_copy
from survey.storage.database import Database
from survey.storage.repositories.accounts import Role
from tests.harness.factories import (
    create_open_study,
    ingest_and_list_rejection_codes,
    ingest_reports,
    make_report_body,
    make_survey,
)
from tests.harness.flask_client import PASSWORD, SiteClient


def accept_data_loss(losses):
    pass


def register_account(database, name):
    session_token = authentication.redeem_link_token(
        database, authentication.create_account(database, name), "", PASSWORD
    )
    return authentication.find_account_by_token(database, "session", session_token)


def count_survey_rows(database):
    with database.begin_read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(schema.surveys))


@pytest.mark.parametrize("deleted", [False, True])
def test_restore_does_not_reinstate_revoked_access(database, tmp_path, deleted):
    _, removed_account, *_ = (
        register_account(database, name) for name in ("host", "leaver", "demoted", "unshared")
    )
    api_token = authentication.create_api_token(database, removed_account, "script")
    study = create_open_study(database)
    for name in ("leaver", "demoted", "unshared"):
        memberships.set_member_role(database, "habits", name, Role.editor)
    memberships.set_results_public(database, "habits", True)
    public_token = lifecycle.load_study(database, "habits").public_token
    used_before_backup, used_after_backup, unused = invitations.create_invitations(
        database, study, 3
    )
    ingest_reports(database, "habits", [make_report_body(study, invitation=used_before_backup)])
    backup_writer.create_backup(database, tmp_path / "backup")

    (created_after_backup,) = invitations.create_invitations(
        database, lifecycle.load_study(database, "habits"), 1
    )
    ingest_reports(database, "habits", [make_report_body(study, invitation=used_after_backup)])
    authentication.delete_account(database, "leaver")
    memberships.set_member_role(database, "habits", "demoted", Role.viewer)
    memberships.set_member_role(database, "habits", "unshared", None)
    memberships.set_results_public(database, "habits", False)
    lifecycle.close_study(database, "habits")
    if deleted:
        lifecycle.delete_study(database, "habits")
    notes = " ".join(
        restore.restore_backup(database, tmp_path / "backup", confirm=accept_data_loss).notes
    )

    restored = lifecycle.load_study(database, "habits")
    assert restored.state == "closed"
    assert restored.received == 1
    assert restored.sealed == 1
    assert restored.merged
    with pytest.raises(SurveyError, match="don't match"):
        authentication.sign_in(database, "leaver", PASSWORD)
    assert authentication.find_account_by_token(database, "api", api_token) is None
    assert memberships.find_published_study(database, public_token) is None
    assert memberships.read_member_roles(database, restored) == {
        "host": Role.owner,
        "demoted": Role.viewer,
    }
    for expected_note in ("stays removed", "keeps its results private", "stays closed"):
        assert expected_note in notes
    assert ("all are cancelled" in notes) == deleted

    lifecycle.open_study(database, "habits")
    bodies = [
        make_report_body(study, invitation=invitation)
        for invitation in (used_before_backup, used_after_backup, unused, created_after_backup)
    ]
    assert (
        ingest_and_list_rejection_codes(database, *bodies)
        == ["invitation"] * 2 + ["invitation" if deleted else None] * 2
    )
    assert count_survey_rows(database) == 1


def test_restore_reverts_wording_but_keeps_distribution_settings(sqlite_database, tmp_path):
    study = create_open_study(sqlite_database, shared_device=True)
    backup_writer.create_backup(sqlite_database, tmp_path / "backup")
    restrictions = {"invitation_only": True, "cap": 5, "closes_at": "2090-01-01T00:00"}
    lifecycle.revise_study(sqlite_database, study, make_survey(title="Customs", **restrictions))
    restore.restore_backup(sqlite_database, tmp_path / "backup", confirm=pytest.fail)
    restored = lifecycle.load_study(sqlite_database, "habits")
    assert restored.survey == make_survey(**restrictions)
    assert ingest_and_list_rejection_codes(sqlite_database, make_report_body(study)) == [
        "invitation"
    ]


def test_restore_skips_deleted_accounts_and_roles_of_reused_names(sqlite_database, tmp_path):
    source_database = Database.from_sqlite_file(tmp_path / "elsewhere.sqlite3")
    for name in ("gone", "namesake", "newcomer"):
        register_account(source_database, name)
    create_open_study(source_database)
    for name in ("namesake", "newcomer"):
        memberships.set_member_role(source_database, "habits", name, Role.viewer)
    backup_writer.create_backup(source_database, tmp_path / "backup")
    source_database.disconnect()
    for name in ("host", "gone", "namesake"):
        authentication.create_account(sqlite_database, name)
    for name in ("gone", "namesake"):
        authentication.delete_account(sqlite_database, name)
    authentication.create_account(sqlite_database, "namesake")

    restore.restore_backup(sqlite_database, tmp_path / "backup")
    assert [account.name for account in authentication.list_accounts(sqlite_database)] == [
        "host",
        "namesake",
        "newcomer",
    ]
    members = memberships.read_member_roles(
        sqlite_database, lifecycle.load_study(sqlite_database, "habits")
    )
    assert members == {"host": Role.owner, "newcomer": Role.viewer}


def test_restore_command_reports_dropped_count_and_requires_confirmation(
    sqlite_database, run_cli, tmp_path
):
    study = create_open_study(sqlite_database)
    run_cli("backup", tmp_path / "empty")
    ingest_reports(sqlite_database, "habits", [make_report_body(study) for _ in range(3)])
    run_cli("backup", tmp_path / "three")
    run_cli("restore", tmp_path / "three", "--replace")

    prompt = run_cli("restore", tmp_path / "empty", "--replace", status=1, input="n\n").stderr
    assert "drops 3 of its 3 reports" in prompt
    assert "add --yes" in run_cli("restore", tmp_path / "empty", "--replace", status=1).stderr
    assert lifecycle.load_study(sqlite_database, "habits").received == 3
    assert count_survey_rows(sqlite_database) == 1
    run_cli("restore", tmp_path / "empty", "--replace", input="y\n")

    # The backup has more reports, but not this one.
    ingest_reports(sqlite_database, "habits", [make_report_body(study)])
    assert "drops 1 of its 1" in run_cli("restore", tmp_path / "three", "--replace", "--yes").stderr
    assert lifecycle.load_study(sqlite_database, "habits").received == 3


def test_restore_aborts_if_report_arrives_after_confirmation(
    sqlite_database, tmp_path, monkeypatch
):
    study = create_open_study(sqlite_database)
    confirm_data_loss = restore._confirm_data_loss
    backup_writer.create_backup(sqlite_database, tmp_path / "backup")
    monkeypatch.setattr(
        restore,
        "_confirm_data_loss",
        lambda *args: (
            confirm_data_loss(*args),
            ingest_reports(sqlite_database, "habits", [make_report_body(study)]),
        ),
    )
    with pytest.raises(SurveyError, match="received new reports"):
        restore.restore_backup(sqlite_database, tmp_path / "backup", confirm=pytest.fail)
    assert lifecycle.load_study(sqlite_database, "habits").received == 1


def test_other_surveys_ingest_during_large_restore(sqlite_database, tmp_path, monkeypatch):
    large_study, other_study = (
        create_open_study(sqlite_database),
        create_open_study(sqlite_database, slug="other"),
    )
    with (
        closing(sqlite3.connect(tmp_path / "data/survey.sqlite3")) as sqlite_connection,
        sqlite_connection,
    ):
        keys = [
            (large_study.id, number.to_bytes(16))
            for number in range(20 * study_copy.KEYS_PER_TRANSACTION)
        ]
        sqlite_connection.executemany("INSERT INTO spent_keys VALUES (?, ?)", keys)
    backup_writer.create_backup(sqlite_database, tmp_path / "backup", "habits")
    begin_copy_transaction = study_copy._begin_copy_transaction
    visible_studies = []

    def ingest_before_transaction(target, copy_id):
        assert ingest_reports(sqlite_database, "other", [make_report_body(other_study)]) == [None]
        visible_studies.append(
            [(study.id, study.slug) for study in lifecycle.list_studies(sqlite_database)]
        )
        return begin_copy_transaction(target, copy_id)

    monkeypatch.setattr(study_copy, "_begin_copy_transaction", ingest_before_transaction)
    restore.restore_backup(sqlite_database, tmp_path / "backup", confirm=accept_data_loss)
    assert visible_studies == [[(other_study.id, "other"), (large_study.id, "habits")]] * 21
    with sqlite_database.begin_read() as connection:
        assert connection.scalar(sa.text("SELECT count(*) FROM spent_keys")) == len(keys)


def test_maintenance_deletes_abandoned_copy_after_timeout(database, monkeypatch):
    study = create_open_study(database)
    with database.begin_read() as source:
        copy_id = study_copy.create_hidden_copy(source, database, study.id)
        MaintenanceTask(database).run()
        assert count_survey_rows(database) == 2
    time_after_deadline = time.time() + study_copy.COPY_TIMEOUT_SECONDS + 1
    monkeypatch.setattr("time.time", lambda: time_after_deadline)
    MaintenanceTask(database).run()
    assert count_survey_rows(database) == 1
    with database.begin_read() as source, pytest.raises(SurveyError, match="Copy timed out"):
        study_copy.copy_study_rows(source, database, study.id, copy_id)


def test_slug_reservation_survives_deletion_rename_and_restore(database, tmp_path):
    for name in ("host", "owner", "other"):
        authentication.create_account(database, name)
    create_open_study(database, owner="owner")
    lifecycle.delete_study(database, "habits")
    draft = lifecycle.create_study(database, make_survey(slug="printed"), "owner")
    lifecycle.revise_study(database, draft, make_survey(slug="renamed"))
    backup_writer.create_backup(database, tmp_path / "backup")
    restored_database = Database.open(Settings(data_dir=tmp_path / "moved"))
    restore.restore_backup(restored_database, tmp_path / "backup")

    for site_database in (database, restored_database):
        other_study = lifecycle.create_study(site_database, make_survey(slug="mine"), "other")
        for slug in ("habits", "printed"):
            with pytest.raises(SurveyError, match="stays with the owner"):
                lifecycle.create_study(site_database, make_survey(slug=slug), "other")
            with pytest.raises(SurveyError, match="stays with the owner"):
                lifecycle.revise_study(site_database, other_study, make_survey(slug=slug))
        assert (
            lifecycle.choose_available_slug(
                site_database, "habits", authentication.list_accounts(site_database)[2].id
            )
            == "habits-2"
        )
        lifecycle.create_study(site_database, make_survey(), "owner")
        authentication.delete_account(site_database, "owner")
        lifecycle.create_study(site_database, make_survey(slug="printed"), "host")
    restored_database.disconnect()


def test_adding_reservation_holder_as_owner_does_not_grant_slug(app, owner, database):
    create_open_study(database)
    lifecycle.delete_study(database, "habits")
    other_client = SiteClient(app).sign_up(database, "other")
    lifecycle.create_study(database, make_survey(slug="mine"), "other")
    memberships.set_member_role(database, "mine", "owner", Role.owner)
    form_data = {"title": "Mine", "slug": "habits", "language": "en"}
    assert "stays with the owner" in other_client.submit("/surveys/mine/about", form_data).text
    assert owner.submit("/surveys/mine/about", form_data).status_code == 302


def test_full_restore_after_partial_restore_adds_remaining_accounts(sqlite_database, tmp_path):
    for name in ("host", "first", "second"):
        authentication.create_account(sqlite_database, name)
    create_open_study(sqlite_database, slug="urgent", owner="first")
    create_open_study(sqlite_database, owner="second")
    backup_writer.create_backup(sqlite_database, tmp_path / "backup")
    new_database = Database.from_sqlite_file(tmp_path / "new.sqlite3")
    restore.restore_backup(new_database, tmp_path / "backup", "urgent")
    assert (
        restore.restore_backup(new_database, tmp_path / "backup", confirm=pytest.fail).notes == []
    )
    assert memberships.read_member_roles(
        new_database, lifecycle.load_study(new_database, "habits")
    ) == {"second": Role.owner}
    new_database.disconnect()


def test_restored_draft_gets_new_edition_and_original_stays_closed(sqlite_database, tmp_path):
    lifecycle.create_study(sqlite_database, make_survey())
    backup_writer.create_backup(sqlite_database, tmp_path / "draft")
    study = lifecycle.open_study(sqlite_database, "habits")
    backup_writer.create_backup(sqlite_database, tmp_path / "open")
    invitations.create_invitations(sqlite_database, study, 1)
    lifecycle.close_study(sqlite_database, "habits")

    losses = []
    restore.restore_backup(sqlite_database, tmp_path / "draft", confirm=losses.extend)
    assert losses == ["Restoring “habits” replaces it with a draft, and drops its 0 reports."]
    lifecycle.open_study(sqlite_database, "habits")
    assert ingest_and_list_rejection_codes(sqlite_database, make_report_body(study)) == [
        "fingerprint"
    ]
    restore.restore_backup(sqlite_database, tmp_path / "open", confirm=accept_data_loss)
    restored = lifecycle.load_study(sqlite_database, "habits")
    assert restored.state == "closed"
    assert restored.survey.invitation_only


def test_tombstones_are_restored_to_a_new_site(sqlite_database, tmp_path):
    for name in ("leaver", "host", "member"):
        authentication.create_account(sqlite_database, name)
    create_open_study(sqlite_database, owner="host")
    memberships.set_member_role(sqlite_database, "habits", "member", Role.viewer)
    memberships.set_results_public(sqlite_database, "habits", True)
    backup_writer.create_backup(sqlite_database, tmp_path / "older")
    authentication.delete_account(sqlite_database, "leaver")
    lifecycle.close_study(sqlite_database, "habits")
    lifecycle.delete_study(sqlite_database, "habits")
    backup_writer.create_backup(sqlite_database, tmp_path / "newer")

    new_database = Database.from_sqlite_file(tmp_path / "new.sqlite3")
    for name in ("newer", "older"):
        restore.restore_backup(new_database, tmp_path / name)
    restored = lifecycle.load_study(new_database, "habits")
    assert restored.state == "closed"
    assert restored.public_token is None
    assert [account.name for account in authentication.list_accounts(new_database)] == [
        "host",
        "member",
    ]
    assert memberships.read_member_roles(new_database, restored) == {
        "host": Role.owner,
        "member": Role.viewer,
    }
    new_database.disconnect()


def test_restore_keeps_invitations_of_audience_added_after_backup(sqlite_database, tmp_path):
    study = create_open_study(sqlite_database, audiences=["Law"])
    backup_writer.create_backup(sqlite_database, tmp_path / "backup")
    study = lifecycle.revise_study(sqlite_database, study, make_survey(audiences=["Law", "Arts"]))
    (token,) = invitations.create_invitations(sqlite_database, study, 1, "Arts")
    restore.restore_backup(sqlite_database, tmp_path / "backup", confirm=pytest.fail)
    assert ingest_and_list_rejection_codes(
        sqlite_database, make_report_body(study, audience="Arts", invitation=token)
    ) == [None]
