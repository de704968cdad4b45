"""The base class of Pliant's Textual apps, which overrides private members of `App`."""

from __future__ import annotations

import asyncio
import os
import signal
import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from textual.app import App

from pliant.channels.tui.backend.driver import TerminalDriver
from pliant.channels.tui.tty.input_parser import InputEvent
from pliant.channels.tui.tty.terminal import Terminal
from pliant.protocol.errors import PliantError, describe_error
from pliant.protocol.requests.bench import BenchInfo


class TerminalApp(App[None], inherit_bindings=False):
    """A Textual app that runs on `terminal`, and writes a crash log if it fails."""

    ENABLE_COMMAND_PALETTE = ALLOW_SELECT = False

    def __init__(self, terminal: Terminal, workbench_info: BenchInfo) -> None:
        super().__init__()
        self._disable_notifications = self._disable_tooltips = True  # They would overlap a canvas.
        self._sync_available = True  # Terminals without synchronized output ignore it.
        self.terminal, self.workbench_info = terminal, workbench_info
        self._crash_error: Exception | None = None

    @property
    @abstractmethod
    def session_id(self) -> str:
        """The session to resume after a crash."""

    @property
    def is_exiting(self) -> bool:
        return self._exit

    @abstractmethod
    def handle_input(self, input_event: InputEvent) -> None:
        """Handle any input except mouse events, which go to the widget under the pointer."""

    async def run_until_exit(self) -> None:
        """Run the app and restore the terminal. Raises `PliantError` if the app crashed."""
        try:
            await self.run_async()
        finally:
            self.terminal.leave_full_screen()
        if isinstance(self._crash_error, PliantError):
            raise self._crash_error
        if self._crash_error:
            # When attached, `logs` is a directory on the server.
            log_directory = "" if self.workbench_info.attachment else self.workbench_info.logs
            raise PliantError(log_crash(self._crash_error, log_directory, self.session_id))
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError  # Textual swallows it.

    @contextmanager
    def enter_app_context(self) -> Iterator[None]:
        """Run code that Textual did not call, and pass its exceptions to `handle_error`."""
        try:
            with self._context():
                yield
        except Exception as error:
            self.handle_error(error)

    def handle_error(self, error: Exception) -> None:
        """Exit the app, and report `error` as a crash."""
        self._handle_exception(error)

    def force_redraw(self) -> None:
        self.driver.post_resize()
        self.screen.refresh(layout=True)

    @contextmanager
    def suspend_terminal(self) -> Iterator[None]:
        """Give the terminal, and with it Ctrl+C, to another program for the length of the block."""
        self.driver.disable_input()
        self.terminal.leave_full_screen()
        previous_handler = signal.signal(signal.SIGINT, lambda *_: None)
        previous_wakeup_fd = signal.set_wakeup_fd(-1)
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous_wakeup_fd)
            signal.signal(signal.SIGINT, previous_handler)
            if self.is_running:
                self.terminal.enter_full_screen()
                self.driver.enable_input()
                self.force_redraw()

    def suspend_process(self) -> None:
        """Stop the process group as Ctrl+Z does. Returns after the shell's `fg`."""
        with self.suspend_terminal():
            os.kill(0, signal.SIGTSTP)

    def _build_driver(self, *_: object, **__: object) -> TerminalDriver:
        # Textual has just installed an eager task factory, which the core's tasks must not use.
        asyncio.get_running_loop().set_task_factory(None)
        self.driver = TerminalDriver(self, self.terminal, self.dispatch_input)
        return self.driver

    def dispatch_input(self, input_event: InputEvent) -> None:
        """Call `handle_input` in the app's context."""
        with self.enter_app_context():
            self.handle_input(input_event)

    def _handle_exception(self, error: Exception) -> None:
        # Textual wraps a worker's exception in `WorkerFailed`.
        self._crash_error = self._crash_error or getattr(error, "error", error)
        self.exit()


def log_crash(error: BaseException, log_directory: str, session_id: str) -> str:
    """Write the traceback of `error` to a file, and return the message for the user.

    The traceback has no values of variables, so it has no secrets.
    """
    import traceback
    from tempfile import gettempdir

    file = Path(
        log_directory or gettempdir(), time.strftime(f"crash-%Y%m%d-%H%M%S-{os.getpid()}.log")
    )
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(traceback.format_exception(error)), "utf-8", "replace")
        log_note = f"The details are in {file}."
    except OSError as write_error:
        log_note = f"No log could be written ({describe_error(write_error)})."
    resume_note = f"`pliant --session {session_id}` goes on."
    return f"The screen failed: {describe_error(error)}. {log_note} {resume_note}"
