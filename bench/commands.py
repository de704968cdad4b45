"""The overhead of a command in each sandbox.

A step is the time from one model request to the next, with a shell command between them.
"""

import asyncio
import os
import subprocess
import time
from itertools import pairwise

from fixtures import create_temporary_root
from measure import Samples, print_result

from pliant.bootstrap import open_workbench
from pliant.protocol.requests.sessions import NewSession
from pliant.protocol.requests.turns import Submit
from pliant.protocol.submission import Submission
from pliant.sandbox.backends.restricted import BACKEND_NAMES
from pliant.sandbox.detection import detect_backend
from pliant.sandbox.interfaces import SandboxPolicy
from pliant.testing import ScriptedModel, call, say

RUNS = 50
ARGV = ["bash", "-c", "echo hello"]


async def measure_sandbox(kind, directory):
    sandbox, open_times, run_times = detect_backend(directory / kind), Samples(), Samples()
    if sandbox.name != kind:
        raise SystemExit(sandbox.fallback_reason)
    for _ in range(10):
        with open_times.time_block():
            instance = await sandbox.open(SandboxPolicy(directory / "work", directory / "scratch"))
        for _ in range(RUNS):
            with run_times.time_block():
                await (await instance.spawn(ARGV)).wait()
        await instance.close()
    print_result(f"{kind}: start the sandbox, once in a session", open_times.median)
    print_result(f"{kind}: one command", run_times.median)


async def measure_steps(label, mode, target, directory):
    request_times = []

    def reply(_request):
        request_times.append(time.perf_counter())
        return (
            call("bash", command=f"echo {len(request_times)}")
            if len(request_times) <= RUNS
            else say("Done.")
        )

    with ScriptedModel(otherwise=reply) as model:
        os.environ.update(model.env)
        async with open_workbench(
            directory / "work", {"sandbox": mode}, assume_yes=True
        ) as workbench:
            session = (await workbench.request(NewSession())).id
            async for _ in Submission(
                workbench, await workbench.subscribe(session), Submit(session, "Go")
            ):
                pass
    steps = Samples(1000 * (later - earlier) for earlier, later in pairwise(request_times))
    print_result(f"{label}: one step", steps.median, target=target)


async def main(directory):
    (directory / "work").mkdir()
    baseline = Samples()
    for _ in range(RUNS):
        with baseline.time_block():
            subprocess.run(ARGV, capture_output=True, check=True)
    print_result("bash alone, from Python", baseline.median)
    for kind in (*BACKEND_NAMES, "none"):
        os.environ["PLIANT_CONFINE"] = kind
        await measure_sandbox(kind, directory)
        if kind == "none":
            await measure_steps("unconfined", "danger-full-access", 6, directory)
        else:
            await measure_steps(f"{kind} and a draft", "read-only", 12, directory)


if __name__ == "__main__":
    with create_temporary_root() as root:
        asyncio.run(main(root))
