"""The relay's database. An entry is pooled, then batched, then deleted once it is delivered.

Idempotency keys are never stored with their entries, and no column contains a time or a sender.
"""

import hashlib
import secrets
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import sqlalchemy as sa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from survey.relay.shuffler import shuffle_into_batches
from survey.settings import Settings
from survey.storage.database import Database, require_database_file

MIGRATIONS_DIRECTORY = Path(__file__).parent / "migrations"
DATABASE_FILE_NAME = "relay.sqlite3"

# A missing survey may be restored, and a closed one may reopen, so both keep their entries.
ChannelState = Literal["open", "missing", "closed"]


class Channel(NamedTuple):
    """One survey's row. `batch` and `entry_bytes` keep the values that the relay first fetched."""

    name: str
    link: str
    batch: int
    entry_bytes: int
    state: ChannelState = "open"
    # The number of entries from concentrated IP addresses. See `survey.common.ip_concentration`.
    crowded: int = 0


identity = sa.table("identity", sa.column("secret"))
channels = sa.table("channels", *map(sa.column, Channel._fields))
spent_keys = sa.table("spent_keys", sa.column("channel"), sa.column("key"))
pool = sa.table("pool", sa.column("channel"), sa.column("entry"))
batches = sa.table("batches", sa.column("channel"), sa.column("digest"), sa.column("entries"))


def open_database(settings: Settings, *, create: bool = True) -> Database:
    """Open and migrate the relay's database. Unless `create` is true, it must already exist."""
    if not create:
        require_database_file(settings.data_dir / DATABASE_FILE_NAME)
    return Database.from_sqlite_file(
        settings.ensure_private_data_dir() / DATABASE_FILE_NAME, MIGRATIONS_DIRECTORY
    )


def write_probe(connection: sa.Connection, payload: bytes) -> None:
    """Insert and delete an entry of `payload`, to test that a real one could be stored."""
    if channel := connection.scalar(sa.select(channels.c.name).limit(1)):
        connection.execute(pool.insert().values(channel=channel, entry=payload))
        connection.execute(pool.delete().filter_by(channel=channel, entry=payload))


def load_or_create_signing_key(database: Database) -> Ed25519PrivateKey:
    """Return the relay's Ed25519 key, generating and storing it on first use."""
    with database.begin_write() as connection:
        if (secret := connection.scalar(identity.select())) is None:
            secret = secrets.token_bytes(32)
            connection.execute(identity.insert().values(secret=secret))
    return Ed25519PrivateKey.from_private_bytes(secret)


def find_channel(connection: sa.Connection, channel_name: str) -> Channel | None:
    row = connection.execute(channels.select().where(channels.c.name == channel_name)).first()
    return Channel(*row) if row else None


def list_channels_for_url(connection: sa.Connection, survey_url: str) -> list[Channel]:
    return [
        Channel(*row)
        for row in connection.execute(channels.select().filter_by(link=survey_url)).all()
    ]


def insert_channel(connection: sa.Connection, channel: Channel) -> None:
    connection.execute(channels.insert().values(channel._asdict()))


def set_channel_url(connection: sa.Connection, channel_name: str, survey_url: str) -> None:
    connection.execute(channels.update().filter_by(name=channel_name).values(link=survey_url))


def set_channel_state(connection: sa.Connection, channel_name: str, state: ChannelState) -> None:
    connection.execute(channels.update().filter_by(name=channel_name).values(state=state))


def set_concentrated_count(
    connection: sa.Connection, channel_name: str, concentrated_count: int
) -> None:
    connection.execute(
        channels.update().filter_by(name=channel_name).values(crowded=concentrated_count)
    )


def delete_channel(connection: sa.Connection, channel_name: str) -> None:
    """Delete a channel and, by cascade, its idempotency keys, entries and batches."""
    connection.execute(channels.delete().filter_by(name=channel_name))


def select_known_keys(
    connection: sa.Connection, channel_name: str, keys: Collection[bytes]
) -> set[bytes]:
    """Return the idempotency keys among `keys` that the channel has already stored."""
    query = (
        sa.select(spent_keys.c.key)
        .filter_by(channel=channel_name)
        .where(spent_keys.c.key.in_(keys))
    )
    return set(connection.scalars(query))


def insert_entries(
    connection: sa.Connection, channel_name: str, entries_by_key: dict[bytes, bytes]
) -> None:
    """Store the keys and the entries in separate tables, each sorted to unlink them."""
    key_rows = [{"channel": channel_name, "key": key} for key in sorted(entries_by_key)]
    connection.execute(spent_keys.insert(), key_rows)
    # Ignore duplicate entries, which would fill a batch without enlarging its anonymity set.
    entry_rows = [
        {"channel": channel_name, "entry": entry} for entry in sorted(entries_by_key.values())
    ]
    connection.execute(pool.insert().prefix_with("OR IGNORE"), entry_rows)


def count_pooled_entries(connection: sa.Connection, channel_name: str) -> int:
    query = sa.select(sa.func.count()).select_from(pool).filter_by(channel=channel_name)
    return connection.execute(query).scalar_one()


def create_batches_from_pool(connection: sa.Connection, channel: Channel) -> None:
    """Move the entries that can be forwarded from the pool into immutable batches."""
    channel_name = channel.name
    closed = channel.state == "closed"
    if count_pooled_entries(connection, channel_name) < (
        channel.batch if closed else 2 * channel.batch
    ):
        return
    entries = connection.scalars(sa.select(pool.c.entry).filter_by(channel=channel_name)).all()
    new_batches, retained_entries = shuffle_into_batches(entries, channel.batch, closed=closed)
    connection.execute(pool.delete().filter_by(channel=channel_name))
    if retained_entries:
        connection.execute(
            pool.insert(), [{"channel": channel_name, "entry": entry} for entry in retained_entries]
        )
    for batch in new_batches:
        row = {"channel": channel_name, "digest": hashlib.sha256(batch).digest(), "entries": batch}
        connection.execute(batches.insert(), row)


def list_undelivered_batch_digests(connection: sa.Connection, channel_name: str) -> Sequence[bytes]:
    query = sa.select(batches.c.digest).filter_by(channel=channel_name).order_by(batches.c.digest)
    return connection.scalars(query).all()


def read_batch(connection: sa.Connection, channel_name: str, digest: bytes) -> bytes | None:
    query = sa.select(batches.c.entries).filter_by(channel=channel_name, digest=digest)
    batch: bytes | None = connection.scalar(query)
    return batch


def delete_batch(connection: sa.Connection, channel_name: str, digest: bytes) -> None:
    connection.execute(batches.delete().filter_by(channel=channel_name, digest=digest))
