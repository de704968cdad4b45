"""All three wire formats against llama.cpp's server. The model is too small to show any skill."""

import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from pliant.api.registry import Agent
from pliant.bootstrap import open_workbench
from pliant.protocol.events import Delta
from pliant.protocol.items import Compaction, ToolCall
from pliant.protocol.requests.models import ChooseModel
from pliant.protocol.requests.sessions import Configure
from pliant.testing import call, say
from tests.support import (
    ROOT,
    SessionDriver,
    require_private_network,
    require_program,
    wait_until,
    write_files,
)

pytestmark = pytest.mark.real_model
WINDOW = 768
every_api_format = pytest.mark.parametrize("wire", ["chat", "responses", "messages"])


def is_healthy():
    with suppress(OSError):
        return urllib.request.urlopen("http://127.0.0.1:8080/health").status == 200


@pytest.fixture(scope="module", autouse=True)
def server():
    require_private_network()
    command = [
        require_program("llama-server"),
        "--model",
        ROOT / ".venv" / "smol.gguf",
        "--offline",
    ]
    command += ["--jinja", "--chat-template-file", Path(__file__).with_name("tools.jinja")]
    command += ["--ctx-size", str(WINDOW), "--predict", "40", "--temp", "0", "--parallel", "1"]
    with subprocess.Popen([*command, "--threads", "1", "--log-disable"]) as process:
        try:
            wait_until(is_healthy)
            yield
        finally:
            process.kill()


def make_settings(wire, **overrides):
    return {"providers": {"llamacpp": {"wire": wire}}, **overrides}


async def test_server_is_found_with_its_model_and_its_window(repo):
    async with open_workbench(repo) as workbench:
        choice = await workbench.request(ChooseModel())
        model = await workbench.context.models.open_model("", "")
    assert (choice.provider, choice.reason) == ("llamacpp", "running at 127.0.0.1:8080")
    assert (model.info.id, model.info.context_window) == ("smol.gguf", WINDOW)


@every_api_format
async def test_reply_streams_and_next_request_hits_cache(repo, wire):
    async with open_workbench(repo, make_settings(wire)) as workbench:
        chat = await SessionDriver.start(workbench)
        await chat.send("/tools off")
        first = (await chat.send("What is the capital of France?")).result
        second = (await chat.send("And of Italy?")).result
    assert (first.status, second.status) == ("ok", "ok")
    assert "Paris" in first.text
    assert sum(isinstance(event, Delta) for event in chat.events) > 2
    assert second.usage.cached_tokens >= first.usage.input_tokens > 0


@every_api_format
async def test_tool_call_is_run_and_answered(repo, model, wire):
    """The model calls a tool only after an example, which the scripted model gives."""
    write_files(repo, {"a.txt": "apple\n", "b.txt": "banana\n"})
    model.script(call("read", path="a.txt"), say("It says apple."))
    async with open_workbench(repo, make_settings(wire, max_turns=2)) as workbench:
        workbench.registry.agents["reader"] = Agent(
            "reader", prompt="You read files.", tools=["read"]
        )
        chat = await SessionDriver.start(workbench)
        await workbench.request(Configure(chat.id, agent="reader"))
        await chat.send("Read the file a.txt")
        await chat.send("/provider llamacpp")
        await chat.send("Read the file b.txt")
    tool_calls = [item for item in chat.state.items if isinstance(item, ToolCall)]
    assert "banana" in tool_calls[1].result.content
    assert [request.provider for request in chat.state.requests[2:]] == ["llamacpp"] * 2


@every_api_format
async def test_overflow_is_detected_and_compacted(repo, model, wire):
    model.script(say("The fox jumps over the dog. " * 500))
    async with open_workbench(repo, make_settings(wire, context_window=100_000)) as workbench:
        chat = await SessionDriver.start(workbench)
        await chat.send("/tools off")
        await chat.send("Tell me about the fox.")
        await chat.send("/provider llamacpp")
        result = (await chat.send("Say hello.")).result
    assert (result.status, result.error) == ("ok", "")
    assert any(isinstance(item, Compaction) and item.summary for item in chat.state.items)
