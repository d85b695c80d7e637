"""Upgrade a database's schema with Alembic. Version files are named `0001_what_it_does.py`."""

from pathlib import Path

import sqlalchemy as sa

from survey.errors import SurveyError

MIGRATIONS_DIRECTORY = Path(__file__).parent / "versions"
# An arbitrary PostgreSQL advisory lock id, which must be the same on every server.
MIGRATION_LOCK_ID = 7_503_118


class SchemaTooNewError(SurveyError):
    """The database was written by a newer release."""


def is_schema_current(connection: sa.Connection, migrations_directory: Path) -> bool:
    """Return whether the latest migration is applied. Raise SchemaTooNewError if it is unknown."""
    known_versions = sorted(
        path.name.partition("_")[0] for path in migrations_directory.glob("[0-9]*.py")
    )
    current_version = None
    if sa.inspect(connection).has_table("alembic_version"):
        current_version = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    if current_version is not None and current_version not in known_versions:
        raise SchemaTooNewError(
            f"This database is in format {current_version}, from a newer release; "
            f"this one reads up to {known_versions[-1]}. Upgrade ldp-survey. Nothing was changed."
        )
    return current_version == known_versions[-1]


def apply_migrations(connection: sa.Connection, migrations_directory: Path) -> None:
    """Apply all pending migrations.

    Call it in a write transaction, so that workers that start together migrate one at a time.
    """
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK_ID)))
    if is_schema_current(connection, migrations_directory):
        return

    from alembic import command, config

    alembic_config = config.Config(attributes={"connection": connection})
    alembic_config.set_main_option("path_separator", "newline")
    alembic_config.set_main_option(
        "script_location", str(MIGRATIONS_DIRECTORY.parent).replace("%", "%%")
    )
    alembic_config.set_main_option(
        "version_locations", str(migrations_directory).replace("%", "%%")
    )
    command.upgrade(alembic_config, "head")
