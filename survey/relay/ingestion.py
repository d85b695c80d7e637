"""Validate encrypted entries from browsers, and store one for each idempotency key."""

from collections.abc import Collection, Sequence
from typing import Annotated, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from survey.common.ip_concentration import IpConcentrationCounter
from survey.errors import REJECTION_MESSAGES, ReportRejectedError
from survey.questionnaire.models.validators import IdempotencyKey
from survey.relay import relay_store
from survey.relay.relay_store import Channel
from survey.storage.database import INGEST_LOCK_TIMEOUT_SECONDS, Database


class EntryRequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    key: IdempotencyKey
    entry: Annotated[str, Field(pattern="^([0-9a-fA-F]{2})+$")]


class IncomingEntry(NamedTuple):
    idempotency_key: bytes
    entry: bytes
    # Only for `IpConcentrationCounter`, which keeps it in memory.
    sender_address: str


def parse_incoming_entry(body: bytes, sender_address: str) -> IncomingEntry:
    """Parse a JSON request body. Raise ReportRejectedError if it is invalid."""
    try:
        request_body = EntryRequestBody.model_validate_json(body)
    except ValidationError:
        raise ReportRejectedError(
            "invalid", "Send a JSON object with only “key” (32 hex digits) and “entry” (in hex)."
        ) from None
    return IncomingEntry(
        bytes.fromhex(request_body.key), bytes.fromhex(request_body.entry), sender_address
    )


def ingest_entries(
    database: Database,
    survey_urls: Collection[str],
    ip_counter: IpConcentrationCounter,
    channel_name: str,
    incoming_entries: Sequence[IncomingEntry],
) -> list[ReportRejectedError | None]:
    """Store `incoming_entries` in one transaction, and return a rejection or None for each.

    None means that the entry is on disk, from this call or from an earlier one with the same key.
    """
    with database.begin_write(INGEST_LOCK_TIMEOUT_SECONDS) as connection:
        channel = relay_store.find_channel(connection, channel_name)
        if channel is None or channel.link not in survey_urls:
            # Browsers can see a new survey before the relay has polled it, so they should retry.
            unavailable_error = ReportRejectedError(
                "unavailable", "This relay is not accepting entries for that survey yet."
            )
            return [unavailable_error] * len(incoming_entries)
        known_keys = relay_store.select_known_keys(
            connection,
            channel_name,
            [incoming_entry.idempotency_key for incoming_entry in incoming_entries],
        )
        new_entries: dict[bytes, bytes] = {}
        addresses: list[str] = []
        outcomes: list[ReportRejectedError | None] = []
        for key, entry, address in incoming_entries:
            is_duplicate = key in known_keys or key in new_entries
            outcomes.append(
                rejection := None if is_duplicate else _find_rejection_reason(channel, entry)
            )
            if not (is_duplicate or rejection):
                new_entries[key] = entry
                addresses.append(address)
        if new_entries:
            relay_store.insert_entries(connection, channel_name, new_entries)
            relay_store.set_concentrated_count(
                connection,
                channel_name,
                channel.crowded
                + ip_counter.compute_concentrated_increment(channel_name, addresses),
            )
    ip_counter.record_reports(channel_name, addresses)
    return outcomes


def _find_rejection_reason(channel: Channel, entry: bytes) -> ReportRejectedError | None:
    if len(entry) != channel.entry_bytes:
        return ReportRejectedError(
            "invalid", f"This survey's entries are {channel.entry_bytes} bytes long."
        )
    if channel.state == "closed":
        return ReportRejectedError("closed", REJECTION_MESSAGES["closed"])
    if channel.state == "missing":
        return ReportRejectedError("not_found", "This survey has been removed.")
    return None
