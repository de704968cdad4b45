"""A JSON-RPC client for one `codex app-server` process, with one JSON object per line."""

from __future__ import annotations

import asyncio
import os
import re
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, Self, TypeAlias

import msgspec
from msgspec import Struct

from pliant.protocol.errors import PliantError
from pliant.protocol.text import escape_control_characters, format_first_line
from pliant.protocol.version import VERSION
from pliant.providers.errors import RetryableError

Json: TypeAlias = dict[str, Any]

MAX_LINE_BYTES = 256 << 20  # Codex echoes each image that it is sent.
REQUEST_TIMEOUT_SECONDS = 60.0
_EXIT_TIMEOUT_SECONDS = 5  # Codex gives each MCP server 2 seconds to exit.
_STDERR_TAIL_BYTES = 4000
_METHOD_NOT_FOUND = -32601


class RpcMessage(Struct):
    """A request, reply or notification. A reply has no `method`, and a notification has no `id`.

    Each side numbers its own requests.
    """

    id: int | str | None = None
    method: str = ""
    params: Json | None = None
    result: Any = None
    error: Json | None = None


class ProcessExitedError(RetryableError):
    """The Codex process exited, or was killed because it did not respond."""


class RpcError(PliantError):
    """Codex answered a request with an error. `detail` is Codex's own message."""

    def __init__(self, method: str, detail: str) -> None:
        super().__init__(f"Codex refused {method}: {detail}")
        self.detail = detail


_decode_message = msgspec.json.Decoder(RpcMessage).decode


class AppServer:
    """The connection to a `codex app-server` process, which routes messages to thread queues."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        self._request_ids = count(1)
        self._pending_replies: dict[int | str | None, asyncio.Future[RpcMessage | None]] = {}
        self.thread_queues: dict[
            str, asyncio.Queue[RpcMessage | None]
        ] = {}  # By thread id. None in a queue means that the process exited.
        self._stderr_tail = b""
        self._reader_task = asyncio.create_task(self._read_messages())

    @classmethod
    async def start(cls, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> Self:
        """Spawn `argv`, and complete the initialization handshake."""
        server = cls(await spawn_process(argv, cwd, env))
        try:
            await server.request(
                "initialize",
                clientInfo={"name": "pliant", "version": VERSION},
                capabilities={"experimentalApi": True},
            )
        except BaseException:
            await server.close()
            raise
        server._send_message({"method": "initialized"})
        return server

    @property
    def is_running(self) -> bool:
        return not self._reader_task.done()

    def create_exit_error(self) -> ProcessExitedError:
        return ProcessExitedError(
            f"Codex stopped ({extract_error_message(self._stderr_tail, self._process.returncode)})"
        )

    async def request(
        self, method: str, timeout: float | None = REQUEST_TIMEOUT_SECONDS, /, **params: Any
    ) -> Any:
        """Send a request and return its result.

        Kill Codex if it does not reply in `timeout` seconds.
        """
        if not self.is_running:
            raise self.create_exit_error()
        request_id = self.send_request(method, **params)
        future = self._pending_replies[request_id] = asyncio.get_running_loop().create_future()
        try:
            reply = await asyncio.wait_for(future, timeout)
        except TimeoutError:
            self._kill_process()
            raise ProcessExitedError(
                f"Codex did not answer {method} within {timeout:g} s"
            ) from None
        finally:
            del self._pending_replies[request_id]
        if reply is None:
            raise self.create_exit_error()
        if reply.error is not None:
            raise RpcError(method, escape_control_characters(str(reply.error.get("message"))))
        return reply.result

    def send_request(self, method: str, /, **params: Any) -> int:
        """Send a request without waiting for its reply, and return its id."""
        request_id = next(self._request_ids)
        self._send_message({"id": request_id, "method": method, "params": params})
        return request_id

    def send_result(self, request: RpcMessage, **result: Any) -> None:
        self._send_message({"id": request.id, "result": result})

    def reject_request(self, request: RpcMessage) -> None:
        """Answer `request` with an error, which Codex treats as a denial. Ignore a notification."""
        if request.id is not None:
            error = {"code": _METHOD_NOT_FOUND, "message": f"Pliant does not take {request.method}"}
            self._send_message({"id": request.id, "error": error})

    def _send_message(self, message: Json) -> None:
        if (stdin := self._process.stdin) and not stdin.is_closing():
            stdin.write(msgspec.json.encode(message) + b"\n")

    async def _read_messages(self) -> None:
        """Dispatch messages until stdout closes, then kill the process and wake all waiters."""
        assert self._process.stdout
        stderr_task = asyncio.create_task(self._read_stderr())
        with suppress(ValueError):  # A line longer than `MAX_LINE_BYTES`.
            async for line in self._process.stdout:
                # A wrapper script may print lines that are not JSON.
                with suppress(msgspec.DecodeError):
                    self._dispatch_message(_decode_message(line))
        await asyncio.wait([stderr_task], timeout=_EXIT_TIMEOUT_SECONDS)
        self._kill_process()
        stderr_task.cancel()
        await self._process.wait()
        for future in self._pending_replies.values():
            if not future.done():
                future.set_result(None)
        for queue in self.thread_queues.values():
            queue.put_nowait(None)

    async def _read_stderr(self) -> None:
        assert self._process.stderr
        while data := await self._process.stderr.read(65536):
            self._stderr_tail = (self._stderr_tail + data)[-_STDERR_TAIL_BYTES:]

    def _dispatch_message(self, message: RpcMessage) -> None:
        if not message.method:
            if (future := self._pending_replies.get(message.id)) and not future.done():
                future.set_result(message)
        elif queue := self.thread_queues.get((message.params or {}).get("threadId", "")):
            queue.put_nowait(message)
        else:
            self.reject_request(message)

    def _kill_process(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    async def close(self) -> None:
        """Close stdin, so that Codex stops its MCP servers and exits. Kill it after a timeout."""
        assert self._process.stdin
        self._process.stdin.close()
        await asyncio.wait([self._reader_task], timeout=_EXIT_TIMEOUT_SECONDS)
        if self.is_running:
            self._kill_process()
        await self._reader_task


async def spawn_process(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str]
) -> asyncio.subprocess.Process:
    """Spawn `argv` in a new process session, so that Ctrl+C in the terminal reaches only Pliant."""
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec(
        *argv,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        cwd=cwd,
        env=env,
        limit=MAX_LINE_BYTES,
        start_new_session=True,
    )


def extract_error_message(stderr: bytes, status: int | None) -> str:
    """Return the error message in Codex's `stderr`, or else describe the exit `status`."""
    text = stderr.decode(errors="replace")
    if match := re.search(r"^error:? (.*)", text, re.IGNORECASE | re.MULTILINE | re.DOTALL):
        return format_first_line(escape_control_characters(" ".join(match[1].split())), 300)
    return f"signal {-status}" if status and status < 0 else f"exit status {status}"
