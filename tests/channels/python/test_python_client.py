"""The Python API, in process and over a server, and `ToolbarClient`."""

import asyncio
import json

import pytest

import pliant
from pliant.client import ToolbarClient
from pliant.protocol import errors
from pliant.protocol.events import Delta, TurnFinished
from pliant.testing import call, fail, say
from tests.support import find_free_port, wait_until_async
from tests.support.server import FIX_CALC_CALL


@pytest.fixture(params=["local", "remote"])
async def workbench(request, confirm_bash, repo, serve):
    target = repo if request.param == "local" else (await serve()).server.ws_url
    async with pliant.connect(target) as client:
        yield client


async def test_session_runs_streams_and_reopens(workbench, model, repo):
    model.script(FIX_CALC_CALL, say("Fixed."), say("Second reply"), fail(400, "No more"))
    session = await workbench.new_session()
    result = await session.run("Fix the failing test")
    assert (result.status, result.text, result.changes) == ("ok", "Fixed.", ["calc.py"])
    await session.close()
    session = await workbench.open_session(session.id[:6])
    assert (await session.accept()).paths == ["calc.py"]
    assert "a + b" in (repo / "calc.py").read_text()
    events = [event async for event in session.stream("Again")]
    assert "".join(event.text for event in events if isinstance(event, Delta)) == "Second reply"
    assert isinstance(events[-1], TurnFinished)
    assert "No more" in (await session.run("Once more")).error
    assert "/accept" in (await session.run("/help")).text
    assert (await session.run("/nonsense")).status == "error"
    assert [info.id for info in await workbench.sessions("failing")] == [session.id]


async def test_on_ask_answers_approval_and_default_is_denial(workbench, model):
    async def deny_with_reason(ask):
        return "Not now"

    for on_ask, status, result in [
        (None, "denied", "nobody is here"),
        (lambda ask: True, "ok", "ran"),
        (lambda ask: False, "ok", "The user denied"),
        (deny_with_reason, "ok", "They said: Not now"),
    ]:
        model.script(call("bash", command="echo ran"), say("Done"))
        assert (await (await workbench.new_session(on_ask=on_ask)).run("Go")).status == status
        assert result in model.requests[-1].results[0]


async def test_cancelling_run_task_cancels_turn(workbench, model):
    model.script(say("Working").held())
    session = await workbench.new_session()
    run_task = asyncio.create_task(session.run("Go"))
    await wait_until_async(lambda: model.requests)
    run_task.cancel()
    await asyncio.wait([run_task])
    assert (await session.state()).turns[0].finished.status == "cancelled"


async def test_toolbar_client_drives_served_workspace(confirm_bash, repo, model, capsys):
    port = find_free_port()
    server_task = asyncio.create_task(pliant.serve(port=port, cwd=repo))
    banner = await wait_until_async(lambda: capsys.readouterr().out)
    url = banner.partition('<script src="')[2].partition("/toolbar.js")[0]
    assert (
        f"javascript:void(document.head.appendChild(document.createElement('script')).src='{url}"
        in banner
    )
    client, messages = ToolbarClient(url), []
    assert (await client.check_health())["status"] == "ok"
    model.script(call("bash", command="true"), FIX_CALC_CALL, say("Done"))
    async for message in client.send_prompt("<b>Sum</b>", "Fix it", element_id="sum"):
        messages.append((message.type, message.content))
        if message.type == "ask":
            await client.answer(json.loads(message.content)["id"], "once")
    assert messages[-2:] == [("status", "Completed successfully"), ("done", "")]
    assert (await client.undo())["files"] == ["calc.py"]
    assert [edit["status"] for edit in await client.history("sum")] == ["undone"]
    with pytest.raises(errors.Denied, match="token"):
        await ToolbarClient(f"http://127.0.0.1:{port}").history()
    server_task.cancel()
    await asyncio.wait([server_task])
    with pytest.raises(pliant.PliantError, match="No Pliant server answers"):
        await client.check_health()


async def test_closed_empty_session_reopens(repo, model):
    model.script(say("Hello"))
    async with pliant.connect(repo) as workbench:
        session = await workbench.new_session()
        await session.close()
        assert (await session.run("Hi")).text == "Hello"
