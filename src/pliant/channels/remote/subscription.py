"""A subscription that survives reconnects without losing or duplicating events."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from pliant.protocol.errors import PliantError
from pliant.protocol.events import Activity, Delta, Event, ItemAdded, ToolFinished
from pliant.protocol.wire import Subscribe

_MAX_RETAINED_BYTES = 4_000_000


class RemoteSubscription:
    """Buffers the events of one `Subscribe` frame, and drops those that a reconnect repeats."""

    def __init__(self, frame: Subscribe, on_close: Callable[[int], None]) -> None:
        self.frame = frame  # `frame.after` advances, so resending the frame resumes the stream.
        self._on_close = on_close
        self._pending_events: list[Event] = []
        self._ready = asyncio.Event()
        self._end_exception: BaseException | None = None
        # The text delivered for each unfinished item.
        self._delivered_text: dict[str, bytearray] = {}
        # Items whose text the next batch repeats from the start.
        self._replayed_items: set[str] = set()

    def receive_events(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Delta):
                self._receive_delta(event)
            elif not event.seq or event.seq > self.frame.after:
                self.frame.after = max(self.frame.after, event.seq)
                if isinstance(event, ItemAdded | ToolFinished):
                    self._forget_item(event.item.id if isinstance(event, ItemAdded) else event.item)
                self._pending_events.append(event)
        # The server discarded these during the disconnect.
        for item_id in list(self._replayed_items):
            self._discard_item(item_id)
        self._ready.set()

    def _receive_delta(self, delta: Delta) -> None:
        if delta.kind == "discard":
            return self._discard_item(delta.item)
        text = delta.text.encode()
        if delta.item in self._replayed_items:
            self._replayed_items.remove(delta.item)
            if text.startswith(self._delivered_text[delta.item]):
                text = text[len(self._delivered_text[delta.item]) :]
            else:
                self._discard_item(delta.item)
        delivered = self._delivered_text.setdefault(delta.item, bytearray())
        delivered += text
        del delivered[:-_MAX_RETAINED_BYTES]
        return self._pending_events.append(replace(delta, text=text.decode())) if text else None

    def _discard_item(self, item_id: str) -> None:
        self._forget_item(item_id)
        self._pending_events.append(Delta(item_id, "discard", session=self.frame.session))

    def _forget_item(self, item_id: str) -> None:
        self._delivered_text.pop(item_id, None)
        self._replayed_items.discard(item_id)

    def report_connection_status(self, activity: str) -> None:
        """Publish `activity`: a text while disconnected, or an empty string once reconnected."""
        self._replayed_items = set(self._delivered_text)
        self._pending_events.append(Activity(activity, session=self.frame.session))
        self._ready.set()

    def finish(self, error: PliantError | None = None) -> None:
        """End the iteration after the buffered events, by raising `error` if there is one."""
        self._end_exception = self._end_exception or error or StopAsyncIteration()
        self._ready.set()

    def close(self) -> None:
        self.finish()
        self._on_close(self.frame.id)

    def __aiter__(self) -> RemoteSubscription:
        return self

    async def __anext__(self) -> list[Event]:
        while not self._pending_events:
            if self._end_exception:
                raise self._end_exception
            self._ready.clear()
            await self._ready.wait()
        batch, self._pending_events = self._pending_events, []
        return batch
