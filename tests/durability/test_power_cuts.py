"""A session loses power at many points. The real recovery then runs on what the disk holds."""

import os
from dataclasses import dataclass

import pytest

from pliant.protocol.requests.drafts import Rewind, Undo
from pliant.testing import call, say
from tests.support import run_pliant, write_files
from tests.workspace.support import call_write, for_every_draft_kind, for_one_draft_kind

pytestmark = pytest.mark.timeout(1200)
USER_FILES = {
    "untracked.txt": "the only copy\n" * 100,
    "linked.txt": "two names\n" * 100,
    "old/obsolete.txt": "obsolete\n",
}
COMMAND = (
    "mkdir -p new/deep; mv untracked.txt new/deep/moved.txt; rm -r old;"
    " echo rewritten > linked.txt; echo unwanted > README.md"
)
CHANGES = {  # What COMMAND does.
    "untracked.txt": None,
    "new/deep/moved.txt": USER_FILES["untracked.txt"],
    "linked.txt": "rewritten\n",
    "old/obsolete.txt": None,
    "README.md": "unwanted\n",
}


@dataclass(frozen=True)
class Expected:
    """The states that recovery may produce, each as a map from path to text."""

    action: str
    trees: list  # Of the workspace.
    drafts: list  # Of the workspace once the draft is accepted.


def read_tree(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(directory)): path.read_text() for path in paths}


def apply_changes(tree, changes):
    return {path: text for path, text in (tree | changes).items() if text is not None}


class Scenario:
    """Labels the disk's crash points with the states before and after the running action."""

    def __init__(self, disk, tree, draft=None):
        self._disk, self._tree, self._draft = disk, tree, draft or tree

    async def run(self, action, awaitable, tree=None, draft=None, intermediate_drafts=()):
        tree, draft = tree or self._tree, draft or tree or self._draft
        drafts = [self._draft, *intermediate_drafts, draft]
        self._disk.label = Expected(f"during {action}", [self._tree, tree], drafts)
        await awaitable
        self._disk.label = Expected(f"after {action}", [tree], [draft])
        self._disk.add_crash_point()
        self._tree, self._draft = tree, draft


@pytest.fixture
def original(repo, disk):
    write_files(repo, USER_FILES)
    os.link(repo / "linked.txt", disk.root / "second-name.txt")
    return read_tree(repo)


async def write_as_file_tool(user, changes):
    files = user.connection.sessions.get(user.id).files
    await files.write(
        {files.locate(path): text and text.encode() for path, text in changes.items()}
    )


async def check_recovery(start, session, repo, original, expected):
    user = await start(session=session)
    tree = read_tree(repo)
    assert tree in expected.trees, expected.action
    await user.accept()
    assert read_tree(repo) in expected.drafts, expected.action
    while read_tree(repo) != original:
        await user.connection.request(Undo())
    assert (repo.parent / "second-name.txt").read_text() == original["linked.txt"]
    await user.leave()


@for_every_draft_kind
async def test_a_draft_and_its_history_survive_a_power_cut(
    kind, disk, start, repo, original, restore_crash_points
):
    user, scenario = await start(), Scenario(disk, original)
    written = apply_changes(original, {"notes/plan.txt": "a plan\n"})
    changed = apply_changes(written, CHANGES)
    accepted = changed | {"README.md": original["README.md"]}
    with disk.record_crash_points() as crash_points:
        await scenario.run(
            "write", user.run_turn(call_write("notes/plan.txt", "a plan\n")), draft=written
        )
        # The first command also converts the draft from sparse.
        change = write_as_file_tool(user, CHANGES) if kind == "sparse" else user.run_turn(COMMAND)
        await scenario.run("change", change, draft=changed)
        await scenario.run("reject", user.reject("README.md"), draft=accepted)
        await scenario.run("close", user.leave())
        user = await start(session=user.id)
        later = accepted | {"later.txt": "later\n"}
        await scenario.run(
            "second write", user.run_turn(call_write("later.txt", "later\n")), draft=later
        )
        await scenario.run("accept", user.accept(), tree=later)
        await scenario.run("undo", user.undo(), tree=original)
        await scenario.run("redo", user.redo(), tree=later)
        rewind = user.connection.request(Rewind(user.id, user.state.turns[-1].started.turn))
        await scenario.run("rewind", rewind, original, accepted, intermediate_drafts=[original])
        await scenario.run("last close", user.leave())
    for expected in restore_crash_points(crash_points):
        await check_recovery(start, user.id, repo, original, expected)


@for_one_draft_kind
async def test_write_mode_survives_a_power_cut(disk, start, repo, original, restore_crash_points):
    user, scenario = await start(sandbox="workspace-write"), Scenario(disk, original)
    # The second change turns a file into a directory and a directory into a file.
    swaps = {"calc.py": None, "calc.py/a": "a\n", "new/deep/moved.txt": None, "new": "b\n"}
    changed = apply_changes(original, CHANGES)
    with disk.record_crash_points() as crash_points:
        await scenario.run("write", write_as_file_tool(user, CHANGES), changed)
        await scenario.run("swap", write_as_file_tool(user, swaps), apply_changes(changed, swaps))
        await scenario.run("undo", user.undo(), changed)
        await user.leave()
    for expected in restore_crash_points(crash_points):
        await check_recovery(start, user.id, repo, original, expected)


@pytest.mark.parametrize("disk", ["loop"], indirect=True)
@pytest.mark.parametrize("flags", [[], ["--write"]])
def test_what_the_command_line_reported_survives(
    kind, flags, disk, repo, model, original, restore_crash_points
):
    model.script(call("bash", command=COMMAND), say("Done."))
    with disk.record_crash_points() as crash_points:
        assert run_pliant("run", "Go.", *flags, cwd=repo).returncode == 0
    for _ in restore_crash_points(crash_points):
        if not flags:
            assert run_pliant("accept", cwd=repo).returncode == 0
        assert read_tree(repo) == apply_changes(original, CHANGES)
        assert run_pliant("undo", cwd=repo).returncode == 0
        assert read_tree(repo) == original


@pytest.mark.parametrize("kind", ["overlay"], indirect=True)
@pytest.mark.parametrize(("source", "target"), [("overlay", "clone"), ("clone", "overlay")])
async def test_a_conversion_survives_a_power_cut(
    source, target, disk, start, repo, home, original, restore_crash_points, monkeypatch
):
    monkeypatch.setenv("PLIANT_DRAFT", source)
    user, scenario = await start(), Scenario(disk, original, apply_changes(original, CHANGES))
    await user.run_turn(COMMAND)
    await user.leave()
    monkeypatch.setenv("PLIANT_DRAFT", target)
    user = await start(session=user.id)
    with disk.record_crash_points() as crash_points:
        await scenario.run("conversion", user.run_turn("true"))
        await scenario.run("close", user.leave())
        assert (home / "drafts" / user.id / target).is_dir()
    for expected in restore_crash_points(crash_points):
        await check_recovery(start, user.id, repo, original, expected)


@pytest.mark.parametrize("disk", ["recorded"], indirect=True)
async def test_an_edit_between_commands_saves_a_consistent_draft(
    disk, start, repo, original, restore_crash_points
):
    user = await start()
    await user.run_turn(call_write("name", "a file\n"))
    await user.connection.sessions.get(user.id).shell.run("rm name; mkdir name")
    with disk.record_crash_points() as crash_points:
        await write_as_file_tool(user, {"name/inner": "in a directory\n"})
        disk.add_crash_point()
        last_crash_points = crash_points[-2:]
        await user.leave()
    expected = Expected("after write", [original], [original | {"name/inner": "in a directory\n"}])
    for _ in restore_crash_points(last_crash_points):
        await check_recovery(start, user.id, repo, original, expected)


@for_one_draft_kind
async def test_appended_draft_records_survive_a_power_cut(
    disk, start, repo, original, restore_crash_points, monkeypatch
):
    monkeypatch.setattr("pliant.workspace.json_deltas.MIN_RECORD_BYTES", 0)
    draft = apply_changes(original, CHANGES)
    user, scenario = await start(), Scenario(disk, original, draft)
    await write_as_file_tool(user, CHANGES)
    with disk.record_crash_points() as crash_points:
        for change in ({"a.txt": "first\n"}, {"a.txt": "second\n"}, {"calc.py": None}):
            draft = apply_changes(draft, change)
            await scenario.run("write", write_as_file_tool(user, change), draft=draft)
        await user.leave()
    for expected in restore_crash_points(crash_points):
        await check_recovery(start, user.id, repo, original, expected)


@for_every_draft_kind
async def test_a_rejected_draft_does_not_return(disk, start, repo, original, restore_crash_points):
    user, scenario = await start(), Scenario(disk, original, apply_changes(original, CHANGES))
    await user.run_turn("true")
    await write_as_file_tool(user, CHANGES)
    with disk.record_crash_points() as crash_points:
        await scenario.run("reject", user.reject(), draft=original)
        await scenario.run("close", user.leave())
    for expected in restore_crash_points(crash_points):
        await check_recovery(start, user.id, repo, original, expected)


@pytest.mark.parametrize("disk", ["loop"], indirect=True)  # It preserves inodes and their times.
async def test_a_byproduct_is_whole_or_absent(disk, start, repo, restore_crash_points):
    write_files(repo, {".gitignore": "dist/\n"})
    user = await start()
    with disk.record_crash_points() as crash_points:
        disk.label = "open"
        await user.run_turn("mkdir dist; echo built > dist/app.js")
        await user.leave()
        disk.label = "closed"
        disk.add_crash_point()
    for label in restore_crash_points(crash_points):
        user = await start(session=user.id)
        review = await user.review()
        assert not review.files
        if review.byproducts or label == "closed":
            await user.accept("dist")
            assert read_tree(repo / "dist") == {"app.js": "built\n"}
        await user.leave()
