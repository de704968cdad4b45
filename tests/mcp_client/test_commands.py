"""The `/mcp` command and `pliant mcp`."""

import json
import stat
import subprocess
import tomllib

import pytest
from codex_cli_bin import bundled_codex_path

from pliant.cli import parse_arguments
from pliant.formatting.mcp import parse_server_options
from pliant.mcp_client.manager import get_server_manager
from pliant.protocol.asks import Answer
from pliant.protocol.errors import Invalid
from pliant.protocol.requests.sessions import Configure
from pliant.testing import call, say
from tests.mcp_client.notes_server import create_notes_server
from tests.support import require_private_network, require_program, run_pliant


def read_configured_servers(home):
    return tomllib.loads((home / "config.toml").read_text())["pliant"].get("mcp", {})


async def test_add_by_form_and_confirmed_remove_take_effect_in_next_turn(
    chat, model, home, serve_http
):
    (home / "config.toml").write_text("# Mine\n[pliant]\nmax_turns = 9\n")
    url = await serve_http(create_notes_server())
    model.script(say("One"), say("Two"))
    await chat.send("/mcp add notes", Answer(values={"target": url}))
    assert chat.output_text == "Added notes, with 8 tools."
    assert read_configured_servers(home) == {"notes": {"url": url}}
    await chat.send("/mcp")
    assert "ready" in chat.output_text
    await chat.send("Hello")
    await chat.send("/mcp remove notes", "keep")
    assert "notes" in read_configured_servers(home)
    await chat.send("/mcp remove notes", "remove")
    await chat.send("Hello")
    assert ["mcp__notes__save" in request.tools for request in model.requests] == [True, False]
    assert "notes:summary" not in chat.connection.registry.commands
    assert (home / "config.toml").read_text().strip() == "# Mine\n[pliant]\nmax_turns = 9"


@pytest.mark.parametrize(
    "config_text",
    [
        '\ufeff[Pliant]\r\nmax_turns = 7\r\n[Pliant.MCP.old]\r\nCommand="true"\r\nEnv-Vars = []',
        '[pliant]\nmax_turns = 7\nmcp = { old = { command = "true" } }',
        'pliant.max_turns = 7\npliant.mcp.old.command = "true"',
    ],
)
async def test_settings_in_any_spelling_survive_add_and_remove(chat, home, config_text):
    (home / "config.toml").write_text(config_text)
    await chat.send("/mcp add new -- false")
    await chat.send("/mcp remove old", "remove")
    settings = chat.connection.settings
    assert (settings.max_turns, list(settings.mcp)) == (7, ["new"])


async def test_server_survives_reload(open_mcp_session, model, serve_http):
    chat = await open_mcp_session(
        {"mcp__*": "auto"}, notes={"url": await serve_http(create_notes_server())}
    )
    await chat.send("/mcp list")
    before = get_server_manager(chat.connection).get_server("notes")
    await chat.send("/reload")
    model.script(call("mcp__notes__save", text="x"), say("Done"))
    await chat.send("Save")
    assert chat.results[0].content == "Saved note 1."
    assert get_server_manager(chat.connection).get_server("notes") is before


@pytest.mark.parametrize(
    ("line", "expected_error"),
    [
        ("add a__b -- true", "cannot be named"),
        ("add a --url ftp://host", "starts with http"),
        ("add a --url http://host -- true", "a command or an address"),
        ("add a --env NOVALUE -- true", "NAME=VALUE"),
        ("add a -- 'true", "No closing quotation"),
        ("remove", "Give one server's name"),
        ("remove ghost", "There is no MCP server ghost"),
        ("login ghost", "There is no MCP server ghost"),
        ("dance", "invalid choice"),
    ],
)
async def test_invalid_command_reports_error_and_changes_nothing(chat, home, line, expected_error):
    assert (await chat.send(f"/mcp {line}")).reply.exit_status == 2
    assert expected_error in chat.output_text
    assert not (home / "config.toml").exists()


@pytest.mark.parametrize(
    ("table", "expected_error"),
    [({}, "either a `command` or a `url`"), ({"comand": "x"}, "unknown field `comand`")],
)
async def test_invalid_server_table_raises_invalid(open_mcp_session, table, expected_error):
    with pytest.raises(Invalid, match=expected_error):
        await open_mcp_session(notes=table)


def test_arguments_after_double_dash_go_to_server():
    line = ["mcp", "add", "x", "--env", "A=b=c", "--", "bash", "--login", "-m", "--json"]
    server = parse_server_options(parse_arguments(line))
    assert (server.args, server.env) == (["--login", "-m", "--json"], {"A": "b=c"})


async def test_codexs_servers_are_managed_through_codex_and_can_be_imported(
    chat, home, monkeypatch
):
    require_private_network()
    monkeypatch.setenv("CODEX_BIN", codex := str(bundled_codex_path()))
    await chat.connection.request(Configure(chat.id, provider="codex"))
    await chat.send("/mcp add local --env NOTES_TOKEN=hunter2hunter2 -- false --flag")
    await chat.send("/mcp add web --url http://127.0.0.1:9/mcp --bearer-token-env-var WEB")
    await chat.send("/mcp remove web", "remove")
    output = subprocess.run([codex, "mcp", "list", "--json"], capture_output=True).stdout
    assert [server["name"] for server in json.loads(output)] == ["local"]
    await chat.send("/mcp list")
    assert "false --flag" in chat.output_text
    assert "hunter2" not in chat.output_text
    assert not (home / "config.toml").exists()
    await chat.connection.request(Configure(chat.id, provider="compatible"))
    await chat.send("/mcp list")
    assert "Codex also has local" in chat.output_text
    await chat.send("/mcp import")
    env = {"NOTES_TOKEN": "hunter2hunter2"}
    assert read_configured_servers(home) == {
        "local": {"command": "false", "args": ["--flag"], "env": env}
    }


def test_server_added_by_cli_is_used_in_headless_run(repo, home, model):
    require_private_network()
    command = [require_program("mcp-server-everything"), "stdio"]
    added = run_pliant("mcp", "add", "all", "--env", "KEY=hunter2hunter2", "--", *command, cwd=repo)
    assert (added.returncode, added.stdout[:15], added.stderr) == (0, "Added all, with", "")
    assert stat.S_IMODE((home / "config.toml").stat().st_mode) == 0o600
    model.script(call("mcp__all__echo", message="hi"), say("Done"))
    assert run_pliant("run", "--yes", "Echo", cwd=repo).returncode == 0
    assert "Echo: hi" in model.requests[1].text
    assert run_pliant("mcp", "remove", "all", cwd=repo).stdout == "Removed all.\n"
    assert json.loads(run_pliant("mcp", "list", "--json", cwd=repo).stdout) == []


def test_turn_without_servers_imports_no_mcp_client(repo, model):
    model.script(say("Hello"))
    process = run_pliant("run", "Hello", cwd=repo, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert (process.stdout, "asyncio" in imported) == ("Hello\n", True)
    assert not [name for name in imported if name.startswith(("mcp", "pliant.builtin.mcp."))]
