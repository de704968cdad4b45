"""Random trees and random commands, checked against the same commands on a plain copy."""

import os
import random
import shutil
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pliant.protocol.errors import Conflict
from pliant.testing import call
from pliant.workspace.blobs import BlobStore
from pliant.workspace.diff import apply_hunks, compute_hunks
from pliant.workspace.location import Location
from tests.support import run_git, snapshot_directory
from tests.workspace.support import for_every_draft_kind, for_one_draft_kind

SEEDS = range(int(os.environ.get("DRAFT_SEEDS", "3")))
NAMES = ["a", "b", "d", "a/a", "a/b", "d/a", "d/b", "d/d", "d/d/a", "d/d/b"]
STEPS = [
    *["mkdir -p $(dirname {0}); echo {2} > {0}"] * 4,
    "test -f {0} && echo {2} >> {0}",
    "test -f {0} && printf '\\0{2}' > {0}",
    "test -f {0} && chmod +x {0}",
    "test -f {0} && touch {0}",
    "rm -r {0}",
    "rm -r {0}; mkdir -p {0}; echo {2} > {0}/a",
    "rm -r {0}; echo {2} > {0}",
    "rm -r {0}; ln -s nowhere/{2} {0}",
    "test -e {1} || mv {0} {1}",
    "test -e {1} || cp -a {0} {1}",
]
USER_STEPS = ["mkdir -p u; echo {} > t; mv t u/x", "echo {} >> keep", "rm -f keep"]


def generate_script(generator, length):
    steps = (
        generator.choice(STEPS).format(*generator.sample(NAMES, 2), generator.random())
        for _ in range(length)
    )
    # A draft ignores empty directories, so no later step may depend on one.
    remove_empty = "rmdir -p d/d/{a,b} {a,d}/{a,b,d} {a,b,d} */*/*/ */*/ */ 2>/dev/null"
    return "".join(f"{step}; {remove_empty}; " for step in steps) + "true"


def run_shell(directory, command):
    argv = ["bash", "-c", command]
    return subprocess.run(argv, cwd=directory, capture_output=True, check=True, text=True).stdout


def snapshot_files(directory):
    return {
        path: entry
        for path, entry in snapshot_directory(directory).items()
        if not path.startswith(".git/")
    }


def create_random_tree(directory, generator):
    """Create a random, partly tracked tree in `directory`, and return a plain copy of it."""
    directory.mkdir()
    run_shell(directory, "echo > keep; " + generate_script(generator, 6))
    if generator.random() < 0.7:
        run_git(directory, "init", "-q")
        run_git(directory, "add", ".")
        run_shell(directory, generate_script(generator, 2))
    return shutil.copytree(directory, directory.with_suffix(".copy"), symlinks=True)


async def test_accept_matches_a_plain_copy_and_undo_restores_any_tree(start, tmp_path):
    for seed in SEEDS:
        generator, tree = random.Random(seed), tmp_path / str(seed)
        copy, user = create_random_tree(tree, generator), await start(tree)
        states = [snapshot_directory(tree)]
        for _ in range(2):
            for _ in range(generator.randint(1, 2)):
                await user.run_turn(command := generate_script(generator, 3))
                run_shell(copy, command)
            assert snapshot_directory(tree) == states[-1], seed
            if generator.random() < 0.25:
                await user.reject()
                shutil.rmtree(copy)
                shutil.copytree(tree, copy, symlinks=True)
            elif (await user.accept()).paths:
                states.append(snapshot_directory(tree))
            assert snapshot_files(tree) == snapshot_files(copy), seed
        for state in reversed(states[:-1]):
            await user.undo()
            assert snapshot_directory(tree) == state, seed
        for state in states[1:]:
            await user.redo()
            assert snapshot_directory(tree) == state, seed
        await user.leave()


async def test_partial_accept_and_reject_keep_the_chosen_version_of_each_file(start, tmp_path):
    for seed in SEEDS:
        generator, tree = random.Random(f"part {seed}"), tmp_path / str(seed)
        copy, user = create_random_tree(tree, generator), await start(tree)
        await user.run_turn(command := generate_script(generator, 5))
        run_shell(copy, command)
        old, new = snapshot_files(tree), snapshot_files(copy)
        changed = [entry for entry in sorted({*old, *new}) if old.get(entry) != new.get(entry)]
        assert user.state.draft == changed, seed
        expected = dict(new)
        for path in generator.sample(changed, len(changed) // 2):
            if path not in await user.get_pending_changes():
                continue
            if generator.random() < 0.5:
                with suppress(Conflict):  # A file that is still present is in its way.
                    await user.accept(path)
            elif not any(
                f"{entry}/".startswith(f"{path}/") or path.startswith(f"{entry}/")
                for entry in changed
                if entry != path
            ):
                for name in (await user.reject(path)).paths:
                    expected[name] = old.get(name)
            await user.run_turn("true")
        await user.accept()
        assert snapshot_files(tree) == {path: entry for path, entry in expected.items() if entry}, (
            seed
        )
        await user.leave()


@for_one_draft_kind
async def test_undo_restores_any_tree_after_commands_in_write_mode(start, tmp_path):
    for seed in SEEDS:
        generator, tree = random.Random(seed), tmp_path / str(seed)
        create_random_tree(tree, generator)
        user, states = await start(tree, sandbox="workspace-write"), [snapshot_directory(tree)]
        for _ in range(2):
            if (
                await user.run_turn(generate_script(generator, 3), generate_script(generator, 1))
            ).changes:
                states.append(snapshot_directory(tree))
            assert snapshot_directory(tree) == states[-1], seed
        for state in reversed(states[:-1]):
            await user.undo()
            assert snapshot_directory(tree) == state, seed
        await user.leave()


@for_every_draft_kind
async def test_accept_and_undo_restore_any_tree_after_file_tools(start, tmp_path):
    for seed in SEEDS:
        generator, tree = random.Random(seed), tmp_path / str(seed)
        copy, user = create_random_tree(tree, generator), await start(tree)
        before = snapshot_directory(tree)
        session_files = user.connection.sessions.get(user.id).files
        for name in generator.choices(NAMES, k=6):
            data = generator.choice([None, generator.randbytes(20), b"text\r\n"])
            target = copy / name
            if (
                target.is_dir()
                or target.resolve() != target
                or any(parent.is_file() for parent in target.parents)
            ):
                continue
            await session_files.write({Location(name, True): data})
            if data is None:
                target.unlink(missing_ok=True)
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(data)
        if (await user.accept()).paths:
            assert snapshot_files(tree) == snapshot_files(copy), seed
            await user.undo()
        assert snapshot_directory(tree) == before, seed
        await user.leave()


@pytest.mark.parametrize("job", [False, True])
async def test_draft_matches_a_plain_copy_after_mixed_writers_and_restarts(start, tmp_path, job):
    listing = "find . -name .git -prune -o -type f -print | sort | xargs cksum; echo end"
    for seed in SEEDS:
        generator, tree = random.Random(f"mix {seed} {job}"), tmp_path / str(seed)
        copy, user = create_random_tree(tree, generator), await start(tree)
        await user.run_turn(call("bash", command="sleep 100", background=True) if job else "true")
        for step in generator.choices(
            ["command"] * 3 + ["user"] * 2 + ["accept", "reject", "restart"], k=6
        ):
            if step == "command":
                await user.run_turn(command := generate_script(generator, 2))
                run_shell(copy, command)
            elif step == "user":
                command = generator.choice(USER_STEPS).format(generator.random())
                run_shell(tree, command)
                run_shell(copy, command)
            elif step == "accept":
                await user.accept()
            elif step == "reject":
                await user.reject()
                shutil.rmtree(copy)
                shutil.copytree(tree, copy, symlinks=True)
            elif not job:
                await user.leave()
                user = await start(tree, user.id)
        assert (await user.run(listing)).split() == run_shell(copy, listing).split(), seed
        await user.accept()
        assert snapshot_files(tree) == snapshot_files(copy), seed
        await user.leave()


LINES = st.lists(
    st.sampled_from([b"a\n", b"b\r\n", b"c\n" * 8, b"@@ -1 +1 @@\n", b"\xff\r", b"\n"])
)


@given(LINES, LINES, st.randoms())
def test_applying_hunks_in_two_passes_gives_the_new_text(tmp_path, old, new, generator):
    old, new, blobs = b"".join(old), b"".join(new), BlobStore(tmp_path / "blobs")
    (hunks,) = compute_hunks([(old, new)], blobs)
    assert apply_hunks(old, new, hunks) == new
    partial = apply_hunks(old, new, [hunk for hunk in hunks if generator.random() < 0.5])
    assert apply_hunks(partial, new, compute_hunks([(partial, new)], blobs)[0]) == new
