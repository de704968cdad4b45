"""The host's handle of the guest process, which runs a view's code."""

from __future__ import annotations

import asyncio
import marshal
import os
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cache
from importlib.machinery import SourceFileLoader
from typing import Any, TypeAlias

import msgspec

from pliant.sandbox.interfaces import Process
from pliant.views import guest
from pliant.views.ipc import (
    MAX_REPLY_BYTES,
    GuestProtocolError,
    GuestReply,
    SourceResult,
    ViewState,
    decode_reply,
)

Spawn: TypeAlias = Callable[[Sequence[str]], Awaitable[Process]]

CPU_SECONDS = 5.0  # For one frame. The guest enforces it, so it can report the line.
WALL_SECONDS = 15.0  # For one frame. The host kills a guest that takes longer.
_BYTES_PER_EXTRA_SECOND = 1 << 20  # Both limits grow with the data, which must be parsed.
_MAX_EXTRA_SECONDS = 55
MEMORY_BYTES = 2 << 30
_CHUNK_BYTES = 1 << 18

_BOOTSTRAP_CODE = """\
import marshal, os, sys
pipe = os.fdopen(os.dup(0), "rb")
for name, code in marshal.loads(pipe.read(int.from_bytes(pipe.read(4)))):
    module = sys.modules[name] = type(sys)(name)
    exec(code, vars(module))
module.serve(pipe)"""


class GuestExitedError(GuestProtocolError):
    """The guest exited. This also happens when a draft starts or ends and replaces its sandbox."""


@cache
def _marshal_guest_modules() -> bytes:
    modules = []
    for short_name in guest.MODULES:
        name, file = f"{guest.__name__}.{short_name}", f"{guest.__path__[0]}/{short_name}.py"
        modules.append((name, SourceFileLoader(name, file).get_code(name)))
    return marshal.dumps(modules)


class GuestProcess:
    """Exchanges length-prefixed JSON messages with one guest process."""

    def __init__(self, process: Process) -> None:
        assert process.stdin
        self._process, self._pipe = process, process.stdin
        self._number = self._extra_seconds = 0

    @classmethod
    async def start(cls, spawn: Spawn, source: str, view_state: ViewState) -> GuestProcess:
        """Starts a guest through `spawn`, for the view `source` with its saved `view_state`."""
        python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
        guest_process = cls(
            await spawn([python, "-I", "-S", "-B", "-X", "utf8", "-c", _BOOTSTRAP_CODE])
        )
        limits = {"bytes": MEMORY_BYTES, "reply": MAX_REPLY_BYTES}
        guest_process._write_frame(_marshal_guest_modules())
        guest_process._write_frame(
            msgspec.json.encode({"source": source, "memory": view_state, **limits})
        )
        return guest_process

    async def exchange(
        self,
        message: dict[str, Any],
        source_results: Mapping[str, SourceResult],
        effect_result: SourceResult | None = None,
    ) -> GuestReply:
        """Sends `source_results`, then `message` with `effect_result`, and returns the reply.

        After an error or a cancellation, the only valid call is `stop`.
        """
        self._number += 1
        data_seconds = (
            sum(len(source_result.data) for source_result in source_results.values())
            // _BYTES_PER_EXTRA_SECOND
        )
        self._extra_seconds = min(max(self._extra_seconds, data_seconds), _MAX_EXTRA_SECONDS)
        timeout = WALL_SECONDS + 2 * self._extra_seconds
        message = message | {"number": self._number, "seconds": CPU_SECONDS + self._extra_seconds}
        try:
            async with asyncio.timeout(timeout):
                for key, result in source_results.items():
                    await self._send_message({"do": "deliver", "key": key}, result)
                await self._send_message(message, effect_result)
                size = int.from_bytes(await self._process.stdout.readexactly(4))
                if size > MAX_REPLY_BYTES:
                    raise GuestProtocolError("The view wrote to Pliant's pipe, so it was stopped.")
                reply = decode_reply(await self._process.stdout.readexactly(size))
        except TimeoutError:
            raise GuestProtocolError(
                f"The view was stopped: it did not answer in {timeout:g} seconds. It must not"
                " sleep or wait; leave slow work to sh(), and repeat it with every=."
            ) from None
        except (EOFError, ConnectionError):
            raise GuestExitedError(
                "The view's program ended. It exited, crashed or ran out of memory."
            ) from None
        if reply.number != self._number:
            raise GuestProtocolError(
                "The view sent a frame that answers nothing, so it was stopped."
            )
        return reply

    async def stop(self) -> None:
        await self._process.stop()

    def _write_frame(self, body: bytes) -> None:
        self._pipe.write(len(body).to_bytes(4) + body)

    async def _send_message(self, message: dict[str, Any], result: SourceResult | None) -> None:
        if self._pipe.is_closing():
            raise ConnectionResetError
        data = memoryview(result.data if result else b"")
        if result:
            message = message | {"size": len(data), "code": result.code, "error": result.error}
        self._write_frame(msgspec.json.encode(message))
        for start in range(0, len(data), _CHUNK_BYTES):
            self._pipe.write(data[start : start + _CHUNK_BYTES])
            await self._pipe.drain()
