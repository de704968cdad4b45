"""The scripted model as the vendors' SDKs parse it, and the histories that it rejects."""

import json
from importlib import import_module

import pytest

from pliant.testing import call, calls, fail, say
from tests.support.models import make_image

REPLY = calls(say("Let me look at that file."), call("read", path="a.py")).thinking("It is a.py.")
REPLY = REPLY.using(100, 20, 64)
QUESTION = [{"role": "user", "content": "Go"}]


@pytest.fixture
def openai(server):
    from openai import DefaultHttpxClient, OpenAI

    http_client = DefaultHttpxClient(trust_env=False)
    with OpenAI(
        base_url=server.url, api_key="key", max_retries=0, http_client=http_client
    ) as client:
        yield client


@pytest.fixture
def anthropic(server):
    from anthropic import Anthropic, DefaultHttpxClient

    address, http_client = server.url.removesuffix("/v1"), DefaultHttpxClient(trust_env=False)
    with Anthropic(
        base_url=address, api_key="key", max_retries=0, http_client=http_client
    ) as client:
        yield client


def test_openais_sdk_reads_chat_completions(server, openai):
    server.script(REPLY)
    with openai.chat.completions.stream(model="scripted", messages=QUESTION) as stream:
        for event in stream:
            if event.type == "chunk":
                type(event.chunk).model_validate(event.chunk.to_dict())
        completion = stream.get_final_completion()
    message = completion.choices[0].message
    function = message.tool_calls[0].function
    assert (message.content, (function.name, function.arguments)) == (REPLY.text, REPLY.calls[0])
    assert completion.usage.prompt_tokens_details.cached_tokens == 64


def test_openais_sdk_reads_responses(server, openai):
    server.script(REPLY, REPLY)
    for event in openai.responses.create(model="scripted", input="Go", stream=True):
        type(event).model_validate(event.to_dict())
    with openai.responses.stream(model="scripted", input="Go") as stream:
        response = stream.get_final_response()
    reasoning, _, function_call = response.output
    assert (reasoning.summary[0].text, response.output_text) == (REPLY.reasoning, REPLY.text)
    assert (function_call.name, function_call.arguments) == REPLY.calls[0]
    assert response.usage.input_tokens_details.cached_tokens == 64


def test_anthropics_sdk_reads_messages(server, anthropic):
    server.script(REPLY, REPLY)
    request = {"model": "scripted", "max_tokens": 100, "messages": QUESTION}
    for event in anthropic.messages.create(**request, stream=True):
        type(event).model_validate(event.to_dict())
    with anthropic.messages.stream(**request) as stream:
        message = stream.get_final_message()
    thinking, text, tool_use = message.content
    assert (thinking.thinking, text.text, tool_use.input) == (
        REPLY.reasoning,
        REPLY.text,
        {"path": "a.py"},
    )
    assert (message.usage.input_tokens, message.usage.cache_read_input_tokens) == (36, 64)


@pytest.mark.parametrize(
    ("wire", "name", "module", "type_name"),
    [
        ("chat", "o3", "openai.types.chat.completion", "CompletionCreateParamsStreaming"),
        (
            "responses",
            "gpt-5.5",
            "openai.types.responses.response",
            "ResponseCreateParamsStreaming",
        ),
        (
            "messages",
            "claude-sonnet-5",
            "anthropic.types.beta.message",
            "MessageCreateParamsStreaming",
        ),
    ],
)
async def test_requests_contain_only_fields_known_to_sdks(chat, model, name, module, type_name):
    model.script(REPLY, say("Done"))
    for line in (f"/model {name}", "/effort high"):
        await chat.send(line)
    await chat.send("Go", images=[make_image()])
    request_type = getattr(import_module(f"{module}_create_params"), type_name)
    assert (
        model.requests[1].keys() <= request_type.__required_keys__ | request_type.__optional_keys__
    )


def test_scripted_failure_is_sdks_own_error(server, openai):
    from openai import RateLimitError

    server.script(fail(429, "Used up", "insufficient_quota"))
    with pytest.raises(RateLimitError) as raised:
        openai.responses.create(model="scripted", input="Go", stream=True)
    assert raised.value.code == "insufficient_quota"


CHAT_CALL = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"arguments": "{}"}}]}
CHAT_RESULT = {"role": "tool", "tool_call_id": "a", "content": "done"}
USE = {"type": "tool_use", "id": "a", "input": {}}


@pytest.mark.parametrize(
    ("wire", "entries", "reason"),
    [
        ("chat", [CHAT_CALL], "not followed by a result"),
        ("chat", [CHAT_CALL, *QUESTION, CHAT_RESULT], "not followed by a result"),
        ("chat", [CHAT_RESULT], "no open tool call"),
        ("chat", [CHAT_CALL, CHAT_RESULT] * 2, "used twice"),
        ("chat", [{"role": "assistant", "content": ""}], "needs content"),
        ("chat", [{"role": "user", "content": "\ud800"}], "lone surrogate"),
        ("responses", [{"type": "function_call", "call_id": "a"}], "not followed by a result"),
        ("messages", [{"role": "assistant", "content": [USE]}], "not followed by a result"),
        ("messages", [{"role": "assistant", "content": [USE | {"id": "a:0"}]}], "invalid"),
        ("messages", [{"role": "assistant", "content": [{"type": "thinking"}]}], "signature"),
    ],
)
def test_malformed_history_is_refused_as_provider_would(server, wire, entries, reason):
    history = {"input" if wire == "responses" else "messages": QUESTION + entries}
    body = json.dumps({"model": "scripted", "max_tokens": 1} | history).encode()
    assert server.answer(wire, {}, body).status == 400
    assert reason in server.rejections[0]
