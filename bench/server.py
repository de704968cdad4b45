"""`pliant serve`: the delay of the first event, and 100 sessions that stream at once."""

import asyncio
import json
import os
import re
import subprocess
from contextlib import suppress

import httpx2
import psutil
from fixtures import create_temporary_root, run_server
from measure import Samples, print_result

from pliant.testing import ScriptedModel, call, say

SESSIONS = 100
DELTAS = 200  # In each session's reply, 20 ms apart.
ELEMENT = '<p class="notice">The fair is on Sunday.</p>'


def build_reply_text(name):
    return "".join(f"{name} {number:03} " for number in range(DELTAS))


def answer_request(request):
    name = re.search(r"\b(ping|s\d\d)\b", request.prompts[-1])[1]
    if name == "ping":
        return say("Done.")
    if not request.results:
        return call("write", path=f"{name}.txt", content=name)
    return say(build_reply_text(name)).paced(0.02, piece=8)


async def stream_events(http, name):
    async with http.stream("POST", "/agent", json={"content": ELEMENT, "prompt": name}) as response:
        async for event in httpx2.EventSource(response):
            yield event.event, json.loads(event.data)


async def measure_first_event(http):
    samples = Samples()
    for _ in range(40):
        events = stream_events(http, "ping")
        with samples.time_block():
            await anext(events)
        async for _ in events:
            pass
    print_result("First SSE event, a new server's first request", samples[0], target=20)
    print_result("First SSE event, median", samples.median, target=20)
    print_result("First SSE event, 95th percentile", samples.p95, target=20)


async def is_turn_complete(http, name, workspace):
    events = [event async for event in stream_events(http, name)]
    text = "".join(text for kind, text in events if kind == "text")
    has_ended = events[-2:] == [("status", "Completed successfully"), ("done", "")]
    return has_ended and text == build_reply_text(name) and (workspace / f"{name}.txt").exists()


async def measure_concurrent_sessions(http, server, workspace):
    turns = asyncio.gather(
        *(is_turn_complete(http, f"s{n:02}", workspace) for n in range(SESSIONS))
    )
    peak, durations = 0, Samples()
    with durations.time_block():
        while not turns.done():
            peak = max(peak, get_memory_use(server))
            await asyncio.wait([turns], timeout=0.1)
    print_result(
        f"{SESSIONS} sessions that edit and stream: lost any event",
        turns.result().count(False),
        "",
        0,
    )
    print_result("  memory of the server and its children, at the peak", peak / 1e6, "MB", 300)
    print_result(f"  time, of which the model takes {DELTAS * 0.02:g} s", durations[0] / 1000, "s")


def get_memory_use(server):
    total = 0
    for process in (server, *server.children(recursive=True)):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


async def main():
    with create_temporary_root() as directory, ScriptedModel(otherwise=answer_request) as model:
        os.environ.update(model.env)
        (workspace := directory / "site").mkdir()
        (workspace / "index.html").write_text(ELEMENT)
        subprocess.run(["git", "init", "-q"], cwd=workspace, check=True)
        limits = httpx2.Limits(max_connections=SESSIONS)
        with run_server(workspace) as (server, url):
            async with httpx2.AsyncClient(base_url=url, limits=limits, timeout=120) as http:
                await http.get("/health")  # Warms this client, and is what a page asks first.
                await measure_first_event(http)
                await measure_concurrent_sessions(http, server, workspace)


if __name__ == "__main__":
    asyncio.run(main())
