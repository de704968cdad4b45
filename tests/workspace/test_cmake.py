"""`/test` in a CMake project."""

import shutil

import pytest

from pliant.protocol.requests.drafts import RunTests
from tests.support import write_files

PROJECT = "cmake_minimum_required(VERSION 3.17)\nproject(demo NONE)\nenable_testing()\n"
CHECK = "add_test(NAME check COMMAND cat ${CMAKE_SOURCE_DIR}/new.txt)\n"


@pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is not installed")
async def test_ctest_runs_on_the_draft_and_leaves_no_output(user, repo):
    for path in repo.glob("**/test_*.py"):
        path.unlink()
    write_files(repo, {"CMakeLists.txt": PROJECT})
    assert not (await user.connection.request(RunTests(user.id))).passed
    write_files(repo, {"CMakeLists.txt": PROJECT + CHECK})
    assert not (await user.connection.request(RunTests(user.id))).passed
    await user.run_turn("echo one > new.txt")
    result = await user.connection.request(RunTests(user.id))
    assert result.passed and "100% tests passed" in result.output
    assert list(await user.get_pending_changes()) == ["new.txt"]
