"""The relay's HTTP routes. No response reveals an entry or a count of entries."""

from collections.abc import Collection
from functools import partial
from urllib.parse import urlsplit
from wsgiref.types import WSGIApplication

from flask import Response, jsonify, request

from survey.common.ip_concentration import IpConcentrationCounter
from survey.concurrency.group_commit import GroupCommitQueue, RequestCoalescer
from survey.relay import ingestion, relay_store
from survey.relay.collector_client import MAX_ENTRY_BYTES
from survey.server.flask_app import RedactedLoggingFlask
from survey.server.json_responses import build_error_response, build_no_content_response
from survey.server.proxy_detection import get_sender_address
from survey.server.rate_limiter import RateLimiter
from survey.server.request_limits import read_rate_limited_json_body, wrap_with_client_timeouts
from survey.settings import Settings
from survey.storage.database import Database

CHANNEL_ROUTE = "/r/<string(length=32):channel>"
MAX_BODY_BYTES = 2 * MAX_ENTRY_BYTES + 1000
RESPONSE_HEADERS = {
    "Access-Control-Allow-Headers": "Content-Type",
    "Access-Control-Max-Age": "600",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


def create_relay_app(
    settings: Settings, database: Database, survey_urls: Collection[str]
) -> WSGIApplication:
    """Return the WSGI app that accepts entries for the surveys at `survey_urls`."""
    app = RedactedLoggingFlask(__name__, static_folder=None)
    rate_limiter = RateLimiter(settings.rate_limit)
    commit_queue = GroupCommitQueue(
        partial(ingestion.ingest_entries, database, survey_urls, IpConcentrationCounter())
    )
    health_coalescer = RequestCoalescer(lambda _: database.check_health(relay_store.write_probe))
    allowed_origins = {
        f"{url_parts.scheme}://{url_parts.netloc}" for url_parts in map(urlsplit, survey_urls)
    }
    app.register_error_handler(Exception, build_error_response)

    @app.route(CHANNEL_ROUTE, methods=["POST", "OPTIONS"])
    def receive_entry(channel: str) -> Response:
        if request.method == "OPTIONS":
            return build_no_content_response()
        body = read_rate_limited_json_body(request, rate_limiter, MAX_BODY_BYTES)
        rejection = commit_queue.submit(
            channel, ingestion.parse_incoming_entry(body, get_sender_address(request))
        )
        return build_error_response(rejection) if rejection else build_no_content_response()

    @app.get("/health")
    def check_health() -> Response:
        health_coalescer.fetch_result("")
        return jsonify(status="ok")

    @app.after_request
    def add_response_headers(response: Response) -> Response:
        response.headers.update(RESPONSE_HEADERS)
        if request.origin in allowed_origins:
            response.access_control_allow_origin = request.origin
        return response

    return wrap_with_client_timeouts(app, settings.trusted_proxies)
