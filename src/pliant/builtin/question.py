"""The `question` tool, with which the model asks the user."""

from __future__ import annotations

from pliant.api.context import Context
from pliant.api.tools import Call
from pliant.protocol.asks import Ask, Option
from pliant.protocol.items import ToolResult
from pliant.protocol.text import format_first_line

MAX_OPTIONS = 20


async def question(call: Call, question: str, options: list[str] | None = None) -> ToolResult:
    """Ask the user, when only they can decide."""
    choices = {str(number): label for number, label in enumerate((options or [])[:MAX_OPTIONS], 1)}
    ask_options = [Option(*choice) for choice in choices.items()]
    answer = await call.session.ask(Ask(question, ask_options, free_text=True, item=call.item))
    if answer_text := "\n".join(filter(None, [choices.get(answer.option), answer.text])):
        return ToolResult(answer_text, summary=format_first_line(answer_text, 60))
    reason = "Nobody is here to answer" if answer.unattended else "The user gave no answer"
    return ToolResult(f"{reason}. Go on as you think best, and say so.", summary="no answer")


def register(ctx: Context) -> None:
    ctx.tools.register(question, effects=[], parallel=False, for_subagents=False)
