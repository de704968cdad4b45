"""Mounts the view that a session shows, and passes input and frames between it and the user."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from pliant.core.permissions.checker import PermissionChecker
from pliant.core.session_context.asks import AskBroker
from pliant.core.session_context.context import SessionContext
from pliant.core.session_context.interfaces import SessionDirectory, TurnControl
from pliant.core.views.discovery import MAX_SOURCE_BYTES, read_view
from pliant.core.views.effects import EffectExecutor
from pliant.core.views.file_watcher import watch_view_file
from pliant.core.views.model_feedback import ViewFeedback
from pliant.core.views.permissions import ViewPermissions
from pliant.core.views.resolver import resolve_view
from pliant.core.views.save_store import StoredViewState, get_memory_key, get_stored_view_state
from pliant.core.views.saves import SaveManager
from pliant.core.views.source_fetcher import SourceFetcher
from pliant.protocol import events as e
from pliant.protocol.errors import Invalid, NotFound, PliantError
from pliant.protocol.items import generate_id
from pliant.protocol.requests.turns import Submit
from pliant.protocol.requests.views import ViewInput
from pliant.protocol.state import SessionState
from pliant.protocol.text import format_first_line, replace_surrogates
from pliant.protocol.widgets import Column, Text, Widget
from pliant.views.do_command_parser import resolve_input_event
from pliant.views.ipc import Effect, ViewState
from pliant.views.live_view import LiveView
from pliant.views.source_command import MAX_SECONDS

if TYPE_CHECKING:
    from pliant.api.files import Files
    from pliant.core.drafts.command_router import CommandRouter
    from pliant.core.shell.user_command import UserCommandRunner


SOURCE_TIMEOUT_SECONDS = (
    20.0  # After waiting this long for its sources, a view is mounted as it is.
)
_STORE_DELAY_SECONDS = 5.0  # The view's state is stored this long after an input event.


class ViewManager:
    """Owns the session's live view. Implements `api.views.Views`."""

    def __init__(
        self,
        context: SessionContext,
        *,
        permissions: PermissionChecker,
        asks: AskBroker,
        turns: TurnControl,
        command_router: CommandRouter,
        files: Files,
        sessions: SessionDirectory,
        get_user_commands: Callable[[], UserCommandRunner],
        submit: Callable[[Submit], Awaitable[object]],
    ) -> None:
        """`submit` sends the prompts that the view's `ask` effects produce."""
        self._context, self._submit = context, submit
        self._permissions = ViewPermissions(context, permissions)
        self._create_fetcher = partial(
            SourceFetcher, context, self._permissions, command_router, files
        )
        self._effects = EffectExecutor(context, self._permissions, get_user_commands)
        self.saves = SaveManager(context, asks, turns, sessions, self.store_state)
        self._live_view: LiveView | None = None
        self._view_id, self._origin = "", ""  # Of the live view.
        self._frame = e.ViewFrame("")
        self._watchers: set[str] = set()
        self._is_visible = asyncio.Event()
        self._file_error, self._shows_draft = "", _is_draft_visible(context.state)
        self._mount_lock = asyncio.Lock()
        self._file_watch_task: asyncio.Task[None] | None = None
        self._store_timer: asyncio.TimerHandle | None = None
        self._feedback = ViewFeedback(context, turns, self._create_fetcher)
        context.workspace.secrets.search_workspace()
        context.events.listeners.append(self._on_event)
        self._lifetime_task = context.spawn(self._close_on_session_end())

    async def mount(
        self, source: str, title: str = "", *, keep_state: bool = False, item: str = ""
    ) -> str:
        self._feedback.count_attempt()
        current_view = self._context.state.view if keep_state else None
        view_state = self._get_view_state(current_view.view) if current_view else ViewState()
        title = format_first_line(title, 80) or (current_view.title if current_view else "View")
        mounted = e.ViewMounted(
            current_view.view if current_view else generate_id(), title, replace_surrogates(source)
        )
        live_view = await self._replace_view(mounted, StoredViewState("model", view_state), item)
        self._stop_file_watch()
        self._feedback.on_mounted_by_model()
        return await self._feedback.build_report(live_view, tests_controls=True)

    async def open(self, name: str) -> e.ViewFrame:
        """Opens `name`: an earlier view of this session, a save, a named view or a file."""
        mounted, stored_state, path, digests = resolve_view(
            self._context, name, self._get_view_state
        )
        self._permissions.add_approved_digests(digests)
        live_view = await self._replace_view(mounted, stored_state, may_show_early=True)
        if live_view is not self._live_view:
            return self._frame  # The user closed it, or opened another, while it loaded.
        self._stop_file_watch()
        if path and stored_state.origin != "built-in":
            self._start_file_watch(path, mounted)
        self._feedback.on_opened_by_user()
        return self._frame

    async def close(self) -> None:
        self._stop_file_watch()
        async with self._mount_lock:
            await self._stop_view()
            if self._context.state.view:
                self._context.commit(e.ViewClosed())

    async def resume(self) -> None:
        """Restarts the view of a reopened session once it has a responder."""
        events, subscribers_changed = self._context.events, asyncio.Event()
        events.on_subscribers_changed.append(subscribers_changed.set)
        while not events.has_responder:
            await subscribers_changed.wait()
            subscribers_changed.clear()
        events.on_subscribers_changed.remove(subscribers_changed.set)
        await self._restart_view()

    async def restore(self, saved_state: SessionState) -> None:
        """Replaces the current view with that of a save, including its state."""
        await self.close()
        if mounted := saved_state.view:
            self._store_view_state(mounted.view, get_stored_view_state(saved_state, mounted.view))
            self._context.commit(e.ViewMounted(mounted.view, mounted.title, mounted.source))
            self._context.spawn(self.resume())

    def set_visibility(self, watcher: str, visible: bool) -> None:
        """Records whether the front end `watcher` shows the view. Polling pauses if none does."""
        (self._watchers.add if visible else self._watchers.discard)(watcher)
        (self._is_visible.set if self._watchers else self._is_visible.clear)()
        if self._live_view:
            self._live_view.poller.set_visible(bool(self._watchers))
        elif visible and self._context.state.view:
            self._context.spawn(self._restart_view())

    async def handle_input(self, event: ViewInput) -> e.ViewFrame:
        """Sends `event` to the view and returns the new frame. Effects run in the background."""
        if not (live_view := self._live_view) or event.view != self._view_id:
            raise NotFound("That view is no longer shown.")
        if effects := await self._send_input(live_view, event):
            self._context.spawn(self._run_effects(live_view, effects))
        return self._frame

    async def run_do_command(self, words: str) -> tuple[Widget, str]:
        live_view, prompt = await self._get_current_view(refreshes_sources=not words.strip()), ""
        if words.strip():
            event = resolve_input_event(live_view.reply.root, words)
            prompt = await self._effects.execute_effects(
                live_view, await self._send_input(live_view, event)
            )
        await live_view.wait_until_idle(SOURCE_TIMEOUT_SECONDS)
        frame = self._frame
        warnings = [Text(text, "warn") for text in (*frame.notes, frame.error) if text]
        return Column([frame.root or Text(""), *warnings]), prompt

    async def wait_for_frame(self) -> e.ViewFrame:
        """Returns the view's frame once its sources have loaded, or have timed out."""
        if not self._context.state.view:
            raise NotFound("No view is open. /view opens one.")
        await self._restart_view()
        if live_view := self._live_view:
            await live_view.wait_until_idle(SOURCE_TIMEOUT_SECONDS)
            if live_view.reply.loading or not live_view.reply.root:
                await live_view.wait_until_idle(MAX_SECONDS)
        return self._frame

    async def describe(self) -> str:
        return await self._feedback.build_report(
            await self._get_current_view(refreshes_sources=True), tests_controls=False
        )

    def before_turn(self, is_from_user: bool) -> None:
        """Stores the view's state and, before a user's message, adds notes about the view."""
        self.store_state()
        if is_from_user and self._live_view:
            self._feedback.add_turn_notes(self._live_view)

    def store_state(self) -> None:
        """Writes the live view's state to the session's memory."""
        if self._store_timer:
            self._store_timer.cancel()
            self._store_timer = None
        if self._live_view:
            self._store_view_state(
                self._view_id, StoredViewState(self._origin, self._live_view.view_state)
            )

    def _store_view_state(self, view_id: str, stored_state: StoredViewState) -> None:
        if stored_state != get_stored_view_state(self._context.state, view_id):
            self._context.remember(get_memory_key(view_id), msgspec.to_builtins(stored_state))

    def _get_view_state(self, view_id: str) -> ViewState:
        if self._live_view and view_id == self._view_id:
            return self._live_view.view_state
        return get_stored_view_state(self._context.state, view_id).memory

    async def _create_live_view(
        self, source: str, stored_state: StoredViewState, fetcher: SourceFetcher
    ) -> LiveView:
        if len(source) > MAX_SOURCE_BYTES:
            raise Invalid("A view's code is at most 1 MiB. Get its data from sources.")
        if stored_state.origin != "built-in":
            await self._permissions.authorize_code(source, fetcher.item)
        self._context.workspace.secrets.read_files(source)
        return LiveView(source, stored_state.memory, fetcher.spawn_program, fetcher)

    async def _replace_view(
        self,
        mounted: e.ViewMounted,
        stored_state: StoredViewState,
        item: str = "",
        *,
        may_show_early: bool = False,
    ) -> LiveView:
        """Starts a view, which replaces the old one once it has rendered data without an error.

        With `may_show_early` and no old view, a view with slow sources is shown while they load.
        """
        fetcher = self._create_fetcher(item)
        live_view = await self._create_live_view(mounted.source, stored_state, fetcher)
        try:
            if (
                may_show_early
                and not self._context.state.view
                and await live_view.is_slow_to_load()
            ):
                await self._activate_view(live_view, mounted, stored_state)
            await live_view.wait_until_idle(SOURCE_TIMEOUT_SECONDS)
            if not live_view.closed and (fetcher.no_approver_error or live_view.reply.error):
                error = self._context.mask(
                    "\n".join([live_view.reply.error, *live_view.reply.notes])
                )
                if self._live_view is live_view:
                    await self.close()
                raise fetcher.no_approver_error or PliantError(error)
            await self._activate_view(live_view, mounted, stored_state)
        finally:
            if self._live_view is not live_view:
                await live_view.close()
        return live_view

    async def _activate_view(
        self, live_view: LiveView, mounted: e.ViewMounted, stored_state: StoredViewState
    ) -> None:
        async with self._mount_lock:
            if self._lifetime_task.cancelling() or self._lifetime_task.done():
                raise NotFound("The session was closed.")
            if live_view.closed or live_view is (old_view := self._live_view):
                return
            self.store_state()
            self._context.commit(e.ViewMounted(mounted.view, mounted.title, mounted.source))
            self._set_live_view(live_view, mounted.view, stored_state.origin)
        try:
            self.store_state()
        finally:
            if old_view:
                await old_view.close()

    async def _restart_view(self) -> None:
        """Starts the mounted view if it is not running."""
        async with self._mount_lock:
            if (current_view := self._context.state.view) and not self._live_view:
                stored_state = get_stored_view_state(self._context.state, current_view.view)
                try:
                    live_view = await self._create_live_view(
                        current_view.source, stored_state, self._create_fetcher()
                    )
                    self._set_live_view(live_view, current_view.view, stored_state.origin)
                except PliantError as error:
                    self._publish_frame(e.ViewFrame(current_view.view, error=str(error)))

    async def _get_current_view(self, refreshes_sources: bool) -> LiveView:
        """Returns the live view once it has been redrawn and is idle."""
        await self._restart_view()
        if not (live_view := self._live_view):
            raise NotFound("No view is open. /view opens one.")
        if refreshes_sources:
            live_view.poller.refresh()
        live_view.redraw()
        await live_view.wait_until_idle(SOURCE_TIMEOUT_SECONDS)
        return live_view

    def _set_live_view(self, live_view: LiveView, view_id: str, origin: str) -> None:
        self._live_view, self._view_id, self._origin = live_view, view_id, origin
        self._file_error = ""
        self._frame = e.ViewFrame("", number=self._frame.number)
        live_view.on_frame = lambda: self._on_frame(live_view)
        live_view.poller.set_visible(bool(self._watchers))
        self._on_frame(live_view)

    async def _stop_view(self) -> None:
        with suppress(PliantError):  # A full disk must not leave the program running.
            self.store_state()
        live_view, self._live_view = self._live_view, None
        if live_view:
            await live_view.close()

    def _on_frame(self, live_view: LiveView) -> None:
        reply, shows_draft = live_view.reply, self._shows_draft
        error = self._file_error or reply.error
        self._publish_frame(
            e.ViewFrame(self._view_id, reply.root, error, reply.notes, reply.loading, shows_draft)
        )
        if reply.error and self._origin == "model":
            self._feedback.request_repair(live_view)

    def _publish_frame(self, frame: e.ViewFrame) -> None:
        """Masks `frame`, and publishes it if it differs from the previous one."""
        frame.session, frame.number = self._context.id, self._frame.number
        if (frame := self._context.workspace.secrets.mask_struct(frame)) != self._frame:
            frame.number += 1
            self._frame = frame
            self._context.publish(frame)

    async def _send_input(self, live_view: LiveView, event: ViewInput) -> list[Effect]:
        reply = await live_view.handle_input(event)
        self._feedback.selection = reply.selection or self._feedback.selection
        if not self._store_timer and event.kind not in ("window", "cursor"):
            self._store_timer = asyncio.get_running_loop().call_later(
                _STORE_DELAY_SECONDS, self.store_state
            )
        return reply.effects

    async def _run_effects(self, live_view: LiveView, effects: list[Effect]) -> None:
        if prompt := await self._effects.execute_effects(live_view, effects):
            await self._submit(Submit(self._context.id, prompt, "queue", literal=True))

    def _on_event(self, event: e.Event) -> None:
        files_changed = isinstance(event, e.DraftChanged | e.DraftUpdated | e.FilesWritten)
        if files_changed or isinstance(event, e.TurnFinished | e.Configured):
            showed_draft = self._shows_draft
            self._shows_draft = _is_draft_visible(self._context.state)
            if live_view := self._live_view:
                # An overlay's old mount still shows the files that the turn has replaced.
                has_turn_ended = isinstance(event, e.TurnFinished)
                live_view.poller.invalidate_local_sources()
                live_view.redraw(
                    sandbox_changed=showed_draft != self._shows_draft
                    or (has_turn_ended and self._shows_draft)
                )

    def _start_file_watch(self, path: Path, mounted: e.ViewMounted) -> None:
        async def remount(source: str) -> None:
            stored_state = StoredViewState(self._origin, self._get_view_state(mounted.view))
            await self._replace_view(replace(mounted, source=source), stored_state)

        def set_file_error(error: str) -> None:
            if self._live_view and error != self._file_error:
                self._file_error = error
                self._on_frame(self._live_view)

        read_source = partial(read_view, self._context.workspace, path)
        coroutine = watch_view_file(
            mounted.source, read_source, remount, set_file_error, self._is_visible
        )
        self._file_watch_task = self._context.spawn(coroutine)

    def _stop_file_watch(self) -> None:
        if self._file_watch_task:
            self._file_watch_task.cancel()

    async def _close_on_session_end(self) -> None:
        """Stops the view when cancelled.

        A task ends before the sandboxes close; a callback would not.
        """
        try:
            await asyncio.Future()
        finally:
            await self._stop_view()


def _is_draft_visible(state: SessionState) -> bool:
    return bool(state.draft) and state.setup.mode == "read-only"
