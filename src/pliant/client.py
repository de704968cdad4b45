"""A client of the HTTP routes that the browser toolbar uses."""

from __future__ import annotations

import json
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Self
from urllib.parse import quote, urlsplit

import httpx2
from msgspec import Struct

from pliant.protocol import errors
from pliant.protocol.errors import PliantError

_ERRORS_BY_STATUS = {
    400: errors.Invalid,
    401: errors.Denied,
    403: errors.Denied,
    404: errors.NotFound,
}
_ERRORS_BY_STATUS |= {409: errors.Busy, 413: errors.Invalid}


class Message(Struct, frozen=True):
    """One server-sent event. The last has the type `done`."""

    type: str
    content: str


class ToolbarClient:
    """A client of one Pliant server.

    `url` is `http://HOST:PORT/t/TOKEN`. The `/t/TOKEN` suffix is optional if `token` or
    PLIANT_TOKEN is set.
    """

    def __init__(self, url: str = "http://127.0.0.1:7567", token: str = "") -> None:
        self._url = url.strip().rstrip("/")
        token = token or ("" if "/t/" in url else os.environ.get("PLIANT_TOKEN", ""))
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.session_id = ""  # The session of the latest prompt.

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        """Does nothing: each request opens and closes its own connection."""

    async def check_health(self) -> dict[str, Any]:
        return await self._request_json("GET", "/health")

    async def send_prompt(
        self,
        content: str | Sequence[str],
        prompt: str,
        *,
        session_id: str | None = None,
        element_id: str | None = None,
        model: str | None = None,
        workspace: str | None = None,
    ) -> AsyncIterator[Message]:
        """Starts a turn and yields its messages. A turn that fails yields an `error` message.

        `content` describes the page elements that `prompt` refers to.
        """
        body = {
            "content": content if isinstance(content, str) else list(content),
            "prompt": prompt,
            "sessionId": session_id,
            "elementId": element_id,
            "options": {"model": model, "workspace": workspace},
        }
        event_type = ""
        async with self._stream_request("POST", "/agent", json=body) as response:
            self.session_id = response.headers["x-session-id"]
            async for event in httpx2.EventSource(response, max_event_size=None):
                yield Message(event_type := event.event, json.loads(event.data))
        if event_type != "done":
            raise PliantError("The server stopped before the turn ended.")

    async def answer(self, ask_id: str, option: str = "", text: str = "") -> dict[str, Any]:
        """Answers an `ask` message, whose content is JSON with the ask's id and its options."""
        body = {"option": option, "text": text}
        return await self._request_json("POST", f"/answer/{quote(ask_id, '')}", json=body)

    async def abort(self, session_id: str = "") -> dict[str, Any]:
        return await self._request_session_route("POST", "abort", session_id)

    async def review(self, session_id: str = "") -> dict[str, Any]:
        return await self._request_session_route("GET", "review", session_id)

    async def accept(self, session_id: str = "") -> dict[str, Any]:
        return await self._request_session_route("POST", "accept", session_id)

    async def reject(self, session_id: str = "") -> dict[str, Any]:
        return await self._request_session_route("POST", "reject", session_id)

    async def undo(self, session_id: str = "") -> dict[str, Any]:
        return await self._request_session_route("POST", "undo", session_id)

    async def history(self, element_id: str = "", limit: int = 50) -> list[dict[str, Any]]:
        """Returns the latest turns for `element_id`, or for all elements if it is empty."""
        query = {"elementId": element_id, "limit": limit}
        return list((await self._request_json("GET", "/history", params=query))["history"])

    async def _request_session_route(
        self, method: str, route: str, session_id: str
    ) -> dict[str, Any]:
        if not (session_id := session_id or self.session_id):
            raise errors.Invalid("No prompt has been sent yet. Pass a session_id.")
        return await self._request_json(method, f"/{route}/{quote(session_id, '')}")

    async def _request_json(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        async with self._stream_request(method, path, **options) as response:
            return dict(json.loads(await response.aread()))

    @asynccontextmanager
    async def _stream_request(
        self, method: str, path: str, **options: Any
    ) -> AsyncIterator[httpx2.Response]:
        address = urlsplit(self._url).netloc
        try:
            async with (
                # Bypass proxies, which would see the token. Load certificates only for HTTPS.
                httpx2.AsyncClient(
                    trust_env=False, timeout=60, verify=self._url.startswith("https:")
                ) as http,
                http.stream(method, self._url + path, headers=self._headers, **options) as response,
            ):
                if response.is_error:
                    message = json.loads(await response.aread())["message"]
                    raise _ERRORS_BY_STATUS.get(response.status_code, PliantError)(message)
                yield response
        except (httpx2.TransportError, httpx2.InvalidURL, json.JSONDecodeError):
            raise PliantError(
                f"No Pliant server answers at {address}. Start `pliant serve`."
            ) from None
