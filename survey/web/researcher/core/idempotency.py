"""Idempotent form submission: a duplicate request gets the response of the first.

Each form carries a random idempotency key. A view that redirects needs no extra code. A view that
shows a value only once calls `issue_idempotent_secret`, or `record_outcome` and
`get_previous_outcome`, so that a duplicate request shows the same value.
"""

import hashlib
import hmac
import secrets
from collections.abc import Callable
from contextlib import suppress

from flask import Flask, current_app, g, redirect, request
from werkzeug.datastructures import FileStorage
from werkzeug.wrappers import Response

from survey.errors import DatabaseUnavailableError
from survey.services import idempotency
from survey.web.context import get_site_context

IDEMPOTENCY_KEY_FIELD = "ticket"
REDIRECT_OUTCOME_PREFIX = "redirect "
# A request with one of these fields changes nothing, so it needs no idempotency key.
READ_ONLY_REQUEST_FIELDS = {"pricing", "choosing", "previewing"}


def claim_request_key() -> Response | None:
    """Claim the request's idempotency key. For a duplicate, return the first request's redirect.

    Call this for an authenticated request before its study is loaded, because the first request may
    have deleted what the URL names. Return None if the view should run.
    """
    if IDEMPOTENCY_KEY_FIELD not in request.form or READ_ONLY_REQUEST_FIELDS & request.form.keys():
        return None
    key = _compute_request_digest("key")
    if (outcome := idempotency.claim_idempotency_key(get_site_context().database, key)) is None:
        g.claimed_key = key
    g.previous_outcome = outcome
    return (
        redirect(outcome.removeprefix(REDIRECT_OUTCOME_PREFIX))
        if outcome and outcome.startswith(REDIRECT_OUTCOME_PREFIX)
        else None
    )


def issue_idempotent_secret(activate_secret: Callable[[str], object]) -> str:
    """Derive a secret from the request, pass it to `activate_secret` and return it.

    A duplicate request returns the same secret without activating it again. Neither the secret nor
    the form's idempotency key, from which it is derived, is stored.
    """
    secret = (
        _compute_request_digest("secret")[:40]
        if IDEMPOTENCY_KEY_FIELD in request.form
        else secrets.token_hex(20)
    )
    if not get_previous_outcome():
        activate_secret(secret)
    record_outcome()
    return secret


def get_previous_outcome() -> str | None:
    """Return what the first request passed to `record_outcome`, if this one is a duplicate."""
    outcome: str | None = g.get("previous_outcome")
    return outcome


def record_outcome(outcome: str = "done") -> None:
    """Set the `outcome` that `get_previous_outcome` returns for a duplicate of this request."""
    g.outcome = outcome


def mark_request_rejected() -> None:
    """Allow this request to be retried: it changed nothing, even though the view redirects."""
    g.is_request_rejected = True


def install_idempotency(app: Flask) -> None:
    """Install the key generator for templates, and the hook that stores each request's outcome."""
    app.jinja_env.globals["generate_idempotency_key"] = lambda: secrets.token_hex(16)

    @app.after_request
    def store_outcome(response: Response) -> Response:
        if key := g.pop("claimed_key", None):
            outcome = (
                REDIRECT_OUTCOME_PREFIX + response.location
                if response.location
                else g.get("outcome")
            )
            with suppress(DatabaseUnavailableError):
                idempotency.finalize_idempotency_key(
                    get_site_context().database,
                    key,
                    None if g.get("is_request_rejected") else outcome,
                )
        return response


def _compute_request_digest(purpose: str) -> str:
    """Return an HMAC of `purpose`, the account, the URL and all posted fields and files.

    A form that is edited after Back therefore counts as a new request, despite its reused key.
    """
    form_fields = [field for field in request.form.items(multi=True) if field[0] != "csrf_token"]
    file_digests = list(map(_compute_file_digest, request.files.values()))
    message = repr([purpose, g.account.id, request.full_path, form_fields, file_digests]).encode()
    return hmac.new(str(current_app.secret_key).encode(), message, hashlib.sha256).hexdigest()


def _compute_file_digest(file: FileStorage) -> str:
    file.seek(0)
    digest = hashlib.sha256(file.read()).hexdigest()
    file.seek(0)
    return digest
