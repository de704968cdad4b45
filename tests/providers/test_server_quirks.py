"""Servers that deviate from their API format."""

import json

import pytest

from pliant.api.models import ContextOverflow
from pliant.providers.errors import ProviderResponseError, RetryableError
from pliant.testing import Reply, fail, raw, say
from tests.support.models import add_tool, list_replies, make_chunk, open_session

COMPLETE_RESPONSE = {"choices": [{"message": {"role": "assistant", "content": "Hi 😀"}}]}
THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
MESSAGE = {"type": "message", "content": [{"type": "output_text", "text": "Hi 😀"}]}
COMPLETED = {"type": "response.completed", "response": {}}
GREETINGS = {
    "not streamed": ("chat", Reply(body=json.dumps(COMPLETE_RESPONSE, indent=1).encode())),
    "a message for a delta": ("chat", raw(COMPLETE_RESPONSE, "[DONE]")),
    "blocks for text": (
        "chat",
        raw(make_chunk("stop", content=[THOUGHT, {"type": "text", "text": "Hi 😀"}])),
    ),
    "a cut surrogate pair": (
        "chat",
        raw(make_chunk(content="Hi \ud83d"), make_chunk("stop", content="\ude00")),
    ),
    "counts as text": (
        "chat",
        raw(make_chunk("stop", content="Hi 😀"), {"usage": {"prompt_tokens": "3"}}),
    ),
    "only the final output": ("responses", raw(COMPLETED | {"response": {"output": [MESSAGE]}})),
    "an index on some events": (
        "responses",
        raw(
            {"type": "response.output_text.delta", "delta": "Hi 😀"},
            {"type": "response.output_item.done", "output_index": 0, "item": MESSAGE},
            COMPLETED,
        ),
    ),
    "no start of the block": (
        "messages",
        raw(
            {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "Hi 😀"}},
            {"type": "message_stop"},
        ),
    ),
}


@pytest.mark.parametrize(("wire", "reply"), GREETINGS.values(), ids=GREETINGS)
async def test_response_is_complete_and_not_duplicated(workspace, model, reply):
    model.script(reply)
    async with open_session(workspace) as chat:
        await chat.send("Go")
    assert (list_replies(chat), len(model.requests)) == (["Hi 😀"], 1)


@pytest.mark.parametrize("wire", ["responses"])
async def test_arguments_sent_only_in_done_event_are_used(workspace, model):
    item = {"type": "function_call", "call_id": "a", "name": "probe"}
    added = {"type": "response.output_item.added", "item": item}
    done = {"type": "response.function_call_arguments.done", "arguments": '{"n": 1}'}
    model.script(raw(added, done | {"output_index": 0}, COMPLETED), say("Done"))
    async with open_session(workspace) as chat:
        runs = add_tool(chat)
        await chat.send("Go")
    assert runs == [{"n": 1}]


async def test_response_with_error_finish_reason_is_retried(workspace, model):
    model.script(raw(make_chunk("error", content="Hal"), "[DONE]"), say("Whole"))
    async with open_session(workspace) as chat:
        await chat.send("Go")
    assert list_replies(chat) == ["Whole"]


async def test_server_that_refuses_stream_options_is_not_sent_them_again(workspace, model):
    model.script(fail(400, "Unrecognized request argument: stream_options"), say("1"), say("2"))
    async with open_session(workspace) as chat:
        await chat.send("Go")
        await chat.send("On")
    assert list_replies(chat) == ["1", "2"]
    assert ["stream_options" in request for request in model.requests] == [True, False, False]


async def test_placeholder_key_that_is_models_name_does_not_mask_it(workspace, model, monkeypatch):
    monkeypatch.setenv("PLIANT_API_KEY", "local-model")
    monkeypatch.setenv("PLIANT_MODEL", "local-model")
    model.script(say("ok"))
    async with open_session(workspace) as chat:
        await chat.send("Go")
    assert model.requests[0]["model"] == "local-model"


@pytest.mark.parametrize(
    "message",
    [
        "the request exceeds the available context size, try increasing it",
        "Input is too long for requested model.",
        "Please reduce the length of the messages or completion.",
        "Too many tokens",
    ],
)
def test_overflow_is_detected_by_message_unless_rate_limited(message):
    body = json.dumps({"error": {"message": message}}).encode()
    assert isinstance(ProviderResponseError(body, 400).classify("", "", "", ""), ContextOverflow)
    assert isinstance(ProviderResponseError(body, 429).classify("", "", "", ""), RetryableError)


async def test_key_in_header_is_masked_when_server_echoes_it(workspace, model):
    providers = {"compatible": {"headers": {"X-Api-Key": "header-value"}}}
    model.script(fail(401, "Bad key header-value"))
    async with open_session(workspace, providers=providers) as chat:
        assert "Bad key [masked secret]" in (await chat.send("Go")).result.error
