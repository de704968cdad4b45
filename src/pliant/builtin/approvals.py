"""The `/approvals` command."""

from __future__ import annotations

from pliant.api.context import Context
from pliant.api.session import Session
from pliant.protocol.widgets import Widget


async def approvals(args: str, session: Session) -> Widget:
    """List standing approvals, or revoke one or all."""
    from pliant.formatting.approvals import manage_approvals

    return await manage_approvals(session.request, args.split(), session.id)


def register(ctx: Context) -> None:
    ctx.commands.register(approvals, area="Draft", usage="[revoke ID|all]")
