"""Envelopes: the encrypted protected answers of a survey with a trustee.

Counting erases an envelope but keeps its row, so that the same envelope is never accepted again.
"""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from survey.storage.backends import raw_sql
from survey.storage.schema import envelopes

DIGEST_BYTES = 16
DIGESTS_PER_STATEMENT = 5000


class EnvelopeRow(NamedTuple):
    digest: bytes
    audience: str
    # The packed background answers, which decide the envelope's stratum.
    report: bytes
    # None once it is counted.
    envelope: bytes | None


def compute_envelope_digest(envelope: bytes) -> bytes:
    return hashlib.sha256(envelope).digest()[:DIGEST_BYTES]


def select_known_digests(
    connection: sa.Connection, study_id: int, digests: Collection[bytes]
) -> set[bytes]:
    """Return those of `digests` that the study has received, counted or not."""
    if not digests:
        return set()
    # A subquery for each digest uses the index, though PostgreSQL has no statistics of them.
    query = (
        f"SELECT column1 FROM (VALUES {', '.join(['(?)'] * len(digests))}) AS candidates WHERE "
        f"(SELECT count(*) FROM envelopes WHERE survey_id = {study_id:d} AND digest = column1) > 0"
    )
    return set(raw_sql.execute_sql(connection, query, tuple(digests)).scalars())


def insert_envelopes(connection: sa.Connection, study_id: int, rows: Sequence[EnvelopeRow]) -> None:
    if rows:
        statement = (
            "INSERT INTO envelopes (survey_id, digest, audience, report, envelope) "
            "VALUES (?, ?, ?, ?, ?)"
        )
        raw_sql.execute_sql(connection, statement, [(study_id, *row) for row in sorted(rows)])


def count_waiting_envelopes(connection: sa.Connection, study_id: int) -> dict[str, int]:
    """Return the number of uncounted envelopes of each audience that has any."""
    query = sa.select(envelopes.c.audience, sa.func.count()).where(_is_waiting(study_id))
    return {row[0]: row[1] for row in connection.execute(query.group_by(envelopes.c.audience))}


def list_waiting_reports(
    connection: sa.Connection, study_id: int, audiences: Collection[str], limit: int
) -> list[tuple[bytes, str, bytes]]:
    """Return the digest, audience and background report of uncounted envelopes, by digest."""
    query = sa.select(envelopes.c.digest, envelopes.c.audience, envelopes.c.report).where(
        _is_waiting(study_id), envelopes.c.audience.in_(audiences)
    )
    rows = connection.execute(query.order_by(envelopes.c.digest).limit(limit))
    return [(digest, audience, report) for digest, audience, report in rows]


def iter_envelopes(
    connection: sa.Connection, study_id: int, digests: Sequence[bytes]
) -> Iterator[EnvelopeRow]:
    """Yield the rows for `digests`, in that order. Unknown digests are skipped."""
    for chunk in _split_digests(digests):
        query = sa.select(*(envelopes.c[name] for name in EnvelopeRow._fields)).where(
            envelopes.c.survey_id == study_id, envelopes.c.digest.in_(chunk)
        )
        rows = {row.digest: EnvelopeRow(*row) for row in connection.execute(query)}
        yield from (rows[digest] for digest in chunk if digest in rows)


def erase_envelopes(connection: sa.Connection, study_id: int, digests: Sequence[bytes]) -> int:
    """Mark the envelopes as counted. Return how many of them were still waiting."""
    # In key order, so that each page is written once.
    statements = (
        envelopes.update().where(_is_waiting(study_id), envelopes.c.digest.in_(chunk))
        for chunk in _split_digests(sorted(digests))
    )
    return sum(connection.execute(update.values(envelope=None)).rowcount for update in statements)


def _is_waiting(study_id: int) -> sa.ColumnElement[bool]:
    return (envelopes.c.survey_id == study_id) & envelopes.c.envelope.is_not(None)


def _split_digests(digests: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    for start in range(0, len(digests), DIGESTS_PER_STATEMENT):
        yield digests[start : start + DIGESTS_PER_STATEMENT]
