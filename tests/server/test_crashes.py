"""An acknowledged report is on disk and counted once, despite crashes and database failures."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from survey.concurrency.group_commit import MAX_CONCURRENT_TOPICS
from survey.services import lifecycle
from survey.services.ingestion import compaction
from survey.services.maintenance import COMPACTION_THRESHOLD_REPORTS
from survey.storage.repositories import report_batches
from tests.harness.factories import ingest_reports
from tests.harness.fault_injection import (
    inject_crash_after_delete,
    read_worker_pids,
    simulate_full_disk,
)
from tests.harness.load_generator import (
    SENDER_THREAD_COUNT,
    LoadGenerator,
    assert_no_reports_lost,
    create_serial_study,
    load_stored_serials,
    make_serial_report,
    post_report,
    post_reports_concurrently,
    send_request,
)
from tests.harness.processes import PostgresCluster, ServerProcess, wait_until


def count_batches(database, study):
    with database.begin_read() as connection:
        return len(list(report_batches.iter_batches(connection, study.id)))


def assert_retryable_503(response):
    assert response.status == 503
    assert response.headers["Retry-After"] == "5"
    assert json.loads(response.text)["code"] == "unavailable"


def test_killing_server_under_load_loses_no_reports(server, server_database, study):
    with LoadGenerator([server], study) as load_generator:
        load_generator.wait_for_responses(150)
        server.kill()
        load_generator.wait_for_responses(1, status=None)
    server_database.disconnect()
    server.start()
    assert_no_reports_lost(server, server_database, study, load_generator)


def test_killing_server_during_compaction_loses_no_reports(server, server_database, study):
    with (
        inject_crash_after_delete("inbox", server, server_database) as kill_server,
        LoadGenerator([server], study) as load_generator,
    ):
        kill_server()
    assert (
        len(load_generator.get_serials_with_status(204))
        >= COMPACTION_THRESHOLD_REPORTS - SENDER_THREAD_COUNT
    )
    assert lifecycle.load_study(server_database, study.slug).sealed == 0
    assert count_batches(server_database, study) == 0

    server.start()
    wait_until(
        lambda: (
            lifecycle.load_study(server_database, study.slug).sealed >= COMPACTION_THRESHOLD_REPORTS
        )
    )
    assert_no_reports_lost(server, server_database, study, load_generator)


def test_interrupted_close_completes_after_restart(server, server_database, study, researcher):
    bodies = [make_serial_report(study, serial) for serial in range(60)]
    for body_group in (bodies[:20], bodies[20:40]):
        ingest_reports(server_database, study.slug, body_group)
        with lifecycle.lock_study(server_database, study.slug) as (connection, locked_study):
            compaction.compact_pending_reports(connection, locked_study)
    assert {
        response.status for response in post_reports_concurrently([server], study, bodies[40:])
    } == {204}

    with (
        ThreadPoolExecutor() as pool,
        inject_crash_after_delete("batches", server, server_database) as kill_server,
    ):
        close_future = pool.submit(researcher.submit, f"/surveys/{study.slug}/close")
        kill_server()
    assert isinstance(close_future.exception(), OSError)
    assert not lifecycle.load_study(server_database, study.slug).merged
    assert count_batches(server_database, study) == 3

    server.start()
    wait_until(lambda: lifecycle.load_study(server_database, study.slug).merged)
    assert count_batches(server_database, study) == 1
    assert {response.status for response in post_reports_concurrently([server], study, bodies)} == {
        204
    }
    assert post_report(server, study, make_serial_report(study, 60)).status == 409
    assert load_stored_serials(server_database, study) == list(range(60))


def test_graceful_restart_under_load_rejects_no_reports(server, server_database, study):
    with LoadGenerator([server], study) as load_generator:
        load_generator.wait_for_responses(30)
        old_worker_pids = read_worker_pids(server)
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: not read_worker_pids(server) & old_worker_pids)
        load_generator.wait_for_responses(30)
    assert len(read_worker_pids(server)) == len(old_worker_pids)
    assert set(load_generator.statuses.values()) == {204}
    assert load_stored_serials(server_database, study) == sorted(load_generator.bodies)


def test_full_disk_returns_503_and_retry_succeeds_after_recovery(server, server_database, study):
    first_body, second_body = make_serial_report(study, 1), make_serial_report(study, 2)
    assert post_report(server, study, first_body).status == 204
    with simulate_full_disk(server, server_database):
        for response in post_reports_concurrently([server], study, [second_body] * 8):
            assert_retryable_503(response)
        assert_retryable_503(send_request(server, "/health"))
        assert send_request(server, f"/s/{study.slug}").status == 200
        assert post_report(server, study, first_body).status == 204
        assert load_stored_serials(server_database, study) == [1]
    assert {
        response.status
        for response in post_reports_concurrently([server], study, [second_body] * 8)
    } == {204}
    assert send_request(server, "/health").status == 200
    assert load_stored_serials(server_database, study) == [1, 2]
    assert "The database can't be used right now" in server.log_path.read_text()


@pytest.fixture
def dedicated_postgres_deployment(tmp_path):
    with (
        PostgresCluster() as cluster,
        ServerProcess(tmp_path, database_url=cluster.create_empty_schema()) as server,
    ):
        database = server.open_database()
        yield cluster, server, database
        database.disconnect()


def test_server_recovers_from_postgresql_crash(dedicated_postgres_deployment):
    cluster, server, database = dedicated_postgres_deployment
    study = create_serial_study(database)
    with LoadGenerator([server], study) as load_generator:
        load_generator.wait_for_responses(50)
        cluster.stop()
        load_generator.wait_for_responses(16, status=503)
        assert_retryable_503(post_report(server, study, load_generator.bodies[0]))
        assert_retryable_503(send_request(server, "/health"))
        assert send_request(server, f"/s/{study.slug}").status == 503
        cluster.start()
        load_generator.wait_for_responses(50)
    assert set(load_generator.statuses.values()) == {204, 503}
    assert send_request(server, "/health").status == 200
    assert_no_reports_lost(server, database, study, load_generator)


@pytest.mark.parametrize("deployment", ["sqlite"], indirect=True)
def test_reports_and_health_return_503_while_write_lock_is_held(server, server_database, study):
    studies = [
        study,
        *(create_serial_study(server_database) for _ in range(3 * MAX_CONCURRENT_TOPICS)),
    ]
    with server_database.begin_write(), ThreadPoolExecutor(len(studies) + 1) as pool:
        futures = [
            pool.submit(post_report, server, target_study, make_serial_report(target_study, 1))
            for target_study in studies
        ]
        futures.append(pool.submit(send_request, server, "/health"))
        assert send_request(server, f"/s/{study.slug}").status == 200
        for future in futures:
            assert_retryable_503(future.result())
    assert send_request(server, "/health").status == 200
    assert post_report(server, study, make_serial_report(study, 1)).status == 204
