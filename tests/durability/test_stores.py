"""Power cuts while one store is written: the history, a file outside the workspace, a setting."""

import os
from types import SimpleNamespace

import pytest

from pliant.core.services.settings import save_setting
from pliant.mcp_client.auth import DurableOAuthStore
from pliant.providers.credentials import Credential, Credentials
from pliant.store.server_discovery import ServerDiscovery
from pliant.workspace.changeset import Change, TreeChange, get_default_mode
from pliant.workspace.file_writer import write_outside_workspace
from pliant.workspace.undo.history import UndoHistory
from tests.durability.test_power_cuts import read_tree
from tests.support import write_files


def write_through_history(root, home, contents):
    with UndoHistory(root, home).lock() as history:
        blobs = history.blobs
        changes = [
            Change(
                path, blobs.capture_file(root, path), blobs.put(text.encode(), get_default_mode())
            )
            for path, text in contents.items()
        ]
        history.apply_change("session", "", TreeChange(changes), blobs)


def test_pruning_keeps_every_listed_step_undoable(
    disk, repo, home, restore_crash_points, monkeypatch
):
    monkeypatch.setattr("pliant.workspace.undo.history.MAX_STEPS", 2)
    monkeypatch.setattr("pliant.workspace.undo.history._PRUNE_BATCH_SIZE", 1)
    write_files(repo, {"counter": "0"})
    with disk.record_crash_points() as crash_points:
        for number in range(1, 5):
            write_through_history(repo, home, {"counter": str(number)})
        disk.add_crash_point()
    for _ in restore_crash_points(crash_points):
        with UndoHistory(repo, home).lock() as history:
            number, steps = int((repo / "counter").read_text()), history.list_applied_steps()
            assert len(steps) == [0, 1, 2, 1, 2][number]
            for step in reversed(steps):
                history.reverse_steps([step])
            assert int((repo / "counter").read_text()) == number - len(steps)


def test_a_step_with_many_blobs_survives(disk, repo, home, restore_crash_points, monkeypatch):
    monkeypatch.setattr("pliant.durable_writes.MAX_SEPARATE_SYNCS", 5)
    before = {f"generated/{number}": f"before {number}" for number in range(10)}
    write_files(repo, dict.fromkeys(before, "after"))
    with disk.record_crash_points() as crash_points, UndoHistory(repo, home).lock() as history:
        blobs = history.blobs
        changes = [
            Change(
                path, blobs.put(text.encode(), get_default_mode()), blobs.capture_file(repo, path)
            )
            for path, text in before.items()
        ]
        history.record_change("session", "turn", TreeChange(changes))
        disk.label = "recorded"
        disk.add_crash_point()
    for label in restore_crash_points(crash_points):
        with UndoHistory(repo, home).lock() as history:
            if history.list_applied_steps() or label == "recorded":
                history.reverse_steps(history.list_applied_steps())
                assert before.items() <= read_tree(repo).items()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_power_cut_during_a_rollback_keeps_the_users_edit(
    disk, repo, home, restore_crash_points, monkeypatch
):
    before = "".join(f"line {number}\n" for number in range(200))
    write_files(repo, {"linked": before})
    os.link(repo / "linked", disk.root / "second-name")
    with monkeypatch.context() as patch:  # The process ends just before it commits.
        patch.setattr(UndoHistory, "_commit_index", lambda self: os._exit(0))
        if (child := os.fork()) == 0:
            try:
                write_through_history(repo, home, {"linked": f"agent\n{before}"})
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
    write_files(repo, {"linked": f"agent\n{before}user\n"})
    with disk.record_crash_points() as crash_points, UndoHistory(repo, home).lock():
        disk.add_crash_point()
    for _ in restore_crash_points(crash_points):
        with UndoHistory(repo, home).lock():
            assert (disk.root / "second-name").read_text() == f"{before}user\n"


def test_files_outside_the_workspace_keep_a_whole_copy(disk, home, restore_crash_points):
    directory = disk.root / "outside"
    write_files(directory, {"source": "moved", "edited": "old", "linked": "old linked"})
    os.link(directory / "linked", disk.root / "second-name")
    expected = {"new/target": "moved", "edited": "new", "linked": "new linked"}
    contents = {directory / path: text.encode() for path, text in expected.items()}
    with disk.record_crash_points() as crash_points:
        write_outside_workspace(contents | {directory / "source": None}, home / "scratch")
        disk.label = "written"
        disk.add_crash_point()
    for label in restore_crash_points(crash_points):
        tree = read_tree(directory)
        assert "moved" in (tree.get("source"), tree.get("new/target"))
        assert tree["edited"] in ("old", "new")
        assert {"old linked", "new linked"} & {*tree.values()}  # Or in the staged copy beside it.
        assert label != "written" or tree == expected


def test_credentials_are_old_or_new(disk, home, restore_crash_points):
    host = SimpleNamespace(
        home=SimpleNamespace(data=home / "data"), register_secret=lambda value: None
    )
    credentials, previous = Credentials(host, "provider"), Credential()
    with disk.record_crash_points() as crash_points:
        for credential in (Credential("a", "first"), Credential("b", "second"), Credential()):
            disk.label = [previous, credential]
            credentials.put(credential) if credential.secret else credentials.delete()
            disk.label, previous = [credential], credential
            disk.add_crash_point()
    for allowed in restore_crash_points(crash_points):
        assert credentials.get() in allowed


@pytest.mark.parametrize("disk", ["loop"], indirect=True)  # SQLite's syncs are not recorded.
async def test_a_refreshed_mcp_token_survives(disk, home, restore_crash_points):
    store = DurableOAuthStore(home / "credentials/mcp")
    await store.compare_and_set("token", None, "used", None)
    with disk.record_crash_points() as crash_points:
        await store.compare_and_set("token", "used", "refreshed", None)
        disk.add_crash_point()
    for _ in restore_crash_points(crash_points):
        assert await store.get("token") == "refreshed"


def test_settings_and_the_server_token_survive(disk, repo, home, restore_crash_points):
    write_files(home, {"config.toml": "# A comment\n[pliant]\n"})
    settings_file, server_files = home / "config.toml", ServerDiscovery(home, repo, str(repo))
    before = settings_file.read_text()
    with disk.record_crash_points() as crash_points:
        save_setting(settings_file, "draft", "clone")
        after, token = settings_file.read_text(), server_files.get_or_create_token()
        disk.label = "saved"
        disk.add_crash_point()
    for label in restore_crash_points(crash_points):
        assert settings_file.read_text() in ([after] if label else [before, after])
        assert server_files.read_token() in ([token] if label else ["", token])


async def test_an_export_replaces_the_old_one_whole(disk, repo, model, chat, restore_crash_points):
    write_files(repo, {"export.md": "old export"})
    with disk.record_crash_points() as crash_points:
        await chat.send("/export export.md", "overwrite")
        exported = (repo / "export.md").read_text()
        disk.label = [exported]
        disk.add_crash_point()
    for allowed in restore_crash_points(crash_points):
        assert (repo / "export.md").read_text() in (allowed or ["old export", exported])
