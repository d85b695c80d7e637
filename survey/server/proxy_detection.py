"""Detect a reverse proxy that SURVEY_TRUSTED_PROXIES does not declare.

Behind one, every request has the proxy's address. All respondents would share one rate limit, and
their reports would look like ballot stuffing.
"""

import ipaddress
from collections.abc import Iterable
from functools import cache
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Request

from survey.common.log_redaction import log_warning
from survey.settings import Settings

FORWARDING_HEADERS = ("HTTP_X_FORWARDED_FOR", "HTTP_X_REAL_IP", "HTTP_FORWARDED")
INTERNAL_NETWORKS = tuple(
    map(
        ipaddress.ip_network,
        ("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "::1", "fc00::/7"),
    )
)
FORWARDED_ADDRESS_KEY = "survey.forwarded_address"
UNDECLARED_PROXY_WARNING = (
    "Requests seem to come through a proxy, but SURVEY_TRUSTED_PROXIES is 0, so everyone behind "
    "it shares one rate limit. If the proxy is yours, have it send X-Forwarded-For, set "
    "SURVEY_TRUSTED_PROXIES to the number of proxies in front of this server, and restart."
)


def warn_if_proxy_is_undeclared(settings: Settings) -> None:
    """Warn the host at start-up. We serve no TLS, so an https address implies a proxy."""
    if (settings.public_url or "").startswith("https:") and not settings.trusted_proxies:
        log_warning(UNDECLARED_PROXY_WARNING)


def detect_undeclared_proxy(app: WSGIApplication) -> WSGIApplication:
    """Wrap `app` to warn the host, once for each worker, of requests with forwarding headers."""

    @cache
    def warn_once() -> None:
        log_warning(UNDECLARED_PROXY_WARNING)

    def inspect_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if header := next(filter(None, map(environ.get, FORWARDING_HEADERS)), None):
            warn_once()
            # Anyone can send the header, so it is trusted only from the host's own network.
            if _is_internal_address(environ.get("REMOTE_ADDR", "")):
                environ[FORWARDED_ADDRESS_KEY] = header.rpartition(",")[2].strip()
        return app(environ, start_response)

    return inspect_request


def get_sender_address(request: Request) -> str:
    """Return the address that a report counts under in the ballot-stuffing warning.

    Never use it for a rate limit: a client on the host's own network can choose it.
    """
    return request.environ.get(FORWARDED_ADDRESS_KEY) or request.remote_addr or ""


def _is_internal_address(address: str) -> bool:
    try:
        ip_address = ipaddress.ip_address(address)
    except ValueError:
        # A Unix socket has no address.
        return True
    return any(ip_address in network for network in INTERNAL_NETWORKS)
