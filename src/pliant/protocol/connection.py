"""The interface through which channels reach the core, in this process or over a socket."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Protocol, TypeVar

from pliant.protocol.events import Event
from pliant.protocol.requests import Request

R = TypeVar("R")


class Subscription(Protocol):
    """A session's events in order, in batches of all that are ready, with adjacent deltas merged.

    The first batch has the requested stored events, then the live state: the text of unfinished
    items, the activity and the view's frame. Iteration ends when the session closes.
    """

    def __aiter__(self) -> AsyncIterator[list[Event]]: ...

    async def __anext__(self) -> list[Event]: ...

    def close(self) -> None: ...


class Connection(Protocol):
    """Sends requests to the core, and subscribes to its sessions' events."""

    async def request(self, request: Request[R]) -> R:
        """Returns the reply to `request`, or raises a `PliantError`. Requests may overlap."""

    async def subscribe(
        self, session: str, after: int = 0, *, answers: bool = False
    ) -> Subscription:
        """Subscribes to the events of `session` with a sequence number above `after`.

        `answers` declares that the subscriber will answer asks.
        """
