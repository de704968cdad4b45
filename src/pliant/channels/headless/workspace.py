"""`pliant workspace`: lists workspaces whose directory no longer exists, and adopts one."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from pliant.formatting.plain_text import render_plain_text
from pliant.formatting.sessions import format_local_time
from pliant.protocol.connection import Connection
from pliant.protocol.errors import Invalid
from pliant.protocol.requests.workspaces import AdoptWorkspace, ListDetachedWorkspaces
from pliant.protocol.text import escape_control_characters, format_count
from pliant.protocol.widgets import table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", default="list", choices=("list", "adopt"))
    parser.add_argument("name", nargs="?", metavar="ID|PATH", help="for adopt: its id or last path")


async def run(connection: Connection, options: Namespace) -> int:
    if options.action == "adopt":
        if not options.name:
            raise Invalid("Give the workspace: pliant workspace adopt ID")
        adopted = await connection.request(AdoptWorkspace(options.name))
        print(
            f"Adopted {escape_control_characters(adopted.path)},"
            f" with {format_count(adopted.session_count, 'session')}."
            " Restart any Pliant that runs here."
        )
        return 0
    rows = [
        [
            entry.id,
            format_local_time(entry.updated),
            str(entry.session_count),
            str(entry.draft_count),
            entry.path,
        ]
        for entry in await connection.request(ListDetachedWorkspaces())
    ]
    columns = ["id", "updated", "sessions", "drafts", "last path"]
    print(render_plain_text(table(columns, rows, "No workspace is detached.")))
    return 0
