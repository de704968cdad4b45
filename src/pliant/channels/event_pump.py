"""Forwards a session's events to a handler from a background task."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing

from msgspec.structs import replace

from pliant.protocol.connection import Connection, Subscription
from pliant.protocol.events import Event
from pliant.protocol.requests.turns import Submit
from pliant.protocol.submission import Submission


class EventPump:
    """Passes events to a handler, and lets callers wait until a given event is handled."""

    def __init__(self, connection: Connection, seq: int) -> None:
        self._connection = connection
        self._handled_seq = seq  # Sequence number of the last handled event.
        self._has_ended = False
        self._progress = asyncio.Condition()

    async def submit_line(self, submit: Submit) -> Submission:
        """Send `submit`, and return after every event that it caused has been handled."""
        last_seq = self._handled_seq
        with closing(await self._connection.subscribe(submit.session, last_seq)) as events:
            submission = Submission(self._connection, events, replace(submit, seen=last_seq))
            async for event in submission:
                last_seq = max(last_seq, event.seq)
        await self.wait_for_sequence(last_seq)
        return submission

    async def wait_for_sequence(self, seq: int) -> None:
        """Wait until the event numbered `seq` has been handled or the subscription has ended."""
        async with self._progress:
            await self._progress.wait_for(lambda: self._has_ended or self._handled_seq >= seq)

    async def forward_events(
        self, events: Subscription, handler: Callable[[Event], Awaitable[None]]
    ) -> None:
        """Call `handler` with each event of `events`, in order, until the subscription ends."""
        try:
            async for batch in events:
                for event in batch:
                    await handler(event)
                    self._handled_seq = max(self._handled_seq, event.seq)
                async with self._progress:
                    self._progress.notify_all()
        finally:
            self._has_ended = True
            async with self._progress:
                self._progress.notify_all()


@asynccontextmanager
async def run_event_pump(
    connection: Connection,
    session_id: str,
    after_seq: int,
    handler: Callable[[Event], Awaitable[None]],
) -> AsyncIterator[EventPump]:
    """Forward the events that follow `after_seq` to `handler` while the context is open.

    The subscription counts as a responder, so `handler` must ensure that asks are answered.
    """
    event_pump = EventPump(connection, after_seq)
    with closing(await connection.subscribe(session_id, after_seq, answers=True)) as events:
        pump_task = asyncio.create_task(event_pump.forward_events(events, handler))
        try:
            yield event_pump
        finally:
            pump_task.cancel()
            await asyncio.wait([pump_task])
        if not pump_task.cancelled():
            pump_task.result()
