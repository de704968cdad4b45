"""Displays an `AskDialog` over a screen that has no chat pane."""

from __future__ import annotations

from collections.abc import Callable

from textual import events
from textual.app import ComposeResult
from textual.screen import ModalScreen

from pliant.channels.tui.ask_dialog import INPUT_GUARD_SECONDS, AskDialog
from pliant.channels.tui.backend.canvas import Canvas
from pliant.channels.tui.render.palette import Palette, get_palette
from pliant.channels.tui.render.segments import Row
from pliant.protocol.asks import Answer


class AskScreen(ModalScreen[Answer]):
    """A modal screen with `dialog` at its bottom."""

    DEFAULT_CSS = "AskScreen { align-vertical: bottom; }"

    def __init__(self, dialog: AskDialog) -> None:
        super().__init__()
        self.dialog, self._canvas = dialog, _DialogCanvas(dialog, self.redraw)

    def compose(self) -> ComposeResult:
        yield self._canvas

    def on_resize(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        width, height = self.app.size
        self._canvas.styles.height = len(self.dialog.draw(width, height, get_palette(self.app)))
        self._canvas.redraw()
        if not self.dialog.is_ready:
            self.set_timer(INPUT_GUARD_SECONDS, self.redraw)


class _DialogCanvas(Canvas):
    """Draws `dialog` and passes mouse events to it."""

    def __init__(self, dialog: AskDialog, on_change: Callable[[], None]) -> None:
        super().__init__()
        self._dialog, self._on_change = dialog, on_change

    def draw(self, width: int, height: int, palette: Palette) -> list[Row]:
        return self._dialog.draw(width, self.app.size.height, palette)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._dialog.handle_click(event.y)
        self._on_change()

    def on_mouse_scroll_down(self) -> None:
        self._dialog.scroll_by(3)
        self._on_change()

    def on_mouse_scroll_up(self) -> None:
        self._dialog.scroll_by(-3)
        self._on_change()
