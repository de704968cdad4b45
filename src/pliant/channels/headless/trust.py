"""`pliant trust`: lists the project's code and settings, and trusts their current contents."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from pliant.formatting.plain_text import render_plain_text
from pliant.protocol.connection import Connection
from pliant.protocol.requests.extensions import RevokeTrust, SurveyProject, TrustProject
from pliant.protocol.text import format_count


def add_arguments(parser: ArgumentParser) -> None:
    exclusive_group = parser.add_mutually_exclusive_group()
    exclusive_group.add_argument("--list", action="store_true", help="only list the files")
    exclusive_group.add_argument(
        "--revoke", action="store_true", help="trust none of them any longer"
    )


async def run(connection: Connection, options: Namespace) -> int:
    if options.revoke:
        await connection.request(RevokeTrust())
        print("Nothing in this project is trusted now.")
        return 0
    files = await connection.request(SurveyProject())
    print(render_plain_text(files.listing))
    if files.pending and not options.list:
        await connection.request(TrustProject(files.token))
        print(
            f"Trusted {format_count(files.pending, 'file')}."
            " In a Pliant that runs already, /reload."
        )
    return 0
