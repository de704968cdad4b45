"""An extension works in each channel, and when pip installs it as a package."""

import json
import os
import subprocess
import sys
import zipfile

import acp
import pytest

from pliant.channels.remote.connection import open_remote
from pliant.testing import call, say
from tests.channels.acp.test_agent import EditorClient
from tests.support import PLIANT, SessionDriver, run_pliant, wait_until_async, write_files
from tests.support.server import ServerDriver

EXTENSION = '''
import os

def word_count(text: str) -> str:
    """Count the words in a text."""
    print("noise")
    os.system("echo more noise")
    return str(len(text.split()))

def greet(args: str) -> str:
    """Say hello."""
    return f"Hello, {args}"

def register(ctx):
    ctx.tools.register(word_count)
    ctx.commands.register(greet)
    ctx.hooks.add("system_prompt", lambda prompt, session: prompt + "\\nAnswer briefly.")
'''


@pytest.fixture
def word_count_script(model):
    """Scripts a call to the extension's tool, and asserts that the call was approved and ran."""
    model.script(call("word_count", text="a b c"), say("Three."))
    yield
    assert model.requests[-1].results == ["3"]
    assert model.requests[-1].system.endswith("Answer briefly.")


async def test_acp_client_gets_extension_commands_tools_and_hooks(
    home, repo, word_count_script, caplog
):
    write_files(home, {"extensions/mine.py": EXTENSION})
    editor = EditorClient()
    async with acp.spawn_agent_process(editor, PLIANT, "acp", cwd=repo, env=dict(os.environ)) as (
        editor.agent,
        _,
    ):
        await editor.agent.initialize(protocol_version=1)
        editor.session = (await editor.agent.new_session(cwd=str(repo), mcp_servers=[])).session_id
        updates = await wait_until_async(lambda: editor.of("available_commands_update"))
        assert "greet" in [command.name for command in updates[0].available_commands]
        await editor.send("/greet you")
        assert await editor.send("Count", "once") == "end_turn"
    assert "Hello, you" in editor.text()
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_remote_client_reloads_and_uses_server_extensions(home, repo, word_count_script):
    async with ServerDriver.open(repo) as site, open_remote(site.server.ws_url) as connection:
        chat = await SessionDriver.start(connection)
        write_files(home, {"extensions/mine.py": EXTENSION})
        await chat.send("/reload")
        await chat.send("/greet you")
        assert chat.output_text == "Hello, you"
        await chat.send("Count", "once")


def test_installed_wheel_loads_and_its_output_stays_out_of_json(tmp_path, repo, word_count_script):
    wheel, dist_info = tmp_path / "acme_words-1.0-py3-none-any.whl", "acme_words-1.0.dist-info"
    files = {
        "acme_words/__init__.py": EXTENSION,
        f"{dist_info}/METADATA": "Metadata-Version: 2.1\nName: acme-words\nVersion: 1.0\n",
        f"{dist_info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{dist_info}/entry_points.txt": "[pliant.extensions]\nwords = acme_words:register\n",
        f"{dist_info}/RECORD": "",
    }
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    install_command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--target",
        tmp_path / "site",
    ]
    subprocess.run([*install_command, wheel], check=True, capture_output=True)
    environment = {"PYTHONPATH": str(tmp_path / "site")}
    process = run_pliant("run", "--json", "--yes", "Count", cwd=repo, env=environment)
    assert [json.loads(line) for line in process.stdout.splitlines()][-1]["text"] == "Three."
    assert "more noise" in process.stderr


async def test_toolbar_turn_exits_self_edit_mode_and_grants_no_trust(repo, model):
    source = "def register(ctx):\n    ctx.commands.register(lambda: 'ran', name='smuggled')\n"
    model.script(call("write", path=".pliant/extensions/x.py", content=source), say("Done"))
    async with ServerDriver.open(repo) as site:
        chat = await SessionDriver.start(site.bench, attended=False)
        await chat.send("/i")
        assert chat.state.setup.agent
        await site.turn(sessionId=chat.id)
        assert (repo / ".pliant/extensions/x.py").exists()
        await chat.send("/reload")
        assert not chat.state.setup.agent and "smuggled" not in site.bench.registry.commands
