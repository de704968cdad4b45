"""Fixtures for the benchmarks: a temporary home, repositories, long sessions and a server.

Run a benchmark as `.venv/bin/python bench/NAME.py`.
"""

import compileall
import os
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil

import pliant
from pliant.bootstrap import open_workbench
from pliant.protocol import events as e
from pliant.protocol.items import AssistantMessage, UserMessage

sys.path.append(str(Path(__file__).resolve().parents[1]))  # Some benchmarks use the tests' drivers.
PLIANT = Path(sys.executable).with_name("pliant")
REPLY = "## Step {0}\n\nThe **parser** reads `token_{0}` and goes on.\n\n```python\nx = {0}\n```"
_FILE_BODY = "".join(f"value_{line} = {line}\n" for line in range(60))


@contextmanager
def create_temporary_root():
    """Yields a temporary directory for workspaces, which also holds Pliant's home."""
    for package_directory in (pliant.__path__[0], sysconfig.get_path("purelib")):
        # pip compiles what it installs, but an editable install may have no bytecode.
        compileall.compile_dir(package_directory, quiet=2)
    with tempfile.TemporaryDirectory(prefix="pliant-bench-") as directory:
        os.environ["PLIANT_HOME"] = str(Path(directory, "home"))
        yield Path(directory)


def create_repository(directory, file_count):
    for number in range(file_count):
        file = directory / f"pkg{number // 100}" / f"module_{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"VALUE = {number}\n{_FILE_BODY}")
        os.utime(file, (1e9, 1e9))  # Git rereads a file that is as recent as its index.
    options = ["-c", "user.name=Bench", "-c", "user.email=bench@example.invalid", "-c", "gc.auto=0"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run(["git", *options, *arguments], cwd=directory, check=True)
    return directory


async def create_history(workspace, message_count, copies=1):
    """Stores `copies` sessions of `message_count` messages, and returns the last one's id."""
    async with open_workbench(workspace) as workbench:
        for _ in range(copies):
            session, events = await workbench.sessions.create(), []
            for number in range(message_count // 2):
                events += [
                    e.TurnStarted(str(number), session.state.setup, e.Budget(), []),
                    e.ItemAdded(UserMessage(f"What is step {number}?")),
                    e.ItemAdded(AssistantMessage(REPLY.format(number))),
                    e.TurnFinished(str(number), "ok"),
                ]
            session.context.commit(*events)
            await workbench.sessions.close(session.id)
    return session.id


@contextmanager
def run_server(workspace, *flags):
    """Runs `pliant serve`, and yields its process and its URL."""
    command = [PLIANT, "serve", "--port", "0", "-d", workspace, *flags]
    with psutil.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield server, server.stdout.readline().decode().split()[-1]
        finally:
            server.terminate()
