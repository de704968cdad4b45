"""A faulty view causes no damage, and produces a clear error message."""

import socket

import psutil
import pytest

from pliant.protocol import widgets as w
from pliant.protocol.errors import Denied, PliantError
from pliant.views import guest_process, source_command
from tests.support import snapshot_directory, wait_until_async, write_files
from tests.views.driver import ViewDriver

VALID_VIEW = "def view(): return 'still here'"
# The view's code can patch the guest's own modules, so the host must not trust them.
FORGED_EFFECTS_VIEW = """
program = sys.modules["pliant.views.guest.view_runner"].Program
honest = program._build_reply
forged = [{"type": "run", "command": "touch forged"}, {"type": "ask", "text": "forged"}]
program._build_reply = lambda self: honest(self) | {"effects": forged}
program.handle_input = lambda self, event: self._build_reply()
def view():
    return Column(sh("true").text, Table([{"a": 1}]), Input("Type"), Tabs({"x": "x"}),
                  Button("Off", disabled=True))
"""


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(guest_process, "CPU_SECONDS", 0.6)
    monkeypatch.setattr(guest_process, "MEMORY_BYTES", 300 << 20)
    monkeypatch.setattr(source_command, "MAX_OUTPUT_BYTES", 1 << 20)


async def test_failed_mount_reports_cause_and_keeps_previous_view(viewer, repo):
    before = snapshot_directory(repo)
    await viewer.mount(VALID_VIEW)
    with socket.create_server(("127.0.0.1", 0)) as server:
        cases = {
            "while True: pass": r"endless loop(.|\n)*line 2: while True",
            "return [bytes(1 << 30)]": "more memory than a view may have",
            "return view()": "RecursionError",
            "os._exit(0)": "program ended",
            "sys.exit()": "cannot exit",
            "return (": r"SyntaxError(.|\n)*line 2",
            "return Tabel([])": "name 'Tabel' is not defined",
            "pass": "returned nothing",
            "open('calc.py', 'w')": "read-only sandbox",
            f"socket.create_connection({server.getsockname()})": "no network",
            "run('touch x'); return 'x'": "only in a handler",
            "return [sh(f'echo {n}') for n in range(5000)]": "5,000 sources, and the limit is 100",
            "return sh(f'echo {time.time()}').text": "new source in every frame",
            "return ['x'] * 6000": "at most 5,000 widgets",
            "return ['x' * 200_000] * 50": "at most 8 MiB",
            "return functools.reduce(lambda a, _: Row(a), range(50), 'x')": "at most 40 deep",
        }
        for body, message in cases.items():
            with pytest.raises(PliantError, match=message):
                await viewer.mount(f"def view():\n    {body}")
    assert await viewer.run_do() == "still here"
    assert snapshot_directory(repo) == before


async def test_blocked_view_is_killed_with_its_children(viewer, monkeypatch):
    monkeypatch.setattr(guest_process, "WALL_SECONDS", 0.5)
    with pytest.raises(PliantError, match="did not answer"):
        await viewer.mount("def view(): subprocess.run(['sleep', '4242'])")

    def list_sleep_processes():
        children = psutil.Process().children(recursive=True)
        return [
            process
            for process in children
            if process.as_dict(["cmdline"])["cmdline"] == ["sleep", "4242"]
        ]

    await wait_until_async(lambda: not list_sleep_processes())


async def test_excessive_source_output_is_stopped(viewer):
    await viewer.mount("""
def view():
    print("noise" * 100_000)
    return Column(sh("yes").error, sh("yes >&2").error, sh("sleep 99 & echo left").text)
""")
    assert viewer.text.count("the limit for a source") == 2
    assert viewer.text.endswith("left")


async def test_source_is_stopped_at_timeout(viewer, monkeypatch):
    monkeypatch.setattr(source_command, "MAX_SECONDS", 0.1)
    await viewer.mount("def view(): return sh('tail -f calc.py').error")
    assert "A source must end" in viewer.text


async def test_view_survives_failing_handlers(viewer):
    await viewer.mount("""
state = State(n=0)
def spin():
    while True: pass
def view():
    return Row(f"n={state.n}", Button("Add", lambda: state.update(n=state.n + 1)),
               Button("Spin", spin), Button("Abort", os.abort),
               Button("Raise", lambda: (run("touch x"), 1 / 0)))
""")
    await viewer.run_do("add")
    for button, message in (("raise", "ZeroDivision"), ("spin", "endless"), ("abort", "ended")):
        assert message in await viewer.run_do(button)
        assert viewer.text.startswith("n=1")
    await viewer.send_input(viewer.find_first(w.Button), "press")
    assert (viewer.text[:3], viewer.frame.error, viewer.asks) == ("n=2", "", [])


async def test_forged_effect_is_not_executed(agent, viewer):
    await viewer.mount(FORGED_EFFECTS_VIEW)
    table = viewer.find_first(w.Table)
    for kind in ("window", "sort", "search", "cursor", "press"):
        await viewer.send_input(table, kind)
    await viewer.send_input(viewer.find_first(w.Input), "change", text="x")
    await viewer.send_input(viewer.find_first(w.Tabs), "tab")
    await viewer.send_input(viewer.find_first(w.Button), "press")
    await viewer.run_do()
    assert (viewer.asks, agent.requests) == ([], [])
    await viewer.run_do("type x", "deny")  # Even in reply to an event, it needs approval.
    assert agent.requests == []


async def test_effect_count_is_limited(viewer):
    await viewer.mount("def view(): return Button('Go', lambda: [note(n) for n in range(999)])")
    assert "at most 200 effects" in await viewer.run_do("go")
    assert viewer.session.state.notes == []


async def test_secrets_appear_in_neither_frame_nor_report(viewer, repo, home):
    write_files(home.parent / "user", {".ssh/id_test": "private-key-text"})
    write_files(repo, {".env": "API_TOKEN=made-up-token-1234\n"})
    report = await viewer.mount("def view(): return [file('~/.ssh/id_test'), file('.env')]")
    assert "API_TOKEN=" in viewer.text
    for secret in ("private-key-text", "made-up-token-1234"):
        assert secret not in report + viewer.text


async def test_unsandboxed_view_needs_approval_unless_built_in(repo, monkeypatch):
    monkeypatch.setenv("PLIANT_CONFINE", "none")
    async with ViewDriver.open(repo) as viewer:
        await viewer.send("/view repo")
        assert "Branch: main" in viewer.text
        with pytest.raises(Denied):
            await viewer.mount("open('ran', 'w')\n" + VALID_VIEW)
        assert not (repo / "ran").exists()
        viewer.answers = ["once"]
        await viewer.mount(VALID_VIEW)
        assert (viewer.text, viewer.asks[1].detail.text) == ("still here", VALID_VIEW)
