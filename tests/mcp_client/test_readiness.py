"""When a turn waits for an MCP server to start, and for how long."""

import sys
from pathlib import Path

import pytest

from pliant.mcp_client import manager, readiness
from pliant.mcp_client.manager import get_server_manager
from pliant.protocol.items import Notice
from pliant.testing import call, say
from tests.mcp_client.test_tools import ALLOW_MCP_TOOLS, SILENT_SERVER
from tests.support import wait_until_async

RAW_SERVER = Path(__file__).with_name("raw_server.py")


def make_raw_server_config(behavior="exits", script=RAW_SERVER):
    return {"command": sys.executable, "args": ["-IS", str(script), behavior], "startup_timeout": 9}


@pytest.fixture(autouse=True)
def no_warm_up(monkeypatch, model):
    monkeypatch.setattr(manager, "WARM_UP_SECONDS", 3600)
    model.otherwise = say("Done")


@pytest.mark.parametrize("behavior", ["exits", "ignores", "modern"])
async def test_headless_run_gets_tools_of_legacy_and_modern_servers_in_first_turn(
    open_mcp_session, model, behavior
):
    chat = await open_mcp_session(ALLOW_MCP_TOOLS, hand=make_raw_server_config(behavior))
    model.script(call("mcp__hand__echo"))
    await chat.send("Go")
    assert "mcp__hand__echo" in model.requests[0].tools
    assert chat.results[0].content == "echoed"


async def test_interactive_session_does_not_wait_and_still_checks_permission(
    open_mcp_session, model
):
    chat = await open_mcp_session(
        interactive=True, hand=make_raw_server_config(), slow=SILENT_SERVER
    )
    model.script(call("mcp__hand__echo"), call("mcp__hand__echo"))
    await chat.send("Go", "deny", "once")
    assert "mcp__hand__echo" not in model.requests[0].tools
    assert [result.status for result in chat.results] == ["denied", "ok"]


async def test_interactive_session_reports_failed_server_without_new_prompt(open_mcp_session):
    chat = await open_mcp_session(interactive=True, dead={"command": "no-such-program"})
    await chat.send("Go")
    get_server_manager(chat.connection).get_server("dead").start()
    items = chat.connection.sessions.get(chat.id).state.items
    await wait_until_async(
        lambda: [item for item in items if isinstance(item, Notice) and "dead" in item.text]
    )


async def test_idle_server_process_ends_the_wait_early(open_mcp_session, monkeypatch):
    monkeypatch.setattr(manager, "STARTUP_WAIT_SECONDS", 3600)
    monkeypatch.setattr(readiness, "IDLE_TIMEOUT_SECONDS", 0.1)
    chat = await open_mcp_session(slow=SILENT_SERVER)
    await chat.send("Go")
    assert "slow is slow to start" in chat.output_text


async def test_repeatedly_failing_server_is_awaited_only_after_it_changes(
    open_mcp_session, model, tmp_path
):
    script = tmp_path / "server.py"
    for source in (
        None,
        None,
        None,
        RAW_SERVER.read_text(),
        RAW_SERVER.read_text().replace("echo", "new"),
    ):
        if source:
            script.write_text(source)
        chat = await open_mcp_session(hand=make_raw_server_config(script=script))
        await chat.send("Go")
        assert ("When it was last tried" in chat.output_text) == (len(model.requests) == 3)
    offered = [
        [name for name in request.tools if name.startswith("mcp__")] for request in model.requests
    ]
    assert offered == [[], [], [], ["mcp__hand__echo"], ["mcp__hand__new"]]
