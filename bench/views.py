"""Live views at 1,000, 100,000 and 1,000,000 rows, from the request to its frame."""

import asyncio
import gc
import time

import psutil
from fixtures import create_temporary_root
from measure import Samples, print_result

from pliant.protocol import widgets as w
from pliant.views import poller
from tests.support import wait_until_async
from tests.views.driver import ViewDriver

TABLE = """
state = State(chosen=None)
def row(line):
    number, name, size = line.split(",")
    return {"n": int(number), "name": name, "size": int(size)}
def view():
    rows = file("rows.csv", parse=row).rows
    return Column(
        Row(Stat("Rows", len(rows)), Stat("Chosen", state.chosen)),
        Table(rows, format={"size": "bytes"}, on_select=lambda row: state.update(chosen=row["n"])),
    )
"""
CHANGING = """
def view():
    lines = sh("seq $RANDOM 99999 | head -200", every=0.001, parse=lambda line: {"n": int(line)})
    return Table(lines.rows)
"""
REFRESHES = 1800  # An hour's, at one every two seconds.


async def sample_loop_stalls(stalls):
    """Records in `stalls` how long the event loop, which also handles keys, is blocked."""
    while True:
        with stalls.time_block():
            await asyncio.sleep(0.001)


async def measure_table(viewer, workspace, rows):
    lines = (f"{n},file-{n * 7919 % 100_003:x}.txt,{n * 104_729 % 999_983}\n" for n in range(rows))
    (workspace / "rows.csv").write_text("".join(lines))
    (workspace / "table.py").write_text(TABLE)
    stalls, mounts, fills, scrolls, clicks, sorts, searches = (Samples() for _ in range(7))
    stall_task = asyncio.create_task(sample_loop_stalls(stalls))
    for _ in range(3):
        await viewer.session.views.close()
        with fills.time_block():
            with mounts.time_block():
                open_task = asyncio.create_task(viewer.session.views.open("table.py"))
                await wait_until_async(lambda: viewer.session.state.view)
            await open_task
    await asyncio.sleep(0)
    table = viewer.find_first(w.Table)
    for step in range(60):
        with scrolls.time_block():
            await viewer.send_input(table, "window", index=step * 7919 % (rows - 150), count=150)
        key = viewer.find_first(w.Table).rows[0].key
        with clicks.time_block():
            await viewer.send_input(table, "select", row=key)
    for sort in ("size", "-name", "-size", "name"):
        with sorts.time_block():
            await viewer.send_input(table, "sort", text=sort)
    for query in ("f", "abc", "12", ".txt 9"):
        with searches.time_block():
            await viewer.send_input(table, "search", text=query)
    stall_task.cancel()
    has_target, label = rows == 100_000, f"{rows:,} rows:"
    print_result(f"{label} source to mounted view", mounts.median, target=150)
    print_result(f"{label} source to its rows on screen", fills.median)
    print_result(f"{label} of that, the view's own parse function", measure_parse_time(workspace))
    print_result(f"{label} scroll to new rows, p95", scrolls.p95, target=16 if has_target else None)
    print_result(
        f"{label} select a row and run view(), p95", clicks.p95, target=16 if has_target else None
    )
    print_result(f"{label} slowest full sort", max(sorts), target=100 if has_target else None)
    print_result(f"{label} slowest full search", max(searches), target=100 if has_target else None)
    print_result(f"{label} longest stall of the chat's input", max(stalls))


def measure_parse_time(workspace):
    names, samples = {"State": dict}, Samples()
    exec(TABLE, names)
    lines = (workspace / "rows.csv").read_text().splitlines()
    gc.disable()
    with samples.time_block():
        list(map(names["row"], lines))
    gc.enable()
    return samples[0]


def get_memory_use():
    gc.collect()
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(process.memory_info().rss for process in _filter_python_processes(processes)) / 2**20


def _filter_python_processes(processes):
    return [
        process for process in processes if "python" in (process.as_dict(["name"])["name"] or "")
    ]


async def measure_refreshes(viewer):
    poller.MIN_POLL_INTERVAL = 0
    await viewer.mount(CHANGING)
    readings, start_time = [], time.process_time()
    for frames in (200, REFRESHES):
        target_frame = viewer.frame.number + frames
        await viewer.set_visible()
        while viewer.frame.number < target_frame:
            del viewer.frames[:-1]
            await wait_until_async(lambda: len(viewer.frames) > 1)
        await viewer.set_visible(False)
        await viewer.run_do()
        readings.append(get_memory_use())
    print_result(
        f"Growth in memory over {REFRESHES:,} refreshes", readings[1] - readings[0], "MiB", 2
    )
    cpu_milliseconds = 1000 * (time.process_time() - start_time) / (REFRESHES + 200)
    print_result("Pliant's processor time for one refresh of 200 rows", cpu_milliseconds)


async def main():
    with create_temporary_root() as root:
        (workspace := root / "workspace").mkdir()
        async with ViewDriver.open(workspace) as viewer:
            probe, first = Samples(), Samples()
            with probe.time_block():
                assert viewer.session.context.workspace.sandbox.is_restricted
            print_result("The sandbox's self-test, once after each boot", probe[0])
            with first.time_block():
                await viewer.mount("def view(): return 'Hello'")
            print_result(
                "A session's first view, with the start of the sandbox", first[0], target=150
            )
            for rows in (1000, 100_000, 1_000_000):
                await measure_table(viewer, workspace, rows)
            await measure_refreshes(viewer)


if __name__ == "__main__":
    asyncio.run(main())
