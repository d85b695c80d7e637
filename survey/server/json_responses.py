"""Success and error responses of the JSON routes that respondents' browsers call."""

import json

from flask import Response
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from survey.common.log_redaction import log_redacted_error
from survey.errors import DatabaseUnavailableError, ReportRejectedError

# Any other code is a conflict with the survey's state: closed, full, and so on.
HTTP_STATUS_BY_ERROR_CODE = {
    "invalid": 400,
    "invitation": 403,
    "relay_only": 403,
    "not_found": 404,
    "media_type": 415,
    "throttled": 429,
    "unavailable": 503,
}
HTTP_STATUS_CONFLICT = 409


def build_no_content_response() -> Response:
    return Response(status=204)


def build_error_response(error: Exception) -> Response:
    """Convert `error` to a JSON response with a machine-readable `code` and a readable `reason`."""
    if isinstance(error, ReportRejectedError):
        status = HTTP_STATUS_BY_ERROR_CODE.get(error.code, HTTP_STATUS_CONFLICT)
        code = error.code
        reason = str(error)
    elif isinstance(error, HTTPException):
        status = error.code or 500
        code = error.name.lower().replace(" ", "_")
        reason = str(error.description)
    else:
        log_redacted_error(error)
        status = 503 if isinstance(error, DatabaseUnavailableError) else 500
        code, reason = "unavailable", "Something is wrong on our side. Please try again shortly."
    headers = {"Retry-After": "5"} if status in (429, 503) else {}
    if isinstance(error, MethodNotAllowed):
        headers["Allow"] = ", ".join(sorted(error.valid_methods or ()))
    body = json.dumps({"code": code, "reason": reason})
    return Response(body, status, headers, mimetype="application/json")
