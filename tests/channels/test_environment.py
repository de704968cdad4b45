"""Pliant in unusual environments: locales, missing home directories and closed streams."""

import json
import os
import pwd
import subprocess
import sys

import pytest

from pliant.bootstrap import open_workbench
from pliant.protocol.errors import Invalid
from pliant.testing import call, say
from tests.support import PLIANT, SessionDriver, run_pliant


def test_json_output_has_result_when_settings_are_invalid(repo, home):
    (home / "config.toml").write_text("[pliant")
    process = run_pliant("run", "--json", "go", cwd=repo)
    result = json.loads(process.stdout)
    assert (process.returncode, result["type"], result["status"]) == (2, "result", "error")
    assert "config.toml" in result["error"]


def test_unencodable_output_character_is_replaced(repo, model):
    model.script(say("a → b"))
    process = run_pliant("--plain", cwd=repo, stdin="go\n", env={"PYTHONIOENCODING": "latin-1"})
    assert (process.returncode, process.stderr) == (0, "") and "a ? b" in process.stdout


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no such names")
async def test_non_utf8_workspace_path_is_rejected(tmp_path):
    (directory := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    with pytest.raises(Invalid, match="not valid UTF-8"):
        async with open_workbench(directory):
            pass


async def test_pliant_home_suffices_without_home_directory(repo, model, monkeypatch):
    monkeypatch.delenv("HOME")
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    model.script(call("bash", command="echo hi > made"), say("Done"))
    async with open_workbench(repo) as workbench:
        assert (await (await SessionDriver.start(workbench)).send("go")).result.changes == ["made"]
    monkeypatch.delenv("PLIANT_HOME")
    with pytest.raises(Invalid, match="Set HOME or PLIANT_HOME"):
        async with open_workbench(repo):
            pass


async def test_command_requiring_accept_is_denied_without_responder(repo, model):
    model.script(call("write", path="a", content="a"), call("bash", command="cat a"), say("Done"))
    async with open_workbench(repo, {"draft": "sparse"}) as workbench:
        chat = await SessionDriver.start(workbench, attended=False)
        assert (await chat.send("go")).result.status == "denied"


def test_run_succeeds_with_closed_standard_streams(repo, model):
    model.script(say("Done"))
    process = subprocess.run(["sh", "-c", '"$0" run go - <&- >&- 2>&-', PLIANT], cwd=repo)
    assert (process.returncode, model.requests[0].prompts) == (0, ["go"])


def test_ascii_locale_preserves_non_ascii_prompt_path_and_reply(repo, model):
    model.script(call("write", path="é.txt", content="é"), say("Voilà"))
    locale = {"LC_ALL": "C"}  # Python enables its UTF-8 mode in this locale.
    assert run_pliant("run", "--write", "Café", cwd=repo, env=locale).stdout == "Voilà\n"
    assert model.requests[0].prompts == ["Café"] and (repo / "é.txt").exists()
