"""Encodes a reply as the stream of each API format: content events, then closing events."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from pliant.protocol.items import Usage, generate_id
from pliant.testing.replies import Reply
from pliant.testing.requests import Wire

Json: TypeAlias = dict[str, Any]
Stream: TypeAlias = tuple[list[Json], list[Json | str]]


def build_chat_stream(reply: Reply, model: str, usage: Usage) -> Stream:
    head = {"id": f"chatcmpl-{generate_id()}", "object": "chat.completion.chunk", "created": 0}
    head["model"] = model

    def build_chunk(finish: str | None = None, **delta: Any) -> Json:
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    events = [build_chunk(role="assistant")]
    events += [build_chunk(reasoning_content=chunk) for chunk in reply.pieces(reply.reasoning)]
    events += [build_chunk(content=chunk) for chunk in reply.pieces(reply.text)]
    for index, (name, arguments) in enumerate(reply.calls):
        call_header = {"index": index, "id": f"call_{generate_id()}", "type": "function"}
        events.append(
            build_chunk(tool_calls=[call_header | {"function": {"name": name, "arguments": ""}}])
        )
        events += [
            build_chunk(tool_calls=[{"index": index, "function": {"arguments": chunk}}])
            for chunk in reply.pieces(arguments)
        ]
    finish = "length" if reply.out_of_tokens else "tool_calls" if reply.calls else "stop"
    finish = "content_filter" if reply.is_filtered else finish
    usage_fields = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }
    return events, [build_chunk(finish), head | {"choices": [], "usage": usage_fields}, "[DONE]"]


def build_responses_stream(reply: Reply, model: str, usage: Usage) -> Stream:
    response: Json = {"id": f"resp_{generate_id()}", "object": "response", "created_at": 0}
    response |= {"model": model, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    events: list[Json] = [
        {"type": "response.created", "response": response | {"status": "in_progress", "output": []}}
    ]
    output = []
    for index, (initial_item, deltas, final_fields) in enumerate(_build_output_items(reply)):
        position = {"output_index": index}
        output.append(initial_item | final_fields)
        events.append({"type": "response.output_item.added", "item": initial_item} | position)
        events += [delta | position | {"item_id": initial_item["id"]} for delta in deltas]
        events.append({"type": "response.output_item.done", "item": output[-1]} | position)
    status = "incomplete" if reply.out_of_tokens or reply.is_filtered else "completed"
    usage_fields = {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.total,
    }
    response = response | {"status": status, "output": output, "usage": usage_fields}
    if status == "incomplete":
        reason = "content_filter" if reply.is_filtered else "max_output_tokens"
        response["incomplete_details"] = {"reason": reason}
    events.append({"type": f"response.{status}", "response": response})
    numbered = [event | {"sequence_number": number} for number, event in enumerate(events)]
    return numbered[:-1], [numbered[-1]]


def _build_output_items(reply: Reply) -> Iterator[tuple[Json, list[Json], Json]]:
    """Yields each output item's initial form, its delta events, and its final fields."""

    def build_deltas(kind: str, text: str, **fields: Any) -> list[Json]:
        event = {"type": f"response.{kind}.delta", **fields}
        return [event | {"delta": chunk} for chunk in reply.pieces(text)]

    if reply.reasoning:
        part: Json = {"type": "summary_text", "text": ""}
        added = {"type": "response.reasoning_summary_part.added", "summary_index": 0, "part": part}
        yield (
            {"type": "reasoning", "id": f"rs_{generate_id()}", "summary": []},
            [added, *build_deltas("reasoning_summary_text", reply.reasoning, summary_index=0)],
            {"summary": [part | {"text": reply.reasoning}], "encrypted_content": generate_id()},
        )
    started, done = {"status": "in_progress"}, {"status": "completed"}
    if reply.text:
        part = {"type": "output_text", "text": "", "annotations": []}
        added = {"type": "response.content_part.added", "content_index": 0, "part": part}
        message = {
            "type": "message",
            "id": f"msg_{generate_id()}",
            "role": "assistant",
            "content": [],
        }
        yield (
            message | started,
            [added, *build_deltas("output_text", reply.text, content_index=0, logprobs=[])],
            {"content": [part | {"text": reply.text}]} | done,
        )
    for name, arguments in reply.calls:
        function_call = {
            "type": "function_call",
            "id": f"fc_{generate_id()}",
            "call_id": f"call_{generate_id()}",
        }
        yield (
            function_call | started | {"name": name, "arguments": ""},
            build_deltas("function_call_arguments", arguments),
            {"arguments": arguments} | done,
        )


def build_messages_stream(reply: Reply, model: str, usage: Usage) -> Stream:
    usage_fields = {
        "input_tokens": usage.input_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": 1,
    }
    message = {"id": f"msg_{generate_id()}", "type": "message", "role": "assistant", "model": model}
    events: list[Json] = [
        {"type": "message_start", "message": message | {"content": [], "usage": usage_fields}}
    ]
    for index, (block, deltas) in enumerate(_build_content_blocks(reply)):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [
            {"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas
        ]
        events.append({"type": "content_block_stop", "index": index})
    stop = "max_tokens" if reply.out_of_tokens else "tool_use" if reply.calls else "end_turn"
    stop = "refusal" if reply.is_filtered else stop
    final_fields = {"delta": {"stop_reason": stop}, "usage": {"output_tokens": usage.output_tokens}}
    return events, [{"type": "message_delta"} | final_fields, {"type": "message_stop"}]


def _build_content_blocks(reply: Reply) -> Iterator[tuple[Json, list[Json]]]:
    def build_deltas(kind: str, key: str, text: str) -> list[Json]:
        return [{"type": f"{kind}_delta", key: chunk} for chunk in reply.pieces(text)]

    if reply.reasoning:
        signature = {"type": "signature_delta", "signature": generate_id()}
        block = {"type": "thinking", "thinking": "", "signature": ""}
        yield block, [*build_deltas("thinking", "thinking", reply.reasoning), signature]
    if reply.text:
        yield {"type": "text", "text": ""}, build_deltas("text", "text", reply.text)
    for name, arguments in reply.calls:
        tool_use: Json = {
            "type": "tool_use",
            "id": f"toolu_{generate_id()}",
            "name": name,
            "input": {},
        }
        yield tool_use, build_deltas("input_json", "partial_json", arguments)


STREAMS: dict[Wire, Callable[[Reply, str, Usage], Stream]] = {
    "chat": build_chat_stream,
    "responses": build_responses_stream,
    "messages": build_messages_stream,
}
