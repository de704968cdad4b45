"""Notifies an attached terminal of turns that start in a browser."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator

from pliant.protocol.connection import Connection
from pliant.protocol.errors import PliantError
from pliant.protocol.requests.serving import AwaitPageEdit, ListPageEdits, PageEdit
from pliant.protocol.text import format_first_line


def format_browser_turn_notice(edit: PageEdit) -> str:
    return f'A page asked "{format_first_line(edit.prompt, 60)}". /use {edit.session_id} shows it.'


async def watch_browser_turns(connection: Connection) -> AsyncIterator[PageEdit]:
    """Yield the running browser turn, if any, and then each new one. The iterator never ends."""
    last_timestamp = 0
    for edit in await connection.request(ListPageEdits(limit=1)):
        last_timestamp = edit.timestamp
        if edit.status == "running":
            yield edit
    while True:
        try:
            edit = await connection.request(AwaitPageEdit(last_timestamp))
        except PliantError:  # The server is unreachable. The session's subscription reports that.
            await asyncio.sleep(1)
        else:
            last_timestamp = edit.timestamp
            yield edit
