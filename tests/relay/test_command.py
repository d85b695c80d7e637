import json
import random
import re
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException

import pytest

from survey.services import lifecycle
from survey.services.results import report_loader
from tests.harness.processes import ServerProcess, wait_until
from tests.relay import factories


def test_key_is_created_without_a_survey_and_files_are_owner_only(run_cli, tmp_path):
    key = run_cli("relay", "--key").output
    assert re.fullmatch("[0-9a-f]{64}\n", key)
    assert run_cli("relay", "--key").output == key
    assert {path.stat().st_mode & 0o077 for path in (tmp_path / "data").iterdir()} == {0}


@pytest.mark.parametrize(
    "survey_url", ["habits", "https://example.org", "http://example.org/s/habits"]
)
def test_invalid_survey_url_is_rejected(run_cli, survey_url):
    assert (
        "is not a survey's link"
        in run_cli("relay", "--key", "--survey", survey_url, status=1).output
    )


def test_killing_collector_or_relay_loses_and_duplicates_no_entry(tmp_path):
    collector = ServerProcess(tmp_path / "collector", workers=1)
    relay = ServerProcess(tmp_path / "relay", ("relay", "--survey", f"{collector.url}/s/habits"))
    database = collector.open_database()
    acknowledged_answers = []
    stop_event = threading.Event()

    def count_received():
        return lifecycle.load_study(database, "habits").received

    def submit_entries():
        """Submit entries until stopped. Like a browser, retry each key until it is acknowledged."""
        while not stop_event.is_set():
            answers = random.randrange(2), random.randrange(3)
            body = json.dumps(factories.make_entry_body(study, answers)).encode()
            request = urllib.request.Request(
                relay.url + factories.make_channel_path(study),
                body,
                {"Content-Type": "application/json"},
            )

            def try_post_entry(request=request):
                with suppress(OSError, HTTPException):
                    try:
                        with urllib.request.urlopen(request, timeout=20) as response:
                            return response.status == 204
                    except urllib.error.HTTPError as http_error:
                        http_error.close()

            wait_until(try_post_entry, 60)
            acknowledged_answers.append(answers)
            stop_event.wait(0.03)

    try:
        collector.spawn()
        key = re.search("Key: (.+)", relay.start().log_path.read_text())[1]
        study = factories.create_relay_study(database, key, batch=5)
        with ThreadPoolExecutor() as executor:
            futures = [executor.submit(submit_entries) for _ in range(4)]
            try:
                for server in (collector, relay):
                    # Kill each process while entries and batches are being sent.
                    wait_until(
                        lambda before=count_received(): count_received() > before  # noqa: B008
                    )
                    server.kill()
                    server.start()
            finally:
                stop_event.set()
        assert [future.result() for future in futures] == [None] * 4
        lifecycle.close_study(database, "habits")
        wait_until(lambda: "Closed" in relay.log_path.read_text())
        tally = report_loader.load_counts(database, study).tallies[""]
    finally:
        relay.kill()
        collector.kill()
        database.disconnect()

    assert tally.report_count == len(acknowledged_answers) > 10
    smokes, faculty = zip(*acknowledged_answers, strict=True)
    assert list(tally.option_counts) == [
        *map(smokes.count, range(2)),
        *map(faculty.count, range(3)),
    ]
    log = relay.log_path.read_text().replace(collector.url, "").replace(relay.url, "")
    assert not re.search(r"127\.0\.0\.1|\d:\d\d|Traceback", log)
    assert set(re.findall("Key: (.+)", log)) == {key}
