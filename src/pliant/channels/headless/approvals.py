"""`pliant approvals`: list and revoke standing approvals."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from pliant.formatting.approvals import manage_approvals
from pliant.formatting.plain_text import render_plain_text
from pliant.protocol.connection import Connection


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="revoke ID|all", help="with none, list them")


async def run(connection: Connection, options: Namespace) -> int:
    print(
        render_plain_text(
            await manage_approvals(connection.request, options.words, options.session)
        )
    )
    return 0
