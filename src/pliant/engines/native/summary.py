"""Has the model summarize a conversation, even one that exceeds its context window."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence

from pliant.api.conversation import BYTES_PER_TOKEN, ConversationEntry
from pliant.api.engines import TurnHost
from pliant.api.models import ContextOverflow, ModelRequest
from pliant.engines.native.incomplete import detect_incomplete_response, get_response_text
from pliant.protocol.errors import PliantError
from pliant.protocol.items import AssistantMessage, ToolCall, UserMessage
from pliant.protocol.text import truncate_middle

MAX_OVERFLOWS = 5  # Each attempt sends half as much text.
_MAX_WORDS = 1200
_MAX_OUTPUT_CHARS = 2000
_MIN_PASSAGE_CHARS = 200
_USER_WEIGHT = 8  # A user's message may be this many times longer before it is truncated.
_SYSTEM_PROMPT = (
    "You summarise a coding session, so that an agent can go on from the summary alone."
)
_ACTIVITY_TEXT = "Compacting the conversation"
_TASK_PROMPT = """\
Summarise the session above in at most {words} words. Do not continue it. Give: what the user \
wants, with every rule and preference they stated; what is done, with the files changed; what was \
learnt, with exact names, paths, commands and errors; and what is left to do."""


class _SilentSink:
    """A sink that shows activity, but none of the summary's text."""

    def __init__(self, turn: TurnHost) -> None:
        self._turn = turn

    def activity(self, text: str) -> None:
        self._turn.activity(f"{_ACTIVITY_TEXT}. {text}" if text else _ACTIVITY_TEXT)

    def stream(self, item: str, kind: str, text: str) -> None:
        self.activity("")

    def discard(self) -> None:
        """Do nothing, because no text was shown."""


async def summarize_entries(
    turn: TurnHost,
    entries: Sequence[ConversationEntry],
    instructions: str,
    available_tokens: int,
    summary_tokens: int,
) -> str:
    """Return a summary of `entries`, of about `summary_tokens` at most.

    `available_tokens` limits the request. If every request overflows, return excerpts instead.
    """
    passages = list(_iter_passages(entries))
    word_limit = min(summary_tokens // 2, _MAX_WORDS)
    max_chars = available_tokens * BYTES_PER_TOKEN * 3 // 4
    overflow_count, is_retry = 0, False
    while overflow_count < MAX_OVERFLOWS:
        task = _TASK_PROMPT.format(words=word_limit)
        task += f"\nThe user adds: {instructions}" if instructions else ""
        transcript = _truncate_passages(passages, max_chars)
        message = UserMessage(f"<session>\n{transcript}\n</session>\n\n{task}")
        turn.activity(_ACTIVITY_TEXT)
        await turn.before_request()
        try:
            request = ModelRequest(_SYSTEM_PROMPT, [message], by_user=False)
            response = await turn.model.respond(request, _SilentSink(turn))
        except ContextOverflow:
            max_chars, overflow_count = len(transcript) // 2, overflow_count + 1
            continue
        turn.record([], response.usage, side=True)
        incomplete = detect_incomplete_response(response)
        if (summary := get_response_text(response).strip()) and not incomplete:
            return truncate_middle(summary, 2 * summary_tokens * BYTES_PER_TOKEN)
        if is_retry:
            cause = incomplete.cause if incomplete else "The model's reply had no text"
            raise PliantError(
                f"Compaction failed, and the conversation is unchanged. {cause}, also after one"
                " retry. Try /compact, or change with /model."
            )
        word_limit, is_retry = word_limit // 2, True
    turn.session.notify("No request for a summary fits, so excerpts stand in for one.", "warn")
    return _truncate_passages(passages, summary_tokens * BYTES_PER_TOKEN)


def _iter_passages(entries: Sequence[ConversationEntry]) -> Iterator[tuple[str, int]]:
    """Yield the text of each entry with its weight."""
    for entry in entries:
        if isinstance(entry, UserMessage):
            if entry.context:
                yield f"[attached] {truncate_middle(entry.context, _MAX_OUTPUT_CHARS)}", 1
            yield f"[user] {entry.text}", _USER_WEIGHT
        elif isinstance(entry, AssistantMessage):
            yield f"[agent] {entry.text}", 1
        elif isinstance(entry, ToolCall) and (result := entry.result):
            yield f"[call] {entry.name} {truncate_middle(entry.arguments, _MAX_OUTPUT_CHARS)}", 1
            yield f"[{result.status}] {truncate_middle(result.content, _MAX_OUTPUT_CHARS)}", 1


def _truncate_passages(passages: Sequence[tuple[str, int]], max_chars: int) -> str:
    """Join `passages` in about `max_chars`, truncating the longest first and then the middle."""

    def measure_length(passage_limit: int) -> int:
        return sum(min(len(text), passage_limit * weight) + 2 for text, weight in passages)

    passage_limit = max(
        bisect_right(range(max_chars), max_chars, key=measure_length) - 1, _MIN_PASSAGE_CHARS
    )
    text = "\n\n".join(truncate_middle(text, passage_limit * weight) for text, weight in passages)
    # Allow for the marker that each truncation adds.
    return truncate_middle(text, max_chars + max_chars // 10)
