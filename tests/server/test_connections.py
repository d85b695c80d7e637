"""Connection handling under real gunicorn: timeouts, limits and backlog."""

import json
import os
import select
import signal
import socket
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from survey.server.gunicorn_app import KEEPALIVE_TIMEOUT_SECONDS, RESERVED_FILE_DESCRIPTORS
from survey.services import lifecycle
from survey.services.maintenance import COMPACTION_THRESHOLD_REPORTS
from survey.web.respondent import assets
from tests.harness.factories import ingest_reports
from tests.harness.fault_injection import read_worker_pids
from tests.harness.load_generator import (
    create_serial_study,
    load_stored_serials,
    make_serial_report,
    open_connection,
    send_on_connection,
    send_request,
)
from tests.harness.processes import ServerProcess, wait_until

BURST_CONNECTION_COUNT = 500
POST_HEADERS = "POST /s/any/reports HTTP/1.1\r\nHost: here\r\nContent-Type: application/json\r\n"
sqlite_deployment_only = pytest.mark.parametrize("deployment", ["sqlite"], indirect=True)


def connect_socket(server, timeout_seconds=30):
    return socket.create_connection(("127.0.0.1", server.port), timeout_seconds)


@sqlite_deployment_only
def test_idle_clients_are_disconnected_but_slow_body_is_not(server, study):
    headers = f"POST /s/{study.slug}/reports HTTP/1.1\r\nHost: here\r\n"
    with (
        connect_socket(server) as slow_client,
        connect_socket(server) as silent_client,
        connect_socket(server) as partial_client,
    ):
        slow_client.sendall(
            f"{headers}Content-Type: application/json\r\nContent-Length: 2\r\n\r\n{{".encode()
        )
        partial_client.sendall(headers.encode())
        with closing(open_connection(server)) as idle_connection:
            assert send_on_connection(idle_connection, "/health").status == 200
            start_time = time.monotonic()
            assert [
                client.recv(1) for client in (silent_client, partial_client, idle_connection.sock)
            ] == [b""] * 3
        assert time.monotonic() - start_time > KEEPALIVE_TIMEOUT_SECONDS - 1
        slow_client.sendall(b"}")
        assert slow_client.recv(12) == b"HTTP/1.1 400"


@sqlite_deployment_only
@pytest.mark.parametrize("path", ["/login", "/s/any/reports"])
def test_client_receives_413_after_sending_whole_oversized_body(server, path):
    response = send_request(server, path, bytes(30_000_000))
    assert response.status == 413
    assert "The limit here is" in response.text


@sqlite_deployment_only
def test_head_and_upgrade_requests_get_responses_and_are_not_logged(server, study):
    initial_log = server.log_path.read_text()
    with closing(open_connection(server)) as connection:
        for path in (f"/s/{study.slug}", "/s/absent", "/login"):
            connection.request("HEAD", path)
            response = connection.getresponse()
            assert response.read() == b""
            assert int(response.headers["Content-Length"]) > 0
    upgrade_headers = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "A" * 22 + "==",
    }
    assert send_request(server, f"/s/{study.slug}", headers=upgrade_headers).status == 400
    assert server.log_path.read_text() == initial_log


@sqlite_deployment_only
def test_connection_burst_is_queued_while_workers_are_stopped(server):
    worker_pids = read_worker_pids(server)
    with ExitStack() as stack:
        for worker_pid in worker_pids:
            os.kill(worker_pid, signal.SIGSTOP)
            stack.callback(os.kill, worker_pid, signal.SIGCONT)
        clients = [connect_socket(server, 3) for _ in range(BURST_CONNECTION_COUNT)]
    for client in clients:
        with client:
            client.sendall(b"GET /s/_/a/b HTTP/1.1\r\nHost: here\r\n\r\n")
            assert client.recv(12) == b"HTTP/1.1 404"


@sqlite_deployment_only
def test_periodic_tasks_continue_after_lock_holder_is_killed(server, server_database):
    inode_marker = f":{(server.settings['data_dir'] / 'chores.lock').stat().st_ino} "
    (lock_line,) = [
        line for line in Path("/proc/locks").read_text().splitlines() if inode_marker in line
    ]
    holder_pid = int(lock_line.split()[4])
    assert holder_pid in read_worker_pids(server)
    os.kill(holder_pid, signal.SIGKILL)
    study = create_serial_study(server_database)
    ingest_reports(
        server_database,
        study.slug,
        [make_serial_report(study, serial) for serial in range(COMPACTION_THRESHOLD_REPORTS)],
    )
    wait_until(
        lambda: (
            lifecycle.load_study(server_database, study.slug).sealed == COMPACTION_THRESHOLD_REPORTS
        )
    )
    lifecycle.delete_study(server_database, study.slug)


class LimitedServerProcess(ServerProcess):
    """A server with a low connection limit and a 1-second client timeout."""

    program = (
        sys.executable,
        "-c",
        "import resource, survey.cli, survey.server.request_limits as limits; "
        f"resource.setrlimit(resource.RLIMIT_NOFILE, ({2 * RESERVED_FILE_DESCRIPTORS},) * 2); "
        "limits.BASE_TIMEOUT_SECONDS = 1; survey.cli.main()",
    )


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    with LimitedServerProcess(tmp_path_factory.mktemp("limited"), workers=1) as server:
        yield server


def test_client_that_never_reads_is_disconnected(limited_server):
    with connect_socket(limited_server) as client:
        path = assets.build_asset_url("", "page.js")
        client.sendall(f"GET {path} HTTP/1.1\r\nHost: here\r\n\r\n".encode() * 1000)
        # Reading would unblock the server, so detect the disconnection by a failed write.
        with pytest.raises(ConnectionError):
            wait_until(lambda: client.sendall(b"G"))


def test_slow_request_body_times_out_with_408(limited_server):
    with connect_socket(limited_server) as slow_client:
        slow_client.sendall(f"{POST_HEADERS}Content-Length: 900\r\n\r\n".encode())
        while not select.select([slow_client], [], [], 0.2)[0]:
            slow_client.sendall(b" ")
        assert slow_client.recv(12) == b"HTTP/1.1 408"


def test_excess_connections_wait_while_accepted_ones_are_served(limited_server):
    database = limited_server.open_database()
    with ExitStack() as stack:
        stack.callback(database.disconnect)
        study = create_serial_study(database)
        first_connection = stack.enter_context(closing(open_connection(limited_server)))
        assert send_on_connection(first_connection, "/health").status == 200
        *clients, last_client = [
            stack.enter_context(connect_socket(limited_server))
            for _ in range(2 * RESERVED_FILE_DESCRIPTORS)
        ]
        last_client.sendall(b"GET /health HTTP/1.1\r\nHost: here\r\n\r\n")
        assert (
            send_on_connection(
                first_connection, f"/s/{study.slug}/reports", make_serial_report(study, 1)
            ).status
            == 204
        )
        assert load_stored_serials(database, study) == [1]
        for client in clients:
            client.close()
        assert last_client.recv(12) == b"HTTP/1.1 200"


@sqlite_deployment_only
def test_consecutive_large_bodies_on_one_connection_are_all_read(server):
    with closing(open_connection(server)) as connection:
        for size in range(70_000, 400_001, 10_000):
            assert send_on_connection(connection, "/login", bytes(size)).status == 400


@sqlite_deployment_only
def test_chunked_body_is_rejected_if_truncated_or_oversized(server, study):
    def post_chunked_body(body, terminator):
        with connect_socket(server) as client:
            headers = POST_HEADERS.replace("any", study.slug) + "Transfer-Encoding: chunked"
            client.sendall(f"{headers}\r\n\r\n{len(body):x}\r\n{body}\r\n{terminator}".encode())
            client.shutdown(socket.SHUT_WR)
            return int(client.recv(12)[-3:])

    body = json.dumps(make_serial_report(study, 1))
    assert post_chunked_body(body, terminator="") == 400
    assert post_chunked_body(body.ljust(64_001), terminator="0\r\n\r\n") == 413
    assert post_chunked_body(body.ljust(64_000), terminator="0\r\n\r\n") == 204
