"""A file that renamed_file and changed is one entry of the review."""

import pytest

from pliant.formatting.drafts import format_diff
from pliant.workspace.rename_detection import detect_renames
from tests.support import snapshot_directory, write_files
from tests.workspace.support import THIRTY_LINES, for_one_draft_kind

FIRST = THIRTY_LINES.replace("line 1\n", "first\n")
BOTH = FIRST.replace("line 30\n", "last\n")


@pytest.fixture
async def renamed_file(user, repo):
    write_files(repo, {"old.txt": THIRTY_LINES})
    await user.run("mv old.txt new.txt; sed -i 's/^line 1$/first/; s/^line 30$/last/' new.txt")
    (file,) = (await user.review()).files
    return file


async def test_the_review_shows_only_what_changed(renamed_file, user, repo):
    assert (renamed_file.kind, renamed_file.old_path, renamed_file.added, renamed_file.removed) == (
        "renamed",
        "old.txt",
        2,
        2,
    )
    assert format_diff([renamed_file]).startswith("--- a/old.txt\n+++ b/new.txt\n")
    await user.accept("new.txt")
    assert ((repo / "new.txt").read_text(), (repo / "old.txt").exists()) == (BOTH, False)


async def test_accepting_a_hunk_moves_the_file_and_leaves_the_other_hunk(renamed_file, user, repo):
    before = snapshot_directory(repo)
    await user.accept(hunks=[renamed_file.hunks[0].id])
    assert ((repo / "new.txt").read_text(), (repo / "old.txt").exists()) == (FIRST, False)
    (remaining,) = (await user.review()).files
    assert (remaining.kind, [hunk.id for hunk in remaining.hunks]) == (
        "modified",
        [renamed_file.hunks[1].id],
    )
    await user.undo()
    assert snapshot_directory(repo) == before


async def test_rejecting_every_hunk_leaves_a_plain_rename(renamed_file, user, repo):
    for hunk in renamed_file.hunks:
        await user.reject(hunks=[hunk.id])
    (remaining,) = (await user.review()).files
    assert (remaining.kind, remaining.hunks) == ("renamed", [])
    await user.accept()
    assert (repo / "new.txt").read_text() == THIRTY_LINES


@for_one_draft_kind
async def test_an_edit_of_the_old_file_is_a_conflict(renamed_file, user, repo):
    write_files(repo, {"old.txt": THIRTY_LINES.replace("line 15", "mine")})
    assert (await user.review()).conflicts == ["old.txt"]


def test_detect_renames_pairs_closest_files_and_ignores_brackets():
    deleted = {"a": THIRTY_LINES.encode(), "b": b"one() {\n}\n\n"}
    added = {"far": BOTH.encode(), "near": FIRST.encode(), "c": b"two() {\n}\n\n"}
    assert detect_renames(deleted, added) == {"near": "a"}
