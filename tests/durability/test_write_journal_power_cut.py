"""The power fails during a command that has already destroyed the user's files."""

import asyncio

import pytest

from pliant.protocol.requests.drafts import Undo
from tests.support import write_files
from tests.workspace.support import during_command

USER_FILES = {"deleted.txt": "the only copy\n" * 100, "truncated.txt": "mine\n" * 100}


@pytest.mark.parametrize("disk", ["loop"], indirect=True)
async def test_saved_copies_reach_the_disk_before_the_turn_ends(disk, start, repo):
    write_files(repo, USER_FILES)
    user = await start(sandbox="workspace-write")
    await user.run_turn("true")
    with disk.record_crash_points() as crash_points:
        async with during_command(user, "rm deleted.txt; : > truncated.txt"):
            await asyncio.sleep(0.5)
            disk.add_crash_point()
            crash_point = crash_points[-1]
        await user.leave()
    disk.restore(crash_point)
    assert not (repo / "deleted.txt").exists()
    user = await start(sandbox="workspace-write")
    await user.connection.request(Undo(confirmed=True))
    assert {name: (repo / name).read_text() for name in USER_FILES} == USER_FILES
    await user.leave()
