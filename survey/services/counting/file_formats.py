"""The request and response files. Each is one line of JSON, followed by binary data."""

import hmac
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from survey.common.hpke import SurveyKeyPair
from survey.errors import SurveyError
from survey.questionnaire.collection_modes.trustee import ENTRY_BYTES
from survey.questionnaire.instrument.strata import MAX_STRATA, Stratum
from survey.storage.repositories.studies import Study

REQUEST_FORMAT = "ldp-survey count request 1"
RESPONSE_FORMAT = "ldp-survey count response 1"
# Of real entries and expected dummies together. static/trustee/request.js has the same limit.
MAX_ENTRIES = 1_500_000
MAX_HEADER_BYTES = 2_000_000
TAG_BYTES = 32
# An item of more than two options can draw twice its expected dummies.
MAX_RESPONSE_BYTES = MAX_HEADER_BYTES + 2 * MAX_ENTRIES * ENTRY_BYTES + TAG_BYTES

EntryCount = Annotated[int, Field(ge=0, le=2 * MAX_ENTRIES)]


class StratumSummary(BaseModel):
    opened: EntryCount
    # For each counted item, the number of its entries in the file.
    entries: list[EntryCount]


class ResponseHeader(BaseModel):
    format: Literal["ldp-survey count response 1"]
    request: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    strata: Annotated[list[StratumSummary], Field(max_length=MAX_STRATA)]


class CountResponse(NamedTuple):
    header: ResponseHeader
    # By stratum, and within each by item.
    entries: memoryview


def encode_request(
    study: Study, title: str, strata: Sequence[Stratum], envelopes: Iterable[bytes]
) -> Iterator[bytes]:
    """Yield the request file in pieces. Of the strata, it states only the sizes."""
    assert study.survey.trustee
    header = {
        "format": REQUEST_FORMAT,
        "title": title,
        "fingerprint": study.instrument.fingerprint,
        "site_public_key": study.public_key.hex(),
        "trustee_public_key": study.survey.trustee.public_key,
        "items": [
            {
                "options": item.option_count,
                "decay": item.dummies.decay,
                "center": item.dummies.center,
            }
            for item in study.instrument.design.counted_items
        ],
        "strata": [stratum.envelope_count for stratum in strata],
    }
    yield json.dumps(header).encode() + b"\n"
    yield from envelopes


def parse_response(content: bytes) -> CountResponse:
    """Split a response file into its parts, without authenticating it."""
    header_length = content.find(b"\n", 0, MAX_HEADER_BYTES) + 1
    if content.startswith(f'{{"format": "{REQUEST_FORMAT}"'.encode()):
        raise SurveyError("This is the request. Upload the response that the trustee made from it.")
    try:
        header = ResponseHeader.model_validate_json(content[:header_length])
    except ValidationError:
        raise SurveyError(
            "This is not a trustee's response file, or its beginning is damaged. Ask the trustee "
            "to send it again, as an attachment."
        ) from None
    entry_count = sum(sum(stratum.entries) for stratum in header.strata)
    expected_length = header_length + entry_count * ENTRY_BYTES + TAG_BYTES
    if len(content) != expected_length:
        raise SurveyError(
            f"This response has {len(content):,} bytes, and should have {expected_length:,}: it "
            "was cut short or altered. Ask the trustee to send it again."
        )
    return CountResponse(header, memoryview(content)[header_length:-TAG_BYTES])


def authenticate_response(content: bytes, key_pair: SurveyKeyPair, trustee_key: bytes) -> None:
    """Raise SurveyError unless the holder of `trustee_key` wrote `content` for this site."""
    tag_key = key_pair.derive_shared_key(trustee_key, RESPONSE_FORMAT.encode())
    expected_tag = hmac.digest(tag_key, memoryview(content)[:-TAG_BYTES], "sha256")
    if not hmac.compare_digest(expected_tag, content[-TAG_BYTES:]):
        raise SurveyError(
            "This response was not made with the trustee's key, or was altered afterwards. "
            "Ask the trustee to send it again."
        )


def build_entry_info(fingerprint: str, item_index: int) -> bytes:
    """Return the HPKE `info` of an entry, as static/respondent/envelope.js builds it."""
    return f"entry {fingerprint} {item_index}".encode()
