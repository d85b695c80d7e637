"""Queries for researchers' accounts, their tokens, and their roles in studies."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal

import sqlalchemy as sa

from survey.storage.backends import raw_sql
from survey.storage.repositories import tombstones
from survey.storage.schema import accounts, members, surveys, tokens

TokenKind = Literal["session", "link", "api"]


class Role(IntEnum):
    """A member's role in a study. Each role has all permissions of the lower ones."""

    viewer = 1
    editor = 2
    owner = 3


@dataclass(frozen=True)
class Account:
    id: int
    name: str
    password_hash: str | None


@dataclass(frozen=True)
class Token:
    """A stored session, one-time link or API token. `digest` is the SHA-256 of its secret."""

    digest: str
    kind: TokenKind
    account_id: int | None
    label: str
    expires_at: int | None


def list_accounts(connection: sa.Connection) -> list[Account]:
    """Return all accounts, oldest first."""
    return [Account(*row) for row in connection.execute(accounts.select().order_by(accounts.c.id))]


def find_account(connection: sa.Connection, **filters: Any) -> Account | None:
    """Return the account whose columns equal `filters`, or None."""
    row = connection.execute(accounts.select().filter_by(**filters)).first()
    return Account(*row) if row else None


def insert_account(
    connection: sa.Connection, name: str, password_hash: str | None = None
) -> Account:
    account_id = raw_sql.insert_row(
        connection, accounts, {"name": name, "password_hash": password_hash}
    )
    return Account(account_id, name, password_hash)


def set_password_hash(
    connection: sa.Connection, account_id: int, password_hash: str | None
) -> None:
    update = accounts.update().where(accounts.c.id == account_id)
    connection.execute(update.values(password_hash=password_hash))


def delete_account(connection: sa.Connection, account: Account) -> None:
    """Delete `account`, and record a tombstone so that a restore does not recreate it."""
    connection.execute(accounts.delete().where(accounts.c.id == account.id))
    tombstones.record_tombstone(connection, "account", account.name, {})


def insert_token(connection: sa.Connection, token: Token, now: float) -> None:
    """Insert `token`, and delete the tokens that have expired by `now`."""
    connection.execute(tokens.delete().where(tokens.c.expires_at <= now))
    connection.execute(tokens.insert().values(vars(token)))


def list_unexpired_tokens(connection: sa.Connection, now: float, **filters: Any) -> list[Token]:
    unexpired = tokens.c.expires_at.is_(None) | (tokens.c.expires_at > now)
    query = tokens.select().filter_by(**filters).where(unexpired).order_by(tokens.c.label)
    return [Token(*row) for row in connection.execute(query)]


def delete_tokens(connection: sa.Connection, **filters: Any) -> int:
    """Delete the tokens whose columns equal `filters`, and return their count."""
    return connection.execute(tokens.delete().filter_by(**filters)).rowcount


def read_roles_by_account_name(connection: sa.Connection, study_id: int) -> dict[str, Role]:
    """Return the roles of the study's members, keyed and sorted by account name."""
    query = (
        sa.select(accounts.c.name, members.c.role)
        .join(members)
        .where(members.c.survey_id == study_id)
    )
    return {name: Role[role] for name, role in connection.execute(query.order_by(accounts.c.name))}


def read_roles_by_account_id(connection: sa.Connection, study_id: int) -> dict[int, Role]:
    """Return the roles of the study's members by account id. Unlike names, ids are never reused."""
    query = sa.select(members.c.account_id, members.c.role).where(members.c.survey_id == study_id)
    return {account_id: Role[role] for account_id, role in connection.execute(query)}


def set_role(connection: sa.Connection, study_id: int, account_id: int, role: Role | None) -> None:
    """Set the account's role in the study. A `role` of None removes the membership."""
    connection.execute(members.delete().filter_by(survey_id=study_id, account_id=account_id))
    if role:
        connection.execute(
            members.insert().values(survey_id=study_id, account_id=account_id, role=role.name)
        )


def assign_ownerless_studies(connection: sa.Connection) -> None:
    """Make the oldest account the owner of every study that has no owner."""
    owned_study_ids = sa.select(members.c.survey_id).where(members.c.role == Role.owner.name)
    for oldest_account in list_accounts(connection)[:1]:
        for study_id in connection.scalars(
            sa.select(surveys.c.id).where(surveys.c.id.not_in(owned_study_ids))
        ).all():
            set_role(connection, study_id, oldest_account.id, Role.owner)
