"""The guest's message loop. A message is length-prefixed JSON; a delivery's bytes follow it."""

from __future__ import annotations

import gc
import json
import math
import os
import resource
import signal
import sys
from contextlib import suppress
from typing import Any, BinaryIO

from pliant.views.guest.runtime import CpuTimeoutError
from pliant.views.guest.sources import Delivery
from pliant.views.guest.view_runner import Program

_TICK_SECONDS = 0.1  # Of CPU time.
_MAX_FILE_BYTES = 64 << 20  # In the private temporary directory, the only writable one.


class Watchdog:
    """Interrupts a view that exceeds its CPU time. The host kills one that continues anyway.

    The timer also runs between frames, where it ends a guest with a thread that is still spinning.
    """

    def __init__(self, memory_limit: int) -> None:
        self._memory_limit = memory_limit
        self.reset_budget(math.inf)
        with suppress(ValueError):  # macOS rejects this limit, so each tick checks it as well.
            resource.setrlimit(resource.RLIMIT_AS, (memory_limit, memory_limit))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(ValueError):  # The user's own limit may be lower.
            resource.setrlimit(resource.RLIMIT_FSIZE, (_MAX_FILE_BYTES, _MAX_FILE_BYTES))
        signal.signal(signal.SIGPROF, self._check_limits)
        signal.setitimer(signal.ITIMER_PROF, _TICK_SECONDS, _TICK_SECONDS)

    def reset_budget(self, seconds: float) -> None:
        self._budget_seconds, self._spent_seconds = seconds, 0.0

    def _check_limits(self, *_: object) -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        if sys.platform == "darwin" and peak > self._memory_limit:
            os._exit(1)
        self._spent_seconds += _TICK_SECONDS
        if self._spent_seconds > self._budget_seconds:
            self._spent_seconds = 0
            raise CpuTimeoutError(
                f"The view was stopped after {self._budget_seconds:g} seconds."
                " Is there an endless loop? Leave slow work to sh(), and repeat it with every=."
            )


def _detach_stdout() -> BinaryIO:
    """Returns the pipe to the host, and points the view's standard streams at /dev/null."""
    pipe = os.fdopen(os.dup(1), "wb")
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null_descriptor, descriptor)
    return pipe


def _read_message(pipe: BinaryIO) -> Any:
    size = int.from_bytes(pipe.read(4))
    return json.loads(pipe.read(size)) if size else None


def _read_delivery(message: dict[str, Any], pipe: BinaryIO) -> Delivery:
    data = pipe.read(message["size"])
    return Delivery(data.decode("utf-8-sig", errors="replace"), message["code"], message["error"])


def _encode_reply(reply: dict[str, Any], limit: int) -> bytes:
    body = json.dumps(reply, ensure_ascii=False, check_circular=False).encode(errors="replace")
    if len(body) <= limit:
        return body
    error = f"A frame and its state are at most {limit >> 20} MiB. Put long lists in a Table."
    return json.dumps({"number": reply["number"], "error": error}).encode()


def serve(incoming: BinaryIO) -> None:
    """Answers the host's messages until `incoming` closes."""
    outgoing = _detach_stdout()
    start_message = _read_message(incoming)
    watchdog = Watchdog(start_message["bytes"])
    program = Program(start_message["source"], start_message["memory"])
    gc.set_threshold(200_000, 50, 10)  # Rows have no cycles, and scanning them all is slow.
    while message := _read_message(incoming):
        watchdog.reset_budget(message.get("seconds", math.inf))
        if message["do"] == "deliver":
            program.deliver(message["key"], _read_delivery(message, incoming))
            continue
        if message["do"] == "input":
            reply = program.handle_input(message)
        elif message["do"] == "then":
            reply = program.resume(message["ticket"], _read_delivery(message, incoming))
        else:
            reply = program.render()
        body = _encode_reply(reply | {"number": message["number"]}, start_message["reply"])
        outgoing.write(len(body).to_bytes(4) + body)
        outgoing.flush()
