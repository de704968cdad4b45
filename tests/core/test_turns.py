"""Turns: steering, queuing, cancellation, failures and input dispatch."""

import asyncio
import threading

import pytest

from pliant.api.context import Context
from pliant.bootstrap import open_workbench
from pliant.protocol.asks import Answer
from pliant.protocol.errors import Busy, Invalid, NotFound
from pliant.protocol.items import AssistantMessage, UserMessage
from pliant.protocol.requests.turns import AnswerAsk, Cancel, Submit, Withdraw
from pliant.testing import call, calls, fail, say
from tests.support import SessionDriver, wait_until_async, write_files


def add_tool(workbench, function, **options):
    Context(workbench, workbench.registry, "test", workbench.workspace, "user").tools.register(
        function, **options
    )


def list_message_texts(state):
    return [item.text for item in state.items if isinstance(item, UserMessage | AssistantMessage)]


async def start_blocked_turn(chat, model, reply):
    """Starts a turn that blocks after streaming `reply`. Returns its task and release event."""
    release = threading.Event()
    model.script(reply.held(release))
    turn = asyncio.create_task(chat.send("first"))
    await wait_until_async(lambda: model.requests)
    return turn, release


async def test_steering_follows_tool_results_and_queued_message_starts_new_turn(
    chat, model, workbench
):
    turn, release = await start_blocked_turn(chat, model, call("read", path="calc.py"))
    model.script(say("one"), say("two"))
    await workbench.request(Submit(chat.id, "later", "queue"))
    withdrawn = await workbench.request(Submit(chat.id, "never", "queue"))
    await workbench.request(Submit(chat.id, "steer"))
    assert await workbench.request(Withdraw(chat.id, withdrawn.message)) == "never"
    release.set()
    await turn
    state = workbench.sessions.get(chat.id).state
    await wait_until_async(lambda: len(state.turns) == 2 and not state.running)
    assert list_message_texts(state) == ["first", "steer", "one", "later", "two"]
    assert not model.rejections


async def test_cancel_preserves_partial_reply_and_queued_messages(chat, model, workbench, repo):
    turn, _ = await start_blocked_turn(chat, model, say("half a reply"))
    await wait_until_async(
        lambda: any(getattr(event, "text", "") == "half a reply" for event in chat.events)
    )
    await workbench.request(Submit(chat.id, "waiting", "queue"))
    assert await workbench.request(Cancel(chat.id))
    assert (await turn).result.status == "cancelled"
    await workbench.sessions.close(chat.id)
    model.script(say("ok"))
    resumed = await SessionDriver.start(workbench, chat.id)
    await resumed.send("go on")
    assert list_message_texts(resumed.state) == ["first", "half a reply", "waiting", "go on", "ok"]
    assert model.requests[-1].text.count("Your last turn was cancelled.") == 1


async def test_read_only_calls_run_concurrently(chat, model, workbench):
    barrier = asyncio.Barrier(3)

    async def wait_for_barrier():
        """Returns only when three calls run at once."""
        await asyncio.wait_for(barrier.wait(), 20)

    add_tool(workbench, wait_for_barrier, effects=["read"])
    model.script(calls(*[call("wait_for_barrier")] * 3), say("done"))
    await chat.send("go")
    assert [result.status for result in chat.results] == ["ok"] * 3


async def test_session_is_usable_after_failed_turn(chat, model):
    model.script(fail(400, "No good"), say("fine"))
    result = (await chat.send("one")).result
    assert result.status == "error" and "No good" in result.error
    assert (await chat.send("two \udc80")).result.text == "fine"


async def test_agents_files_are_sent_outermost_first(repo, model, home):
    write_files(repo, {"AGENTS.md": "\ufeffRoot rule\r\n", "app/AGENTS.md": "App rule"})
    write_files(home, {"AGENTS.md": "My rule"})
    model.script(say("ok"))
    async with open_workbench(repo / "app") as workbench:
        await (await SessionDriver.start(workbench)).send("hi")
    request_body = model.requests[0].body.decode()
    assert (
        0
        < request_body.index("My rule")
        < request_body.index("Root rule")
        < request_body.index("App rule")
    )


async def test_second_answer_to_ask_is_rejected(chat, model, workbench):
    model.script(call("question", question="Which?", options=["Red", "Blue"]), say("ok"))
    await chat.send("go", Answer("2", "and dark"))
    assert chat.results[0].content == "Blue\nand dark"
    with pytest.raises(NotFound):
        await workbench.request(AnswerAsk(chat.asks[0].id, Answer("1")))


async def test_unknown_command_gets_suggestion_and_is_not_sent_to_model(chat, model):
    assert (await chat.send("/reveiw")).reply.exit_status == 2
    assert "Did you mean /review?" in chat.output_text and not model.requests
    model.script(say("ok"))
    assert (await chat.send("/etc/hosts is wrong")).result.status == "ok"
    with pytest.raises(Invalid, match="at most"):
        await chat.send("x" * 4_000_001)


async def test_session_cannot_be_open_in_two_workbenches(chat, repo):
    async with open_workbench(repo) as other_workbench:
        with pytest.raises(Busy, match="another Pliant"):
            await SessionDriver.start(other_workbench, chat.id)
