"""Runs the command of a source, within limits on time, output and memory."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence

from pliant.views.guest_process import Spawn
from pliant.views.ipc import File, SourceResult, format_command_line

MAX_OUTPUT_BYTES = 128 << 20
MAX_SECONDS = 120.0
_MAX_STDERR_BYTES = 4000
_ULIMIT_PREFIX = (
    "ulimit -d 4194304 -f 1048576 2>/dev/null; "  # In KiB: 4 GiB of memory, 1 GiB a file.
)
# For these commands, status 1 is a result: nothing matched, or the files differ.
_STATUS_ONE_IS_SUCCESS = re.compile(r"\b([efp]?grep|rg|diff)\b")


class _OutputLimitError(Exception):
    """A command wrote more than `MAX_OUTPUT_BYTES`."""


def build_read_command(file: File, path: str) -> list[str]:
    """Returns the command that reads `path`. It is a command so that the sandbox checks access."""
    return ["tail", "-n", str(file.tail), "--", path] if file.tail else ["cat", "--", path]


async def run_source_command(spawn: Spawn, command: str | Sequence[str]) -> SourceResult:
    """Runs `command` through `spawn`, and returns its output, status and error."""
    script = (
        [_ULIMIT_PREFIX + command]
        if isinstance(command, str)
        else [_ULIMIT_PREFIX + 'exec "$@"', "sh"]
    )
    process = await spawn(["bash", "-c", *script, *([] if isinstance(command, str) else command)])
    assert process.stderr
    output: list[bytes] = []
    stderr_chunks: list[bytes] = []
    try:
        async with asyncio.timeout(MAX_SECONDS), asyncio.TaskGroup() as group:
            group.create_task(_read_stream(process.stdout, output, MAX_OUTPUT_BYTES))
            group.create_task(_read_stream(process.stderr, stderr_chunks, _MAX_STDERR_BYTES))
            code = await process.wait()
            await process.stop()  # A leftover child process would hold the pipes open.
    except TimeoutError:
        advice = "A source must end: repeat it with every=, or follow a log with file(tail=)."
        return SourceResult(
            b"".join(output), None, f"Stopped after {MAX_SECONDS:g} seconds. {advice}"
        )
    except ExceptionGroup:
        return SourceResult(b"", None, "Stopped after 128 MiB of output, the limit for a source.")
    finally:
        await process.stop()
    stderr = b"".join(stderr_chunks)[:_MAX_STDERR_BYTES].decode(errors="replace").strip()
    return SourceResult(b"".join(output), code, format_command_error(command, code, stderr))


def format_command_error(command: str | Sequence[str], code: int, stderr: str) -> str | None:
    """Returns the error message for the exit status `code`, or None if the command succeeded."""
    line = format_command_line(command if isinstance(command, str) else list(command))
    if code == 0 or (code == 1 and not stderr and _STATUS_ONE_IS_SUCCESS.search(line)):
        return None
    return re.sub(r"^(bash|sh): line 1: (exec: )?", "", stderr) or f"exit status {code}"


async def _read_stream(
    stream: asyncio.StreamReader, chunks: list[bytes], retained_bytes: int
) -> None:
    size = 0
    while chunk := await stream.read(1 << 20):
        if size < retained_bytes:
            chunks.append(chunk)
        if (size := size + len(chunk)) > MAX_OUTPUT_BYTES:
            raise _OutputLimitError
