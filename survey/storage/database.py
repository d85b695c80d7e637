"""Connections and transactions, on SQLite or PostgreSQL."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import sqlalchemy as sa

from survey.errors import DatabaseUnavailableError, SurveyError
from survey.settings import Settings
from survey.storage.backends.postgresql import PostgreSQLBackend
from survey.storage.backends.sqlite import SQLiteBackend
from survey.storage.migrations import MIGRATIONS_DIRECTORY, apply_migrations, is_schema_current

# Write lock timeouts. Ingestion's is shorter, because the browser retries automatically.
DEFAULT_LOCK_TIMEOUT_SECONDS, INGEST_LOCK_TIMEOUT_SECONDS = 20.0, 3.0
# How long WAL truncation and file rewrites wait for readers. Short, because writers are blocked.
CHECKPOINT_TIMEOUT_SECONDS = 0.2
# Larger than a report's commit, so that the health probe fails first when the disk fills.
HEALTH_PROBE_BYTES = 16_000
SQLITE_FILE_NAME = "survey.sqlite3"


class MissingDatabaseError(SurveyError):
    """No database exists at the configured location."""

    def __init__(self, location: str) -> None:
        super().__init__(
            f"There is no survey database at {location}. Run this command in the server's "
            "directory, or with the server's SURVEY_DATA_DIR and SURVEY_DATABASE_URL."
        )


class Database:
    """A SQLite or PostgreSQL database, which provides transactions and file maintenance."""

    def __init__(self, backend: SQLiteBackend | PostgreSQLBackend) -> None:
        self._backend = backend

    @classmethod
    def open(cls, settings: Settings, *, create: bool = True) -> Self:
        """Open the site's database and upgrade its schema. Without `create`, it must exist."""
        location = _parse_location(settings)
        if isinstance(location, sa.URL):
            database = cls(PostgreSQLBackend(location))
            if not (create or database._has_schema()):
                raise MissingDatabaseError(str(location.set(query={})))
            return database._initialize(MIGRATIONS_DIRECTORY)
        if not create:
            require_database_file(location)
        if settings.database_url is None:
            settings.ensure_private_data_dir()
        return cls.from_sqlite_file(location)

    @classmethod
    def from_sqlite_file(
        cls, path: Path, migrations_directory: Path = MIGRATIONS_DIRECTORY
    ) -> Self:
        """Open or create the SQLite database at `path`, and upgrade its schema."""
        return cls(SQLiteBackend(path))._initialize(migrations_directory)

    def upgrade_schema(self, migrations_directory: Path = MIGRATIONS_DIRECTORY) -> None:
        """Apply any pending migrations. Take the write lock only if there are some."""
        with self.begin_read() as connection:
            if is_schema_current(connection, migrations_directory):
                return
        with self.begin_write() as connection:
            apply_migrations(connection, migrations_directory)

    def disconnect(self) -> None:
        """Close the pooled connections. The next transaction reconnects."""
        self._backend.engine.dispose()

    @contextmanager
    def begin_read(self) -> Iterator[sa.Connection]:
        """Begin a read transaction, and yield its connection.

        It sees one snapshot, so that concurrent compaction cannot make a report count twice or not
        at all.
        """
        with self._open_connection() as connection:
            self._backend.begin_read_transaction(connection)
            yield connection

    @contextmanager
    def begin_write(
        self, timeout_seconds: float = DEFAULT_LOCK_TIMEOUT_SECONDS
    ) -> Iterator[sa.Connection]:
        """Begin a write transaction, which is committed to disk when the block ends.

        `timeout_seconds` limits the wait for a lock. SQLite locks the whole database; on
        PostgreSQL, callers serialize their writes by locking rows.
        """
        with self._open_connection() as connection:
            self._backend.begin_write_transaction(connection, timeout_seconds)
            yield connection

    def check_health(self, write_probe: Callable[[sa.Connection, bytes], None]) -> None:
        """Raise DatabaseUnavailableError unless a report could be committed now.

        `write_probe` inserts the given bytes as a pending report, and deletes them again. Only a
        real write detects a full or read-only disk.
        """
        with self.begin_write(INGEST_LOCK_TIMEOUT_SECONDS) as connection:
            write_probe(connection, secrets.token_bytes(HEALTH_PROBE_BYTES))

    def truncate_wal(self) -> bool:
        """Truncate SQLite's write-ahead log, which records the reports' arrival order.

        Return False if a reader blocks the checkpoint.
        """
        with self._open_connection() as connection:
            return self._backend.truncate_wal(connection, CHECKPOINT_TIMEOUT_SECONDS)

    def rewrite_files(self) -> bool:
        """Rewrite the database files, whose page layout and dead rows reveal the write order.

        Return False if old rows remain, because another transaction blocks the rewrite or may still
        need them.
        """
        with self._open_connection() as connection:
            return self._backend.rewrite_files(connection, CHECKPOINT_TIMEOUT_SECONDS)

    def _has_schema(self) -> bool:
        try:
            with self.begin_read() as connection:
                return sa.inspect(connection).has_table("alembic_version")
        finally:
            self.disconnect()

    def _initialize(self, migrations_directory: Path) -> Self:
        try:
            with _translate_database_errors():
                self._backend.prepare_database()
            self.upgrade_schema(migrations_directory)
        finally:
            # Servers fork after this, and a connection must not be shared with a child.
            self.disconnect()
        return self

    @contextmanager
    def _open_connection(self) -> Iterator[sa.Connection]:
        with _translate_database_errors(), self._backend.engine.connect() as connection:
            yield connection
            connection.commit()


def require_database_file(path: Path) -> None:
    """Raise MissingDatabaseError unless `path` exists, since connecting would create it."""
    if not (path.is_file() and path.stat().st_size):
        raise MissingDatabaseError(str(path.absolute()))


def _parse_location(settings: Settings) -> Path | sa.URL:
    """Return the path of the SQLite file, or the URL of the PostgreSQL database."""
    if settings.database_url is None:
        return settings.data_dir / SQLITE_FILE_NAME
    try:
        url = sa.make_url(settings.database_url)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if not (url and url.database and url.drivername.startswith(("postgres", "sqlite"))):
        raise SurveyError("SURVEY_DATABASE_URL must look like postgresql://user:secret@host/name.")
    return Path(url.database) if url.drivername.startswith("sqlite") else url


@contextmanager
def _translate_database_errors() -> Iterator[None]:
    """Convert SQLAlchemy's connection, lock and disk errors to DatabaseUnavailableError."""
    try:
        yield
    except (
        sa.exc.OperationalError,
        sa.exc.InterfaceError,
        sa.exc.InternalError,
        sa.exc.TimeoutError,
    ) as error:
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        raise DatabaseUnavailableError(f"The database can't be used right now: {cause}.") from None
