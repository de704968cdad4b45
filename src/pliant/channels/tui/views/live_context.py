"""Sends the user's input to a live view, in order, over a connection that may be slow."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any

from pliant.channels.table_pagination import fetch_all_rows
from pliant.channels.tui.render.palette import get_default_palette
from pliant.channels.tui.widgets.components.component import Component, RenderContext
from pliant.channels.tui.widgets.components.reconciler import Reconciler
from pliant.channels.tui.widgets.components.table import format_tsv
from pliant.channels.tui.widgets.components.table_window import get_row_count
from pliant.protocol import widgets as w
from pliant.protocol.connection import Connection
from pliant.protocol.errors import PliantError
from pliant.protocol.events import ViewFrame
from pliant.protocol.requests.views import ViewInput
from pliant.protocol.text import format_count


class InputQueue:
    """Sends `ViewInput` requests in order, and passes each reply or error to `on_reply`."""

    def __init__(
        self,
        connection: Connection,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
        on_reply: Callable[[ViewFrame | PliantError], None],
    ) -> None:
        self._connection, self._spawn, self._on_reply = connection, spawn, on_reply
        self._queue: list[tuple[ViewInput, bool]] = []
        self._pending_counts: Counter[str] = Counter()
        self._is_draining = False

    def is_awaiting_reply(self, widget_id: str) -> bool:
        return self._pending_counts[widget_id] > 0

    def put(self, request: ViewInput, is_replaceable: bool) -> None:
        """Queue `request`. If `is_replaceable`, it replaces a queued one of its widget and kind."""
        for index in reversed(range(len(self._queue) if is_replaceable else 0)):
            queued, is_queued_replaceable = self._queue[index]
            if not is_queued_replaceable:
                break
            if (queued.widget, queued.kind) == (request.widget, request.kind):
                del self._queue[index]
                self._pending_counts[request.widget] -= 1
        self._queue.append((request, is_replaceable))
        self._pending_counts[request.widget] += 1
        if not self._is_draining:
            self._is_draining = True
            self._spawn(self._drain_queue())

    async def _drain_queue(self) -> None:
        try:
            while self._queue:
                request, is_replaceable = self._queue.pop(0)
                if is_replaceable:
                    await self._send_input(request)
                else:  # A handler may wait for an approval, and must not block scrolling.
                    self._spawn(self._send_input(request))
                    await asyncio.sleep(0)  # Send this request before the next one.
        finally:
            self._is_draining = False

    async def _send_input(self, request: ViewInput) -> None:
        reply: ViewFrame | PliantError
        try:
            reply = await self._connection.request(request)
        except PliantError as error:
            reply = error
        self._pending_counts[request.widget] -= 1
        self._on_reply(reply)


_REPLACEABLE_INPUT_KINDS = ("window", "sort", "search", "cursor", "tab")


class LiveRenderContext(RenderContext):
    """The render context of a live view, which sends input to the view's program."""

    is_live = True

    def __init__(
        self,
        connection: Connection,
        session_id: str,
        view_id: str,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
        on_reply: Callable[[LiveRenderContext, ViewFrame | PliantError], None],
    ) -> None:
        super().__init__(get_default_palette())
        self.session_id, self.view_id = session_id, view_id
        self.reconciler = Reconciler(self)
        self.is_fetching_rows = False  # Frames hold rows for the clipboard, not for display.
        self._connection, self._spawn, self._on_reply = connection, spawn, on_reply
        self._input_queue = InputQueue(connection, spawn, lambda reply: on_reply(self, reply))

    def send_input(self, component: Component[Any], kind: Any, **fields: Any) -> None:
        request = ViewInput(self.session_id, self.view_id, component.widget.id, kind, **fields)
        self._input_queue.put(
            request,
            kind in _REPLACEABLE_INPUT_KINDS or (kind == "change" and bool(component.editor)),
        )

    def is_awaiting_reply(self, component: Component[Any]) -> bool:
        return self._input_queue.is_awaiting_reply(component.widget.id)

    def copy_table(self, component: Component[Any]) -> None:
        if not self.is_fetching_rows:
            self.is_fetching_rows = True
            self._spawn(self._fetch_and_copy_table(component.widget))

    async def _fetch_and_copy_table(self, table: w.Table) -> None:
        reply: ViewFrame | PliantError
        try:
            rows, reply = await fetch_all_rows(
                self._connection, self.session_id, self.view_id, table
            )
        except PliantError as error:
            reply = error
        else:
            description = format_count(get_row_count(table), "row")
            description = (
                description
                if len(rows) >= get_row_count(table)
                else f"the first {len(rows):,} of {description}"
            )
            names = [column.name for column in table.columns]
            self.copy_text(format_tsv([names, *(row.cells for row in rows)]), description)
        self.is_fetching_rows = False
        self._on_reply(self, reply)
