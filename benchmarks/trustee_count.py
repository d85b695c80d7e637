"""Time a count of 7 items in 24 strata: in the trustee's Chromium, and on the site.

python -m benchmarks.trustee_count [REPORTS ...]

While the site counts, one client keeps sending reports to it. A response goes through the upload
page if it fits, and otherwise through `survey count`.
"""

import json
import secrets
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.measuring import print_markdown_table
from survey.services.accounts import authentication
from survey.services.counting import requests
from survey.web.researcher.surveys.trustee_views import MAX_RESPONSE_UPLOAD_BYTES
from tests.harness.chromium import launch_chromium
from tests.harness.factories import create_open_study, ingest_reports, make_choice, make_yes_no
from tests.harness.http_client import ResearcherHttpClient
from tests.harness.processes import SURVEY_EXECUTABLE, ServerProcess, build_environment
from tests.harness.trustee import encrypt_to, make_sealed_report
from tests.harness.trustee_page import count_with_trustee_file, enroll_trustee

ITEM_COUNT, STRATUM_COUNT = 7, 24
QUESTIONS = [
    make_choice("team", [f"Team {index}" for index in range(STRATUM_COUNT)], background=True),
    *(make_yes_no(f"q{index}") for index in range(ITEM_COUNT)),
]


def store_reports(database, study, report_count: int) -> None:
    # Reusing the entries saves most of the setup. Each is still decrypted every time.
    entries = [
        encrypt_to(study.public_key, b"\1", f"entry {study.instrument.fingerprint} {i}".encode())
        for i in range(ITEM_COUNT)
    ]
    for start in range(0, report_count, 500):
        indices = range(start, min(start + 500, report_count))
        bodies = [make_sealed_report(study, entries, [i % STRATUM_COUNT]) for i in indices]
        assert not any(ingest_reports(database, study.slug, bodies))


def measure_report_seconds(server, study) -> float:
    """Post one report. An error status raises, so a rejected report fails the benchmark."""
    body = json.dumps(make_sealed_report(study, [0] * ITEM_COUNT, [0])).encode()
    url = f"{server.url}/s/{study.slug}/reports"
    start_time = time.perf_counter()
    urllib.request.urlopen(urllib.request.Request(url, body, {"Content-Type": "application/json"}))
    return time.perf_counter() - start_time


def apply_response(server, client, study, response_path: Path) -> None:
    if response_path.stat().st_size < MAX_RESPONSE_UPLOAD_BYTES:
        path = f"/surveys/{study.slug}/trustee/response"
        client.upload(path, response_path.name, response_path.read_bytes())
    else:
        command = [SURVEY_EXECUTABLE, "count", study.slug, "--response", response_path]
        environment = build_environment(**server.settings)
        subprocess.run(command, env=environment, check=True, capture_output=True)


def measure_count(page, directory: Path, report_count: int) -> list[str]:
    with ServerProcess(directory, workers=1) as server:
        database = server.open_database()
        client = ResearcherHttpClient(server.url)
        client.sign_up(authentication.create_account(database, "owner"))
        trustee_path, public_key = enroll_trustee(page, directory)
        study = create_open_study(
            database, *QUESTIONS, trustee={"name": "Trustee", "public_key": public_key}
        )
        store_reports(database, study, report_count)

        times = [time.perf_counter()]
        request = requests.create_request(database, study, stratifiers=["team"])
        request_path = directory / f"{secrets.token_hex(4)}.request"
        request_path.write_bytes(requests.read_request_file(database, study, request.number))
        times.append(time.perf_counter())
        response_path = count_with_trustee_file(page, trustee_path, request_path, 1200)
        times.append(time.perf_counter())
        report_seconds = []
        with ThreadPoolExecutor(1) as executor:
            upload = executor.submit(apply_response, server, client, study, response_path)
            while not upload.done():
                report_seconds.append(measure_report_seconds(server, study))
                time.sleep(0.05)
            upload.result()
        times.append(time.perf_counter())
        assert requests.list_requests(database, study)[0].state == "counted"
        database.disconnect()
    durations = [f"{end - start:.1f}" for start, end in pairwise(times)]
    return [f"{report_count:,}", *durations, f"{max(report_seconds):.2f}"]


def main(*report_counts: str) -> None:
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        page = launch_chromium(playwright).new_page()
        print_markdown_table(
            ["reports", "request, s", "trustee, s", "site, s", "slowest report meanwhile, s"],
            (
                measure_count(page, Path(directory) / count, int(count))
                for count in report_counts or ("1500", "15000", "150000")
            ),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
