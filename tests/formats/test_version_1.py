"""Data that version 1 stored still opens completely. The files under `v1` must never change."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from pliant.protocol.requests.sessions import ListSessions
from pliant.protocol.requests.turns import Directive
from pliant.testing import call, say
from pliant.workspace.paths import get_draft_directory, get_history_directory
from tests.support import SessionDriver

V1_DIRECTORY = Path(__file__).with_name("v1")
V1_WORKSPACE_PATH = "/mnt/workspace"


@pytest.fixture
def repo(home, tmp_path):
    """The workspace, with the stored files copied to Pliant's home and updated to its new path."""
    workspace = shutil.copytree(V1_DIRECTORY / "workspace", tmp_path / "workspace")
    shutil.copytree(V1_DIRECTORY / "draft", get_draft_directory(home, "drafted"))
    shutil.copytree(V1_DIRECTORY / "history", get_history_directory(home, workspace))
    (home / "config.toml").write_text('[pliant.tool_policy]\nglob = "confirm"\n')
    with closing(sqlite3.connect(shutil.copy(V1_DIRECTORY / "pliant.db", home))) as store, store:
        assert store.execute("PRAGMA user_version").fetchone() == (1,)
        paths = (V1_WORKSPACE_PATH, str(workspace))
        store.execute("UPDATE sessions SET workspace = replace(workspace, ?, ?)", paths)
        store.execute("UPDATE records SET key = replace(key, ?, ?)", paths)
    return workspace


async def test_session_resumes_with_its_history_and_approval(workbench, model):
    assert [info.id for info in await workbench.request(ListSessions("notes"))] == ["kept"]
    chat = await SessionDriver.start(workbench, "kept")
    model.script(call("glob", pattern="*.txt"), say("Two files."))
    assert (await chat.send("And now?")).result.status == "ok"
    request = model.requests[-1]
    assert request.prompts[0] == "Change the notes" and "Show a counter" in request.prompts[1]
    assert request.results[0] == "first\n" and len(request.results) == 5 and not model.rejections


async def test_save_restores_view_state_and_conversation(chat, workbench):
    directive = (await chat.send("/fork counter")).reply.directive
    assert directive == Directive("switch", directive.value)
    fork = await SessionDriver.start(workbench, directive.value)
    await fork.send("/do Add")
    assert "Count: 3" in fork.output_text and len(fork.state.turns) == 2


async def test_a_draft_is_accepted(workbench, repo):
    await (await SessionDriver.start(workbench, "drafted")).send("/accept")
    assert (repo / "calc.py").read_text() == "def add(a, b):\n    return a + b\n"
    assert (repo / "pkg/new.py").read_text() == "x = 1\n"


async def test_an_accept_is_undone(workbench, repo):
    assert (repo / "notes.txt").read_text() == "second\n"
    await (await SessionDriver.start(workbench, "kept")).send("/undo")
    assert (repo / "notes.txt").read_text() == "first\n"
