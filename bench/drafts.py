"""The overhead of a draft on 500, 5,000 and 50,000 files. Arguments select other sizes."""

import asyncio
import os
import subprocess
import sys

from fixtures import create_repository, create_temporary_root
from measure import Samples, print_result

from pliant.bootstrap import open_workbench
from pliant.protocol.requests import drafts as r
from pliant.protocol.requests.sessions import NewSession
from pliant.workspace.drafts.lifecycle import choose_draft_kind

ROUNDS = 5


async def measure_median(operation, rounds=ROUNDS):
    samples = Samples()
    for _ in range(rounds):
        with samples.time_block():
            await operation()
    return samples.median


async def run_turn(session, *commands):
    """Runs `commands` in a turn with no model, and returns the changed paths."""
    name = os.urandom(4).hex()
    await session.changes.begin_turn(name)
    for command in commands:
        assert (await session.shell.run(command)).code == 0
    return await session.changes.end_turn(name)


async def measure_mode(tree, size, name, flags, turn_target):
    def report_row(label, value, target=None):
        print_result(
            f"{size:,} files, {name}: {label}", value, target=target if size == 50_000 else None
        )

    async with open_workbench(tree, flags) as workbench:
        if (
            name == "overlay"
            and choose_draft_kind(tree, workbench.home.data, name, workbench.context.sandbox)[0]
            != name
        ):
            print("No overlay can be mounted here.")
            return
        session = workbench.sessions.get((await workbench.request(NewSession())).id)
        report_row(
            "a turn with no command", await measure_median(lambda: run_turn(session)), turn_target
        )
        first = await measure_median(lambda: session.shell.run("true"), 1)
        report_row(
            "first command" + " (makes the clone)" * (name == "clone"),
            first,
            50 if name == "overlay" else None,
        )
        report_row(
            "each later command", await measure_median(lambda: session.shell.run("true"), 30), 12
        )
        report_row(
            "a turn whose command changes nothing",
            await measure_median(lambda: run_turn(session, "true")),
            turn_target,
        )
        timings = {"review": Samples(), "accept": Samples(), "undo": Samples()}
        for _ in range(ROUNDS):
            edit = "for n in {0..9}; do echo more >> pkg0/module_$n.py; done"
            assert len(await run_turn(session, edit)) == 10
            for label, request in (("review", r.Review), ("accept", r.Accept), ("undo", r.Undo)):
                with timings[label].time_block():
                    await workbench.request(request(session.id))
        for label, samples in timings.items():
            if label == "undo" or name != "write mode":
                report_row(f"{label} of 10 files", samples.median, 100)


async def measure_store(tree, size, home):
    with (tree / "disk.img").open("wb") as image:
        image.truncate(5 << 30)
    async with open_workbench(tree, {"sandbox": "workspace-write"}) as workbench:
        session = workbench.sessions.get((await workbench.request(NewSession())).id)
        for number in range(20):
            assert await run_turn(session, f"echo more >> pkg0/module_{number}.py")
        used_megabytes = sum(file.lstat().st_blocks * 512 for file in home.rglob("*")) / 1e6
    print_result(f"{size:,} files, a 5 GB file, 20 edits: the store", used_megabytes, "MB", 50)


async def main(sizes):
    for size in sizes:
        with create_temporary_root() as directory:
            tree = create_repository(directory / "tree", size)
            status = Samples()
            for _ in range(ROUNDS):
                with status.time_block():
                    subprocess.run(["git", "status"], cwd=tree, check=True, capture_output=True)
            print_result(f"{size:,} files: git status", status.median)
            for name, flags in {
                "overlay": {"draft": "overlay"},
                "clone": {"draft": "clone"},
                "write mode": {"sandbox": "workspace-write"},
            }.items():
                await measure_mode(tree, size, name, flags, 2 * status.median)
            await measure_store(tree, size, directory / "home")


if __name__ == "__main__":
    asyncio.run(main([*map(int, sys.argv[1:])] or [500, 5000, 50_000]))
