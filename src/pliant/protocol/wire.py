"""The frames that carry a `Connection` over a socket, one JSON object each.

Request types are discovered in `protocol.requests`, so a new one needs no change here.
"""

from __future__ import annotations

import json
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated, Any, TypeAlias, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct

from pliant.protocol import requests
from pliant.protocol.errors import Invalid
from pliant.protocol.events import Event
from pliant.protocol.requests import Request

T = TypeVar("T")

WIRE_VERSION = 1
MAX_FRAME_BYTES = 32 << 20  # From a client. A message may carry several images.
Number: TypeAlias = Annotated[int, Meta(ge=0, lt=1 << 53)]


class _Frame(Struct, tag=str.lower, omit_defaults=True):
    """A frame. Its lower-cased class name is its tag."""


class Hello(_Frame):
    """The first frame. A reconnecting client sends its id and the calls that it still awaits."""

    version: int
    client: str = ""
    awaiting: list[Number] = []


class Call(_Frame):
    """A request. The server executes each `id` once, however often it is sent."""

    id: Number
    request: Any


class Subscribe(_Frame):
    """Subscribes to a session's events, as `Connection.subscribe` does."""

    id: Number
    session: str
    after: Number = 0
    answers: bool = False


class Forget(_Frame):
    """Acknowledges a reply, cancels a running call, or ends a subscription."""

    id: Number


class Welcome(_Frame):
    """The server's answer to `Hello`."""

    version: int
    client: str  # The id from `Hello`, if the server still has that client's calls.


class Reply(_Frame):
    """The result of the call `id`."""

    id: Number
    value: Any = None


class Failure(_Frame):
    """The error of the call or subscription `id`."""

    id: Number  # 0 when the frame could not be read.
    kind: str
    message: str


class Events(_Frame):
    """A batch for the subscription `id`. An empty batch ends it: its session was closed."""

    id: Number
    events: list[Event]


ClientFrame: TypeAlias = Hello | Call | Subscribe | Forget
ServerFrame: TypeAlias = Welcome | Reply | Failure | Events
CLIENT_FRAME_DECODER: msgspec.json.Decoder[ClientFrame] = msgspec.json.Decoder(ClientFrame)
SERVER_FRAME_DECODER: msgspec.json.Decoder[ServerFrame] = msgspec.json.Decoder(ServerFrame)


def encode_frame(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # A lone surrogate, as from a file name that is not UTF-8.
        return json.dumps(msgspec.to_builtins(value), ensure_ascii=False).encode(errors="replace")


def decode_frame(decoder: msgspec.json.Decoder[T], data: bytes | str) -> T:
    """Decodes `data`, or raises `Invalid`."""
    try:
        return decoder.decode(data)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"Malformed frame: {error}.") from None


@cache
def get_request_types() -> dict[str, type[Request[Any]]]:
    """Returns every request class in `protocol.requests`, by name."""
    modules = [
        import_module(f"{requests.__name__}.{module_info.name}")
        for module_info in iter_modules(requests.__path__)
    ]
    return {
        name: member
        for module in modules
        for name, member in vars(module).items()
        if isinstance(member, type) and issubclass(member, Request) and member is not Request
    }


def decode_request(value: Any) -> Request[Any]:
    """Converts the JSON object `value` to its request class, or raises `Invalid`."""
    name = value.get("type") if isinstance(value, dict) else None
    if not isinstance(name, str) or name not in get_request_types():
        raise Invalid(f"Unknown request {name!r:.80}. Use the same version of Pliant on both ends.")
    try:
        request: Request[Any] = msgspec.convert(value, get_request_types()[name])
    except (ValueError, RecursionError) as error:
        raise Invalid(f"Malformed {name} request: {error}.") from None
    return request


def get_reply_type(request_type: type[Request[Any]]) -> Any:
    """Returns the `R` of a `Request[R]` subclass."""
    return get_args(vars(request_type)["__orig_bases__"][0])[0]
