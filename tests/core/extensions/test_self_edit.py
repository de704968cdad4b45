"""Self-edit mode: the agent writes, checks and installs extensions."""

import pytest

from pliant.testing import call, calls, say
from tests.support import ROOT, run_pliant, write_files

EXTENSION_PATH = ".pliant/extensions/standup.py"
STANDUP_SOURCE = (ROOT / "examples/extensions/standup.py").read_text()
WRITE_CALL = call("write", path=EXTENSION_PATH, content=STANDUP_SOURCE)


@pytest.mark.parametrize("draft", ["auto", "clone"])
async def test_command_is_written_checked_accepted_and_used_in_one_session(
    launch, model, repo, draft
):
    chat = await launch(flags={"draft": draft})
    model.script(
        WRITE_CALL,
        call("check", path=EXTENSION_PATH, line="/standup"),
        say("Try /standup."),
        say("ok"),
    )
    await chat.send("/i Add a /standup command that summarises yesterday's commits")
    first_request = model.requests[0]
    assert (ROOT / "docs/extending.md").read_text() in first_request.system
    assert "check" in first_request.tools and not {"bash", "task"} & set(first_request.tools)
    check_result = chat.results[1]
    assert check_result.status == "ok" and "It adds: /standup" in check_result.content, (
        check_result.content
    )
    assert "Test: Start" in check_result.content
    assert (
        "standup" not in chat.connection.registry.commands and not (repo / EXTENSION_PATH).exists()
    )

    await chat.send("/accept")
    assert "Reloaded: 1 extension" in chat.output_text
    await chat.send("/standup")
    assert "Test: Start" in model.requests[-1].prompts[-1]
    assert "bash" in model.requests[-1].tools


async def test_check_reports_error_lines_and_cannot_write(chat, model, repo, tmp_path):
    source = f"""\
def peek(n: int):
    open({str(tmp_path / "escaped")!r}, "w")
    open("escaped", "w")

def register(ctx):
    ctx.tools.register(peek)
    ctx.hooks.add("on_turn_end", lambda result: result.nope)
"""
    model.script(
        calls(
            call("write", path=EXTENSION_PATH, content="def register(ctx):\n    ctx.nope()\n"),
            call("check", path=EXTENSION_PATH),
            call("write", path=EXTENSION_PATH, content=source),
            call("check", path=EXTENSION_PATH, tool="peek", arguments={"n": 1}),
        ),
        say("ok"),
    )
    await chat.send("/i go")
    load_result, run_result = chat.results[1::2]
    assert load_result.is_error and "standup.py:2: AttributeError" in load_result.content
    assert run_result.is_error and "Tool result (error)" in run_result.content
    assert "standup.py:7: AttributeError" in run_result.content
    assert not (tmp_path / "escaped").exists() and chat.state.draft == [EXTENSION_PATH]


async def test_check_distinguishes_its_message_from_command_output(chat, model):
    path = ".pliant/extensions/hi.py"
    code = "def register(ctx):\n    ctx.commands.register(lambda: 'hi', name='hi')\n"
    model.script(call("write", path=path, content=code), call("check", path=path, line="/hi"))
    model.script(say("."))
    await chat.send("/i go")
    assert "Shown: hi\nNext, the check itself sends a message" in model.requests[2].results[-1]


async def test_check_supports_skills_commands_and_views(chat, model):
    files = {
        ".pliant/skills/a/SKILL.md": "---\nname: a\n---\nNo description",
        ".pliant/commands/b.md": "Say $ARGUMENTS",
        ".pliant/views/c.py": "def view():\n    return Stat('Answer', 6 * 7)\n",
    }
    writes = [call("write", path=path, content=text) for path, text in files.items()]
    model.script(
        calls(*writes, *(call("check", path=path, line="/b hi") for path in files)), say(".")
    )
    await chat.send("/i go")
    skill, command, view = model.requests[1].results[3:]
    assert "no description" in skill and "Sent to the model: Say hi" in command and "42" in view
    assert "the check itself sends" not in command  # The command's own turn was enough.


@pytest.mark.parametrize(
    "path",
    ["calc.py", ".pliant/config.toml", ".pliant/extensions/../../a.py", ".pliant/views/up/a"],
)
async def test_self_edit_denies_writes_outside_extension_directories(chat, model, repo, path):
    (repo / ".pliant/views").mkdir(parents=True)
    (repo / ".pliant/views/up").symlink_to("../..")
    model.script(call("write", path=path, content="x"), say("ok"))
    assert (await chat.send("/i go")).result.changes == []
    assert "writes only in" in chat.results[0].content


async def test_leaving_self_edit_restores_default_agent(chat, model):
    model.script(say("ok"))
    for line, agent in (("/i", "self-edit"), ("/i", ""), ("/i ON", "self-edit"), ("/i off", "")):
        await chat.send(line)
        assert chat.state.setup.agent == agent
    await chat.send("go")
    assert "specialist" not in model.requests[0].system


async def test_accepting_default_agent_changes_grants_no_trust(chat, model):
    modified_write = call("write", path=EXTENSION_PATH, content=STANDUP_SOURCE + "# More.\n")
    model.script(WRITE_CALL, say("ok"), modified_write, say("ok"))
    for line in ("/i go", "/i off", "change it", "/accept"):
        await chat.send(line)
    await chat.send("/reload", "skip")
    assert "standup" not in chat.connection.registry.commands


async def test_self_edit_cannot_edit_untrusted_file(launch, model, repo):
    write_files(repo, {EXTENSION_PATH: STANDUP_SOURCE})
    chat = await launch()
    model.script(
        call("edit", path=EXTENSION_PATH, edits=[{"old_text": "f6", "new_text": "f7"}]), say("ok")
    )
    await chat.send("/i go", "skip")
    assert "not trusted yet" in chat.results[0].content


async def test_rejected_edit_grants_no_trust_to_current_content(chat, model):
    modified_write = call("write", path=EXTENSION_PATH, content=STANDUP_SOURCE + "# More.\n")
    model.script(
        WRITE_CALL,
        say("ok"),
        call("bash", command=f"echo '# Other.' >> {EXTENSION_PATH}"),
        say("ok"),
    )
    model.script(modified_write, say("ok"))
    for line in ("/i go", "/i off", "change it", "/i again"):
        await chat.send(line)
    assert chat.results[-1].is_error and "+# Other." in chat.results[-1].content
    await chat.send("/accept")
    assert not chat.connection.trust.is_trusted(chat.connection.workspace / EXTENSION_PATH)


async def test_self_edit_without_draft_prompts_for_trust(launch, model):
    chat = await launch(flags={"sandbox": "workspace-write"})
    model.script(WRITE_CALL, say("ok"))
    await chat.send("/i go")
    assert "standup" not in chat.connection.registry.commands
    await chat.send("/standup 2090-01-01", "trust")
    assert "No commits" in chat.output_text


async def test_check_without_sandbox_requires_approval(launch, model):
    chat = await launch(attended=False, assume_yes=True, flags={"sandbox": "danger-full-access"})
    model.script(WRITE_CALL, call("check", path=EXTENSION_PATH), say("ok"))
    await chat.send("/i go")
    assert chat.results[1].status == "denied"


async def test_undo_unloads_and_redo_reloads_accepted_extension(chat, model):
    model.script(WRITE_CALL, say("ok"))
    for line, is_registered in (
        ("/i go", False),
        ("/accept", True),
        ("/undo", False),
        ("/redo", True),
    ):
        await chat.send(line)
        assert ("standup" in chat.connection.registry.commands) == is_registered


def test_cli_accept_trusts_self_edit_files(repo, model):
    model.script(WRITE_CALL, say("ok"))
    assert run_pliant("run", "/i go", cwd=repo).returncode == 0
    assert run_pliant("accept", cwd=repo).returncode == 0
    assert "/standup" in run_pliant("run", "/extensions", cwd=repo).stdout


async def test_file_merged_with_user_edits_is_not_trusted(launch, model, repo):
    write_files(repo, {EXTENSION_PATH: STANDUP_SOURCE})
    chat = await launch()
    model.script(
        call("edit", path=EXTENSION_PATH, edits=[{"old_text": "f6", "new_text": "f7"}]), say("ok")
    )
    await chat.send("/i go", "trust")
    write_files(repo, {EXTENSION_PATH: "# From a pull.\n" + STANDUP_SOURCE})
    await chat.send("/accept")
    assert (
        "f7" in (repo / EXTENSION_PATH).read_text()
        and "pull" in (repo / EXTENSION_PATH).read_text()
    )
    assert not chat.connection.trust.is_trusted(repo / EXTENSION_PATH)
