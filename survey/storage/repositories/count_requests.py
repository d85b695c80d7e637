"""Requests to a trustee, with the counts of those that were answered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa

from survey.questionnaire.instrument.strata import Stratum
from survey.storage.repositories.envelopes import DIGEST_BYTES
from survey.storage.schema import count_requests

# A cancelled request may have been answered already, so its response is still accepted. A
# superseded one shares an envelope with a counted one, so its response never is.
RequestState = Literal["pending", "cancelled", "counted", "superseded"]
SHORT_ID_DIGITS = 8


@dataclass(frozen=True)
class CountRequest:
    # The SHA-256 of the request's file, in hex.
    id: str
    # From 1, in the order in which the study's requests were made.
    number: int
    state: RequestState
    # The survey's title when the request was made. It is part of the file.
    title: str
    strata: tuple[Stratum, ...]

    @property
    def short_id(self) -> str:
        return self.id[:SHORT_ID_DIGITS]

    @property
    def is_answerable(self) -> bool:
        return self.state in ("pending", "cancelled")

    @property
    def envelope_count(self) -> int:
        return sum(stratum.envelope_count for stratum in self.strata)


def list_requests(connection: sa.Connection, study_id: int) -> list[CountRequest]:
    """Return the study's requests, oldest first."""
    columns = (count_requests.c[name] for name in ("id", "number", "state", "title", "strata"))
    query = sa.select(*columns).filter_by(survey_id=study_id).order_by(count_requests.c.number)
    return [
        CountRequest(id, number, state, title, tuple(map(Stratum.from_json, strata)))
        for id, number, state, title, strata in connection.execute(query)
    ]


def read_counted_strata(connection: sa.Connection, study_id: int) -> tuple[Stratum, ...]:
    requests = list_requests(connection, study_id)
    return tuple(s for request in requests if request.state == "counted" for s in request.strata)


def read_digests(connection: sa.Connection, study_id: int, request_id: str) -> list[bytes]:
    """Return the digests of the request's envelopes, in the order of its file."""
    query = sa.select(count_requests.c.digests).filter_by(survey_id=study_id, id=request_id)
    data = connection.execute(query).scalar_one()
    return [data[start : start + DIGEST_BYTES] for start in range(0, len(data), DIGEST_BYTES)]


def save_request(
    connection: sa.Connection, study_id: int, request: CountRequest, digests: Sequence[bytes]
) -> None:
    """Insert `request`, or replace the one with its id."""
    key = {"survey_id": study_id, "id": request.id}
    connection.execute(count_requests.delete().filter_by(**key))
    row = {
        "number": request.number,
        "state": request.state,
        "title": request.title,
        "strata": [stratum.to_json() for stratum in request.strata],
        "digests": b"".join(digests),
    }
    connection.execute(count_requests.insert(), key | row)


def set_request_state(
    connection: sa.Connection, study_id: int, request_id: str, state: RequestState
) -> None:
    update = count_requests.update().filter_by(survey_id=study_id, id=request_id)
    connection.execute(update.values(state=state))


def list_overlapping_requests(
    connection: sa.Connection, study_id: int, digests: Sequence[bytes]
) -> list[CountRequest]:
    """Return the answerable requests that hold any of `digests`."""
    digest_set = set(digests)
    return [
        request
        for request in list_requests(connection, study_id)
        if request.is_answerable
        and not digest_set.isdisjoint(read_digests(connection, study_id, request.id))
    ]


def supersede_overlapping_requests(
    connection: sa.Connection, study_id: int, counted_digests: Sequence[bytes]
) -> None:
    """Mark as superseded each answerable request that holds any of `counted_digests`."""
    for request in list_overlapping_requests(connection, study_id, counted_digests):
        set_request_state(connection, study_id, request.id, "superseded")
