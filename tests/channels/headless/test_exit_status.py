"""A subcommand that ignores an argument or leaves work undone exits with a non-zero status."""

import asyncio
import os
import signal
import subprocess

import pytest

import pliant
from pliant.protocol.events import MessageQueued
from pliant.protocol.requests.turns import Withdraw
from pliant.testing import say
from tests.support import PLIANT, run_pliant, wait_until, wait_until_async, write_files


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "/new Fix the bug"],
        ["session", "export", "id", "--json"],
        ["session", "delete", "first", "--session", "second"],
        ["mcp", "list", "name"],
        ["mcp", "import", "--env", "KEY=value"],
        ["accept", "calc.py"],
        ["review", "calc.py", "--comment", "Rename it"],
    ],
)
def test_unused_argument_exits_with_status_2(repo, model, arguments):
    process = run_pliant(*arguments, cwd=repo)
    assert process.returncode == 2 and "No session" not in process.stderr


@pytest.mark.parametrize("line", ["/export README.md", "/rewind"])
def test_unanswered_command_ask_exits_with_status_3(repo, model, line):
    model.script(say("Hello"))
    run_pliant("run", "Hi", cwd=repo)
    process = run_pliant("run", "--continue", line, cwd=repo)
    assert process.returncode == 3 and "nobody could" in process.stderr


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_closed_stdout_exits_with_status_141(repo, unbuffered):
    read_end, write_end = os.pipe()
    os.close(read_end)
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    with open(write_end, "w") as closed_pipe:
        options = {"stdout": closed_pipe, "stderr": subprocess.PIPE, "env": environment}
        process = subprocess.run([PLIANT, "session", "list"], cwd=repo, **options)
    assert process.returncode == 141 and b"Exception" not in process.stderr


async def test_missing_or_truncated_attachment_is_reported(chat, model, repo):
    write_files(repo, {"long.txt": "line\n" * 3000})
    model.script(say("Ok"))
    await chat.send("Compare @long.txt, @calc.py and @reprot.md. Ask @alice about @app.get('/').")
    assert chat.output_text.splitlines() == [
        "Only the start of long.txt fits in an attachment.",
        "Not attached, because no such file exists: reprot.md.",
    ]
    assert "no such file exists: reprot.md" in model.requests[0].prompts[-1]


async def test_withdrawn_prompt_is_cancelled_and_branch_returns_session_id(repo, model):
    model.script(say("Thinking").held())
    async with pliant.connect(repo) as workbench:
        session = await workbench.new_session()
        running_task = asyncio.create_task(session.run("First"))
        await wait_until_async(lambda: model.requests)
        events = await workbench.connection.subscribe(session.id, (await session.state()).seq)
        queued_task = asyncio.create_task(session.run("Second"))
        async for batch in events:
            if messages := [event.message for event in batch if isinstance(event, MessageQueued)]:
                break
        await workbench.request(Withdraw(session.id, messages[0].id))
        await session.cancel()
        assert [(await task).status for task in (running_task, queued_task)] == ["cancelled"] * 2
        branch = await workbench.open_session((await session.run("/branch")).text)
        assert branch.id != session.id


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_signal_exits_while_stdout_is_blocked(repo, model, signal_number):
    model.script(say("word " * 200_000).paced(0, 100_000))
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen([PLIANT, "run", "Go"], cwd=repo, **pipes) as process:
        try:
            process.stdout.read(1)
            process.send_signal(signal_number)
            assert process.wait(30) == 128 + signal_number
        finally:
            process.kill()


def test_signal_exits_while_extension_blocks_event_loop(repo, model, home):
    source = (
        "import pathlib\n"
        "async def spin():\n"
        "    pathlib.Path('started').touch()\n"
        "    while True: pass\n"
        "def register(ctx): ctx.commands.register(spin)\n"
    )
    write_files(home, {"extensions/spin.py": source})
    with subprocess.Popen([PLIANT, "run", "/spin"], cwd=repo, stdin=subprocess.DEVNULL) as process:
        try:
            wait_until((repo / "started").exists)
            process.terminate()
            assert process.wait(30) == 143
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("arguments", "lines", "expected_status"),
    [
        (["Succeed"], "Fail\n", 1),
        (["--plain"], "Succeed\nFail\n/review\n/quit\n", 1),
        (["--plain"], "Succeed\n/undo\n/nope\n", 0),
    ],
)
def test_plain_mode_exits_with_the_status_of_a_failed_last_turn(
    repo, model, arguments, lines, expected_status
):
    model.script(say("Done."))
    assert run_pliant(*arguments, cwd=repo, stdin=lines).returncode == expected_status
