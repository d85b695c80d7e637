"""No file or row that the server writes identifies a report's sender or arrival time."""

import re
import socket
import struct
import time
from contextlib import suppress

import sqlalchemy as sa

from survey.services import invitations, lifecycle
from survey.storage import schema
from survey.storage.repositories.invitations import hash_token
from tests.harness.fault_injection import execute_sql, simulate_full_disk
from tests.harness.load_generator import load_stored_serials, make_serial_report, send_request

CLIENT_ADDRESS = "127.0.0.77"
USER_AGENT = "Quokka/7.7"
PANEL_ID = "panelist5f3a9c"
HEADERS = {
    "User-Agent": USER_AGENT,
    "Referer": f"https://panel.example/?id={PANEL_ID}",
    "Cookie": f"panel={PANEL_ID}",
    "X-Forwarded-For": CLIENT_ADDRESS,
}
SECONDS_PER_DAY = 24 * 3600


def fetch_status(server, path, body=None, **headers):
    return send_request(
        server, f"{path}?PROLIFIC_PID={PANEL_ID}", body, HEADERS | headers, CLIENT_ADDRESS
    ).status


def send_raw_request(server, text, *, reset_connection=False):
    """Send `text` unmodified, and return the response's status, or None after a reset."""
    with socket.create_connection(("127.0.0.1", server.port), 30, (CLIENT_ADDRESS, 0)) as client:
        client.sendall(text.encode("latin-1"))
        if reset_connection:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return None
        with client.makefile("rb") as response:
            return int(response.readline().split()[1])


def send_malformed_requests(server, path, token):
    target = f"{path}?PROLIFIC_PID={PANEL_ID}&invitation={token}"
    headers = f"POST {target} HTTP/1.1\r\nHost: here\r\nUser-Agent: {USER_AGENT}\r\n"
    json_headers = f"{headers}Content-Type: application/json\r\n"
    for text, status in {
        f"{USER_AGENT} {PANEL_ID}\r\n\r\n": 400,
        f"GET {target} HTTP/9.{PANEL_ID}\r\n\r\n": 400,
        f"GET {target}{'a' * 5000} HTTP/1.1\r\n\r\n": 414,
        f"{headers}{PANEL_ID}\r\n\r\n": 400,
        f"{headers}Cookie: {PANEL_ID * 700}\r\n\r\n": 431,
        f"{headers}Content-Length: {PANEL_ID}\r\n\r\n": 400,
        f"{headers}Transfer-Encoding: {PANEL_ID}\r\n\r\n": 501,
        f"{json_headers}Transfer-Encoding: chunked\r\n\r\n{PANEL_ID}\r\n": 400,
        f"{json_headers}Content-Length: 64001\r\n\r\n{token}": 413,
    }.items():
        assert send_raw_request(server, text) == status, text[:200]
    send_raw_request(server, headers, reset_connection=True)
    send_raw_request(
        server, f"{json_headers}Content-Length: 500\r\n\r\n{token}", reset_connection=True
    )


def read_files_and_tables(server, database):
    """Return the contents of each file in the server's directory, and of each table, by name.

    The table rows stand in for PostgreSQL's files, which are elsewhere.
    """
    contents_by_name = {}
    for path in server.log_path.parent.rglob("*"):
        with suppress(IsADirectoryError, FileNotFoundError):
            contents_by_name[path.name] = path.read_bytes()
    with database.begin_read() as connection:
        assert set(sa.inspect(connection).get_table_names()) == {
            *schema.metadata.tables,
            "alembic_version",
        }
        for table in schema.metadata.sorted_tables:
            contents_by_name[table.name] = repr(connection.execute(table.select()).all()).encode()
    return contents_by_name


def assert_no_trace(server, database, tokens):
    now = time.time()
    for source_name, content in read_files_and_tables(server, database).items():
        for trace in (CLIENT_ADDRESS, USER_AGENT, PANEL_ID, time.strftime("%Y-%m-%d"), *tokens):
            assert trace.encode() not in content, f"{trace} is in {source_name}"
        assert not re.search(rb"\d\d:\d\d:\d\d", content), f"a time of day is in {source_name}"
        # Unix timestamps, in seconds or any finer unit.
        for seconds in re.findall(rb"\b(\d{10})(?:\d{3}){0,3}\b", content):
            assert abs(int(seconds) - now) > SECONDS_PER_DAY, f"a timestamp is in {source_name}"


def test_survey_with_every_error_type_stores_no_identifying_data(
    server, server_database, study, researcher
):
    tokens = invitations.create_invitations(server_database, study, 12)
    form_path = f"/s/{study.slug}"
    reports_path = f"/s/{study.slug}/reports"
    bodies = [
        make_serial_report(study, serial, invitation=token) for serial, token in enumerate(tokens)
    ]
    *accepted_bodies, rejected_body = bodies

    for body in accepted_bodies:
        assert fetch_status(server, form_path) == 200
        assert fetch_status(server, reports_path, body) == 204
    assert (
        fetch_status(server, f"{form_path}/design.json")
        == fetch_status(server, f"{form_path}/privacy")
        == 200
    )
    assert (
        fetch_status(server, reports_path, make_serial_report(study, 99, invitation=tokens[0]))
        == 403
    )
    assert fetch_status(server, reports_path, rejected_body | {"items": PANEL_ID}) == 400
    assert fetch_status(server, reports_path, rejected_body | {"fingerprint": PANEL_ID}) == 409
    assert fetch_status(server, reports_path, f'{{"invitation": "{tokens[-1]}'.encode()) == 400
    assert (
        fetch_status(server, reports_path, rejected_body, **{"Content-Type": f"text/{PANEL_ID}"})
        == 415
    )
    assert fetch_status(server, form_path, rejected_body) == 405
    assert fetch_status(server, f"/s/{PANEL_ID}") == fetch_status(server, f"/{PANEL_ID}") == 404
    assert fetch_status(server, f"/s/{PANEL_ID}/reports", rejected_body) == 404
    send_malformed_requests(server, reports_path, tokens[-1])
    with simulate_full_disk(server, server_database):
        assert fetch_status(server, reports_path, rejected_body) == 503
    # Cause an unexpected exception, whose message would quote the request.
    execute_sql(server_database, "CREATE UNIQUE INDEX injected_fault ON inbox (report)")
    try:
        assert (
            fetch_status(server, reports_path, make_serial_report(study, 0, invitation=tokens[-1]))
            == 500
        )
    finally:
        execute_sql(server_database, "DROP INDEX injected_fault")
    assert "IntegrityError" in server.log_path.read_text()
    assert_no_trace(server, server_database, tokens)

    researcher.submit(f"/surveys/{study.slug}/close")
    assert fetch_status(server, reports_path, rejected_body) == 409
    researcher.open(f"/surveys/{study.slug}/reports.zip").close()
    assert lifecycle.load_study(server_database, study.slug).merged
    assert load_stored_serials(server_database, study) == list(range(11))
    assert_no_trace(server, server_database, tokens)
    # Hashing the mailing list's tokens must not reveal which invitations were used.
    for source_name, content in read_files_and_tables(server, server_database).items():
        assert not any(hash_token(token) in content for token in tokens[:-1]), source_name
