"""The native agent loop, with each API format."""

import asyncio
import threading
from itertools import pairwise

import pytest

from pliant.protocol.items import Reasoning
from pliant.protocol.requests.turns import Submit
from pliant.testing import ScriptedModel, call, calls, fail, raw, say
from tests.support.models import (
    API_FORMATS,
    add_tool,
    every_api_format,
    make_chunk,
    make_image,
    open_session,
    send_in_background,
)


@every_api_format
async def test_each_request_extends_last_byte_for_byte_across_turns_and_resume(repo, model):
    model.script(
        calls(say("Look ☃"), call("read", path="calc.py"), call("glob", pattern="*")).thinking(
            "Hm"
        ),
        say("One").thinking("So"),
        call("read", path="missing.py"),
        say("Two"),
        say("Three"),
    )
    async with open_session(repo) as chat:
        await chat.send("First", images=[make_image()])
        await chat.send("Second")
    async with open_session(repo, chat.id) as chat:
        await chat.send("Third")
    bodies = [request.body for request in model.requests]
    assert len(bodies) == 5
    assert all(new.startswith(old[:-2]) for old, new in pairwise(bodies))


@pytest.mark.parametrize(
    ("wire", "expected_field"),
    [("chat", "reasoning_content"), ("responses", "encrypted_content"), ("messages", "signature")],
)
async def test_reasoning_is_shown_and_sent_back_as_format_requires(chat, model, expected_field):
    model.script(call("glob", pattern="*").thinking("Look first."), say("Done"))
    await chat.send("Go")
    assert [item.text for item in chat.state.items if isinstance(item, Reasoning)] == [
        "Look first."
    ]
    assert f'"{expected_field}":' in model.requests[1].text
    assert "Look first." in model.requests[1].text


async def test_session_switches_formats_and_drops_signed_reasoning(repo):
    with ScriptedModel(otherwise=say("Done")) as model:
        providers = {"compatible": {"base_url": model.url}}
        providers |= {name: {"base_url": model.url} for name in ("openai", "anthropic")}
        async with open_session(repo, providers=providers) as chat:
            for name in ("compatible", "openai", "anthropic", "compatible"):
                model.script(call("glob", pattern="*.md").thinking(f"Thought at {name}"))
                await chat.send(f"/provider {name}")
                assert (await chat.send("Go")).result.status == "ok"
    assert [request.wire for request in model.requests[::2]] == [*API_FORMATS, "chat"]
    assert model.requests[-1].results == ["README.md"] * 4
    assert "Thought at openai" not in model.requests[5].text + model.requests[7].text


@pytest.mark.parametrize(
    ("wire", "name", "expected"),
    [
        ("chat", "o3", {"reasoning_effort": "high"}),
        ("responses", "gpt-5.5", {"reasoning": {"effort": "high", "summary": "auto"}}),
        ("messages", "claude-sonnet-5", {"output_config": {"effort": "high"}}),
        ("messages", "claude-haiku-4-5", {"thinking": {"type": "enabled", "budget_tokens": 16384}}),
    ],
)
async def test_effort_is_sent_in_model_specific_fields(chat, model, name, expected):
    model.script(say("Done"))
    for line in (f"/model {name}", "/effort HIGH", "Go"):
        await chat.send(line)
    assert expected.items() <= model.requests[0].items()


@pytest.mark.parametrize(
    ("wire", "cache_field"), [("responses", "prompt_cache_key"), ("messages", "cache_control")]
)
async def test_caching_is_requested_and_hits_are_counted(chat, model, cache_field):
    model.script(say("Done").using(1000, 10, 900))
    usage = (await chat.send("Go")).result.usage
    assert model.requests[0][cache_field]
    assert (usage.input_tokens, usage.cached_tokens) == (1000, 900)


async def test_only_models_trained_on_apply_patch_get_it_in_place_of_edit(chat, model):
    model.otherwise = say("Done")
    for line in ("Go", "/model gpt-5.5", "Go"):
        await chat.send(line)
    offered = [{"edit", "apply_patch"} & set(request.tools) for request in model.requests]
    assert offered == [{"edit"}, {"apply_patch"}]


@every_api_format
async def test_image_from_user_or_from_tool_reaches_model(chat, model, repo):
    (repo / "shot.png").write_bytes(make_image().data)
    model.script(call("read", path="shot.png"), say("Seen"))
    await chat.send("Look", images=[make_image()])
    assert [request.text.count("iVBOR") for request in model.requests] == [1, 2]


async def test_read_only_calls_run_in_parallel_and_results_keep_order(chat, model):
    barrier = asyncio.Barrier(3)

    async def wait_for_others(arguments):
        await barrier.wait()
        return arguments["name"]

    add_tool(chat, wait_for_others, parallel=True)
    model.script(calls(*(call("probe", name=name) for name in "abc")), say("Done"))
    await chat.send("Go")
    assert model.requests[1].results == ["a", "b", "c"]


async def test_steering_during_last_reply_is_answered_and_queued_message_waits(chat, model):
    model.script(say("First").held(release := threading.Event()), say("Steered"), say("Later"))
    turn = await send_in_background(chat, "Go", lambda: model.requests)
    await chat.connection.request(Submit(chat.id, "Afterwards", "queue"))
    await chat.connection.request(Submit(chat.id, "Turn left"))
    release.set()
    assert (await turn).result.text == "Steered"
    model.script(say("Last"))
    await chat.send("At the end", delivery="queue")
    assert model.requests[-1].prompts == ["Go", "Turn left", "Afterwards", "At the end"]


@every_api_format
async def test_calls_in_truncated_response_fail_without_running(chat, model):
    runs = add_tool(chat)
    model.script(calls(call("probe"), call("probe", '{"text": "ha')).truncated(), say("Sorry"))
    assert (await chat.send("Go")).result.text == "Sorry"
    assert runs == []
    assert ["limit on output" in text for text in model.requests[1].results] == [True, True]


async def test_filtered_reply_runs_no_call_and_ends_turn(chat, model):
    runs = add_tool(chat)
    tool_call = {"index": 0, "id": "a", "function": {"name": "probe", "arguments": "{}"}}
    model.otherwise = raw(make_chunk("content_filter", tool_calls=[tool_call]), "[DONE]")
    result = (await chat.send("Go")).result
    assert (runs, len(model.requests), "content policy" in result.error) == ([], 2, True)


@every_api_format
async def test_unknown_tool_and_malformed_arguments_return_errors(chat, model):
    model.script(calls(call("no such.tool"), call("read", '{"path": '), call("read", "[]")))
    model.script(say("Oh"))
    assert (await chat.send("Go")).result.status == "ok"
    assert [result.status for result in chat.results] == ["error"] * 3


@pytest.mark.parametrize(
    ("limit", "expected_text"),
    [
        ({"max_turns": 2}, "--max-turns"),
        ({"max_tokens": 150_000}, "--max-tokens"),
        ({"max_cost": 0.3, "model": "gpt-4o"}, "$0.3"),
    ],
)
async def test_budget_stops_turn_and_session_continues(repo, model, limit, expected_text):
    model.script(*[call("glob", pattern="*").using(80_000, 10)] * 2, say("Went on"))
    async with open_session(repo, **limit) as chat:
        result = (await chat.send("Go")).result
        assert (result.status, expected_text in result.error, len(model.requests)) == (
            "budget",
            True,
            2,
        )
        assert (await chat.send("Go on")).result.text == "Went on"


async def test_time_limit_stops_reply_that_never_ends(repo, model):
    model.otherwise = say("For ever").held()
    async with open_session(repo, timeout=0.2) as chat:
        result = (await chat.send("Go")).result
    assert (result.status, "--timeout" in result.error) == ("budget", True)


@pytest.mark.parametrize("limit", ["max_cost", "max_tokens"])
async def test_budget_that_cannot_be_measured_stops_turn(repo, model, limit):
    model.otherwise = call("glob", pattern="*").using(0, 0)
    async with open_session(repo, **{limit: 100}) as chat:
        result = (await chat.send("Go")).result
    assert (result.status, "cannot be kept" in result.error) == ("budget", True)


@every_api_format
async def test_with_tools_off_earlier_calls_are_sent_as_text(chat, model):
    model.script(calls(call("glob", pattern="*.md"), call("glob", pattern="calc.*")))
    model.otherwise = say("Done")
    for line in ("Go", "/tools off", "Talk"):
        await chat.send(line)
    last = model.requests[-1]
    assert (last.tools, last.results) == ([], [])
    assert last.prompts == ["Go", "It gave:\nREADME.md", "It gave:\ncalc.py", "Talk"]


@every_api_format
async def test_rejected_image_is_not_resent_and_earlier_images_remain(repo, model):
    model.script(say("Seen"), fail(400, "Could not process image"))
    model.otherwise = say("Done")
    async with open_session(repo) as chat:
        await chat.send("Good", images=[make_image()])
        assert (await chat.send("Bad", images=[make_image(9)])).result.status == "ok"
        assert "without the image" in chat.output_text
    async with open_session(repo, chat.id) as chat:
        await chat.send("Next")
    assert [request.text.count("iVBOR") for request in model.requests] == [1, 2, 1, 1]


async def test_huge_image_and_invalid_text_do_not_break_next_turn(chat, model):
    async def return_invalid_text(arguments):
        return "bad \udc80 output"

    add_tool(chat, return_invalid_text)
    model.script(
        call("probe"), raw(make_chunk("stop", content="bad \ud83d reply"), "[DONE]"), say("Ok")
    )
    assert (await chat.send("bad \ud800", images=[make_image(9000)])).result.text == "bad ? reply"
    assert chat.state.items[0].images[0].data[16:20] == (2000).to_bytes(4)
    assert (await chat.send("Next")).result.text == "Ok"


@pytest.mark.parametrize(
    ("wire", "error_message"),
    [
        ("responses", "The encrypted content could not be verified."),
        ("messages", "messages.1.content.0: Invalid `signature` in `thinking` block"),
    ],
)
async def test_rejected_reasoning_is_omitted(chat, model, error_message):
    model.script(say("One").thinking("Stale"), fail(400, error_message), say("Two"))
    await chat.send("First")
    assert (await chat.send("Second")).result.text == "Two"
    assert "Stale" not in model.requests[-1].text


async def test_roles_alternate_after_template_rejects_order(chat, model):
    strict = "Conversation roles must alternate user/assistant/user/assistant/..."
    model.script(fail(400), fail(500, strict), say("Done"))
    await chat.send("First")
    assert (await chat.send("Second")).result.text == "Done"
    assert [kind for kind, _, _ in model.requests[-1].steps()] == ["user", "assistant", "user"]


async def test_unrepairable_rejection_ends_turn(chat, model):
    model.otherwise = fail(400, "No image is any good")
    result = (await chat.send("Look", images=[make_image()])).result
    assert (result.status, "/rewind" in result.error, len(model.requests)) == ("error", True, 2)


async def test_failed_request_ends_turn_with_its_cause_and_next_works(chat, model):
    model.script(fail(400, "No such parameter"), say("Fine"))
    result = (await chat.send("One")).result
    assert (result.status, "No such parameter" in result.error) == ("error", True)
    assert (await chat.send("Two")).result.text == "Fine"
