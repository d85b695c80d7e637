"""Idempotency keys of researchers' recent form submissions, stored as site metadata."""

import time

import sqlalchemy as sa

from survey.storage.schema import facts

METADATA_NAME_PREFIX = "form "
SECONDS_PER_DAY = 24 * 3600
# Longer than a session's lifetime, during which an open page can be resubmitted.
RETENTION_DAYS = 9


def list_outcomes(connection: sa.Connection, key: str) -> list[str]:
    """Return the values stored for `key`.

    They are `[]` if it is unclaimed, `[""]` while in progress, and `["", outcome]` when complete.
    """
    names = [_build_metadata_name(key, days_ago) for days_ago in range(RETENTION_DAYS)]
    return sorted(connection.scalars(sa.select(facts.c.value).where(facts.c.name.in_(names))))


def claim_key(connection: sa.Connection, key: str) -> None:
    """Mark `key` as in progress, and delete expired keys.

    If two transactions claim the same key concurrently, one raises IntegrityError.
    """
    retention_conditions = (
        facts.c.name.startswith(_build_metadata_name("", days_ago))
        for days_ago in range(RETENTION_DAYS)
    )
    connection.execute(
        facts.delete().where(
            facts.c.name.startswith(METADATA_NAME_PREFIX), ~sa.or_(*retention_conditions)
        )
    )
    record_outcome(connection, key, "")


def record_outcome(connection: sa.Connection, key: str, outcome: str) -> None:
    connection.execute(facts.insert().values(name=_build_metadata_name(key), value=outcome))


def release_key(connection: sa.Connection, key: str) -> None:
    """Delete the claim on `key`, which may date from yesterday, so that it can be retried."""
    connection.execute(
        facts.delete().where(
            facts.c.name.in_([_build_metadata_name(key), _build_metadata_name(key, 1)])
        )
    )


def _build_metadata_name(key: str, days_ago: int = 0) -> str:
    return f"{METADATA_NAME_PREFIX}{int(time.time() // SECONDS_PER_DAY) - days_ago} {key}"
