"""The mask never reaches a file, and a file that has its text can still be edited and searched."""

import pytest

from pliant.api.secrets import MASK
from pliant.protocol.errors import Invalid
from pliant.protocol.requests.mcp import CallMcpTool
from pliant.protocol.requests.sessions import Configure
from pliant.testing import call, say
from tests.support import snapshot_directory, write_files
from tests.support.models import add_tool
from tests.views.driver import ViewDriver

FILES = {
    ".env": "API_TOKEN=made-up-81c7e3d0\n",
    "settings.py": f'# token = "{MASK}"\ntoken = "made-up-81c7e3d0"\n',
    "constants.py": f'MASK = "{MASK}"\nLIMIT = 1\n',
}
ESCAPED_MASK = MASK.replace("[", "\\[").replace("]", "\\]")


def create_patch(*lines):
    return {"input": "\n".join(["*** Begin Patch", *lines, "*** End Patch"])}


def create_edit(path, *replacements):
    edits = [{"old_text": old, "new_text": new} for old, new in replacements]
    return {"path": path, "edits": edits}


@pytest.fixture
async def run_tool(chat, model, repo):
    """Returns a function with which the model calls a tool in write mode, after reading FILES."""
    write_files(repo, FILES)

    async def run(name, arguments):
        model_name = "gpt-5.5" if name == "apply_patch" else "scripted"
        await chat.connection.request(Configure(chat.id, mode="workspace-write", model=model_name))
        reads = [call("read", path=path) for path in ("settings.py", "constants.py")]
        model.script(*reads, call(name, **arguments), say("Done."))
        await chat.send("Go")
        return chat.results[-1]

    return run


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("write", {"path": "copy.txt", "content": f"API_TOKEN={MASK}\n"}),
        ("write", {"path": f"{MASK}/main.py", "content": "\n"}),
        ("write", {"path": "settings.py", "content": f'token = "{MASK}"\n'}),
        ("write", {"path": "constants.py", "content": f'API_TOKEN = "{MASK}"\nLIMIT = 1\n'}),
        ("write", {"path": "constants.py", "content": f"curl -u ci:{MASK} example.com\n"}),
        ("edit", create_edit("constants.py", ("LIMIT = 1", f"LIMIT = '{MASK}'"))),
        ("edit", create_edit("settings.py", (f'\ntoken = "{MASK}"', f'\nkey = "{MASK}"'))),
        ("apply_patch", create_patch("*** Add File: copy.txt", f"+API_TOKEN={MASK}")),
        (
            "apply_patch",
            create_patch("*** Update File: README.md", "*** Move to: a.md", "-# Demo", f"+{MASK}"),
        ),
        ("bash", {"command": f"cat > copy.txt <<'END'\nAPI_TOKEN={MASK}\nEND"}),
        ("bash", {"command": f"sed -i 's/Demo/{ESCAPED_MASK}/' README.md"}),
        ("bash", {"command": f"grep -h . - <<< '{MASK}' > copy.txt"}),
        ("bash", {"command": f"echo '{MASK}' | tee copy.txt", "background": True}),
        ("view", {"source": f"def view(): return Text('{MASK}')"}),
    ],
)
async def test_a_call_that_would_write_the_mask_is_refused(run_tool, repo, name, arguments):
    before = snapshot_directory(repo)
    result = await run_tool(name, arguments)
    assert result.is_error and "Edit only the text around it" in result.content
    assert snapshot_directory(repo) == before


@pytest.mark.parametrize(
    ("name", "arguments", "path", "expected"),
    [
        ("edit", create_edit("constants.py", ("= 1", "= 2")), "constants.py", "LIMIT = 2"),
        (
            "edit",
            create_edit("constants.py", (f'MASK = "{MASK}"', f'PLACEHOLDER = "{MASK}"  # Shown.')),
            "constants.py",
            f'PLACEHOLDER = "{MASK}"  # Shown.',
        ),
        ("edit", create_edit("settings.py", ("\ntoken", "\nkey")), "settings.py", 'key = "made-up'),
        (
            "apply_patch",
            create_patch(
                "*** Update File: constants.py", "*** Move to: a.py", "-LIMIT = 1", "+N = 1"
            ),
            "a.py",
            f'MASK = "{MASK}"\nN = 1',
        ),
    ],
)
async def test_a_file_with_the_literal_text_can_be_edited(
    run_tool, repo, name, arguments, path, expected
):
    assert not (await run_tool(name, arguments)).is_error
    assert expected in (repo / path).read_text()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("grep", {"pattern": ESCAPED_MASK}),
        ("bash", {"command": f"grep -rnF '{MASK}' *.py 2>/dev/null | head -5"}),
    ],
)
async def test_the_literal_text_can_be_searched(run_tool, name, arguments):
    assert "constants.py:1:" in (await run_tool(name, arguments)).content


async def test_an_extension_tool_does_not_receive_the_mask(chat, model):
    received_arguments = add_tool(chat)
    model.script(call("probe", rows=[{"value": f"a {MASK}"}]), say("Done."))
    await chat.send("Go")
    assert chat.results[0].is_error and received_arguments == []


async def test_a_subagent_cannot_write_the_mask(chat, model):
    write = call("write", path="copy.txt", content=MASK)
    model.script(call("task", prompt=f"Copy {MASK}"), write, say("Refused."), say("Done."))
    await chat.send("Go")
    assert [result.is_error for result in chat.results] == [False, True]
    assert not chat.state.draft


async def test_the_files_api_and_mcp_requests_refuse_the_mask(workbench, chat):
    files = workbench.sessions.get(chat.id).files
    with pytest.raises(Invalid, match="contains a mask"):
        await files.write({files.locate("copy.txt"): MASK.encode()})
    with pytest.raises(Invalid, match="contains a mask"):
        await workbench.request(CallMcpTool(chat.id, "notes", "save", {"text": MASK}))


async def test_a_view_neither_runs_nor_shares_the_mask(repo):
    write_files(repo, FILES)
    async with ViewDriver.open(repo) as viewer:
        command = f"'echo {MASK[:4]}' + '{MASK[4:]} > copy.txt'"
        await viewer.mount(f"# made-up-81c7e3d0\ndef view(): return Button('Go', run({command}))")
        assert "contains a mask" in await viewer.run_do("go")
        with pytest.raises(Invalid, match="not shared"):
            await viewer.session.views.saves.share("")
    assert not (repo / "copy.txt").exists() and not (repo / ".pliant").exists()
