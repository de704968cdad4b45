"""Undo without a write journal restores what git does not store, or reports that it cannot."""

import os

import pytest

from pliant.protocol.errors import PliantError
from pliant.protocol.requests.drafts import Undo
from pliant.testing import call
from pliant.workspace.blobs import BlobStore
from pliant.workspace.changeset import Change, TreeChange, get_default_mode
from pliant.workspace.undo.history import MAX_STEPS, UndoHistory
from tests.support import run_git, run_pliant, snapshot_directory, write_files
from tests.workspace.support import during_command, for_one_draft_kind

pytestmark = [for_one_draft_kind, pytest.mark.usefixtures("without_journal")]


def commit_files(repo, files):
    write_files(repo, files)
    for name in files:
        os.utime(repo / name, (1, 1))  # Git rereads a file that is as new as its index.
    run_git(repo, "add", ".")
    run_git(repo, "commit", "-qm", "More")


def read_directory_modes(repo):
    directories = (path for path in repo.rglob("*") if path.is_dir() and ".git" not in path.parts)
    return {path: path.stat().st_mode for path in directories}


@pytest.fixture(params=["racy", "old"])
def age(request, monkeypatch):
    """Files changed in the current second are backed up; older ones are restored from git."""
    if request.param == "old":
        monkeypatch.setattr(
            "pliant.workspace.undo.tree_metadata.TreeMetadata.list_racy_files", lambda self, now: []
        )


async def test_undo_restores_moved_and_deleted_directories_with_their_modes(writer, repo, age):
    commit_files(repo, {"a/x": "1", "b/x": "2", "old/y": "3", "private/key": "4"})
    for name in ("empty", "private/empty"):
        (repo / name).mkdir()
    (repo / "private/key").chmod(0o600)
    (repo / "private").chmod(0o700)
    before = snapshot_directory(repo), read_directory_modes(repo)
    moves = "mv old new; ln -s new old; mv a c; mv b a"
    await writer.run_turn("true", f"{moves}; rm -r private; echo > empty/z")
    await writer.undo(confirmed=True)
    assert (snapshot_directory(repo), read_directory_modes(repo)) == before


async def test_a_change_that_keeps_the_size_and_the_time_is_undone(writer, repo):
    commit_files(repo, {"a": "1\n", "b": "1\n"})
    run_git(repo, "config", "core.trustCtime", "false")
    result = await writer.run_turn("echo 2 > a; touch -r b a; chmod 600 b")
    assert result.changes == ["a", "b"]
    await writer.undo(confirmed=True)
    assert ((repo / "a").read_text(), (repo / "b").stat().st_mode) == ("1\n", get_default_mode())


async def test_undo_restores_files_that_a_git_filter_changes(writer, repo, age):
    run_git(repo, "config", "filter.strip.clean", "grep -v output")
    run_git(repo, "config", "filter.upper.clean", "tr a-z A-Z")
    rules = "*.ipynb filter=strip\n*.up filter=upper\n"
    commit_files(repo, {".gitattributes": rules, "a.ipynb": "code\noutput\n", "b.up": "quiet\n"})
    before = snapshot_directory(repo)
    await writer.run_turn("rm a.ipynb b.up")
    await writer.undo(confirmed=True)
    assert snapshot_directory(repo) == before


@pytest.mark.parametrize("age", ["old"], indirect=True)
async def test_undo_restores_mixed_line_endings(writer, repo, age):
    commit_files(repo, {".gitattributes": "* text=auto\n", "mixed": "a\r\nb\n"})
    await writer.run_turn("rm mixed")
    await writer.undo(confirmed=True)
    assert (repo / "mixed").read_bytes() == b"a\r\nb\n"


async def test_undo_restores_a_file_created_between_turns(writer, repo):
    write_files(repo, {"deep/a": "1"})
    await writer.run_turn("true")
    await writer.run_turn("true")
    write_files(repo, {"deep/mine": "only copy"})
    await writer.run_turn("rm deep/mine")
    await writer.undo(confirmed=True)
    assert (repo / "deep/mine").read_text() == "only copy"


@pytest.mark.parametrize("max_checked_files", [1, 1000])
async def test_undo_removes_new_ignored_files_and_reports_dependency_directories(
    writer, repo, monkeypatch, max_checked_files
):
    monkeypatch.setattr("pliant.workspace.undo.snapshot.MAX_CHECKED_FILES", max_checked_files)
    files = {"logs/a": "", "node_modules/p/lib/i.js": "", ".venv/lib/m.py": ""}
    write_files(repo, {".gitignore": ".env\nlogs/\nout/\nnode_modules/\n.venv/\n", **files})
    await writer.run_turn(
        "mkdir out .venv/lib/__pycache__; tee .env logs/b out/x node_modules/p/lib/i.js <calc.py"
    )
    assert (await writer.undo(confirmed=True)).message == (
        "Undid the changes to .env, logs/b, out/x."
        " Not taken back: node_modules/ (an ignored directory)."
    )


@pytest.mark.parametrize("job", [call("bash", command="sleep 60", background=True), "sleep 60 &"])
async def test_undo_reports_a_job_that_outlives_its_turn(writer, job):
    await writer.run_turn("echo > a", job)
    message = (await writer.undo(confirmed=True)).message
    assert message.startswith("Undid the changes to a. Not taken back: what `sleep 60")
    assert message.count("background") == 1


def test_only_the_latest_steps_and_their_contents_are_kept(kind, tmp_path):
    (tree := tmp_path / "tree").mkdir()
    source, before = BlobStore(tmp_path / "blobs"), None
    with UndoHistory(tree, tmp_path / "data").lock() as history:
        for number in range(MAX_STEPS + 1):
            after = source.put(b"%d" % number, get_default_mode())
            history.apply_change(
                "session", str(number), TreeChange([Change("a", before, after)]), source
            )
            assert len(history.list_applied_steps()) <= MAX_STEPS
            before = after
        steps = history.list_applied_steps()
        assert len(os.listdir(history.blobs.directory)) == len(steps) + 1 > 0.9 * MAX_STEPS
        assert not history.is_complete_since(steps[0].timestamp - 60)
        history.reverse_steps(steps[::-1])
    assert (tree / "a").read_text() == str(MAX_STEPS - len(steps))


async def test_undo_restores_small_ignored_directories_and_reports_a_huge_file(writer, repo):
    write_files(repo, {".gitignore": "data/\nout/\n", "data/db": b"\0a", "out/x": "only copy"})
    before = snapshot_directory(repo)
    write_files(repo, {"huge": ""})
    os.truncate(repo / "huge", 5 << 30)
    await writer.run_turn("echo oops >> data/db; rm -r out huge")
    assert "huge (too large to keep)" in (await writer.undo(confirmed=True)).message
    assert snapshot_directory(repo) == before


async def run_beside_user(writer, repo):
    async with during_command(writer, "echo agent > agent.txt"):
        write_files(repo, {"note.txt": "mine\n"})


async def test_undo_lists_the_unattributed_files_and_keeps_the_chosen_one(writer, repo):
    await run_beside_user(writer, repo)
    await writer.send("/undo", "cancel")
    assert writer.asks[-1].detail.text == "agent.txt\nnote.txt"
    assert (repo / "agent.txt").exists()
    await writer.send("/undo", "choose", "2", "undo")
    assert (repo / "note.txt").exists()
    assert not (repo / "agent.txt").exists()


async def test_an_unattended_undo_lists_the_unattributed_files_and_needs_a_flag(writer, repo):
    await run_beside_user(writer, repo)
    with pytest.raises(PliantError, match=r"agent\.txt, note\.txt.*--yes"):
        await writer.connection.request(Undo())
    await writer.leave()
    assert run_pliant("undo", "--yes", "--keep", "missing", cwd=repo).returncode == 2
    assert run_pliant("undo", "--yes", "--keep", "note.txt", cwd=repo).returncode == 0
    assert (repo / "note.txt").exists()
    assert not (repo / "agent.txt").exists()
