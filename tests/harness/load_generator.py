"""Simulate many concurrent respondents on loopback.

Each report encodes a serial number in its items, so a test can tell exactly which were stored.
"""

import http.client
import itertools
import json
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np

from survey.services import lifecycle
from survey.services.results import report_loader
from tests.harness.factories import create_open_study, make_report_body, make_yes_no
from tests.harness.processes import wait_until

SERIAL_BIT_COUNT = 18
SENDER_THREAD_COUNT = 8
# A LoadGenerator that is never stopped stops itself after this time.
MAX_LOAD_SECONDS = 60


def create_serial_study(database, **overrides):
    """Create an open study with one yes/no question for each bit of a serial number."""
    questions = [make_yes_no(f"digit{bit_index}") for bit_index in range(SERIAL_BIT_COUNT)]
    return create_open_study(
        database, *questions, slug=f"load-{secrets.token_hex(4)}", epsilon=0.25, **overrides
    )


def make_serial_report(study, serial, **overrides):
    return make_report_body(
        study, [[serial >> bit_index & 1] for bit_index in range(SERIAL_BIT_COUNT)], **overrides
    )


def load_stored_serials(database, study):
    """Return the sorted serial numbers of the stored reports. Assert that the counts match them."""
    reports = report_loader.load_reports(database, study)
    packed = reports.packed.get("", np.zeros((0, 1), np.uint8))
    serials = np.unpackbits(packed, axis=1, count=2 * SERIAL_BIT_COUNT)[:, 1::2] @ (
        1 << np.arange(SERIAL_BIT_COUNT)
    )
    total = report_loader.load_counts(database, study).total
    assert total.report_count == len(serials) == lifecycle.load_study(database, study.slug).received
    assert total.option_counts.tolist() == reports.counts().total.option_counts.tolist()
    return sorted(serials.tolist())


def open_connection(server, source_address="127.0.0.1"):
    return http.client.HTTPConnection("127.0.0.1", server.port, 30, (source_address, 0))


def send_on_connection(connection, path, body=None, headers=None):
    """Send a GET, or a JSON POST if there is a `body`. Return the response, with `text` set."""
    if body is None:
        connection.request("GET", path, headers=headers or {})
    else:
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        request_headers = {"Content-Type": "application/json"} | (headers or {})
        connection.request("POST", path, content, request_headers)
    response = connection.getresponse()
    response.text = response.read().decode()
    return response


def send_request(server, path, body=None, headers=None, source_address="127.0.0.1"):
    with closing(open_connection(server, source_address)) as connection:
        return send_on_connection(connection, path, body, headers)


def post_report(server, study, body):
    return send_request(server, f"/s/{study.slug}/reports", body)


def post_reports_concurrently(servers, study, bodies):
    """POST `bodies` concurrently, round-robin over `servers`. Return the responses in order."""
    with ThreadPoolExecutor(4 * SENDER_THREAD_COUNT) as pool:
        return list(
            pool.map(post_report, itertools.cycle(servers), itertools.repeat(study), bodies)
        )


class LoadGenerator:
    """Sends new reports continuously for the duration of its `with` block."""

    def __init__(self, servers, study):
        # Both are keyed by serial number. A status of None means that there was no response.
        self.bodies = {}
        self.statuses = {}
        self._study = study
        self._serials = itertools.count()
        self._stopped = threading.Event()
        self._threads = [
            threading.Thread(target=self._send_until_stopped, args=[servers[index % len(servers)]])
            for index in range(SENDER_THREAD_COUNT)
        ]

    def get_serials_with_status(self, status):
        return {
            serial
            for serial, actual_status in self.statuses.copy().items()
            if actual_status == status
        }

    def wait_for_responses(self, additional_count, status=204):
        target_count = len(self.get_serials_with_status(status)) + additional_count
        wait_until(lambda: len(self.get_serials_with_status(status)) >= target_count)

    def _send_until_stopped(self, server):
        deadline = time.monotonic() + MAX_LOAD_SECONDS
        with closing(open_connection(server)) as connection:
            while not self._stopped.is_set() and time.monotonic() < deadline:
                serial = next(self._serials)
                body = self.bodies[serial] = make_serial_report(self._study, serial)
                try:
                    status = send_on_connection(
                        connection, f"/s/{self._study.slug}/reports", body
                    ).status
                except (OSError, http.client.HTTPException):
                    status = None
                    connection.close()
                self.statuses[serial] = status
                self._stopped.wait(0.01 if status == 204 else 0.1)

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        for thread in self._threads:
            thread.join()


def assert_no_reports_lost(server, database, study, load_generator):
    """Assert that acknowledged reports are stored, and that resending creates no duplicates."""
    assert (
        load_generator.get_serials_with_status(204)
        <= set(load_stored_serials(database, study))
        <= set(load_generator.bodies)
    )
    responses = post_reports_concurrently([server], study, load_generator.bodies.values())
    assert {response.status for response in responses} == {204}
    assert load_stored_serials(database, study) == sorted(load_generator.bodies)
