"""A team's setup: its model server, its color theme and a reminder of its rules."""

from pliant.providers import add_endpoint


async def on_turn_end(result, session):
    if any(path.startswith("api/") for path in result.changes):
        session.notify("The public API changed: add a line to the changelog.", "warn")


def register(ctx):
    add_endpoint(ctx, "acme", "https://llm.acme.example/v1", "ACME_API_KEY", "acme-coder")
    ctx.themes.register("acme", primary="#ff6a00", accent="#ffb000", background="#14100c")
    ctx.hooks.add(on_turn_end)
