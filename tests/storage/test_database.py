import sqlite3
import stat
from contextlib import closing

import psycopg
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from survey.errors import SurveyError
from survey.settings import Settings
from survey.storage import schema
from survey.storage.database import Database
from tests.harness.factories import create_open_study
from tests.harness.processes import wait_until


def test_migrations_match_declared_schema(database):
    with database.begin_read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_database_from_newer_release_is_rejected(database, settings):
    with database.begin_write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SurveyError, match="format 9999, from a newer release"):
        Database.open(settings)


def test_sqlite_enables_wal_full_sync_secure_delete_and_foreign_keys(sqlite_database):
    expected = {"journal_mode": "wal", "synchronous": 2, "secure_delete": 1, "foreign_keys": 1}
    with sqlite_database.begin_read() as connection:
        assert {
            name: connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in expected
        } == expected


def test_postgresql_forces_synchronous_commit(postgres):
    database = Database.open(
        Settings(database_url=(postgres.create_empty_schema() + "%20-csynchronous_commit%3Doff"))
    )
    with database.begin_write() as connection:
        assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"
    database.disconnect()


def test_data_files_have_owner_only_permissions(sqlite_database, tmp_path):
    create_open_study(sqlite_database)
    paths = [tmp_path / "data", *(tmp_path / "data").iterdir()]
    assert len(paths) >= 4
    assert [stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths] == [0] * len(paths)


def test_truncate_wal_returns_false_while_reader_is_active(sqlite_database, tmp_path):
    with closing(sqlite3.connect(tmp_path / "data/survey.sqlite3")) as reader:
        create_open_study(sqlite_database)
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM surveys").fetchall()
        assert not sqlite_database.truncate_wal()
    assert sqlite_database.truncate_wal()
    assert (tmp_path / "data/survey.sqlite3-wal").stat().st_size == 0


@pytest.mark.parametrize("url", ["mysql://host/name", "nonsense", "postgresql://host:port/name"])
def test_invalid_database_url_error_names_the_setting(url):
    with pytest.raises(SurveyError, match="SURVEY_DATABASE_URL must look like"):
        Database.open(Settings(database_url=url))


def test_postgresql_rewrite_returns_false_while_dump_holds_lock(postgres):
    database = Database.open(Settings(database_url=(url := postgres.create_empty_schema())))
    with psycopg.connect(url) as dump_connection:
        dump_connection.execute("LOCK TABLE inbox IN ACCESS SHARE MODE")
        assert not database.rewrite_files()
    assert wait_until(database.rewrite_files)
    database.disconnect()
