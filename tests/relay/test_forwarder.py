import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from werkzeug.utils import redirect
from werkzeug.wrappers import Response

from survey.errors import SurveyError
from survey.relay.collector_client import normalize_survey_url
from survey.relay.forwarder import Forwarder
from survey.services import lifecycle
from survey.services.maintenance import MaintenanceTask
from survey.services.results import report_loader
from tests.relay import factories


def make_config_interceptor(**overrides):
    """Return an interceptor that applies `overrides` to the `relay` object of design.json."""

    def override_relay_config(request, forward):
        if request.method == "POST":
            return forward()
        design = forward().json
        return Response(json.dumps(design | {"relay": design["relay"] | overrides}))

    return override_relay_config


def forward_unchanged(request, forward):
    return forward()


def test_relay_retains_one_batch_and_sends_remainder_on_close(
    sqlite_database, collector, relay, study
):
    sent_bodies, received_counts = [], []
    for _ in range(10):
        sent_bodies += relay.post_entries(study, 1)
        relay.run_forwarder_step()
        received_counts.append(collector.count_received())
    assert received_counts == [0, 0, 0, 0, 0, 3, 3, 3, 6, 6]
    lifecycle.close_study(sqlite_database, "habits")
    assert relay.run_forwarder_step() == "Closed, with batches of at least 3."

    entry_size = len(factories.make_entry(study))
    groups = [
        [batch[start : start + entry_size] for start in range(0, len(batch), entry_size)]
        for batch in collector.batches
    ]
    assert [len(group) for group in groups] == [3, 3, 4]
    assert all(group == sorted(group) for group in groups)
    forwarded_entries = sorted(entry for group in groups for entry in group)
    assert forwarded_entries == sorted(bytes.fromhex(body["entry"]) for body in sent_bodies)
    assert collector.count_received() == 10
    assert not any(entry in relay.read_data_files() for entry in forwarded_entries)
    assert {name for request in collector.requests for name in dict(request.headers)} == {
        *("Host", "User-Agent", "Accept-Encoding", "Connection"),
        *("Content-Type", "Content-Length", "Relay-Signature", "Relay-Permit"),
    }


def test_closed_survey_below_batch_size_retains_entries_until_reopened(
    sqlite_database, collector, start_relay, relay, study, run_cli
):
    relay.post_entries(study, 2)
    lifecycle.close_study(sqlite_database, "habits")
    relay.run_forwarder_step()
    assert collector.batches == []
    notes = run_cli("export", "habits").stderr
    assert "2 reports are waiting at the relay" in notes
    assert "Reopen the survey, collect 1 more" in notes

    restarted_relay = start_relay()
    run_cli("open", "habits")
    restarted_relay.run_forwarder_step()
    restarted_relay.post_entries(study, 1)
    lifecycle.close_study(sqlite_database, "habits")
    restarted_relay.run_forwarder_step()
    assert collector.count_received() == 3
    assert (
        report_loader.list_collection_notes(lifecycle.load_study(sqlite_database, "habits")) == []
    )


def test_pooled_count_is_reported_periodically_not_per_entry(
    sqlite_database, start_relay, relay, study
):
    relay.post_entries(study, 4)
    relay.run_forwarder_step()
    assert lifecycle.load_study(sqlite_database, "habits").waiting == 0
    start_relay().run_forwarder_step()
    assert report_loader.list_collection_notes(lifecycle.load_study(sqlite_database, "habits")) == [
        "4 reports are waiting at the relay, and not yet in these results."
    ]


def test_ip_concentration_at_relay_appears_in_collection_notes(sqlite_database, relay, study):
    relay.post_entries(study, 14)
    relay.run_forwarder_step()
    assert (
        "At least 14 of the 14 reports"
        in report_loader.list_collection_notes(lifecycle.load_study(sqlite_database, "habits"))[-1]
    )


def test_entries_are_rejected_before_opening_time(sqlite_database, relay, monkeypatch):
    opens_at = (datetime.now(UTC) + timedelta(hours=1)).replace(microsecond=0)
    study = factories.create_relay_study(sqlite_database, relay.public_key, opens_at=opens_at)
    assert relay.run_forwarder_step() == "Waiting for its opening time."
    assert relay.post_entry(study).status_code == 503
    monkeypatch.setattr("time.time", lambda: opens_at.timestamp())
    relay.run_forwarder_step()
    assert relay.post_entry(study).status_code == 204


def test_closing_time_releases_final_batch(sqlite_database, collector, relay, monkeypatch):
    closes_at = (datetime.now(UTC) + timedelta(hours=1)).replace(microsecond=0)
    study = factories.create_relay_study(sqlite_database, relay.public_key, closes_at=closes_at)
    relay.run_forwarder_step()
    relay.post_entries(study, 4)
    monkeypatch.setattr("time.time", lambda: closes_at.timestamp() + 1)
    MaintenanceTask(sqlite_database).run()
    relay.run_forwarder_step()
    assert collector.count_received() == 4


def test_relay_rejects_entries_until_survey_names_its_key(sqlite_database, relay):
    assert "Waiting" in relay.run_forwarder_step()
    study = factories.create_relay_study(sqlite_database, "ab" * 32)
    assert "does not name this relay's key" in relay.run_forwarder_step()
    assert relay.post_entry(study).status_code == 503


def test_relay_config_is_immutable_across_restarts(collector, start_relay, study):
    relay = start_relay()
    collector.intercept = make_config_interceptor(entry_bytes=200)
    relay.run_forwarder_step()
    relay.post_entries(study, 5)
    collector.intercept = make_config_interceptor(batch=2)
    with pytest.raises(SurveyError, match="channel does not match the public key and batch size"):
        relay.run_forwarder_step()
    assert collector.batches == []


def test_closing_and_reopening_never_yields_undersized_batch(
    sqlite_database, collector, relay, study
):
    for _ in range(4):
        relay.post_entries(study, 2)
        for change_state in (lifecycle.close_study, lifecycle.open_study):
            change_state(sqlite_database, "habits")
            relay.run_forwarder_step()
    assert [len(batch) // len(factories.make_entry(study)) for batch in collector.batches] == [4, 4]


@pytest.mark.parametrize("status", [200, 302, 502])
def test_unacknowledged_batch_is_resent_unchanged(collector, start_relay, relay, study, status):
    def drop_acknowledgement(request, forward):
        response = forward()
        return response if request.method == "GET" else Response(status=status)

    relay.post_entries(study, 6)
    collector.intercept = drop_acknowledgement
    with pytest.raises(SurveyError, match=f"HTTP {status}"):
        relay.run_forwarder_step()
    relay.post_entries(study, 2)
    collector.intercept = forward_unchanged
    start_relay().run_forwarder_step()
    first_batch, second_batch = collector.batches
    assert first_batch == second_batch
    assert collector.count_received() == 3


def test_collector_outage_loses_no_entries(sqlite_database, collector, relay, study):
    # A proxy's own 404 must not be interpreted as a deleted survey.
    collector.intercept = lambda *_: Response("Not Found", 404)
    for _ in range(4):
        with pytest.raises(SurveyError, match="HTTP 404"):
            relay.run_forwarder_step()
        relay.post_entries(study, 8)
    lifecycle.close_study(sqlite_database, "habits")
    collector.intercept = forward_unchanged
    relay.run_forwarder_step()
    assert collector.count_received() == 32


def test_concurrent_forwarders_duplicate_no_entries(
    sqlite_database, collector, start_relay, relay, study
):
    relay.post_entries(study, 31)
    lifecycle.close_study(sqlite_database, "habits")
    with ThreadPoolExecutor() as executor:
        list(
            executor.map(
                lambda harness: harness.run_forwarder_step(), [relay, start_relay(), start_relay()]
            )
        )
    assert collector.count_received() == 31


def test_temporarily_missing_survey_loses_no_entries(collector, relay, study):
    relay.post_entries(study, 5)
    collector.intercept = lambda *_: Response('{"code": "not_found"}', 404)
    relay.run_forwarder_step()
    assert relay.post_entry(study).json["code"] == "not_found"
    collector.intercept = forward_unchanged
    relay.run_forwarder_step()
    relay.post_entries(study, 1)
    relay.run_forwarder_step()
    assert collector.count_received() == 3


def test_deleted_survey_entries_are_not_sent_to_successor_and_can_be_erased(
    sqlite_database, collector, relay, study, run_cli, monkeypatch
):
    entries = [bytes.fromhex(body["entry"]) for body in relay.post_entries(study, 7)]
    lifecycle.delete_study(sqlite_database, "habits")
    successor = factories.create_relay_study(sqlite_database, relay.public_key)
    forget_command = relay.run_forwarder_step().partition("run: survey ")[2]
    assert relay.post_entry(study).status_code == 404
    assert relay.post_entry(successor).status_code == 204
    assert collector.batches == []
    monkeypatch.setenv("SURVEY_DATA_DIR", str(relay.settings.data_dir))
    run_cli(*forget_command.split())
    assert not any(entry in relay.read_data_files() for entry in entries)
    assert "no channel" in run_cli(*forget_command.split(), status=1).output


def test_channel_can_change_url_but_not_have_two_urls(collector, start_relay, relay, study):
    relay.post_entries(study, 6)
    new_url = collector.survey_url.replace("127.0.0.1", "localhost")
    with pytest.raises(SurveyError, match="uses the same channel"):
        Forwarder(relay.database, {collector.survey_url, new_url}).sync_survey(new_url)
    assert collector.batches == []
    start_relay(new_url).run_forwarder_step()
    assert collector.count_received() == 3


def test_redirects_are_not_followed(collector, relay):
    collector.intercept = lambda *_: redirect(f"{collector.origin}/elsewhere")
    with pytest.raises(SurveyError, match="HTTP 302"):
        relay.run_forwarder_step()
    assert [request.path for request in collector.requests] == ["/s/habits/design.json"]


@pytest.mark.parametrize(
    "body", ["<html>", "[" * 100_000, '{"state": "open", "relay": {}}', " " * 10_000_001], ids=len
)
def test_invalid_design_json_raises_survey_error(collector, relay, body):
    collector.intercept = lambda *_: Response(body)
    with pytest.raises(SurveyError, match=r"Its design\.json"):
        relay.run_forwarder_step()


@given(st.sampled_from(["", "https://", "https://example.org/s/"]), st.text())
def test_arbitrary_url_is_normalized_idempotently_or_rejected(prefix, suffix):
    with suppress(SurveyError):
        survey_url = normalize_survey_url(prefix + suffix)
        assert survey_url == normalize_survey_url(survey_url)


def test_forget_is_not_suggested_for_open_survey_and_requires_confirmation(
    collector, relay, study, run_cli, monkeypatch
):
    relay.post_entries(study, 12)

    def post_entry_during_request(request, forward):
        relay.post_entries(study, 1)
        return forward()

    collector.intercept = post_entry_during_request
    assert relay.run_forwarder_step() == "Open, with batches of at least 3."
    monkeypatch.setenv("SURVEY_DATA_DIR", str(relay.settings.data_dir))
    prompt_output = run_cli(
        "relay", "--forget", factories.make_channel_path(study)[3:], status=1, input="n\n"
    ).stderr
    assert "was open when last seen" in prompt_output
    assert relay.post_entry(study).status_code == 204
