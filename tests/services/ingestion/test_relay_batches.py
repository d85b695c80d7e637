import io

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from survey.common.hpke import SurveyKeyPair
from survey.common.relay_protocol import build_permit_message, build_status_message
from survey.errors import ReportRejectedError, SurveyError
from survey.services import lifecycle
from survey.services.ingestion import relay_batches
from survey.services.maintenance import MaintenanceTask
from survey.services.results import report_loader
from tests.harness.factories import create_open_study, ingest_reports, make_report_body
from tests.relay.factories import RFC_9180_VECTOR, create_relay_study, make_entry, make_rfc_entry

RELAY_SIGNING_KEY = Ed25519PrivateKey.generate()
RELAY_PUBLIC_KEY_HEX = RELAY_SIGNING_KEY.public_key().public_bytes_raw().hex()


def make_signed_batch(study, entries, signer=RELAY_SIGNING_KEY):
    batch = b"".join(entries)
    return batch, signer.sign(
        relay_batches.find_relay_config(study)["channel"].encode() + batch
    ).hex()


def test_decryption_matches_rfc_9180_vector():
    key_pair = SurveyKeyPair(RFC_9180_VECTOR["skRm"])
    assert key_pair.public_key == RFC_9180_VECTOR["pkRm"]
    assert key_pair.decrypt(make_rfc_entry(), RFC_9180_VECTOR["info"]) == RFC_9180_VECTOR["pt"]
    assert key_pair.decrypt(make_rfc_entry(), b"another design") is None


def test_duplicate_batches_count_once_before_and_after_closing(database):
    study = create_relay_study(database, RELAY_PUBLIC_KEY_HEX)
    first_batch = make_signed_batch(study, [make_entry(study, (1, option)) for option in (2, 0, 1)])
    last_batch = make_signed_batch(study, [make_entry(study, (0, 2)) for _ in range(5)])
    for batch in (first_batch, first_batch):
        relay_batches.ingest_relay_batch(database, study, *batch)
    lifecycle.close_study(database, study.slug)
    for batch in (last_batch, first_batch, last_batch):
        relay_batches.ingest_relay_batch(database, study, *batch)
    MaintenanceTask(database).run()
    assert list(report_loader.load_counts(database, study).tallies[""].option_counts) == [
        5,
        3,
        1,
        1,
        6,
    ]
    stored_bytes = report_loader.load_reports(database, study).packed[""].tobytes()
    assert list(stored_bytes) == sorted(stored_bytes)


@pytest.mark.parametrize("valid_count", [0, 2])
def test_undecryptable_entries_are_counted_and_valid_entries_stored(database, valid_count):
    study = create_relay_study(database, RELAY_PUBLIC_KEY_HEX)
    valid_entry = make_entry(study)
    invalid_point_entry = bytes(len(valid_entry))
    tampered_entry = valid_entry[:-1] + bytes([valid_entry[-1] ^ 1])
    invalid_option_entry = make_entry(study, (2, 0))
    batch = make_signed_batch(
        study,
        [invalid_point_entry, tampered_entry, invalid_option_entry, *[valid_entry] * valid_count],
    )
    for _ in range(2):
        relay_batches.ingest_relay_batch(database, study, *batch)
    closed_study = lifecycle.close_study(database, study.slug)
    assert closed_study.received == valid_count
    assert closed_study.undecryptable == 3


def test_batch_with_wrong_signature_or_size_is_rejected(sqlite_database):
    study, other_study = (
        create_relay_study(sqlite_database, RELAY_PUBLIC_KEY_HEX),
        create_relay_study(sqlite_database, RELAY_PUBLIC_KEY_HEX, slug="other"),
    )
    entries = [make_entry(study) for _ in range(3)]
    for code, batch in [
        ("relay_only", make_signed_batch(study, entries, Ed25519PrivateKey.generate())),
        ("relay_only", make_signed_batch(other_study, entries)),
        ("relay_only", (b"".join(entries), "not hex")),
        ("invalid", make_signed_batch(study, entries[:2])),
        ("invalid", make_signed_batch(study, [*entries, b"x"])),
    ]:
        with pytest.raises(ReportRejectedError) as exc_info:
            relay_batches.ingest_relay_batch(sqlite_database, study, *batch)
        assert exc_info.value.code == code
    assert (
        ingest_reports(sqlite_database, study.slug, [make_report_body(study)])[0].code
        == "relay_only"
    )
    assert lifecycle.load_study(sqlite_database, study.slug).received == 0


def test_batch_for_deleted_survey_is_not_stored_in_successor(sqlite_database):
    study = create_relay_study(sqlite_database, RELAY_PUBLIC_KEY_HEX)
    lifecycle.delete_study(sqlite_database, study.slug)
    create_open_study(sqlite_database)
    with pytest.raises(ReportRejectedError, match="deleted"):
        relay_batches.ingest_relay_batch(
            sqlite_database, study, *make_signed_batch(study, [make_entry(study) for _ in range(3)])
        )
    assert lifecycle.load_study(sqlite_database, study.slug).received == 0


@pytest.mark.parametrize(
    "survey_settings", [{"audiences": ["Law"]}, {"invitation_only": True}, {"cap": 5000}]
)
def test_relay_survey_rejects_settings_that_shrink_anonymity_set(sqlite_database, survey_settings):
    with pytest.raises(SurveyError, match="with a relay can't use this"):
        create_relay_study(sqlite_database, RELAY_PUBLIC_KEY_HEX, **survey_settings)


def test_large_batch_is_not_read_without_valid_permit(client, database, monkeypatch):
    monkeypatch.setattr(relay_batches, "MAX_UNAUTHENTICATED_BODY_BYTES", 100)
    study = create_relay_study(database, RELAY_PUBLIC_KEY_HEX)
    batch, signature = make_signed_batch(study, [make_entry(study) for _ in range(3)])

    def post_batch(permitted_length):
        body = io.BytesIO(batch)
        headers = {"Relay-Signature": signature}
        if permitted_length:
            message = build_permit_message(
                relay_batches.find_relay_config(study)["channel"], permitted_length
            )
            headers["Relay-Permit"] = RELAY_SIGNING_KEY.sign(message).hex()
        response = client.post("/s/habits/batches", input_stream=body, headers=headers)
        return response.status_code, body.tell()

    assert post_batch(None) == post_batch(len(batch) + 1) == (403, 0)
    assert post_batch(len(batch)) == (204, len(batch))


def test_status_update_requires_relay_signature(client, database):
    study = create_relay_study(database, RELAY_PUBLIC_KEY_HEX)
    status_json = b'{"waiting": 2, "crowded": 0}'
    message = build_status_message(relay_batches.find_relay_config(study)["channel"], status_json)
    for signer, expected_status, expected_waiting in (
        (Ed25519PrivateKey.generate(), 403, 0),
        (RELAY_SIGNING_KEY, 204, 2),
    ):
        headers = {"Relay-Signature": signer.sign(message).hex()}
        assert (
            client.post("/s/habits/waiting", data=status_json, headers=headers).status_code
            == expected_status
        )
        assert lifecycle.load_study(database, "habits").waiting == expected_waiting
