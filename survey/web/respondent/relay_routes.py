"""The routes that a relay posts to. Each request must carry the relay's signature."""

from flask import Blueprint, Response, request

from survey.server.json_responses import build_no_content_response
from survey.server.request_limits import read_body
from survey.services.ingestion import relay_batches
from survey.web.respondent.context import get_respondent_services

routes = Blueprint("relay", __name__)


@routes.post("/s/<slug>/batches")
def receive_relay_batch(slug: str) -> Response:
    """Verify and ingest a relay batch of reports."""
    services = get_respondent_services()
    signature = request.headers.get("Relay-Signature", "")
    study = services.require_non_draft_study(slug)
    permit = request.headers.get("Relay-Permit")
    max_bytes = relay_batches.get_max_batch_bytes(study, request.content_length, permit)
    batch = read_body(request, max_bytes)
    services.relay_thread_pool.run(
        lambda: relay_batches.ingest_relay_batch(services.database, study, batch, signature)
    )
    return build_no_content_response()


@routes.post("/s/<slug>/waiting")
def receive_relay_status(slug: str) -> Response:
    """Verify and record the relay's status, such as its count of queued reports."""
    services = get_respondent_services()
    signature = request.headers.get("Relay-Signature", "")
    study = services.require_non_draft_study(slug)
    status_json = read_body(request, relay_batches.MAX_RELAY_STATUS_BYTES)
    services.relay_thread_pool.run(
        lambda: relay_batches.record_relay_status(services.database, study, status_json, signature)
    )
    return build_no_content_response()
