"""One running view: its guest process, its sources and its latest frame."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from msgspec.structs import asdict, replace

from pliant.protocol import widgets as w
from pliant.protocol.errors import PliantError
from pliant.protocol.requests.views import ViewInput
from pliant.views.guest_process import GuestExitedError, GuestProcess, Spawn
from pliant.views.ipc import GuestProtocolError, GuestReply, Note, Refresh, SourceResult, ViewState
from pliant.views.poller import MAX_SOURCES, Fetcher, SourcePoller

MAX_SOURCE_CHURN_FRAMES = 25  # Consecutive frames that replace a source before its data is shown.
_FIRST_FRAME_GRACE_SECONDS = 0.04  # Data that arrives this soon needs no empty frame before it.
_EVENT_KINDS: dict[type, tuple[str, ...]] = {
    w.Button: ("press",),
    w.Checkbox: ("change",),
    w.Select: ("change",),
    w.Input: ("change", "submit"),
    w.Tabs: ("tab",),
    w.Table: ("window", "sort", "search", "cursor", "select", "action"),
}
_EFFECT_EVENT_KINDS = ("press", "change", "submit", "select", "action")


class LiveView:
    """Runs the view `source` in a guest process, and renders a frame whenever its data changes."""

    def __init__(self, source: str, view_state: ViewState, spawn: Spawn, fetcher: Fetcher) -> None:
        self.source, self.view_state = source, view_state
        # The latest reply. With an error, its `root` is the last good one.
        self.reply = GuestReply(0, loading=True)
        self.on_frame: Callable[[], None] = lambda: None
        self._spawn = spawn
        self._guest: GuestProcess | None = None
        self._sent_results: dict[str, SourceResult] = {}  # The results that the guest has.
        self._churn_count = self._keep_alive_count = 0
        self._needs_render, self._needs_restart = True, False
        self._is_halted = self.closed = False  # A halted view waits for the user to retry it.
        self._exchange_lock = asyncio.Lock()
        self._data_ready, self._progress = asyncio.Event(), asyncio.Event()
        self.poller = SourcePoller(fetcher, self._data_ready.set)
        self._data_ready.set()
        self._render_task = asyncio.create_task(self._render_on_new_data())

    async def wait_until_idle(self, timeout: float) -> None:
        """Waits up to `timeout` seconds until every source has run and been rendered.

        The wait is extended while a source awaits the user's approval.
        """
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while self._is_busy:
                        self._progress.clear()
                        await self._progress.wait()
                    return
            if not self.poller.is_awaiting_approval:
                return

    async def is_slow_to_load(self) -> bool:
        """Waits for the first frame and briefly for its data. Returns whether it still loads."""
        while self._is_busy and not self.reply.number:
            self._progress.clear()
            await self._progress.wait()
        await self.wait_until_idle(_FIRST_FRAME_GRACE_SECONDS)
        return self._is_busy and not self.reply.error

    @property
    def _is_busy(self) -> bool:
        is_active = self._data_ready.is_set() or self._exchange_lock.locked() or self.poller.is_busy
        return is_active and not self.closed

    def redraw(self, sandbox_changed: bool = False) -> None:
        """Renders again, for a view that opens files itself. This also retries a halted view.

        With `sandbox_changed`, the files are in another sandbox, so the guest restarts there.
        """
        self._is_halted, self._churn_count, self._needs_render = False, 0, True
        self._needs_restart |= sandbox_changed
        self._data_ready.set()

    @contextmanager
    def keep_guest_alive(self) -> Iterator[None]:
        """Defers a restart of the guest, which holds the `then` handlers, while effects run."""
        self._keep_alive_count += 1
        try:
            yield
        finally:
            self._keep_alive_count -= 1
            if self._needs_restart:
                self.redraw()

    async def handle_input(self, event: ViewInput) -> GuestReply:
        """Sends `event` to the view. The reply has only the effects that its kind may cause."""
        widget = next(
            (widget for widget in w.walk_widgets(self.reply.root) if widget.id == event.widget),
            None,
        )
        if event.kind not in _EVENT_KINDS.get(type(widget), ()) or getattr(
            widget, "disabled", False
        ):
            return replace(self.reply, effects=[], selection="")
        self._is_halted, self._churn_count = False, 0
        reply = await self._send_message({"do": "input", **asdict(event)})
        is_typing = isinstance(widget, w.Input) and event.kind == "change"
        if event.kind in _EFFECT_EVENT_KINDS and not is_typing:
            return reply
        passive_effects = [effect for effect in reply.effects if isinstance(effect, Note | Refresh)]
        return replace(
            reply, effects=passive_effects if is_typing or event.kind == "cursor" else []
        )

    async def resume(self, ticket: int, result: SourceResult) -> GuestReply:
        """Passes an effect's `result` to the `then` handler that `ticket` identifies."""
        return await self._send_message({"do": "then", "ticket": ticket}, result)

    def show_error(self, error: str) -> None:
        self.reply = replace(self.reply, error=error, loading=False)
        self.on_frame()

    async def close(self) -> None:
        self.closed, self.on_frame = True, lambda: None
        self._progress.set()
        self._render_task.cancel()
        await asyncio.gather(self._render_task, self.poller.close(), return_exceptions=True)
        await self._stop_guest()

    async def _render_on_new_data(self) -> None:
        while True:
            await self._data_ready.wait()
            self._data_ready.clear()
            if not self._is_halted and (self._needs_render or self._get_unsent_results()):
                self._needs_render = False
                await self._send_message({"do": "render"})
            self._progress.set()

    def _get_unsent_results(self) -> dict[str, SourceResult]:
        return {
            key: result
            for key, result in self.poller.latest_results.items()
            if result is not self._sent_results.get(key)
        }

    async def _send_message(
        self, message: dict[str, Any], result: SourceResult | None = None
    ) -> GuestReply:
        """Sends `message` and publishes the resulting frame. A failure halts the view."""
        async with self._exchange_lock:
            try:
                reply = await self._exchange_with_restart(message, result)
            except BaseException as error:
                await self._stop_guest()
                if not isinstance(error, PliantError | OSError):
                    raise
                self._is_halted = True
                self.poller.set_sources([])
                reply = GuestReply(0, error=str(error))
            finally:
                self._progress.set()
            self.reply = replace(reply, root=reply.root or self.reply.root)
            self.on_frame()
            return self.reply

    async def _exchange_with_restart(
        self, message: dict[str, Any], result: SourceResult | None
    ) -> GuestReply:
        if self._needs_restart and not self._keep_alive_count and message["do"] == "render":
            self._needs_restart = False
            await self._stop_guest()
        if self._guest:
            with suppress(GuestExitedError):
                return await self._exchange_once(self._guest, message, result)
            await self._stop_guest()
        self._guest = guest = await GuestProcess.start(self._spawn, self.source, self.view_state)
        if self.closed:
            raise GuestProtocolError("The view was closed.")
        reply = await self._exchange_once(guest, {"do": "render"}, None)
        return (
            await self._exchange_once(guest, message, None) if message["do"] == "input" else reply
        )

    async def _exchange_once(
        self, guest: GuestProcess, message: dict[str, Any], result: SourceResult | None
    ) -> GuestReply:
        # An input event refers to the data that the user saw, so new data waits for the next frame.
        unsent = self._get_unsent_results() if message["do"] == "render" else {}
        reply = await guest.exchange(message, unsent, result)
        if self.closed:
            raise GuestProtocolError("The view was closed.")
        requested_keys = {source.key for source in reply.sources}
        if len(requested_keys) > MAX_SOURCES:
            raise GuestProtocolError(
                f"The view uses {len(requested_keys):,} sources, and the limit is {MAX_SOURCES}."
                " Get the rows with one command, not with one for each row."
            )
        if unsent:
            self._churn_count = (
                self._churn_count + 1 if reply.loading and unsent.keys() - requested_keys else 0
            )
        if self._churn_count > MAX_SOURCE_CHURN_FRAMES:
            raise GuestProtocolError(
                "The view asks for a new source in every frame. A command must stay the same from"
                " frame to frame, so it cannot hold the present time or a counter."
            )
        self._sent_results = {
            key: sent
            for key, sent in (self._sent_results | unsent).items()
            if key in requested_keys
        }
        self.poller.set_sources(reply.sources)
        self.view_state = ViewState(
            self.view_state.state if reply.state is None else reply.state,
            self.view_state.widgets if reply.widgets is None else reply.widgets,
        )
        return reply

    async def _stop_guest(self) -> None:
        guest, self._guest, self._sent_results = self._guest, None, {}
        if guest:
            await guest.stop()
