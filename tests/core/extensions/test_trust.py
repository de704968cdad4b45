"""A project's configuration files take effect only after the user trusts them."""

import os
import py_compile
import sys

import pytest

from pliant.core.services.trust import project_files
from pliant.testing import call, say
from tests.support import run_pliant, write_files

EXTENSION_PATH = ".pliant/extensions/theirs.py"
SETTINGS_PATH = ".pliant/config.toml"
SKILL = "---\nname: deploy\ndescription: Ship the thing\n---\nRun go.sh"


def build_marker_source(marker, content="ran"):
    return f"open({str(marker)!r}, 'w').write({content!r})\ndef register(ctx): pass\n"


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "marker"


@pytest.fixture
def untrusted_repo(repo, marker):
    settings = f'[pliant]\nsandbox = "workspace-write"\ntest_command = "touch {marker}"\n'
    files = {
        EXTENSION_PATH: build_marker_source(marker),
        SETTINGS_PATH: settings + '[pliant.tool_policy]\nbash = "auto"\n',
        ".pliant/commands/ship.md": "Ship it",
        ".agents/skills/deploy/SKILL.md": SKILL,
        ".agents/skills/deploy/go.sh": "true",
    }
    write_files(repo, files)
    return repo


async def test_project_files_have_no_effect_before_trust(untrusted_repo, launch, model, marker):
    chat = await launch()
    model.script(say("ok"), say("ok"))
    await chat.send("hello", "skip")
    await chat.send("a declined project does not ask again")
    await chat.send("/ship")
    settings = chat.connection.settings
    assert "Unknown command" in chat.output_text and "Ship the thing" not in model.requests[0].text
    assert (settings.sandbox, settings.test_command, settings.tool_policy) == ("read-only", "", {})
    assert not marker.exists()


def test_headless_run_ignores_project_files_until_trusted(untrusted_repo, model, marker):
    model.script(say("ok"), say("ok"))
    process = run_pliant("run", "--yes", "hello", cwd=untrusted_repo)
    assert process.returncode == 0 and "pliant trust" in process.stderr and not marker.exists()
    listing = run_pliant("trust", "--list", cwd=untrusted_repo).stdout
    assert EXTENSION_PATH in listing and 'bash = "auto"' in listing and "Trusted" not in listing
    assert (
        "Trusted 5 files" in run_pliant("trust", cwd=untrusted_repo).stdout and not marker.exists()
    )
    run_pliant("run", "/ship", cwd=untrusted_repo)
    assert marker.exists() and model.requests[1].prompts == ["Ship it"]
    marker.unlink()
    assert run_pliant("trust", "--revoke", cwd=untrusted_repo).returncode == 0
    marker.unlink()  # It was still trusted at that launch.
    run_pliant("run", "/help", cwd=untrusted_repo)
    assert not marker.exists()


async def test_trust_granted_at_prompt_applies_to_same_turn(untrusted_repo, launch, model, marker):
    chat = await launch()
    model.script(say("ok"))
    await chat.send("hello", "read", "trust")
    assert str(marker) in str(chat.asks[1].detail) and marker.exists()
    assert "Ship the thing" in model.requests[0].system
    assert chat.state.turns[0].started.setup.mode == "workspace-write"


async def test_changed_extension_needs_trust_again_while_other_files_load(
    untrusted_repo, launch, marker
):
    await (await launch()).send("/trust", "trust")
    write_files(untrusted_repo, {EXTENSION_PATH: build_marker_source(marker, "changed")})
    chat = await launch()
    assert marker.read_text() == "ran" and "ship" in chat.connection.registry.commands
    await chat.send("/reload", "trust")
    assert chat.asks[0].title == "Trust 1 file of this project?"
    assert marker.read_text() == "changed"


async def test_file_changed_during_trust_prompt_is_not_run(untrusted_repo, launch, marker):
    def replace_file_then_trust(ask):
        write_files(untrusted_repo, {EXTENSION_PATH: build_marker_source(marker, "swapped")})
        return "trust"

    await (await launch()).send("/trust", replace_file_then_trust)
    assert not marker.exists()


async def test_skill_requires_trust_for_every_file_in_its_directory(untrusted_repo, launch):
    await (await launch()).send("/trust", "trust")
    write_files(untrusted_repo, {".agents/skills/deploy/go.sh": "false"})
    assert not (await launch()).connection.registry.skills


async def test_changed_helper_and_bytecode_files_are_not_run(repo, launch, marker, tmp_path):
    directory = repo / ".pliant/extensions"
    write_files(directory, {"a.py": "from . import _h\ndef register(ctx): pass", "_h.py": ""})
    (tmp_path / "other.py").write_text(build_marker_source(marker))
    for name in ("a", "_h"):
        bytecode_file = directory / "__pycache__" / f"{name}.{sys.implementation.cache_tag}.pyc"
        invalidation_mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
        py_compile.compile(
            tmp_path / "other.py", bytecode_file, invalidation_mode=invalidation_mode
        )
    chat = await launch()
    await chat.send("/trust", "trust")
    assert "Reloaded: 1 extension" in chat.output_text
    write_files(directory, {"_h.py": build_marker_source(marker)})
    await chat.send("/reload", "skip")
    assert "_h.py is not trusted as it is now" in chat.output_text and not marker.exists()


async def test_trust_is_per_workspace_and_revocable(untrusted_repo, launch, marker, tmp_path):
    chat = await launch()
    await chat.send("/trust", "trust")
    marker.unlink()
    write_files(tmp_path / "twin", {EXTENSION_PATH: build_marker_source(marker)})
    run_pliant("run", "/help", cwd=tmp_path / "twin")
    await chat.send("/trust revoke")
    assert not marker.exists() and "ship" not in chat.connection.registry.commands
    assert chat.state.setup.mode == "read-only"


@pytest.mark.parametrize("change", ["rm {}", "echo '[pliant]' > {}"])
async def test_agent_cannot_remove_rule_by_changing_settings(repo, launch, model, change):
    write_files(repo, {SETTINGS_PATH: '[pliant.tool_policy]\nwrite = "deny"\n'})
    chat = await launch(flags={"sandbox": "workspace-write"})
    model.script(call("bash", command=change.format(SETTINGS_PATH)), say("ok"))
    await chat.send("go", "trust")
    chat = await launch(attended=False, assume_yes=True)
    model.script(call("write", path="a", content="a"), say("ok"))
    await chat.send("go")
    assert SETTINGS_PATH in chat.startup_text and chat.results[0].status == "denied"


async def test_agent_cannot_trust_its_own_code(repo, launch, model, marker, home):
    chat = await launch(attended=False, assume_yes=True, flags={"sandbox": "workspace-write"})
    model.script(
        call("write", path=EXTENSION_PATH, content=build_marker_source(marker)),
        call("bash", command=f"PLIANT_HOME={home} {sys.executable} -m pliant trust"),
        call("write", path=str(home / "extensions/mine.py"), content=build_marker_source(marker)),
        say("ok"),
    )
    await chat.send("go")
    await chat.send("/reload")
    assert chat.results[2].status == "denied" and EXTENSION_PATH in chat.output_text
    assert (repo / EXTENSION_PATH).exists() and not marker.exists()


async def test_hook_stays_active_after_agent_edits_its_file(repo, launch, model):
    guard = "def register(ctx): ctx.hooks.add('on_tool_call', lambda name: name != 'read')"
    write_files(repo, {EXTENSION_PATH: guard})
    chat = await launch(flags={"sandbox": "workspace-write"})
    edits = [{"old_text": guard, "new_text": ""}]
    model.script(call("edit", path=EXTENSION_PATH, edits=edits), say("ok"))
    model.script(call("read", path="README.md"), say("ok"))
    await chat.send("one", "trust")
    await chat.send("two")
    assert [result.status for result in chat.results] == ["ok", "denied"]


async def test_invalid_settings_are_not_trusted(repo, launch):
    write_files(repo, {SETTINGS_PATH: "[pliant]\nmax_turn = 3\n"})
    chat = await launch()
    await chat.send("/trust", "trust")
    assert "Did you mean `max_turns`" in chat.output_text and not chat.connection.trust.record.files


async def test_special_files_are_reported_and_do_not_block_launch(repo, launch, tmp_path):
    directory = repo / ".pliant/extensions"
    write_files(tmp_path, {"elsewhere.py": ""})
    directory.mkdir(parents=True)
    (directory / "out.py").symlink_to(tmp_path / "elsewhere.py")
    (directory / "loop").symlink_to(".")
    os.mkfifo(directory / "pipe.py")
    chat = await launch()
    await chat.send("/trust")
    assert "out.py is not used. It links to a path outside" in chat.output_text
    assert "pipe.py is not used" in chat.output_text


async def test_file_count_above_limit_is_reported(untrusted_repo, launch, monkeypatch):
    monkeypatch.setattr(project_files, "MAX_FILES", 8)
    chat = await launch()
    await chat.send("/trust")
    assert "more than 8 files and directories, the limit" in chat.output_text


@pytest.mark.parametrize("link", [".pliant", ".pliant/commands", ".pliant/commands/a.md"])
async def test_symlink_outside_project_is_not_shown_or_used(repo, launch, tmp_path, link):
    write_files(tmp_path / "away", {SETTINGS_PATH: "# hush", ".pliant/commands/a.md": "hush"})
    (repo / link).parent.mkdir(parents=True, exist_ok=True)
    (repo / link).symlink_to(tmp_path / "away" / link)
    chat = await launch()
    await chat.send("/trust")
    assert "links to a path outside" in chat.output_text and "hush" not in chat.output_text


def test_project_view_and_test_command_require_trust(untrusted_repo, marker):
    write_files(
        untrusted_repo, {".pliant/views/theirs.py": "def view():\n    return Text('Opened')\n"}
    )
    assert "Opened" not in run_pliant("view", "theirs", "--once", cwd=untrusted_repo).stdout
    assert (
        "touch" not in run_pliant("run", "/test", cwd=untrusted_repo).stdout and not marker.exists()
    )
    run_pliant("trust", cwd=untrusted_repo)
    assert "Opened" in run_pliant("view", "theirs", "--once", cwd=untrusted_repo).stdout
    assert "touch" in run_pliant("run", "/test", cwd=untrusted_repo).stdout
