"""Selecting changes by file and by hunk, review comments, and the review subcommands."""

import asyncio
import json
import os

import pytest

from pliant.protocol.asks import Answer
from pliant.protocol.errors import Conflict, NotFound
from pliant.protocol.requests.sessions import LeaveSession
from pliant.protocol.requests.turns import AnswerAsk
from pliant.testing import call, say
from tests.support import run_git, run_pliant, snapshot_directory, wait_until_async, write_files
from tests.workspace.support import (
    THIRTY_LINES,
    call_edit,
    call_write,
    for_every_draft_kind,
    for_one_draft_kind,
    save_like_editor,
)

CHANGED = (
    THIRTY_LINES.replace("line 2\n", "two\n").replace("line 15\n", "").replace("line 30\n", "end")
)


@for_every_draft_kind
async def test_hunks_are_accepted_and_rejected_one_by_one_and_keep_their_ids(user, repo):
    write_files(repo, {"a.txt": THIRTY_LINES})
    await user.run_turn(call("read", path="a.txt"), call_write("a.txt", CHANGED))
    first, second, third = (hunk.id for hunk in (await user.review()).files[0].hunks)
    save_like_editor(repo / "a.txt", "line 8\n", "user\n")
    await user.send(f"/accept {second}")
    expected = THIRTY_LINES.replace("line 8\n", "user\n").replace("line 15\n", "")
    assert (repo / "a.txt").read_text() == expected
    await user.send(f"/reject {first}")
    assert [hunk.id for hunk in (await user.review()).files[0].hunks] == [third]
    with pytest.raises(NotFound, match=first):
        await user.accept(hunks=[first])
    await user.accept()
    assert (repo / "a.txt").read_text().startswith(expected.replace("line 30\n", "end"))


@for_one_draft_kind
async def test_accept_writes_only_the_bytes_that_were_reviewed(user, repo):
    await user.run_turn(call_write("a.txt", "reviewed\n"))
    token = (await user.review()).token
    await user.run_turn("echo unseen > a.txt")
    with pytest.raises(Conflict, match="since you reviewed"):
        await user.accept(token=token)
    assert not (repo / "a.txt").exists()


@for_one_draft_kind
async def test_accept_takes_directories_and_spaces_and_rejects_unknown_paths(user, repo):
    await user.run_turn("mkdir lib; echo 1 > lib/a; echo 2 > 'my file'; mv calc.py math.py")
    before = snapshot_directory(repo)
    await user.send("/accept lib nothing")
    assert "does not change nothing" in user.output_text
    assert snapshot_directory(repo) == before
    for arguments in ("my file", "./lib/", f"{repo}/math.py"):
        await user.send(f"/accept {arguments}")
    assert user.state.draft == []
    assert not (repo / "calc.py").exists()


@for_one_draft_kind
async def test_a_comment_reaches_the_agent_with_its_hunk(user, model):
    await user.run_turn(call_edit("calc.py", "a - b", "a + b"))
    model.script(say("Noted."))
    await user.send(f"/comment {(await user.review()).files[0].hunks[0].id} Why plus?")
    await wait_until_async(lambda: len(model.requests) == 3)
    assert "this hunk of calc.py: Why plus?" in str(model.requests[-1].body)
    assert "+    return a + b" in str(model.requests[-1].body)


@for_one_draft_kind
async def test_apply_on_asks_about_the_pending_draft(user, repo, model):
    await user.run_turn(call_write("a.txt", "x"))
    await user.send("/apply on", "cancel")
    assert user.state.setup.mode == "read-only"
    await user.send("/apply ON", "accept")
    await user.run_turn(call_write("b.txt", "x"))
    assert "accepted into their own files: a.txt" in str(model.requests[-1].body)
    await user.send("/apply off")
    await user.run_turn("cat a.txt b.txt > c.txt")
    assert {"a.txt", "b.txt", "c.txt"} & {*os.listdir(repo)} == {"a.txt", "b.txt"}
    assert await user.get_pending_changes() == {"c.txt": "added"}


@for_one_draft_kind
@pytest.mark.parametrize(
    ("choice", "leaves", "written", "pending"),
    [
        ("accept", True, True, 0),
        ("keep", True, False, 1),
        ("discard", True, False, 0),
        ("", False, False, 1),
    ],
)
async def test_leaving_asks_what_becomes_of_the_draft(user, repo, choice, leaves, written, pending):
    await user.run_turn(call_write("a.txt", "x"))
    leaving = asyncio.create_task(user.connection.request(LeaveSession(user.id)))
    state = user.connection.sessions.get(user.id).state
    (ask,) = await wait_until_async(lambda: state.asks)
    await user.connection.request(AnswerAsk(ask, Answer(choice)))
    assert (await leaving, (repo / "a.txt").exists(), len(state.draft)) == (
        leaves,
        written,
        pending,
    )


@for_one_draft_kind
def test_review_workflow_from_the_command_line(kind, repo, model):
    def pliant(*arguments, status=0):
        result = run_pliant(*arguments, cwd=repo)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    write_files(repo, {"Makefile": "test:\n\tgrep 'a + b' calc.py\n", "a.txt": THIRTY_LINES})
    assert "`make test` failed" in pliant("test", status=1)
    model.script(call("read", path="a.txt"))
    model.script(call_edit("calc.py", "a - b", "a + b"), call_write("a.txt", CHANGED), say("Done."))
    pliant("run", "Fix it.")
    assert "`make test` passed" in pliant("test")
    hunk = json.loads(pliant("review", "--json", "a.txt"))["files"][0]["hunks"][0]["id"]
    assert f"@@ [{hunk}]" in pliant("review")
    model.script(call_write("b.txt", "x\n"), say("Added b."))
    assert "Added b." in pliant("review", "--hunk", hunk, "--comment", "Add b.")
    pliant("accept", "calc.py", "--hunk", hunk)
    assert (repo / "a.txt").read_text() == THIRTY_LINES.replace("line 2\n", "two\n")
    assert pliant("reject") == "Rejected a.txt, b.txt.\n"
    pliant("undo")
    assert "Nothing to undo" in pliant("undo", status=1)
    pliant("redo")
    assert "a + b" in (repo / "calc.py").read_text()


@for_one_draft_kind
async def test_a_bare_accept_refuses_when_several_drafts_are_pending(start, repo):
    for name in ("a.txt", "b.txt"):
        await (user := await start()).run_turn(call_write(name, "x"))
        await user.leave()
    result = run_pliant("accept", cwd=repo)
    assert (result.returncode, user.id in result.stderr) == (2, True)
    assert run_pliant("accept", "--session", user.id[:6], cwd=repo).stdout == "Accepted b.txt.\n"


@for_one_draft_kind
@pytest.mark.parametrize("engine", ["rg", "git"])
async def test_search_skips_what_is_ignored_hidden_or_behind_a_link(
    start, tmp_path, monkeypatch, engine
):
    if engine == "git":
        monkeypatch.setattr("pliant.workspace.search.shutil.which", lambda name: None)
    directory = tmp_path / "user"
    names = [".ssh/config", "a.py", "b.md", "lib/c.py", "node_modules/d.py", "out/e.py"]
    write_files(
        directory, dict.fromkeys(names, "first\r\nneedle: 1\r\n") | {".gitignore": "out/\n"}
    )
    (directory / "link.py").symlink_to(".ssh/config")
    user = await start(directory)
    searches = [{}, {"include": "*.{py,js}"}, {"path": "out"}, {"pattern": "("}]
    await user.run_turn(
        *(call("grep", **{"pattern": r"needle: \d"} | options) for options in searches)
    )
    matched_paths = [
        [line.removesuffix(":2:needle: 1") for line in result.content.split("\n")]
        for result in user.results
    ]
    assert matched_paths[:3] == [["a.py", "b.md", "lib/c.py"], ["a.py", "lib/c.py"], ["out/e.py"]]
    assert "not valid" in user.results[3].content


@for_one_draft_kind
async def test_model_is_notified_of_accepts_but_not_of_a_redone_undo(user, model):
    await user.run_turn(call_write("a.txt", "1"), call_write("b.txt", "2"))
    await user.accept("a.txt")
    await user.accept()
    for step in (user.undo, user.undo, user.redo, user.redo, user.undo):
        await step()
    await user.run_turn()
    assert model.requests[-1].prompts[-1].split("\n\n") == [
        "The user accepted into their own files: a.txt.",
        "The user accepted into their own files: b.txt.",
        "The user undid your changes to b.txt.",
        "Go on.",
    ]


@for_one_draft_kind
async def test_review_omits_test_caches(user):
    await user.run("mkdir __pycache__ .pytest_cache; touch __pycache__/a.pyc .pytest_cache/b")
    assert (await user.review()).byproducts == []


@for_one_draft_kind
async def test_slash_test_shows_the_tail_on_success_and_everything_on_failure(start):
    user = await start(test_command="seq -f 'row-%g.' 40; test ! -e broken")
    await user.send("/test")
    assert "row-40." in user.output_text and "row-1." not in user.output_text
    await user.run_turn(call_write("broken", ""))
    await user.send("/test")
    assert "row-1." in user.output_text and "failed" in user.output_text


@for_one_draft_kind
async def test_a_conflict_is_reworked_from_the_command_line(user, repo, model):
    await user.run_turn(call_edit("calc.py", "a - b", "a + b"))
    await user.leave()
    save_like_editor(repo / "calc.py", "a - b", "a * b")
    run_git(repo, "checkout", "-qb", "other")
    refused = run_pliant("accept", "--any-branch", cwd=repo)
    assert (refused.returncode, "conflict in calc.py" in refused.stderr) == (1, True)
    model.script(
        call("read", path="calc.py"), call_edit("calc.py", "a * b", "+a * b"), say("Redone.")
    )
    assert "Redone." in run_pliant("review", "--rework", cwd=repo).stdout
    assert run_pliant("accept", cwd=repo).stdout == "Accepted calc.py.\n"
    assert "+a * b" in (repo / "calc.py").read_text()
