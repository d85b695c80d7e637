"""Tombstones: records of deletions, which neither a restore nor another user may undo.

A tombstone stores only the hash of its name. Any accounts in its details are under `roles`, keyed
by account id.
"""

import hashlib
from typing import Any, Literal

import sqlalchemy as sa

from survey.storage.schema import withdrawals

# The name of each kind is: a deleted account's name; a deleted survey's edition; a former link's
# slug; the edition of a viewers' snapshot that a restore has rolled back; the edition of a deleted
# survey that had requests to its trustee.
TombstoneKind = Literal["account", "survey", "link", "snapshot", "requests"]


def record_tombstone(
    connection: sa.Connection, kind: TombstoneKind, name: str, details: dict[str, Any]
) -> None:
    """Insert or replace the tombstone for `kind` and `name`."""
    key = _build_primary_key(kind, name)
    connection.execute(withdrawals.delete().filter_by(**key))
    connection.execute(withdrawals.insert().values(**key, details=details))


def find_tombstone(
    connection: sa.Connection, kind: TombstoneKind, name: str
) -> dict[str, Any] | None:
    """Return the details of the tombstone for `kind` and `name`, or None."""
    query = sa.select(withdrawals.c.details).filter_by(**_build_primary_key(kind, name))
    details: dict[str, Any] | None = connection.scalar(query)
    return details


def copy_tombstones(
    source: sa.Connection, target: sa.Connection, account_id_map: dict[int, int]
) -> None:
    """Copy the tombstones that `target` lacks, so that they survive a move to another server.

    `account_id_map` maps source account ids to target ids. Unmapped accounts are dropped.
    """
    existing_keys = set(target.execute(sa.select(withdrawals.c.kind, withdrawals.c.digest)))
    for kind, digest, details in source.execute(withdrawals.select()).all():
        if (kind, digest) in existing_keys:
            continue
        if "roles" in details:
            mapped_roles = (
                (account_id_map.get(int(source_id)), role)
                for source_id, role in details["roles"].items()
            )
            details["roles"] = {account_id: role for account_id, role in mapped_roles if account_id}
        target.execute(withdrawals.insert().values(kind=kind, digest=digest, details=details))


def _build_primary_key(kind: TombstoneKind, name: str) -> dict[str, str]:
    return {"kind": kind, "digest": hashlib.sha256(name.encode()).hexdigest()}
