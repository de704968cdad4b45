"""Iterates over the events of one submitted line, for line-oriented channels."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from pliant.protocol.connection import Connection, Subscription
from pliant.protocol.errors import PliantError
from pliant.protocol.events import (
    Event,
    ItemAdded,
    MessageQueued,
    MessageWithdrawn,
    TurnFinished,
    TurnStatus,
)
from pliant.protocol.requests.turns import Submit, Submitted

EXIT_STATUS = {"ok": 0, "error": 1, "denied": 3, "budget": 4, "cancelled": 130}


class Submission:
    """Sends a `Submit` when iterated, and yields events until its command or turn ends.

    Events are yielded while the request is still open, because a command may ask a question.
    Afterwards `reply` is set, and so is `result` if a turn ran. A failed request raises after its
    events.
    """

    def __init__(self, connection: Connection, events: Subscription, submit: Submit) -> None:
        self._connection, self._events, self._submit = connection, events, submit
        self._seq = submit.seen
        self._outcomes: dict[str, TurnFinished | None] = {}  # By the id of a finished message.
        self._turn_item_ids: list[str] = []
        self._queued_ids: list[str] = []
        self.reply: Submitted | None = None
        self.result: TurnFinished | None = None

    @property
    def status(self) -> TurnStatus:
        """The outcome of the turn or of the command, once the iteration has ended."""
        if self.result:
            return self.result.status
        if not self.reply or self.reply.message:  # The message was withdrawn from the queue.
            return "cancelled"
        return "error" if self.reply.exit_status else "ok"

    @property
    def exit_status(self) -> int:
        """The outcome as a process's exit status, once the iteration has ended."""
        return (self.reply and self.reply.exit_status) or EXIT_STATUS[self.status]

    async def __aiter__(self) -> AsyncIterator[Event]:
        request = asyncio.ensure_future(self._connection.request(self._submit))
        batch: asyncio.Future[list[Event] | None] | None = None
        try:
            while not (request.done() and self._is_complete(request.result())):
                batch = batch or asyncio.ensure_future(anext(self._events, None))
                futures: list[asyncio.Future[Any]] = [batch] if request.done() else [batch, request]
                await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
                while batch and batch.done():
                    events, batch = batch.result(), None
                    if events is None:
                        raise PliantError("The session was closed before the turn ended.")
                    for event in events:
                        self._track_event(event)
                        yield event
        finally:
            request.cancel()
            if batch:
                batch.cancel()

    def _track_event(self, event: Event) -> None:
        self._seq = max(self._seq, event.seq)
        if isinstance(event, ItemAdded):
            self._turn_item_ids.append(event.item.id)
        elif isinstance(event, TurnFinished):
            self._outcomes.update(dict.fromkeys(self._turn_item_ids, event))
            self._turn_item_ids.clear()
            if event.holds_queue:
                self._outcomes = dict.fromkeys(self._queued_ids, event) | self._outcomes
        elif isinstance(event, MessageQueued):
            self._queued_ids.append(event.message.id)
        elif isinstance(event, MessageWithdrawn):
            self._outcomes[event.message] = None

    def _is_complete(self, reply: Submitted) -> bool:
        self.reply, self.result = reply, self._outcomes.get(reply.message)
        return reply.message in self._outcomes if reply.message else self._seq >= reply.seq
