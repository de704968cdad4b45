"""Times each command, tool and route through each channel, at a usual size and at ten times that.

It lists the slowest first. The TUI's own timings are in `terminal.py`.
"""

import asyncio
import json
import os
import subprocess
import sys
from collections import defaultdict
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx2
from fixtures import PLIANT, create_history, create_repository, create_temporary_root, run_server
from measure import Samples

import pliant
from pliant.testing import ScriptedModel, call, calls, say

FILES, MESSAGES, SESSIONS, CHANGED = 5_000, 200, 100, 10  # The usual size.
SCALES, ROUNDS = (1, 10), 3
VIEW = "def view():\n    return Table(sh('git ls-files', parse=lambda name: {'file': name}).rows)"
TOOLS = {
    "read": call("read", path="pkg0/module_1.py"),
    "read-directory": call("read", path="."),
    "read-missing": call("read", path="pkg0/modul_1.py"),
    "glob": call("glob", pattern="**/module_4*.py"),
    "grep": call("grep", pattern="VALUE = 49.9$"),
    "bash": call("bash", command="true"),
    "view": call("view", source=VIEW),
}
LINES = [
    *("hello", "hello @pkg0/module_1.py", *(f"tool {name}" for name in TOOLS)),
    *("/help", "/status", "/context", "/cost", "/sessions", "/sessions parser", "/show", "/copy"),
    *("/tools", "/model", "/extensions", "/skills", "/reload", "/mcp list", "/approvals", "/jobs"),
    *("/view repo", "/do", "/save {unique}", "/view off", "/export ../{unique}.md", "!true"),
    *(
        "tool edit",
        "/review",
        "/test",
        "/accept",
        "/undo",
        "/redo",
        "/undo",
        "tool edit",
        "/reject",
    ),
]
COMMANDS = [
    *("--version", "doctor", "run hello", "session list", "session search parser", "view", "trust"),
    *("session show {id}", "session show {id} --json", "session export {id}", "mcp list"),
    *("view repo --once", "view disk --once", "view diff --once", "view processes --once"),
    *("run --session {id} tool edit", "review", "test", "accept", "undo", "redo", "undo"),
    *("run --write tool edit", "undo", "run --write tool bash"),
]


class Timings:
    def __init__(self):
        self.samples, self.scale = defaultdict(lambda: defaultdict(Samples)), 1

    def time_block(self, channel, label):
        return self.samples[channel, label][self.scale].time_block()

    def print(self, limit):
        medians = {
            key: [by_scale[scale].median for scale in SCALES]
            for key, by_scale in self.samples.items()
        }
        print("| Channel | What | Usual, ms | Ten times, ms | Growth |\n|---|---|---|---|---|")
        ranked = sorted(medians.items(), key=lambda row: -row[1][1])
        for (channel, label), (usual, large) in ranked[:limit]:
            print(f"| {channel} | `{label}` | {usual:,.1f} | {large:,.1f} | {large / usual:.1f}x |")


def create_responder(scale):
    def respond(request):
        name = request.prompts[-1].split()[-1]
        if request.entries[-1]["role"] == "tool" or name not in (*TOOLS, "edit"):
            assert "Traceback" not in str(request.entries[-1])
            return say("Done.")
        if name in TOOLS:
            return TOOLS[name]
        paths = [f"pkg{n}/module_{n * 100}.py" for n in range(CHANGED * scale)]
        change = [{"old_text": "VALUE", "new_text": "WORTH"}]
        reads = (call("read", path=path) for path in paths)
        return calls(*reads, *(call("edit", path=path, edits=change) for path in paths))

    return respond


@asynccontextmanager
async def connect_python(target, session_id):
    async with pliant.connect(target) as workbench:
        session = await workbench.open_session(session_id)

        async def send(line):
            result = await session.run(line)
            assert result.status == "ok", (line, result)

        yield send


@asynccontextmanager
async def connect_websocket(workspace, session_id):
    with run_server(workspace) as (_, url):
        async with connect_python(url, session_id) as send:
            yield send


@contextmanager
def open_piped_process(workspace, *arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([PLIANT, *arguments], cwd=workspace, text=True, **pipes) as process:

        def exchange(text, is_last):
            print(text, file=process.stdin, flush=True)
            return next(line for line in process.stdout if is_last(line))

        yield exchange


@asynccontextmanager
async def connect_plain(workspace, session_id):
    with open_piped_process(workspace, "--plain", "--session", session_id) as exchange:

        async def send(line):
            exchange(f"{line}\n/quiet", lambda output: output.startswith("Full tool output"))

        await send("")
        yield send


@asynccontextmanager
async def connect_acp(workspace, session_id):
    with open_piped_process(workspace, "acp") as exchange:

        def request(method, **params):
            message = {"jsonrpc": "2.0", "id": "ours", "method": method, "params": params}
            while "method" in (message := json.loads(exchange(json.dumps(message), has_id))):
                outcome = {"outcome": "cancelled"}  # Keeps the draft that is offered.
                message = {"jsonrpc": "2.0", "id": message["id"], "result": {"outcome": outcome}}
            assert "result" in message, message

        def has_id(line):
            return "id" in json.loads(line)

        async def send(line):
            request("session/prompt", sessionId=session_id, prompt=[{"type": "text", "text": line}])

        request("initialize", protocolVersion=1)
        request("session/load", sessionId=session_id, cwd=str(workspace), mcpServers=[])
        yield send


CHANNELS = {
    "Python": connect_python,
    "WebSocket": connect_websocket,
    "plain": connect_plain,
    "ACP": connect_acp,
}


async def time_lines(timings, workspace):
    for name, channel in CHANNELS.items():
        session = await create_history(workspace, MESSAGES * timings.scale)
        async with channel(workspace, session) as send:
            for line in LINES * ROUNDS:
                with timings.time_block(name, line):
                    await send(line.format(unique=os.urandom(4).hex()))


async def time_commands(timings, workspace):
    session = await create_history(workspace, MESSAGES * timings.scale)
    for command in COMMANDS * ROUNDS:
        argv = [PLIANT, *command.format(id=session).split()]
        with timings.time_block("shell", command):
            result = subprocess.run(argv, cwd=workspace, capture_output=True, text=True)
        assert result.returncode == 0, (command, result.stderr)


def time_routes(timings, workspace):
    routes = ["GET /health", "GET /toolbar.js", "POST /agent", "GET /review/page"]
    routes += ["POST /accept/page", "GET /history", "POST /undo/page", "POST /abort/page"]
    page = {"content": '<p class="worth">VALUE = 77</p>', "prompt": "edit", "sessionId": "page"}
    with run_server(workspace, "--review") as (_, url), httpx2.Client(base_url=url) as http:
        for route in routes * ROUNDS:
            with timings.time_block("HTTP", route):
                body = page if route == "POST /agent" else None
                http.request(*route.split(), json=body, timeout=120).raise_for_status()


async def main():
    timings = Timings()
    for timings.scale in SCALES:
        with (
            create_temporary_root() as directory,
            ScriptedModel(otherwise=create_responder(timings.scale)) as model,
        ):
            os.environ.update(model.env)
            workspace = create_repository(directory / "work", FILES * timings.scale)
            Path(os.environ["PLIANT_HOME"]).mkdir()
            Path(os.environ["PLIANT_HOME"], "config.toml").write_text(
                '[pliant]\ntest_command = "true"\ncontext_window = 10_000_000'
            )
            await create_history(workspace, 20, copies=SESSIONS * timings.scale)
            await time_lines(timings, workspace)
            await time_commands(timings, workspace)
            time_routes(timings, workspace)
    timings.print(int(sys.argv[1]) if sys.argv[1:] else None)


if __name__ == "__main__":
    asyncio.run(main())
