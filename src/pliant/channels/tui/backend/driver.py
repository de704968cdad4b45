"""A Textual driver for `tty.Terminal`. It has no threads, so a key is drawn when it is read."""

from __future__ import annotations

import asyncio
import re
import signal
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from textual import events
from textual.app import App, ScreenStackError
from textual.driver import Driver
from textual.errors import NoWidget

from pliant.channels.tui.render.segments import measure_text
from pliant.channels.tui.tty.input_parser import InputEvent
from pliant.channels.tui.tty.terminal import Terminal

_MOUSE_EVENT_TYPES: dict[str, type[events.MouseEvent]] = {
    "down": events.MouseDown,
    "up": events.MouseUp,
    "drag": events.MouseMove,
    "wheel_up": events.MouseScrollUp,
    "wheel_down": events.MouseScrollDown,
}
_CLICK_TIMEOUT_SECONDS = 0.5  # A click may remove its widget, which then never replies.
_EMOJI_MODIFIER = re.compile("[\u200d\ufe0f\U0001f3fb-\U0001f3ff]")
_AMBIGUOUS_WIDTH = re.compile(f"[^\0-\x7f](?:\u200d[^\0-\x7f]|{_EMOJI_MODIFIER.pattern})+")


def _fix_emoji_width(emoji: re.Match[str]) -> str:
    """Position the cursor explicitly after a compound `emoji`, whose width varies by terminal."""
    width = measure_text(emoji[0])
    return f"\x1b7{' ' * width}\x1b8{emoji[0]}\x1b8\x1b[{width}C" if width else ""


class TerminalDriver(Driver):
    """Posts mouse events to `app`, and passes all other input directly to `on_input`."""

    def __init__(
        self, app: App[Any], terminal: Terminal, on_input: Callable[[InputEvent], None]
    ) -> None:
        super().__init__(app, size=terminal.size)
        self._terminal, self._on_input = terminal, on_input
        self._output_buffer: list[str] = []
        self._flush_timer: asyncio.TimerHandle | None = None
        self._input_queue: deque[InputEvent] = deque()
        self._click_task: asyncio.Task[None] | None = None

    def write(self, data: str) -> None:
        if not self._output_buffer:
            self._loop.call_soon(self.flush)
        self._output_buffer.append(data)

    def flush(self) -> None:
        text, self._output_buffer = "".join(self._output_buffer), []
        self._terminal.write(
            _AMBIGUOUS_WIDTH.sub(_fix_emoji_width, text) if _EMOJI_MODIFIER.search(text) else text
        )

    def start_application_mode(self) -> None:
        self._terminal.enter_full_screen()
        self._loop.add_signal_handler(signal.SIGWINCH, self.post_resize)
        self.post_resize()

    def enable_input(self) -> None:
        self._loop.add_reader(self._terminal.input_fd, self._read_inputs)
        self._enqueue_inputs([])

    def disable_input(self) -> None:
        self._loop.remove_reader(self._terminal.input_fd)
        self._input_queue.clear()
        if self._flush_timer:
            self._flush_timer.cancel()

    def stop_application_mode(self) -> None:
        self.disable_input()
        self._loop.remove_signal_handler(signal.SIGWINCH)
        self._terminal.leave_full_screen()

    def post_resize(self) -> None:
        self._app.post_message(events.Resize.from_dimensions(self._terminal.size, None))

    def _read_inputs(self) -> None:
        try:
            self._enqueue_inputs(self._terminal.read_inputs())
        except EOFError:
            self.disable_input()
            self._app.exit()

    def _enqueue_inputs(self, inputs: list[InputEvent]) -> None:
        """Dispatch `inputs`, and restart the timer that flushes an incomplete escape sequence."""
        parser = self._terminal.parser
        if self._flush_timer:
            self._flush_timer.cancel()
        if timeout := parser.timeout:
            self._flush_timer = self._loop.call_later(
                timeout, lambda: self._enqueue_inputs(parser.flush())
            )
        self._input_queue += inputs
        self._dispatch_inputs()

    def _dispatch_inputs(self) -> None:
        while self._input_queue and not self._click_task:
            input_event = self._input_queue.popleft()
            if input_event.kind != "mouse":
                self._on_input(input_event)
                continue
            button = int(not input_event.value.startswith("wheel"))
            event = _MOUSE_EVENT_TYPES[input_event.value](
                None, input_event.x, input_event.y, 0, 0, button, False, False, False
            )
            self._app.post_message(event)
            if input_event.value in ("down", "up"):
                self._click_task = asyncio.create_task(
                    self._wait_for_click(input_event.x, input_event.y)
                )

    async def _wait_for_click(self, x: int, y: int) -> None:
        """Hold back later input until the click at (`x`, `y`) has passed Textual's queues."""
        with suppress(TimeoutError, NoWidget, ScreenStackError):
            async with asyncio.timeout(_CLICK_TIMEOUT_SECONDS):
                widget = self._app.mouse_captured or self._app.screen.get_widget_at(x, y)[0]
                # The app is drained again for the messages that the widget posts to it.
                for receiver in (self._app, widget, self._app):
                    queue_drained = asyncio.Event()
                    if receiver.call_later(queue_drained.set):
                        await queue_drained.wait()
        self._click_task = None
        self._dispatch_inputs()
