"""Ends the process after a signal if the event loop is blocked and cannot shut down normally.

A write to a pipe with no reader blocks the loop, and so can an extension. A forced exit loses no
more than `kill -9` does: stored events remain, and the next start recovers the turn.
"""

from __future__ import annotations

import asyncio
import os
import signal
from collections.abc import Callable, Iterable
from types import FrameType

STALL_TIMEOUT = 2.0  # Seconds.
_HEARTBEAT_INTERVAL = 0.2


def install_watchdog(signals: Iterable[signal.Signals], before_exit: Callable[[], None]) -> None:
    """Call `before_exit` and exit if the loop stalls for `STALL_TIMEOUT` after one of `signals`.

    Call this after `add_signal_handler`, whose callbacks still run through the wakeup fd.
    """
    loop = asyncio.get_running_loop()
    received_signals: list[int] = []

    def restart_timer() -> None:
        signal.setitimer(signal.ITIMER_REAL, STALL_TIMEOUT)
        loop.call_later(_HEARTBEAT_INTERVAL, restart_timer)

    def exit_now(_signal_number: int, _frame: FrameType | None) -> None:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(1)  # `before_exit` may block too.
        try:
            before_exit()
        finally:
            os._exit(128 + received_signals[0])

    def start_timer(signal_number: int, _frame: FrameType | None) -> None:
        received_signals.append(signal_number)
        if len(received_signals) == 1:
            signal.signal(signal.SIGALRM, exit_now)
            signal.setitimer(signal.ITIMER_REAL, STALL_TIMEOUT)
            loop.call_soon_threadsafe(restart_timer)

    for signal_number in signals:
        signal.signal(signal_number, start_timer)
