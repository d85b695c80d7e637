import pytest

from survey.errors import SurveyError
from survey.services import invitations, lifecycle
from survey.services.accounts import authentication, memberships
from survey.services.backup import backup_writer, restore
from survey.services.results import report_loader
from survey.settings import Settings
from survey.storage.database import Database
from tests.harness.factories import create_open_study, ingest_reports, make_report_body
from tests.harness.flask_client import PASSWORD


def test_study_round_trips_between_sqlite_and_postgresql(sqlite_database, postgres, tmp_path):
    target = Database.open(Settings(database_url=postgres.create_empty_schema()))
    authentication.redeem_link_token(
        sqlite_database, authentication.create_account(sqlite_database, "owner"), "", PASSWORD
    )
    study = create_open_study(sqlite_database, audiences=["North"])
    tokens = invitations.create_invitations(sqlite_database, study, 3, "North")
    bodies = [
        make_report_body(study, [[1], [2]], invitation=token, audience="North") for token in tokens
    ]
    ingest_reports(sqlite_database, "habits", bodies[:1])
    lifecycle.close_study(sqlite_database, "habits")
    lifecycle.open_study(sqlite_database, "habits")
    ingest_reports(sqlite_database, "habits", bodies[1:2])

    backup_writer.create_backup(sqlite_database, tmp_path / "sqlite_backup")
    restore.restore_backup(target, tmp_path / "sqlite_backup")
    assert ingest_reports(target, "habits", bodies) == [None] * 3
    backup_writer.create_backup(target, tmp_path / "postgresql_backup")
    target.disconnect()
    restore.restore_backup(sqlite_database, tmp_path / "postgresql_backup", confirm=pytest.fail)

    owner = authentication.find_account_by_token(
        sqlite_database, "session", authentication.sign_in(sqlite_database, "owner", PASSWORD)
    )
    [(restored, role)] = memberships.list_account_memberships(sqlite_database, owner)
    assert role.name == "owner"
    assert restored.edition == study.edition
    assert invitations.count_used_invitations(sqlite_database, restored) == 3
    assert list(
        report_loader.load_counts(sqlite_database, restored).groups["North"].option_counts
    ) == [0, 3, 0, 0, 3]


def test_backup_and_restore_do_not_overwrite_by_default(database, tmp_path):
    study = create_open_study(database)
    backup_writer.create_backup(database, tmp_path / "backup")
    ingest_reports(database, "habits", [make_report_body(study)])
    with pytest.raises(SurveyError, match="already exists"):
        backup_writer.create_backup(database, tmp_path / "backup")
    with pytest.raises(SurveyError, match="already here, with 1 reports"):
        restore.restore_backup(database, tmp_path / "backup")
    assert lifecycle.load_study(database, "habits").received == 1


@pytest.mark.parametrize("content", [b"", b"not a database " * 99])
def test_restore_error_names_file_that_is_not_a_backup(sqlite_database, tmp_path, content):
    (tmp_path / "junk").write_bytes(content)
    with pytest.raises(SurveyError, match=r"junk (is not a backup|holds no surveys)"):
        restore.restore_backup(sqlite_database, tmp_path / "junk")
