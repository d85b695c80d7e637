import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from survey.common.ip_concentration import IpConcentrationCounter
from survey.errors import ReportRejectedError
from survey.relay import ingestion
from survey.services import lifecycle
from tests.relay import factories


def get_status_and_code(response):
    return response.status_code, response.json["code"]


def test_resent_key_counts_once_even_after_closing(sqlite_database, collector, relay, study):
    first_body, *_ = relay.post_entries(study, 3)
    # A browser encrypts the report again on each retry.
    retry_body = factories.make_entry_body(study) | {"key": first_body["key"].upper()}
    assert relay.post_entry(study, retry_body).status_code == 204
    lifecycle.close_study(sqlite_database, "habits")
    relay.run_forwarder_step()
    assert relay.post_entry(study, retry_body).status_code == 204
    assert get_status_and_code(relay.post_entry(study)) == (409, "closed")
    relay.run_forwarder_step()
    assert collector.count_received() == 3


def test_duplicate_key_within_one_transaction_counts_once(relay, study):
    key = bytes(16)
    entries = [factories.make_entry(study), factories.make_entry(study)]
    incoming_entries = [ingestion.IncomingEntry(key, entry, "") for entry in (b"short", *entries)]
    rejection, *other_outcomes = ingestion.ingest_entries(
        relay.database,
        {relay.survey_url},
        IpConcentrationCounter(),
        factories.make_channel_path(study)[3:],
        incoming_entries,
    )
    assert rejection.code == "invalid"
    assert other_outcomes == [None, None]
    assert [entry in relay.read_data_files() for entry in entries] == [True, False]


def test_duplicate_entries_do_not_fill_a_batch(sqlite_database, collector, relay, study):
    entry_hex = factories.make_entry(study).hex()
    for _ in range(3):
        relay.post_entry(study, factories.make_entry_body(study) | {"entry": entry_hex})
    lifecycle.close_study(sqlite_database, "habits")
    relay.run_forwarder_step()
    assert collector.batches == []


def test_unknown_channel_returns_503_with_retry_after(sqlite_database, relay):
    study = factories.create_relay_study(sqlite_database, relay.public_key)
    response = relay.post_entry(study)
    assert get_status_and_code(response) == (503, "unavailable")
    assert response.headers["Retry-After"] == "5"
    relay.run_forwarder_step()
    assert relay.post_entry(study).status_code == 204


def test_entry_for_unconfigured_survey_url_is_rejected(start_relay, collector, study):
    assert start_relay(f"{collector.origin}/s/other").post_entry(study).status_code == 503


def test_invalid_requests_are_rejected_with_a_reason(relay, study):
    valid_body = factories.make_entry_body(study)
    changes = [{"key": "abc"}, {"key": 7}, {"key": valid_body["key"] + "\n"}, {"audience": "Law"}]
    changes += [
        {"entry": text} for text in ("", "zz", valid_body["entry"][1:], valid_body["entry"] + "00")
    ]
    bodies = [json.dumps(valid_body | change) for change in changes] + [
        "",
        "[]",
        "[" * 5000,
        b"\xff",
    ]
    for body in bodies:
        response = relay.client.post(
            factories.make_channel_path(study), data=body, content_type="application/json"
        )
        assert get_status_and_code(response) == (400, "invalid")
        assert response.json["reason"]
    assert relay.post_entry(study, valid_body | {"entry": "00" * 10_000}).status_code == 413
    assert (
        relay.client.post(
            factories.make_channel_path(study), data=json.dumps(valid_body)
        ).status_code
        == 415
    )
    assert get_status_and_code(relay.client.get(factories.make_channel_path(study))) == (
        405,
        "method_not_allowed",
    )


@given(
    st.binary()
    | st.builds(lambda key, entry: json.dumps({"key": key, "entry": entry}), st.text(), st.text())
)
def test_arbitrary_body_is_parsed_or_rejected(body):
    with suppress(ReportRejectedError):
        assert len(ingestion.parse_incoming_entry(body, "")[0]) == 16


@pytest.mark.parametrize("method", ["OPTIONS", "POST"])
def test_cors_allows_only_survey_origin_without_credentials(collector, relay, study, method):
    def fetch_response_headers(origin):
        return relay.client.open(
            factories.make_channel_path(study), method=method, headers={"Origin": origin}
        ).headers

    allowed_headers = fetch_response_headers(collector.origin)
    assert allowed_headers["Access-Control-Allow-Origin"] == collector.origin
    assert allowed_headers["Access-Control-Allow-Headers"] == "Content-Type"
    assert not {"Access-Control-Allow-Credentials", "Set-Cookie"} & set(allowed_headers.keys())
    assert "Access-Control-Allow-Origin" not in fetch_response_headers("https://other.example")


def test_rate_limit_is_per_forwarded_address_and_stores_no_address(start_relay, study):
    relay = start_relay(rate_limit=2, trusted_proxies=1)
    addresses = ["203.0.113.7"] * 3 + ["203.0.113.8"]
    responses = [
        relay.post_entry(study, headers={"X-Forwarded-For": address}) for address in addresses
    ]
    assert [response.status_code for response in responses] == [204, 204, 429, 204]
    assert b"203.0.113" not in relay.read_data_files()
