"""Queries for site metadata, which is stored in the database so that all servers share it."""

from secrets import token_hex

import sqlalchemy as sa

from survey.storage.schema import facts

SIGNING_SECRET_NAME = "signing secret"
REWRITE_REQUEST_NAME = "rewrite"
LEDGER_NAME = "release ledger"


def find_signing_secret(connection: sa.Connection) -> str | None:
    return next(iter(_list_values(connection, SIGNING_SECRET_NAME)), None)


def ensure_signing_secret(connection: sa.Connection) -> str:
    """Return the site's signing secret, creating it if there is none."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("LOCK TABLE facts IN EXCLUSIVE MODE")
    return find_signing_secret(connection) or _insert_random_value(connection, SIGNING_SECRET_NAME)


def store_ledger_json(backup: sa.Connection, ledger_json: str) -> None:
    backup.execute(facts.insert().values(name=LEDGER_NAME, value=ledger_json))


def find_ledger_json(backup: sa.Connection) -> str | None:
    return next(iter(_list_values(backup, LEDGER_NAME)), None)


def request_file_rewrite(connection: sa.Connection) -> None:
    """Request a file rewrite. Call it in a transaction that deletes sensitive rows."""
    _insert_random_value(connection, REWRITE_REQUEST_NAME)


def list_rewrite_requests(connection: sa.Connection) -> list[str]:
    """Return the ids of the outstanding file rewrite requests."""
    return _list_values(connection, REWRITE_REQUEST_NAME)


def delete_rewrite_requests(connection: sa.Connection, request_ids: list[str]) -> None:
    connection.execute(
        facts.delete().where(facts.c.name == REWRITE_REQUEST_NAME, facts.c.value.in_(request_ids))
    )


def _list_values(connection: sa.Connection, name: str) -> list[str]:
    return list(connection.scalars(sa.select(facts.c.value).where(facts.c.name == name)))


def _insert_random_value(connection: sa.Connection, name: str) -> str:
    value = token_hex(32)
    connection.execute(facts.insert().values(name=name, value=value))
    return value
