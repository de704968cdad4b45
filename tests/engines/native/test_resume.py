"""The history stays valid wherever a turn is interrupted."""

import asyncio
import subprocess

from pliant.core.turns.runner import CANCELLED_NOTE
from pliant.protocol.items import ToolCall
from pliant.protocol.requests.turns import Cancel, Submit
from pliant.testing import call, calls, say
from tests.support import PLIANT, SessionDriver, wait_until_async, write_files
from tests.support.models import add_tool, every_api_format, open_session

SLOW_TOOL = '''
import time

def slow(file: str) -> str:
    """Leaves a mark, then waits."""
    with open(file, "a") as marks:
        marks.write("ran")
    time.sleep(600)

def register(ctx):
    ctx.tools.register(slow, effects=[])
'''


@every_api_format
async def test_resume_after_kill_during_call_runs_nothing_twice(workspace, model, home):
    marks = home / "marks"
    write_files(home, {"extensions/slow.py": SLOW_TOOL, "marks": ""})
    model.script(calls(*[call("slow", file=str(marks))] * 2).thinking("Hm"), say("Resumed"))
    with subprocess.Popen([PLIANT, "run", "Go"], cwd=workspace) as process:
        try:
            await wait_until_async(marks.read_text)
        finally:
            process.kill()
    before = marks.read_text()
    [lock] = (home / "locks").iterdir()
    async with open_session(workspace, lock.stem) as chat:
        assert (await chat.send("Go on")).result.text == "Resumed"
    assert marks.read_text() == before
    assert ["Interrupted" in text for text in model.requests[1].results] == [True, True]


@every_api_format
async def test_cancel_after_any_event_leaves_each_call_with_one_result(chat, model):
    async def pause(arguments):
        await asyncio.sleep(0)
        return "probed"

    workbench = chat.connection
    add_tool(chat, pause, parallel=True)
    add_tool(chat, pause, name="alone")
    step = calls(say("Text"), call("probe"), call("probe"), call("alone")).thinking("Hm")
    model.otherwise = lambda request: (
        say("Done") if request.results or request.prompts[1:] else step
    )
    outcomes = set()
    for stop_at in range(1, 20):
        chat, events, cancels = await SessionDriver.start(workbench), [], []

        def cancel_at_event(event, chat=chat, events=events, cancels=cancels, stop_at=stop_at):
            events.append(event)
            if len(events) == stop_at:
                cancels.append(asyncio.create_task(workbench.request(Cancel(chat.id))))

        (listeners := workbench.sessions.get(chat.id).events.listeners).append(cancel_at_event)
        await chat.send("Go")
        listeners.remove(cancel_at_event)
        await asyncio.gather(*cancels)
        assert (await chat.send("Go on")).result.text == "Done"
        assert all(item.result for item in chat.state.items if isinstance(item, ToolCall))
        outcomes.add(tuple(result.status for result in chat.results))
    assert {("ok",) * 3} < outcomes and any("cancelled" in outcome for outcome in outcomes)


async def test_queued_messages_survive_shutdown_in_order(workspace, model):
    model.script(say("Never ends").held(), say("Done"))
    async with open_session(workspace) as chat:
        await chat.connection.request(Submit(chat.id, "First"))
        await wait_until_async(lambda: model.requests)
        await chat.connection.request(Submit(chat.id, "Steered"))
        await chat.connection.request(Submit(chat.id, "Queued", "queue"))
    async with open_session(workspace, chat.id) as chat:
        await chat.send("Last")
    assert model.requests[-1].prompts == ["First", f"{CANCELLED_NOTE}\n\nSteered", "Queued", "Last"]
