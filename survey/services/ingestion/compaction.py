"""Compact pending reports into sorted batches, and merge the batches of closed studies.

Sorting removes the arrival order, and the link between a report and its idempotency key.
"""

from collections.abc import Iterator, Mapping

from sqlalchemy import Connection

from survey.analysis.reports import Reports
from survey.common.array_types import ByteArray
from survey.errors import DatabaseUnavailableError
from survey.services.results import report_loader
from survey.storage.database import Database
from survey.storage.repositories import (
    pending_reports,
    report_batches,
    site_metadata,
    studies,
    viewer_counts,
)
from survey.storage.repositories.studies import Study

# A merged batch is stored in chunks of this size, since databases limit a value's length.
MAX_BATCH_CHUNK_BYTES = 8_000_000
REWRITE_PENDING_WARNING = (
    "The database's files could not be rewritten yet, so they still show the order in which "
    "reports came. A long backup or transaction is blocking the rewrite, or the disk is full. "
    "The server will keep trying."
)

# (audience, index of the first report, consecutive packed reports)
ReportSegment = tuple[str, int, ByteArray]


def compact_pending_reports(connection: Connection, study: Study) -> None:
    """Move the pending reports into one sorted batch per audience. The caller holds the lock."""
    report_batches.append_batches(
        connection, study, pending_reports.read_pending_reports(connection, study.id)
    )
    pending_reports.clear_pending_reports(connection, study.id)


def merge_batches(database: Database, slug: str) -> None:
    """Merge a closed study's batches into one sorted batch per audience. Idempotent.

    Reports that are not in the viewers' snapshot stay in a separate batch.
    """
    # Sort outside the write transaction, so that other surveys can continue to ingest.
    with database.begin_read() as connection:
        study = studies.find_study(connection, slug)
        if study is None or study.merged:
            return
        reports = report_loader.spool_reports(connection, study, include_pending=False)
        boundaries = viewer_counts.read_report_counts(connection, study)
    segments = list(_split_at_boundaries(reports, boundaries))
    for _, _, rows in segments:
        report_loader.sort_rows(rows)
    with database.begin_write() as connection:
        locked_study = studies.find_study(connection, slug, lock=True)
        if locked_study and (locked_study.id, locked_study.sealed, locked_study.merged) == (
            study.id,
            study.sealed,
            False,
        ):
            report_batches.replace_batches(connection, study.id, _iter_chunks(segments))
            is_final = viewer_counts.read_report_counts(connection, study) == boundaries
            studies.update_study(connection, study.id, merged=is_final)
            site_metadata.request_file_rewrite(connection)


def rewrite_files_if_requested(database: Database) -> bool:
    """Rewrite the database files if that is requested. Return False if the rewrite is blocked."""
    with database.begin_read() as connection:
        request_ids = site_metadata.list_rewrite_requests(connection)
    if not request_ids:
        return True
    if not database.rewrite_files():
        return False
    with database.begin_write() as connection:
        site_metadata.delete_rewrite_requests(connection, request_ids)
    return True


def rewrite_files_with_retries(database: Database, max_attempts: int = 15) -> bool:
    """Try a requested file rewrite up to `max_attempts` times, and return whether it succeeded.

    A failure does not undo the caller's committed change. `MaintenanceTask` retries later.
    """
    try:
        return any(rewrite_files_if_requested(database) for _ in range(max_attempts))
    except DatabaseUnavailableError:
        return False


def is_rewrite_due(database: Database) -> bool:
    with database.begin_read() as connection:
        return bool(site_metadata.list_rewrite_requests(connection))


def _split_at_boundaries(
    reports: Reports, boundaries: Mapping[str, int]
) -> Iterator[ReportSegment]:
    for audience, rows in reports.packed.items():
        boundary = boundaries.get(audience, 0)
        yield audience, 0, rows[:boundary]
        yield audience, boundary, rows[boundary:]


def _iter_chunks(segments: list[ReportSegment]) -> Iterator[tuple[str, int, bytes]]:
    for audience, offset, rows in segments:
        rows_per_chunk = MAX_BATCH_CHUNK_BYTES // rows.shape[1]
        for start in range(0, len(rows), rows_per_chunk):
            yield audience, offset + start, rows[start : start + rows_per_chunk].tobytes()
