"""Factories for relay surveys, and for entries encrypted as a browser encrypts them."""

import secrets

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from survey.common.hpke import HPKE_SUITE
from survey.services.ingestion import relay_batches
from tests.harness.factories import create_open_study

# RFC 9180, appendix A.3.1, and its first message.
RFC_9180_VECTOR = {
    name: bytes.fromhex(value)
    for name, value in {
        "skEm": "4995788ef4b9d6132b249ce59a77281493eb39af373d236a1fe415cb0c2d7beb",
        "skRm": "f3ce7fdae57e1a310d87f1ebbde6f328be0a99cdbcadf4d6589cf29de4b8ffd2",
        "pkRm": "04fe8c19ce0905191ebc298a9245792531f26f0cece2460639e8bc39cb7f706a82"
        "6a779b4cf969b8a0e539c7f62fb3d30ad6aa8f80e30f1d128aafd68a2ce72ea0",
        "enc": "04a92719c6195d5085104f469a8b9814d5838ff72b60501e2c4466e5e67b325ac9"
        "8536d7b61a1af4b78e5b7f951c0900be863c403ce65c9bfcb9382657222d18c4",
        "info": "4f6465206f6e2061204772656369616e2055726e",
        "key": "868c066ef58aae6dc589b6cfdd18f97e",
        "base_nonce": "4e0bc5018beba4bf004cca59",
        "pt": "4265617574792069732074727574682c20747275746820626561757479",
        "aad": "436f756e742d30",
        "ct": "5ad590bb8baa577f8619db35a36311226a896e7342a6d836d8b7bcd2f20b6c7f"
        "9076ac232e3ab2523f39513434",
    }.items()
}


def make_rfc_entry():
    """Return the RFC's ciphertext without associated data, which changes only the tag."""
    cipher = AESGCM(RFC_9180_VECTOR["key"])
    assert (
        cipher.encrypt(RFC_9180_VECTOR["base_nonce"], RFC_9180_VECTOR["pt"], RFC_9180_VECTOR["aad"])
        == RFC_9180_VECTOR["ct"]
    )
    return RFC_9180_VECTOR["enc"] + cipher.encrypt(
        RFC_9180_VECTOR["base_nonce"], RFC_9180_VECTOR["pt"], None
    )


def create_relay_study(
    database, public_key, *questions, batch=3, url="https://relay.example", **overrides
):
    relay = {"url": url, "operator": "The union", "key": public_key, "batch": batch}
    return create_open_study(database, *questions, relay=relay, **overrides)


def make_entry(study, options=(1, 2)):
    point = bytes.fromhex(relay_batches.find_relay_config(study)["public_key"])
    key = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), point)
    return HPKE_SUITE.encrypt(bytes(options), key, study.instrument.fingerprint.encode())


def make_entry_body(study, options=(1, 2)):
    return {"key": secrets.token_hex(16), "entry": make_entry(study, options).hex()}


def make_channel_path(study):
    return f"/r/{relay_batches.find_relay_config(study)['channel']}"
