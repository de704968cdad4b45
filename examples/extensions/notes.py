"""Persistent notes: the model saves them, and each later session starts with them."""

from pliant.protocol.widgets import table


def register(ctx):
    key = str(ctx.workspace)

    @ctx.tools.register(effects=["storage"])  # So the user is asked.
    def remember(fact: str) -> str:
        """Save a lasting fact about this project."""
        ctx.store[key] = [*ctx.store.get(key, []), fact]
        return "Saved."

    @ctx.commands.register(usage="[clear]")
    def notes(args):
        """List the saved notes, or clear them."""
        if args == "clear":
            ctx.store.pop(key, None)
        return table(["note"], [[fact] for fact in ctx.store.get(key, [])], "No notes.")

    @ctx.hooks.add
    def on_session_start(session):
        if facts := ctx.store.get(key):
            session.note("Notes from earlier sessions:\n" + "\n".join(facts))

    @ctx.status.register
    def note_count():
        return f"notes: {len(facts)}" if (facts := ctx.store.get(key)) else ""
