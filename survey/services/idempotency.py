"""Idempotency keys, so that a request repeated by a double click or a reload takes effect once."""

import time
from contextlib import suppress

from sqlalchemy.exc import IntegrityError

from survey.errors import SurveyError
from survey.storage.database import Database
from survey.storage.repositories import idempotency_keys

CLAIM_TIMEOUT_SECONDS = 20


def claim_idempotency_key(database: Database, key: str) -> str | None:
    """Claim `key` and return None, or wait for the request that claimed it and return its outcome.

    A caller that gets None must call `finalize_idempotency_key`. Raise SurveyError after waiting
    for CLAIM_TIMEOUT_SECONDS.
    """
    deadline = time.monotonic() + CLAIM_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(IntegrityError), database.begin_write() as connection:
            if not (outcomes := idempotency_keys.list_outcomes(connection, key)):
                idempotency_keys.claim_key(connection, key)
                return None
            if outcomes[-1]:
                return outcomes[-1]
        time.sleep(0.1)
    raise SurveyError(
        "This form was submitted twice, and the first submission is still being processed. "
        "Go back and reload the page."
    )


def finalize_idempotency_key(database: Database, key: str, outcome: str | None) -> None:
    """Record `outcome` for `key`. None means that nothing was done, and releases it for a retry."""
    with database.begin_write() as connection:
        if outcome:
            idempotency_keys.record_outcome(connection, key, outcome)
        else:
            idempotency_keys.release_key(connection, key)
