"""A read-only subagent, and a command that starts it."""

from pliant.api.commands import Prompt

REVIEWER_PROMPT = """You review code that another agent wrote. Read it, and what calls it. \
Report only faults that would give a wrong result, lose data or leak it, each with path:line and \
an input that shows it. If there is none, say so."""


def second_opinion(args, session):
    """Have the reviewer read the draft's files."""
    if not (files := args or ", ".join(session.state.draft)):
        return "The draft is empty. Name the files to review."
    return Prompt(f"Have the reviewer agent look at {files}, then fix what it finds.")


def register(ctx):
    ctx.agents.register(
        "reviewer",
        description="Finds faults in code.",
        prompt=REVIEWER_PROMPT,
        tools=["read", "glob", "grep"],
    )
    ctx.commands.register(second_opinion, name="second-opinion", usage="[FILES]")
