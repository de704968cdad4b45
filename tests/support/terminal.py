"""The terminal driver of all tests: a pseudo-terminal whose screen is emulated by pyte.

`VirtualTerminal` sends input and holds the screen. `BlockingTerminal` adds the methods that wait,
and `AsyncTerminal` adds the same methods as coroutines, for tests that run the TUI or a server in
their own event loop.
"""

import asyncio
import base64
import fcntl
import os
import re
import select
import signal
import subprocess
import termios
import threading
import time
from contextlib import asynccontextmanager, suppress

import pyte

from pliant.channels.tui.tty.terminal import Terminal
from tests.support import PLIANT

UP, DOWN, RIGHT, LEFT = "\x1b[A", "\x1b[B", "\x1b[C", "\x1b[D"
HOME, END, PAGE_UP, PAGE_DOWN = "\x1b[H", "\x1b[F", "\x1b[5~", "\x1b[6~"
ENTER, TAB, BACK_TAB, BACKSPACE, ESCAPE = "\r", "\t", "\x1b[Z", "\x7f", "\x1b[27u"
_KEY_SEQUENCES = {
    "enter": ENTER,
    "tab": TAB,
    "escape": ESCAPE,
    "backspace": BACKSPACE,
    "up": UP,
    "down": DOWN,
    "left": LEFT,
    "pageup": PAGE_UP,
    "pagedown": PAGE_DOWN,
    "f5": "\x1b[15~",
    "alt+enter": "\x1b\r",
    "alt+up": "\x1b[1;3A",
    "shift+enter": "\x1b[13;2u",
    "shift+up": "\x1b[1;2A",
    "shift+down": "\x1b[1;2B",
    "ctrl+home": "\x1b[1;5H",
    "ctrl+end": "\x1b[1;5F",
    **{f"ctrl+{chr(96 + code)}": chr(code) for code in range(1, 27)},
}
_TERMINAL_VARIABLES = {"TERM": "xterm-256color", "COLORTERM": "truecolor", "NO_COLOR": None}
_KEYBOARD_MODE_SEQUENCE = re.compile(rb"\x1b\[[<>][\d;]*[mu]")  # pyte would print part of it.
_READ_SIZE = 1 << 16
_FRAME_GAP_SECONDS = 0.002  # Output with shorter pauses is one frame, and is displayed whole.
_TIMEOUT_SECONDS = 30


class VirtualTerminal:
    """A pseudo-terminal of `size` (columns, lines).

    A thread reads the output, so the program never blocks on a write. The screen changes only in
    `update_screen`, so an assertion sees the frame that the preceding wait saw.
    """

    def __init__(self, size=(80, 24), light_background=False):
        self._master_fd, self.slave_fd = os.openpty()
        termios.tcsetwinsize(self.slave_fd, size[::-1])
        self.initial_attributes = termios.tcgetattr(self.slave_fd)
        self.emulator = pyte.Screen(*size)
        self.process = None
        self.lines = []
        self.output = b""
        self.arrival_times = []  # `time.perf_counter()` at each read of the output.
        self._stream = pyte.ByteStream(self.emulator)
        self._background_channel = b"ffff" if light_background else b"0000"
        self._pending_output = b""
        self._read_lock = threading.Lock()
        self._stop_pipe = os.pipe()
        self._reader = threading.Thread(target=self._read_until_closed, daemon=True)
        self._reader.start()

    def start_pliant(self, *arguments, cwd, env=None):
        """Run the installed `pliant` on this terminal. A value of None in `env` unsets it."""
        env = os.environ | _TERMINAL_VARIABLES | (env or {})
        self.process = subprocess.Popen(
            [PLIANT, *arguments],
            cwd=cwd,
            env={name: value for name, value in env.items() if value is not None},
            stdin=self.slave_fd,
            stdout=self.slave_fd,
            stderr=self.slave_fd,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def close(self):
        os.write(self._stop_pipe[1], b".")
        self._reader.join()
        for fd in (self._master_fd, self.slave_fd, *self._stop_pipe):
            os.close(fd)

    def resize(self, columns, lines):
        self.emulator.resize(lines, columns)
        termios.tcsetwinsize(self.slave_fd, (lines, columns))
        if not self.process:  # The kernel signals only processes that the terminal controls.
            signal.raise_signal(signal.SIGWINCH)

    def type_text(self, text):
        data = text.encode()
        while data:
            data = data[os.write(self._master_fd, data[:1024]) :]

    def drag_mouse(self, start, end):
        """Press the left button at the cell `start`, and release it at the cell `end`."""
        motion = _encode_mouse_event(32, *end) if start != end else ""
        self.type_text(_encode_mouse_event(0, *start) + motion + _encode_mouse_event(0, *end, "m"))

    @property
    def text(self):
        return "\n".join(self.lines)

    @property
    def clipboard(self):
        """The text that the program last copied with OSC 52, or None."""
        payloads = re.findall(rb"\x1b]52;c;([^\a]*)\a", self.output)
        return base64.b64decode(payloads[-1]).decode() if payloads else None

    def update_screen(self):
        """Apply all output so far to `emulator`, `lines` and `output`."""
        with self._read_lock:
            self._read_frame()
            data, self._pending_output = self._pending_output, b""
        self.output += data
        self._stream.feed(_KEYBOARD_MODE_SEQUENCE.sub(b"", data))
        if self.emulator.dirty:
            self.emulator.dirty.clear()
            cells, columns = self.emulator.buffer, range(self.emulator.columns)
            rows = range(self.emulator.lines)
            self.lines = ["".join(cells[y][x].data for x in columns) for y in rows]

    def _read_until_closed(self):
        stop_fd = self._stop_pipe[0]
        while stop_fd not in select.select([self._master_fd, stop_fd], [], [])[0]:
            with self._read_lock:
                self._read_frame()

    def _read_frame(self):
        """Read the available output, and answer a query for the background color in it."""
        data, timeout = b"", 0
        while len(data) < _READ_SIZE and select.select([self._master_fd], [], [], timeout)[0]:
            data += os.read(self._master_fd, _READ_SIZE)
            self.arrival_times.append(time.perf_counter())
            timeout = _FRAME_GAP_SECONDS
        if b"\x1b]11;?" in data:
            color = b"/".join([self._background_channel] * 3)
            os.write(self._master_fd, b"\x1b]11;rgb:%s\a" % color)
        self._pending_output += data

    def _poll(self, condition, timeout):
        """Yield once for each time that `condition` is false. Fail after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        self.update_screen()
        while not condition():
            assert time.monotonic() < deadline, (
                f"condition not met within timeout={timeout}s:\n{self.text}"
            )
            yield
            self.update_screen()

    def _displays(self, texts, without):
        screen_text = self.text
        excluded_texts = [without] if isinstance(without, str) else without
        return all(text in screen_text for text in texts) and not any(
            text in screen_text for text in excluded_texts
        )

    def _get_position(self, text):
        return next((line.index(text), y) for y, line in enumerate(self.lines) if text in line)


class BlockingTerminal(VirtualTerminal):
    """Drives a `pliant` process from a synchronous test."""

    def press_keys(self, *keys):
        """Send `keys` in one write. Each is a name such as `ctrl+a`, or literal input."""
        self.type_text("".join(_KEY_SEQUENCES.get(key, key) for key in keys))

    def submit_line(self, line):
        self.type_text(line)
        self.press_keys("enter")

    def wait_until(self, condition, timeout=_TIMEOUT_SECONDS):
        for _ in self._poll(condition, timeout):
            time.sleep(0.01)

    def wait_for_text(self, *texts, without=()):
        """Wait until the screen has all of `texts` and none of `without` (a string or a list)."""
        self.wait_until(lambda: self._displays(texts, without))

    def wait_for_exit(self):
        """Wait until the process has exited, and return its exit status."""
        self.wait_until(lambda: self.process.poll() is not None)
        self.update_screen()
        return self.process.returncode

    def find_text(self, text):
        """Wait for `text`, and return the cell (x, y) of its first occurrence."""
        self.wait_for_text(text)
        return self._get_position(text)

    def click(self, text):
        position = self.find_text(text)
        self.drag_mouse(position, position)


class AsyncTerminal(VirtualTerminal):
    """Drives the TUI without blocking the event loop. See `BlockingTerminal` for the methods."""

    app_task = None

    @classmethod
    @asynccontextmanager
    async def run_in_process(cls, run_app, width, height):
        """Run the coroutine `run_app(terminal)` as `app_task` for the length of the block."""
        self = cls((width, height))
        self.app_task = asyncio.create_task(run_app(Terminal(self.slave_fd, self.slave_fd)))
        try:
            yield self
        finally:
            self.app_task.cancel()
            try:
                with suppress(asyncio.CancelledError):
                    await self.app_task
            finally:
                self.close()

    @classmethod
    @asynccontextmanager
    async def run_pliant(cls, cwd, *arguments):
        """Run the installed `pliant` for the length of the block."""
        self = cls((120, 60))
        self.start_pliant(*arguments, cwd=cwd)
        try:
            yield self
        finally:
            self.process.terminate()
            await self.wait_for_exit()
            self.close()

    async def press_keys(self, *keys):
        """Send each of `keys` separately, and let the event loop run after each."""
        for key in keys:
            self.type_text(_KEY_SEQUENCES.get(key, key))
            await asyncio.sleep(0.002)

    async def wait_until(self, condition, timeout=_TIMEOUT_SECONDS):
        for _ in self._poll(condition, timeout):
            if self.app_task and self.app_task.done():
                self.update_screen()
                assert condition(), f"the app exited before the condition was met:\n{self.text}"
            await asyncio.sleep(0.005)

    async def wait_for_text(self, *texts, without=()):
        await self.wait_until(lambda: self._displays(texts, without))

    async def wait_for_exit(self):
        await self.wait_until(lambda: self.process.poll() is not None)
        return self.process.returncode

    async def type_and_wait(self, text, expected_text):
        self.type_text(text)
        await self.wait_for_text(expected_text)

    async def find_text(self, text):
        await self.wait_for_text(text)
        return self._get_position(text)

    async def click(self, target):
        """Click `target`, which is a text on the screen or a cell (x, y)."""
        position = await self.find_text(target) if isinstance(target, str) else target
        self.drag_mouse(position, position)

    async def scroll_wheel(self, text, notch_count):
        """Turn the wheel over `text`. A positive `notch_count` scrolls down."""
        x, y = await self.find_text(text)
        for _ in range(abs(notch_count)):
            self.type_text(_encode_mouse_event(64 + (notch_count > 0), x, y))

    async def approve(self, title):
        """Wait until the dialog with `title` accepts input, and click its first option."""
        await self.wait_for_text(title, "enter confirm")
        await self.click("1. ")


def _encode_mouse_event(button, x, y, action="M"):
    return f"\x1b[<{button};{x + 1};{y + 1}{action}"
