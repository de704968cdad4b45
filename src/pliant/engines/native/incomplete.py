"""Detects a model response that does not finish its step, and says how to retry it."""

from __future__ import annotations

from msgspec import Struct

from pliant.api.models import ModelResponse
from pliant.protocol.errors import PliantError
from pliant.protocol.items import AssistantMessage, ToolCall


class IncompleteResponse(Struct, frozen=True):
    """One kind of incomplete response, with the messages for its retry and its failure."""

    cause: str  # For the user.
    advice: str  # For the user, when the retry is incomplete too.
    instruction: str  # For the model. Empty when the results of its tool calls explain the cause.
    is_continuable: bool = False  # The next response's text continues this response's text.

    def create_error(self) -> PliantError:
        """Return the error for a retry that was incomplete too."""
        return PliantError(f"{self.cause}, also after one retry. {self.advice}")


_OUTPUT_LIMIT = "The reply reached the model's limit on output"
_EMPTY = IncompleteResponse(
    "The model's reply was empty",
    "Send a message to try again, or change with /model.",
    "Your reply had no text. Continue the task, or give your final answer.",
)
_REASONING_ONLY = IncompleteResponse(
    "The model reached its limit on output before it wrote any text",
    "Lower /effort, or change with /model.",
    "You reached the limit on output before you wrote any text. Reason less, then act or answer.",
)
_TRUNCATED_TEXT = IncompleteResponse(
    _OUTPUT_LIMIT,
    "Send a message to continue it.",
    "Your reply reached the limit on output. Continue from its last character, with no preamble.",
    is_continuable=True,
)
_TRUNCATED_CALL = IncompleteResponse(_OUTPUT_LIMIT, "Ask for the work in smaller steps.", "")
_FILTERED = IncompleteResponse(
    "The provider stopped the reply under its content policy",
    "Reword the request.",
    "The provider stopped your reply under its content policy. Reply within that policy,"
    " or say why you cannot.",
)


def get_response_text(response: ModelResponse) -> str:
    return "".join(item.text for item in response.items if isinstance(item, AssistantMessage))


def detect_incomplete_response(response: ModelResponse) -> IncompleteResponse | None:
    """Return None if `response` has tool calls that can run, or is a whole answer."""
    if response.stop == "refusal":
        return _FILTERED
    if any(isinstance(item, ToolCall) for item in response.items):
        return _TRUNCATED_CALL if response.stop == "length" else None
    has_text = bool(get_response_text(response).strip())
    if response.stop == "length":
        return _TRUNCATED_TEXT if has_text else _REASONING_ONLY
    return None if has_text else _EMPTY
