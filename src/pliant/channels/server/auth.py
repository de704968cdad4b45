"""Checks the token, `Host` and `Origin` of every HTTP and WebSocket request."""

from __future__ import annotations

import hmac
import re
import socket
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pliant.protocol.requests.serving import Access

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d{1,5})?", re.ASCII)
_TOKEN_PREFIX = re.compile(r"/t/([^/]*)(.*)", re.DOTALL)
_COMMON_HEADERS = {
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
    "vary": "Origin",
}
_PREFLIGHT_HEADERS = {
    "access-control-allow-methods": "GET, POST",
    "access-control-allow-headers": "Authorization, Content-Type, Accept, Last-Event-ID",
    "access-control-allow-private-network": "true",
    "access-control-max-age": "600",
}


def build_error_response(status: int, message: str) -> Response:
    headers = {"www-authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"status": "error", "message": message}, status, headers)


def is_loopback(hostname: str) -> bool:
    try:
        return ip_address(hostname).is_loopback
    except ValueError:
        return hostname == "localhost" or hostname.endswith(".localhost")


def _parse_hostname(authority: str) -> str:
    """Return the host of `authority` without its port, or an empty string if it is malformed."""
    match = _AUTHORITY.fullmatch(authority.lower())
    return match[1] or match[2] if match else ""


class AuthMiddleware:
    """ASGI middleware that authenticates requests, adds CORS headers and strips `/t/TOKEN`."""

    def __init__(self, app: ASGIApp, access: Access, host: str) -> None:
        self._app, self._token, self._host = app, access.token.encode(), host.lower()
        self._allowed_origins = {origin.strip().lower().rstrip("/") for origin in access.origins}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        response_headers = dict(_COMMON_HEADERS)
        early_response = self._check_host_and_origin(headers)
        if not early_response and (origin := headers.get("origin")):
            response_headers["access-control-allow-origin"] = origin
            response_headers["access-control-expose-headers"] = "X-Session-Id"
        if not early_response and scope.get("method") == "OPTIONS":
            early_response = Response(status_code=204, headers=_PREFLIGHT_HEADERS)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        tokens = [token.strip()] if scheme.lower() == "bearer" else []
        if prefix_match := _TOKEN_PREFIX.fullmatch(scope["path"]):
            tokens.append(prefix_match[1])
            scope = {**scope, "path": prefix_match[2] or "/"}
        if (
            not early_response
            and scope["path"] != "/health"
            and not any(map(self._is_valid_token, tokens))
        ):
            early_response = build_error_response(
                401,
                "The token is missing or wrong. Send the one that `pliant serve` printed,"
                " as `Authorization: Bearer TOKEN` or with the prefix /t/TOKEN.",
            )

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                encoded_headers = [
                    (name.encode(), value.encode("latin-1"))
                    for name, value in response_headers.items()
                ]
                message["headers"] = [*message["headers"], *encoded_headers]
            await send(message)

        await (early_response or self._app)(scope, receive, send_with_headers)

    def _is_valid_token(self, token: str) -> bool:
        return hmac.compare_digest(token.encode(errors="replace"), self._token)

    def _check_host_and_origin(self, headers: Headers) -> Response | None:
        """Return a 403 response if the `Host` or `Origin` is not allowed, or else None."""
        if not self._is_allowed_host(_parse_hostname(headers.get("host", ""))):
            return build_error_response(
                403, "That Host is not this server. Use localhost, or --host."
            )
        if not all(map(self._is_allowed_origin, headers.getlist("origin"))):
            return build_error_response(
                403, "Pages of that Origin may not call. Add it to the `allowed_origins` setting."
            )
        return None

    def _is_allowed_host(self, hostname: str) -> bool:
        if is_loopback(hostname) or is_loopback(self._host):
            return is_loopback(hostname)
        # DNS rebinding needs a domain name, so any IP address is safe.
        is_ip_address = bool(re.fullmatch(r"[\d.]+|.*:.*", hostname))
        return is_ip_address or hostname in (self._host, socket.gethostname().lower())

    def _is_allowed_origin(self, origin: str) -> bool:
        scheme, _, authority = origin.lower().partition("://")
        is_local = scheme in ("http", "https") and is_loopback(_parse_hostname(authority))
        return is_local or origin.lower() in self._allowed_origins
