"""/standup: runs a command, and has the model summarise its output."""

from pliant.api.commands import Prompt


async def standup(args, session):
    """Summarise the commits since yesterday, or since the given time."""
    since = args or "yesterday.midnight"
    log = await session.shell.run(
        ["git", "log", "--all", f"--since={since}", "--format=%an: %s"], access="read"
    )
    if log.code or not log.output.strip():
        return log.output.strip() or f"No commits since {since}."
    session.note(f"The commits:\n{log.output}")
    return Prompt("Summarise these commits for a stand-up, in at most five bullets.")


def register(ctx):
    ctx.commands.register(standup, usage="[SINCE]")
    ctx.keys.register("f6", "/standup", "Summarise recent commits")
