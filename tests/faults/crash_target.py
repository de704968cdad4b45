"""Runs a whole session in a process that kills itself just before one of its system calls.

Usage: crash_target.py WORKSPACE PHASE NUMBER. It prints each acknowledged event and, for each
finished phase, the number of system calls. Between two calls nothing outside the process
changes, so these points cover every state that a kill can leave.
"""

import asyncio
import io
import os
import signal
import socket
import sqlite3
import sys
import threading

import msgspec

from pliant.bootstrap import open_workbench
from pliant.protocol.requests.drafts import Accept, Undo
from pliant.protocol.requests.sessions import NewSession
from pliant.protocol.requests.turns import Compact, Submit

SESSION = "crash-target"
PHASES = ("streaming", "tools", "compaction", "accept", "undo")
IO_TYPES = (sqlite3.Connection, socket.socket, io.IOBase)


class KillTrigger:
    """A profile hook that counts I/O calls, and kills the process at call `kill_at`."""

    def __init__(self, kill_at):
        self.calls, self._kill_at = 0, kill_at

    def __call__(self, frame, event, function):
        if event != "c_call" or "importlib" in frame.f_code.co_filename:
            return
        is_io_call = function.__module__ in ("posix", "fcntl", "io", "_io")
        if isinstance(function.__self__, IO_TYPES) or (
            is_io_call and function.__name__ not in ("fspath", "getpid", "urandom")
        ):
            self.calls += 1
            if self.calls == self._kill_at:
                os.kill(os.getpid(), signal.SIGKILL)


def print_json(value):
    os.write(1, msgspec.json.encode(value) + b"\n")


async def main(workspace, kill_phase, number):
    async with open_workbench(workspace) as workbench:
        await workbench.request(NewSession(SESSION))
        session = workbench.sessions.get(SESSION)
        session.events.listeners.append(lambda event: event.seq and print_json(event))

        async def turn(text):
            await workbench.request(Submit(SESSION, text))
            events = await workbench.subscribe(SESSION, session.state.seq)
            while session.turns.is_running:
                await anext(events)

        steps = (
            lambda: turn("talk"),
            lambda: turn("work"),
            lambda: workbench.request(Compact(SESSION)),
            lambda: workbench.request(Accept(SESSION)),
            lambda: workbench.request(Undo(SESSION)),
        )
        trigger = KillTrigger(0)
        threading.setprofile(lambda *details: trigger(*details))
        sys.setprofile(lambda *details: trigger(*details))
        for phase, step in zip(PHASES, steps, strict=True):
            trigger = KillTrigger(number if phase == kill_phase else 0)
            await step()
            print_json({"type": "phase", "phase": phase, "calls": trigger.calls})
            if phase == kill_phase:  # It made fewer calls than when they were counted.
                os.kill(os.getpid(), signal.SIGKILL)
        sys.setprofile(None)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
