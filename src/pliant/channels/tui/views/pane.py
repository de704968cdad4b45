"""The pane that shows a session's live view, and its key help."""

from __future__ import annotations

from contextlib import suppress

from textual import events
from textual.message import Message
from textual.strip import Strip

from pliant.channels.tui.render.palette import Palette, get_default_palette
from pliant.channels.tui.render.strips import build_strip, sanitize_line
from pliant.channels.tui.views.live_context import LiveRenderContext
from pliant.channels.tui.widgets.components.component import KeyHint, RenderContext
from pliant.channels.tui.widgets.components.panel import Panel
from pliant.channels.tui.widgets.components.viewport import ComponentViewport
from pliant.protocol import widgets as w
from pliant.protocol.connection import Connection
from pliant.protocol.errors import Denied, PliantError
from pliant.protocol.events import ViewFrame
from pliant.protocol.items import generate_id
from pliant.protocol.requests.views import WatchView

VIEW_KEYS = [
    ("Tab, Shift+Tab", "Next widget, previous widget"),
    ("Enter, Space", "Press, toggle, choose, or open the row"),
    ("Up, Down, k, j", "Move by a row, or to the neighbouring control"),
    ("PgUp, PgDn, Home, End, g, G", "Move by a page, or to either end"),
    ("Left, Right, h, l", "Scroll a table's columns"),
    ("[, ]", "Previous tab, next tab"),
    ("/", "Search a table, or find in text"),
    ("n, N", "Next match, previous match"),
    ("s, S", "Sort by the next column, reverse the order"),
    ("1 to 9", "Run one of the row's actions"),
    ("i", "Show the whole row"),
    ("y, Y", "Copy the row or the text, copy the whole table"),
    ("Esc", "Clear the search, or put an error away"),
    ("z, <, >", "Zoom the pane, move its edge left or right"),
    ("x", "Close the view"),
    ("?", "Show these keys"),
]


_MAX_CACHED_VIEWS = 8  # A revisited session's view keeps its scroll position and focus.


class ViewPane(Panel):
    """Shows the frames of a live view, and tells the core while the view is visible."""

    KEY_HELP = VIEW_KEYS
    corner_buttons = [KeyHint("z", "□"), KeyHint("x", "×")]

    class Leave(Message):
        """Posted when the focus moves past the last control."""

    class Zoom(Message):
        """Posted when the user toggles the pane's zoom."""

    class Close(Message):
        """Posted when the user closes the view."""

    class Resize(Message):
        """Posted to widen (`step` 1) or narrow (-1) the pane. A drag sets `width` instead."""

        def __init__(self, step: int, width: int | None = None) -> None:
            super().__init__()
            self.step, self.width = step, width

    def __init__(self, connection: Connection) -> None:
        super().__init__(RenderContext(get_default_palette()))
        self._connection, self._watcher_id = connection, generate_id()
        self._viewports: dict[tuple[str, str], ComponentViewport] = {}
        self._session_id = self._title = self._watched_session_id = ""
        self._frame: ViewFrame | None = None
        self._is_shown = False
        self.activity = ""  # Shown beside the title.

    def show_frame(self, session_id: str, frame: ViewFrame | None, title: str = "") -> None:
        """Show `frame` of the session's view, or a loading message if `frame` is None."""
        key = (session_id, frame.view if frame else "")
        viewport = self._viewports.pop(key, None) or ComponentViewport(
            LiveRenderContext(self._connection, *key, self.spawn_task, self._on_reply)
        )
        self._viewports = dict(
            [*list(self._viewports.items())[-_MAX_CACHED_VIEWS:], (key, viewport)]
        )
        if viewport is not self.viewport:
            self.viewport, self._frame, self.error_text = viewport, None, ""
        self._session_id, self._title = session_id, title
        assert isinstance(viewport.context, LiveRenderContext)
        self._on_reply(viewport.context, frame or ViewFrame("", loading=True))
        self._update_watch()

    def _on_reply(self, context: LiveRenderContext, reply: ViewFrame | PliantError) -> None:
        if context is not self.viewport.context or context.is_fetching_rows:
            return
        frame = self._frame
        if isinstance(reply, PliantError):
            self.flash_message(str(reply), "dim" if isinstance(reply, Denied) else "error")
        elif not frame or reply.number >= frame.number:  # A reply can overtake an event.
            if not frame or reply.error != frame.error:
                self.error_text = reply.error
            frame = self._frame = reply
        if frame:
            placeholder = w.Text("Loading…" if frame.loading else "", "dim")
            self.viewport.set_root(context.reconciler.reconcile(frame.root or placeholder))
            self.notes = frame.notes
        self.flush_and_redraw()

    def _update_watch(self) -> None:
        target_session_id = self._session_id if self._is_shown else ""
        if target_session_id != self._watched_session_id:
            self.spawn_task(self._send_watch_requests(self._watched_session_id, target_session_id))
            self._watched_session_id = target_session_id

    async def _send_watch_requests(self, previous_id: str, current_id: str) -> None:
        for session_id, visible in ((previous_id, False), (current_id, True)):
            with suppress(PliantError):  # A closed session polls nothing anyway.
                if session_id:
                    await self._connection.request(WatchView(session_id, self._watcher_id, visible))

    def on_show(self) -> None:
        self._is_shown = True
        self._update_watch()

    def on_hide(self) -> None:
        self._is_shown = False
        self._update_watch()

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.x == 0:
            self.start_drag(lambda x, _: self.post_message(self.Resize(0, self.size.width - x)))

    @property
    def is_typing(self) -> bool:
        component = self.viewport.context.popup or self.viewport.context.focused_component
        return self.has_focus and component is not None and component.editor is not None

    def move_to_line_edge(self, end: bool) -> bool:
        """Move the caret to the start or `end` of its line, and return whether it moved."""
        component = self.viewport.context.popup or self.viewport.context.focused_component
        moved = bool(component and component.editor and component.editor.move_to_line_edge(end))
        self.redraw()
        return moved

    def render_heading(self, palette: Palette) -> Strip:
        frame = self._frame or ViewFrame("")
        states = [
            ("error", palette.error, frame.error),
            ("sees the draft", palette.warn, frame.sees_draft),
            ("loading…", palette.dim, frame.loading),
            (f"{sanitize_line(self.activity)}…", palette.info, self.activity),
        ]
        title = f" {sanitize_line(self._title) or 'View'} "
        return build_strip(
            (title, palette.heading if self.has_focus else palette.bold),
            *((f"· {text} ", style) for text, style, is_active in states if is_active),
        )

    def get_hints(self) -> list[KeyHint]:
        if self.is_typing:
            return [*super().get_hints(), KeyHint("tab", "next")]
        return [
            *super().get_hints(),
            *[KeyHint("]", "next tab")] * bool(self.viewport.tab_components),
            KeyHint("?", "keys"),
        ]

    def handle_panel_key(self, key: str) -> bool:
        messages = {"z": self.Zoom, "x": self.Close}
        if key in ("tab", "shift+tab"):
            if not self.viewport.step_focus(1 if key == "tab" else -1, wrap=True):
                self.post_message(self.Leave())
        elif key in messages:
            self.post_message(messages[key]())
        elif key in ("<", ">"):
            self.post_message(self.Resize(1 if key == "<" else -1))
        else:
            return super().handle_panel_key(key)
        return True
