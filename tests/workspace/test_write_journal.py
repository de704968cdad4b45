"""The write journal with calls that fail, hard links, and many open files."""

import os
import resource
import sys

import pytest

from tests.support import snapshot_directory, write_files

OPEN_MANY_FILES = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (1000, 1000))
files = [open(f"many/{index}", "w") for index in range(400)]
for file in files:
    file.write("agent")
    file.close()
"""


async def test_a_move_into_a_directory_does_not_save_that_directory(writer, repo):
    """`mv` first tries to rename the file to the directory's own path, which fails."""
    write_files(repo, {"data/huge.bin": "", "notes.txt": "mine\n"})
    os.truncate(repo / "data/huge.bin", 2 << 30)
    assert "refused" not in await writer.run("mv notes.txt data")
    assert (repo / "data/notes.txt").exists()
    assert (await writer.undo()).paths == ["data/notes.txt", "notes.txt"]
    assert (repo / "notes.txt").read_text() == "mine\n"


async def test_exchanged_directories_are_restored(writer, repo):
    write_files(repo, {"a/x": "1", "b/y": "2"})
    before = snapshot_directory(repo)
    exchange = "import ctypes; ctypes.CDLL(None).renameat2(-100, b'a', -100, b'b', 2)"
    await writer.run_turn(f'{sys.executable} -c "{exchange}"')
    assert (repo / "a/y").exists()
    await writer.undo()
    assert snapshot_directory(repo) == before


@pytest.mark.parametrize(
    "command",
    [
        "ln calc.py twin; echo agent > twin",
        "ln calc.py twin; echo agent > twin; rm twin",
        "cp -al docs copy; echo agent >> copy/a.txt",
        "ln calc.py twin; chmod 700 twin",
    ],
)
async def test_a_write_through_a_new_hard_link_is_undone(writer, repo, command):
    write_files(repo, {"docs/a.txt": "mine\n"})
    before = snapshot_directory(repo), (repo / "calc.py").stat().st_mode
    await writer.run_turn(command)
    await writer.undo()
    assert (snapshot_directory(repo), (repo / "calc.py").stat().st_mode) == before


@pytest.mark.parametrize("kind", ["overlay"], indirect=True)  # Landlock's broker denies `cwd`.
@pytest.mark.parametrize(
    "command",
    ["echo 1 > /proc/self/cwd/calc.py", "echo 1 > /proc/$$/cwd/calc.py", "rm library.pyc"],
)
async def test_an_indirect_path_and_a_deleted_bytecode_file_are_undone(writer, repo, command):
    write_files(repo, {"library.pyc": b"\0"})
    before = snapshot_directory(repo)
    await writer.run_turn(command)
    assert snapshot_directory(repo) != before
    await writer.undo()
    assert snapshot_directory(repo) == before


async def test_a_review_in_write_mode_keeps_the_temporary_directory(writer):
    await writer.run_turn("echo kept > $TMPDIR/note")
    await writer.review()
    assert await writer.run("cat $TMPDIR/note") == "kept\n"


@pytest.fixture
def low_descriptor_limit():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.usefixtures("low_descriptor_limit")
async def test_more_open_files_than_the_soft_descriptor_limit_are_undone(writer, repo):
    write_files(repo, {f"many/{index}": "mine\n" for index in range(400)})
    before = snapshot_directory(repo)
    assert "limit 200" in await writer.run("echo limit $(ulimit -Sn)")
    await writer.run_turn(f"{sys.executable} -c '{OPEN_MANY_FILES}'")
    assert (repo / "many/399").read_text() == "agent"
    await writer.undo()
    assert snapshot_directory(repo) == before
