"""Blobs and records that an earlier version left empty or truncated in a power cut."""

import json

import pytest

from pliant.protocol.errors import Conflict
from pliant.protocol.requests.drafts import Undo
from pliant.workspace.changeset import Change, TreeChange, read_entry
from pliant.workspace.merge import MergeConflictError
from pliant.workspace.undo.history import UndoHistory
from tests.support import snapshot_directory, write_files
from tests.workspace.support import TEN_LINES, call_write, for_one_draft_kind

pytestmark = for_one_draft_kind


def truncate_files(directory, pattern, fraction=0.0):
    files = list(directory.rglob(pattern))
    assert files
    for file in files:
        data = file.read_bytes()
        file.write_bytes(data[: int(len(data) * fraction)])


@pytest.mark.parametrize("fraction", [0, 0.5])
@pytest.mark.parametrize("pattern", ["blobs/*", "steps/*", "index.json", "journal.json"])
async def test_accept_and_undo_work_after_damage(start, repo, home, pattern, fraction, monkeypatch):
    user = await start()
    await user.run_turn("echo first > first.txt")
    await user.accept()
    before = snapshot_directory(repo)
    await user.run_turn("echo changed > calc.py")
    await user.accept()
    await user.undo()
    await user.leave()
    if pattern == "journal.json":
        next(home.rglob("index.json")).with_name(pattern).write_text('{"version": 1, "data": {')
    else:
        truncate_files(home, pattern, fraction)
    # Pruning reads the older steps.
    monkeypatch.setattr("pliant.workspace.undo.history.MAX_STEPS", 2)
    monkeypatch.setattr("pliant.workspace.undo.history._PRUNE_BATCH_SIZE", 0)
    user = await start()
    await user.run_turn("echo changed > calc.py")
    await user.accept()
    assert (repo / "calc.py").read_text() == "changed\n"
    await user.undo()
    assert snapshot_directory(repo) == before


async def test_a_damaged_index_is_rebuilt_from_the_steps(user, repo, home):
    before = snapshot_directory(repo)
    await user.run_turn("mv calc.py moved.py")
    await user.accept()
    truncate_files(home, "index.json")
    await user.connection.request(Undo())
    assert snapshot_directory(repo) == before


async def test_undo_names_a_file_whose_saved_copy_is_damaged(user, repo, home):
    await user.run_turn("echo changed > calc.py; echo new > new.txt")
    await user.accept()
    truncate_files(home / "history", "blobs/*")
    with pytest.raises(Conflict, match=r"calc\.py cannot be restored"):
        await user.undo()
    assert (repo / "new.txt").exists()
    applied = await user.connection.request(Undo(user.id, skip_conflicts=True))
    assert "calc.py (its saved copy is damaged or missing)" in applied.message
    assert applied.paths == ["new.txt"]
    assert (repo / "calc.py").read_text() == "changed\n"


async def test_an_older_draft_with_empty_blobs_is_repaired(start, repo, home):
    user = await start()
    await user.run_turn("echo changed > calc.py", call_write("new.txt", "new\n"))
    await user.leave()
    state_file = home / "drafts" / user.id / "draft.json"
    record = json.loads(state_file.read_text())
    record["data"].pop("contents", None)
    state_file.write_text(json.dumps(record))
    truncate_files(home, "blobs/*")
    user = await start(session=user.id)
    assert await user.get_pending_changes() == {"calc.py": "modified", "new.txt": "added"}
    await user.accept()
    assert (repo / "calc.py").read_text() == "changed\n"


async def test_truncated_stub_repository_is_rewritten(start, tmp_path, home):
    write_files(tmp_path / "plain", {"a.txt": "a\n"})
    user = await start(tmp_path / "plain")
    await user.run_turn("true")
    await user.leave()
    for pattern in ("HEAD", "exclude"):
        truncate_files(home / "cache", pattern)
    user = await start(tmp_path / "plain")
    await user.run_turn("cat a.txt > b.txt; mkdir __pycache__; touch __pycache__/a.pyc")
    assert await user.get_pending_changes() == {"b.txt": "added"}


def test_a_step_needs_no_blob_of_its_result(kind, repo, home):
    write_files(repo, {"file": TEN_LINES})
    with UndoHistory(repo, home).lock() as history:
        before = history.blobs.capture_file(repo, "file")
        write_files(repo, {"file": f"{TEN_LINES}agent\n"})
        history.record_change(
            "session", "turn", TreeChange([Change("file", before, read_entry(repo, "file"))])
        )
        write_files(repo, {"file": f"user\n{TEN_LINES}agent\n"})
        with pytest.raises(MergeConflictError):
            history.reverse_steps(history.list_applied_steps())
        write_files(repo, {"file": f"{TEN_LINES}agent\n"})
        history.reverse_steps(history.list_applied_steps())
    assert (repo / "file").read_text() == TEN_LINES
