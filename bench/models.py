"""Preparing a request in a long session, reading a stream, and whether prefixes are stable."""

import asyncio
import gc
import json
import os
import time
from itertools import pairwise

from fixtures import create_temporary_root
from measure import Samples, print_result

from pliant.bootstrap import open_workbench
from pliant.engines.native.context_window import ContextWindow, LearnedModelLimits
from pliant.engines.native.loop import prepare_request
from pliant.protocol.events import ItemAdded
from pliant.protocol.items import (
    AssistantMessage,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
    generate_id,
)
from pliant.protocol.requests.sessions import NewSession, OpenSession
from pliant.protocol.requests.turns import Submit
from pliant.protocol.submission import Submission
from pliant.providers.sse import EventSplitter
from pliant.testing import ScriptedModel, call, say
from pliant.testing.streams import STREAMS

MESSAGES = 2000
DELTAS = 20_000


def create_turn_events():
    """Returns the events of four messages: a prompt, a call, its result and a reply."""
    output = ToolResult("def add(a, b):\n    return a + b\n" * 60)
    tool_call = ToolCall(
        generate_id(), "read", '{"path": "calc.py"}', result=output, response=generate_id()
    )
    reply = AssistantMessage("It adds two numbers. " * 20, response=generate_id())
    return map(ItemAdded, [UserMessage("What does calc.py do? " * 5), tool_call, reply])


async def encode_request(turn, window):
    await window.compact_if_needed()
    turn.model.api_format.encode_request(prepare_request(turn, window.entries))


async def measure_long_session(workspace, wire):
    async with open_workbench(workspace, {"context_window": 10_000_000}) as workbench:
        session = workbench.sessions.get((await workbench.request(NewSession())).id)
        for _ in range(MESSAGES // 4):
            session.context.commit(*create_turn_events())
        turn = await session.turn_factory.create_host()
        gc.freeze()  # As each channel does once it has started.
        window, steps, turns = ContextWindow(turn, LearnedModelLimits()), Samples(), Samples()
        for _ in range(30):
            session.context.commit(*create_turn_events())
            with steps.time_block():
                await encode_request(turn, window)
        for _ in range(30):
            session.context.commit(*create_turn_events())
            with turns.time_block():
                await encode_request(turn, ContextWindow(turn, LearnedModelLimits()))
        print_result(f"{wire}: prepare a request of {MESSAGES:,} messages", turns.median, target=10)
        print_result(f"{wire}: the same, for a later step of the turn", steps.median, target=10)
        print_result(f"{wire}: the same, for the first time in a process", steps[0], target=10)

        events, _ = STREAMS[wire](say("word " * DELTAS).paced(0, 5), "scripted", Usage())
        frames = [f"data: {json.dumps(event)}\n\n".encode() for event in events]
        splitter, parser = EventSplitter(), turn.model.api_format.create_parser(turn)
        start_time = time.process_time()
        for frame in frames:
            parser.feed(splitter.feed(frame))
        print_result(f"{wire}: one delta", 1e6 * (time.process_time() - start_time) / DELTAS, "µs")


async def measure_prefix_stability(workspace, model):
    session = ""
    for _ in range(3):
        async with open_workbench(workspace) as workbench:
            info = await workbench.request(OpenSession(session) if session else NewSession())
            session, events = info.id, await workbench.subscribe(info.id)
            for _ in range(3):
                model.script(call("glob", pattern="*").thinking("Look."), say("Done."))
                async for _ in Submission(workbench, events, Submit(session, "Go")):
                    pass
    pairs = list(pairwise(request.body for request in model.requests))
    mismatch_count = sum(not new.startswith(old.removesuffix(b"]}")) for old, new in pairs)
    print_result(
        f"{model.wire}: of {len(pairs)} requests, not extending the last",
        mismatch_count,
        "",
        target=0,
    )


async def main():
    with create_temporary_root() as directory:
        (workspace := directory / "workspace").mkdir()
        for wire in STREAMS:
            with ScriptedModel(wire=wire) as model:
                os.environ.update(model.env)
                await measure_long_session(workspace, wire)
                await measure_prefix_stability(workspace, model)


if __name__ == "__main__":
    asyncio.run(main())
