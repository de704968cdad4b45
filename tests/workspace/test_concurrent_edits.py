"""A draft detects the user's edits during a command, and loses no ignored or moved file."""

import pytest

from pliant.protocol.errors import Conflict
from tests.support import run_git, snapshot_directory, write_files
from tests.workspace.support import (
    TEN_LINES,
    THIRTY_LINES,
    call_edit,
    during_command,
    save_like_editor,
)

EDIT_FIRST_LINE = "sed -i 's/line 1$/agent/' "
BOTH_EDITS = TEN_LINES.replace("line 1\n", "agent\n").replace("line 9", "user")


async def assert_accept_conflicts(user, repo, *paths):
    before = snapshot_directory(repo)
    with pytest.raises(Conflict):
        await user.accept(*paths)
    assert snapshot_directory(repo) == before


@pytest.mark.parametrize("is_written_first", [True, False])
async def test_accept_asks_after_a_branch_switch_during_a_command(user, repo, is_written_first):
    commands = ["echo x >> calc.py", "true"][:: 1 if is_written_first else -1]
    async with during_command(user, *commands):
        run_git(repo, "checkout", "-qb", "other")
    await user.send("/accept", "cancel")
    assert "began on main, and you are now on other" in user.asks[-1].title


@pytest.mark.parametrize("is_tracked", [True, False])
@pytest.mark.parametrize(
    ("first", "last"), [(EDIT_FIRST_LINE + "lib/a.txt", ":"), (":", "echo agent >> lib/a.txt")]
)
@pytest.mark.parametrize(
    "action",
    [
        lambda lib: (lib / "a.txt").rename(lib / "b.txt"),
        lambda lib: (lib / "a.txt").unlink(),
        lambda lib: (lib.rename(lib.with_name("src")), lib.with_name("other").rename(lib)),
    ],
    ids=["rename", "delete", "swap"],
)
async def test_a_file_that_the_user_moves_during_a_command_conflicts(
    user, repo, action, first, last, is_tracked
):
    write_files(repo, {"lib/a.txt": TEN_LINES, "other/a.txt": "other\n"})
    if is_tracked:
        run_git(repo, "add", ".")
    async with during_command(user, first, last):
        action(repo / "lib")
    await assert_accept_conflicts(user, repo)


async def test_a_new_file_in_a_directory_that_the_user_renames_conflicts(user, repo):
    write_files(repo, {"lib/a.txt": TEN_LINES})
    async with during_command(user, "echo x > lib/new.txt"):
        (repo / "lib").rename(repo / "src")
    await assert_accept_conflicts(user, repo)


async def test_unrelated_edits_during_a_command_cause_no_conflict(user, repo):
    async with during_command(user, "echo x > new.txt", "echo x >> README.md"):
        save_like_editor(repo / "calc.py", "a - b", "mine")
        (repo / "test_calc.py").rename(repo / "renamed.py")
    assert (await user.accept()).paths == ["README.md", "new.txt"]
    assert not (repo / "test_calc.py").exists()


async def test_edit_that_the_user_reverts_during_a_command_conflicts(user, repo):
    write_files(repo, {"a.txt": TEN_LINES})
    run_git(repo, "add", ".")
    save_like_editor(repo / "a.txt", "line 9", "user")
    async with during_command(user, EDIT_FIRST_LINE + "a.txt"):
        save_like_editor(repo / "a.txt", "user", "line 9")
    await assert_accept_conflicts(user, repo)


@pytest.mark.parametrize("later_command", [None, "true", "touch local/app.cfg"])
async def test_edits_of_an_ignored_file_are_merged(start, repo, later_command):
    write_files(repo, {".gitignore": "local/\n", "local/app.cfg": TEN_LINES})
    user = await start()
    await user.run_turn("echo > local/first", "sleep 0.1", EDIT_FIRST_LINE + "local/app.cfg")
    await user.leave()
    save_like_editor(repo / "local/app.cfg", "line 9", "user")
    user = await start(session=user.id)
    if later_command:
        await user.run_turn(later_command)
    review = await user.review()
    assert (
        review.files,
        [(byproduct.path, byproduct.files) for byproduct in review.byproducts],
    ) == (
        [],
        [("local/", 2)],
    )
    await user.accept("local")
    assert (repo / "local/app.cfg").read_text() == BOTH_EDITS


@pytest.mark.parametrize(
    ("path", "command"),
    [
        ("local/app.cfg", "sed -i 's/line 9/agent/' local/app.cfg"),
        ("local/app.cfg", "rm local/app.cfg"),
        ("app.cfg", "sed -i 's/line 9/agent/' app.cfg"),
        ("local/app.db", "echo agent >> local/app.db"),
        ("local/new.cfg", "echo agent > local/new.cfg"),
        ("local/app.cfg", "touch local/{1..2100}; echo agent > local/app.cfg"),
    ],
)
async def test_conflicting_edits_of_an_ignored_file_lose_neither_side(user, repo, path, command):
    files = {"local/app.cfg": TEN_LINES, "app.cfg": TEN_LINES, "local/app.db": b"\0"}
    write_files(repo, {".gitignore": "local/\n/app.cfg\n", **files})
    await user.run_turn(command)
    write_files(repo, {path: TEN_LINES.replace("line 9", "user")})
    assert "user" not in await user.run(f"cat {path}; touch -c {path}")
    await assert_accept_conflicts(user, repo, path.partition("/")[0])


async def test_a_file_tool_does_not_hide_a_conflict_in_a_byproduct(user, repo):
    write_files(repo, {".gitignore": "local/\n"})
    await user.run_turn("mkdir local; echo agent > local/new.cfg")
    write_files(repo, {"local/new.cfg": "user\n"})
    await user.run_turn("true", call_edit("local/new.cfg", "agent", "tool"))
    await assert_accept_conflicts(user, repo)


@pytest.mark.parametrize(
    ("commands", "copy"),
    [
        (["echo > out/x", "sleep 0.1", "mv notes.txt out/"], "out/notes.txt"),
        (["cp notes.txt out/other", "sleep 0.1", "rm notes.txt"], "out/other"),
        (["mv notes.txt out/; echo changed > out/notes.txt"], "out/notes.txt"),
        (["mv notes.txt out/other; echo more >> out/other"], "out/other"),
        (["gzip notes.txt; mv notes.txt.gz out/"], "out/notes.txt.gz"),
        (["gzip -c notes.txt > out/backup.gz; rm notes.txt"], "out/backup.gz"),
        (["mkdir __pycache__; mv notes.txt __pycache__/"], "__pycache__/notes.txt"),
        (["tar czf out/all.tgz notes.txt; rm notes.txt"], "out/all.tgz"),
        (["mkdir node_modules; mv notes.txt node_modules/"], "node_modules/notes.txt"),
    ],
)
async def test_the_only_copy_survives_a_move_into_an_ignored_directory(user, repo, commands, copy):
    write_files(repo, {".gitignore": "out/\n", "notes.txt": THIRTY_LINES, "out/old": ""})
    await user.run_turn(*commands)
    assert (await user.accept(token=(await user.review()).token)).paths == sorted(
        [copy, "notes.txt"]
    )
    assert (repo / copy).exists()


@pytest.mark.parametrize("target", ["out", "source"])
async def test_accepting_an_ignored_directory_keeps_a_file_that_moved_out(user, repo, target):
    write_files(repo, {".gitignore": "out/\ndata/\n", "data/notes.txt": THIRTY_LINES})
    await user.run_turn(f"mkdir {target}; mv data/notes.txt {target}/")
    await user.accept("data")
    assert (repo / target / "notes.txt").read_text() == THIRTY_LINES
