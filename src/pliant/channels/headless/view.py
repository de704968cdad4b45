"""`pliant view`: list the views, print one as text, or open it full-screen. No model is needed."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace

from msgspec.structs import replace

from pliant.channels.main_loop import print_error
from pliant.channels.table_pagination import fetch_all_rows
from pliant.channels.text.session_client import open_selected_session
from pliant.formatting.plain_text import render_plain_text
from pliant.protocol import widgets as w
from pliant.protocol.connection import Connection
from pliant.protocol.errors import Invalid
from pliant.protocol.requests.sessions import DeleteSession, OpenSession
from pliant.protocol.requests.views import ListViews, OpenView, SettleView


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("name", nargs="?", default="", metavar="NAME|FILE", help="with none, list the views")
    add("--once", action="store_true", help="print the view as text and exit")


async def run(connection: Connection, options: Namespace) -> int:
    if not options.name:
        if options.once:
            raise Invalid("Give the view to print: pliant view NAME --once")
        views = await connection.request(ListViews())
        rows = [[view.name, view.origin, view.description] for view in views]
        print(render_plain_text(w.table(["name", "origin", "description"], rows)))
        return 0
    # A file path is relative to the shell's directory, which `--cwd` does not change.
    is_path = options.name.lower().endswith(".py") or os.sep in options.name
    is_file = is_path and os.path.isfile(options.name)
    name = os.path.abspath(options.name) if is_file else options.name
    info = await open_selected_session(connection, options)
    try:
        if options.once or not (os.isatty(0) and os.isatty(1)) or os.getenv("TERM") == "dumb":
            return await _print_view(connection, info.id, name)
        from pliant.channels.tui.tty.terminal import Terminal
        from pliant.channels.tui.view_app import run_view_app

        await run_view_app(connection, info, name, Terminal())
        return 0
    finally:
        if not (options.session or options.resume):
            await _delete_session_if_unused(connection, info.id)


async def _delete_session_if_unused(connection: Connection, session_id: str) -> None:
    info = await connection.request(OpenSession(session_id, exact=True))
    if info.turns or info.draft:
        print_error(f"The view talked to the agent. To go on: pliant --session {session_id}")
    else:
        await connection.request(DeleteSession(session_id))


async def _print_view(connection: Connection, session_id: str, name: str) -> int:
    """Print the view `name` as text, with all rows of its tables, and return the exit status."""
    frame = await connection.request(OpenView(session_id, name))
    if frame.loading or not frame.root:
        frame = await connection.request(SettleView(session_id))

    async def expand_tables(widget: w.Widget) -> w.Widget:
        match widget:
            case w.Column() | w.Row():
                return replace(
                    widget, children=[await expand_tables(child) for child in widget.children]
                )
            case w.Tabs() if widget.child:
                return replace(widget, child=await expand_tables(widget.child))
            case w.Table() if (widget.total or 0) > len(widget.rows):
                rows, _ = await fetch_all_rows(connection, session_id, frame.view, widget)
                return replace(widget, rows=rows, offset=0)
        return widget

    if frame.root:
        print(render_plain_text(await expand_tables(frame.root)))
    error = frame.error or "Some sources are still loading." * frame.loading
    for message in filter(None, [*frame.notes, error]):
        print_error(message)
    return 1 if error else 0
