"""The relay's three requests to a collector. Each goes to a URL that the operator configured."""

import json
import re
import urllib.request
from http import HTTPStatus
from http.client import HTTPException
from typing import Annotated, Literal, Self
from urllib.error import HTTPError
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationError, model_validator

from survey.common.relay_protocol import ENCRYPTION_OVERHEAD_BYTES, derive_channel_name
from survey.errors import SurveyError
from survey.questionnaire.models import validators

MAX_DESIGN_BYTES = 10_000_000
MAX_ENTRY_BYTES = ENCRYPTION_OVERHEAD_BYTES + validators.MAX_TOTAL_OPTIONS
REQUEST_TIMEOUT_SECONDS = 20
# The collector decrypts a whole batch before it responds.
BATCH_TIMEOUT_SECONDS = 300


class RelayConfig(BaseModel):
    """The `relay` object of design.json. `key` is the relay's key; `public_key` is the survey's."""

    key: str
    batch: Annotated[int, Field(ge=2, le=validators.MAX_RELAY_BATCH_SIZE)]
    public_key: Annotated[str, Field(pattern="^[0-9a-f]{130}$")]
    channel: str
    entry_bytes: Annotated[int, Field(gt=ENCRYPTION_OVERHEAD_BYTES, le=MAX_ENTRY_BYTES)]

    @model_validator(mode="after")
    def _validate_channel_name(self) -> Self:
        if self.channel != derive_channel_name(bytes.fromhex(self.public_key), self.batch):
            raise ValueError("the channel does not match the public key and batch size")
        return self


class PublishedDesign(BaseModel):
    """The fields of design.json that the relay reads."""

    state: Literal["open", "closed"]
    opens_later: bool = False
    relay: RelayConfig | None = None

    def find_relay_config(self, relay_public_key: str) -> RelayConfig | None:
        """Return the relay configuration if its key is `relay_public_key`, or else None."""
        return self.relay if self.relay and self.relay.key == relay_public_key else None


class BatchRejectedError(SurveyError):
    """The collector, or a proxy in front of it, responded but did not accept a batch."""


class _NoRedirectHandler(urllib.request.HTTPRedirectHandler):
    """Disables redirects, so that a collector can't make the relay request another URL."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def normalize_survey_url(url: str) -> str:
    """Return `url` as a browser would normalize it, without its query, fragment or final slash.

    Raise SurveyError if it is not the URL of a survey's form.

    >>> normalize_survey_url("https://Example.org:443/s/habits/?lang=es")
    'https://example.org/s/habits'
    """
    form_url = re.split("[?#]", url.strip())[0].rstrip("/")
    site_url, _, slug = form_url.rpartition("/s/")
    if not (
        form_url.isascii()
        and re.match(validators.RELAY_URL_PATTERN, site_url)
        and re.match(validators.SLUG_PATTERN, slug)
    ):
        raise SurveyError(
            f"“{url}” is not a survey's link. Give one like https://host/s/name. "
            "Plain http:// is for localhost only."
        )
    url_parts = urlsplit(form_url)
    default_port = ":443" if url_parts.scheme == "https" else ":80"
    return url_parts._replace(netloc=url_parts.netloc.lower().removesuffix(default_port)).geturl()


def fetch_design(survey_url: str) -> PublishedDesign | None:
    """Fetch and parse the design.json of `survey_url`. Raise SurveyError on failure.

    Return None if the collector itself, not a proxy in front of it, reports no such survey.
    """
    status, body = _send_request(
        urllib.request.Request(f"{survey_url}/design.json"), REQUEST_TIMEOUT_SECONDS
    )
    if status == HTTPStatus.NOT_FOUND and _parse_error_code(body) == "not_found":
        return None
    if status != HTTPStatus.OK:
        raise SurveyError(f"The request for design.json returned HTTP {status}. Check the link.")
    if len(body) > MAX_DESIGN_BYTES:
        raise SurveyError(f"Its design.json is over {MAX_DESIGN_BYTES:,} bytes. Check the link.")
    try:
        return PublishedDesign.model_validate_json(body)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "the file"
        raise SurveyError(
            f"Its design.json can't be used ({location}: {first_error['msg']}). "
            "Tell the researchers."
        ) from None


def send_batch(survey_url: str, batch: bytes, signature: bytes, permit: bytes) -> None:
    """POST `batch` to the collector. Raise SurveyError unless it confirms that it is stored."""
    headers = {
        "Content-Type": "application/octet-stream",
        "Relay-Signature": signature.hex(),
        "Relay-Permit": permit.hex(),
    }
    status, _ = _send_request(
        urllib.request.Request(f"{survey_url}/batches", batch, headers), BATCH_TIMEOUT_SECONDS
    )
    if status != HTTPStatus.NO_CONTENT:
        raise BatchRejectedError(
            f"A batch of {len(batch):,} bytes was not acknowledged (HTTP {status}). It is kept, "
            "and will be sent again. If this lasts, tell the researchers."
        )


def send_relay_status(survey_url: str, status_json: bytes, signature: bytes) -> None:
    """POST `status_json` to the collector. It is resent periodically, so ignore a rejection."""
    headers = {"Content-Type": "application/json", "Relay-Signature": signature.hex()}
    _send_request(
        urllib.request.Request(f"{survey_url}/waiting", status_json, headers),
        REQUEST_TIMEOUT_SECONDS,
    )


def _send_request(request: urllib.request.Request, timeout_seconds: float) -> tuple[int, bytes]:
    """Return the response's status and body, truncated to MAX_DESIGN_BYTES + 1 bytes."""
    try:
        try:
            response = urllib.request.build_opener(_NoRedirectHandler).open(
                request, timeout=timeout_seconds
            )
        except HTTPError as http_error:
            response = http_error
        with response:
            return response.status, response.read(MAX_DESIGN_BYTES + 1)
    except (OSError, ValueError, HTTPException) as error:
        # Report only the type of a protocol error, because the remote server controls its text.
        cause = getattr(error, "reason", None) or type(error).__name__
        raise SurveyError(
            f"Can't reach the survey's server ({cause}). Retrying; no reports are lost."
        ) from None


def _parse_error_code(body: bytes) -> object:
    """Return the `code` field of a JSON error response, or None."""
    try:
        return json.loads(body)["code"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
