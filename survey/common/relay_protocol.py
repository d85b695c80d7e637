"""The protocol between the relay and the collector: channel names and signed messages.

Each message type has a different prefix (domain separation), so a signature for one type is never
valid for another.
"""

import hashlib
from typing import Annotated

from pydantic import BaseModel, Field

# The bytes that HPKE adds to each entry: the ephemeral public key and the authentication tag.
ENCRYPTION_OVERHEAD_BYTES = 65 + 16

JsonSafeCount = Annotated[int, Field(ge=0, lt=2**53)]


class RelayStatus(BaseModel):
    """A channel's counts: entries in the pool, and all entries from concentrated IP addresses."""

    waiting: JsonSafeCount
    crowded: JsonSafeCount


def derive_channel_name(public_key: bytes, batch_size: int) -> str:
    """Return the name of the channel that browsers post entries to.

    It depends on `batch_size`, so the collector can't tell browsers and the relay different sizes.
    """
    return hashlib.sha256(public_key + batch_size.to_bytes(4)).hexdigest()[:32]


def build_batch_message(channel_name: str, batch: bytes) -> bytes:
    """Return the bytes that the relay signs to authenticate `batch`."""
    return channel_name.encode() + batch


def build_permit_message(channel_name: str, content_length: int) -> bytes:
    """Return the bytes that the relay signs to authorize a body of `content_length` bytes."""
    return f"permit {channel_name} {content_length}".encode()


def build_status_message(channel_name: str, status_json: bytes) -> bytes:
    """Return the bytes that the relay signs to authenticate `status_json`."""
    return f"waiting {channel_name} ".encode() + status_json
