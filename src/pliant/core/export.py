"""Exports a session as Markdown. The output depends only on the session's events."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from pliant.protocol.events import StoredEvent
from pliant.protocol.items import AssistantMessage, Item, ToolCall, UserMessage
from pliant.protocol.state import Turn, fold_events
from pliant.protocol.text import format_first_line


def export_markdown(events: Iterable[StoredEvent]) -> str:
    """Returns a document with the summary, messages and tool calls of each turn in `events`."""
    state = fold_events(events)
    blocks = [f"# Session {state.id}", f"Turns: {len(state.turns)}"]
    end_indexes = [turn.first_item_index for turn in state.turns[1:]] + [len(state.items)]
    for number, (turn, end_index) in enumerate(zip(state.turns, end_indexes, strict=False), 1):
        blocks += [
            f"## Turn {number}",
            _format_turn_summary(turn),
            *_format_items(state.items[turn.first_item_index : end_index]),
        ]
    return "\n\n".join(blocks) + "\n"


def _format_turn_summary(turn: Turn) -> str:
    setup, finished = turn.started.setup, turn.finished
    fields = {"Model": _format_inline_code(f"{setup.provider}/{setup.model}"), "Status": "running"}
    if finished:
        usage = finished.usage
        fields["Status"] = finished.status
        fields["Tokens"] = (
            f"{usage.input_tokens} in ({usage.cached_tokens} cached), {usage.output_tokens} out"
        )
        fields["Changed files"] = ", ".join(map(_format_inline_code, finished.changes)) or "none"
        if finished.error:
            fields["Error"] = _format_inline_code(format_first_line(finished.error, 500))
    return "\n".join(f"- {name}: {value}" for name, value in fields.items())


def _format_items(items: list[Item]) -> Iterator[str]:
    """Yields a Markdown block for each message and tool call, except those of subagents."""
    for item in items:
        if item.parent:
            continue
        if isinstance(item, UserMessage):
            yield f"### {'Pliant' if item.automatic else 'User'}\n\n{_format_code_block(item.text)}"
        elif isinstance(item, AssistantMessage) and item.text:
            yield f"### Assistant\n\n{_format_code_block(item.text)}"
        elif isinstance(item, ToolCall):
            status = item.result.status if item.result else "running"
            yield f"Tool {_format_inline_code(f'{item.name} {item.title}'.strip())}: {status}"


def _build_delimiter(text: str, min_length: int) -> str:
    """Returns at least `min_length` backticks, and more than any run of them in `text`."""
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", text))])


def _format_code_block(text: str) -> str:
    fence = _build_delimiter(text, 3)
    return f"{fence}text\n{text.rstrip()}\n{fence}"


def _format_inline_code(text: str) -> str:
    delimiter = _build_delimiter(text, 1)
    padding = " " * (len(delimiter) > 1)
    return f"{delimiter}{padding}{' '.join(text.splitlines())}{padding}{delimiter}"
