"""Policy rules and approvals, applied to tool calls."""

import pytest

from pliant.bootstrap import open_workbench
from pliant.protocol.asks import Answer
from pliant.testing import call, say
from tests.support import SessionDriver, write_files


@pytest.fixture
def write_policy(home):
    return lambda rules: (home / "config.toml").write_text(f"[pliant.tool_policy]\n{rules}")


async def run_call_and_get_status(chat, model, tool_call, *answers):
    model.script(tool_call, say("done"))
    await chat.send("go", *answers)
    return chat.results[-1].status


READ_CALL = call("read", path="calc.py")


@pytest.mark.parametrize(
    ("scope", "asking_sessions"),
    [
        ("once", "same new other_workspace"),
        ("session", "new other_workspace"),
        ("project", "other_workspace"),
        ("always", ""),
    ],
)
async def test_approval_applies_to_selected_scope(
    write_policy, repo, model, tmp_path, scope, asking_sessions
):
    write_policy('read = "confirm"')
    write_files(tmp_path / "other", {"calc.py": ""})
    async with (
        open_workbench(repo) as workbench,
        open_workbench(tmp_path / "other") as other_workbench,
    ):
        first_chat = await SessionDriver.start(workbench)
        assert await run_call_and_get_status(first_chat, model, READ_CALL, scope) == "ok"
        chats = {
            "same": first_chat,
            "new": await SessionDriver.start(workbench),
            "other_workspace": await SessionDriver.start(other_workbench),
        }
        for name, chat in chats.items():
            answers = ["once"] * (name in asking_sessions.split())
            assert await run_call_and_get_status(chat, model, READ_CALL, *answers) == "ok"


async def test_approvals_are_listed_and_revoked(write_policy, chat, workbench, model):
    write_policy('read = "confirm"')
    workbench.context.reload_settings()
    await run_call_and_get_status(chat, model, READ_CALL, "always")
    await chat.send("/approvals")
    columns = chat.output_text.splitlines()[1].split()
    assert columns[1:4] == ["always", "read", "calc.py"]
    await chat.send(f"/approvals revoke {columns[0]}")
    assert (
        await run_call_and_get_status(chat, model, READ_CALL, Answer("deny", "Not that one"))
        == "denied"
    )
    assert "Not that one" in chat.results[-1].content


async def test_assume_yes_approves_only_confirm_rules(write_policy, repo, model):
    write_policy('read = "confirm"\nglob = "deny"')
    write_files(repo, {".env": "A=1", "../outside.txt": "x"})
    async with open_workbench(repo, assume_yes=True) as workbench:
        chat = await SessionDriver.start(workbench, attended=False)
        assert await run_call_and_get_status(chat, model, READ_CALL) == "ok"
        for denied_call in (
            call("glob", pattern="*"),
            call("read", path=".env"),
            call("read", path="../outside.txt"),
            call("bash", command="true", access="network"),
            call("bash", command="true", access="full"),
        ):
            assert await run_call_and_get_status(chat, model, denied_call) == "denied"


async def test_path_rule_applies_to_every_spelling_of_path(
    write_policy, repo, chat, workbench, model
):
    write_policy('write = { "docs/*" = "deny" }')
    workbench.context.reload_settings()
    write_files(repo, {"docs/a.md": ""})
    (repo / "alias").symlink_to("docs")
    for path in ("docs/a.md", "./x/../docs/b.md", str(repo / "docs/c.md"), "alias/d.md"):
        assert (
            await run_call_and_get_status(chat, model, call("write", path=path, content="x"))
            == "denied"
        )
    assert (
        await run_call_and_get_status(chat, model, call("write", path="e.md", content="x")) == "ok"
    )


async def test_rules_ignore_case_and_unmatched_rule_causes_warning(write_policy, repo, model):
    write_policy('Read = "Deny"\nwrit = "deny"\n"mcp__later__*" = "deny"')
    async with open_workbench(repo) as workbench:
        chat = await SessionDriver.start(workbench)
        (warning,) = chat.state.items
        assert "`writ` in tool_policy names no tool" in warning.text
        assert await run_call_and_get_status(chat, model, READ_CALL) == "denied"
