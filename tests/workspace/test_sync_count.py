"""Durability costs a constant number of sequential syncs, and none where nothing changes."""

import os

import pytest

from pliant import durable_writes
from tests.support import write_files
from tests.workspace.support import for_one_draft_kind


@pytest.fixture
def syncs(monkeypatch):
    """The list of sync calls so far: "file" or "file system"."""
    calls, fsync, sync_file_system = [], os.fsync, durable_writes._sync_file_system
    monkeypatch.setattr(os, "fsync", lambda fd: (calls.append("file"), fsync(fd)))
    monkeypatch.setattr(
        durable_writes,
        "_sync_file_system",
        lambda fd: (calls.append("file system"), sync_file_system(fd)),
    )
    return calls


@pytest.mark.parametrize("mode", ["read-only", "workspace-write"])
async def test_a_session_that_changes_nothing_syncs_nothing(start, syncs, mode):
    user = await start(sandbox=mode)
    await user.run_turn("true")  # The first use of a workspace registers it.
    await user.leave()
    syncs.clear()
    user = await start(sandbox=mode)
    await user.run_turn("cat calc.py", "true")
    await user.run_turn("true")
    await user.leave()
    assert not syncs


async def test_a_shell_step_and_a_later_idle_turn_sync_nothing(user, syncs):
    await user.connection.sessions.get(user.id).shell.run("echo x > new.txt")
    assert not syncs
    await user.run_turn("true")
    assert syncs
    syncs.clear()
    await user.run_turn("true")
    assert await user.get_pending_changes() == {"new.txt": "added"}
    assert not syncs


@for_one_draft_kind
async def test_only_a_large_accept_syncs_the_file_system(user, repo, syncs):
    write_files(repo, {f"many/{number}": "old" for number in range(300)})
    await user.run_turn("for n in {0..9}; do echo small $n > many/$n; done")
    await user.accept()
    assert set(syncs) == {"file"}
    await user.run_turn("for n in {0..299}; do echo large $n > many/$n; done")
    syncs.clear()
    await user.accept()
    assert "file system" in syncs
    assert len(syncs) < 20
