"""`survey backup` and `survey restore` while the server is running."""

import pytest

from survey.services import lifecycle
from survey.storage.database import Database
from tests.harness.load_generator import (
    LoadGenerator,
    assert_no_reports_lost,
    create_serial_study,
    load_stored_serials,
    make_serial_report,
    post_reports_concurrently,
    send_request,
)


@pytest.fixture
def run_server_cli(server, run_cli, monkeypatch):
    """The `run_cli` function, configured with the server's settings."""
    monkeypatch.setenv("SURVEY_DATA_DIR", str(server.settings["data_dir"]))
    monkeypatch.setenv("SURVEY_DATABASE_URL", server.settings["database_url"] or "")
    opened_databases = []
    open_database = Database.open

    def open_and_record_database(settings, **options):
        opened_databases.append(open_database(settings, **options))
        return opened_databases[-1]

    # A real command's connections close when its process ends.
    monkeypatch.setattr(Database, "open", open_and_record_database)
    yield run_cli
    for database in opened_databases:
        database.disconnect()


def test_backup_under_load_is_consistent_and_restores_into_running_server(
    server, server_database, study, run_server_cli, tmp_path
):
    with LoadGenerator([server], study) as load_generator:
        load_generator.wait_for_responses(50)
        acknowledged_before_backup = load_generator.get_serials_with_status(204)
        run_server_cli("backup", tmp_path / "backup")
        load_generator.wait_for_responses(50)
    assert set(load_generator.statuses.values()) == {204}

    result = run_server_cli("restore", tmp_path / "backup", status=1)
    assert f"is already here, with {len(load_generator.bodies):,} reports" in result.output
    assert load_stored_serials(server_database, study) == sorted(load_generator.bodies)

    run_server_cli("restore", tmp_path / "backup", "--replace", "--yes")
    restored_study = lifecycle.load_study(server_database, study.slug)
    assert (
        acknowledged_before_backup
        <= set(load_stored_serials(server_database, restored_study))
        < set(load_generator.bodies)
    )
    assert {
        response.status
        for response in post_reports_concurrently([server], study, load_generator.bodies.values())
    } == {204}
    assert load_stored_serials(server_database, restored_study) == sorted(load_generator.bodies)


def test_restoring_one_survey_does_not_affect_another_open_survey(
    server, server_database, study, run_server_cli, researcher, tmp_path
):
    deleted_study = create_serial_study(server_database)
    post_reports_concurrently(
        [server], deleted_study, [make_serial_report(deleted_study, serial) for serial in range(20)]
    )
    run_server_cli("backup", tmp_path / "backup", "--only", deleted_study.slug)
    run_server_cli("delete", deleted_study.slug, "--yes")
    assert send_request(server, f"/s/{deleted_study.slug}").status == 404

    with LoadGenerator([server], study) as load_generator:
        load_generator.wait_for_responses(10)
        run_server_cli("restore", tmp_path / "backup")
        load_generator.wait_for_responses(10)
    assert set(load_generator.statuses.values()) == {204}
    assert_no_reports_lost(server, server_database, study, load_generator)
    assert send_request(server, f"/s/{deleted_study.slug}").status == 200
    assert deleted_study.slug in researcher.fetch("/").text
    assert load_stored_serials(
        server_database, lifecycle.load_study(server_database, deleted_study.slug)
    ) == list(range(20))


def test_no_report_is_rejected_during_restore_with_replace(server, study, run_server_cli, tmp_path):
    run_server_cli("backup", tmp_path / "backup")
    with LoadGenerator([server], study) as load_generator:
        for _ in range(3):
            load_generator.wait_for_responses(10)
            run_server_cli("restore", tmp_path / "backup", "--replace", "--yes")
        load_generator.wait_for_responses(10)
    # A browser treats a 404 as permanent, and would not retry its report.
    assert set(load_generator.statuses.values()) == {204}
