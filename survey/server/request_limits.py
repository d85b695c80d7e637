"""Limits on the size of request bodies, and timeouts for clients that send or read slowly."""

import errno
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, suppress
from itertools import chain
from typing import IO
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Request
from werkzeug.exceptions import BadRequest, HTTPException, RequestEntityTooLarge, RequestTimeout
from werkzeug.middleware.proxy_fix import ProxyFix
from werkzeug.wsgi import ClosingIterator

from survey.concurrency.thread_pool import is_gevent_active
from survey.concurrency.timeouts import enforce_timeout
from survey.errors import ReportRejectedError
from survey.server.proxy_detection import detect_undeclared_proxy
from survey.server.rate_limiter import RateLimiter

BASE_TIMEOUT_SECONDS = 30
MIN_BYTES_PER_SECOND = 50_000
READ_CHUNK_BYTES = 65_536


def read_rate_limited_json_body(
    request: Request, rate_limiter: RateLimiter, max_bytes: int
) -> bytes:
    """Check the rate limit and the content type of `request`, then return its body."""
    if not rate_limiter.try_acquire(request.remote_addr or ""):
        raise ReportRejectedError(
            "throttled", "Too many reports from one address. Send this one again soon."
        )
    # This content type requires a CORS preflight, so another site can't make its visitors' browsers
    # submit reports.
    if not request.environ.get("CONTENT_TYPE", "").startswith("application/json"):
        raise ReportRejectedError("media_type", "Send the body as application/json.")
    return read_body(request, max_bytes)


def read_body(request: Request, max_bytes: int) -> bytes:
    """Return the body of `request`.

    Raise an HTTPException if it exceeds `max_bytes`, times out, or is incomplete.
    """
    content_length = request.content_length or 0
    body = bytearray()
    if content_length <= max_bytes:
        with _enforce_transfer_timeout(
            content_length or max_bytes, RequestTimeout("Timed out while reading the request.")
        ):
            while len(body) <= max_bytes and (chunk := _read_chunk(request.stream)):
                body += chunk
    if max(content_length, len(body)) > max_bytes:
        raise RequestEntityTooLarge(f"The limit here is {max_bytes:,} bytes.")
    if len(body) < content_length:
        raise BadRequest("The request body is incomplete or malformed.")
    return bytes(body)


def wrap_with_client_timeouts(app: WSGIApplication, trusted_proxies: int) -> WSGIApplication:
    """Wrap `app` to disconnect clients that read the response too slowly.

    Take the client's address and scheme from the headers of `trusted_proxies` reverse proxies.
    """

    def call_app_with_timeouts(
        environ: WSGIEnvironment, start_response: StartResponse
    ) -> Iterator[bytes]:
        input_stream = environ["wsgi.input"]
        response_body = app(environ, start_response)
        with closing(ClosingIterator(response_body)) as chunks:
            # Even an empty response needs a chunk, or its headers would be sent with no timeout.
            for chunk in chain([next(chunks, b"")], chunks):
                with _enforce_transfer_timeout(
                    len(chunk), ConnectionResetError(errno.ECONNRESET, "")
                ):
                    yield chunk
        if is_gevent_active():
            _drain_request_body(input_stream)

    if not trusted_proxies:
        return detect_undeclared_proxy(call_app_with_timeouts)
    return ProxyFix(call_app_with_timeouts, x_for=trusted_proxies, x_proto=trusted_proxies)


def _read_chunk(input_stream: IO[bytes]) -> bytes:
    try:
        return input_stream.read(READ_CHUNK_BYTES)
    except RequestTimeout:
        raise
    except Exception:
        # Each WSGI server has its own exceptions for a malformed body, and they quote the body.
        raise BadRequest("The request body is incomplete or malformed.") from None


def _drain_request_body(input_stream: IO[bytes]) -> None:
    """Read and discard the rest of the request body.

    If the connection closed mid-upload, a browser would show a network error, not the response.
    """
    with suppress(HTTPException), _enforce_transfer_timeout(0, RequestTimeout()):
        while _read_chunk(input_stream):
            pass


def _enforce_transfer_timeout(byte_count: int, error: Exception) -> AbstractContextManager[object]:
    """Return a context that raises `error` if transferring `byte_count` bytes takes too long."""
    timeout_seconds = BASE_TIMEOUT_SECONDS + byte_count / MIN_BYTES_PER_SECOND
    return enforce_timeout(timeout_seconds, error)
