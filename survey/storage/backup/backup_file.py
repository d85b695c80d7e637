"""Read and write backup files.

A backup is a SQLite database, so the ordinary migrations open it in any later release. In its
header, `application_id` marks the presence of a checksum and `user_version` holds it. Backups in
format 0001 have no checksum.
"""

import shutil
import sqlite3
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import sqlalchemy as sa

from survey.common.atomic_write import create_temporary_path, open_atomic, unlink_open_file
from survey.errors import DatabaseUnavailableError, SurveyError
from survey.storage.backends.sqlite import SQLiteBackend
from survey.storage.backup import integrity_check
from survey.storage.database import Database
from survey.storage.migrations import SchemaTooNewError

# Header offsets: https://www.sqlite.org/fileformat.html#the_database_header
HEADER_BYTES = 100
JOURNAL_MODE_SLICE = slice(18, 20)
USER_VERSION_SLICE = slice(60, 64)
APPLICATION_ID_SLICE = slice(68, 72)
SQLITE_MAGIC_BYTES, CHECKSUM_APPLICATION_ID, ROLLBACK_JOURNAL_MODE = (
    b"SQLite format 3\0",
    b"LDPb",
    b"\1\1",
)


@contextmanager
def open_backup_for_writing(path: Path) -> Iterator[Database]:
    """Yield an empty database, and write it atomically to `path` when the block ends."""
    try:
        with _open_temporary_database(path.parent) as (database, file):
            database.upgrade_schema()
            yield database
            header = bytearray(file.read(HEADER_BYTES))
            header[APPLICATION_ID_SLICE] = CHECKSUM_APPLICATION_ID
            header[USER_VERSION_SLICE] = _compute_checksum(file)
            with open_atomic(path) as output:
                output.write(header)
                shutil.copyfileobj(file, output)
    except DatabaseUnavailableError as error:
        raise SurveyError(f"{path} was not written; its disk may be full. {error}") from None


@contextmanager
def open_backup_for_reading(path: Path) -> Iterator[sa.Connection]:
    """Yield a connection to a verified, upgraded copy of the backup at `path`.

    The file itself is not modified. Raise SurveyError if it is corrupt or is not a backup.
    """
    with (
        path.open("rb") as backup_file,
        _open_temporary_database(None) as (database, temporary_file),
    ):
        header = bytearray(backup_file.read(HEADER_BYTES))
        if not header.startswith(SQLITE_MAGIC_BYTES):
            raise SurveyError(f"{path} is not a backup, or is damaged; nothing was changed.")
        corruption_error = SurveyError(
            f"{path} is damaged; nothing was changed. Try an earlier backup."
        )
        if header[APPLICATION_ID_SLICE] == CHECKSUM_APPLICATION_ID and header[
            USER_VERSION_SLICE
        ] != _compute_checksum(backup_file):
            raise corruption_error
        header[JOURNAL_MODE_SLICE] = ROLLBACK_JOURNAL_MODE
        temporary_file.write(header)
        shutil.copyfileobj(backup_file, temporary_file)
        temporary_file.flush()
        try:
            is_consistent = integrity_check.is_backup_consistent(database)
        except SchemaTooNewError:
            raise
        # Corruption can produce any value of any type, and so any of these exceptions.
        except (
            *(sa.exc.SQLAlchemyError, sqlite3.Error),
            *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError),
        ):
            is_consistent = False
        if not is_consistent:
            raise corruption_error
        with database.begin_read() as connection:
            yield connection


def _compute_checksum(file: BinaryIO) -> bytes:
    """Return the CRC-32 of the rest of `file`, then seek back to the end of the header."""
    checksum = 0
    while chunk := file.read(1 << 20):
        checksum = zlib.crc32(chunk, checksum)
    file.seek(HEADER_BYTES)
    return checksum.to_bytes(4)


@contextmanager
def _open_temporary_database(directory: Path | None) -> Iterator[tuple[Database, BinaryIO]]:
    """Yield an unlinked temporary file in `directory`, as a database and as a binary file."""
    try:
        with create_temporary_path(directory) as path, path.open("r+b") as file:
            backend = SQLiteBackend(path, temporary=True)
            try:
                backend.engine.connect().close()
                unlink_open_file(path)
                yield Database(backend), file
            finally:
                backend.engine.dispose()
    except OSError as error:
        location = directory or tempfile.gettempdir()
        raise SurveyError(f"Can't write in {location}: {error.strerror}.") from None
