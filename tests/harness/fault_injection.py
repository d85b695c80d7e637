"""Inject faults into a running server at a deterministic point."""

import resource
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.harness.processes import wait_until

# Much larger than SQLite's page cache, so that an uncommitted transaction spills into the WAL.
WAL_PADDING_BYTES = 12_000_000


def read_worker_pids(server):
    pid = server.process.pid
    return {int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()}


def get_sqlite_path(server, suffix=""):
    return server.settings["data_dir"] / f"survey.sqlite3{suffix}"


def execute_sql(database, *statements):
    with database.begin_write() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def count_advisory_lock_waiters(connection):
    """Return the number of sessions waiting for an advisory lock in this PostgreSQL database."""
    return connection.execute(
        "SELECT count(*) FROM pg_locks JOIN pg_database ON database = pg_database.oid "
        "WHERE locktype = 'advisory' AND NOT granted AND datname = current_database()"
    ).fetchone()[0]


@contextmanager
def simulate_full_disk(server, database):
    """Make writes fail: by a file size limit for SQLite, or a disk_full trigger for PostgreSQL."""
    if server.settings.get("database_url"):
        with _install_postgres_trigger(database, "INSERT ON inbox", "RAISE disk_full"):
            yield
        return
    wait_until(lambda: len(read_worker_pids(server)) == server.settings["workers"])
    wait_until(database.truncate_wal)
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for worker_pid in read_worker_pids(server):
        # Enough for the server's log file, but not for a commit, which writes at least two pages.
        resource.prlimit(worker_pid, resource.RLIMIT_FSIZE, (8000, original_limits[1]))
    try:
        yield
    finally:
        for worker_pid in read_worker_pids(server):
            resource.prlimit(worker_pid, resource.RLIMIT_FSIZE, original_limits)


@contextmanager
def inject_crash_after_delete(table_name, server, database):
    """Block the next transaction that deletes from `table_name`, so that it can be interrupted.

    Yield a function that waits until the transaction is blocked, and then kills the server. The
    caller triggers the delete, and then calls that function.
    """
    block_delete = (
        _block_postgres_delete if server.settings.get("database_url") else _block_sqlite_delete
    )
    with block_delete(table_name, server, database) as is_blocked:

        def kill_when_blocked():
            try:
                wait_until(is_blocked)
            finally:
                server.kill()

        yield kill_when_blocked


@contextmanager
def _block_sqlite_delete(table_name, server, database):
    execute_sql(
        database,
        "CREATE TABLE wal_padding (bytes)",
        "CREATE VIEW infinite_loop AS WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) "
        "SELECT count(*) FROM r",
        f"CREATE TRIGGER injected_fault AFTER DELETE ON {table_name} BEGIN "
        f"INSERT INTO wal_padding VALUES (randomblob({WAL_PADDING_BYTES})); "
        "SELECT * FROM infinite_loop; END",
    )
    wait_until(database.truncate_wal)
    # With no connection left open, the next one has to recover the WAL, as after a crash.
    database.disconnect()
    try:
        yield lambda: get_sqlite_path(server, "-wal").stat().st_size > WAL_PADDING_BYTES * 0.75
    finally:
        server.kill()
        database.disconnect()
        execute_sql(
            database,
            "DROP TRIGGER injected_fault",
            "DROP VIEW infinite_loop",
            "DROP TABLE wal_padding",
        )


@contextmanager
def _block_postgres_delete(table_name, server, database):
    with (
        _install_postgres_trigger(
            database, f"DELETE ON {table_name}", "PERFORM pg_advisory_xact_lock(1)"
        ),
        psycopg.connect(server.settings["database_url"], autocommit=True) as lock_connection,
    ):
        lock_connection.execute("SELECT pg_advisory_lock(1)")
        yield lambda: count_advisory_lock_waiters(lock_connection)


@contextmanager
def _install_postgres_trigger(database, event, action):
    execute_sql(
        database,
        "CREATE FUNCTION injected_fault() RETURNS trigger LANGUAGE plpgsql "
        f"AS 'BEGIN {action}; RETURN NULL; END'",
        f"CREATE TRIGGER injected_fault AFTER {event} "
        "FOR EACH ROW EXECUTE FUNCTION injected_fault()",
    )
    try:
        yield
    finally:
        execute_sql(database, "DROP FUNCTION injected_fault CASCADE")
