"""HPKE (RFC 9180, base mode) keys, for surveys with a relay or a trustee."""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes, hpke, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

# P-256 rather than X25519, which older phones' WebCrypto lacks.
HPKE_SUITE = hpke.Suite(hpke.KEM.P256, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)


def generate_private_key() -> bytes:
    """Return a random P-256 private scalar, as 32 big-endian bytes."""
    return ec.generate_private_key(ec.SECP256R1()).private_numbers().private_value.to_bytes(32)


def is_valid_public_key(public_key: bytes) -> bool:
    """Return whether `public_key` encodes a point on P-256."""
    try:
        ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), public_key)
    except ValueError:
        return False
    return True


class SurveyKeyPair:
    """A survey's P-256 key pair, derived from the private scalar `secret`."""

    def __init__(self, secret: bytes) -> None:
        self._private_key = ec.derive_private_key(int.from_bytes(secret), ec.SECP256R1())

    @property
    def public_key(self) -> bytes:
        point_format = serialization.PublicFormat.UncompressedPoint
        return self._private_key.public_key().public_bytes(
            serialization.Encoding.X962, point_format
        )

    def derive_shared_key(self, peer_public_key: bytes, info: bytes) -> bytes:
        """Return 32 bytes that only this key pair and the peer's can derive, for `info`."""
        peer_key = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), peer_public_key)
        secret = self._private_key.exchange(ec.ECDH(), peer_key)
        return HKDF(hashes.SHA256(), 32, salt=None, info=info).derive(secret)

    def decrypt(self, entry: bytes, info: bytes) -> bytes | None:
        """Return the plaintext of `entry`, or None if it is invalid for this key and `info`."""
        try:
            return HPKE_SUITE.decrypt(entry, self._private_key, info)
        except (InvalidTag, ValueError):
            return None
