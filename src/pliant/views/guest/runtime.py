"""The state and errors that the view API shares with the program that runs the view."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

FILENAME = "<view>"


class ViewError(Exception):
    """A mistake in the view's code. The message says how to fix it."""


class Runtime:
    """The running view's source, and the messages that it has produced."""

    def __init__(self) -> None:
        self.lines: list[str] = []  # The view's source.
        self.in_handler = False  # Whether a handler runs, rather than `view()`.
        self.notes: dict[str, None] = {}  # For the user, about this frame.
        self.hints: dict[str, None] = {}  # For the model: mistakes that were tolerated.

    def get_source_line(self, number: int) -> str:
        return self.lines[number - 1].strip() if 0 < number <= len(self.lines) else ""

    def get_calling_line(self) -> str:
        """Returns the text of the view's running line, which survives edits unlike its number."""
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code.co_filename != FILENAME:
            frame = frame.f_back
        return self.get_source_line(frame.f_lineno) if frame else ""

    def format_error(self, error: BaseException) -> str:
        """Returns `error` in one line, followed by the view's own lines of the traceback."""
        line_numbers, message = [], str(error)
        trace = error.__traceback__
        while trace:
            if trace.tb_frame.f_code.co_filename == FILENAME:
                line_numbers.append(trace.tb_lineno)
            trace = trace.tb_next
        if isinstance(error, SyntaxError) and error.filename == FILENAME:
            line_numbers, message = [error.lineno or 0], error.msg
        elif isinstance(error, MemoryError):
            message = "the view needs more memory than a view may have. Keep less data."
        elif isinstance(error, SystemExit):
            message = "a view cannot exit. Return a widget from view()."
        elif isinstance(error, OSError) and _is_sandbox_denial(error):
            message += (
                ". A view runs in a read-only sandbox with no network: change things with run()"
                " in a handler, and fetch with sh(command, network=True)."
            )
        name = "" if isinstance(error, ViewError | CpuTimeoutError) else f"{type(error).__name__}: "
        locations = [
            f"  line {number}: {self.get_source_line(number)[:200]}" for number in line_numbers[-5:]
        ]
        return "\n".join([name + message[:1000], *dict.fromkeys(locations)])


class CpuTimeoutError(BaseException):
    """The view exceeded its CPU time. A view's `except Exception` must not catch this."""


def _is_sandbox_denial(error: Any) -> bool:
    import errno

    cause = getattr(error, "reason", error)  # urllib wraps the socket's error.
    denial_codes = (errno.EROFS, errno.EACCES, errno.EPERM, errno.ENETUNREACH, errno.ECONNREFUSED)
    return type(cause).__name__ == "gaierror" or getattr(cause, "errno", None) in denial_codes


runtime = Runtime()
