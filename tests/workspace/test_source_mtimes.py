"""Builds in a draft use its current sources, whatever the user built, rejected or merged."""

import subprocess
import sys
import time

import pytest

from pliant.protocol.requests.drafts import Rewind, RunTests
from pliant.testing import call
from tests.support import require_program, run_git, write_files
from tests.workspace.support import TEN_LINES, call_edit, during_command, save_like_editor

MAKEFILE = """\
test: {output}
\t! grep -a broken {output}
{output}: a.txt b.txt
\tmkdir -p $(@D); cat a.txt b.txt > $@; {suffix}
"""
BREAK_WITH_TOOL = call_edit("a.txt", "line 2\n", "broken\n")
BREAK_WITH_COMMAND = "sed -i 's/line 2$/broken/' a.txt"


def run_make(repo, *arguments):
    time.sleep(0.02)
    subprocess.run([require_program("make"), "-s", *arguments], cwd=repo, check=True)


async def passes_tests(user):
    return (await user.connection.request(RunTests(user.id))).passed


@pytest.fixture(params=["ignored", "untracked", "binary", "tracked", "no repository"])
def project(request, repo):
    """A built project. The parameter is the git status of its output."""
    output = "build/all.txt" if request.param == "ignored" else "all.txt"
    suffix = "printf '\\0' >> $@" if request.param == "binary" else "true"
    makefile = MAKEFILE.format(output=output, suffix=suffix)
    write_files(
        repo,
        {"Makefile": makefile, "a.txt": TEN_LINES, "b.txt": TEN_LINES, ".gitignore": "build/\n"},
    )
    run_git(repo, "add", ".")
    run_make(repo)
    if request.param == "tracked":
        run_git(repo, "add", ".")
    run_git(repo, "commit", "-qm", "Build")
    if request.param == "no repository":
        subprocess.run(["rm", "-rf", repo / ".git"], check=True)
    return repo


@pytest.mark.parametrize("step", [BREAK_WITH_TOOL, BREAK_WITH_COMMAND], ids=["tool", "command"])
async def test_the_users_newer_build_does_not_hide_a_broken_source(project, start, step):
    user = await start()
    await user.run_turn("true", step)
    if step is BREAK_WITH_COMMAND:
        await user.leave()
        user = await start(session=user.id)
    run_make(project, "-B")
    assert not await passes_tests(user)


@pytest.mark.parametrize("project", ["ignored", "untracked"], indirect=True)
@pytest.mark.parametrize(
    "command",
    [
        "echo broken > a.txt; touch -d 2001-01-01 a.txt",
        "echo broken > backup; sleep 0.02; make -B; sleep 0.02; mv backup a.txt",
    ],
)
async def test_a_source_with_an_old_mtime_is_built(project, user, command):
    await user.run_turn(command)
    assert not await passes_tests(user)


@pytest.mark.parametrize("project", ["ignored", "binary"], indirect=True)
async def test_the_users_newer_build_does_not_hide_a_new_source(project, user):
    save_like_editor(project / "Makefile", ": a.txt b.txt", ": $(wildcard ?.txt)")
    save_like_editor(project / "Makefile", "cat a.txt b.txt", "cat $^")
    await user.run_turn("echo broken > c.txt")
    run_make(project, "-B")
    assert not await passes_tests(user)


@pytest.mark.parametrize("cause", ["reject", "rewind"])
async def test_output_is_rebuilt_after_its_source_is_reverted(project, user, cause):
    write_files(project, {"a.txt": "broken\n"})
    await user.run_turn("echo > unrelated.txt")
    await user.run_turn(call_edit("a.txt", "broken", "fixed"), "make")
    assert await passes_tests(user)
    if cause == "reject":
        await user.reject("a.txt")
    else:
        await user.connection.request(Rewind(user.id, user.state.turns[-1].started.turn))
    await user.run_turn("true")
    assert not await passes_tests(user)


@pytest.mark.parametrize("project", ["untracked", "tracked", "no repository"], indirect=True)
@pytest.mark.parametrize(("rejected_path", "passes"), [("all.txt", False), ("a.txt", True)])
async def test_either_of_a_commands_two_files_can_be_rejected(project, user, rejected_path, passes):
    await user.run_turn(f"{BREAK_WITH_COMMAND}; sleep 0.02; make")
    await user.reject(rejected_path)
    assert await passes_tests(user) == passes


async def test_the_users_edit_is_built_over_the_drafts_output(project, user):
    await user.run_turn("sed -i 's/line 2$/agent/' a.txt", "make")
    save_like_editor(project / "b.txt", "line 9", "broken")
    assert not await passes_tests(user)


@pytest.mark.parametrize("project", ["ignored"], indirect=True)
class TestWithIgnoredOutputs:
    async def test_an_edit_during_the_drafts_build_is_built_again(self, project, user):
        async with during_command(user, "cat b.txt; echo agent >> a.txt", "make"):
            save_like_editor(project / "b.txt", "line 9", "broken")
        assert not await passes_tests(user)

    async def test_a_merged_edit_is_built(self, project, user):
        await user.run_turn(call_edit("a.txt", "line 2\n", "agent\n"), "make")
        save_like_editor(project / "a.txt", "line 9", "broken")
        assert not await passes_tests(user)

    async def test_user_build_is_detected_while_a_job_runs(self, project, user):
        await user.run_turn(call("bash", command="sleep 60", background=True), BREAK_WITH_TOOL)
        run_make(project, "-B")
        assert not await passes_tests(user)

    async def test_output_in_temporary_directory_is_rebuilt_after_reject(self, project, user):
        write_files(project, {"tmp.mk": "$(TMPDIR)/out: a.txt\n\tcp a.txt $@\n"})
        await user.run_turn(BREAK_WITH_TOOL, "make -f tmp.mk")
        await user.reject()
        assert "broken" not in await user.run("make -sf tmp.mk; cat $TMPDIR/out")

    async def test_nothing_is_rebuilt_when_nothing_has_changed(self, project, user):
        await user.run_turn(call_edit("a.txt", "line 2\n", "agent\n"), "make")
        assert "cat a.txt" not in await user.run("make")
        assert await user.get_pending_changes() == {"a.txt": "modified"}


async def test_bytecode_of_the_same_size_and_second_is_not_reused(user, repo):
    show = f"{sys.executable} -c 'import value; print(value.VALUE)'"
    write_files(repo, {"value.py": "VALUE = 1\n"})
    await user.run_turn(
        show, call_edit("value.py", "1", "2"), show, call_edit("value.py", "2", "3"), show
    )
    assert [result.content.strip() for result in user.results[::2]] == ["1", "2", "3"]
    await user.reject("value.py")
    assert (await user.run(show)).strip() == "1"
