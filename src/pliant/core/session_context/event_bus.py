"""Publishes a session's events to its subscribers. A slow subscriber never blocks the session."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from pliant.protocol.events import (
    Activity,
    Delta,
    Event,
    ItemAdded,
    StoredEvent,
    ToolFinished,
    TurnFinished,
    ViewClosed,
    ViewFrame,
)

LIVE_OUTPUT_CHARS = 64_000  # Output of a running tool that is buffered for a late or slow reader.


class _DeltaBuffer:
    """Accumulates the deltas of one item, and joins their text only when it is read."""

    def __init__(self, first_delta: Delta) -> None:
        self.first_delta, self._chunks, self._length = (
            first_delta,
            [first_delta.text],
            len(first_delta.text),
        )

    def extend(self, text: str) -> None:
        self._chunks.append(text)
        self._length += len(text)
        if self.first_delta.kind == "output" and self._length > 2 * LIVE_OUTPUT_CHARS:
            self._chunks = ["".join(self._chunks)[-LIVE_OUTPUT_CHARS:]]
            self._length = LIVE_OUTPUT_CHARS

    def build_delta(self) -> Delta:
        first_delta = self.first_delta
        return Delta(
            first_delta.item,
            first_delta.kind,
            "".join(self._chunks),
            first_delta.parent,
            session=first_delta.session,
        )


class Subscriber:
    """An asynchronous iterator over batches of events. Unread live events are merged."""

    def __init__(self, can_answer: bool, unsubscribe: Callable[[Subscriber], None]) -> None:
        self.can_answer, self._unsubscribe = can_answer, unsubscribe
        self._pending: list[Event | _DeltaBuffer] = []
        # The index in `_pending` of each live event that a later one can extend or replace.
        self._merge_indexes: dict[object, int] = {}
        self._data_ready = asyncio.Event()
        self._is_closed = False

    def put(self, event: Event) -> None:
        """Queues `event`, or merges it into an unread live event of the same item or type."""
        self._data_ready.set()
        if event.seq or (isinstance(event, Delta) and event.kind == "discard"):
            self._merge_indexes.clear()  # Merging across this event would change the order.
            self._pending.append(event)
            return
        key = event.item if isinstance(event, Delta) else type(event)
        if (index := self._merge_indexes.get(key)) is None:
            self._merge_indexes[key] = len(self._pending)
            self._pending.append(_DeltaBuffer(event) if isinstance(event, Delta) else event)
        elif isinstance(buffer := self._pending[index], _DeltaBuffer) and isinstance(event, Delta):
            buffer.extend(event.text)
        else:
            self._pending[index] = event

    def __aiter__(self) -> Subscriber:
        return self

    async def __anext__(self) -> list[Event]:
        while not self._pending:
            if self._is_closed:
                raise StopAsyncIteration
            self._data_ready.clear()
            await self._data_ready.wait()
        batch, self._pending = self._pending, []
        self._merge_indexes.clear()
        return [
            entry.build_delta() if isinstance(entry, _DeltaBuffer) else entry for entry in batch
        ]

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._data_ready.set()
            self._unsubscribe(self)


class EventBus:
    """Delivers events, and retains the history and live state that a new subscriber needs."""

    def __init__(self, history: list[StoredEvent]) -> None:
        self.history = history  # Every stored event, in order.
        self.listeners: list[Callable[[Event], None]] = []  # Called synchronously by `publish`.
        self.on_subscribers_changed: list[Callable[[], None]] = []
        self.subscribers: list[Subscriber] = []
        self._delta_buffers: dict[str, _DeltaBuffer] = {}
        self._activity: Activity | None = None
        self._frame: ViewFrame | None = None

    @property
    def has_responder(self) -> bool:
        """Whether any subscriber can answer an ask."""
        return any(subscriber.can_answer for subscriber in self.subscribers)

    def list_unfinished_deltas(self) -> list[Delta]:
        """Returns one delta for each item that is still streaming, with its text so far."""
        return [buffer.build_delta() for buffer in self._delta_buffers.values()]

    def subscribe(self, after: int, can_answer: bool) -> Subscriber:
        """Returns a subscriber that first gets the events above sequence number `after`.

        The current live state follows them. `can_answer` is whether the subscriber answers asks.
        """
        subscriber = Subscriber(can_answer, self._unsubscribe)
        for event in (
            *self.history[max(after, 0) :],
            *self.list_unfinished_deltas(),
            self._activity,
            self._frame,
        ):
            if event:
                subscriber.put(event)
        self.subscribers.append(subscriber)
        self._notify_subscribers_changed()
        return subscriber

    def publish(self, event: Event) -> None:
        self._update_live_state(event)
        for subscriber in self.subscribers:
            subscriber.put(event)
        for listener in self.listeners:
            listener(event)

    def close(self) -> None:
        for subscriber in list(self.subscribers):
            subscriber.close()

    def _update_live_state(self, event: Event) -> None:
        match event:
            case Delta(kind="discard") | ToolFinished():
                self._delta_buffers.pop(event.item, None)
            case Delta() if event.item in self._delta_buffers:
                self._delta_buffers[event.item].extend(event.text)
            case Delta():
                self._delta_buffers[event.item] = _DeltaBuffer(event)
            case ItemAdded():
                self._delta_buffers.pop(event.item.id, None)
            case Activity():
                self._activity = event if event.text else None
            case TurnFinished():
                self._activity = None
            case ViewFrame():
                self._frame = event
            case ViewClosed():
                self._frame = None

    def _unsubscribe(self, subscriber: Subscriber) -> None:
        self.subscribers.remove(subscriber)
        self._notify_subscribers_changed()

    def _notify_subscribers_changed(self) -> None:
        for callback in list(self.on_subscribers_changed):
            callback()
