"""Servers are stateless, so any number of them can share a database."""

import sqlite3
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psycopg
import pytest

from survey.services import invitations, lifecycle
from survey.services.accounts import authentication
from survey.services.maintenance import COMPACTION_THRESHOLD_REPORTS
from survey.storage.migrations import MIGRATION_LOCK_ID
from tests.harness.fault_injection import count_advisory_lock_waiters, get_sqlite_path
from tests.harness.http_client import ResearcherHttpClient
from tests.harness.load_generator import (
    LoadGenerator,
    create_serial_study,
    load_stored_serials,
    make_serial_report,
    post_reports_concurrently,
)
from tests.harness.processes import ServerProcess, wait_until

postgres_only = pytest.mark.parametrize("server_pair", ["postgresql"], indirect=True)


@contextmanager
def hold_migration_lock(server):
    """Hold the migration lock, and yield a function that counts the processes waiting for it."""
    if url := server.settings["database_url"]:
        with psycopg.connect(url, autocommit=True) as lock_connection:
            lock_connection.execute("SELECT pg_advisory_lock(%s)", [MIGRATION_LOCK_ID])
            yield lambda: count_advisory_lock_waiters(lock_connection)
        return
    database_path = get_sqlite_path(server)
    database_path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(database_path, isolation_level=None)) as lock_connection:
        lock_connection.execute("PRAGMA journal_mode = WAL")
        lock_connection.execute("BEGIN IMMEDIATE")
        # Each process that has the database open holds a lock on it.
        inode_marker = f":{database_path.stat().st_ino} "
        yield lambda: Path("/proc/locks").read_text().count(inode_marker) - 1


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def server_pair(request, tmp_path_factory):
    """Two servers that started migrating one empty database at the same time, and that database."""
    directory = tmp_path_factory.mktemp("pair")
    if request.param == "sqlite":
        shared_settings = {"database_url": None, "data_dir": directory / "data"}
    else:
        shared_settings = {
            "database_url": request.getfixturevalue("postgres").create_empty_schema()
        }
    servers = [ServerProcess(directory / name, **shared_settings) for name in ("one", "two")]
    with ExitStack() as stack:
        with hold_migration_lock(servers[0]) as count_waiters:
            for server in servers:
                stack.callback(server.spawn().kill)
            wait_until(lambda: count_waiters() == 2, 60)
        for server in servers:
            server.wait_until_healthy()
        database = servers[0].open_database()
        stack.callback(database.disconnect)
        yield servers, database


def count_statuses(responses):
    return Counter(response.status for response in responses)


def test_two_servers_migrate_concurrently_and_share_sessions(server_pair):
    (first_server, second_server), database = server_pair
    for server in (first_server, second_server):
        assert [line.split()[0] for line in server.log_path.read_text().splitlines()] == [
            "Serving",
            "Make",
        ]
    researcher = ResearcherHttpClient(first_server.url).sign_up(
        authentication.create_account(database, "owner")
    )
    researcher.base_url = second_server.url
    assert researcher.fetch("/account").url == f"{second_server.url}/account"


@postgres_only
def test_report_cap_is_exact_across_servers(server_pair):
    servers, database = server_pair
    study = create_serial_study(database, cap=101)
    responses = post_reports_concurrently(
        servers, study, [make_serial_report(study, serial) for serial in range(200)]
    )
    assert count_statuses(responses) == {204: 101, 409: 99}
    assert load_stored_serials(database, study) == [
        serial for serial, response in enumerate(responses) if response.status == 204
    ]


@postgres_only
def test_invitation_accepts_one_report_under_concurrent_use(server_pair):
    servers, database = server_pair
    study = create_serial_study(database)
    tokens = invitations.create_invitations(database, study, 40)
    bodies = [
        make_serial_report(study, serial, invitation=tokens[serial // 4]) for serial in range(160)
    ]
    assert count_statuses(post_reports_concurrently(servers, study, bodies)) == {204: 40, 403: 120}
    assert [serial // 4 for serial in load_stored_serials(database, study)] == list(range(40))
    assert invitations.count_used_invitations(database, study) == 40


@postgres_only
def test_report_sent_to_both_servers_counts_once_during_compaction(server_pair):
    servers, database = server_pair
    study = create_serial_study(database)
    sent_count = 0
    # Continue until reports have arrived both during and after a compaction.
    while (
        sent_count < COMPACTION_THRESHOLD_REPORTS + 50
        or not lifecycle.load_study(database, study.slug).sealed
    ):
        assert sent_count < 20_000, "No reports were compacted"
        bodies = [
            make_serial_report(study, serial) for serial in range(sent_count, sent_count + 100)
        ]
        duplicated_bodies = [body for body in bodies for _ in servers]
        assert count_statuses(post_reports_concurrently(servers, study, duplicated_bodies)) == {
            204: 200
        }
        sent_count += 100
    assert load_stored_serials(database, study) == list(range(sent_count))


@postgres_only
def test_closing_keeps_exactly_the_reports_that_either_server_acknowledged(server_pair):
    servers, database = server_pair
    study = create_serial_study(database)
    with LoadGenerator(servers, study) as load_generator:
        load_generator.wait_for_responses(50)
        closed_study = lifecycle.close_study(database, study.slug)
        load_generator.wait_for_responses(8, status=409)
    assert set(load_generator.statuses.values()) == {204, 409}
    assert load_stored_serials(database, study) == sorted(
        load_generator.get_serials_with_status(204)
    )
    assert closed_study.sealed == len(load_generator.get_serials_with_status(204))
