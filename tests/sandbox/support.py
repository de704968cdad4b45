"""Helpers for the tests of sandboxed commands."""

import os
import sys
import uuid

import psutil
import pytest

from pliant.testing import call, say

PYTHON = os.path.realpath(sys.executable) + " -I -S -u"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="requires Linux")


def build_sleep_command():
    """Return a `sleep` command that no other process on the machine matches."""
    return f"sleep 300.{uuid.uuid4().int % 10**12}"


def count_processes(command):
    processes = psutil.process_iter(["cmdline"])
    return sum(process.info["cmdline"] == command.split() for process in processes)


async def run_tool(chat, model, tool, *answers, **arguments):
    """Run a turn in which the model calls `tool` once, and return the result."""
    model.script(call(tool, **arguments), say("Done."))
    await chat.send("Go on", *answers)
    return chat.results[-1]


async def run_bash(chat, model, command, *answers, **arguments):
    return await run_tool(chat, model, "bash", *answers, command=command, **arguments)
