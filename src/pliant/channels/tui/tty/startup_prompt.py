"""The prompt that accepts input while the rest of Pliant is imported.

It echoes keys from its own thread, and records every input event for the app to replay.
"""

from __future__ import annotations

import os
import select
import signal
from threading import Thread
from unicodedata import combining, east_asian_width

from pliant.channels.tui.tty.edit_buffer import EditBuffer
from pliant.channels.tui.tty.input_parser import InputEvent
from pliant.channels.tui.tty.terminal import QUERY_BACKGROUND, Terminal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

PLACEHOLDER = "Ask for a change or a view"
_DIM, _RESET = "\x1b[2m", "\x1b[0m"


class StartupPrompt:
    """A minimal composer on `terminal`. `prompt` is the message from the command line, if any."""

    def __init__(self, terminal: Terminal, prompt: str = "") -> None:
        self.terminal = terminal
        self.inputs: list[InputEvent] = []
        self.dark_background = True
        self.first_line = prompt  # The first line that was submitted.
        self.first_line_input_count = 0  # How many of `inputs` produced `first_line`.
        self.on_first_line: Callable[[], object] = lambda: None  # Called on the input thread.
        self._buffer = EditBuffer()
        self._stop_pipe = os.pipe()
        self._thread = Thread(target=self._read_inputs, name="prelude", daemon=True)

    def start(self) -> None:
        """Enter full-screen mode, draw the prompt and start the input thread."""
        self.terminal.enter_full_screen()
        self.terminal.write(QUERY_BACKGROUND)
        self._draw()
        self._thread.start()

    def stop(self) -> None:
        """Stop the input thread, and leave the terminal in full-screen mode. Idempotent."""
        if self._thread.is_alive():
            os.write(self._stop_pipe[1], b".")
            self._thread.join()
            for fd in self._stop_pipe:
                os.close(fd)

    def _read_inputs(self) -> None:
        terminal, stop_fd = self.terminal, self._stop_pipe[0]
        while True:
            readable_fds, _, _ = select.select(
                [terminal.input_fd, stop_fd], [], [], terminal.parser.timeout
            )
            if stop_fd in readable_fds:
                return
            try:
                for input_event in (
                    terminal.read_inputs() if readable_fds else terminal.parser.flush()
                ):
                    self._handle_input(input_event)
                self._draw()
            except (EOFError, OSError):
                return

    def _handle_input(self, input_event: InputEvent) -> None:
        buffer = self._buffer
        if input_event.kind == "background":
            self.dark_background = input_event.value == "dark"
        self.inputs.append(input_event)
        if input_event.kind == "paste" or input_event.value in ("ctrl+j", "shift+enter"):
            buffer.insert_text(input_event.value if input_event.kind == "paste" else "\n")
        elif input_event.kind != "key":
            return
        elif input_event.value == "enter":
            if not self.first_line and buffer.text.strip():
                self.first_line_input_count, self.first_line = len(self.inputs), buffer.text
                self.on_first_line()
            buffer.set_text("")
        elif input_event.value == "ctrl+c":
            if not buffer.text:  # The only way to quit if start-up hangs.
                os.kill(os.getpid(), signal.SIGINT)
            buffer.set_text("")
        else:
            buffer.handle_key(input_event.value)

    def _draw(self) -> None:
        """Draw the composer's border where the app will draw it, and the text around the caret."""
        width, height = self.terminal.size
        text, caret, text_width = self._buffer.text, self._buffer.caret, max(width - 7, 0)
        before_caret = _fit_text(text[:caret][::-1], text_width)[::-1]
        remaining_text = (text[caret:] or " ") if text else PLACEHOLDER
        at_caret = _fit_text(remaining_text[0], 2)
        after_caret = _fit_text(remaining_text[1:], text_width - _measure_text(before_caret))
        line = f"{before_caret}\x1b[7m{at_caret}{_RESET}{'' if text else _DIM}{after_caret}"
        rule = "─" * (width - 2)
        rows = {
            height - 3: f"{_DIM}╭{rule}╮",
            height - 2: f"{_DIM}│{_RESET} ❯ {line}{_RESET}\x1b[{width}G{_DIM}│",
            height - 1: f"{_DIM}╰{rule}╯",
        }
        if self.first_line:
            rows[2] = f" ❯ {_fit_text(self.first_line, text_width)}"
        self.terminal.write("".join(f"\x1b[{y};1H\x1b[2K{row}{_RESET}" for y, row in rows.items()))


def _fit_text(text: str, width: int) -> str:
    """Return the prefix of `text` that fits in `width` cells, without control characters."""
    fitted_text = ""
    for character in text[: max(width, 0)]:
        width -= _measure_text(character)
        if width < 0:
            break
        fitted_text += character if character.isprintable() else "↵" if character == "\n" else " "
    return fitted_text


def _measure_text(text: str) -> int:
    return sum(
        2 if east_asian_width(character) in "WF" else not combining(character) for character in text
    )
