"""Adapts the history for a model that takes no tools, or that has rejected part of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from pliant.api.conversation import ConversationEntry
from pliant.api.engines import TurnHost
from pliant.api.models import HistoryRejected
from pliant.protocol.errors import PliantError
from pliant.protocol.items import AssistantMessage, Reasoning, ToolCall, UserMessage

_IMAGE_OMITTED_NOTE = "\n[An image is left out: the provider refused it.]"
_ROLE_ORDER_MARKER = (
    "order"  # Stored among the rejected item ids for a model that requires alternating roles.
)


def adapt_history(entries: list[ConversationEntry], turn: TurnHost) -> list[ConversationEntry]:
    """Return `entries` without what the turn's model has rejected, and with calls as text if
    needed.
    """
    if rejected_ids := set(_get_rejected_ids(turn)):
        entries = [_strip_entry(entry) if entry.id in rejected_ids else entry for entry in entries]
    if not turn.tools:
        entries = list(_convert_calls_to_text(entries))
    return list(_alternate_roles(entries)) if _ROLE_ORDER_MARKER in rejected_ids else entries


def record_rejection(
    sent_entries: Sequence[ConversationEntry], turn: TurnHost, rejection: HistoryRejected
) -> None:
    """Store in the session which of `sent_entries` the model rejected, so that they are not resent.

    Raise `PliantError` if nothing is left to remove.
    """
    rejected_ids = _get_rejected_ids(turn)
    match rejection.part:
        case "image":
            suspect_ids = _list_ids_with_images(
                sent_entries[_find_last_reply_end(sent_entries) :]
            ) or _list_ids_with_images(sent_entries)
        case "reasoning":
            suspect_ids = [
                item.id for item in sent_entries if isinstance(item, Reasoning) and item.opaque
            ]
        case "order":
            suspect_ids = [] if _ROLE_ORDER_MARKER in rejected_ids else [_ROLE_ORDER_MARKER]
    if not suspect_ids:
        raise PliantError(f"{rejection} Try /compact, /model or /rewind.") from None
    turn.session.remember(_get_memory_key(turn), rejected_ids + suspect_ids)
    if rejection.part == "image":
        turn.session.notify(f"{rejection} The turn goes on without the image.", "warn")


def _get_memory_key(turn: TurnHost) -> str:
    return f"refused by {turn.model.info.provider}/{turn.model.info.id}"


def _get_rejected_ids(turn: TurnHost) -> list[str]:
    return list(turn.session.state.memory.get(_get_memory_key(turn), ()))


def _find_last_reply_end(entries: Sequence[ConversationEntry]) -> int:
    reply_ends = (
        end for end, entry in enumerate(entries, 1) if isinstance(entry, AssistantMessage)
    )
    return max(reply_ends, default=0)


def _list_ids_with_images(entries: Sequence[ConversationEntry]) -> list[str]:
    return [
        entry.id
        for entry in entries
        if (isinstance(entry, UserMessage) and entry.images)
        or (isinstance(entry, ToolCall) and entry.result and entry.result.images)
    ]


def _strip_entry(entry: ConversationEntry) -> ConversationEntry:
    """Return `entry` without its images or opaque reasoning data."""
    if isinstance(entry, ToolCall) and (result := entry.result):
        return replace(
            entry, result=replace(result, content=result.content + _IMAGE_OMITTED_NOTE, images=[])
        )
    if isinstance(entry, UserMessage):
        return replace(entry, text=entry.text + _IMAGE_OMITTED_NOTE, images=[])
    return replace(entry, opaque=None)


def _convert_calls_to_text(entries: Sequence[ConversationEntry]) -> Iterator[ConversationEntry]:
    """Yield `entries` with tool calls as text, because a chat template without tools cannot hold
    them.
    """
    for entry in entries:
        if isinstance(entry, ToolCall) and entry.result:
            call_text = f"\n(I used {entry.name} with {entry.arguments})"
            yield AssistantMessage(call_text, id=entry.id, response=entry.response)
            yield UserMessage(f"It gave:\n{entry.result.content}", id=f"{entry.id}.result")
        else:
            yield entry


def _alternate_roles(entries: Sequence[ConversationEntry]) -> Iterator[ConversationEntry]:
    """Yield `entries` with a placeholder reply wherever the roles would not alternate.

    Steering, a summary or a canceled turn leaves a user's message with no reply before it.
    """
    follows_reply = True
    for entry in entries:
        if isinstance(entry, UserMessage) and not follows_reply:
            yield AssistantMessage("(Listening.)", id=f"{entry.id}.gap", response=entry.id)
        if not isinstance(entry, Reasoning):
            follows_reply = isinstance(entry, AssistantMessage)
        yield entry
