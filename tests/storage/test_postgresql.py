import psycopg
import pytest
import sqlalchemy as sa
from alembic import command

from survey.services import lifecycle
from survey.services.ingestion import compaction
from survey.settings import Settings
from survey.storage.database import Database
from survey.storage.repositories import pending_reports
from tests.harness.factories import create_open_study, ingest_reports, make_report_body
from tests.harness.load_generator import (
    create_serial_study,
    load_stored_serials,
    make_serial_report,
    post_reports_concurrently,
)
from tests.harness.processes import PostgresCluster, ServerProcess, run_pgbouncer, wait_until


@pytest.fixture(scope="module")
def cluster():
    """A dedicated cluster, because these tests block cleanup in all of its databases."""
    with PostgresCluster(fsync=False) as dedicated_cluster:
        yield dedicated_cluster


@pytest.fixture
def url(cluster):
    return cluster.create_empty_schema()


@pytest.fixture
def postgresql_database(url):
    database = Database.open(Settings(database_url=url))
    yield database
    database.disconnect()


def execute_statements(database, *statements):
    """Execute `statements` in one transaction, and return the last one's scalar result."""
    with database.begin_write() as connection:
        return [connection.exec_driver_sql(statement) for statement in statements][-1].scalar()


def test_rewrite_stays_due_while_writer_in_other_database_retains_dead_rows(
    cluster, postgresql_database
):
    study = create_open_study(postgresql_database)
    ingest_reports(
        postgresql_database, "habits", bodies := [make_report_body(study) for _ in range(50)]
    )
    # A live row at the end of the table keeps a plain VACUUM from truncating the file.
    ingest_reports(
        postgresql_database,
        "other",
        [make_report_body(create_open_study(postgresql_database, slug="other"))],
    )

    def count_keys_in_table_file():
        file_bytes = execute_statements(
            postgresql_database,
            "CHECKPOINT",
            "SELECT pg_read_binary_file(pg_relation_filepath('inbox'))",
        )
        return sum(bytes.fromhex(body["key"]) in file_bytes for body in bodies)

    with psycopg.connect(cluster.build_url("template1")) as other_connection:
        other_connection.execute("CREATE TEMPORARY TABLE unfinished ()")
        lifecycle.close_study(postgresql_database, "habits")
        assert compaction.is_rewrite_due(postgresql_database)
        assert count_keys_in_table_file() == 50
    wait_until(lambda: compaction.rewrite_files_if_requested(postgresql_database))
    assert not compaction.is_rewrite_due(postgresql_database)
    assert count_keys_in_table_file() == 0


SAMPLED_COLUMNS_SQL = """
SELECT string_agg(tablename || '.' || attname, ' ') FROM pg_stats
JOIN information_schema.columns
ON (table_schema, table_name, column_name) = (schemaname, tablename, attname)
WHERE schemaname = current_schema() AND data_type IN ('text', 'bytea')
AND tablename NOT IN ('members', 'alembic_version')
"""


def test_planner_statistics_contain_no_keys_or_reports_after_upgrade(url, monkeypatch):
    upgrade = command.upgrade
    with monkeypatch.context() as patch:
        patch.setattr(command, "upgrade", lambda settings, _: upgrade(settings, "0001"))
        database = Database.open(Settings(database_url=url))
    with database.begin_write() as connection:
        connection.exec_driver_sql("SET LOCAL session_replication_role = replica")
        pending_reports.insert_pending_reports(
            connection,
            1,
            [pending_reports.PendingReport(bytes([n] * 16), "", b"\1") for n in range(9)],
        )
    assert "inbox.key" in execute_statements(database, "ANALYZE", SAMPLED_COLUMNS_SQL)
    execute_statements(database, "DELETE FROM inbox", "SELECT 1")
    database.upgrade_schema()
    assert execute_statements(database, SAMPLED_COLUMNS_SQL) is None
    ingest_reports(database, "habits", [make_report_body(create_open_study(database))])
    lifecycle.close_study(database, "habits")
    assert execute_statements(database, "ANALYZE", SAMPLED_COLUMNS_SQL) is None
    database.disconnect()


def test_key_lookup_uses_index_without_column_statistics(postgresql_database):
    study = create_open_study(postgresql_database)
    select_keys_sql = f"SELECT {study.id}, sha256(n::text::bytea) FROM generate_series(1, 50000) n"
    execute_statements(
        postgresql_database,
        f"INSERT INTO spent_keys {select_keys_sql}",
        "ANALYZE spent_keys",
        "SELECT 1",
    )
    with postgresql_database.begin_write() as connection:
        scanned_rows_query = sa.text(
            "SELECT pg_stat_get_xact_tuples_returned('spent_keys'::regclass)"
        )
        scanned_rows_before = connection.scalar(scanned_rows_query)
        assert (
            pending_reports.select_known_keys(
                connection, study.id, [n.to_bytes(16) for n in range(500)]
            )
            == set()
        )
        assert connection.scalar(scanned_rows_query) == scanned_rows_before


def test_site_works_behind_pgbouncer_in_transaction_mode(cluster, tmp_path):
    with (
        run_pgbouncer(cluster, cluster.create_database()) as url,
        ServerProcess(tmp_path, database_url=url) as server,
    ):
        database = server.open_database()
        study = create_serial_study(database)
        responses = post_reports_concurrently(
            [server], study, [make_serial_report(study, serial) for serial in range(300)]
        )
        assert {response.status for response in responses} == {204}
        lifecycle.close_study(database, study.slug)
        assert load_stored_serials(database, study) == list(range(300))
        wait_until(lambda: not compaction.is_rewrite_due(database))
        database.disconnect()
        # No session setting leaks to the pooler's next client.
        with psycopg.connect(url, autocommit=True) as other_connection:
            assert {other_connection.execute("SHOW lock_timeout").fetchone() for _ in range(4)} == {
                ("0",)
            }
