"""Undo, redo and rewind, after an accept and in the modes that write directly."""

import os

import pytest

from pliant.formatting.plain_text import render_plain_text
from pliant.protocol.errors import Conflict, PliantError
from pliant.protocol.requests import drafts as r
from pliant.testing import call
from tests.support import run_git, snapshot_directory, write_files
from tests.workspace.support import (
    TEN_LINES,
    call_edit,
    call_write,
    for_every_draft_kind,
    for_one_draft_kind,
    run_after,
    save_like_editor,
)


@for_one_draft_kind
@pytest.mark.parametrize("mode", ["read-only", "workspace-write", "danger-full-access"])
async def test_undo_reverts_only_agent_changes_and_leaves_git_untouched(start, repo, mode):
    write_files(repo, {"a.txt": TEN_LINES, "staged.txt": "x\n", ".gitignore": "cache/\n"})
    run_git(repo, "add", "staged.txt")
    user = await start(sandbox=mode)
    answers = ["once"] * (mode == "danger-full-access")
    await user.run_turn(
        call_edit("a.txt", "line 2\n", "agent\n"), "rm calc.py; echo x > b.txt", answers=answers
    )
    await user.accept()
    save_like_editor(repo / "a.txt", "line 9", "user")
    write_files(repo, {"note.txt": "mine\n", "cache/big": "mine\n"})
    run_git(repo, "add", "note.txt")
    repository, after_accept = snapshot_directory(repo / ".git"), snapshot_directory(repo)
    await user.connection.request(r.Undo(user.id, confirmed=mode == "danger-full-access"))
    assert (repo / "a.txt").read_text() == TEN_LINES.replace("line 9", "user")
    assert {*os.listdir(repo)} >= {"calc.py", "note.txt", "cache"}
    assert not (repo / "b.txt").exists()
    assert snapshot_directory(repo / ".git") == repository
    await user.send("/redo")
    assert snapshot_directory(repo) == after_accept


@for_one_draft_kind
async def test_undo_restores_a_deleted_file_with_its_mode_outside_git(start, tmp_path):
    write_files(plain := tmp_path / "plain", {"key": b"\0\xff", "deep/a.txt": "a\r\n"})
    (plain / "key").chmod(0o600)
    before, user = snapshot_directory(plain), await start(plain, sandbox="workspace-write")
    assert (await user.run_turn("rm -r key deep")).changes == ["deep/a.txt", "key"]
    await user.undo()
    assert snapshot_directory(plain) == before


@for_one_draft_kind
async def test_undo_restores_files_that_git_converts_or_assumes_unchanged(writer, repo):
    write_files(
        repo, {".gitattributes": "*.txt text=auto\n", "crlf.txt": "a\r\nb\r\n", "local": "1"}
    )
    write_files(repo, {".gitignore": ".env\n", ".env": "A=1\n"})
    os.utime(repo / "crlf.txt", (1, 1))
    run_git(repo, "add", ".")
    run_git(repo, "update-index", "--assume-unchanged", "local")
    write_files(repo, {"local": "mine"})
    before = snapshot_directory(repo)
    await writer.run_turn("rm crlf.txt local .env")
    await writer.undo()
    assert snapshot_directory(repo) == before


@for_one_draft_kind
async def test_undo_keeps_a_directory_that_a_command_stops_ignoring(writer, repo):
    write_files(repo, {".gitignore": "data/\n", "data/x": "x"})
    before = snapshot_directory(repo)
    await writer.run_turn("rm .gitignore; touch data/x")
    await writer.undo()
    assert snapshot_directory(repo) == before


@for_one_draft_kind
async def test_undo_keeps_user_edits_made_between_steps(writer, repo):
    write_files(repo, {"a.txt": TEN_LINES})

    def user_edits():
        save_like_editor(repo / "a.txt", "line 5", "user")
        write_files(repo, {"note.txt": "mine\n"})

    steps = [call("read", path="a.txt"), call_edit("a.txt", "line 9", "second")]
    await writer.run_turn(
        call_edit("a.txt", "line 1\n", "first\n"), "true", run_after(user_edits, steps[0]), steps[1]
    )
    await writer.undo()
    assert (repo / "a.txt").read_text() == TEN_LINES.replace("line 5", "user")
    assert (repo / "note.txt").exists()


@for_one_draft_kind
async def test_an_undo_that_conflicts_writes_nothing(writer, repo):
    await writer.run_turn(call_write("a.txt", "agent\n"), call_write("b.txt", "agent\n"))
    write_files(repo, {"b.txt": "agent\nmine\n"})
    with pytest.raises(Conflict, match=r"b\.txt"):
        await writer.undo()
    assert (repo / "a.txt").exists()
    await writer.send("/undo", "rest")
    assert not (repo / "a.txt").exists()
    assert (repo / "b.txt").read_text() == "agent\nmine\n"


@for_one_draft_kind
async def test_new_change_clears_redo(writer):
    await writer.run_turn(call_write("a.txt", "1"))
    await writer.undo()
    await writer.run_turn(call_write("b.txt", "2"))
    with pytest.raises(PliantError, match="Nothing to redo"):
        await writer.redo()


@for_one_draft_kind
async def test_undo_without_a_session_reverts_the_latest_change_and_notifies_its_session(
    start, repo, model
):
    first, second = await start(sandbox="workspace-write"), await start(sandbox="workspace-write")
    await first.run_turn(call_write("a.txt", "1"))
    await second.run_turn(call_write("b.txt", "2"))
    await second.leave()
    assert (await first.connection.request(r.Undo())).paths == ["b.txt"]
    await first.leave()
    await (await start(session=second.id)).run_turn()
    assert "undid your changes to b.txt" in str(model.requests[-1].body)


@for_every_draft_kind
async def test_accept_keeps_hard_links_attributes_and_modes(user, repo):
    os.link(repo / "calc.py", repo.parent / "twin")
    (repo / "README.md").chmod(0o640)
    if hasattr(os, "setxattr"):
        os.setxattr(repo / "README.md", "user.tag", b"kept")
    await user.run_turn(
        call_edit("calc.py", "a - b", "a + b"), call_edit("README.md", "Demo", "Show")
    )
    await user.accept()
    assert "a + b" in (repo.parent / "twin").read_text()
    assert (repo / "README.md").stat().st_mode & 0o777 == 0o640
    if hasattr(os, "getxattr"):
        assert os.getxattr(repo / "README.md", "user.tag") == b"kept"


def get_disk_usage(home):
    return sum(file.lstat().st_blocks * 512 for file in home.rglob("*"))


@for_one_draft_kind
async def test_a_huge_file_and_many_edits_leave_a_small_store(writer, repo, home):
    write_files(repo, {f"src/{number}.txt": TEN_LINES for number in range(500)})
    run_git(repo, "add", ".")
    write_files(repo, {"huge": ""})
    os.truncate(repo / "huge", 5 << 30)
    for number in range(20):
        await writer.run_turn(f"echo more >> src/{number}.txt")
    assert get_disk_usage(home / "history") < 1 << 20


@for_one_draft_kind
async def test_old_steps_are_pruned_to_the_stated_size(writer, repo, home, monkeypatch):
    monkeypatch.setattr("pliant.workspace.undo.history.MAX_HISTORY_BYTES", 350_000)
    for number in range(6):
        write_files(repo, {f"{number}.bin": os.urandom(100_000)})
        await writer.run_turn(f"rm {number}.bin")
    await writer.send("/rewind 1", "cancel")
    assert "no longer kept" in writer.asks[-1].detail.text
    for _ in range(3):
        await writer.undo()
    with pytest.raises(PliantError, match="Nothing to undo"):
        await writer.undo()
    await writer.leave()
    assert get_disk_usage(home / "history") < 450_000


@for_every_draft_kind
async def test_rewind_reverts_the_draft_the_accepts_and_the_conversation(user, repo):
    before = snapshot_directory(repo)
    await user.run_turn(call_write("a.txt", "one\n"))
    await user.run_turn(call_write("a.txt", "two\n"), call_write("b.txt", "two\n"))
    await user.accept()
    await user.run_turn(call_write("c.txt", "three\n"))
    exchange = await user.send("/rewind", "2", "both")
    assert render_plain_text(user.asks[-1].detail).split("\n")[:3] == [
        "modified  a.txt  +1 -1",
        "deleted   b.txt  +0 -1",
        "deleted   c.txt  +0 -1",
    ]
    assert snapshot_directory(repo) == before
    assert (len(user.state.turns), exchange.reply.directive.value) == (1, "Go on.")
    await user.accept()
    assert snapshot_directory(repo).keys() - before == {"a.txt"}
    assert (repo / "a.txt").read_text() == "one\n"


@for_one_draft_kind
@pytest.mark.parametrize(
    ("choice", "turns", "exists"), [("files", 1, False), ("conversation", 0, True)]
)
async def test_rewind_can_revert_only_files_or_only_the_conversation(
    writer, repo, choice, turns, exists
):
    await writer.run_turn("echo x > a.txt")
    await writer.send("/rewind 1", choice)
    assert (len(writer.state.turns), (repo / "a.txt").exists()) == (turns, exists)
