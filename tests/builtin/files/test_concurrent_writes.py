"""A write that is reported as done is never lost to another writer."""

import asyncio
import threading

import pytest

from pliant.protocol.errors import FileChanged
from pliant.protocol.items import ToolCall
from pliant.testing import call, calls, say
from pliant.workspace import file_writer
from pliant.workspace.blobs import BlobStore
from pliant.workspace.undo import history
from tests.builtin.files.support import every_mode, make_lines, read, run_steps, single_kind
from tests.support import run_pliant, write_files
from tests.workspace.support import call_edit, call_write


def script_agents(model, steps_by_prompt):
    """Give each agent its steps. All of them make their last call at the same moment."""
    barrier = threading.Barrier(len(steps_by_prompt), timeout=60)

    def reply(request):
        steps = steps_by_prompt.get(request.prompts[-1], [])
        if (index := len(request.results)) >= len(steps):
            return say("done")
        if index == len(steps) - 1:
            barrier.wait()
        return steps[index]

    model.otherwise = reply


async def run_subagents(user, steps_by_prompt):
    """Return the result of each subagent's last call, by prompt."""
    script_agents(user.model, steps_by_prompt)
    user.model.script(calls(*(call("task", prompt=prompt) for prompt in steps_by_prompt)))
    await user.send("Delegate.")
    tool_calls = [item for item in user.state.items if isinstance(item, ToolCall)]
    last_results = {item.parent: item.result for item in tool_calls}
    tasks = [item for item in tool_calls if item.name == "task"]
    return dict(zip(steps_by_prompt, (last_results[task.id] for task in tasks), strict=True))


@every_mode
@pytest.mark.parametrize("first_steps", [[], [read("a.txt")]], ids=["unread", "read"])
async def test_parallel_edits_of_different_lines_are_all_applied(start, mode, repo, first_steps):
    write_files(repo, {"a.txt": make_lines(12)})
    user = await start(sandbox=mode)
    steps = {
        f"task {n}": [*first_steps, call_edit("a.txt", f"line {n:04}", f"edited {n:04}")]
        for n in range(12)
    }
    results = await run_subagents(user, steps)
    assert [result.content for result in results.values()] == ["Changed a.txt"] * 12
    if mode == "read-only":
        await user.accept()
    assert (repo / "a.txt").read_text() == make_lines(12).replace("line", "edited")


@single_kind
@pytest.mark.parametrize(
    ("first_step", "make_step"),
    [
        (read("a.txt"), lambda text: call_edit("a.txt", "value", f"value {text}")),
        (read("a.txt"), lambda text: call_write("a.txt", f"value {text}\n")),
        (read("new.txt"), lambda text: call_write("new.txt", f"value {text}\n")),
    ],
    ids=["edit", "replace", "create"],
)
async def test_only_one_overlapping_write_succeeds(agent, repo, first_step, make_step):
    write_files(repo, {"a.txt": "value\n"})
    results = await run_subagents(agent, {text: [first_step, make_step(text)] for text in "wxyz"})
    (winner,) = (text for text, result in results.items() if not result.is_error)
    assert (repo / results[winner].content.split()[1]).read_text() == f"value {winner}\n"


@single_kind
async def test_edit_over_unseen_changes_does_not_allow_overwrite(agent, repo):
    write_files(repo, {"a.txt": "one\ntwo\n"})
    subagent = call("task", prompt="x"), call_edit("a.txt", "two", "2"), say("ok")
    result = await run_steps(
        agent,
        read("a.txt"),
        *subagent,
        call_edit("a.txt", "one", "1"),
        call_write("a.txt", "1\ntwo\n"),
    )
    assert result.is_error and (repo / "a.txt").read_text() == "1\n2\n"


@single_kind
async def test_processes_in_write_mode_lose_no_reported_edit(kind, model, repo):
    write_files(repo, {"a.txt": make_lines(4)})
    steps = {f"task {n}": [call_edit("a.txt", f"line {n:04}", f"edited {n:04}")] for n in range(4)}
    script_agents(model, steps)
    await asyncio.gather(
        *(asyncio.to_thread(run_pliant, "run", "--write", prompt, cwd=repo) for prompt in steps)
    )
    reported = {r.prompts[-1] for r in model.requests if r.results == ["Changed a.txt"]}
    lines = (repo / "a.txt").read_text().splitlines()
    assert reported and reported == {f"task {n}" for n in range(4) if "edited" in lines[n]}


@every_mode
async def test_files_write_checks_expected_contents(start, mode, repo):
    user = await start(sandbox=mode)
    files = user.connection.sessions.get(user.id).files
    existing, new = files.locate("README.md"), files.locate("new.txt")
    for expected in ({existing: b"other"}, {existing: None}, {new: b""}):
        with pytest.raises(FileChanged):
            await files.write({existing: b"x", new: b"y"}, expected)
    assert files.physical(existing).read_bytes() == b"# Demo\n" and not files.physical(new).exists()
    await files.write({existing: b"x", new: b"y"}, {existing: b"# Demo\n", new: None})
    await files.write({existing: b"z"})
    assert [files.physical(location).read_bytes() for location in (existing, new)] == [b"z", b"y"]


def save_once_after(monkeypatch, owner, name, save):
    """Call `save` after the first call of `owner.name`, in the middle of a write."""
    original, pending = getattr(owner, name), [save]

    def call_then_save(*arguments):
        result = original(*arguments)
        if pending:
            pending.pop()()
        return result

    monkeypatch.setattr(owner, name, call_then_save)


@single_kind
@pytest.mark.parametrize("path", ["README.md", "new.txt"])
@pytest.mark.parametrize(
    "race_point",
    [(BlobStore, "put"), (history, "rebase_tree_change"), (file_writer, "_stage_file")],
)
async def test_user_save_during_write_is_preserved(agent, repo, monkeypatch, path, race_point):
    save_once_after(monkeypatch, *race_point, lambda: (repo / path).write_text("user\n"))
    result = await run_steps(agent, read(path), call_write(path, "agent\n"))
    assert result.is_error and (repo / path).read_text() == "user\n"
    assert not list(repo.glob(".pliant-*"))


async def test_user_save_before_draft_reads_base_is_preserved(start, repo, monkeypatch):
    user = await start()
    save_once_after(
        monkeypatch, BlobStore, "put", lambda: (repo / "README.md").write_text("# Demo\nx")
    )
    step = call_edit("README.md", "Demo", "Title")
    assert (await run_steps(user, read("README.md"), step)).is_error
    await user.run_turn(step)
    await user.accept()
    assert (repo / "README.md").read_text() == "# Title\nx"


async def test_command_that_writes_draft_during_edit_keeps_its_change(start, monkeypatch):
    user = await start()
    await user.run_turn("echo one > a.txt")
    files = user.connection.sessions.get(user.id).files
    file = files.physical(files.locate("a.txt"))
    save_once_after(
        monkeypatch, file_writer, "_stage_file", lambda: file.write_text("one\ncommand\n")
    )
    assert (await run_steps(user, call_edit("a.txt", "one", "1"))).is_error
    assert file.read_text() == "one\ncommand\n"


@single_kind
@pytest.mark.parametrize(
    "race_point", [(history, "rebase_tree_change"), (file_writer, "_stage_file")]
)
async def test_refused_write_does_not_remove_users_equal_file(agent, repo, monkeypatch, race_point):
    save_once_after(monkeypatch, *race_point, lambda: (repo / "new.txt").write_text("same\n"))
    await agent.run_turn(call_write("new.txt", "same\n"))
    assert (repo / "new.txt").read_text() == "same\n"
