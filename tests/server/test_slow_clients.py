"""Stalled connections and long exports don't block other requests."""

import io
import select
import socket
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from survey.services import lifecycle
from survey.storage.repositories import report_batches
from survey.web.researcher.core.thread_middleware import WORKER_THREAD_COUNT
from tests.harness.load_generator import (
    SERIAL_BIT_COUNT,
    LoadGenerator,
    make_serial_report,
    post_report,
    send_request,
)

STALLED_CONNECTION_COUNT = 500
EXPORTED_REPORT_COUNT = 300_000
PARTIAL_BODY_TEMPLATE = "Content-Type: {}\r\nContent-Length: 900\r\n\r\nkey"
PARTIAL_REQUESTS = {
    "respondent's headers": "GET /s/SLUG HTTP/1.1\r\nHost: here\r\nUser-Ag",
    "researcher's headers": "GET /login HTTP/1.1\r\nHost: here\r\nUser-Ag",
    "respondent's body": "POST /s/SLUG/reports HTTP/1.1\r\nHost: here\r\n"
    + PARTIAL_BODY_TEMPLATE.format("application/json"),
    "researcher's body": "POST /login HTTP/1.1\r\nHost: here\r\n"
    + PARTIAL_BODY_TEMPLATE.format("application/x-www-form-urlencoded"),
}


@pytest.mark.parametrize("deployment", ["sqlite"], indirect=True)
@pytest.mark.parametrize("part", PARTIAL_REQUESTS)
def test_requests_succeed_while_500_connections_stall(server, study, researcher, part):
    # Warm the template cache: the first render is slow, and stalled headers time out.
    researcher.fetch("/")
    with ExitStack() as stack:
        poller = select.poll()
        for _ in range(STALLED_CONNECTION_COUNT):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            client.sendall(PARTIAL_REQUESTS[part].replace("SLUG", study.slug).encode())
            poller.register(client, select.POLLIN)

        assert send_request(server, f"/s/{study.slug}").status == 200
        assert post_report(server, study, make_serial_report(study, 1)).status == 204
        assert study.slug in researcher.fetch("/").text
        assert poller.poll(0) == [], "A stalled connection was closed or got a response"


def insert_random_reports(database, study):
    bits = np.random.default_rng(0).integers(
        2, size=(EXPORTED_REPORT_COUNT, SERIAL_BIT_COUNT), dtype=np.uint8
    )
    packed = np.packbits(
        np.stack([1 - bits, bits], axis=2).reshape(EXPORTED_REPORT_COUNT, -1), axis=1
    )
    with lifecycle.lock_study(database, study.slug) as (connection, locked_study):
        report_batches.append_batches(connection, locked_study, {"": packed.tobytes()})


def test_reports_are_accepted_during_long_exports(server, server_database, study, researcher):
    insert_random_reports(server_database, study)

    def download_archive():
        initial_count = len(load_generator.get_serials_with_status(204))
        with researcher.open(f"/surveys/{study.slug}/reports.zip") as response:
            archive = response.read()
        return archive, len(load_generator.get_serials_with_status(204)) - initial_count

    with (
        LoadGenerator([server], study) as load_generator,
        ThreadPoolExecutor(WORKER_THREAD_COUNT) as pool,
    ):
        load_generator.wait_for_responses(10)
        futures = [pool.submit(download_archive) for _ in range(WORKER_THREAD_COUNT)]

    assert set(load_generator.statuses.values()) == {204}
    for archive, accepted_during_export in (future.result() for future in futures):
        assert accepted_during_export >= 50
        row_count = zipfile.ZipFile(io.BytesIO(archive)).read("reports.csv").count(b"\n") - 1
        assert (
            EXPORTED_REPORT_COUNT + 10
            <= row_count
            <= EXPORTED_REPORT_COUNT + len(load_generator.bodies)
        )
