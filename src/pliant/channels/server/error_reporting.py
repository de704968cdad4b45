"""Logs the server's unexpected exceptions."""

from __future__ import annotations

from traceback import format_exception

from pliant.protocol.connection import Connection
from pliant.protocol.errors import PliantError, describe_error
from pliant.protocol.requests.bench import LogFault


async def report_error(connection: Connection, error: Exception) -> str:
    """Return the message to display for `error`, and log its traceback if it is unexpected."""
    if isinstance(error, PliantError | OSError):
        return describe_error(error)
    return await connection.request(
        LogFault(describe_error(error), "".join(format_exception(error)))
    )
