"""Corrupt files and full disks produce an error message, and change no data."""

import json
import resource
import shutil
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import survey
from survey.common.resource_paths import EXAMPLES_DIRECTORY
from survey.errors import SurveyError
from survey.services import lifecycle
from survey.services.backup import backup_writer, restore
from survey.storage.budget_ledger import get_ledger_path
from tests.harness.factories import create_open_study, ingest_reports, make_report_body
from tests.harness.processes import SURVEY_EXECUTABLE, build_environment

FORMAT_0001_BACKUP = Path(__file__).parent / "formats/0001.sqlite3"


@pytest.mark.parametrize(
    "corruption_sql",
    [
        "UPDATE tallies SET counts = '[9' || substr(counts, 3)",
        "UPDATE tallies SET n = n + 1",
        "UPDATE batches SET reports = zeroblob(length(reports))",
        "UPDATE batches SET reports = substr(reports, 2)",
        "UPDATE batches SET audience = 'Nobody' WHERE audience = 'Law'",
        "UPDATE inbox SET report = zeroblob(length(report))",
        "UPDATE surveys SET received = received + 1",
        "UPDATE surveys SET state = 'opem' WHERE state = 'open'",
        "UPDATE spent_keys SET key = substr(key, 2)",
        "UPDATE definitions SET design = replace(design, '1.09', '1.19')",
        "UPDATE definitions SET survey = replace(survey, 'Law', 'Lax')",
        "UPDATE definitions SET survey = substr(survey, 2)",
        "UPDATE members SET role = 'ownes'",
        "DELETE FROM definitions",
        "DELETE FROM accounts",
        "DROP TABLE tallies",
    ],
)
def test_inconsistent_backup_without_checksum_is_rejected(
    sqlite_database, run_cli, tmp_path, corruption_sql
):
    run_cli("restore", FORMAT_0001_BACKUP)
    studies_before = lifecycle.list_studies(sqlite_database)
    backup_path = shutil.copyfile(FORMAT_0001_BACKUP, tmp_path / "backup")
    with closing(sqlite3.connect(backup_path)) as connection, connection:
        assert connection.execute(corruption_sql).rowcount
    stderr = run_cli("restore", backup_path, "--replace", "--yes", status=1).stderr
    assert "damaged; nothing was changed" in stderr
    assert lifecycle.list_studies(sqlite_database) == studies_before


def test_backup_with_changed_byte_or_truncation_is_rejected(sqlite_database, tmp_path):
    ingest_reports(
        sqlite_database, "habits", [make_report_body(create_open_study(sqlite_database))]
    )
    backup_writer.create_backup(sqlite_database, tmp_path / "backup")
    original_bytes = (tmp_path / "backup").read_bytes()
    studies_before = lifecycle.list_studies(sqlite_database)

    @given(st.integers(100, len(original_bytes) - 1), st.integers(1, 255), st.booleans())
    def assert_rejected(offset, xor_mask, is_truncated):
        suffix = (
            b""
            if is_truncated
            else bytes([original_bytes[offset] ^ xor_mask]) + original_bytes[offset + 1 :]
        )
        (tmp_path / "damaged").write_bytes(original_bytes[:offset] + suffix)
        with pytest.raises(SurveyError, match="damaged; nothing was changed"):
            restore.restore_backup(sqlite_database, tmp_path / "damaged", confirm=pytest.fail)

    assert_rejected()
    assert lifecycle.list_studies(sqlite_database) == studies_before


def test_corrupt_archive_is_rejected_or_yields_original_counts(tmp_path):
    archive = FORMAT_0001_BACKUP.with_suffix(".zip")
    original_bytes = archive.read_bytes()
    expected = survey.read_reports(archive).counts().total

    @settings(max_examples=300)
    @given(st.integers(0, len(original_bytes) - 1), st.integers(1, 255))
    def assert_rejected_or_unchanged(offset, xor_mask):
        corrupt_bytes = (
            original_bytes[:offset]
            + bytes([original_bytes[offset] ^ xor_mask])
            + original_bytes[offset + 1 :]
        )
        (tmp_path / "a.zip").write_bytes(corrupt_bytes)
        try:
            actual = survey.read_reports(tmp_path / "a.zip").counts().total
        except SurveyError:
            return
        assert actual.option_counts.tolist() == expected.option_counts.tolist()

    assert_rejected_or_unchanged()


def test_archive_with_inconsistent_members_is_rejected(tmp_path):
    with (
        zipfile.ZipFile(FORMAT_0001_BACKUP.with_suffix(".zip")) as original_archive,
        zipfile.ZipFile(tmp_path / "a.zip", "w") as modified_archive,
    ):
        for name in original_archive.namelist():
            content = original_archive.read(name)
            modified_archive.writestr(name, content.replace(b"optional = true", b""))
    with pytest.raises(SurveyError, match="don't belong together"):
        survey.read_reports(tmp_path / "a.zip")


@pytest.mark.parametrize(
    "command", ["export habits", "export habits --format xlsx", "archive habits a.zip", "backup b"]
)
def test_full_disk_prints_one_error_line_and_leaves_no_partial_file(
    sqlite_database, tmp_path, command
):
    ingest_reports(
        sqlite_database, "habits", [make_report_body(create_open_study(sqlite_database))]
    )
    (output_directory := tmp_path / "output").mkdir()
    with Path("/dev/full").open("wb") as full_device:
        result = subprocess.run(
            [SURVEY_EXECUTABLE, *command.split()],
            env=build_environment(data_dir=tmp_path / "data") | {"PYTHONDONTWRITEBYTECODE": "1"},
            cwd=output_directory,
            stdout=full_device,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600)),
        )
    assert result.returncode == 1, result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert any(cause in result.stderr for cause in ("No space left", "too large", "may be full"))
    assert list(output_directory.iterdir()) == []


@pytest.mark.parametrize(
    ("command", "patch_target"),
    [
        ("backup new", "survey.storage.backup.study_copy.finalize_copy"),
        ("backup new", "os.fsync"),
        ("archive habits new", "os.fsync"),
        (f"restore {FORMAT_0001_BACKUP}", "survey.storage.backup.study_copy.copy_study_rows"),
    ],
    ids=["copying", "writing", "archive", "restore"],
)
def test_killed_command_leaves_no_temporary_files(sqlite_database, tmp_path, command, patch_target):
    ingest_reports(
        sqlite_database, "habits", [make_report_body(create_open_study(sqlite_database))]
    )
    (output_directory := tmp_path / "output").mkdir()
    script = (
        "import os, survey.cli, unittest.mock as mock; "
        f"mock.patch('{patch_target}', lambda *_: os.kill(os.getpid(), 9)).start(); "
        "survey.cli.main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, *command.split(maxsplit=2 if "habits" in command else 1)],
        env=build_environment(data_dir=tmp_path / "data") | {"TMPDIR": str(output_directory)},
        cwd=output_directory,
    )
    assert result.returncode == -9
    assert list(output_directory.iterdir()) == []
    assert [study.slug for study in lifecycle.list_studies(sqlite_database)] == ["habits"]


def test_backup_includes_ledger_and_restore_never_refunds_budget(run_cli, tmp_path):
    ledger_path = get_ledger_path()

    def release_mean(epsilon):
        query = ["--mean", "salary", "--bounds", "0,9", "--epsilon", epsilon]
        run_cli("release", EXAMPLES_DIRECTORY / "salaries.csv", *query)

    def list_spent_epsilons():
        (account,) = json.loads(ledger_path.read_text())["accounts"].values()
        return sorted(float(entry["epsilon"]) for entry in account["entries"])

    run_cli("user", "add", "host")
    release_mean(1)
    run_cli("backup", tmp_path / "backup")
    release_mean(2)
    run_cli("restore", tmp_path / "backup")
    assert list_spent_epsilons() == [1, 2]
    ledger_path.unlink()
    run_cli("restore", tmp_path / "backup")
    assert list_spent_epsilons() == [1]
    ledger_path.write_text("{")
    assert "lacks it" in run_cli("backup", tmp_path / "without").stderr
    assert (
        "holds no release ledger"
        in run_cli("restore", tmp_path / "without", "--ledger", status=1).stderr
    )
    run_cli("restore", tmp_path / "backup", "--ledger")
    assert list_spent_epsilons() == [1]
    assert ledger_path.with_suffix(".damaged").read_text() == "{"
