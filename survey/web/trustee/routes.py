"""The route that serves the blank trustee's file, with no sign-in."""

from functools import cache

from flask import Blueprint, Response, request

from survey.web.respondent.assets import CachedResource
from survey.web.respondent.security_headers import RESPONDENT_SECURITY_HEADERS
from survey.web.trustee.trustee_file import build_trustee_file_policy, render_trustee_file

routes = Blueprint("trustee_file", __name__)


@routes.get("/s/_/trustee")
def get_trustee_file() -> Response:
    """Serve the blank file. Over HTTP it only explains the role, and offers itself for download."""
    return _build_resource().build_response(request)


@cache
def _build_resource() -> CachedResource:
    headers = RESPONDENT_SECURITY_HEADERS | {"Content-Security-Policy": build_trustee_file_policy()}
    return CachedResource(render_trustee_file(), "text/html", headers)
