"""Polls a view's file and remounts the view when the file changes."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

from pliant.protocol.errors import PliantError, describe_error
from pliant.views.poller import MIN_POLL_INTERVAL


async def watch_view_file(
    source: str,
    read_source: Callable[[], str],
    mount: Callable[[str], Awaitable[object]],
    report_error: Callable[[str], None],
    is_visible: asyncio.Event,
) -> None:
    """Calls `mount` each time that `read_source` returns a new text. Runs until cancelled.

    `source` is the text that is mounted now. Polling pauses while `is_visible` is clear. After each
    poll, `report_error` gets the reason why the file cannot be shown, or "" if it can.
    """
    mount_error = ""
    while await is_visible.wait():
        await asyncio.sleep(MIN_POLL_INTERVAL)
        try:
            new_source = read_source()
        except (PliantError, OSError) as error:
            report_error(describe_error(error))
            continue
        if new_source != source:
            source, mount_error = new_source, ""
            try:
                await mount(source)
            except PliantError as error:
                mount_error = str(error)
        report_error(mount_error)
