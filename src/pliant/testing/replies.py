"""The replies of a scripted model, independent of the API format."""

from __future__ import annotations

import json
import threading
from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from pliant.protocol.items import Usage


class Reply(Struct, frozen=True):
    """One scripted response. Build it with `say`, `call`, `calls`, `fail` or `raw`."""

    text: str = ""
    reasoning: str = ""
    calls: tuple[tuple[str, str], ...] = ()  # Each tool's name, and its arguments as JSON.
    usage: Usage | None = None  # None: a token for every four bytes.
    out_of_tokens: bool = False
    is_filtered: bool = False
    piece: int = 16  # Characters in each delta.
    pause: float = 0  # Seconds between events.
    release: threading.Event | None = None
    held_early: bool = False
    is_cut: bool = False
    status: int = 200
    headers: Mapping[str, str] = {}
    body: bytes | None = None  # Sent verbatim, instead of a stream.

    def thinking(self, reasoning: str) -> Reply:
        """Returns a copy that streams `reasoning` first."""
        return replace(self, reasoning=reasoning)

    def using(self, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> Reply:
        """Returns a copy that reports this token usage."""
        return replace(self, usage=Usage(input_tokens, output_tokens, cached_tokens))

    def paced(self, pause: float, piece: int = 16) -> Reply:
        """Returns a copy with `pause` seconds between deltas of `piece` characters."""
        return replace(self, pause=pause, piece=piece)

    def held(self, release: threading.Event | None = None, *, early: bool = False) -> Reply:
        """Returns a copy that waits for `release`, or forever, before the end of its stream.

        With `early`, it waits before the start instead. Keep-alive comments are sent meanwhile.
        """
        return replace(self, release=release or threading.Event(), held_early=early)

    def cut(self) -> Reply:
        """Returns a copy whose body ends without the stream's closing events."""
        return replace(self, is_cut=True)

    def truncated(self) -> Reply:
        """Returns a copy that stops at the limit on output tokens."""
        return replace(self, out_of_tokens=True)

    def filtered(self) -> Reply:
        """Returns a copy that is stopped by the provider's content filter."""
        return replace(self, is_filtered=True)

    def pieces(self, text: str) -> list[str]:
        """Splits `text` into the chunks of its deltas."""
        return [text[start : start + self.piece] for start in range(0, len(text), self.piece)]


def say(text: str) -> Reply:
    """Returns a reply with `text`."""
    return Reply(text)


def call(tool: str, raw_arguments: str | None = None, /, **arguments: Any) -> Reply:
    """Returns a reply that calls `tool`. `raw_arguments` is sent verbatim, even as invalid JSON."""
    return Reply(calls=((tool, json.dumps(arguments) if raw_arguments is None else raw_arguments),))


def calls(*replies: Reply) -> Reply:
    """Returns one reply with the text and the calls of all `replies`."""
    tool_calls = tuple(tool_call for reply in replies for tool_call in reply.calls)
    return Reply("".join(reply.text for reply in replies), calls=tool_calls)


def fail(
    status: int, message: str = "Scripted failure", code: str = "", retry_after: object = None
) -> Reply:
    """Returns an HTTP error response with `status`."""
    error = {"type": "error", "error": {"type": code or "error", "code": code, "message": message}}
    headers = {"Content-Type": "application/json"}
    if retry_after is not None:
        headers["Retry-After"] = str(retry_after)
    return Reply(status=status, headers=headers, body=json.dumps(error).encode())


def raw(*events: Mapping[str, Any] | str) -> Reply:
    """Returns a stream of exactly `events`, to imitate a server's quirks. Strings are verbatim."""
    lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
    body = "".join(f"data: {line}\n\n" for line in lines)
    return Reply(headers={"Content-Type": "text/event-stream"}, body=body.encode())
