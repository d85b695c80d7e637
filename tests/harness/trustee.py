"""Both ends of a survey with a trustee: envelopes sealed in Python, and the trustee's real code.

The sealing here shares nothing with the product's JavaScript, so it also checks the format.
"""

import base64
import json
import secrets
import shutil
import struct
import subprocess
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec

from survey.common.hpke import HPKE_SUITE, SurveyKeyPair
from tests.harness.factories import create_open_study, ingest_reports, make_choice, make_yes_no
from tests.harness.processes import require_program

TRUSTEE_SECRET = bytes(range(1, 33))
TRUSTEE_PUBLIC_KEY = SurveyKeyPair(TRUSTEE_SECRET).public_key.hex()
TRUSTEE = {"name": "The works council", "public_key": TRUSTEE_PUBLIC_KEY}
TRUSTEE_SCRIPTS_URL = (Path(__file__).parents[2] / "static/trustee").as_uri()
COUNT_SCRIPT = f"""
import {{ buffer }} from "node:stream/consumers";
import {{ answerRequest }} from "{TRUSTEE_SCRIPTS_URL}/counting.js";
import {{ parseRequest }} from "{TRUSTEE_SCRIPTS_URL}/request.js";
const [jwk, publicKey] = [JSON.parse(process.argv[1]), process.argv[2]];
const curve = {{ name: "ECDH", namedCurve: "P-256" }};
const privateKey = await crypto.subtle.importKey("jwk", jwk, curve, false, ["deriveBits"]);
try {{
  const request = await parseRequest(new Uint8Array(await buffer(process.stdin)));
  process.stdout.write((await answerRequest(request, {{ privateKey, publicKey }})).response);
}} catch (error) {{
  process.stderr.write(error.code ?? error.stack);
  process.exitCode = 1;
}}
"""


class TrusteeRefusalError(Exception):
    """The message is the `code` of the trustee's CountError."""


def run_node(script, *arguments, stdin=b""):
    node = require_program("node", shutil.which("node"))
    command = [node, "--input-type=module", "--eval", script, *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, check=False)


def answer_request(request_file, secret=TRUSTEE_SECRET):
    """Return the trustee's response file, or raise TrusteeRefusalError."""
    public_key = SurveyKeyPair(secret).public_key
    numbers = {"d": secret, "x": public_key[1:33], "y": public_key[33:]}
    jwk = {"kty": "EC", "crv": "P-256"} | {
        name: base64.urlsafe_b64encode(value).decode().rstrip("=")
        for name, value in numbers.items()
    }
    process = run_node(COUNT_SCRIPT, json.dumps(jwk), public_key.hex(), stdin=request_file)
    if process.returncode:
        raise TrusteeRefusalError(process.stderr.decode())
    return process.stdout


def encrypt_to(public_key, plaintext, info):
    recipient = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), public_key)
    return HPKE_SUITE.encrypt(plaintext, recipient, info)


def seal_envelope(study, options):
    """Return an envelope with an option for each counted item. `bytes` stand for a raw entry."""
    fingerprint, site_key = study.instrument.fingerprint, study.public_key
    entries = b"".join(
        option
        if isinstance(option, bytes)
        else encrypt_to(site_key, bytes([option]), f"entry {fingerprint} {index}".encode())
        for index, option in enumerate(options)
    )
    info = f"envelope {fingerprint}".encode() + site_key
    for item in study.instrument.design.counted_items:
        info += struct.pack(">IId", item.option_count, item.dummies.center, item.dummies.decay)
    return encrypt_to(bytes.fromhex(study.survey.trustee.public_key), entries, info)


def make_sealed_report(study, options, background_options=(), **fields):
    """Return a report's JSON body, with no local noise."""
    return {
        "key": secrets.token_hex(16),
        "fingerprint": study.instrument.fingerprint,
        "items": [[option] for option in background_options],
        "envelope": seal_envelope(study, options).hex(),
        **fields,
    }


def create_study_with_envelopes(database, may_count, june_count):
    """Open a survey with a trustee, and store reports that are spread evenly over the faculties."""
    study = create_open_study(
        database,
        make_choice(background=True),
        make_yes_no(),
        trustee=TRUSTEE,
        epsilon=4,
        audiences=["May", "June"],
        results={"breakdowns": ["faculty"]},
    )
    bodies = [
        make_sealed_report(study, [1], [index % 3], audience=audience)
        for index, audience in enumerate(["May"] * may_count + ["June"] * june_count)
    ]
    assert ingest_reports(database, study.slug, bodies) == [None] * len(bodies)
    return study
