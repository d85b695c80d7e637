"""Only a command that adds something creates a database."""

import pytest

from survey.common.resource_paths import EXAMPLES_DIRECTORY

EXAMPLE_PATH = EXAMPLES_DIRECTORY / "wellbeing.toml"


@pytest.mark.parametrize(
    "arguments",
    [
        ["backup", "copy.sqlite3"],
        ["list"],
        ["update", EXAMPLE_PATH],
        ["create", EXAMPLE_PATH, "--owner", "host"],
        ["open", "wellbeing"],
        ["close", "wellbeing"],
        ["delete", "wellbeing", "--yes"],
        ["invite", "wellbeing", 5],
        ["export", "wellbeing"],
        ["archive", "wellbeing", "reports.zip"],
        ["user", "list"],
        ["user", "reset", "host"],
        ["relay", "--forget", "channel"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_command_names_the_missing_file_and_creates_nothing(
    run_cli, monkeypatch, tmp_path, arguments
):
    directory = tmp_path / "elsewhere"
    directory.mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.delenv("SURVEY_DATA_DIR")
    assert f"no survey database at {directory}/survey-data/" in run_cli(*arguments, status=1).stderr
    assert list(directory.iterdir()) == []


def test_empty_postgresql_database_is_rejected_until_a_survey_is_created(
    run_cli, monkeypatch, postgres
):
    url = postgres.create_empty_schema()
    monkeypatch.setenv("SURVEY_DATABASE_URL", url)
    for _ in range(2):
        assert "no survey database at postgresql://" in run_cli("list", status=1).stderr
    run_cli("create", EXAMPLE_PATH)
    assert "wellbeing" in run_cli("list").stdout


def test_backup_of_empty_database_or_ledger_is_rejected(run_cli, sqlite_database, tmp_path):
    path = tmp_path / "backup"
    assert "nothing to back up" in run_cli("backup", path, status=1).stderr
    assert "no release ledger" in run_cli("backup", path, "--ledger", status=1).stderr
    assert not path.exists()
