"""A view's sources: their results, permissions and polling."""

import asyncio
import os
import socket

import pytest

from pliant.core.views.permissions import needs_sign_in
from pliant.formatting.plain_text import render_plain_text
from pliant.protocol.errors import PliantError
from pliant.views.ipc import Sh, SourceResult
from pliant.views.poller import SourcePoller
from tests.support import wait_until_async, write_files
from tests.views.driver import ViewDriver, write_settings


async def test_sources_refresh_without_model(viewer, repo):
    await viewer.mount("""
def view():
    return Column(sh("git status --porcelain", every=0.01).text, file("a.log", tail=2).rows)
""")
    assert viewer.frame.notes == ["a.log: No such file or directory"]
    await viewer.set_visible()
    write_files(repo, {"a.log": "one\ntwo\nthree\n"})
    await viewer.wait_for_text("?? a.log\ntwo\nthree")
    assert viewer.frame.notes == []


async def test_source_reports_output_status_and_error(viewer):
    await viewer.mount("""
def view():
    failed, data = sh("echo partial; echo broken >&2; exit 3"), sh(["echo", '{"a": 1}'])
    return repr([failed.text, failed.code, failed.error, failed.json, data.json["a"], data.error,
                 sh("grep nothing README.md").error, sh(["no-such-program"]).error])
""")
    assert viewer.text == repr(
        ["partial\n", 3, "broken", None, 1, None, None, "no-such-program: not found"]
    )


async def test_file_source_handles_bom_and_crlf(viewer, repo):
    text = "1\r\n\r\n2\r\n"
    contents = {"bom": text.encode("utf-8-sig"), "crlf": text.encode(), "-a b": b"1\n2"}
    write_files(repo, contents)
    await viewer.mount(f"def view(): return repr([file(n, int).rows for n in {list(contents)}])")
    assert (viewer.text, viewer.frame.notes) == (repr([[1, 2]] * 3), [])


async def test_unparsable_lines_are_skipped_unless_all_fail(viewer):
    await viewer.mount("def view(): return repr(sh('echo 1; echo x; echo 3', parse=int).rows)")
    assert viewer.text == "[1, 3]"
    assert viewer.frame.notes[0].startswith("Skipped 1 of 3 lines, such as 'x': ValueError")
    with pytest.raises(PliantError, match="parse failed on every line"):
        await viewer.mount("def view(): return Table(sh('ls', parse=int).rows)")


async def test_processes_source_lists_current_process(viewer):
    await viewer.mount(f"""
def view():
    (me,) = [row for row in processes().rows if row["pid"] == {os.getpid()}]
    return repr([sorted(me), me["mem"] > 1e6])
""")
    assert viewer.text == repr([["command", "cpu", "mem", "pid", "user"], True])


async def test_network_source_needs_one_approval_per_command(viewer):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = f"echo >/dev/tcp/127.0.0.1/{server.getsockname()[1]} && echo reached; touch x"
        source = "def view(): return Column(sh({!r}, network={}).text, Button('Again', refresh))"
        await viewer.mount(source.format(command, False))
        assert "reached" not in viewer.text
        await viewer.mount(source.format(command, True))
        assert "reached" not in viewer.text
        assert "The user denied" in viewer.frame.notes[0]
        assert "reached" in await viewer.run_do("again", "once")
        assert "touch: cannot touch" in await viewer.run_do("again")
    assert [render_plain_text(ask.detail) for ask in viewer.asks] == [command, command]


async def test_bash_policy_applies_to_sources_and_effects(home, repo):
    write_settings(home, tool_policy={"bash": {"git log *": "deny"}})
    async with ViewDriver.open(repo) as viewer:
        await viewer.mount(
            "def view(): return Row(sh('true; git log').text, Button('Go', run(['git', 'log'])))"
        )
        assert "policy denies `git log`" in viewer.frame.notes[0]
        assert (await viewer.run_do("go")).startswith("The user's policy denies `git log`")
        assert not viewer.asks


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["gh", "pr", "list"], True),
        ("docker ps --format '{{json .}}'", True),
        ("gh pr list | cat", False),
        ("gh pr list; id", False),
        ("gh pr list\nid", False),
        ('gh pr view "$(id)"', False),
        (r"gh x \'; id; \'", False),
        ("""gh "$(id)'" "'" """, False),
        ("./gh pr list", False),
        ("curl gh", False),
    ],
)
def test_only_simple_network_command_may_use_credentials(command, expected):
    assert needs_sign_in(Sh(command, network=True, key="")) == expected
    assert not needs_sign_in(Sh(command, key=""))


class BlockingFetcher:
    def __init__(self):
        self.fetch_count, self.semaphore = 0, asyncio.Semaphore(0)

    async def authorize(self, source):
        pass

    async def fetch(self, source):
        self.fetch_count += 1
        await self.semaphore.acquire()
        return SourceResult(b"same")


async def test_polling_pauses_while_hidden_never_overlaps_and_skips_unchanged_output():
    fetcher = BlockingFetcher()
    poller = SourcePoller(fetcher, lambda: None)
    poller.set_sources([Sh("x", key="x", every=0.001)])
    fetcher.semaphore.release()
    first = (await wait_until_async(lambda: poller.latest_results))["x"]
    await asyncio.sleep(0.05)
    assert fetcher.fetch_count == 1
    poller.set_visible(True)
    await wait_until_async(lambda: fetcher.fetch_count == 2)
    poller.refresh()
    await asyncio.sleep(0.05)
    assert fetcher.fetch_count == 2
    fetcher.semaphore.release()
    await wait_until_async(lambda: fetcher.fetch_count == 3)
    assert poller.latest_results["x"] is first
    await poller.close()


@pytest.mark.parametrize("outcome", ["data", "error", "closed"])
async def test_opened_view_renders_while_source_loads(viewer, repo, outcome):
    wait = "until [ -s cue ]; do sleep 0.01; done; cat cue"
    source = f"def view(): return 'Got ' + str([int(it) for it in sh({wait!r}).rows])"
    write_files(repo, {"slow.py": source})
    open_task = asyncio.create_task(viewer.send("/view slow.py"))
    await viewer.wait_for_text("Got []")
    assert viewer.frame.loading and not open_task.done()
    if outcome == "closed":
        await viewer.session.views.close()
    write_files(repo, {"cue": "word" if outcome == "error" else "7"})
    assert ("ValueError" in await open_task) == (outcome == "error")
    assert bool(viewer.session.state.view) == (outcome == "data")
    assert outcome != "data" or viewer.text == "Got [7]"
