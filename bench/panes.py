"""The latency of a table in the TUI, from a key or click to the first output."""

import asyncio
import time
from functools import partial

from fixtures import create_temporary_root
from measure import Samples, print_result

from pliant.bootstrap import open_workbench
from pliant.channels.tui.view_app import run_view_app
from pliant.protocol.requests.sessions import NewSession
from tests.support.terminal import DOWN, END, ENTER, HOME, PAGE_DOWN, AsyncTerminal

TABLE = """
state = State(chosen=None)
rows = [{"n": n, "name": f"file-{n * 7919 % 100_003:x}.txt", "size": n * 104_729 % 999_983}
        for n in range(ROWS)]
def view():
    return Column(
        Row(Stat("Rows", len(rows)), Stat("Chosen", state.chosen)),
        Table(rows, format={"size": "bytes"}, on_select=lambda row: state.update(chosen=row["n"])),
    )
"""
QUIET_SECONDS = 0.15


async def measure_repaint(screen, data, quiet=0.03):
    """Sends `data`, and returns the milliseconds to the first and last output before a pause."""
    screen.arrival_times.clear()
    start_time = time.perf_counter()
    screen.type_text(data)
    while not screen.arrival_times or time.perf_counter() - screen.arrival_times[-1] < quiet:
        await asyncio.sleep(quiet / 2)
    return [1000 * (screen.arrival_times[index] - start_time) for index in (0, -1)]


async def measure_table(screen, rows):
    await screen.wait_for_text(f"1/{rows:,}")
    inputs = {
        "Down": [DOWN] * 60,
        "PgDn": [PAGE_DOWN] * 20,
        "End and Home": [END, HOME] * 10,
        "the wheel": ["\x1b[<65;20;20M"] * 30,
        "a click on a row": [f"\x1b[<0;20;{y}M\x1b[<0;20;{y}m" for y in range(8, 38)],
        "Down and Enter": [DOWN + ENTER] * 20,
    }
    for name, sequence in inputs.items():
        first_output_times = Samples(
            [(await measure_repaint(screen, data))[0] for data in sequence]
        )
        target = 16 if rows == 100_000 else None
        print_result(
            f"{rows:,} rows: {name} to the first repaint, p95",
            first_output_times.p95,
            target=target,
        )
    quiet = max(QUIET_SECONDS, rows / 400_000)
    for name, sequence in {"sort": "sss", "search": ["/a", "b", "\x7f\x7f12"]}.items():
        last_output_times = [(await measure_repaint(screen, data, quiet))[1] for data in sequence]
        target = 100 if rows == 100_000 else None
        print_result(
            f"{rows:,} rows: slowest {name}, until its rows show",
            max(last_output_times),
            target=target,
        )


async def main():
    with create_temporary_root() as root:
        (workspace := root / "workspace").mkdir()
        async with open_workbench(workspace) as workbench:
            for rows in (1000, 100_000, 1_000_000):
                (workspace / "table.py").write_text(TABLE.replace("ROWS", str(rows)))
                run = partial(
                    run_view_app, workbench, await workbench.request(NewSession()), "table.py"
                )
                async with AsyncTerminal.run_in_process(run, 160, 45) as screen:
                    await measure_table(screen, rows)


if __name__ == "__main__":
    asyncio.run(main())
