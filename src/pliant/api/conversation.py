"""Builds the conversation that a model receives from a transcript, and estimates its tokens."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import msgspec
from msgspec.structs import replace

from pliant.api.tools import Tool
from pliant.protocol.items import (
    AssistantMessage,
    Compaction,
    Item,
    ModelItem,
    Notice,
    Output,
    ToolCall,
    UserMessage,
)
from pliant.protocol.text import truncate_middle

ConversationEntry: TypeAlias = UserMessage | ModelItem

BYTES_PER_TOKEN = 4
_TOKENS_PER_IMAGE = 1500
_TOKENS_PER_ENTRY = 4
_SHORT_OUTPUT_CHARS = 200  # Trimming would save nothing.
_TRIMMED_OUTPUT = "[This output is left out to save room. Run the call again if you need it.]"
_SUMMARY_PREFIX = "A summary stands in for the conversation so far:\n\n"


def build_conversation(history: Sequence[Item]) -> list[ConversationEntry]:
    """Returns one agent's `history` with its compactions applied."""
    entries: list[ConversationEntry] = []
    start = 0
    if latest := next(
        (item for item in reversed(history) if type(item) is Compaction and item.summary), None
    ):
        entries.append(UserMessage(_SUMMARY_PREFIX + latest.summary, automatic=True, id=latest.id))
        start = _find_index(history, latest.keep_from or latest.id)
    for item in history[start:]:
        if isinstance(item, Compaction):
            _apply_compaction(entries, item)
        elif not isinstance(item, (Notice, Output)):
            entries.append(item)
    return entries


def _find_index(items: Sequence[Item], item_id: str) -> int:
    """Returns the index of the last item with `item_id`, or 0."""
    return next((index for index in reversed(range(len(items))) if items[index].id == item_id), 0)


def _apply_compaction(entries: list[ConversationEntry], compaction: Compaction) -> None:
    """Trims and truncates the tool output in `entries`, in place."""
    trim_index = _find_index(entries, compaction.trim_before)
    for index, call in enumerate(entries):
        if not (isinstance(call, ToolCall) and (result := call.result)):
            continue
        if index < trim_index and (len(result.content) > _SHORT_OUTPUT_CHARS or result.images):
            trimmed = replace(result, content=_TRIMMED_OUTPUT, images=[], coverage={})
            entries[index] = replace(call, result=trimmed)
        elif 0 < compaction.clip_to < len(result.content):
            content = truncate_middle(result.content, compaction.clip_to)
            entries[index] = replace(call, result=replace(result, content=content, coverage={}))


def estimate_text_tokens(text: str) -> int:
    return (len(text) if text.isascii() else len(text.encode())) // BYTES_PER_TOKEN


def estimate_output_tokens(call: ToolCall) -> int:
    if not (result := call.result):
        return 0
    return estimate_text_tokens(result.content) + _TOKENS_PER_IMAGE * len(result.images)


def estimate_entry_tokens(entries: Iterable[ConversationEntry]) -> int:
    """Estimates the tokens of `entries`, without reasoning: providers drop most of that."""
    total = 0
    for entry in entries:
        if isinstance(entry, ToolCall):
            total += estimate_text_tokens(entry.arguments) + estimate_output_tokens(entry)
        elif isinstance(entry, AssistantMessage):
            total += estimate_text_tokens(entry.text)
        elif isinstance(entry, UserMessage):
            total += estimate_text_tokens(entry.text) + estimate_text_tokens(entry.context)
            total += _TOKENS_PER_IMAGE * len(entry.images)
        total += _TOKENS_PER_ENTRY
    return total


def estimate_tool_tokens(tools: Iterable[Tool]) -> int:
    definitions = [(tool.name, tool.description, tool.schema) for tool in tools]
    return len(msgspec.json.encode(definitions)) // BYTES_PER_TOKEN


def estimate_token_breakdown(
    system: str, tools: Sequence[Tool], history: Sequence[Item]
) -> dict[str, int]:
    """Returns the estimated tokens of each part of a request, by its label."""
    entries = build_conversation(history)
    compaction_ids = {item.id for item in history if isinstance(item, Compaction)}
    summary = [
        entry
        for entry in entries[:1]
        if isinstance(entry, UserMessage) and entry.id in compaction_ids
    ]
    calls = [entry for entry in entries if isinstance(entry, ToolCall)]
    output = sum(map(estimate_output_tokens, calls))
    mcp_tools = [tool for tool in tools if tool.name.startswith("mcp__")]
    return {
        "System prompt": estimate_text_tokens(system),
        "Tools": estimate_tool_tokens(tool for tool in tools if tool not in mcp_tools),
        "MCP tools": estimate_tool_tokens(mcp_tools),
        "Summary": estimate_entry_tokens(summary),
        "Your messages": estimate_entry_tokens(
            entry for entry in entries[len(summary) :] if type(entry) is UserMessage
        ),
        "Replies": estimate_entry_tokens(
            entry for entry in entries if isinstance(entry, AssistantMessage)
        ),
        "Tool calls": estimate_entry_tokens(calls) - output,
        "Tool output": output,
    }
