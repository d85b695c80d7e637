import random
from unittest.mock import patch

import pytest
import sqlalchemy as sa

from survey.errors import DatabaseUnavailableError
from survey.services import lifecycle
from survey.services.ingestion import compaction
from survey.services.maintenance import COMPACTION_THRESHOLD_REPORTS, MaintenanceTask
from survey.services.results import report_loader
from survey.storage import schema
from survey.storage.database import Database
from tests.harness.factories import (
    create_open_study,
    ingest_reports,
    make_choice,
    make_report_body,
    make_survey,
)
from tests.harness.processes import wait_until

# Reports are long enough that their bytes do not occur in a file by chance.
WIDE_QUESTIONS = [make_choice(f"q{index}", map(str, range(40))) for index in range(3)]


def make_random_reports(study, count):
    rng = random.Random(0)
    items = study.instrument.design.items
    return [
        make_report_body(
            study,
            [sorted(rng.sample(range(item.options), item.size)) for item in items],
            key=rng.randbytes(16).hex(),
            audience=rng.choice(["North", ""]),
        )
        for _ in range(count)
    ]


def read_table_rows(database, *tables):
    with database.begin_read() as connection:
        return [
            connection.execute(sa.select(table).order_by(*table.primary_key)).all()
            for table in tables
        ]


def read_directory_bytes(directory):
    return b"".join(path.read_bytes() for path in directory.iterdir())


def test_stored_rows_are_independent_of_arrival_order_and_key_assignment(database, tmp_path):
    other_database = Database.from_sqlite_file(tmp_path / "other.sqlite3")
    stored_rows = []
    for current_database, group_size in ((database, 600), (other_database, 130)):
        study = create_open_study(current_database, *WIDE_QUESTIONS, audiences=["North"])
        maintenance = MaintenanceTask(current_database)
        bodies = make_random_reports(study, 600)
        if current_database is other_database:
            bodies = [
                body | {"key": key_source["key"]}
                for body, key_source in zip(bodies[::-1], bodies[7:] + bodies[:7], strict=True)
            ]
        for start in range(0, 600, group_size):
            ingest_reports(current_database, "habits", bodies[start : start + group_size])
            maintenance.run()
        assert lifecycle.close_study(current_database, "habits").merged
        stored_rows.append(
            read_table_rows(
                current_database, schema.inbox, schema.batches, schema.spent_keys, schema.tallies
            )
        )
    other_database.disconnect()
    assert stored_rows[0] == stored_rows[1]
    assert [len(table) for table in stored_rows[0]] == [0, 2, 600, 2]


def test_compaction_erases_pending_rows_from_database_files(sqlite_database, tmp_path):
    study = create_open_study(sqlite_database, *WIDE_QUESTIONS, audiences=["North"])
    ingest_reports(
        sqlite_database, "habits", make_random_reports(study, COMPACTION_THRESHOLD_REPORTS)
    )
    records = [
        row.key + row.audience.encode() + row.report
        for row in read_table_rows(sqlite_database, schema.inbox)[0]
    ]
    bytes_before = read_directory_bytes(tmp_path / "data")
    assert all(record in bytes_before for record in records)
    MaintenanceTask(sqlite_database).run()
    bytes_after = read_directory_bytes(tmp_path / "data")
    assert not any(record in bytes_after for record in records)


def test_counts_include_pending_reports_and_are_unchanged_by_compaction(database):
    study = create_open_study(database, *WIDE_QUESTIONS, audiences=["North"])
    bodies = make_random_reports(study, COMPACTION_THRESHOLD_REPORTS + 20)
    ingest_reports(database, "habits", bodies[:COMPACTION_THRESHOLD_REPORTS])
    MaintenanceTask(database).run()
    ingest_reports(database, "habits", bodies)
    MaintenanceTask(database).run()
    assert len(read_table_rows(database, schema.inbox)[0]) == 20
    open_tally = report_loader.load_counts(database, study).total
    assert open_tally.report_count == len(bodies)
    assert list(report_loader.load_reports(database, study).counts().total.option_counts) == list(
        open_tally.option_counts
    )
    lifecycle.close_study(database, "habits")
    assert list(report_loader.load_counts(database, study).total.option_counts) == list(
        open_tally.option_counts
    )


def test_large_merged_batch_is_stored_in_sorted_chunks(database, monkeypatch):
    monkeypatch.setattr(compaction, "MAX_BATCH_CHUNK_BYTES", 150)
    study = create_open_study(database, *WIDE_QUESTIONS, audiences=["North"])
    ingest_reports(database, "habits", make_random_reports(study, 100))
    lifecycle.close_study(database, "habits")
    north_reports = [
        row.tobytes() for row in report_loader.load_reports(database, study).packed["North"]
    ]
    assert north_reports == sorted(north_reports)
    assert len(read_table_rows(database, schema.batches)[0]) >= 10


def test_maintenance_closes_survey_after_closing_time(database):
    study = create_open_study(database)
    ingest_reports(database, "habits", [make_report_body(study)])
    lifecycle.revise_study(database, study, make_survey(closes_at="2020-01-01T00:00"))
    MaintenanceTask(database).run()
    closed_study = lifecycle.load_study(database, "habits")
    assert closed_study.state == "closed"
    assert closed_study.sealed == 1
    assert closed_study.merged


def test_deletion_erases_study_from_database_files(sqlite_database, tmp_path):
    study = create_open_study(
        sqlite_database, *WIDE_QUESTIONS, audiences=["North"], title="An unmistakable title"
    )
    ingest_reports(sqlite_database, "habits", bodies := make_random_reports(study, 50))
    markers = [
        b"unmistakable",
        bytes.fromhex(bodies[0]["key"]),
        read_table_rows(sqlite_database, schema.inbox)[0][0].report,
    ]
    assert all(marker in read_directory_bytes(tmp_path / "data") for marker in markers)
    lifecycle.delete_study(sqlite_database, "habits")
    assert not any(marker in read_directory_bytes(tmp_path / "data") for marker in markers)


def test_maintenance_completes_rewrite_blocked_by_reader(database, monkeypatch):
    monkeypatch.setattr("survey.storage.database.CHECKPOINT_TIMEOUT_SECONDS", 0.01)
    create_open_study(database)
    with database.begin_read() as reader:
        reader.execute(sa.select(schema.facts)).all()
        lifecycle.delete_study(database, "habits")
        assert [row.name for row in read_table_rows(database, schema.facts)[0]] == ["rewrite"]
    # PostgreSQL's background processes can also block the rewrite briefly.
    wait_until(
        lambda: MaintenanceTask(database).run() or read_table_rows(database, schema.facts) == [[]]
    )


def test_deletion_succeeds_with_warning_when_rewrite_fails(sqlite_database, run_cli):
    create_open_study(sqlite_database)
    with patch.object(
        Database, "rewrite_files", side_effect=DatabaseUnavailableError("disk is full")
    ):
        assert "could not be rewritten yet" in run_cli("delete", "habits", "--yes").stderr
        assert lifecycle.list_studies(sqlite_database) == []
        with pytest.raises(DatabaseUnavailableError):
            MaintenanceTask(sqlite_database).run()
    MaintenanceTask(sqlite_database).run()
    assert read_table_rows(sqlite_database, schema.facts) == [[]]


def test_batch_is_sorted_by_report_bytes(database):
    study = create_open_study(database, *WIDE_QUESTIONS, audiences=["North"])
    ingest_reports(database, "habits", make_random_reports(study, COMPACTION_THRESHOLD_REPORTS))
    MaintenanceTask(database).run()
    assert read_table_rows(database, schema.inbox) == [[]]
    for batch in report_loader.load_reports(database, study).packed.values():
        stored_reports = [row.tobytes() for row in batch]
        assert len(stored_reports) > 50
        assert stored_reports == sorted(stored_reports)
