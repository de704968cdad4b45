"""Runs the file tools' computations in a worker thread that stops when its task is cancelled."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
_cancel_event: ContextVar[threading.Event | None] = ContextVar("cancel_event", default=None)


async def run_cancellable(function: Callable[[], T]) -> T:
    """Returns the result of `function`, which must write no file.

    A cancellation takes effect at once, and the thread ends at its next `check_cancelled`.
    """
    event = threading.Event()

    def run_function() -> T:
        _cancel_event.set(event)
        return function()

    try:
        return await asyncio.to_thread(run_function)
    finally:
        event.set()


def check_cancelled() -> None:
    """Raises `CancelledError` in a `run_cancellable` thread whose task was cancelled."""
    if (event := _cancel_event.get()) and event.is_set():
        raise asyncio.CancelledError
