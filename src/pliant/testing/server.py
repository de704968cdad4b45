"""The scripted model's HTTP server."""

from __future__ import annotations

import json
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self, TypeAlias

from pliant.protocol.items import Usage
from pliant.testing.replies import Reply, fail
from pliant.testing.requests import PATHS, InvalidRequestError, Received, Wire
from pliant.testing.streams import STREAMS, Json

ScriptEntry: TypeAlias = Reply | Callable[[Received], Reply]
_PROVIDERS = {"chat": "compatible", "responses": "openai", "messages": "anthropic"}
_BYTES_PER_TOKEN = 4
_KEEP_ALIVE_SECONDS = 0.02


class ScriptedModel:
    """Answers each request with the script's next entry: a reply, or a function that returns one.

    It serves all three API formats on loopback. `wire` is the one that `env` selects. `otherwise`
    answers once the script is exhausted.
    """

    def __init__(
        self,
        replies: Iterable[ScriptEntry] = (),
        *,
        wire: Wire = "chat",
        otherwise: ScriptEntry | None = None,
        context_window: int | None = None,
        port: int = 0,
    ) -> None:
        self.wire, self.context_window = wire, context_window
        self.otherwise = otherwise or fail(400, "The script has no reply left.")
        self.requests: list[Received] = []
        self.rejections: list[str] = []  # Why each malformed request was refused.
        self.pages: dict[str, Any] = {  # The response for each other path: JSON data or a `Reply`.
            "/v1/models": {"object": "list", "data": [{"id": "scripted", "object": "model"}]}
        }
        self.stopping = threading.Event()
        self._script = deque(replies)
        self.server = _Server(("127.0.0.1", port), _Handler)
        self.server.model = self
        self.url = f"http://127.0.0.1:{self.server.server_port}/v1"

    @property
    def env(self) -> dict[str, str]:
        """The environment variables that make Pliant use this model."""
        key = {} if self.wire == "chat" else {"PLIANT_API_KEY": "scripted-api-key"}
        return key | {
            "PLIANT_PROVIDER": _PROVIDERS[self.wire],
            "PLIANT_BASE_URL": self.url,
            "PLIANT_MODEL": "scripted",
        }

    def script(self, *replies: ScriptEntry) -> None:
        """Appends `replies` to the script."""
        self._script.extend(replies)

    def answer(self, wire: Wire, headers: Mapping[str, str], body: bytes) -> Reply:
        """Records and validates a request, and returns its reply."""
        try:
            request = Received(wire, headers, body)
            self.requests.append(request)
            request.check()
        except (InvalidRequestError, ValueError, LookupError, TypeError) as error:
            self.rejections.append(str(error))
            return fail(400, str(error), "invalid_request_error")
        if self.context_window and len(body) // _BYTES_PER_TOKEN > self.context_window:
            message = f"This model's maximum context length is {self.context_window} tokens."
            return fail(400, message, "context_length_exceeded")
        try:
            entry = self._script.popleft()
        except IndexError:
            entry = self.otherwise
        return entry if isinstance(entry, Reply) else entry(request)

    def __enter__(self) -> Self:
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.stopping.set()
        self.server.shutdown()
        self.server.server_close()


class _Server(ThreadingHTTPServer):
    """An HTTP server that knows its `ScriptedModel`."""

    request_queue_size = 128
    model: ScriptedModel


class _Handler(BaseHTTPRequestHandler):
    """Serves one connection to the scripted model."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(OSError):  # A client that cancels closes the connection.
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing: `ScriptedModel.requests` is the log."""

    def do_GET(self) -> None:
        page = self.server.model.pages.get(self.path.partition("?")[0])
        if isinstance(page, Reply):
            return self._send_body(page)
        json_reply = Reply(
            headers={"Content-Type": "application/json"}, body=json.dumps(page).encode()
        )
        return self._send_body(
            fail(404, f"Nothing is at {self.path}.") if page is None else json_reply
        )

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        wire = next((wire for suffix, wire in PATHS.items() if path.endswith(suffix)), None)
        if wire is None:
            return self.do_GET()
        reply = self.server.model.answer(wire, dict(self.headers), body)
        if reply.body is not None:
            return self._send_body(reply)
        output_length = len(reply.text + reply.reasoning) + sum(
            len(text) for _, text in reply.calls
        )
        usage = reply.usage or Usage(
            len(body) // _BYTES_PER_TOKEN, output_length // _BYTES_PER_TOKEN + 1
        )
        return self._send_stream(reply, *STREAMS[wire](reply, json.loads(body)["model"], usage))

    def _send_headers(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_body(self, reply: Reply) -> None:
        body = reply.body or b""
        self._send_headers(reply.status, {**reply.headers, "Content-Length": str(len(body))})
        self.wfile.write(body)

    def _send_stream(
        self, reply: Reply, events: list[Json], closing_events: list[Json | str]
    ) -> None:
        self._send_headers(
            200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
        )
        if reply.held_early:
            self._wait_for_release(reply)
        for event in events:
            self._write_chunk(_encode_event(event))
            if reply.pause and self.server.model.stopping.wait(reply.pause):
                raise ConnectionAbortedError
        self._wait_for_release(reply)
        self._write_chunk(
            b"" if reply.is_cut else b"".join(map(_encode_event, closing_events)), last=True
        )

    def _wait_for_release(self, reply: Reply) -> None:
        while reply.release and not reply.release.wait(_KEEP_ALIVE_SECONDS):
            if self.server.model.stopping.is_set():
                raise ConnectionAbortedError
            self._write_chunk(b": keep-alive\n\n")

    def _write_chunk(self, data: bytes, last: bool = False) -> None:
        chunk = b"%x\r\n%s\r\n" % (len(data), data) if data else b""
        self.wfile.write(chunk + (b"0\r\n\r\n" if last else b""))


def _encode_event(event: Json | str) -> bytes:
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()
