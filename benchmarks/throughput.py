"""Measure reports and form pages per second against baseline apps, interleaved. Needs wrk.

All apps run on loopback under gunicorn with two workers. Every report is on disk before its
response is sent.
"""

import json
import os
import re
import select
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.measuring import print_markdown_table
from benchmarks.rivals import QUESTION_NAMES
from survey.services import lifecycle
from tests.harness.factories import create_open_study, make_yes_no
from tests.harness.processes import PostgresCluster, ServerProcess, find_free_port, wait_until

ROUND_COUNT = int(os.environ.get("ROUNDS", 7))
LOAD_DURATION_SECONDS = 4
CONNECTION_COUNT = 32
STALLED_CLIENT_COUNT, BURST_REPORT_COUNT = 500, 50_000
COMPARISONS = [
    ("reports", "the textbook app"),
    ("reports", "the textbook app with WAL"),
    ("reports, reconnecting", "the textbook app, reconnecting"),
    ("reports on PostgreSQL", "the textbook app on PostgreSQL"),
    ("reports", "an empty Flask route, posted to"),
    ("form pages", "an empty Flask route"),
]
POST_SCRIPT_TEMPLATE = """
wrk.method = "POST"
local body = [==[%s]==]
for name, value in pairs(%s) do wrk.headers[name] = value end
math.randomseed(%d)
function random_hex() return string.format("%%08x", math.random(0, 2147483647)) end
function request()
  local key = random_hex() .. random_hex() .. random_hex() .. random_hex()
  return wrk.format(nil, nil, nil, (body:gsub("KEY", key)))
end
"""


def start_baseline_server(
    stack: ExitStack, working_directory: Path, factory: str, *options: str
) -> str:
    """Start gunicorn with the app `factory` from benchmarks.rivals, and return its URL."""
    address = f"127.0.0.1:{find_free_port()}"
    command = [
        sys.executable,
        "-m",
        "gunicorn",
        "--preload",
        "--no-control-socket",
        "-w2",
        "-b",
        address,
    ]
    process = subprocess.Popen(
        [*command, "--log-level=error", *options, f"benchmarks.rivals:{factory}"],
        env=os.environ | {"BENCHMARK_DATA_DIRECTORY": str(working_directory)},
    )
    stack.callback(process.wait)
    stack.callback(process.terminate)

    def is_responding():
        with suppress(OSError), urllib.request.urlopen(f"http://{address}/"):
            return True

    wait_until(is_responding)
    return f"http://{address}/"


def build_textbook_post(url: str) -> tuple[str, dict[str, str]]:
    """Return the body and headers of a valid form submission to the textbook app at `url`."""
    with urllib.request.urlopen(url) as page:
        token = re.search(r'type="hidden" value="([^"]+)"', page.read().decode())[1]
        cookie = page.headers["Set-Cookie"].split(";")[0]
    body = "&".join([f"csrf_token={token}", *(f"{name}=1" for name in QUESTION_NAMES)])
    return body, {"Content-Type": "application/x-www-form-urlencoded", "Cookie": cookie}


def build_wrk_command(
    url: str,
    post_request: tuple[str, dict[str, str]] | None,
    working_directory: Path,
    duration_seconds: int,
) -> list[str]:
    options = ["-H", "Accept-Encoding: gzip"]
    if post_request:
        headers = (
            "{" + ",".join(f'["{name}"]="{value}"' for name, value in post_request[1].items()) + "}"
        )
        (working_directory / "post.lua").write_text(
            POST_SCRIPT_TEMPLATE % (post_request[0], headers, int.from_bytes(os.urandom(3)))
        )
        options += ["-s", str(working_directory / "post.lua")]
    return [
        "wrk",
        "-t1",
        f"-c{CONNECTION_COUNT}",
        f"-d{duration_seconds}s",
        "--timeout=30s",
        *options,
        url,
    ]


def measure_throughput(
    url: str, post_request: tuple[str, dict[str, str]] | None, working_directory: Path
) -> tuple[float, int]:
    """Run wrk against `url`, and return the requests per second and the response count."""
    command = build_wrk_command(url, post_request, working_directory, LOAD_DURATION_SECONDS)
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in output, output
    return float(re.search(r"Requests/sec:\s+(\S+)", output)[1]), int(
        re.search(r"(\d+) requests", output)[1]
    )


def start_survey_server(stack: ExitStack, working_directory: Path, database_url: str | None = None):
    """Start our server. Return the report URL, a request to post, and a stored-report counter."""
    server = stack.enter_context(ServerProcess(working_directory, database_url=database_url))
    database = server.open_database()
    stack.callback(database.disconnect)
    study = create_open_study(database, *map(make_yes_no, QUESTION_NAMES))
    report = {"key": "KEY", "fingerprint": study.instrument.fingerprint, "items": [[1]] * 10}
    post_request = json.dumps(report), {"Content-Type": "application/json"}
    return (
        f"{server.url}/s/habits/reports",
        post_request,
        lambda: lifecycle.load_study(database, "habits").received,
    )


def measure_burst(url: str, post_request, count_stored_reports, working_directory: Path) -> str:
    """Time storing BURST_REPORT_COUNT reports while other clients stall in the middle of a body."""
    url_parts = urlsplit(url)
    partial_request = (
        f"POST {url_parts.path} HTTP/1.1\r\nHost: here\r\nContent-Type: application/json\r\n"
    )
    partial_request += "Content-Length: 900\r\n\r\n{"
    with ExitStack() as stack:
        stalled_clients = select.poll()
        for _ in range(STALLED_CLIENT_COUNT):
            client = stack.enter_context(
                socket.create_connection((url_parts.hostname, url_parts.port))
            )
            client.sendall(partial_request.encode())
            stalled_clients.register(client, select.POLLIN)
        target_count = count_stored_reports() + BURST_REPORT_COUNT
        start_time = time.perf_counter()
        sender = stack.enter_context(
            subprocess.Popen(
                build_wrk_command(url, post_request, working_directory, 90),
                stdout=subprocess.DEVNULL,
            )
        )
        stack.callback(sender.terminate)
        while count_stored_reports() < target_count and sender.poll() is None:
            time.sleep(0.2)
        assert count_stored_reports() >= target_count
        seconds = time.perf_counter() - start_time
        stalled_count = STALLED_CLIENT_COUNT - len(stalled_clients.poll(0))
        return f"{seconds:.1f} s, with {stalled_count} still stalled"


def main() -> None:
    with ExitStack() as stack:
        working_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = stack.enter_context(PostgresCluster())
        sites = {
            "SQLite": start_survey_server(stack, working_directory / "sqlite"),
            "PostgreSQL": start_survey_server(
                stack, working_directory / "postgresql", cluster.create_empty_schema()
            ),
        }
        (sqlite_report_url, post_request, _), (postgres_report_url, postgres_post_request, _) = (
            sites.values()
        )
        empty_app_url = start_baseline_server(
            stack, working_directory, "create_empty_app()", "-k", "gevent"
        )
        # gunicorn's sync workers close the connection after each request. gthread workers reuse it.
        threaded_options = ("-k", "gthread", "--threads=2")
        textbook_database_url = cluster.build_url("postgres")
        textbook_urls = {
            "the textbook app": start_baseline_server(
                stack, working_directory, "create_textbook_app('delete')", *threaded_options
            ),
            "the textbook app with WAL": start_baseline_server(
                stack, working_directory, "create_textbook_app('wal')", *threaded_options
            ),
            "the textbook app, reconnecting": start_baseline_server(
                stack, working_directory, "create_textbook_app('delete')"
            ),
            "the textbook app on PostgreSQL": start_baseline_server(
                stack,
                working_directory,
                f"create_textbook_app(postgres_url='{textbook_database_url}')",
                *threaded_options,
            ),
        }
        workloads = {
            "reports": (sqlite_report_url, post_request),
            "reports, reconnecting": (
                sqlite_report_url,
                (post_request[0], post_request[1] | {"Connection": "close"}),
            ),
            "reports on PostgreSQL": (postgres_report_url, postgres_post_request),
            **{name: (url, build_textbook_post(url)) for name, url in textbook_urls.items()},
            "an empty Flask route, posted to": (empty_app_url, post_request),
            "form pages": (sqlite_report_url.removesuffix("/reports"), None),
            "an empty Flask route": (empty_app_url, None),
        }
        round_results = [
            {
                name: measure_throughput(*workload, working_directory)
                for name, workload in workloads.items()
            }
            for _ in range(ROUND_COUNT)
        ]
        acknowledged_count = sum(
            results[name][1] for results in round_results for name in workloads if "reports" in name
        )
        assert (
            sum(count_stored_reports() for *_, count_stored_reports in sites.values())
            >= acknowledged_count
        )
        burst_rows = [
            [name, measure_burst(*site, working_directory)] for name, site in sites.items()
        ]

    rows = []
    for our_workload, baseline_workload in COMPARISONS:
        rates = [
            f"{statistics.median(results[name][0] for results in round_results):,.0f}"
            for name in (our_workload, baseline_workload)
        ]
        ratios = sorted(
            results[our_workload][0] / results[baseline_workload][0] for results in round_results
        )
        ratio_summary = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        rows.append([our_workload, rates[0], baseline_workload, rates[1], ratio_summary])
    print_markdown_table(["ours", "a second", "against", "a second", "median ratio (range)"], rows)
    print()
    print_markdown_table(["database", f"{BURST_REPORT_COUNT:,} reports"], burst_rows)


if __name__ == "__main__":
    main()
