"""A repository's `.pliant/` applies in each of its subdirectories."""

import shutil
import sys

import pytest

from pliant.bootstrap import open_workbench
from pliant.protocol.requests.mcp import ListMcpServers
from pliant.protocol.requests.views import ListViews
from pliant.testing import call, say
from tests.formats.installation import extract_installation
from tests.support import ROOT, SessionDriver, run_git, run_pliant, write_files

SETTINGS_PATH = ".pliant/config.toml"
DENY_RM = '[pliant]\nmax_turns = 7\n[pliant.tool_policy]\nbash = { "rm *" = "deny" }\n'
COUNTER_EXTENSION = '''def register(ctx):
    def count():
        """Increments a stored counter."""
        ctx.store["count"] = ctx.store.get("count", 0) + 1
        return f"Count: {ctx.store['count']}"

    ctx.commands.register(count)
'''


def trust_files(directory, files):
    write_files(directory, files)
    assert run_pliant("trust", cwd=directory).returncode == 0


@pytest.fixture
def can_remove(model):
    """Returns whether `pliant run --yes` lets the model run `rm` in a directory."""

    def can_remove(directory):
        write_files(directory, {"target.txt": ""})
        model.script(call("bash", command="rm -f target.txt"), say("Done."))
        process = run_pliant("run", "--yes", "-d", directory, "Remove it.", cwd="/")
        is_removed = not (directory / "target.txt").exists()
        assert is_removed or "policy denies" in model.requests[-1].results[-1], process
        return is_removed

    return can_remove


def test_root_rules_apply_after_trust_from_subdirectory(repo, can_remove):
    write_files(repo, {SETTINGS_PATH: DENY_RM})
    assert can_remove(repo / "a/b")
    assert "../../.pliant/config.toml" in run_pliant("trust", cwd=repo / "a/b").stdout
    assert not any(map(can_remove, (repo, repo / "a/b", repo / "other")))
    (repo / SETTINGS_PATH).unlink()
    assert not can_remove(repo / "a")
    run_pliant("trust", "--revoke", cwd=repo / "a")
    assert can_remove(repo)


@pytest.mark.parametrize(
    "rule", ['bash = "auto"', 'bash = { "rm -f *" = "auto" }', 'Bash = "auto"']
)
def test_subdirectory_cannot_loosen_root_rules(repo, can_remove, rule):
    trust_files(repo, {SETTINGS_PATH: DENY_RM})
    trust_files(repo / "sub", {SETTINGS_PATH: f"[pliant.tool_policy]\n{rule}\n"})
    assert not can_remove(repo / "sub")


async def test_path_patterns_are_relative_to_their_own_directory(repo, model):
    rules = 'write = { "sub/locked/*" = "deny", "sub/asked.txt" = "confirm" }'
    trust_files(repo, {SETTINGS_PATH: f"[pliant.tool_policy]\n{rules}\n", "sub/file.txt": ""})
    async with open_workbench(repo / "sub") as workbench:
        paths = ("locked/a.txt", "asked.txt", "free.txt")
        model.script(*(call("write", path=path, content="x") for path in paths), say("Done."))
        await (chat := await SessionDriver.start(workbench)).send("Write.", "once")
        assert [result.status for result in chat.results] == ["denied", "ok", "ok"]


async def test_root_extensions_load_in_subdirectory(repo, model):
    shutil.copy(ROOT / "tests/mcp_client/notes_server.py", repo)
    server = f'[pliant.mcp.notes]\ncommand = "{sys.executable}"\nargs = ["notes_server.py"]\n'
    files = {
        SETTINGS_PATH: DENY_RM + server,
        ".pliant/extensions/counter.py": COUNTER_EXTENSION,
        ".pliant/commands/greet.md": "Greet from the root.",
        ".pliant/commands/shadowed.md": "From the root.",
        ".pliant/skills/deploy/SKILL.md": "---\nname: deploy\ndescription: Deploys.\n---\nSteps.",
        ".pliant/views/status.py": "# Shows the status\ndef view():\n    return Text('ok')\n",
    }
    trust_files(repo, files)
    trust_files(repo / "sub", {".pliant/commands/shadowed.md": "From the subdirectory."})
    for directory, expected in ((repo, "Count: 1"), (repo / "sub", "Count: 2")):
        async with open_workbench(directory) as workbench:
            await (chat := await SessionDriver.start(workbench)).send("/count")
            assert expected in chat.output_text
    async with open_workbench(repo / "sub") as workbench:
        chat = await SessionDriver.start(workbench)
        model.script(say("Hello."), say("Hello."))
        await chat.send("/greet")
        await chat.send("/shadowed")
        assert model.requests[-1].prompts == ["Greet from the root.", "From the subdirectory."]
        assert "deploy: Deploys." in model.requests[-1].system and workbench.settings.max_turns == 7
        views = {view.name: view.description for view in await workbench.request(ListViews())}
        assert views["status"] == "Shows the status"
        [notes] = (await workbench.request(ListMcpServers())).servers
        assert notes.status == "ready", notes.error


async def read_max_turns(directory):
    async with open_workbench(directory) as workbench:
        return workbench.settings.max_turns


async def test_submodule_inherits_settings_and_nested_repository_only_rules(repo, can_remove):
    trust_files(repo, {SETTINGS_PATH: DENY_RM})
    run_git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(repo), "module")
    run_git(repo, "init", "-q", "nested")
    assert not can_remove(repo / "module/inner") and not can_remove(repo / "nested")
    assert [await read_max_turns(repo / name) for name in ("module", "nested")] == [7, 100]


def test_a_linked_worktree_is_restricted_by_the_main_worktree(repo, tmp_path, can_remove):
    trust_files(repo, {SETTINGS_PATH: DENY_RM})
    run_git(repo, "worktree", "add", "-q", str(tmp_path / "worktree"))
    assert not can_remove(tmp_path / "worktree/sub")


def test_rules_of_moved_non_repository_directory_apply(tmp_path, can_remove):
    trust_files(tmp_path / "plain", {SETTINGS_PATH: DENY_RM})
    assert not can_remove((tmp_path / "plain").rename(tmp_path / "moved") / "sub")


def test_home_repository_rules_do_not_apply_to_nested_repository(tmp_path, can_remove):
    run_git(home_directory := tmp_path / "user", "init", "-q")
    run_git(home_directory, "init", "-q", "project")
    trust_files(home_directory, {SETTINGS_PATH: DENY_RM})
    assert not can_remove(home_directory / "notes")
    assert can_remove(home_directory / "project")


def test_version_1_trust_record_applies_in_subdirectory(tmp_path, monkeypatch, can_remove):
    extract_installation(tmp_path / "mnt", restored=False)
    monkeypatch.setenv("PLIANT_HOME", str(tmp_path / "mnt/data"))
    assert not can_remove(tmp_path / "mnt/workspace/replaced")
