"""The SQLite backend."""

import time
from pathlib import Path
from typing import Any

import sqlalchemy as sa

CONNECTION_PRAGMAS = (
    # Sync the write-ahead log at each commit, so that acknowledged reports survive a power loss.
    "synchronous = FULL",
    # Without this, a sync on macOS stops at the drive's cache.
    "fullfsync = ON",
    # Overwrite deleted pending reports, which would otherwise remain in free pages.
    "secure_delete = ON",
    "foreign_keys = ON",
)
# A temporary database needs no journal file and no durability.
TEMPORARY_DATABASE_PRAGMAS = ("journal_mode = MEMORY", "synchronous = OFF")
MAX_WAL_SWITCH_ATTEMPTS = 100


class SQLiteBackend:
    """Connections, transactions and file maintenance for a SQLite file."""

    def __init__(self, path: Path, *, temporary: bool = False) -> None:
        self._path = path
        self.engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path.absolute())),
            hide_parameters=True,
            # Send BEGIN explicitly: the driver would defer it until the first write.
            connect_args={"isolation_level": None},
            **{"poolclass": sa.StaticPool} if temporary else {"max_overflow": -1},
        )

        @sa.event.listens_for(self.engine, "connect")
        def apply_pragmas(connection: Any, _: object) -> None:
            for pragma in TEMPORARY_DATABASE_PRAGMAS if temporary else CONNECTION_PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")

    def prepare_database(self) -> None:
        """Create the file with owner-only permissions if it is missing, and enable WAL mode."""
        # The write-ahead log inherits the database file's permissions.
        if not self._path.exists():
            self._path.touch(mode=0o600)
        with self.engine.connect() as connection:
            # Clear a backup's checksum marker: once used as a database, it no longer matches.
            if connection.exec_driver_sql("PRAGMA application_id").scalar():
                connection.exec_driver_sql("PRAGMA application_id = 0")
            for attempts_left in reversed(range(MAX_WAL_SWITCH_ATTEMPTS)):
                try:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                    return
                except sa.exc.OperationalError as error:
                    # If two processes enable WAL at once, one fails without waiting for the busy
                    # timeout.
                    if not attempts_left or "locked" not in str(error.orig):
                        raise
                    time.sleep(0.05)

    def begin_read_transaction(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    def begin_write_transaction(self, connection: sa.Connection, timeout_seconds: float) -> None:
        _set_busy_timeout(connection, timeout_seconds)
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def truncate_wal(self, connection: sa.Connection, timeout_seconds: float) -> bool:
        """Checkpoint and truncate the write-ahead log. Return False if that is blocked."""
        _set_busy_timeout(connection, timeout_seconds)
        return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy

    def rewrite_files(self, connection: sa.Connection, timeout_seconds: float) -> bool:
        """Rebuild the file with VACUUM. Return False if the log cannot be truncated."""
        if not self.truncate_wal(connection, timeout_seconds):
            return False
        _set_busy_timeout(connection, 10 * timeout_seconds)
        connection.exec_driver_sql("VACUUM")
        return self.truncate_wal(connection, timeout_seconds)


def _set_busy_timeout(connection: sa.Connection, timeout_seconds: float) -> None:
    if connection.info.get("busy_timeout_seconds") != timeout_seconds:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {round(1000 * timeout_seconds)}")
        connection.info["busy_timeout_seconds"] = timeout_seconds
