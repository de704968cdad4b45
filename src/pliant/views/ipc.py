"""The messages from a view's guest process, which are untrusted until they are validated here."""

from __future__ import annotations

import shlex
from typing import Annotated, Any, TypeAlias

import msgspec
from msgspec import Meta, Struct

from pliant.protocol import widgets as w
from pliant.protocol.errors import PliantError

MAX_REPLY_BYTES = 8 << 20
MAX_WIDGETS = 5000
MAX_DEPTH = 40
_MAX_NUMBER = 10**12

ShortText: TypeAlias = Annotated[str, Meta(max_length=4096)]
LongText: TypeAlias = Annotated[str, Meta(max_length=100_000)]
Command: TypeAlias = LongText | Annotated[list[LongText], Meta(min_length=1, max_length=5000)]


class GuestProtocolError(PliantError):
    """The guest process exited, hung or violated the protocol."""


class SourceResult(Struct, frozen=True):
    """The result of a source or an effect."""

    data: bytes = b""
    code: int | None = 0
    error: str | None = None


class _Source(Struct, frozen=True, kw_only=True, tag=str.lower):
    """A data input that the view requests. `every` is its polling interval in seconds."""

    key: str  # The guest's identifier for it.
    every: float | None = None


class Sh(_Source, frozen=True):
    """The output of a read-only command."""

    command: Command
    network: bool = False


class File(_Source, frozen=True):
    """A file's contents, or its last `tail` lines."""

    path: ShortText
    tail: Annotated[int, Meta(ge=0, le=_MAX_NUMBER)] = 0


class Mcp(_Source, frozen=True):
    """The result of an MCP tool."""

    server: ShortText
    tool: ShortText
    args: dict[str, Any]


class Processes(_Source, frozen=True):
    """The machine's process table."""


Source: TypeAlias = Sh | File | Mcp | Processes


class _Effect(Struct, frozen=True, kw_only=True, tag=str.lower):
    """An action that a handler requests."""

    then: int = 0  # The ticket of the handler that receives the result.


class Run(_Effect, frozen=True):
    """Runs a command that may write."""

    command: Command


class Call(_Effect, frozen=True):
    """Calls an MCP tool."""

    server: ShortText
    tool: ShortText
    args: dict[str, Any]


class Ask(_Effect, frozen=True):
    """Sends a prompt to the model."""

    text: str


class Note(_Effect, frozen=True):
    """Adds context to the next user message."""

    text: str


class Refresh(_Effect, frozen=True):
    """Runs the view's sources again."""


Effect: TypeAlias = Run | Call | Ask | Note | Refresh


class ViewState(Struct, frozen=True):
    """The state that outlives a guest: the fields of its `State`, and the user's widget input."""

    state: dict[str, str] = {}
    widgets: dict[str, dict[str, str | int | bool | None]] = {}


class GuestReply(Struct, frozen=True):
    """The guest's reply to the message `number`: a frame, and what the view requests."""

    number: int
    root: w.Widget | None = None
    error: LongText = ""
    notes: Annotated[list[ShortText], Meta(max_length=20)] = []
    # For the model: mistakes that were tolerated.
    hints: Annotated[list[ShortText], Meta(max_length=20)] = []
    sources: list[Source] = []
    loading: bool = False
    effects: list[Effect] = []
    selection: LongText = ""
    state: dict[str, str] | None = None  # None: unchanged.
    widgets: dict[str, dict[str, str | int | bool | None]] | None = None


_decoder = msgspec.json.Decoder(GuestReply)


def format_command_line(command: str | list[str]) -> str:
    return command if isinstance(command, str) else shlex.join(command)


def is_remote(source: Source) -> bool:
    return isinstance(source, Mcp) or (isinstance(source, Sh) and source.network)


def decode_reply(data: bytes) -> GuestReply:
    """Decodes and validates `data`, or raises `GuestProtocolError`."""
    try:
        reply = _decoder.decode(data)
    except (ValueError, RecursionError) as error:
        raise GuestProtocolError(
            f"The view sent a frame that is not valid: {str(error)[:300]}"
        ) from None
    ids: set[str] = set()
    level = [reply.root] if reply.root else []
    for _ in range(MAX_DEPTH):
        for widget in level:
            if not widget.id or widget.id in ids or not _is_valid_widget(widget):
                kind = type(widget).__name__
                raise GuestProtocolError(f"The view sent a frame with a {kind} that is not valid.")
            ids.add(widget.id)
        level = [child for widget in level for child in w.get_children(widget)]
    if level or len(ids) > MAX_WIDGETS:
        raise GuestProtocolError(
            f"A view has at most {MAX_WIDGETS:,} widgets, nested {MAX_DEPTH} deep."
        )
    return reply


def _is_valid_widget(widget: w.Widget) -> bool:
    """Checks the invariants beyond the field types that every channel relies on."""
    match widget:
        case w.Tabs():
            return 0 <= widget.active < max(len(widget.labels), 1)
        case w.Select():
            return widget.chosen is None or 0 <= widget.chosen < len(widget.options)
        case w.Progress():
            return 0 <= widget.fraction <= 1
        case w.Input():
            return 1 <= widget.lines <= 40
        case w.Code():
            return 0 <= widget.start_line <= _MAX_NUMBER
        case w.Sparkline():
            return all(abs(number) < 1e300 for number in widget.numbers)
        case w.Bars():
            return all(abs(bar.value) < 1e300 for bar in widget.bars)
        case w.Table():
            return (
                0 <= widget.offset <= widget.offset + len(widget.rows) <= (widget.total or 0)
                and (widget.total or 0) <= _MAX_NUMBER
                and all(0 <= column.width <= 10_000 for column in widget.columns)
                and all(len(row.cells) == len(widget.columns) for row in widget.rows)
            )
    return True
